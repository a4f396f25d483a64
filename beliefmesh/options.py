"""The options that override an experiment file, alike on the command line and in Python.

The command's help is built from this module, so it imports nothing heavy.
"""

from collections.abc import Callable, Mapping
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


class Options(TypedDict, total=False):
    """Keyword arguments of `run` and `simulate`. `OPTIONS` describes each."""

    rounds: int
    batch: int
    seed: int
    alpha: float
    rule: Literal["uncertain", "surrogate", "dogmatic"]
    trials: int
    max_settling: int
    graph: Any
    """A kind, a file, a networkx graph, a sequence of graphs, or a function of the round."""
    bucket: float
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

    section: Literal["", "graph", "world"]
    parse: Callable[[str], Any]
    metavar: str
    help: str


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


OPTIONS = {
    "rounds": Option("", count, "N", "observing rounds (default: all recorded, or 10000)"),
    "batch": Option("", count, "N", "observations per agent per round (default: 1)"),
    "seed": Option("", count, "N", "fixes everything random (default: 0)"),
    "alpha": Option("", float, "P", "reject at a Bayes factor of P or less (default: 0.01)"),
    "rule": Option("", str, "RULE", "uncertain (default), surrogate or dogmatic"),
    "trials": Option("", count, "N", "independent repetitions, side by side (default: 1)"),
    "max_settling": Option("", count, "N", "most settling rounds (default: 100000 or more)"),
    "join_wait": Option("", float, "SECONDS", "how long to wait for a start (default: 600)"),
    "grace": Option("", float, "SECONDS", "how long to wait for a return (default: 60)"),
    "graph": Option("graph", str, "KIND|FILE", f"{', '.join(GRAPH_KINDS)}, or an edge file"),
    "bucket": Option("graph", float, "TIME", "edge file: the time in one round (default: 1)"),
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
