"""A live run's verdict, as one line."""

import time
from typing import Any

import numpy as np
from msgspec import to_builtins

from beliefmesh.result import SUMMARY_FORMAT, finite
from coordinator.conclusion import Conclusion
from coordinator.plan import Plan
from protocol.errors import listing


def verdict_of(plan: Plan, conclusion: Conclusion, rows: list[int]) -> dict[str, Any]:
    """The summary's keys that change from verdict to verdict, and the rows that it is about."""
    hypotheses, judgement = plan.terms.hypotheses, conclusion.judgement
    absent = np.setdiff1d(np.arange(len(plan.names)), conclusion.members)
    return {
        "format": SUMMARY_FORMAT,
        "time": round(time.time(), 4),
        "rows": max(rows),
        "fewest_rows": min(rows),
        "missing": [plan.names[index] for index in absent],
        "gaps": to_builtins(conclusion.gaps),
        "answer": conclusion.answer,
        "outcome": str(judgement.outcome[0]),
        "best": hypotheses[judgement.best[0]] if judgement.best[0] >= 0 else None,
        "hypotheses": hypotheses,
        "verdicts": dict(zip(hypotheses, judgement.verdicts[0].tolist(), strict=False)),
        "standing": conclusion.standing,
        "pooled": finite(conclusion.pooled[0]),
        "check": {"status": conclusion.check.status},
    }


def as_text(verdict: dict[str, Any]) -> str:
    """The line for people to read."""
    clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(verdict["time"]))
    missing = f"Left out: {listing(verdict['missing'])}. " if verdict["missing"] else ""
    return f"{clock}  row {verdict['rows']:,}  {missing}{verdict['answer']}"
