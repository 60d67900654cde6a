"""Checks on a chapter: its results against their record, and the claims of its text."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from jofc.experiments.datasets import DataUnavailable
from jofc.inputs.options import check_option


class Notice(str):
    """A message for the reader, whose display metadata passes its ``kind`` to the book's build."""

    kind: str

    def _repr_markdown_(self) -> tuple[str, dict[str, Any]]:
        """Return the message as Markdown, and the metadata that the build reads."""
        return f"> **Note.** {self}", {self.kind: True}


class RecordedResultsNotice(Notice):
    """A notice that the results were read from the record, not recomputed."""

    kind = "from_record"


class RecordMismatchNotice(Notice):
    """A notice that the recomputed results differ from the record."""

    kind = "differs"


def recompute(
    compute: Callable[[], pd.DataFrame],
    record: str | Path,
    *,
    by: list[str],
    within: Mapping[str, float],
    mode: str = "check",
    require_data: bool = False,
) -> tuple[pd.DataFrame, str | None]:
    """Return the table from ``compute()``, checked against ``record``, and a notice or None.

    If the data is unavailable, the table is read from ``record`` instead.

    Parameters
    ----------
    by, within
        In each group of ``by``, the mean of each column in ``within`` must agree with the record
        to that tolerance. Single values may not: another processor can find another local minimum.
    mode : {"check", "compare", "skip", "write"}
        On a disagreement, "check" raises ``ValueError`` and "compare" returns a notice. "skip"
        does not compare, and "write" replaces the record.
    require_data : bool
        Raise :class:`DataUnavailable` instead of returning the record.

    Returns
    -------
    table, notice
        The notice is None unless the table is the record, or differs from it. A chapter
        passes it to ``display``.

    Examples
    --------
    >>> results = pd.DataFrame({"method": ["a"], "auc": [0.9]})
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     record = pathlib.Path(directory, "record.csv")
    ...     results.assign(auc=0.895).to_csv(record, index=False)
    ...     options = {"by": ["method"], "within": {"auc": 0.01}}
    ...     table, notice = jofc.experiments.recompute(lambda: results, record, **options)
    >>> table.auc.tolist(), notice
    ([0.9], None)
    """
    check_option("mode", mode, ("check", "compare", "skip", "write"))
    try:
        table = compute()
    except DataUnavailable:
        if require_data or mode == "write":
            raise
        notice = RecordedResultsNotice(
            "Recorded results: the data could not be downloaded, so this page draws the results of "
            "an earlier run. To recompute them, go online, or put the file in a directory and set "
            "JOFC_DATA to it. data/README.md gives its URL."
        )
        return pd.read_csv(record), notice
    if mode == "write":
        table.to_csv(record, index=False, float_format="%.5g")
    if mode in ("skip", "write"):
        return table, None

    computed_means = _compute_group_means(table, by, list(within))
    recorded_means = _compute_group_means(pd.read_csv(record), by, list(within))
    differences = (computed_means - recorded_means).abs()
    is_within_tolerance = differences <= pd.Series(within)
    if is_within_tolerance.all(axis=None):
        return table, None
    message = f"The results differ from the record {Path(record).name}"
    if mode == "check":
        raise ValueError(f"{message} by:\n{differences}")
    return table, RecordMismatchNotice(f"{message}, as is to be expected at other settings.")


def _compute_group_means(table: pd.DataFrame, by: list[str], columns: list[str]) -> pd.DataFrame:
    """Return the mean of ``columns`` in each group of ``by``, with 0 for an undefined mean."""
    return table.groupby(by)[columns].mean().fillna(0)


@dataclass
class Report:
    """The result of :func:`claims`. The book's build reads its fields by name."""

    failed: list[str]  # the claims that do not hold
    count: int  # of all claims
    numbers: dict[str, float] = field(repr=False)
    recorded: list[str] = field(repr=False)

    def _repr_markdown_(self) -> tuple[str, dict[str, Any]]:
        """Return a summary as Markdown, and the fields as metadata that the build reads."""
        metadata = vars(self)
        if not self.failed:
            return f"*In this run, all of this chapter's claims hold ({self.count}).*", metadata
        heading = "**In this run, these claims of the text do not hold:**"
        bullets = "\n".join(f"- {claim}" for claim in self.failed)
        return f"{heading}\n\n{bullets}", metadata


def claims(
    holds: Mapping[str, Any],
    numbers: Mapping[str, Any] | None = None,
    recorded: Collection[str] = (),
) -> Report:
    """Return a report that lists the claims that do not hold.

    At a chapter's default settings, such a claim fails the book's build.

    Parameters
    ----------
    holds : mapping
        Each claim, and whether it is true.
    numbers : mapping, optional
        Results that the book's other pages quote, by name.
    recorded : collection of str
        The keys of ``numbers`` whose values this run read from a record.

    Examples
    --------
    >>> jofc.experiments.claims({"Two is even.": 2 % 2 == 0, "Three is even.": 3 % 2 == 0}).failed
    ['Three is even.']
    """
    failed = [claim for claim, is_true in holds.items() if not is_true]
    values = {name: float(value) for name, value in (numbers or {}).items()}
    return Report(failed, len(holds), values, list(recorded))
