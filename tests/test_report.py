"""Tests of report.html, which every command writes."""

import base64
import hashlib
import os
import platform
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.figure import Figure

import jofc
from tests.browser import find_chromium, launch_chromium
from tests.test_cli import DATA_DIRECTORY, NEW_FILES, TRAINING_FILES, run_cli

COMMANDS = {
    "embed": ["embed", *TRAINING_FILES],
    "tradeoff": ["tradeoff", *TRAINING_FILES, "-d", 2, 3],
    "match": ["match", *TRAINING_FILES, "--new", *NEW_FILES],
    "pair": ["pair", *TRAINING_FILES, "--known", DATA_DIRECTORY / "example_known.csv"],
    "audit": ["audit", *TRAINING_FILES],
}
SPECIAL_LABELS = ["<script>alert(1)</script>", "=A1", r"$\x{$", "a\"b'c", "样本", "образец"]
MEASURE_OVERFLOW_SCRIPT = """() => Math.max(...[...document.querySelectorAll("html, .scroll")]
    .map(element => element.scrollWidth - element.clientWidth))"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A temporary working directory, so that commands can use relative paths."""
    monkeypatch.chdir(tmp_path)


def make_report(*arguments):
    """Run the command with the output directory "out", and return its parsed report."""
    assert run_cli(*arguments, "--out", "out") == 0
    with open("out/report.html", encoding="utf-8") as file:
        return BeautifulSoup(file, "html.parser")


def get_text(element):
    """Return the text of ``element``, with each run of white space as one space."""
    return " ".join(element.get_text().split())


def get_section(report, heading):
    """Return the section of ``report`` whose heading starts with ``heading``."""
    return report.find("h2", string=re.compile(f"^{re.escape(heading)}")).parent


def get_rows(report, heading):
    """Return the cells of the table under ``heading``, as a list of rows."""
    rows = get_section(report, heading).select("tbody tr")
    return [[cell.get_text() for cell in row.select("td")] for row in rows]


def write_study(files, labels, n_swapped=0):
    """Write a matrix to each of the ``files``, with swapped neighbours in the second."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(len(labels), 12))
    for index, file in enumerate(files):
        table = latent @ rng.normal(size=(12, 60)) + rng.normal(size=(len(labels), 60))
        order = np.arange(len(labels))
        if index == 1:
            order[:n_swapped] ^= 1
        jofc.dissimilarity(pd.DataFrame(table[order], labels)).to_csv(file)


def replace_audit(monkeypatch, edit_result):
    """Make ``jofc.audit`` pass its result to ``edit_result``, which changes it in place."""
    original_audit = jofc.audit

    def run_edited_audit(*arguments, **options):
        """Return the edited result of the audit."""
        result = original_audit(*arguments, **options)
        edit_result(result)
        return result

    monkeypatch.setattr(jofc, "audit", run_edited_audit)


@pytest.mark.parametrize("name", COMMANDS)
def test_report_is_self_contained_recorded_and_reproducible(name, tmp_path, capsys):
    report = make_report(*COMMANDS[name])
    assert "report.html to out." in capsys.readouterr().out
    content = (tmp_path / "out/report.html").read_bytes()
    manifest_lines = (tmp_path / "out/.jofc-sha256").read_text().splitlines()
    assert f"{hashlib.sha256(content).hexdigest()}  report.html" in manifest_lines

    assert not report.select("script, iframe, object")
    assert not re.search(r"url\(|@import", report.style.string)
    for element in report.select("[src], [href]"):
        assert (element.get("src") or element["href"]).startswith(("data:", "#"))
    assert all(image["alt"] for image in report.select("img"))
    images = [base64.b64decode(image["src"].partition(",")[2]) for image in report.select("img")]
    assert all(path.read_bytes() in images for path in tmp_path.glob("out/*.png"))

    assert shlex.split(report.pre.get_text()) == ["jofc", *map(str, COMMANDS[name]), "--out", "out"]
    assert f"jofc {jofc.__version__}, Python {platform.python_version()}" in get_text(report)
    assert str(tmp_path) not in get_text(report)
    shutil.rmtree(tmp_path / "out")
    make_report(*COMMANDS[name])
    assert (tmp_path / "out/report.html").read_bytes() == content


def test_figure_is_rendered_once(monkeypatch):
    saved_figures = []
    original_savefig = Figure.savefig

    def record_savefig(figure, *arguments, **options):
        """Record ``figure``, and save it."""
        saved_figures.append(figure)
        original_savefig(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", record_savefig)
    make_report(*COMMANDS["embed"])
    assert len(saved_figures) == 1


def test_foreign_report_is_refused_before_reading(tmp_path, capsys):
    (tmp_path / "report.html").write_text("user data")
    assert run_cli("embed", "absent.csv", "--out", tmp_path, "--overwrite") == 1
    assert "report.html exists" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == "user data"


def test_overwrite_accepts_results_without_report():
    """Version 0.4 wrote checksums, but no report."""
    jofc.results.save("out", {"coordinates.csv": pd.DataFrame([1])}, [])
    assert make_report(*COMMANDS["embed"], "--overwrite").h1


def test_labels_and_file_names_stay_text(monkeypatch, capsys):
    files = ["<script>a.csv", "$\\x{$ 'b\".csv"]
    write_study(files, [*SPECIAL_LABELS, *(f"s{i}" for i in range(80))], n_swapped=6)
    flagged_scores = [(1, SPECIAL_LABELS, np.eye(6).tolist())]
    replace_audit(monkeypatch, lambda result: result.attrs.update(flagged_scores=flagged_scores))
    report = make_report("audit", *files)
    assert not report.select("script")
    assert {row[0] for row in get_rows(report, "Flagged")} == set(SPECIAL_LABELS)
    heatmap_section = get_section(report, "Scores among the flagged samples in $\\x{$ 'b\"")
    assert heatmap_section.img["alt"].endswith("$\\x{$ 'b\"")
    assert [entry.get_text() for entry in heatmap_section.select("dd")] == SPECIAL_LABELS
    assert shlex.split(report.pre.get_text())[2:4] == files
    assert_has_printed_warnings(report, capsys.readouterr().err)


def assert_has_printed_warnings(report, stderr):
    """Assert that ``report`` lists exactly the warnings in ``stderr``."""
    printed = set(re.findall("^jofc: warning: (.*)", stderr, re.MULTILINE))
    assert {item.get_text() for item in report.select("#warnings li")} == printed


def test_report_has_warnings_from_reading_and_fitting(capsys):
    D = jofc.read_dissimilarity(TRAINING_FILES[0])
    D.to_csv("<b>.csv")
    np.savetxt("unlabelled.txt", jofc.dissimilarity(np.random.default_rng(0).normal(size=(60, 5))))
    report = make_report("audit", "<b>.csv", "unlabelled.txt")
    assert_has_printed_warnings(report, capsys.readouterr().err)
    warnings_text = get_text(report.select_one("#warnings"))
    assert "<b>.csv and unlabelled.txt share no labels" in warnings_text
    assert "most swaps would be missed" in get_text(report.select_one(".answer"))


def test_report_lists_everything_that_was_left_out():
    table = pd.read_csv(DATA_DIRECTORY / "example_protein.csv", index_col=0)
    notes = pd.DataFrame("text", table.index, [f"note{i}" for i in range(60)])
    pd.concat([notes, table], axis="columns").to_csv("protein.csv")
    study_options = {"measure": "ranks", "id_pattern": r"S\d+"}
    with pytest.warns(UserWarning, match="Left out"):
        study = jofc.Study(["protein.csv"], **study_options)
    report = make_report("embed", "protein.csv", "--measure", "ranks", "--id-pattern", r"S\d+")
    assert [item.get_text() for item in report.select("#inputs li")] == study.summary
    assert [name.get_text() for name in report.select("#inputs bdi")] == list(notes.columns)
    assert get_text(report.select_one("#inputs summary")) == "Left out: 60 columns of protein.csv"


def test_audit_report_counts_verdicts_and_gives_power_by_file(monkeypatch):
    files = ["a.csv", "b.csv", "c.csv"]
    write_study(files, [f"s{i}" for i in range(80)], n_swapped=2)

    def set_verdicts(result):
        """Make 25 samples undecided and the other unflagged ones ok, and set the powers."""
        result.loc[result.index[2:], "verdict"] = ["cannot tell"] * 25 + ["ok"] * 53
        result.attrs.update(power=0.8, powers=[0.9, 0.8, 0.7])

    replace_audit(monkeypatch, set_verdicts)
    report = make_report("audit", *files)
    assert get_text(report.select_one(".answer strong")) == (
        "2 of the 80 samples are flagged as probably mislabelled; for 25 the audit cannot tell."
    )
    counts = [get_text(count) for count in report.select(".counts dt")]
    assert counts == ["2 flagged", "25 cannot tell", "53 ok"]
    assert [get_text(value) for value in report.select("#power dt")] == ["80%", "90%", "80%", "70%"]
    assert sorted(get_rows(report, "Flagged"))[0] == ["s0", "> 0.99", "swapped", "s1", "b"]
    undecided_text = get_text(get_section(report, "Samples for which"))
    assert "The first 20 of 25 rows. The rest are in audit.csv." in undecided_text


def test_match_report_power_equals_share_of_rejected_non_matches():
    data = jofc.experiments.gaussian(n=150, m=600, random_state=0)
    for name, tables in {"train": data.train, "new": data.unmatched}.items():
        for index, table in enumerate(tables):
            np.save(f"{name}{index}.npy", table)
    report = make_report("match", "train0.npy", "train1.npy", "--new", "new0.npy", "new1.npy")
    power = float(report.select("#power dt")[1].get_text().removesuffix("%")) / 100
    pairs = pd.read_csv("out/pairs.csv")
    assert power == pytest.approx(pairs.rejected.mean(), abs=0.06)
    assert get_text(report.select_one(".answer")).startswith(f"{pairs.rejected.sum()} of 600")
    assert [row[-1] for row in get_rows(report, "New pairs")] == ["rejected"] * 100


def test_match_report_shows_untested_pairs_and_both_labels():
    R = jofc.read_new_objects(NEW_FILES[1]).rename(index=str.upper)
    R.loc["NEW3"] = np.nan
    R.to_csv("new.csv")
    report = make_report("match", *TRAINING_FILES, "--new", NEW_FILES[0], "new.csv")
    assert "1 more could not be tested" in get_text(report.select_one(".answer"))
    expected_row = ["new3", "NEW3", "", "not tested: too many missing values"]
    assert get_rows(report, "New pairs")[2] == expected_row


def test_unpaired_match_report_accepts_unattainable_level():
    report = make_report(*COMMANDS["match"], "--unpaired", "--level", 0.001)
    assert "ranked for 8 new samples" in get_text(report.select_one(".answer"))
    assert "needs at least 999" in get_text(report.select_one("#power"))


def test_pair_report_agrees_with_results(capsys):
    report = make_report(*COMMANDS["pair"], "--fdr", 0.25)
    recovered, unpartnered = map(get_text, report.select("#power dt"))
    output = capsys.readouterr().out
    assert f"{recovered} were found" in output
    assert f"{unpartnered} of the other objects have no partner" in output
    accepted = pd.read_csv("out/partners.csv").query("accepted")
    reported_pairs = sorted(row[:2] for row in get_rows(report, "Accepted"))
    assert reported_pairs == sorted(accepted[["object", "partner"]].to_numpy().tolist())[:20]


def test_pair_report_without_known_pairs_ranks_guesses():
    D = jofc.read_dissimilarity(TRAINING_FILES[0]).to_numpy()
    np.save("a.npy", D)
    np.save("b.npy", D[:50, :50])
    report = make_report("pair", "a.npy", "b.npy")
    assert "No partner is accepted" in get_text(report.select_one(".answer"))
    rows = get_rows(report, "Ranked guesses")
    assert [row[2] for row in rows] == [str(rank) for rank in range(1, 21)]
    assert all(row[1].isdigit() for row in rows)


@pytest.mark.parametrize("method", ["jofc", "prm", "cca", "indscal", "distatis"])
def test_embed_distance_error_does_not_depend_on_row_order(method):
    D = jofc.read_dissimilarity(TRAINING_FILES[1])
    D.iloc[::-1, ::-1].to_csv("reversed.csv")
    errors = []
    for file in (TRAINING_FILES[1], "reversed.csv"):
        report = make_report("embed", TRAINING_FILES[0], file, "--method", method, "--overwrite")
        errors.append([get_text(value) for value in report.select("#power dt")[:2]])
    assert errors[0] == errors[1]


def test_embed_distance_error_equals_stress_with_missing_pairs():
    D = jofc.read_dissimilarity(TRAINING_FILES[0]).copy()
    D.iloc[0, 1] = D.iloc[1, 0] = np.nan
    D.to_csv("incomplete.csv")
    report = make_report("embed", "incomplete.csv")
    assert get_text(report.select_one("#power dt")) == f"{jofc.MDS().fit(D).stress_:.0%}"
    assert "0.0565% of the pairs are missing" in get_text(report.select_one("#inputs"))


def test_embed_distance_error_is_zero_for_planar_points():
    np.save("plane.npy", jofc.dissimilarity(np.random.default_rng(0).normal(size=(1200, 2))))
    report = make_report("embed", "plane.npy", "--method", "classical")
    assert "an error of 0%" in get_text(report.select_one(".answer"))
    assert "Estimated from 1,000 samples" in get_text(report.select_one("#power"))


@pytest.mark.skipif(not (find_chromium() or os.environ.get("CI")), reason="needs Chromium")
def test_report_with_long_names_fits_viewport_and_requests_nothing(tmp_path):
    files = [f"{letter * 90}.csv" for letter in "abc"]
    write_study(files, [f"{'patient_' * 8}{i}" for i in range(60)], n_swapped=4)
    make_report("audit", *files)
    report_uri = (tmp_path / "out/report.html").as_uri()
    requested_uris = []
    with launch_chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requested_uris.append(request.url))
        page.goto(report_uri)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        for media, width in [("screen", 1366), ("screen", 390), ("print", 672)]:
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(MEASURE_OVERFLOW_SCRIPT) == 0
    assert requested_uris == [report_uri]
