"""Continuous worlds: readings drawn from SciPy's distributions, and how they are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from agent.models.continuous import Gaussian
from agent.models.model import Scorer
from protocol.arrays import Array, Floats, Ints
from protocol.errors import InputError


@dataclass(frozen=True)
class Laws:
    """Frozen distributions: one for each hypothesis, and the one that is true at first."""

    likelihoods: list[Any]
    truth: Any

    def __repr__(self) -> str:
        return repr(
            [(law.dist.name, law.args, law.kwds) for law in (*self.likelihoods, self.truth)]
        )


class StatedGaussian(Gaussian):
    """The Gaussian model, scaled by the stated likelihoods, so that all trials have one prior."""

    def __init__(self, laws: Laws) -> None:
        means, variances = np.array([law.stats() for law in laws.likelihoods], float).T
        self.centre, self.scale = means.mean(), np.sqrt(variances.mean() + means.var())
        self._normal = laws.truth.dist.name == "norm"

    def expected(self, law: Any) -> Floats:
        """The expected statistics of one reading."""
        mean = (law.mean() - self.centre) / self.scale
        return np.array([1, mean, law.var() / self.scale**2 + mean**2])

    def sizes(self, evidence: Floats) -> Floats:
        return evidence[..., 0]

    def draw(
        self, rng: np.random.Generator, truth: Floats, count: int, draws: int
    ) -> Floats | None:
        """Only a normal's sums have a known distribution."""
        if not self._normal or count < 2:
            return None
        variance = truth[2] - truth[1] ** 2
        total = rng.normal(count * truth[1], np.sqrt(count * variance), draws)
        squares = total**2 / count + variance * rng.chisquare(count - 1, draws)
        return np.column_stack([np.full(draws, count), total, squares])

    def plug_in(self, evidence: Floats) -> Floats:
        """The log density of the evidence's own normal, as multiples of the statistics."""
        n, total, squares = np.moveaxis(evidence, -1, 0)
        mean, variance = total / (1 + n), (2 + squares - total**2 / (1 + n)) / (2 + n)
        constant = -(np.log(2 * np.pi * variance) + mean**2 / variance) / 2
        return np.stack([constant, mean / variance, -0.5 / variance], axis=-1)


class Proportional(Scorer):
    """A baseline's score: fixed multiples of some statistics, which stand in for its evidence."""

    def __init__(self, statistics: Callable[[Array], Floats]) -> None:
        self._statistics = statistics

    def totals(self, readings: Array, starts: Ints) -> Floats:
        return np.add.reduceat(self._statistics(readings), starts, axis=0)

    def score(self, evidence: Floats, observed: Floats) -> Floats:
        return np.asarray(np.einsum("...i,...i->...", evidence, observed))


def log_densities(laws: Laws, readings: Array) -> Floats:
    """(readings, hypotheses)."""
    logs = np.column_stack([law.logpdf(readings) for law in laws.likelihoods])
    if not np.isfinite(logs).all():
        raise InputError(
            "A reading is impossible under some hypothesis, and -inf cannot be mixed. Under the "
            "dogmatic rule, give likelihoods that all cover the true distribution's range."
        )
    return logs
