"""The one reader of users' tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from protocol.arrays import Floats
from protocol.errors import InputError


def read_cells(path: Path) -> pd.DataFrame:
    """A table's cells as stripped text, header included, without empty rows or columns."""
    try:
        cells = pd.read_csv(
            path, sep=r"\s*[,;\t]\s*| +", engine="python", header=None, dtype=str, comment="#",
            keep_default_na=False, encoding="utf-8-sig",
        )  # fmt: skip
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"Cannot read {path} as a table: {error}") from None
    cells = cells.fillna("").map(lambda cell: str(cell).strip('" '))
    return cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]


def read_numbers(path: Path) -> Floats:
    """The numbers in a file of one column or one row, which may have a header."""
    cells = read_cells(path)
    if min(cells.shape) > 1:
        raise InputError(f"{path} has {cells.shape[1]} columns. Give one observation per line.")
    texts = cells.to_numpy().ravel()
    numbers = np.asarray(pd.to_numeric(texts, errors="coerce"), float)
    start = int(len(numbers) > 1 and np.isnan(numbers[0]))
    for place in np.flatnonzero(np.isnan(numbers[start:])):
        raise InputError(
            f"{path}: observation {place + 1} is the unknown symbol {texts[start + place]!r}. "
            "Use whole numbers from 0."
        )
    return numbers[start:]
