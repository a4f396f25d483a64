"""state.json: what it takes to resume a run. It is in the run folder until the run has finished."""

import contextlib
import dataclasses
import fcntl
import json
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from beliefmesh import durable, run_folder
from beliefmesh.options import OPTIONS, flag
from beliefmesh.request import Request
from coordinator.edges import Edges
from coordinator.ports import Memory
from coordinator.trajectory import Trajectory
from protocol.errors import InputError, listing

STATE = "state.json"
FORMAT = 1

# These may differ when a run is resumed, since they cannot change its answer.
_FREE = {"command", "experiment", "versions", "grace", "join_wait", "max_settling"}


class Recipe(Struct):
    """How the run was asked for. Data appear by path only."""

    directory: str
    experiment: str | None
    options: dict[str, Any]
    launch: dict[str, Any]
    complete: bool
    """False if something was given as a Python object, and must be given again."""


class _Samples(Struct):
    rounds: list[int]
    states: bytes
    graph_rounds: int
    edges: bytes


class State(Struct):
    """A run that has not finished."""

    recipe: Recipe
    memory: Memory
    samples: _Samples

    def restore(self, trajectory: Trajectory) -> None:
        """Put the stored samples into an empty trajectory."""
        samples = self.samples
        states = np.frombuffer(samples.states, "<f8").reshape(-1, *trajectory.shape)
        trajectory.states = dict(zip(samples.rounds, states, strict=True))
        trajectory.edges = Edges(*np.frombuffer(samples.edges, "<i8").reshape(3, -1))
        trajectory.graph_rounds = samples.graph_rounds


def recipe_of(request: Request, directory: Path) -> Recipe:
    """The storable part of a request."""
    given = {"experiment": request.experiment, **request.options}
    stored = {key: _storable(value) for key, value in given.items() if value is not None}
    launch = {key: getattr(request.launch, key) for key in ("scheduler", "listen", "key")}
    return Recipe(
        str(directory),
        stored.get("experiment"),
        {key: value for key, value in stored.items() if key != "experiment" and value is not None},
        {key: value for key, value in launch.items() if isinstance(value, str)},
        complete=None not in stored.values(),
    )


def resumed_request(request: Request, recipe: Recipe) -> Request:
    """The stored request, with whatever was given anew laid over it."""
    options = {key: value for key, value in request.options.items() if value is not None}
    if not recipe.complete and request.experiment is None and options.keys() <= _FREE:
        raise InputError(
            f"The run in {request.launch.resume} was given Python objects, which are not stored. "
            "Call beliefmesh.run with the same arguments again, and resume= in place of out=."
        )
    experiment = request.experiment
    if isinstance(experiment, str | PathLike):
        experiment = Path(experiment).absolute()
    launch = {key: getattr(request.launch, key) or value for key, value in recipe.launch.items()}
    return dataclasses.replace(
        request,
        experiment=recipe.experiment if experiment is None else experiment,
        options=recipe.options | options,
        launch=dataclasses.replace(request.launch, **launch),
    )


def require_same_settings(folder: Path, stored: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to resume with settings or files that could change the answer."""
    now = json.loads(json.dumps(now))
    changed = [
        key for key in stored if key not in {*_FREE, "inputs"} and stored[key] != now.get(key)
    ]
    hashes = set(now["inputs"].values())
    changed += [path for path, digest in stored["inputs"].items() if digest not in hashes]
    if changed:
        raise InputError(
            f"Cannot resume {folder}: {listing(changed)} changed since it began. "
            "Restore that, or start a new run."
        )


def require_same_options(folder: Path, stored: dict[str, Any], options: Mapping[str, Any]) -> None:
    """Refuse to pass off a finished run's result as that of other settings."""
    sections = {"": stored, "graph": stored["graph"], "world": stored["world"] or {}}
    for name, value in options.items():
        before = sections.get(OPTIONS[name].section, {}).get(name) if name in OPTIONS else None
        simple = isinstance(value, int | float) or name == "rule"
        if simple and name not in _FREE and before is not None and before != value:
            raise InputError(
                f"The run in {folder} has finished. For {flag(name)}, start a new one."
            )


def save(folder: Path, recipe: Recipe, memory: Memory, trajectory: Trajectory) -> None:
    """Replace the state atomically."""
    rounds, states = trajectory.arrays()
    edges = np.array([trajectory.edges.offset, trajectory.edges.source, trajectory.edges.target])
    samples = _Samples(rounds.tolist(), states.tobytes(), trajectory.graph_rounds, edges.tobytes())
    durable.seal(folder / STATE, State(recipe, memory, samples), FORMAT)


def load(folder: Path) -> State:
    """Read the state, or refuse it by name."""
    state = durable.unseal(folder / STATE, State, FORMAT)
    if state is None:
        raise InputError(f"There is no {folder / STATE}. Give the folder of an unfinished run.")
    return state


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep any other coordinator out of a run folder. The lock dies with its process."""
    with contextlib.ExitStack() as stack:
        try:
            log = stack.enter_context((folder / run_folder.EVENTS).open("r+b"))
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"The run in {folder} is still going. Stop it first.") from None
        except OSError as error:
            if isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError):
                raise InputError(
                    f"Cannot resume from {error.filename}: {error.strerror}. "
                    "Give the folder of a real run."
                ) from None
            # Otherwise this file system has no locks, as on some clusters.
        log.truncate(log.read().rfind(b"\n") + 1)  # a kill or a full disk may have cut a line
        yield


def _storable(value: Any) -> Any:
    """A setting or a path as JSON, or None for data and other objects."""
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        items = [None if isinstance(item, list | tuple) else _storable(item) for item in value]
        named = all(isinstance(item, str) for item in items)
        return items if None not in items and (named or len(items) <= 2) else None
    return value if isinstance(value, str | int | float) else None
