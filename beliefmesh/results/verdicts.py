"""A live run's verdict, as one line."""

import time
from typing import Any

from beliefmesh.results.summary import FORMAT, strict, summarise
from coordinator.conclusion import Conclusion
from coordinator.plan import Plan
from protocol.errors import listing

_KEYS = (
    "agents", "missing", "gaps", "answer", "outcome", "best", "hypotheses", "verdicts", "standing",
    "pooled",
)  # fmt: skip


def verdict_of(plan: Plan, conclusion: Conclusion, rows: list[int]) -> dict[str, Any]:
    """The summary's keys that change from verdict to verdict, and the rows that it is about."""
    found = summarise(plan, conclusion)
    return {
        "format": FORMAT,
        "time": round(time.time(), 4),
        "rows": max(rows),
        "fewest_rows": min(rows),
        **{key: strict(found[key]) for key in _KEYS},
        "check": {"status": conclusion.check.status},
    }


def as_text(verdict: dict[str, Any]) -> str:
    """The line for people to read."""
    clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(verdict["time"]))
    missing = f"Left out: {listing(verdict['missing'])}. " if verdict["missing"] else ""
    return f"{clock}  row {verdict['rows']:,}  {missing}{verdict['answer']}"
