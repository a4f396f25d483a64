"""Helpers for tests that use the product as its users do."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "tests" / "cases"
SENSORS = ROOT / "examples" / "sensors"
TABLES = {
    "evidence": SENSORS / "labelled.csv",
    "observations": SENSORS / "today.csv",
    "label": "state",
}
BELIEFMESH = [sys.executable, "-P", "-m", "beliefmesh"]
RECORDER = """
import os, msgpack, zmq
send = zmq.Socket.send
def recording(self, data, flags=0, **options):
    if not flags & zmq.SNDMORE:
        with open(f"{FOLDER}/{os.getpid()}.sent", "ab") as file:
            file.write(msgpack.packb(data))
    return send(self, data, flags, **options)
zmq.Socket.send = recording
"""
"""For `sabotage`: keeps all that each process sends, in the FOLDER that is set before it."""
STARTED = []
"""The processes that the test in hand has started, which end with it."""


def environment(**extra):
    """The environment in which children import this checkout."""
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | extra


def start(*arguments, prefix=(), **options):
    """Start the `beliefmesh` command."""
    defaults = {"env": environment(), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    line = [*prefix, *BELIEFMESH, *map(str, arguments)]
    STARTED.append(subprocess.Popen(line, text=True, **defaults | options))
    return STARTED[-1]


def finish(process, timeout=100):
    """Wait for a process, and give its status and output."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def command(*arguments, **options):
    """Run the `beliefmesh` command to its end."""
    return finish(start(*arguments, **options))


def summary_of(done, status=0):
    """What a command given --json printed, which must be strict JSON."""
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout, parse_constant=pytest.fail)


def settled(summary):
    return [agent["settled"] for agent in summary["agents"].values()]


def gone(processes):
    def ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def faults(folder, kind):
    return [event for event in events(folder, "fault") if event["kind"] == kind]


def events(folder, kind=None):
    """The whole lines of a run's event log so far."""
    path = Path(folder) / "events.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if kind in (None, event["event"])]


def wait_for(condition, timeout=60):
    """Wait until `condition()` gives something true, and give that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s"
        time.sleep(0.01)
    return value


def assert_close(actual, expected, tolerance=1e-8):
    """Compare beliefs, relative to max(1, |value|). NaN never passes."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.size > 0
    error = np.abs(actual - expected) / np.maximum(1, np.abs(expected))
    assert (error <= tolerance).all(), f"off by {error.max():g}:\n{actual}\n{expected}"


def require(available, what):
    """Skip a test that this machine cannot run. In CI, that is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
