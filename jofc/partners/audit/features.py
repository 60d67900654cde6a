"""What the audit takes from the measurements, beyond their dissimilarities."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from jofc._numerics.summaries import get_even_indices
from jofc.inputs.arrays import canonicalize_nans
from jofc.inputs.labels import has_explicit_labels
from jofc.inputs.library_size import is_skewed, normalize_library_sizes
from jofc.inputs.matrix import Matrix
from jofc.inputs.ranks import compute_rank_scores
from jofc.partners.scores import preprocess_matrix

MAX_SHARED_ENTRIES = 2_500_000  # records times shared features; beyond it, features are sampled


def preprocess_measurements(
    tables: Sequence[pd.DataFrame | None], object_indices: Sequence[np.ndarray]
) -> list[pd.DataFrame | None]:
    """Return each table's measured features, scaled to one library size, and indexed by object.

    A table with categories gives None, since its columns have no common unit.
    """
    numeric_tables = list(map(_select_varying_features, tables, object_indices, strict=True))
    named_tables = [
        table
        for table in numeric_tables
        if table is not None and has_explicit_labels(table.columns)
    ]
    annotations = [
        name for pair in combinations(named_tables, 2) for name in _find_annotations(*pair)
    ]
    return [_normalize_features(table, annotations) for table in numeric_tables]


def _select_varying_features(
    table: pd.DataFrame | None, objects: np.ndarray
) -> pd.DataFrame | None:
    """Return the columns that vary, under casefolded names; or None if any is not numeric."""
    if table is None or not all(map(pd.api.types.is_numeric_dtype, set(table.dtypes))):
        return None
    values = canonicalize_nans(table.to_numpy(float, na_value=np.nan))
    is_varying = np.fmin.reduce(values) < np.fmax.reduce(values)
    names = table.columns[is_varying].map(str).str.casefold()
    columns = names if has_explicit_labels(table.columns) else None
    return pd.DataFrame(values[:, is_varying], objects, columns, copy=False)


def _find_annotations(first: pd.DataFrame, second: pd.DataFrame) -> pd.Index:
    """Return the names of the features that are equal in both tables, unless most of them are.

    Such a feature, like age, was copied by label and not measured, so it confirms a wrong label.
    """
    first, second = (table.loc[:, ~table.columns.duplicated()] for table in (first, second))
    first_shared, second_shared = first.align(second, join="inner")
    x = first_shared.to_numpy()
    y = second_shared.to_numpy()
    is_equal = (x == y).any(axis=0) & ~((x < y) | (x > y)).any(axis=0)  # blanks do not count
    are_concordant_assays = 2 * is_equal.sum() > min(first.shape[1], second.shape[1])
    return first_shared.columns[is_equal & (not are_concordant_assays)]


def _normalize_features(table: pd.DataFrame | None, annotations: list[str]) -> pd.DataFrame | None:
    """Return ``table`` without ``annotations`` and scaled to one library size; None if empty."""
    if table is None or table.columns.isin(annotations).all():
        return None
    features = table.drop(columns=annotations, errors="ignore")
    values = features.to_numpy()
    _, values = normalize_library_sizes(values, values)
    return pd.DataFrame(values, features.index, features.columns, copy=False)


def compute_completeness(table: pd.DataFrame) -> np.ndarray:
    """Return how many values each row has, relative to the median row, and at most 1."""
    counts = np.count_nonzero(~np.isnan(table.to_numpy()), axis=1)
    return np.minimum(counts / max(np.median(counts), 1), 1)


def compute_magnitude_distances(table: pd.DataFrame, order: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances between the rows ``order``, without scaling the features.

    Ranks weigh a noisy feature like a strong one, and skip blanks, which often mean "low". Here
    abundances are logarithms, and a blank is the table's minimum.
    """
    values = table.to_numpy()[order]
    if not (values < 0).any() and is_skewed(values):
        values += np.nanmin(values, where=values > 0, initial=np.inf)
        np.log(values, out=values)
    values[np.isnan(values)] = np.nanmin(values)
    values /= np.abs(values).max()  # so that the sums cannot overflow
    values -= values.mean(axis=0)
    values /= np.abs(values).max()
    points = values.astype(np.float32)
    products = (points @ points.T).astype(float)
    squared_norms = products.diagonal()
    distances = np.sqrt(np.maximum(squared_norms[:, None] + squared_norms - 2 * products, 0))
    return preprocess_matrix(Matrix.from_values(distances, None, "magnitudes"))


def rank_shared_features(
    tables: Sequence[pd.DataFrame | None], n_records: Sequence[int]
) -> list[pd.DataFrame]:
    """Return each table's standardised ranks for the feature names that another table has too.

    A blank gets 0, and features that repeat a name are averaged.
    """
    name_counts = Counter(
        name
        for table in tables
        if table is not None and has_explicit_labels(table.columns)
        for name in table.columns.unique()
    )
    names = pd.Index(sorted(name for name, count in name_counts.items() if count > 1), dtype=object)
    names = names[get_even_indices(len(names), MAX_SHARED_ENTRIES // max(n_records))]
    return [_rank_features(table, names, n) for table, n in zip(tables, n_records, strict=True)]


def _rank_features(table: pd.DataFrame | None, names: pd.Index, n_records: int) -> pd.DataFrame:
    """Return the standardised ranks of the features of ``table`` that have one of the ``names``."""
    if table is None or not table.columns.isin(names).any():
        return pd.DataFrame(index=range(n_records))
    selected = table.loc[:, table.columns.isin(names)]
    values = selected.to_numpy()
    _, scores = compute_rank_scores(values, values)
    by_feature = pd.DataFrame(np.nan_to_num(scores).T.astype(np.float32), selected.columns)
    return by_feature.groupby(level=0).mean().T
