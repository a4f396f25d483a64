"""Reads a followed source from mark to mark, so that each row is given once."""

import io
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from agent.data import AgentData
from beliefmesh.experiment import AgentSpec, Experiment, TableSpec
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
from beliefmesh.live.rows import SYMBOLS, Rows, Shape
from beliefmesh.tables.layout import Layout
from beliefmesh.tables.sources import COMPRESSED, PARQUET, SPREADSHEETS
from protocol import limits
from protocol.errors import InputError
from protocol.messages import Welcome

_MOST_COMPLAINTS = 10  # at once
_LAST_BYTES = 256
_NOT_FOR_READING = {
    "evidence",
    "observations",
    "label",
    "columns",
    "ignore",
    "model",
    "independent",
}


@dataclass(frozen=True)
class Followed:
    """A source, and how to read it."""

    path: Path
    table: TableSpec
    """The options for tables that apply to it."""

    def __hash__(self) -> int:
        return hash(self.path)

    def follow(self, name: str, data: AgentData, welcome: Welcome) -> Follower:
        """The feed of an agent that reads this source itself."""
        state = state_path(state_folder(welcome.run), name)
        return Follower(state, data, Reader(self, [data], state), welcome.terms.memory)


class _Mark(Struct):
    position: Position = Position()
    layout: Layout | None = None
    rows: int = 0
    ended: bool = False
    shape: Shape | None = None


def followed_by(experiment: Experiment, agent: AgentSpec) -> Followed:
    """What an agent follows: its own observations, the table's, or else standard input."""

    def setting(key: str) -> Any:
        own = getattr(agent, key)
        return getattr(experiment.table, key, None) if own is None else own

    given = setting("observations")
    if given is not None and not isinstance(given, str | Path):
        raise InputError(f"--follow needs one file or '-' as {agent.name}'s observations.")
    path = STANDARD_INPUT if given in (None, "-") else experiment.resolve(str(given)).absolute()
    if path.suffix.lower() in (*COMPRESSED, *SPREADSHEETS, *PARQUET):
        raise InputError(f"{path} cannot be read as it grows. Follow a plain text file.")
    keys = {key.name for key in fields(TableSpec)} - _NOT_FOR_READING
    return Followed(path, TableSpec(**{key: setting(key) for key in keys}))


class Reader:
    """Reads one source for the agents that share it, parsing each line once."""

    interval: float | None = limits.FOLLOW_SECONDS

    def __init__(self, followed: Followed, agents: list[AgentData], state: Path) -> None:
        path = followed.path
        self._origin = Stream(path, spool_of(state)) if is_stream(path) else GrowingFile(path)
        self.replayable = self._origin.replayable
        self._followed, self._name = followed, self._origin.name
        self._rows = Rows(self._name, agents, followed.table)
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
        fresh = not (before.layout and at.offset)
        layout = before.layout
        shape = Shape(layout, _lines(at.head)[: layout.skip]) if layout else None
        taken = self._rows.take(before.shape or shape, lines, at.lines + 1, fresh, found.ended)
        if taken is None:
            self._preamble = whole
            return []
        shape, parts, head = taken
        rows = 0 if fresh else before.rows
        if fresh:
            at = Position(head=b"".join(whole.splitlines(True)[:head]))
            if before.layout:
                _say([f"{self._name} is a new file. Going on from its top."])
        _say(self._rows.complaints)

        last = (at.last + whole[-_LAST_BYTES:])[-_LAST_BYTES:]
        at = Position(at.offset + len(whole), at.lines + len(lines), at.head, last)
        end = msgspec.json.encode(_Mark(at, shape.layout, rows + len(parts[0]), found.ended, shape))
        self._ended, self._preamble, arrivals = found.ended, b"", []
        for part, coding in zip(parts, self._rows.codings, strict=True):
            readings = part[max(0, (self._followed.table.skip_rows or 0) - rows) :].astype("<f8")
            readings = readings[~np.isnan(readings)] if coding is SYMBOLS else readings
            arrivals.append(Arrival(start, end, readings.tobytes(), found.ended))
        return arrivals


def _decode(mark: bytes) -> _Mark:
    return msgspec.json.decode(mark, type=_Mark) if mark else _Mark()


def _lines(data: bytes) -> list[str]:
    return [*io.StringIO(data.decode(errors="replace").replace("\ufeff", ""), newline=None)]


def _say(complaints: list[str]) -> None:
    unsaid = len(complaints) - _MOST_COMPLAINTS
    for text in complaints[:_MOST_COMPLAINTS] + [f"And {unsaid:,} more."] * (unsaid > 0):
        print(text, file=sys.stderr, flush=True)
