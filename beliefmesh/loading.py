"""Reads a run folder back. A file that is damaged, or from another format, is refused by name."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from beliefmesh import run_folder
from beliefmesh.options import StrPath
from beliefmesh.result import SUMMARY_FORMAT, History, Result, Trials
from beliefmesh.tables.sensor_use import SensorUse
from coordinator.check import Check, Status, StepResult
from coordinator.gaps import SharedGap
from protocol.arrays import Array, Floats
from protocol.errors import InputError, RunError

_DAMAGE = (
    ValueError, LookupError, TypeError, AttributeError, EOFError, RecursionError,
    NotImplementedError, zipfile.BadZipFile, zlib.error, msgspec.ValidationError,
)  # fmt: skip


class _Column(msgspec.Struct):
    model: str
    rho: float
    rho_from: str
    readings: float
    effective: float


class _Agent(msgspec.Struct):
    pid: int
    weight: float | None
    running: list[float | None]
    settled: list[float | None]
    score: list[float | None]
    columns: dict[str, _Column] = {}


class _Check(msgspec.Struct):
    status: Status
    steps: dict[str, StepResult]
    problems: list[str]
    gap: list[float | None]
    expected: list[float | None]
    band: list[float | None]


class _Summary(msgspec.Struct):
    hypotheses: list[str]
    missing: list[str]
    answer: str
    outcome: Literal["identified", "undecided", "none", "failed"]
    best: str | None
    ties: list[str]
    verdicts: dict[str, str]
    pooled: list[float | None]
    check: _Check
    rounds: int
    settling_rounds: int
    seconds: dict[str, float]
    notes: list[str]
    agents: dict[str, _Agent]
    standing: dict[str, str] = {}
    gaps: list[SharedGap] = []


class _Settings(msgspec.Struct):
    """The settings that a result's own methods rely on."""

    hypotheses: list[str]
    rule: str
    seed: int
    alpha: float
    graph: dict[str, Any]
    world: dict[str, Any] | None
    truth: str | None
    truth_known: bool
    repeat: str | None = None


class _Event(msgspec.Struct):
    event: str
    round: int | None = None
    epoch: int = 1


def load(folder: StrPath) -> Result:
    """The result that a run saved in `folder`.

    Raises InputError if there is no finished run there, or a file is damaged, and RunError if the
    run ended without a settled answer.
    """
    folder = Path(folder)
    settings = read_settings(folder)
    if not (folder / run_folder.SUMMARY).exists():
        raise InputError(
            f"{folder} has no {run_folder.SUMMARY}, so its run has not finished. "
            "Wait for it, resume it, or run it again."
        )
    with reading(folder / run_folder.SUMMARY) as path:
        document = read_json(path, SUMMARY_FORMAT)
        if "error" in document:
            raise RunError(f"The run in {folder} gave no settled answer. {document['error']}")
        summary = msgspec.convert(document, _Summary)
        hypotheses, check, agents = summary.hypotheses, summary.check, summary.agents.values()
        _require(hypotheses == settings["hypotheses"], f"{run_folder.SETTINGS} names others")
        _require(list(summary.verdicts) in ([], hypotheses), "its verdicts do not fit")
        row, table = (len(hypotheses),), (len(agents), len(hypotheses))
        pooled = _floats(summary.pooled, row)
        settled = _floats([agent.settled for agent in agents], table)
        scores = _floats([agent.score for agent in agents], table)
        running = _floats([agent.running for agent in agents], table)
        gaps = [_floats(values, row) for values in (check.gap, check.expected, check.band)]
    trials = _read_trials(folder, pooled)
    return Result(
        hypotheses=hypotheses,
        agents=list(summary.agents),
        missing=summary.missing,
        answer=summary.answer,
        outcome=summary.outcome,
        best=summary.best,
        ties=summary.ties,
        verdicts=summary.verdicts,
        pooled=pooled,
        limit=trials.limit[0],  # the summary cannot tell -inf from unknown
        check=Check(check.status, check.steps, check.problems, *gaps),
        settled=settled,
        scores=scores,
        running=running,
        weights=np.array([agent.weight for agent in agents], float),
        pids=[agent.pid for agent in agents],
        rounds=summary.rounds,
        settling_rounds=summary.settling_rounds,
        seconds=summary.seconds,
        history=_read_history(folder, summary),
        trials=trials,
        settings=settings,
        events=read_events(folder),
        folder=folder,
        sensors=[
            SensorUse(name, column, **msgspec.structs.asdict(use))
            for name, agent in summary.agents.items()
            for column, use in agent.columns.items()
        ],
        notes=summary.notes,
        standing=summary.standing,
        gaps=summary.gaps,
    )


def read_settings(folder: Path) -> dict[str, Any]:
    """A run's settings."""
    if not (folder / run_folder.SETTINGS).exists():
        raise InputError(
            f"{folder} is not a run folder: it has no {run_folder.SETTINGS}. "
            "Give the folder that a run printed, such as one under runs/."
        )
    with reading(folder / run_folder.SETTINGS) as path:
        settings = read_json(path, run_folder.FORMAT)
        known = msgspec.convert(settings, _Settings)
        _require(known.truth in (None, *known.hypotheses), "its truth is not a hypothesis")
        return settings


def read_events(folder: Path) -> list[dict[str, Any]]:
    """A run's events. A last line that a crash cut short is left out."""
    with reading(folder / run_folder.EVENTS) as path:
        events = [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
        msgspec.convert(events, list[_Event])
        return events


def read_json(path: Path, version: int) -> dict[str, Any]:
    """A JSON file whose `format` is `version`. Call it while `reading`."""
    document: dict[str, Any] = json.loads(path.read_bytes())
    _require_format(path, document["format"], version)
    return document


@contextlib.contextmanager
def reading(path: Path, remedy: str = "Restore it from a copy, or run again.") -> Iterator[Path]:
    """Blame `path` for whatever goes wrong in making sense of it."""
    try:
        yield path
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. {remedy}") from None
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged ({cause:.120}). {remedy}") from None


def _read_history(folder: Path, summary: _Summary) -> History:
    with reading(folder / run_folder.TRAJECTORIES) as path:
        arrays = _read_arrays(path)
        names, rounds, edges = arrays["agents"].tolist(), arrays["rounds"], arrays["edges"]
        shape = len(rounds), len(names), len(summary.hypotheses)
        _require(
            arrays["hypotheses"].tolist() == summary.hypotheses
            and set(names) == {*summary.agents, *summary.missing}
            and edges.shape[1] == 3
            and bool((edges[:, 1:] < len(names)).all()),
            f"it does not fit {run_folder.SUMMARY}",
        )
        weights, beliefs = _floats(arrays["weights"], shape[:2]), _floats(arrays["beliefs"], shape)
        return History(names, rounds, weights, beliefs, edges, int(arrays["graph_rounds"]))


def _read_trials(folder: Path, pooled: Floats) -> Trials:
    with reading(folder / run_folder.TRIALS) as path:
        arrays = _read_arrays(path)
        trials = Trials(**{key.name: arrays[key.name] for key in fields(Trials)})
        shape = len(trials.outcome), len(pooled)
        _require(
            trials.pooled.shape == trials.limit.shape == trials.leaders.shape == shape
            and trials.verdicts.shape in (shape, (shape[0], 0))
            and bool(((trials.pooled[0] == pooled) | np.isnan(pooled)).all()),
            f"it does not fit {run_folder.SUMMARY}",
        )
        return trials


def _read_arrays(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        _require(zipfile.is_zipfile(file), "it is not a whole .npz file")
        file.seek(0)
        arrays = dict(np.load(file, allow_pickle=False))
    _require_format(path, arrays["format"].item(), run_folder.FORMAT)
    return arrays


def _floats(values: Any, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values, float)
    _require(array.shape == shape, f"an array has the shape {array.shape}, not {shape}")
    return array


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _require_format(path: Path, found: object, version: int) -> None:
    if found != version:
        raise InputError(
            f"{path} has format {found!r:.20}, but this beliefmesh reads format {version}. "
            "Use the version that wrote it."
        )
