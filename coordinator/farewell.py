"""The coordinator's last word to each agent."""

from collections.abc import Callable
from typing import Any

import numpy as np

from protocol import messages as m
from protocol.arrays import Floats


def goodbyes(
    agents: list[str],
    settled: Floats,
    verdicts: list[str],
    answer: str,
    missing: list[str],
    problems: list[str],
) -> dict[str, m.Stop]:
    """What each member of a finished run is told."""
    error = f"The check failed. {'; '.join(problems)}." if problems else ""
    return {
        name: m.Stop(error, np.nan_to_num(belief), verdicts, answer, missing)
        for name, belief in zip(agents, settled, strict=True)
    }


def too_late(agent: str) -> m.Stop:
    """What any other agent is told."""
    return m.Stop(f"The run ended without this {agent}.")


class Farewell:
    """Stands in for a coordinator that stored its result, but was killed before its goodbyes."""

    def __init__(
        self, run: int, stops: dict[str, m.Stop], send: Callable[[m.FromAgent, m.Stop], None]
    ) -> None:
        self._run, self._stops, self._send = run, stops, send

    def on_message(self, message: m.AgentMessage, now: float) -> None:
        """Answer a join, which a waiting agent keeps repeating."""
        if isinstance(message, m.Join) and message.run == self._run:
            self._send(message, self._stops.get(message.agent) or too_late(message.agent))

    def tick(self, now: float) -> None:
        """Nothing is due."""

    def event(self, event: str, /, **details: Any) -> None:
        """The log is closed."""
