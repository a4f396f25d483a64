"""Experiments whose answers are known exactly, through real processes and the simulator."""

import json

import numpy as np
import pytest

import beliefmesh
from tests.support import CASES, assert_close, command, events, summary_of

BOTH = pytest.mark.parametrize("perform", [beliefmesh.run, beliefmesh.simulate])


def expected(case):
    return json.loads((CASES / case / "expected.json").read_text())


@pytest.mark.parametrize("verb", ["run", "simulate"])
@pytest.mark.parametrize("case", ["three-dice", "funnel", "deaf"])
def test_settled_beliefs_are_exact(case, verb):
    summary = summary_of(command(verb, CASES / case / "experiment.toml", "--json"))
    exact = expected(case)
    assert_close([agent["settled"] for agent in summary["agents"].values()], exact["pooled"])
    assert_close(summary["pooled"], exact["pooled"])
    if "limit" in exact:
        assert_close(summary["limit"], exact["limit"])
    assert summary["check"]["status"] == ("on-course" if "limit" in exact else "estimated")


@BOTH
def test_every_round_of_three_dice(perform):
    history = perform(CASES / "three-dice" / "experiment.toml").history
    for number, agents in enumerate(expected("three-dice")["rounds"], start=1):
        row = history.rounds.tolist().index(number)
        assert_close(history.weights[row], [agents[a]["weight"] for a in history.agents], 1e-12)
        assert_close(history.beliefs[row], [agents[a]["running"] for a in history.agents], 1e-12)


@BOTH
def test_a_starved_agent_has_an_unknown_running_belief(perform):
    agent = perform(CASES / "deaf" / "experiment.toml").summary()["agents"]["a0"]
    assert agent["weight"] < 1e-200
    assert agent["running"] == [None] * 3


def test_the_main_job():
    summary = summary_of(command("run", "--agents", 20, "--json", "--out", "out"))
    assert (summary["outcome"], summary["best"]) == ("identified", "h0")
    assert summary["check"]["status"] == "converged"
    assert set(summary["check"]["steps"].values()) == {"passed"}
    pids = {name: agent["pid"] for name, agent in summary["agents"].items()}
    assert len(set(pids.values())) == 20
    assert {event["agent"]: event["pid"] for event in events("out", "joined")} == pids

    simulated = beliefmesh.simulate(agents=20)
    assert_close([agent["settled"] for agent in summary["agents"].values()], simulated.settled)
    assert_close([agent["running"] for agent in summary["agents"].values()], simulated.running)


def test_the_default_world_converges_on_the_truth_for_95_of_100_seeds():
    results = [beliefmesh.simulate(seed=seed) for seed in range(100)]
    good = [r.check.status == "converged" and r.answer == "The state is h0." for r in results]
    assert sum(good) >= 95


def test_no_agent_can_single_out_the_truth_alone():
    result = beliefmesh.simulate(evidence_size=(5000, 5000), batch=1000)
    lookalikes = (result.scores[:, 1:] > np.log(0.01)).sum(axis=1)
    assert (lookalikes >= 1).all()
    assert result.outcome == "identified"


@pytest.mark.parametrize("symbols", [2, 3, 40])
def test_a_truth_that_no_hypothesis_describes(symbols):
    result = beliefmesh.simulate(truth="none", symbols=symbols, rounds=500)
    assert (result.outcome, result.best) == ("none", None)
    assert result.answer.startswith("None of these")


def test_the_world_follows_its_options():
    result = beliefmesh.simulate(hypotheses=6, symbols=5, truth="h4", evidence_size=(60, 80))
    assert (result.outcome, result.best, len(result.hypotheses)) == ("identified", "h4", 6)


@BOTH
def test_the_gap_closes_with_ten_million_observations(perform):
    result = perform(rounds=100, batch=10**5, evidence_size=(20, 50))
    assert np.abs(result.check.gap).max() < 0.05
    assert result.check.status == "converged"


@BOTH
def test_the_check_passes_with_a_billion_observations(perform):
    check = perform(rounds=100, batch=10**7, evidence_size=(20, 50)).check
    assert check.status == "converged"
    assert set(check.steps.values()) == {"passed"}
    assert check.band.max() < 0.002


def test_the_batch_does_not_change_the_data():
    one_by_one = beliefmesh.simulate(rounds=3000)
    assert_close(beliefmesh.simulate(rounds=30, batch=100).scores, one_by_one.scores, 1e-11)


def test_a_limit_of_minus_infinity_has_no_gap():
    agent = {"name": "a", "evidence": {"x": [3, 1], "y": [4, 0]}, "distribution": [1, 0]}
    result = beliefmesh.simulate({"hypotheses": ["x", "y"], "agents": [agent]})
    assert result.limit[0] == -np.inf
    assert result.summary()["limit"][0] is result.summary()["check"]["gap"][0] is None
    assert (result.check.status, result.best) == ("on-course", "y")


@BOTH
def test_reaching_the_settling_cap_is_an_error(perform):
    with pytest.raises(beliefmesh.RunError, match=r"did not settle in 50 rounds.*differ by"):
        perform(agents=10, graph="ring", rounds=10, max_settling=50)
