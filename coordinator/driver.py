"""The coordinator's one ZeroMQ socket."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Self, TypeAlias

import zmq

from coordinator.farewell import Farewell
from coordinator.machine import CoordinatorMachine
from protocol import keys, limits, wire
from protocol import messages as m
from protocol.errors import WireError
from protocol.sockets import MORE_NOW, NOW, bind, open_socket

_MESSAGES_PER_TICK = 4096
_LIVES_PER_AGENT = 8
_MOST_COMPLAINTS = 100
_Machine: TypeAlias = CoordinatorMachine | Farewell


class Switchboard:
    """A ROUTER that exchanges control messages with agents. Shares pass through it only sealed."""

    def __init__(self, endpoint: str, key: keys.CoordinatorKey | None) -> None:
        self._context = zmq.Context()
        self._socket = open_socket(self._context, zmq.ROUTER, limits.MAX_QUEUED_CONTROL)
        self._names = {public: name for name, public in key.agents.items()} if key else None
        self._gate = key and keys.Gate(self._context, self._socket, key.pair, key.agents.values())
        self.pair = key.pair if key else None
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._routes: dict[str, OrderedDict[int, bytes]] = {}
        self._encoded: tuple[object, bytes] = None, b""
        self._complaints: set[str] = set()
        try:
            self.endpoint = bind(self._socket, endpoint)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._gate:
            self._gate.close()
        self._context.destroy(linger=200)

    def admit(self, agents: dict[str, str]) -> None:
        """From now on, hear only these agents, given with their keys."""
        assert self._gate
        self._names = {public: name for name, public in agents.items()}
        self._gate.allowed = frozenset(agents.values())
        self._routes = {name: own for name, own in self._routes.items() if name in agents}

    def wake_on(self, descriptor: int) -> None:
        """Make `serve` return as soon as this descriptor is readable."""
        self._poller.register(descriptor, zmq.POLLIN)

    def serve(self, machine: _Machine, now: Callable[[], float], wait: float = 0.1) -> None:
        """Wait a moment for messages, give the machine those that came, then let it tick."""
        self._poller.poll(int(1000 * wait))
        for _ in range(_MESSAGES_PER_TICK):
            try:
                route, frame, *surplus = self._socket.recv_multipart(NOW, copy=False)
            except zmq.Again:
                break
            sender = self._names.get(str(frame.get(keys.SENDER))) if self._names else None
            if self._names and sender is None:
                reason = "its key has been revoked, or its site removed."
                self._turn_away(machine, route.bytes, "an agent", reason)
                continue
            try:
                if surplus:
                    raise WireError("a message has one frame")
                message = wire.decode_from_agent(frame.bytes)
            except WireError as error:
                reason = f"it broke the protocol, or speaks another version: {error!r}."
                self._turn_away(machine, route.bytes, sender or "an agent", reason)
                continue
            if sender not in (None, message.agent):
                reason = f"it calls itself {message.agent}, but its key is that of {sender}."
                self._turn_away(machine, route.bytes, str(sender), reason)
                continue
            if not isinstance(message, m.Alive):  # heartbeats come on a connection of their own
                self._keep_route(message, route.bytes)
            machine.on_message(message, now())
        while self._gate and self._gate.turned_away:
            self._complain(machine, f"Refused the unknown key {self._gate.turned_away.popleft()}")
        machine.tick(now())

    def send(self, to: m.FromAgent, message: m.CoordinatorMessage) -> None:
        """Send to one life of an agent, if it is connected and has room."""
        if route := self._routes.get(to.agent, OrderedDict()).get(to.session):
            self._send(route, message)

    def _send(self, route: bytes, message: m.CoordinatorMessage) -> None:
        if message is not self._encoded[0]:  # most go to every member
            self._encoded = message, wire.encode(message)
        data = self._encoded[1]
        with contextlib.suppress(zmq.ZMQError):
            self._socket.send(route, MORE_NOW)
            self._socket.send(data, NOW)

    def _keep_route(self, message: m.FromAgent, route: bytes) -> None:
        routes = self._routes.setdefault(message.agent, OrderedDict())
        routes[message.session] = route
        routes.move_to_end(message.session)
        if len(routes) > _LIVES_PER_AGENT:
            routes.popitem(last=False)

    def _turn_away(self, machine: _Machine, route: bytes, who: str, reason: str) -> None:
        self._send(route, m.Refused(reason))
        self._complain(machine, f"Refused {who}: {reason}")

    def _complain(self, machine: _Machine, message: str) -> None:
        """Log each complaint once, and not without end, so that no one can fill the disk."""
        if message not in self._complaints and len(self._complaints) < _MOST_COMPLAINTS:
            self._complaints.add(message)
            machine.event("refused", message=message)
