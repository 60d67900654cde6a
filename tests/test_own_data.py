"""The documented command for the "Your own data" notebook, on files other than its example."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import jofc

PROJECT_ROOT = Path(__file__).parents[1]
TEMPLATE_PATH = PROJECT_ROOT / "notebooks/your_own_data.ipynb"


class TemplateRun(NamedTuple):
    """The outputs of one run of the template notebook."""

    filenames: set[str]  # of the result files
    notebook_json: str  # the executed notebook


def run_template(directory, **parameters):
    """Run the template notebook in ``directory``, with its results in ``directory/tables``."""
    command = [sys.executable, "-m", "book.run", TEMPLATE_PATH, "run.ipynb", "-p", "out", "tables"]
    for name, value in parameters.items():
        command += ["-p", name, value]
    environment = {**os.environ, "PYTHONPATH": str(PROJECT_ROOT)}
    subprocess.run(command, cwd=directory, env=environment, check=True)
    filenames = {path.name for path in (directory / "tables").glob("[a-z]*")}
    return TemplateRun(filenames, (directory / "run.ipynb").read_text())


def read_example(name):
    """Return data/example_``name``.csv as a DataFrame."""
    return jofc.read_new_objects(PROJECT_ROOT / f"data/example_{name}.csv")


def test_template_runs_on_matrices_and_escapes_labels(tmp_path):
    markup_labels = {"s01": r"$\x{$", "new1": "<b>bold</b>", "new2": "=A1", "new3": "$x$"}
    input_files = {"first": "a", "second": "b", "new_first": "new_a", "new_second": "new_b"}
    for filename in input_files.values():
        table = read_example(filename).iloc[:30, :30]
        table = table.rename(index=markup_labels, columns=markup_labels)
        table.to_csv(tmp_path / filename, sep="\t")
    run = run_template(tmp_path, **input_files)

    pairs = pd.read_csv(tmp_path / "tables/pairs.csv")
    assert pairs.object[:3].tolist() == ["<b>bold</b>", "'=A1", "$x$"]
    assert pairs.pvalue.between(1 / 32, 1).all()
    assert len(pd.read_csv(tmp_path / "tables/coordinates.csv")) == 60
    assert {"audit.png", "embedding.png", "roc.png"} <= run.filenames
    assert "&lt;b&gt;bold" in run.notebook_json


def test_template_accepts_label_suffixes_missing_samples_and_blank_colour(tmp_path):
    protein = read_example("protein").rename(index=lambda label: label[3:])
    first_table = protein[3:].rename(index="{}_met".format)
    first_table.to_csv(tmp_path / "a.csv")
    second_table = np.exp(protein).add_prefix("x").rename(index="{}_rna".format)
    second_table.T.to_csv(tmp_path / "b.csv")
    sample_sheet = pd.DataFrame({"age": np.arange(20.0, 80), "site": "x"}, index=protein.index)
    sample_sheet.iloc[5, 0] = np.nan
    sample_sheet.to_csv(tmp_path / "sheet.csv")
    run = run_template(
        tmp_path, first="a.csv", second="b.csv", measure="ranks", colour="sheet.csv::age"
    )
    assert {"relabel.csv", "embedding.png", "roc.csv"} <= run.filenames
    assert "Left out 'S01_rna'" in run.notebook_json
    assert "Skipped the new pairs. No new samples" in run.notebook_json


def test_template_reports_skipped_audit_of_small_partly_labelled_study(tmp_path):
    np.save(tmp_path / "a.npy", read_example("a").iloc[:15, :15])
    read_example("b").iloc[:15, :15].to_csv(tmp_path / "b.csv")
    run = run_template(tmp_path, first="a.npy", second="b.csv")
    assert "Skipped the audit. At least 20" in run.notebook_json
    assert "paired by position" in run.notebook_json
    assert "embedding.png" in run.filenames
    assert "audit.csv" not in run.filenames


def test_template_exits_with_error_but_keeps_other_results_if_new_table_is_refused(tmp_path, capfd):
    (1000 * read_example("new_a")).to_csv(tmp_path / "new_a.csv")
    files = {"first": "a", "second": "b", "new_second": "new_b"}
    paths = {name: PROJECT_ROOT / f"data/example_{stem}.csv" for name, stem in files.items()}
    with pytest.raises(subprocess.CalledProcessError):
        run_template(tmp_path, new_first="new_a.csv", **paths)
    assert "Skipped the test. new_a.csv" in capfd.readouterr().err
    assert (tmp_path / "run.ipynb").exists()
    assert (tmp_path / "tables/tradeoff.csv").exists()


def test_template_pairs_collections_that_number_their_own_samples(tmp_path):
    for name in "ab":
        read_example(name).to_csv(tmp_path / f"{name}.csv")
    run = run_template(tmp_path, first="a.csv", second="b.csv", same_samples="False")
    partners = pd.read_csv(tmp_path / "tables/partners.csv", index_col="object")
    assert len(partners) == 60
    shown_labels = re.findall(r"<th>(s\d+)</th>", run.notebook_json)
    assert shown_labels == partners["rank"].nsmallest(8).index.tolist()
