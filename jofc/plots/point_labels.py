"""Label placement: annotate the points of a scatter plot, with as few overlaps as possible."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

MAX_LABELS = 50  # more labels would only hide the points
MAX_LABEL_AREA_FRACTION = 0.2  # of the axes; above it, the points are numbered instead
MAX_AVOIDED_MARKERS = 200
OUTSIDE_AXES_PENALTY = 9  # the cost of a label that leaves the axes, counted in overlaps

# Lengths are in typographic points.
POINTS_PER_INCH = 72
FONT_SIZE = 9
MARKER_RADIUS = 2
KEY_TOP_MARGIN = 6
KEY_COLUMN_SPACING = 12

# The candidate positions of a label, in order of preference: each distance in each direction.
LABEL_DISTANCES = (3, 10, 18, 28, 40)  # all but the first get a leader line
LABEL_DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)])
LEADER_LINE_STYLE = {"arrowstyle": "-", "linewidth": 0.4, "shrinkA": 0}


def label_points(ax: Axes, points: np.ndarray, labels: Iterable[Any] | None) -> None:
    """Draw ``labels`` beside ``points`` (n, 2), unless there are none or more than MAX_LABELS.

    If the labels would cover too much of the axes, the points are numbered, and a key below the
    axes lists the labels. Call this function last, as the placement depends on the final layout.
    """
    texts = [] if labels is None else [str(label) for label in labels]
    if not 0 < len(texts) <= MAX_LABELS:
        return
    if len(texts) != len(points):
        raise ValueError(f"labels has {len(texts)} entries, but there are {len(points)} points.")

    figure = _get_root_figure(ax)
    figure.draw_without_rendering()  # computes the axis limits and the layout
    text_area = _measure_texts(ax, texts).prod(axis=1).sum()
    if text_area > MAX_LABEL_AREA_FRACTION * ax.bbox.width * ax.bbox.height:
        numbers = [str(number) for number in range(1, len(texts) + 1)]
        _add_label_key(
            ax, [f"{number}  {text}" for number, text in zip(numbers, texts, strict=True)]
        )
        figure.draw_without_rendering()
        ax.autoscale_view()  # with an equal aspect ratio, the change of layout widened the limits
        figure.draw_without_rendering()
        texts = numbers
    _annotate_points(ax, points, texts)


def _annotate_points(ax: Axes, points: np.ndarray, texts: list[str]) -> None:
    """Draw each text in turn at its candidate position of least cost, given the earlier texts."""
    pixels_per_point = _get_root_figure(ax).dpi / POINTS_PER_INCH
    text_sizes = _measure_texts(ax, texts)
    anchors = ax.transData.transform(points)
    marker_boxes = _compute_marker_boxes(ax, points, MARKER_RADIUS * pixels_per_point)
    label_boxes: list[Bbox] = []
    for text, point, anchor, size in zip(texts, points, anchors, text_sizes, strict=True):
        offsets = [
            direction * (distance * pixels_per_point + size / 2)
            for distance in LABEL_DISTANCES
            for direction in LABEL_DIRECTIONS
        ]
        costs = []
        for offset in offsets:
            cost = _compute_placement_cost(ax, anchor, offset, size, marker_boxes, label_boxes)
            costs.append(cost)
            if cost == 0:  # no later candidate can be better
                break
        best_index = int(np.argmin(costs))
        best_offset = offsets[best_index]
        label_boxes.append(_make_box(anchor + best_offset, size / 2))
        needs_leader_line = best_index >= len(LABEL_DIRECTIONS)
        annotation = _add_annotation(
            ax,
            text,
            point,
            best_offset / pixels_per_point,
            arrowprops=LEADER_LINE_STYLE if needs_leader_line else None,
            ha="center",
            va="center",
        )
        annotation.set_in_layout(False)


def _compute_placement_cost(
    ax: Axes,
    anchor: np.ndarray,
    offset: np.ndarray,
    size: np.ndarray,
    marker_boxes: list[Bbox],
    label_boxes: list[Bbox],
) -> int:
    """Return a label's overlap count, plus OUTSIDE_AXES_PENALTY if it extends outside ``ax``.

    The label is centred at ``anchor + offset``. It is tested against markers and labels, and its
    leader line against labels only. All coordinates are in pixels.
    """
    centre = anchor + offset
    box = _make_box(centre, size / 2)
    leader_line_box = Bbox([anchor, centre])
    cost = box.count_overlaps(marker_boxes + label_boxes)
    cost += leader_line_box.count_overlaps(label_boxes)
    corners = box.corners()
    if ax.bbox.count_contains(corners) < len(corners):
        cost += OUTSIDE_AXES_PENALTY
    return cost


def _compute_marker_boxes(ax: Axes, points: np.ndarray, radius: float) -> list[Bbox]:
    """Return the pixel boxes of the markers to avoid: ``points`` first, then others in ``ax``."""
    drawn_points: list[Any] = [collection.get_offsets() for collection in ax.collections]
    centres = ax.transData.transform(np.vstack([points, *drawn_points]))
    return [_make_box(centre, radius) for centre in centres[:MAX_AVOIDED_MARKERS]]


def _make_box(centre: np.ndarray, half_size: np.ndarray | float) -> Bbox:
    """Return the box that extends ``half_size`` to either side of ``centre``."""
    return Bbox([centre - half_size, centre + half_size])


def _measure_texts(ax: Axes, texts: list[str]) -> np.ndarray:
    """Return the width and height of each text in pixels, as an array of shape (n, 2)."""
    artist = ax.text(0, 0, "", size=FONT_SIZE, parse_math=False)
    sizes = []
    for text in texts:
        artist.set_text(text)
        sizes.append(artist.get_window_extent().size)
    artist.remove()
    return np.array(sizes)


def _add_label_key(ax: Axes, entries: list[str]) -> None:
    """List ``entries`` below the axes in as many columns as fit, and enlarge the figure."""
    figure = _get_root_figure(ax)
    spacing = figure.dpi * KEY_COLUMN_SPACING / POINTS_PER_INCH
    column_width = _measure_texts(ax, entries)[:, 0].max() + spacing
    n_columns = max(1, int(ax.bbox.width // column_width))
    annotations = [
        _add_annotation(
            ax,
            "\n".join(column),
            (index / n_columns, 0),
            (0, -KEY_TOP_MARGIN),
            xycoords=(ax.transAxes, ax.xaxis.label),
            va="top",
        )
        for index, column in enumerate(np.array_split(entries, n_columns))
    ]
    extra_width = max(0, column_width - ax.bbox.width)
    extra_height = annotations[0].get_window_extent().height  # the first column is the longest
    extra_inches = np.array([extra_width, extra_height]) / figure.dpi
    figure.set_size_inches(figure.get_size_inches() + extra_inches)


def _add_annotation(ax: Axes, text: str, point: Any, offset: Any, **options: Any) -> Annotation:
    """Draw ``text`` as plain text, at ``offset`` typographic points from ``point``."""
    return ax.annotate(
        text, point, offset, textcoords="offset points", size=FONT_SIZE, parse_math=False, **options
    )


def _get_root_figure(ax: Axes) -> Any:
    """Return the top-level figure of ``ax``, even if ``ax`` is in a subfigure."""
    return ax.get_figure(root=True)
