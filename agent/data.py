"""One agent's private data, as it is handed over: arrays, never files."""

import hashlib
from dataclasses import dataclass

import numpy as np

from agent.categorical import Categorical
from agent.model import Model
from protocol.arrays import Array, Floats, Ints
from protocol.errors import InputError
from protocol.messages import Rule


@dataclass(frozen=True, slots=True)
class AgentData:
    """Everything that an agent knows and must not share."""

    model: Model
    evidence: Floats
    """Summed statistics of the labelled readings: (hypotheses, D)."""
    observations: Array | None = None
    """A recording to replay. Without one, observations are drawn from `truth`."""
    truth: Floats | None = None
    """The expected statistics of one observation: p*, for symbols."""
    likelihoods: Floats | None = None
    """The exact distribution under each hypothesis: (hypotheses, N)."""
    evidence_sizes: Ints | None = None
    """The fewest and most trials to draw from `likelihoods` as evidence: (hypotheses, 2)."""

    def digest(self) -> bytes:
        """A hash that changes whenever the data do."""
        digest = hashlib.sha256(type(self.model).__name__.encode())
        arrays = self.evidence, self.observations, self.truth, self.likelihoods, self.evidence_sizes
        for array in arrays:
            digest.update(b"|" if array is None else np.ascontiguousarray(array).data)
        return digest.digest()

    def require_baseline(self, rule: Rule, place: str) -> None:
        """Refuse data that a baseline rule cannot score."""
        if not isinstance(self.model, Categorical):
            raise InputError(f"{place} has no symbols for the {rule} rule. Use the uncertain rule.")
        if rule == "dogmatic" and (self.likelihoods is None or not self.likelihoods.all()):
            raise InputError(
                f"{place} needs `likelihoods` for every hypothesis under the dogmatic rule, with "
                "no zero among them, since -inf cannot be mixed. Give them, or use another rule."
            )
