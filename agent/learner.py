"""Turns observations into scores.

A learner works on lanes, a lane being one agent in one trial. A real agent's lanes are its trials;
the simulator gives alike agents one learner, so that numpy works on them together. Lanes are
ordered by trial, then agent, so scores have the shape (hypotheses × trials, agents).
"""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from agent.data import AgentData
from agent.models.categorical import Categorical, FixedLikelihood, Tabled
from agent.models.laws import Proportional, StatedGaussian, log_densities
from agent.models.model import Scorer
from agent.models.panel import Panel
from agent.sources import Draws, Recording, Samples, Source, Stages
from agent.tracking import faded_path
from protocol.arrays import Array, Floats
from protocol.messages import Terms
from protocol.streams import Purpose, streams

_CELLS_AT_ONCE = 2**17  # keeps temporaries in the processor's cache


class Learner:
    """The counts and scores of one agent, or of several that draw symbols from one alphabet."""

    def __init__(self, agents: Mapping[int, AgentData], terms: Terms) -> None:
        self.agents = agents
        self.terms = terms
        self._first = next(iter(agents.values()))
        self._batch = terms.batch if terms.batch > 1 else self._first.batch
        self._lanes = [(trial, index) for trial in range(terms.trials) for index in agents]
        self.model = self._first.model
        self.evidence = self._draw_evidence()
        """What the model scores against: (hypotheses, lanes, D)."""
        self.sizes = self.model.sizes(self.evidence)
        self.tested = self.sizes > 0
        for data in agents.values():
            data.require_rule(terms.rule, "This agent")
        if terms.rule != "uncertain" and not isinstance(self.model, Panel):
            self._become_baseline()
        self._rewind()

    def _rewind(self) -> None:
        self._rounds: int = 0
        self.observed: Floats = np.zeros(self.evidence.shape[1:])
        self._scores: Floats = np.zeros(self.evidence.shape[:2])
        self.source: Source = self._open_source()

    @property
    def scores(self) -> Floats:
        """L now: (hypotheses × trials, agents)."""
        return self._scores.reshape(-1, len(self.agents))

    @cached_property
    def _tabled(self) -> Tabled:
        assert isinstance(self.model, Categorical)
        return self.model.tabled(self.evidence)

    @property
    def recorded_rounds(self) -> int | None:
        """The rounds that the recording fills; None if observations are drawn."""
        recorded = self._first.observations
        return None if recorded is None else -(-len(recorded) // self._batch)

    def advance(self, rounds: int) -> Floats:
        """Observe for `rounds`, and give L's growth in each: (rounds, *scores.shape)."""
        if self._batch == 1 and not self.terms.memory and isinstance(self.model, Categorical):
            growth = self._steps(self.model, rounds)
        else:
            growth = self._differences(rounds)
        self._rounds += rounds
        if len(growth) < rounds:  # the recording has run out
            growth = np.pad(growth, [(0, rounds - len(growth)), (0, 0), (0, 0)])
        return growth.reshape(rounds, *self.scores.shape)

    def seek(self, rounds: int) -> None:
        """Hold exactly the first `rounds` rounds of observations, whatever was held before."""
        if rounds < self._rounds:
            self._rewind()
        if rounds == self._rounds:
            return
        step = max(1, _CELLS_AT_ONCE // self.observed.size)
        for done in range(self._rounds, rounds, step):
            if len(path := self._observe(min(step, rounds - done))) == 0:
                break
            self.observed = path[-1]
        self._rounds = rounds
        self.hold(self.observed)

    def hold(self, observed: Floats) -> None:
        """Take these statistics for all that has been observed."""
        self.observed, self._scores = observed, self.model.score(self.evidence, observed)

    def _observe(self, rounds: int) -> Floats:
        """The statistics after each of the next rounds, or as many as are left."""
        if memory := self.terms.memory:
            return faded_path(self.source, self.observed, rounds, self._batch, memory)
        return np.asarray(self.observed + self.source.totals(rounds, self._batch).cumsum(axis=0))

    def _steps(self, model: Categorical, rounds: int) -> Floats:
        seen = self.source.taken
        symbols = self.source.readings(rounds)
        growth = model.steps(self._tabled, self.observed, symbols, seen)
        self._scores = self._scores + growth.sum(axis=0)
        return growth

    def _differences(self, rounds: int) -> Floats:
        path = [self._scores[None]]
        step = max(1, _CELLS_AT_ONCE // self.evidence.size)
        for done in range(0, rounds, step):
            if len(observed := self._observe(min(step, rounds - done))) == 0:
                break
            path.append(self.model.score(self.evidence, observed[:, None]))
            self.observed, self._scores = observed[-1], path[-1][-1]
        return np.diff(np.concatenate(path), axis=0)

    def _open_source(self) -> Source:
        if self._first.observations is not None:
            return Recording(self.model, self._first.observations)
        seed, first = self.terms.seed, self._first
        stages = {0: self._draws(None, streams(seed, Purpose.OBSERVATIONS, self._lanes))}
        for number, state in first.changes:
            own = streams(seed, Purpose.CHANGE, [(*lane, number) for lane in self._lanes])
            stages[(number - 1) * self._batch] = self._draws(state, own)
        return Stages(stages) if first.changes else stages[0]

    def _draws(self, state: int | None, rngs: list[np.random.Generator]) -> Source:
        """From a hypothesis's likelihood, or else from the truth."""
        if laws := self._first.laws:
            law = laws.truth if state is None else laws.likelihoods[state]
            return Samples(self.model, law, rngs)
        rows = [
            d.truth if state is None or d.likelihoods is None else d.likelihoods[state]
            for d in self.agents.values()
        ]
        return Draws(np.tile(np.array(rows), (self.terms.trials, 1)), rngs)

    def _draw_evidence(self) -> Floats:
        agents, terms = [*self.agents.values()], self.terms
        evidence = np.tile(
            np.array([data.evidence for data in agents], float), (terms.trials, 1, 1)
        )
        agents *= terms.trials
        drawing = [lane for lane, data in enumerate(agents) if data.evidence_sizes is not None]
        if drawing and terms.rule != "dogmatic":  # which reads none
            rngs = streams(terms.seed, Purpose.EVIDENCE, [self._lanes[lane] for lane in drawing])
            shares = np.array([rng.random(evidence.shape[1]) for rng in rngs])
            fewest, most = np.array([agents[lane].evidence_sizes for lane in drawing]).T
            sizes = (fewest + (shares.T * (most - fewest + 1)).astype(int)).T.tolist()
            evidence[drawing] += [*map(_drawn, (agents[lane] for lane in drawing), sizes, rngs)]
        return np.ascontiguousarray(evidence.swapaxes(0, 1))

    def _become_baseline(self) -> None:
        if (laws := self._first.laws) and isinstance(self.model, StatedGaussian):
            if self.terms.rule == "surrogate":
                self.evidence = self.model.plug_in(self.evidence)
                self.model = Proportional(self.model.statistics)
            else:
                self.evidence = np.eye(len(self.evidence))[:, None].repeat(len(self._lanes), axis=1)
                self.model = Proportional(partial(log_densities, laws))
            return
        model = FixedLikelihood(self.evidence.shape[2])
        if self.terms.rule == "surrogate":
            likelihoods = model.estimate(self.evidence)
        else:
            likelihoods = np.array([self.agents[i].likelihoods for _, i in self._lanes])
            likelihoods = likelihoods.swapaxes(0, 1)
        self.model, self.evidence = model, np.log(likelihoods)


def _drawn(data: AgentData, sizes: list[int], rng: np.random.Generator) -> list[Array]:
    """Each hypothesis's statistics of so many draws."""
    if data.laws:
        pairs = zip(data.laws.likelihoods, sizes, strict=True)
        width = data.evidence.shape[1]
        return [_sums(data.model, law.rvs(n, random_state=rng), width) for law, n in pairs]
    assert data.likelihoods is not None
    # One call for each is faster than one for all, which spends its time on checking arrays.
    return [*map(rng.multinomial, sizes, data.likelihoods)]


def _sums(model: Scorer, readings: Floats, width: int) -> Floats:
    return model.totals(readings, np.zeros(1, int))[0] if len(readings) else np.zeros(width)
