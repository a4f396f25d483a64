"""Update rules on real processes, in sweeps and on separate machines, and when they are broken."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import beliefmesh
from beliefmesh.cli import main
from beliefmesh.config.options import UPDATES
from beliefmesh.simulator import request
from tests.sites import NAMES, Sites, write_experiment
from tests.support import ROOT, assert_close, command, finish, settled, summary_of

MEDIAN = f"{ROOT / 'examples' / 'compare_rules.py'}:Median"
SMALL = {"agents": 4, "rounds": 300, "trials": 3, "seed": 5}
BROKEN = """
import numpy as np, beliefmesh
class Broken(beliefmesh.Update):
    def start(self, shape):
        self.logs, self.round = np.zeros(shape), 0
    def send(self, score, targets):
        self.round += 1
        return {send} if self.round > 5 else self.logs
    def receive(self, messages, weights, senders):
        pass
    def belief(self):
        return {belief} if self.round > 5 else self.logs
"""


@pytest.mark.parametrize(
    "options",
    [
        *({"update": rule} for rule in (*UPDATES[1:-1], MEDIAN)),
        {"update": "robust-push-sum", "loss": 0.3, "delay": 2},
        {"update": "min", "trim": 1, "deviants": {"a1": "liar"}, "graph": "complete"},
        {"update": "adaptive", "changes": {150: "h1"}, "quantum": 0.01, "loss": 0.1},
        {"update": "log-linear", "chaos": 1},
    ],
    ids=lambda options: "-".join(options) + "-" + options["update"][-6:],
)
def test_run_equals_simulate(options):
    real = beliefmesh.run(**SMALL, **options)
    simulated = beliefmesh.simulate(**SMALL, **{k: v for k, v in options.items() if k != "chaos"})
    assert_close(real.settled, simulated.settled)
    assert_close(real.curves.beliefs, simulated.curves.beliefs)
    assert real.check.status == simulated.check.status
    if "chaos" in options:
        assert any(event["event"] == "fault" for event in real.events)
    else:
        assert (real.messages, real.bytes) == (simulated.messages, simulated.bytes)


@pytest.mark.parametrize(
    ("send", "belief", "cause", "verb"),
    [
        ("1 / 0", "self.logs", "`send` raised ZeroDivisionError", "run"),
        ("1 / 0", "self.logs", "`send` raised ZeroDivisionError", "simulate"),
        ("self.logs", "self.logs[0]", "`belief` gave the shape (1,), not (3, 1)", "run"),
        ("None", "self.logs", "`send` gave NoneType", "simulate"),
        ("self.logs + np.nan", "self.logs", "not finite in round 6", "simulate"),
        ("[self.logs] * 9", "self.logs", "9 messages", "simulate"),
    ],
)
def test_a_broken_rule_gives_one_clear_error(send, belief, cause, verb):
    Path("rule.py").write_text(BROKEN.format(send=send, belief=belief))
    done = command(verb, "--agents", 4, "--rounds", 50, "--update", "rule.py:Broken")
    assert done.returncode in (1, 2) and "Traceback" not in done.stderr
    assert " ".join(done.stderr.split()).count(cause) == 1, done.stderr


def test_each_site_names_the_rule_itself():
    sites = Sites(reveal=True)
    expected = beliefmesh.simulate("whole/network.toml", update=MEDIAN)
    coordinator = sites.coordinator("127.0.0.1:0", "--update", MEDIAN)
    agents = [sites.agent(name, "--update", MEDIAN) for name in NAMES]
    assert_close(settled(summary_of(finish(coordinator))), expected.settled)
    assert [finish(agent).returncode for agent in agents] == [0] * 4

    sites.coordinator("127.0.0.1:0", "--update", MEDIAN, out="again")
    assert "this site has not named" in " ".join(finish(sites.agents()[0]).stderr.split())


def test_masks_refuse_another_rule():
    network = write_experiment("network.toml", NAMES, 5, 'update = "min"')
    assert main(["keys", str(network), "--out", "keys"]) == 0
    done = command("coordinator", network, "--listen=127.0.0.1:0", "--key=keys/coordinator.key")
    assert done.returncode == 2 and "--reveal" in done.stderr


def test_a_sweep_varies_the_rule():
    rules = ["log-linear", MEDIAN]
    table = beliefmesh.sweep(vary={"update": rules}, **SMALL)
    expected = [beliefmesh.simulate(update=rule, **SMALL).trials.pooled for rule in rules]
    assert_close(table["belief"], np.mean(expected, axis=1).ravel())


def test_the_curves_are_stored_and_reported():
    result = beliefmesh.simulate(update="linear", out="out", **SMALL)
    stored = beliefmesh.load("out")
    assert_close(stored.curves.leads, result.curves.leads)
    assert stored.learning == result.learning and stored.messages == 300 * 8
    assert "linear" in Path("out/report.html").read_text()


def test_the_example_compares_five_rules_in_under_40_lines():
    example = ROOT / "examples" / "compare_rules.py"
    assert len(example.read_text().splitlines()) < 40
    results = runpy.run_path(str(example), run_name="__main__")["results"]
    assert len(results) == 5 and Path("rules.png").stat().st_size > 10_000


HEEDING = np.array([[0, 3, 0, 1], [2, 2, 0, 0], [0, 1, 3, 0], [1, 0, 1, 2]]) / 4


@pytest.mark.parametrize("update", ["log-linear", "adaptive", "linear", "min"])
@pytest.mark.parametrize(
    "world",
    [
        {"graph": "star", "changes": {150: "h1"}},
        {"graph": "random", "trials": 1, "batch": 3},
        {"graph": "random", "weights": HEEDING, "rule": "dogmatic", "batch": 200},
        {"weights": HEEDING},
    ],
    ids=lambda world: "-".join(world),
)
def test_agents_that_are_simulated_together_do_as_they_do_alone(update, world, monkeypatch):
    if update == "min":  # which takes no weights
        world = {key: value for key, value in world.items() if key != "weights"}
    together = beliefmesh.simulate(update=update, **SMALL | world)
    monkeypatch.setattr(request, "Stacked", request.Stepped)
    alone = beliefmesh.simulate(update=update, **SMALL | world)
    assert_close(together.history.beliefs, alone.history.beliefs)
    assert_close(together.curves.beliefs, alone.curves.beliefs)
    assert (together.messages, together.bytes) == (alone.messages, alone.bytes)
