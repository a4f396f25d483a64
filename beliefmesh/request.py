"""What a caller asks for, from the command line or from Python. It imports nothing heavy."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from beliefmesh.options import ExperimentSource


class Watcher:
    """Is told how a run goes. This one shows nothing."""

    def begin(self, settings: dict[str, Any], agents: int, folder: Path | None) -> None:
        """The input is sound, and the run starts."""

    def event(self, event: dict[str, Any]) -> None:
        """Something happened: a line of events.jsonl."""

    def progress(self, round: int, rounds: int, spread: float) -> None:
        """`round` is finished, of `rounds` with observations. After those, `spread` falls."""

    def fail(self, summary: dict[str, Any]) -> None:
        """The run ends without a settled answer."""


@dataclass(frozen=True)
class NewUnder:
    """Stands for a new, dated folder under `parent`."""

    parent: Path


@dataclass(frozen=True)
class Request:
    """An experiment to run, where to write it, and who watches."""

    experiment: ExperimentSource
    options: Mapping[str, Any]
    out: Path | NewUnder | None = None
    watcher: Watcher = field(default_factory=Watcher)
    started: float = field(default_factory=time.perf_counter)
