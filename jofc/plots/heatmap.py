"""The heat map of an audit's scores among the flagged samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from jofc.plots.style import ensure_axes

SCORE_LIMIT = 10  # the colours saturate at this absolute log likelihood ratio
# Only the positive end is dark, so that matches also stand out in a greyscale print.
SCORE_COLOURS = ["#F0B27A", "#FFFFFF", "#005A8C"]
MISSING_COLOUR = "#BBBBBB"
MAX_UPRIGHT_LABEL_LENGTH = 1  # characters; longer column labels are rotated

# Lengths are in inches.
CELL_SIZE = 0.125
MIN_GRID_SIZE = 2.0
MIN_FIGURE_WIDTH = 3.6
HORIZONTAL_MARGIN = 0.55  # for the axis label
VERTICAL_MARGIN = 1.15  # for the axis label and the colour bar

TICK_FONT_SIZE = 8  # points


def draw_score_heatmap(scores: ArrayLike, labels: Iterable[Any], *, ax: Axes | None = None) -> Axes:
    """Plot the log likelihood ratios ``scores`` (m, m) among the samples ``labels``.

    ``scores[i][j]`` is the evidence that the record labelled ``labels[i]`` in one assay is of the
    object that the other assays call ``labels[j]``. Blue means the same object, orange different
    objects, and grey NaN. Correct labels are blue on the outlined diagonal; a swap is two blue
    cells mirrored across it. The colours saturate at -10 and 10.

    Examples
    --------
    >>> ax = jofc.plots.draw_score_heatmap([[-8, 12], [9, np.nan]], ["S41", "S52"])
    """
    values = np.asarray(scores, dtype=float)
    texts = [str(label) for label in labels]
    n_labels = len(texts)
    if not n_labels or values.shape != (n_labels, n_labels):
        raise ValueError(
            "scores must have a row and a column for each of one or more labels; "
            f"got shape {values.shape} and {n_labels} labels."
        )
    is_new_figure = ax is None
    ax = ensure_axes(ax)
    gradient = LinearSegmentedColormap.from_list("scores", SCORE_COLOURS)
    colour_map = gradient.with_extremes(bad=MISSING_COLOUR)
    edges = np.arange(n_labels + 1) - 0.5
    mesh = ax.pcolormesh(edges, edges, values, cmap=colour_map, vmin=-SCORE_LIMIT, vmax=SCORE_LIMIT)
    mesh.set(edgecolor="white", linewidth=0.4)
    for edge in edges[:-1]:
        ax.add_patch(Rectangle((edge, edge), 1, 1, fill=False, linewidth=0.8, clip_on=False))

    rotation = 90 if max(map(len, texts)) > MAX_UPRIGHT_LABEL_LENGTH else 0
    ax.set_xticks(range(n_labels), texts, parse_math=False, rotation=rotation)
    ax.set_yticks(range(n_labels), texts, parse_math=False)
    ax.tick_params(length=0, labelsize=TICK_FONT_SIZE)
    ax.spines[:].set_visible(False)
    ax.set(xlabel="sample in the other files", ylabel="record in this file")
    ax.set(aspect="equal", ylim=(edges[-1], edges[0]))
    colour_bar = ax.figure.colorbar(mesh, ax=ax, location="top", extend="both", aspect=30)
    colour_bar.set_ticks(np.linspace(-SCORE_LIMIT, SCORE_LIMIT, 5).tolist())
    colour_bar.set_label("log likelihood ratio of a match")
    if is_new_figure:
        _resize_figure(ax, n_labels)
    return ax


def _resize_figure(ax: Axes, n_labels: int) -> None:
    """Size the figure of ``ax`` for ``n_labels`` rows and columns and its longest tick label."""
    figure: Any = ax.figure
    label_width = max(text.get_window_extent().width for text in ax.get_yticklabels()) / figure.dpi
    grid_size = max(MIN_GRID_SIZE, n_labels * CELL_SIZE, label_width + 2 * HORIZONTAL_MARGIN)
    size = grid_size + label_width
    figure.set_size_inches(max(MIN_FIGURE_WIDTH, size + HORIZONTAL_MARGIN), size + VERTICAL_MARGIN)
    figure.set_layout_engine("compressed")
