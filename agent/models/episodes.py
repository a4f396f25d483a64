"""One column's labelled readings, and how much each resembles its neighbours.

A series holds floats, or integers that stand for one-hot symbols. docs/models.md gives the reasons.
"""

from dataclasses import dataclass, replace

import numpy as np

from protocol.arrays import Array, Floats, Ints

SHORTEST_RUN = 5  # shorter label runs, on average, are those of a shuffled table
_LONGEST_CHUNK = 80


@dataclass(frozen=True)
class Episodes:
    """Contiguous recordings, end to end in `values` and ordered by state."""

    values: Floats
    lengths: Ints
    states: Ints
    """Each episode's hypothesis."""
    hypotheses: int

    @property
    def starts(self) -> Ints:
        """Where each episode begins."""
        return starts_of(self.lengths)

    @property
    def rows(self) -> Ints:
        """The readings of each hypothesis."""
        return np.bincount(self.states, self.lengths, self.hypotheses).astype(int)

    @property
    def counts(self) -> Ints:
        """The episodes of each hypothesis."""
        return np.bincount(self.states, minlength=self.hypotheses)

    @property
    def state_starts(self) -> Ints:
        """Where each hypothesis that has readings begins."""
        rows = self.rows
        return starts_of(rows[rows > 0])

    @property
    def ordered(self) -> bool:
        """Whether most states' label runs are long enough to show dependence."""
        rows, counts = self.rows, self.counts
        return bool(2 * (rows < SHORTEST_RUN * counts).sum() < (rows > 0).sum())

    def without_blanks(self) -> "Episodes":
        """Close the gaps that NaN leaves."""
        present = ~np.isnan(self.values)
        if present.all():
            return self
        lengths = np.add.reduceat(present, self.starts, dtype=int)
        kept = lengths > 0
        return Episodes(self.values[present], lengths[kept], self.states[kept], self.hypotheses)

    def without(self, state: int) -> "Episodes":
        """Leave a hypothesis with no readings."""
        kept = self.states != state
        values = self.values[kept.repeat(self.lengths)]
        return Episodes(values, self.lengths[kept], self.states[kept], self.hypotheses)

    def joined(self) -> "Episodes":
        """Make one episode of each state whose runs are too short to be recordings."""
        short = self.rows < SHORTEST_RUN * self.counts
        firsts = np.flatnonzero(~short[self.states] | (np.diff(self.states, prepend=-1) != 0))
        lengths = np.add.reduceat(self.lengths, firsts)
        return replace(self, lengths=lengths, states=self.states[firsts])

    def chunks(self) -> "Episodes":
        """Cut the episodes evenly, so that none is long and every state has at least two."""
        longest = np.minimum(_LONGEST_CHUNK, (self.rows + 1) // 2)[self.states]
        pieces = -(-self.lengths // longest)
        whole, parts = self.lengths.repeat(pieces), pieces.repeat(pieces)
        lengths = (whole + places_within(pieces)) // parts
        return replace(self, lengths=lengths, states=self.states.repeat(pieces))


def starts_of(lengths: Ints) -> Ints:
    """Where runs of these lengths begin, end to end."""
    return np.asarray(lengths.cumsum() - lengths)


def places_within(lengths: Ints) -> Ints:
    """0, 1, 2, ... through each of the runs."""
    return np.arange(lengths.sum()) - starts_of(lengths).repeat(lengths)


def design_effect(count: Floats, rho: Floats | float) -> Floats:
    """1 + (n - 1)ρ: how many dependent readings are worth one independent one."""
    return 1 + np.maximum(count - 1, 0) * rho


def chunk_correlation(series: Array, chunks: Episodes) -> float:
    """ρ, by one-way analysis of variance of the chunks within hypotheses.

    ρ = (MSB - MSW) / (MSB + (n₀ - 1) MSW),  n₀ = Σ_h (R_h - Σ_c n_c² / R_h) / Σ_h (C_h - 1)

    It is 1 where no state's readings vary, as each then only repeats the first.
    """
    spare_chunks = len(chunks.lengths) - len(chunks.state_starts)
    spare_rows = len(series) - len(chunks.lengths)
    total = scatter(series, chunks.state_starts).sum()
    if total == 0 or spare_chunks == 0 or spare_rows == 0:
        return 1.0
    within = scatter(series, chunks.starts).sum()
    msb, msw = (total - within) / spare_chunks, within / spare_rows
    size = (len(series) - (chunks.lengths**2 / chunks.rows[chunks.states]).sum()) / spare_chunks
    return float(np.clip((msb - msw) / (msb + (size - 1) * msw), 0, 1))


def persistence(series: Array, starts: Ints) -> float:
    """The mean lag-1 autocorrelation within runs, from -1 to 1. It is 1 if none of them varies."""
    spread, lengths = scatter(series, starts), np.diff(starts, append=len(series))
    varies = spread > 0
    if not varies.any():
        return 1.0
    correlations = 1 - steps(series, starts)[varies] / (2 * spread[varies])
    return float(np.clip(np.average(correlations, weights=lengths[varies]), -1, 1))


def order_correlation(series: Array, starts: Ints, usual_variance: float) -> Floats:
    """ρ of each run of observations, from how small its steps are beside the spread of a state.

    Independent readings have a mean squared step of twice their variance, to within √(3/n) of it.
    Only a shortfall beyond twice that error counts.
    """
    pairs = np.diff(starts, append=len(series)) - 1
    counted = np.maximum(pairs, 1)
    expected = 2 * pairs * np.maximum(usual_variance, scatter(series, starts) / counted)
    found = steps(series, starts) * (1 + 2 * np.sqrt(3 / counted))
    share = np.divide(found, expected, out=np.zeros(len(starts)), where=expected > 0)
    return np.asarray(np.maximum(1 - share, 0))


def scatter(series: Array, starts: Ints) -> Floats:
    """Each run's sum of squares about its mean: exactly 0 if it is constant."""
    lengths = np.diff(starts, append=len(series))
    if series.dtype.kind == "f":
        shifted = series - series[starts].repeat(lengths)
        total = np.add.reduceat(shifted, starts)
        shifted *= shifted
        return np.asarray(np.maximum(np.add.reduceat(shifted, starts) - total**2 / lengths, 0))
    symbols = int(series.max()) + 1
    cells = (np.arange(len(starts)) * symbols).repeat(lengths) + series
    counts = np.bincount(cells, minlength=len(starts) * symbols).reshape(-1, symbols)
    return np.asarray(lengths - np.einsum("ij,ij->i", counts, counts) / lengths)


def steps(series: Array, starts: Ints) -> Floats:
    """Each run's sum of squared steps from one reading to the next."""
    change = np.diff(series, prepend=series[:1])
    change[starts] = 0
    squares = change * change if series.dtype.kind == "f" else 2.0 * (change != 0)
    return np.add.reduceat(squares, starts)
