"""What a launcher hands to one agent process."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from agent.data import Data
from agent.driver import serve
from agent.links import Contact
from agent.machine import Follow
from protocol.sockets import reserve_descriptors


@dataclass(frozen=True)
class AgentJob:
    """One agent's own data, or the means to read them, and nobody else's."""

    name: str
    hypotheses: list[str]
    agents: int
    data: Data | Callable[[], Data]
    contact: Contact
    restarts: int = 0
    core: int | None = None
    follow: Follow | None = None

    def __call__(self) -> None:
        if self.core is not None:
            os.sched_setaffinity(0, [self.core])
        reserve_descriptors(self.agents)
        serve(
            self.name, self.hypotheses, self._load, self.contact, self.restarts, follow=self.follow
        )

    def _load(self) -> Data:
        return self.data() if callable(self.data) else self.data
