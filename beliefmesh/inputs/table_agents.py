"""Agents backed by tables: one for each column, or listed with columns or files of their own."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from agent.data import AgentData
from agent.models.episodic import LONGEST
from agent.models.panel import Panel
from agent.models.sensor import Sensor
from beliefmesh.config.experiment import Experiment
from beliefmesh.config.given import is_given
from beliefmesh.config.options import AgentSpec, TableSpec
from beliefmesh.inputs.fitting import Choices, fit, read_choices
from beliefmesh.tables import cells, stand_ins
from beliefmesh.tables.coding import EvidenceCoding
from beliefmesh.tables.columns import Column, choose_columns, find_copies
from beliefmesh.tables.recordings import Labelled, Recordings, read_labelled, read_observations
from protocol import limits
from protocol.errors import InputError, listing

_USUAL_ROUNDS = 100  # a longer recording is absorbed in batches
_FITTING_THREADS = 4
_FOR_TEXT = None, "auto", "categorical"
_OWN_COLUMNS = "columns", "model", "ignore", "independent"


@dataclass(frozen=True)
class Survey:
    """The sensors found in some evidence and observations."""

    evidence: Labelled
    columns: list[Column]
    choices: Choices
    independent: bool
    notes: list[str]
    left_out: dict[str, str]

    def fit(self, column: Column, surrogate: bool = False) -> Sensor:
        """Fit a column to its evidence."""
        text, choice = column.symbols is not None, self.choices.of(column.name)
        return fit(column.evidence, text, choice, self.independent, surrogate)

    @property
    def remarks(self) -> list[str]:
        """All that the user should know of how the tables were read."""
        others = {
            name: why for name, why in self.left_out.items() if name not in self.evidence.roles
        }
        return self.notes + [f"Left out {name}: it {why}." for name, why in others.items()]


def survey(
    experiment: Experiment, spec: TableSpec, evidence: Labelled, observed: Recordings | None
) -> Survey:
    """Find the sensors, and refuse tables that have none."""
    choices = read_choices(experiment, spec.model, evidence)
    wanted = spec.columns and list(dict.fromkeys(map(evidence.find, spec.columns)))
    extra = {cells.fold(name) for name in observed.names} if observed else set()
    known = {cells.fold(name) for name in evidence.names}
    ignored = [
        evidence.find(name) for name in spec.ignore or [] if cells.fold(name) not in extra - known
    ]
    seek = stand_ins.are_sought(spec.blank)
    columns, left_out = choose_columns(
        evidence, observed, wanted, ignored, choices.by_column, choices.default, seek
    )
    if not columns:
        reasons = listing(f"{name} {why}" for name, why in left_out.items())
        raise InputError(
            f"{evidence.origin} has no sensor to use: {reasons}. Give the evidence and the "
            "observations the same names for their sensors, or choose them with --columns."
        )
    if observed and all(np.isnan(column.observed).all() for column in columns):
        raise InputError(f"{observed.origin} has only blanks for every sensor. Export it again.")
    for column in columns:
        choice = choices.of(column.name)
        if column.symbols is not None and choices.by_column.get(column.name) not in _FOR_TEXT:
            raise InputError(
                f"{evidence.origin}: the column {column.name!r} holds text. "
                "Give it the model auto or categorical."
            )
        if column.symbols is None and not isinstance(choice, str):
            choice.check(column.evidence.values, column.name)
            choice.check(column.observed, column.name)
    notes = evidence.notes + (observed.notes if observed else [])
    if scarce := _scarce_states(evidence):
        notes.append(
            f"The evidence for {listing(scarce)} is scarce beside the other states'. "
            "A state with little evidence is easily taken for another."
        )
    if novel := [c.name for c in columns if c.symbols and (c.observed == len(c.symbols)).any()]:
        notes.append(f"Symbols that the evidence lacks were observed in {listing(novel)}.")
    return Survey(evidence, columns, choices, bool(spec.independent), notes, left_out)


class TableAgents:
    """Loads an experiment's table-backed agents. `[table]`'s files are read once, when needed."""

    def __init__(self, experiment: Experiment, live: bool) -> None:
        """With `live`, observations are not read, and each agent's recording is empty."""
        self._experiment, self._live = experiment, live
        self._table = experiment.table or TableSpec()

    @cached_property
    def _shared(self) -> tuple[Labelled, Recordings | None]:
        return self._read(self._table, self._experiment.origin)

    @cached_property
    def _whole(self) -> Survey:
        return survey(self._experiment, self._table, *self._shared)

    @property
    def notes(self) -> list[str]:
        """What was left out, where each column is an agent. Listed agents report their own."""
        return [] if self._experiment.agents else self._whole.remarks

    def completed(self) -> Experiment:
        """The experiment, with the hypotheses and agents that `[table]` implies."""
        experiment = self._experiment
        settings = replace(experiment.settings, hypotheses=self._shared[0].states)
        agents = experiment.agents or [AgentSpec(column.name) for column in self._whole.columns]
        if experiment.agents:  # those with files of their own must use the same hypotheses
            self._experiment = replace(experiment, settings=settings)
        return replace(experiment, settings=settings, agents=agents)

    def load(self, specs: list[AgentSpec]) -> list[AgentData]:
        """The data of these agents."""
        if self._experiment.agents:
            surveys = [self._listed(spec) for spec in specs]
            _refuse_copies(specs, surveys, self._experiment.origin)
        else:
            columns = {column.name: column for column in self._whole.columns}
            quiet = replace(self._whole, notes=[], left_out={})
            surveys = [replace(quiet, columns=[columns[spec.name]]) for spec in specs]
        with ThreadPoolExecutor(_FITTING_THREADS) as pool:  # numpy releases the interpreter's lock
            return list(pool.map(self._data, surveys))

    def _listed(self, agent: AgentSpec) -> Survey:
        place = f"{self._experiment.origin}, agent {agent.name!r}"
        for key in ("likelihoods", "symbols", "distribution"):
            if is_given(getattr(agent, key)):
                raise InputError(f"{place}: `{key}` does not apply to tables. Leave it out.")
        own = {key.name: getattr(agent, key.name) for key in fields(TableSpec)}
        own = {key: value for key, value in own.items() if is_given(value)}
        spec = replace(self._table, **own)
        if "evidence" not in own:
            spec = replace(spec, columns=agent.columns or [agent.name])
        elif "label" not in own and ("label_from" in own or isinstance(agent.evidence, dict)):
            spec = replace(spec, label=None)
        read = self._shared if own.keys() <= set(_OWN_COLUMNS) else self._read(spec, place)
        found = survey(self._experiment, spec, *read)
        if len(found.columns) > limits.MAX_LIST_LENGTH:
            raise InputError(
                f"{place} has over {limits.MAX_LIST_LENGTH:,} columns. Share them among agents."
            )
        return found

    def _read(self, spec: TableSpec, place: str) -> tuple[Labelled, Recordings | None]:
        for key in ("evidence", "observations"):
            if getattr(spec, key) is None and not (self._live and key == "observations"):
                raise InputError(f"{place} has no {key}. Give --{key} FILE, or the key `{key}`.")
        evidence = read_labelled(self._experiment, spec, spec.evidence)
        if hypotheses := self._experiment.settings.hypotheses:
            evidence = evidence.under(hypotheses, {cells.tidy(name): name for name in hypotheses})
        return evidence, None if self._live else read_observations(self._experiment, spec, evidence)

    def _data(self, found: Survey) -> AgentData:
        settings, columns = self._experiment.settings, found.columns
        sensors = [found.fit(column, settings.rule == "surrogate") for column in columns]
        symbols = {column.name: column.symbols for column in columns}
        numeric = [column for column in columns if self._live and column.symbols is None]
        spans = {column.name: stand_ins.span_of(column.evidence.values) for column in numeric}
        evidence = found.evidence
        coding = EvidenceCoding(symbols, evidence.names, list(evidence.roles), spans, evidence.long)
        notes = found.remarks[: limits.MAX_LIST_LENGTH]
        panel = Panel(sensors, coding, _fingerprint(columns, sensors), notes)
        parts = [column.observed[:, None] for column in columns]
        readings = parts[0] if len(parts) == 1 else np.hstack(parts)  # a lone one needs no copy
        if len(readings):
            panel.attune(readings)
        paced = settings.batch is None and settings.rounds is None
        batch = max(1, -(-len(readings) // _USUAL_ROUNDS)) if paced else 1
        return AgentData(panel, panel.evidence, readings, batch=batch)


def _scarce_states(evidence: Labelled) -> list[str]:
    labelled = evidence.labels >= 0
    rows = np.bincount(evidence.labels[labelled], evidence.lengths[labelled])
    scarce = (rows > 0) & (rows < min(LONGEST, rows.max() / 4))
    return [evidence.states[place] for place in np.flatnonzero(scarce)]


def _fingerprint(columns: list[Column], sensors: list[Sensor]) -> bytes:
    digest = hashlib.sha256()
    for column, sensor in zip(columns, sensors, strict=True):
        how = type(sensor).__name__, sensor.kind, sensor.rho_from, column.name, column.symbols
        digest.update(repr(how).encode() + getattr(sensor.model, "source", b""))
        for array in (column.evidence.values, column.evidence.lengths, column.evidence.states):
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _refuse_copies(specs: list[AgentSpec], surveys: list[Survey], origin: str) -> None:
    """Two agents with one sensor would count it twice, and neither could know."""
    columns = [
        replace(column, name=f"{column.name!r} of agent {spec.name!r}")
        for spec, found in zip(specs, surveys, strict=True)
        for column in found.columns
        if np.nanmin(column.evidence.values) < np.nanmax(column.evidence.values)
    ]
    for copy, first in find_copies(columns).items():
        raise InputError(
            f"{origin}: the column {copy} repeats {first}, so it would count twice. "
            "Leave it to one agent."
        )
