"""What a site makes of some observed windows: its parts of their sums, and its sensors' marks."""

import math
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
    [[Mark.LOWER, Mark.HIGHER], [Mark.STEADIER, Mark.NOISIER], [Mark.SLOWER, Mark.FASTER]],
    np.uint8,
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
    misfits = np.square(deviations) * weights
    excess = profile.surprises(misfits) + math.log(bound)
    objects, known = excess > 0, profile.known[..., None]
    alarmed = (objects | ~known).all(axis=1) & known.any(axis=1)
    stuck &= ~alarmed
    moving = ~stuck[:, None]
    misfits *= moving[:, None]

    ways, alarms = _ways(profile, deviations, misfits), np.zeros(alarmed.shape, np.uint8)
    if alarmed.any():
        nearest = np.where(known, excess, np.inf).argmin(axis=1)[:, None]
        alarms = np.take_along_axis(ways, nearest, axis=1)[:, 0] * alarmed
    present = (shares > 0) / 2 + (shares >= ENOUGH) / 2
    return Assessment(
        profile.scores(seen, shares * moving),
        profile.distances(misfits),
        profile.trust[..., None] * present * moving,
        np.exp(np.minimum(excess, math.log(_LOUDEST))) * (objects & moving),
        ways,
        alarms,
        stuck,
        seen.levels,
    )


def squares(distances: Floats) -> Floats:
    """Summed over the network and divided by the distance, they show how few sensors make it."""
    return np.asarray(np.square(np.minimum(distances, _FARTHEST)))


def _ways(profile: Profile, deviations: Floats, misfits: Floats) -> Array:
    furthest = misfits.argmax(axis=2)
    above = np.choose(furthest, (deviations > 0).transpose(2, 0, 1, 3))
    ways: Array = _WAYS[furthest, above.view(np.uint8)]
    ways[profile.channels.symbolic] = Mark.OTHER_MIX
    ways[profile.channels.novel] = Mark.NEW_SYMBOL
    return ways
