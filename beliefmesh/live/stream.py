"""A source that cannot be read twice. What it gives is stored until it has been absorbed.

A new kind of stream needs only a `Connection`, and a line in `schemes.py`.
"""

import contextlib
import dataclasses
import re
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Protocol

import msgspec
from msgspec import Struct

from beliefmesh.live.follower import FORMAT
from beliefmesh.live.source import CHUNK, Found, Notice, Position, Setup
from beliefmesh.storage import durable
from protocol.errors import InputError
from protocol.full_disk import DiskFull, Patience
from protocol.messages import Trouble

_AT_ONCE = 2**16


class Connection(Protocol):
    """An open pipe, port or the like. Opening one raises OSError while it is away."""

    identity: int
    """The same number in a later run means that no byte has gone elsewhere meanwhile."""
    lossy: bool
    """Whether what is sent while it is closed is lost."""

    def receive(self, most: int) -> bytes:
        """What has come, without waiting. Raises EOFError at its end, OSError if it is lost."""

    def close(self) -> None:
        """Let go of it."""


class _Spool(Struct):
    offset: int = 0
    data: bytes = b""
    inode: int = 0
    """The connection's identity."""
    seam: int | None = None
    """Where another connection took over from one that stopped in the middle of a line."""
    breaks: int = 0


class Stream:
    """Reads a connection, and opens it again whenever it has been lost."""

    replayable = False

    def __init__(self, name: str, connect: Callable[[], Connection], setup: Setup) -> None:
        self.name, self._connect, self._setup = name, connect, setup
        self._stored = durable.unseal(setup.spool, _Spool, FORMAT) or _Spool()
        self._held = msgspec.structs.replace(self._stored)
        """What is stored, and what waits for room on the disk."""
        self._connection: Connection | None = connect()
        self._patience = Patience(self._tell_of_disk)
        self._position, self._ended, self._unstored = Position(), False, False
        # Judged at the first look, when a stored position tells the encoding.
        self._taken_over = bool(self._stored.data) and (
            self._connection.lossy or self._connection.identity != self._stored.inode
        )
        self._held.inode = self._connection.identity

    @property
    def trouble(self) -> Trouble | None:
        return "disk" if self._patience.waiting else None if self._connection else "lost"

    def attend(self, needed: Collection[Position]) -> None:
        if not needed:
            return
        held, self._position = self._held, min(needed, key=lambda position: position.offset)
        if 0 <= (absorbed := self._position.offset - held.offset) <= len(held.data):
            held.offset, held.data = self._position.offset, held.data[absorbed:]
        if self._taken_over and self._connection:
            self._taken_over = False
            self._break_off(self._connection.lossy)
        with _uninterrupted():
            self._receive()
            self._store()

    def reaches(self, position: Position) -> bool:
        return self._stored.offset <= position.offset

    def read(self, position: Position) -> Found:
        spool = self._stored
        skipped = position.offset - spool.offset
        if not 0 <= skipped <= len(spool.data):
            raise InputError(
                f"What was stored of {self.name} in {self._setup.spool.parent} is incomplete. "
                "Restore that folder, or start a new run."
            )
        ended, broken = self._ended and not self._unstored, spool.breaks > position.breaks
        data = spool.data[skipped : None if spool.seam is None else spool.seam - spool.offset]
        position = dataclasses.replace(position, breaks=spool.breaks)
        return Found(position, data, ended, ended, "interrupted" if broken else None)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _receive(self) -> None:
        if self._connection is None:
            try:
                self._connection = self._connect()
            except OSError:
                return
            self._held.inode = self._connection.identity
            self._setup.notify(Notice("source back", f"{self.name} is back."))
        # When the buffer is full, the writer has to wait.
        while not self._ended and (room := CHUNK - len(self._held.data)) > 0:
            try:
                fresh = self._connection.receive(min(room, _AT_ONCE))
            except EOFError:
                self._ended = True
            except OSError as error:
                self._lose(self._connection, error)
                return
            else:
                if not fresh:
                    return
                self._held.data += fresh
                self._unstored = True
            self._mend()

    def _lose(self, connection: Connection, error: OSError) -> None:
        self._connection = None
        connection.close()
        message = f"{self.name} is lost ({error.strerror or error}). Waiting for it to come back."
        self._setup.notify(Notice("source lost", message))
        self._break_off(connection.lossy)

    def _break_off(self, lossy: bool) -> None:
        """What comes next is from another connection."""
        held = self._held
        if lossy:
            self._drop_half_line(len(held.data))
        elif self._whole(held.data) != held.data:
            held.seam = held.offset + len(held.data)

    def _mend(self) -> None:
        """Keep half a line only if the next connection begins with too few cells for a line."""
        held = self._held
        if held.seam is None:
            return
        end = held.seam - held.offset
        new = held.data[end:]
        if self._whole(new) or len(new) >= _AT_ONCE or self._ended:
            text = self._setup.text(self._position, held.data)
            usual = text.decode(text.split(self._position.head))[-1:]
            first = text.decode(text.split(new)[:1])
            if not usual or not first or _separators(first[0]) >= _separators(usual[0]):
                self._drop_half_line(end)
                message = f"Passed over the half line at which {self.name} stopped."
                self._setup.notify(Notice("passed over", message))
            held.seam, self._unstored = None, True

    def _drop_half_line(self, end: int) -> None:
        held = self._held
        held.data = self._whole(held.data[:end]) + held.data[end:]
        held.breaks += 1
        held.seam, self._unstored = None, True

    def _whole(self, data: bytes) -> bytes:
        return self._setup.text(self._position, self._held.data).whole(data)

    def _store(self) -> None:
        if self._unstored and self._patience.attempt(
            lambda: durable.seal(self._setup.spool, self._held, FORMAT)
        ):
            self._stored, self._unstored = msgspec.structs.replace(self._held), False

    def _tell_of_disk(self, error: DiskFull | None) -> None:
        self._setup.notify(Notice.of_disk(error))


def _separators(line: str) -> int:
    return len(re.findall(r"[,;|\t] *| +", line.strip()))


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and the like, which would lose bytes that are read but not yet stored."""
    caught: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP] if main else []
    before = [signal.signal(number, lambda n, _: caught.append(n)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
        for late in caught:
            signal.raise_signal(late)
