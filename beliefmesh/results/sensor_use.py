"""What a result says about its tables: each column's model, ρ and effective count."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from protocol.errors import listing


@dataclass(frozen=True)
class SensorUse:
    """How one column was scored."""

    agent: str
    column: str
    model: str
    rho: float
    rho_from: str
    """One of "evidence", "observations" where the evidence has no order, or "assumed"."""
    readings: float
    effective: float
    """The independent readings that those are worth."""


def sensor_lines(uses: list[SensorUse], notes: list[str]) -> Iterator[str]:
    """A few lines for the terminal."""
    groups = defaultdict(list)
    for use in uses:
        groups[use.model].append(use)
    for model, group in groups.items():
        rho = _span([use.rho for use in group], ".2f")
        readings = _span([use.readings for use in group], ",.0f")
        effective = _span([use.effective for use in group], ",.1f")
        yield (
            f"Model {model}: {listing(map(_name, group))} "
            f"(rho {rho}; {readings} readings, worth {effective} independent ones)."
        )
    if unordered := [use for use in uses if use.rho_from == "observations"]:
        yield (
            "The evidence's label runs are too short to show dependence, so rho comes from the "
            f"order of the observations for {listing(map(_name, unordered))}."
        )
    yield from notes
    if uses:
        yield ""


def _name(use: SensorUse) -> str:
    return use.agent if use.agent == use.column else f"{use.agent}/{use.column}"


def _span(values: list[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(end(values), form) for end in (min, max)))
