"""Where observations come from: a recording, or draws from a known distribution.

A source feeds several lanes at once, a lane being one agent in one trial. What a lane observes
depends on its recording or its random stream alone, never on how the rounds are cut into windows.
"""

from typing import Any, Protocol

import numpy as np

from agent.models.model import Scorer
from protocol.arrays import Array, Floats

# Up to this batch, symbols are drawn one by one, so that the batch does not change the data.
_LARGEST_EXACT_BATCH = 256
_FEWEST_AHEAD, _MOST_AHEAD = 256, 1024
_DRAWN_AT_ONCE = 2**16


class Source(Protocol):
    """Gives each observation once, in order."""

    taken: int
    """The observations given so far, per lane."""

    def readings(self, count: int) -> Array:
        """The next `count` readings, or as many as are left: (count, lanes or 1)."""

    def totals(self, rounds: int, batch: int) -> Floats:
        """The next batches' summed statistics, or as many as are left: (rounds, lanes or 1, D)."""


class Recording:
    """Replays readings, the same in every trial."""

    def __init__(self, model: Scorer, recorded: Array) -> None:
        self._model = model
        self._recorded = recorded
        self.taken = 0

    def readings(self, count: int) -> Array:
        readings = self._recorded[self.taken : self.taken + count]
        self.taken += len(readings)
        return readings[:, None]

    def totals(self, rounds: int, batch: int) -> Floats:
        readings = self.readings(rounds * batch)[:, 0]
        return self._model.totals(readings, np.arange(0, len(readings), batch))[:, None]


class Draws:
    """Draws symbols from each lane's distribution, with each lane's own stream."""

    def __init__(self, truths: Floats, streams: list[np.random.Generator]) -> None:
        self._truths = truths
        self._streams = streams
        self._bounds = truths.cumsum(axis=1)
        self._bounds /= self._bounds[:, -1:]
        self._buffer: Array = np.empty((0, len(streams)), np.min_scalar_type(truths.shape[1] - 1))
        self.taken = 0

    def readings(self, count: int) -> Array:
        if count > len(self._buffer):
            # Each lane costs a call, so draw well ahead.
            ahead = min(_MOST_AHEAD, max(_FEWEST_AHEAD, 3 * self.taken))
            fresh = self._draw(max(count - len(self._buffer), ahead))
            self._buffer = np.concatenate([self._buffer, fresh]) if len(self._buffer) else fresh
        readings, self._buffer = self._buffer[:count], self._buffer[count:]
        self.taken += count
        return readings

    def totals(self, rounds: int, batch: int) -> Floats:
        lanes, symbols = self._truths.shape
        totals = np.empty((rounds, lanes, symbols))
        if batch > _LARGEST_EXACT_BATCH:
            for lane, (rng, truth) in enumerate(zip(self._streams, self._truths, strict=True)):
                totals[:, lane] = rng.multinomial(batch, truth, size=rounds)
            self.taken += rounds * batch
            return totals
        step = max(1, 16 * _DRAWN_AT_ONCE // (lanes * batch))
        for start in range(0, rounds, step):
            part = totals[start : start + step]
            first_cells = np.arange(0, part.size, symbols).reshape(len(part), 1, lanes)
            cells = self.readings(len(part) * batch).reshape(len(part), batch, lanes) + first_cells
            part[:] = np.bincount(cells.ravel(), minlength=part.size).reshape(part.shape)
        return totals

    def _draw(self, count: int) -> Array:
        drawn = np.empty((count, len(self._streams)), self._buffer.dtype)
        step = max(1, _DRAWN_AT_ONCE // count)
        for start in range(0, len(self._streams), step):
            lanes = slice(start, start + step)
            bounds = self._bounds[lanes]
            symbols = np.zeros((len(bounds), count), drawn.dtype)
            uniform = np.empty(symbols.shape)
            for rng, row in zip(self._streams[lanes], uniform, strict=True):
                rng.random(out=row)
            if bounds.shape[1] <= 32:  # comparing is far faster than searching a short list
                for bound in bounds.T[:-1]:
                    symbols += uniform >= bound[:, None]
            else:
                for lane, row in enumerate(uniform):
                    symbols[lane] = bounds[lane].searchsorted(row, side="right")
            drawn[:, lanes] = symbols.T
        return drawn


class Samples:
    """Draws readings from a distribution of SciPy's, in blocks that no window's length affects."""

    def __init__(self, model: Scorer, law: Any, streams: list[np.random.Generator]) -> None:
        self._model, self._law, self._streams = model, law, streams
        self._buffer: Floats = np.empty((0, len(streams)))
        self.taken = 0

    def readings(self, count: int) -> Array:
        blocks, ahead = [self._buffer], len(self._buffer)
        while ahead < count:
            size = min(max(_FEWEST_AHEAD, self.taken + ahead), _MOST_AHEAD)
            blocks.append(
                np.column_stack([self._law.rvs(size, random_state=rng) for rng in self._streams])
            )
            ahead += size
        drawn = np.concatenate(blocks) if len(blocks) > 1 else self._buffer
        self._buffer, self.taken = drawn[count:], self.taken + count
        return drawn[:count]

    def totals(self, rounds: int, batch: int) -> Floats:
        by_lane = self.readings(rounds * batch).T.ravel()
        totals = self._model.totals(by_lane, np.arange(0, len(by_lane), batch))
        return totals.reshape(len(self._streams), rounds, -1).swapaxes(0, 1)


class Stages:
    """One source after another. Each is given with the observations that come before it."""

    def __init__(self, stages: dict[int, Source]) -> None:
        self._stages, self.taken = stages, 0

    def readings(self, count: int) -> Array:
        return np.concatenate([source.readings(own) for source, own in self._split(count)])

    def totals(self, rounds: int, batch: int) -> Floats:
        parts = self._split(rounds * batch)
        return np.concatenate([source.totals(own // batch, batch) for source, own in parts])

    def _split(self, count: int) -> list[tuple[Source, int]]:
        bounds = np.clip([*self._stages, self.taken + count], self.taken, self.taken + count)
        self.taken += count
        pairs = zip(self._stages.values(), np.diff(bounds).tolist(), strict=True)
        return [(source, own) for source, own in pairs if own]
