"""Refuses at once a run that this machine cannot hold."""

import psutil

from coordinator.plan import Plan
from protocol import limits
from protocol.errors import InputError

# Measured on Linux, as the growth of total PSS plus the kernel's share of each connection.
_BYTES_PER_AGENT = 6 * 2**20
_BYTES_PER_LINK = 80 * 2**10


def require_memory(needed: float, what: str) -> None:
    """Refuse something that needs more bytes than are free."""
    free = psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"{what} would need about {needed / 2**30:,.1f} GiB of memory, but "
            f"{free / 2**30:,.1f} GiB is free. Choose a smaller size."
        )


def require_network_size(plan: Plan) -> None:
    """Refuse more agents than one coordinator serves."""
    if len(plan.names) > limits.MAX_PROCESSES:
        raise InputError(
            f"{len(plan.names):,} agents are over the limit of {limits.MAX_PROCESSES:,} "
            "processes. Use fewer, or `beliefmesh simulate`."
        )


def require_local_room(plan: Plan, links: int) -> None:
    """Refuse more agent processes, with `links` connections among them, than fit here."""
    agents = len(plan.names)
    needed = agents * _BYTES_PER_AGENT + links * _BYTES_PER_LINK
    require_memory(needed, f"{agents:,} agent processes with {links:,} links among them")
