"""From a table's cells to an agent's readings: floats, with NaN where there is none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beliefmesh.tables import cells
from beliefmesh.tables.layout import positional_names
from beliefmesh.tables.reader import UNNAMED, Table
from protocol.arrays import Floats
from protocol.errors import InputError, listing


def column_readings(table: Table, name: str, symbols: list[str] | None) -> Floats:
    """Numbers, or places in `symbols`. A symbol that is not among them gets the next place."""
    if name not in table.frame:
        return np.full(len(table), np.nan)
    if symbols is None:
        remedy = f"Correct it, leave it blank, or use --model {name}=categorical or --ignore."
        return table.numbers(name, remedy)
    codes, texts = table.texts(name)
    places: dict[str | None, float] = {None: np.nan}
    places.update((symbol, place) for place, symbol in enumerate(symbols))
    found = [places.get(cells.symbol(text, table.decimal), len(symbols)) for text in texts]
    return np.array(found, float)[codes]


def conform(table: Table, header: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Give a table's columns the names in `header`: by name, or by place if either has none."""
    if table.named and header != positional_names(len(header)):
        spelled = {cells.fold(name): name for name in header}
        return table.renamed([spelled.get(cells.fold(name), name) for name in table.names])
    required = [name for name in header if name not in optional]
    for candidate in (table, without_last_blanks(table)):
        for names in (required, list(header)):
            if len(names) == len(candidate.names):
                return candidate.renamed(names)
    raise InputError(
        f"{table.origin} has {len(table.names)} columns, but the evidence has {len(required)} "
        f"({listing(required)}), and no header matches them up. "
        "Give both the same columns, or both a header."
    )


def without_last_blanks(table: Table) -> Table:
    """Drop the empty column that a separator at the end of each line makes."""
    last = table.names[-1]
    nameless = not table.named or last.startswith(UNNAMED)
    if table.unit == "line" and len(table.names) > 1 and nameless and table.kind(last) == "blank":
        return replace(table, frame=table.frame.iloc[:, :-1])
    return table
