"""A site's part in each sum of the calibrated inquiry, which coordinator/monitor/ leads."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from agent.contributor import Contributor
from agent.models.episodes import places_within
from agent.site import Site
from agent.tally import Tally
from agent.windows.alignment import Signature
from agent.windows.assessment import assess, squares
from agent.windows.profile import Profile
from agent.windows.recent import Places, Recent, patience_of
from agent.windows.student import GROUPS
from agent.windows.weights import Weights
from protocol import calibration
from protocol.arrays import Array, Bools, Floats, Ints
from protocol.calibration import FITS, HALVES, Design, Given, Mark, given_array, to_digits
from protocol.errors import WireError
from protocol.messages import Findings, Sensors, Sum, Terms


class Calibrated(Contributor):
    """Each topic has a method, which gives the vector and adds to what the site tells."""

    inquiry = calibration.INQUIRY

    def __init__(self, index: int, site: Site, terms: Terms) -> None:
        site.require_rule(terms.rule, "This agent")
        self._index, self._site, self._window = index, site, terms.window
        self._design = Design(len(terms.hypotheses))
        self._signature = Signature(site)
        self._patience = patience_of(site.evidence, terms.window)
        self.profile: Profile
        self._fitted_for, self._masked = 0, terms.masked
        self._own: Floats | None = None
        self._hold_recording(len(site.observations))

    def hold(self, tally: Tally) -> None:
        self._tally, self._recent = tally, Recent(tally)

    def vector(self, asked: Sum, observed: int) -> Floats:
        topics: dict[str, Callable[[Given], Floats]] = {
            "census": self._census,
            "alignment": self._alignment,
            "held out": self._held_out,
            "weights": self._proposal,
            "latest": self._latest,
            "clock": self._clock,
            "windows": self._windows,
            "blame": self._blame,
        }
        if asked.topic not in topics:
            raise WireError(f"it asks for a sum of {asked.topic}")
        self._told = Sensors([*self._site.coding.columns])
        self._vector = topics[asked.topic](asked.given)
        return self._vector[:, None]

    def findings(self) -> list[Findings]:
        return [self._tally.stamped(Findings(self._vector, sensors=self._told))]

    def own_scores(self) -> Floats | None:
        return self._own

    def _hold_recording(self, rows: int) -> None:
        site = self._site
        tally = Tally.empty(site).plus(site, site.observations[:rows], None, ended=True)
        self.hold(replace(tally, style=site.style))

    def _census(self, given: Given) -> Floats:
        if "most rows" in given:
            self._hold_recording(int(given["most rows"][0]))
        own = self._signature
        return self._design.census().pack(timed=own.timed, rows=own.rows, times=own.times)

    def _alignment(self, given: Given) -> Floats:
        own = self._signature
        if "times" in given:
            total = given_array(given, "times", *own.times.shape)
            self._told.aligned = own.shares_times(total, self._window)
        else:
            self._told.aligned = own.shares_rows(given_array(given, "rows", *own.rows.shape))
        return np.array([float(self._told.aligned)])

    def _held_out(self, given: Given) -> Floats:
        """Only the sites that are asked take part. Those that are not aligned put worst first."""
        design, site, window = self._design, self._site, int(given_array(given, "window"))
        if window != self._fitted_for:
            self.profile = Profile(site, window, self._window, design.slots)
            self._fitted_for = window
        profile, self._heard = self.profile, self._heard_so_far()
        active = self._active = (self._heard | ("all" in given))[profile.channels.columns].astype(
            float
        )
        self._weights = Weights(active.repeat(GROUPS))
        self._told.notes = [*site.notes]
        if site.local:
            ranges = profile.ranges()
            ranges[site.symbolic] = np.nan
            self._told.ranges = ranges.transpose(1, 2, 0).astype("<f8").tobytes()
        if self._masked and len({*given["sites"]}) < 2:
            raise WireError("it asks for one site's held-out windows alone")
        if self._index not in given["sites"]:
            return design.held_out().pack()
        scores = _weighted(active.repeat(GROUPS), profile.held_scores)
        distances = _weighted(active, profile.held_distances)
        if "ordered" in given:
            scores, distances = calibration.worst_first(scores, distances)
        return design.held_out().pack(
            channels=active.sum(),
            known=active @ profile.known,
            trust=active @ profile.trust,
            pieces=active @ (profile.pieces * profile.known),
            freedom=active @ (profile.freedom * profile.known),
            halves=profile.folds % HALVES,
            scores=scores,
            distances=distances,
        )

    def _proposal(self, given: Given) -> Floats:
        shape, held = self._design.held_scores, self.profile.nested_scores
        if given:  # the first proposal needs nothing
            expected = given_array(given, "expected", FITS, *shape)
            self._weights.propose(held, expected, given_array(given, "wanted", *shape))
        return self._weights.scores(held).ravel()

    def _latest(self, given: Given) -> Floats:
        """The last window of the site's own rows."""
        tally, site = self._tally, self._site
        cursor = self._locate(given, "cursor").ends[0]
        self.rows_done = max(0, int(cursor - self._window - self._patience.max()))
        self._told.models = site.model_names
        self._told.readings = tally.observed[0].astype(int)
        ends = np.array([tally.rows])
        vector = self._judge(given, Places(ends, 0 * ends, ends >= 0), quiet=tally.quiet)
        self._own = vector[: self._design.states]
        return vector

    def _clock(self, given: Given) -> Floats:
        """The leading site says where its next windows lie."""
        ends = given["ends"].astype(int)
        layout = self._design.clock(len(ends))
        if self._index != given_array(given, "lead"):
            return layout.pack()
        self._told.style = self._tally.style
        times = self._recent.times(
            np.array([given_array(given, "starts", len(ends)), ends - 1], int)
        )
        timed = np.isfinite(times[0] + times[1])
        return layout.pack(
            cursor=to_digits(self._locate(given, "cursor").ends[0]),
            timed=timed,
            times=to_digits(np.where(timed, times, 0)),
        )

    def _windows(self, given: Given) -> Floats:
        before = self._locate(given, "cursor").ends
        return self._judge(given, self._locate(given, "windows"), before=before)

    def _blame(self, given: Given) -> Floats:
        """Mark the sensors that are furthest from a state, in windows of the last sum."""
        windows, states = given["windows"].astype(int), given["states"].astype(int)
        distances, ways = (
            self._last_distances[:, states, windows],
            self._last_ways[:, states, windows],
        )
        blamed = distances >= given_array(given, "bounds", len(windows))
        self._told.marks = self._by_column(ways * blamed).T.tobytes()
        return np.zeros(1)

    def sums(self, given: Given, windows: Floats) -> tuple[dict[str, Floats], dict[str, Array]]:
        """For windows that `gather` gave: parts of sums, (windows, states), and what stays here."""
        mix = given_array(given, "mix", self._weights.count)
        weights, bound = self._weights.mixed(mix), float(given_array(given, "bound"))
        batches = self.profile.batches(windows.shape[1])
        parts = [assess(self.profile, windows[:, batch], bound) for batch in batches]
        own = {
            name: np.concatenate([getattr(part, name) for part in parts], axis=-1)
            for name in ("distances", "trust", "objections", "ways", "alarms", "stuck", "levels")
        }
        by_group = np.concatenate([part.scores for part in parts], axis=-1)
        own["scores"] = by_group.reshape(-1, GROUPS, *by_group.shape[1:]).sum(axis=1)
        own["squares"] = squares(own["distances"])
        summed = ("distances", "squares", "trust", "objections")
        sums = {name: _weighted(self._active, own[name]).T for name in summed}
        sums["scores"] = _weighted(weights, by_group).T
        return sums, own

    def _judge(
        self, given: Given, places: Places, quiet: bool = False, before: Ints | None = None
    ) -> Floats:
        recent, tally, window = self._recent, self._tally, self._window
        sums, own = self.sums(given, recent.windows(places.ends, places.lags, window))
        if before is not None:
            self._add_skipped(given, np.append(before, places.ends), sums, own)
        if quiet:  # old readings say nothing of the present, but an alarm stands
            sums |= {name: 0 * part for name, part in sums.items() if name != "objections"}
        self._last_distances, self._last_ways = own["distances"] * (not quiet), own["ways"]
        blanks = recent.blanks(places.ends, int(self._patience.max())) + places.lags
        stuck = self._by_column(own["stuck"])
        silent = (blanks >= self._patience[:, None]) | stuck | quiet
        marks = self._by_column(own["alarms"]) | Mark.SILENT * silent | Mark.STUCK * stuck
        self._told.marks = marks.T.astype(np.uint8).tobytes()
        if self._site.local:
            self._told.levels = own["levels"].T.astype("<f8").tobytes()
        return self._design.windows(len(places.ends)).pack(
            waiting=~(places.reached | tally.ended | tally.quiet),
            stale=float((self._heard != self._heard_so_far()).any()),
            **sums,
        )

    def _add_skipped(
        self, given: Given, ends: Ints, sums: dict[str, Floats], own: dict[str, Array]
    ) -> None:
        """A site that is faster than the leading one has rows between its windows. They can
        still raise an alarm, in the window that follows them.
        """
        window = self._window
        counts = np.maximum(np.diff(ends) - 2, 0) // window
        if owners := np.arange(len(counts)).repeat(counts).tolist():
            extra = ends[1:][owners] - window * (1 + places_within(counts))
            extra = np.maximum(extra, min(window, self._recent.rows))
            stricter = given | {"bound": given["bound"] / (1 + counts.max())}
            more, found = self.sums(stricter, self._recent.windows(extra, 0 * extra, window))
            np.add.at(sums["objections"], owners, more["objections"])
            np.maximum.at(own["alarms"].T, owners, found["alarms"].T)

    def _locate(self, given: Given, name: str) -> Places:
        ends, timed, closes = given_array(given, name, 3, -1)
        return self._recent.locate(ends.astype(int), np.where(timed > 0, closes, np.nan))

    def _heard_so_far(self) -> Bools:
        """A column that the observations lack must have no part in the calibration either."""
        return np.asarray((self._tally.observed[0] > 0) | (self._tally.rows == 0))

    def _by_column(self, by_channel: Array) -> Array:
        return np.maximum.reduceat(by_channel, self.profile.channels.firsts, axis=0)


def _weighted(weights: Floats, parts: Array) -> Floats:
    """The sum along the first axis. For one window, `tensordot` takes ten times as long."""
    return np.asarray(weights.dot(parts.reshape(len(parts), -1)).reshape(parts.shape[1:]))
