"""A site's observed rows: where each window lies among them, and which sensors are silent in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agent.tally import Tally
from agent.windows.features import gather
from protocol.arrays import Bools, Floats, Ints

_SAME_SECONDS = 2e-3  # times travel in thousandths
_MOST_PATIENT_ROWS = 10_000


@dataclass(frozen=True)
class Places:
    """Windows in a site's own rows."""

    ends: Ints
    lags: Ints
    """The rows that should have come between the end and the window's close, but have not."""
    reached: Bools
    """Whether no row that is yet to come can belong to the window."""


def patience_of(evidence: Floats, window: int) -> Ints:
    """By column: after how many blanks in a row it is silent. A slow sensor is given longer."""
    gaps = [np.diff(np.flatnonzero(~np.isnan(column))) for column in evidence.T]
    usual = np.array([np.quantile(own, 0.95) if len(own) else 1 for own in gaps])
    return np.asarray(np.clip(3 * usual, window / 4, _MOST_PATIENT_ROWS).astype(int))


class Recent:
    """Rows are numbered from the start of the run, whether or not they are still kept."""

    def __init__(self, tally: Tally) -> None:
        self.rows, self._first = tally.rows, tally.rows - len(tally.recent)
        self._readings, self._times = tally.recent[:, :-1], tally.recent[:, -1]

    def times(self, rows: Ints) -> Floats:
        """NaN where the time is unknown, or the row is not kept."""
        places = rows - self._first
        found = np.full(places.shape, np.nan)
        kept = (places >= 0) & (places < len(self._times))
        found[kept] = self._times[places[kept]]
        return found

    def locate(self, ends: Ints, closes: Floats) -> Places:
        """Find another site's windows, from their ends and the times of their last rows.

        They are matched by time where both sites have one, and otherwise by row.
        """
        own, lags = np.minimum(ends, self.rows), np.maximum(ends - self.rows, 0)
        reached = ends <= self.rows
        by_time = ~np.isnan(closes) & ~(np.abs(self.times(ends - 1) - closes) < _SAME_SECONDS)
        if by_time.any() and len(rising := self._rising) and rising[-1] > -np.inf:
            wanted = closes[by_time]
            places = rising.searchsorted(wanted + _SAME_SECONDS)
            since = wanted - np.where(places > 0, rising[places - 1], -np.inf)
            own[by_time], reached[by_time] = self._first + places, rising[-1] >= wanted
            lags[by_time] = np.clip(since / self._pace, 0, 2**31)
        return Places(own, lags, reached)

    def windows(self, ends: Ints, lags: Ints, window: int) -> Floats:
        """The readings, as `gather` gives them."""
        kept = np.maximum(ends - self._first, 0)
        return gather(self._readings, kept, np.clip(window - lags, 0, kept))

    def blanks(self, ends: Ints, most: int) -> Ints:
        """The blank rows in a row before each end, up to `most`: (columns, windows).

        A sensor that has given nothing yet has been blank for as long as can be.
        """
        kept = np.maximum(ends - self._first, 0)
        start = max(0, int(kept.min()) - most)
        present = ~np.isnan(self._readings[start : kept.max()])
        after = np.where(present, np.arange(1, len(present) + 1)[:, None], -most)
        last = np.maximum.accumulate(np.vstack([np.full(present.shape[1], -most), after]))
        return np.asarray(np.minimum(kept - start - last[kept - start].T, most))

    @cached_property
    def _rising(self) -> Floats:
        """The times, with a clock that went back standing still instead."""
        return np.maximum.accumulate(np.where(np.isnan(self._times), -np.inf, self._times))

    @cached_property
    def _pace(self) -> float:
        steps = np.diff(self._rising[self._rising > -np.inf])
        return float(np.quantile(steps[steps > 0], 0.95)) if (steps > 0).any() else 1e300
