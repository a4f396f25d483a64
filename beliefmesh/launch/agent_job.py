"""What a launcher hands to one agent process."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from agent.data import AgentData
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
    data: AgentData | Callable[[], AgentData]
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

    def _load(self) -> AgentData:
        return self.data if isinstance(self.data, AgentData) else self.data()
