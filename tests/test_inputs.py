"""Input validation, tested through every estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jofc
from jofc.inputs.connectivity import find_connected_components

SCALING_MODELS = [jofc.ClassicalMDS(), jofc.MDS(), jofc.MDS(level="ordinal"), jofc.MDS(q=-1)]
JOINT_MODELS = [jofc.JOFC(), jofc.PrM(), jofc.CCA(), jofc.INDSCAL(), jofc.DISTATIS()]
EMBEDDING_MODELS = [*SCALING_MODELS, *JOINT_MODELS]
ALL_MODELS = [*EMBEDDING_MODELS, jofc.MatchTest(jofc.JOFC())]
COMPLETE_INPUT_CLASSES = (jofc.ClassicalMDS, jofc.CCA, jofc.DISTATIS)

# 24 training and 4 new objects. D and R are the first condition, D2 and R2 the second.
TRAINING_LABELS = [f"o{i}" for i in range(24)]
NEW_LABELS = list("wxyz")
POINTS = np.random.default_rng(0).uniform(0, 1, size=(28, 3)) * [90, 60, 30]
INTEGER_DISTANCES = cdist(POINTS, POINTS).round()
CITYBLOCK_DISTANCES = cdist(POINTS, POINTS, "cityblock")
D = INTEGER_DISTANCES[:24, :24]
R = INTEGER_DISTANCES[24:, :24]
D2 = CITYBLOCK_DISTANCES[:24, :24].copy()
R2 = CITYBLOCK_DISTANCES[24:, :24].copy()

parametrize_all_models = pytest.mark.parametrize("model", ALL_MODELS, ids=str)


def is_scaling_model(model):
    """Return whether ``model`` takes one matrix, as opposed to a list of them."""
    return isinstance(model, jofc.MDS | jofc.ClassicalMDS)


def fit_clone(model, matrix):
    """Fit a clone of ``model`` to ``matrix``, adding a second condition if it needs one."""
    if is_scaling_model(model):
        return clone(model).fit(matrix)
    second_matrix = D2 if np.shape(matrix) == D.shape else matrix
    return clone(model).fit([matrix, second_matrix])


def apply_model(fitted_model, rows):
    """Return the coordinates of the new ``rows``, or their statistics for a MatchTest."""
    if isinstance(fitted_model, jofc.MatchTest):
        return fitted_model.statistics([rows, R2])
    if is_scaling_model(fitted_model):
        return fitted_model.transform(rows)
    return fitted_model.transform([rows, R2])[0]


def fit_and_apply(model, matrix, rows):
    """Fit a clone of ``model`` to ``matrix``, and return its output for the new ``rows``."""
    return apply_model(fit_clone(model, matrix), rows)


def add_labels(values):
    """Return a training matrix or a table of new rows as a labelled DataFrame."""
    row_labels = TRAINING_LABELS if len(values) == 24 else NEW_LABELS
    return pd.DataFrame(values, row_labels, TRAINING_LABELS)


def replace_cells(value, cells=((2, 5), (5, 2)), table=D):
    """Return a labelled copy of ``table`` with ``value`` in the given ``cells``."""
    table = table.copy()
    for cell in cells:
        table[cell] = value
    return add_labels(table)


def copy_readonly(array):
    """Return a read-only copy of ``array``."""
    array = array.copy()
    array.flags.writeable = False
    return array


def make_rounded_distances(number_format):
    """Return slightly asymmetric distances, rounded so that a few pairs differ in a last digit."""
    exact = cdist(POINTS[:24], POINTS[:24]) / 70
    noisy = exact * np.random.default_rng(0).normal(1, 1e-4, exact.shape)
    return np.vectorize(lambda value: float(number_format % value))(noisy)


def make_float32_distances():
    """Return distances computed from float32 inner products, with their cancellation errors."""
    X = POINTS[:24].astype(np.float32)
    squared_norms = (X**2).sum(axis=1)
    return np.sqrt(np.abs(squared_norms[:, None] - 2 * X @ X.T + squared_norms))


def get_message_id(value):
    """Return the test ID of a parameter: the expected message, and nothing for a table."""
    return value if isinstance(value, str) else ""


THREE_DECIMAL_MATRIX = make_rounded_distances("%.3f")


@parametrize_all_models
def test_dtype_and_layout_change_neither_result_nor_input(model):
    expected = fit_and_apply(model, D, R)
    converters = [
        lambda array: array.astype(np.uint8),
        lambda array: array.astype(np.int16),
        lambda array: array.astype(np.int32),
        lambda array: array.astype(np.float32),
        lambda array: add_labels(array).astype("Int64"),
        copy_readonly,
        np.asfortranarray,
        np.ndarray.tolist,
    ]
    for convert in converters:
        matrix = convert(D)
        rows = convert(R)
        assert_allclose(fit_and_apply(model, matrix, rows), expected, atol=1e-9)
        assert_array_equal(matrix, D)
        assert_array_equal(rows, R)


@parametrize_all_models
@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_result_does_not_depend_on_units(model, scale):
    output_scale = scale if is_scaling_model(model) else 1
    result = fit_and_apply(model, D * scale, R * scale) / output_scale
    expected = fit_and_apply(model, D, R)
    assert_allclose(result, expected, atol=1e-7 * abs(expected).max())


@parametrize_all_models
def test_one_ulp_asymmetry_is_averaged(model):
    asymmetric = D.astype(np.float32)
    asymmetric[2, 5] = np.nextafter(asymmetric[2, 5], np.float32(1000))
    symmetric = (asymmetric.astype(float) + asymmetric.T) / 2
    assert_array_equal(fit_and_apply(model, asymmetric, R), fit_and_apply(model, symmetric, R))


@parametrize_all_models
@pytest.mark.parametrize(
    "matrix",
    [
        pytest.param(THREE_DECIMAL_MATRIX, id="%.3f"),
        pytest.param(make_rounded_distances("%.3g"), id="%.3g"),
        pytest.param(make_rounded_distances("%.2e") * 1e-100, id="%.2e"),
        pytest.param(make_float32_distances(), id="float32"),
        pytest.param(make_float32_distances().astype(float), id="float32 as float64"),
        pytest.param(make_float32_distances().astype(str).astype(float), id="float32 as text"),
        pytest.param(replace_cells(1e-6, [(3, 3)]).to_numpy(), id="diagonal"),
        pytest.param(replace_cells(-2e-16).to_numpy(), id="negative"),
    ],
)
def test_rounding_errors_in_matrix_are_corrected(model, matrix):
    corrected = np.maximum(matrix.astype(float) + matrix.T, 0) / 2 * (1 - np.eye(24))
    assert not np.array_equal(corrected, matrix)
    rows = corrected[:4]
    assert_array_equal(fit_and_apply(model, matrix, rows), fit_and_apply(model, corrected, rows))


@parametrize_all_models
def test_negative_rounding_error_in_new_rows_is_zero(model):
    fitted_model = fit_clone(model, D)
    negative_rows = replace_cells(-2e-16, [(1, 5)], R).to_numpy()
    zero_rows = replace_cells(0, [(1, 5)], R).to_numpy()
    expected = apply_model(fitted_model, zero_rows)
    assert_array_equal(apply_model(fitted_model, negative_rows), expected)


@pytest.mark.filterwarnings("error")
def test_r_na_is_missing_and_does_not_warn(tmp_path):
    r_na = np.uint64(0x7FF00000000007A2).view(np.float64)  # a signalling NaN
    matrix = replace_cells(r_na).to_numpy()
    rows = replace_cells(r_na, [(1, 5)], R).to_numpy()
    path = tmp_path / "m.npy"
    np.save(path, matrix)
    for variant in (matrix, np.asfortranarray(matrix), jofc.read_dissimilarity(path)):
        assert np.isfinite(fit_and_apply(jofc.JOFC(), variant, rows)).all()
        jofc.diagnose(variant)
    for metric in ("euclidean", "gower"):
        assert np.isfinite(jofc.dissimilarity(rows, metric)).all()


@parametrize_all_models
@pytest.mark.parametrize(
    "matrix, message",
    [
        (replace_cells(D[2, 5] + 1e-3, [(2, 5)]), r"row 'o2', column 'o5'.*\(D \+ D.T\) / 2"),
        (replace_cells(D[2, 5] + 1, [(2, 5)]) * 1e-150, "not symmetric: row 'o2', column 'o5'"),
        (replace_cells(D[2, 5] + 1, [(2, 5)]), "not symmetric: row 'o2', column 'o5'"),
        (
            replace_cells(THREE_DECIMAL_MATRIX[2, 5] + 0.003, [(2, 5)], THREE_DECIMAL_MATRIX),
            "row 'o2', column 'o5'",
        ),
        (replace_cells(0.05, [(3, 3)]), "0.05 on its diagonal"),
        (replace_cells(-0.01), "negative entry"),
        (replace_cells(np.inf), "infinite entry, inf, at row 'o2', column 'o5'"),
        (replace_cells(-1, [(5, 2)]), "negative entry, -1, at row 'o5', column 'o2'"),
        (add_labels(1 - D / 200), "diagonal.*similarities"),
        (replace_cells(np.inf, [(3, 3)]), "diagonal, at row 'o3'"),
        (np.zeros((24, 24)), "all zero"),
        (D[:2, :2], "at least"),
        (D[:, :5], "square"),
        (np.empty((0, 0)), "at least"),
        (D.astype(complex), "real numbers"),
        (np.full((24, 24), "x"), "real numbers"),
        (add_labels(D).rename(index={"o3": "o4"}), "repeats the labels 'o4'"),
        (add_labels(D).rename(columns={"o3": "x"}), "missing 'o3'; unknown 'x'"),
        (np.broadcast_to(np.uint8(1), (30_001, 30_001)), "limit is 30,000. Fit a subset"),
    ],
    ids=get_message_id,
)
def test_invalid_matrix_raises(model, matrix, message):
    with pytest.raises(ValueError, match=message):
        fit_clone(model, matrix)


@parametrize_all_models
def test_nan_is_treated_as_missing(model):
    incomplete_matrix = replace_cells(np.nan)
    incomplete_rows = replace_cells(np.nan, [(1, 5)], R)
    if isinstance(model, COMPLETE_INPUT_CLASSES):
        with pytest.raises(ValueError, match="missing.*row 'o2', column 'o5'.*JOFC can"):
            fit_clone(model, incomplete_matrix)
        with pytest.raises(ValueError, match="missing.*row 'x', column 'o5'"):
            fit_and_apply(model, add_labels(D), incomplete_rows)
        return
    assert np.isfinite(fit_and_apply(model, incomplete_matrix, incomplete_rows)).all(axis=None)
    disconnected = D.copy()
    disconnected[:3, 3:] = disconnected[3:, :3] = np.nan
    with pytest.raises(ValueError, match=r"2 groups.*\['o0', 'o1', 'o2'\], \['o3'"):
        fit_clone(model, add_labels(disconnected))


@pytest.mark.parametrize("n", [1, 2, 30, 500])
@pytest.mark.parametrize("mean_degree", [0, 1, 3, 20])
def test_blockwise_components_match_those_of_full_graph(n, mean_degree):
    upper_triangle = np.triu(np.random.default_rng(0).random((n, n)) < mean_degree / n, 1)
    adjacency = upper_triangle | upper_triangle.T
    _, expected = connected_components(adjacency, directed=False)
    assert_array_equal(find_connected_components(np.where(adjacency, 1, np.nan)), expected)
    assert_array_equal(find_connected_components(np.ones((n, n)), weights=adjacency), expected)


@parametrize_all_models
def test_lower_triangle_determines_matrix(model):
    lower_triangle = np.where(np.tri(24, k=-1), D, np.nan)
    assert_array_equal(fit_and_apply(model, lower_triangle, R), fit_and_apply(model, D, R))


@pytest.mark.parametrize(
    "weights, message",
    [
        (np.kron(np.eye(2), np.ones((12, 12))), "split D into 2 groups"),
        (replace_cells(-1), "weights has a negative entry"),
        (replace_cells(np.nan), "weights has NaN"),
        (np.ones((3, 3)), "must be 24 by 24"),
    ],
    ids=get_message_id,
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        jofc.MDS().fit(D, weights=weights)


def test_weights_are_aligned_by_label():
    weights = add_labels(D2)
    expected = jofc.MDS().fit(add_labels(D), weights=weights)
    model = jofc.MDS().fit(add_labels(D), weights=weights.iloc[::-1] * 1e-100)
    assert_allclose(model.embedding_, expected.embedding_, atol=1e-8)


def test_weights_diagonal_is_ignored():
    with np.errstate(divide="ignore"):
        model = jofc.MDS().fit(D, weights=1 / D)
    assert model.stress_ == pytest.approx(jofc.MDS(q=-1).fit(D).stress_)


@parametrize_all_models
@pytest.mark.parametrize(
    "rows, message",
    [
        (R[:, :5], "24 columns"),
        (R[0], "24 columns"),
        (replace_cells(-2, [(1, 5)], R), "negative entry, -2, at row 'x', column 'o5'"),
        (add_labels(R).drop(columns="o7"), "missing 'o7'"),
    ],
    ids=get_message_id,
)
def test_invalid_new_rows_raise(model, rows, message):
    with pytest.raises(ValueError, match=message):
        fit_and_apply(model, add_labels(D), rows)


@pytest.mark.parametrize("model", EMBEDDING_MODELS, ids=str)
def test_new_row_without_entries_cannot_be_embedded(model):
    with pytest.raises(ValueError, match="row 'x'"):
        fit_and_apply(model, add_labels(D), replace_cells(np.nan, [1], R))


def test_new_row_without_entries_gets_nan_statistic():
    rows = replace_cells(np.nan, [1], R)
    statistics = fit_and_apply(jofc.MatchTest(jofc.JOFC()), add_labels(D), rows)
    assert np.flatnonzero(np.isnan(statistics)).tolist() == [1]


@pytest.mark.parametrize("model", EMBEDDING_MODELS, ids=str)
@pytest.mark.parametrize("n", [8, 300])
def test_collinear_points_give_zero_column_and_warning(model, n):
    matrix = abs(np.arange(n) - np.arange(n)[:, None])
    with pytest.warns(UserWarning, match="only 1 "):
        fitted_model = fit_clone(model, matrix)
    rows = matrix[:2]
    new_points = fitted_model.transform(rows if is_scaling_model(model) else [rows, rows])
    for points in (np.array(fitted_model.embedding_), np.array(new_points)):
        assert np.isfinite(points).all()
        assert points[..., 0].any()
        assert not points[..., 1].any()


@parametrize_all_models
def test_columns_are_aligned_by_label(model):
    result = fit_and_apply(model, add_labels(D).iloc[:, ::-1], add_labels(R).iloc[:, ::-1])
    assert_allclose(result, fit_and_apply(model, D, R))
    assert list(result.index) == NEW_LABELS


@pytest.mark.parametrize("model", JOINT_MODELS, ids=str)
def test_conditions_are_aligned_by_label(model):
    first = add_labels(D)
    second = add_labels(D2)
    expected = clone(model).fit([first, second])
    fitted_model = clone(model).fit([first, second.iloc[::-1, ::-1]])
    assert_allclose(fitted_model.embedding_, expected.embedding_)
    assert list(fitted_model.labels_) == TRAINING_LABELS
    # Unlabelled columns are in the order of their own condition's matrix.
    assert_allclose(fitted_model.transform([R, R2[:, ::-1]]), expected.transform([R, R2]))
    with pytest.raises(ValueError, match="missing 'o3'"):
        clone(model).fit([first, second.drop(index="o3", columns="o3")])


def test_default_index_is_aligned_with_its_permutation():
    order = np.random.default_rng(0).permutation(24)
    expected = jofc.JOFC().fit([D, D2])
    model = jofc.JOFC().fit([pd.DataFrame(D), pd.DataFrame(D2).iloc[order, order[::-1]]])
    sorted_embedding = np.array(model.embedding_)[:, np.argsort(model.labels_)]
    assert_allclose(sorted_embedding, expected.embedding_, atol=1e-9)
    Rs = [pd.DataFrame(R), pd.DataFrame(R2).iloc[[2, 0, 3, 1], order]]
    new_points = [points.sort_index() for points in model.transform(Rs, tied=True)]
    assert_allclose(new_points, expected.transform([R, R2], tied=True), atol=1e-9)


def test_unlabelled_columns_follow_original_order_of_their_condition():
    order = np.random.default_rng(0).permutation(24)
    model = jofc.JOFC().fit([pd.DataFrame(D), pd.DataFrame(D2).iloc[order, order]])
    expected = jofc.JOFC().fit([D, D2]).transform([R, R2])
    assert_allclose(model.transform([R, R2[:, order]]), expected, atol=1e-9)
    assert_allclose(model.transform([R, pd.DataFrame(R2)]), expected, atol=1e-9)


def test_tied_rows_are_paired_by_label_or_position():
    model = jofc.JOFC().fit([D, D2])
    first = add_labels(R)
    second = add_labels(R2)
    among = [INTEGER_DISTANCES[24:, 24:], CITYBLOCK_DISTANCES[24:, 24:]]
    expected = model.transform([R, R2], tied=True, among=among)

    reversed_among = [among[0], among[1][::-1, ::-1]]
    by_label = model.transform([first, second[::-1]], tied=True, among=reversed_among)
    assert_allclose(by_label, expected)
    by_position = model.transform([first, second.set_axis(list("abcd"))], tied=True, among=among)
    assert_allclose(by_position, expected)
    with pytest.raises(ValueError, match="missing 'w'; unknown 'a'"):
        model.transform([first, second.set_axis(list("xyza"))], tied=True)


@parametrize_all_models
def test_pickle_keeps_fit_and_clone_drops_it(model):
    fitted_model = fit_clone(model, D)
    unpickled_model = pickle.loads(pickle.dumps(fitted_model))
    assert_array_equal(apply_model(unpickled_model, R), apply_model(fitted_model, R))
    assert repr(clone(fitted_model)) == repr(model)
    with pytest.raises(NotFittedError):
        apply_model(clone(fitted_model), R)


@pytest.mark.parametrize("model", EMBEDDING_MODELS, ids=str)
def test_set_output_selects_output_type(model):
    assert isinstance(fit_and_apply(model, D, R), np.ndarray)
    pandas_model = clone(model).set_output(transform="pandas")
    assert list(fit_and_apply(pandas_model, D, R).columns) == ["dim1", "dim2"]
    array_model = clone(model).set_output(transform="default")
    assert isinstance(fit_and_apply(array_model, D, add_labels(R)), np.ndarray)
    with config_context(transform_output="pandas"):
        assert isinstance(fit_and_apply(model, D, R), pd.DataFrame)


def test_pipeline_keeps_labels():
    pipeline = make_pipeline(jofc.MDS(), StandardScaler()).set_output(transform="pandas")
    assert list(pipeline.fit_transform(add_labels(D), np.arange(24)).index) == TRAINING_LABELS
