"""Runs the tests, passing any arguments to pytest. It first installs what they need.

With --lowest, they run in .venv-lowest, on the lowest versions that pyproject.toml allows.
"""

import subprocess
import sys

from _setup import ROOT, ensure_dependencies, lowest_python

if __name__ == "__main__":
    python, arguments = sys.executable, sys.argv[1:]
    if "--lowest" in arguments:
        arguments.remove("--lowest")
        python = lowest_python("test")
    else:
        ensure_dependencies("test")
    # Many tests mostly wait for timeouts, so a few run at once even on two cores.
    pytest = [python, "-m", "pytest", "--numprocesses=3", "--dist=worksteal"]
    sys.exit(subprocess.call([*pytest, *arguments], cwd=ROOT))
