"""The check must fail when something is wrong. Each test breaks real agents in one way."""

import beliefmesh
from tests.support import command, summary_of


def failed_steps(*arguments):
    summary = summary_of(command("run", "--agents", 6, "--rounds", 300, "--json", *arguments), 1)
    assert (summary["outcome"], summary["best"]) == ("failed", None)
    assert summary["check"]["status"] == "failed"
    assert set(summary["verdicts"].values()) == {"undecided"}
    return {step for step, result in summary["check"]["steps"].items() if result == "failed"}


def test_one_share_zeroed_in_transit(sabotage):
    sabotage("""
from protocol import wire
decode = wire.decode_share
def zeroing(data):
    share = decode(data)
    return (*share[:4], bytes(len(share[4]))) if share[2:4] == (100, 2) else share
wire.decode_share = zeroing
""")
    assert failed_steps("--graph", "ring") == {"conservation", "agreement"}


def test_a_wrong_out_degree(sabotage):
    sabotage("""
from protocol import pushsum
pushsum.split = lambda state, parts: state / (parts + 1)
""")
    assert failed_steps() == {"conservation", "agreement"}


def test_a_wrong_formula_for_the_limit(sabotage):
    sabotage("""
from agent.models.categorical import Categorical
limit = Categorical.limit
Categorical.limit = lambda *arguments: limit(*arguments) + 1e-4
""")
    assert failed_steps() == {"limit"}


def test_observations_that_contradict_their_stated_distribution():
    agent = {"name": "a", "evidence": {"x": [9, 1]}, "observations": [1] * 500}
    experiment = {"hypotheses": ["x"], "agents": [agent | {"distribution": [0.9, 0.1]}]}
    result = beliefmesh.simulate(experiment)
    assert (result.outcome, result.check.steps["sampling"]) == ("failed", "failed")
    assert "do not fit the stated distributions, for x" in result.check.problems[0]
