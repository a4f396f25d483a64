"""From settled states and the agents' findings to the run's one answer."""

from dataclasses import dataclass

import numpy as np

from coordinator import verdicts
from coordinator.check import Check, check, network_limit
from coordinator.plan import Plan
from protocol import pushsum
from protocol.arrays import Floats, Ints
from protocol.errors import listing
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
    sensors: list[Sensors | None]
    """By member: how one that reads a table scored its columns."""


def conclude(plan: Plan, members: Ints, states: Floats, findings: list[Findings]) -> Conclusion:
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
    return Conclusion(
        members,
        settled=as_reported(beliefs[:, :, 0], terms.rule),
        scores=scores[:, :, 0],
        pooled=as_reported(scores.mean(axis=0).T, terms.rule),
        limit=limit.T,
        judgement=judgement,
        check=checked,
        answer=_sentence(plan, judgement),
        sensors=[found.sensors for found in findings],
    )


def as_reported(beliefs: Floats, rule: Rule) -> Floats:
    """Log-beliefs, with hypotheses on the last axis, as the rule reports them."""
    if rule == "uncertain":
        return beliefs
    shifted = beliefs - beliefs.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _sentence(plan: Plan, judgement: verdicts.Judgement) -> str:
    names, rule = np.array(plan.terms.hypotheses), plan.terms.rule
    outcome, leaders = judgement.outcome[0], names[judgement.leaders[0]]
    if outcome == "failed":
        return "No answer: the check failed."
    tie = f" (tied with {listing(leaders[1:])})" if len(leaders) > 1 else ""
    if rule != "uncertain":
        return f"The {rule} rule ranks {leaders[0]} first{tie}. It gives no verdicts."
    given = judgement.verdicts[0]
    untested = names[given == "untested"]
    caveat = f" No agent has evidence for {listing(untested)}." if len(untested) else ""
    if outcome == "identified":
        return f"The state is {leaders[0]}.{caveat}"
    if outcome == "none":
        return f"None of these: every tested hypothesis is rejected.{caveat}"
    if len(leaders) == 0:
        return f"Undecided.{caveat}"
    rivals = [
        name for name in names[np.isin(given, ["supported", "undecided"])] if name != leaders[0]
    ]
    doubt = f"{listing(rivals)} cannot be ruled out" if rivals else "it lacks support"
    return f"Undecided: {leaders[0]} is best{tie}, but {doubt}.{caveat}"
