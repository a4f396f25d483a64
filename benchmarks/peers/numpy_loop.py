"""What one would write without beliefmesh: a loop over rounds, vectorised over agents."""

import itertools
import time

import numpy as np
from scipy.special import gammaln

from benchmarks.harness import Figures, require_close
from benchmarks.peers.world import World
from protocol.arrays import Floats


def run(world: World, rounds: int, trials: int) -> Figures:
    """Time trial after trial, and check each against the closed form of L."""
    began = time.perf_counter()
    results = [_trial(world, rounds, np.random.default_rng(trial)) for trial in range(trials)]
    seconds = time.perf_counter() - began
    for settled, counts in results:
        require_close(settled, closed_form(world.evidence, counts).mean(axis=0))
    return {"rate": trials * rounds / seconds}


def closed_form(evidence: Floats, counts: Floats) -> Floats:
    """L, (..., agents, hypotheses), from the counts, (..., agents, symbols)."""
    z, n = evidence, counts[..., None, :]
    return _log_beta(z + n) + _log_beta(0 * z) - _log_beta(z) - _log_beta(n)


def _trial(world: World, rounds: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw observations and ring-plus edges round by round. Gives settled beliefs, and counts."""
    agents, hypotheses, symbols = world.evidence.shape
    everyone = np.arange(agents)
    evidence = world.evidence.swapaxes(1, 2).reshape(-1, hypotheses)
    sizes, bounds = world.evidence.sum(axis=2), world.truths.cumsum(axis=1)
    first_cells, counts = everyone * symbols, np.zeros(agents * symbols)
    ring = (np.eye(agents) + np.roll(np.eye(agents), 1, axis=0)) / 3
    state = np.column_stack([np.ones(agents), np.zeros((agents, hypotheses))])
    for number in itertools.count():
        mixing = ring.copy()
        hops = (rng.random(agents) * (agents - 2)).astype(int) + 2
        mixing[(everyone + hops) % agents, everyone] = 1 / 3
        state = mixing @ state
        if number < rounds:
            cells = first_cells + (rng.random((agents, 1)) < bounds).argmax(axis=1)
            counts[cells] = n = counts[cells] + 1
            k, n = number + symbols, n[:, None]
            state[:, 1:] += np.log((evidence.take(cells, axis=0) + n) * k / ((sizes + k) * n))
            continue
        beliefs = state[:, 1:] / state[:, :1]
        if (np.ptp(beliefs, axis=0) <= 1e-9 * np.maximum(1, np.abs(beliefs).min(axis=0))).all():
            break
    return beliefs, counts.reshape(agents, symbols)


def _log_beta(counts: Floats) -> Floats:
    return np.asarray(gammaln(counts + 1).sum(axis=-1) - gammaln((counts + 1).sum(axis=-1)))
