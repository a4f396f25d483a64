"""Runs the tests, passing any arguments to pytest. It first installs what they need."""

import subprocess
import sys

from _setup import ROOT, ensure_dependencies

if __name__ == "__main__":
    ensure_dependencies("test")
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", *sys.argv[1:]], cwd=ROOT))
