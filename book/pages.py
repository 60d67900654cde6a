"""Build the site from the prose pages and the executed notebooks."""

import re
import shutil
import subprocess
import sys
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path

import nbformat
import yaml
from nbformat import NotebookNode

from book.chapters import extract_report
from book.execute import BookError, read_notebook, strip_ansi_codes
from book.fields import fill_fields, get_binder_options
from book.markup import convert_notebook
from book.search import build_search_index

PROJECT_ROOT = Path(__file__).resolve().parent.parent


def read_table_of_contents(root: Path) -> list[str]:
    """Return the pages in reading order, such as 'book/index' and 'notebooks/smacof'."""
    toc = yaml.safe_load((root / "_toc.yml").read_text(encoding="utf-8"))
    chapter_pages = [chapter["file"] for part in toc["parts"] for chapter in part["chapters"]]
    return [toc["root"], *chapter_pages]


def get_notebook_paths(root: Path, pages: Sequence[str]) -> list[Path]:
    """Return the paths in ``root`` of those ``pages`` that are notebooks."""
    return [root / f"{page}.ipynb" for page in pages if page.startswith("notebooks/")]


def build_site(
    root: Path, runs_directory: Path, output_directory: Path, preview_pages: Sequence[str] = ()
) -> Path:
    """Build the site from scratch in ``output_directory/_build/html``, and return that path.

    ``runs_directory`` holds the executed notebooks. Any Sphinx warning raises ``BookError``. With
    ``preview_pages``, only warnings on those pages do, and other missing pages get a placeholder.
    """
    build_directory = output_directory / "_build"
    for name in ("src", "html", ".doctrees", "jupyter_execute"):
        shutil.rmtree(build_directory / name, ignore_errors=True)
    staging_directory = build_directory / "src"
    site_directory = build_directory / "html"
    pages = read_table_of_contents(root)
    run_paths = [runs_directory / path.name for path in get_notebook_paths(root, pages)]
    executed_paths = [path for path in run_paths if path.exists()]

    _stage_sources(root, executed_paths, staging_directory, is_preview=bool(preview_pages))
    for page in pages:
        if any(staging_directory.glob(f"{page}.*")):
            continue
        if not preview_pages or page in preview_pages:
            raise BookError(f"{page} is in _toc.yml, but there is no such page")
        placeholder = _create_placeholder(root / f"{page}.ipynb")
        nbformat.write(placeholder, staging_directory / f"{page}.ipynb")

    _run_jupyter_book(staging_directory, output_directory, preview_pages)
    # Offer the executed notebooks for download, not their MyST conversions.
    for path in executed_paths:
        shutil.copy(path, site_directory / "_sources" / "notebooks")
    build_search_index(site_directory, pages)
    return site_directory


def _stage_sources(
    root: Path, executed_paths: Sequence[Path], staging_directory: Path, is_preview: bool
) -> None:
    """Write the configuration, converted notebooks and filled pages to ``staging_directory``.

    Sphinx builds from this copy because in ``root`` it would also scan .venv.
    """
    ignored_files = shutil.ignore_patterns("_*", "*.py")
    shutil.copytree(root / "book", staging_directory / "book", ignore=ignored_files)
    for name in ("_static", "_templates"):
        shutil.copytree(root / "book" / name, staging_directory / name)
    shutil.copy(root / "_toc.yml", staging_directory)
    config = yaml.safe_load((root / "_config.yml").read_text("utf-8"))
    config["sphinx"]["config"]["html_theme_options"] |= get_binder_options()
    (staging_directory / "_config.yml").write_text(yaml.safe_dump(config), "utf-8")

    (staging_directory / "notebooks").mkdir()
    reports = {}
    for path in executed_paths:
        notebook = read_notebook(path)
        reports[path.stem] = extract_report(notebook)
        converted = convert_notebook(notebook, path.stem)
        nbformat.write(converted, staging_directory / "notebooks" / path.name)
        _export_figures(notebook, staging_directory / "_static")

    for path in (staging_directory / "book").glob("*.md"):
        text = fill_fields(path.read_text("utf-8"), reports, is_preview)
        text = text.replace("(_static/", "(../_static/")  # staged beside book/, not inside it
        path.write_text(text, "utf-8")


def _export_figures(notebook: NotebookNode, static_directory: Path) -> None:
    """Write the PNG output of each cell that has a file name in its ``jofc.picture`` metadata.

    This replaces the committed copy of a figure that the start page shows.
    """
    for cell in notebook.cells:
        filename = cell.metadata.get("jofc", {}).get("picture")
        if filename:
            png_bytes = b64decode(cell.outputs[0].data["image/png"])
            (static_directory / filename).write_bytes(png_bytes)


def _create_placeholder(notebook_path: Path) -> NotebookNode:
    """Return a notebook with only the chapter's headings, so that links to them resolve."""
    cells = read_notebook(notebook_path).cells if notebook_path.exists() else []
    markdown = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    headings = re.findall(r"^##+ .*", markdown, re.MULTILINE)
    text = "\n\n".join([f"# {notebook_path.stem}", "Not in this preview.", *headings])
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text)])


def _run_jupyter_book(
    staging_directory: Path, output_directory: Path, preview_pages: Sequence[str]
) -> None:
    """Run Jupyter Book, and raise ``BookError`` on a warning (in a preview, on its pages only)."""
    # A subprocess, because Sphinx keeps global state from one build to the next.
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build"]
    strict_options = [] if preview_pages else ["-W", "--keep-going"]
    process = subprocess.run(
        [*command, staging_directory, "--path-output", output_directory, "-nq", *strict_options],
        capture_output=True,
        text=True,
        cwd=PROJECT_ROOT,
    )
    warnings = strip_ansi_codes(process.stderr).replace(f"{staging_directory}/", "").strip()
    fatal_substrings = [f"{page}." for page in preview_pages]
    if any(page.startswith("book/reference") for page in preview_pages):
        # These warnings name the library's objects, not the page.
        fatal_substrings += ["docstring of", "autodoc"]
    if process.returncode or any(substring in warnings for substring in fatal_substrings):
        raise BookError(f"the site did not build cleanly:\n{warnings or process.stdout}")
    if warnings:
        print(f"Warnings on other pages:\n{warnings}")
