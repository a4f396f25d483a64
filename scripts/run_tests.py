"""Runs the tests, passing any arguments to pytest. It first installs what they need.

With --all-docs, the examples of every page of the docs run too.
"""

import subprocess
import sys

from _setup import ROOT, ensure_dependencies

if __name__ == "__main__":
    ensure_dependencies("test")
    # Many tests mostly wait for timeouts, so a few run at once even on two cores.
    pytest = [sys.executable, "-m", "pytest", "--numprocesses=3", "--dist=worksteal"]
    sys.exit(subprocess.call([*pytest, *sys.argv[1:]], cwd=ROOT))
