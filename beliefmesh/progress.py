"""What the terminal shows while a run goes on. It all goes to standard error."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from beliefmesh.request import Watcher

if TYPE_CHECKING:
    from rich.progress import Progress


class TerminalWatcher(Watcher):
    """A progress bar, where standard error is a terminal."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def begin(self, settings: dict[str, Any], agents: int, folder: Path | None) -> None:
        if not sys.stderr.isatty():
            return
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(f"Starting {agents:,} agents", total=None)
        self._bar.start()

    def progress(self, round: int, rounds: int, spread: float) -> None:
        if self._bar is None:
            return
        if round < rounds:
            text, done = f"Round {round:,} of {rounds:,}", round / rounds
        else:
            # The spread falls geometrically, from about 1 to 1e-9.
            text = f"Settling, round {round - rounds:,}"
            done = -math.log10(min(1.0, max(spread, 1e-9))) / 9
        self._bar.update(self._task, description=text, completed=0.999 * done, total=1)

    def fail(self, summary: dict[str, Any]) -> None:
        if self._as_json:
            from beliefmesh.run_folder import to_json

            print(to_json(summary))
