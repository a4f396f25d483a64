"""The `beliefmesh` command: parses, dispatches, and turns errors into exit statuses."""

import argparse
import atexit
import errno
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from beliefmesh import __version__
from beliefmesh.commands import deploy, evaluate, report, reproduce, run, sweep
from beliefmesh.commands.common import Exit
from protocol.errors import InputError, RunError

_COMMANDS = [
    run,
    deploy,
    evaluate,
    report,
    sweep,
    reproduce,
]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    atexit.register(gc.freeze)  # or Python's exit spends long collecting matplotlib and pandas
    _open_closed_streams()
    parser = _Parser(
        prog="beliefmesh",
        description="A network of agents works out which state the world is in.",
        epilog="Exit status: 0 done; 1 the check failed, or no settled answer; 2 bad input; "
        "3 done, but agents are missing; 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"beliefmesh {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add(commands)
    try:
        parsed = parser.parse_args(arguments)
        status = int(parsed.execute(parsed))
        sys.stdout.flush()
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.BAD_INPUT if isinstance(error, InputError) else Exit.FAILED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return Exit.INTERRUPTED
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        if error.errno == errno.ENOSPC:  # otherwise a reader, such as `head`, has had enough
            print(f"error: Cannot write: {error.strerror}.", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.FAILED
    return status


def _open_closed_streams() -> None:
    """Or a socket would take a closed stream's number, and get what is meant for the stream."""
    for name, mode in [("stdin", "r"), ("stdout", "w"), ("stderr", "w")]:
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))
