"""Run notebooks as chapters, and validate their outputs for publication."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# Builds the font cache now, or the first notebook on a new machine would report it on stderr.
import matplotlib.font_manager  # noqa: F401
import nbformat
from joblib import Parallel, delayed
from nbformat import NotebookNode

from book.execute import (
    BookError,
    execute_notebook,
    get_tags,
    iter_outputs,
    parse_default_parameters,
    read_notebook,
)
from book.fingerprint import compute_fingerprint

RECORDED_RESULTS_STATUS = "Recorded results: its data is unavailable, so it was not recomputed"
UNCHANGED_STATUS = "Unchanged since its last run"
MAX_QUOTED_PATH_LENGTH = 200  # characters of a machine path in an error message


class ChapterReport(NamedTuple):
    """What a chapter's calls of ``claims`` and ``recompute`` report in their output metadata."""

    failed_claims: list[str]
    numbers: dict[str, Any]  # the values that prose pages may quote, by name
    recorded_names: list[str]  # the keys of `numbers` whose values are recorded, not computed
    uses_recorded_results: bool
    differs_from_record: bool


def iter_output_texts(notebook: NotebookNode) -> Iterator[str]:
    """Yield the text of every stream and rich output of ``notebook``, except raster images."""
    for output in iter_outputs(notebook):
        yield output.get("text", "")
        for mime_type, content in output.get("data", {}).items():
            if not mime_type.endswith(("png", "jpeg")):
                yield str(content)


def extract_report(notebook: NotebookNode) -> ChapterReport:
    """Return the report in the metadata of an executed notebook's Markdown outputs."""
    metadata: dict[str, Any] = {}
    for output in iter_outputs(notebook):
        metadata |= output.get("metadata", {}).get("text/markdown", {})
    return ChapterReport(
        failed_claims=metadata.get("failed", []),
        numbers=metadata.get("numbers", {}),
        recorded_names=metadata.get("recorded", []),
        uses_recorded_results=metadata.get("from_record", False),
        differs_from_record=metadata.get("differs", False),
    )


def check_claims(report: ChapterReport) -> None:
    """Raise ``BookError`` if a claim failed or the results differ from the recorded ones."""
    if report.failed_claims:
        raise BookError("these claims do not hold:\n" + "\n".join(report.failed_claims))
    if report.differs_from_record:
        raise BookError("its results differ from the record")


def compile_machine_path_pattern(root: Path) -> re.Pattern[str]:
    """Return a pattern for absolute paths specific to this machine, such as those in ``root``."""
    directories: list[str | Path] = [
        root,
        Path.home(),
        sys.prefix,
        sys.base_prefix,
        tempfile.gettempdir(),
        os.environ.get("JOFC_DATA") or root,
    ]
    prefixes = [os.path.abspath(directory) for directory in directories]
    alternatives = "|".join(re.escape(prefix) for prefix in prefixes if prefix != "/")
    return re.compile(rf"(?<![\w+.])(?:{alternatives})\b\S*")


def check_outputs(notebook: NotebookNode, root: Path) -> None:
    """Raise ``BookError`` if a cell wrote to stderr or an output contains a machine path."""
    # Sphinx rejects stderr too, but only in visible cells, and after every notebook has run.
    for output in iter_outputs(notebook):
        if output.get("name") == "stderr":
            raise BookError(f"wrote to stderr:\n{output.text}")
    output_text = "\n".join(iter_output_texts(notebook))
    match = compile_machine_path_pattern(root).search(output_text)
    if match:
        raise BookError(f"an output contains the machine path {match[0][:MAX_QUOTED_PATH_LENGTH]}")


def run_chapter(
    notebook_path: Path, output_path: Path, *, small: bool, require_data: bool
) -> ChapterReport:
    """Execute and validate a notebook, write it to ``output_path``, and return its report."""
    output_path.unlink(missing_ok=True)
    notebook = read_notebook(notebook_path)
    parameters = dict(notebook.metadata.get("jofc", {}).get("small", {})) if small else {}
    is_full_size = not parameters
    if require_data and "require_data" in parse_default_parameters(notebook):
        parameters["require_data"] = True
    executed = execute_notebook(notebook, parameters, notebook_path.parent)

    check_outputs(executed, root=notebook_path.parent.parent)
    report = extract_report(executed)
    if is_full_size:
        check_claims(report)
    if report.uses_recorded_results and require_data:
        raise BookError("used recorded results, but --require-data is set")

    # The downloadable chapter must run with its default parameters.
    executed.cells = [
        cell for cell in executed.cells if "injected-parameters" not in get_tags(cell)
    ]
    output_path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(executed, output_path)
    return report


def run_chapters(
    notebook_paths: Sequence[Path],
    runs_directory: Path,
    *,
    small: bool = False,
    require_data: bool = False,
    reuse_runs: bool = False,
) -> dict[str, str]:
    """Run the notebooks into ``runs_directory``, and return the error messages by chapter name.

    With ``reuse_runs``, a chapter is skipped if nothing that it depends on has changed.
    """
    failures = {}

    def update_chapter(path: Path) -> str:
        """Run one chapter unless its last run can be reused, and return its status."""
        output_path = runs_directory / path.name
        fingerprint_path = output_path.with_suffix(".sha256")
        fingerprint = compute_fingerprint(path)
        has_last_run = output_path.exists() and fingerprint_path.exists()
        if reuse_runs and has_last_run and fingerprint_path.read_text() == fingerprint:
            return UNCHANGED_STATUS
        fingerprint_path.unlink(missing_ok=True)
        report = run_chapter(path, output_path, small=small, require_data=require_data)
        if report.uses_recorded_results:  # never reused, as the data may be there next time
            return RECORDED_RESULTS_STATUS
        fingerprint_path.write_text(fingerprint)
        return ""

    def run_and_time_chapter(path: Path) -> str:
        """Run one chapter, add any error to ``failures``, and return its progress line."""
        start_time = time.perf_counter()
        try:
            status = update_chapter(path)
        except BookError as error:
            failures[path.stem] = str(error)
            status = "FAILED"
        elapsed_seconds = time.perf_counter() - start_time
        return f"{path.stem:<20}{elapsed_seconds:7.1f} s  {status}".rstrip()

    # One chapter per core, since much of a chapter's run is single-threaded.
    parallel = Parallel(n_jobs=-1, prefer="threads", return_as="generator_unordered")
    for progress_line in parallel(delayed(run_and_time_chapter)(path) for path in notebook_paths):
        print(progress_line, flush=True)
    return failures
