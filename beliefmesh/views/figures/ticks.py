"""Ticks whose labels never overprint, at whatever width the axes are drawn."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Locator

from beliefmesh.views.figures.names import width

# In units of the font's size.
_LETTER, _SPACE, _LINE = 0.64, 0.5, 1.3


class SpacedTicks(Locator):
    """The horizontal axis's own ticks, less each one that would touch one listed before it."""

    def __init__(self, axes: Axes) -> None:
        self._axes, self._wanted = axes, axes.xaxis.get_major_locator()

    def __call__(self) -> list[float]:
        axis = self._axes.xaxis
        low, high = sorted(axis.get_view_interval())
        rounding = 1e-10 * (high - low)
        ticks = [tick for tick in self._wanted() if low - rounding <= tick <= high + rounding]
        labels = axis.get_major_formatter().format_ticks(ticks)
        start, end, *places = axis.get_transform().transform(np.array([low, high, *ticks], float))
        text = axis.majorTicks[0].label1
        length = 72 * self._axes.bbox.width / self._axes.figure.dpi / float(text.get_fontsize())
        slant = math.sin(math.radians(text.get_rotation()))
        kept: list[tuple[float, float, float]] = []
        for tick, label, place in zip(ticks, labels, places, strict=True):
            at = length * (place - start) / (end - start)
            reach = (_LINE / slant if slant else _LETTER * width(label) + _SPACE) / 2
            if all(abs(at - other) >= reach + its_reach for _, other, its_reach in kept):
                kept.append((tick, at, reach))
        return sorted(tick for tick, _, _ in kept)

    def set_params(self, **parameters: Any) -> None:
        self._wanted.set_params(**parameters)

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return self._wanted.nonsingular(v0, v1)
