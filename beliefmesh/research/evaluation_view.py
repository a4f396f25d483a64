"""An evaluation, as the terminal shows it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from beliefmesh.research.evaluation import Evaluation
from beliefmesh.views.terminal import print_parts
from protocol.errors import listing

_WIDEST_MATRIX = 10


def show(evaluation: Evaluation) -> None:
    """Print the evaluation."""
    print_parts(_parts(evaluation))


def _parts(found: Evaluation) -> Iterator[RenderableType]:
    yield Text(
        f"{found.windows:,} windows of {found.window:,} rows, {len(found.states)} states, "
        f"{len(found.models)} sensors. Every state weighs the same.\n"
    )
    yield _table(
        ["rule", "accuracy", "true state rejected", "withheld state flagged"],
        [
            [
                "the network",
                *_percents(found.accuracy, found.false_rejection, found.unknown_detected),
            ],
            ["surrogate rule", *_percents(found.surrogate_accuracy, None, None)],
            [
                f"best sensor ({found.best_sensor})",
                *_percents(found.best_sensor_accuracy, None, None),
            ],
        ],
    )
    yield Text(
        f"\nThe network commits to the true state in {found.identified:.1%} of windows, "
        f"and to a wrong one in {found.misidentified:.1%}."
    )
    if found.unknown_misidentified is not None:
        yield Text(
            f"It takes a withheld state for a known one in {found.unknown_misidentified:.1%}."
        )
    yield Text()
    yield _table(
        ["state", "windows", "accuracy", "rejected", "flagged if withheld", "most taken for"],
        (
            [
                name, f"{state.windows:,}",
                *_percents(state.accuracy, state.false_rejection, state.unknown_detected),
                _most_taken_for(found, name),
            ]
            for name, state in found.states.items()
        ),
    )  # fmt: skip
    yield Text("\nConfusion: windows by true state (rows) and highest belief (columns).")
    names = heads = found.hypotheses
    if len(names) > _WIDEST_MATRIX:
        heads = [str(place + 1) for place in range(len(names))]
        names = [f"{head} {name}" for head, name in zip(heads, names, strict=True)]
    rows = zip(names, found.confusion, strict=True)
    yield _table(["", *heads], ([name, *(str(n or ".") for n in row)] for name, row in rows), 1)
    yield Text()
    columns = defaultdict(list)
    for column, model in found.models.items():
        columns[model].append(column)
    yield from (Text(f"Model {model}: {listing(names)}.") for model, names in columns.items())
    yield from map(Text, found.notes)


def _most_taken_for(found: Evaluation, state: str) -> str:
    if state not in found.hypotheses:
        return "(not in the evidence)"
    row = dict(zip(found.hypotheses, found.confusion[found.hypotheses.index(state)], strict=True))
    wrong = {name: count for name, count in row.items() if count and name != state}
    return max(wrong, key=lambda name: wrong[name], default="-")


def _percents(*fractions: float | None) -> list[str]:
    return ["-" if fraction is None else f"{fraction:.1%}" for fraction in fractions]


def _table(heads: list[str], rows: Iterable[list[str]], gap: int = 2) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 0, 0, gap))
    for place, head in enumerate(heads):
        table.add_column(Text(head), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table
