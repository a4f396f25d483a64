"""What an agent brings to each sum over the network: a vector, and its growth round by round.

The mixer and the simulator know an agent's data through this contract alone. The simulator gives
alike agents one contributor, so agents lie on the last axis of every array.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from agent.audit import audit
from agent.data import AgentData
from agent.learner import Learner
from agent.tally import Tally
from protocol.arrays import Floats
from protocol.errors import WireError
from protocol.messages import Findings, Sum, Terms


class Contributor(ABC):
    """A vector depends on the agent's data and on the request alone, so any sum can start again."""

    inquiry: str
    """The name of the coordinator's inquiry, whose sums it can take part in."""
    recorded_rounds: int | None = 1
    """The rounds that its recording fills; None if observations are drawn."""

    @abstractmethod
    def vector(self, asked: Sum, observed: int) -> Floats:
        """Its part of a sum, after `observed` rounds if that grows: (asked.size, agents)."""

    @abstractmethod
    def findings(self) -> list[Findings]:
        """What each agent reports once the last sum that it was asked for has settled."""

    @abstractmethod
    def hold(self, tally: Tally) -> None:
        """In a live run, take this for all that has been observed."""

    def growth(self, rounds: int) -> Floats:
        """Observe for `rounds`, and give the vector's growth in each: (rounds, size, agents)."""
        raise WireError("it asks for observations in a sum that has none")


class Scores(Contributor):
    """The paper's one sum: each hypothesis's score L."""

    inquiry = "beliefs"

    def __init__(self, agents: Mapping[int, AgentData], terms: Terms) -> None:
        self._learner = Learner(agents, terms)
        self.recorded_rounds = self._learner.recorded_rounds

    def vector(self, asked: Sum, observed: int) -> Floats:
        if asked.growing:
            self._learner.seek(observed)
        return self._learner.scores

    def growth(self, rounds: int) -> Floats:
        return self._learner.advance(rounds)

    def findings(self) -> list[Findings]:
        return audit(self._learner)

    def hold(self, tally: Tally) -> None:
        (data,) = self._learner.agents.values()
        tally.attune(data)
        self._learner.hold(tally.observed)


def open_contributor(agents: Mapping[int, AgentData], terms: Terms) -> Contributor:
    """The contributor for these agents' data, given by the agents' numbers."""
    return Scores(agents, terms)
