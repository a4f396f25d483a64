"""A live agent's tally, stored by run and name outside the run folder, where it stays private."""

import contextlib
import secrets
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
from msgspec import Struct

from agent.data import AgentData
from agent.tally import Tally
from beliefmesh.storage import durable
from protocol.errors import InputError
from protocol.full_disk import Patience
from protocol.messages import Gap, GapCause, Trouble

FORMAT = 1


class Arrival(Struct):
    """The readings between two marks, which only their reader understands. The first is empty."""

    start: bytes
    end: bytes
    readings: bytes
    """Little-endian floats, row by row."""
    ended: bool
    gaps: list[GapCause] = []
    """Why rows may be missing from them."""


class Arrivals(Protocol):
    """Gives one agent its readings."""

    replayable: bool
    interval: float | None

    @property
    def trouble(self) -> Trouble | None:
        """What keeps readings from arriving, if anything."""

    def attend(self, marks: Collection[bytes]) -> None:
        """Keep up with the source, without giving anything yet."""

    def after(self, mark: bytes) -> Arrival | None:
        """What has arrived since `mark`, if anything."""


class Stored(Struct):
    """The tally and the mark that it reaches, in one file, so that neither can run ahead."""

    token: str
    mark: bytes = b""
    observed: list[float] = []
    recent: bytes = b""
    rows: int = 0
    ended: bool = False
    gaps: tuple[Gap, ...] = ()


class Follower:
    """The feed of a live agent."""

    def __init__(self, path: Path, data: AgentData, arrivals: Arrivals, memory: int | None) -> None:
        self._path, self._data, self._arrivals, self._memory = path, data, arrivals, memory
        self._stored = stored = load_stored(path) or Stored(secrets.token_hex(8))
        self.identity = "" if arrivals.replayable else stored.token
        self.interval = arrivals.interval
        self._tally, self._patience = Tally.empty(data), Patience()
        self._unstored: tuple[bytes, Tally] | None = None
        """A tally that waits for room on the disk, with its mark."""
        if not stored.observed:
            self._unstored = stored.mark, self._tally
            self._store()
        elif len(stored.observed) == self._tally.observed.size:  # else the input has changed,
            recent = np.frombuffer(stored.recent, "<f8")  # for which the coordinator refuses it
            observed = np.array([stored.observed])
            self._tally = Tally(observed, recent, stored.rows, stored.ended, stored.gaps)

    def poll(self) -> Tally:
        """Absorb what has arrived, without waiting. The tally is stored before it is given."""
        if self._unstored:
            self._arrivals.attend([self._stored.mark])
        elif arrival := self._arrivals.after(self._stored.mark):
            self._unstored = arrival.end, self._absorb(arrival)
        self._store()
        trouble = "disk" if self._unstored else self._arrivals.trouble
        if trouble != self._tally.trouble:
            self._tally = replace(self._tally, trouble=trouble)
        return self._tally

    def discard(self) -> None:
        """Remove what is stored, now that the run has its last answer."""
        with contextlib.suppress(OSError):
            self._path.unlink()
            spool_of(self._path).unlink(missing_ok=True)
            self._path.parent.rmdir()  # unless other agents on this machine still use it

    def _absorb(self, arrival: Arrival) -> Tally:
        if arrival.start != self._stored.mark:
            raise InputError(f"{self._path} was changed or removed. Start a new run.")
        empty = self._data.observations
        assert empty is not None
        readings = np.frombuffer(arrival.readings, "<f8").reshape(-1, *empty.shape[1:])
        tally = self._tally.with_gaps(arrival.gaps)
        return tally.plus(self._data, readings.astype(empty.dtype), self._memory, arrival.ended)

    def _store(self) -> None:
        if not self._unstored:
            return
        mark, tally = self._unstored
        observed, recent = tally.observed[0].tolist(), tally.recent.astype("<f8").tobytes()
        token = self._stored.token
        stored = Stored(token, mark, observed, recent, tally.rows, tally.ended, tally.gaps)
        if self._patience.attempt(lambda: durable.seal(self._path, stored, FORMAT)):
            self._stored, self._tally, self._unstored = stored, tally, None


def load_stored(path: Path) -> Stored | None:
    """What an earlier life of an agent stored."""
    return durable.unseal(path, Stored, FORMAT)


def state_folder(run: int, root: Path | None = None) -> Path:
    """Make a run's folder for agents' state, which only this user may enter."""
    if root is None:
        import platformdirs

        root = platformdirs.user_state_path("beliefmesh")
    folder = root / f"{run:016x}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot keep agents' state in {folder}: {error.strerror}. "
            "Set XDG_STATE_HOME to a folder that you can write to."
        ) from None
    return folder


def state_path(folder: Path, name: str) -> Path:
    """Where an agent's tally is."""
    return folder / f"{durable.file_stem(name)}.json"


def spool_of(state: Path) -> Path:
    """Where a stream's last bytes are, beside the tally of the first agent that reads it."""
    return state.with_suffix(".spool")
