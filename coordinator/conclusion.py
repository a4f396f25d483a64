"""From settled states and the agents' findings to the run's one answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coordinator import answer, verdicts
from coordinator.check import Check, check, network_limit
from coordinator.gaps import SharedGap, warnings
from coordinator.plan import Plan
from protocol import pushsum
from protocol.arrays import Floats, Ints
from protocol.messages import Findings, Rule, Sensors


@dataclass(frozen=True)
class Conclusion:
    """Beliefs are as reported: under a baseline rule, normalised across hypotheses."""

    members: Ints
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


def conclude(
    plan: Plan,
    members: Ints,
    states: Floats,
    findings: list[Findings],
    gaps: Sequence[SharedGap] = (),
) -> Conclusion:
    """Check and judge the members' settled states, (members, width)."""
    terms = plan.terms
    shape = len(members), len(terms.hypotheses), terms.trials
    scores = np.array([found.score for found in findings]).reshape(shape)
    tested = np.array([found.tested for found in findings]).reshape(shape).max(axis=0).T > 0
    limit = network_limit(findings, *shape[1:])
    checked = check(plan, states, findings, limit)
    beliefs = pushsum.beliefs(states).reshape(shape)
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
        settled=as_reported(beliefs[:, :, 0], terms.rule),
        scores=scores[:, :, 0],
        pooled=as_reported(scores.mean(axis=0).T, terms.rule),
        limit=limit.T,
        judgement=judgement,
        check=checked,
        answer=" ".join([answer.sentence(terms, judgement, standing), *warnings(gaps)]),
        standing=standing,
        sensors=[found.sensors for found in findings],
        gaps=gaps,
    )


def as_reported(beliefs: Floats, rule: Rule) -> Floats:
    """Log-beliefs, with hypotheses on the last axis, as the rule reports them."""
    if rule == "uncertain":
        return beliefs
    shifted = beliefs - beliefs.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
