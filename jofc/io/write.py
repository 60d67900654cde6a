"""Atomic writing of result files, which never destroys an input or a user's own file."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from jofc.inputs.options import OptionError

StrPath = str | os.PathLike[str]

_MANIFEST_FILENAME = ".jofc-sha256"  # the checksums of the results, in the format of sha256sum
_LOCK_DIRECTORY_NAME = ".jofc-is-writing"
_RUN_FLOAT_FORMAT = "%.6g"
_FORMULA_START_PATTERN = re.compile(r"[\t\r\n]|\s*[-=+@]")
_NEGATIVE_NUMBER_PATTERN = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.A)


def check_destination(
    output_directory: Path,
    filenames: Iterable[str],
    inputs: Sequence[StrPath],
    overwrite: bool,
    one_run: bool,
) -> list[Path]:
    """Raise ``ValueError`` if `write_results` would refuse these arguments. Nothing is created.

    Returns the files that it would replace or remove.
    """
    _check_writable(output_directory)
    paths_to_remove = []
    for filename in filenames:
        path = output_directory / filename
        if filename in ("", "..") or Path(filename).name != filename:
            raise ValueError(f"{filename!r} is not a plain file name.")
        if _is_input(path, inputs):
            raise ValueError(
                f"{path} is an input, which is never replaced. Choose another output directory."
            )
        if path.is_dir():
            raise ValueError(f"{path} is a directory. Choose another output directory.")
        if os.path.lexists(path):
            paths_to_remove.append(path)
    if one_run:
        earlier_results = _list_unmodified_results(output_directory)
        for path in paths_to_remove:
            if path not in earlier_results:
                raise ValueError(
                    f"{path} exists, and may hold your own work: {_MANIFEST_FILENAME} has no "
                    "matching checksum. Move the file, or choose another output directory."
                )
        paths_to_remove += [
            path
            for path in earlier_results
            if path not in paths_to_remove and not _is_input(path, inputs)
        ]
    if paths_to_remove and not overwrite:
        raise OptionError(
            f"{paths_to_remove[0]} exists. "
            "Choose another output directory, or replace earlier results with ",
            "overwrite=True",
            ".",
        )
    return paths_to_remove


def write_results(
    folder: StrPath,
    results: Mapping[str, Any],
    *,
    overwrite: bool = False,
    inputs: Iterable[StrPath] = (),
    one_run: bool = False,
) -> list[Path]:
    """Save tables as CSV and figures as images. No file appears until all have been written.

    Parameters
    ----------
    folder : str or path
        The output directory, which is created if necessary.
    results : mapping
        File name to DataFrame, to anything with ``savefig``, or to bytes, which are written
        unchanged. Tables are written with their index, as UTF-8 with the byte-order mark that Excel
        needs. Text that a spreadsheet would run as a formula gets a leading apostrophe.
    overwrite : bool, default False
        Replace files that exist.
    inputs : iterable of str or path
        Files that must not be replaced even so, under whatever name or link.
    one_run : bool, default False
        Write as the command does: with six significant digits, and with checksums in the hidden
        file ``.jofc-sha256``. ``overwrite`` then replaces only files that such a run wrote and
        nobody has changed since, and also removes any others of that kind.

    Returns
    -------
    list of Path
        The files written.

    Examples
    --------
    >>> import tempfile
    >>> table = pd.DataFrame({"x": [-1.5]}, index=["=A1"])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     [path] = jofc.write_results(directory, {"points.csv": table})
    ...     path.read_text(encoding="utf-8-sig").split()
    [',x', "'=A1,-1.5"]
    """
    output_directory = Path(folder)
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    check_destination(output_directory, results, inputs, overwrite, one_run)
    _check_result_types(results)
    float_format = _RUN_FLOAT_FORMAT if one_run else None
    # Rendering is slow, so it is done elsewhere: a process killed meanwhile leaves nothing here.
    with tempfile.TemporaryDirectory() as render_directory:
        for filename, result in results.items():
            _write_result(result, Path(render_directory, filename), float_format)
        with _lock_directory(output_directory) as staging_directory:
            # A rename is atomic only within one file system.
            staged_paths = [staging_directory / filename for filename in results]
            for path in staged_paths:
                shutil.copyfile(Path(render_directory, path.name), path)
            # The directory may have changed since the first check. All the old files are removed
            # before any new one appears, so that even a crash leaves no mixture of two runs.
            for path in check_destination(output_directory, results, inputs, overwrite, one_run):
                path.unlink()
            if one_run:
                _write_manifest(output_directory, staging_directory, staged_paths)
            return [path.replace(output_directory / path.name) for path in staged_paths]


def _check_writable(directory: Path) -> None:
    """Raise ``ValueError`` unless ``directory`` or its nearest existing ancestor is writable."""
    candidates = (directory, *directory.absolute().parents)
    existing_path = next(path for path in candidates if os.path.lexists(path))
    if not (os.path.isdir(existing_path) and os.access(existing_path, os.W_OK | os.X_OK)):
        raise ValueError(
            f"Cannot write to {directory}: {existing_path} is not a writable directory."
        )


def _is_input(path: Path, inputs: Sequence[StrPath]) -> bool:
    """Return whether ``path`` is one of the ``inputs``, under any name or link."""
    return path.exists() and any(
        os.path.exists(input_path) and path.samefile(input_path) for input_path in inputs
    )


def _check_result_types(results: Mapping[str, Any]) -> None:
    """Raise ``ValueError`` unless each result is a DataFrame, bytes, or a figure with a suffix."""
    for filename, result in results.items():
        is_figure = hasattr(result, "savefig")
        if not (is_figure or isinstance(result, pd.DataFrame | bytes)):
            raise ValueError(
                f"{filename} is a {type(result).__name__}, not a DataFrame, a figure or bytes."
            )
        if is_figure and not Path(filename).suffix:
            raise ValueError(f"{filename} needs an extension, such as .png, to give its format.")


def _write_result(result: Any, path: Path, float_format: str | None) -> None:
    """Write a DataFrame to ``path`` as CSV, bytes unchanged, or a figure as an image."""
    if isinstance(result, pd.DataFrame):
        # With CRLF line endings, a cell that contains either character is quoted.
        _escape_table(result).to_csv(
            path, float_format=float_format, encoding="utf-8-sig", lineterminator="\r\n"
        )
    elif isinstance(result, bytes):
        path.write_bytes(result)
    else:
        result.savefig(path)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[Path]:
    """Lock ``directory``, or raise ``ValueError``. Yield the lock, which is an empty directory."""
    directory.mkdir(parents=True, exist_ok=True)
    lock_path = directory / _LOCK_DIRECTORY_NAME
    try:
        lock_path.mkdir()  # atomic, so it succeeds for only one writer
    except FileExistsError:
        raise ValueError(
            f"Another run is writing to {directory}. If none is, remove {lock_path}."
        ) from None
    try:
        yield lock_path
    finally:
        shutil.rmtree(lock_path)


def _write_manifest(
    output_directory: Path, staging_directory: Path, staged_paths: list[Path]
) -> None:
    """Replace the manifest with one of the remaining earlier results and the ``staged_paths``."""
    paths = _list_unmodified_results(output_directory) + staged_paths
    text = "".join(f"{_compute_manifest_line(path)}\n" for path in paths)
    staged_manifest = staging_directory / _MANIFEST_FILENAME
    staged_manifest.write_text(text, "utf-8")
    staged_manifest.replace(output_directory / _MANIFEST_FILENAME)


def _compute_manifest_line(path: Path) -> str:
    """Return the file's SHA-256 checksum and its name, as sha256sum prints them."""
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}"


def _list_unmodified_results(directory: Path) -> list[Path]:
    """Return the files in ``directory`` whose checksums match its manifest."""
    manifest_path = directory / _MANIFEST_FILENAME
    if not manifest_path.is_file():
        return []
    lines = manifest_path.read_text("utf-8", "replace").splitlines()
    filenames = (Path(line.partition("  ")[2]).name for line in lines)
    paths = (directory / filename for filename in filenames)
    return [path for path in paths if path.is_file() and _compute_manifest_line(path) in lines]


def _escape_formula(cell: Any) -> Any:
    """Return ``cell``, with a leading apostrophe if a spreadsheet would run it as a formula."""
    starts_like_formula = isinstance(cell, str) and _FORMULA_START_PATTERN.match(cell)
    if starts_like_formula and not _NEGATIVE_NUMBER_PATTERN.fullmatch(cell):
        return f"'{cell}"
    return cell


def _escape_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of ``table`` with formulas escaped in its cells, labels and axis names."""
    table = table.rename(index=_escape_formula, columns=_escape_formula)
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind in "OU":
            table.isetitem(index, table.iloc[:, index].astype(object).map(_escape_formula))
    index_names = [_escape_formula(name) for name in table.index.names]
    column_names = [_escape_formula(name) for name in table.columns.names]
    return table.rename_axis(index=index_names, columns=column_names)
