"""ZeroMQ sockets with bounded queues, messages and shutdown."""

import resource
from typing import TypeAlias

import zmq

from protocol import limits
from protocol.errors import InputError

Context: TypeAlias = "zmq.Context[zmq.Socket[bytes]]"
Socket: TypeAlias = "zmq.Socket[bytes]"


def open_socket(
    context: Context, kind: int, queue: int, largest: int = limits.MAX_MESSAGE_BYTES
) -> Socket:
    """A socket that holds `queue` messages a connection, of `largest` bytes at most."""
    socket = context.socket(kind)
    socket.linger = 0
    socket.hwm = queue
    socket.maxmsgsize = largest
    socket.reconnect_ivl = 10
    socket.reconnect_ivl_max = 500
    if kind == zmq.ROUTER:
        socket.router_mandatory = True
    return socket


def reserve_descriptors(agents: int) -> None:
    """Raise this process's limit on open files to what a run needs, or refuse the run."""
    # Two connections per agent, in the coordinator and in an agent alike; twice that where the
    # system allows, for the moment when connections are being replaced.
    needed, wanted = 2 * agents + 64, 4 * agents + 256
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        if hard < needed:
            raise InputError(
                f"{agents} agents need {needed} open files per process, but the limit is {hard}. "
                f"Raise it (ulimit -n {needed}), or use fewer agents."
            )
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
