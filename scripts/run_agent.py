"""The same as `beliefmesh agent`. From a bare checkout, it first installs what it needs."""

import sys

from _setup import ensure_dependencies

if __name__ == "__main__":
    ensure_dependencies()
    from beliefmesh.cli import main

    sys.argv.insert(1, "agent")
    sys.exit(main())
