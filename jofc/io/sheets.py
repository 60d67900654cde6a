"""Sample sheets: a row for each sample, with its names and facts about it in columns."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jofc.inputs.arrays import format_items
from jofc.inputs.labels import align_labels, check_unique_labels, has_explicit_labels
from jofc.inputs.normalization import normalize_labels
from jofc.inputs.options import OptionError
from jofc.io.files import open_table
from jofc.io.grid import CellGrid, parse_grid
from jofc.io.text import MISSING_MARKERS, DelimitedSource, ParseError

MAX_LISTED_COLUMNS = 50
PARTNERS_HEADINGS = ("object", "partner", "accepted")  # which identify a partners.csv
BOOLEAN_BY_TEXT = dict.fromkeys(["true", "yes", "1"], True)
BOOLEAN_BY_TEXT |= dict.fromkeys(["false", "no", "0", ""], False)
_FORMULA_ERROR_PATTERN = re.compile(r"#[A-Z/0]+[!?]")
# The apostrophe with which our own result files keep a label from being run as a formula.
_ESCAPE_PATTERN = re.compile(r"^'(?=\s*[-=+@])")


class IdColumn(NamedTuple):
    """The column of a sheet that names the samples of one file."""

    column: int
    ids: pd.Series  # for each row of the sheet, its sample's ID, or NaN


def split_name(file: Any) -> tuple[str, str | None]:
    """Return the path and the sheet or variable in ``FILE::NAME``, unless a file has that name.

    Examples
    --------
    >>> jofc.results.split_name("study.xlsx::links")
    ('study.xlsx', 'links')
    """
    path, separator, name = str(file).rpartition("::")
    return (path, name) if separator and not os.path.exists(file) else (str(file), None)


class SampleSheet:
    """``FILE``, ``FILE::COLUMN``, or for a workbook also ``FILE::SHEET`` and both.

    Its table is the section that holds most of the samples. Arguments called ``labels`` are a
    file's labels, indexed by their IDs. ``get_id`` turns a label into an ID.
    """

    def __init__(self, file: Any, get_id: Callable[[str], str] = str) -> None:
        """Read the sheet; raise ValueError if no section has the column."""
        remainder, column_name = split_name(file)
        path, sheet_name = split_name(remainder)
        try:
            grid = _read_grid(path, sheet_name or column_name)
            if not sheet_name:  # the only name is that of a sheet
                column_name = None
        except OptionError:  # the name is that of a column, and not of a sheet
            grid = _read_grid(path, sheet_name)
        rows = grid.get_rows(range(len(grid.kinds)))
        cells = pd.DataFrame(rows, grid.line_numbers).replace(_ESCAPE_PATTERN, "", regex=True)
        self.column_texts = [set(cells[column]) for column in cells]
        widths = pd.Series(np.count_nonzero(grid.kinds, axis=1), cells.index)
        tables = [
            SheetTable(path, section, widths, column_name, get_id)
            for section in _iter_sections(cells)
        ]
        tables = [table for table in tables if len(table.headings) > 1]
        if not tables:
            raise ValueError(f"{path} needs two columns: the samples, and something about them.")
        self._tables = [table for table in tables if not column_name or table.column is not None]
        if not self._tables:
            headings = max(tables, key=lambda table: table.cells.size).format_headings()
            raise ValueError(f"{path} has no column {column_name!r}, only {headings}.")

    def find_groups(self, labels: pd.Series) -> pd.Series:
        """Return each sample's entry in the named column, or in the only one beside the labels."""
        return self._select_table(labels).find_groups(labels)

    def find_values(self, labels: pd.Series) -> pd.Series:
        """Return the same entries as `find_groups`, with NaN for those that are missing."""
        values = self._select_table(labels).find_entries(labels)
        return values.mask(_is_missing(values))

    def find_pairs(
        self, first_labels: pd.Series, second_labels: pd.Series
    ) -> list[tuple[str, str]]:
        """Return the IDs in the rows that name a sample of each of two files."""
        table = self._select_table(first_labels)
        if table.column is None and set(PARTNERS_HEADINGS) <= set(table.lowercase_headings):
            return table.find_accepted_pairs(first_labels, second_labels)
        return table.find_pairs(first_labels, second_labels)

    def link_ids(self, labels_by_file: list[pd.Series]) -> list[pd.Index]:
        """Return each file's new IDs: the names in the named column, or else in the first file."""
        return self._select_table(labels_by_file[0]).link_ids(labels_by_file)

    def _select_table(self, labels: pd.Series) -> SheetTable:
        """Return the table of the section that holds most of the ``labels``."""
        table = max(self._tables, key=lambda table: table.find_id_column(labels).ids.nunique())
        table.check_row_lengths()
        return table


class SheetTable:
    """One section of a sheet, from its header on.

    Rows are found by the labels that they hold, so a header is just a row that names no sample.

    Attributes
    ----------
    cells : DataFrame
        Text, indexed by line number.
    column : int or None
        The column that the user named.
    """

    def __init__(
        self,
        path: str,
        section: pd.DataFrame,
        widths: pd.Series,
        column_name: str | None,
        get_id: Callable[[str], str],
    ) -> None:
        """Find the header: the first row that has ``column_name``, or else the first full row."""
        self.path = path
        self.get_id = get_id
        lengths = _count_cells(section)
        header_index = _find_first_full_row(lengths)
        self.column: int | None = None
        location = _find_cell(section, column_name) if column_name else None
        if location:
            header_index, self.column = location
        n_columns = lengths.iloc[header_index:].max()
        self.cells = section.iloc[header_index:, :n_columns]
        self.headings = self.cells.iloc[0].tolist()
        self.lowercase_headings = [heading.lower() for heading in self.headings]
        self._header_width = widths[self.cells.index[0]]
        # R and pandas number the rows, in a first column without a heading.
        is_numeric = pd.to_numeric(self.cells[0].iloc[1:], errors="coerce").notna().all()
        self._has_row_numbers = len(self.headings) > 2 and not self.headings[0] and is_numeric

    def check_row_lengths(self) -> None:
        """Raise ValueError for a row that is longer than the header, as its cells are shifted."""
        lengths = _count_cells(self.cells)
        excess_lengths = lengths[lengths > self._header_width]
        if len(excess_lengths):
            reason = f"expected {self._header_width} cells, found {excess_lengths.iloc[0]}."
            raise ValueError(f"{self.path}: row {excess_lengths.index[0]}: {reason}")

    def format_headings(self) -> str:
        """Return the column headings, for a message."""
        return format_items(list(filter(None, self.headings)), MAX_LISTED_COLUMNS)

    def find_id_column(self, labels: pd.Series, columns: Sequence[int] | None = None) -> IdColumn:
        """Return the one of ``columns`` that holds most of the ``labels``, or of their IDs."""
        ids = labels.index.map(str).tolist()
        candidates = []
        for column in self.cells.columns if columns is None else columns:
            texts = self.cells[column].unique().tolist()
            normalized_ids = normalize_labels(ids, list(map(self.get_id, texts)))
            for keys, text_keys in ((labels, texts), normalized_ids):
                ids_by_key = dict(zip(keys, ids, strict=True))
                ids_by_text = pd.Series(text_keys, texts).map(ids_by_key)
                candidates.append(IdColumn(column, self.cells[column].map(ids_by_text)))
        return max(candidates, key=self._score_id_column)

    def find_entries(self, labels: pd.Series) -> pd.Series:
        """Return each sample's text in the value column, or "" if the table lacks the sample."""
        id_column = self.find_id_column(labels, self._list_other_columns(self.column))
        values = self.cells[self._select_value_column(id_column.column)]
        entries_by_id = self._index_by_id(id_column.ids, values)
        entries = entries_by_id.reindex(labels.index.map(str), fill_value="")
        name = None if self.column is None else self.headings[self.column]
        return entries.set_axis(labels.index).rename(name)

    def find_groups(self, labels: pd.Series) -> pd.Series:
        """Return each sample's group; raise ValueError for a missing or misspelt one."""
        groups = self.find_entries(labels)
        self._check_group_names(groups[~groups.isin(labels.index)])  # any ID is a valid name
        return groups

    def find_accepted_pairs(
        self, first_labels: pd.Series, second_labels: pd.Series
    ) -> list[tuple[str, str]]:
        """Return the IDs in the accepted rows of a partners.csv, after its implied known pairs.

        The file omits the objects in known pairs. If it omits exactly the IDs that both files have,
        then those were the known pairs.
        """
        columns = map(self.lowercase_headings.index, PARTNERS_HEADINGS)
        first_column, second_column, accepted_column = columns
        rows = self.cells.iloc[1:]
        is_accepted = rows[accepted_column].str.lower().map(BOOLEAN_BY_TEXT)
        if is_accepted.hasnans:
            line_number = is_accepted.isna().idxmax()
            reason = f"accepted must be True or False; got {rows[accepted_column][line_number]!r}."
            raise ValueError(f"{self.path}: row {line_number}: {reason}")
        # An unknown label stays, for the caller to report.
        first_ids = self.find_id_column(first_labels, [first_column]).ids.iloc[1:]
        second_ids = self.find_id_column(second_labels, [second_column]).ids.iloc[1:]
        pairs = pd.concat([first_ids, second_ids], axis=1).fillna(rows)

        accepted_pairs = list(pairs[is_accepted.astype(bool)].itertuples(index=False, name=None))
        shared_pairs = _list_shared_ids(first_labels.index, second_labels.index)
        omitted_ids = set(first_labels.index.map(str)) - set(first_ids)
        if omitted_ids == {first_id for first_id, _ in shared_pairs}:
            return shared_pairs + accepted_pairs
        return accepted_pairs

    def find_pairs(
        self, first_labels: pd.Series, second_labels: pd.Series
    ) -> list[tuple[str, str]]:
        """Return the IDs in the rows that name a sample of each of two files."""
        if self.column is None:
            first_column = int(self._has_row_numbers)
        else:
            other_columns = self._list_other_columns(self.column)
            first_column = self.find_id_column(first_labels, other_columns).column
        second_column = self._select_value_column(first_column)
        first_ids = self.find_id_column(first_labels, [first_column]).ids
        second_ids = self.find_id_column(second_labels, [second_column]).ids
        ids = pd.DataFrame({0: first_ids, 1: second_ids})
        cells = self.cells[[first_column, second_column]].set_axis([0, 1], axis=1)
        # Rows such as QIIME 2's #q2:types precede or follow the header.
        is_comment = self.cells[0].str.startswith("#")
        is_header = is_comment | ((~is_comment).cumsum() == 1)
        is_blank = (cells.isin(MISSING_MARKERS) & ids.isna()).any(axis=1)
        is_skipped = is_blank | (is_header & ids.isna().all(axis=1))
        pairs = ids.fillna(cells)[~is_skipped]  # an unknown label stays, for Pairing to report
        return list(zip(pairs[0], pairs[1], strict=True))

    def link_ids(self, labels_by_file: list[pd.Series]) -> list[pd.Index]:
        """Return each file's new IDs: the names in the named column, or else in the first file."""
        ids_by_file = list(map(self._find_unique_id_column, labels_by_file))
        id_table = pd.concat(ids_by_file, axis=1)
        names = id_table.bfill(axis=1).iloc[:, 0]  # each row's ID in the first file that has it
        if self.column is not None:
            given_names = self.cells[self.column]
            names = given_names.mask(given_names.isin(MISSING_MARKERS), names)
        linked_ids = []
        for labels, ids in zip(labels_by_file, ids_by_file, strict=True):
            names_by_id = self._index_by_id(ids, names).to_dict()
            new_ids = [names_by_id.get(str(sample_id), sample_id) for sample_id in labels.index]
            linked_ids.append(pd.Index(new_ids))
        return linked_ids

    def _score_id_column(self, id_column: IdColumn) -> float:
        """Return the number of distinct IDs, halved for the column of row numbers."""
        is_row_numbers = self._has_row_numbers and id_column.column == 0
        return id_column.ids.nunique() / (2 if is_row_numbers else 1)

    def _find_unique_id_column(self, labels: pd.Series) -> pd.Series:
        """Return each row's ID; raise ValueError if two columns fit equally well and disagree."""
        id_column = self.find_id_column(labels)
        reordered_columns = [*self._list_other_columns(id_column.column), id_column.column]
        if not self.find_id_column(labels, reordered_columns).ids.equals(id_column.ids):
            raise ValueError(
                f"{self.path} has {format_items(labels, 2)} in two columns. Rename one."
            )
        return id_column.ids

    def _check_group_names(self, groups: pd.Series) -> None:
        """Raise ValueError if a group is missing, or differs from another only in case."""
        invalid_groups = groups[_is_missing(groups)]
        if len(invalid_groups):
            message = f"{self.path} has no group for {format_items(invalid_groups.index)}"
            if groups.name is not None:
                message += f" in the column {groups.name!r}"
            if any(invalid_groups):
                message += f": it says {format_items(invalid_groups.unique())}"
            raise ValueError(f"{message}.")
        names = pd.Series(groups.unique(), dtype=object)
        similar_names = names[names.str.casefold().duplicated(keep=False)]
        if len(similar_names):
            raise ValueError(
                f"{self.path} has the groups {format_items(similar_names)}. Spell them alike."
            )

    def _index_by_id(self, ids: pd.Series, values: pd.Series) -> pd.Series:
        """Return the value for each ID. A sample's rows may repeat, but must agree."""
        rows = pd.DataFrame({"id": ids, "value": values}).dropna().drop_duplicates()
        return rows.value.set_axis(check_unique_labels(pd.Index(rows.id), self.path))

    def _list_other_columns(self, column: int | None) -> list[int]:
        """Return all the columns but ``column``."""
        return [other for other in self.cells.columns if other != column]

    def _select_value_column(self, id_column: int) -> int:
        """Return the named column, or else the only one beside the IDs and any row numbers."""
        if self.column is not None:
            return self.column
        columns = self._list_other_columns(id_column)
        value_columns = [column for column in columns if column or not self._has_row_numbers]
        if len(value_columns) > 1:
            advice = f"Choose one, as {self.path}::COLUMN."
            raise ValueError(f"{self.path} has the columns {self.format_headings()}. {advice}")
        return value_columns[0]


def _is_missing(entries: pd.Series) -> pd.Series:
    """Return a mask of the ``entries`` that are blank, a missing marker or a formula's error."""
    is_marker = entries.str.upper().isin(MISSING_MARKERS)
    return is_marker | entries.str.fullmatch(_FORMULA_ERROR_PATTERN)


def _list_shared_ids(first_ids: pd.Index, second_ids: pd.Index) -> list[tuple[str, str]]:
    """Return the IDs that two labelled files share, as each file spells them."""
    if not (has_explicit_labels(first_ids) and has_explicit_labels(second_ids)):
        return []
    indexer = np.asarray(align_labels(second_ids, first_ids, unmatched="ignore"))
    return [(str(first_ids[i]), str(second_ids[j])) for i, j in enumerate(indexer) if j >= 0]


def _read_grid(path: str, sheet_name: str | None) -> CellGrid:
    """Return the cells of a text file, or of one sheet of a workbook."""
    with open_table(Path(path), sheet_name, square=False) as content:
        if not isinstance(content, DelimitedSource):
            raise ParseError("a sample sheet must be text or a workbook.")
        return parse_grid(content, has_categories=True)


def _iter_sections(cells: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield the parts between titles such as [Data] that have two columns, without a margin."""
    is_filled = cells != ""
    follows_blank_line = cells.index.to_series().diff() > 1
    is_title = (is_filled.sum(axis=1) == 1) & (cells[0].str.startswith("[") | follows_blank_line)
    for _, section in cells.groupby(is_title.cumsum()):
        section_rows = is_filled.loc[section.index]
        table_rows = section_rows[section_rows.sum(axis=1) > 1]
        if len(table_rows):
            first_column = table_rows.any().idxmax()
            table = section.loc[:, first_column:]
            yield table.set_axis(range(table.shape[1]), axis=1)


def _count_cells(cells: pd.DataFrame) -> pd.Series:
    """Count the cells of each row up to its last one that is not empty."""
    column_numbers = cells.columns + 1
    filled_column_numbers = (cells != "") * column_numbers
    return filled_column_numbers.max(axis=1)


def _find_first_full_row(lengths: pd.Series) -> int:
    """Return the index of the first row that is at most one cell short of the commonest length."""
    table_length = mode(reversed(lengths[lengths > 1].tolist()))
    is_full = lengths >= max(table_length - 1, 2)
    return int(np.argmax(is_full))


def _find_cell(cells: pd.DataFrame, text: str) -> tuple[int, int] | None:
    """Return the row and column of the first cell that is ``text``; or is so but for case or #."""
    texts = cells.to_numpy(str)
    folded_texts = np.strings.lstrip(np.strings.lower(texts), "#")
    for is_match in (texts == text, folded_texts == text.lower()):
        if is_match.any():
            row, column = np.argwhere(is_match)[0].tolist()
            return row, column
    return None
