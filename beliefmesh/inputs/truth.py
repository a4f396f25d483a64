"""The true state, where an experiment states it. Error rates are counted against it."""

from typing import Any

from beliefmesh.config.experiment import Experiment, require_known
from beliefmesh.config.options import AgentSpec
from beliefmesh.inputs.world import true_state
from protocol.errors import InputError


def describe_truth(experiment: Experiment, hypotheses: list[str]) -> dict[str, Any]:
    """The settings that name it. A known truth of None is a state that no hypothesis describes."""
    if experiment.world is not None:
        return {"truth": true_state(experiment.world, hypotheses), "truth_known": True}
    stated = experiment.settings.truth
    if stated is not None:
        require_known([stated], [*hypotheses, "none"], "hypothesis", f"{experiment.origin}, truth")
    return {"truth": stated if stated in hypotheses else None, "truth_known": stated is not None}


def true_distribution(experiment: Experiment, spec: AgentSpec, place: str) -> Any:
    """A listed agent's p*: its `distribution`, or else its likelihoods under the stated truth."""
    truth = describe_truth(experiment, experiment.settings.hypotheses)["truth"]
    if truth not in spec.likelihoods:
        return spec.distribution
    if spec.distribution is None:
        return spec.likelihoods[truth] if spec.observations is None else None
    alike = [name for name, row in spec.likelihoods.items() if _same(row, spec.distribution)]
    if alike and truth not in alike:
        raise InputError(
            f"{place}: its distribution is that of {alike[0]!r}, but the truth is {truth!r}. "
            "Leave out `distribution`, and the agent draws from the truth's likelihoods."
        )
    return spec.distribution


def _same(first: Any, second: Any) -> bool:
    try:
        return list(first) == list(second)
    except (TypeError, ValueError):  # the agent's own checks say what is wrong with it
        return False
