"""Each reproduced claim, asserted on its numbers."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import beliefmesh
from agent.models.categorical import Categorical
from beliefmesh.cli import main
from tests.support import finish, start

pytestmark = pytest.mark.timeout(420)  # the first test waits for all six claims


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("claims")
    done = finish(start("reproduce", "--out", out, cwd=out), timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "All 6 claims are reproduced." in done.stdout
    return out


def rows(folder, claim, words=""):
    table = pd.read_csv(folder / "claims.csv")
    found = table[(table["claim"] == claim) & table["quantity"].str.contains(words, regex=False)]
    assert len(found) > 0
    assert found["measured"].between(found["low"], found["high"]).all()
    return found


def test_every_claim_has_its_figure(folder):
    assert len(list(folder.glob("claim-[1-6].svg"))) == 6
    assert (folder / "report.html").read_text().count("<figure") == 6


def test_push_sum_reaches_the_limit_and_plain_averaging_another_value(folder):
    assert rows(folder, 1, "processes")["measured"].item() == 12
    push_sum, plain = rows(folder, 1, "push-sum"), rows(folder, 1, "plain averaging")
    assert (plain["low"].to_numpy() > push_sum["high"].to_numpy()).all()
    assert (
        12 * push_sum["high"].iloc[1] < math.log(0.01) < -math.log(0.01) < 12 * plain["low"].iloc[1]
    )


def test_an_agent_without_evidence_learns_only_through_the_network(folder):
    assert rows(folder, 2, "alone")["measured"].tolist() == [1, 1]
    network = rows(folder, 2, "network")
    assert network["high"].iloc[1] < -1 and network["low"].iloc[0] > 1


def test_evidence_raises_the_truth_and_sinks_the_wrong(folder):
    true, wrong = rows(folder, 3, "true,"), rows(folder, 3, "wrong,")
    assert (true["low"].to_numpy()[1:] > true["high"].to_numpy()[:-1]).all()
    assert true["theory"].diff().iloc[-1] == pytest.approx(math.log(10) / 2, abs=0.01)
    assert (np.diff(wrong["measured"][1:]) < 0).all() and wrong["high"].iloc[-1] < -200


def test_monte_carlo_agrees_with_proposition_2s_exact_table(folder):
    surrogate, uncertain = rows(folder, 4, "surrogate"), rows(folder, 4, "rejects the truth")
    ranked = rows(folder, 4, "ranks the rival first")
    assert ranked["theory"].round(2).tolist() == [0.94, 0.34, 0.11]
    assert surrogate["theory"].round(4).tolist() == [0.9729, 0.4677, 0.1112]
    assert uncertain["theory"].round(5).tolist() == [0, 0.00014, 0.00017]
    for found, trials in ((surrogate, 20_000), (uncertain, 100_000), (ranked, 100_000)):
        errors = np.sqrt(found["theory"] * (1 - found["theory"]) / trials)
        assert ((found["measured"] - found["theory"]).abs() <= 3 * errors).all()


def test_the_surrogate_rule_discards_the_true_die_and_the_uncertain_rule_keeps_it(folder):
    assert rows(folder, 5, "estimate")["theory"].tolist() == [0.6, 0.4, 0.15]
    assert rows(folder, 5, "surrogate")["high"].item() < 0
    beliefs = rows(folder, 5, "uncertain")
    assert beliefs["low"].iloc[:2].min() > math.log(0.01) > beliefs["high"].iloc[2]


def test_the_truth_is_ever_rejected_less_often_than_alpha(folder):
    found = rows(folder, 6)
    alphas = found["theory"]
    assert (found["measured"] <= alphas + 3 * np.sqrt(alphas / 20_000)).all()
    assert (found["measured"] > alphas / 10).all()


def test_a_wrong_model_is_not_reproduced(monkeypatch, capsys):
    steps = Categorical.steps
    monkeypatch.setattr(Categorical, "steps", lambda *arguments: 1.02 * steps(*arguments))
    assert main(["reproduce", "2", "--out", "out"]) == 1
    assert "Not reproduced: claim 2." in capsys.readouterr().out
    assert "Not reproduced" in Path("out/report.html").read_text()


def test_python_gives_the_claims_and_writes_nothing():
    (claim,) = beliefmesh.reproduce([2], seed=3).values()
    assert claim.holds and len(claim.figure.axes) == 2
    assert main(["reproduce", "7"]) == main(["reproduce", "--seed", "-1"]) == 2
    assert list(Path().iterdir()) == []
