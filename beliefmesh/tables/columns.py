"""Decides which columns of a table are sensors, and says why the others are not."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from agent.models.episodes import Episodes
from beliefmesh.config.experiment import require_name
from beliefmesh.tables import cells
from beliefmesh.tables.reader import UNNAMED
from beliefmesh.tables.recordings import Labelled, Recordings
from protocol.arrays import Floats, Ints
from protocol.errors import InputError

_MOST_SYMBOLS = 1000
_FEWEST_TICKS = 10  # fewer rises could be a setting that goes with the state
_SAMPLED_ROWS = 128
_TOP_ROWS = 1000

_UNIT = r"( (s|ms|us|ns|sec|secs|seconds|min|minutes|h|hours|days|utc|local|gmt))?"
_CLOCK_NAME = re.compile(
    r"((unix|epoch|utc|local|elapsed|relative|gps|system) ?)?"
    rf"(date ?time|(\w+ )?time ?stamp|time|date|epoch|elapsed|time ?step){_UNIT}"
    r"|year|month|day|hour|minute|weekday|day of (week|year)"
)
_COUNTER_NAME = re.compile(
    r"unnamed 0|(\w+ )?id|index|idx|row ?names?|episode|recording|session|subject|trial"
    r"|(row|line|record|sample|run|serial|seq|sequence) ?(no|nr|num|number|index)|row"
)
_HINTING_NAME = re.compile(rf"(t|ts|n|no|nr|i|seq|step|sample|tick|frame|.*time.*){_UNIT}")
_WITH_UNIT = re.compile(r"[<>$€£]? ?[+-]?\d[\d.,]* ?[^\d\s]{0,6}")


@dataclass(frozen=True)
class Column:
    """A sensor's readings."""

    name: str
    symbols: list[str] | None
    evidence: Episodes
    observed: Floats


def choose_columns(
    evidence: Labelled,
    observed: Recordings | None,
    wanted: list[str] | None,
    ignored: Collection[str],
    models: dict[str, object],
    default_model: object,
) -> tuple[list[Column], dict[str, str]]:
    """The sensors among `wanted` or all columns, and the others with the reason for each.

    A column that the user names, in `wanted` or in `models`, is never taken for a clock.
    """
    columns, left_out = [], {}
    for name in wanted or evidence.names:
        if name in evidence.roles or name in ignored:
            left_out[name] = evidence.roles.get(name, "is ignored")
        elif observed and name not in observed.names and not wanted:
            left_out[name] = "is not in the observations"
        else:
            as_symbols = models.get(name, default_model) == "categorical"
            found = _column(evidence, observed, name, as_symbols, bool(wanted) or name in models)
            if isinstance(found, str):
                left_out[name] = found
            else:
                columns.append(found)
    if observed and not wanted:
        extra = [name for name in observed.names if name not in evidence.names]
        left_out |= {name: "is not in the evidence" for name in extra if UNNAMED not in name}
    copies = find_copies(columns)
    left_out |= {name: f"repeats {first}" for name, first in copies.items()}
    return [column for column in columns if column.name not in copies], left_out


def find_copies(columns: list[Column]) -> dict[str, str]:
    """The columns that equal an earlier one, if only in other units, and that one's name."""
    copies: dict[str, str] = {}
    alike: dict[tuple[int, int], list[tuple[Column, Floats]]] = {}
    for column in columns:
        sizes = len(column.evidence.values), len(column.observed)
        stride = max(1, max(sizes) // _SAMPLED_ROWS)
        sample, others = _shape(column, stride), alike.setdefault(sizes, [])
        for other, other_sample in others:
            if _same(sample, other_sample) and _same(_shape(column, 1), _shape(other, 1)):
                copies[column.name] = other.name
                break
        else:
            others.append((column, sample))
    return copies


def _shape(column: Column, stride: int) -> Floats:
    """Readings from 0 to 1, and so without units."""
    values = np.concatenate([column.evidence.values[::stride], column.observed[::stride]])
    least = np.fmin.reduce(values)
    span = np.fmax.reduce(values) - least
    return np.where(np.isnan(values), -1, (values - least) / (span or 1))


def _same(one: Floats, other: Floats) -> bool:
    return bool(np.abs(one - other).max() <= 1e-9)


def _column(
    evidence: Labelled, observed: Recordings | None, name: str, as_symbols: bool, named: bool
) -> Column | str:
    """The column, or why it is no sensor."""
    kind, words = evidence.kind(name), _words(name)
    if kind == "time" or (not named and _CLOCK_NAME.fullmatch(words)):
        return "holds times"
    if not named and (_COUNTER_NAME.fullmatch(words) or name == f"{UNNAMED} 1"):
        return "numbers or names the rows"
    symbols = evidence.symbols(name) if kind == "text" or as_symbols else None
    readings = evidence.readings(name, symbols)
    episodes = evidence.episodes(readings)
    if np.isnan(episodes.values).all():
        return "has no readings in the evidence"
    if symbols is None:
        if not named and _is_clock(readings, evidence.starts, bool(_HINTING_NAME.fullmatch(words))):
            return "runs like a clock or a row number"
    else:
        if not as_symbols:
            _refuse_units(symbols, name, evidence.origin)
        most = _MOST_SYMBOLS if named else min(_MOST_SYMBOLS, max(4, len(readings) // 2))
        if len(symbols) > most:
            return f"has {len(symbols):,} different texts, too many for symbols"
    require_name(name, f"{evidence.origin}: the column")
    if observed and name not in observed.names:
        raise InputError(f"{observed.origin} has no column {name!r}. Name it as the evidence does.")
    return Column(
        name, symbols, episodes, observed.readings(name, symbols) if observed else readings[:0]
    )


def _words(name: str) -> str:
    """`sampleID` as `sample id`, and `Time (s)` as `time s`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-zA-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", cells.fold(spaced))) or "index" * (name == "#")


def _is_clock(readings: Floats, starts: Ints, hinted: bool) -> bool:
    """Whether numbers count rows or time. With a name that hints at it, less proof will do."""
    steps, inside = _steps(readings[:_TOP_ROWS], starts)
    if not ((inside > 0).any() and (inside < 0).any()):  # otherwise the rest need no look
        steps, inside = _steps(readings, starts)
    fewest = 2 if hinted else _FEWEST_TICKS
    for part in (steps, inside):
        rises, falls = int((part > 0).sum()), int((part < 0).sum())
        if min(rises, falls) == 0 and max(rises, falls) >= max(
            fewest, len(starts) * (part is steps) // 2
        ):
            return True
    moves = steps[:_TOP_ROWS][np.abs(steps[:_TOP_ROWS]) > 0]
    if len(moves) >= fewest:  # an even tick, which may start again
        even = np.isclose(moves, np.median(moves), rtol=1e-3, atol=0).mean()
        if even >= 0.9 or (hinted and even >= 0.7):
            return True
    return _is_shuffled_clock(readings, hinted)


def _steps(readings: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """All changes from row to row, and those within episodes."""
    steps = np.diff(readings)
    return steps, np.delete(steps, starts[1 : starts.searchsorted(len(readings))] - 1)


def _is_shuffled_clock(readings: Floats, hinted: bool) -> bool:
    least, most = np.fmin.reduce(readings), np.fmax.reduce(readings)
    if hinted and any(9e8 * unit < least and most < 3e9 * unit for unit in (1, 1e3, 1e6, 1e9)):
        return True  # seconds since 1970, or a fraction of them
    if len(readings) < 2 * _FEWEST_TICKS or most - least != len(readings) - 1:
        return False
    return bool((np.diff(np.sort(readings)) == 1).all())


def _refuse_units(symbols: list[str], name: str, origin: str) -> None:
    numeric = [symbol for symbol in symbols if _WITH_UNIT.fullmatch(symbol)]
    if len(numeric) > max(8, len(symbols) / 2):
        raise InputError(
            f"{origin}: the column {name!r} holds numbers with units, such as {numeric[0]!r}. "
            f"Remove the units, or use --model {name}=categorical or --ignore."
        )
