"""Proposition 2: the surrogate rule can discard the truth. Monte Carlo, against exact sums."""

import math
from typing import Literal

import numpy as np

from beliefmesh.api import simulate
from beliefmesh.claims import theory
from beliefmesh.claims.claim import Claim, Comparison
from beliefmesh.figures import style
from beliefmesh.trial_statistics import Rate
from protocol.arrays import Floats
from protocol.errors import RunError
from protocol.limits import MAX_COUNT

_TRUE, _RIVAL = 0.7, 0.6
_SIZES, _RIVAL_SIZE = [0, 10, 100], 100
_ALPHA = 0.01
_TRIALS = {"surrogate": 20_000, "uncertain": 100_000}  # the second error is far rarer
_Rule = Literal["surrogate", "uncertain"]


def reproduce(seed: int) -> Claim:
    """Count each rule's own kind of error."""
    errors: dict[_Rule, tuple[str, list[float]]] = {
        "surrogate": ("picks the rival", [*map(_picks_rival, _SIZES)]),
        "uncertain": ("rejects the truth", [*map(_rejects_truth, _SIZES)]),
    }
    comparisons = []
    with style.canvas(3.3) as figure:
        all_axes = style.panels(figure, 2)
        for axes, (rule, (error, exact)) in zip(all_axes, errors.items(), strict=True):
            rates = [_measure(rule, size, seed) for size in _SIZES]
            for size, rate, chance in zip(_SIZES, rates, exact, strict=True):
                quantity = f"evidence {size}: the {rule} rule {error}"
                comparisons.append(Comparison.rate(quantity, rate.count, _TRIALS[rule], chance))
            places = [*map(str, _SIZES)]
            axes.bar(places, exact, 0.5, color=style.COLOURS[5], alpha=0.6, label="exact")
            style.draw_rates(axes, places, rates, style.INK)
            axes.set(title=f"the {rule} rule {error}", xlabel="evidence for the true hypothesis")
            axes.set(ylabel=f"share of {_TRIALS[rule]:,} trials", ylim=(-0.03 * max(exact), None))
            axes.yaxis.set_major_formatter(style.percentage)
        style.legend(figure, style.labelled(*all_axes))
    return Claim(
        "Proposition 2: the surrogate rule can discard the truth",
        f"One agent tosses a coin with heads {_TRUE}, 10¹² times. It has {_RIVAL_SIZE} tosses of "
        f"evidence on a rival coin with heads {_RIVAL}, and 0, 10 or 100 on the true one. The "
        "exact values sum over all possible evidence. The two errors differ in kind: where "
        f"evidence cannot separate the coins, the uncertain rule (α = {_ALPHA}) keeps both. It "
        "does not promise to rank them better.",
        comparisons,
        figure,
    )


def _measure(rule: _Rule, size: int, seed: int) -> Rate:
    agent = {
        "name": "alone",
        "likelihoods": {"true": [_TRUE, 1 - _TRUE], "rival": [_RIVAL, 1 - _RIVAL]},
        "evidence": {"true": size, "rival": _RIVAL_SIZE},
    }
    experiment = {"hypotheses": ["true", "rival"], "truth": "true", "agents": [agent]}
    result = simulate(
        experiment, rule=rule, rounds=1, batch=MAX_COUNT, trials=_TRIALS[rule], alpha=_ALPHA,
        seed=seed,
    )  # fmt: skip
    rate = result.statistics.rates["wrong_best" if rule == "surrogate" else "truth_rejected"]
    if rate is None:
        raise RunError(f"A run failed its check: {'; '.join(result.check.problems)}.")
    return rate


def _picks_rival(size: int) -> float:
    """The chance that the rival's estimate fits the true coin strictly better."""
    (own, own_chance), (rival, rival_chance) = _fits(_TRUE, size), _fits(_RIVAL, _RIVAL_SIZE)
    return float(own_chance @ (rival > own[:, None] + 1e-12) @ rival_chance)


def _fits(chance: float, size: int) -> tuple[Floats, Floats]:
    """Each possible estimate's mean log-likelihood of a true toss, and its probability."""
    heads, tails, probability = theory.coin_evidence(chance, size)
    fit = _TRUE * np.log(heads + 1) + (1 - _TRUE) * np.log(tails + 1) - math.log(size + 2)
    return fit, probability


def _rejects_truth(size: int) -> float:
    limits, probability = theory.coin_limits(_TRUE, size, _TRUE)
    return float(probability @ (limits <= math.log(_ALPHA)))
