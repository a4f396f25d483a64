"""Runs contenders in turn, and prints medians and ratios."""

import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}

Figures = dict[str, float]
Contender = Callable[[], Figures]


@dataclass(frozen=True)
class Row:
    """One figure of ours over the same figure of a peer's, and the bound on that ratio."""

    label: str
    figure: str
    at_least: float | None = None
    at_most: float | None = None


def compare(ours: Contender, theirs: Contender, rows: list[Row], repeats: int) -> bool:
    """Print a table row for each of `rows`. True if every target is met."""
    pairs = []
    for turn in range(repeats):
        # Alternating the order cancels any drift in the machine's speed.
        first, second = (ours, theirs) if turn % 2 else (theirs, ours)
        pair = first(), second()
        pairs.append(pair if turn % 2 else pair[::-1])
    all_met = True
    for row in rows:
        own, other = ([pair[side][row.figure] for pair in pairs] for side in (0, 1))
        ratios = [a / b for a, b in zip(own, other, strict=True)]
        ratio, target = statistics.median(ratios), ""
        if row.at_least or row.at_most:
            met = (row.at_least or 0) <= ratio <= (row.at_most or float("inf"))
            target = f"≥ {row.at_least:g}" if row.at_least else f"≤ {row.at_most:g}"
            target += "" if met else " **missed**"
            all_met &= met
        medians = " | ".join(_short(statistics.median(side)) for side in (own, other))
        span = f"{_short(min(ratios))}–{_short(max(ratios))}"
        print(f"| {row.label} | {medians} | {_short(ratio)} ({span}) | {target} |", flush=True)
    return all_met


def pss_mib(pids: list[int]) -> float:
    """The memory of processes and their descendants, with shared pages counted once."""
    roots = [psutil.Process(pid) for pid in pids]
    family = roots + [child for root in roots for child in root.children(recursive=True)]
    return sum(process.memory_full_info().pss for process in family) / 2**20


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
