"""The `jofc` command. NumPy and the estimators are imported only after argument parsing."""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from jofc.cli.arguments import OPTION_BY_PARAMETER, build_parser
from jofc.inputs.options import OptionError

_EXIT_SUCCESS = 0
_EXIT_FAILURE = 1
_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_GC_THRESHOLD = 1_000_000  # allocations; about as many as the imports of one command


def run_program() -> int:
    """Run `main` as the whole process, with fewer garbage collections.

    Those during the imports and at exit find next to nothing, and take a quarter of a short run.
    """
    gc.set_threshold(_GC_THRESHOLD)
    exit_status = main()
    gc.freeze()
    return exit_status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in ``arguments``, or else in ``sys.argv``, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    options = build_parser().parse_args(arguments)
    # For the report: the command line, and the warnings printed so far.
    options.arguments = arguments
    options.warning_messages = []
    os.environ["MPLBACKEND"] = "agg"
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # hides its cache and font messages
    with warnings.catch_warnings():
        warnings.showwarning = partial(_show_warning, options.warning_messages)
        try:
            print(options.run(options))
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else error
            _print_diagnostic("error", message)
        except OptionError as error:
            _print_diagnostic("error", error.rename_parameter(OPTION_BY_PARAMETER))
        except ValueError as error:
            _print_diagnostic("error", error)
        except MemoryError:
            _print_diagnostic("error", "Out of memory. Fit a subset of the objects.")
        except KeyboardInterrupt:
            _print_diagnostic("error", "Interrupted.")
            return _EXIT_INTERRUPTED
        else:
            return _EXIT_SUCCESS
    return _EXIT_FAILURE


def _show_warning(messages: list[str], message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """Print a warning without its source location, and append it to ``messages``."""
    messages.append(str(message))
    _print_diagnostic("warning", message)


def _print_diagnostic(severity: str, message: object) -> None:
    """Print ``message`` to standard error on one line."""
    line = " ".join(str(message).splitlines())
    print(f"jofc: {severity}: {line}", file=sys.stderr)
