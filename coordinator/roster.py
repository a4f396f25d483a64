"""Who takes part: admission, absence and return.

Each name has one seat, held by one life of its agent. Silence alone changes nothing but starts
the grace period, so a slow or frozen agent that comes back costs no epoch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coordinator.plan import Plan
from coordinator.ports import Checkpoint
from protocol import limits
from protocol import messages as m
from protocol.arrays import Ints
from protocol.errors import RunError

_TROUBLES: dict[m.Trouble, tuple[tuple[str, str], tuple[str, str]]] = {
    "lost": (
        ("source lost", "{} has lost its source."),
        ("source back", "{} has its source back."),
    ),
    "disk": (
        ("disk full", "The disk of {} is full. Verdicts wait until there is room."),
        ("disk back", "The disk of {} has room again."),
    ),
}


class Refusal(Exception):
    """An agent may not take part. The text is for that agent."""


@dataclass
class Seat:
    """One agent's place."""

    name: str
    deadline: float | None
    """When it is left out, unless it turns up. None while it is present, or left out."""
    holder: m.Join | None = None
    left_out: bool = False
    heard: float = 0.0
    spoke: float = 0.0
    """When the holder last sent more than a heartbeat."""
    claim: tuple[int, float] | None = None
    """Another life that wants the seat, and since when."""
    loading: float = -limits.SILENCE_SECONDS
    """When a life that has not joined yet last beat."""
    trouble: m.Trouble | None = None


class Roster:
    """Times are seconds since the coordinator started."""

    def __init__(self, plan: Plan, checkpoint: Checkpoint, event: Callable[..., None]) -> None:
        wait = plan.grace if checkpoint.epoch else plan.join_wait
        self.seats = [Seat(name, wait) for name in plan.names]
        self.index = {name: index for index, name in enumerate(plan.names)}
        self.changes: list[str] = []
        """Why a new epoch is due, if it is."""
        self._plan, self._checkpoint, self._event = plan, checkpoint, event

    @property
    def awaited(self) -> list[str]:
        """The absent agents whose grace has not ended."""
        return [seat.name for seat in self.seats if seat.deadline is not None]

    @property
    def members(self) -> Ints:
        """The agents that are not left out."""
        return np.flatnonzero([not seat.left_out for seat in self.seats])

    def await_fresh_starts(self) -> None:
        """Allow as long as at first, since a launcher starts a resumed run's agents anew."""
        for seat in self.seats:
            seat.deadline = max(self._wait, self._plan.join_wait)

    def carry_on(self, before: "Roster", now: float) -> None:
        """Take over from the roster of an earlier edition. Only its members are waited for."""
        present = {seat.name for seat in before.seats if not seat.left_out}
        for seat in self.seats:
            seat.left_out = seat.name not in present
            seat.deadline = None if seat.left_out else now + self._wait
        self.changes.append("the experiment was read again")

    def holder(self, index: int) -> m.Join:
        """The join of the life that holds a member's seat."""
        holder = self.seats[index].holder
        assert holder is not None
        return holder

    def hear(self, message: m.AgentMessage, now: float) -> bool:
        """Note a sign of life. True if it comes from the holder of its seat."""
        seat = self.seats[self.index[message.agent]]
        if seat.holder is None or seat.holder.session != message.session:
            if isinstance(message, m.Alive):
                seat.loading = now
            return False
        seat.heard = now
        if not isinstance(message, m.Alive):
            seat.spoke = now
        if isinstance(message, m.Waiting):
            self._note_trouble(seat, message.trouble)
        if isinstance(message, m.Leave):
            self.vacate(seat, now)
        elif seat.deadline is not None or seat.left_out:
            if seat.left_out:
                self.changes.append(f"{seat.name} is back")
            seat.deadline, seat.left_out = None, False
            self._event("back", agent=seat.name, message=f"{seat.name} is back.")
        return True

    def greet(self, hello: m.Hello) -> None:
        """Refuse an agent of another release."""
        if hello.version != m.VERSION:
            raise Refusal(
                f"it speaks protocol version {hello.version}, but the coordinator version "
                f"{m.VERSION}. Install the same release of beliefmesh on both."
            )

    def admit(self, join: m.Join, now: float) -> None:
        """Seat a new life of an agent, let it wait, or refuse it."""
        seat = self.seats[self.index[join.agent]]
        if join.live != self._plan.live:
            who = "it" if join.live else "the coordinator"
            raise Refusal(f"only {who} was started with --follow. Give it to both, or to neither.")
        held = seat.holder is not None and seat.deadline is None and not seat.left_out
        others = {own.holder.inquiry for own in self.seats if own.holder and own is not seat}
        if self._plan.serving and others - {join.inquiry}:
            raise Refusal("some sites calibrate their tables, and some count independent rows.")
        if (
            seat.holder
            and held
            and join.session != seat.holder.session
            and join.restarts <= seat.holder.restarts
        ):
            # Only time tells a restart from a double: the holder falls silent, or does not.
            if seat.claim is None or seat.claim[0] != join.session:
                if seat.claim is None or now - seat.claim[1] > 3 * limits.SILENCE_SECONDS:
                    seat.claim = join.session, now
            elif seat.heard > seat.claim[1] + limits.SILENCE_SECONDS:
                seat.claim = None
                raise Refusal(
                    f"another agent named {seat.name} is already running, at "
                    f"{seat.holder.address}. Give each agent its own key."
                )
            return
        # Hashes under different salts cannot be compared.
        before = self._checkpoint.digests.get(seat.name, join.fingerprint)
        changed = before != join.fingerprint and before[:8] == join.fingerprint[:8]
        if changed and not join.live:
            raise Refusal(
                "its input has changed since it first joined this run. "
                "Restore it, or start a new run."
            )
        if changed:
            self._event("changed", agent=seat.name, message=f"{seat.name} has other evidence now.")
        seat.holder, seat.deadline, seat.left_out, seat.claim = join, None, False, None
        seat.heard = seat.spoke = now
        self.changes.append(f"{seat.name} joined")
        self._event("joined", agent=seat.name, pid=join.pid, address=join.address)

    def vacate(self, seat: Seat, now: float) -> None:
        """The holder has gone for good. Another life may come within the grace period."""
        seat.holder = None
        if seat.deadline is None and not seat.left_out:
            seat.deadline = now + self._wait

    def leave_out(self, seat: Seat, why: str) -> None:
        """Go on without an agent."""
        if not seat.left_out:
            seat.deadline, seat.left_out = None, True
            self.changes.append(f"{seat.name} is left out")
            message = f"{seat.name} is left out: {why}."
            self._event("fault", kind="left out", agent=seat.name, message=message)

    def tick(self, now: float) -> None:
        """Notice silence, and end grace periods."""
        for seat in self.seats:
            if seat.deadline is not None:
                loading = now - seat.loading < limits.SILENCE_SECONDS
                if now > seat.deadline + (limits.BUSY_SECONDS if loading else 0):
                    self.leave_out(seat, f"it stayed away for {self._wait:g} s")
            elif seat.left_out:
                continue
            elif now - seat.heard > limits.SILENCE_SECONDS:
                seat.deadline = now + self._wait
                message = f"{seat.name} has gone silent. Waiting up to {self._wait:g} s for it."
                self._event("fault", kind="silent", agent=seat.name, message=message)
            elif now - seat.spoke > limits.BUSY_SECONDS + self._wait:
                raise RunError(f"{seat.name} has been busy for over {limits.BUSY_SECONDS:g} s.")

    def _note_trouble(self, seat: Seat, trouble: m.Trouble | None) -> None:
        before, seat.trouble = seat.trouble, trouble
        if before and before != trouble:
            kind, text = _TROUBLES[before][1]
            self._event("back", kind=kind, agent=seat.name, message=text.format(seat.name))
        if trouble and before != trouble:
            kind, text = _TROUBLES[trouble][0]
            self._event("fault", kind=kind, agent=seat.name, message=text.format(seat.name))

    @property
    def _wait(self) -> float:
        return self._plan.grace if self._checkpoint.epoch else self._plan.join_wait
