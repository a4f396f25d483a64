"""`run` against its peers. Unless a row says otherwise: 20 agents, ring-plus, default settings.

Rounds are at ZeroMQ's floor, so their targets are guards at the figures that they have reached.
"""

from functools import partial

from benchmarks import ours
from benchmarks.harness import Row, compare, interleave, tabulate
from benchmarks.peers import bare_zmq, mpi, plain_python
from coordinator.graphs import Exponential, RingPlus

_DEFAULT = partial(ours.run, agents=20, rounds=10_000)


def zeromq(repeats: int) -> bool:
    floor = partial(bare_zmq.run, RingPlus(0), 20, 10_000)
    row = Row("rounds/s, against bare pyzmq", "rate", at_least=0.75)
    return compare(_DEFAULT, floor, [row], repeats)


def disropt(repeats: int) -> bool:
    contenders = partial(mpi.run, "disropt", 20, 500), _DEFAULT, partial(_DEFAULT, "--pin")
    turns = interleave([*contenders], repeats)
    row = Row("rounds/s, against DISROPT", "rate", at_least=15)
    met = tabulate([(own, theirs) for theirs, own, _ in turns], [row])
    row = Row("rounds/s with `--pin`, against DISROPT", "rate")
    return tabulate([(pinned, theirs) for theirs, _, pinned in turns], [row]) and met


def mpi_tcp(repeats: int) -> bool:
    return compare(
        partial(ours.run, "--pin", transport="tcp", agents=100, rounds=2000),
        partial(mpi.run, "mpi4py", 100, 2000, transport="tcp"),
        [Row("rounds/s, 100 agents, pinned, encrypted, against mpi4py on TCP", "rate")],
        repeats,
    )


def mpi_batch(repeats: int) -> bool:
    label = "command to answer (s), batch 100, against mpi4py on shared memory"
    return compare(
        partial(ours.run, agents=20, rounds=100, batch=100),
        partial(mpi.run, "mpi4py", 20, 100, 100),
        [Row(label, "answer", at_most=0.5)],
        repeats,
    )


def mpi_single(repeats: int) -> bool:
    rows = [
        Row("command to answer (s), batch 1, against mpi4py on shared memory", "answer"),
        Row("rounds/s, against mpi4py on shared memory", "rate"),
    ]
    return compare(_DEFAULT, partial(mpi.run, "mpi4py", 20, 10_000), rows, repeats)


def start(repeats: int) -> bool:
    own = partial(_DEFAULT, gauge=ours.weigh)
    peers = {
        "mpi4py": partial(mpi.run, "mpi4py", 20, 1000, memory=True),
        "plain processes": partial(plain_python.run, 20),
    }
    turns = interleave([own, *peers.values()], repeats)
    met = [
        tabulate([(turn[0], turn[place]) for turn in turns], _start_rows(20, peer))
        for place, peer in enumerate(peers, 1)
    ]
    return all(met)


def start_100(repeats: int) -> bool:
    return compare(
        partial(ours.run, gauge=ours.weigh, agents=100, rounds=1500),
        partial(mpi.run, "mpi4py", 100, 500, memory=True),
        _start_rows(100, "mpi4py"),
        repeats,
    )


def curve(repeats: int) -> bool:
    return compare(
        partial(_DEFAULT, transport="tcp"),
        partial(_DEFAULT, transport="plain-tcp"),
        [Row("rounds/s with CURVE, against plain TCP", "rate", at_least=0.75)],
        repeats,
    )


def trials(repeats: int) -> bool:
    row = Row("trial-rounds/s with 1,000 trials, against one trial", "rate", at_least=150)
    return compare(partial(_DEFAULT, trials=1000), _DEFAULT, [row], repeats)


def growth(repeats: int) -> bool:
    """Every round has one message an agent."""
    sizes = (32, 10_000), (256, 3000)
    contenders = [
        contender
        for agents, rounds in sizes
        for contender in (
            partial(ours.run, graph="exponential", agents=agents, rounds=rounds),
            partial(bare_zmq.run, Exponential(), agents, rounds),
        )
    ]

    def costs(small: float, large: float) -> dict[str, float]:
        few, many = 1e6 / (32 * small), 1e6 / (256 * large)
        return {"few": few, "many": many, "growth": many / few}

    pairs = [
        (costs(own_few["rate"], own_many["rate"]), costs(few["rate"], many["rate"]))
        for own_few, few, own_many, many in interleave([*contenders], repeats)
    ]
    rows = [
        Row("µs a message, 32 agents, exponential graph, against bare pyzmq", "few"),
        Row("µs a message, 256 agents, exponential graph, against bare pyzmq", "many"),
        Row("growth of that cost from 32 to 256 agents", "growth", at_most=1.25),
    ]
    return tabulate(pairs, rows)


def _start_rows(agents: int, peer: str) -> list[Row]:
    return [
        Row(f"launch to first round (s), {agents} agents, against {peer}", "launch", at_most=0.5),
        Row(f"total PSS (MiB), {agents} agents, against {peer}", "pss", at_most=0.5),
    ]
