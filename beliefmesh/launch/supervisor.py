"""Keeps a machine's agents running: starts them, and restarts those that die."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from beliefmesh.launch.agent_job import AgentJob
from beliefmesh.launch.nursery import BAD_INPUT, GAVE_UP, Nursery, describe_exit
from protocol import limits


class Ending(NamedTuple):
    """An agent's process ended before the run did."""

    agent: int
    how: str
    restarted: bool = False
    bad_input: bool = False


class Supervisor:
    """Runs jobs, given by agent number, in a nursery."""

    def __init__(self, nursery: Nursery, jobs: dict[int, AgentJob]) -> None:
        self.running = dict(jobs)
        self._nursery = nursery
        self._deaths: Counter[int] = Counter()
        for index, job in jobs.items():
            nursery.start(index, job)

    def kill(self, index: int) -> None:
        """Kill an agent on purpose, which does not count against its restarts."""
        self._deaths[index] -= 1
        self._nursery.kill(index)

    def dismiss(self, index: int) -> None:
        """Kill an agent for good."""
        if self.running.pop(index, None):
            self._nursery.kill(index)

    def endings(self) -> Iterator[Ending]:
        """Deal with the processes that have ended since the last call."""
        for index, status in self._nursery.exits():
            if (job := self.running.pop(index, None)) is None:
                continue
            if status in (BAD_INPUT, GAVE_UP):  # another try would end the same way
                yield Ending(index, self._nursery.complaint(index), bad_input=status == BAD_INPUT)
            elif status:
                self._deaths[index] += 1
                restart = self._deaths[index] <= limits.MAX_RESTARTS
                if restart:
                    self.running[index] = dataclasses.replace(job, restarts=job.restarts + 1)
                    self._nursery.start(index, self.running[index])
                then = "Restarting it." if restart else "It has been restarted too often."
                yield Ending(index, f"{job.name} {describe_exit(status)}. {then}", restart)
