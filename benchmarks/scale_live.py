"""Live features at a small, a usual and ten times that size. FEATURE picks some, as in `scale`."""

import contextlib
import json
import os
import pty
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tty
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import pandas as pd

from benchmarks.harness import Figures
from benchmarks.live import readings, started, to_verdict
from benchmarks.ours import COMMAND
from benchmarks.scale import growth, is_picked
from benchmarks.sites import table_sites
from tests.support import events, wait_for

_SENSORS = 8
_COMMAND = [*COMMAND, "run", "--follow", "--json", "--out", "out", "--no-report"]
_COMMAND += ["--evidence", "past.csv", "--label", "state", "--http", "0", "--observations"]
_PYTHON = """
import json, sys, beliefmesh
beliefmesh.run(
    follow=True, evidence="past.csv", label="state", observations=sys.argv[1], out="out",
    http=0, on_verdict=lambda verdict: print(json.dumps(verdict), flush=True),
)
"""
Source = tuple[str, Callable[[pd.DataFrame], Callable[[], object]]]
"""An address, and a function that makes rows ready and gives the call that sends them."""


def scale_live(repeats: int) -> bool:
    met = True
    for name, source, usual in (
        ("a file, rows", _file, 20_000),
        ("a long table, rows", partial(_file, long=True), 10_000),
        ("a serial port, rows", _serial, 10_000),
        ("MQTT, messages", _mqtt, 2000),
    ):
        for how, line in ("command", _COMMAND), ("Python", [sys.executable, "-P", "-c", _PYTHON]):
            if is_picked(label := f"`--follow`: {name}, {how}"):
                contenders = {
                    n: partial(_backlog, line, source, n) for n in (40, usual, 10 * usual)
                }
                met &= growth(label, contenders, repeats, "burst", "next row", "pages")
    if is_picked(label := "`coordinator`: masked sites"):
        met &= growth(
            label, {n: partial(_sites, n) for n in (2, 3, 30)}, repeats, "start", "reload"
        )
    return met


def _backlog(
    line: list[str], source: Callable[[], contextlib.AbstractContextManager[Source]], rows: int
) -> Figures:
    """Seconds to the verdict on a burst of rows, and on one more; and to fetch the pages."""
    evidence, _ = readings(_SENSORS, 1)
    today = evidence[evidence.pop("state") == 1].sample(49 + rows, replace=True, random_state=0)
    today.insert(0, "time", pd.date_range("2030-01-01", periods=len(today), freq="s").astype(str))
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        source() as (address, prepare),
    ):
        readings(_SENSORS, 1)[0].to_csv("past.csv", index=False)
        with started([*line, address], Path(folder)) as process:
            wait_for(lambda: events("out", "epoch"))
            seconds = []
            for start, end in pairwise([0, 40, *range(40 + rows, len(today) + 1)]):
                sender = threading.Thread(target=prepare(today[start:end].round(3)), daemon=True)
                began = time.perf_counter()
                sender.start()
                to_verdict(process, {}, end)
                seconds.append(time.perf_counter() - began)
            began, url = time.perf_counter(), events("out", "serving")[0]["url"].rstrip("/")
            for page in "/", "/status", "/metrics":
                urllib.request.urlopen(url + page).read()
            pages = time.perf_counter() - began
    return {"burst": seconds[1], "next row": statistics.median(seconds[2:]), "pages": pages}


@contextlib.contextmanager
def _file(long: bool = False) -> Iterator[Source]:
    def prepare(rows: pd.DataFrame) -> Callable[[], object]:
        if long:
            rows = rows.melt("time", var_name="sensor").sort_values("time", kind="stable")
        return partial(file.write, rows.to_csv(index=False, header=not file.tell()).encode())

    with Path("now.csv").open("wb", 0) as file:
        yield "now.csv", prepare


@contextlib.contextmanager
def _serial() -> Iterator[Source]:
    ours, theirs = pty.openpty()
    tty.setraw(theirs)

    def send(text: str) -> None:
        port.write(text)
        port.flush()

    with os.fdopen(ours, "w") as port, os.fdopen(theirs):
        yield f"serial://{os.ttyname(theirs)}", lambda rows: partial(send, rows.to_csv(index=False))


@contextlib.contextmanager
def _mqtt() -> Iterator[Source]:
    from tests.test_mqtt import Mosquitto

    def prepare(rows: pd.DataFrame) -> Callable[[], object]:
        return partial(broker.publish, [("plant", json.dumps(r)) for r in rows.to_dict("records")])

    broker = Mosquitto("allow_anonymous true\nmax_queued_messages 0")
    try:
        yield f"mqtt://127.0.0.1:{broker.port}/plant", prepare
    finally:
        broker.stop()


def _sites(count: int) -> Figures:
    """From the commands to the first verdict, and from a reload that adds a state to the next."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with table_sites(Path(folder), count) as (coordinator, feeds):
            to_verdict(coordinator, {path: "".join(own[:40]) for path, own in feeds.items()}, 40)
            reloaded, experiment = time.perf_counter(), Path(folder, "all.toml")
            experiment.write_text(experiment.read_text().replace('"2"]', '"2", "3"]'))
            _reload(coordinator)
            return {"start": reloaded - began, "reload": time.perf_counter() - reloaded}


def _reload(coordinator: subprocess.Popen[bytes]) -> None:
    coordinator.send_signal(signal.SIGHUP)
    assert any("3" in own["hypotheses"] for own in map(json.loads, coordinator.stdout))
