"""One column of a table, fitted to its evidence: it scores observations against every hypothesis.

A sensor's statistics are the count of its readings, then its model's. A blank (NaN) adds nothing.
The score depends on the summed statistics alone, so they may be batched, stored or decayed.
"""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from agent.models.episodes import (
    Episodes,
    chunk_correlation,
    design_effect,
    order_correlation,
    scatter,
    starts_of,
)
from agent.models.model import Model
from protocol.arrays import Array, Floats, Ints


class Sensor(ABC):
    """Subclasses fit and score. This class handles blanks, and evidence that has no order."""

    def __init__(self, kind: str, model: Model, episodes: Episodes, independent: bool) -> None:
        """`episodes` has at least one reading, and no blanks."""
        self.kind, self.model, self.rows = kind, model, episodes.rows
        self.rho_from: Literal["evidence", "observations", "assumed"]
        self.rho = np.zeros(1)
        """ρ: one value, or one for each run of observations that `attune` was given."""
        series = model.series(episodes.values)
        if independent:
            self.rho_from = "assumed"
        elif episodes.ordered:
            self.rho_from = "evidence"
            self.rho[:] = chunk_correlation(series, episodes.chunks())
        else:
            self.rho_from = "observations"
            self.rho[:] = 1  # the safe value, until there are observations
            rows = episodes.rows[episodes.rows > 0]
            self._usual_variance = float(np.median(scatter(series, episodes.state_starts) / rows))
        self.evidence = self._fit(episodes, series)
        """The statistics that each hypothesis is scored with: (hypotheses, 1 + D)."""

    @abstractmethod
    def _fit(self, episodes: Episodes, series: Array) -> Floats:
        """Learn from the evidence, and give its statistics."""

    @abstractmethod
    def score(self, observed: Floats) -> Floats:
        """L: (runs, 1 + D) to (runs, hypotheses)."""

    def limit(self, observed: Floats) -> Floats | None:
        """An estimate of Theorem 1's limit, shaped like a score, where the theorem applies."""
        return None

    def totals(self, readings: Floats, starts: Ints) -> Floats:
        """The statistics of the runs of readings that begin at `starts`: (runs, 1 + D)."""
        totals = np.zeros((len(starts), self.evidence.shape[1]))
        readings, counts = _present(readings, starts)
        totals[:, 0] = counts
        if len(readings):
            totals[counts > 0, 1:] = self.model.totals(readings, starts_of(counts[counts > 0]))
        return totals

    def attune(self, readings: Floats, starts: Ints) -> None:
        """Where the evidence has no order, estimate ρ from that of each run of observations."""
        if self.rho_from != "observations":
            return
        readings, counts = _present(readings, starts)
        self.rho = np.ones(len(starts))
        if len(readings):
            series, filled = self.model.series(readings), counts > 0
            self.rho[filled] = order_correlation(
                series, starts_of(counts[filled]), self._usual_variance
            )

    def effective(self, count: Floats) -> Floats:
        """The independent readings that `count` observations are worth."""
        return count / design_effect(count, self.rho)

    def _discounted(self, observed: Floats) -> Floats:
        return observed / design_effect(observed[:, 0], self.rho)[:, None]

    def _by_state(self, episodes: Episodes, rho: float = 0.0) -> Floats:
        """Each hypothesis's statistics, with every episode's divided by its design effect."""
        totals = self.model.totals(episodes.values, episodes.starts)
        totals = np.column_stack([episodes.lengths, totals]).astype(float)
        evidence = np.zeros((episodes.hypotheses, totals.shape[1]))
        np.add.at(evidence, episodes.states, totals / design_effect(totals[:, :1], rho))
        return evidence


class Conjugate(Sensor):
    """The uncertain likelihood ratio, on statistics divided by their design effect."""

    def _fit(self, episodes: Episodes, series: Array) -> Floats:
        if self.rho_from == "evidence":
            return self._by_state(episodes.chunks(), self.rho[0])
        return self._by_state(episodes.joined())

    def score(self, observed: Floats) -> Floats:
        return self.model.score(self.evidence[:, 1:], self._discounted(observed)[:, None, 1:])

    def limit(self, observed: Floats) -> Floats | None:
        truth = None if self.rho.any() else self.model.estimate(observed[:, None, 1:])
        return None if truth is None else self.model.limit(self.evidence[:, 1:], truth)


class Surrogate(Sensor):
    """The baseline that takes the evidence's frequencies for the truth: Σ n ln (Z + 1)/(R + N)."""

    def _fit(self, episodes: Episodes, series: Array) -> Floats:
        return self._by_state(episodes.joined())

    def score(self, observed: Floats) -> Floats:
        counts = self.evidence[:, 1:] + 1
        return np.asarray(observed[:, 1:] @ np.log(counts / counts.sum(axis=1, keepdims=True)).T)


def _present(readings: Floats, starts: Ints) -> tuple[Floats, Ints]:
    """The readings that are not blank, and how many of them each run has."""
    blank = np.isnan(readings)
    counts = np.diff(starts, append=len(readings))
    if not blank.any():
        return readings, counts
    return readings[~blank], counts - np.add.reduceat(blank, starts, dtype=int)
