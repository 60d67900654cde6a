"""The figure of `compute_tradeoff`'s table."""

from itertools import cycle
from typing import Any, Final

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jofc.plots.names import add_legend_above
from jofc.plots.style import COLOURS, GREY, MARKERS, format_weight_axis, panels

INTERVAL_ALPHA = 0.12
PRM_LINE_STYLE: Final = ":"


def draw_tradeoff(table: pd.DataFrame) -> Figure:
    """Plot the two errors against each other, and the AUC against w, with a line for each d.

    ``table`` is from :func:`jofc.compute_tradeoff`. PrM is a hollow marker above, and a dotted line
    below. The best setting is circled, and the 95% intervals at its d are shaded.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=40, random_state=0).train
    >>> figure = jofc.plots.draw_tradeoff(jofc.compute_tradeoff(Ds, n_components=[2, 5]))
    """
    figure, (error_ax, auc_ax) = panels(rows=2, height=2.9)
    handles = []
    names = []
    styles = cycle(zip(COLOURS, MARKERS, strict=True))
    for (d, rows), (colour, marker) in zip(table.groupby("n_components"), styles, strict=False):
        style = {"color": colour, "marker": marker, "markersize": 4}
        handles.append(_draw_errors(error_ax, rows, style))
        names.append(f"d = {d}")
        _draw_aucs(auc_ax, rows, style)
    handles.append(Line2D([], [], color=GREY, linestyle=PRM_LINE_STYLE, marker="o", mfc="white"))
    names.append("PrM")

    best = table[table.is_best]
    circle_style = {"s": 130, "facecolors": "none", "edgecolors": "black", "zorder": 3}
    error_ax.scatter(best.fidelity, best.commensurability, **circle_style)
    handles.append(auc_ax.scatter(best.w, best.auc, **circle_style))
    names.append("best")

    error_ax.set(xlabel="fidelity error", ylabel="commensurability error")
    error_ax.locator_params(nbins=5)
    format_weight_axis(auc_ax, table.w.dropna())
    auc_ax.set_ylabel("held-out AUC")
    add_legend_above(error_ax, handles, names, n_columns=3)
    return figure


def _draw_errors(ax: Axes, rows: pd.DataFrame, style: dict[str, Any]) -> Line2D:
    """Draw the errors in the ``rows`` of one dimension, and return JOFC's line."""
    jofc_rows = rows[rows.method == "JOFC"]
    prm_rows = rows[rows.method == "PrM"]
    (line,) = ax.plot(jofc_rows.fidelity, jofc_rows.commensurability, **style)
    prm_style: dict[str, Any] = style | {"markersize": 7, "markerfacecolor": "none"}
    ax.plot(prm_rows.fidelity, prm_rows.commensurability, **prm_style)
    return line


def _draw_aucs(ax: Axes, rows: pd.DataFrame, style: dict[str, Any]) -> None:
    """Draw the AUCs in the ``rows`` of one dimension, with intervals if they include the best."""
    jofc_rows = rows[rows.method == "JOFC"]
    colour = style["color"]
    ax.plot(jofc_rows.w, jofc_rows.auc, **style)
    if rows.is_best.any():
        bounds = (jofc_rows.auc_low, jofc_rows.auc_high)
        ax.fill_between(jofc_rows.w, *bounds, color=colour, alpha=INTERVAL_ALPHA, linewidth=0)
    for auc in rows.auc[rows.method == "PrM"]:
        ax.axhline(auc, color=colour, linestyle=PRM_LINE_STYLE)
