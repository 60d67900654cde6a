"""The validated dissimilarity matrix, `Matrix`, and the checks that produce or inspect one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jofc._numerics.strips import pack_matrix
from jofc._numerics.summaries import MatrixStatistics, compute_matrix_statistics
from jofc.inputs.arrays import (
    canonicalize_nans,
    format_cell,
    format_first_cell,
    format_items,
    get_source_name,
    to_array,
    to_float_array,
)
from jofc.inputs.connectivity import find_connected_components
from jofc.inputs.entries import check_entries, check_no_missing
from jofc.inputs.labels import align_labels, check_unique_labels, has_explicit_labels
from jofc.inputs.mixins import ArrayOperatorsMixin, CacheMixin
from jofc.inputs.options import OptionError
from jofc.inputs.rounding import FLOAT32_RTOL, find_most_asymmetric_pair, is_diagonal_rounding_error

MAX_OBJECTS = 30_000
MAX_LISTED_COMPONENTS = 5  # in the error about a disconnected matrix
SYMMETRY_RTOL = 1e-14  # below this, either triangle already equals the mean of both
MIN_WEIGHT_RMS = 1e-6  # weights outside this range are rescaled, or their sums could overflow
MAX_WEIGHT_RMS = 1e6
OUTLIER_FACTOR = 3  # outliers are clipped at this multiple of the upper quartile
MAX_QUARTILE_ROWS = 500  # rows from which that quartile is estimated

SizeAndLabels = tuple[int, pd.Index | None]  # of the objects that a table must describe


@dataclass(frozen=True, eq=False)
class Matrix(CacheMixin, ArrayOperatorsMixin):
    """A dissimilarity matrix that has passed `check_matrix`. NumPy converts it to ``values``."""

    values: np.ndarray  # (n, n) float64, symmetric, NaN where missing; read-only
    labels: pd.Index | None
    name: str  # for messages
    rms: float  # root mean square of the observed pairs; solvers work on values / rms
    mean: float  # of the observed pairs
    n_missing_pairs: int

    @classmethod
    def from_values(
        cls,
        values: np.ndarray,
        labels: pd.Index | None,
        name: str,
        statistics: MatrixStatistics | None = None,
    ) -> Matrix:
        """Wrap ``values`` without validating them, computing their ``statistics`` if not given."""
        # The flag is set on a view, because the array may belong to the caller.
        values = np.ascontiguousarray(values).view()
        values.flags.writeable = False
        if statistics is None:
            statistics = compute_matrix_statistics(values)
        return cls(
            values, labels, name, statistics.rms, statistics.mean, statistics.n_missing_pairs
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``values``, (n, n)."""
        return self.values.shape

    @property
    def names(self) -> pd.Index:
        """The labels, or the indices 0, 1, 2, ... if there are none."""
        return pd.RangeIndex(len(self)) if self.labels is None else self.labels

    @property
    def n_observed_pairs(self) -> int:
        """The number of pairs i < j that are not missing."""
        return len(self) * (len(self) - 1) // 2 - self.n_missing_pairs

    @cached_property
    def packed(self) -> np.ndarray:
        """``values / rms`` in the packed float32 layout of the vectorised kernels."""
        return pack_matrix(self.values, 1 / self.rms)

    def __len__(self) -> int:
        """Return the number of objects."""
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return ``values`` as an array."""
        return np.array(self.values, dtype, copy=copy)

    def select_objects(self, indices: np.ndarray, name_suffix: str = "") -> Matrix:
        """Return the submatrix of the objects at ``indices``, named with ``name_suffix``."""
        labels = None if self.labels is None else self.labels[indices]
        values = self.values[indices[:, None], indices]
        return Matrix.from_values(values, labels, self.name + name_suffix)

    def replace_values(self, values: np.ndarray) -> Matrix:
        """Return a matrix of ``values`` with the same labels and name."""
        return Matrix.from_values(values, self.labels, self.name)

    def clip_outliers(self) -> Matrix:
        """Return the matrix clipped at OUTLIER_FACTOR times its upper quartile.

        This keeps one extreme value from determining the scale.
        """
        if not self.values.max() > OUTLIER_FACTOR * self.mean:
            return self
        stride = len(self) // MAX_QUARTILE_ROWS + 1
        sample = self.values[::stride]
        upper_quartile = np.quantile(sample[sample > 0], 0.75)
        return self.replace_values(np.minimum(self.values, OUTLIER_FACTOR * upper_quartile))

    def list_group_members(self, groups: np.ndarray) -> list[list[Any]]:
        """Return the labels in each group of two or more, given each object's group index."""
        non_singleton_groups = np.flatnonzero(np.bincount(groups) > 1)
        return [self.names[groups == group].tolist() for group in non_singleton_groups]

    def to_original_units(self, value: Any, power: float) -> Any:
        """Return ``value * rms**power``, which undoes the unit scale; overflow gives inf."""
        with np.errstate(over="ignore"):
            return value * np.float64(self.rms) ** power


class SquareTable(NamedTuple):
    """A square table whose columns are in the order of its rows. Its entries are unchecked."""

    values: np.ndarray  # in the dtype of the input
    labels: pd.Index | None


class WeightedMatrix(NamedTuple):
    """A matrix and the validated weights of its pairs."""

    matrix: Matrix  # NaN where the weight is zero
    weights: np.ndarray  # (n, n), in the order of the matrix, divided by weight_scale
    weight_scale: float


def check_matrix(D: ArrayLike, name: str = "D", like: SizeAndLabels | None = None) -> Matrix:
    """Validate a square dissimilarity matrix, copying it only if its values have to change.

    ``like`` gives the expected number of objects, and the labels in whose order to put them.
    """
    if isinstance(D, Matrix) and like is None:
        return D
    name = get_source_name(D, name)
    raw_values, labels = extract_square_values(D, name, like)
    matrix = _check_symmetric(raw_values, labels, name)
    diagonal = np.abs(to_float_array(raw_values.diagonal(), name))
    if not is_diagonal_rounding_error(diagonal, raw_values, matrix.rms):
        i = int(np.nanargmax(diagonal))
        raise ValueError(
            f"{name} has {float(raw_values[i, i]):g} on its diagonal, at "
            f"{format_cell(i, i, labels, labels)}; expected 0. Are these similarities? "
            "Convert them to dissimilarities first, for instance as 1 - s."
        )
    if diagonal.any():  # rounding errors or NaN
        return matrix.replace_values(_copy_with_zero_diagonal(matrix.values))
    return matrix


def check_complete_matrix(D: ArrayLike, method_name: str) -> Matrix:
    """Validate ``D`` as `check_matrix` does, and raise ValueError if a pair is missing."""
    matrix = check_matrix(D)
    if matrix.n_missing_pairs:
        check_no_missing(matrix.values, matrix.name, matrix.labels, matrix.labels, method_name)
    return matrix


def check_weights(weights: ArrayLike, matrix: Matrix) -> WeightedMatrix:
    """Validate the pair weights of ``matrix``, and mark its zero-weight pairs as missing.

    The diagonal of ``weights`` is ignored.
    """
    raw_values, labels = extract_square_values(weights, "weights", (len(matrix), matrix.labels))
    weight_matrix = _check_symmetric(raw_values, labels, "weights")
    values = weight_matrix.values
    if weight_matrix.n_missing_pairs:
        lacks_weight = np.tril(np.isnan(values) & ~np.isnan(matrix.values), -1)
        if lacks_weight.any():
            cell = format_first_cell(lacks_weight, labels, labels)
            raise ValueError(f"weights has NaN at {cell}. Give 0 to a pair that should not count.")
        values = np.nan_to_num(values)

    weight_scale = 1.0
    if weight_matrix.rms and not MIN_WEIGHT_RMS < weight_matrix.rms < MAX_WEIGHT_RMS:
        weight_scale = weight_matrix.rms
        values = values / weight_scale
    if not np.isfinite(values.diagonal()).all():  # as in weights=1 / D
        values = _copy_with_zero_diagonal(values)

    has_zero_weight = values == 0
    np.fill_diagonal(has_zero_weight, False)
    if has_zero_weight.any():
        matrix = matrix.replace_values(np.where(has_zero_weight, np.nan, matrix.values))
    return WeightedMatrix(matrix, values, weight_scale)


def check_points(
    points: Any, name: str, shape: tuple[int, ...] | None = None, labels: pd.Index | None = None
) -> np.ndarray:
    """Validate a configuration of the given ``shape``, and return it in the order of ``labels``."""
    values = to_float_array(points, name)
    if isinstance(points, pd.DataFrame):
        point_labels = check_unique_labels(points.index, name)
        values = values[align_labels(point_labels, labels, name, "the corresponding objects")]
    if values.ndim != 2 or (shape and values.shape != shape):
        raise ValueError(f"{name} must have shape {shape or '(n, d)'}; got {values.shape}.")
    if not np.isfinite(values).all():
        cell = format_first_cell(~np.isfinite(values), labels, None)
        raise ValueError(f"{name} has a missing or infinite coordinate at {cell}.")
    if not len(values) or (values == values[0]).all():
        raise ValueError(f"{name} must hold at least two different points.")
    return values


def check_size(n_objects: int, name: str) -> None:
    """Raise ValueError if ``n_objects`` exceeds MAX_OBJECTS."""
    if n_objects > MAX_OBJECTS:
        raise ValueError(
            f"{name} has {n_objects:,} objects; the limit is {MAX_OBJECTS:,}. "
            "Fit a subset, and place the rest as new objects."
        )


def check_embeddable(matrix: Matrix, d: int) -> None:
    """Raise ValueError if ``matrix`` cannot determine a configuration in ``d`` dimensions."""
    n = len(matrix)
    if n <= d:
        prefix = f"{matrix.name} has too few objects, {n}: with "
        raise OptionError(prefix, "n_components", f" at {d}, it needs at least {d + 1}.")
    if matrix.n_missing_pairs:
        check_connected(matrix)
        # Unless the pairs outnumber the free coordinates, almost any values can be fitted exactly.
        n_free_coordinates = n * d - d * (d + 1) // 2
        n_pairs = matrix.n_observed_pairs
        if n_pairs <= n_free_coordinates:
            prefix = f"{matrix.name} has too few pairs to fix {n:,} objects, {n_pairs:,}: with "
            suffix = f" at {d}, it needs over {n_free_coordinates:,}."
            raise OptionError(prefix, "n_components", suffix)
    check_not_zero(matrix)


def check_rigid(matrix: Matrix, d: int) -> None:
    """Raise ValueError if any object has ``d`` or fewer observed dissimilarities.

    With d of them its point can be reflected, and with fewer it can be rotated.
    """
    if not matrix.n_missing_pairs:
        return
    degrees = np.isfinite(matrix.values).sum(axis=1) - 1  # without the diagonal
    is_underdetermined = degrees <= d
    if is_underdetermined.any():
        objects = format_items(matrix.names[is_underdetermined])
        raise ValueError(
            f"{matrix.name} has too few pairs to fix {objects} in {d} dimensions. "
            f"Each object needs {d + 1}: add pairs, or leave these objects out."
        )


def check_not_zero(matrix: Matrix) -> None:
    """Raise ValueError if every observed dissimilarity is zero."""
    if not matrix.rms:
        raise ValueError(f"{matrix.name} is all zero: its objects cannot be distinguished.")


def check_connected(matrix: Matrix, weights: np.ndarray | None = None) -> None:
    """Raise ValueError unless the observed pairs of positive weight connect all the objects."""
    components = find_connected_components(matrix.values, weights)
    sizes = np.bincount(components)
    if len(sizes) > 1:
        smallest_components = np.argsort(sizes, kind="stable")[:MAX_LISTED_COMPONENTS]
        members = [format_items(matrix.names[components == k]) for k in smallest_components]
        raise ValueError(
            f"Missing values or zero weights split {matrix.name} into {len(sizes)} groups with "
            f"no dissimilarity between them: [{'], ['.join(members)}]. Embed each separately."
        )


def extract_square_values(
    D: ArrayLike, name: str, like: SizeAndLabels | None = None
) -> SquareTable:
    """Return the entries and labels of a square table, in the order of its rows or of ``like``."""
    if not hasattr(D, "shape"):
        D = to_float_array(D, name)
    shape = np.shape(D)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"{name} must be a square matrix of dissimilarities; got shape {shape}. "
            "jofc.dissimilarity() makes one from a table of measurements."
        )
    check_size(shape[0], name)
    if isinstance(D, pd.DataFrame):
        table = _align_columns_with_rows(D, name)
    else:
        table = SquareTable(to_array(D, name), None)
    if like is None:
        return table

    expected_size, expected_labels = like
    indexer = align_labels(table.labels, expected_labels, name, "the corresponding objects")
    if shape[0] != expected_size:
        raise ValueError(f"{name} must be {expected_size} by {expected_size}; got shape {shape}.")
    return SquareTable(table.values[indexer][:, indexer], expected_labels)


def _align_columns_with_rows(D: pd.DataFrame, name: str) -> SquareTable:
    """Return the entries of a square DataFrame with the columns in the order of the rows."""
    values = to_array(D, name)
    row_labels = check_unique_labels(D.index, name)
    column_labels = check_unique_labels(D.columns, name)
    # DataFrame(D, index=ids) leaves the other axis at its default, whatever the IDs are.
    has_one_default_axis = has_explicit_labels(row_labels) != has_explicit_labels(column_labels)
    if has_one_default_axis and set(row_labels.map(str)) != set(column_labels.map(str)):
        return SquareTable(values, row_labels if has_explicit_labels(row_labels) else column_labels)
    # Not normalised: rows "s0_rna" and columns "s0_dna" are two sets of records, not one.
    indexer = align_labels(
        column_labels, row_labels, f"The columns of {name}", "its rows", normalize=False
    )
    return SquareTable(values[:, indexer], row_labels)


def _check_symmetric(raw_values: np.ndarray, labels: pd.Index | None, name: str) -> Matrix:
    """Return a symmetric Matrix, or raise ValueError on an invalid entry or asymmetric pair.

    Asymmetry from rounding is averaged out. The diagonal is not checked.
    """
    values = to_float_array(raw_values, name)
    # The transpose of a symmetric Fortran-ordered matrix is that matrix in C order, without a copy.
    c_ordered = np.ascontiguousarray(values.T if np.isfortran(values) else values)
    statistics = compute_matrix_statistics(c_ordered)
    if statistics.n_missing_pairs:
        c_ordered = canonicalize_nans(c_ordered)
        values = c_ordered.T if np.isfortran(values) else c_ordered
    if statistics.n_invalid_pairs:
        values = _copy_with_zero_diagonal(values)
        values = check_entries(values, name, labels, labels)
        # A pair that is given on only one side of the diagonal is observed.
        values = np.ascontiguousarray(np.where(np.isnan(values), values.T, values))
        c_ordered = values
        statistics = compute_matrix_statistics(values)

    if statistics.max_asymmetry > FLOAT32_RTOL * statistics.rms:
        pair = find_most_asymmetric_pair(values, statistics.rms, raw_values.dtype)
        if pair is not None:
            i, j = pair
            raise ValueError(
                f"{name} is not symmetric: {format_cell(i, j, labels, labels)} holds "
                f"{values[i, j]:.15g}, but the transposed cell holds {values[j, i]:.15g}. "
                "To symmetrise, average the two: (D + D.T) / 2."
            )
    if statistics.max_asymmetry > SYMMETRY_RTOL * statistics.rms:
        return Matrix.from_values((values + values.T) / 2, labels, name)
    return Matrix.from_values(c_ordered, labels, name, statistics)


def _copy_with_zero_diagonal(values: np.ndarray) -> np.ndarray:
    """Return a copy of the square array ``values`` with 0 on its diagonal."""
    return np.where(np.eye(len(values), dtype=bool), 0, values)
