"""beliefmesh as a contender, through its command line. Every run's answer is checked."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import beliefmesh
from beliefmesh.options import flag
from benchmarks.harness import ENVIRONMENT, Figures, pss_mib

COMMAND = [sys.executable, "-P", "-m", "beliefmesh"]


def run(*extra: str, memory: bool = False, **options: Any) -> Figures:
    """Time `beliefmesh run` with these options."""
    flags = [text for name, value in options.items() for text in (flag(name), str(value))]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "events.jsonl")
        launched = time.time()
        line = [*COMMAND, "run", *flags, *extra, "--json", "--out", folder]
        with subprocess.Popen(line, stdout=subprocess.PIPE, env=ENVIRONMENT) as process:
            figures = {}
            if memory:
                while process.poll() is None and not _first_round(log):
                    time.sleep(0.05)
                time.sleep(1)  # by now every link is open
                figures["pss"] = pss_mib([process.pid])
            text = process.stdout.read1()
            figures["answer"] = time.time() - launched
            text += process.stdout.read()
        figures["exit"] = time.time() - launched
        figures["launch"] = _first_round(log) - launched
    summary = json.loads(text)
    require_right([agent["settled"] for agent in summary["agents"].values()], **options)
    trial_rounds = summary["rounds"] * options.get("trials", 1)
    return figures | {"rate": trial_rounds / summary["seconds"]["rounds"]}


def require_right(settled: Any, **options: Any) -> None:
    """Refuse a timed run whose settled beliefs are not the simulator's."""
    expected = beliefmesh.simulate(**options | {"trials": 1}).pooled
    np.testing.assert_allclose(settled, np.broadcast_to(expected, np.shape(settled)), 1e-8, 1e-8)


def _first_round(log: Path) -> float:
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return next((e["time"] for e in map(json.loads, lines) if e["event"] == "epoch"), 0.0)
