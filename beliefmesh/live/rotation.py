"""Finds the files that rotation has made of a followed one, such as today.csv.2.gz."""

import contextlib
import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from beliefmesh.live.log_file import LogFile
from beliefmesh.live.source import Position
from beliefmesh.tables.sources import COMPRESSED


class Relatives:
    """The files beside a followed one whose names begin like its own, as they are now."""

    def __init__(self, followed: Path) -> None:
        self._followed = followed
        self._times: dict[Path, int] = {}
        for path in followed.parent.glob(f"{glob.escape(followed.stem)}*"):
            with contextlib.suppress(OSError):
                if path != followed and path.is_file():
                    self._times[path] = path.stat().st_mtime_ns
        self._names = {_plain(path) for path in self._times}
        # A compressed file beside its original may be half written. Among files of the same time,
        # the highest number is the oldest.
        self._paths = sorted(
            (p for p in self._times if _plain(p) == p or _plain(p) not in self._times),
            key=lambda path: (self._times[path], -(self._number(path) or 0), path),
        )

    def holder(self, position: Position) -> LogFile | None:
        """The one that was read up to a position. The caller closes it."""
        for file in _opened(reversed(self._paths)):
            if file.holds(position):
                return file
            file.close()
        return None

    def digests(self, most: int) -> tuple[bytes, ...]:
        """Those of the latest ones."""
        digests = []
        for file in _opened(self._paths[-most:]):
            with contextlib.closing(file):
                digests.append(file.digest())
        return tuple(digests)

    def since(self, time: int, old: Path | None) -> Iterator[LogFile]:
        """The rotated files from a time on, oldest first. The caller closes them.

        A name like pump-2.csv may be another sensor's, so it counts only if `old` has its form.
        """
        form = _form(old) if old and self.is_rotated(old) else None
        suffixed = re.compile(re.escape(self._followed.name) + r"[-._]\d[-._\dT]*")
        return _opened(
            path
            for path in self._paths
            if self._times[path] >= time
            and (_form(path) == form or suffixed.fullmatch(_plain(path).name))
        )

    def is_rotated(self, path: Path) -> bool:
        """Whether a name has a number or a date, unlike an editor's backup."""
        return bool(re.search(r"\d", _plain(path).name.replace(self._followed.stem, "", 1)))

    def may_lack_next(self, old: Path) -> bool:
        """Whether the names suggest that the file after `old` is gone, or cannot be told."""
        if number := self._number(old):
            return number > 1 and Path(f"{self._followed}.{number - 1}") not in self._names
        newer = (p for p in self._paths if p != old and self._times[p] >= self._times[old])
        return not self.is_rotated(old) and any(path.suffix == old.suffix for path in newer)

    def _number(self, path: Path) -> int | None:
        """The N of today.csv.N."""
        numbered = re.fullmatch(re.escape(self._followed.name) + r"\.(\d{1,3})", _plain(path).name)
        return int(numbered[1]) if numbered else None


def _opened(paths: Iterable[Path]) -> Iterator[LogFile]:
    for path in paths:
        try:
            file = LogFile(path)
        except OSError:
            continue
        yield file


def _plain(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def _form(path: Path) -> str:
    return re.sub(r"\d+", "0", _plain(path).name)
