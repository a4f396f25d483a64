"""A user's own conjugate model: loaded from a file, checked, and carried to agents' processes."""

import hashlib
import importlib.util
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from agent.models.model import Model
from beliefmesh.config.experiment import Experiment
from protocol.arrays import Array, Floats, Ints
from protocol.errors import InputError

_CHECKED_READINGS = 10_000


class OwnModel(Model):
    """Stands in for the user's model, and is pickled with its code, which no agent could import."""

    def __init__(self, model: Model, name: str, source: bytes) -> None:
        self.name, self.source = name, source
        self._model = model
        # Done once and here, since agents are fed from several threads and the registry is global.
        self._pickled = _guarded(lambda: _by_value(model), f"{name}, when pickled for the agents,")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _model=pickle.loads(state["_pickled"]))

    def statistics(self, readings: Array) -> Floats:
        return np.asarray(self._model.statistics(readings), float)

    def log_marginal(self, statistics: Floats) -> Floats:
        return self._model.log_marginal(statistics)

    def totals(self, readings: Array, starts: Ints) -> Floats:
        return np.asarray(self._model.totals(readings, starts), float)

    def score(self, evidence: Floats, observed: Floats) -> Floats:
        return self._model.score(evidence, observed)

    def limit(self, evidence: Floats, truth: Floats) -> Floats | None:
        return self._model.limit(evidence, truth)

    def estimate(self, observed: Floats) -> Floats | None:
        return self._model.estimate(observed)

    def check(self, readings: Floats, column: str) -> None:
        """Refuse a model that breaks the interface on these readings, before any agent starts."""
        readings = readings[~np.isnan(readings)]
        if len(readings) == 0:
            return
        problem = _guarded(lambda: self._problem(readings), f"{self.name}, on {column!r},")
        if problem:
            raise InputError(f"The model {self.name}, on the column {column!r}: {problem}.")

    def _problem(self, readings: Floats) -> str | None:
        some = readings[:_CHECKED_READINGS]
        statistics = self.statistics(some)
        if statistics.ndim != 2 or len(statistics) != len(some):
            return "`statistics` must give a row for each reading"
        total = self.totals(readings, np.zeros(1, int))[0]
        marginals = np.asarray(self.log_marginal(np.tile([0 * total, total], (3, 1, 1))))
        if marginals.shape != (3, 2):
            return "`log_marginal` must reduce the last axis alone; index with [..., i]"
        if not np.isfinite(marginals).all():
            return "`log_marginal` is not finite. Check that the model suits these readings"
        if abs(marginals[0, 0]) > 1e-9:
            return "`log_marginal` must be 0 for no readings. Include the prior's constant"
        return None


def load_model(experiment: Experiment, given: Any) -> OwnModel:
    """The model that `path.py:Class`, a class or an instance stands for."""
    if isinstance(given, str):
        file, _, name = given.rpartition(":")
        path = experiment.resolve(file)
        kind, source = _from_file(path, name), path.read_bytes()
    else:
        kind = given if isinstance(given, type) else type(given)
        name, source = kind.__name__, _source(kind)
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"The model {given!r:.100} must be a subclass of beliefmesh.Model.")
    model = given if isinstance(given, Model) else _guarded(kind, f"{name}()")
    return OwnModel(model, name, source + _parameters(model))


def _from_file(path: Path, name: str) -> Any:
    key = "beliefmesh_model_" + hashlib.sha256(bytes(path.absolute())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(key, path)
    if not path.is_file() or spec is None:
        raise InputError(f"Cannot read the model file {path}. Give it as path.py:Class.")
    module = sys.modules[key] = importlib.util.module_from_spec(spec)
    # Compiled afresh, since cached bytecode can outlive a quick edit.
    _guarded(lambda: exec(compile(path.read_bytes(), path, "exec"), vars(module)), f"in {path}")
    if not hasattr(module, name):
        raise InputError(f"{path} defines no class {name!r}. Give it as path.py:Class.")
    return getattr(module, name)


def _by_value(model: Model) -> bytes:
    # Pickle credits a ufunc to the first module that has it, which must not be the user's.
    name = type(model).__module__
    module = sys.modules[name] = sys.modules.pop(name)
    cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(model))
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _source(kind: type) -> bytes:
    try:
        return inspect.getsource(kind).encode()
    except (OSError, TypeError):  # defined at a prompt
        return kind.__qualname__.encode()


def _parameters(model: Model) -> bytes:
    """The model's plain attributes, in a form that is the same in every process."""
    plain = int, float, str, list, tuple, np.ndarray, np.generic
    kept = {key: value for key, value in vars(model).items() if isinstance(value, plain)}
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(kept).encode()


def _guarded(action: Callable[[], Any], what: str) -> Any:
    try:
        with np.errstate(all="ignore"):
            return action()
    except Exception as error:
        raise InputError(
            f"The model {what} raised {type(error).__name__}: {error}. Correct it there."
        ) from error
