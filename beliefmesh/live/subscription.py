"""Readings from an MQTT topic, at QoS 1. A message is acknowledged once it is on the disk.

The broker keeps this client's session, so what is published while it is away arrives later. What
arrives twice is known by its time and its sensor.
"""

import hashlib
import secrets
import threading
from collections import deque
from collections.abc import Collection
from dataclasses import replace

from msgspec import Struct, structs
from paho.mqtt.client import MQTTMessage

from beliefmesh.live.follower import FORMAT
from beliefmesh.live.payloads import HEADER, Payloads, as_lines
from beliefmesh.live.source import CHUNK, Found, Notice, Position, Setup, Source
from beliefmesh.storage import durable
from beliefmesh.system.broker import Broker, Link
from protocol.errors import InputError
from protocol.full_disk import Patience
from protocol.messages import Trouble

_MOST_WAITING = 10_000  # messages; a broker sends far fewer before it wants an acknowledgement
_LARGEST_MESSAGE = CHUNK // 16
_REMEMBERED = 4096  # readings, which is more than a broker or a publisher ever repeats
_DIGEST = 8


class _Spool(Struct):
    identity: str
    offset: int = 0
    data: bytes = HEADER.encode()
    seen: bytes = b""
    """Digests of the latest readings that had a time."""
    breaks: int = 0


class Subscription:
    """A source whose bytes are the lines of a long table."""

    replayable = False

    def __init__(self, broker: Broker, setup: Setup) -> None:
        self.name, self._setup = str(broker), setup
        self._payloads = Payloads(setup.columns)
        stored = durable.unseal(setup.spool, _Spool, FORMAT)
        self._known = stored is not None
        """Whether the broker should have a session for it."""
        self._spool = stored or _Spool(f"beliefmesh{secrets.token_hex(6)}")
        durable.seal(setup.spool, self._spool, FORMAT)
        self._waiting: deque[MQTTMessage] = deque()
        self._notices: deque[Notice] = deque(maxlen=100)
        self._lost, self._refused = threading.Event(), False
        self._patience = Patience(lambda error: setup.notify(Notice.of_disk(error)))
        self._client = client = broker.client(self._spool.identity)
        client.manual_ack_set(True)
        client.on_message = lambda _, __, message: self._on_message(message)
        client.on_subscribe = lambda _, __, ___, codes, ____: self._on_answer(codes[0].is_failure)
        self._link = Link(broker, client, lambda kept: self._on_connect(broker, kept), self._tell)

    @property
    def trouble(self) -> Trouble | None:
        return "disk" if self._patience.waiting else "lost" if self._link.trouble else None

    def attend(self, needed: Collection[Position]) -> None:
        while self._notices:
            self._setup.notify(self._notices.popleft())
        if self._refused:
            raise InputError(f"The broker refuses a subscription to {self.name}. Check its rules.")
        if not needed or not (self._waiting or self._lost.is_set()):
            return
        spool, lost = self._spool, self._lost.is_set()
        first = max(spool.offset, min(position.offset for position in needed))
        data, taken = bytearray(spool.data[first - spool.offset :]), []
        places = range(0, len(spool.seen), _DIGEST)
        seen = dict.fromkeys(spool.seen[place : place + _DIGEST] for place in places)
        for message in self._waiting.copy():
            if len(data) >= CHUNK // 2:  # the rest wait, unacknowledged
                break
            data += self._lines(message, seen)
            taken.append(message)
        spool = structs.replace(
            spool, offset=first, data=bytes(data), seen=b"".join([*seen][-_REMEMBERED:]),
            breaks=spool.breaks + lost,
        )  # fmt: skip
        if (taken or lost) and self._patience.attempt(
            lambda: durable.seal(self._setup.spool, spool, FORMAT)
        ):
            self._spool = spool
            if lost:
                self._lost.clear()
            for message in taken:
                self._waiting.popleft()
                self._client.ack(message.mid, message.qos)

    def reaches(self, position: Position) -> bool:
        return self._spool.offset <= position.offset

    def read(self, position: Position) -> Found:
        spool = self._spool
        if not 0 <= position.offset - spool.offset <= len(spool.data):
            raise InputError(
                f"What was stored of {self.name} in {self._setup.spool.parent} is incomplete. "
                "Restore that folder, or start a new run."
            )
        data, broken = spool.data[position.offset - spool.offset :], spool.breaks > position.breaks
        return Found(
            replace(position, breaks=spool.breaks), data, gap="interrupted" if broken else None
        )

    def close(self) -> None:
        self._link.close()

    def _lines(self, message: MQTTMessage, seen: dict[bytes, None]) -> bytes:
        try:
            if len(message.payload) > _LARGEST_MESSAGE:
                raise ValueError(f"it has over {_LARGEST_MESSAGE:,} bytes")
            readings = [*self._payloads.readings(message.topic, bytes(message.payload))]
        except (ValueError, RecursionError) as error:
            said = f"Passed over a message on {self.name}: {error!s:.100}."
            self._setup.notify(Notice("passed over", said, private=True))
            return b""
        fresh = []
        for reading in readings:
            digest = hashlib.blake2b(repr(reading).encode(), digest_size=_DIGEST).digest()
            # A retained value without a time may be of any age.
            if digest not in seen if reading[0] else not message.retain:
                fresh.append(reading)
                if reading[0]:
                    seen[digest] = None
        return as_lines(fresh)

    # The client's thread calls the rest.

    def _on_connect(self, broker: Broker, session_kept: bool) -> None:
        if self._known and not session_kept:
            self._lost.set()
        self._known = True
        self._client.subscribe(broker.topic, qos=1)

    def _on_answer(self, refused: bool) -> None:
        self._refused = refused
        self._notices.append(Notice("subscribed", f"Subscribed to {self.name}."))

    def _on_message(self, message: MQTTMessage) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(message)
        else:
            self._lost.set()
            self._client.ack(message.mid, message.qos)

    def _tell(self, trouble: str | None) -> None:
        back = Notice("source back", f"{self.name} is back.")
        self._notices.append(Notice("source lost", trouble) if trouble else back)


def open_address(address: str, setup: Setup) -> Source:
    """The subscription that `mqtt://HOST/TOPIC` means."""
    if not setup.columns:
        raise InputError("MQTT feeds tables. Give this agent its evidence as readings.")
    return Subscription(Broker.at(address), setup)
