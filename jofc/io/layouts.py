"""Inference of the layout of a matrix, or of a table of new objects, from its first rows.

Throughout, ``head`` is the list of those rows, and ``square`` says whether the file should hold a
square matrix. The corner is the first cell of the first row. The top edge is the rest of that
row, and the left edge is the rest of the first column.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jofc.io.text import (
    N_HEAD_ROWS,
    DelimitedSource,
    Row,
    are_distinct,
    is_fraction,
    is_number,
    is_text,
)

# By whether a table has a header, and whether it has row labels.
TABLE_LAYOUTS = {
    (True, True): "labelled",
    (True, False): "header",
    (False, True): "row-labels",
    (False, False): "unlabelled",
}

# Headings that people and programs write above a column of labels.
_LABEL_NOUNS = "id|label|name|rowname|index|object|sample|subject|patient|item"
_CORNER_HEADING_PATTERNS = (
    re.compile(rf"(#query|unnamed: 0|#?(.*[ _.])?({_LABEL_NOUNS})s?)$", re.I),
    re.compile(r".*[\\/]"),  # as in from\to
)
# Weaker evidence of a heading, because each could also be the label of an object.
_OBJECT_TYPE_NOUNS = {
    "case",
    "city",
    "from",
    "location",
    "node",
    "place",
    "site",
    "species",
    "station",
    "town",
}
# A comment without these words may be a header, as numpy.savetxt writes it.
_PROSE_WORDS = {"the", "of", "and", "between", "="}
_ZERO_PATTERN = re.compile(r"-?0([.,]0*)?(e\+0+)?", re.I)

_PAIR_WIDTH = 3  # two labels and a value
_MIN_IDS = 3  # fewer integers give no evidence of being labels
_MIN_SORTED_IDS = 7  # fewer integers may be sorted by chance
_MAX_REPEATED_ID_FRACTION = 0.1  # with more repeats, integers are more likely tied values
_MIN_INTEGER_TOP_CELLS = 4  # for integers above fractions to suggest the header of a matrix
_MAX_CELLS_TESTED_FOR_FRACTIONS = 100  # in each row
_MAX_CELLS_TESTED_FOR_TEXT = 50  # in each row


class _Edges(NamedTuple):
    """The cells of the first rows that may be labels."""

    corner: str
    top: list[str]
    left: list[str]


def iter_candidate_heads(source: DelimitedSource) -> Iterator[list[Row]]:
    """Yield the first rows of ``source``, and then the same without each title in turn.

    Where the comment above a row may be a header, the rows are first yielded with that header.
    """
    for index, row in enumerate(source.head):
        head = source.head[index:]
        comment_header = _parse_comment_header(source, row)
        if comment_header is not None:
            yield [comment_header, *head]
        yield head
        if len(head) == 1 or not _is_title(row, head[1:], source):
            return


def _parse_comment_header(source: DelimitedSource, row: Row) -> Row | None:
    """Return the comment above ``row`` as a header, or None if it is too short or is prose."""
    line_number = row.line_number - 1
    text = source.comments.get(line_number, "").lstrip("# ")
    comment = source.parse_row(line_number, text)
    is_wide_enough = len(comment.cells) > max(1, len(row.cells) - 2)
    if not (is_wide_enough and _PROSE_WORDS.isdisjoint(comment.cells)):
        return None
    # Quoted cells are labels, even if numeric.
    return Row(line_number, comment.cells, comment.width, n_quoted=comment.width)


def _is_title(row: Row, later_rows: list[Row], source: DelimitedSource) -> bool:
    """Return whether ``row`` is a title to skip. A damaged header or row of values never is."""
    cells = row.cells
    next_cells = later_rows[0].cells
    n_next_text_cells = _count_text_cells(next_cells[1:])
    if is_text(next_cells[0]) and _remove_digits(cells[0]) == _remove_digits(next_cells[0]):
        return False  # a label of the same series, as n1 is above n2
    if not any(cells[:-1]):  # a single number is a value, unless it counts the objects
        is_object_count = parse_object_count(row) == len(next_cells)
        return not is_number(cells[-1]) or n_next_text_cells > 1 or is_object_count
    row_labels = {later_row.cells[0] for later_row in later_rows}
    if not cells[0] or len(row_labels.intersection(cells)) > 1:
        return False  # a header, by its empty corner or by its labels
    if 2 * sum(map(is_number, cells)) >= len(cells):  # values, unless it is like "Table 1"
        is_word_and_number = len(cells) == 2 and is_text(cells[0])
        return is_word_and_number and (n_next_text_cells > 0 or source.separator == " ")
    return _is_text_row_title(row, later_rows, source)


def _is_text_row_title(row: Row, later_rows: list[Row], source: DelimitedSource) -> bool:
    """Return whether a row of words is a title, by its width or because a header follows it."""
    cells = row.cells
    next_cells = later_rows[0].cells
    value_rows = [later_row.cells for later_row in later_rows if not is_text(later_row.cells[-1])]
    table_width = max(map(len, value_rows), default=0)
    is_next_mostly_text = (
        any(map(is_text, next_cells))
        and 2 * _count_text_cells(next_cells[1:]) >= len(next_cells) - 1
    )
    is_header_next = is_next_mostly_text or parse_object_count(later_rows[0]) > 1
    # A lower triangle may be wider beyond the first rows.
    is_width_unknown = len(source.head) == N_HEAD_ROWS and len(next_cells) < 3
    is_too_wide = len(cells) > table_width + 1 and not is_width_unknown
    if source.separator == " " and (is_header_next or is_too_wide):
        # A sentence, unless it has the same form as a pair in the next row.
        return len(cells) != len(next_cells) or is_text(cells[-1]) or is_text(next_cells[-1])
    is_too_narrow = len(cells) < table_width - 1
    return is_too_narrow or (is_header_next and len(cells) < max(len(next_cells), table_width))


def iter_candidate_layouts(head: list[Row], square: bool) -> Iterator[str]:
    """Yield the names of the layouts that are consistent with ``head``."""
    if square and parse_object_count(head[0]) > 1 and len(head) > 1:
        yield "phylip"
        if is_text(head[1].cells[0]):
            return
    # Labels in the second of three columns rule out a table.
    has_pair_labels = all(
        len(row.cells) == _PAIR_WIDTH and is_text(row.cells[1]) for row in head[-2:]
    )
    if not has_pair_labels:
        yield from _list_table_layouts(head, square)
    # A zero diagonal rules out a list of pairs.
    is_matrix = square and any(_has_zero_diagonal(head[1:], offset) for offset in (0, 1))
    if not is_matrix:
        yield "pairs"


def _list_table_layouts(head: list[Row], square: bool) -> list[str]:
    """Return those of TABLE_LAYOUTS that are consistent with ``head``."""
    corner, *top = head[0].cells
    edges = _Edges(corner, top, left=[row.cells[0] for row in head[1:]])
    if not _may_have_header(edges):
        header_options = [False]
    elif _has_repeated_numbers(edges.top):
        if _are_repeated_numbers_labels(head, edges, square):
            return ["labelled"]  # so that the repeat is reported, and not parsed as values
        header_options = [_is_only_header_quoted(head)]
    elif not _are_both_edges_labels(head, edges, square):
        header_options = _list_header_options(head, edges, square)
    elif not corner and _may_corner_be_missing_value(head, edges, square):
        return ["unlabelled", "labelled"]
    else:
        return ["labelled"]
    return [
        TABLE_LAYOUTS[has_header, has_row_labels]
        for has_header in header_options
        for has_row_labels in _list_row_label_options(head, has_header, square)
    ]


def _may_have_header(edges: _Edges) -> bool:
    """Return whether the top edge has text, or numbers without an empty cell."""
    if not (edges.top and edges.left):
        return False
    return any(map(is_text, edges.top)) or (any(edges.left) and all(edges.top))


def _has_repeated_numbers(cells: list[str]) -> bool:
    """Return whether ``cells`` have no text and are not all distinct."""
    return not (any(map(is_text, cells)) or are_distinct(cells))


def _are_repeated_numbers_labels(head: list[Row], edges: _Edges, square: bool) -> bool:
    """Return whether a top edge of numbers with repeats holds labels, and not tied values."""
    corner, top, left = edges
    body = head[1:]
    if not _are_both_edges_labels(head, edges, square):
        return False
    if corner or _is_only_header_quoted(head) or any(map(is_text, left)):
        return True

    # The empty corner may be a missing value.
    distinct_top = list(dict.fromkeys(top))
    n_repeats = len(top) - len(distinct_top)
    max_repeats = max(1, _MAX_REPEATED_ID_FRACTION * len(top))
    has_few_repeats = len(top) >= _MIN_IDS and n_repeats <= max_repeats
    if not square:
        is_top_ids = _are_integers(top) and (has_few_repeats or _has_fractions(body))
        return is_top_ids or _may_be_ids(left, body, corner, top)
    # An unlabelled matrix would have an empty diagonal, and with both edges filled, both triangles.
    if any(_get_diagonal(body, 1)) or _has_one_triangle(body):
        return True
    is_long_enough = len(distinct_top) >= _MIN_SORTED_IDS
    return is_long_enough and has_few_repeats and _may_be_ids(distinct_top, body, corner, left)


def _has_one_triangle(rows: list[Row]) -> bool:
    """Return whether the labelled ``rows`` have values on only one side of the diagonal."""
    has_lower = any(any(row.cells[1:index]) for index, row in enumerate(rows, 1))
    has_upper = any(any(row.cells[index + 1 :]) for index, row in enumerate(rows, 1))
    return has_lower != has_upper


def _are_both_edges_labels(head: list[Row], edges: _Edges, square: bool) -> bool:
    """Return whether the corner implies labels on both edges, even if those are numbers."""
    corner, top, left = edges
    if has_corner_heading(head):
        return True
    if lacks_corner(head) and (square or _are_integers(head[0].cells)):
        return True
    if square:  # the edges match, also where R prints a triangle without its diagonal
        return (is_text(corner) and set(left) <= set(top)) or left[:-1] == top
    # The only word among numbers is a label of neither edge.
    is_only_word = is_text(corner) and not any(map(is_text, top + left))
    return is_only_word and len(left) > 1 and (_are_integers(top) or _are_integers(left))


def _may_corner_be_missing_value(head: list[Row], edges: _Edges, square: bool) -> bool:
    """Return whether an empty corner may be the first value of an unlabelled table.

    It may start the empty diagonal of a symmetric matrix, or lie between two edges of fractions.
    """
    if square:
        return len(head) > 2 and head[1].cells[1:3] == ["", *head[2].cells[1:2]]
    return not (_are_integers(edges.top) or _are_integers(edges.left))


def _list_header_options(head: list[Row], edges: _Edges, square: bool) -> list[bool]:
    """Return [True] if the first row is a header, [False] if not, and both if that is unclear."""
    corner, top, left = edges
    body = head[1:]
    labels = top if is_text(corner) else head[0].cells
    if _is_only_header_quoted(head) or (any(map(is_text, top)) and _are_text_labels(labels)):
        return [True]
    if not square:
        return [False, True] if _may_be_ids(labels, head, corner, left) else [False]
    if _has_zero_diagonal(body, 0) or (is_text(corner) and _has_zero_diagonal(body, 1)):
        return [True]  # the diagonal starts in the second row
    is_integer_row = len(top) >= _MIN_INTEGER_TOP_CELLS and _are_integers(top)
    is_above_fractions = any(map(is_fraction, body[0].cells))
    return [False, True] if is_integer_row and is_above_fractions else [False]


def _list_row_label_options(head: list[Row], has_header: bool, square: bool) -> list[bool]:
    """Return [True] if the first column is labels, [False] if not, and both if that is unclear."""
    header = head[0].cells if has_header else []
    body = head[1:] if has_header else head
    first_column = [row.cells[0] for row in body]
    if square and _has_zero_diagonal(body, 0):
        return [False]  # the diagonal starts in the first column
    is_quoted = all(row.n_quoted == 1 and len(row.cells) > 1 for row in body)
    is_extra_column = has_header and any(len(row.cells) > len(header) for row in body)
    is_beside_matrix = (
        square
        and are_distinct(first_column)
        and (_has_zero_diagonal(body, 1) or set(first_column) <= set(header))
    )
    if is_quoted or is_extra_column or is_beside_matrix or _are_text_labels(first_column):
        return [True]
    corner = head[0].cells[0]
    return [False, True] if _may_be_ids(first_column, body, corner, header[1:]) else [False]


def has_corner_heading(head: list[Row]) -> bool:
    """Return whether the corner is empty, or a known heading of a form that the labels lack."""
    corner = head[0].cells[0]
    labels = (head[0].cells[-1], head[1].cells[0])
    return not corner or any(
        pattern.match(corner) and not any(map(pattern.match, labels))
        for pattern in _CORNER_HEADING_PATTERNS
    )


def lacks_corner(head: list[Row]) -> bool:
    """Return whether the first row is one cell short, as R's write.table writes it."""
    return all(row.width == head[0].width + 1 for row in head[1:])


def parse_object_count(row: Row) -> int:
    """Return the number of objects that ``row`` declares as PHYLIP's first line, or else 0."""
    text = " ".join(row.cells).strip()
    return int(text) if text.isdecimal() else 0


def is_measurement_table(source: DelimitedSource) -> bool:
    """Return whether the first rows are a table of numbers whose axes share no label."""
    rows = [row.cells for row in source.head if len(row.cells) > 2]
    if len(rows) < 2:
        return False
    header, *body = rows
    if not any(map(is_text, header)) or _has_zero_diagonal(source.head[-len(body) :], 1):
        return False
    tested_rows = [cells[:_MAX_CELLS_TESTED_FOR_TEXT] for cells in body]
    has_numeric_row = any(2 * _count_text_cells(cells) < len(cells) for cells in tested_rows)
    return has_numeric_row and set(header[1:]).isdisjoint(cells[0] for cells in body)


def _is_only_header_quoted(head: list[Row]) -> bool:
    """Return whether the first row is quoted, and no other row has several quoted cells."""
    n_top_cells = len(head[0].cells) - 1
    return head[0].n_quoted >= max(n_top_cells, 2) and all(row.n_quoted < 2 for row in head[1:])


def _has_zero_diagonal(rows: list[Row], offset: int) -> bool:
    """Return whether the diagonal that starts in column ``offset`` of several rows is all zero."""
    return len(rows) > 1 and all(map(_ZERO_PATTERN.fullmatch, _get_diagonal(rows, offset)))


def _get_diagonal(rows: list[Row], offset: int) -> list[str]:
    """Return the diagonal that starts in column ``offset``, with "" where a row is too short."""
    return [
        row.cells[index] if index < len(row.cells) else "" for index, row in enumerate(rows, offset)
    ]


def _are_text_labels(cells: list[str]) -> bool:
    """Return whether ``cells`` have enough text to be labels.

    One word among numbers, or a few words among fractions, are more likely invalid values.
    """
    n_words = _count_text_cells(cells)
    n_numbers = sum(map(is_number, cells))
    n_fractions = sum(map(is_fraction, cells))
    has_enough_words = n_words > 1 or (n_words == 1 and n_numbers < 2)
    return has_enough_words and n_words >= n_fractions


def _may_be_ids(cells: list[str], rows: list[Row], corner: str, other_labels: list[str]) -> bool:
    """Return whether ``cells`` are distinct integers with any evidence of being labels.

    ``rows`` are the rows of the table, and ``other_labels`` are the labels of its other axis.
    """
    if len(cells) < _MIN_IDS or not (are_distinct(cells) and _are_integers(cells)):
        return False
    has_heading = is_text(corner) and (
        corner.lower() in _OBJECT_TYPE_NOUNS or _is_index_header(corner, other_labels)
    )
    steps = np.diff([float(cell) for cell in cells])
    is_consecutive = (steps == 1).all()
    is_sorted = len(cells) >= _MIN_SORTED_IDS and (steps > 0).all()
    is_zero_padded = any(re.match(r"0\d", cell) for cell in cells)
    return bool(
        has_heading or is_consecutive or is_sorted or is_zero_padded or _has_fractions(rows)
    )


def _is_index_header(corner: str, labels: list[str]) -> bool:
    """Return whether ``corner`` differs from all ``labels`` in initial case or by lacking digits.

    For example, "town" differs from Oslo and Rome in case, and from n1 and n2 in digits.
    """
    if not labels:
        return False
    differs_in_case = all(label[:1].isupper() != corner[0].isupper() for label in labels)
    labels_have_digits = all(re.search(r"\d", label) for label in labels)
    return differs_in_case or (labels_have_digits and not re.search(r"\d", corner))


def _has_fractions(rows: list[Row]) -> bool:
    """Return whether the first cells of any row include a number that is no unsigned integer."""
    return any(
        is_fraction(cell) for row in rows for cell in row.cells[:_MAX_CELLS_TESTED_FOR_FRACTIONS]
    )


def _are_integers(cells: list[str]) -> bool:
    """Return whether every cell is an unsigned integer."""
    return all(map(str.isdecimal, cells))


def _count_text_cells(cells: list[str]) -> int:
    """Count the cells that are neither numbers nor missing."""
    return sum(map(is_text, cells))


def _remove_digits(cell: str) -> str:
    """Return ``cell`` without its digits."""
    return re.sub(r"\d", "", cell)
