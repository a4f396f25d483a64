"""Bad input exits 2, with one message that names the place and the remedy."""

import inspect
from pathlib import Path

import pytest

import beliefmesh
from beliefmesh.cli import main
from beliefmesh.config.options import OPTIONS
from tests.support import ROOT, command

GOOD = """hypotheses = ["fair", "loaded"]
rounds = 5
[graph]
kind = "ring"
[[agents]]
name = "north"
evidence = { fair = [4, 5, 3] }
observations = [0, 2, 1]
distribution = [0.3, 0.3, 0.4]
[[agents]]
name = "south"
symbols = 2
observations = [1]
"""


def refusal(capsys, *arguments):
    assert main(arguments) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert not Path("runs").exists()
    return error


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[4, 5, 3]", "[4, -5, 3]", ["'north'", "'fair'", "entry 2 is -5", "Use counts from 0"]),
        ("[4, 5, 3]", "[4, nan, 3]", ["'north'", "entry 2 is nan"]),
        ("[4, 5, 3]", "[4, 1e13, 3]", ["'north'", "to 1,000,000,000,000"]),
        ("[4, 5, 3]", '[4, "5", 3]', ["'north'", "list of numbers"]),
        ("[4, 5, 3]", "[[4], 5, 3]", ["'north'", "list of numbers"]),
        ("[4, 5, 3]", "[4, 5]", ["'north'", "has 2 symbols, but distribution has 3"]),
        ("{ fair", "{ fiar", ["'north'", "unknown hypothesis 'fiar'", "Did you mean 'fair'"]),
        ("rounds", "round", ["unknown key 'round'", "Did you mean 'rounds'"]),
        ("symbols", "symbol", ["'south'", "unknown key 'symbol'"]),
        ("symbols = 2", "", ["'south'", "Add `symbols = N`"]),
        ("symbols = 2", "symbols = 70000", ["'south'", "from 2 to 65,536"]),
        ("[0, 2, 1]", "[0, 3, 1]", ["'north'", "observation 2 is the unknown symbol 3", "0 to 2"]),
        ("[0, 2, 1]", "[0, 0.5]", ["'north'", "unknown symbol 0.5"]),
        ("[0, 2, 1]", '"lost.txt"', ["lost.txt", "Check the path"]),
        ("observations = [1]", "", ["'south'", "nothing to observe"]),
        ("0.4]", "0.5]", ["'north'", "distribution sums to 1.1", "sum to 1"]),
        ('"south"', '"north"', ["'north' is listed twice"]),
        ('"south"', '"so\\u001bth"', ["printable"]),
        ('name = "south"', "", ["entry 2 has no name"]),
        ('"loaded"', '"fair"', ["'fair' is listed twice"]),
        ('hypotheses = ["fair", "loaded"]', "", ["no hypotheses"]),
        ("rounds = 5", "rounds = 0", ["`rounds` is 0", "from 1 to"]),
        ("rounds = 5", "rounds = true", ["`rounds` is True"]),
        ("rounds = 5", "rounds = ", ["not valid TOML", "line 2"]),
        ('"ring"', '"rung"', ["[graph]", "Did you mean 'ring'"]),
        ('"ring"', '"ring"\nperiod = 3', ["`period` does not apply to 'ring'"]),
        ('"ring"', '"file"\npath = "lost.csv"', ["lost.csv", "Check the path"]),
    ],
)
def test_a_bad_experiment(capsys, old, new, words):
    Path("bad.toml").write_text(GOOD.replace(old, new, 1))
    message = refusal(capsys, "simulate", "bad.toml")
    assert [word for word in words if word not in message] == []
    assert "bad.toml" in message or "lost" in message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run lost.toml", ["lost.toml", "Check the path"]),
        ("run good.toml --agents 5", ["--agents", "lists its agents"]),
        ("run good.toml --graph stranger.csv", ["stranger.csv", "unknown agent 'west'"]),
        ("run good.toml --graph one-way.csv", ["one-way.csv", "south cannot reach north"]),
        ("run --agents 0", ["--agents is 0", "from 1 to"]),
        ("run --agents 2.5", ["--agents is 2.5", "whole number"]),
        ("run --agents many", ["--agents", "'many'"]),
        ("run --agents 5000", ["limit of 1,024", "simulate"]),
        ("run --rounds 1e10", ["--rounds", "1,000,000,000"]),
        ("run --rounds 1e9 --batch 1e9", ["rounds × batch"]),
        ("run --trials 200000", ["limit of 300,000"]),
        ("run --alpha 1", ["--alpha", "between 0 and 1"]),
        ("run --alpha nan", ["--alpha is nan"]),
        ("run --truth h7", ["unknown hypothesis 'h7'"]),
        ("run --evidence-size 9-3", ["smaller first"]),
        ("run --graph rnig", ["Did you mean 'ring'"]),
        ("run --out good.toml", ["good.toml", "--out"]),
        ("run --colour", ["--colour", "--help"]),
        ("simulate --agents 1e6 --graph complete", ["GiB", "smaller"]),
        ("simulate --agents 1e5 --symbols 60000 --hypotheses 900", ["GiB", "smaller"]),
    ],
)
def test_bad_options(capsys, arguments, words):
    Path("good.toml").write_text(GOOD)
    Path("stranger.csv").write_text("north,west,1\n")
    Path("one-way.csv").write_text("north,south,1\n")
    message = refusal(capsys, *arguments.split())
    assert [word for word in words if word not in message] == []


def test_the_real_command_prints_no_traceback():
    Path("bad.toml").write_text(GOOD.replace("[4, 5, 3]", "[4, -5, 3]"))
    done = command("run", "bad.toml")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_python_has_the_same_options_and_errors():
    assert set(inspect.signature(beliefmesh.simulate).parameters) >= set(OPTIONS)
    with pytest.raises(beliefmesh.InputError, match="Did you mean 'agents'"):
        beliefmesh.simulate(agent=3)


def test_rows_above_a_second_wider_header_are_not_silently_dropped():
    header, *rows = (ROOT / "examples/sensors/today.csv").read_text().splitlines()
    lines = [header, *rows[:4], f"{header},extra", *(f"{row},1" for row in rows)]
    Path("today.csv").write_text("\n".join(lines))
    evidence = ROOT / "examples/sensors/labelled.csv"
    result = beliefmesh.simulate(evidence=evidence, label="state", observations="today.csv")
    assert {use.readings for use in result.sensors if use.column == "flow"} == {4 + len(rows)}
