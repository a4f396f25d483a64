"""The wheel, and an install from a git URL, run the main job outside the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, require


def call(*line, **options):
    clean = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, line)), env=clean, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(origin, tmp_path):
    pip = sys.executable, "-m", "pip"
    offline = "--no-deps", "--no-build-isolation", "--no-index"
    if origin == "git":
        require(shutil.which("git") and (ROOT / ".git").exists(), "a git checkout")
        call(*pip, "wheel", *offline, f"git+{ROOT.as_uri()}")
    else:
        call(*pip, "wheel", *offline, ROOT)
    call(sys.executable, "-m", "venv", "--without-pip", "venv")
    call(*pip, "--python", "venv/bin/python", "install", *offline, *Path().glob("*.whl"))
    # Borrow the dependencies. They come after the installed copy on the path.
    (packages,) = Path("venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    where = call("venv/bin/python", "-c", "import beliefmesh; print(beliefmesh.__file__)")
    assert where.startswith(str(tmp_path))

    Path("agent.py").write_text("raise SystemExit('the wrong agent')")
    summary = json.loads(call("venv/bin/beliefmesh", "run", "--rounds", 1000, "--json"))
    assert (summary["best"], len(summary["agents"])) == ("h0", 20)
