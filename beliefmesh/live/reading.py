"""Reads a followed source from mark to mark, so that each row is given once."""

import io
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from agent.data import AgentData
from beliefmesh.experiment import AgentSpec, Experiment
from beliefmesh.live.follower import Arrival, Follower, spool_of, state_folder, state_path
from beliefmesh.live.origins import (
    CHUNK,
    STANDARD_INPUT,
    GrowingFile,
    Position,
    Stream,
    is_stream,
    whole_lines,
)
from beliefmesh.live.rows import SYMBOLS, Rows
from beliefmesh.tables import cells
from beliefmesh.tables.layout import Layout, is_filler
from beliefmesh.tables.sources import COMPRESSED, PARQUET, SPREADSHEETS
from protocol import limits
from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.messages import Welcome

_MOST_LINES_ABOVE_DATA = 20
_MOST_TORN_LINES = 3  # a stream may be joined in the middle of a line
_MOST_COMPLAINTS = 10  # at once
_LAST_BYTES = 256


@dataclass(frozen=True)
class Followed:
    """A source, and how to read it."""

    path: Path
    skip_rows: int
    decimal: str | None

    def follow(self, name: str, data: AgentData, welcome: Welcome) -> Follower:
        """The feed of an agent that reads this source itself."""
        state = state_path(state_folder(welcome.run), name)
        return Follower(state, data, Reader(self, [data], state), welcome.terms.memory)


class _Mark(Struct):
    position: Position = Position()
    layout: Layout | None = None
    rows: int = 0
    ended: bool = False


def followed_by(experiment: Experiment, agent: AgentSpec) -> Followed:
    """What an agent follows: its own observations, the table's, or else standard input."""

    def setting(key: str) -> object:
        own = getattr(agent, key)
        return getattr(experiment.table, key, None) if own is None else own

    given, skip_rows, decimal = map(setting, ("observations", "skip_rows", "decimal"))
    if given is not None and not isinstance(given, str | Path):
        raise InputError(f"--follow needs one file or '-' as {agent.name}'s observations.")
    path = STANDARD_INPUT if given in (None, "-") else experiment.resolve(str(given)).absolute()
    if path.suffix.lower() in (*COMPRESSED, *SPREADSHEETS, *PARQUET):
        raise InputError(f"{path} cannot be read as it grows. Follow a plain text file.")
    assert isinstance(skip_rows, int | None) and isinstance(decimal, str | None)
    return Followed(path, skip_rows or 0, decimal)


class Reader:
    """Reads one source for the agents that share it, parsing each line once."""

    interval: float | None = limits.FOLLOW_SECONDS

    def __init__(self, followed: Followed, agents: list[AgentData], state: Path) -> None:
        path = followed.path
        self._origin = Stream(path, spool_of(state)) if is_stream(path) else GrowingFile(path)
        self.replayable = self._origin.replayable
        self._followed, self._name = followed, self._origin.name
        self._rows = Rows(self._name, agents)
        self._ended, self._preamble = False, b""

    @staticmethod
    def order(mark: bytes) -> int:
        """Sorts marks from the earliest."""
        return _decode(mark).position.offset

    def reaches(self, mark: bytes) -> bool:
        """Whether what follows a mark can still be read."""
        return self._origin.earliest <= self.order(mark)

    def close(self) -> None:
        """Let go of the source."""
        self._origin.close()

    def after(self, mark: bytes) -> Arrival | None:
        """For an agent that reads its own source: what has arrived since `mark`."""
        return next(iter(self.arrivals(mark)), None)

    def arrivals(self, start: bytes) -> list[Arrival]:
        """Each agent's part of the whole lines since a mark; none if there is nothing new."""
        if self._ended:
            return []
        before = _decode(start)
        found = self._origin.read(before.position)
        whole = found.data if found.ended else whole_lines(found.data)
        if len(found.data) >= CHUNK and not whole:
            raise InputError(f"{self._name} has a line of over {CHUNK:,} bytes. End each row.")
        if whole in (b"", self._preamble) and not found.ended:
            return []
        at, self._rows.complaints = found.position, []
        # The cut between two reads may fall inside a Windows line ending.
        lines = _lines(whole.removeprefix(b"\n") if at.last.endswith(b"\r") else whole)
        if before.layout and at.offset:
            above, rows = _lines(at.head)[: before.layout.skip], before.rows
            layout, parts = self._rows.parse(before.layout, above, lines, at.lines + 1)
        elif opened := self._open(lines, found.ended):
            (layout, parts), rows = opened, 0
            filled = (n for n in range(layout.skip, len(lines)) if not is_filler(lines[n]))
            at = Position(head=b"".join(whole.splitlines(True)[: next(filled, layout.skip) + 1]))
            if before.layout:
                _say([f"{self._name} is a new file. Going on from its top."])
        else:
            self._preamble = whole
            return []
        _say(self._rows.complaints)

        last = (at.last + whole[-_LAST_BYTES:])[-_LAST_BYTES:]
        at = Position(at.offset + len(whole), at.lines + len(lines), at.head, last)
        end = msgspec.json.encode(_Mark(at, layout, rows + len(parts[0]), found.ended))
        self._ended, self._preamble, arrivals = found.ended, b"", []
        for part, coding in zip(parts, self._rows.codings, strict=True):
            readings = part[max(0, self._followed.skip_rows - rows) :].astype("<f8")
            readings = readings[~np.isnan(readings)] if coding is SYMBOLS else readings
            arrivals.append(Arrival(start, end, readings.tobytes(), found.ended))
        return arrivals

    def _open(self, lines: list[str], ended: bool) -> tuple[Layout, list[Floats]] | None:
        """Find the layout, once there is a reading to show it. Titles and units may come first."""
        patient = len(lines) <= _MOST_LINES_ABOVE_DATA and not ended
        nothing = InputError(f"{self._name} ended without a reading. Check what feeds it.")
        if ended and all(map(is_filler, lines)):
            raise nothing
        try:
            layout = self._rows.layout_of(lines, self._followed.decimal)
        except InputError:
            if patient and sum(map(_has_numbers, lines)) <= _MOST_TORN_LINES:
                return None
            raise
        above = lines[: layout.skip]
        layout, parts = self._rows.parse(layout, above, lines[layout.skip :], layout.skip + 1)
        blank = all(np.isnan(part).all() for part in parts)
        if blank and ended:
            raise nothing
        return None if blank and patient else (layout, parts)


def _decode(mark: bytes) -> _Mark:
    return msgspec.json.decode(mark, type=_Mark) if mark else _Mark()


def _lines(data: bytes) -> list[str]:
    return [*io.StringIO(data.decode(errors="replace").replace("\ufeff", ""), newline=None)]


def _has_numbers(line: str) -> bool:
    """Whether a line looks like readings, as opposed to a title, a header or units."""
    words = [word for word in re.split(r"[,;|\s]", line) if word]
    return 2 * sum(map(cells.is_number, words)) > len(words)


def _say(complaints: list[str]) -> None:
    unsaid = len(complaints) - _MOST_COMPLAINTS
    for text in complaints[:_MOST_COMPLAINTS] + [f"And {unsaid:,} more."] * (unsaid > 0):
        print(text, file=sys.stderr, flush=True)
