"""Reads an edge file: source, target and, optionally, time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from beliefmesh.tables import read_cells
from protocol import limits
from protocol.arrays import Ints
from protocol.errors import InputError

_COLUMNS = ["source", "target", "time"]


@dataclass(frozen=True)
class Contacts:
    """Edges between `nodes`, by their place in it, at rounds counted from 0."""

    nodes: list[str]
    offset: Ints
    source: Ints
    target: Ints


def read_contacts(path: Path, bucket: float) -> Contacts:
    """Read the file. Without times, every edge is in every round."""
    cells = read_cells(path)
    header = [cell.lower() for cell in cells.iloc[0]] if len(cells) else []
    if {"source", "target"} <= set(header):
        cells = cells.iloc[1:].set_axis(header, axis=1)
    elif 2 <= len(header) <= 3:
        cells = cells.set_axis(_COLUMNS[: len(header)], axis=1)
    else:
        raise InputError(f"{path} must have the columns source, target and time.")
    if len(cells) == 0:
        raise InputError(f"{path} has no edges. Add rows of source, target and time.")
    times = np.zeros(len(cells))
    if "time" in cells:
        times = np.asarray(pd.to_numeric(cells["time"], errors="coerce"), float)
        for row in np.flatnonzero(~np.isfinite(times)):
            raise InputError(
                f"{path}: the time of edge {row + 1} is {cells['time'].iloc[row]!r}. Use a number."
            )
    # The nudge keeps 0.3 / 0.1 from landing in the round before.
    offset = np.floor((times - times.min()) / bucket + 1e-9)
    if offset.max() >= limits.MAX_ROUNDS:
        raise InputError(f"{path} spans over {limits.MAX_ROUNDS:,} rounds. Use a larger bucket.")
    ends, nodes = pd.factorize(cells[["source", "target"]].to_numpy().ravel())
    source, target = ends.reshape(-1, 2).T.astype(np.int64)
    return Contacts(list(nodes), offset.astype(int), source, target)
