"""A sweep's folder. Each point is saved as it finishes, so that a sweep can be resumed."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec

from beliefmesh import run_folder
from beliefmesh.durable import writing
from beliefmesh.loading import read_json, reading
from beliefmesh.request import NewUnder
from beliefmesh.sweeps.rows import Row
from protocol.errors import InputError

TABLE = "sweep.csv"
_POINTS = "points.log"


class Recipe(msgspec.Struct):
    """A sweep as it was typed, and where."""

    directory: str
    experiment: str | None
    vary: list[str]
    options: dict[str, Any]


class SweepFolder:
    """A new folder, or one that holds a part of the very same sweep.

    Points go to a log, a line each, with no wait for the disk: that would take longer than a small
    point does. A line that a crash has damaged fails its checksum, and its point is run again.
    """

    def __init__(self, out: Path | NewUnder, fingerprint: str, recipe: Recipe | None) -> None:
        self._fingerprint = fingerprint
        if isinstance(out, Path) and (out / run_folder.SWEEP).exists():
            self.path = out
            with reading(out / run_folder.SWEEP) as path:
                saved = read_json(path, run_folder.FORMAT)["fingerprint"]
            if saved != fingerprint:
                raise InputError(
                    f"{out} holds a sweep with other settings, other input files or another "
                    "version. Restore those to resume it, or choose another --out."
                )
        else:
            self.path = run_folder.create(out, claim=run_folder.SWEEP)
            command = msgspec.to_builtins(recipe)
            document = {"format": run_folder.FORMAT, "fingerprint": fingerprint, "command": command}
            run_folder.write_json(self.path / run_folder.SWEEP, document)

    def read(self) -> dict[int, list[Row]]:
        """The finished points' rows, by the points' numbers."""
        with reading(self.path / _POINTS) as path:
            lines = path.read_bytes().splitlines() if path.exists() else []
        parts = (line.partition(b" ") for line in lines)
        return dict(json.loads(text) for mark, _, text in parts if mark == self._checksum(text))

    def write(self, number: int, rows: list[Row]) -> None:
        """Save a point. Its JSON is not strict, since a limit of -inf must come back as it was."""
        text = json.dumps([number, rows]).encode()
        with writing(self.path / _POINTS), (self.path / _POINTS).open("ab") as log:
            log.write(b"\n%b %b" % (self._checksum(text), text))  # the line before may be cut short

    def _checksum(self, text: bytes) -> bytes:
        return hashlib.sha256(self._fingerprint.encode() + text).hexdigest()[:16].encode()


def read_recipe(folder: Path) -> Recipe:
    """The command that began the sweep in `folder`."""
    if not (folder / run_folder.SWEEP).exists():
        raise InputError(f"{folder} has no {run_folder.SWEEP}. Give a sweep's folder.")
    with reading(folder / run_folder.SWEEP) as path:
        recipe = read_json(path, run_folder.FORMAT)["command"]
        if recipe is None:
            raise InputError(f"The sweep in {folder} began in Python. Repeat that call to resume.")
        return msgspec.convert(recipe, Recipe)
