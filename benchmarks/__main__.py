"""`python -m benchmarks [NAME ...]` prints the table in docs/performance.md."""

import argparse
from functools import partial

from benchmarks import ours
from benchmarks.harness import Row, compare
from benchmarks.peers import bare_zmq, plain_python
from coordinator.graphs import RingPlus


def zeromq(repeats: int) -> bool:
    return compare(
        partial(ours.run, agents=20, rounds=5000),
        partial(bare_zmq.run, RingPlus(0), 20, 5000),
        [Row("rounds/s, against bare pyzmq", "rate", at_least=0.8)],
        repeats,
    )


def start(repeats: int) -> bool:
    rows = [
        Row("launch to first round (s), against 20 plain processes", "launch", at_most=0.5),
        Row("total PSS (MiB), against 20 plain processes", "pss", at_most=0.5),
    ]
    weighed = partial(ours.run, memory=True, agents=20, rounds=8000)
    return compare(weighed, partial(plain_python.run, 20), rows, repeats)


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (zeromq, start)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print("| measure | beliefmesh | peer | ratio (range) | target |\n|---|---|---|---|---|")
    met = [BENCHMARKS[name](arguments.repeats) for name in arguments.names or BENCHMARKS]
    raise SystemExit(0 if all(met) else 1)
