"""What a live agent keeps of the readings that it has absorbed. It does not grow with them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from agent.data import AgentData
from agent.models.panel import Panel
from agent.sources import Recording
from agent.tracking import faded_path
from protocol.arrays import Array, Floats
from protocol.messages import Gap, GapCause, Trouble

_RECENT_ROWS = 1024


@dataclass(frozen=True)
class Tally:
    """Summed statistics, and how far they reach."""

    observed: Floats
    """(1, D)."""
    recent: Floats
    """The last rows, end to end, if a sensor estimates ρ from the order of its observations."""
    rows: int = 0
    ended: bool = False
    gaps: tuple[Gap, ...] = ()
    """One for each cause."""
    trouble: Trouble | None = None
    """What keeps it from growing now."""

    @staticmethod
    def empty(data: AgentData) -> "Tally":
        """Before the first reading."""
        return Tally(np.zeros((1, data.evidence.shape[1])), np.empty(0))

    def plus(self, data: AgentData, readings: Array, memory: int | None, ended: bool) -> "Tally":
        """The tally after more readings."""
        observed, recent, model = self.observed, self.recent, data.model
        if len(readings) and memory:
            observed = faded_path(Recording(model, readings), observed, 1, len(readings), memory)[0]
        elif len(readings):
            observed = observed + model.totals(readings, np.zeros(1, int))
        if isinstance(model, Panel) and any(s.rho_from == "observations" for s in model.sensors):
            recent = np.append(recent, readings)[-_RECENT_ROWS * len(model.sensors) :]
        return Tally(observed, recent, self.rows + len(readings), ended, self.gaps)

    def with_gaps(self, causes: Iterable[GapCause]) -> "Tally":
        """The tally once rows may have been missed."""
        gaps = {gap.cause: gap for gap in self.gaps}
        for cause in causes:
            gaps[cause] = Gap(cause, gaps[cause].count + 1 if cause in gaps else 1, self.rows)
        return replace(self, gaps=tuple(gaps.values()))

    def attune(self, data: AgentData) -> None:
        """Let the sensors that need it estimate ρ from the last rows."""
        if isinstance(data.model, Panel) and len(self.recent):
            data.model.attune(self.recent.reshape(-1, len(data.model.sensors)))


class Feed(Protocol):
    """A live agent's readings."""

    identity: str
    """Changes if readings that cannot be read again have been lost."""
    interval: float | None
    """Seconds between looks for new readings; None if the coordinator is told by other means."""

    def poll(self) -> Tally:
        """Absorb what has arrived, without waiting. The tally is stored before it is given."""

    def discard(self) -> None:
        """Remove what is stored, now that the run has its last answer."""
