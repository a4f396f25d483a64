"""What a live source's reader must know of the evidence. Agents load this without pandas."""

from dataclasses import dataclass, field

from agent.models.panel import Coding


@dataclass(frozen=True)
class EvidenceCoding(Coding):
    """A coding, with what tells readings from stand-ins, and long tables from wide ones."""

    spans: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and the greatest reading of each column of numbers."""
    long: bool = False
