"""Base classes and warnings of all estimators, following scikit-learn's conventions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import TransformerTags
from sklearn.utils.validation import check_is_fitted

from jofc._numerics.threads import limit_blas_threads
from jofc.inputs.options import check_option

_WARNINGS_SUPPRESSED = ContextVar("warnings_suppressed", default=False)


class Estimator(BaseEstimator):
    """Base class of the estimators that are fitted to dissimilarities.

    Most are dataclasses, whose ``__init__`` only stores the parameters, as scikit-learn requires.
    """

    n_features_in_: int  # the number of training objects
    takes_missing = True  # whether dissimilarities may be NaN

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Return the names of the constructor's parameters.

        The result is cached: a search clones hundreds of times, and inspecting a signature is slow.
        """
        return super()._get_param_names()

    def __sklearn_tags__(self) -> Any:
        """Return scikit-learn's tags for an estimator of precomputed dissimilarities."""
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = True  # so that cross-validation splits both rows and columns
        tags.input_tags.positive_only = True
        tags.input_tags.allow_nan = self.takes_missing
        tags.transformer_tags = TransformerTags() if hasattr(self, "transform") else None
        return tags


class Embedding(Estimator):
    """Base class of the estimators that compute coordinates for objects."""

    embedding_: Any
    labels_: pd.Index | None
    n_components_: int

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the output type of ``transform`` and ``fit_transform``.

        "pandas" selects DataFrames and "default" arrays. Until this is called, labelled input gives
        DataFrames.
        """
        if transform is not None:
            check_option("transform", transform, ("default", "pandas"))
            self._sklearn_output_config = {"transform": transform}  # clone copies this attribute
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the coordinates: dim1, dim2, ..."""
        check_is_fitted(self)
        return np.array([f"dim{k + 1}" for k in range(self.n_components_)], dtype=object)

    def format_output(self, points: np.ndarray, labels: pd.Index | None) -> Any:
        """Return ``points`` in the type chosen by ``set_output``, or as a DataFrame if labelled."""
        default_type = get_config()["transform_output"] if labels is None else "pandas"
        output_config = getattr(self, "_sklearn_output_config", {})
        if output_config.get("transform", default_type) != "pandas":
            return points
        return pd.DataFrame(points, index=labels, columns=self.get_feature_names_out())


@contextmanager
def guard_fit(estimator: Estimator) -> Iterator[None]:
    """Limit BLAS threads during a fit, and delete the fitted attributes if the fit raises.

    A failed fit thus leaves the estimator unfitted, never partly fitted.
    """
    try:
        with limit_blas_threads():
            yield
    except BaseException:
        fitted_attributes = [name for name in vars(estimator) if name.endswith("_")]
        for name in fitted_attributes:
            delattr(estimator, name)
        raise


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Disable `warn` in the current thread, for internal fits such as those of hold-outs.

    ``warnings.catch_warnings`` is not thread-safe: it changes the filters of the process, and two
    threads that use it concurrently fail to restore them.
    """
    token = _WARNINGS_SUPPRESSED.set(True)
    try:
        yield
    finally:
        _WARNINGS_SUPPRESSED.reset(token)


def warn(message: str, stacklevel: int = 2) -> None:
    """Issue a UserWarning about the data, except inside `suppress_warnings`."""
    if not _WARNINGS_SUPPRESSED.get():
        warnings.warn(message, stacklevel=stacklevel + 1)


def warn_unless_converged(converged: Any, max_iter: int) -> None:
    """Issue a ConvergenceWarning unless ``converged``, a flag or an array of flags, is all true."""
    if not np.all(converged):
        message = f"Stress was still decreasing after max_iter={max_iter} iterations."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def warn_if_rank_deficient(points: np.ndarray, name: str) -> None:
    """Warn if any column of ``points``, the embedding of the matrix ``name``, is all zero."""
    rank = int(points.any(axis=0).sum())
    n_components = points.shape[1]
    if rank < n_components:
        warn(
            f"{name} has only {rank} positive eigenvalues, so the last {n_components - rank} of "
            f"the {n_components} coordinates are zero.",
            stacklevel=3,
        )
