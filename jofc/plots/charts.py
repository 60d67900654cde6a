"""Charts of fits, tests and studies."""

from collections import Counter
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist, squareform

from jofc.inputs.matrix import check_matrix
from jofc.partners.audit.findings import FLAG_PROBABILITY
from jofc.plots.names import add_legend, add_legend_above, set_row_labels
from jofc.plots.point_labels import label_points
from jofc.plots.style import COLOURS, GREY, MARKERS, ensure_axes, format_weight_axis
from jofc.scaling.classical import DIMENSION_RULES, select_dimension

SCREE_MARKER_SPACING = 0.06  # between stacked markers, as a fraction of the largest eigenvalue
MAX_SHEPARD_PAIRS = 20_000
MIN_PLOTTED_STRESS = 1e-16  # keeps the values positive on a log scale
ROC_LINE_STYLES = ["-", "--", "-.", ":"]
MAX_LABELLED_MIXUPS = 20  # flagged objects crowd into one corner, where more labels are illegible
TYPICAL_MIXUP_SCORE = -6  # the x axis extends to this score, even if no object is flagged
ERRORBAR_95 = ("se", 1.96)  # seaborn's specification of a 95% normal confidence interval


def scree(eigenvalues: ArrayLike, *, most: int = 25, ax: Axes | None = None) -> Axes:
    """Plot the ``most`` largest values of a full spectrum, and the dimension each rule selects.

    Examples
    --------
    >>> ax = jofc.plots.scree([20, 19, 3, 2, 0, -1])
    """
    ax = ensure_axes(ax)
    spectrum = np.sort(np.asarray(eigenvalues))[::-1]
    leading_values = spectrum[:most]
    ax.bar(np.arange(1, len(leading_values) + 1), leading_values, color=GREY)

    dimensions = {rule: select_dimension(spectrum, rule) for rule in DIMENSION_RULES}
    dimensions["second elbow"] = select_dimension(spectrum, elbow=2)
    marker_counts: Counter[int] = Counter()  # the markers of rules that agree are stacked
    for k, (rule, d) in enumerate(dimensions.items()):
        marker_counts[d] += 1
        height = spectrum[d - 1] + spectrum[0] * SCREE_MARKER_SPACING * marker_counts[d]
        ax.plot(d, height, MARKERS[k], color=COLOURS[k], label=f"{rule}: {d}", scalex=False)

    ax.axhline(0, color="black", linewidth=0.6)
    ax.set(xlabel="dimension", ylabel="eigenvalue", xlim=(0.3, len(leading_values) + 0.7))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def shepard(model: Any, D: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the fitted distances, and the disparities as a curve, against the dissimilarities ``D``.

    Examples
    --------
    >>> D = jofc.experiments.gaussian(n=20, random_state=0).train[0]
    >>> ax = jofc.plots.shepard(jofc.MDS(level="ordinal").fit(D), D)
    """
    ax = ensure_axes(ax)
    matrix = check_matrix(D, like=(len(model.embedding_), model.labels_))
    dissimilarities = squareform(matrix.values, checks=False)
    if getattr(model, "disparities_", None) is None:
        disparities = dissimilarities
    else:
        disparities = squareform(model.disparities_, checks=False)

    step = len(dissimilarities) // MAX_SHEPARD_PAIRS + 1
    pair_indices = np.flatnonzero(~np.isnan(disparities))[::step]
    order = np.lexsort((disparities[pair_indices], dissimilarities[pair_indices]))
    pair_indices = pair_indices[order]
    distances = pdist(model.embedding_)[pair_indices]

    ax.scatter(dissimilarities[pair_indices], distances, s=7, alpha=0.6, linewidths=0)
    ax.plot(dissimilarities[pair_indices], disparities[pair_indices], color=COLOURS[1])
    ax.set(xlabel="dissimilarity", ylabel="fitted distance")
    return ax


def stress_per_point(shares: pd.Series, *, most: int = 12, ax: Axes | None = None) -> Axes:
    """Plot the ``most`` largest ``shares`` of stress, from :meth:`jofc.MDS.stress_per_point`.

    Examples
    --------
    >>> D = jofc.experiments.gaussian(n=20, random_state=0).train[0]
    >>> ax = jofc.plots.stress_per_point(jofc.MDS().fit(D).stress_per_point(D))
    """
    ax = ensure_axes(ax)
    largest_shares = shares.nlargest(most)[::-1]
    ax.barh(range(len(largest_shares)), largest_shares)
    set_row_labels(ax, largest_shares.index)
    ax.set(xlabel="share of stress (%)")
    return ax


def convergence(
    histories: Mapping[str, ArrayLike], *, floor: float = 0.0, ax: Axes | None = None
) -> Axes:
    """Plot each named ``history_`` array, minus ``floor``, on a log scale.

    Examples
    --------
    >>> ax = jofc.plots.convergence({"a fit": [0.3, 0.1, 0.09]})
    """
    ax = ensure_axes(ax)
    lines = []
    for history, marker in zip(histories.values(), cycle(MARKERS)):
        excess_stress = np.maximum(np.asarray(history) - floor, MIN_PLOTTED_STRESS)
        lines.extend(ax.semilogy(excess_stress, marker=marker, markevery=0.15))
    y_label = "normalised stress above the minimum" if floor else "normalised stress"
    ax.set(xlabel="iteration", ylabel=y_label)
    add_legend(ax, lines, list(histories))
    return ax


def roc(curves: Mapping[str, pd.DataFrame], *, ax: Axes | None = None) -> Axes:
    """Plot named ROC curves from :func:`jofc.roc`, and the diagonal of a random test.

    Examples
    --------
    >>> ax = jofc.plots.roc({"a test": jofc.roc([1, 3], [2, 4])})
    """
    ax = ensure_axes(ax)
    lines = []
    for curve, line_style in zip(curves.values(), cycle(ROC_LINE_STYLES)):
        lines.extend(ax.plot(curve["size"], curve["power"], line_style))
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    ax.set(xlabel="size: true matches rejected", ylabel="power: non-matches rejected")
    add_legend(ax, lines, list(curves), loc="lower right")
    return ax


def mixups(found: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot ``rival_score`` against ``own_score`` for the table ``found`` of :func:`jofc.audit`.

    These are each object's best score with another object, and the score of its own two records.
    Mixed-up samples lie to the upper left, and a line joins each to its flagged partner. They
    are labelled if there are at most 20.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=60, random_state=0).train
    >>> ax = jofc.plots.mixups(jofc.audit(Ds))
    """
    ax = ensure_axes(ax, height=4)
    scored = found.dropna(subset="probability")
    is_flagged = scored.probability > FLAG_PROBABILITY
    flagged = scored[is_flagged]
    unflagged = scored[~is_flagged]

    unflagged_handle = ax.scatter(
        unflagged.own_score, unflagged.rival_score, s=9, color=GREY, alpha=0.5, linewidths=0
    )
    handles = [unflagged_handle]
    names = ["not flagged"]
    for k, (verdict, rows) in enumerate(flagged.groupby("verdict")):
        handle = ax.scatter(
            rows.own_score, rows.rival_score, s=28, color=COLOURS[k], marker=MARKERS[k], zorder=3
        )
        handles.append(handle)
        names.append(str(verdict))
    for label, partner in flagged.best_partner.dropna().items():
        if partner in flagged.index:
            pair = flagged.loc[[label, partner]]
            ax.plot(pair.own_score, pair.rival_score, color=GREY, linewidth=0.8)

    ax.update_datalim([(TYPICAL_MIXUP_SCORE, scored.rival_score.min())])
    ax.margins(0.1)
    ax.autoscale_view()
    ax.autoscale(False)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.6, linestyle=":")
    ax.set(xlabel="log likelihood ratio of its own two records", ylabel="best with another object")
    add_legend_above(ax, handles, names, n_columns=2)

    if len(flagged) <= MAX_LABELLED_MIXUPS:
        ranked = flagged.sort_values("probability", ascending=False, kind="stable")
        label_points(ax, ranked[["own_score", "rival_score"]].to_numpy(), ranked.index)
    return ax


def means(
    table: pd.DataFrame,
    x: str,
    y: str,
    by: str | None = None,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Plot the mean of column ``y`` against ``x`` with 95% intervals, one line per value of ``by``.

    If ``x`` is "w", the axis has a logit scale, which separates the weights near 1. ``options``
    are passed to ``seaborn.lineplot``.

    Examples
    --------
    >>> table = pd.DataFrame({"w": [0.5, 0.5, 0.9, 0.9], "auc": [0.8, 0.82, 0.9, 0.91]})
    >>> ax = jofc.plots.means(table, "w", "auc")
    """
    ax = ensure_axes(ax)
    defaults = {"hue": by, "style": by, "markers": True} if by else {"marker": "o"}
    line_options = {**defaults, **options}
    _import_seaborn().lineplot(table, x=x, y=y, errorbar=ERRORBAR_95, ax=ax, **line_options)
    if x == "w":
        format_weight_axis(ax, table.w)
    legend = ax.get_legend()
    if legend and by:
        names = [text.get_text() for text in legend.get_texts()]
        add_legend(ax, legend.legend_handles, names, title=legend.get_title().get_text())
    if y == "auc":
        ax.set_ylabel("AUC")
    return ax


def intervals(table: pd.DataFrame, x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """Plot the mean of column ``x`` with its 95% interval, for each category in column ``y``.

    Examples
    --------
    >>> table = pd.DataFrame({"method": ["a", "a", "b", "b"], "power": [0.1, 0.2, 0.7, 0.8]})
    >>> ax = jofc.plots.intervals(table, "power", "method")
    """
    ax = ensure_axes(ax)
    point_options = {"linestyle": "none", "markersize": 3, "err_kws": {"linewidth": 1.2}}
    _import_seaborn().pointplot(table, x=x, y=y, errorbar=ERRORBAR_95, ax=ax, **point_options)
    set_row_labels(ax, [label.get_text() for label in ax.get_yticklabels()])
    ax.grid(axis="y", color="#e5e5e5")
    ax.set(ylabel="", xlabel=x.replace("_", " "))
    return ax


def _import_seaborn() -> Any:
    """Import seaborn on first use: it is slow to load, and the CLI's figures do not need it."""
    import seaborn

    return seaborn
