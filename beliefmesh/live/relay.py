"""In a local run the launcher reads each source once, and leaves every agent its own part.

Each agent has an inbox of one file. The next rows are read only after a verdict, when every member
has absorbed its inbox, so every verdict is about the same rows for all agents.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

import msgspec

from agent.data import AgentData
from agent.machine import Follow
from beliefmesh import durable
from beliefmesh.launch.supervisor import Supervisor
from beliefmesh.live.follower import load_stored, state_path
from beliefmesh.live.inbox import Inbox
from beliefmesh.live.reading import Followed, Reader
from coordinator.machine import CoordinatorMachine


class Relay:
    """Feeds local agents, given by number."""

    def __init__(
        self,
        names: list[str],
        agents: list[AgentData],
        followed: list[Followed],
        state: Path,
        inboxes: Path,
    ) -> None:
        sharing: dict[Followed, list[int]] = defaultdict(list)
        for index, source in enumerate(followed):
            sharing[source].append(index)
        self.states = [state_path(state, name) for name in names]
        self._marks = [(s.mark if (s := load_stored(path)) else b"") for path in self.states]
        self._readers = {
            Reader(source, [agents[i] for i in group], self.states[group[0]]): group
            for source, group in sharing.items()
        }
        self._behind = [
            index
            for reader, group in self._readers.items()
            for index in group
            if not reader.reaches(self._marks[index])
        ]
        self.inboxes = {
            index: Inbox(inboxes / f"{index}.inbox", reader.replayable)
            for reader, group in self._readers.items()
            for index in group
        }

    def follow(self, index: int) -> Follow:
        """What an agent needs in order to be fed."""
        return partial(self.inboxes[index].follow, self.states[index])

    def attend(self, machine: CoordinatorMachine, supervisor: Supervisor) -> None:
        """Once the last verdict is out, pass on what has arrived since."""
        while self._behind:
            seat = machine.roster.seats[index := self._behind.pop()]
            supervisor.dismiss(index)
            machine.roster.leave_out(seat, "it has missed part of its stream")
        if not machine.idle:
            return
        for index, inbox in self.inboxes.items():
            if index not in machine.joins and not inbox.replayable:
                supervisor.dismiss(index)  # it could never catch up with the stream
        if self.deliver(machine.joins):
            machine.hear_news()

    def close(self) -> None:
        """Let go of the sources."""
        for reader in self._readers:
            reader.close()

    def deliver(self, members: Collection[int]) -> bool:
        """Leave these agents what has arrived. True if there was anything."""
        delivered = False
        for reader, group in self._readers.items():
            marks = {self._marks[index] for index in group if index in members}
            # After a crash some may be behind. A stream can only repeat its last bytes, so
            # there they catch up before anyone goes on.
            for mark in sorted(marks, key=reader.order)[: None if reader.replayable else 1]:
                due = [i for i in group if i in members and self._marks[i] == mark]
                for index, arrival in zip(group, reader.arrivals(mark), strict=False):
                    if index in due:
                        self._leave(self.inboxes[index].path, msgspec.msgpack.encode(arrival))
                        self._marks[index], delivered = arrival.end, True
        return delivered

    def _leave(self, path: Path, data: bytes) -> None:
        draft = path.with_suffix(".draft")
        with durable.writing(path):
            draft.write_bytes(data)
            draft.replace(path)
