"""ZeroMQ sockets with bounded queues, messages and shutdown."""

from typing import TypeAlias

import zmq

from protocol import limits
from protocol.errors import InputError

Context: TypeAlias = "zmq.Context[zmq.Socket[bytes]]"
Socket: TypeAlias = "zmq.Socket[bytes]"

# Plain integers: combining pyzmq's enums costs more than sending a message.
NOW = int(zmq.DONTWAIT)
MORE_NOW = int(zmq.DONTWAIT | zmq.SNDMORE)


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
    # After a cut, TCP's own back-off would take minutes to notice that the link has healed.
    socket.connect_timeout = 3000
    socket.tcp_maxrt = 10_000
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = 15
    socket.backlog = 2 * limits.MAX_PROCESSES
    if kind == zmq.ROUTER:
        socket.router_mandatory = True
    return socket


def bind(socket: Socket, endpoint: str) -> str:
    """Listen at an endpoint, and give it with the port that was chosen."""
    socket.ipv6 = "[" in endpoint
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        reason = zmq.strerror(error.errno or 0)
        raise InputError(
            f"Cannot listen on {endpoint.removeprefix('tcp://')}: {reason}. "
            "Choose a free port, and an address of this machine."
        ) from None
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)


def connect(socket: Socket, endpoint: str) -> None:
    """Start to connect to an endpoint, whether or not anyone listens there yet."""
    socket.ipv6 = "[" in endpoint
    socket.connect(endpoint)


def reserve_descriptors(agents: int) -> None:
    """Raise this process's limit on open files to what a run needs, or refuse the run."""
    import resource  # which Windows lacks, and `simulate` does without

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
