"""A run's report.html, and its short form for notebooks."""

import base64
import json
from collections import Counter
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from beliefmesh import __version__, run_folder
from beliefmesh.narrative import TextTable, counted, narrate, number
from beliefmesh.report.repeat import repeat_command
from beliefmesh.result import History, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_AGENTS = 1024
_MOST_FAULTS = 100


def write_report(result: Result, folder: Path) -> Path:
    """Write a finished run's report."""
    from beliefmesh.figures import run

    places = run.shown_hypotheses(result)
    return write_page(
        folder,
        "run.html",
        result=result,
        story=narrate(result),
        figures={name: image(run.plot(result, name)) for name in run.available(result)},
        shown=len(places),
        has_limit=bool(np.isfinite(result.limit[places]).any()),
        graph=_graph(result.history),
        agents=_agents(result, places),
        **_circumstances(result.settings, result.events),
    )


def write_failure(
    folder: Path, error: str, settings: dict[str, Any], events: list[dict[str, Any]]
) -> Path:
    """Write the report of a run that gave no settled answer."""
    return write_page(folder, "failure.html", error=error, **_circumstances(settings, events))


def notebook_view(result: Result) -> str:
    """The answer, the check and the tables, in the notebook's own style."""
    return _templates().get_template("notebook.html").render(story=narrate(result))


def write_page(folder: Path, template: str, **values: Any) -> Path:
    """Fill in a template, as the folder's report."""
    page = _templates().get_template(template).render(version=__version__, **values)
    run_folder.write_atomically(folder / run_folder.REPORT, page.encode(errors="replace"))
    return folder / run_folder.REPORT


def image(figure: "Figure") -> str:
    """A figure as the source of an <img>, in which nothing can run or clash with the page."""
    from beliefmesh.figures.style import render

    svg = render(figure, "svg", live_text=True)
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _circumstances(settings: dict[str, Any], events: list[dict[str, Any]]) -> dict[str, Any]:
    faults = [event for event in events if event["event"] == "fault"]
    kinds = Counter(str(fault.get("kind")) for fault in faults)
    keys = ["round", "kind", "agent", "message"]
    rows = [
        ["-" if fault.get(key) is None else str(fault[key])[:500] for key in keys]
        for fault in faults[:_MOST_FAULTS]
    ]
    return {
        "fault_count": len(faults),
        "fault_summary": f"{counted(len(faults), 'fault')}: "
        + ", ".join(f"{kind} ({times:,})" for kind, times in kinds.most_common(10)),
        "faults": TextTable(keys, rows, (1, 2, 3)),
        "command": repeat_command(settings),
        "settings": json.dumps(settings, indent=2, ensure_ascii=False),
    }


def _graph(history: History) -> dict[str, Any]:
    """For the slider: each round's edges as source, target, source, target, ..."""
    edges = history.edges[(history.edges[:, 1:] < _MOST_AGENTS).all(axis=1)]
    ends = edges[:, 0].searchsorted(np.arange(1, history.graph_rounds), side="right")
    rounds = [pairs.ravel().tolist() for pairs in np.split(edges[:, 1:], ends)]
    return {"names": history.agents[:_MOST_AGENTS], "rounds": rounds[: history.graph_rounds]}


def _agents(result: Result, places: list[int]) -> TextTable:
    columns = result.agents[:_MOST_AGENTS], result.weights, result.scores[:, places]
    rows = [
        [name, "-" if np.isnan(weight) else f"{weight:.3g}", *map(number, scores)]
        for name, weight, scores in zip(*columns, strict=False)
    ]
    return TextTable(["agent", "weight", *(result.hypotheses[place] for place in places)], rows)
