"""What a site makes of some observed windows: its parts of their sums, and its sensors' marks."""

from dataclasses import dataclass

import numpy as np

from agent.windows.features import LEVEL
from agent.windows.profile import ENOUGH, Profile
from protocol.arrays import Array, Bools, Floats
from protocol.calibration import Mark

_FEWEST_STUCK = 10  # equal readings in a row
_LOUDEST = 1e6  # of one objection: enough for any recording's length, and moderate in a sum
_FARTHEST = 1e4  # of a distance that is squared again
_WAYS = np.array(
    [[Mark.LOWER, Mark.HIGHER], [Mark.STEADIER, Mark.NOISIER], [Mark.SLOWER, Mark.FASTER]]
)


@dataclass(frozen=True)
class Assessment:
    """Windows lie on the last axis."""

    scores: Floats
    """By group and state, not yet weighted."""
    distances: Floats
    """By channel and state."""
    trust: Floats
    """By channel and state: its weight in a distance, for the features that it has."""
    objections: Floats
    """By channel and state: 0, or by how many times its p is under the bound for an alarm."""
    ways: Array
    """By channel and state: the `Mark` that says how it differs."""
    alarms: Array
    """By channel: such a mark, if it objects to every state that it knows."""
    stuck: Bools
    """By channel."""
    levels: Floats
    """By column."""


def assess(profile: Profile, windows: Floats, bound: float) -> Assessment:
    """Assess windows that `gather` gave. A channel objects to a state at a p under `bound`."""
    seen = profile.describe(windows)
    shares = profile.shares(seen)
    deviations, weights = profile.deviations(seen, shares)
    # A sensor that has frozen says nothing of the world, unless it froze at a wild value.
    stuck = seen.steady & profile.restless[:, None] & (seen.counts >= _FEWEST_STUCK)
    weights[:, :, LEVEL + 1 :] *= ~stuck[:, None, None]
    excess = profile.surprises(deviations, weights) + np.log(bound)
    objects, known = excess > 0, profile.known[..., None]
    alarmed = (objects | ~known).all(axis=1) & known.any(axis=1)
    stuck &= ~alarmed
    weights *= ~stuck[:, None, None]

    ways = _ways(profile, deviations * np.sqrt(weights))
    nearest = np.where(known, excess, np.inf).argmin(axis=1)[:, None]
    present = (shares > 0) / 2 + (shares >= ENOUGH) / 2
    return Assessment(
        profile.scores(seen, shares * ~stuck[:, None]),
        profile.distances(deviations, weights),
        profile.trust[..., None] * present * ~stuck[:, None],
        np.exp(np.minimum(excess, np.log(_LOUDEST))) * (objects & ~stuck[:, None]),
        ways,
        np.take_along_axis(ways, nearest, axis=1)[:, 0] * alarmed,
        stuck,
        seen.levels,
    )


def squares(distances: Floats) -> Floats:
    """Summed over the network and divided by the distance, they show how few sensors make it."""
    return np.asarray(np.square(np.minimum(distances, _FARTHEST)))


def _ways(profile: Profile, deviations: Floats) -> Array:
    furthest = np.abs(deviations).argmax(axis=2)
    above = np.take_along_axis(deviations, furthest[:, :, None], axis=2)[:, :, 0] > 0
    ways: Array = _WAYS[furthest, above.astype(int)].astype(np.uint8)
    ways[profile.channels.symbolic] = Mark.OTHER_MIX
    ways[profile.channels.novel] = Mark.NEW_SYMBOL
    return ways
