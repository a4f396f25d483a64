"""Starts mpi_rank.py under Open MPI, with its best settings, and checks its answer."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from shlex import split
from typing import Literal

import numpy as np

from benchmarks import ours
from benchmarks.harness import ENVIRONMENT, ONE_THREAD, Figures, Unavailable, pss_mib, require_close
from benchmarks.peers.world import default_world

# Open MPI listens on every interface whatever it is told, so it gets a namespace with none.
_LOOPBACK_ONLY = split("""unshare -rn sh -c 'ip link set lo up && exec "$@"' sh""")
# With more ranks than cores, it is many times slower unless waiting ranks yield.
_MPIRUN = split(
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 "
    "--mca btl_tcp_if_include lo --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1"
)


def run(
    library: Literal["mpi4py", "disropt"],
    agents: int,
    rounds: int,
    batch: int = 1,
    *,
    transport: Literal["vader", "tcp"] = "vader",
    memory: bool = False,
) -> Figures:
    """Time the job that `beliefmesh run` does. "vader" is shared memory."""
    _require(library)
    with tempfile.TemporaryDirectory() as folder:
        world = default_world(agents)
        np.save(Path(folder, "evidence.npy"), world.evidence)
        np.save(Path(folder, "truths.npy"), world.truths)
        job = {"library": library, "folder": folder, "rounds": rounds, "batch": batch}
        line = [*_LOOPBACK_ONLY, *_MPIRUN, "--mca", "btl", f"self,{transport}", "-n", str(agents)]
        line += [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("mpi_rank.py")),
            json.dumps(job),
        ]
        launched = time.time()
        with subprocess.Popen(
            line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT | ONE_THREAD
        ) as process:
            assert process.stdout
            report = json.loads(process.stdout.readline())
            figures = {"answer": time.time() - launched}
            if memory:
                figures["pss"] = pss_mib([process.pid])
            process.communicate(b"\n")
    expected = ours.expected(agents=agents, rounds=rounds, batch=batch)
    require_close(report["settled"], expected.pooled)
    require_close(report["running"], expected.running)  # so it had the same edges in every round
    rate = rounds / (report["ended"] - report["began"])
    return figures | {"launch": report["began"] - launched, "rate": rate}


def _require(library: str) -> None:
    if not find_spec(library):
        raise Unavailable(f"{library}: pip install '.[benchmarks]'")
    if not shutil.which("mpirun"):
        raise Unavailable("Open MPI 4")
    if not shutil.which("unshare") or subprocess.run([*_LOOPBACK_ONLY, "true"]).returncode:
        raise Unavailable("`unshare -rn` and `ip`, to keep Open MPI off the network")
