"""An agent's columns of a table, as one scorer: statistics side by side, and scores added up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from agent.models.model import Scorer
from agent.models.sensor import Sensor, Surrogate
from protocol.arrays import Array, Floats, Ints
from protocol.messages import Sensors


@dataclass(frozen=True)
class Coding:
    """How the cells of a table of observations become readings: (rows, columns), NaN if blank."""

    columns: dict[str, list[str] | None]
    """Each column's symbols, whose places are its readings; None for a column of numbers."""
    header: list[str]
    """All columns of the evidence, which a table without a header is taken to have."""
    unobserved: list[str] = field(default_factory=list)
    """Those of `header` that such a table may lack, such as the label."""


@dataclass(frozen=True)
class Panel(Scorer):
    """The sensors hold their own evidence, so the methods ignore the one that they are passed."""

    sensors: list[Sensor]
    coding: Coding
    fingerprint: bytes
    """A hash of everything that the sensors were fitted to."""
    notes: Sequence[str] = ()

    @property
    def evidence(self) -> Floats:
        """The sensors' evidence: (hypotheses, D)."""
        return np.hstack([sensor.evidence for sensor in self.sensors])

    @property
    def surrogate(self) -> bool:
        """Whether it was fitted for the surrogate rule."""
        return all(isinstance(sensor, Surrogate) for sensor in self.sensors)

    def attune(self, readings: Floats) -> None:
        """Let sensors whose evidence has no order estimate ρ from these observations."""
        for sensor, column in zip(self.sensors, readings.T, strict=True):
            sensor.attune(column, np.zeros(1, int))

    def totals(self, readings: Array, starts: Ints) -> Floats:
        pairs = zip(self.sensors, readings.T, strict=True)
        return np.hstack([sensor.totals(column, starts) for sensor, column in pairs])

    def score(self, evidence: Floats, observed: Floats) -> Floats:
        scores = [sensor.score(part) for sensor, part in self._parts(observed)]
        return _by_hypothesis(np.sum(scores, axis=0), observed)

    def sizes(self, evidence: Floats) -> Floats:
        rows = np.max([sensor.rows for sensor in self.sensors], axis=0)
        return np.broadcast_to(rows[:, None].astype(float), evidence.shape[:-1])

    def estimate(self, observed: Floats) -> Floats:
        return observed  # each sensor makes its own estimate from these, in `limit`

    def limit(self, evidence: Floats, truth: Floats) -> Floats | None:
        parts = self._parts(truth)
        limits = [found for sensor, part in parts if (found := sensor.limit(part)) is not None]
        return _by_hypothesis(np.sum(limits, axis=0), truth) if len(limits) == len(parts) else None

    def describe(self, observed: Floats) -> Sensors:
        """What the agent reports of its columns, given its statistics, (D,)."""
        parts = self._parts(observed)
        return Sensors(
            columns=list(self.coding.columns),
            models=[sensor.kind for sensor in self.sensors],
            rho_from=[sensor.rho_from for sensor in self.sensors],
            rho=np.concatenate([sensor.rho for sensor in self.sensors]),
            readings=np.concatenate([part[:, 0] for _, part in parts]),
            effective=np.concatenate([sensor.effective(part[:, 0]) for sensor, part in parts]),
            notes=list(self.notes),
        )

    def _parts(self, observed: Floats) -> list[tuple[Sensor, Floats]]:
        ends = np.cumsum([sensor.evidence.shape[1] for sensor in self.sensors])
        parts = np.split(observed.reshape(-1, ends[-1]), ends[:-1], axis=1)
        return list(zip(self.sensors, parts, strict=True))


def _by_hypothesis(scores: Floats, observed: Floats) -> Floats:
    """(runs, hypotheses), as evidence of (hypotheses, lanes, D) would broadcast with `observed`."""
    lanes = observed.shape[-2]
    return scores.reshape(*observed.shape[:-3], lanes, -1).swapaxes(-1, -2)
