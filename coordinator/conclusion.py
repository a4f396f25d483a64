"""From settled states and the agents' findings to the run's one answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from coordinator import answer, verdicts
from coordinator.check import Check, check, network_limit
from coordinator.gaps import SharedGap, warnings
from coordinator.plan import Plan
from coordinator.total import Total
from protocol import pushsum
from protocol.arrays import Floats, Ints
from protocol.messages import Rule, Sensors


@dataclass(frozen=True)
class Conclusion:
    """Beliefs are as reported: under a baseline rule, normalised across hypotheses."""

    members: Ints
    rounds: int
    settling_rounds: int
    settled: Floats
    """(members, hypotheses), in the first trial."""
    scores: Floats
    """(members, hypotheses), in the first trial."""
    pooled: Floats
    """(trials, hypotheses)."""
    limit: Floats
    """(trials, hypotheses)."""
    judgement: verdicts.Judgement
    check: Check
    answer: str
    standing: dict[str, str]
    """The hypotheses that are not ruled out, each with the reason, in the first trial."""
    sensors: list[Sensors | None]
    """By member: how one that reads a table scored its columns."""
    gaps: Sequence[SharedGap] = ()
    """Where a live run may have missed rows."""

    def with_gaps(self, gaps: Sequence[SharedGap]) -> "Conclusion":
        """The same, saying where rows may be missing."""
        return replace(self, gaps=gaps, answer=" ".join([self.answer, *warnings(gaps)]))


def conclude(plan: Plan, total: Total) -> Conclusion:
    """Check and judge the settled beliefs."""
    terms, members, findings = plan.terms, total.members, total.findings
    shape = len(members), len(terms.hypotheses), terms.trials
    scores = total.parts.reshape(shape)
    tested = np.array([found.tested for found in findings]).reshape(shape).max(axis=0).T > 0
    limit = network_limit(findings, *shape[1:])
    checked = check(plan, total, limit)
    beliefs = pushsum.beliefs(total.states).reshape(shape)
    if checked.status == "failed":
        judgement = verdicts.withhold(tested)
    elif terms.rule == "uncertain":
        judgement = verdicts.judge(beliefs.mean(axis=0).T, tested, len(members), plan.alpha)
    else:
        judgement = verdicts.rank(beliefs.mean(axis=0).T)
    scarce = np.array([found.scarce for found in findings]).sum(axis=0)
    holders = np.array([found.tested for found in findings]).reshape(shape)[:, :, 0].sum(axis=0)
    standing = answer.standing(terms.hypotheses, judgement, 2 * scarce > holders)
    return Conclusion(
        members,
        total.rounds,
        total.settling_rounds,
        settled=as_reported(beliefs[:, :, 0], terms.rule),
        scores=scores[:, :, 0],
        pooled=as_reported(scores.mean(axis=0).T, terms.rule),
        limit=limit.T,
        judgement=judgement,
        check=checked,
        answer=answer.sentence(terms, judgement, standing),
        standing=standing,
        sensors=[found.sensors for found in findings],
    )


def as_reported(beliefs: Floats, rule: Rule) -> Floats:
    """Log-beliefs, with hypotheses on the last axis, as the rule reports them."""
    if rule == "uncertain":
        return beliefs
    shifted = beliefs - beliefs.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
