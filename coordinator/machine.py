"""The coordinator's state machine. Messages and time come in; instructions go out via `Ports`."""

import secrets
from typing import Any, Protocol

import numpy as np

from coordinator.conclusion import Conclusion, conclude
from coordinator.course import Course
from coordinator.plan import Plan
from coordinator.trajectory import Trajectory
from coordinator.windows import cut
from protocol import limits
from protocol import messages as m
from protocol.errors import RunError, listing


class Ports(Protocol):
    """What the machine asks of the world. Anything sent may be lost."""

    def send(self, session: int, message: m.CoordinatorMessage) -> None:
        """Send to one life of an agent."""

    def event(self, kind: str, **details: Any) -> None:
        """Record that something happened."""


class CoordinatorMachine:
    """Admits the agents, issues windows until they settle, then collects and concludes."""

    def __init__(self, plan: Plan, ports: Ports) -> None:
        self.plan, self._ports = plan, ports
        self.run = secrets.randbits(62)
        self.trajectory = Trajectory(len(plan.names), len(plan.terms.hypotheses))
        self.course: Course | None = None
        self.conclusion: Conclusion | None = None
        self.joined: dict[int, m.Join] = {}
        self._index = {name: index for index, name in enumerate(plan.names)}
        self._heard: dict[int, float] = {}
        self._reports: dict[int, dict[int, m.Report]] = {}
        self._findings: dict[int, m.Findings] = {}

    def tick(self, now: float) -> None:
        """Let time pass."""
        if self.course is None and now > self.plan.join_wait:
            late = [name for name, index in self._index.items() if index not in self.joined]
            raise RunError(f"{listing(late)} did not join.")
        for index, heard in self._heard.items():
            if now - heard > 20 * limits.SILENCE_SECONDS:
                raise RunError(f"{self.plan.names[index]} has gone silent.")

    def on_message(self, message: m.AgentMessage, now: float) -> None:
        """Take a message whose sender has been verified."""
        index = self._index[message.agent]
        self._heard[index] = now
        match message:
            case m.Hello():
                welcome = m.Welcome(self.run, self.plan.terms, self.plan.names, [])
                self._ports.send(message.session, welcome)
            case m.Join() if index not in self.joined:
                self.joined[index] = message
                self._ports.event("joined", agent=message.agent, pid=message.pid)
                if len(self.joined) == len(self._index):
                    self._begin()
            case m.Join() | m.Waiting():
                self._ports.send(message.session, m.Noted())
            case m.Report():
                self._on_report(index, message)
            case m.Result():
                self._on_findings(index, message.findings)
            case m.Leave():
                raise RunError(f"{message.agent} stopped: {message.reason}")

    def stop(self, error: str = "") -> None:
        """Tell every agent to exit."""
        for join in self.joined.values():
            self._ports.send(join.session, m.Stop(error))

    def _begin(self) -> None:
        joins = [self.joined[index] for index in range(len(self._index))]
        rounds = self.plan.observing_rounds([join.rounds for join in joins])
        self.course = Course(self.plan, np.arange(len(joins)), 1, rounds, self.trajectory)
        self._ports.event("epoch", epoch=1, round=1, agents=len(joins))
        for join in joins:
            self._ports.send(join.session, m.Epoch(1, 1, 0, [other.address for other in joins]))
        self._issue(self.course)

    def _issue(self, course: Course) -> None:
        while span := course.next_span():
            self._reports[span.first] = {}
            for index, window in cut(span, 1, course.members, len(self._index)).items():
                self._ports.send(self.joined[index].session, window)

    def _on_report(self, index: int, report: m.Report) -> None:
        course = self.course
        assert course is not None
        self._reports[report.first][index] = report
        while course.pending and len(self._reports[course.pending[0].first]) == len(self.joined):
            reports = [r for _, r in sorted(self._reports.pop(course.pending[0].first).items())]
            shape = len(reports), -1, 1 + len(self.plan.terms.hypotheses)
            samples = np.array([r.samples for r in reports]).reshape(shape).swapaxes(0, 1)
            course.finish_span(np.array([r.state for r in reports]), samples)
            self._issue(course)
        if course.settled is not None:
            for join in self.joined.values():
                self._ports.send(join.session, m.Collect(1))

    def _on_findings(self, index: int, findings: m.Findings) -> None:
        course = self.course
        assert course is not None and course.settled is not None
        self._findings[index] = findings
        if len(self._findings) == len(self.joined):
            ordered = [found for _, found in sorted(self._findings.items())]
            self.conclusion = conclude(self.plan, course.members, course.settled, ordered)
