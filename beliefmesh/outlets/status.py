"""How a live run stands. The coordinator's thread writes it, and the server's threads read it."""

import time
from typing import Any

from coordinator.machine import CoordinatorMachine
from coordinator.roster import Seat

_LOOK_SECONDS = 0.2
_HUNG_SECONDS = 30.0


class Status:
    """Every attribute is replaced whole, never changed, so readers need no lock."""

    WINDOWS = 2000

    def __init__(self) -> None:
        self._verdict: dict[str, Any] | None = None
        self._timeline: list[dict[str, Any]] = []
        self._sites: dict[str, dict[str, Any]] = {}
        self._verdicts, self._looked, self._settled = 0, time.monotonic(), time.monotonic()

    def extend(self, windows: list[dict[str, Any]]) -> None:
        """Add to the timeline."""
        if windows:
            self._timeline = (self._timeline + windows)[-self.WINDOWS :]

    def take(self, verdict: dict[str, Any]) -> None:
        """Take a new verdict."""
        self.extend(verdict["timeline"])
        self._verdict = {key: value for key, value in verdict.items() if key != "timeline"}
        self._verdicts, self._settled = self._verdicts + 1, time.monotonic()

    def look_at(self, machine: CoordinatorMachine) -> None:
        """Note how each site is."""
        if (now := time.monotonic()) - self._looked < _LOOK_SECONDS and self._sites:
            return
        names, relayed = machine.plan.names, machine.relays.targets
        self._sites = {
            seat.name: {
                "state": _state(seat),
                "relayed": [names[t] for t in relayed.get(place, ())],
            }
            for place, seat in enumerate(machine.roster.seats)
        }
        self._looked, self._settled = now, now if machine.idle else self._settled

    def problem(self) -> str | None:
        """Why the verdict cannot be relied on, if it cannot. An alarm is no such problem."""
        if self._verdict is None:
            return "There is no verdict yet."
        if self._verdict["outcome"] in ("no-data", "failed"):
            return str(self._verdict["answer"])
        if time.monotonic() - self._settled > _HUNG_SECONDS:
            return f"The next verdict has been held up for over {_HUNG_SECONDS:g} s."
        return None

    def document(self) -> dict[str, Any]:
        """The latest verdict's keys, and more."""
        waiting = {"outcome": "no-data", "answer": "There is no verdict yet.", "best": None}
        problem = self.problem()
        return (self._verdict or waiting | {"alarms": [], "silent": []}) | {
            "healthy": problem is None,
            "problem": problem,
            "verdict_count": self._verdicts,
            "sites": self._sites,
            "timeline": self._timeline,
        }


def _state(seat: Seat) -> str:
    if seat.left_out:
        return "away"
    if seat.deadline is not None:
        return "awaited"
    return {"lost": "source lost", "disk": "disk full", None: "present"}[seat.trouble]
