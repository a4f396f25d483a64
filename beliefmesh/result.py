"""What a run gives: numpy arrays in Python, and a strict JSON summary."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import to_builtins

from beliefmesh.options import StrPath
from beliefmesh.tables.sensor_use import SensorUse, by_agent, sensor_uses, table_notes
from beliefmesh.trial_statistics import Statistics, measure
from coordinator.check import Check
from coordinator.conclusion import Conclusion, as_reported
from coordinator.gaps import SharedGap
from coordinator.plan import Plan
from coordinator.trajectory import Trajectory
from protocol import pushsum
from protocol.arrays import Array, Bools, Floats, Ints

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SUMMARY_FORMAT = 1


@dataclass(frozen=True)
class History:
    """The first trial, at sampled rounds. It covers missing agents too; NaN is unknown."""

    agents: list[str]
    rounds: Ints
    weights: Floats
    """(rounds, agents)."""
    beliefs: Floats
    """(rounds, agents, hypotheses)."""
    edges: Ints
    """Rows of (round, source, target) for the first `graph_rounds` rounds."""
    graph_rounds: int


@dataclass(frozen=True)
class Trials:
    """Every trial's result, with trials on the first axis."""

    pooled: Floats
    limit: Floats
    verdicts: Array
    outcome: Array
    best: Ints
    """The best hypothesis's place, or -1 if there is none."""
    leaders: Bools
    """The best hypothesis, and any that tie with it."""

    @property
    def gap(self) -> Floats:
        """The pooled value minus the limit; NaN where the limit is not finite."""
        return self.pooled - np.where(np.isfinite(self.limit), self.limit, np.nan)


@dataclass(frozen=True, repr=False)
class Result:
    """Beliefs are natural logs, by `agents` and `hypotheses`, for the first trial."""

    hypotheses: list[str]
    agents: list[str]
    missing: list[str]
    """The agents left out. The result is that of the others."""
    answer: str
    outcome: str
    best: str | None
    ties: list[str]
    verdicts: dict[str, str]
    pooled: Floats
    limit: Floats
    check: Check
    settled: Floats
    scores: Floats
    running: Floats
    weights: Floats
    pids: list[int]
    rounds: int
    settling_rounds: int
    seconds: dict[str, float]
    history: History
    trials: Trials
    settings: dict[str, Any]
    events: list[dict[str, Any]] = field(default_factory=list)
    folder: Path | None = None
    sensors: list[SensorUse] = field(default_factory=list)
    """How each column of a table was scored."""
    notes: list[str] = field(default_factory=list)
    """What was left out of the tables, and why."""
    standing: dict[str, str] = field(default_factory=dict)
    """The hypotheses that are not ruled out, each with the reason."""
    gaps: list[SharedGap] = field(default_factory=list)
    """Where a live run may have missed rows."""

    def __repr__(self) -> str:
        return f"<Result: {self.answer} Check: {self.check.status}.>"

    def _repr_html_(self) -> str:
        from beliefmesh.report.pages import notebook_view

        return notebook_view(self)

    @cached_property
    def statistics(self) -> Statistics:
        """Rates with confidence intervals, and the gap's distribution, over all trials."""
        return measure(self)

    def plot(
        self,
        figure: str = "beliefs",
        path: StrPath | None = None,
        *,
        hypotheses: Sequence[str] | None = None,
    ) -> "Figure":
        """Draw "beliefs", "gap", "disagreement", "weights" or "trials" with matplotlib.

        `path` saves it too, as .svg, .pdf or .png. `hypotheses` chooses up to six to show.
        """
        from beliefmesh.figures.run import plot

        return plot(self, figure, path, hypotheses)

    def to_dataframe(self, table: str = "agents") -> "DataFrame":
        """A tidy table: "agents", "history", "trials" or "edges"."""
        from beliefmesh.frames import frame

        return frame(self, table)

    def against(self, hypothesis: str, most: int = 3) -> list[tuple[str, float]]:
        """The agents that weigh most against a hypothesis, and any that tie with the last."""
        scores = self.scores[:, self.hypotheses.index(hypothesis)]
        order = np.argsort(scores, kind="stable")
        last = scores[order[:most]].max(initial=-np.inf)
        worst = order[scores[order] - pushsum.TOLERANCE * np.abs(scores[order]) <= last]
        return [(self.agents[index], float(scores[index])) for index in worst if scores[index] < 0]

    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        columns = self.pids, *map(finite, (self.weights, self.running, self.settled, self.scores))
        keys = "pid", "weight", "running", "settled", "score"
        sensors = by_agent(self.sensors)
        return {
            "format": SUMMARY_FORMAT,
            "hypotheses": self.hypotheses,
            "missing": self.missing,
            "gaps": to_builtins(self.gaps),
            "answer": self.answer,
            "outcome": self.outcome,
            "best": self.best,
            "ties": self.ties,
            "verdicts": self.verdicts,
            "standing": self.standing,
            "pooled": finite(self.pooled),
            "limit": finite(self.limit),
            "check": {
                key: finite(value) if isinstance(value, np.ndarray) else value
                for key, value in vars(self.check).items()
            },
            **({"trials": asdict(self.statistics)} if len(self.trials.outcome) > 1 else {}),
            "rounds": self.rounds,
            "settling_rounds": self.settling_rounds,
            "seconds": self.seconds,
            "notes": self.notes,
            "agents": {
                name: dict(zip(keys, row, strict=True)) | sensors.get(name, {})
                for name, *row in zip(self.agents, *columns, strict=True)
            },
        }


def failure_summary(hypotheses: list[str], error: str) -> dict[str, Any]:
    """The summary of a run that gave no settled answer."""
    unknown = [None] * len(hypotheses)
    return {
        "format": SUMMARY_FORMAT,
        "hypotheses": hypotheses,
        "missing": [],
        "gaps": [],
        "error": error,
        "outcome": "failed",
        "best": None,
        "verdicts": dict.fromkeys(hypotheses, "undecided"),
        "pooled": unknown,
        "limit": unknown,
        "check": {"status": "failed", "gap": unknown},
        "seconds": dict.fromkeys(["startup", "rounds", "settling"]),
        "agents": {},
    }


def finite(values: Floats) -> Any:
    """Nested lists for strict JSON, with None for what is unknown or infinite."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def build_result(
    plan: Plan, conclusion: Conclusion, trajectory: Trajectory, **details: Any
) -> Result:
    """Put names to a conclusion. `details` are the fields that only the launcher knows."""
    hypotheses, judgement, members = plan.terms.hypotheses, conclusion.judgement, conclusion.members
    sampled, states = trajectory.arrays()
    edges = trajectory.edges
    history = History(
        plan.names,
        sampled,
        states[:, :, 0],
        as_reported(pushsum.beliefs(states), plan.terms.rule),
        np.column_stack([edges.offset + 1, edges.source, edges.target]),
        trajectory.graph_rounds,
    )
    unknown = np.full(states.shape[1:], np.nan)
    last = trajectory.states.get(conclusion.rounds, unknown)[members]
    leaders = [hypotheses[place] for place in np.flatnonzero(judgement.leaders[0])]
    return Result(
        hypotheses=hypotheses,
        agents=[plan.names[index] for index in members.tolist()],
        missing=[plan.names[i] for i in np.setdiff1d(np.arange(len(plan.names)), members)],
        answer=conclusion.answer,
        outcome=str(judgement.outcome[0]),
        best=leaders[0] if leaders else None,
        ties=leaders[1:],
        verdicts=dict(zip(hypotheses, judgement.verdicts[0].tolist(), strict=False)),
        standing=conclusion.standing,
        gaps=[*conclusion.gaps],
        pooled=conclusion.pooled[0],
        limit=conclusion.limit[0],
        check=conclusion.check,
        settled=conclusion.settled,
        scores=conclusion.scores,
        running=as_reported(pushsum.beliefs(last), plan.terms.rule),
        weights=last[:, 0],
        rounds=conclusion.rounds,
        settling_rounds=conclusion.settling_rounds,
        sensors=sensor_uses(plan, conclusion),
        notes=table_notes(plan, conclusion, details["settings"]),
        history=history,
        trials=Trials(
            conclusion.pooled,
            conclusion.limit,
            judgement.verdicts,
            judgement.outcome,
            judgement.best,
            judgement.leaders,
        ),
        **details,
    )
