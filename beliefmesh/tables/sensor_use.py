"""What a result says about its tables: each column's model, ρ and effective count."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from coordinator.conclusion import Conclusion
from coordinator.plan import Plan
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


def sensor_uses(plan: Plan, conclusion: Conclusion) -> list[SensorUse]:
    """The members' columns."""
    return [
        SensorUse(plan.names[member], *row)
        for member, found in zip(conclusion.members, conclusion.sensors, strict=True)
        if found
        for row in zip(
            found.columns, found.models, found.rho.tolist(), found.rho_from,
            found.readings.tolist(), found.effective.tolist(), strict=False,
        )
    ]  # fmt: skip


def table_notes(plan: Plan, conclusion: Conclusion, settings: dict[str, Any]) -> list[str]:
    """What was left out of a shared table, and of the members' own."""
    return list(settings["notes"]) + [
        f"{plan.names[member]}: {note}"
        for member, found in zip(conclusion.members, conclusion.sensors, strict=True)
        if found
        for note in found.notes
    ]


def by_agent(uses: list[SensorUse]) -> dict[str, dict[str, Any]]:
    """What the summary adds to each agent's entry."""
    entries: dict[str, dict[str, Any]] = {}
    for use in uses:
        fields = asdict(use)
        entry = entries.setdefault(fields.pop("agent"), {"columns": {}})
        entry["columns"][fields.pop("column")] = fields
    return entries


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
