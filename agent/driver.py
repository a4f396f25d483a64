"""Runs an agent's state machine on ZeroMQ sockets."""

import contextlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import zmq

from agent.data import AgentData
from agent.machine import AgentMachine, Identity
from protocol import limits, wire
from protocol import messages as m
from protocol.clock import Clock
from protocol.errors import InputError, RunError, WireError
from protocol.sockets import Context, Socket, open_socket

_TICK_MS = 100
# Plain integers: combining pyzmq's enums costs more than sending a message.
_NOW = int(zmq.DONTWAIT)
_MORE_NOW = int(zmq.DONTWAIT | zmq.SNDMORE)


@dataclass(frozen=True)
class Contact:
    """How an agent reaches the coordinator, and is reached by its peers."""

    coordinator: str
    listen: str
    patience: float


def serve(
    name: str, hypotheses: list[str], load: Callable[[], AgentData], contact: Contact
) -> m.Stop:
    """Take part in one run, and give its last message. `load` may take its time."""
    session = secrets.randbits(62)
    context = zmq.Context()
    try:
        ports = _Sockets(context, contact)
        farewell = m.Leave(name, session)
        try:
            with _heartbeat(context, contact, m.Alive(name, session)):
                data = load()
                me = Identity(name, hypotheses, session, os.getpid(), data.digest().hex())
                return _drive(AgentMachine(me, data, ports, contact.patience), ports)
        except BaseException as error:
            farewell.reason = str(error)[:2000] or type(error).__name__
            farewell.bad_input = isinstance(error, InputError)
            raise
        finally:
            ports.tell(farewell)
            ports.control.close(linger=500)
    finally:
        context.destroy()


def _drive(machine: AgentMachine, ports: "_Sockets") -> m.Stop:
    clock = Clock()
    while machine.stop is None:
        machine.tick(clock.now())
        mixer = machine.mixer
        if mixer is not None and mixer.mixing:
            # It blocks on the peers alone, which is faster than polling.
            mixer.mix()
        elif dict(ports.poller.poll(_TICK_MS)).get(ports.inbound) and (share := ports.receive()):
            machine.on_share(share)
        while machine.stop is None and ports.control.poll(0):
            try:
                machine.on_message(wire.decode_from_coordinator(ports.control.recv()), clock.now())
            except WireError as error:
                raise RunError(f"The coordinator broke the protocol: {error}") from None
    return machine.stop


class _Sockets:
    """The machine's ports: a DEALER to the coordinator, a DEALER from peers, a ROUTER to them."""

    def __init__(self, context: Context, contact: Contact) -> None:
        self._context, self._contact = context, contact
        self.control = _dial_coordinator(context, contact)
        self.inbound = open_socket(context, zmq.DEALER, limits.MAX_QUEUED_SHARES)
        self.inbound.rcvtimeo = _TICK_MS
        self.poller = zmq.Poller()
        self.poller.register(self.control, zmq.POLLIN)
        self._outbound: Socket | None = None

    def tell(self, message: m.AgentMessage) -> None:
        with contextlib.suppress(zmq.Again):
            self.control.send(wire.encode(message), _NOW)

    def listen(self, welcome: m.Welcome) -> str:
        self._size, self._receive = 8 * welcome.terms.width, self.inbound.recv
        self.inbound.maxmsgsize = self._size + 1024  # room for the handshake too
        self.inbound.bind(self._contact.listen)
        self.poller.register(self.inbound, zmq.POLLIN)
        return self._contact.listen

    def connect(self, addresses: list[str]) -> None:
        if self._outbound is not None:
            self._outbound.close()
        self._outbound = open_socket(self._context, zmq.ROUTER, limits.MAX_QUEUED_SHARES, 1024)
        self._send = self._outbound.send
        self._addresses = addresses
        self._routes = [b""] * len(addresses)

    def send(self, targets: list[int], share: bytes) -> None:
        send, routes = self._send, self._routes
        for target in targets:
            try:
                send(routes[target] or self._open_route(target), _MORE_NOW)
                send(share, _NOW)
            except zmq.Again:
                pass  # a full queue is a lost share, which the receiver reports

    def receive(self) -> m.Share | None:
        try:
            return wire.decode_share(self._receive(), self._size)
        except (zmq.Again, WireError):
            return None

    def _open_route(self, target: int) -> bytes:
        assert self._outbound is not None
        route = self._routes[target] = b"%d" % target
        self._outbound.setsockopt(zmq.CONNECT_ROUTING_ID, route)
        self._outbound.connect(self._addresses[target])
        return route


def _dial_coordinator(context: Context, contact: Contact) -> Socket:
    socket = open_socket(context, zmq.DEALER, limits.MAX_QUEUED_CONTROL)
    socket.connect(contact.coordinator)
    return socket


@contextlib.contextmanager
def _heartbeat(context: Context, contact: Contact, alive: m.Alive) -> Iterator[None]:
    """Beat from a thread, on a socket of its own, so that a busy agent is not taken for dead."""
    socket, data, done = _dial_coordinator(context, contact), wire.encode(alive), threading.Event()

    def beat() -> None:
        while not done.wait(limits.HEARTBEAT_SECONDS):
            with contextlib.suppress(zmq.Again):
                socket.send(data, _NOW)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        socket.close()
