"""Turns the new lines of a followed source into readings, with the one table reader."""

import dataclasses
import io
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from agent.data import AgentData
from agent.panel import Coding, Panel
from beliefmesh.experiment import AgentSpec, Experiment
from beliefmesh.live.follower import Arrival, Follower, spool_of, state_folder, state_path
from beliefmesh.live.origins import (
    CHUNK,
    STANDARD_INPUT,
    Found,
    GrowingFile,
    Position,
    Stream,
    is_stream,
)
from beliefmesh.tables import cells
from beliefmesh.tables.layout import HEAD_LINES, Hints, Layout, find_layout, positional_names
from beliefmesh.tables.reader import Table, parse_rows
from beliefmesh.tables.readings import column_readings, conform
from beliefmesh.tables.sources import COMPRESSED, PARQUET, SPREADSHEETS
from protocol import limits
from protocol.arrays import Floats
from protocol.errors import InputError, listing
from protocol.messages import Welcome

_MOST_LINES_ABOVE_DATA = 20
_MOST_BAD_LINES = 100  # in one chunk
_LAST_BYTES = 256
_BOM = "\ufeff".encode()
_SYMBOLS = Coding(dict.fromkeys(positional_names(1)), positional_names(1))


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
        self._followed, self._agents, self._name = followed, agents, self._origin.name
        self._codings = [a.model.coding if isinstance(a.model, Panel) else _SYMBOLS for a in agents]
        self._ended, self._preamble = False, b""
        self._complaints: list[str] = []

    @staticmethod
    def order(mark: bytes) -> int:
        """Sorts marks from the earliest."""
        return _decode(mark).position.offset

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
        whole = found.data if found.ended else found.data[: found.data.rfind(b"\n") + 1]
        if len(found.data) >= CHUNK and not whole:
            raise InputError(f"{self._name} has a line of over {CHUNK:,} bytes. End each row.")
        if whole in (b"", self._preamble) and not found.ended:
            return []
        lines, self._complaints = io.BytesIO(whole).readlines(), []
        if before.layout and found.position.offset:
            mark = _Mark(found.position, self._with_decimal(before.layout, whole), before.rows)
            parts = self._parse(mark, lines, found.position.lines + 1)
        elif opened := self._open(found, lines):
            mark, parts = opened
            if before.layout:
                self._complaints.insert(0, f"{self._name} is a new file. Going on from its top.")
        else:
            self._preamble = whole
            return []
        for complaint in self._complaints:
            print(complaint, file=sys.stderr, flush=True)

        at, skipped = mark.position, max(0, self._followed.skip_rows - mark.rows)
        last = (at.last + whole[-_LAST_BYTES:])[-_LAST_BYTES:]
        at = Position(at.offset + len(whole), at.lines + len(lines), at.head, last)
        end = _Mark(at, mark.layout, mark.rows + len(parts[0]), found.ended)
        self._ended, self._preamble, arrivals = found.ended, b"", []
        for part, coding in zip(parts, self._codings, strict=True):
            readings = part[skipped:].astype("<f8")
            readings = readings[~np.isnan(readings)] if coding is _SYMBOLS else readings
            arrivals.append(
                Arrival(start, msgspec.json.encode(end), readings.tobytes(), found.ended)
            )
        return arrivals

    def _open(self, found: Found, lines: list[bytes]) -> tuple[_Mark, list[Floats]] | None:
        """Find the layout, once there is a reading to show it. Titles and units may come first."""
        names = {name for coding in self._codings for name in coding.header}
        hints = Hints(names, decimal=self._followed.decimal)
        patient = len(lines) <= _MOST_LINES_ABOVE_DATA and not found.ended
        try:
            layout = find_layout([*map(_text, lines[:HEAD_LINES])], self._name, hints)
            table = parse_rows(io.StringIO(), layout, self._name, hints, 1)
            self._require_columns(table, lines[layout.skip :], layout)
        except InputError:
            if patient and not any(map(_has_numbers, lines)):
                return None
            raise
        filled = (at for at in range(layout.skip, len(lines)) if lines[at].strip(b" \t\r\n,;"))
        head = b"".join(lines[: next(filled, layout.skip) + 1])
        mark = _Mark(Position(head=head), layout)
        parts = self._parse(mark, lines[layout.skip :], layout.skip + 1)
        if all(np.isnan(part).all() for part in parts):
            if found.ended:
                raise InputError(f"{self._name} ended without a reading.")
            if patient:
                return None
        return mark, parts

    def _require_columns(self, empty: Table, lines: list[bytes], layout: Layout) -> None:
        first = [line for line in lines[:1] if _has_numbers(line)]
        table = self._table(layout, first, layout.skip + 1) if first else empty
        wanted: list[str] = []
        lacking: list[str] = []
        for coding in self._codings:
            names = conform(table, coding.header, coding.unobserved).names
            wanted += coding.columns
            lacking += [name for name in coding.columns if name not in names]
        if lacking == wanted:
            raise InputError(
                f"{self._name} has none of the columns {listing(wanted)}. "
                "Give it a header with the evidence's names."
            )
        if lacking:
            self._complaints.append(f"{self._name} has no column {listing(lacking, 20)}.")

    def _with_decimal(self, layout: Layout, data: bytes) -> Layout:
        """The first rows may all have been whole numbers."""
        if layout.decimal:
            return layout
        texts = re.split(f"[{re.escape(layout.separator)}\\s]", _text(data[:10_000]))
        return dataclasses.replace(layout, decimal=cells.decimal_mark(texts))

    def _parse(self, mark: _Mark, lines: list[bytes], first: int) -> list[Floats]:
        """Each agent's readings. A garbled line is named and passed over: the rest still count."""
        assert mark.layout
        # A logger that is started again repeats its header. Blank lines keep the numbering.
        above = set(mark.position.head.removeprefix(_BOM).splitlines()[: mark.layout.skip])
        lines = [
            b"\n" if line.removeprefix(_BOM).rstrip(b"\r\n") in above else line for line in lines
        ]
        return self._parse_halves(mark.layout, lines, first)

    def _parse_halves(self, layout: Layout, lines: list[bytes], first: int) -> list[Floats]:
        if len(self._complaints) > _MOST_BAD_LINES:
            raise InputError(f"{self._name} has too many faults to go on. {self._complaints[0]}")
        try:
            table = self._table(layout, lines, first)
            return [self._readings(table, at, len(lines) == 1) for at in range(len(self._agents))]
        except InputError as error:
            if len(lines) <= 1:
                self._complain(error, f"line {first}")
                return [np.empty((0, len(coding.columns))) for coding in self._codings]
        half = len(lines) // 2
        upper = self._parse_halves(layout, lines[:half], first)
        lower = self._parse_halves(layout, lines[half:], first + half)
        return [np.concatenate(pair) for pair in zip(upper, lower, strict=True)]

    def _table(self, layout: Layout, lines: list[bytes], first: int) -> Table:
        return parse_rows(io.StringIO(_text(b"".join(lines))), layout, self._name, Hints(), first)

    def _readings(self, table: Table, agent: int, lenient: bool) -> Floats:
        coding = self._codings[agent]
        if not len(table):
            return np.empty((0, len(coding.columns)))
        table = conform(table, coding.header, coding.unobserved)
        readings = np.full((len(table), len(coding.columns)), np.nan)
        for place, (name, symbols) in enumerate(coding.columns.items()):
            try:
                column = column_readings(table, name, symbols)
                if coding is _SYMBOLS:
                    _require_symbols(table, column, self._agents[agent].evidence.shape[1])
                readings[:, place] = column
            except InputError as error:
                if not lenient:
                    raise
                self._complain(error, "a cell")
        return readings

    def _complain(self, error: InputError, what: str) -> None:
        self._complaints.append(f"Passed over {what}. {error}")


def _decode(mark: bytes) -> _Mark:
    return msgspec.json.decode(mark, type=_Mark) if mark else _Mark()


def _require_symbols(table: Table, column: Floats, symbols: int) -> None:
    for row in np.flatnonzero(~np.isin(column, np.arange(symbols)) & ~np.isnan(column)):
        raise InputError(f"{table.place(row)}: use whole numbers from 0 to {symbols - 1}.")


def _has_numbers(line: bytes) -> bool:
    """Whether a line looks like readings, as opposed to a title, a header or units."""
    words = [word for word in re.split(r"[,;|\s]", _text(line)) if word]
    return 2 * sum(map(cells.is_number, words)) > len(words)


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")
