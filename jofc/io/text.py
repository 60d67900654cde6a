"""Splitting of delimited text into rows and cells, and the records that all parsers share."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice, starmap
from typing import NamedTuple

import numpy as np

MISSING_MARKERS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "-"}
SUMMARY_LABEL_PATTERN = re.compile(
    r"((grand|sub|row|column)\W?)?(totals?\b.*|sum|mean|average)\W*", re.I
)
N_HEAD_ROWS = 40  # rows from which the separator and the layout are inferred

_MAX_INSPECTED_CHARACTERS = 500  # of a line, when looking for the separator or an open quote
SEPARATORS = "\t;|, "  # in order of preference
_NUMBER_PATTERN = re.compile(
    r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)( ?%)?", re.I | re.A
)
# Group 1 matches only for a comment. "#4" is a label if numbers or further cells follow it.
_BLANK_OR_COMMENT_PATTERN = re.compile(
    r'[\s,;|"]*$|( *#([ #]|(?!.*\s[-.]?\d|.*[\t,;|][^\t,;|\s])))'
)
_MARGIN_PATTERN = re.compile(r'^(?: *(?:"" *)?[\t,;|])*')
# An unclosed quote at the start of a cell. The quote in 5" disk does not match.
_OPEN_QUOTE_PATTERN = re.compile(r'(^|[\t,;|])"[^"]*$')
_RAXML_LINE_PATTERN = re.compile(r"\S+ \S+ \t \S+\s*")  # RAxML mixes spaces and a tab


class Table(NamedTuple):
    """A parsed table. The list of labels is empty for an axis that has none."""

    values: np.ndarray
    row_labels: list[str]
    column_labels: list[str]
    value_header: str = ""  # in a list of pairs, the header of the values, if it is a known one

    def has_zero_diagonal(self) -> bool:
        """Return whether every diagonal entry is zero or missing."""
        return not np.nan_to_num(self.values.diagonal()).any()


class ParseError(ValueError):
    """A file cannot be parsed. ``line_number`` is where parsing stopped, or infinite at the end."""

    def __init__(self, reason: str, line_number: float = np.inf, column_number: int = 0) -> None:
        """Prefix ``reason`` with the row and column, if they are given."""
        location = f"row {line_number}"
        if column_number:
            location += f", column {column_number}"
        super().__init__(reason if line_number == np.inf else f"{location}: {reason}")
        self.line_number = line_number


class Row(NamedTuple):
    """One line, split into cells."""

    line_number: int  # counted from 1, as in an editor
    cells: list[str]  # without the trailing empty cells that spreadsheets add
    width: int  # the number of cells, including the trailing empty ones
    n_quoted: int  # the number of quoted cells


class DelimitedSource:
    """The lines of a delimited file, without blank lines and comments.

    Parameters
    ----------
    open_lines : callable
        Returns the file's lines, from the start at every call.
    separator : str
        Inferred from the first lines if empty.
    is_decimal_mark_known : bool
        Whether the point in 1.234 is known to be a decimal mark, and not a thousands separator.

    Attributes
    ----------
    margin : str
        The empty columns on the left, which are removed from every line.
    comments : dict
        By line number, the comments that have been skipped so far.
    """

    def __init__(
        self,
        open_lines: Callable[[], Iterable[str]],
        separator: str = "",
        is_decimal_mark_known: bool = False,
    ) -> None:
        """Infer the separator and the margin."""
        self.open_lines = open_lines
        self.is_decimal_mark_known = is_decimal_mark_known
        self.margin = ""
        self.comments: dict[int, str] = {}
        first_lines = [
            line[:_MAX_INSPECTED_CHARACTERS] for _, line in islice(self.iter_lines(), N_HEAD_ROWS)
        ]
        if not first_lines:
            raise ParseError("it is empty.")
        self.separator = separator or _infer_separator(first_lines)
        self.margin = _find_margin(first_lines, self.separator)

    @cached_property
    def head(self) -> list[Row]:
        """The first ``N_HEAD_ROWS`` rows."""
        return list(starmap(self.parse_row, islice(self.iter_lines(), N_HEAD_ROWS)))

    def iter_lines(self, start: int = 1) -> Iterator[tuple[int, str]]:
        """Yield the number and text of each line with content, from line number ``start`` on."""
        numbered_lines = islice(enumerate(self.open_lines(), 1), start - 1, None)
        for line_number, line in numbered_lines:
            if "\0" in line:
                raise UnicodeError
            skipped = _BLANK_OR_COMMENT_PATTERN.match(line)
            if skipped:
                # A comment moves down over blank lines, so that it can be the next row's header.
                comment = line if skipped[1] else self.comments.pop(line_number - 1, "")
                self.comments[line_number] = comment
                continue
            if '"' in line and _has_open_quote(line):
                line = _join_quoted_lines(line, numbered_lines, line_number)
            yield line_number, line.removeprefix(self.margin)

    def parse_row(self, line_number: int, line: str) -> Row:
        """Split ``line`` into a Row of normalised cells, of which there is at least one."""
        cells = split_cells(line, self.separator)
        width = len(cells)
        while cells and not cells[-1]:
            cells.pop()
        return Row(line_number, cells or [""], width, line.count('"') // 2)


def is_number(cell: str) -> bool:
    """Return whether ``cell`` is a number, with either decimal mark and an optional % sign."""
    return _NUMBER_PATTERN.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    """Return whether ``cell`` is neither a number nor a marker of a missing value."""
    return cell not in MISSING_MARKERS and not is_number(cell)


def is_fraction(cell: str) -> bool:
    """Return whether ``cell`` is a number other than an unsigned integer."""
    return is_number(cell) and not cell.isdecimal()


def are_distinct(cells: list[str]) -> bool:
    """Return whether no cell is repeated."""
    return len(set(cells)) == len(cells)


def normalize_cell(cell: str) -> str:
    """Return ``cell`` stripped and in Unicode NFC, so that labels that look equal are equal."""
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip()


def split_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Return an iterator over the cells of each line, unquoted but not normalised."""
    if separator == " ":  # R writes a quote inside quotes as \"
        lines = (line.replace("\t", " ").replace('\\"', '""').strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def split_cells(line: str, separator: str) -> list[str]:
    """Return the normalised cells of one line."""
    cells = next(split_lines([line], separator))
    return list(map(normalize_cell, cells))


def join_cells(line: str, separator: str) -> str:
    """Return the unquoted cells of ``line``, each followed by a newline, without a list of them."""
    if separator == " ":
        line = line.replace("\t", " ").strip()
    # The csv module is slow, so it gets only the part with quotes or repeated spaces.
    has_repeated_spaces = separator == " " and "  " in line
    csv_end = len(line) if has_repeated_spaces else line.rfind('"') + 1
    text = "\n".join(next(split_lines([line[:csv_end]], separator)))
    return text + line[csv_end:].rstrip("\n").replace(separator, "\n") + "\n"


def _has_open_quote(line: str) -> bool:
    """Return whether ``line`` ends inside a quoted cell."""
    if line.count('"') % 2 == 0:
        return False
    return _OPEN_QUOTE_PATTERN.search(line[-_MAX_INSPECTED_CHARACTERS:]) is not None


def _join_quoted_lines(line: str, next_lines: Iterator[tuple[int, str]], line_number: int) -> str:
    """Return ``line`` joined to the ``next_lines`` up to the one that closes its open quote."""
    parts = [line.rstrip()]
    for _, next_line in next_lines:
        parts.append(next_line.strip(" \n"))
        if next_line.count('"') % 2:
            return " ".join(parts)
    raise ParseError("a quotation mark is not closed.", line_number)


def _find_margin(lines: list[str], separator: str) -> str:
    """Return the leading empty cells that all lines share, except one-cell lines such as titles."""
    table_lines = [line for line in lines if separator in line.strip(f"{separator}\n")]
    margins = [_MARGIN_PATTERN.findall(line)[0] for line in table_lines]
    return min(margins, key=len, default="")


def _infer_separator(lines: list[str]) -> str:
    """Return the separator that gives the fewest text cells, among those that give numbers."""
    lines = lines[(len(lines) - 1) // 2 :]  # skip any title
    if all(map(_RAXML_LINE_PATTERN.fullmatch, lines)):
        return " "
    n_numeric_rows = {}
    n_text_cells = {}
    for separator in SEPARATORS:
        rows = [split_cells(line, separator) for line in lines]
        n_numeric_rows[separator] = _count_numeric_rows(rows, separator)
        n_text_cells[separator] = _count_text_cells(rows, separator)
    min_numeric_rows = max(n_numeric_rows.values()) / 2
    candidates = [key for key, count in n_numeric_rows.items() if count >= min_numeric_rows]
    return min(candidates, key=n_text_cells.__getitem__)


def _count_numeric_rows(rows: list[list[str]], separator: str) -> int:
    """Count the rows of several cells that contain a number or a missing value."""
    start = -1 if separator == "|" else 0  # labels such as gi|12|x contain numbers too
    return sum(not all(map(is_text, row[start:])) for row in rows if len(row) > 1)


def _count_text_cells(rows: list[list[str]], separator: str) -> int:
    """Count the text cells, and a cell that contains other separators as several.

    Split at its comma, ``a;b;1,5`` has one text cell that is really three; likewise ``a,b 1,5``.
    """
    patterns_by_separator = {",": r"[\t;]|\|(?=.*\d$)", " ": r"[\t;,]"}
    other_separators = patterns_by_separator.get(separator, r"[\t;]")
    text_cells = (cell for row in rows for cell in row if is_text(cell))
    return sum(len(re.split(other_separators, cell)) for cell in text_cells)
