"""The one reader of users' tables: text, spreadsheets, Parquet, data frames and arrays."""

import io
import itertools
import lzma
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import pandas as pd

from beliefmesh.tables import cells
from beliefmesh.tables.layout import (
    HEAD_LINES,
    SPACES,
    Hints,
    Layout,
    find_layout,
    positional_names,
)
from beliefmesh.tables.sources import COMPRESSED, PARQUET, SPREADSHEETS
from protocol.arrays import Bools, Floats, Ints
from protocol.errors import InputError, listing

UNNAMED = "unnamed column"
_LARGEST = 1e150  # beyond this, squares overflow, and loggers mean "no reading"
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?")
_NOT_DATA = re.compile(r"#\s|#$|```")
_SAMPLED_CELLS = 300


@dataclass(frozen=True)
class Table:
    """Named columns of cells. The frame's index holds the numbers by which messages name rows."""

    frame: pd.DataFrame
    origin: str
    named: bool
    decimal: str | None = "."
    unit: Literal["line", "row", "column"] = "row"

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        """The columns' names, which differ in more than letter case."""
        return list(self.frame.columns)

    def place(self, row: int | np.integer[Any]) -> str:
        """How messages name a row."""
        return f"{self.origin}, {self.unit} {self.frame.index[int(row)]}"

    def renamed(self, names: list[str]) -> "Table":
        """The same cells under other names."""
        return replace(self, frame=self.frame.set_axis(names, axis=1))

    def kind(self, name: str) -> Literal["blank", "number", "time", "text"]:
        """What most of a column's cells hold."""
        column = self.frame[name]
        if column.dtype.kind in "mM":
            return "time"
        if column.dtype.kind in "iuf":
            return "number" if column.notna().any() else "blank"
        spaced = np.linspace(0, len(column) - 1, min(len(column), _SAMPLED_CELLS)).astype(int)
        texts = [cells.tidy(cell) for cell in column.iloc[spaced].dropna()]
        filled = [text for text in texts if not cells.is_blank(text)]
        filled = filled or [text for text in self.texts(name)[1] if not cells.is_blank(text)]
        if not filled:
            return "blank"
        if 2 * sum(map(cells.is_number, filled)) >= len(filled):
            return "number"
        return "time" if 2 * sum(map(cells.is_time, filled)) >= len(filled) else "text"

    def texts(self, name: str) -> tuple[Ints, list[str]]:
        """Each row's place in a list of the column's distinct texts. An empty cell is ""."""
        try:
            codes, found = pd.factorize(self.frame[name])
        except TypeError:
            raise InputError(
                f"{self.origin}: the column {name!r} holds lists. Give one reading per cell."
            ) from None
        tidied = np.array([*map(cells.tidy, found.tolist()), ""], object)
        merged, texts = pd.factorize(tidied if (codes < 0).any() else tidied[:-1])
        return merged[codes].astype(np.int64), list(texts)

    def numbers(self, name: str, remedy: str = "Correct it, or leave the cell blank.") -> Floats:
        """A column as numbers, with NaN where there is no reading."""
        column = self.frame[name]
        if column.dtype.kind in "iufb":
            values = column.to_numpy(float, na_value=np.nan)
        else:
            values = np.full(len(column), np.nan)
            if column.dtype.kind == "O" and self.decimal != ",":  # most cells are plain numbers
                values[:] = pd.to_numeric(column.to_numpy(object), errors="coerce")
            rest = np.isnan(values)
            values[rest] = replace(self, frame=column[rest].to_frame())._spelled(name, remedy)
        if len(values) and max(np.fmax.reduce(values), -np.fmin.reduce(values)) > _LARGEST:
            return np.where(np.abs(values) > _LARGEST, np.nan, values)
        return values

    def garbled(self, name: str) -> Bools:
        """The rows for which `numbers` refuses a column."""
        codes, texts = self.texts(name)
        return np.array([self._number(text) is None for text in texts])[codes]

    def _spelled(self, name: str, remedy: str) -> Floats:
        """Numbers however they are written, at the cost of a call for each distinct text."""
        codes, texts = self.texts(name)
        parsed = [self._number(text) for text in texts]
        if None in parsed:
            text = texts[parsed.index(None)]
            if cells.is_number(text):
                remedy = "Write all numbers alike, and give their mark: --decimal , or ."
            row = int((codes == parsed.index(None)).argmax())
            raise InputError(
                f"{self.place(row)}: {text!r:.60} in the column {name!r} is not clearly a "
                f"number. {remedy}"
            )
        return np.array(parsed, float)[codes]

    def _number(self, text: str) -> float | None:
        value = cells.number(text, self.decimal)
        if value is not None:
            return value
        symbol = cells.symbol(text, self.decimal)
        return np.nan if symbol in (None, "none") else {"0": 0.0, "1": 1.0}.get(symbol)


def read_table(path: Path, hints: Hints) -> Table:
    """Read a file, in the format that its name gives."""
    suffix = path.suffix.lower()
    try:
        if suffix in PARQUET:
            return as_table(_read_binary(pd.read_parquet, path), str(path))
        if suffix in SPREADSHEETS:
            return replace(_read_text(_sheet(path, hints), str(path), hints, "\t"), unit="row")
        with COMPRESSED.get(suffix, open)(path, "rb") as file:
            return _read_text(file if path.is_file() else io.BytesIO(file.read()), str(path), hints)
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as CSV in UTF-8, as .xlsx or as .parquet."
        ) from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}. Check the path and the file.") from None


def parse_rows(
    file: IO[Any] | Path, layout: Layout, origin: str, hints: Hints, first: int
) -> Table:
    """Read complete lines of data from line `first` of a file, where an open one must stand."""
    skipped = first - 1 if isinstance(file, Path) else 0
    names, spaced = _distinct(layout.names, origin), layout.separator == SPACES
    kept = {cells.fold(name) for name in (names if hints.texts is None else hints.texts)}
    texts = {*layout.texts, *(at for at, name in enumerate(names) if cells.fold(name) in kept)}
    spare = len(names)  # catches cells beyond the header's
    blanks: dict[Any, list[str]] = {
        place: cells.BLANKS for place in range(spare) if place not in texts
    }
    blanks[spare] = [""]
    if spaced:  # there, an empty last cell means that the line is short
        blanks[spare - 1] = [] if spare - 1 in texts else cells.BLANKS[1:]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            frame = pd.read_csv(
                file, sep=r"\s+" if spaced else layout.separator, decimal=layout.decimal or ".",
                names=range(spare + 1), index_col=False, dtype=dict.fromkeys(texts, object),
                na_values=blanks, keep_default_na=False,
                skipinitialspace=True, skip_blank_lines=False, skiprows=skipped, compression=None,
            )  # fmt: skip
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        line = re.search(r"in line (\d+)", str(error))
        where = f"{origin}, line {int(line[1]) + first - 1 - skipped}" if line else origin
        if isinstance(error, pd.errors.ParserWarning):  # which only the first line causes
            where = f"{origin}, line {first}"
        raise InputError(
            f"{where}: a line has more than {spare} cells, or a quote is never closed. Correct it."
        ) from None
    frame.index += first
    frame = frame.iloc[_data_rows(frame)] if len(frame) else frame
    table = Table(frame.iloc[:, :spare], origin, layout.named, layout.decimal, "line")
    for row in np.flatnonzero(~_empty(frame[spare])):
        raise InputError(
            f"{table.place(row)} has more than {spare} cells. "
            "Put quotes around any cell that holds the separator."
        )
    if spaced and frame[spare - 1].dtype.kind == "O":
        for row in np.flatnonzero(frame[spare - 1].to_numpy() == ""):
            raise InputError(
                f"{table.place(row)} has fewer than {spare} cells, and spaces do not show which "
                "is missing. Write NA in its place."
            )
    return table.renamed(names)


def as_table(value: Any, origin: str) -> Table:
    """A data frame, a mapping of columns, or an array with a row for each time."""
    if hasattr(value, "to_pandas"):
        value = value.to_pandas()
    try:
        if not isinstance(value, Mapping | pd.Series | pd.DataFrame) and np.ndim(value) == 0:
            raise ValueError
        frame = pd.DataFrame(value).infer_objects()
    except (ValueError, TypeError):
        raise InputError(
            f"{origin} is {value!r:.60}. Give a file, a data frame, or an array of rows × sensors."
        ) from None
    named = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    if named and any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    names = [cells.tidy(name) for name in frame.columns]
    names = _distinct(names, origin) if named else positional_names(len(names))
    frame = frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(frame, origin, named)


def _read_text(file: IO[bytes], origin: str, hints: Hints, separator: str | None = None) -> Table:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    head = list(itertools.islice(text, HEAD_LINES))
    sizes = [len(line.encode()) for line in head]
    head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
    if any(line.count("\0") > len(line) / 3 for line in head):
        raise InputError(f"{origin} is not UTF-8 text. Save it as CSV in UTF-8.")
    layout = find_layout(head, origin, hints, separator)
    file.seek(sum(sizes[: layout.skip]))
    # Given a path, pandas reads on several cores. It would count a quoted line break as no line.
    whole_lines = all(line.count('"') % 2 == 0 and "\n" in line for line in head[: layout.skip])
    source = Path(file.name) if isinstance(file, io.BufferedReader) and whole_lines else file
    return parse_rows(source, layout, origin, hints, layout.skip + 1)


def _read_binary(reader: Callable[..., Any], path: Path, **options: Any) -> Any:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles, which we do not read
        try:
            return reader(file, **options)
        except Exception as error:  # the engines have no common class for a damaged file
            raise InputError(
                f"Cannot read {path} as a {path.suffix} file: {error}. Export it again."
            ) from None


def _sheet(path: Path, hints: Hints) -> IO[bytes]:
    """A workbook's one sheet as text, as it may have titles and units like any export."""
    options = {"header": None, "dtype": object, "keep_default_na": False, "engine": "openpyxl"}
    sheets = _read_binary(pd.read_excel, path, sheet_name=None, **options)
    filled = [name for name, frame in sheets.items() if frame.size]
    tabular = [name for name in filled if min(sheets[name].shape) > 1] or filled  # not mere notes
    chosen = [name for name in filled if name == hints.sheet] or tabular * (len(tabular) == 1)
    if len(filled) > 1 and hints.sheet not in (None, *filled):
        chosen = []
    if filled and not chosen:
        raise InputError(f"{path} has the sheets {listing(filled)}. Choose one with --sheet.")
    frame = sheets[chosen[0]] if chosen else pd.DataFrame()
    return io.BytesIO(frame.to_csv(sep="\t", header=False, index=False).encode())


def _distinct(names: list[str], origin: str) -> list[str]:
    names = [" ".join(name.split()) or f"{UNNAMED} {place + 1}" for place, name in enumerate(names)]
    for name, times in Counter(map(cells.fold, names)).items():
        if times > 1:
            raise InputError(f"{origin} has {times} columns named {name!r}. Rename all but one.")
    return names


def _empty(column: "pd.Series[Any]") -> Bools:
    empty = column.isna().to_numpy()
    return empty | (column.to_numpy() == "") if column.dtype.kind == "O" else empty


def _data_rows(frame: pd.DataFrame) -> Ints | slice:
    """Leave out empty lines, comments, and a last line of totals."""
    suspects = np.arange(len(frame))
    for name in sorted(frame.columns, key=lambda name: frame[name].dtype.kind == "O"):
        if len(suspects):
            column = frame[name] if len(suspects) == len(frame) else frame[name].iloc[suspects]
            suspects = suspects[_empty(column)]
    keep = np.ones(len(frame), bool)
    keep[suspects] = False
    # A comment leaves the last cells empty, or puts words among the numbers.
    if frame[0].dtype.kind == "O":
        firsts = frame[0].to_numpy()
        for row in np.flatnonzero(np.isin(firsts.astype("U1"), ["#", "`"])):
            keep[row] &= not _NOT_DATA.match(firsts[row])
    rows = np.flatnonzero(keep)
    if len(rows) > 2 and _is_total(frame, rows[-1]):
        rows = rows[:-1]
    return slice(len(rows)) if len(rows) == 0 or rows[-1] == len(rows) - 1 else rows


def _is_total(frame: pd.DataFrame, row: int) -> bool:
    words = {name: cell for name, cell in frame.iloc[row].items() if isinstance(cell, str)}
    return any(
        _TOTAL.fullmatch(cells.fold(cell)) and (frame[name] == cell).sum() == 1
        for name, cell in words.items()
    )
