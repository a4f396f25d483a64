"""The whole network in one process. Only the exchange of shares differs from a real run."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import pairwise

import numpy as np

from agent.contributors import open_contributor
from agent.data import AgentData, Data
from beliefmesh.config.experiment import load_experiment
from beliefmesh.config.request import Request
from beliefmesh.inputs.study import open_study
from beliefmesh.journal import Journal
from beliefmesh.result import Result
from beliefmesh.storage.run_folder import released_if_refused
from coordinator.conclusion import Conclusion
from coordinator.course import Course, Span
from coordinator.edges import Edges
from coordinator.inquiry import open_inquiry
from coordinator.plan import Plan
from coordinator.timeline import Timeline
from coordinator.trajectory import Trajectory
from protocol import pushsum
from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.messages import Findings, Sum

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
        trajectory = Trajectory(len(agents), len(plan.terms.hypotheses))
        conclusion = Network(agents, plan).inquire(trajectory, journal.progress)
        return journal.finish(conclusion, trajectory, [os.getpid()] * len(agents))


class Network:
    """All agents' contributors and states."""

    def __init__(self, agents: list[Data], plan: Plan) -> None:
        alike: dict[Hashable, dict[int, Data]] = defaultdict(dict)
        for index, data in enumerate(agents):
            drawn = isinstance(data, AgentData) and data.observations is None
            alike[data.evidence.shape if drawn else index][index] = data
        self._plan = plan
        self._groups = [
            (list(group), open_contributor(group, plan.terms)) for group in alike.values()
        ]

    def inquire(self, trajectory: Trajectory, progress: Callable[[Course], None]) -> Conclusion:
        """Work out each sum that the agents' inquiry asks for."""
        plan, groups = self._plan, self._groups
        wanted = {plan.names[own[0]]: each.inquiry for own, each in groups}
        inquiry = open_inquiry(plan, wanted, Timeline())
        step = next(inquiry)
        while isinstance(step, Sum):
            recorded = [each.recorded_rounds for _, each in groups]
            rounds = plan.observing_rounds(recorded) if step.growing else 1
            course = Course(plan, step, np.arange(len(plan.names)), 1, rounds, trajectory)
            vectors = np.empty((step.size, len(plan.names)))
            for own, contributor in groups:
                vectors[:, own] = contributor.vector(step, 0)
            self._states = pushsum.anchor(vectors)
            progress(course)
            while span := course.next_span():
                samples = self._mix(span)
                course.finish_span(self._states.T, samples)
                progress(course)
            step = inquiry.send(course.total(self._findings()))
        return step

    def _mix(self, span: Span) -> Floats:
        """Run a span's rounds, and give its samples: (rounds, agents, 1 + hypotheses)."""
        width, agents = self._states.shape
        dense = agents**2 <= _DENSE_GAIN * (agents + len(span.edges) / span.count)
        step = max(1, _CELLS_AT_ONCE // (agents * max(width, agents // 4 if dense else 0)))
        samples = []
        for start in range(0, span.count, step):
            rounds = min(step, span.count - start)
            path = np.zeros((rounds, *self._states.shape))
            if span.observing:
                for own, contributor in self._groups:
                    columns = own if len(self._groups) > 1 else slice(None)
                    path[:, 1:, columns] = contributor.growth(rounds)
            self._exchange(span.edges.between(start, start + rounds), path, dense)
            sampled = span.samples[(span.samples >= start) & (span.samples < start + rounds)]
            states = path.swapaxes(1, 2)[sampled - start]
            samples.append(pushsum.first_trial(states, self._plan.terms))
        return np.concatenate(samples)

    def _findings(self) -> list[Findings]:
        found: dict[int, Findings] = {}
        for own, contributor in self._groups:
            found.update(zip(own, contributor.findings(), strict=True))
        return [found[index] for index in sorted(found)]

    def _exchange(self, edges: Edges, path: Floats, dense: bool) -> None:
        """Turn each round's growth in `path` into the states after that round."""
        rounds, width, agents = path.shape
        senders = edges.offset * agents + edges.source
        parts = np.bincount(senders, minlength=rounds * agents).reshape(rounds, 1, agents) + 1.0
        if width * agents <= _FEW:
            parts = parts.repeat(width, axis=1)  # broadcasting would cost more than dividing
        states, split = self._states, pushsum.split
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
        self._states = states
