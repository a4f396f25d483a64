"""The whole network in one process. Only the exchange of shares differs from a real run."""

import os
from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from agent.audit import audit
from agent.data import AgentData
from agent.learner import Learner
from beliefmesh.experiment import load_experiment
from beliefmesh.journal import Journal
from beliefmesh.request import Request
from beliefmesh.result import Result
from beliefmesh.run_folder import released_if_refused
from beliefmesh.study import open_study
from coordinator.conclusion import conclude
from coordinator.course import Course, Span
from coordinator.edges import Edges
from coordinator.trajectory import Trajectory
from protocol import pushsum
from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.messages import Findings, Terms

_CELLS_AT_ONCE = 2**17
_FEW = 1000  # below this many elements, a numpy call costs more than its arithmetic
_DENSE_GAIN = 20  # a matrix's cell is about this much cheaper than an edge in a list


def simulate_request(request: Request) -> Result:
    """Simulate an experiment."""
    study = open_study(load_experiment(request.experiment, request.options))
    if study.plan.live:
        raise InputError("--follow needs agents that keep running. Use `beliefmesh run`.")
    plan, agents = study.plan, study.load_agents()
    journal = Journal(plan, study.describe("simulate"), request)
    with released_if_refused(journal.folder), journal:
        network = Network(agents, plan.terms)
        rounds = plan.observing_rounds([learner.recorded_rounds for learner in network.learners])
        trajectory = Trajectory(len(agents), len(plan.terms.hypotheses))
        course = Course(plan, np.arange(len(agents)), 1, rounds, trajectory)
        journal.progress(course)
        while span := course.next_span():
            samples = network.mix(span)
            course.finish_span(network.states.T, samples)
            journal.progress(course)
        conclusion = conclude(plan, course.members, network.states.T, network.findings())
        return journal.finish(conclusion, course, trajectory, [os.getpid()] * len(agents))


class Network:
    """All agents' learners and states."""

    def __init__(self, agents: list[AgentData], terms: Terms) -> None:
        alike: dict[Hashable, dict[int, AgentData]] = defaultdict(dict)
        for index, data in enumerate(agents):
            alike[data.evidence.shape if data.observations is None else index][index] = data
        self.learners = [Learner(group, terms) for group in alike.values()]
        self.states = pushsum.anchor(np.zeros((terms.width - 1, terms.agents)))
        """(width, agents)."""
        self._terms = terms

    def mix(self, span: Span) -> Floats:
        """Run a span's rounds, and give its samples: (rounds, agents, 1 + hypotheses)."""
        width, agents = self.states.shape
        dense = agents**2 <= _DENSE_GAIN * (agents + len(span.edges) / span.count)
        step = max(1, _CELLS_AT_ONCE // (agents * max(width, agents // 4 if dense else 0)))
        samples = []
        for start in range(0, span.count, step):
            rounds = min(step, span.count - start)
            path = np.zeros((rounds, *self.states.shape))
            if span.observing:
                for learner in self.learners:
                    columns = list(learner.agents) if len(self.learners) > 1 else slice(None)
                    path[:, 1:, columns] = learner.advance(rounds)
            self._exchange(span.edges.between(start, start + rounds), path, dense)
            sampled = span.samples[(span.samples >= start) & (span.samples < start + rounds)]
            samples.append(pushsum.first_trial(path.swapaxes(1, 2)[sampled - start], self._terms))
        return np.concatenate(samples)

    def findings(self) -> list[Findings]:
        """Every agent's findings, in order."""
        found: dict[int, Findings] = {}
        for learner in self.learners:
            found.update(zip(learner.agents, audit(learner), strict=True))
        return [found[index] for index in sorted(found)]

    def _exchange(self, edges: Edges, path: Floats, dense: bool) -> None:
        """Turn each round's growth in `path` into the states after that round."""
        rounds, width, agents = path.shape
        senders = edges.offset * agents + edges.source
        parts = np.bincount(senders, minlength=rounds * agents).reshape(rounds, 1, agents) + 1.0
        if width * agents <= _FEW:
            parts = parts.repeat(width, axis=1)  # broadcasting would cost more than dividing
        states, split = self.states, pushsum.split
        if dense:
            links = np.zeros((rounds, agents, agents))
            links.reshape(rounds, -1)[:, :: agents + 1] = 1
            links.reshape(-1)[senders * agents + edges.target] = 1
            for after, part, matrix in zip(path, parts, links, strict=True):
                after += split(states, part).dot(matrix)
                states = after
        else:
            bounds = pairwise(edges.offset.searchsorted(np.arange(rounds + 1)).tolist())
            for after, part, (start, end) in zip(path, parts, bounds, strict=True):
                pushsum.deliver(
                    split(states, part), edges.source[start:end], edges.target[start:end], after
                )
                states = after
        self.states = states
