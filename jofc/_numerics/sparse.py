"""Products of sparse and dense tables."""

from dataclasses import dataclass, replace

import numba
import numpy as np
from scipy.sparse import csr_array

from jofc._numerics import INT_ARRAY_TYPE, compile_by_dtype, compile_kernel

TABLE_TYPE = numba.float32[:, ::1]
NOT_SELECTED = -1


@dataclass(frozen=True, eq=False)
class SparseTable:
    """A sparse matrix in coordinate format, with at most one entry for each cell.

    SciPy validates every array that an operation returns. For a pairing of a few hundred objects,
    that takes several times as long as the operation.
    """

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def from_csr(cls, matrix: csr_array) -> SparseTable:
        """Return the entries of ``matrix``."""
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        return cls(rows, matrix.indices.astype(np.int64), matrix.data, matrix.shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of ``values``."""
        return self.values.dtype

    @property
    def coords(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of the entries in a dense table."""
        return self.rows, self.columns

    @property
    def T(self) -> SparseTable:
        """The transpose."""
        return SparseTable(self.columns, self.rows, self.values, self.shape[::-1])

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        """Return the product with a vector or table of the same dtype."""
        dense = np.ascontiguousarray(dense)
        out = np.zeros((self.shape[0], *dense.shape[1:]), self.dtype)
        add_product = _add_vector_product if dense.ndim == 1 else _add_table_product
        add_product[self.dtype.type](self.rows, self.columns, self.values, dense, out)
        return out

    def replace_values(self, values: np.ndarray) -> SparseTable:
        """Return a table with other ``values`` in the same cells."""
        return replace(self, values=values)

    def sum_rows(self) -> np.ndarray:
        """Return the sum of each row."""
        return np.bincount(self.rows, self.values, self.shape[0]).astype(self.dtype)

    def select_rows(self, indices: np.ndarray) -> SparseTable:
        """Return the rows at ``indices``, which must be distinct."""
        new_indices = np.full(self.shape[0], NOT_SELECTED)
        new_indices[indices] = np.arange(len(indices))
        rows = new_indices[self.rows]
        entries = np.flatnonzero(rows != NOT_SELECTED)
        shape = (len(indices), self.shape[1])
        return SparseTable(rows[entries], self.columns[entries], self.values[entries], shape)

    def select_columns(self, indices: np.ndarray) -> SparseTable:
        """Return the columns at ``indices``, which must be distinct."""
        return self.T.select_rows(indices).T

    def toarray(self) -> np.ndarray:
        """Return the dense table, as the method of this name does in SciPy."""
        table = np.zeros(self.shape, self.dtype)
        table[self.coords] = self.values
        return table


@compile_by_dtype(lambda float_type: (INT_ARRAY_TYPE, INT_ARRAY_TYPE, *[float_type[::1]] * 3))
def _add_vector_product(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """Add ``M @ vector`` to ``out``, where M is the `SparseTable` of the three arrays."""
    for entry in range(len(values)):
        out[np.uint64(rows[entry])] += values[entry] * vector[np.uint64(columns[entry])]


@compile_by_dtype(
    lambda float_type: (INT_ARRAY_TYPE, INT_ARRAY_TYPE, float_type[::1], *[float_type[:, ::1]] * 2)
)
def _add_table_product(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """Add ``M @ table`` to ``out``, where M is the `SparseTable` of the three arrays."""
    for entry in range(len(values)):
        value = values[entry]
        table_row = table[columns[entry]]
        out_row = out[rows[entry]]
        for k in range(len(out_row)):
            out_row[k] += value * table_row[k]


@compile_kernel((TABLE_TYPE, INT_ARRAY_TYPE, INT_ARRAY_TYPE, numba.float32[::1], TABLE_TYPE))
def add_sparse_product(
    table: np.ndarray, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, out: np.ndarray
) -> None:
    """Add ``table @ M`` to ``out``, where M is the CSR matrix of the three arrays.

    The zeros of ``table`` are skipped. SciPy's products either multiply those too, or sort a result
    that is nearly dense into sparse form.
    """
    for i in range(len(table)):
        out_row = out[i]
        for k in range(table.shape[1]):
            value = table[i, k]
            if value != 0:
                for position in range(np.uint64(indptr[k]), np.uint64(indptr[k + 1])):
                    out_row[np.uint64(indices[position])] += value * data[position]
