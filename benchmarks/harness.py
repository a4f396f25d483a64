"""Runs contenders in turn, and prints medians and ratios."""

import math
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
# Installed code has cached bytecode. Without it, start-up times would be the compiler's.
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)
# Peers get this, since idle BLAS threads would only slow their start.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}

Figures = dict[str, float]
Contender = Callable[[], Figures]


class Unavailable(Exception):
    """A benchmark cannot run here. The message says what it needs."""


@dataclass(frozen=True)
class Row:
    """One figure of ours over the same figure of a peer's, and the bound on that ratio."""

    label: str
    figure: str
    at_least: float | None = None
    at_most: float | None = None
    difference: bool = False
    """Whether to subtract the figures instead."""


def compare(ours: Contender, theirs: Contender, rows: list[Row], repeats: int) -> bool:
    """Print a table row for each of `rows`. True if every target is met."""
    return tabulate([(own, other) for own, other in interleave([ours, theirs], repeats)], rows)


def interleave(contenders: list[Contender], repeats: int) -> list[list[Figures]]:
    """Each contender's figures, by turn. Alternating the order cancels the machine's drift."""
    turns = []
    for turn in range(repeats):
        step = 1 if turn % 2 else -1
        turns.append([contender() for contender in contenders[::step]][::step])
    return turns


def tabulate(pairs: list[tuple[Figures, Figures]], rows: list[Row]) -> bool:
    """Print rows for figures that were measured in pairs. True if every target is met."""
    all_met = True
    for row in rows:
        own, other = ([pair[side][row.figure] for pair in pairs] for side in (0, 1))
        ratios = [a - b if row.difference else a / b for a, b in zip(own, other, strict=True)]
        ratio, target = statistics.median(ratios), ""
        show = (lambda value: f"{value:+.2g}") if row.difference else short
        if row.at_least is not None or row.at_most is not None:
            least = -math.inf if row.at_least is None else row.at_least
            most = math.inf if row.at_most is None else row.at_most
            met = least <= ratio <= most
            target = f"≤ {show(most)}" if row.at_least is None else f"≥ {show(least)}"
            target += "" if met else " **missed**"
            all_met &= met
        medians = " | ".join(short(statistics.median(side)) for side in (own, other))
        span = f" ({show(min(ratios))} to {show(max(ratios))})" if len(ratios) > 1 else ""
        print(f"| {row.label} | {medians} | {show(ratio)}{span} | {target} |", flush=True)
    return all_met


def require_close(actual: Any, expected: Any) -> None:
    """Refuse a timed run whose beliefs are not the expected ones. NaN never passes."""
    errors = np.abs(np.asarray(actual, float) - expected) / np.maximum(1, np.abs(expected))
    if not errors.max() <= 1e-8:
        raise AssertionError(f"a timed run's answer is off by {errors.max():g}")


def family(pids: list[int]) -> list[psutil.Process]:
    """Processes and their descendants."""
    roots = [psutil.Process(pid) for pid in pids]
    return roots + [child for root in roots for child in root.children(recursive=True)]


def pss_mib(pids: list[int]) -> float:
    """The memory of processes and their descendants, with shared pages counted once."""
    return sum(process.memory_full_info().pss for process in family(pids)) / 2**20


def anonymous_mib(process: psutil.Process) -> float:
    """PSS without the libraries' pages, whose share changes with whatever else runs."""
    text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return int(text.partition("Pss_Anon:")[2].split()[0]) / 2**10


def short(value: float) -> str:
    """A figure as the table shows it."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
