"""The floor: the same messages on the same sockets, with no arithmetic and no coordinator."""

import multiprocessing
import tempfile
import time
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

import msgpack
import numpy as np
import zmq

from benchmarks.harness import Figures
from coordinator.graphs import Graph
from protocol.arrays import Ints

_MORE = int(zmq.SNDMORE)


def run(graph: Graph, agents: int, rounds: int) -> Figures:
    """Time the exchange, from a common start to the last agent's end."""
    edges = graph.edges(np.arange(agents), 1, rounds)
    out_degrees, targets = edges.by_source(agents, rounds)
    in_degrees, _ = edges.by_target(agents, rounds)
    forking = multiprocessing.get_context("fork")
    barrier, times = forking.Barrier(agents), forking.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            forking.Process(
                target=_agent,
                args=(i, out_degrees[i], targets[i], in_degrees[i], folder, barrier, times),
            )
            for i in range(agents)
        ]
        for process in processes:
            process.start()
        starts, ends, counts = zip(*(times.get() for _ in processes), strict=True)
        for process in processes:
            process.join()
    assert sum(counts) == len(edges)
    return {"rate": rounds / (max(ends) - min(starts))}


def _agent(
    index: int,
    out_degrees: Ints,
    targets: Ints,
    in_degrees: Ints,
    folder: str,
    barrier: Barrier,
    times: "SimpleQueue[tuple[float, float, int]]",
) -> None:
    context = zmq.Context()
    inbound, outbound = context.socket(zmq.DEALER), context.socket(zmq.ROUTER)
    inbound.hwm = outbound.hwm = 0
    inbound.bind(f"ipc://{folder}/{index}")
    routes = [[b"%d" % t for t in part] for part in np.split(targets, out_degrees.cumsum()[:-1])]
    expected, arrived = in_degrees.tolist(), [0] * len(routes)
    pack, unpack, values = msgpack.Packer().pack, msgpack.unpackb, bytes(32)
    send, receive = outbound.send, inbound.recv
    barrier.wait()
    start = time.monotonic()
    for target in set(targets.tolist()):
        outbound.setsockopt(zmq.CONNECT_ROUTING_ID, b"%d" % target)
        outbound.connect(f"ipc://{folder}/{target}")
    for number, these in enumerate(routes):
        share = pack((2**61, 1, number, index, values))
        for route in these:
            send(route, _MORE)
            send(share)
        while arrived[number] < expected[number]:
            arrived[unpack(receive())[2]] += 1
    times.put((start, time.monotonic(), sum(arrived)))
    barrier.wait()
    context.destroy(linger=0)
