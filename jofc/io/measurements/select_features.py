"""Which lines beyond a header are features, and which describe the samples or end the table."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jofc._numerics.cells import CellKind
from jofc.io.grid import CellGrid
from jofc.io.headings import (
    NON_FEATURE_PATTERN,
    SAMPLE_ANNOTATION_PATTERN,
    are_serial_names,
    get_form,
    has_digit,
    is_annotation_name,
)

# Numbers about the samples, such as a dose, can be told only from a block that is plainly one
# assay: this many features, or the smaller number if their names have one form.
MIN_ASSAY_FEATURES = 20
MIN_UNIFORM_FEATURES = 8
NUMERIC_LINES_PER_TEXT_LINE = 4  # at most, in a block of annotation


class _RowSummary(NamedTuple):
    """What each row of a grid holds in the columns of the samples."""

    n_values: np.ndarray
    is_blank: np.ndarray  # no value, text or marker of a missing value
    is_text: np.ndarray  # some text, and at least as much as values


def select_features(
    grid: CellGrid, header_line: int, samples: np.ndarray, labels: list[str], has_categories: bool
) -> np.ndarray:
    """Return the rows of ``grid`` that are features of the columns ``samples``.

    ``header_line`` is -1 if the samples have no labels. ``labels`` has a name, or an empty string,
    for each row. A row with a few cells of text is returned too, because those are errors. With
    ``has_categories``, sample annotation counts as features.
    """
    summary = _summarize_rows(grid, samples)
    rows = _list_body_rows(summary.n_values, header_line)
    is_dense = 2 * summary.n_values > len(samples)
    rows = _drop_footer(rows, is_dense, _find_breaks(grid, summary.is_blank))
    is_counter = np.array(list(map(NON_FEATURE_PATTERN.fullmatch, labels)), dtype=bool)
    is_skipped = summary.is_blank | is_counter
    filled_rows = rows[~is_skipped[rows]]
    features = filled_rows[~summary.is_text[filled_rows]]
    if not len(features):
        return features
    if any(labels) and not has_categories:
        features = _drop_annotation_blocks(filled_rows, summary.is_text, labels)
        features = _drop_non_serial_names(features, labels)
        features = _drop_sample_annotation(features, labels)
    is_padded = grid.kinds[:, samples[-1]] == CellKind.EMPTY
    return _add_enclosed_rows(features, summary, is_padded, labels)


def drop_named_annotation(rows: np.ndarray, labels: list[str]) -> np.ndarray:
    """Return ``rows`` less those at either end that are named like Length, if IDs remain."""
    inner_rows = _strip_rows(rows, labels, is_annotation_name)
    if len(inner_rows) == len(rows):
        return rows
    n_numbered = sum(has_digit(labels[row]) for row in inner_rows)
    return inner_rows if 2 * n_numbered > len(rows) else rows


def _summarize_rows(grid: CellGrid, samples: np.ndarray) -> _RowSummary:
    """Return what each row of ``grid`` holds in the columns ``samples``."""
    is_sample = np.zeros(grid.kinds.shape[1], bool)
    is_sample[samples] = True
    n_values = np.count_nonzero((grid.kinds >= CellKind.INTEGER) & is_sample, axis=1)
    n_texts = np.count_nonzero((grid.kinds == CellKind.TEXT) & is_sample, axis=1)
    n_markers = np.count_nonzero((grid.kinds == CellKind.MISSING) & is_sample, axis=1)
    return _RowSummary(
        n_values,
        is_blank=n_values + n_texts + n_markers == 0,
        is_text=n_texts >= np.maximum(n_values, 1),
    )


def _list_body_rows(n_values: np.ndarray, header_line: int) -> np.ndarray:
    """Return the rows after the header, or those before it if more of them have values."""
    rows_before = np.arange(header_line)
    rows_after = np.arange(header_line + 1, len(n_values))
    if np.count_nonzero(n_values[rows_before]) > np.count_nonzero(n_values[rows_after]):
        return rows_before
    return rows_after


def _find_breaks(grid: CellGrid, is_blank: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that are blank, or that follow a skipped line of the file."""
    is_break = is_blank.copy()
    if not grid.is_transposed:
        is_break[1:] |= np.diff(grid.line_numbers) > 1
    return is_break


def _add_enclosed_rows(
    features: np.ndarray, summary: _RowSummary, is_padded: np.ndarray, labels: list[str]
) -> np.ndarray:
    """Return ``features`` with the rows between them that are unmeasured or have invalid cells.

    A labelled blank row is an unmeasured feature if it ``is_padded`` with empty cells up to the
    last sample; a subheading ends earlier. A row that mixes numbers and text has invalid cells.
    """
    rows = np.arange(features[0], features[-1])
    has_label = np.array([bool(labels[row]) for row in rows], dtype=bool)
    is_unmeasured = summary.is_blank[rows] & is_padded[rows] & has_label
    is_mixed = summary.is_text[rows] & (summary.n_values[rows] > 0)
    return np.union1d(features, rows[is_unmeasured | is_mixed])


def _drop_footer(rows: np.ndarray, is_dense: np.ndarray, is_break: np.ndarray) -> np.ndarray:
    """Return ``rows`` up to the first break after the last row that consists mostly of values."""
    dense_rows = rows[is_dense[rows]]
    if not len(dense_rows):
        return rows
    is_footer = np.logical_or.accumulate((rows > dense_rows[-1]) & is_break[rows])
    return rows[~is_footer]


def _drop_annotation_blocks(rows: np.ndarray, is_text: np.ndarray, labels: list[str]) -> np.ndarray:
    """Return the numeric ``rows``, less those that lie among text rows before or after an assay."""
    is_numeric = ~is_text[rows]
    # The assay is the contiguous block with the highest score: a maximum subarray.
    scores = np.where(is_numeric, 1, -NUMERIC_LINES_PER_TEXT_LINE)
    prefix_sums = np.cumulative_sum(scores, include_initial=True)
    stop = int(np.argmax(prefix_sums - np.minimum.accumulate(prefix_sums)))
    start = int(np.argmin(prefix_sums[:stop]))
    is_in_block = np.zeros(len(rows), bool)
    is_in_block[start:stop] = True
    run_numbers = np.cumsum(~is_numeric)
    run_lengths = np.bincount(run_numbers, weights=is_numeric)
    is_in_block |= run_lengths[run_numbers] >= MIN_ASSAY_FEATURES
    return _keep_assay(rows[is_numeric], is_in_block[is_numeric], labels)


def _drop_non_serial_names(rows: np.ndarray, labels: list[str]) -> np.ndarray:
    """Return ``rows`` less those without digits at either end, if the others have serial names."""
    inner_rows = _strip_rows(rows, labels, lambda label: not has_digit(label))
    min_inner_rows = max(MIN_UNIFORM_FEATURES, len(rows) / 2)
    if len(inner_rows) == len(rows) or len(inner_rows) < min_inner_rows:
        return rows
    inner_labels = [labels[row] for row in inner_rows]
    return inner_rows if are_serial_names(inner_labels) else rows


def _drop_sample_annotation(rows: np.ndarray, labels: list[str]) -> np.ndarray:
    """Return ``rows`` less those at either end of an assay that are named like Class or Batch."""
    inner_rows = _strip_rows(rows, labels, SAMPLE_ANNOTATION_PATTERN.fullmatch)
    return inner_rows if len(inner_rows) >= MIN_ASSAY_FEATURES else rows


def _strip_rows(
    rows: np.ndarray, labels: list[str], predicate: Callable[[str], object]
) -> np.ndarray:
    """Return ``rows`` less the leading and trailing ones whose label satisfies ``predicate``."""
    start = 0
    stop = len(rows)
    while start < stop and predicate(labels[rows[start]]):
        start += 1
    while start < stop and predicate(labels[rows[stop - 1]]):
        stop -= 1
    return rows[start:stop]


def _keep_assay(rows: np.ndarray, is_in_block: np.ndarray, labels: list[str]) -> np.ndarray:
    """Return the block and the ``rows`` that are named like it; or all, if it is not an assay."""
    if is_in_block.all():
        return rows
    forms = np.array([get_form(labels[row]) for row in rows], dtype=object)
    [(common_form, count)] = Counter(forms[is_in_block]).most_common(1)
    n_features = np.count_nonzero(is_in_block)
    is_uniform = has_digit(common_form) and 2 * count > n_features
    min_features = MIN_UNIFORM_FEATURES if is_uniform else MIN_ASSAY_FEATURES
    if n_features < min_features:
        return rows
    return rows[is_in_block | (is_uniform & (forms == common_form))]
