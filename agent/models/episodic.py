"""The default scores for tables, in which every window of readings has an effect of its own.

Neither is a Bayes factor, so Theorem 1 and the bound α do not apply to them. docs/models.md derives
them, and docs/case-study.md measures how often they reject the true state.
"""

from abc import abstractmethod

import numpy as np
from scipy.special import digamma, gammaln

from agent.models.continuous import Gaussian
from agent.models.episodes import (
    SHORTEST_RUN,
    Episodes,
    design_effect,
    persistence,
    places_within,
    starts_of,
)
from agent.models.sensor import Sensor
from protocol.arrays import Array, Floats

LONGEST = 64  # a longer window is trusted no more than one of this many rows
_FLOOR = 1e-3  # the least variance, for stuck and quantised sensors
_PRIOR_WINDOWS = 4  # how far a state's variances shrink towards the other states'
_LIGHTEST_TAILS = 30  # degrees of freedom
_UNKNOWN_TAILS = 3
_UNKNOWN_WIDTH = 2  # an unknown state's variance, in units of the overall spread
_NEW_RECORDING = 0.5  # the share of the overall spread by which a second recording may differ
_NEW_RECORDING_RHO = 0.1  # the same for symbols, as an addition to ρ
_LIKE_THE_LAST = 0.25  # the chance that a new recording differs in no such way
_MARGIN = 1 / 3  # the support that a summary may give, on average, where readings are dependent
_CHANCE_ERRORS = 2.5  # an autocorrelation within this many standard errors of 0 is none
_MOST_RHO = 0.9
_SAMPLED_WINDOWS = 1024
_SAMPLED_READINGS = 2**15
_GOLDEN = (5**0.5 - 1) / 2


class Episodic(Sensor):
    """What the two scores share: L = ln((1 - e) exp(B) + e), for a subclass's B.

    e = 1/(k + 1)² is the chance that this sensor says nothing about the hypothesis, so that scarce
    evidence cannot veto it. k counts the evidence's independent pieces: its rows where they are
    independent, and as few as its windows where they are not.
    """

    def _fit(self, episodes: Episodes, series: Array) -> Floats:
        episodes = episodes.joined()
        self._known = episodes.rows > 0
        self._rows = episodes.rows[self._known]
        # Persistent readings from few recordings say little about the next recording.
        recordings = episodes.counts[self._known]
        lagged = persistence(series, episodes.state_starts)
        self._novelty = max(lagged, 0) / recordings**2
        # Dependence at one lag hints at more, and a few rows cannot show that there is none.
        shown = abs(lagged) * (abs(lagged) * len(series) ** 0.5 > _CHANCE_ERRORS)
        self._dependence = np.maximum(2 * shown, (SHORTEST_RUN / self._rows) ** 2).clip(max=1)
        return self._learn(episodes, series)

    @abstractmethod
    def _learn(self, episodes: Episodes, series: Array) -> Floats:
        """Fit B, and give the evidence's statistics."""

    @abstractmethod
    def _compare(self, count: Floats, means: Floats) -> Floats:
        """B for windows of `count` readings with these mean statistics: (runs, known states)."""

    def score(self, observed: Floats) -> Floats:
        if self.rho_from == "observations":
            observed = self._discounted(observed)
        count = observed[:, :1]
        whole = np.maximum(count, 1)  # decay can leave less than one reading
        means = observed[:, 1:] / np.maximum(count, np.finfo(float).tiny)
        doubt = (self._rows * self._independence(whole) + 1) ** -2
        hedged = np.logaddexp(self._compare(whole, means) + np.log1p(-doubt), np.log(doubt))
        scores = np.zeros((len(observed), len(self._known)))
        scores[:, self._known] = hedged * (count / whole)
        return scores

    def _independence(self, count: Floats) -> Floats:
        """What one of `count` readings is worth, from 1 down to 1/count: (runs, known states)."""
        return 1 / design_effect(np.minimum(count, LONGEST), self._dependence)

    def effective(self, count: Floats) -> Floats:
        if self.rho_from == "observations":
            return np.minimum(super().effective(count), LONGEST)
        return super().effective(np.minimum(count, LONGEST))


class Squashed(Gaussian):
    """Standardises readings so that they are linear in the bulk and logarithmic in the tails."""

    def __init__(self, evidence: Floats) -> None:
        self.centre = np.median(evidence[:: len(evidence) // _SAMPLED_READINGS + 1])
        self.scale = np.abs(evidence - self.centre).mean()

    def series(self, readings: Array) -> Floats:
        standard = super().series(readings)
        return np.arcsinh(standard, out=standard)


class EpisodicGaussian(Episodic):
    """Compares a window's mean and log variance with those of equally long windows of evidence.

        B = Σ own - unknown - (1 - trust) max(typical - unknown - margin, 0)

    `own` is the log density under the state's Student t, `unknown` that under a wide t over all
    states, and `typical` the mean of `own` over windows that do come from the state. With full
    trust this is a Bayes factor. With none it is a test of fit, own - typical + margin, so that
    the sensors on which a new state resembles a known one cannot outvote those on which it differs.
    """

    def _learn(self, episodes: Episodes, series: Array) -> Floats:
        self._windows = _Windows(episodes, series)
        evidence = np.zeros((episodes.hypotheses, 4))
        evidence[self._known] = np.column_stack([self._rows, self._rows, self._windows.totals.T])
        self._whole = _summary(*self._windows.totals / self._rows)[1]
        return evidence

    def _compare(self, count: Floats, means: Floats) -> Floats:
        # Arrays are (mean or log variance, runs, states).
        centre, variance, size = self._windows.moments(count[:, 0])
        windows = self._rows / size
        variance *= windows / np.maximum(windows - 1, 1)
        variance += np.array([_FLOOR, 1.0])[:, None, None] / size
        # A window longer than the evidence's has a variance between theirs and the whole state's.
        gap = np.maximum(1 - size / count, 0) * (self._whole - centre[1]) / 2
        centre[1] += gap
        variance[1] += gap**2

        spread = centre.var(axis=2, keepdims=True) + variance.mean(axis=2, keepdims=True)
        spare = windows - 1 + 1e-9
        shares = spare / spare.sum(axis=1, keepdims=True)
        shared = np.exp((shares * np.log(variance)).sum(axis=2, keepdims=True))
        variance = (spare * variance + _PRIOR_WINDOWS * shared) / (spare + _PRIOR_WINDOWS)
        narrow = variance * (1 + 1 / windows)
        wide = narrow + _NEW_RECORDING * self._novelty * spread
        tails = np.minimum(spare + _PRIOR_WINDOWS, _LIGHTEST_TAILS)

        found = _summary(means[:, 1:2], means[:, 2:])
        own = np.logaddexp(
            _log_t(found - centre, narrow, tails) + np.log(_LIKE_THE_LAST),
            _log_t(found - centre, wide, tails) + np.log1p(-_LIKE_THE_LAST),
        )
        middle = centre.mean(axis=2, keepdims=True)
        unknown = _log_t(found - middle, _UNKNOWN_WIDTH * spread, _UNKNOWN_TAILS)
        half = (tails + 1) / 2
        typical = _log_t(0.0, wide, tails) - half * (digamma(half) - digamma(tails / 2))
        # What is typical is itself uncertain after only a few windows.
        trust = np.maximum(self._independence(count), 1 / (windows + 1))
        excess = np.maximum(typical - unknown - _MARGIN, 0)
        of_mean, of_variance = own - unknown - (1 - trust) * excess
        return np.asarray(of_mean + np.where(count >= 2, of_variance, 0))


class EpisodicCategorical(Episodic):
    """The uncertain likelihood ratio, with each window's frequencies drawn around the state's."""

    def _learn(self, episodes: Episodes, series: Array) -> Floats:
        evidence = self._by_state(episodes)
        rho = self.rho[0] if self.rho_from == "evidence" else 0.0
        rhos = np.minimum(rho + (1 - rho) * _NEW_RECORDING_RHO * self._novelty, _MOST_RHO)[:, None]
        effect = design_effect(np.minimum(self._rows, LONGEST)[:, None] * 1.0, rhos)
        self._own = _loosened(evidence[self._known, 1:] / effect + 1, rhos)
        self._flat = _loosened(np.ones_like(self._own[:1]), rhos.max(keepdims=True))
        return evidence

    def _compare(self, count: Floats, means: Floats) -> Floats:
        counts = (means * np.minimum(count, LONGEST))[:, None]
        return _log_polya(counts, self._own) - _log_polya(counts, self._flat)


class _Windows:
    """The mean and variance, by state, of the summaries of the evidence's sliding windows."""

    def __init__(self, episodes: Episodes, series: Floats) -> None:
        rows, firsts = episodes.rows[episodes.rows > 0], episodes.state_starts
        self._sums = np.zeros((2, len(series) + 1))
        np.cumsum(series, out=self._sums[0, 1:])
        np.cumsum(series * series, out=self._sums[1, 1:])
        self.totals = self._sums[:, firsts + rows] - self._sums[:, firsts]
        """Σz and Σz² of each state."""

        self._counts = counts = np.minimum(rows, _SAMPLED_WINDOWS)
        places, of = places_within(counts), rows.repeat(counts)
        # A fixed stride would meet a periodic signal in the same phase every time.
        thinned = (places * _GOLDEN % 1 * of).astype(int)
        places = np.where(of > _SAMPLED_WINDOWS, thinned, places) + firsts.repeat(counts)
        episode = episodes.starts.searchsorted(places, side="right") - 1
        self._first, self._length = episodes.starts[episode], episodes.lengths[episode]
        self._position = (places - self._first + 0.5) / self._length
        self._longest = np.minimum(self._length, np.maximum(of // 2, 1))
        self._tables: dict[int, Floats] = {}
        if len(series) > 2 * len(places):  # then all tables are cheaper than carrying the sums
            self.moments(np.arange(1.0, LONGEST + 1))
            self._sums = np.empty((2, 0))

    def moments(self, count: Floats) -> tuple[Floats, Floats, Floats]:
        """Means and variances, (2, runs, states), and the windows' mean length, (runs, states)."""
        sizes, which = np.unique(np.minimum(count, LONGEST).round(), return_inverse=True)
        tables = np.stack([self._table(int(size)) for size in sizes], axis=1)[:, which]
        return tables[:2], tables[2:4], tables[4]

    def _table(self, size: int) -> Floats:
        if size not in self._tables:
            sizes = np.minimum(size, self._longest)
            start = self._first + (self._position * (self._length - sizes + 1)).astype(int)
            sums = self._sums.take(start + sizes, axis=1) - self._sums.take(start, axis=1)
            found = _summary(*sums / sizes)
            means = self._mean(found)
            variances = self._mean((found - means.repeat(self._counts, axis=1)) ** 2)
            self._tables[size] = np.vstack([means, variances, self._mean(sizes)])
        return self._tables[size]

    def _mean(self, values: Array) -> Floats:
        return np.add.reduceat(values, starts_of(self._counts), axis=-1) / self._counts


def _summary(mean: Floats, mean_square: Floats) -> Floats:
    """The mean and the log variance, on a new first axis."""
    return np.stack([mean, np.log(np.maximum(mean_square - mean * mean, 0) + _FLOOR)])


def _log_t(offset: Floats | float, variance: Floats, tails: Floats | float) -> Floats:
    """The log density of Student's t, whose squared scale is `variance`."""
    half = (tails + 1) / 2
    peak = gammaln(half) - gammaln(tails / 2) - np.log(np.pi * tails * variance) / 2
    return np.asarray(peak - half * np.log1p(offset**2 / (tails * variance)))


def _loosened(concentration: Floats, rho: Floats) -> Floats:
    """A Dirichlet with the same mean, widened by a random effect of correlation ρ."""
    total = concentration.sum(axis=-1, keepdims=True)
    return np.asarray(concentration / (1 + rho / (1 - rho) * total))


def _log_polya(counts: Floats, concentration: Floats) -> Floats:
    """The log probability of a sequence with these counts, under a Dirichlet."""
    total = concentration.sum(axis=-1)
    each = (gammaln(concentration + counts) - gammaln(concentration)).sum(axis=-1)
    return np.asarray(each - gammaln(total + counts.sum(axis=-1)) + gammaln(total))
