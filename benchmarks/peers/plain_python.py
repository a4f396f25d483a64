"""An interpreter per agent, which only imports what an agent imports."""

import subprocess
import sys
import time

from benchmarks.harness import ENVIRONMENT, ONE_THREAD, Figures, pss_mib

_CODE = "import numpy.random, zmq, msgpack, msgspec; print(flush=True); input()"


def run(agents: int) -> Figures:
    """Time the start of the processes, and weigh them."""
    launched = time.perf_counter()
    line, pipe = [sys.executable, "-c", _CODE], subprocess.PIPE
    processes = [
        subprocess.Popen(line, stdin=pipe, stdout=pipe, env=ENVIRONMENT | ONE_THREAD)
        for _ in range(agents)
    ]
    for process in processes:
        assert process.stdout
        process.stdout.readline()
    figures = {"launch": time.perf_counter() - launched, "pss": pss_mib([p.pid for p in processes])}
    for process in processes:
        process.communicate(b"\n")
    return figures
