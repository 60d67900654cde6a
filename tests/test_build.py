"""The build and run commands, on synthetic books."""

import gc
import json
import re
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import jofc
from book import build, fingerprint, run
from book.chapters import iter_output_texts
from book.execute import execute_notebook
from book.fields import fill_fields
from book.pages import PROJECT_ROOT
from tests.small_book import make_book, make_chapter, make_code_cell, set_github_environment

RECOMPUTE_TEMPLATE = """
import jofc, pandas as pd
pd.DataFrame({{"method": ["a"], "auc": [0.9]}}).to_csv("record.csv")
def compute():
    {body}
options = {{"by": ["method"], "within": {{"auc": 0.01}}, "mode": "compare"}}
display(jofc.experiments.recompute(compute, "record.csv", **options)[1])
"""
DATA_UNAVAILABLE_SOURCE = RECOMPUTE_TEMPLATE.format(body="raise jofc.experiments.DataUnavailable")
RECORD_MISMATCH_SOURCE = RECOMPUTE_TEMPLATE.format(
    body="return pd.read_csv('record.csv').assign(auc=0.5)"
)
RECORDED_RESULTS_CHAPTER = make_chapter(
    make_code_cell("assert not require_data, 'no data'"),
    make_code_cell(DATA_UNAVAILABLE_SOURCE),
    parameters="require_data = False",
)
CLAIMS_TEMPLATE = "import jofc\njofc.experiments.claims({arguments})"
FAILED_CLAIM_SOURCE = CLAIMS_TEMPLATE.format(arguments="{'It is small.': n < 0}")
BROKEN_REFERENCE_PAGE = "# Page\n\n{ref}`nowhere`\n"


def read_output_text(path):
    """Return the concatenated text outputs of the executed notebook at ``path``."""
    return "".join(iter_output_texts(nbformat.read(path, as_version=4)))


def read_files(directory):
    """Return the contents of every file under ``directory``, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("notebook", "message"),
    [
        (make_chapter(make_code_cell("1 / 0")), "ZeroDivisionError"),
        (make_chapter(make_code_cell(FAILED_CLAIM_SOURCE)), "do not hold:\nIt is small"),
        (make_chapter(make_code_cell(RECORD_MISMATCH_SOURCE)), "its results differ"),
        (
            make_chapter(make_code_cell("raise SystemExit(0)"), make_code_cell("assert False")),
            "exited before its last",
        ),
        (make_chapter(small={"m": 1}), "unknown parameter m; the parameters are n"),
        (make_chapter(parameters=None), "needs one cell tagged 'parameters'"),
        (make_chapter(parameters="n = 1\nm = 2 * n"), "name = literal"),
        (make_chapter(make_code_cell("import os; os.getcwd()")), "machine path"),
        (
            make_chapter(make_code_cell("import warnings; warnings.warn('odd')", "remove-cell")),
            "wrote to stderr",
        ),
        (RECORDED_RESULTS_CHAPTER, "AssertionError: no data"),
        (make_chapter(make_code_cell(DATA_UNAVAILABLE_SOURCE)), "but --require-data is set"),
        (None, "cannot read the notebook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_build_fails_on_invalid_notebook(tmp_path, notebook, message):
    root = make_book(tmp_path / "checkout", invalid=notebook)
    with pytest.raises(SystemExit, match=f"notebooks/invalid.ipynb: .*{message}"):
        build.main(["--small", "--require-data", "--out", str(tmp_path)], root)
    assert not (tmp_path / "_build" / "html").exists()


def test_build_reports_recorded_results(tmp_path, capsys):
    root = make_book(tmp_path, brain=RECORDED_RESULTS_CHAPTER)
    build.main(["--no-site"], root)
    assert "Recorded results" in capsys.readouterr().out
    assert not list(root.rglob("*.sha256"))  # so the next build tries for the data again


def test_build_ignores_printed_text_that_resembles_notice(tmp_path, capsys):
    notebook = make_chapter(make_code_cell("print('Recorded results differ from the record')"))
    root = make_book(tmp_path, example=notebook)
    build.main(["--no-site", "--require-data"], root)
    assert "Recorded results" not in capsys.readouterr().out


def test_execute_notebook_leaks_no_joblib_resources(tmp_path, capfd):
    source = "from joblib import Parallel, delayed\nParallel(2)([delayed(abs)(-1)] * 2)"
    execute_notebook(make_chapter(make_code_cell(source)), {}, tmp_path)
    time.sleep(0.5)  # the warning would come from the resource tracker, which outlives the kernel
    assert "leaked" not in capfd.readouterr().err


def test_execute_notebook_in_worker_thread_leaks_no_event_loop(tmp_path, recwarn):
    for _ in range(2):  # the Jupyter libraries keep a reference to the most recent loop
        with ThreadPoolExecutor(1) as executor:
            executor.submit(execute_notebook, make_chapter(), {}, tmp_path).result()
    gc.collect()
    assert not [warning for warning in recwarn if warning.category is ResourceWarning]


def test_second_build_reruns_only_changed_chapters(tmp_path, capsys):
    reader = make_chapter(make_code_cell("open('../data/input.txt').close()"))
    root = make_book(tmp_path, reader=reader, other=make_chapter())
    (root / "data").mkdir()
    (root / "data/input.txt").write_text("first")

    def list_rerun_chapters(*options):
        """Build the book, and return the names of the chapters that were executed."""
        build.main(["--no-site", *options], root)
        lines = capsys.readouterr().out.splitlines()
        return {line.split()[0] for line in lines if line.endswith(" s")}

    assert list_rerun_chapters() == {"reader", "other"}
    assert list_rerun_chapters() == set()
    (root / "data/input.txt").write_text("second")
    assert list_rerun_chapters() == {"reader"}
    nbformat.write(make_chapter("New text."), root / "notebooks/other.ipynb")
    assert list_rerun_chapters() == {"other"}
    assert list_rerun_chapters("--all") == {"reader", "other"}


def test_fingerprint_depends_on_library_code_and_packages(tmp_path, monkeypatch):
    path = make_book(tmp_path, example=make_chapter()) / "notebooks/example.ipynb"
    library_path = tmp_path / "library/__init__.py"
    library_path.parent.mkdir()
    monkeypatch.setattr(jofc, "__file__", str(library_path))
    fingerprints = set()
    for code, packages in [("a", "numpy==1"), ("b", "numpy==1"), ("b", "numpy==2")]:
        library_path.write_text(code)
        monkeypatch.setattr(fingerprint, "_describe_packages", packages.strip)
        fingerprints.add(fingerprint.compute_fingerprint(path))
    assert len(fingerprints) == 3


def test_build_rejects_small_without_out(tmp_path, capsys):
    root = make_book(tmp_path)
    with pytest.raises(SystemExit):
        build.main(["--small"], root)
    assert "--small needs --out" in capsys.readouterr().err


def test_kernel_uses_current_interpreter_despite_registered_kernel(tmp_path, monkeypatch):
    kernel_directory = tmp_path / "jupyter" / "kernels" / "python3"
    kernel_directory.mkdir(parents=True)
    failing_kernel_spec = {"argv": ["false"], "language": "python"}
    (kernel_directory / "kernel.json").write_text(json.dumps(failing_kernel_spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    cell = make_code_cell(f"import sys; assert sys.prefix == {sys.prefix!r}; print(n)")
    root = make_book(tmp_path, example=make_chapter(cell, small={"n": 3}))
    build.main(["--small", "--no-site"], root)
    assert read_output_text(tmp_path / "_build/runs/small/example.ipynb") == "3\n"


def test_build_publishes_full_size_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    prose_source = "from IPython.display import Markdown\nMarkdown(f'A third is {n / 3:.2f}.')"
    plot_source = "import matplotlib.pyplot as plt; plt.plot([0, 1]);"
    claims_source = CLAIMS_TEMPLATE.format(
        arguments="{'So.': True}, {'third': n / 3, 'old': 2}, recorded=['old']"
    )
    notebook = make_chapter(
        make_code_cell("assert require_data; open('../book/index.md').close()"),
        make_code_cell(prose_source, "prose"),
        "See [the paper (2016)](#References 'adali2016').",
        make_code_cell(plot_source, mystnb={"image": {"alt": "Up"}}),
        make_code_cell("Markdown(f'**Figure.** A line of {n}.')", "caption"),
        make_code_cell("print('folded')", "solution"),
        make_code_cell(claims_source, "claims"),
        parameters="n = 100\nrequire_data = False",
        small={"n": 3},
    )
    prose_page = "# Other\n\nIt was {{example.third:.1f}} and {{example.old:g}}.\n"
    root = make_book(tmp_path, example=notebook, other=prose_page)
    build.main(["--require-data"], root)

    site_directory = tmp_path / "_build" / "html"
    chapter_html = (site_directory / "notebooks/example.html").read_text("utf-8")
    for expected in (
        "<p>A third is 33.33.",
        "A line of 100.",
        'alt="Up"',
        "Fig. 1",
        "Adali and Priebe",
        "Show the solution",
    ):
        assert expected in chapter_html
    assert "IPython" not in chapter_html
    assert "claims" not in chapter_html
    assert "33.3 and 2 (recorded)." in (site_directory / "book/other.html").read_text("utf-8")
    download = (site_directory / "_sources/notebooks/example.ipynb").read_text("utf-8")
    for unexpected in ('"papermill"', str(tmp_path), "require_data = True"):
        assert unexpected not in download


def test_build_fails_on_unreported_number(tmp_path):
    root = make_book(tmp_path, page="# Page\n\n{{absent.number:g}}\n")
    with pytest.raises(SystemExit, match="does not report it"):
        build.main([], root)


def test_fill_fields_takes_repository_url_only_from_github_environment(monkeypatch):
    monkeypatch.delenv("GITHUB_SHA", raising=False)
    assert "http" not in fill_fields("{{clone}} {{bibtex}}", {})
    set_github_environment(monkeypatch, "https://example.org", "a/b", "1234567890")
    assert "git clone https://example.org/a/b" in fill_fields("{{clone}}", {})
    assert "commit 1234567},\n  url = {https://example.org/a/b}" in fill_fields("{{bibtex}}", {})


def test_execute_notebook_accepts_default_containing_equals_sign(tmp_path, caplog):
    notebook = make_chapter(make_code_cell("print(layout)"), parameters='layout = "a.csv=pairs"')
    executed = execute_notebook(notebook, {"layout": "b=c"}, tmp_path)
    assert "b=c" in "".join(iter_output_texts(executed))
    assert [record for record in caplog.records if record.levelname == "WARNING"] == []


def test_build_fails_on_sphinx_warning(tmp_path):
    root = make_book(tmp_path, page=BROKEN_REFERENCE_PAGE)
    with pytest.raises(SystemExit, match="nowhere"):
        build.main([], root)


def test_preview_checks_only_named_pages(tmp_path):
    root = make_book(
        tmp_path / "checkout",
        valid=make_chapter(
            make_code_cell("print(n + 23456)"), "See [this](raises.ipynb#Is-it-so?)."
        ),
        raises=make_chapter(make_code_cell("1 / 0"), "## Is it so?"),
        absent=None,
        warns=BROKEN_REFERENCE_PAGE,
    )
    page_path = tmp_path / "_build/html/notebooks/valid.html"
    expected_output = str(100 + 23456)
    build.main(["--only", "valid", "--out", str(tmp_path)], root)
    assert expected_output in page_path.read_text("utf-8")
    with pytest.raises(SystemExit, match="nowhere"):
        build.main(["--only", "warns", "--out", str(tmp_path)], root)
    assert expected_output in page_path.read_text("utf-8")
    assert not (root / "_build").exists()


@pytest.fixture
def template_path(tmp_path, monkeypatch):
    """The path of a notebook that reads two files, from a working directory outside its book."""
    notebook = make_chapter(
        make_code_cell("print(open(first).read(), open(second).read(), repr(name), repr(d), flag)"),
        parameters="first = '../a.txt'\nsecond = '../a.txt'\nname = 'x'\nd = 'auto'\nflag = True",
    )
    root = make_book(tmp_path / "checkout", template=notebook)
    (root / "a.txt").write_text("example")
    working_directory = tmp_path / "user"
    working_directory.mkdir()
    (working_directory / "user.txt").write_text("user")
    (working_directory / "old.ipynb").write_text("existing content")
    monkeypatch.chdir(working_directory)
    return "../checkout/notebooks/template.ipynb"


def test_run_resolves_user_paths_and_default_paths(template_path):
    arguments = "old.ipynb --force -p first user.txt -p name 2024 -p d 3"
    run.main([template_path, *arguments.split()])
    assert read_output_text("old.ipynb") == "user example '2024' 3 True\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("old.ipynb", "old.ipynb exists"),
        ("user.txt --force", "must end in .ipynb"),
        ("../checkout/notebooks/template.ipynb --force", "must not be the notebook itself"),
        ("new.ipynb -p frist user.txt", "unknown parameter frist; the parameters are first, "),
        ("new.ipynb -p flag false", "parameter flag: expected a value like True"),
        ("old.ipynb --force -p first absent.txt", "FileNotFoundError.*absent.txt'$"),
    ],
)
def test_run_rejects_invalid_arguments_without_changing_files(
    template_path, tmp_path, arguments, message
):
    files_before = read_files(tmp_path)
    with pytest.raises(SystemExit, match=message):
        run.main([template_path, *arguments.split()])
    assert read_files(tmp_path) == files_before


def test_bibtex_entry_has_current_version_and_year():
    entry = fill_fields("{{bibtex}}", {})
    assert f"Version {jofc.__version__}" in entry
    assert re.search(r"year = \{20\d\d\}", entry)


def test_pinned_versions_satisfy_pyproject():
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    lines = (PROJECT_ROOT / "requirements.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    pinned_versions = {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in pins
        if not pin.marker or pin.marker.evaluate()
    }
    for dependency in project["dependencies"] + extras["book"] + extras["dev"] + extras["dask"]:
        requirement = Requirement(dependency)
        version = pinned_versions.get(canonicalize_name(requirement.name))
        message = f"{dependency}: run `make requirements`"
        assert version, message
        assert version in requirement.specifier, message
