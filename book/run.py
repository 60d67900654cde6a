"""Run a notebook on your own files. Relative paths start from the current directory."""

import argparse
import ast
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from book.execute import (
    BookError,
    execute_notebook,
    iter_outputs,
    parse_default_parameters,
    read_notebook,
)


def parse_parameter_value(name: str, text: str, default: Any) -> Any:
    """Return ``text`` parsed as a Python literal, or unchanged if the parameter takes a string.

    A parameter whose ``default`` is a string other than "auto" is never parsed, because '2024' can
    name a directory.
    """
    if isinstance(default, str) and default != "auto":
        return text
    try:
        return ast.literal_eval(text)
    except SyntaxError, ValueError:
        if isinstance(default, str | None):
            return text
        # Passed on as a string, 'false' would be truthy.
        raise BookError(
            f"parameter {name}: expected a value like {default!r}, not {text!r}"
        ) from None


def rebase_paths(default: Any, notebook_directory: Path) -> Any:
    """Return ``default`` with paths such as '../data/a.csv' relative to the current directory."""
    if isinstance(default, list):
        return [rebase_paths(item, notebook_directory) for item in default]
    if isinstance(default, str) and default.startswith("../"):
        return os.path.relpath(notebook_directory / default)
    return default


def write_notebook_atomically(notebook: NotebookNode, path: Path) -> None:
    """Write ``notebook`` through a temporary file, so that an interrupt leaves no partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        nbformat.write(notebook, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def run_notebook(notebook_path: Path, output_path: Path, parameter_texts: dict[str, str]) -> None:
    """Execute a notebook in the current directory, and write the result to ``output_path``.

    ``parameter_texts`` holds the unparsed command-line values, by parameter name.
    """
    notebook = read_notebook(notebook_path)
    notebook_directory = notebook_path.resolve().parent
    defaults = parse_default_parameters(notebook)
    parameters = {}
    for name, default in defaults.items():
        rebased_default = rebase_paths(default, notebook_directory)
        if rebased_default != default:
            parameters[name] = rebased_default
    for name, text in parameter_texts.items():
        parameters[name] = parse_parameter_value(name, text, defaults.get(name))
    executed = execute_notebook(notebook, parameters, Path.cwd())
    write_notebook_atomically(executed, output_path)
    for output in iter_outputs(executed):
        # The template reports a refused step in this way, so that its other steps can run.
        if message := output.get("metadata", {}).get("jofc_error"):
            raise BookError(f"{' '.join(message.splitlines())} The rest is in {output_path}.")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the notebook that ``argv`` names, and exit with an error message if it fails."""
    parser = argparse.ArgumentParser(prog="python -m book.run", description=__doc__)
    parser.add_argument("notebook", type=Path, help="such as notebooks/your_own_data.ipynb")
    parser.add_argument("output", type=Path, help="where to save the notebook with its results")
    parser.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter; write a list as \"['a.csv', 'b.csv']\"",
    )
    parser.add_argument("--force", action="store_true", help="replace an existing output notebook")
    options = parser.parse_args(argv)
    if options.output.suffix != ".ipynb":
        sys.exit(f"{options.output}: the output's name must end in .ipynb")
    if options.output.resolve() == options.notebook.resolve():
        sys.exit(f"{options.output}: the output must not be the notebook itself")
    if options.output.exists() and not options.force:
        sys.exit(f"{options.output} exists; choose another name, or pass --force")
    try:
        run_notebook(options.notebook, options.output, dict(options.parameters))
    except (BookError, OSError) as error:
        # The first line is the error message; the rest is a traceback through the library.
        message = str(error).splitlines()[0]
        sys.exit(f"{options.notebook}: {message}")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
