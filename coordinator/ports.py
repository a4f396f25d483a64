"""What the coordinator's state machine asks of the world, and what it must remember."""

from typing import Any, Protocol

from msgspec import Struct

from coordinator.conclusion import Conclusion
from protocol.messages import CoordinatorMessage, FromAgent


class Memory(Struct):
    """All that a restarted coordinator needs. It never restores (y, w): agents re-anchor."""

    run: int
    epoch: int = 0
    next_round: int = 1
    fingerprints: dict[str, str] = {}
    """The hash of each agent's input, once it has been in an epoch."""
    recorded: dict[str, int | None] = {}
    """The rounds that each such agent's recording fills."""


class Ports(Protocol):
    """Anything sent may be lost."""

    def send(self, to: FromAgent, message: CoordinatorMessage) -> None:
        """Send to the life of an agent that `to` came from."""

    def event(self, event: str, /, **details: Any) -> None:
        """Record that something happened."""

    def publish(self, conclusion: Conclusion, rows: list[int]) -> None:
        """Give a live run's verdict, with the rows that each member has absorbed."""

    def remember(self, memory: Memory) -> None:
        """Store this durably before returning. A live run tries again after DiskFull."""
