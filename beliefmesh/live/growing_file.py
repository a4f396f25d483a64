"""A followed file, through rotation, truncation, trimming and saving again."""

import contextlib
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from beliefmesh.live.log_file import LogFile
from beliefmesh.live.rotation import Relatives
from beliefmesh.live.source import Found, Notice, Position, Setup
from beliefmesh.live.trimming import find_overlap, is_trimmed_copy
from protocol.errors import InputError
from protocol.messages import GapCause, Trouble

_MOST_FILES = 32  # that are held open, and whose digests are kept
_QUIET_SECONDS = 0.3  # for which a file that is being rewritten is unlikely to stand still
_REWRITE_SECONDS = 3.0  # the longest that rewriting or replacing it may take
_BLIND_SECONDS = 1.0  # without a look for this long, a whole file may have come and gone
_HEAD_BYTES, _COMPARED_BYTES = 256, 2**16


@dataclass
class _Search:
    """The search for what follows a position that the file no longer holds."""

    began: float
    found: Found
    stamp: tuple[int, ...] = ()
    """The file as it was at the last try."""
    changed: float = 0.0
    next_try: float = 0.0


class GrowingFile:
    """Holds each file that takes the name open until it has been read, even if it is deleted."""

    replayable = True

    def __init__(self, path: Path, setup: Setup) -> None:
        self.name, self._path, self._setup = str(path), path, setup
        self.trouble: Trouble | None = None
        self._files = [LogFile(path)]
        self._unwatched: set[LogFile] = set()
        """The files that appeared while no one looked."""
        self._searches: dict[Position, _Search] = {}
        self._looked = self._seen = time.monotonic()
        self._origin = Position(
            modified=self._files[0].status.st_mtime_ns,
            passed=Relatives(path).digests(_MOST_FILES),
        )

    def attend(self, needed: Collection[Position]) -> None:
        self._look()
        self._searches = {at: search for at, search in self._searches.items() if at in needed}
        if len(self._files) > 1 and all(map(self._files[-1].holds, needed)):
            self._release(keep=1)
            self._unwatched.clear()

    def reaches(self, position: Position) -> bool:
        return True

    def read(self, position: Position) -> Found:
        self._look()
        current = self._files[-1]
        status, now = current.status, time.monotonic()
        if current.holds(position):
            self._searches.pop(position, None)
            found = Found(
                replace(position, modified=status.st_mtime_ns), current.read(position.offset)
            )
            # It may have been rewritten between the check and the read.
            return found if not found.data or current.holds(position) else Found(position)
        search = self._searches.setdefault(position, _Search(now, Found(position)))
        stamp = status.st_ino, status.st_size, status.st_mtime_ns
        if stamp != search.stamp:
            search.stamp, search.changed, search.next_try = stamp, now, now
        if now >= search.next_try:
            with contextlib.ExitStack() as opened:
                search.found = self._search(position, search, opened)
            search.next_try = now + 20 * (time.monotonic() - now)  # searching may be costly
        return search.found

    def close(self) -> None:
        self._release(keep=0)

    def _look(self) -> None:
        before, self._looked = self._looked, time.monotonic()
        try:
            replaced = not os.path.samestat(self._path.stat(), self._files[-1].status)
            if replaced and self._path.is_file():
                self._files.append(LogFile(self._path))
                if self._looked - before > _BLIND_SECONDS or len(self._files) > _MOST_FILES:
                    self._unwatched.add(self._files[-1])
                self._release(keep=_MOST_FILES)
        except OSError as error:  # for a moment, this is so between a rotation's two steps
            if not self.trouble and self._looked - self._seen > _REWRITE_SECONDS:
                self.trouble = "lost"
                message = f"{self.name} is lost ({error.strerror}). Waiting for it to come back."
                self._setup.notify(Notice("source lost", message))
            return
        if self.trouble:
            self._setup.notify(Notice("source back", f"{self.name} is back."))
        self._seen, self.trouble = self._looked, None

    def _release(self, keep: int) -> None:
        while len(self._files) > keep:
            self._unwatched.discard(self._files[0])
            self._files.pop(0).close()

    def _search(self, position: Position, search: _Search, opened: contextlib.ExitStack) -> Found:
        """The rest of the file that was being read, or else what comes after that."""
        relatives, current = Relatives(self._path), self._files[-1]
        if not position.head:
            position = position if position.modified else self._origin
            return self._top(self._next(position, relatives, None, None, opened), position)
        if named := relatives.holder(position):
            opened.callback(named.close)
        old = next((file for file in reversed(self._files) if file.holds(position)), named)
        text = self._setup.text(position, b"")
        rest = old.read(position.offset) if old else b""
        if text.whole(rest):
            return Found(position, rest)

        left = replace(position, modified=position.modified or (old or current).status.st_mtime_ns)
        left = _past(old, left) if old else left
        file = self._next(left, relatives, old, named, opened)
        top, now = self._top(file, left), time.monotonic()
        begun = top.data[: len(position.head)]
        if file is current and (
            not self._setup.text(top.position, top.data).whole(top.data)
            or (len(begun) < len(position.head) and position.head.startswith(begun))
        ):
            search.began = now  # it is too short yet to tell which file it is
            return Found(position)
        if top.position.start >= position.offset:
            return self._after_hole(left, rest, top)

        rotated = named is not None and relatives.is_rotated(named.path)
        found = self._after_trim(file, left, old)
        if found is None:
            if file is current and begun == position.head and not rotated:
                if now - search.began > _REWRITE_SECONDS:
                    raise InputError(
                        f"{self.name} starts as before, but differs above line "
                        f"{position.lines + 1}, so it is unclear which rows are new. "
                        "Restore it and resume, or start a new run."
                    )
                return Found(position)
            unsure = relatives.may_lack_next(named.path) if named else self._unwatched
            lost = old is None or old.damaged or unsure
            found = top._replace(gap="replaced" if lost else top.gap)
            found = Found(position, rest, complete=True) if rest else found
        elif not found.gap:
            return found
        # A file that is being rewritten may not have got to the last rows read yet.
        settled = now - search.changed >= _QUIET_SECONDS or now - search.began > _REWRITE_SECONDS
        return found if rotated or settled or file is not current else Found(position)

    def _next(
        self,
        position: Position,
        relatives: Relatives,
        old: LogFile | None,
        named: LogFile | None,
        opened: contextlib.ExitStack,
    ) -> LogFile:
        """The oldest file that has not been read, of those held open and those on disk."""
        *held, current = self._files
        done = {*position.passed, current.digest()}

        def unread(file: LogFile) -> bool:
            recent = file.status.st_mtime_ns >= position.modified
            return recent and file.digest() not in done and not _is_copy(file, old, position)

        files = [*filter(unread, held)]
        for file in relatives.since(position.modified, named.path if named else None):
            if unread(file):
                files.append(opened.enter_context(contextlib.closing(file)))
                break
            file.close()
        return min(files, key=lambda file: file.status.st_mtime_ns, default=current)

    def _top(self, file: LogFile, before: Position) -> Found:
        modified = file.status.st_mtime_ns
        start = file.start(self._setup.text(before, b"").unit)
        position = Position(
            start, encoding=before.encoding, start=start, modified=modified, passed=before.passed
        )
        data = file.read(start)
        if file is self._files[-1]:
            return Found(position, data)
        last = not file.read(start + len(data), 1)
        gap: GapCause | None = "replaced" if file.damaged else None
        return Found(position, data, last, gap=gap, otherwise=_past(file, before))

    def _after_hole(self, position: Position, rest: bytes, top: Found) -> Found:
        """The writer kept its place through a truncation, so its lines simply go on."""
        start = top.position.start
        head = self._setup.text(position, b"").whole(top.data)[:_HEAD_BYTES] or top.data
        position = replace(position, start=start, head=head, modified=top.position.modified)
        if start == position.offset + len(rest):
            return Found(position, rest + top.data)
        return Found(replace(position, offset=start, last=b""), top.data, gap="replaced")

    def _after_trim(self, file: LogFile, position: Position, old: LogFile | None) -> Found | None:
        """What follows the last rows read, if the file still has them."""
        overlap = find_overlap(file, position, self._setup.text(position, b""))
        if overlap is None or (
            old and old.status.st_nlink and not is_trimmed_copy(file, overlap, old, position)
        ):
            return None
        offset, known = overlap.offset, min(overlap.offset, len(position.last))
        position = replace(
            position,
            offset=offset,
            start=0,
            head=file.read(0, min(offset, len(position.head))),
            last=file.read(offset - known, known),
            modified=file.status.st_mtime_ns,
        )
        return Found(position, file.read(offset), gap=None if overlap.sure else "replaced")


def _is_copy(file: LogFile, old: LogFile | None, position: Position) -> bool:
    """Whether a file is the one that was being read, as that was at some time."""
    top = file.read(position.start, max(len(position.head), _COMPARED_BYTES))
    alike = bool(position.head) and top.startswith(position.head)
    return alike and (old is None or old.read(position.start, len(top)) == top)


def _past(file: LogFile, position: Position) -> Position:
    """The position from which a file will not be read again."""
    return replace(position, passed=(*position.passed, file.digest())[-_MOST_FILES:])
