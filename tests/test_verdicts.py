import numpy as np
import pytest

import beliefmesh
from coordinator.verdicts import judge

T = -np.log(0.01)
WORDS = {"s": "supported", "r": "rejected", "?": "undecided", "-": "untested"}


@pytest.mark.parametrize(
    ("factors", "verdicts", "outcome", "leaders"),
    [
        ([T, -T, -99], "srr", "identified", [0]),
        ([T, -T, 0], "sr-", "undecided", [0]),
        ([T - 0.01, -T, -99], "?rr", "undecided", [0]),
        ([1, 2 + T, 0], "?s?", "undecided", [1]),
        ([3, 2 + T, -99], "?sr", "undecided", [1]),
        ([20, 20 + 1e-10, 9], "sss", "undecided", [0, 1]),
        ([-1, 0, -2], "?-?", "undecided", [0]),
        ([-T, -50, 0], "rr-", "none", []),
        ([0, 0, 0], "---", "undecided", []),
    ],
)
def test_verdicts_follow_the_network_bayes_factor(factors, verdicts, outcome, leaders):
    tested = np.array([[mark != "-" for mark in verdicts]])
    judgement = judge(np.array([factors]) / 4, tested, agents=4, alpha=0.01)
    assert judgement.verdicts[0].tolist() == [WORDS[mark] for mark in verdicts]
    assert judgement.outcome[0] == outcome
    assert np.flatnonzero(judgement.leaders[0]).tolist() == leaders
    assert judgement.best[0] == (leaders[0] if leaders else -1)


def coins(agents, rival, evidence):
    likelihoods = {"a": [0.5, 0.5], "b": [rival, 1 - rival]}
    own = {"likelihoods": likelihoods, "evidence": evidence}
    listed = [{"name": f"n{index}"} | own for index in range(agents)]
    return {"hypotheses": ["a", "b"], "truth": "a", "agents": listed}


@pytest.mark.parametrize("agents", [5, 20, 100])
@pytest.mark.parametrize(("rival", "sizes"), [(0.55, (5, 100)), (0.52, (1, 1000)), (0.6, (2, 30))])
def test_a_well_known_neighbour_is_not_named_for_a_barely_known_truth(agents, rival, sizes):
    world = coins(agents, rival, dict(zip("ab", sizes, strict=True)))
    rates = beliefmesh.simulate(world, trials=300, rounds=10, batch=1000).statistics.rates
    assert rates["wrong_best"].rate > 0.3  # the neighbour does lead
    assert rates["misidentified"].rate <= 0.01


def test_a_wrong_state_is_named_in_at_most_alpha_of_worlds_with_very_unequal_evidence():
    wrong = named = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        agents = []
        for index in range(rng.integers(2, 30)):
            truth = rng.dirichlet([1, 1, 1])
            near = {name: rng.dirichlet(truth * 40 + 1) for name in "bc"}
            sizes = {"a": int(rng.integers(1, 8)), "b": 300, "c": int(rng.integers(30, 3000))}
            agents.append(
                {"name": f"n{index}", "likelihoods": {"a": truth, **near}, "evidence": sizes}
            )
        world = {"hypotheses": list("abc"), "truth": "a", "agents": agents}
        result = beliefmesh.simulate(world, trials=50, rounds=5, batch=400, seed=seed)
        wrong += result.statistics.rates["misidentified"].count
        named += result.statistics.rates["identified"].count
    assert wrong <= 0.01 * 40 * 50 < named


def test_the_default_world_is_identified_for_95_of_100_seeds():
    results = [beliefmesh.simulate(seed=seed) for seed in range(100)]
    assert sum((r.outcome, r.best) == ("identified", "h0") for r in results) >= 95


def test_an_undecided_answer_names_what_stands_and_why():
    result = beliefmesh.simulate(coins(20, 0.55, {"a": 5, "b": 100}))
    assert result.standing == {"a": "little evidence", "b": "fits"}
    assert result.answer.startswith("Undecided: a, b cannot be ruled out. There is little evidence")
    unknown = beliefmesh.simulate(coins(20, 0.5, {"b": 100}))
    assert (unknown.outcome, unknown.standing["a"]) == ("undecided", "no evidence")
    assert beliefmesh.simulate(hypotheses=20, seed=20).outcome == "undecided"


def test_naming_a_state_when_none_is_true_counts_as_misidentified():
    world = coins(5, 0.9, {"a": 50, "b": 50}) | {"truth": "none"}
    world["agents"] = [agent | {"distribution": [0.52, 0.48]} for agent in world["agents"]]
    result = beliefmesh.simulate(world, trials=50, rounds=500)
    named = (result.trials.outcome == "identified").sum()
    assert result.statistics.rates["misidentified"].count == named > 0
