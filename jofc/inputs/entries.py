"""Validation of the entries of a table of dissimilarities, square or not."""

import numpy as np
import pandas as pd

from jofc.inputs.arrays import canonicalize_nans, format_first_cell
from jofc.inputs.rounding import FLOAT32_RTOL


def check_entries(
    values: np.ndarray, name: str, row_labels: pd.Index | None, column_labels: pd.Index | None
) -> np.ndarray:
    """Return ``values``, or raise ValueError if an entry is infinite or negative.

    Entries that are negative only by rounding error, as in 1 - cosine, are set to 0.
    """
    values = canonicalize_nans(values)
    if (values < 0).any():
        # The tolerance is per row, so that a row's result does not depend on its batch.
        row_maxima = np.fmax.reduce(values, axis=1, keepdims=True)
        values = np.where((values < 0) & (values >= -FLOAT32_RTOL * row_maxima), 0, values)
    for description, is_invalid in (("an infinite", np.isinf(values)), ("a negative", values < 0)):
        if is_invalid.any():
            cell = format_first_cell(is_invalid, row_labels, column_labels)
            raise ValueError(
                f"{name} has {description} entry, {values[is_invalid][0]:g}, at {cell}. "
                "Entries must be finite and not negative; leave a missing one as NaN."
            )
    return values


def check_no_missing(
    values: np.ndarray,
    name: str,
    row_labels: pd.Index | None,
    column_labels: pd.Index | None,
    method_name: str,
) -> None:
    """Raise ValueError if ``values`` has a NaN, which the method ``method_name`` cannot take."""
    is_missing = np.isnan(values)
    if is_missing.any():
        cell = format_first_cell(is_missing, row_labels, column_labels)
        raise ValueError(
            f"{name} has {is_missing.sum()} missing cells (NaN), the first at {cell}. "
            f"{method_name} needs them all; MDS, PrM and JOFC can handle missing values."
        )
