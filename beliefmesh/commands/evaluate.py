"""`beliefmesh evaluate`."""

import argparse

from beliefmesh.commands.common import Commands, Exit, add_command
from beliefmesh.options import OPTIONS, TableOptions, count, flag

_SHARED = [*TableOptions.__annotations__, "alpha"]


def add(commands: Commands) -> None:
    """Declare the command."""
    parser = add_command(
        commands, "evaluate", "measure errors on held-out labelled data", _evaluate
    )
    parser.usage = "%(prog)s --evidence FILE... --test FILE... --label COLUMN [options]"
    evidence = OPTIONS["evidence"]
    test = evidence._replace(help="other labelled readings, to be judged")
    parser.add_argument("--evidence", required=True, **evidence.declaration())
    parser.add_argument("--test", required=True, **test.declaration())
    parser.add_argument(
        "--window", type=count, default=40, metavar="ROWS", help="rows per verdict (default: 40)"
    )
    for name in _SHARED:
        parser.add_argument(flag(name), **OPTIONS[name].declaration())
    parser.add_argument("--json", action="store_true", help="print the figures alone, as JSON")


def _evaluate(arguments: argparse.Namespace) -> int:
    from beliefmesh.run_folder import to_json
    from beliefmesh.tables.evaluation import evaluate
    from beliefmesh.tables.evaluation_view import show

    options = {name: getattr(arguments, name) for name in _SHARED}
    evaluation = evaluate(arguments.evidence, arguments.test, window=arguments.window, **options)
    if arguments.json:
        print(to_json(evaluation.summary()))
    else:
        show(evaluation)
    return Exit.DONE
