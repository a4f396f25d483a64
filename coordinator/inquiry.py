"""An inquiry says which sums the network works out, and what they lead to.

It is a generator. It yields a `Sum`, and is sent its `Total`; in the end it yields a `Conclusion`.
A live run then resumes it whenever there are new readings. It knows nothing of epochs or faults:
after any fault the coordinator starts it afresh. The simulator drives the same generator.
"""

from collections.abc import Callable, Generator
from typing import TypeAlias

from coordinator.conclusion import Conclusion, conclude
from coordinator.plan import Plan
from coordinator.total import Total
from protocol.errors import InputError, listing
from protocol.messages import Sum

Inquiry: TypeAlias = Generator[Sum | Conclusion, Total, None]


def pooled_beliefs(plan: Plan) -> Inquiry:
    """The paper's inquiry: one sum, of the agents' scores."""
    while True:
        total = yield Sum("beliefs", plan.terms.width - 1, growing=not plan.live, traced=True)
        yield conclude(plan, total)


INQUIRIES: dict[str, Callable[[Plan], Inquiry]] = {"beliefs": pooled_beliefs}


def open_inquiry(plan: Plan, wanted: dict[str, str]) -> Inquiry:
    """The inquiry that all members, given by name, can take part in."""
    names = set(wanted.values())
    if len(names) > 1 or not names <= INQUIRIES.keys():
        groups = [f"{n} ({listing(a for a in wanted if wanted[a] == n)})" for n in sorted(names)]
        raise InputError(f"The agents work out different things: {listing(groups)}.")
    return INQUIRIES[names.pop()](plan)
