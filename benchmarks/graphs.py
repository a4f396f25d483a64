"""Each kind of graph, small and large, through `run` and `simulate`."""

import time
from functools import partial
from typing import Any

import beliefmesh
from beliefmesh.config.experiment import load_experiment
from beliefmesh.config.options import GRAPH_KINDS
from beliefmesh.inputs.schedules import load_schedule
from benchmarks import ours
from benchmarks.harness import Figures, Row, compare, interleave, tabulate
from benchmarks.one_process import simulate
from benchmarks.peers import bare_zmq


def graphs_run(repeats: int) -> bool:
    for kind in GRAPH_KINDS[1:]:
        options: dict[str, Any] = {"graph": kind, "agents": 20}
        options["rounds"] = rounds = 1000 if kind == "complete" else 5000
        _, graph = load_schedule(load_experiment(None, options))
        floor = partial(bare_zmq.run, graph, 20, rounds)
        row = Row(f"`run`, {kind}: rounds/s, against bare pyzmq", "rate")
        compare(partial(ours.run, **options), floor, [row], repeats)
    row = Row("`beliefmesh.run` to its answer (s), 1,000 rounds, against the command", "answer")
    size: dict[str, Any] = {"agents": 20, "rounds": 1000}
    return compare(partial(_run_in_python, **size), partial(ours.run, **size), [row], repeats)


def graphs_simulated(repeats: int) -> bool:
    for agents in (20, 200):
        for kind in GRAPH_KINDS:
            options: dict[str, Any] = {"graph": kind, "agents": agents}
            ours.expected(**options)  # so that the call's imports are not timed
            contenders = partial(ours.run, verb="simulate", **options), partial(simulate, **options)
            pairs = [
                ({"seconds": command["exit"]}, call)
                for command, call in interleave([*contenders], repeats)
            ]
            label = f"`simulate`, {kind}, {agents} agents (s): the command, against the call"
            tabulate(pairs, [Row(label, "seconds", difference=True)])
    return True


def _run_in_python(**options: Any) -> Figures:
    began = time.perf_counter()
    result = beliefmesh.run(**options)
    seconds = time.perf_counter() - began
    ours.require_right(result.settled, **options)
    return {"answer": seconds}
