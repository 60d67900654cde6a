"""Legends and tick labels that show users' names as plain text, and leave the axes their size."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.legend import Legend

LEGEND_LINE_LENGTHS = (48, 40, 32, 26, 20, 14)  # characters; tried in turn, until a legend fits
MAX_TICK_LINE_LENGTH = 20  # characters
MAX_INNER_LEGEND_FRACTION = 0.5  # of the height of the axes; a taller legend goes above them
LINE_HEIGHT = 0.17  # inches for each line of a tick label
LEGEND_ROW_HEIGHT = 0.3  # inches; every figure has room for one row above its axes


def add_legend(ax: Axes, handles: Any, names: Sequence[str], **options: Any) -> None:
    """Add a legend with ``options`` inside ``ax``, or above it if it would cover much of it."""
    if len(names) == 0:
        return
    legend = _fit_legend(ax, handles, names, n_columns=1, **options)
    if legend.get_window_extent().height > MAX_INNER_LEGEND_FRACTION * ax.bbox.height:
        add_legend_above(ax, handles, names, n_columns=3)


def add_legend_above(ax: Axes, handles: Any, names: Sequence[str], n_columns: int) -> None:
    """Add a legend of up to ``n_columns`` above ``ax``, and make the figure taller to hold it."""
    if len(names) == 0:
        return
    legend = _fit_legend(ax, handles, names, n_columns, loc="lower left", bbox_to_anchor=(0, 1))
    _increase_height(ax, legend.get_window_extent().height / ax.figure.dpi - LEGEND_ROW_HEIGHT)


def set_row_labels(ax: Axes, names: Iterable[Any]) -> None:
    """Label the rows 0, 1, 2, ... of ``ax``, and make the figure taller if they would overlap."""
    texts = [wrap_name(name, MAX_TICK_LINE_LENGTH) for name in names]
    ax.set_yticks(range(len(texts)), texts, parse_math=False)
    max_line_count = max((text.count("\n") + 1 for text in texts), default=0)
    _increase_height(ax, len(texts) * max_line_count * LINE_HEIGHT - ax.bbox.height / ax.figure.dpi)


def wrap_name(name: Any, line_length: int) -> str:
    """Return ``name`` as text, in lines of at most ``line_length`` characters."""
    text = str(name)
    return text if len(text) <= line_length else textwrap.fill(text, line_length)


def _fit_legend(
    ax: Axes, handles: Any, names: Sequence[str], n_columns: int, **options: Any
) -> Legend:
    """Return a legend no wider than ``ax``: with fewer columns, and then with wrapped names.

    The layout engine would shrink the axes to nothing in trying to fit a wider one.
    """
    layouts = [(count, LEGEND_LINE_LENGTHS[0]) for count in range(n_columns, 1, -1)]
    layouts += [(1, line_length) for line_length in LEGEND_LINE_LENGTHS]
    # The texts are set afterwards, because Axes.legend drops "_x" and parses "$x$" as a formula.
    placeholders = ["name"] * len(handles)
    for count, line_length in layouts:
        legend = ax.legend(handles, placeholders, ncols=count, **options)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=wrap_name(name, line_length), parse_math=False)
        if legend.get_window_extent().width <= ax.bbox.width:
            break
    return legend


def _increase_height(ax: Axes, inches: float) -> None:
    """Make the figure of ``ax`` taller by ``inches``, if that is positive."""
    figure: Any = ax.get_figure(root=True)
    figure.set_figheight(figure.get_figheight() + max(inches, 0))
