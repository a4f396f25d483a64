"""Turns a followed source's lines into readings, with the one table reader.

A monitor must outlast a garbled line, so what a recorded run refuses is named and passed over here.
"""

import dataclasses
import io
import re
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from agent.data import AgentData
from agent.models.panel import Coding, Panel
from beliefmesh.config.options import TableSpec
from beliefmesh.tables import cells
from beliefmesh.tables.layout import (
    HEAD_LINES,
    SPACES,
    Hints,
    Layout,
    find_layout,
    is_filler,
    positional_names,
    split_line,
)
from beliefmesh.tables.reader import Table, parse_rows
from beliefmesh.tables.readings import column_readings, conform
from protocol.arrays import Bools, Floats
from protocol.errors import InputError, listing

_MOST_LINES_ABOVE_DATA = 20
_MOST_TORN_LINES = 3  # a stream may be joined in the middle of a line

SYMBOLS = Coding(dict.fromkeys(positional_names(1)), positional_names(1))
"""For an agent whose evidence is counts."""


class Shape(Struct):
    """What the lines so far say about the next ones. It is stored with an agent's tally."""

    layout: Layout
    above: list[str]
    """The lines that preceded the data."""


class Taken(NamedTuple):
    """What some lines gave."""

    shape: Shape
    readings: list[Floats]
    """By agent: (rows, columns)."""
    head: int = 0
    """For the first lines of a source: how many of them reach its first reading."""


class Rows:
    """Parses each line once, for all agents that share a source."""

    def __init__(self, origin: str, agents: list[AgentData], table: TableSpec) -> None:
        self._spec = table
        self.codings = [a.model.coding if isinstance(a.model, Panel) else SYMBOLS for a in agents]
        self.complaints: list[str] = []
        self._origin, self._agents = origin, agents
        self._names = {cells.fold(name) for coding in self.codings for name in coding.header}

    def take(
        self, shape: Shape | None, lines: list[str], first: int, fresh: bool, ended: bool
    ) -> Taken | None:
        """Parse whole lines, numbered from `first`. None asks for them again, with more.

        `fresh` lines are the top of a file, and `shape` is then that of the file before, if any.
        """
        if shape and not fresh:
            layout, parts = self.parse(shape.layout, shape.above, lines, first)
            return Taken(Shape(layout, shape.above), parts)
        if not (opened := self._open(lines, ended)):
            return None
        layout, parts = opened
        filled = (n for n in range(layout.skip, len(lines)) if not is_filler(lines[n]))
        return Taken(Shape(layout, lines[: layout.skip]), parts, next(filled, layout.skip) + 1)

    def _open(self, lines: list[str], ended: bool) -> tuple[Layout, list[Floats]] | None:
        """Find the layout, once there is a reading to show it. Titles and units may come first."""
        patient = len(lines) <= _MOST_LINES_ABOVE_DATA and not ended
        nothing = InputError(f"{self._origin} ended without a reading. Check what feeds it.")
        if ended and all(map(is_filler, lines)):
            raise nothing
        try:
            layout = self.layout_of(lines, self._spec.decimal)
        except InputError:
            if patient and sum(map(_has_numbers, lines)) <= _MOST_TORN_LINES:
                return None
            raise
        above = lines[: layout.skip]
        layout, parts = self.parse(layout, above, lines[layout.skip :], layout.skip + 1)
        blank = all(np.isnan(part).all() for part in parts)
        if blank and ended:
            raise nothing
        return None if blank and patient else (layout, parts)

    def layout_of(self, lines: list[str], decimal: str | None) -> Layout:
        """The layout that a source's first lines show, if it has the agents' columns."""
        hints = Hints(self._names, decimal=decimal)
        head = lines[:HEAD_LINES]
        headers = [
            at for at, line in enumerate(head) if self._are_names(re.split(r"[,;|\t]", line))
        ]
        layout = find_layout(head[: headers[1]] if len(headers) > 1 else head, self._origin, hints)
        first = [line for line in lines[layout.skip :] if not is_filler(line)][:1]
        self._require_columns(layout, [] if layout.named else first)
        return layout

    def parse(
        self, layout: Layout, above: list[str], lines: list[str], first: int
    ) -> tuple[Layout, list[Floats]]:
        """The layout afterwards, and each agent's readings. `above` is what preceded the data."""
        if layout.decimal is None:  # the first rows may all have been whole numbers
            texts = re.split(f"[{re.escape(layout.separator)}\\s]", "".join(lines[:HEAD_LINES]))
            layout = dataclasses.replace(layout, decimal=cells.decimal_mark(texts))
        pieces: list[list[Floats]] = []
        sound: list[str] = []
        width = _width(layout)
        for number, line in enumerate(lines, first):
            if header := self._header(line, layout):
                # A logger that is started again repeats its header, perhaps with other columns.
                pieces.append(self._halves(layout, sound, number - len(sound)))
                layout, sound = dataclasses.replace(layout, names=header, texts=[]), []
                self._require_columns(layout, [])
                width = _width(layout)
            elif line in above or is_filler(line):
                sound.append("\n")  # keeps the lines' numbers
            elif layout.separator != SPACES and line.count(layout.separator) < width - 1:
                # Its start may be what is missing, so no cell can be put in a column.
                self._complain(f"line {number}. {self._origin}: it has fewer than {width} cells.")
                sound.append("\n")
            else:
                sound.append(line)
        pieces.append(self._halves(layout, sound, first + len(lines) - len(sound)))
        return layout, [np.concatenate(parts) for parts in zip(*pieces, strict=True)]

    def _header(self, line: str, layout: Layout) -> list[str] | None:
        # Looking at the ends first keeps this cheap for lines of data.
        mark = None if layout.separator == SPACES else layout.separator
        ends = line.split(mark, 1)[:1] + line.rsplit(mark, 1)[-1:]
        if not layout.named or self._names.isdisjoint(e.strip(' "\n').casefold() for e in ends):
            return None
        names = split_line(line, layout.separator)
        if not self._are_names(names):
            return None
        return layout.names if names == layout.names[-len(names) :] else names

    def _are_names(self, texts: list[str]) -> bool:
        known = [text for text in texts if cells.fold(text.strip('"\n')) in self._names]
        return 2 * len(known) > len(texts) and not any(map(cells.is_number, known))

    def _require_columns(self, layout: Layout, lines: list[str]) -> None:
        table = self._table(layout, lines, layout.skip + 1)
        wanted: list[str] = []
        lacking: list[str] = []
        for coding in self.codings:
            names = conform(table, coding.header, coding.unobserved).names
            wanted += coding.columns
            lacking += [name for name in coding.columns if name not in names]
        if lacking == wanted:
            raise InputError(
                f"{self._origin} has none of the columns {listing(wanted)}. "
                "Give it a header with the evidence's names."
            )
        if lacking:
            self.complaints.append(f"{self._origin} has no column {listing(lacking, 20)}.")

    def _halves(self, layout: Layout, lines: list[str], first: int) -> list[Floats]:
        """Parse lines, halving them until those that the reader refuses stand alone."""
        try:
            table = self._table(layout, lines, first)
            if len(table):
                tables = [conform(table, c.header, c.unobserved) for c in self.codings]
                return [self._readings(own, agent) for agent, own in enumerate(tables)]
        except InputError as error:
            if (half := len(lines) // 2) > 0:
                upper = self._halves(layout, lines[:half], first)
                lower = self._halves(layout, lines[half:], first + half)
                return [np.concatenate(pair) for pair in zip(upper, lower, strict=True)]
            self._complain(f"line {first}. {error}")
        return [np.empty((0, len(coding.columns))) for coding in self.codings]

    def _table(self, layout: Layout, lines: list[str], first: int) -> Table:
        return parse_rows(io.StringIO("".join(lines)), layout, self._origin, Hints(), first)

    def _readings(self, table: Table, agent: int) -> Floats:
        coding, columns = self.codings[agent], []
        for name, symbols in coding.columns.items():
            try:
                column = column_readings(table, name, symbols)
            except InputError:
                garbled = table.garbled(name)
                self._complain_of_cells(table, garbled, f"{name} is not a number")
                blanked = table.frame[name].mask(garbled).to_frame()
                column = column_readings(dataclasses.replace(table, frame=blanked), name, symbols)
            if coding is SYMBOLS:
                known = np.arange(self._agents[agent].evidence.shape[1])
                garbled = ~np.isin(column, known) & ~np.isnan(column)
                self._complain_of_cells(table, garbled, f"symbols run from 0 to {known[-1]}")
                column = np.where(garbled, np.nan, column)
            columns.append(column)
        return np.column_stack(columns)

    def _complain_of_cells(self, table: Table, garbled: Bools, why: str) -> None:
        if count := int(garbled.sum()):
            what = "a cell." if count == 1 else f"{count:,} cells. The first is at"
            self._complain(f"{what} {table.place(garbled.argmax())}: {why}.")

    def _complain(self, text: str) -> None:
        self.complaints.append(f"Passed over {text}")


def _has_numbers(line: str) -> bool:
    """Whether a line looks like readings, as opposed to a title, a header or units."""
    words = [word for word in re.split(r"[,;|\s]", line) if word]
    return 2 * sum(map(cells.is_number, words)) > len(words)


def _width(layout: Layout) -> int:
    """The cells that a line must have. A separator at the header's end adds none."""
    return max((place + 1 for place, name in enumerate(layout.names) if name), default=0)
