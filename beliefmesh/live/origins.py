"""The bytes of a growing file or of a stream, from any position that an agent has stored."""

import contextlib
import glob
import os
import re
import select
import signal
import stat
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from beliefmesh import durable
from beliefmesh.live.follower import FORMAT
from protocol.errors import InputError

STANDARD_INPUT = Path("-")
CHUNK = 4 * 2**20
"""The most that is read at once, and so the longest line."""

_STANDARD_NAMES = STANDARD_INPUT, Path("/dev/stdin")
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

    replayable, earliest = True, 0

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._descriptor = _open(path)
        self._differs_since: float | None = None

    def read(self, position: Position) -> Found:
        """What follows `position`; or, if the file has been rotated, the new file's start."""
        found = self._read(position)
        if not whole_lines(found.data) and self._reopen():
            found = self._read(position)
        # The old file comes first, as its writer may have added to it until the last moment.
        rotated = found.position != position and whole_lines(found.data)
        return (rotated and self._rest_of_old_file(position)) or found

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

    def _rest_of_old_file(self, position: Position) -> Found | None:
        """Look for it under the names that rotation gives, such as today.csv.1 or today-3.csv."""
        for path in self._path.parent.glob(f"{glob.escape(self._path.stem)}*"):
            with contextlib.suppress(OSError, InputError):
                if path.is_file():
                    with contextlib.closing(GrowingFile(path)) as old:
                        found = old._read(position)
                    if found.position == position and whole_lines(found.data):
                        return found
        return None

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
    offset: int = 0
    data: bytes = b""
    inode: int = 0
    seam: int | None = None
    """Where another stream took over from one that may have stopped in the middle of a line."""


class Stream:
    """Standard input, a pipe or a device. What is read is stored until it has been absorbed."""

    replayable = False

    def __init__(self, path: Path, spool: Path) -> None:
        self._standard = path in _STANDARD_NAMES
        self.name = "standard input" if self._standard else str(path)
        self._descriptor = os.dup(0) if self._standard else _open(path)
        self._waiting = select.poll()
        self._waiting.register(self._descriptor, select.POLLIN)
        self._path, self._given = spool, -1
        self._spool = kept = durable.unseal(spool, _Spool, FORMAT) or _Spool()
        inode = os.fstat(self._descriptor).st_ino
        if kept.inode != inode and whole_lines(kept.data) != kept.data:
            kept.seam = kept.offset + len(kept.data)
        kept.inode = inode

    @property
    def earliest(self) -> int:
        """The first offset that can be read."""
        return self._spool.offset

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
        wanted = not whole_lines(data) or self._given == position.offset
        self._given = position.offset
        if wanted and self._waiting.poll(0):
            with _uninterrupted():
                fresh, ended = self._drain(CHUNK - len(data))
                if fresh:
                    spool = msgspec.structs.replace(self._spool, offset=position.offset)
                    spool.data = data + fresh
                    self._mend(spool, position)
                    durable.seal(self._path, spool, FORMAT)
                    self._spool, data = spool, spool.data
        # A line that was cut off with its stream is no reading, even at the very end.
        return Found(position, whole_lines(data) if self._spool.seam else data, ended)

    def close(self) -> None:
        """Let go of the stream."""
        os.close(self._descriptor)

    def _drain(self, most: int) -> tuple[bytes, bool]:
        data = b""
        while len(data) < most and self._waiting.poll(0):
            try:
                fresh = os.read(self._descriptor, _STREAM_CHUNK)
            except OSError as error:
                raise InputError(f"Cannot read {self.name}: {error.strerror}.") from None
            if not fresh:
                return data, self._standard  # a named pipe may get another writer
            data += fresh
        return data, False

    def _mend(self, spool: _Spool, position: Position) -> None:
        """Keep half a line only if the next stream begins with too few cells to be a whole one."""
        if spool.seam is None:
            return
        old, new = spool.data[: spool.seam - spool.offset], spool.data[spool.seam - spool.offset :]
        if whole_lines(new) or len(new) >= _STREAM_CHUNK:
            spool.seam, usual = None, position.head.rstrip().splitlines()[-1:]
            if not usual or _gaps(new.splitlines()[0]) >= _gaps(usual[0]):
                spool.data = whole_lines(old) + new
                print(f"Passed over the half line at which {self.name} stopped.", file=sys.stderr)


def whole_lines(data: bytes) -> bytes:
    """The data up to the last line's end."""
    return data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]


def _gaps(line: bytes) -> int:
    return len(re.findall(rb"[,;|\t] *| +", line.strip()))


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


def is_stream(path: Path) -> bool:
    """Whether a source cannot be read twice. Refuses one that cannot be read at all."""
    if path in _STANDARD_NAMES:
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
