"""`beliefmesh report`."""

import argparse
from pathlib import Path

from beliefmesh.cli.common import Commands, Exit, add_command, report_failure
from beliefmesh.config.options import FIGURE_FORMATS
from protocol.errors import RunError


def add(commands: Commands) -> None:
    """Declare the command."""
    parser = add_command(commands, "report", "write a run's report, figures and tables", _report)
    parser.add_argument("folder", type=Path, metavar="RUN_FOLDER")
    parser.add_argument("--figures", choices=FIGURE_FORMATS, help="also write each figure's file")
    parser.add_argument("--csv", action="store_true", help="also write the result as CSV tables")


def _report(arguments: argparse.Namespace) -> int:
    from beliefmesh.result import load
    from beliefmesh.views.report.pages import write_report

    folder = arguments.folder
    try:
        result = load(folder)
    except RunError as error:
        print(report_failure(folder, error))
        raise
    print(write_report(result, folder))
    if arguments.figures:
        from beliefmesh.views.figures.run import plot_all
        from beliefmesh.views.figures.style import save

        for name, figure in plot_all(result).items():
            save(figure, path := folder / f"figure-{name}.{arguments.figures}")
            print(path)
    if arguments.csv:
        from beliefmesh.views.frames import TABLES, write_csv

        for name in (name for name in TABLES if name != "timeline" or result.timeline):
            write_csv(path := folder / f"table-{name}.csv", result.to_dataframe(name))
            print(path)
    return Exit.DONE
