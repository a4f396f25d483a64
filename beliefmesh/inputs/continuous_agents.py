"""Listed agents whose likelihoods are SciPy's distributions."""

import ast
from typing import Any

import numpy as np

from agent.data import AgentData
from agent.models.laws import Laws, StatedGaussian
from beliefmesh.config.experiment import Experiment
from beliefmesh.config.options import AgentSpec
from beliefmesh.inputs.truth import first_truth
from protocol.errors import InputError, listing

_MOST_EVIDENCE = 10**7


def is_law(value: Any) -> bool:
    """Whether a likelihood is a distribution, such as "norm(0, 1)", and no list of chances."""
    return isinstance(value, str) or hasattr(value, "dist")


def load_continuous(experiment: Experiment, spec: AgentSpec, place: str) -> AgentData:
    """Its evidence and its observations are both drawn."""
    hypotheses, evidence = experiment.settings.hypotheses, spec.evidence or {}
    if lacking := [name for name in hypotheses if name not in spec.likelihoods]:
        raise InputError(f"{place} has no likelihood for {listing(lacking)}. Give one for each.")
    if spec.observations is not None or experiment.settings.follow:
        raise InputError(f"{place} draws its readings. For recorded ones, give it tables.")
    likelihoods = [_law(spec.likelihoods[name], f"{place}, {name!r}") for name in hypotheses]
    truth = first_truth(experiment, hypotheses)
    if spec.distribution is None and truth is None:
        raise InputError(
            f"{place} has nothing to observe. Give `distribution`, or name the `truth`."
        )
    true = (
        likelihoods[hypotheses.index(truth or "")]
        if spec.distribution is None
        else _law(spec.distribution, place)
    )
    sizes = [evidence.get(name, 0) for name in hypotheses]
    if not all(
        isinstance(size, int | np.integer) and 0 <= size <= _MOST_EVIDENCE for size in sizes
    ):
        raise InputError(
            f"{place}: give each hypothesis's evidence as a number of readings to draw, from 0 to "
            f"{_MOST_EVIDENCE:,}."
        )
    laws = Laws(likelihoods, true)
    model, drawn = StatedGaussian(laws), np.column_stack([sizes, sizes])
    return AgentData(
        model, np.zeros((len(sizes), 3)), None, model.expected(true), None, drawn, laws=laws
    )


def _law(given: Any, place: str) -> Any:
    from scipy import stats

    try:
        law = given
        if isinstance(given, str):
            call: Any = ast.parse(given.strip(), mode="eval").body
            keywords = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
            family = getattr(stats, call.func.id)
            if not isinstance(family, stats.rv_continuous):
                raise TypeError
            law = family(*map(ast.literal_eval, call.args), **keywords)
        sound = isinstance(law.dist, stats.rv_continuous) and 0 < float(law.var()) < np.inf
    except (AttributeError, SyntaxError, TypeError, ValueError):
        sound = False
    if not sound:
        raise InputError(
            f"{place} is {given!r:.60}, but must be a continuous distribution of scipy.stats with "
            'a finite variance, such as "norm(0, 1)".'
        )
    return law
