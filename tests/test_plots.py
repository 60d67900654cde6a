"""Tests of label placement, legends and colours in the scatter plots and the heat map."""

import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text

from jofc import plots
from jofc.plots.point_labels import MAX_LABELS

N_OBJECTS = 45
EMBEDDING = np.random.default_rng(0).normal(size=(2, N_OBJECTS, 2))
SMALL_EMBEDDING = EMBEDDING[:, :3]


@pytest.fixture(autouse=True)
def book_style():
    """The book's style, on which the layout depends, for the duration of one test."""
    with matplotlib.rc_context():
        plots.style()
        yield


def get_colour_indices(ax):
    """Return the index in plots.COLOURS of each point of the first condition."""
    _, first_scatter, *_ = ax.collections
    colours = [to_hex(rgba).upper() for rgba in first_scatter.get_facecolors()]
    return [plots.COLOURS.index(colour) for colour in colours]


def get_legend_texts(ax):
    """Return the entries of the legend of ``ax`` as strings."""
    return [text.get_text() for text in ax.get_legend().get_texts()]


def make_labelled_embedding(labels):
    """Return SMALL_EMBEDDING as DataFrames with the index ``labels``."""
    return [pd.DataFrame(points, index=labels) for points in SMALL_EMBEDDING]


@pytest.mark.parametrize("template", ["s{}", "patient_{:03d}_baseline_visit", "{}" + "long " * 20])
def test_joint_draws_all_labels_inside_figure_without_overlap(template):
    labels = [template.format(i) for i in range(N_OBJECTS)]
    ax = plots.joint(EMBEDDING, labels)
    ax.figure.draw_without_rendering()
    # The base class's method excludes an annotation's leader line.
    boxes = [Text.get_window_extent(text).padded(-1) for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert all(any(label in text.get_text() for text in ax.texts) for label in labels)


def test_labels_are_omitted_if_empty_or_too_many():
    points = np.random.default_rng(0).normal(size=(MAX_LABELS + 1, 2))
    for labels in [(), range(len(points))]:
        assert not plots.configuration(points, labels).texts
        assert not plots.joint([points, points], labels).texts


def test_configuration_rejects_labels_of_wrong_length():
    with pytest.raises(ValueError, match="labels has 2 entries, but there are 3 points"):
        plots.configuration(SMALL_EMBEDDING[0], ["a", "b"])


def test_joint_draws_only_held_out_points_opaque():
    held_out = EMBEDDING[:, :5] + 1
    ax = plots.joint(EMBEDDING, held_out=held_out)
    _, *opaque_scatters = [artist for artist in ax.collections if artist.get_alpha() == 1]
    np.testing.assert_allclose([scatter.get_offsets() for scatter in opaque_scatters], held_out)


@pytest.mark.parametrize("container", [pd.Series, dict])
def test_joint_aligns_colour_by_label_and_ignores_further_objects(container):
    colour = container({"c": "ill", "other": "unknown", "a": "well", "b": "ill"})
    ax = plots.joint(SMALL_EMBEDDING, list("abc"), colour=colour)
    assert get_colour_indices(ax) == [1, 0, 0]
    assert get_legend_texts(ax)[2:] == ["ill", "well"]


@pytest.mark.parametrize("container", [pd.Series, dict])
@pytest.mark.parametrize("label_container", [list, np.array, pd.Index])
def test_joint_rejects_colour_with_absent_label(container, label_container):
    colour = container({"c": "ill", "b": "ill", "a ": "well"})
    with pytest.raises(ValueError, match=r"colour is missing the labels 'a'\."):
        plots.joint(SMALL_EMBEDDING, label_container(["a", "b", "c"]), colour=colour)


@pytest.mark.parametrize("colour_labels", [["A", "B", "C"], ["a_rna", "b_rna", "c_rna"]])
def test_joint_matches_colour_exactly_to_embedding_index(colour_labels):
    embedding = make_labelled_embedding(["a", "b", "c"])
    colour = pd.Series(["well", "ill", "ill"], index=colour_labels)
    with pytest.raises(ValueError, match="colour is missing the labels 'a', 'b', 'c'"):
        plots.joint(embedding, colour=colour)


def test_joint_aligns_mapping_with_consecutive_integer_keys_by_label():
    with pytest.raises(ValueError, match="colour is missing the labels '3'"):
        plots.joint(SMALL_EMBEDDING, [1, 2, 3], colour={0: "well", 1: "ill", 2: "ill"})


@pytest.mark.parametrize("labels", [["c", "b", "a"], [1, 2, 3], [0, 5, 7]])
def test_joint_aligns_colour_with_default_index_by_position(labels):
    ax = plots.joint(SMALL_EMBEDDING, labels, colour=pd.Series(["well", "ill", "ill"]))
    assert get_colour_indices(ax) == [1, 0, 0]


@pytest.mark.parametrize("embedding", [SMALL_EMBEDDING, make_labelled_embedding(None)])
def test_joint_aligns_colour_by_position_for_unlabelled_objects(embedding):
    ax = plots.joint(embedding, colour=pd.Series({"c": "well", "b": "ill", "a": "ill"}))
    assert get_colour_indices(ax) == [1, 0, 0]


def test_joint_selects_colour_by_row_number_for_subset_of_rows():
    embedding = make_labelled_embedding([1, 2, 4])
    ax = plots.joint(embedding, colour=pd.Series(["ill", "well", "ill", "well", "ill"]))
    assert get_colour_indices(ax) == [1, 0, 0]


def test_joint_rejects_colour_of_wrong_length():
    with pytest.raises(ValueError, match="3 entries"):
        plots.joint(EMBEDDING, colour=[1, 2, 3])


@pytest.mark.parametrize("colour", [np.arange(N_OBJECTS), [str(age) for age in range(N_OBJECTS)]])
def test_joint_adds_colour_bar_for_numeric_colour(colour):
    figure = plots.joint(EMBEDDING, colour=colour).figure
    assert len(figure.axes) == 2


def test_joint_merges_rarest_colour_categories():
    ax = plots.joint(EMBEDDING, names=(), colour=[f"c{i % 10}" for i in range(N_OBJECTS)])
    assert get_legend_texts(ax)[6:] == ["c6", "others"]


def is_inside_figure(artist):
    """Return whether ``artist`` lies entirely inside its figure."""
    corners = artist.get_window_extent().padded(-1).corners()
    return all(artist.figure.bbox.contains(*corner) for corner in corners)


@pytest.mark.filterwarnings("error")
def test_legend_with_long_names_stays_inside_figure():
    names = ["a" * 90, "b" * 90]
    ax = plots.joint(EMBEDDING, names=names)
    ax.figure.draw_without_rendering()
    assert is_inside_figure(ax.get_legend())
    assert [text.replace("\n", "") for text in get_legend_texts(ax)] == names


@pytest.mark.parametrize("n_flagged, expected_label_count", [(20, 20), (21, 0)])
def test_mixups_labels_flagged_objects_unless_too_many(n_flagged, expected_label_count):
    table = pd.DataFrame(EMBEDDING[0], columns=["own_score", "rival_score"])
    is_flagged = table.index < n_flagged
    table["probability"] = is_flagged.astype(float)
    table["verdict"] = np.where(is_flagged, "matches nobody", "ok")
    table["best_partner"] = None
    assert len(plots.mixups(table).texts) == expected_label_count


def test_score_heatmap_draws_rows_downwards_and_distinguishes_nan_from_zero():
    ax = plots.draw_score_heatmap([[-30, 30], [0, np.nan]], ["a", "b"])
    ax.figure.draw_without_rendering()
    [mesh] = ax.collections
    colours = [to_hex(rgba).upper() for rgba in mesh.get_facecolors()]
    assert colours[:2] == ["#F0B27A", "#005A8C"]
    assert min(mesh.get_facecolors()[2]) > 0.98
    assert colours[3] == "#BBBBBB"
    assert ax.yaxis_inverted()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_labels", [1, 30])
@pytest.mark.parametrize("template", ["{}", r"$\x{{$ {}", "образец {}", "{}" + "long " * 12])
def test_score_heatmap_draws_labels_as_text_inside_figure(template, n_labels):
    labels = [template.format(i) for i in range(n_labels)]
    ax = plots.draw_score_heatmap(np.eye(n_labels), labels)
    ax.figure.draw_without_rendering()
    for texts in (ax.get_xticklabels(), ax.get_yticklabels()):
        assert [text.get_text() for text in texts] == labels
        assert all(map(is_inside_figure, texts))
        boxes = [text.get_window_extent().padded(-1) for text in texts]
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


def test_score_heatmap_rejects_scores_of_wrong_shape():
    with pytest.raises(ValueError, match=r"got shape \(2, 2\) and 3 labels"):
        plots.draw_score_heatmap(np.eye(2), "abc")


def draw_joint(names):
    """Draw two conditions with these names, coloured by them too."""
    return plots.joint(EMBEDDING, (), names[:2], colour=np.resize(names, N_OBJECTS))


def draw_joint_with_colour_bar(names):
    """Draw two conditions with these names, beside a colour bar that has one of them."""
    return plots.joint(EMBEDDING, (), names[:2], colour=pd.Series(range(N_OBJECTS), name=names[0]))


def draw_mixups(names):
    """Draw an audit's table whose verdicts are ``names``."""
    scores = np.arange(len(names))
    columns = {"own_score": -scores, "rival_score": scores, "best_partner": None}
    return plots.mixups(pd.DataFrame({"probability": 1, "verdict": names, **columns}, names))


def make_long_table(names):
    """Return two values of x and y for each name."""
    return pd.DataFrame({"name": names * 2, "x": [0, 1] * len(names), "y": range(2 * len(names))})


DRAW_FUNCTIONS = {
    "joint": draw_joint,
    "colour bar": draw_joint_with_colour_bar,
    "mixups": draw_mixups,
    "roc": lambda names: plots.roc(dict.fromkeys(names, pd.DataFrame({"size": [0], "power": [1]}))),
    "convergence": lambda names: plots.convergence(dict.fromkeys(names, [0.2, 0.1])),
    "stress_per_point": lambda names: plots.stress_per_point(pd.Series(1.0, names)),
    "means": lambda names: plots.means(make_long_table(names), "x", "y", "name"),
    "intervals": lambda names: plots.intervals(make_long_table(names), "y", "name"),
    "heat map": lambda names: plots.draw_score_heatmap(np.eye(len(names)), names),
}


@pytest.mark.parametrize("draw", DRAW_FUNCTIONS.values(), ids=DRAW_FUNCTIONS)
@pytest.mark.parametrize("stem", ["gene_expression_normalised", "Crohn's disease, ileal " * 3])
def test_long_names_leave_axes_half_the_width_and_stay_inside_figure(draw, stem):
    ax = draw([f"{stem}{index}" for index in range(5)])
    figure = ax.figure
    for _ in range(3):  # a legend that does not fit shrinks the axes further in each layout
        figure.canvas.draw()
    assert ax.get_position().width >= 0.5
    assert ax.bbox.height / figure.dpi >= 2
    content = figure.get_tightbbox()
    assert figure.bbox_inches.padded(0.02).count_contains(content.corners()) == 4


def test_joint_draws_unshared_points_hollow_and_names_missing_colour():
    unshared = [np.ones((4, 2)), np.empty((0, 2))]
    ax = plots.joint(SMALL_EMBEDDING, unshared=unshared, colour=["a", None, "a"])
    legend_texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend_texts == ["condition 1", "condition 2", "a", "missing", "not shared"]
    (scatter,) = (artist for artist in ax.collections if len(artist.get_offsets()) == 4)
    assert len(scatter.get_facecolor()) == 0
