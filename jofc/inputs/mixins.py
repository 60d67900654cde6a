"""Mixins of the validated input types: `Matrix`, `Rows` and `Conditions`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class CacheMixin:
    """Per-instance memoisation for immutable objects."""

    @cached_property
    def _cache(self) -> dict[Any, Any]:
        """The results computed so far, by key."""
        return {}

    def get_or_compute[T](self, key: Any, compute: Callable[[], T]) -> T:
        """Return the result cached under ``key``, calling ``compute()`` if there is none.

        The result must depend only on this object's values and on the key.
        """
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]


class ArrayOperatorsMixin(NDArrayOperatorsMixin):
    """NumPy's operators and ufuncs, for user-defined estimators that receive validated input."""

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        """Apply ``ufunc`` to the inputs converted to arrays."""
        return getattr(ufunc, method)(*map(np.asarray, inputs), **kwargs)
