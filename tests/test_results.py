"""A result in Python: loading it, its tables, its figures and its notebook display."""

import csv
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import beliefmesh
from beliefmesh.cli import main
from tests.support import CASES, TABLES, environment

SMALL = {"agents": 3, "rounds": 50, "report": False}
IMPOSSIBLE = {
    "hypotheses": ["sure", "impossible"],
    "rounds": 40,
    "agents": [{"name": "a", "evidence": {"impossible": [1, 1]}, "distribution": [1, 0]}],
}
FILES = ["settings.json", "summary.json", "trajectories.npz", "trials.npz", "events.jsonl"]


def assert_same(first, second):
    if dataclasses.is_dataclass(first):
        for field in dataclasses.fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, np.ndarray):
        np.testing.assert_array_equal(first, second, strict=True)
    else:
        assert json.dumps(first, default=str) == json.dumps(second, default=str)


@pytest.mark.parametrize(
    ("experiment", "options"),
    [
        (None, {"trials": 5, "rounds": 50}),
        (None, {"trials": 5, "rounds": 50, "rule": "surrogate"}),
        (CASES / "deaf" / "experiment.toml", {}),
        (IMPOSSIBLE, {}),
        (None, TABLES | {"ignore": "valve"}),
    ],
)
def test_load_gives_back_the_whole_result(experiment, options):
    result = beliefmesh.simulate(experiment, out="run", report=False, **options)
    assert_same(beliefmesh.load("run"), result)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["gone", "overwritten", "another kind"])
def test_a_damaged_file_is_refused_by_name(name, damage):
    beliefmesh.simulate(**SMALL, out="run")
    path = Path("run", name)
    data = path.read_bytes()
    path.unlink()
    if damage == "overwritten":
        path.write_bytes(data[: len(data) // 2] + bytes(20) + data[len(data) // 2 + 20 :])
    elif damage == "another kind":
        path.write_text('{"format": 1}\n')
    with pytest.raises(beliefmesh.InputError, match=name):
        beliefmesh.load("run")


@pytest.mark.parametrize("name", FILES[:4])
def test_another_format_is_refused(name):
    beliefmesh.simulate(**SMALL, out="run")
    path = Path("run", name)
    if name.endswith("json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    else:
        np.savez(path, **{**np.load(path), "format": 2})
    with pytest.raises(beliefmesh.InputError, match=f"{name} has format 2"):
        beliefmesh.load("run")


@pytest.mark.parametrize("name", FILES[2:4])
def test_a_file_from_another_run_is_refused(name):
    beliefmesh.simulate(**SMALL, out="run")
    beliefmesh.simulate(**SMALL | {"agents": 4}, out="other")
    Path("other", name).replace(Path("run", name))
    with pytest.raises(beliefmesh.InputError, match=f"{name} is damaged"):
        beliefmesh.load("run")


def test_a_run_without_an_answer_loads_as_its_error():
    with pytest.raises(beliefmesh.RunError):
        beliefmesh.simulate(**SMALL, graph="ring", max_settling=1, out="run")
    with pytest.raises(beliefmesh.RunError, match="did not settle"):
        beliefmesh.load("run")


def test_tables_are_tidy():
    result = beliefmesh.simulate(**SMALL, hypotheses=4, trials=6)
    agents = result.to_dataframe().set_index(["agent", "hypothesis"])
    assert len(agents) == 12
    assert agents.loc[("a1", "h3"), "score"] == result.scores[1, 3]
    assert agents.loc[("a1", "h3"), "verdict"] == result.verdicts["h3"]
    history = result.to_dataframe("history").set_index(["round", "agent", "hypothesis"])
    assert history.loc[(50, "a2", "h1"), "belief"] == result.running[2, 1]
    assert history.loc[(50, "a2", "h1"), "weight"] == result.weights[2]
    trials = result.to_dataframe("trials").set_index(["trial", "hypothesis"])
    assert trials.loc[(4, "h2"), "pooled"] == result.trials.pooled[4, 2]
    assert len(result.to_dataframe("edges").query("round == 1 and source == 'a0'")) == 2
    with pytest.raises(beliefmesh.InputError, match="Did you mean 'history'"):
        result.to_dataframe("histroy")


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "+x", "-x", "@x", " =x", "a;=1", "温度"]
    beliefmesh.simulate({"hypotheses": names}, **SMALL, rule="surrogate", out="run")
    assert main(["report", "run", "--csv"]) == 0
    text = Path("run/table-agents.csv").read_text(encoding="utf-8")
    rows = list(csv.DictReader(text.removeprefix("\ufeff").splitlines()))
    assert text.startswith("\ufeff") and '"a;=1"' in text
    assert [row["hypothesis"] for row in rows[:7]] == ["'" + n for n in names[:5]] + names[5:]
    assert all(float(row["score"]) < 0 for row in rows)


def test_figures_are_saved_in_each_format():
    result = beliefmesh.simulate(**SMALL)
    for ending, magic in {"svg": b"<?xml", "pdf": b"%PDF", "png": b"\x89PNG"}.items():
        result.plot("weights", f"figure.{ending}")
        assert Path(f"figure.{ending}").read_bytes().startswith(magic)
    result.plot("weights").savefig("own.pdf")
    assert b"Type3" not in Path("own.pdf").read_bytes()
    assert result.plot("weights")._repr_png_().startswith(b"\x89PNG")
    for arguments, words in [
        (["beliefs", "figure.gif"], "End the name in"),
        (["beliefs", "nowhere/figure.svg"], "Cannot write"),
        (["figure.svg"], "unknown figure"),
        (["trials"], "more than one trial"),
    ]:
        with pytest.raises(beliefmesh.InputError, match=words):
            result.plot(*arguments)


def test_the_beliefs_figure_shows_the_results_numbers():
    result = beliefmesh.simulate(**SMALL, hypotheses=30, truth="h29")
    assert "h29" in result.plot().axes[-1].get_title("left")
    (axes,) = result.plot(hypotheses=["h7"]).axes
    mean, limit, _ = (line.get_ydata() for line in axes.lines)
    assert (mean[-1], limit[0]) == pytest.approx((result.pooled[7], result.limit[7]))
    paths = axes.collections[0].get_paths()
    assert [path.vertices[49, 1] for path in paths] == pytest.approx(result.running[:, 7])


def test_wild_running_beliefs_do_not_set_the_scale():
    result = beliefmesh.simulate(CASES / "funnel" / "experiment.toml")
    assert np.abs(result.history.beliefs).max() > 1e8
    for axes, limit in zip(result.plot().axes, result.limit, strict=True):
        low, high = axes.get_ylim()
        assert -20 < low < limit < high < 20
        assert "off the scale" in axes.texts[0].get_text()


def test_an_agent_without_a_belief_is_not_drawn_as_agreeing():
    result = beliefmesh.simulate(CASES / "deaf" / "experiment.toml")
    rounds, spread = result.plot("disagreement").axes[0].lines[0].get_data()
    assert np.isnan(spread[rounds == 1150]).tolist() == [True]
    assert spread[-1] <= 1e-9


def test_a_notebook_shows_the_answer_with_names_as_text():
    result = beliefmesh.simulate({"hypotheses": ["<b>x", "y"]}, rounds=2000, trials=3)
    html = result._repr_html_()
    assert "The state is &lt;b&gt;x." in html and "<b>" not in html
    assert "truth rejected" in html


def test_nothing_heavy_is_imported_before_the_answer():
    code = """if True:
        import sys
        from beliefmesh.cli import main

        class Announce:
            def find_spec(self, name, *_):
                if name in ("matplotlib", "pandas", "jinja2", "loky", "distributed"):
                    print("importing", name, flush=True)

        sys.meta_path.insert(0, Announce())
        main(["run", "--agents", "2", "--rounds", "9", "--trials", "2"])
    """
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment(), text=True, capture_output=True, check=True
    )
    assert done.stdout.index("Saved in") < done.stdout.index("importing")
    assert "importing matplotlib" in done.stdout and "importing pandas" not in done.stdout
