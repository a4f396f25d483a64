"""An agent without evidence believes nothing alone, and learns through the network."""

import numpy as np

from beliefmesh.api import simulate
from beliefmesh.research.claims import theory
from beliefmesh.research.claims.claim import Claim, Comparison
from beliefmesh.views.figures import style

_ROUNDS = 20_000
_INFORMED = 4
_TRUTH = [0.6, 0.2, 0.2]
_EVIDENCE = {"true": [12, 4, 4], "rival": [4, 7, 4]}


def reproduce(seed: int) -> Claim:
    """Simulate the newcomer alone, and then among others."""
    newcomer = {"name": "newcomer", "distribution": _TRUTH}
    others = [
        {"name": f"a{index}", "evidence": _EVIDENCE, "distribution": _TRUTH}
        for index in range(_INFORMED)
    ]
    alone, together = (
        simulate({"hypotheses": list(_EVIDENCE), "agents": agents}, rounds=_ROUNDS, seed=seed)
        for agents in ([newcomer], [newcomer, *others])
    )
    rng, weights = np.random.default_rng([seed, 2]), np.full(_INFORMED, 1 / (_INFORMED + 1))
    comparisons = []
    with style.canvas(3.3) as figure:
        left, right = style.panels(figure, 2)
        for h, (name, evidence) in enumerate(_EVIDENCE.items()):
            path = alone.history.beliefs[:, 0, h]
            quantity = f"alone, {name}: the belief farthest from 1"
            comparisons.append(Comparison.near(quantity, np.exp(path[abs(path).argmax()]), 1, 0))
            limit = theory.weighted_limit([evidence] * _INFORMED, _TRUTH, weights, _ROUNDS, rng)
            quantity = f"in the network, {name}: the newcomer's log-belief"
            comparisons.append(Comparison.near(quantity, together.settled[0, h], *limit))
            for axes, history in ((left, alone.history), (right, together.history)):
                look = {"c": style.COLOURS[h], "ls": style.DASHES[h], "label": f"{name} hypothesis"}
                axes.plot(history.rounds, np.exp(history.beliefs[:, 0, h]), **look)
            right.axhline(np.exp(limit[0]), c=style.INK, lw=1, ls=":", label="Theorem 1")
        for axes, title in ((left, "alone"), (right, f"among {_INFORMED} agents with evidence")):
            axes.set(title=title, xscale="log", xlabel="round", ylabel="the newcomer's belief")
            axes.set_xlim(1, _ROUNDS)
            style.label_powers(axes.xaxis)
            style.log_y(axes, 0.02, 50)
        style.legend(figure, style.labelled(left, right))
    return Claim(
        "No evidence leaves a belief at 1, yet the agent learns through the network",
        f"A newcomer has no evidence for any hypothesis. Alone, {_ROUNDS:,} observations leave its "
        f"beliefs at exactly 1. Among {_INFORMED} agents with evidence, it reaches the network's "
        "limit like any other.",
        comparisons,
        figure,
    )
