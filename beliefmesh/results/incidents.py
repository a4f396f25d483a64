"""What went wrong in a run and how it recovered, picked from its events."""

from typing import Any, NamedTuple


class Incident(NamedTuple):
    """`round` is the last that every agent had reported, or the first of a recovery."""

    round: int | None
    kind: str
    message: str
    is_fault: bool


def incidents(events: list[dict[str, Any]]) -> list[Incident]:
    """Faults, and what answered them, in order."""
    found = []
    for event in events:
        name, message = event["event"], str(event.get("message", ""))
        if name == "fault":
            found.append(Incident(event.get("round"), str(event.get("kind")), message, True))
        elif name == "resumed":
            found.append(Incident(None, name, "The run had stopped, and was resumed.", True))
        elif name in ("back", "refused"):
            found.append(Incident(event.get("round"), name, message, name == "refused"))
        elif name == "epoch" and event.get("epoch", 1) > 1:
            message = (
                f"Mixing starts afresh with {event.get('agents')} agents: {event.get('reason')}."
            )
            found.append(Incident(event.get("round"), "recovery", message, False))
    return _dated(found)


def _dated(found: list[Incident]) -> list[Incident]:
    """A coordinator that dies records nothing, so a resumption takes the round that follows it."""
    following = None
    for place in reversed(range(len(found))):
        if found[place].kind == "resumed":
            found[place] = found[place]._replace(round=following)
        elif found[place].round is not None:
            following = found[place].round
    return found
