"""What recovery costs: without a fault, with one, and over a long run."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from benchmarks import ours
from benchmarks.harness import (
    ROOT,
    Figures,
    Row,
    Unavailable,
    compare,
    family,
    interleave,
    tabulate,
)

_RECOVERY = "Run agents on separate machines, and recover from faults"
_DEFAULT = partial(ours.run, agents=20, rounds=10_000)


def revision(repeats: int) -> bool:
    """Against the revision that BASELINE names, or else the last one without recovery."""
    name = os.environ.get("BASELINE")
    wanted = name or _git("log", "-1", "--format=%P", "--fixed-strings", f"--grep={_RECOVERY}")
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "tree.tar")
        _git("archive", f"--output={archive}", wanted)
        if not archive.exists() or not archive.stat().st_size:
            raise Unavailable("a revision to compare with: set BASELINE to one")
        subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        label = f"rounds/s, against {name or 'the last revision without recovery'}"
        row = Row(label, "rate", at_least=0.95)
        return compare(_DEFAULT, partial(_DEFAULT, tree=Path(folder)), [row], repeats)


def kill(repeats: int) -> bool:
    turns = interleave([partial(_DEFAULT, "--chaos", "1"), _DEFAULT], repeats)
    label = "command to answer (s) with an agent killed, minus without"
    rows = [
        Row(label, "answer", at_most=2, difference=True),
        Row("an agent's death to the next epoch (s), against 2 s", "outage", at_most=1),
    ]
    return tabulate([(killed, whole | {"outage": 2}) for killed, whole in turns], rows)


def endurance(repeats: int) -> bool:
    """One run, whatever `repeats` says: it takes minutes, and its figures are not noisy."""
    samples: list[Figures] = []

    def watch(launcher: subprocess.Popen[bytes]) -> Figures:
        with contextlib.suppress(psutil.Error, OSError):  # the run is over
            while len(processes := family([launcher.pid])) > 20:
                descriptors = sum(process.num_fds() for process in processes)
                memory = sum(map(_anonymous_mib, processes))
                samples.append({"memory": memory, "descriptors": descriptors})
                time.sleep(1)
        return {}

    ours.run(gauge=watch, agents=20, rounds=10**6)
    tenth = len(samples) // 10
    last, second = (
        {name: statistics.median(sample[name] for sample in part) for name in samples[0]}
        for part in (samples[-tenth:], samples[tenth : 2 * tenth])
    )
    when = "over 10⁶ rounds: the last tenth, against the second"
    rows = [
        Row(f"anonymous PSS (MiB) {when}", "memory", at_most=1.05),
        Row(f"open descriptors {when}", "descriptors", at_most=1),
    ]
    return tabulate([(last, second)], rows)


def _anonymous_mib(process: psutil.Process) -> float:
    """PSS without the libraries' pages, whose share changes with whatever else runs."""
    text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return int(text.partition("Pss_Anon:")[2].split()[0]) / 2**10


def _git(*arguments: str) -> str:
    try:
        done = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True)
    except FileNotFoundError:
        raise Unavailable("git") from None
    return done.stdout.strip()
