"""What a worker does: simulate one point, and reduce it to a row per hypothesis."""

from typing import Any, TypeAlias

import numpy as np

from beliefmesh.api import simulate
from beliefmesh.research.sweeps.grid import Point
from beliefmesh.result import Result
from beliefmesh.results.trial_statistics import RATES, Rate
from beliefmesh.system.version import __version__
from protocol.errors import InputError, RunError

Row: TypeAlias = dict[str, Any]

_RATE_COLUMNS = [
    name + end for name in ("rejected", "best", *RATES) for end in ("", "_low", "_high")
]
NUMBERS = ["belief", "belief_sd", "limit", "gap", "abs_gap", *_RATE_COLUMNS]
COLUMNS = [
    "hypothesis",
    "is_truth",
    *NUMBERS,
    "trials",
    "settling_rounds",
    "answer",
    "check",
    "error",
]


def run_point(point: Point) -> list[Row]:
    """The point's rows. One that gives no settled answer has a single row, with the error."""
    if point.version != __version__:
        raise InputError(
            f"A worker has beliefmesh {__version__}, not {point.version}. Install the same on all."
        )
    try:
        result = simulate(point.experiment, **point.options)
    except RunError as error:
        return [{"answer": "No settled answer.", "check": "failed", "error": str(error)}]
    except InputError as error:
        raise InputError(f"At {point}, on a worker: {error}") from None
    if not set(result.settings["inputs"].values()) <= set(point.inputs.values()):
        raise InputError(
            f"At {point}, a worker read other input files than the sweep began with. "
            "Give every worker the same files at the same paths, and leave them unchanged."
        )
    return _rows(result)


def _rows(result: Result) -> list[Row]:
    trials, statistics = result.trials, result.statistics
    shared: Row = {
        "trials": statistics.count,
        "settling_rounds": result.settling_rounds,
        "answer": result.answer,
        "check": result.check.status,
        "error": "; ".join(result.check.problems) or None,
    }
    for name, rate in statistics.rates.items():
        shared |= _rate(name, rate)
    gaps = trials.gap
    return [
        {
            "hypothesis": name,
            "is_truth": name == statistics.truth,
            "belief": float(trials.pooled[:, h].mean()),
            "belief_sd": float(trials.pooled[:, h].std(ddof=1)) if statistics.count > 1 else None,
            "limit": float(trials.limit[:, h].mean()),
            "gap": float(gaps[:, h].mean()),
            "abs_gap": float(np.abs(gaps[:, h]).mean()),
            **_rate("rejected", statistics.rejected[h]),
            **_rate("best", statistics.best[h]),
            **shared,
        }
        for h, name in enumerate(result.hypotheses)
    ]


def _rate(name: str, rate: Rate | None) -> Row:
    return {name: rate.rate, f"{name}_low": rate.low, f"{name}_high": rate.high} if rate else {}
