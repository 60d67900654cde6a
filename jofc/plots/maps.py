"""Scatter plots of configurations, with an equal aspect ratio."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection
from numpy.typing import ArrayLike

from jofc.inputs.arrays import format_items
from jofc.inputs.labels import align_labels, can_align_by_label, has_explicit_labels
from jofc.plots.names import add_legend_above, wrap_name
from jofc.plots.point_labels import label_points
from jofc.plots.style import COLOURS, GREY, MARKERS, ensure_axes

TRAINING_ALPHA = 0.25  # opacity of the fitted points when held-out points are drawn over them
UNSHARED_NAME = "not shared"  # in the legend
MISSING_CATEGORY_NAME = "missing"
MAX_COLOUR_BAR_LINE_LENGTH = 40  # characters


class ColourEncoding(NamedTuple):
    """How the ``colour`` argument of :func:`joint` is drawn."""

    scatter_options: dict[str, Any]
    categories: list[Any]  # in the order of COLOURS; empty if the values go through a colour map


def configuration(
    points: ArrayLike, labels: Any = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """Plot the first two coordinates of ``points`` (n, d), with an equal aspect ratio.

    ``labels`` are drawn if there are at most 50. ``options`` are passed to ``scatter``.

    Examples
    --------
    >>> ax = jofc.plots.configuration([[0, 0], [1, 2]], ["a", "b"])
    """
    ax = ensure_axes(ax)
    coordinates = _project_to_plane(points)
    scatter_options: dict[str, Any] = {"s": 16, "linewidths": 0, "zorder": 3} | options
    ax.scatter(coordinates[:, 0], coordinates[:, 1], **scatter_options)
    ax.set(xlabel="dimension 1", ylabel="dimension 2")
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.1)
    ax.locator_params(nbins=5)
    label_points(ax, coordinates, labels)
    return ax


def joint(
    embedding: Sequence[ArrayLike],
    labels: Any = None,
    names: Sequence[str] | None = None,
    *,
    held_out: Sequence[ArrayLike] | None = None,
    unshared: Sequence[ArrayLike] | None = None,
    colour: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot K configurations, each (n, d), with a line that joins the points of each object.

    Parameters
    ----------
    labels : sequence, optional
        The labels of the objects of ``embedding``, drawn if there are at most 50. By default the
        held-out points are labelled by their index, if they have one. ``()`` labels no points.
    names : sequence of str, optional
        The names of the conditions in the legend. ``()`` omits them.
    held_out : K arrays of shape (m, d), optional
        The result of ``transform`` for pairs that were not fitted. These are drawn opaque, and
        ``embedding`` translucent. Give it to judge a fit, which brings its training pairs close
        together even if they are mismatched.
    unshared : K arrays of shapes (m_k, d), optional
        The points of objects that some condition lacks. They are hollow, and have no line or label.
    colour : sequence, Series or mapping, optional
        A category or a number for each object of ``embedding``, such as a column of a sample
        sheet. The conditions then differ by marker only. Beyond eight categories, the rarest share
        a colour. A Series or mapping is matched exactly to ``labels``, or else to the index of
        ``embedding``, and may list further objects. A sequence, or a Series with a default index,
        is matched by position. Values may be missing.

    Raises
    ------
    ValueError
        If ``colour`` lacks the label of an object, or has the wrong length.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=20, m=5, random_state=0)
    >>> model = jofc.JOFC().fit(data.train)
    >>> ax = jofc.plots.joint(model.embedding_, held_out=model.transform(data.matched))
    >>> ax = jofc.plots.joint(model.embedding_, names=["text", "links"], colour=["a", "b"] * 10)
    """
    coordinates = _stack_configurations(embedding)
    n_conditions, n_objects, _ = coordinates.shape
    if names is None:
        names = [f"condition {k + 1}" for k in range(n_conditions)]
    encoding = None
    if colour is not None:
        has_labels = labels is not None and len(labels) > 0
        object_labels = pd.Index(labels) if has_labels else _get_index(embedding[0])
        encoding = _encode_colours(_align_colours(colour, object_labels, n_objects))

    ax = ensure_axes(ax, height=4)
    alpha = 1 if held_out is None else TRAINING_ALPHA
    scatter_options = encoding.scatter_options if encoding else None
    handles = _draw_matched_points(ax, coordinates, alpha, scatter_options)
    if encoding and not encoding.categories:
        colour_bar = ax.figure.colorbar(handles[0], ax=ax)
        title = wrap_name(getattr(colour, "name", None) or "", MAX_COLOUR_BAR_LINE_LENGTH)
        colour_bar.set_label(title, parse_math=False)

    if held_out is not None:
        held_out_coordinates = _stack_configurations(held_out)
        held_out_options = {"c": "black"} if encoding else None
        handles = _draw_matched_points(ax, held_out_coordinates, 1, held_out_options)
        if labels is None:
            coordinates = held_out_coordinates
            labels = _get_index(held_out[0])

    legend_entries = _list_legend_entries(ax, handles, names, encoding)
    if unshared is not None:
        legend_entries.append((_draw_unshared_points(ax, unshared, bool(encoding)), UNSHARED_NAME))
    legend_handles = [handle for handle, _ in legend_entries]
    add_legend_above(ax, legend_handles, [name for _, name in legend_entries], n_columns=3)
    label_points(ax, coordinates[0], labels)
    return ax


def _draw_matched_points(
    ax: Axes, coordinates: np.ndarray, alpha: float, scatter_options: dict[str, Any] | None
) -> list[Collection]:
    """Draw ``coordinates`` (K, n, 2) and the lines between them; return the K scatter artists.

    Without ``scatter_options``, the points are coloured by condition.
    """
    polylines = list(coordinates.swapaxes(0, 1))
    ax.add_collection(LineCollection(polylines, color=GREY, linewidth=0.6, alpha=alpha))
    for k, points in enumerate(coordinates):
        options: dict[str, Any] = scatter_options or {"c": COLOURS[k % len(COLOURS)]}
        configuration(points, ax=ax, marker=MARKERS[k % len(MARKERS)], alpha=alpha, **options)
    return list(ax.collections[-len(coordinates) :])


def _draw_unshared_points(ax: Axes, unshared: Sequence[ArrayLike], is_grey: bool) -> Collection:
    """Draw each condition's points hollow, and return a handle for the legend."""
    hollow_style: dict[str, Any] = {"facecolors": "none", "linewidths": 0.6}
    for k, points in enumerate(unshared):
        colour = GREY if is_grey else COLOURS[k % len(COLOURS)]
        marker = MARKERS[k % len(MARKERS)]
        configuration(points, ax=ax, marker=marker, edgecolors=colour, zorder=1, **hollow_style)
    return ax.scatter([], [], edgecolors=GREY, **hollow_style)


def _list_legend_entries(
    ax: Axes, handles: list[Collection], names: Sequence[str], encoding: ColourEncoding | None
) -> list[tuple[Collection, str]]:
    """Return a handle and a name for each condition, and for any categories of ``encoding``."""
    categories = []
    if encoding:
        categories = encoding.categories
        # Colour no longer identifies the condition, so the conditions' markers are grey.
        markers = [MARKERS[k % len(MARKERS)] for k in range(len(handles))]
        handles = [ax.scatter([], [], c=GREY, marker=marker) for marker in markers]
    category_handles = [ax.scatter([], [], c=colour) for colour in COLOURS[: len(categories)]]
    legend_handles = [*handles[: len(names)], *category_handles]
    return list(zip(legend_handles, [*names, *categories], strict=True))


def _align_colours(colour: Any, labels: pd.Index | None, n_objects: int) -> pd.Series:
    """Return the value of ``colour`` for each object: by label if possible, else by position."""
    if isinstance(colour, Mapping):
        # pd.Series(colour) would turn the keys 0, 1, 2, ... into a default index.
        colour = pd.Series(list(colour.values()), index=pd.Index(list(colour)))
    values = pd.Series(colour)
    if isinstance(colour, pd.Series) and labels is not None:
        indexer = align_labels(values.index, labels, "colour", unmatched="ignore", normalize=False)
        is_absent = np.asarray(indexer) < 0
        if not is_absent.any():
            values = values.iloc[indexer]
        elif has_explicit_labels(values.index) and can_align_by_label(values.index, labels):
            raise ValueError(
                f"colour is missing the labels {format_items(labels[is_absent])}. "
                "Give it an entry for every object, or pass a list to match by position."
            )
    if len(values) != n_objects:
        raise ValueError(f"colour has {len(values)} entries, but there are {n_objects} objects.")
    return values


def _encode_colours(values: pd.Series) -> ColourEncoding:
    """Return the ``scatter`` options that colour points by ``values``, and the legend categories.

    With more distinct values than COLOURS, numbers use a colour map, and otherwise the rarest
    categories are merged into "others".
    """
    if values.nunique(dropna=False) > len(COLOURS):
        try:
            numbers = pd.to_numeric(values).to_numpy(float)
        except ValueError:
            most_frequent = values.value_counts().index[: len(COLOURS) - 1]
            values = values.astype(str).where(values.isin(most_frequent), "others")
        else:
            colour_map = colormaps["viridis"].with_extremes(bad=GREY)
            options = {"c": numbers, "cmap": colour_map, "plotnonfinite": True}
            return ColourEncoding(options, categories=[])
    codes, categories = values.factorize(sort=True, use_na_sentinel=False)
    names = [MISSING_CATEGORY_NAME if pd.isna(category) else category for category in categories]
    return ColourEncoding({"c": np.array(COLOURS)[codes]}, names)


def _stack_configurations(configurations: Sequence[ArrayLike]) -> np.ndarray:
    """Return the first two coordinates as a (K, n, 2) array, in the first one's row order."""
    first_labels = _get_index(configurations[0])
    aligned = []
    for points in configurations:
        labels = _get_index(points)
        indexer = align_labels(
            labels, first_labels, "Each configuration", "the first", unmatched="position"
        )
        aligned.append(_project_to_plane(points)[indexer])
    return np.array(aligned)


def _get_index(points: ArrayLike) -> pd.Index | None:
    """Return the row labels of ``points`` if it is a DataFrame, else None."""
    return points.index if isinstance(points, pd.DataFrame) else None


def _project_to_plane(points: ArrayLike) -> np.ndarray:
    """Return the first two columns of ``points``, padded with zeros if there is only one."""
    coordinates = np.asarray(points, dtype=float)[:, :2]
    n_missing_columns = 2 - coordinates.shape[1]
    return np.pad(coordinates, ((0, 0), (0, n_missing_columns)))
