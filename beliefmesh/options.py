"""The options that override an experiment file, alike on the command line and in Python.

The command's help is built from this module, so it imports nothing heavy.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

StrPath: TypeAlias = str | PathLike[str]
ExperimentSource: TypeAlias = StrPath | Mapping[str, Any] | None

FIGURE_FORMATS = "svg", "pdf", "png"
GRAPH_KINDS = (
    "ring-plus",
    "ring",
    "star",
    "complete",
    "exponential",
    "random",
    "b-connected",
    "mobile",
)
MODELS = "auto", "gaussian", "bins", "categorical"


class TableOptions(TypedDict, total=False):
    """Keyword arguments that say how to read and score tables."""

    label: Any
    """A column's name, or a sequence with a label for each row or each recording."""
    label_from: Literal["file", "folder"]
    episode: str
    columns: Sequence[str]
    ignore: Sequence[str]
    model: Any
    """One of `MODELS`, "path.py:Class" or a `Model`; or a mapping from columns to those."""
    independent: bool
    skip_rows: int
    decimal: Literal[".", ","]
    sheet: str
    encoding: str
    blank: Sequence[str | float]


class Options(TableOptions, total=False):
    """Keyword arguments of `run` and `simulate`. `OPTIONS` describes each."""

    evidence: Any
    """Files, folders, data frames or arrays; or a mapping from states to those."""
    observations: Any
    rounds: int
    batch: int
    seed: int
    alpha: float
    rule: Literal["uncertain", "surrogate", "dogmatic"]
    trials: int
    follow: bool
    memory: int
    max_settling: int
    graph: Any
    """A kind, a file, a networkx graph, a sequence of graphs, or a function of the round."""
    bucket: float | str | timedelta
    edge_columns: Sequence[str]
    time_format: str
    undirected: bool
    largest_part: bool
    probability: float
    period: int
    radius: float
    speed: float
    agents: int
    hypotheses: int
    symbols: int
    evidence_size: tuple[int, int]
    truth: str
    join_wait: float
    grace: float


class Option(NamedTuple):
    """Where an option goes in the experiment, and how the command line reads it."""

    section: Literal["", "graph", "world", "table"]
    parse: Callable[[str], Any]
    metavar: str
    """Empty for a switch, which takes no value."""
    help: str
    many: bool = False

    def declaration(self) -> dict[str, Any]:
        """The keywords that declare it to argparse."""
        if not self.metavar:
            return {"action": "store_const", "const": True, "help": self.help}
        keywords = {"type": self.parse, "metavar": self.metavar, "help": self.help}
        return keywords | ({"nargs": "+", "action": "extend"} if self.many else {})


def count(text: str) -> int | float:
    """A whole number, which may be typed as 1e6 or 1_000_000."""
    try:
        return int(text)
    except ValueError:
        return int(float(text)) if float(text).is_integer() else float(text)


def count_range(text: str) -> tuple[int | float, int | float]:
    """MIN-MAX, or one number for both."""
    fewest, _, most = text.partition("-")
    return count(fewest), count(most or fewest)


def time_span(text: str) -> float | str:
    """A number, or the text of a duration."""
    try:
        return float(text)
    except ValueError:
        return text


def words(text: str) -> list[str]:
    """Words between commas."""
    return [word.strip() for word in text.split(",")]


def switch(text: str) -> bool | str:
    """True or false, where a switch has to be spelled out."""
    return {"true": True, "false": False}.get(text.lower(), text)


OPTIONS = {
    "evidence": Option("table", str, "FILE", "labelled readings: files or folders", many=True),
    "observations": Option("table", str, "FILE", "the readings to judge"),
    "label": Option("table", str, "COLUMN", "the column that names the state"),
    "label_from": Option("table", str, "file|folder", "take the label from the path instead"),
    "episode": Option("table", str, "COLUMN", "a column that changes with each recording"),
    "columns": Option("table", str, "COLUMN", "use these sensors only", many=True),
    "ignore": Option("table", str, "COLUMN", "columns that are no sensors", many=True),
    "model": Option(
        "table",
        str,
        "[COLUMN=]MODEL",
        f"{', '.join(MODELS)} or path.py:Class (default: auto)",
        many=True,
    ),
    "independent": Option("table", switch, "", "rows are independent draws: do not correct"),
    "skip_rows": Option("table", count, "N", "drop the first N rows of each file to be judged"),
    "decimal": Option("table", str, ".|,", "the decimal mark, where the numbers do not show it"),
    "sheet": Option("table", str, "NAME", "the sheet to read, in a workbook with several"),
    "encoding": Option("table", str, "NAME", "of text files, such as cp1252 (default: utf-8)"),
    "blank": Option("table", str, "VALUE", "what stands for no reading, such as -9999", many=True),
    "rounds": Option("", count, "N", "observing rounds (default: all recorded, or 10000)"),
    "batch": Option(
        "", count, "N", "observations per agent per round (default: 1; more for long tables)"
    ),
    "seed": Option("", count, "N", "fixes everything random (default: 0)"),
    "alpha": Option("", float, "P", "reject at a Bayes factor of P or less (default: 0.01)"),
    "rule": Option("", str, "RULE", "uncertain (default), surrogate or dogmatic"),
    "trials": Option("", count, "N", "independent repetitions, side by side (default: 1)"),
    "follow": Option("", switch, "", "follow growing files, or standard input, verdict by verdict"),
    "memory": Option("", count, "N", "fade old observations, so that about the last N count"),
    "max_settling": Option("", count, "N", "most settling rounds (default: 100000 or more)"),
    "join_wait": Option("", float, "SECONDS", "how long to wait for a start (default: 600)"),
    "grace": Option("", float, "SECONDS", "how long to wait for a return (default: 60)"),
    "graph": Option("graph", str, "KIND|FILE", f"{', '.join(GRAPH_KINDS)}, or an edge file"),
    "bucket": Option(
        "graph", time_span, "TIME", "edge file: one round's time, such as 20 or 1h (default: 1)"
    ),
    "edge_columns": Option("graph", words, "LIST", "edge file: such as time,source,target"),
    "time_format": Option("graph", str, "FORMAT", "edge file: such as '%%d/%%m/%%Y %%H:%%M'"),
    "undirected": Option("graph", switch, "", "edge file: each contact works both ways"),
    "largest_part": Option(
        "graph", switch, "", "edge file: keep the largest strongly connected part"
    ),
    "probability": Option("graph", float, "P", "random: each edge's chance in each round"),
    "period": Option("graph", count, "B", "b-connected: rounds until connected (default: 4)"),
    "radius": Option("graph", float, "R", "mobile: the mean radio range, in a unit square"),
    "speed": Option("graph", float, "V", "mobile: distance per round (default: 0.02)"),
    "agents": Option("world", count, "N", "agents (default: 20)"),
    "hypotheses": Option("world", count, "N", "hypotheses, named h0, h1, ... (default: 3)"),
    "symbols": Option("world", count, "N", "symbols in the alphabet (default: 3)"),
    "evidence_size": Option(
        "world", count_range, "MIN-MAX", "labelled trials per hypothesis (default: 10-25)"
    ),
    "truth": Option("world", str, "NAME", "the true hypothesis, or 'none' (default: the first)"),
}


def flag(name: str) -> str:
    """An option's name on the command line."""
    return "--" + name.replace("_", "-")
