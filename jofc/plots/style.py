"""The colours, markers, figure sizes and axes that all figures share."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

# Okabe and Ito's colours, which stay distinct under the common forms of colour blindness.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
MARKERS = "os^Dv<>P"
GREY = "#777777"

SINGLE_COLUMN_WIDTH = 4.6  # inches; any wider, and a phone would shrink the text to under 9 pixels
MULTI_COLUMN_WIDTH = 7.6  # inches
WEIGHT_TICKS = (0.1, 0.5, 0.9, 0.99, 0.999, 0.9999)


def style() -> None:
    """Set Matplotlib's ``rcParams`` to the book's style, for all subsequent figures.

    Examples
    --------
    >>> jofc.plots.style()
    """
    plt.rc("figure", dpi=120)
    plt.rc("savefig", dpi=200)
    plt.rc("font", size=9.5)
    plt.rc("legend", fontsize=9, frameon=False)
    plt.rc("lines", linewidth=1.3, markersize=5)
    plt.rc("axes", titlesize=10, prop_cycle=plt.cycler(color=COLOURS))
    plt.rc("axes.spines", top=False, right=False)


def panels(columns: int = 1, rows: int = 1, height: float = 3.2, **options: Any) -> Any:
    """Return a new figure and its axes, passing ``options`` to ``plt.subplots``.

    ``height`` is that of one row, in inches. A figure with one column is legible on a phone.

    Examples
    --------
    >>> figure, (left, right) = jofc.plots.panels(2)
    """
    width = SINGLE_COLUMN_WIDTH if columns == 1 else MULTI_COLUMN_WIDTH
    figure_size = (width, height * rows)
    return plt.subplots(rows, columns, figsize=figure_size, layout="constrained", **options)


def ensure_axes(ax: Axes | None, **options: Any) -> Axes:
    """Return ``ax``, or if it is None the axes of a new figure from ``panels(**options)``."""
    if ax is not None:
        return ax
    _, new_ax = panels(**options)
    return new_ax


def format_weight_axis(ax: Axes, weights: pd.Series) -> None:
    """Give ``ax`` a logit x axis for ``weights``, which separates those near 1."""
    ax.set_xscale("logit")
    ticks = [w for w in WEIGHT_TICKS if weights.min() <= w <= weights.max()]
    if len(ticks) < 2:
        ticks = [weights.min(), weights.max()]
    ax.set_xticks(ticks, [f"{w:g}" for w in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel("weight w (logit scale)")
