"""`python -m beliefmesh`, the same as the `beliefmesh` command."""

from beliefmesh.cli import main

raise SystemExit(main())
