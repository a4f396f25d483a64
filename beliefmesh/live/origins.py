"""The bytes of a growing file or of a stream, from any position that an agent has stored."""

import os
import select
import stat
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from beliefmesh import durable
from beliefmesh.live.follower import FORMAT
from protocol.errors import InputError

STANDARD_INPUT = Path("-")
CHUNK = 4 * 2**20
"""The most that is read at once, and so the longest line."""

_REWRITE_SECONDS = 3.0
_STREAM_CHUNK = 2**16


@dataclass(frozen=True)
class Position:
    """How far a source has been read."""

    offset: int = 0
    lines: int = 0
    head: bytes = b""
    """The start of the file, up to its first reading. Another start means another file."""
    last: bytes = b""
    """The bytes just before `offset`."""


class Found(NamedTuple):
    """The bytes at a position. They may end in the middle of a line."""

    position: Position
    data: bytes
    ended: bool = False


class GrowingFile:
    """Knows a file by its contents, since editors and log rotation both replace it."""

    replayable = True

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._descriptor = _open(path)
        self._differs_since: float | None = None

    def read(self, position: Position) -> Found:
        """What follows `position`; or, if the file has been rotated, the new file's start."""
        found = self._read(position)
        # The old file is drained first, as its writer may have added to it before the rotation.
        return self._read(position) if b"\n" not in found.data and self._reopen() else found

    def close(self) -> None:
        """Let go of the file."""
        os.close(self._descriptor)

    def _read(self, position: Position) -> Found:
        head = os.pread(self._descriptor, len(position.head), 0)
        if not position.head.startswith(head):
            position = Position()
        elif len(head) < len(position.head):
            return Found(position, b"")  # too short yet to tell which file it is
        known = len(position.last)
        data = os.pread(self._descriptor, known + CHUNK, position.offset - known)
        if data.startswith(position.last):
            self._differs_since = None
            return Found(position, data[known:])
        self._differs_since = self._differs_since or time.monotonic()
        if time.monotonic() - self._differs_since > _REWRITE_SECONDS:
            raise InputError(
                f"{self.name} starts as before, but differs above line {position.lines + 1}, so "
                "it is unclear which rows are new. Restore it and resume, or start a new run."
            )
        return Found(position, b"")

    def _reopen(self) -> bool:
        try:
            if os.path.samestat(self._path.stat(), os.fstat(self._descriptor)):
                return False
            fresh = _open(self._path)
        except (OSError, InputError):  # between a rotation's two steps
            return False
        self.close()
        self._descriptor = fresh
        return True


class _Spool(Struct):
    offset: int
    data: bytes


class Stream:
    """Standard input, a pipe or a device. What is read is stored until it has been absorbed."""

    replayable = False

    def __init__(self, path: Path, spool: Path) -> None:
        self._standard = path in (STANDARD_INPUT, Path("/dev/stdin"))
        self.name = "standard input" if self._standard else str(path)
        self._descriptor = os.dup(0) if self._standard else _open(path)
        self._waiting = select.poll()
        self._waiting.register(self._descriptor, select.POLLIN)
        self._path = spool
        self._spool = durable.unseal(spool, _Spool, FORMAT) or _Spool(0, b"")
        self._given = -1

    def read(self, position: Position) -> Found:
        """What follows `position`. Nothing before it can be asked for afterwards."""
        skipped = position.offset - self._spool.offset
        if not 0 <= skipped <= len(self._spool.data):
            raise InputError(
                f"What was stored of {self.name} in {self._path.parent} is incomplete. "
                "Restore that folder, or start a new run."
            )
        data, ended = self._spool.data[skipped:], False
        # Whole lines are offered once before more is read, so that a laggard stops where the
        # others did.
        wanted = b"\n" not in data or self._given == position.offset
        while wanted and len(data) < CHUNK and self._waiting.poll(0):
            try:
                fresh = os.read(self._descriptor, _STREAM_CHUNK)
            except OSError as error:
                raise InputError(f"Cannot read {self.name}: {error.strerror}.") from None
            if not fresh:
                ended = self._standard  # a named pipe may get another writer
                break
            data += fresh
        if len(data) > len(self._spool.data) - skipped:
            self._spool = _Spool(position.offset, data)
            durable.seal(self._path, self._spool, FORMAT)
        self._given = position.offset
        return Found(position, data, ended)

    def close(self) -> None:
        """Let go of the stream."""
        os.close(self._descriptor)


def is_stream(path: Path) -> bool:
    """Whether a source cannot be read twice. Refuses one that cannot be read at all."""
    if path in (STANDARD_INPUT, Path("/dev/stdin")):
        return True
    try:
        mode = path.stat().st_mode
    except OSError as error:
        raise InputError(f"Cannot follow {path}: {error.strerror}. Check the path.") from None
    if stat.S_ISDIR(mode):
        raise InputError(f"{path} is a folder. Give one file to follow.")
    return not stat.S_ISREG(mode)


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        raise InputError(f"Cannot follow {path}: {error.strerror}. Check the path.") from None
