"""An agent's part in the check against theory: values derived from its data, never the data."""

import numpy as np

from agent.learner import Learner
from agent.panel import Panel
from protocol.arrays import Floats
from protocol.limits import BAND_TRIALS
from protocol.messages import Findings
from protocol.streams import Purpose, stream

_CELLS_AT_ONCE = 2**18


def audit(learner: Learner) -> list[Findings]:
    """The findings of each of the learner's agents."""
    return [_findings(learner, place, index) for place, index in enumerate(learner.agents)]


def _findings(learner: Learner, place: int, index: int) -> Findings:
    model, truth = learner.model, learner.agents[index].truth
    lanes = slice(place, None, len(learner.agents))
    evidence = learner.evidence[:, lanes]
    findings = Findings(learner.scores[:, place], learner.tested[:, lanes].ravel().astype(int))
    if isinstance(model, Panel):
        findings.sensors = model.describe(learner.observed[place])

    if learner.terms.memory:  # Theorem 1 is about counts that grow for ever
        return findings
    assumed = model.estimate(learner.observed[lanes]) if truth is None else truth
    limit = None if assumed is None else model.limit(evidence, assumed)
    if limit is None:
        return findings
    unbounded = np.isneginf(limit)
    limit = np.where(unbounded, 0.0, limit)
    findings.limit, findings.unbounded = limit.ravel(), unbounded.ravel().astype(int)
    if truth is None:
        return findings

    # The tolerance would give away the size of the evidence, so only the ratio leaves the agent.
    size, tolerance = model.far_point(evidence, truth)
    error = np.abs(model.score(evidence, size * truth) - limit) / tolerance
    findings.limit_error = np.where(unbounded, 0.0, error).max(axis=1)

    scores = _drawn_scores(learner, index, evidence[:, :BAND_TRIALS], truth)
    if scores is not None:
        mean = scores.mean(axis=1)
        findings.band_mean, findings.band_variance = mean, scores.var(axis=1, ddof=1)
        findings.band_deviation = np.abs(scores - mean[:, None]).max(axis=1)
    return findings


def _drawn_scores(learner: Learner, index: int, evidence: Floats, truth: Floats) -> Floats | None:
    """L for fresh draws of as many observations as the agent has: (hypotheses × trials, draws)."""
    # The band sums the agents' variances, so a huge network needs fewer draws from each.
    draws = min(1000, max(100, 10**6 // learner.terms.agents))
    rng = stream(learner.terms.seed, Purpose.BAND, index)
    step = max(1, _CELLS_AT_ONCE // evidence.size)
    parts = []
    for done in range(0, draws, step):
        drawn = learner.model.draw(rng, truth, learner.source.taken, min(step, draws - done))
        if drawn is None:
            return None
        parts.append(learner.model.score(evidence[:, :, None], drawn))
    return np.concatenate(parts, axis=2).reshape(-1, draws)
