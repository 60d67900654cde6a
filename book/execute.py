"""Run one notebook with papermill, failing where papermill would only warn."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import ensure_event_loop
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

KERNEL_STARTUP_SCRIPT = Path(__file__).with_name("kernel.py")


class BookError(Exception):
    """A build failure that is reported by its message, without a traceback."""


class CurrentInterpreterKernelManager(AsyncKernelManager):
    """Start kernels on the running interpreter, whatever kernels the user has registered."""

    @property
    def kernel_spec(self) -> KernelSpec:
        """The command line and environment that start a kernel on ``sys.executable``."""
        argv = [
            sys.executable,
            "-m",
            "ipykernel_launcher",
            "-f",
            "{connection_file}",
            f"--IPKernelApp.exec_files={KERNEL_STARTUP_SCRIPT}",
            "--InlineBackend.figure_formats=retina",
            "--log-level=CRITICAL",
        ]
        environment = {
            # An inherited back end would silently drop every figure.
            "MPLBACKEND": "module://matplotlib_inline.backend_inline",
            # So that `!jofc` in a cell finds this environment's command.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        }
        return KernelSpec(argv=argv, language="python", env=environment)


def strip_ansi_codes(text: str) -> str:
    """Return ``text`` without ANSI colour codes."""
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def read_notebook(path: Path) -> NotebookNode:
    """Return the notebook at ``path``, or raise ``BookError`` if it is unreadable or invalid."""
    try:
        return nbformat.read(path, as_version=4)
    except OSError as error:
        raise BookError(f"cannot read the notebook: {error.strerror}") from error
    except (ValueError, nbformat.ValidationError) as error:
        raise BookError("the file is not a notebook") from error


def get_tags(cell: NotebookNode) -> list[str]:
    """Return the tags of ``cell``, or an empty list if it has none."""
    return cell.metadata.get("tags", [])


def iter_outputs(notebook: NotebookNode) -> Iterator[NotebookNode]:
    """Yield the outputs of all cells of ``notebook``, in order."""
    for cell in notebook.cells:
        yield from cell.get("outputs", [])


def parse_default_parameters(notebook: NotebookNode) -> dict[str, Any]:
    """Return the names and values in the cell tagged ``parameters``, which must be literals."""
    cells = [cell for cell in notebook.cells if "parameters" in get_tags(cell)]
    if len(cells) != 1:
        raise BookError(f"needs one cell tagged 'parameters', but has {len(cells)}")
    defaults = {}
    try:
        for statement in ast.parse(cells[0].source).body:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    defaults[name] = ast.literal_eval(value)
                case _:
                    raise ValueError
    except (SyntaxError, ValueError) as error:
        # A value derived from another would keep its default when that one is overridden.
        raise BookError("the parameters cell may hold only lines like `name = literal`") from error
    return defaults


def execute_notebook(
    notebook: NotebookNode, parameters: Mapping[str, Any], working_directory: Path
) -> NotebookNode:
    """Return a copy of ``notebook``, executed in ``working_directory`` with ``parameters`` set."""
    defaults = parse_default_parameters(notebook)
    unknown_names = sorted(set(parameters) - set(defaults))
    if unknown_names:
        raise BookError(
            f"unknown parameter {', '.join(unknown_names)}; "
            f"the parameters are {', '.join(defaults)}"
        )
    if parameters:
        # A separate step, because papermill.execute_notebook warns that a parameter is unknown
        # if its default contains "=".
        notebook = parameterize_notebook(
            load_notebook_node(notebook), parameters, kernel_name="python3", language="python"
        )
    try:
        # papermill runs on this thread's event loop, and would leave it open when the thread ends.
        with closing(ensure_event_loop()):
            executed = papermill.execute_notebook(
                notebook,
                output_path=None,
                kernel_name="python3",
                language="python",
                progress_bar=False,
                kernel_manager_class=CurrentInterpreterKernelManager,
                # papermill's `cwd` applies to the whole process, which prevents concurrent runs.
                resources={"metadata": {"path": str(working_directory)}},
            )
    except papermill.PapermillExecutionError as error:
        traceback = strip_ansi_codes("\n".join(error.traceback))
        raise BookError(f"{error.ename}: {error.evalue}\n{traceback}") from error
    except DeadKernelError as error:
        raise BookError("the kernel died") from error
    # papermill treats sys.exit() as success, though the later cells and their checks never ran.
    if any(output.output_type == "error" for output in iter_outputs(executed)):
        raise BookError("exited before its last cell")
    _reset_metadata(executed)
    return executed


def _reset_metadata(notebook: NotebookNode) -> None:
    """Remove the execution metadata from ``notebook``, and set the standard Python kernelspec."""
    del notebook.metadata["papermill"]
    notebook.metadata.kernelspec = {
        "name": "python3",
        "display_name": "Python 3",
        "language": "python",
    }
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        cell.metadata.pop("execution", None)
