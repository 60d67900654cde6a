"""The records that the template displays. All their strings are plain text, never markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

MAX_ROWS = 20  # of a table, by default
MAX_FLAGGED_ROWS = 100  # of a table whose every row calls for action

# What fits side by side on a phone.
MAX_NARROW_ROW_LENGTH = 32  # characters
MAX_COLUMNS = 4
MAX_COLUMNS_LONG_ROWS = 3  # if the cells must wrap


class Quantity(NamedTuple):
    """A formatted ``value``, its ``name``, and a sentence on its ``meaning``."""

    value: str
    name: str
    meaning: str


class Picture(NamedTuple):
    """A PNG image and its alt text."""

    png: bytes
    alt_text: str


class Table(NamedTuple):
    """The formatted rows of a table, and a ``note`` on where the omitted rows are."""

    headers: list[str]
    rows: list[list[str]]
    is_numeric: list[bool]  # for each column
    note: str

    @property
    def is_wide(self) -> bool:
        """Whether a phone needs each row as a paragraph, because the columns do not fit."""
        column_widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        has_long_rows = sum(column_widths) > MAX_NARROW_ROW_LENGTH
        return len(self.headers) > (MAX_COLUMNS_LONG_ROWS if has_long_rows else MAX_COLUMNS)


@dataclass(frozen=True)
class Section:
    """A table or a picture, with an ``explanation`` of how to read it."""

    heading: str
    explanation: str
    table: Table | None = None
    picture: Picture | None = None
    definitions: Sequence[tuple[str, str]] = ()  # terms of the table or picture, with meanings


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What one command found: the ``answer`` in a sentence, its ``power``, and the details."""

    title: str
    answer: str
    background: str  # what the command does, for a reader who does not know it
    counts: Sequence[Quantity] = ()
    power_heading: str = "Power"
    power: Sequence[Quantity]
    sections: Sequence[Section]


def format_table(
    frame: pd.DataFrame, headers: Mapping[str, str], filename: str = "", max_rows: int = MAX_ROWS
) -> Table:
    """Return the first ``max_rows`` rows of ``frame`` as text, without its index.

    ``headers`` maps the columns to show to their headers; empty columns are omitted. ``filename``
    is the result file that has all the rows, if there is one.
    """
    shown = frame.head(max_rows)[list(headers)].dropna(axis="columns", how="all")
    columns = [[_format_cell(value, name) for value in shown[name]] for name in shown.columns]
    note = f"Also in {filename}." if filename else ""
    if len(frame) > max_rows:
        note = f"The first {max_rows:,} of {len(frame):,} rows. The rest are in {filename}."
    return Table(
        headers=[headers[name] for name in shown.columns],
        rows=[list(row) for row in zip(*columns, strict=True)],
        is_numeric=[name in _NUMBER_FORMATTERS for name in shown.columns],
        note=note,
    )


def format_count(count: int, noun: str) -> str:
    """Return ``count`` followed by ``noun``, with a plural "s" unless ``count`` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_probability(probability: float) -> str:
    """Return ``probability`` with two decimals, but never rounded to 0 or 1."""
    if probability > 0.99:
        return "> 0.99"
    if probability < 0.01:
        return "< 0.01"
    return f"{probability:.2f}"


# The numeric columns, by name. The others hold labels, which are never rounded.
_NUMBER_FORMATTERS = {
    "auc": "{:.3f}".format,
    "commensurability": "{:.3g}".format,
    "fidelity": "{:.3g}".format,
    "probability": _format_probability,
    "pvalue": "{:.3g}".format,
    "rank": "{:.0f}".format,
    "relative_distance": "{:.2f}".format,
    "stress_percent": "{:.1f}%".format,
    "w": "{:g}".format,
}


def _format_cell(value: Any, column: str) -> str:
    """Return ``value`` of ``column`` as text, which is empty if the value is missing."""
    if pd.isna(value):
        return ""
    return _NUMBER_FORMATTERS.get(column, str)(value)
