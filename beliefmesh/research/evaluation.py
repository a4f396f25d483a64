"""How well the network judges held-out labelled readings, window by window.

Settled beliefs equal the mean of the agents' scores on any graph, so nothing needs mixing here:
the sensors and the verdicts are those of a run.
"""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from agent.models.episodes import Episodes, places_within, starts_of
from agent.models.sensor import Sensor
from beliefmesh.config.experiment import load_experiment, require_known
from beliefmesh.config.options import EVALUATION_OPTIONS, takes_options
from beliefmesh.inputs.table_agents import Survey, survey
from beliefmesh.tables.columns import Column
from beliefmesh.tables.recordings import Labelled, read_labelled
from coordinator import verdicts
from protocol.arrays import Array, Floats, Ints
from protocol.errors import InputError, listing

_WINDOWS_AT_ONCE = 2048


@dataclass(frozen=True)
class StateFigures:
    """Fractions of one state's test windows. A state that the evidence lacks has only the last."""

    windows: int
    accuracy: float | None
    false_rejection: float | None
    unknown_detected: float | None


@dataclass(frozen=True)
class Evaluation:
    """Fractions are class-balanced: the mean over the states of each state's fraction."""

    hypotheses: list[str]
    window: int
    windows: int
    accuracy: float
    """The true state has the highest belief."""
    false_rejection: float
    """The true state is rejected."""
    unknown_detected: float | None
    """With the true state's evidence withheld, all others are rejected. None for a lone state."""
    unknown_misidentified: float | None
    """With the true state's evidence withheld, the outcome is "identified", with another."""
    identified: float
    """The outcome is "identified", with the true state."""
    misidentified: float
    """The outcome is "identified", with another state."""
    surrogate_accuracy: float
    best_sensor: str
    """The most accurate sensor alone. It is picked on the test data, which flatters it."""
    best_sensor_accuracy: float
    confusion: list[list[int]]
    """Windows by true state, then by the state with the highest belief."""
    states: dict[str, StateFigures]
    models: dict[str, str]
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        """What `beliefmesh evaluate --json` prints."""
        return {"format": 1, **asdict(self)}


@dataclass(frozen=True)
class _Windows:
    """Test windows: their rows end to end, and each one's length and true state."""

    rows: Ints
    lengths: Ints
    truth: Ints

    def __getitem__(self, which: Array) -> "_Windows":
        return _Windows(
            self.rows[which.repeat(self.lengths)], self.lengths[which], self.truth[which]
        )


@takes_options(EVALUATION_OPTIONS)
def evaluate(
    evidence: Any,
    test: Any,
    *,
    window: int = 40,
    alpha: float | None = None,
    test_label: Any = None,
    **options: Any,
) -> Evaluation:
    """Judge every `window` rows of `test` against `evidence`, and count the errors.

    `test` takes the same forms as `evidence`. Where `label` is a sequence, `test_label` is the
    test's. Raises InputError for bad input.
    """
    require_known(options, EVALUATION_OPTIONS, "option", "the call")
    if not isinstance(window, int | np.integer) or window < 1:
        raise InputError(f"--window is {window!r}, but must be a whole number of rows from 1.")
    if evidence is None or test is None:
        raise InputError("Both the evidence and the test data are needed. Give labelled readings.")
    experiment = load_experiment(None, {"evidence": evidence, "alpha": alpha, **options})
    spec, alpha = experiment.table, experiment.settings.alpha
    assert spec is not None
    known = read_labelled(experiment, spec, evidence)
    test_spec = spec if test_label is None else replace(spec, label=test_label)
    tested = _matched(read_labelled(experiment, test_spec, test, known), known)
    found = survey(experiment, spec, known, tested)
    return _measure(found, _cut(tested, int(window)), tested.states, int(window), alpha)


def _matched(test: Labelled, evidence: Labelled) -> Labelled:
    """The test data under the evidence's states, then any others. `d01_te` counts as `d01`."""
    renamed = {}
    if "is the label" not in test.roles.values():
        for label in set(test.states) - set(evidence.states):
            stems = [
                name for name in evidence.states if re.match(rf"{re.escape(name)}[-_. ]", label)
            ]
            renamed[label] = max(stems, key=len, default=label)
    names = [renamed.get(label, label) for label in test.states]
    if not set(names) & set(evidence.states):
        raise InputError(
            f"The test's labels ({listing(names)}) are none of the evidence's "
            f"({listing(evidence.states)}). Name the states alike in both."
        )
    return test.under(list(dict.fromkeys(evidence.states + names)), renamed)


def _cut(test: Labelled, window: int) -> _Windows:
    """Whole windows from each episode. An episode shorter than that is one window."""
    episodes: Episodes = test.episodes(np.arange(float(test.lengths.sum()))).joined()
    counts = np.maximum(episodes.lengths // window, 1)
    lengths = np.minimum(episodes.lengths, window).repeat(counts)
    firsts = episodes.starts.repeat(counts) + window * places_within(counts)
    rows = episodes.values[firsts.repeat(lengths) + places_within(lengths)].astype(int)
    return _Windows(rows, lengths, episodes.states.repeat(counts))


def _scores(sensor: Sensor, column: Column, windows: _Windows) -> Floats:
    """One sensor's L in each window: (windows, hypotheses)."""
    readings, parts = column.observed[windows.rows], []
    starts = np.append(starts_of(windows.lengths), len(readings))
    for first in range(0, len(windows.truth), _WINDOWS_AT_ONCE):
        bounds = starts[first : first + _WINDOWS_AT_ONCE + 1]
        part = readings[bounds[0] : bounds[-1]], bounds[:-1] - bounds[0]
        sensor.attune(*part)
        parts.append(sensor.score(sensor.totals(*part)))
    return np.concatenate(parts)


def _judge(
    columns: list[Column], total: Floats, alpha: float, withheld: int | None = None
) -> verdicts.Judgement:
    """A withheld state is no hypothesis at all: left as an untested one, it would always stand."""
    tested = np.any([column.evidence.without_blanks().rows > 0 for column in columns], axis=0)
    kept = np.arange(len(tested)) != withheld
    beliefs = total[:, kept] / len(columns)
    return verdicts.judge(
        beliefs, np.broadcast_to(tested[kept], beliefs.shape), len(columns), alpha
    )


def _withheld(found: Survey, windows: _Windows, state: int, alpha: float) -> Array:
    """The outcomes of a state's windows, with every sensor refitted as if it had no evidence."""
    columns = [replace(column, evidence=column.evidence.without(state)) for column in found.columns]
    own = windows[windows.truth == state]
    total = np.zeros((len(own.truth), len(found.evidence.states)))
    for column in columns:
        if not np.isnan(column.evidence.values).all():
            total += _scores(found.fit(column), column, own)
    return _judge(columns, total, alpha, state).outcome


def _share(by_state: Collection[Array], outcome: str) -> float | None:
    return float(np.mean([(found == outcome).mean() for found in by_state])) if by_state else None


def _balanced(holds: Array, truth: Ints) -> float:
    counts = np.bincount(truth)
    return float(np.mean(np.bincount(truth, holds)[counts > 0] / counts[counts > 0]))


def _measure(
    found: Survey, every: _Windows, states: list[str], window: int, alpha: float
) -> Evaluation:
    hypotheses = found.evidence.states
    windows = every[every.truth < len(hypotheses)]
    truth = windows.truth
    total, surrogate = np.zeros((2, len(truth), len(hypotheses)))
    alone, models = {}, {}
    for column in found.columns:
        sensor = found.fit(column)
        scores, models[column.name] = _scores(sensor, column, windows), sensor.kind
        total += scores
        surrogate += _scores(found.fit(column, surrogate=True), column, windows)
        alone[column.name] = _balanced(verdicts.rank(scores).best == truth, truth)
    judgement = _judge(found.columns, total, alpha)
    untested = judgement.verdicts == "untested"
    highest = np.where(untested, -np.inf, total).argmax(axis=1)
    rejected = judgement.verdicts[np.arange(len(truth)), truth] == "rejected"
    identified = judgement.outcome == "identified"
    confusion = np.zeros((len(hypotheses), len(hypotheses)), int)
    np.add.at(confusion, (truth, highest), 1)

    figures, withheld = {}, {}
    for state in np.unique(every.truth).tolist():
        own, is_known = truth == state, state < len(hypotheses)
        if len(hypotheses) > is_known:
            withheld[state] = _withheld(found, every, state, alpha)
        figures[states[state]] = StateFigures(
            int((every.truth == state).sum()),
            float((highest[own] == state).mean()) if is_known else None,
            float(rejected[own].mean()) if is_known else None,
            _share([withheld[state]], "none") if state in withheld else None,
        )
    best_sensor = max(alone, key=lambda name: alone[name])
    return Evaluation(
        hypotheses=hypotheses,
        window=window,
        windows=len(every.truth),
        accuracy=_balanced(highest == truth, truth),
        false_rejection=_balanced(rejected, truth),
        unknown_detected=_share(withheld.values(), "none"),
        unknown_misidentified=_share(withheld.values(), "identified"),
        identified=_balanced(identified & (highest == truth), truth),
        misidentified=_balanced(identified & (highest != truth), truth),
        surrogate_accuracy=_balanced(verdicts.rank(surrogate).best == truth, truth),
        best_sensor=best_sensor,
        best_sensor_accuracy=alone[best_sensor],
        confusion=confusion.tolist(),
        states=figures,
        models=models,
        notes=found.remarks + _shortness(every, window),
    )


def _shortness(windows: _Windows, window: int) -> list[str]:
    short = windows.lengths[windows.lengths < window]
    note = f"{len(short):,} windows are whole episodes of fewer than {window:,} rows."
    return [note] if len(short) else []
