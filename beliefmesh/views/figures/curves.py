"""Several runs in one figure: beliefs and errors over time, learning rates, and traffic."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beliefmesh.config.options import StrPath
from beliefmesh.results.record import Record
from beliefmesh.views.figures import style
from beliefmesh.views.figures.style import COLOURS, DASHES, INK, literal
from protocol.errors import InputError


def has_curves(result: Record) -> bool:
    """Whether a run has rounds to show, and a truth to measure them by."""
    curves = result.curves
    return bool(
        curves and len(result.hypotheses) > 1 and curves.truths(result.settings) is not None
    )


def plot_curves(results: Mapping[str, Record], path: StrPath | None = None) -> Figure:
    """Compare up to six results, given by label. `path` saves the figure, as .svg, .pdf or .png.

    The panels show the truth's lead over its strongest rival, with the middle 90% of the trials;
    the share of agents that are wrong, with its 95% interval; the slowest learning rate, beside
    theory where there is a closed form; and the bytes sent.
    """
    if not isinstance(results, Mapping) or not 1 <= len(results) <= len(COLOURS):
        raise InputError(f'Give 1 to {len(COLOURS)} results by label, as in {{"min": result}}.')
    for label in (label for label, result in results.items() if not has_curves(result)):
        raise InputError(f"{label!r} has no curves. They need several rounds, and a known truth.")
    labels = literal(results, 20)
    with style.canvas(6.2) as figure:
        leads, errors, rates, traffic = style.panels(figure, 4)
        for place, (label, result) in enumerate(zip(labels, results.values(), strict=True)):
            _over_time(leads, errors, result, place, label)
            _slowest_rate(rates, result, place)
            bars = traffic.barh(place, result.bytes / 1e6, color=COLOURS[place])
            traffic.bar_label(bars, [f" {result.messages:,} messages"], fontsize=8)
        leads.set(title="The truth's lead, in log odds", xlabel="round")
        errors.set(title="Agents that are wrong", xlabel="round")
        errors.yaxis.set_major_formatter(style.percentage)
        rates.set(title="Learning rate, against the strongest rival", xlabel="log odds a round")
        traffic.set(title="Traffic, for all trials together", xlabel="MB")
        traffic.margins(x=0.6)
        for axes in (rates, traffic):
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(len(labels) - 0.5, -0.5)
        style.legend(figure, style.labelled(leads, rates))
    return style.save(figure, path)


def _over_time(leads: Axes, errors: Axes, result: Record, place: int, label: str) -> None:
    curves, colour = result.curves, COLOURS[place]
    truths = curves.truths(result.settings) if curves else None
    assert curves and truths is not None
    rivals = np.arange(len(result.hypotheses)) != truths[:, None]
    lead = curves.margins(truths).min(axis=1, where=rivals[..., None], initial=np.inf)
    leads.plot(curves.rounds, lead.mean(axis=1), color=colour, ls=DASHES[place], label=label)
    leads.fill_between(
        curves.rounds, *np.quantile(lead, [0.05, 0.95], axis=1), color=colour, alpha=0.15, lw=0
    )
    wrong = curves.errors(truths)
    mean, reach = wrong.mean(axis=1), 1.96 * wrong.std(axis=1) / np.sqrt(wrong.shape[1])
    errors.plot(curves.rounds, mean, color=colour, ls=DASHES[place])
    errors.fill_between(
        curves.rounds, np.maximum(mean - reach, 0), mean + reach, color=colour, alpha=0.15, lw=0
    )


def _slowest_rate(axes: Axes, result: Record, place: int) -> None:
    if result.learning:
        slowest = min(result.learning.values(), key=lambda own: own["rate"] or 0.0)
        axes.barh(
            place, slowest["rate"] or 0, xerr=1.96 * (slowest["error"] or 0), color=COLOURS[place]
        )
        if slowest["theory"] is not None:
            axes.plot(slowest["theory"], place, "D", color=INK, mfc="white", ms=6, label="theory")
