"""report.html, as a browser shows it."""

import base64
import contextlib
import dataclasses
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import beliefmesh
from beliefmesh import run_folder
from beliefmesh.cli import main
from beliefmesh.terminal import show
from tests.support import (
    BELIEFMESH,
    CASES,
    TABLES,
    assert_close,
    command,
    environment,
    events,
    require,
)

OFFLINE = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    require(path, "Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@contextlib.contextmanager
def opened(browser, folder):
    """The report's page, which must load whole, ask for nothing else and log nothing."""
    address, trouble = Path(folder, "report.html").resolve().as_uri(), []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happening: trouble.append(happening))
        page.on("request", lambda sent: sent.url == address or trouble.append(sent.url))
        page.goto(address)
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert trouble == []


def figure_texts(folder):
    """The text in each of the report's figures."""
    sources = re.findall(r'base64,([^"]*)"', Path(folder, "report.html").read_text())
    return [[*ElementTree.fromstring(base64.b64decode(s)).itertext()] for s in sources]


def test_the_answer_comes_first_and_the_slider_changes_the_edges(browser):
    done = command("run", CASES / "three-dice" / "experiment.toml", "--out", "run")
    assert done.stdout.endswith("Report: run/report.html\n")
    result = beliefmesh.load("run")
    edges = result.to_dataframe("edges")
    with opened(browser, "run") as page:
        answer, check = filter(None, page.inner_text("main").splitlines()[:3])
        assert (answer, check[:7]) == (result.answer, "Check: ")
        assert page.locator("img").count() == 4
        page.select_option("#agent", label="north")
        drawings = set()
        for round in range(1, 7):
            page.fill("#round", str(round))
            now = edges[edges["round"] == round]
            drawings.add(drawing := page.get_attribute("#edges", "d"))
            assert drawing.count("Q") == len(now)
            targets = ", ".join(now[now["source"] == "north"]["target"]) or "no one"
            assert f"(orange) to {targets}," in page.inner_text("#neighbours")
        assert len(drawings) > 2


def test_names_stay_text(browser):
    names = [
        "</script><script>alert(1)</script>",
        "$x^{$",
        "_x &amp; {{7*7}}",
        '"><img src=x>',
        "温",
    ]
    agents = [{"name": n, "evidence": {n: [3, 1]}, "distribution": [0.5, 0.5]} for n in names]
    beliefmesh.simulate({"hypotheses": names, "agents": agents}, rounds=30, trials=2, out="run")
    with opened(browser, "run") as page:
        cells = page.locator("table").first.locator("td:first-child")
        assert cells.all_text_contents() == names
        assert page.locator("#graph title").all_text_contents() == names
        assert page.locator("img").count() == 5
    for texts in figure_texts("run")[:4]:
        assert all(any(text.startswith(name) for text in texts) for name in names[1:])


@pytest.mark.parametrize(
    ("experiment", "options"),
    [
        (None, {"agents": 1000, "rounds": 600, "hypotheses": 6}),
        (None, {"agents": 2, "rounds": 10**6, "graph": "ring"}),
        (None, {"agents": 2, "rounds": 20, "hypotheses": 1000, "trials": 2}),
        (None, {"agents": 1, "rounds": 1, "hypotheses": 1}),
        (None, {"agents": 3, "rounds": 50, "rule": "dogmatic", "trials": 5}),
        (None, {"agents": 3, "rounds": 50, "evidence_size": (0, 0), "trials": 5}),
        (CASES / "funnel" / "experiment.toml", {}),
        (CASES / "deaf" / "experiment.toml", {}),
    ],
)
def test_hard_cases_open_and_stay_small(browser, experiment, options):
    result = beliefmesh.simulate(experiment, **options, out="run")
    assert Path("run/report.html").stat().st_size < 10**7
    with opened(browser, "run") as page:
        assert page.inner_text("h1") == result.answer


def test_missing_agents_come_first_and_faults_are_on_the_time_axis(browser, capsys):
    whole = beliefmesh.simulate(agents=4, rounds=100, out="run", report=False)
    whole.history.beliefs[40:, 3] = whole.history.weights[40:, 3] = np.nan
    kept = {name: getattr(whole, name)[:3] for name in ("agents", "settled", "scores", "running")}
    result = dataclasses.replace(
        whole, missing=["a3"], weights=whole.weights[:3], pids=whole.pids[:3], **kept
    )
    run_folder.save_result(Path("run"), result)
    fault = {"event": "fault", "kind": "silent", "round": 41, "message": "<a3> fell silent"}
    run_folder.append_event(Path("run"), fault)

    show(beliefmesh.load("run"))
    assert capsys.readouterr().out.startswith("Left out: a3.")
    assert main(["report", "run"]) == 0
    with opened(browser, "run") as page:
        assert page.inner_text("main").startswith("Left out: a3.")
        assert "<a3> fell silent" in page.inner_text("main")
    assert all("fault" in texts for texts in figure_texts("run"))
    marks = beliefmesh.load("run").plot("gap").axes[0].lines[0]
    assert (marks.get_label(), marks.get_xdata().tolist()) == ("fault", [41])


def test_a_run_without_an_answer_has_a_report_too(browser):
    arguments = ["simulate", "--graph", "ring", "--rounds", "9", "--max-settling", "3"]
    assert main([*arguments, "--out", "run"]) == 1
    with opened(browser, "run") as page:
        assert page.inner_text("h1") == "No settled answer."
        assert "--max-settling 3" in page.inner_text("#command")
    Path("run/report.html").unlink()
    assert main(["report", "run"]) == 1
    assert "did not settle" in Path("run/report.html").read_text()


def test_the_report_can_wait_and_figures_can_be_files():
    assert main(["simulate", "--rounds", "9", "--no-report", "--out", "run"]) == 0
    assert not Path("run/report.html").exists()
    assert main(["report", "run", "--figures", "pdf"]) == 0
    assert Path("run/report.html").exists()
    assert len(list(Path("run").glob("figure-*.pdf"))) == 4
    assert main(["report", "nowhere"]) == 2


@pytest.mark.parametrize(
    ("experiment", "options"),
    [
        (None, {"graph": "random", "probability": 0.3, "truth": "none", "evidence_size": (3, 9)}),
        (None, {"hypotheses": 5, "batch": np.int64(3), "rule": "surrogate", "seed": 4}),
        (CASES / "three-dice" / "experiment.toml", {"truth": "loaded"}),
        (
            None,
            {"graph": "-my edges.csv", "undirected": True, "edge_columns": ["target", "source"]},
        ),
        (None, TABLES | {"independent": True, "ignore": ["valve", "knocks"]}),
        (None, TABLES | {"model": {"flow": "bins"}, "columns": ("flow", "valve")}),
    ],
)
def test_the_command_shown_repeats_the_run_from_any_folder(experiment, options, tmp_path):
    Path("-my edges.csv").write_text("a,b\nb,c\nc,d\n")
    first = beliefmesh.simulate(experiment, rounds=5, **options)
    Path("elsewhere").mkdir()
    define = f'beliefmesh() {{ {shlex.join(BELIEFMESH)} "$@" --no-report --out "$AGAIN"; }}'
    script, variables = f"{define}; {first.settings['repeat']}", {"AGAIN": str(tmp_path / "again")}
    subprocess.run(
        ["bash", "-c", script], cwd="elsewhere", env=environment(**variables), check=True
    )
    assert_close(beliefmesh.load("again").history.beliefs, first.history.beliefs, 0)


def test_no_command_is_shown_for_python_objects():
    labels = pd.read_csv(TABLES["evidence"])["state"].tolist()
    for options in [
        {"agents": 2, "graph": [[(0, 1), (1, 0)]]},
        TABLES | {"label": labels, "ignore": "state"},
        TABLES | {"observations": pd.read_csv(TABLES["observations"])},
    ]:
        assert beliefmesh.simulate(rounds=5, **options).settings["repeat"] is None


def test_a_run_on_tables_shows_its_sensors_and_what_was_left_out(browser):
    beliefmesh.simulate(**TABLES, ignore="valve", model="flow=bins", out="run", report=False)
    assert main(["report", "run"]) == 0
    with opened(browser, "run") as page:
        assert "flow\tflow\tbins\t" in page.inner_text("#sensors ~ div")
        assert "Left out valve" in page.inner_text("main")
        assert "--ignore valve --model flow=bins" in page.inner_text("#command")


def test_a_live_run_shows_how_its_answer_changed(browser):
    line = ["--evidence", TABLES["evidence"], "--label", "state", "--columns", "flow", "pressure"]
    with TABLES["observations"].open() as rows:
        done = command("run", *line, "--observations", "-", "--follow", "--out", "run", stdin=rows)
    assert done.returncode == 0, done.stderr
    with opened(browser, "run") as page:
        answers = page.locator("table").nth(1).locator("td:last-child").all_text_contents()
        assert answers == [event["answer"] for event in events("run", "verdict")] != []
        assert page.locator("img").count() == 3


def test_real_faults_are_listed_and_break_the_lines(browser):
    result = beliefmesh.run(agents=3, rounds=20_000, chaos=2, out="run")
    starts = [event["round"] for event in events("run", "epoch")[1:]]
    assert starts
    with opened(browser, "run") as page:
        kinds = page.locator("#faults ~ div td:nth-child(2)").all_text_contents()
        assert kinds.count("died") == len(events("run", "fault")) > 0
        assert kinds.count("recovery") == len(starts)
    rounds, gap = result.plot("gap").axes[0].lines[1].get_data()
    assert (rounds[np.isnan(gap)] + 0.5).tolist() == starts
