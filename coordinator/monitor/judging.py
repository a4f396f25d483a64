"""From the sums over some windows to a verdict on each."""

from dataclasses import dataclass

import numpy as np

from coordinator.monitor import fitting
from coordinator.monitor.fitting import Calibration
from coordinator.verdicts import leaders_among
from protocol.arrays import Array, Bools, Floats

CLEAR = 0.9
"""The probability that a state needs in order to be named."""
_PLAUSIBLE = 0.02
_CLEARLY_OFF = 9.0  # a sensor's distance, which is beyond its usual 99%


@dataclass(frozen=True)
class Rulings:
    """Arrays are (windows, states), or by window."""

    probabilities: Floats
    chances: Floats
    """The p of each state's test."""
    rejected: Bools
    doubted: Bools
    """The states that have too little evidence to be set aside."""
    leaders: Bools
    outcome: Array


def rule_on(calibration: Calibration, sums: dict[str, Floats], alpha: float) -> Rulings:
    """Judge windows, whichever sensors were silent in them."""
    tested, scores, distances = calibration.tested, sums["scores"], sums["distances"]
    # An objection is at least 1, so anything under that is rounding.
    objected = sums["objections"] > 0.5
    chances = calibration.chances(distances)
    near = chances >= _PLAUSIBLE
    chances[:, calibration.freedom < 1] = 1  # under two windows show nothing of how a state varies
    chances[objected] = np.minimum(chances[objected], alpha / (1e-6 + sums["objections"][objected]))
    rejected = (chances < alpha) | objected
    # A rejection counts as odds of α against, as under the paper's rule.
    probabilities = fitting.probabilities((scores + np.log(alpha) * rejected).T, tested).T
    # Silent sensors add no distance. That must not make a window look usual.
    whole = distances * calibration.trust / np.maximum(sums["trust"], 1e-6)
    usual = (whole <= calibration.usual_distance) & (sums["trust"] > 1e-6)
    doubted = ~tested | (calibration.scarce & near & ~rejected)
    clear = (probabilities > CLEAR) & usual & ~rejected
    for pair in calibration.confused:  # a lead over such a rival is no more than luck
        clear[:, pair] &= rejected[:, pair[::-1]]
    named = clear.any(axis=1) & ~(doubted & ~clear).any(axis=1)
    outcome = np.select(
        [named, (rejected | ~tested).all(axis=1)], ["identified", "none"], "undecided"
    )
    leaders = leaders_among(scores, tested & ~rejected)
    return Rulings(probabilities, chances, rejected, doubted, leaders, outcome)


def blame_bounds(distances: Floats, squares: Floats) -> Floats:
    """The distance from which a sensor is named for a rejection. The furthest always reaches it."""
    typical = 0.999 * squares / np.maximum(distances, 1e-6)
    return np.asarray(np.maximum(np.minimum(typical, np.maximum(typical / 2, _CLEARLY_OFF)), 1e-6))
