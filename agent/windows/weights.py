"""A site's side of fitting a weight to each group of each channel's scores.

The loss is that of the held-out windows' probabilities. In each step the coordinator gives those
probabilities, every site proposes a Newton step for each of its own weights, and the network sums
the scores under the proposals. The coordinator then mixes all proposals so far. No weight leaves
its site.
"""

import numpy as np

from protocol.arrays import Floats, Ints
from protocol.calibration import HALVES

_LEAST_CURVATURE = 1e-6


class Weights:
    """The proposals so far. The first gives every score the same weight."""

    def __init__(self, active: Floats) -> None:
        self._active = active
        self._proposals = [np.tile(active, (HALVES, 1))]

    def propose(self, held: Floats, halves: Ints, expected: Floats, wanted: Floats) -> Floats:
        """The held-out scores under the next proposal: (halves, states, windows).

        `expected` are the windows' probabilities under their own half's weights so far.
        """
        members = np.eye(HALVES)[halves]
        members /= np.maximum(members.sum(axis=0), 1)
        slope = np.einsum("jhn,hn->jn", held, wanted - expected) @ members
        mean = np.einsum("jhn,hn->jn", held, expected)
        curvature = (np.einsum("jhn,jhn,hn->jn", held, held, expected) - mean**2) @ members
        step = np.maximum(slope, 0) / (np.maximum(curvature, 0) + _LEAST_CURVATURE)
        self._proposals.append(step.T * self._active)
        return np.asarray(np.tensordot(self._proposals[-1], held, 1))

    @property
    def count(self) -> int:
        """The proposals so far."""
        return len(self._proposals)

    def mixed(self, mix: Floats) -> Floats:
        """The weights, given the part of each proposal and half in them."""
        return np.asarray(np.einsum("pk,pkj->j", mix, self._proposals))
