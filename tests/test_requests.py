"""A run is never passed off as another, stores no data, and replaces no file of the user's."""

import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import beliefmesh
from beliefmesh.config.request import Watcher
from tests.support import SENSORS, TABLES, assert_close

FEW = TABLES | {"columns": ["flow", "valve"], "report": False}


def test_a_finished_run_is_not_the_answer_to_another_question():
    shutil.copy(SENSORS / "today.csv", "today.csv")
    options = FEW | {"observations": "today.csv"}
    first = beliefmesh.run(**options, out="out")
    for same in ({}, options, {"seed": 0}, {"observations": Path("today.csv").absolute()}):
        assert beliefmesh.run(**same, resume="out").summary() == first.summary()
    others = {
        "observations": SENSORS / "unknown.csv",
        "evidence": SENSORS / "held_out.csv",
        "model": "bins",
        "graph": "star",
        "columns": ["flow"],
        "independent": True,
        "skip_rows": 3,
    }
    for name, value in others.items():
        with pytest.raises(beliefmesh.InputError, match="changed since"):
            beliefmesh.run(resume="out", **{name: value})
    shutil.copy(SENSORS / "unknown.csv", "today.csv")
    with pytest.raises(beliefmesh.InputError, match=r"today\.csv changed"):
        beliefmesh.run(resume="out", observations="today.csv")


def test_python_objects_must_be_the_same_to_resume():
    def given(name="today"):
        return FEW | {
            "observations": pd.read_csv(SENSORS / f"{name}.csv"),
            "graph": nx.path_graph(2),
        }

    first = beliefmesh.run(**given(), out="out")
    assert beliefmesh.run(**given(), resume="out").summary() == first.summary()
    with pytest.raises(beliefmesh.InputError, match="observations changed"):
        beliefmesh.run(**given("unknown"), resume="out")


@pytest.mark.parametrize("seen", [["ajar", "latched"], ["ajar"], ["ajar", "up/down", "ajar"]])
def test_symbols_and_labels_given_as_lists_are_never_stored(seen, monkeypatch):
    def interrupt(self, event):
        if event["event"] == "epoch":
            raise KeyboardInterrupt

    Path("ajar").mkdir()  # a symbol stays one, though a folder has its name
    labels = ["quiet"] * 20 + ["busy"] * 20
    evidence = pd.DataFrame({"door": ["latched"] * 20 + ["ajar", "up/down"] * 10})
    options = {"evidence": evidence, "label": labels, "observations": seen, "report": False}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Watcher, "event", interrupt)
        beliefmesh.run(**options, out="out")
    stored = "".join(path.read_text() for path in Path("out").iterdir())
    assert "ajar" not in stored and stored.count("quiet") < 5
    resumed = beliefmesh.run(**options, resume="out")
    assert_close(resumed.pooled, beliefmesh.simulate(**options).pooled)


@pytest.mark.parametrize("name", ["state.json", "sweep.csv", "table-agents.csv", "claim-1.svg"])
def test_a_file_of_the_users_is_never_replaced(name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    with pytest.raises(beliefmesh.InputError, match=f"already holds {name}"):
        beliefmesh.run(agents=2, rounds=5, out="out")
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]


@pytest.mark.parametrize("perform", [beliefmesh.run, beliefmesh.simulate])
def test_a_refused_start_gives_its_folder_back(perform):
    options = {"agents": 2, "rounds": 5, "out": "out", "report": False}
    with pytest.raises(beliefmesh.InputError, match="unknown agent"):
        perform(graph=lambda round: [("nobody", 0)], **options)
    assert perform(**options).folder == Path("out")


CYCLE = np.roll(np.eye(3, dtype=int), 1, axis=1)
FORMS = {
    "pairs": [(0, 1), (1, 2), (2, 0)],
    "pairs as lists": [[0, 1], [1, 2], [2, 0]],
    "pairs in an array": np.array([(0, 1), (1, 2), (2, 0)]),
    "matrix": CYCLE,
    "matrix as lists": CYCLE.tolist(),
    "sparse matrix": sparse.csr_array(CYCLE),
    "labelled matrix": pd.DataFrame(CYCLE).iloc[::-1],
    "matrices": np.stack([CYCLE, CYCLE]),
    "function": lambda round: CYCLE,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_graph(form):
    result = beliefmesh.simulate(agents=3, graph=FORMS[form], rounds=5)
    assert result.history.edges[:3].tolist() == [[1, 0, 1], [1, 1, 2], [1, 2, 0]]
    assert result.notes == []


def test_what_would_be_ignored_is_said_or_refused():
    for graph in (nx.karate_club_graph(), CYCLE * [1, 2, 3]):
        assert "weights are not used" in beliefmesh.simulate(graph=graph, rounds=5).notes[0]
    with pytest.warns(UserWarning, match="weights are not used"):
        beliefmesh.simulate(agents=3, graph=lambda round: CYCLE * [1, 2, 3], rounds=5)
    with pytest.raises(beliefmesh.InputError, match="nothing more in each"):
        beliefmesh.simulate(graph=[(0, 1, 0.5), (1, 2, 0.5), (2, 0, 0.5)])
    with pytest.raises(beliefmesh.InputError, match="surrogate rule counts bins"):
        beliefmesh.simulate(**TABLES, rule="surrogate", model="gaussian")


@pytest.mark.parametrize("graph", ["complete", "ring", "ring-plus", "b-connected"])
def test_settling_rounds_are_those_that_agreement_took(graph):
    result = beliefmesh.simulate(agents=6, rounds=3, graph=graph)
    states = np.column_stack([result.weights, result.running * result.weights[:, None]])
    edges, spreads = result.history.edges, []
    for number in range(4, 4 + result.settling_rounds):
        links = np.eye(6)
        links[tuple(edges[edges[:, 0] == number, 1:].T)] = 1
        states = (links / links.sum(axis=1, keepdims=True)).T @ states
        beliefs = states[:, 1:] / states[:, :1]
        spreads.append((np.ptp(beliefs, axis=0) / np.maximum(1, abs(beliefs).min(axis=0))).max())
    assert spreads[-1] <= 1e-9 < min(spreads[:-1], default=1)
    assert beliefmesh.run(agents=6, rounds=3, graph=graph).settling_rounds == len(spreads)
