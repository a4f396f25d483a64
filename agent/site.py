"""A site's columns of a table, as they are handed to an agent that calibrates its verdicts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agent.models.episodes import Episodes
from agent.models.panel import Coding, Fitted, require_read_for
from protocol.arrays import Floats
from protocol.messages import Rule, TimeStyle


@dataclass(frozen=True)
class Site:
    """A blank is NaN, and so is an unknown time. A symbol is any number that stands for it."""

    evidence: Floats
    """The labelled readings, ordered by state: (rows, columns)."""
    episodes: Episodes
    """How those rows divide into recordings. Its values are their places in the files."""
    times: Floats | None
    """Of those rows, in seconds."""
    observations: Floats
    """(rows, columns + 1): each row has its time at the end."""
    coding: Coding
    models: list[Fitted | None]
    """By column: a conjugate model that ranks the states in place of the default."""
    style: TimeStyle | None = None
    notes: Sequence[str] = ()
    local: bool = False
    """Whether its launcher holds all the data anyway, and may be told the readings' levels."""

    @property
    def symbolic(self) -> list[bool]:
        """By column: whether its readings are symbols."""
        return [symbols is not None for symbols in self.coding.columns.values()]

    @property
    def fractional(self) -> bool:
        """Whether its scores may need SciPy."""
        return any(self.models)

    @property
    def model_names(self) -> list[str]:
        """By column, as the output gives them."""
        return [own.name if own else "windows" for own in self.models]

    def among(self, places: list[int], hypotheses: int) -> "Site":
        """The same site, where its states have these places among more."""
        if places == [*range(hypotheses)]:
            return self
        before = self.episodes
        states = np.array(places)[before.states]
        order, rows = (
            own.argsort(kind="stable") for own in (states, states.repeat(before.lengths))
        )
        episodes = Episodes(before.values[rows], before.lengths[order], states[order], hypotheses)
        times = None if self.times is None else self.times[rows]
        return replace(self, evidence=self.evidence[rows], episodes=episodes, times=times)

    def without(self, state: int) -> "Site":
        """The same site, had it never heard of a state."""
        episodes, kept = self.episodes, self.episodes.states != state
        rows, states = kept.repeat(episodes.lengths), episodes.states[kept]
        others = Episodes(
            episodes.values[rows],
            episodes.lengths[kept],
            states - (states > state),
            episodes.hypotheses - 1,
        )
        return replace(self, evidence=self.evidence[rows], episodes=others, times=None)

    def digest(self) -> bytes:
        """A hash that changes whenever the data or a model do."""
        models = [own and (own.name, getattr(own.model, "source", b"")) for own in self.models]
        digest = hashlib.sha256(repr((self.coding.columns, models)).encode())
        episodes = self.episodes
        for array in (self.evidence, episodes.lengths, episodes.states, self.observations):
            digest.update(np.ascontiguousarray(array).data)
        return digest.digest()

    def require_rule(self, rule: Rule, place: str) -> None:
        """Refuse a baseline rule, which calibrates nothing."""
        require_read_for(rule, "uncertain", place)
