"""From sums over held-out windows to probabilities and thresholds. docs/models.md gives reasons."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from protocol.arrays import Bools, Floats
from protocol.calibration import Given, margins

_USUAL, _TYPICAL = 0.95, 0.7  # shares of the held-out windows
SCARCE_FREEDOM = 2
_BORROWED_PIECES = 4
_LEAST_DEVIATION = 0.1  # of a root distance; evidence without noise must not make a test exact
_CONFUSED = 0.25  # of two states' held-out windows; guessing would confuse half
_RIDGE = 1e-6
_LAST_STEP = 1e-6  # of Newton's, after which the error is about its square
_SLACK = 1e-6  # sums carry rounding, which must decide nothing


@dataclass(frozen=True)
class Calibration:
    """Arrays are by state. Scores are on the scale of log odds."""

    window: int
    given: Given
    """What sites need in order to judge windows."""
    tested: Bools
    trust: Floats
    freedom: Floats
    centre: Floats
    deviation: Floats
    """With `centre`: of the root of a held-out window's distance."""
    usual_distance: Floats
    accuracy: float | None
    confused: list[tuple[int, int]]
    """The pairs of states that the evidence cannot tell apart."""
    apart: list[int]
    """The sites that took the fallback, as their evidence is not aligned."""

    @property
    def scarce(self) -> Bools:
        """The states whose evidence is too little to show how they vary."""
        return self.tested & (self.freedom < SCARCE_FREEDOM)

    def chances(self, distances: Floats) -> Floats:
        """The chance that a state's own window lies this far from it, by a Student t."""
        t = (np.sqrt(np.maximum(distances, 0)) - self.centre) / self.deviation
        return np.where(self.tested, special.stdtr(np.maximum(self.freedom, 1), -t), 1.0)


def targets(tested: Bools, slots: int, pieces: Floats) -> Floats:
    """The probabilities that held-out windows should get: (states, windows).

    Few recordings cannot prove certainty, so some doubt is spread over all states.
    """
    doubt = 1 / (pieces[tested].sum() + 2)
    wanted = (1 - doubt) * np.eye(len(tested)) + doubt / tested.sum()
    return np.asarray((wanted * np.outer(tested, tested)).repeat(slots, axis=1))


def probabilities(scores: Floats, tested: Bools) -> Floats:
    """The softmax over the tested states, which lie on the first axis."""
    return np.asarray(special.softmax(np.where(tested[:, None], scores, -np.inf), axis=0))


def best_mix(proposals: Floats, wanted: Floats, start: Floats | None = None) -> Floats:
    """The multiples, none negative, of some scores whose sum fits `wanted` best.

    Newton's method runs to the end, so that the result depends neither on `start` nor on rounding
    in the sums.
    """
    states, windows = wanted.any(axis=1), wanted.any(axis=0)
    scores, wanted = proposals[:, states].compress(windows, 2), wanted[states].compress(windows, 1)
    mix = np.zeros(len(scores))
    if wanted.size == 0:
        return mix
    sizes = scores.std(axis=1).mean(axis=1)
    if start is not None:
        mix[: len(start)] = start * sizes[: len(start)]
    sizes[sizes < _SLACK] = np.inf
    scores = (scores - scores.mean(axis=1, keepdims=True)) / sizes[:, None, None]
    flat, count, ridge = scores.reshape(len(mix), -1), wanted.shape[1], _RIDGE * np.eye(len(mix))
    aim = flat @ wanted.ravel() / count

    def loss(mix: Floats) -> tuple[float, Floats]:
        logs = (mix @ flat).reshape(wanted.shape)
        tops = logs.max(axis=0)
        odds = np.exp(logs - tops)
        totals = odds.sum(axis=0)
        return (np.log(totals) + tops).mean() + (ridge @ mix / 2 - aim) @ mix, odds / totals

    least, expected = loss(mix)
    for _ in range(100):
        weighted = scores * expected
        means = weighted.sum(axis=1)
        slope = means.mean(axis=1) - aim + ridge @ mix
        curvature = weighted.reshape(flat.shape) @ flat.T - means @ means.T
        root = np.linalg.cholesky(curvature / count + ridge)
        step = optimize.nnls(root.T, root.T @ mix - np.linalg.solve(root, slope))[0] - mix
        if np.abs(step).max() < _LAST_STEP:
            return np.asarray((mix + step) / sizes)
        while (found := loss(mix + step))[0] > least + 1e-13 * (1 + mix.sum()):
            step /= 2
        mix, (least, expected) = mix + step, found
    return np.asarray(mix / sizes)


def spread_of(distances: Floats, pieces: Floats, tested: Bools) -> tuple[Floats, Floats]:
    """The centre and the deviation of each state's root distance, for a new recording."""
    roots = np.sqrt(np.maximum(distances, 0))
    variance = roots.var(axis=1) * pieces / np.maximum(pieces - 1, 1)
    borrowed = _BORROWED_PIECES * variance[tested].mean()
    variance = ((pieces - 1) * variance + borrowed) / (pieces - 1 + _BORROWED_PIECES)
    return roots.mean(axis=1), np.maximum(np.sqrt(variance * (1 + 1 / pieces)), _LEAST_DEVIATION)


def usual_distance(distances: Floats, trust: Floats, tested: Bools) -> Floats:
    """By state: how far a window may be from it, and still be given its name.

    Where recordings differ by more than the model expects, the fringe of a state is also where an
    unknown neighbour lies. So if states are to be told apart, less of that fringe counts.
    """
    typical, usual = np.quantile(distances, [_TYPICAL, _USUAL], axis=1, method="higher")
    if tested.sum() > 1:
        expected = special.chdtri(2 * np.maximum(trust, _SLACK), 1 - _USUAL)
        usual = np.minimum(usual, np.maximum(typical, expected))
    return np.asarray(usual + _SLACK)


def accuracy_of(scores: Floats, tested: Bools) -> tuple[float | None, list[tuple[int, int]]]:
    """The share of held-out windows that rank their own state first, and the confused pairs."""
    if tested.sum() < 2:
        return None, []
    leads = margins(scores)[tested][:, :, tested]
    level = np.abs(leads) <= _SLACK
    accuracy = ((leads > _SLACK) | level).all(axis=2) / level.sum(axis=2)
    errors = ((leads < -_SLACK) + level / 2).mean(axis=1)
    pairs = np.argwhere(np.triu(errors + errors.T >= 2 * _CONFUSED, 1))
    return float(accuracy.mean()), [(a, b) for a, b in np.flatnonzero(tested)[pairs].tolist()]
