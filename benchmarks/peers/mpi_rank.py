"""One agent as an MPI rank: the job of `beliefmesh run`, written for speed with no beliefmesh.

It draws the same observations and edges, scores them, mixes, and settles to the same tolerance.
It makes no check against theory, keeps no trajectory and survives no fault.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

Vector = np.ndarray[Any, np.dtype[np.float64]]
Neighbours = Iterator[tuple[list[int], list[int]]]

WORLD = MPI.COMM_WORLD
ME, AGENTS = WORLD.rank, WORLD.size
_OBSERVATIONS, _GRAPH = (2, 0, ME), (3, 0, 0)  # the keys of beliefmesh's random streams
_SETTLING_WINDOW = 32


def main(library: str, folder: str, rounds: int, batch: int) -> None:
    """Run, and have the first rank print everyone's beliefs."""
    cores = sorted(os.sched_getaffinity(0))  # on an idle machine, pinned ranks are faster
    os.sched_setaffinity(0, [cores[ME * len(cores) // AGENTS]])
    evidence, truth = (np.load(f"{folder}/{name}.npy")[ME] for name in ("evidence", "truths"))
    network = (ByHand if library == "mpi4py" else Disropt)(len(evidence))
    graph = _stream(_GRAPH)
    WORLD.Barrier()
    began = time.time()
    growth = _log_likelihoods(evidence, truth, rounds * batch)
    running = network.mix(_ring_plus(graph, rounds), growth.reshape(rounds, batch, -1).sum(axis=1))
    ended = time.time()
    beliefs, nothing = running, np.zeros((_SETTLING_WINDOW, len(evidence)))
    while not _agreed(beliefs):
        beliefs = network.mix(_ring_plus(graph, _SETTLING_WINDOW), nothing)
    if everyone := WORLD.gather((began, ended, running.tolist(), beliefs.tolist())):
        starts, ends, runnings, settled = zip(*everyone, strict=True)
        times = {"began": min(starts), "ended": max(ends)}
        print(json.dumps(times | {"running": runnings, "settled": settled}), flush=True)
        input()  # stay to be weighed
    WORLD.Barrier()


class ByHand:
    """Push-sum with MPI's buffer interface: one message an edge, and no barrier."""

    def __init__(self, hypotheses: int) -> None:
        self._state = np.concatenate([[1.0], np.zeros(hypotheses)])

    def mix(self, neighbours: Neighbours, growth: Vector) -> Vector:
        """Run rounds, and give the log-beliefs."""
        state, received = self._state, np.empty_like(self._state)
        send, receive = WORLD.Send, WORLD.Recv  # a message this small never blocks its sender
        outgoing, incoming = [state, MPI.DOUBLE], [received, MPI.DOUBLE]
        parts, increments = np.full(len(state), 3.0), np.pad(growth, [(0, 0), (1, 0)])
        for (senders, targets), increment in zip(neighbours, increments, strict=True):
            state /= parts
            for target in targets:
                send(outgoing, target)
            state += increment
            for sender in senders:
                receive(incoming, sender)
                state += received
        return np.asarray(state[1:] / state[0])


class Disropt:
    """DISROPT's push-sum, with the growth of L added to its numerator."""

    def __init__(self, hypotheses: int) -> None:
        from disropt.agents import Agent
        from disropt.algorithms.consensus import PushSumConsensus

        self._agent = Agent([], [])
        self._consensus = PushSumConsensus(self._agent, np.zeros(hypotheses))

    def mix(self, neighbours: Neighbours, growth: Vector) -> Vector:
        """Run rounds, and give the log-beliefs."""
        agent, consensus = self._agent, self._consensus
        for (senders, targets), increment in zip(neighbours, growth, strict=True):
            agent.set_neighbors(senders, targets)
            agent.set_weights(out_weights=dict.fromkeys(targets, 1 / 3))
            consensus.iterate_run()
            consensus.x += increment
        return np.asarray(consensus.x / consensus.y)


def _log_likelihoods(evidence: Vector, truth: Vector, count: int) -> Vector:
    """The one-step form, for all observations at once: (count, hypotheses)."""
    symbols = truth.cumsum()[:-1].searchsorted(_stream(_OBSERVATIONS).random(count), side="right")
    n = (symbols == np.arange(len(truth))[:, None]).cumsum(axis=1)[symbols, np.arange(count)]
    k = np.arange(count) + len(truth)
    sizes = evidence.sum(axis=1, keepdims=True)
    return np.asarray(np.log((evidence[:, symbols] + n) * k / ((sizes + k) * n)).T)


def _ring_plus(graph: np.random.Generator, rounds: int) -> Neighbours:
    """Each round's senders and targets. Every rank draws the graph, so none is broadcast."""
    hops = (graph.random((rounds, AGENTS)) * (AGENTS - 2) + 2).astype(int)
    extra = (np.arange(AGENTS) + hops) % AGENTS
    senders = [[(ME - 1) % AGENTS] for _ in range(rounds)]
    for number, sender in np.argwhere(extra == ME).tolist():
        senders[number].append(sender)
    targets = [[(ME + 1) % AGENTS, target] for target in extra[:, ME].tolist()]
    return zip(senders, targets, strict=True)


def _agreed(beliefs: Vector) -> bool:
    extremes = np.array([beliefs, -beliefs])
    WORLD.Allreduce(MPI.IN_PLACE, extremes, MPI.MAX)
    return bool((extremes.sum(axis=0) <= 1e-9 * np.maximum(1, np.abs(extremes).min(axis=0))).all())


def _stream(key: tuple[int, int, int]) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(0, spawn_key=key))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
