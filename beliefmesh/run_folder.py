"""The run folder. An earlier run is never overwritten, and no file is ever half written."""

import contextlib
import io
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from beliefmesh.durable import write_atomically, writing
from beliefmesh.request import NewUnder
from beliefmesh.result import Result
from protocol.errors import InputError

FORMAT = 1
"""Of the settings and the arrays. The summary has its own."""

EVENTS = "events.jsonl"
REPORT = "report.html"
SETTINGS = "settings.json"
SUMMARY = "summary.json"
TRAJECTORIES = "trajectories.npz"
TRIALS = "trials.npz"
SWEEP = "sweep.json"
CLAIMS = "claims.csv"

_TAKEN = EVENTS, REPORT, SETTINGS, SUMMARY, TRAJECTORIES, TRIALS, SWEEP, CLAIMS


def create(out: Path | NewUnder, claim: str = EVENTS) -> Path:
    """Claim a folder for a new run. Creating the file `claim` does that, so two runs cannot."""
    candidates: Iterator[Path]
    if isinstance(out, Path):
        candidates = iter([out])
    else:
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        names = itertools.chain([stamp], (f"{stamp}_{number}" for number in range(2, 10_000)))
        candidates = (out.parent / name for name in names)
    for folder in candidates:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not any((folder / name).exists() for name in _TAKEN):
                with contextlib.suppress(FileExistsError):
                    (folder / claim).touch(exist_ok=False)
                    return folder
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}. Choose another --out."
            ) from None
    raise InputError(f"{folder} already holds a run. Choose another --out.")


def append_event(folder: Path, event: dict[str, Any]) -> None:
    """Add a line to the event log."""
    with writing(folder / EVENTS), (folder / EVENTS).open("a", encoding="utf-8") as file:
        file.write(json.dumps(event, ensure_ascii=False) + "\n")


def save_result(folder: Path, result: Result) -> None:
    """Write the result. The summary goes last, as it marks the run finished."""
    write_arrays(folder / TRAJECTORIES, hypotheses=result.hypotheses, **vars(result.history))
    write_arrays(folder / TRIALS, **vars(result.trials))
    write_json(folder / SUMMARY, result.summary())


def to_json(document: dict[str, Any]) -> str:
    """Strict JSON text."""
    return json.dumps(document, indent=1, allow_nan=False)


def write_json(path: Path, document: dict[str, Any]) -> None:
    """Write strict JSON, atomically."""
    write_atomically(path, to_json(document).encode() + b"\n")


def write_arrays(path: Path, **arrays: Any) -> None:
    """Write an .npz file, atomically."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, format=FORMAT, **arrays)
    write_atomically(path, buffer.getvalue())
