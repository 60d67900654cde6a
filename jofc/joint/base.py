"""The base class of every joint embedding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from jofc._estimator import Embedding, guard_fit, warn, warn_if_rank_deficient
from jofc.inputs.arrays import format_items
from jofc.inputs.conditions import check_conditions, check_table_list
from jofc.inputs.matrix import Matrix, check_complete_matrix
from jofc.inputs.overlap import split_by_overlap
from jofc.inputs.rows import Rows, check_rows
from jofc.scaling.classical import choose_dimension
from jofc.scaling.placement import map_row_chunks

MAX_COVARIANCE_OBJECTS = 2000  # with more objects, `covariance` uses an evenly spaced sample


@dataclass(eq=False, repr=False)
class JointEmbedding(Embedding):
    """Base class of the methods that embed K conditions in one space, including your own.

    A subclass implements ``embed`` and ``place``, and inherits ``fit`` and ``transform``, which
    validate the input and handle labels. As in scikit-learn, its ``__init__`` only stores each
    parameter under the same name.

    Attributes
    ----------
    takes_missing : bool
        Set it to True in a class whose ``embed`` and ``place`` accept NaN.
    drifts : bool
        Whether the statistics of new objects may shift with the number of objects fitted.
        :class:`MatchTest` then averages over its hold-out fits, which is always safe.

    Examples
    --------
    >>> class Profiles(jofc.JointEmbedding):
    ...     "An object's coordinates are its dissimilarities to the first d objects."
    ...     def embed(self, Ds, d):
    ...         self.columns_ = np.arange(d)
    ...         return [self.place(k, np.asarray(D)) for k, D in enumerate(Ds)]
    ...     def place(self, k, R):
    ...         return R[:, self.columns_]
    >>> data = jofc.experiments.gaussian(n=50, m=10, random_state=0)
    >>> Profiles(n_components=8).fit(data.train).transform(data.matched)[1].shape
    (10, 8)
    """

    n_components: int | str = 2
    takes_missing = False
    drifts = True

    def embed(self, Ds: Any, d: int) -> list[np.ndarray]:
        """Fit K validated matrices, and return their K configurations, each (n, d).

        The objects are in one order, and ``np.asarray(D)`` gives a matrix as read-only floats.
        Centre the coordinates on zero: the cosine and likelihood statistics measure from there.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method embed(Ds, d).")

    def place(self, k: int, R: np.ndarray) -> np.ndarray:
        """Return the (m, d) coordinates of the validated rows ``R``, (m, n), of condition ``k``.

        Long tables are passed in blocks, on several threads, so no row may depend on another.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method place(k, R).")

    def fit(self, Ds: Sequence[ArrayLike], y: None = None) -> Self:
        """Embed a list of K matrices, each (n, n), over the same objects. ``y`` is ignored."""
        with guard_fit(self):
            conditions = check_conditions(Ds)
            # The name that the error about a missing value cites, or None if those are allowed.
            self._complete_rows_required_by = None if self.takes_missing else type(self).__name__
            if not self.takes_missing:
                for matrix in conditions:
                    check_complete_matrix(matrix, type(self).__name__)

            self.n_components_ = choose_dimension(self.n_components, conditions)
            self.n_features_in_ = conditions.n
            self.labels_ = conditions.labels
            self._original_labels = conditions.original_labels
            configurations = self.embed(conditions, self.n_components_)
            self.embedding_ = [np.asarray(points) for points in configurations]
            self._check_embedding_shapes(len(conditions))
            warn_if_rank_deficient(np.concatenate(self.embedding_), "The data")
        return self

    def fit_transform(self, Ds: Sequence[ArrayLike], y: None = None) -> list[Any]:
        """Fit, and return K configurations, each (n, d)."""
        configurations = self.fit(Ds).embedding_
        return [self.format_output(points, self.labels_) for points in configurations]

    def transform(self, Rs: Sequence[ArrayLike | None]) -> list[Any]:
        """Embed K tables of new objects, each (m, n), and return K configurations, each (m, d).

        Every row is embedded independently of the others. A condition without new objects may have
        None, which it returns too.
        """
        tables = self._check_tables(Rs)
        configurations: list[Any] = [None] * len(Rs)
        for k, rows in tables.items():
            points = map_row_chunks(partial(self.place, k), [rows], self._complete_rows_required_by)
            configurations[k] = self.format_output(points, rows.labels)
        return configurations

    def fit_transform_all(self, Ds: Any, *, known: Any = None) -> list[pd.DataFrame]:
        """Fit the objects that all K matrices ``Ds`` have, and place each matrix's other objects.

        The shared objects are those with the same label, unless ``known`` lists them for two
        matrices, as for :meth:`Pairing.fit`. An object is left out, with a warning, if too many of
        its dissimilarities to the shared ones are missing.

        Returns a table for each matrix, with the coordinates and the column ``shared``. The shared
        objects come first, in the same order in all tables.

        Examples
        --------
        >>> D1, D2 = jofc.experiments.gaussian(n=50, random_state=0).train
        >>> known = [(i, i) for i in range(30)]
        >>> first, second = jofc.JOFC().fit_transform_all([D1, D2[:40, :40]], known=known)
        >>> first.shape, second.shared.value_counts().tolist()
        ((50, 3), [30, 10])
        """
        overlap = split_by_overlap(Ds, known)
        self.fit(overlap.shared)
        columns = self.get_feature_names_out()
        tables = [
            pd.DataFrame(points, labels, columns).assign(shared=True)
            for points, labels in zip(self.embedding_, overlap.shared_labels, strict=True)
        ]
        Rs = list(map(self._select_placeable_rows, overlap.unshared, overlap.shared, strict=True))
        if not any(map(len, Rs)):
            return tables

        # A subclass's own `transform` may not accept None, so such a condition gets a dummy row.
        rows = [
            Rows(R.to_numpy() if len(R) else matrix.values[:1])
            for R, matrix in zip(Rs, overlap.shared, strict=True)
        ]
        for k, points in enumerate(self.transform(rows)):
            if len(Rs[k]):
                placed = pd.DataFrame(np.asarray(points), Rs[k].index, columns)
                tables[k] = pd.concat([tables[k], placed.assign(shared=False)])
        return tables

    def covariance(self, Ds: Sequence[ArrayLike]) -> np.ndarray:
        """Return the (K d, K d) covariance of a new matched tuple, from the training data."""
        conditions = check_conditions(Ds)
        stride = math.ceil(conditions.n / MAX_COVARIANCE_OBJECTS)
        sample = slice(None, None, stride)
        tables = [Rows(matrix.values[sample]) for matrix in conditions]
        points = np.hstack(self._transform_training_rows(tables, sample))
        covariance = points.T @ points / len(points)
        # A ridge with the weight of one object shrinks spurious correlations.
        ridge = covariance.diagonal().mean() / len(points)
        return covariance + ridge * np.eye(len(covariance))

    def rescale_parameters(self, growth: float) -> Self:
        """Return the equivalent estimator for ``growth`` times as many training objects."""
        return self

    def _transform_training_rows(self, tables: list[Rows], sample: slice) -> list[Any]:
        """Embed the training objects ``sample``, whose rows are ``tables``, as if they were new."""
        return self.transform(tables)

    def _check_embedding_shapes(self, n_conditions: int) -> None:
        """Raise ``ValueError`` unless ``embed`` returned an (n, d) array for each condition."""
        shapes = [points.shape for points in self.embedding_]
        expected_shape = (self.n_features_in_, self.n_components_)
        if shapes != [expected_shape] * n_conditions:
            raise ValueError(
                f"{type(self).__name__}.embed must return an array of shape {expected_shape} for "
                f"each condition; got {shapes}."
            )

    def _check_tables(self, Rs: Sequence[ArrayLike | None]) -> dict[int, Rows]:
        """Validate the tables that are not None, and return them by condition.

        Their columns are aligned with the training objects.
        """
        check_is_fitted(self)
        tables = check_table_list(Rs, "Rs", len(self.embedding_))
        if all(R is None for R in tables):
            raise ValueError("Rs must hold a table for at least one condition; got only None.")
        n = self.n_features_in_
        return {
            k: check_rows(R, n, self.labels_, f"R{k + 1}", self._original_labels[k])
            for k, R in enumerate(tables)
            if R is not None
        }

    def _select_placeable_rows(self, R: pd.DataFrame, matrix: Matrix) -> pd.DataFrame:
        """Return the rows of ``R`` with enough entries to fix a point, and warn of the others."""
        min_entries = self.n_components_ + 1 if self.takes_missing else self.n_features_in_
        is_placeable = R.count(axis=1) >= min_entries
        if not is_placeable.all():
            warn(
                f"Cannot place {format_items(R.index[~is_placeable])} of {matrix.name}: "
                f"{type(self).__name__} needs {min_entries:,} dissimilarities to shared objects.",
                stacklevel=3,
            )
        return R[is_placeable]


def list_condition_pairs(K: int) -> list[tuple[int, int]]:
    """Return the index pairs (k, h) of K conditions, with k < h."""
    return list(combinations(range(K), 2))
