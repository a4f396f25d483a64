"""The command that repeats a run, from its settings."""

import shlex
from pathlib import Path
from typing import Any

from beliefmesh.options import OPTIONS, flag

_TIMEOUTS = "join_wait", "grace"  # they cannot change an answer


def repeat_command(settings: dict[str, Any]) -> str | None:
    """None if part of the experiment was given as Python objects, which no command can name."""
    experiment, graph, world = settings["experiment"], settings["graph"], settings["world"]
    numbered = [f"h{index}" for index in range(len(settings["hypotheses"]))]
    if graph["kind"] == "given in Python" or settings["table"]:
        return None
    if not experiment and (not world or settings["hypotheses"] != numbered):
        return None

    sections = {"": settings, "graph": graph, "world": world or {}, "table": {}}
    values = {name: sections[option.section].get(name) for name, option in OPTIONS.items()}
    values["graph"] = graph["kind"]
    if graph["kind"] == "file":
        values["graph"] = Path(experiment or "").parent / Path(graph["path"]).expanduser()
    if settings["truth_known"]:
        values["truth"] = settings["truth"] or "none"
    if world:
        values["hypotheses"] = len(numbered)
        values["evidence_size"] = "-".join(map(str, world["evidence_size"]))

    words = ["beliefmesh", "simulate" if settings["command"] == "simulate" else "run"]
    words += [experiment] if experiment else []
    for name, value in values.items():
        if value is not None and name not in _TIMEOUTS:
            dashed = str(value).startswith("-")
            words += [f"{flag(name)}={value}"] if dashed else [flag(name), str(value)]
    return shlex.join(words)
