"""The correlation check for mix-ups, the peer with which two chapters compare the audit."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import scale

MAX_SELECTED_FEATURES = 100


def run_correlation_check(X: ArrayLike, Y: ArrayLike, *, same_features: bool = False) -> np.ndarray:
    """Return by how much each sample's best correlation with any record exceeds that of its own.

    ``X`` and ``Y`` are complete tables with a row for each sample. Each feature of ``X`` is paired
    with the feature of ``Y`` that it correlates with most, or with ``same_features`` the one in the
    same column. Records are correlated over the better half of those pairs, and at most 100.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(30, 40))
    >>> margins = jofc.experiments.run_correlation_check(X, X[np.r_[1, 0, 2:30]])
    >>> np.flatnonzero(margins > 0)
    array([0, 1])
    """
    x = scale(X)
    y = scale(Y)
    n, n_features = x.shape
    C = x.T @ y / n  # correlations between features
    features = np.arange(n_features)
    paired = features if same_features else np.abs(C).argmax(axis=1)
    correlations = C[features, paired]
    n_selected = min(MAX_SELECTED_FEATURES, n_features // 2)
    selected = np.argsort(-np.abs(correlations))[:n_selected]
    y_aligned = y[:, paired[selected]] * np.sign(correlations[selected])
    R = np.corrcoef(x[:, selected], y_aligned)[:n, n:]  # between records
    return np.maximum(R.max(axis=0), R.max(axis=1)) - R.diagonal()
