"""A sum that has settled, as an inquiry gets it back."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from protocol import pushsum
from protocol.arrays import Bools, Floats, Ints
from protocol.errors import RunError
from protocol.messages import Findings

ROUNDING = 1e-9


@dataclass(frozen=True)
class Total:
    """The members' settled states, (members, 1 + size), and what each found."""

    members: Ints
    states: Floats
    findings: list[Findings]
    rounds: int
    """The rounds with observations."""
    settling_rounds: int
    """The rounds after those, until the first trial's beliefs agreed."""

    @cached_property
    def parts(self) -> Floats:
        """Each member's own part: (members, size)."""
        return np.array([found.score for found in self.findings])

    @property
    def rounding(self) -> Floats:
        """By entry: the error that adding up terms of this size may leave in their mean."""
        return np.asarray(ROUNDING * np.maximum(1.0, np.abs(self.parts).mean(axis=0)))

    def of_first(self, size: int) -> "Total":
        """The same sum, of the vectors' first entries alone."""
        findings = [structs.replace(found, score=found.score[:size]) for found in self.findings]
        return replace(self, states=self.states[:, : 1 + size], findings=findings)

    def soundness(self) -> dict[str, Bools]:
        """By entry, where the check's two steps for every sum hold. A NaN never does."""
        mean, rounding = self.parts.mean(axis=0), self.rounding
        weight_kept = abs(self.states[:, 0].mean() - 1) <= ROUNDING
        errors = np.abs(pushsum.beliefs(self.states) - mean).max(axis=0)
        return {
            "conservation": weight_kept & (abs(self.states[:, 1:].mean(axis=0) - mean) <= rounding),
            "agreement": errors <= pushsum.TOLERANCE * np.maximum(1.0, abs(mean)) + rounding,
        }

    def checked(self) -> Floats:
        """The sum over the members, for a step that others build on. A wrong one ends the run."""
        if failed := [step for step, holds in self.soundness().items() if not holds.all()]:
            raise RunError(f"The check failed ({', '.join(failed)}) in a sum over the network.")
        return np.asarray(pushsum.beliefs(self.states).sum(axis=0))
