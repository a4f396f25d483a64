"""`beliefmesh run` and `beliefmesh simulate`."""

import argparse

from beliefmesh.commands.common import (
    Commands,
    add_command,
    add_experiment,
    add_output,
    execute_run,
)


def add(commands: Commands) -> None:
    """Declare the commands."""
    for parser in (
        add_command(commands, "run", "run one process per agent, on this machine", _run),
        add_command(commands, "simulate", "give the same answer, in one process", _simulate),
    ):
        add_experiment(parser)
        add_output(parser)


def _run(arguments: argparse.Namespace) -> int:
    from beliefmesh.api import run_request

    return execute_run(arguments, run_request)


def _simulate(arguments: argparse.Namespace) -> int:
    from beliefmesh.simulator import simulate_request

    return execute_run(arguments, simulate_request)
