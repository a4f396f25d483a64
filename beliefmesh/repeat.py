"""The command that repeats a run, from what its caller asked for."""

import shlex
from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from beliefmesh.options import OPTIONS, flag
from beliefmesh.request import Request

_JOINERS = {"evidence_size": "-", "edge_columns": ","}


class _Unspeakable(Exception):
    """Data, code or a form that only Python can give."""


def repeat_command(request: Request, settings: dict[str, Any]) -> str | None:
    """A line for a shell, or None if no command can name some part of the experiment."""
    launch = request.launch
    words = ["beliefmesh", settings["command"]]
    try:
        if request.experiment:
            path = _text(request.experiment)
            words.append(f"./{path}" if path.startswith("-") else path)
        for name, value in request.options.items():
            if value is not None:
                words += _option(name, value, overrides=bool(request.experiment))
    except _Unspeakable:
        return None
    placement = {"scheduler": launch.scheduler, "listen": launch.listen, "key": launch.key}
    for name, value in placement.items():
        words += _pair(name, value) if isinstance(value, str) else []
    words += _pair("chaos", str(launch.chaos)) if launch.chaos else []
    line = shlex.join(words)
    return f"cd {shlex.quote(str(Path.cwd()))} &&\n{line}" if settings["inputs"] else line


def _option(name: str, value: Any, overrides: bool) -> list[str]:
    if name not in OPTIONS:
        raise _Unspeakable
    if not OPTIONS[name].metavar:
        if overrides and not value:  # no switch turns off what a file turns on
            raise _Unspeakable
        return [flag(name)] if value else []
    if name == "model" and isinstance(value, Mapping):
        value = [f"{column}={_text(model)}" for column, model in value.items()]
    if not isinstance(value, list | tuple):
        return _pair(name, _text(value))
    if name in _JOINERS:
        return _pair(name, _JOINERS[name].join(map(_text, value)))
    # Any other list is data, which must not reach the run folder.
    if not (OPTIONS[name].many and value and all(isinstance(v, str | PathLike) for v in value)):
        raise _Unspeakable
    texts = [*map(_text, value)]
    if any(text.startswith("-") for text in texts):
        return [word for text in texts for word in _pair(name, text)]
    return [flag(name), *texts]


def _pair(name: str, text: str) -> list[str]:
    return [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]


def _text(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    if not isinstance(value, str | PathLike | Real):
        raise _Unspeakable
    return str(value)
