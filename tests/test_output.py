"""Tests of the writing of result files."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from jofc import results, write_results

EXAMPLE_TABLE = pd.DataFrame({"x": [-1.5, 0.1 + 0.2]}, index=["Zürich", "007"])


class FakeFigure:
    """A figure that writes fixed bytes, and then calls ``on_save``."""

    def __init__(self, on_save=lambda: None):
        self.on_save = on_save

    def savefig(self, path):
        """Write the fake image to ``path``, and run the callback."""
        path.write_bytes(b"image")
        self.on_save()


def read_cells(path):
    """Return the rows of a CSV file as lists of strings."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_write_results_saves_tables_and_figures(tmp_path):
    output_directory = tmp_path / "new" / "results"
    table_path, figure_path = write_results(
        output_directory, {"a.csv": EXAMPLE_TABLE, "b.png": FakeFigure()}
    )
    assert sorted(output_directory.iterdir()) == [table_path, figure_path]
    assert table_path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert figure_path.read_bytes() == b"image"
    assert read_cells(table_path) == [["", "x"], ["Zürich", "-1.5"], ["007", repr(0.1 + 0.2)]]
    ordinary_path = tmp_path / "ordinary"
    ordinary_path.touch()
    assert table_path.stat().st_mode == ordinary_path.stat().st_mode


def test_write_results_saves_bytes_unchanged_and_rejects_text(tmp_path):
    content = "=Zürich\n".encode()
    [path] = write_results(tmp_path, {"a.html": content})
    assert path.read_bytes() == content
    with pytest.raises(ValueError, match="b.html is a str"):
        write_results(tmp_path, {"b.html": "text"})


def test_save_writes_six_significant_digits(tmp_path):
    table = pd.DataFrame({"x": [1 / 3, 1e-20 / 3], "n": [123456789, 0]})
    [path] = results.save(tmp_path, {"a.csv": table.assign(y=table.x.astype("Float64"))}, [])
    assert read_cells(path)[1] == ["0", "0.333333", "123456789", "0.333333"]
    assert read_cells(path)[2][1] == "3.33333e-21"


@pytest.mark.parametrize("text", ["=A1", "+x", "-x", "@x", "\tx", "\rx", " =A1", "-1+A1"])
def test_write_results_escapes_formulas(text, tmp_path):
    index = pd.MultiIndex.from_tuples([(text, -1)], names=[text, "k"])
    table = pd.DataFrame({text: [text], "c": pd.Categorical([text]), "n": ["-2.5"]}, index)
    original_table = table.copy()
    [path] = write_results(tmp_path, {"a.csv": table})
    escaped = f"'{text}"
    assert read_cells(path) == [
        [escaped, "k", escaped, "c", "n"],
        [escaped, "-1", escaped, escaped, "-2.5"],
    ]
    pd.testing.assert_frame_equal(table, original_table)


def test_existing_file_is_replaced_only_with_overwrite(tmp_path):
    (tmp_path / "b.csv").write_text("user data")
    with pytest.raises(ValueError, match="b.csv exists"):
        write_results(tmp_path, {"a.csv": EXAMPLE_TABLE, "b.csv": EXAMPLE_TABLE})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
    write_results(tmp_path, {"b.csv": EXAMPLE_TABLE}, overwrite=True)
    assert read_cells(tmp_path / "b.csv")[0] == ["", "x"]


def test_file_created_during_write_is_not_replaced(tmp_path):
    figure = FakeFigure(on_save=lambda: (tmp_path / "a.png").write_text("user data"))
    with pytest.raises(ValueError, match="exists"):
        write_results(tmp_path, {"a.png": figure})
    assert (tmp_path / "a.png").read_text() == "user data"


@pytest.mark.parametrize(
    "output_name, input_name", [("in", "in"), ("in", "link"), ("link", "in"), ("hard", "in")]
)
def test_inputs_are_never_overwritten(output_name, input_name, tmp_path):
    (tmp_path / "in").write_text("user data")
    (tmp_path / "link").symlink_to(tmp_path / "in")
    (tmp_path / "hard").hardlink_to(tmp_path / "in")
    with pytest.raises(ValueError, match="is an input"):
        write_results(
            tmp_path, {output_name: EXAMPLE_TABLE}, overwrite=True, inputs=[tmp_path / input_name]
        )
    assert (tmp_path / output_name).read_text() == "user data"


def test_interrupted_write_leaves_directory_unchanged(tmp_path):
    def raise_interrupt():
        """Simulate Ctrl-C."""
        raise KeyboardInterrupt

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_results(
            tmp_path, {"a.csv": EXAMPLE_TABLE, "b.png": FakeFigure(raise_interrupt)}, overwrite=True
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_results_have_default_permissions(tmp_path):
    (tmp_path / "reference").touch()
    [path] = write_results(tmp_path / "out", {"a.csv": EXAMPLE_TABLE})
    assert path.stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_process_killed_during_rendering_leaves_nothing_in_output_directory(tmp_path):
    code = """
import os, sys, types, jofc
figure = types.SimpleNamespace(savefig=lambda path: os._exit(9))
jofc.write_results(sys.argv[1], {"a.txt": b"text", "b.png": figure})
"""
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", code, output_directory], env=environment)
    assert process.returncode == 9
    assert not list(output_directory.iterdir())


def test_check_folder_rejects_invalid_destination_and_creates_nothing(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "directory").mkdir()
    for output_directory, filename, message in [
        (tmp_path / "file" / "out", "a.csv", "not a writable directory"),
        (tmp_path, "../a.csv", "plain file name"),
        (tmp_path, "directory", "is a directory"),
    ]:
        with pytest.raises(ValueError, match=message):
            results.check_folder(output_directory, [filename], [], overwrite=True)
    results.check_folder(tmp_path / "later", ["a.csv"], [])
    assert not (tmp_path / "later").exists()


@pytest.mark.parametrize("overwrite", [False, True])
def test_concurrent_writer_is_rejected(tmp_path, monkeypatch, overwrite):
    original_replace = Path.replace
    filenames = ["a.csv", "b.csv"]
    error_messages = []

    def replace_after_second_write(staged_path, target_path):
        """Start a second writer while the first one is moving its files, and record its error."""
        monkeypatch.undo()
        with pytest.raises(ValueError) as error:
            write_results(tmp_path, dict.fromkeys(filenames, 2 * EXAMPLE_TABLE), overwrite=True)
        error_messages.append(str(error.value))
        return original_replace(staged_path, target_path)

    monkeypatch.setattr(Path, "replace", replace_after_second_write)
    write_results(tmp_path, dict.fromkeys(filenames, EXAMPLE_TABLE), overwrite=overwrite)
    assert "Another run" in error_messages[0]
    assert [read_cells(path)[1][1] for path in tmp_path.iterdir()] == ["-1.5", "-1.5"]
