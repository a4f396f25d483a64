"""`--follow`: how soon an appended row has its verdict, and how fast a backlog is absorbed."""

import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import beliefmesh
from benchmarks.harness import ENVIRONMENT, Figures, Row, require_close, tabulate

_SENSORS, _SINGLE_ROWS, _BACKLOG = 20, 40, 200_000


def follow(repeats: int) -> bool:
    rows = [
        Row("`--follow`, 20 agents: row to verdict (ms), against 250 ms", "ms", at_most=1),
        Row("`--follow`: 200,000 rows at once to verdict (s), against pandas reading them", "s"),
    ]
    return tabulate([_measure() for _ in range(repeats)], rows)


def _measure() -> tuple[Figures, Figures]:
    rng = np.random.default_rng(0)
    names = [f"s{index}" for index in range(_SENSORS)]
    states = np.repeat([0, 1, 2], 400)
    evidence = pd.DataFrame(rng.normal(states[:, None], 1, (len(states), _SENSORS)), columns=names)
    today = pd.DataFrame(rng.normal(1, 1, (1 + _SINGLE_ROWS + _BACKLOG, _SENSORS)), columns=names)
    header, first, *lines = today.round(4).to_csv(index=False).splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        labelled, path = Path(folder, "labelled.csv"), Path(folder, "today.csv")
        evidence.assign(state=states).to_csv(labelled, index=False)
        path.write_text(header + first)
        line = [sys.executable, "-P", "-m", "beliefmesh", "run", "--follow", "--json"]
        line += ["--evidence", str(labelled), "--label", "state", "--observations", str(path)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        environment = ENVIRONMENT | {"XDG_STATE_HOME": folder}
        with subprocess.Popen(line, cwd=folder, env=environment, **pipes) as process:
            verdicts = map(json.loads, process.stdout)
            rows, seconds = next(verdicts)["rows"], []
            for batch in [*([one] for one in lines[:_SINGLE_ROWS]), lines[_SINGLE_ROWS:]]:
                time.sleep(rng.uniform(0.05, 0.1))  # so that rows meet the polling in any phase
                rows, text, started = rows + len(batch), "".join(batch), time.perf_counter()
                with path.open("a") as file:
                    file.write(text)
                verdict = next(verdict for verdict in verdicts if verdict["rows"] == rows)
                seconds.append(time.perf_counter() - started)
            process.send_signal(signal.SIGINT)
        started = time.perf_counter()
        pd.read_csv(path)
        read = time.perf_counter() - started
        recorded = beliefmesh.simulate(evidence=labelled, label="state", observations=path)
    require_close(verdict["pooled"], recorded.pooled)
    ours = {"ms": 1000 * statistics.median(seconds[:-1]), "s": seconds[-1]}
    return ours, {"ms": 250.0, "s": read}
