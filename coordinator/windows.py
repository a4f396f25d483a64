"""Cuts a span of the schedule into one window per agent."""

from coordinator.course import Span
from protocol.arrays import Ints
from protocol.messages import Window


def cut(span: Span, epoch: int, members: Ints, agents: int) -> dict[int, Window]:
    """Each member's own in- and out-edges, by its number among all `agents`."""
    out_degrees, targets = span.edges.by_source(agents, span.count)
    in_degrees, senders = span.edges.by_target(agents, span.count)
    return {
        index: Window(
            epoch,
            span.first,
            span.observing,
            out_degrees[index],
            targets[index],
            in_degrees[index],
            senders[index],
            span.samples,
        )
        for index in members.tolist()
    }
