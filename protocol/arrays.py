"""Names for the array types used throughout."""

from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[np.int64]]
Bools: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[np.bool_]]
Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
