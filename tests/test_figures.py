"""Figures' labels can be read, and tell things apart."""

import dataclasses
import itertools

import pytest

import beliefmesh
from beliefmesh.views.figures import style
from beliefmesh.views.figures.names import shortened, width
from beliefmesh.views.figures.round_axis import round_axis


def assert_labels_apart(figure):
    figure.draw_without_rendering()
    for axes in figure.axes:
        boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
        assert len(boxes) >= 2
        assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_round_labels_never_overprint():
    result = beliefmesh.simulate(agents=2, rounds=2)
    counts = [1, 2, 11, 150, 1001, 2500, 4000, 9999, 12_345, 400_000, 987_654_321]
    for settling in (1, 32, 1_234_567):
        with style.canvas(12, 9) as figure:
            for axes, rounds in zip(style.panels(figure, len(counts)), counts, strict=True):
                round_axis(
                    axes, dataclasses.replace(result, rounds=rounds, settling_rounds=settling)
                )
        assert_labels_apart(figure)


def test_a_sweeps_labels_never_overprint_and_it_shows_wrong_names():
    table = beliefmesh.sweep(vary={"rounds": [1, 1000, 1100, 1234]}, agents=2, trials=3, workers=1)
    figure = beliefmesh.plot_sweep(table)
    assert "wrong state named" in [axes.get_title("left") for axes in figure.axes]
    assert_labels_apart(figure)


@pytest.mark.parametrize(
    "names",
    [
        [f"building-7-room-{n}-temperature" for n in range(120)],
        [f"site-north-{a}-hall-of-pumps-{b}-floor-{c}-valve" for a, b, c in ["111", "121", "212"]],
        ["x" * n for n in range(10, 60)],
        [f"温度温度温度温度{n}温度温度温度温度" for n in range(3)],
    ],
)
def test_short_names_stay_distinct(names):
    labels = shortened(names, 13)
    assert len({*labels}) == len(names)
    assert max(map(width, labels)) <= 16


def test_a_short_name_shows_the_part_that_differs():
    names = ["flow", "building-7-room-12-temperature", "building-7-room-31-temperature"]
    assert shortened(names, 13) == ["flow", "build…m-12-t…", "build…m-31-t…"]
