"""A sweep's folder. Each point is saved as it finishes, so that a sweep can be resumed."""

import json
from pathlib import Path
from typing import Any

import msgspec

from beliefmesh import run_folder
from beliefmesh.loading import read_json, reading
from beliefmesh.request import NewUnder
from beliefmesh.sweeps.rows import Row
from protocol.errors import InputError

TABLE = "sweep.csv"


class Recipe(msgspec.Struct):
    """A sweep as it was typed, and where."""

    directory: str
    experiment: str | None
    vary: list[str]
    options: dict[str, Any]


class SweepFolder:
    """A new folder, or one that holds a part of the very same sweep."""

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
            document = self._stamped(command=msgspec.to_builtins(recipe))
            run_folder.write_json(self.path / run_folder.SWEEP, document)
        (self.path / "points").mkdir(exist_ok=True)

    def read(self, number: int) -> list[Row] | None:
        """A finished point's rows."""
        if not self._file(number).exists():
            return None
        with reading(self._file(number), "Delete it, and it will be computed again.") as path:
            document = read_json(path, run_folder.FORMAT)
            if (document["fingerprint"], document["point"]) != (self._fingerprint, number):
                raise ValueError("it is another point's")
            return msgspec.convert(document["rows"], list[Row])

    def write(self, number: int, rows: list[Row]) -> None:
        """Save a point. Its JSON is not strict, since a limit of -inf must come back as it was."""
        document = self._stamped(point=number, rows=rows)
        run_folder.write_atomically(self._file(number), json.dumps(document).encode())

    def _stamped(self, **contents: Any) -> dict[str, Any]:
        return {"format": run_folder.FORMAT, "fingerprint": self._fingerprint, **contents}

    def _file(self, number: int) -> Path:
        return self.path / "points" / f"{number}.json"


def read_recipe(folder: Path) -> Recipe:
    """The command that began the sweep in `folder`."""
    if not (folder / run_folder.SWEEP).exists():
        raise InputError(f"{folder} has no {run_folder.SWEEP}. Give a sweep's folder.")
    with reading(folder / run_folder.SWEEP) as path:
        recipe = read_json(path, run_folder.FORMAT)["command"]
        if recipe is None:
            raise InputError(f"The sweep in {folder} began in Python. Repeat that call to resume.")
        return msgspec.convert(recipe, Recipe)
