"""Decide whether a chapter's last run is still current, by a hash of all that it depends on."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import jofc
from book.execute import read_notebook

RUNNER_FILENAMES = ("chapters.py", "execute.py", "kernel.py")  # which run and check a chapter


def compute_fingerprint(notebook_path: Path) -> str:
    """Return a hash of a notebook, its input files, the library's code and the packages.

    Downloaded data is covered by the library's code, which holds its checksums.
    """
    library_paths = Path(jofc.__file__).parent.rglob("*.py")
    runner_paths = (Path(__file__).with_name(name) for name in RUNNER_FILENAMES)
    paths = {notebook_path, *_list_input_files(notebook_path), *library_paths, *runner_paths}
    digest = hashlib.sha256(_describe_packages().encode())
    for path in sorted(paths):
        digest.update(path.name.encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _list_input_files(notebook_path: Path) -> Iterable[Path]:
    """Return the files that a chapter may read, including the patterns in its ``jofc.inputs``.

    A file in data/ is an input of the chapters that name it. If none does, its name may be
    computed, so it is an input of all.
    """
    root = notebook_path.parent.parent
    patterns = read_notebook(notebook_path).metadata.get("jofc", {}).get("inputs", [])
    texts = {path: path.read_bytes() for path in notebook_path.parent.glob("*.ipynb")}
    input_paths = [path for pattern in patterns for path in root.glob(pattern)]
    for path in filter(Path.is_file, root.glob("data/**/*")):
        readers = [notebook for notebook, text in texts.items() if path.name.encode() in text]
        if notebook_path in readers or not readers:
            input_paths.append(path)
    return input_paths


@cache
def _describe_packages() -> str:
    """Return the version of Python and of every installed package."""
    versions = {f"{package.name}=={package.version}" for package in distributions()}
    return " ".join([sys.version, *sorted(versions)])
