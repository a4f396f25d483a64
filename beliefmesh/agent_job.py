"""What a launcher hands to one agent process."""

from dataclasses import dataclass

from agent.data import AgentData
from agent.driver import Contact, serve
from protocol.sockets import reserve_descriptors


@dataclass(frozen=True)
class AgentJob:
    """One agent's own data, and nobody else's."""

    name: str
    hypotheses: list[str]
    agents: int
    data: AgentData
    contact: Contact

    def __call__(self) -> None:
        reserve_descriptors(self.agents)
        serve(self.name, self.hypotheses, lambda: self.data, self.contact)
