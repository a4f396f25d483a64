"""`python -m benchmarks.over_tcp tcp|plain-tcp run ...`: the command, on a transport of ours.

Users cannot choose one, since no TCP link of theirs may go unencrypted.
"""

import sys
from functools import partial

from beliefmesh import cli
from beliefmesh.cli import run
from beliefmesh.config.request import Launch

if __name__ == "__main__":
    vars(run)["Launch"] = partial(Launch, transport=sys.argv[1])  # type: ignore[arg-type]
    raise SystemExit(cli.main(sys.argv[2:]))
