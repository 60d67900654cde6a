"""Tests of embedding objects that only some conditions have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jofc
from tests.test_cli import run_cli

METHODS = [jofc.JOFC, jofc.PrM, jofc.CCA, jofc.INDSCAL, jofc.DISTATIS]
COORDINATES = ["dim1", "dim2"]
# As version 1 of the format has it, with a byte-order mark and an escaped label.
PARTNERS_TEXT = (
    "\ufeffobject,partner,probability,accepted\r\n"
    + "".join(f"a{i},b{i},0.99,True\r\n" for i in range(10, 29))
    + "'=a29,b29,0.98,True\r\na30,b31,0.4,False\r\na0,,0,False\r\n"
)


@pytest.fixture(scope="module")
def data():
    return jofc.experiments.gaussian(n=50, m=6, r=50, random_state=0)


def make_frame(D, indices, prefix):
    """Return the objects ``indices`` of ``D``, labelled by ``prefix`` and their index."""
    labels = [f"{prefix}{i}" for i in indices]
    return pd.DataFrame(D[np.ix_(indices, indices)], labels, labels)


def write_collections(data, directory, second_prefix):
    """Write objects 0 to 39 of one condition and 49 to 10 of the other; return the paths."""
    first = make_frame(data.train[0], range(40), "a")
    first.rename(index={"a29": "=a29"}, columns={"a29": "=a29"}).to_csv(directory / "first.csv")
    make_frame(data.train[1], range(49, 9, -1), second_prefix).to_csv(directory / "second.csv")
    return directory / "first.csv", directory / "second.csv"


@pytest.mark.parametrize("method", METHODS)
def test_transform_skips_conditions_that_are_none(data, method):
    model = method(2).fit(data.train)
    expected = model.transform(data.matched)
    absent, points = model.transform([None, data.matched[1]])
    assert absent is None
    assert_allclose(points, expected[1])


def test_transform_rejects_none_if_tied_or_everywhere(data):
    model = jofc.JOFC().fit(data.train)
    with pytest.raises(ValueError, match="tied and among need a table for every condition"):
        model.transform([data.matched[0], None], tied=True)
    with pytest.raises(ValueError, match="only None"):
        model.transform([None, None])


@pytest.mark.parametrize("method", METHODS)
def test_fit_transform_all_equals_fit_then_transform(data, method):
    first = make_frame(data.train[0], range(40), "s")
    second = make_frame(data.train[1], range(49, 9, -1), "S")
    tables = method(2).fit_transform_all([first, second])

    model = method(2).fit([D[10:40, 10:40] for D in data.train])
    placed = model.transform([data.train[0][:10, 10:40], data.train[1][:39:-1, 10:40]])
    for table, fitted_points, placed_points in zip(tables, model.embedding_, placed, strict=True):
        assert table.shared.tolist() == [True] * 30 + [False] * 10
        assert table.index[:30].tolist() == [f"s{i}" for i in range(10, 40)]
        assert_allclose(table[COORDINATES], np.r_[fitted_points, placed_points], atol=1e-9)
    assert tables[1].index[30] == "S49"


def test_object_in_two_of_three_conditions_is_placed_in_both(data):
    Ds = [make_frame(D, range(50), "s") for D in data.train]
    tables = jofc.JOFC().fit_transform_all([*Ds, Ds[0].iloc[:45, :45]])
    assert [(~table.shared).sum() for table in tables] == [5, 5, 0]


@pytest.mark.parametrize("method, n_missing", [(jofc.JOFC, 28), (jofc.CCA, 1)])
def test_object_with_too_few_dissimilarities_is_left_out_and_named(data, method, n_missing):
    first = make_frame(data.train[0], range(40), "s")
    first.iloc[39, :n_missing] = np.nan
    first.iloc[:n_missing, 39] = np.nan
    second = make_frame(data.train[1], range(30), "s")
    with pytest.warns(UserWarning, match="Cannot place 's39' of D1"):
        table, _ = method(2).fit_transform_all([first, second])
    assert table.index.tolist() == first.index[:39].tolist()


def test_embed_marks_unshared_objects(data, tmp_path, capsys):
    files = write_collections(data, tmp_path, second_prefix="a")
    assert run_cli("embed", *files, "--out", tmp_path / "out") == 0
    assert "Fitted 29 shared objects, and placed 11 of first and 11" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "out/coordinates.csv")
    assert table.columns.tolist() == ["object", "condition", *COORDINATES, "shared"]
    assert table.groupby("condition").shared.agg(["size", "sum"]).values.tolist() == [[40, 29]] * 2
    assert "Hollow points" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    "convert", [str, lambda text: text.replace("True", "TRUE").replace("obj", "Obj")]
)
def test_embed_takes_accepted_rows_of_partners_file(data, tmp_path, write_file, convert):
    files = write_collections(data, tmp_path, second_prefix="b")
    partners_path = write_file(convert(PARTNERS_TEXT), "partners.csv")
    known_path = write_file("first,second\na35,b35\na10,b10\n", "known.csv")
    options = ["--known", partners_path, "--known", known_path, "--out", tmp_path / "out"]
    assert run_cli("embed", *files, *options) == 0
    table = pd.read_csv(tmp_path / "out/coordinates.csv", index_col="object")
    shared = table[table.shared & (table.condition == "first")]
    assert shared.partner.tolist() == [f"b{i}" for i in [*range(10, 30), 35]]
    assert table.partner["b35"] == "a35"
    assert table.partner.isna().equals(~table.shared)


def test_partners_file_implies_shared_labels_only_if_it_omits_exactly_those(data, write_file):
    first = make_frame(data.train[0], range(20), "s")
    second = make_frame(data.train[1], range(17, 30), "s")
    study = jofc.Study([first, second], paired=False)
    text = "object,partner,probability,accepted\ns0,s25,0.99,True\n"
    assert study.known(write_file(text)) == [("s0", "s25")]
    text += "".join(f"s{i},,0,False\n" for i in range(1, 17))
    shared_pairs = [("s17", "s17"), ("s18", "s18"), ("s19", "s19")]
    assert study.known(write_file(text)) == [*shared_pairs, ("s0", "s25")]
    assert study.known(write_file(text + "s18,s26,0.1,False\n")) == [("s0", "s25")]


@pytest.mark.parametrize(
    "replacement, message",
    [("False", "holds no pair, or no accepted one"), ("maybe", "row 2: accepted must be True or")],
)
def test_embed_explains_unusable_partners_file(
    data, tmp_path, write_file, capsys, replacement, message
):
    files = write_collections(data, tmp_path, second_prefix="b")
    path = write_file(PARTNERS_TEXT.replace("True", replacement), "partners.csv")
    assert run_cli("embed", *files, "--known", path, "--out", tmp_path / "out") == 1
    assert message in capsys.readouterr().err


def test_known_none_ignores_shared_labels(data, tmp_path, capsys):
    for D, name in zip(data.train, ["first.csv", "second.csv"], strict=True):
        make_frame(D, range(50), "s").to_csv(tmp_path / name)
    arguments = ["pair", tmp_path / "first.csv", tmp_path / "second.csv", "--out", tmp_path / "out"]
    assert run_cli(*arguments) == 1
    assert "--known none" in capsys.readouterr().err
    assert run_cli(*arguments, "--known", "none") == 0
    assert len(pd.read_csv(tmp_path / "out/partners.csv")) == 50
    assert "a sample sheet" not in (tmp_path / "out/report.html").read_text("utf-8")
