"""Charts as SVG, which stays sharp and can be edited for a paper."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

from bids_cnn.reporting.pages import svg_uri

# Okabe and Ito's colours, each with a marker of its own, so that no reader depends on colour alone.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_ABOVE: Any = "outside upper left"
_MARKERS = "os^DvP*X"
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bids-cnn",
    "text.parse_math": False,
}

Axes = Any
"""matplotlib's, which is slow to import."""


def look(index: int) -> dict[str, Any]:
    """The colour and marker of a chart's series, numbered from 0, as keywords of ``plot``."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4}


def draw_band(axes: Axes, x: Any, low: Any, high: Any, index: int, label: str, **style: Any) -> None:
    """Shade an interval in the colour of a chart's series.

    Args:
        axes: The panel.
        x: The positions (n,) along it.
        low: The band's lower edge (n,).
        high: Its upper edge (n,).
        index: The series' number, as for ``look``.
        label: What the legend calls such bands.
        style: Further keywords of ``fill_between``.
    """
    axes.fill_between(x, low, high, color=look(index)["color"], alpha=0.14, linewidth=0, **style)
    axes.fill_between([], [], [], color="grey", alpha=0.25, linewidth=0, label=label)


def draw_diagonal(axes: Axes, through: float, label: str) -> None:
    """Draw the line on which both axes are equal, ``through`` a value that is in view, under a legend's ``label``."""
    axes.axline((through, through), slope=1, color="grey", linewidth=0.8, label=label)


def chart[Panel](
    panels: Sequence[Panel],
    draw: Callable[[Axes, Panel], None],
    size: tuple[float, float] = (3.6, 3.0),
    columns: int = 3,
) -> str:
    """Draw a figure of several panels, under one legend.

    Args:
        panels: An item for each.
        draw: Fills a panel's axes from its item.
        size: A panel's width and height, in inches.
        columns: The most panels in a row.

    Returns:
        The source of an ``img``.
    """
    # Half a second, which the participant level and a message about bad input need not wait for.
    import matplotlib as mpl
    from matplotlib.figure import Figure

    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    width = max(size[0] * columns, 5)
    height = size[1] * rows + 0.3
    with mpl.rc_context(_STYLE):
        figure = Figure((width, height), layout="constrained")
        entries: dict[str, Any] = {}
        for place, panel in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, columns, place)
            draw(axes, panel)
            handles, labels = axes.get_legend_handles_labels()
            for label, handle in zip(labels, handles, strict=True):
                entries.pop(label, None)  # What every series has, such as a band, comes after them all.
                entries[label] = handle
        if entries:
            fitting = int(width / (0.6 + 0.06 * max(map(len, entries))))
            figure.legend(list(entries.values()), list(entries), loc=_ABOVE, ncols=max(fitting, 1))
        content = io.StringIO()
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return svg_uri(content.getvalue())
