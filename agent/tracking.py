"""Tracking a state that changes: every row fades the statistics before it by 1 - 1/memory."""

import numpy as np

from agent.sources import Source
from protocol.arrays import Floats

_CELLS_AT_ONCE = 2**20


def faded_path(source: Source, observed: Floats, rounds: int, batch: int, memory: int) -> Floats:
    """The statistics after each round, or as many as are left: (rounds, *observed.shape)."""
    keep, step = 1 - 1 / memory, max(1, _CELLS_AT_ONCE // observed.size)
    path = []
    for _ in range(rounds):
        before = source.taken
        for done in range(0, batch, step):
            rows = source.totals(min(step, batch - done), 1)
            weights = keep ** np.arange(len(rows))[::-1]
            observed = keep ** len(rows) * observed + np.tensordot(weights, rows, 1)
            if len(rows) < step:
                break
        if source.taken == before:
            break
        path.append(observed)
    return np.array(path).reshape(-1, *observed.shape)
