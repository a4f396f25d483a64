"""The experiment: a TOML file or a mapping, with options applied, checked key by key.

Each field's description completes the sentence "it must be ...", and is the remedy in its error.
"""

import dataclasses
import difflib
import tomllib
import typing
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from beliefmesh.dotted_keys import apply_dotted
from beliefmesh.given import anchored
from beliefmesh.given import is_given as is_given
from beliefmesh.options import GRAPH_KINDS, OPTIONS, ExperimentSource, flag
from protocol import limits
from protocol.errors import InputError, listing
from protocol.messages import Rule

_Section = TypeVar("_Section")


def _whole(least: int, most: int) -> Meta:
    return Meta(ge=least, le=most, description=f"a whole number from {least} to {most:,}")


def _is(description: str) -> Meta:
    return Meta(description=description)


_POSITIVE = Meta(gt=0, lt=1e300, description="a number above 0")
_NAME = Meta(
    max_length=limits.MAX_NAME_LENGTH,
    pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z",
    description=f"text in quotes, of 1 to {limits.MAX_NAME_LENGTH} printable characters",
)
_SIZE = Annotated[int, _whole(0, limits.MAX_COUNT)]
_SWITCH = Annotated[bool, _is("true or false")]
_COLUMNS = Annotated[list[str], _is('a list of columns, such as ["flow", "level"]')]
_EDGE_COLUMNS = Annotated[
    list[Literal["source", "target", "time", "-"]], _is("a list of source, target, time and -")
]


@dataclass(frozen=True, kw_only=True)
class TableSpec:
    """The `[table]` table: where readings come from, and how to read and score them."""

    evidence: Any = None
    observations: Any = None
    label: Any = None
    label_from: Annotated[Literal["file", "folder"], _is("file or folder")] | None = None
    episode: Annotated[str, _is("a column's name")] | None = None
    columns: _COLUMNS | None = None
    ignore: _COLUMNS | None = None
    model: Any = None
    independent: _SWITCH | None = None
    skip_rows: Annotated[int, _whole(0, limits.MAX_COUNT)] | None = None
    decimal: Annotated[Literal[".", ","], _is("a point or a comma")] | None = None
    sheet: Annotated[str, _is("a sheet's name")] | None = None
    encoding: Annotated[str, _is('an encoding, such as "cp1252"')] | None = None
    blank: Annotated[list[str | float], _is("a list of values, such as [-9999]")] | None = None


@dataclass(frozen=True)
class AgentSpec(TableSpec):
    """One `[[agents]]` entry. Its data are checked when, and where, they are loaded."""

    name: Annotated[str, _NAME]
    likelihoods: Annotated[dict[str, Any], _is("a table such as { fair = [0.5, 0.5] }")] = field(
        default_factory=dict
    )
    symbols: Annotated[int, _whole(2, limits.MAX_SYMBOLS)] | None = None
    distribution: Any = None
    worker: Annotated[str, _is("a Dask worker's name, host or address in quotes")] | None = None


@dataclass(frozen=True)
class GraphSpec:
    """The `[graph]` table. From Python, `kind` may be graphs or a function."""

    kind: Any = "ring-plus"
    path: Annotated[str, _is("a file's path in quotes")] | None = None
    bucket: Annotated[
        Annotated[float, _POSITIVE] | str | None, _is('a number above 0, or a duration like "1h"')
    ] = None
    edge_columns: _EDGE_COLUMNS | None = None
    time_format: Annotated[str, _is('a format such as "%d/%m/%Y %H:%M"')] | None = None
    undirected: _SWITCH | None = None
    largest_part: _SWITCH | None = None
    probability: Annotated[float, Meta(gt=0, le=1, description="above 0, at most 1")] | None = None
    period: Annotated[int, _whole(2, 10**6)] | None = None
    radius: Annotated[float, Meta(gt=0, le=100, description="above 0, at most 100")] | None = None
    speed: Annotated[float, Meta(gt=0, le=1, description="above 0, at most 1")] | None = None


@dataclass(frozen=True)
class World:
    """The `[world]` table, from which agents are generated."""

    agents: Annotated[int, _whole(1, limits.MAX_SIMULATED_AGENTS)] | None = None
    hypotheses: Annotated[int, _whole(1, limits.MAX_HYPOTHESES)] | None = None
    symbols: Annotated[int, _whole(2, limits.MAX_SYMBOLS)] = 3
    evidence_size: Annotated[
        tuple[_SIZE, _SIZE], _is(f"the fewest and most trials, from 0 to {limits.MAX_COUNT:,}")
    ] = (10, 25)
    truth: Annotated[str, _is("a hypothesis's name, or 'none'")] | None = None


@dataclass(frozen=True)
class Settings:
    """The keys at the top of the file."""

    hypotheses: Annotated[
        list[Annotated[str, _NAME]],
        Meta(
            min_length=1,
            max_length=limits.MAX_HYPOTHESES,
            description=f'a list of 1 to {limits.MAX_HYPOTHESES:,} names, such as ["calm", "leak"]',
        ),
    ] = field(default_factory=list)
    rounds: Annotated[int, _whole(1, limits.MAX_ROUNDS)] | None = None
    batch: Annotated[int, _whole(1, limits.MAX_COUNT)] | None = None
    seed: Annotated[int, _whole(0, 2**63 - 1)] = 0
    alpha: Annotated[float, Meta(gt=0, lt=1, description="a number between 0 and 1")] = 0.01
    rule: Annotated[Rule, _is("uncertain, surrogate or dogmatic")] = "uncertain"
    trials: Annotated[int, _whole(1, limits.MAX_BELIEFS)] = 1
    max_settling: Annotated[int, _whole(0, limits.MAX_ROUNDS)] | None = None
    follow: _SWITCH = False
    memory: Annotated[int, _whole(1, limits.MAX_COUNT)] | None = None
    join_wait: Annotated[float, _POSITIVE] = 600.0
    grace: Annotated[float, _POSITIVE] = 60.0
    truth: Annotated[str, _is("a hypothesis's name, or 'none'")] | None = None


@dataclass(frozen=True)
class Experiment:
    """What to run. It has a `world` to generate agents from, or `agents`, a `table` or both."""

    settings: Settings
    graph: GraphSpec
    agents: list[AgentSpec]
    world: World | None
    path: Path | None
    table: TableSpec | None = None

    @property
    def origin(self) -> str:
        """How messages name the experiment."""
        return str(self.path or "the experiment")

    @property
    def folder(self) -> Path:
        """What its paths are relative to."""
        return self.path.parent if self.path else Path()

    def resolve(self, path: str | PathLike[str]) -> Path:
        """The file that a path in the experiment means."""
        return self.folder / Path(path).expanduser()


def load_experiment(source: ExperimentSource, options: Mapping[str, Any]) -> Experiment:
    """Read an experiment, with `options` overriding it. Options that are None are left out."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    origin = str(path or "the experiment")
    top = _table(_read_toml(path) if path else source or {}, origin)
    if path and not top:
        raise InputError(f"{path} has no settings. Fill it in, or leave it out.")
    top, options = apply_dotted(top, options, origin)
    require_known(top, [*_keys(Settings), "graph", "world", "table", "agents"], "key", origin)
    graph, world, agents = top.pop("graph", {}), top.pop("world", {}), top.pop("agents", [])
    graph = _table(graph, origin) if isinstance(graph, Mapping) else _graph_keys(graph)
    world = _table(world, f"{origin}, [world]")
    table = _table(top.pop("table", {}), f"{origin}, [table]")

    given = {name: value for name, value in options.items() if value is not None}
    require_known(given, OPTIONS, "option", "the call")
    if "graph" in given:
        chosen = _graph_keys(given.pop("graph"))
        if "path" in chosen:  # an option's path is not relative to the experiment file
            chosen["path"] = str(Path(chosen["path"]).expanduser().absolute())
        kind = chosen.get("kind")
        same = isinstance(kind, str | None) and kind == graph.get("kind")
        graph = graph | chosen if same else chosen
    overrides: dict[str, dict[str, Any]] = {"": {}, "graph": {}, "world": {}, "table": {}}
    for name, value in given.items():
        overrides[OPTIONS[name].section][name] = anchored(name, value, Path()) if path else value
    tabled = bool(table or overrides["table"])

    if not isinstance(agents, list | tuple):
        raise InputError(
            f"{origin}: `agents` must be [[agents]] tables. For a number, use [world]."
        )
    if (agents or tabled) and "truth" in overrides["world"]:
        overrides[""]["truth"] = overrides["world"].pop("truth")
    if not (agents or tabled) and "truth" in top:
        world.setdefault("truth", top.pop("truth"))
    if (agents or tabled) and (world or overrides["world"]):
        culprit = flag(next(iter(overrides["world"]))) if overrides["world"] else "[world]"
        source = "lists its agents" if agents else "takes its agents from a table"
        raise InputError(
            f"{culprit} is for a generated world, but {origin} {source}. Leave one out."
        )
    if "path" in graph:
        graph.setdefault("kind", "file")
    experiment = Experiment(
        _section(Settings, top, origin, overrides[""]),
        _section(GraphSpec, graph, f"{origin}, [graph]", overrides["graph"]),
        [_section(AgentSpec, spec, _place(origin, n, spec), {}) for n, spec in enumerate(agents)],
        None
        if agents or tabled
        else _section(World, world, f"{origin}, [world]", overrides["world"]),
        path,
        _section(TableSpec, table, f"{origin}, [table]", overrides["table"]) if tabled else None,
    )
    shares_evidence = experiment.table is not None and experiment.table.evidence is not None
    if agents and not experiment.settings.hypotheses and not shares_evidence:
        raise InputError(f'{origin}: no hypotheses. Add a first line: hypotheses = ["a", "b"]')
    if path and experiment.world and not world and "hypotheses" in top and not overrides["world"]:
        raise InputError(
            f"{origin}: no agents. Add [[agents]] tables, or [world] with agents = 20."
        )
    _require_distinct(experiment.settings.hypotheses, "hypothesis", origin)
    _require_distinct([spec.name for spec in experiment.agents], "agent", origin)
    return experiment


def require_known(names: Collection[Any], known: Collection[str], kind: str, place: str) -> None:
    """Refuse the first of `names` that is not `known`, suggesting the nearest that is."""
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(str(name), known, n=1)
            remedy = f"Did you mean {near[0]!r}?" if near else f"Use one of: {listing(known, 20)}."
            raise InputError(f"{place}: unknown {kind} {name!r}. {remedy}")


def require_name(text: str, place: str) -> None:
    """Refuse text from a table that cannot name an agent or a hypothesis."""
    try:
        msgspec.convert(text, Annotated[str, _NAME])
    except msgspec.ValidationError:
        raise InputError(
            f"{place} {text!r:.80} must have 1 to {limits.MAX_NAME_LENGTH} printable characters. "
            "Rename it."
        ) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct it there.") from None


def _table(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{place} must be a table of keys and values, not {value!r:.60}.")
    return dict(value)


def _graph_keys(graph: Any) -> dict[str, Any]:
    """The `[graph]` table that a single value stands for."""
    if isinstance(graph, Mapping):
        return dict(graph)
    if isinstance(graph, str | PathLike) and graph not in GRAPH_KINDS:
        if not Path(graph).suffix and not Path(graph).exists():
            require_known([str(graph)], GRAPH_KINDS, "kind or file", "graph")
        return {"kind": "file", "path": str(graph)}
    return {"kind": graph}


def _place(origin: str, number: int, spec: Any) -> str:
    name = spec.get("name") if isinstance(spec, Mapping) else None
    return f"{origin}, agent {name!r:.60}" if name else f"{origin}, [[agents]] entry {number + 1}"


def _keys(kind: Any) -> list[str]:
    return [key.name for key in dataclasses.fields(kind)]


def _section(kind: type[_Section], table: Any, place: str, options: dict[str, Any]) -> _Section:
    values = _table(table, place) | options
    require_known(values, _keys(kind), "key", place)
    if kind is AgentSpec and "name" not in values:
        raise InputError(f'{place} has no name. Add one: name = "north"')
    annotations: dict[str, Any] = {key.name: key.type for key in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for key, value in values.items():
        annotation = annotations[key]
        if annotation is Any:
            continue
        if key in ("columns", "ignore", "blank") and isinstance(value, str | int | float):
            value = [value]
        try:
            values[key] = msgspec.convert(_plain(value), annotation)
        except msgspec.ValidationError:
            where = flag(key) if key in options else f"{place}: `{key}`"
            described = annotation if hasattr(annotation, "__metadata__") else None
            must = (described or typing.get_args(annotation)[0]).__metadata__[0].description
            raise InputError(f"{where} is {value!r:.60}, but must be {must}.") from None
    return kind(**values)


def _plain(value: Any) -> Any:
    """Accept numpy's numbers, paths, and 1e6 for a whole number."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _require_distinct(names: list[str], kind: str, origin: str) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"{origin}: the {kind} {name!r} is listed twice. Rename one.")
