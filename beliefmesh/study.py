"""From an experiment to its public plan and its agents' private data."""

import hashlib
import itertools
import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from os import PathLike
from typing import Any

import msgpack
import numpy as np
import zmq

from agent.data import AgentData
from beliefmesh import __version__, world
from beliefmesh.capacity import require_memory
from beliefmesh.experiment import AgentSpec, Experiment, GraphSpec
from beliefmesh.listed_agents import load_listed
from beliefmesh.schedules import load_schedule
from coordinator.graphs import Ring
from beliefmesh.truth import describe_truth
from coordinator.plan import Plan
from protocol import limits
from protocol.errors import InputError
from protocol.messages import Terms


@dataclass(frozen=True)
class Study:
    """An experiment whose public side has been read. It holds no agent's arrays."""

    experiment: Experiment
    plan: Plan

    def load_agents(self) -> list[AgentData]:
        """Every agent's data, for a launcher that is trusted with them."""
        experiment, terms = self.experiment, self.plan.terms
        if experiment.world is None:
            agents = [load_listed(experiment, spec) for spec in experiment.agents]
            self._require_room(sum(data.evidence.size for data in agents))
        else:
            self._require_room(terms.agents * len(terms.hypotheses) * experiment.world.symbols)
            agents = [*world.generate(experiment.world, terms.hypotheses, terms.agents, terms.seed)]
        if terms.trials > 1 and all(
            data.observations is not None and data.evidence_sizes is None for data in agents
        ):
            raise InputError(
                f"{experiment.origin} draws nothing at random, so its trials would all be the "
                "same. Leave out --trials, or give distributions in place of observations."
            )
        if terms.rule != "uncertain":
            for name, data in zip(self.plan.names, agents, strict=True):
                data.require_baseline(terms.rule, f"{experiment.origin}, agent {name!r}")
        return agents

    def load_agent(self, index: int) -> AgentData:
        """One agent's data, where that agent runs. No other agent's files are opened."""
        experiment, terms = self.experiment, self.plan.terms
        if experiment.world is None:
            return load_listed(experiment, experiment.agents[index])
        agents = world.generate(experiment.world, terms.hypotheses, terms.agents, terms.seed)
        return next(itertools.islice(agents, index, None))

    def loader_of(self, index: int) -> Callable[[], AgentData]:
        """A function that loads one agent's data elsewhere. It carries no other agent's."""
        experiment = self.experiment
        own = [
            spec if n == index else AgentSpec(spec.name) for n, spec in enumerate(experiment.agents)
        ]
        path = (experiment.path or Path("the experiment")).absolute()
        bare = replace(experiment, agents=own, graph=GraphSpec(), path=path)
        return partial(Study(bare, replace(self.plan, graph=Ring())).load_agent, index)

    def describe(self, command: str) -> dict[str, Any]:
        """What it takes to repeat the run: public settings, and private inputs by path and hash."""
        experiment, plan = self.experiment, self.plan
        graph = {key: value for key, value in vars(experiment.graph).items() if value is not None}
        if not isinstance(graph["kind"], str):
            graph["kind"] = "given in Python"
        named = [experiment.graph.path, *(spec.observations for spec in experiment.agents)]
        files = [experiment.resolve(path) for path in named if isinstance(path, str | PathLike)]
        inputs = {}
        for path in [experiment.path, *files]:
            if path is not None and path.is_file():
                with path.open("rb") as file:
                    inputs[str(path.resolve())] = hashlib.file_digest(file, "sha256").hexdigest()
        hypotheses = plan.terms.hypotheses
        return {
            "format": 1,
            "command": command,
            "experiment": str(experiment.path.resolve()) if experiment.path else None,
            **asdict(experiment.settings),
            "hypotheses": hypotheses,
            "batch": plan.terms.batch,
            "graph": graph,
            "world": experiment.world and asdict(experiment.world) | {"agents": len(plan.names)},
            **describe_truth(experiment, hypotheses),
            "inputs": inputs,
            "versions": {
                "beliefmesh": __version__,
                "python": platform.python_version(),
                "numpy": np.__version__,
                "msgpack": msgpack.__version__,
                "pyzmq": zmq.pyzmq_version(),
                "libzmq": zmq.zmq_version(),
            },
        }

    def _require_room(self, cells: int) -> None:
        terms = self.plan.terms
        # Measured: a few copies of the evidence, and a random stream for each agent and trial.
        needed = terms.trials * (64 * cells + 2000 * terms.agents)
        require_memory(needed, "The evidence of this many agents, trials, hypotheses and symbols")


def open_study(experiment: Experiment) -> Study:
    """Read the experiment's public side, and refuse a plan that cannot work."""
    settings = experiment.settings
    hypotheses = settings.hypotheses
    if experiment.world is not None:
        hypotheses = world.world_hypotheses(experiment, experiment.world)
    names, graph = load_schedule(experiment)
    batch = settings.batch or 1
    terms = Terms(hypotheses, len(names), settings.seed, batch, settings.trials, settings.rule)
    plan = Plan(
        names, terms, graph, settings.rounds, settings.alpha, settings.max_settling,
        settings.join_wait, settings.grace,
    )  # fmt: skip
    if terms.width - 1 > limits.MAX_BELIEFS:
        raise InputError(
            f"{terms.trials:,} trials of {len(hypotheses)} hypotheses are over the limit of "
            f"{limits.MAX_BELIEFS:,} beliefs per agent. Use fewer trials."
        )
    if plan.observing_rounds([]) * batch > limits.MAX_OBSERVATIONS:
        raise InputError(
            f"rounds × batch is over the limit of {limits.MAX_OBSERVATIONS:.0e} observations per "
            "agent. Lower --rounds or --batch."
        )
    require_memory(
        100 * graph.density(len(names)), f"One round of this graph on {len(names):,} agents"
    )
    return Study(experiment, plan)
