"""Lets the scripts run from a bare checkout, by installing what is missing into its .venv."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"


def ensure_dependencies(*extras: str) -> None:
    """Return if this Python has the dependencies; otherwise restart the script in .venv."""
    if sys.version_info < (3, 11):  # noqa: UP036
        raise SystemExit("beliefmesh needs Python 3.11 or later.")
    import tomllib

    sys.path.insert(0, str(ROOT))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needed = project["dependencies"]
    for extra in extras:
        needed += project["optional-dependencies"][extra]
    if all(map(_is_installed, needed)):
        return
    python = str(VENV / "bin" / "python")
    if Path(sys.prefix).resolve() == VENV:
        print(f"Installing beliefmesh and its dependencies into {VENV} ...", file=sys.stderr)
        target = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)
        _call(python, "-m", "pip", "install", "--quiet", "--editable", target)
        if not all(map(_is_installed, needed)):
            raise SystemExit(f"The set-up is incomplete. Delete {VENV} and try again.")
    elif not (VENV / "bin" / "pip").exists():
        _call(sys.executable, "-m", "venv", str(VENV))
    os.execv(python, [python, *sys.argv])


def _is_installed(requirement: str) -> bool:
    name, _, least = requirement.partition(">=")
    try:
        return _numbers(metadata.version(name)) >= _numbers(least)
    except metadata.PackageNotFoundError:
        return False


def _numbers(version: str) -> "list[int]":
    return [int(number) for number in re.findall(r"\d+", version)]


def _call(*command: str) -> None:
    if subprocess.call(command, stdout=sys.stderr):
        raise SystemExit(f"The set-up failed at: {' '.join(command)}")
