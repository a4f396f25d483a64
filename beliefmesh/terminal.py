"""A result, as the terminal shows it. Piped, it is plain text with nothing wrapped or cut."""

import math
import sys
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from beliefmesh.result import Result
from protocol.errors import listing

_COLOURS = {"supported": "bold cyan", "rejected": "yellow"}
_MEANINGS = {
    "converged": "every belief is within 0.1 of Theorem 1's limit",
    "on-course": "the beliefs are where this many observations should put them, short of the limit",
    "estimated": "the arithmetic holds, but there is no known limit to compare with",
}


def show(result: Result) -> None:
    """Print the result."""
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    for part in _parts(result):
        console.print(part, soft_wrap=isinstance(part, Text))


def number(value: float) -> str:
    """A belief for people to read."""
    if math.isnan(value):
        return "-"
    return f"{value:.4g}" if abs(value) >= 1e7 else f"{value + 0.0:.4f}"


def _parts(result: Result) -> Iterator[RenderableType]:
    # Everything goes in as Text, so that a name is never read as markup.
    if result.missing:
        yield Text(
            f"Left out: {listing(result.missing, 20)}. "
            f"This is the answer of the other {len(result.agents)} agents.\n",
            "bold yellow",
        )
    yield _table(result)
    yield Text()
    yield Text(result.answer, "bold")
    if result.settings["world"]:
        truth = result.settings["truth"] or "one that no hypothesis describes"
        yield Text(f"The generated world's true state is {truth}.")
    for hypothesis, verdict in result.verdicts.items():
        if verdict == "rejected":
            agents = [f"{name} ({score:.1f})" for name, score in result.against(hypothesis)]
            yield Text(f"Most against {hypothesis}: {', '.join(agents)}")
    yield Text()
    yield from _check(result)
    seconds = sum(result.seconds.values())
    yield Text(
        f"{len(result.agents):,} agents, {result.rounds:,} rounds and "
        f"{result.settling_rounds:,} to settle, in {seconds:.1f} s."
        + (f" Saved in {result.folder}" if result.folder else "")
    )


def _table(result: Result) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("hypothesis", overflow="fold")
    for title in ("settled log-belief", "limit", "gap"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("verdict", no_wrap=True)
    columns = result.settled.mean(axis=0), result.limit, result.check.gap
    for name, *values in zip(result.hypotheses, *columns, strict=True):
        verdict = result.verdicts.get(name, "-")
        table.add_row(Text(name), *map(number, values), Text(verdict, _COLOURS.get(verdict, "")))
    return table


def _check(result: Result) -> Iterator[Text]:
    check = result.check
    if check.status == "failed":
        yield Text("Check: failed.", "bold red")
        yield from (Text(f"  {problem}") for problem in check.problems)
        return
    passed = [step for step, outcome in check.steps.items() if outcome == "passed"]
    yield Text(f"Check: {check.status}; {_MEANINGS[check.status]}.")
    yield Text(f"Passed: {', '.join(passed)}.")
