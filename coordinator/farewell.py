"""Stands in for a coordinator that stored its result, but was killed before telling the agents."""

from collections.abc import Callable
from typing import Any

from protocol import messages as m


class Farewell:
    """Answers each waiting member of a finished run with its Stop."""

    def __init__(
        self, run: int, stops: dict[str, m.Stop], send: Callable[[m.FromAgent, m.Stop], None]
    ) -> None:
        self._run, self._stops, self._send = run, stops, send

    def on_message(self, message: m.AgentMessage, now: float) -> None:
        """Answer a join, which a waiting agent keeps repeating."""
        if isinstance(message, m.Join) and message.run == self._run:
            late = m.Stop(f"The run ended without this {message.agent}.")
            self._send(message, self._stops.get(message.agent, late))

    def tick(self, now: float) -> None:
        """Nothing is due."""

    def event(self, event: str, /, **details: Any) -> None:
        """The log is closed."""
