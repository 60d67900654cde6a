"""Books for tests: the real one at small size, and synthetic ones with the real configuration."""

import functools
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import nbformat
import pytest
import yaml

from book.chapters import run_chapters
from book.pages import PROJECT_ROOT, get_notebook_paths, read_table_of_contents

BOOK_PAGES = read_table_of_contents(PROJECT_ROOT)
CHAPTER_PATHS = get_notebook_paths(PROJECT_ROOT, BOOK_PAGES)
# MyST's roles, directives, equation labels and definition lists, which Jupyter does not render.
MYST_MARKUP_PATTERN = re.compile(r"\{[\w:]+\}`|^(:::|```\{|: )|\$\$ *\(", re.MULTILINE)
URL_PATH_PATTERNS = {"doi.org": r"/10\.\d{4,9}/\S+[^.,;]", "arxiv.org": r"/abs/\d{4}\.\d{4,5}"}
# The tests that share `run_small_chapters`, which must run in one worker process.
SMALL_BOOK_GROUP = pytest.mark.xdist_group("small book")


class SmallRuns(NamedTuple):
    """The result of running every chapter at small size."""

    directory: Path  # holds the executed notebooks
    failures: dict[str, str]  # error messages, by chapter name


def iter_markdown(notebook):
    """Yield the text of every Markdown cell and Markdown output of ``notebook``."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            yield cell.source
        for output in cell.get("outputs", []):
            yield output.get("data", {}).get("text/markdown", "")


def is_well_formed_url(url):
    """Return whether ``url`` is a valid HTTPS URL, with a valid ID if it is to a DOI or arXiv."""
    match = re.fullmatch(r"https://([a-z0-9.-]+\.[a-z]{2,})(/\S*)?", url)
    if not match:
        return False
    host, path = match.groups(default="")
    return bool(re.fullmatch(URL_PATH_PATTERNS.get(host, ".*"), path))


@functools.cache
def run_small_chapters(session_directory):
    """Run every chapter at small size, once per test session, and return the ``SmallRuns``."""
    runs_directory = session_directory / "small-runs"
    print("\nNotebooks at small size:")
    # At these sizes, starting joblib's workers takes longer than the replicates.
    with mock.patch.dict(os.environ, LOKY_MAX_CPU_COUNT="1"):
        failures = run_chapters(CHAPTER_PATHS, runs_directory, small=True)
    return SmallRuns(runs_directory, failures)


def set_github_environment(monkeypatch, server_url, repository, commit):
    """Set the environment variables by which GitHub Actions identifies the revision."""
    monkeypatch.setenv("GITHUB_SERVER_URL", server_url)
    monkeypatch.setenv("GITHUB_REPOSITORY", repository)
    monkeypatch.setenv("GITHUB_SHA", commit)


def make_code_cell(source, *tags, **metadata):
    """Return a code cell with the given tags and other metadata."""
    return nbformat.v4.new_code_cell(source, metadata={"tags": list(tags), **metadata})


def make_chapter(*cells, parameters="n = 100", small=None):
    """Return a notebook with a title, a parameters cell and ``cells``, where a string is Markdown.

    ``parameters`` is the source of the parameters cell, or None to omit that cell. ``small`` holds
    the parameter values for a run at small size.
    """
    notebook = nbformat.v4.new_notebook(metadata={"jofc": {"small": small or {}}})
    notebook.cells.append(nbformat.v4.new_markdown_cell("# A chapter"))
    if parameters:
        notebook.cells.append(make_code_cell(parameters, "parameters"))
    for cell in cells:
        is_markdown = isinstance(cell, str)
        notebook.cells.append(nbformat.v4.new_markdown_cell(cell) if is_markdown else cell)
    return notebook


def make_book(root, **pages):
    """Write a book to ``root``, and return ``root``.

    Each page is a notebook, a Markdown string, or None for a notebook that is in the table of
    contents but has no file.
    """
    for name in ("_static", "_templates"):
        shutil.copytree(PROJECT_ROOT / "book" / name, root / "book" / name)
    for name in ("_config.yml", "book/references.bib", "book/bibliography.md"):
        shutil.copy(PROJECT_ROOT / name, root / name)
    (root / "notebooks").mkdir()
    (root / "book" / "index.md").write_text("# Start\n")
    toc_entries = [{"file": "book/bibliography"}]
    for name, content in pages.items():
        if isinstance(content, str):
            toc_entries.append({"file": f"book/{name}"})
            (root / f"book/{name}.md").write_text(content)
        else:
            toc_entries.append({"file": f"notebooks/{name}"})
            if content is not None:
                nbformat.write(content, root / f"notebooks/{name}.ipynb")
    parts = [{"caption": "Part", "chapters": toc_entries}]
    toc = {"format": "jb-book", "root": "book/index", "parts": parts}
    (root / "_toc.yml").write_text(yaml.safe_dump(toc))
    return root
