"""The argument parser of the `jofc` command."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jofc
from jofc.cli import commands, embed

_FILES_HELP = """A file holds a table of measurements (give --measure), or a matrix of
dissimilarities (square, triangular or a list of pairs), as delimited text, a workbook, PHYLIP, .npy
or .mat. Write FILE::NAME to choose a sheet or variable. Objects are matched by label; empty and NA
values are missing. A SHEET has a row for each sample: write FILE::COLUMN, unless it has just two
columns."""
# Options that apply to all files, or with FILE= to one file, and may be repeated.
_PER_FILE_OPTION_HELP = {
    "measure": "how to compare measurements: ranks (recommended), euclidean, braycurtis, ...",
    "samples": "where an error asks for it: rows or columns",
    "layout": "where an error asks for it: labelled, header, row-labels, unlabelled, pairs, phylip",
}

# For each parameter as an OptionError of the library names it, the option of the command.
OPTION_BY_PARAMETER = {
    "allow_missing=True": "--allow-missing",
    "batch": "--batch",
    "fdr": "--fdr",
    "groups": "--groups",
    "id_pattern": "--id-pattern",
    "id_pattern or ids": "--id-pattern or --ids",
    "known": "--known",
    "known=[]": "--known none",
    "layout": "--layout",
    "layout=": "--layout FILE=LAYOUT",
    "level": "--level",
    "measure": "--measure",
    "n_components": "--dimensions",
    "overwrite=True": "--overwrite",
    "random_state": "--seed",
    "measure='ranks'": "--measure, as in --measure ranks",
    "samples": "--samples",
    "samples, id_pattern or ids": "--samples, --id-pattern or --ids",
    "top": "--top",
    "w": "--w",
}


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that reports an error on one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        """Print ``message``, and exit with status 2."""
        self.exit(2, f"jofc: error: {message} (see '{self.prog} --help')\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. It stores the selected command's function in ``run``."""
    parser = _ArgumentParser(prog="jofc", description=jofc.__doc__, epilog=_FILES_HELP)
    parser.add_argument("--version", action="version", version=f"jofc {jofc.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_embed_command(subparsers)
    _add_tradeoff_command(subparsers)
    _add_match_command(subparsers)
    _add_pair_command(subparsers)
    _add_audit_command(subparsers)
    return parser


def _add_command(
    subparsers: Any, name: str, run: Callable[[argparse.Namespace], str], summary: str, outputs: str
) -> argparse.ArgumentParser:
    """Add the command ``name`` with the options that all commands share, and return its parser."""
    description = f"{summary.capitalize()}. Writes {outputs}, with a summary in report.html."
    parser = subparsers.add_parser(name, help=summary, description=description, epilog=_FILES_HELP)
    parser.set_defaults(run=run)
    parser.add_argument("files", nargs="+", metavar="FILE", help="one for each condition")
    parser.add_argument("--out", required=True, metavar="DIR", help="directory for the results")
    for option, help_text in _PER_FILE_OPTION_HELP.items():
        metavar = f"[FILE=]{option.upper()}"
        parser.add_argument(f"--{option}", action="append", metavar=metavar, help=help_text)
    parser.add_argument(
        "--id-pattern", metavar="REGEX", help="the part of a label that is the sample's ID"
    )
    parser.add_argument(
        "--ids", metavar="SHEET", help="links the names that a sample has in the files"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace earlier results, if unchanged"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    return parser


def _add_embed_command(subparsers: Any) -> None:
    """Add ``jofc embed`` and its options."""
    parser = _add_command(
        subparsers,
        "embed",
        embed.run_embed,
        summary="embed one matrix, or several in one space",
        outputs="coordinates.csv and embedding.png",
    )
    parser.add_argument(
        "-d",
        "--dimensions",
        type=partial(_parse_number_or_auto, int),
        default=2,
        metavar="D",
        help="a number or auto (default: 2)",
    )
    parser.add_argument(
        "--method",
        choices=list(embed.ESTIMATOR_NAMES),
        help="default: mds for one file, else jofc",
    )
    parser.add_argument(
        "--w",
        type=partial(_parse_number_or_auto, float),
        help="JOFC's weight on matched pairs, 0 to 1, or auto for the highest held-out AUC "
        "(default: n / (n + 12))",
    )
    parser.add_argument(
        "--known",
        action="append",
        default=[],
        metavar="SHEET",
        help="the objects that two files share, such as a partners.csv; may be repeated "
        "(default: the shared labels)",
    )


def _add_tradeoff_command(subparsers: Any) -> None:
    """Add ``jofc tradeoff`` and its options."""
    parser = _add_command(
        subparsers,
        "tradeoff",
        commands.run_tradeoff,
        summary="test whether the files are related, and choose the weight and the dimension",
        outputs="tradeoff.csv and tradeoff.png",
    )
    parser.add_argument(
        "-d",
        "--dimensions",
        type=int,
        nargs="+",
        metavar="D",
        help="the dimensions to try (default: 2 3 5 10)",
    )
    parser.add_argument(
        "--w", type=float, nargs="+", help="the weights to try (default: seven around n / (n + 12))"
    )
    parser.add_argument(
        "--groups", metavar="SHEET", help="the objects' subjects (default: find close relatives)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="seeds the hold-out and permutations (default: 0)"
    )


def _add_match_command(subparsers: Any) -> None:
    """Add ``jofc match`` and its options."""
    parser = _add_command(
        subparsers,
        "match",
        commands.run_match,
        summary="test whether new observations are of the same object",
        outputs="pairs.csv, candidates.csv, selection.csv, roc.csv, roc.png and relatives.csv",
    )
    parser.add_argument(
        "--new",
        nargs="+",
        required=True,
        metavar="FILE",
        help="for each condition, the new objects' measurements, "
        "or their dissimilarities to the training objects",
    )
    parser.add_argument(
        "--level", type=float, default=0.05, help="reject a match at this p-value (default: 0.05)"
    )
    parser.add_argument(
        "--top", type=int, default=5, help="candidates to list for each object (default: 5)"
    )
    parser.add_argument(
        "--unpaired", action="store_true", help="the new rows form no pairs: only rank candidates"
    )
    parser.add_argument(
        "--groups", metavar="SHEET", help="the training objects' subjects (default: find them)"
    )
    parser.add_argument(
        "--allow-missing", action="store_true", help="for new rows that lack over a third"
    )
    parser.add_argument("--seed", type=int, default=0, help="seeds the hold-out (default: 0)")


def _add_pair_command(subparsers: Any) -> None:
    """Add ``jofc pair`` and its options."""
    parser = _add_command(
        subparsers,
        "pair",
        commands.run_pair,
        summary="find each object's partner in a second matrix",
        outputs="partners.csv",
    )
    parser.add_argument(
        "--known", metavar="SHEET", help="the known partners, or none (default: the shared labels)"
    )
    parser.add_argument(
        "--fdr", type=float, default=0.05, help="share of wrong pairs to accept (default: 0.05)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="seeds which known pairs are hidden (default: 0)"
    )


def _add_audit_command(subparsers: Any) -> None:
    """Add ``jofc audit`` and its options."""
    parser = _add_command(
        subparsers,
        "audit",
        commands.run_audit,
        summary="find the mixed-up samples in two or more matrices",
        outputs="audit.csv, audit.png and relabel.csv",
    )
    parser.add_argument(
        "--batch", metavar="SHEET", help="the samples' plates (default: look for plates)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="seeds the estimate of the power (default: 0)"
    )


def _parse_number_or_auto(number_type: type[int | float], text: str) -> float | str:
    """Return ``text`` as a ``number_type``, or unchanged if it is "auto"."""
    if text == "auto":
        return text
    try:
        return number_type(text)
    except ValueError:
        expected = "an integer" if number_type is int else "a number"
        raise argparse.ArgumentTypeError(f"expected {expected} or 'auto'; got {text!r}") from None
