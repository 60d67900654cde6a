"""Label alignment, which must be the same in every estimator and in `audit`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import jofc

N_OBJECTS = 60
DATA = jofc.experiments.gaussian(N_OBJECTS, 12, r=100, random_state=0)
D1, D2 = DATA.train
R1, R2 = DATA.matched
ORDER = np.random.default_rng(0).permutation(N_OBJECTS)
LABELS = pd.Index([f"s{i}" for i in range(N_OBJECTS)])
SUFFIXED_LABELS = pd.Index([f"S{i}_rna" for i in range(N_OBJECTS)])
PATIENT_LABELS = pd.Index([f"P{i}-01" for i in range(N_OBJECTS)])

parametrize_models = pytest.mark.parametrize(
    "model", [jofc.JOFC(), jofc.MatchTest(jofc.PrM())], ids=["JOFC", "MatchTest"]
)
# The row numbers that remain in each of two frames that had a default index.
parametrize_row_numbers = pytest.mark.parametrize(
    "first_rows, second_rows",
    [
        pytest.param(slice(0, 50), slice(10, 60), id="two slices"),
        pytest.param(np.delete(range(60), [3, 8]), np.delete(range(60), [5, 9]), id="two filters"),
        pytest.param(slice(0, 58), np.delete(range(60), [5, 9]), id="slice and filter"),
    ],
)


def make_frame(D, labels=None, rows=slice(None)):
    """Return ``D`` as a DataFrame with ``labels``, restricted to the objects at ``rows``."""
    return pd.DataFrame(D, labels, labels).iloc[rows, rows]


def make_suffixed_frames():
    """Return D1 labelled s0, s1, ... and D2 labelled S0_rna, S1_rna, ... in another order."""
    return [make_frame(D1, LABELS), make_frame(D2, SUFFIXED_LABELS, ORDER)]


def make_patient_frames():
    """Return two frames whose labels agree, except that P7-01 is P7-11 in the second."""
    second_labels = PATIENT_LABELS.str.replace("P7-01", "P7-11")
    return [make_frame(D1, PATIENT_LABELS), make_frame(D2, second_labels)]


def test_jofc_aligns_labels_ignoring_case_and_suffix():
    model = jofc.JOFC().fit(make_suffixed_frames())
    assert_array_equal(model.labels_, LABELS)
    assert_allclose(model.embedding_, jofc.JOFC().fit([D1, D2]).embedding_)


@pytest.mark.parametrize(
    "second_table",
    [
        pytest.param(pd.DataFrame(R2, columns=SUFFIXED_LABELS).iloc[:, ::-1], id="own spelling"),
        pytest.param(pd.DataFrame(R2, columns=LABELS).iloc[:, ::-1], id="first spelling"),
        pytest.param(R2[:, ORDER], id="array"),
    ],
)
def test_match_test_aligns_labels_ignoring_case_and_suffix(second_table):
    test = jofc.MatchTest(jofc.PrM()).fit(make_suffixed_frames())
    expected_test = jofc.MatchTest(jofc.PrM()).fit([D1, D2])
    Rs = [pd.DataFrame(R1, columns=LABELS), second_table]
    assert_allclose(test.statistics(Rs), expected_test.statistics([R1, R2]))
    assert_array_equal(test.pvalues(Rs), expected_test.pvalues([R1, R2]))


def test_transposed_table_is_detected_in_its_own_spelling():
    model = jofc.JOFC().fit(make_suffixed_frames())
    table = pd.DataFrame(R2, list("abcdefghijkl"), SUFFIXED_LABELS)
    with pytest.raises(ValueError, match="R2 has a row for each training object"):
        model.transform([R1, table.T])


def test_pairing_takes_shared_labels_as_known_ignoring_case_and_suffix():
    second_labels = [*SUFFIXED_LABELS[:20], *(f"X{i}_rna" for i in range(20, N_OBJECTS))]
    pairing = jofc.Pairing().fit([make_frame(D1, LABELS), make_frame(D2, second_labels, ORDER)])
    assert_array_equal(pairing.known_, np.column_stack([LABELS[:20], SUFFIXED_LABELS[:20]]))


def test_audit_aligns_labels_ignoring_case_and_suffix():
    expected = jofc.audit([make_frame(D1, LABELS), make_frame(D2, LABELS, ORDER)])
    table = jofc.audit(make_suffixed_frames())
    assert_frame_equal(table, expected)
    assert (table.verdict == "ok").all()


@parametrize_models
@parametrize_row_numbers
def test_different_row_numbers_raise(model, first_rows, second_rows):
    Ds = [make_frame(D1, rows=first_rows), make_frame(D2, rows=second_rows)]
    with pytest.raises(ValueError, match="must have the labels of D.: missing .*; unknown"):
        clone(model).fit(Ds)


@parametrize_row_numbers
def test_audit_joins_row_numbers_by_label(first_rows, second_rows):
    first = make_frame(D1, rows=first_rows)
    second = make_frame(D2, rows=second_rows)
    verdicts = jofc.audit([first, second]).verdict
    assert sorted(verdicts.index) == list(range(N_OBJECTS))
    assert (verdicts[first.index.difference(second.index)] == "only in D1").all()
    assert (verdicts[second.index.difference(first.index)] == "only in D2").all()
    shared_verdicts = verdicts[first.index.intersection(second.index)]
    assert set(shared_verdicts) <= {"ok", "cannot tell"}
    assert (shared_verdicts == "ok").mean() > 0.7


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param(LABELS, id="names"),
        pytest.param(pd.Index(np.arange(1, N_OBJECTS + 1)), id="1..n"),
        pytest.param(pd.RangeIndex(1, N_OBJECTS + 1), id="1..n as RangeIndex"),
    ],
)
def test_default_index_is_aligned_with_other_labels_by_position(labels):
    Ds = [make_frame(D1), make_frame(D2, labels)]
    model = jofc.JOFC().fit(Ds)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.embedding_, jofc.JOFC().fit([D1, D2]).embedding_)
    assert jofc.MatchTest(jofc.PrM()).fit(Ds).auc_ == jofc.MatchTest(jofc.PrM()).fit([D1, D2]).auc_
    table = jofc.audit(Ds)
    assert_array_equal(table.index, labels)
    assert (table.verdict == "ok").all()


def test_unlabelled_matrix_beside_reordered_labels_raises():
    with pytest.raises(ValueError, match="differ in order, so label the others too"):
        jofc.JOFC().fit([*make_suffixed_frames(), D2])


@parametrize_models
def test_suffix_is_part_of_id_if_most_labels_agree(model):
    with pytest.raises(ValueError, match="missing 'P7-01'; unknown 'P7-11'"):
        clone(model).fit(make_patient_frames())


def test_pairing_keeps_suffix_if_most_labels_agree():
    pairing = jofc.Pairing().fit(make_patient_frames())
    assert pairing.partners_.index.tolist() == ["P7-01"]


def test_audit_keeps_suffix_if_most_labels_agree():
    verdicts = jofc.audit(make_patient_frames()).verdict
    assert verdicts["P7-01"] == "only in D1"
    assert verdicts["P7-11"] == "only in D2"


def test_audit_names_matrix_whose_labels_repeat_as_text():
    labels = pd.Index([1, "1", *LABELS[2:]])
    with pytest.raises(ValueError, match="D2 repeats the labels '1'"):
        jofc.audit([make_frame(D1, LABELS), make_frame(D2, labels)])


@pytest.mark.filterwarnings("ignore:The matrices share too little")
def test_audit_batch_list_follows_first_matrix():
    Ds = [make_frame(D1, LABELS, slice(55)), make_frame(D2, LABELS)]
    batches = [i % 3 for i in range(55)]
    # The objects that only the second matrix has form one more batch.
    expected = jofc.audit(Ds, batch=pd.Series([*batches, 3, 3, 3, 3, 3], LABELS))
    table = jofc.audit(Ds, batch=batches)
    assert len(table) == N_OBJECTS
    assert_frame_equal(table, expected)


def test_groups_are_aligned_ignoring_case_and_suffix():
    groups = pd.Series(np.arange(N_OBJECTS) // 2, SUFFIXED_LABELS).iloc[ORDER]
    test = jofc.MatchTest(jofc.PrM()).fit(make_suffixed_frames(), groups=groups)
    assert sorted(test.groups_) == sorted(LABELS.to_numpy().reshape(-1, 2).tolist())


def test_filtered_groups_follow_arrays_by_position():
    row_numbers = np.delete(np.arange(N_OBJECTS + 2), [3, 8])
    groups = pd.Series(np.arange(N_OBJECTS) // 2, row_numbers)
    test = jofc.MatchTest(jofc.PrM()).fit([D1, D2], groups=groups)
    assert sorted(test.groups_) == np.arange(N_OBJECTS).reshape(-1, 2).tolist()


def test_matrix_columns_are_not_aligned_with_rows_by_suffix():
    with pytest.raises(ValueError, match="The columns of D must have the labels of its rows"):
        jofc.MDS().fit(pd.DataFrame(D1, LABELS, SUFFIXED_LABELS))


@pytest.mark.parametrize("columns", [["height_in", "width_in"], ["Height_cm", "Width_cm"]])
def test_features_are_not_aligned_by_suffix_or_case(columns):
    training_table = pd.DataFrame(np.eye(2), columns=["height_cm", "width_cm"])
    with pytest.raises(ValueError, match="missing 'height_cm', 'width_cm'"):
        jofc.dissimilarity(pd.DataFrame(np.eye(2), columns=columns), to=training_table)
