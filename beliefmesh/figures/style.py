"""What all figures share: their look, their axes' labels, and how they are saved.

Figures are made without pyplot, so they open no window and leave a user's own settings alone.
"""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from beliefmesh.options import FIGURE_FORMATS, StrPath
from beliefmesh.trial_statistics import CONFIDENCE, Rate
from protocol.errors import InputError

# Okabe and Ito's colours, which stay apart under every common form of colour blindness.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
DASHES: list[Any] = ["-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (3, 3)), (0, (9, 2))]
MARKERS = "osD^vP"
INK, GREY, SHADE = "#1a1a1a", "#767676", "#ededed"
WIDTH = 9.0

_LEGEND_CHARACTERS = 122
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed place spares matplotlib measuring every tick label again
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "text.usetex": False,
    "text.parse_math": True,
    "svg.hashsalt": "beliefmesh",
}


class _Figure(Figure):
    """Shows itself in a notebook, even if pyplot was never imported."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with mpl.rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
            super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=100)


@contextlib.contextmanager
def canvas(height: float, width: float = WIDTH) -> Iterator[Figure]:
    """A new figure, in inches, with the style in force while it is drawn on."""
    with mpl.rc_context(_STYLE):
        yield _Figure((width, height), layout="constrained")


def pin(figure: Figure) -> Figure:
    """Place a figure's panels by rule, which is twice as quick as by measuring every label.

    Only measuring leaves room for what a user adds, so this is for figures that are final.
    """
    width, height = figure.get_size_inches()
    rows, columns = figure.axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    ticks = [a.yaxis.get_major_formatter().format_ticks([*a.get_yticks()]) for a in figure.axes]
    side = 0.3 + 0.08 * max(5, *(len(label) for labels in ticks for label in labels))  # in inches
    entries = [[text.get_text() for text in legend.get_texts()] for legend in figure.legends]
    key = sum(0.1 + 0.22 * math.ceil(len(texts) / _columns(texts)) for texts in entries)
    right, top, bottom, between = 0.3, 0.28, 0.5 + key, 0.8
    across = (width - right - columns * side) / columns
    down = (height - top - bottom - (rows - 1) * between) / rows
    with mpl.rc_context(_STYLE):
        figure.set_layout_engine(None)
    for place, axes in enumerate(figure.axes):
        row, column = divmod(place, columns)
        x, y = side + column * (across + side), bottom + (rows - 1 - row) * (down + between)
        axes.set_position((x / width, y / height, across / width, down / height))
        axes.xaxis.set_label_coords(0.5, -0.3 / down)
        axes.yaxis.set_label_coords((0.2 - side) / across, 0.5)
    return figure


def render(figure: Figure, format: str, dpi: int = 200, live_text: bool = False) -> bytes:
    """A figure as a file's contents. With `live_text`, an SVG's viewer sets the letters."""
    buffer = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    style = _STYLE | {"svg.fonttype": "none" if live_text else "path"}
    with mpl.rc_context(style), warnings.catch_warnings():
        if live_text:
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(buffer, format=format, dpi=dpi, metadata=undated)
    return buffer.getvalue()


def save(figure: Figure, path: StrPath | None) -> Figure:
    """Write a figure, if there is a path, in the format that its ending names."""
    if path is None:
        return figure
    format = Path(path).suffix.lower().removeprefix(".")
    if format not in FIGURE_FORMATS:
        raise InputError(f"Cannot save a figure as {path}. End the name in .svg, .pdf or .png.")
    try:
        Path(path).write_bytes(render(figure, format))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    return figure


def literal(name: object, most: int = 28) -> str:
    """A user's text, short enough to fit and never read as mathematics."""
    text = str(name)
    if _width(text) > most:  # long names often differ only at their ends
        most = max(3, int(most * len(text) / _width(text)))
        text = f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"
    return text.replace("$", r"\$")


def _width(text: str) -> float:
    """About how many ordinary letters would be as wide."""
    return sum(
        1.7 if c in "MW" or east_asian_width(c) in "WF" else 1 + c.isupper() / 5 for c in text
    )


def power(value: float, _: object = None) -> str:
    """A tick's label, such as 100 or 2×10⁻⁹. Plain text draws far faster than mathematics."""
    if value == 0 or 0.01 <= abs(value) <= 1000:
        return f"{value:g}".replace("-", "−")
    digits, exponent = f"{abs(value):.1e}".split("e")
    factor = "" if digits == "1.0" else f"{float(digits):g}×"
    return f"{'−' if value < 0 else ''}{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"


def percentage(share: float, _: object = None) -> str:
    """A tick's label, such as 0.5%."""
    return f"{round(100 * share, 9) + 0.0:g}%"


def draw_rates(axes: Axes, places: Sequence[Any], rates: Sequence[Rate], colour: str) -> None:
    """Measured rates, each with its interval."""
    label = f"measured, with {CONFIDENCE:.0%} interval"
    reach = [rate.rate - rate.low for rate in rates], [rate.high - rate.rate for rate in rates]
    values = [rate.rate for rate in rates]
    axes.errorbar(places, values, reach, fmt="o", color=colour, ms=4, label=label)


def log_y(axes: Axes, low: float, high: float) -> None:
    """Make the vertical axis logarithmic, over the whole decades that hold a range."""
    axes.set_yscale("log")
    axes.set_ylim(10.0 ** math.floor(math.log10(low) - 0.05), 10.0 ** math.ceil(math.log10(high)))
    label_powers(axes.yaxis)


def label_powers(axis: Axis) -> None:
    """Label a logarithmic axis at powers of ten."""
    axis.set_major_locator(ticker.LogLocator(numticks=8))
    axis.set_major_formatter(power)
    axis.set_minor_locator(ticker.NullLocator())


def panels(figure: Figure, count: int, columns: int = 3) -> list[Axes]:
    """Axes in rows of up to `columns`."""
    columns = 2 if count == 4 else min(count, columns)
    rows = -(-count // columns)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def legend(figure: Figure, entries: Sequence[tuple[str, Artist]]) -> None:
    """One legend for the whole figure, below it, where it hides nothing."""
    if entries:
        labels, handles = zip(*entries, strict=True)
        figure.legend(handles, labels, loc="outside lower center", ncols=_columns(labels))


def _columns(labels: Sequence[str]) -> int:
    """The most columns in which a legend fits the figure's width, by counting characters."""
    for count in range(len(labels), 1, -1):
        columns = np.array_split([*map(_width, labels)], count)
        if sum(column.max() + 9 for column in columns) <= _LEGEND_CHARACTERS:
            return count
    return 1


def labelled(*all_axes: Axes) -> list[tuple[str, Artist]]:
    """Legend entries for whatever has a label, each label once, in the order drawn."""
    entries: dict[str, Artist] = {}
    for axes in all_axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    return list(entries.items())
