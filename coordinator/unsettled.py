"""The conclusion of a run whose update rule does not settle. Each agent keeps its own belief."""

import numpy as np

from coordinator import verdicts
from coordinator.check import Check
from coordinator.conclusion import Conclusion
from coordinator.plan import Plan
from coordinator.total import Total
from protocol import pushsum


def describe(plan: Plan, total: Total) -> Conclusion:
    """Rank the honest agents' mean log-belief. Nothing is tested, so nothing is claimed."""
    terms = plan.terms
    assert terms.stepping
    shape = len(total.members), len(terms.hypotheses), terms.trials
    beliefs = pushsum.beliefs(total.states).reshape(shape)
    honest = beliefs[plan.honest(total.members)]
    pooled = honest.mean(axis=0).T
    judgement, unknown = verdicts.rank(pooled), np.full(pooled.shape, np.nan)
    best = judgement.best[0]
    agreeing = int(verdicts.rank(honest[:, :, 0]).leaders[:, best].sum())
    who = "agents that follow it" if terms.stepping.deviants else "agents"
    tie = ", in a tie" * bool(judgement.leaders[0].sum() > 1)
    return Conclusion(
        total.members,
        total.rounds,
        0,
        settled=beliefs[:, :, 0],
        scores=total.parts.reshape(shape)[:, :, 0],
        pooled=pooled,
        limit=unknown,
        judgement=judgement,
        check=Check.untested("unchecked", len(terms.hypotheses)),
        answer=(
            f"Under the {terms.stepping.update} update, {agreeing:,} of {len(honest):,} {who} rank "
            f"{terms.hypotheses[best]} first{tie}. It gives no verdicts."
        ),
        standing={},
        sensors=[found.sensors for found in total.findings],
    )
