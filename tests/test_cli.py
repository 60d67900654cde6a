"""Tests of the `jofc` command."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

import jofc
from jofc.cli import main

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
TRAINING_FILES = [DATA_DIRECTORY / f"example_{condition}.csv" for condition in "ab"]
NEW_FILES = [DATA_DIRECTORY / f"example_new_{condition}.csv" for condition in "ab"]


def run_cli(*arguments):
    """Run the command with the ``arguments`` converted to strings, and return its exit status."""
    return main([str(argument) for argument in arguments])


def test_help_does_not_import_numpy():
    script = """
import contextlib, sys
from jofc.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
print("numpy" in sys.modules)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "usage" in lines[0]
    assert lines[-1] == "False"


def test_embed_coordinates_equal_library_result(tmp_path):
    assert run_cli("embed", *TRAINING_FILES, "--out", tmp_path, "-d", 3, "--w", 0.5) == 0
    table = pd.read_csv(tmp_path / "coordinates.csv", index_col=["condition", "object"])
    Ds = [jofc.read_dissimilarity(path) for path in TRAINING_FILES]
    expected = jofc.JOFC(3, w=0.5).fit_transform(Ds)
    assert_allclose(table.loc["example_b"].loc[expected[1].index], expected[1], rtol=1e-5)
    assert (tmp_path / "embedding.png").read_bytes().startswith(b"\x89PNG")


def test_match_pvalues_equal_library_result(tmp_path, capsys):
    assert run_cli("match", *TRAINING_FILES, "--new", *NEW_FILES, "--out", tmp_path) == 0
    test = jofc.MatchTest().fit([jofc.read_dissimilarity(path) for path in TRAINING_FILES])
    pairs = pd.read_csv(tmp_path / "pairs.csv", index_col="object")
    expected_pvalues = test.pvalues([jofc.read_new_objects(path) for path in NEW_FILES])
    assert_allclose(pairs.pvalue, expected_pvalues, rtol=1e-5)
    assert f"{pairs.rejected.sum()} of 8 rejected" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "candidates.csv")) == 8 * 5
    assert {path.name for path in tmp_path.iterdir()} >= {"roc.csv", "roc.png", "selection.csv"}


def test_match_accepts_different_labels_but_unequal_row_counts_need_unpaired(tmp_path, capsys):
    renamed_table = jofc.read_new_objects(NEW_FILES[1]).rename(index=str.upper)
    renamed_table.to_csv(tmp_path / "renamed.csv")
    renamed_table[:5].to_csv(tmp_path / "five_rows.csv")
    command = ["match", *TRAINING_FILES, "--new", NEW_FILES[0]]
    assert run_cli(*command, tmp_path / "renamed.csv", "--out", tmp_path / "a") == 0
    assert pd.read_csv(tmp_path / "a/pairs.csv").iloc[0, :2].tolist() == ["new1", "NEW1"]

    command += [tmp_path / "five_rows.csv", "--out", tmp_path / "b"]
    assert run_cli(*command) == 1
    assert "--unpaired" in capsys.readouterr().err
    assert run_cli(*command, "--unpaired") == 0
    assert not (tmp_path / "b/pairs.csv").exists()


def test_match_missing_value_does_not_affect_other_rows(tmp_path):
    incomplete_table = jofc.read_new_objects(NEW_FILES[1])
    incomplete_table.iloc[2, 5] = np.nan
    incomplete_table.to_csv(tmp_path / "incomplete_table.csv")
    new_files = [NEW_FILES[0], tmp_path / "incomplete_table.csv"]
    assert run_cli("match", *TRAINING_FILES, "--new", *new_files, "--out", tmp_path) == 0
    test = jofc.MatchTest().fit([jofc.read_dissimilarity(path) for path in TRAINING_FILES])
    expected = test.statistics([jofc.read_new_objects(path) for path in NEW_FILES]).to_numpy()
    actual = pd.read_csv(tmp_path / "pairs.csv").statistic.to_numpy()
    assert_allclose(np.delete(actual, 2), np.delete(expected, 2), rtol=1e-5)


def test_embed_preserves_special_labels_as_text(tmp_path):
    labels = ["=A1", r"$\broken{x$", "<b>", "007", "NA"]
    D = jofc.read_dissimilarity(TRAINING_FILES[0]).iloc[:5, :5]
    D = D.set_axis(labels).set_axis(labels, axis=1)
    files = [tmp_path / "_$x^$.csv", tmp_path / "@b.csv"]
    for file in files:
        D.to_csv(file)
    assert run_cli("embed", *files, "--out", tmp_path / "out") == 0
    table = pd.read_csv(tmp_path / "out/coordinates.csv", dtype=str, keep_default_na=False)
    assert table.object[:5].tolist() == ["'=A1", *labels[1:]]
    assert set(table.condition) == {"_$x^$", "'@b"}


def test_embed_selects_variables_of_one_mat_file(tmp_path, capsys):
    path = tmp_path / "both.mat"
    A, B = (jofc.read_dissimilarity(file).to_numpy() for file in TRAINING_FILES)
    savemat(path, {"A": A, "B": B})
    assert run_cli("embed", f"{path}::A", f"{path}::B", "--out", tmp_path) == 0
    assert pd.read_csv(tmp_path / "coordinates.csv").condition.unique().tolist() == ["A", "B"]
    assert run_cli("embed", path, "--out", tmp_path / "again") == 1
    assert "FILE::NAME" in capsys.readouterr().err


def test_overwrite_replaces_only_earlier_results(tmp_path, capsys):
    result_path = tmp_path / "coordinates.csv"
    result_path.write_bytes(TRAINING_FILES[0].read_bytes())
    assert run_cli("embed", TRAINING_FILES[0], "--out", tmp_path, "--overwrite") == 1
    assert "may hold your own work" in capsys.readouterr().err
    assert run_cli("embed", result_path, "--out", tmp_path, "--overwrite") == 1
    assert result_path.read_bytes() == TRAINING_FILES[0].read_bytes()
    assert len(list(tmp_path.iterdir())) == 1
    result_path.unlink()
    assert run_cli("embed", TRAINING_FILES[0], "--out", tmp_path) == 0
    assert run_cli("embed", TRAINING_FILES[1], "--out", tmp_path) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert run_cli("embed", TRAINING_FILES[1], "--out", tmp_path, "--overwrite") == 0
    assert result_path.read_text("utf-8-sig").startswith("object,dim1,dim2")


def test_interrupted_run_writes_no_files(tmp_path, monkeypatch):
    def raise_interrupt(*arguments, **options):
        """Simulate Ctrl-C."""
        raise KeyboardInterrupt

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", raise_interrupt)
    assert run_cli("embed", TRAINING_FILES[0], "--out", tmp_path) == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", ["-1", "abc", "inf", "999"])
def test_invalid_cell_error_is_one_line_with_location(tmp_path, capsys, value):
    table = pd.read_csv(TRAINING_FILES[0], index_col=0, dtype=str)
    table.loc["s03", "s07"] = value
    table.to_csv(tmp_path / "bad.csv")
    assert run_cli("embed", tmp_path / "bad.csv", "--out", tmp_path / "out") == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "bad.csv" in line
    expected_location = "row 4, column 8" if value == "abc" else "row 's03', column 's07'"
    assert expected_location in line
    assert not (tmp_path / "out").exists()


def test_missing_file_gives_error_and_low_auc_gives_warning(tmp_path, capsys):
    assert run_cli("embed", tmp_path / "none.csv", "--out", tmp_path) == 1
    assert "none.csv: No such file" in capsys.readouterr().err
    D = jofc.read_dissimilarity(TRAINING_FILES[1])
    shuffled_labels = np.random.default_rng(0).permutation(D.index)
    D.set_axis(shuffled_labels).set_axis(shuffled_labels, axis=1).to_csv(tmp_path / "shuffled.csv")
    R = jofc.read_new_objects(NEW_FILES[1])[D.index]
    R.set_axis(shuffled_labels, axis=1).to_csv(tmp_path / "new.csv")
    files = [
        TRAINING_FILES[0],
        tmp_path / "shuffled.csv",
        "--new",
        NEW_FILES[0],
        tmp_path / "new.csv",
    ]
    assert run_cli("match", *files, "--out", tmp_path) == 0
    assert "jofc: warning: Held-out AUC" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments, expected_text",
    [
        (["embed", *TRAINING_FILES, "-d", 0], "--dimensions must"),
        (["embed", *TRAINING_FILES, "-d", 60], "--dimensions at 60"),
        (["embed", *TRAINING_FILES, "--w", 1], "--w must"),
        (["embed", *TRAINING_FILES, "--w", 3], "--w must"),
        (["embed", f"{TRAINING_FILES[0]}::sheet"], "FILE::NAME"),
        (["match", *TRAINING_FILES, "--new", *NEW_FILES, "--level", 2], "--level must"),
        (["match", *TRAINING_FILES, "--new", *NEW_FILES, "--level", 0.001], "--level 0.001 needs"),
        (["match", *TRAINING_FILES, "--new", *NEW_FILES, "--top", 0], "--top must"),
        (["match", *TRAINING_FILES, "--new", *NEW_FILES, "--seed", -1], "--seed"),
    ],
)
def test_error_names_command_line_option(tmp_path, capsys, arguments, expected_text):
    assert run_cli(*arguments, "--out", tmp_path) == 1
    assert expected_text in capsys.readouterr().err


def test_non_integer_dimensions_is_usage_error(tmp_path, capsys):
    with pytest.raises(SystemExit) as error:
        run_cli("embed", TRAINING_FILES[0], "-d", "two", "--out", tmp_path)
    assert error.value.code == 2
    assert "--dimensions: expected an integer or 'auto'; got 'two'" in capsys.readouterr().err


def test_parameter_name_inside_filename_is_not_replaced(tmp_path, capsys):
    (tmp_path / "with name=.csv").touch()
    assert run_cli("embed", tmp_path / "with name=.csv", "--out", tmp_path) == 1
    assert "with name=.csv" in capsys.readouterr().err


def test_version_option_prints_version(capsys):
    with pytest.raises(SystemExit):
        run_cli("--version")
    assert capsys.readouterr().out == f"jofc {jofc.__version__}\n"


def test_layout_option_applies_to_named_file(tmp_path, write_file, capsys):
    unlabelled_path = write_file("0 1 2\n1 0 2.5\n2 2.5 0\n", "unlabelled.txt")
    ambiguous_path = write_file("1\n2,0.5\n3,0.6,0.7\n", "ambiguous.csv")
    command = ["embed", unlabelled_path, ambiguous_path, "-d", 1, "--out", tmp_path / "out"]
    assert run_cli(*command) == 1
    assert "--layout FILE=LAYOUT" in capsys.readouterr().err
    assert run_cli(*command, "--layout", "other.csv=pairs") == 1
    assert "not among the files" in capsys.readouterr().err
    assert run_cli(*command, "--layout", f"{ambiguous_path}=row-labels") == 0
    assert len(pd.read_csv(tmp_path / "out/coordinates.csv")) == 6


def test_overwrite_removes_unmodified_results_and_keeps_user_files(tmp_path, capsys):
    user_files = {"notes.txt": "user data", "relatives.csv": "object,found group\nuser,data\n"}
    for name, text in user_files.items():
        (tmp_path / name).write_text(text)

    def assert_result_files(expected_names):
        """Assert that the directory has exactly these results, and the user's files unchanged."""
        for name, text in user_files.items():
            assert (tmp_path / name).read_text() == text
        assert {path.name for path in tmp_path.glob("[a-z]*")} - set(user_files) == expected_names

    match_command = ["match", *TRAINING_FILES, "--new", *NEW_FILES, "--out", tmp_path]
    embed_command = ["embed", *TRAINING_FILES, "--out", tmp_path]
    match_results = {"pairs.csv", "candidates.csv", "selection.csv", "roc.csv", "roc.png"}
    match_results.add("report.html")
    assert run_cli(*match_command) == 0
    assert_result_files(match_results)
    assert run_cli(*embed_command) == 1
    assert_result_files(match_results)
    assert "--overwrite" in capsys.readouterr().err
    assert run_cli(*match_command, "--overwrite", "--unpaired") == 0
    assert_result_files(match_results - {"pairs.csv"})

    with (tmp_path / "roc.csv").open("a") as file:
        file.write("my,note\r\n")
    capsys.readouterr()
    assert run_cli(*match_command, "--overwrite") == 1
    assert "roc.csv exists" in capsys.readouterr().err
    assert run_cli(*embed_command, "--overwrite") == 0
    assert_result_files({"coordinates.csv", "embedding.png", "report.html", "roc.csv"})
    removed_names = "report.html, candidates.csv, selection.csv, roc.png"
    assert f"earlier results {removed_names}." in capsys.readouterr().out


def test_results_without_checksums_are_never_replaced_or_removed(tmp_path):
    """Version 0.2 wrote no checksums and no report."""
    assert run_cli("audit", *TRAINING_FILES, "--out", tmp_path) == 0
    (tmp_path / ".jofc-sha256").unlink()
    (tmp_path / "report.html").unlink()
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run_cli("audit", *TRAINING_FILES, "--out", tmp_path, "--overwrite") == 1
    assert run_cli("embed", *TRAINING_FILES, "--out", tmp_path, "--overwrite") == 0
    assert all(path.read_bytes() == content for path, content in original_contents.items())


def test_match_writes_relatives_that_groups_option_accepts(tmp_path, capsys):
    training_files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    new_files = [tmp_path / "new_a.csv", tmp_path / "new_b.csv"]
    for index in range(2):  # s02 becomes a copy of s01
        D = jofc.read_dissimilarity(TRAINING_FILES[index])
        D.loc["s02"] = D.loc["s01"]
        D["s02"] = D["s01"]
        D.to_csv(training_files[index])
        R = jofc.read_new_objects(NEW_FILES[index])
        R["s02"] = R["s01"]
        R.to_csv(new_files[index])
    command = ["match", *training_files, "--new", *new_files, "--out", tmp_path, "--overwrite"]
    assert run_cli(*command) == 0
    assert "Held 2 related objects" in capsys.readouterr().out
    groups = pd.read_csv(tmp_path / "relatives.csv", index_col=0)["found group"]
    assert groups["s01"] == groups["s02"]
    assert groups.nunique() == 59
    assert run_cli(*command, "--groups", tmp_path / "relatives.csv") == 0
    assert (tmp_path / "relatives.csv").exists()

    pd.Series(np.arange(60) // 5, groups.index).to_csv(tmp_path / "twelve_groups.csv")
    assert run_cli(*command, "--groups", tmp_path / "twelve_groups.csv") == 1
    assert "--level 0.05 needs at least 19 unrelated groups" in capsys.readouterr().err


def test_match_error_names_implausible_new_table(tmp_path, capsys):
    (1000 * jofc.read_new_objects(NEW_FILES[1])).to_csv(tmp_path / "metres.csv")
    for new_files, message in [
        ([NEW_FILES[0], tmp_path / "metres.csv"], "metres.csv cannot hold .* units"),
        (NEW_FILES[::-1], "example_new_b.csv cannot hold .* wrong order"),
        (TRAINING_FILES, "example_a.csv cannot hold .* training matrix itself"),
    ]:
        assert (
            run_cli("match", *TRAINING_FILES, "--new", *new_files, "--out", tmp_path / "out") == 1
        )
        assert re.search(message, capsys.readouterr().err)
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("option, value", [("--top", 0), ("--level", 5), ("--level", 0.001)])
def test_match_rejects_invalid_option_before_fit(option, value, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(jofc.MatchTest, "fit")
    arguments = [*TRAINING_FILES, "--new", *NEW_FILES, option, value, "--out", tmp_path]
    assert run_cli("match", *arguments) == 1
    assert option in capsys.readouterr().err
