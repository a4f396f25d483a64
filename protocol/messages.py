"""The typed messages of the wire protocol, which docs/protocol.md specifies.

Agents are numbered by their place in the experiment, whoever is present. Rounds count from 1.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from protocol import limits
from protocol.arrays import Floats, Ints

VERSION = 1

Number: TypeAlias = Annotated[int, Meta(ge=0)]
Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_LENGTH)]
Text: TypeAlias = Annotated[str, Meta(max_length=10_000)]
Rule: TypeAlias = Literal["uncertain", "surrogate", "dogmatic"]


Share: TypeAlias = tuple[int, int, int, int, bytes]
"""(run, epoch, round, sender, the floats y and w): the only message between agents."""


class Terms(Struct, frozen=True):
    """The public settings that an agent needs in order to score its observations."""

    hypotheses: list[Name]
    agents: Annotated[int, Meta(ge=1)]
    seed: Number = 0
    batch: Annotated[int, Meta(ge=1, le=limits.MAX_OBSERVATIONS)] = 1
    trials: Annotated[int, Meta(ge=1, le=limits.MAX_BELIEFS)] = 1
    rule: Rule = "uncertain"

    @property
    def width(self) -> int:
        """The floats in a state or a share."""
        return 1 + len(self.hypotheses) * self.trials


class Findings(Struct, eq=False):
    """What an agent derives from its private data for the check against theory.

    Arrays are flat, hypothesis-major like masses. The band covers the first few trials only.
    """

    score: Floats
    tested: Ints
    limit: Floats | None = None
    unbounded: Ints | None = None  # 1 where the limit is -inf, which `limit` holds as 0
    limit_error: Floats | None = None  # in units of the tolerance; None if p* is unknown
    band_mean: Floats | None = None
    band_variance: Floats | None = None
    band_deviation: Floats | None = None


class FromAgent(Struct, tag=True, eq=False):
    """A message to the coordinator. `session` tells one life of an agent from the next."""

    agent: Name
    session: Number


class Hello(FromAgent):
    """Asks for a Welcome. Its fields are the same in every version of the protocol."""

    version: int
    hypotheses: list[Name]


class Join(FromAgent):
    """Says that the agent is ready to mix."""

    run: Number
    address: Text
    pid: Number
    fingerprint: Text
    rounds: Number | None  # what its recording fills; None if observations are drawn


class Alive(FromAgent):
    """The heartbeat, which goes on while the agent computes."""


class Waiting(FromAgent):
    """The agent can do nothing until it gets `missing` senders' shares, or an instruction."""

    epoch: Number
    round: Number
    missing: list[Number]


class Report(FromAgent):
    """The state after a window's last round, and the first trial's at its sampled rounds."""

    epoch: Number
    first: Number
    state: Floats
    samples: Floats


class Result(FromAgent):
    """The answer to Collect."""

    epoch: Number
    findings: Findings


class Leave(FromAgent):
    """The agent exits: after Stop if `reason` is empty, otherwise because it cannot go on."""

    reason: Text = ""
    bad_input: bool = False


class FromCoordinator(Struct, tag=True, eq=False):
    """A message to one agent."""


class Welcome(FromCoordinator):
    """Names the run, and gives its terms and every agent's name and public key."""

    run: Number
    terms: Terms
    names: list[Name]
    keys: list[Text]


class Refused(FromCoordinator):
    """The agent may not take part, and exits."""

    reason: Text


class Noted(FromCoordinator):
    """Shows a waiting agent that the coordinator is there."""


class Epoch(FromCoordinator):
    """Absorb `observed` rounds of observations, re-anchor, and mix from round `start`."""

    number: Number
    start: Number
    observed: Annotated[int, Meta(ge=0, le=limits.MAX_OBSERVATIONS)]
    addresses: list[Text]  # empty for an agent outside the roster


class Window(FromCoordinator):
    """This agent's edges for consecutive rounds: degrees by round, neighbours end to end."""

    epoch: Number
    first: Number
    observing: bool
    out_degrees: Ints
    targets: Ints
    in_degrees: Ints
    senders: Ints
    samples: Ints  # offsets from `first`


class Collect(FromCoordinator):
    """Asks for the agent's findings."""

    epoch: Number


class Stop(FromCoordinator):
    """Ends the run, with the agent's settled belief and the verdicts, or why there are none."""

    error: Text = ""
    settled: Floats | None = None
    verdicts: list[Text] = []
    answer: Text = ""


AgentMessage: TypeAlias = Hello | Join | Alive | Waiting | Report | Result | Leave
CoordinatorMessage: TypeAlias = Welcome | Refused | Noted | Epoch | Window | Collect | Stop
