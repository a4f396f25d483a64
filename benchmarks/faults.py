"""What recovery costs: without a fault, with one, and over a long run."""

import contextlib
import statistics
import subprocess
import time
from functools import partial

import psutil

from benchmarks import ours
from benchmarks.harness import (
    Figures,
    Row,
    anonymous_mib,
    compare,
    family,
    interleave,
    tabulate,
)

_DEFAULT = partial(ours.run, agents=20, rounds=10_000)


def revision(repeats: int) -> bool:
    with ours.released() as (tree, name):
        row = Row(f"rounds/s, against {name}", "rate", at_least=0.95)
        met = compare(_DEFAULT, partial(_DEFAULT, tree=tree), [row], repeats)
        many = partial(ours.run, verb="simulate", rounds=2000, trials=1000)
        row = Row(f"`simulate`, 1,000 trials (s), against {name}", "answer", at_most=1.05)
        return compare(many, partial(many, tree=tree), [row], repeats) and met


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
                memory = sum(map(anonymous_mib, processes))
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
