"""The coordinator's one ZeroMQ socket."""

import contextlib
from collections.abc import Iterator
from typing import Self

import zmq

from protocol import limits, wire
from protocol import messages as m
from protocol.errors import WireError
from protocol.sockets import open_socket

_TICK_MS = 100
_NOW = int(zmq.DONTWAIT)
_MORE_NOW = int(zmq.DONTWAIT | zmq.SNDMORE)


class Switchboard:
    """A ROUTER that exchanges control messages with agents. No share passes through it."""

    def __init__(self, address: str) -> None:
        self._context = zmq.Context()
        self._socket = open_socket(self._context, zmq.ROUTER, limits.MAX_QUEUED_CONTROL)
        self._socket.bind(address)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._routes: dict[int, bytes] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._context.destroy(linger=200)

    def wake_on(self, descriptor: int) -> None:
        """Make `receive` return as soon as this descriptor is readable."""
        self._poller.register(descriptor, zmq.POLLIN)

    def receive(self) -> Iterator[m.AgentMessage]:
        """Wait a moment for messages, and give those that have come."""
        self._poller.poll(_TICK_MS)
        for _ in range(4096):
            try:
                route, data = self._socket.recv_multipart(_NOW)
                message = wire.decode_from_agent(data)
            except zmq.Again:
                return
            except WireError:
                continue
            if not isinstance(message, m.Alive):  # heartbeats come on a connection of their own
                self._routes[message.session] = route
            yield message

    def send(self, session: int, message: m.CoordinatorMessage) -> None:
        """Send to one life of an agent, if it is connected and has room."""
        with contextlib.suppress(zmq.ZMQError, KeyError):
            self._socket.send(self._routes[session], _MORE_NOW)
            self._socket.send(wire.encode(message), _NOW)
