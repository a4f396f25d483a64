"""What the commands that run an experiment share."""

import argparse
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from beliefmesh.options import OPTIONS, flag
from beliefmesh.request import NewUnder, Request

if TYPE_CHECKING:
    from beliefmesh.result import Result

Commands: TypeAlias = "argparse._SubParsersAction[Any]"

_TITLES = {"": "the run", "graph": "the graph", "world": "a generated world"}


class Exit(IntEnum):
    """Exit statuses."""

    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    MISSING_AGENTS = 3
    INTERRUPTED = 130


def add_command(
    commands: Commands, name: str, summary: str, execute: Callable[[argparse.Namespace], int]
) -> argparse.ArgumentParser:
    """Declare a command."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary[0].upper() + summary[1:] + "."
    )
    parser.set_defaults(execute=execute)
    return parser


def add_experiment(parser: argparse.ArgumentParser) -> None:
    """Declare the experiment file, and the options that override it."""
    parser.usage = "%(prog)s [EXPERIMENT.toml] [options]"
    parser.add_argument(
        "experiment", nargs="?", metavar="EXPERIMENT.toml", help="without it, a world is generated"
    )
    groups = {section: parser.add_argument_group(title) for section, title in _TITLES.items()}
    for name, option in OPTIONS.items():
        groups[option.section].add_argument(
            flag(name), type=option.parse, metavar=option.metavar, help=option.help
        )


def add_output(parser: argparse.ArgumentParser) -> None:
    """Declare where a run's results go."""
    group = parser.add_argument_group("output")
    group.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    group.add_argument("--json", action="store_true", help="print the summary alone, as JSON")


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that the user typed."""
    return {name: value for name in OPTIONS if (value := getattr(arguments, name)) is not None}


def execute_run(arguments: argparse.Namespace, perform: Callable[[Request], "Result"]) -> Exit:
    """Perform a run in the terminal, and show its result."""
    from beliefmesh.progress import TerminalWatcher

    out = arguments.out or NewUnder(Path("runs"))
    with TerminalWatcher(arguments.json) as watcher:
        result = perform(Request(arguments.experiment, given_options(arguments), out, watcher))
    if arguments.json:
        from beliefmesh.run_folder import to_json

        print(to_json(result.summary()), flush=True)
    else:
        from beliefmesh.terminal import show

        show(result)
    if result.outcome == "failed":
        return Exit.FAILED
    return Exit.MISSING_AGENTS if result.missing else Exit.DONE
