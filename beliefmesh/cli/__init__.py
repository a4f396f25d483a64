"""The `beliefmesh` command. It imports little until it is ready for Ctrl-C."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence

from beliefmesh.system import standard_streams
from beliefmesh.system.stopping import Stopped, StopSignals


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status. Without `arguments`, the process is the command."""
    atexit.register(gc.freeze)  # or Python's exit spends long collecting matplotlib and pandas
    with standard_streams.forgiving() as output, StopSignals() as signals:
        try:
            from beliefmesh.cli.dispatch import dispatch

            status = dispatch(arguments, output)
        except (KeyboardInterrupt, Exception) as error:
            if signals.received is None and not isinstance(error, KeyboardInterrupt):
                raise
            number = error.number if isinstance(error, Stopped) else signals.received
            status = 128 + (number or signal.SIGINT)
            farewell = "Interrupted.\n"
        else:
            farewell = ""
        if arguments is None:
            signals.keep_until_exit(status)
        print(farewell, end="", file=sys.stderr)
    return status
