"""The Python interface."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from beliefmesh.options import ExperimentSource, Options, StrPath
from beliefmesh.request import Request

if TYPE_CHECKING:
    from beliefmesh.result import Result


def run(
    experiment: ExperimentSource = None, *, out: StrPath | None = None, **options: Unpack[Options]
) -> "Result":
    """Run an experiment with one process per agent, on this machine.

    `experiment` is a TOML file, or a mapping with the same keys; without it, a world is generated.
    `options` override it. Nothing is written unless `out` names a folder.

    Raises InputError for bad input, and RunError if there is no settled answer.
    """
    return run_request(Request(experiment, options, Path(out) if out else None))


def simulate(
    experiment: ExperimentSource = None, *, out: StrPath | None = None, **options: Unpack[Options]
) -> "Result":
    """Give the same result as `run`, much sooner, with all agents in this process."""
    from beliefmesh.simulator import simulate_request

    return simulate_request(Request(experiment, options, Path(out) if out else None))


def run_request(request: Request) -> "Result":
    """`run`, for the command line too."""
    from beliefmesh.nursery import Nursery

    with Nursery() as nursery:
        from beliefmesh.local import run_locally  # imports while the nursery does

        return run_locally(request, nursery)
