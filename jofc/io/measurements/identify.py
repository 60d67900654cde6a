"""Which header of each table names the samples: the one that holds the sample IDs.

The IDs come from a pattern, from sample sheets, or from the labels that the tables share.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress

import numpy as np

from jofc.inputs.arrays import format_items
from jofc.inputs.matrix import MAX_OBJECTS
from jofc.inputs.normalization import iter_stems
from jofc.inputs.options import OptionError
from jofc.io.headings import get_form, has_digit, is_feature_name, starts_with_feature_noun
from jofc.io.measurements.scan import SAMPLE_AXES, Header, SampleAxis, TableScan, get_other_axis
from jofc.io.measurements.select_features import MIN_ASSAY_FEATURES
from jofc.io.measurements.select_samples import IdSource, SampleHeader

MIN_MATCH_FRACTION = 0.05  # of a header's labels, for them to count as IDs
MIN_AXIS_RATIO = 5  # by which that fraction must exceed the other axis's
_TOKEN_PATTERN = re.compile(r"\d*[^\W\d_][^\W_]*")  # a word that has a letter, as S001 does
MIN_SYMBOLS_WITH_DIGITS = 0.2  # fraction of gene symbols; names of places or species have fewer


class IdPattern:
    """The ``id_pattern`` option: a regular expression for the ID within a label."""

    def __init__(self, pattern: str | None) -> None:
        """Compile ``pattern``. Without one, no label matches."""
        self.is_given = bool(pattern)
        try:
            self.regex = re.compile(pattern or "(?!)")
        except re.error as error:
            reason = f" is no regular expression: {pattern!r} gives {error}."
            raise OptionError("", "id_pattern", reason) from None

    def get_id(self, label: object) -> str:
        """Return the match's groups joined by dashes, the match, or else the whole label."""
        match = self.regex.search(str(label))
        if match is None:
            return str(label)
        return "-".join(match.groups("")) if self.regex.groups else match[0]


@dataclass(frozen=True)
class HeaderMatch:
    """The labels of a header that are IDs."""

    header: Header
    is_id: np.ndarray
    n_ids: int  # distinct ones
    is_exact: bool = True  # False if they match only without a suffix

    @property
    def fraction(self) -> float:
        """The fraction of the labels that are IDs."""
        return self.n_ids / max(len(self.header.positions), 1)


@dataclass
class TableState:
    """One file of a study, and what is known so far about its samples."""

    name: str
    scan: TableScan | None  # None for a matrix
    axis: SampleAxis | None = None
    sample_header: SampleHeader | None = None
    matrix_labels: Sequence[str] = field(default_factory=list)

    def list_headers(self) -> list[Header]:
        """Return the headers that may still turn out to name the samples."""
        if self.sample_header:
            return [self.sample_header.header] if self.sample_header.header else []
        if self.scan is None:
            return []
        axes = [self.axis] if self.axis else SAMPLE_AXES
        return [header for axis in axes for header in self.scan.headers[axis]]


class SampleIdentifier:
    """Finds the sample header of each table of a study.

    Parameters
    ----------
    pattern : IdPattern
    sheet_columns : dict
        The columns of the sample sheets, by how complete their list of samples is meant to be.
    paired : bool
        Whether the tables are of the same samples.
    """

    def __init__(
        self, pattern: IdPattern, sheet_columns: dict[IdSource, list[set[str]]], paired: bool = True
    ) -> None:
        """Store the sources of IDs."""
        self.pattern = pattern
        self.paired = paired
        self.sheet_keys = {
            source: [{pattern.get_id(cell).casefold() for cell in cells} for cells in columns]
            for source, columns in sheet_columns.items()
            if columns
        }
        self._stems_by_header: dict[Header, list[list[str]]] = {}

    def identify_samples(self, tables: Sequence[TableState]) -> None:
        """Set the ``sample_header`` of each table in which a source of IDs matches a header."""
        measurements = [table for table in tables if table.scan]
        for table in measurements:
            self.apply_explicit_ids(table)
        # One table's axis can determine another's, so the tables whose axis is known come first.
        for _ in measurements:
            for table in measurements:
                others = [other for other in tables if other is not table]
                known_others = [other for other in others if other.axis]
                self._apply_shared_labels(table, known_others)
                self._apply_shared_labels(table, others)

    def apply_explicit_ids(self, table: TableState) -> None:
        """Set the ``sample_header`` of ``table`` if the pattern or a sheet matches a header."""
        if self.pattern.is_given:
            _apply_match(table, self._match_pattern, "pattern")
        for source, key_sets in self.sheet_keys.items():
            match_sheet = partial(self._match_best_keys, key_sets=key_sets)
            _apply_match(table, match_sheet, source if self.paired else "partial")

    def _apply_shared_labels(self, table: TableState, others: list[TableState]) -> None:
        """Set the ``sample_header`` of ``table`` if a header shares labels with the ``others``."""
        if table.sample_header or not others:
            return
        keys = self._collect_keys(others, with_row_numbers=True)
        names = self._collect_keys(others, with_row_numbers=False)
        are_axes_unknown = not table.axis and not any(other.axis for other in others)

        def match_shared(header: Header) -> HeaderMatch:
            """Match ``header`` with the labels of the other tables."""
            # Two files that both have names beside their row numbers are linked by the names.
            other_keys = names if _is_redundant_numbering(table, header) else keys
            match = self._match_keys(header, other_keys)
            is_mostly_shared = match.fraction >= 0.5
            if is_mostly_shared and not self.paired and not table.axis:
                return replace(match, n_ids=0)  # two collections share their features
            return match

        match = _select_match(table, match_shared)
        if match is None:
            return
        if are_axes_unknown and _may_be_features(match.header, table, others):
            return
        _set_header(table, match, "shared" if self.paired else "partial")

    def _collect_keys(self, tables: list[TableState], with_row_numbers: bool) -> set[str]:
        """Return every normalisation of the labels that may be the samples of ``tables``."""
        keys: set[str] = set()
        for table in tables:
            matrix_ids = list(map(self.pattern.get_id, table.matrix_labels))
            keys.update(*iter_stems(matrix_ids))
            for header in table.list_headers():
                if with_row_numbers or not _is_redundant_numbering(table, header):
                    keys.update(*self._get_stems(header))
        return keys

    def _get_stems(self, header: Header) -> list[list[str]]:
        """Return each normalisation of the header's IDs; none, if they are too many for samples."""
        if len(header.positions) > MAX_OBJECTS:
            return []
        if header not in self._stems_by_header:
            ids = list(map(self.pattern.get_id, header.labels))
            self._stems_by_header[header] = list(iter_stems(ids))
        return self._stems_by_header[header]

    def _match_pattern(self, header: Header) -> HeaderMatch:
        """Match the labels of ``header`` with the pattern."""
        is_id = np.array([self.pattern.regex.search(label) is not None for label in header.labels])
        n_ids = 0 if header.is_numeric else len(set(compress(header.labels, is_id)))
        return HeaderMatch(header, is_id, n_ids)

    def _match_best_keys(self, header: Header, key_sets: list[set[str]]) -> HeaderMatch:
        """Match the labels of ``header`` with the one of ``key_sets`` that has most of them."""
        matches = (self._match_keys(header, keys) for keys in key_sets)
        return max(matches, key=lambda match: match.n_ids)

    def _match_keys(self, header: Header, keys: set[str]) -> HeaderMatch:
        """Match the labels of ``header`` with ``keys``, without suffixes if that finds far more."""
        normalizations = self._get_stems(header)
        stems: list[str] = []
        for candidate_stems in normalizations:
            if len(keys.intersection(candidate_stems)) > 2 * len(keys.intersection(stems)):
                stems = candidate_stems
        matched_keys = keys.intersection(stems) - {""}
        is_id = np.array([stem in matched_keys for stem in stems], dtype=bool)
        # Values match a few numeric IDs by chance, and one stem is all that gene_1, gene_2 share.
        min_ids = len(stems) // 2 + 1 if header.is_numeric else min(2, len(stems))
        n_ids = len(matched_keys) if len(matched_keys) >= min_ids else 0
        is_exact = bool(normalizations) and stems == normalizations[0]
        return HeaderMatch(header, is_id, n_ids, is_exact)


def get_sample_header(table: TableState) -> SampleHeader:
    """Return the header that IDs chose, or else the default; raise OptionError if there is none."""
    if table.sample_header:
        return table.sample_header
    scan = table.scan
    assert scan is not None
    if table.axis is None:
        rows = _format_examples(scan, "rows")
        columns = _format_examples(scan, "columns")
        raise OptionError(
            f"Cannot infer whether the samples of {table.name} are its rows ({rows}) or its "
            f"columns ({columns}). Say what they are with ",
            "samples, id_pattern or ids",
            ".",
        )
    return SampleHeader(table.axis, scan.get_default_header(table.axis))


def _format_examples(scan: TableScan, axis: SampleAxis) -> str:
    """Return the first labels of ``axis``, for a message."""
    header = scan.get_default_header(axis)
    if header is None:
        return "no labels"
    return format_items([header.cells[position] for position in scan.dense_lines[axis]], 2)


def _apply_match(
    table: TableState, match_header: Callable[[Header], HeaderMatch], source: IdSource
) -> None:
    """Set the ``sample_header`` of ``table``, if it has none and one header clearly matches."""
    if table.sample_header:
        return
    match = _select_match(table, match_header)
    if match:
        _set_header(table, match, source)


def _set_header(table: TableState, match: HeaderMatch, source: IdSource) -> None:
    """Record that the header of ``match`` names the samples of ``table``."""
    table.axis = match.header.axis
    table.sample_header = SampleHeader(
        table.axis, match.header, match.is_id, source, match.is_exact
    )


def _select_match(
    table: TableState, match_header: Callable[[Header], HeaderMatch]
) -> HeaderMatch | None:
    """Return the best header's match, or None if it has few IDs or both axes have many."""

    def get_weight(match: HeaderMatch) -> float:
        """Return the number of IDs, halved for row numbers, which any list of numbers matches."""
        return match.n_ids / 2 if _is_redundant_numbering(table, match.header) else match.n_ids

    best_matches = []
    for axis in SAMPLE_AXES:
        headers = [header for header in table.list_headers() if header.axis == axis]
        if headers:
            best_matches.append(max(map(match_header, headers), key=get_weight))
    if not best_matches:
        return None
    *other_matches, best_match = sorted(best_matches, key=lambda match: match.fraction)
    other_fraction = sum(match.fraction for match in other_matches)
    is_clear = best_match.fraction >= max(MIN_MATCH_FRACTION, MIN_AXIS_RATIO * other_fraction)
    return best_match if is_clear else None


def _is_redundant_numbering(table: TableState, header: Header) -> bool:
    """Return whether ``header`` holds row numbers, and another header holds names."""
    default_header = table.scan.get_default_header(header.axis) if table.scan else None
    return header is not default_header and header.is_row_numbers


def _may_be_features(header: Header, table: TableState, others: list[TableState]) -> bool:
    """Return whether the labels that the tables share may be features and not samples.

    Two assays of the same genes share those, and may spell their samples differently.
    """
    scan = table.scan
    cross_header = scan.get_default_header(get_other_axis(header.axis)) if scan else None
    if cross_header is None:
        return False
    labels = header.labels
    if 2 * sum(map(starts_with_feature_noun, labels)) > len(labels):
        return True
    other_headers = list(chain.from_iterable(other.list_headers() for other in others))
    label_set = set(labels)
    matched_header = max(other_headers, key=lambda other: len(label_set.intersection(other.labels)))
    if _has_feature_heading(header) and _has_feature_heading(matched_header):
        return True
    unmatched_headers = [other for other in other_headers if other is not matched_header]
    if _share_id_tokens(cross_header, unmatched_headers):
        return True
    return len(labels) > len(cross_header.labels) and _resemble_gene_symbols(labels)


def _has_feature_heading(header: Header) -> bool:
    """Return whether ``header`` labels the rows, under a heading such as "Hugo_Symbol"."""
    return header.axis == "rows" and is_feature_name(header.heading)


def _share_id_tokens(header: Header, other_headers: list[Header]) -> bool:
    """Return whether most IDs of ``header`` recur in ``other_headers``, under any prefix."""
    tokens = _collect_unique_tokens(header.labels)
    other_labels = chain.from_iterable(other.labels for other in other_headers)
    shared_tokens = tokens & _collect_unique_tokens(other_labels)
    return 2 * len(shared_tokens) > len(header.labels)


def _collect_unique_tokens(labels: Iterable[str]) -> set[str]:
    """Return the words, in lower case, that occur in exactly one of the ``labels``."""
    counts = Counter(_TOKEN_PATTERN.findall(" ".join(labels).casefold()))
    return {token for token, count in counts.items() if count == 1}


def _resemble_gene_symbols(labels: Sequence[str]) -> bool:
    """Return whether many labels are single words with digits, and they have no common form."""
    initials = Counter(get_form(label[:1]) for label in labels)
    forms = Counter(map(get_form, labels))
    if 2 * max(initials.values()) > len(labels) or len(forms) < MIN_ASSAY_FEATURES:
        return False
    n_symbols = sum(has_digit(label) and label.isalnum() for label in labels)
    return n_symbols >= MIN_SYMBOLS_WITH_DIGITS * len(labels)
