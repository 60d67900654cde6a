"""Numba kernels on plain arrays. This module defines how they are compiled and cached."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numba.extending
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

type Kernel = Callable[..., Any]

INT_ARRAY_TYPE = numba.int64[::1]


# The fastmath flags, without those that assume no NaN or infinity.
FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}
JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": FASTMATH_FLAGS,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # which is never called, and takes time to compile
    # Without Numba's runtime, a kernel cannot allocate. With it, each view of an array updates an
    # atomic reference count, which slows the short loops of small problems.
    "_nrt": False,
}


def _hash_sources() -> str:
    """Return a hash of all source files in this package."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    sources = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(sources).hexdigest()


# Numba invalidates a cached kernel only when the file that defines it changes, but kernels inline
# code from other files. This hash in the cache key covers those too.
_SOURCE_HASH = _hash_sources()


def make_readonly_array_type(ndim: int, layout: Any = "C") -> Any:
    """Return the Numba type of a read-only float64 array, which accepts writable arrays too."""
    return numba.types.Array(numba.float64, ndim, layout, readonly=True)


def make_array_type(ndim: int, layout: Any = "C") -> Any:
    """Return the Numba type of a writable float64 array."""
    return numba.types.Array(numba.float64, ndim, layout)


def register_inline(function: Callable[..., Any]) -> Any:
    """Register ``function`` for inlining into kernels. It remains callable from Python."""
    return numba.extending.register_jitable(forceinline=True, **JIT_OPTIONS)(function)


def compile_kernel(
    signature: tuple[Any, ...], *, allocates: bool = False
) -> Callable[[Kernel], Kernel]:
    """Return a decorator that compiles a function for exactly ``signature``, at its first call.

    Only Python can call the result. A function that kernels call needs `register_inline`.
    ``allocates`` allows the function to create arrays; otherwise its caller provides them.
    """

    def defer_compilation(function: Kernel) -> Kernel:
        """Return a function that compiles ``function`` once, and then calls the kernel."""
        kernel = None

        @functools.wraps(function)
        def call_kernel(*arguments: Any) -> Any:
            """Call the compiled kernel with ``arguments``."""
            nonlocal kernel
            if kernel is None:
                with global_compiler_lock:
                    kernel = kernel or _compile(function, signature, allocates)
            return kernel(*arguments)

        return call_kernel

    return defer_compilation


def compile_by_dtype(
    make_signature: Callable[[Any], tuple[Any, ...]],
) -> Callable[[Kernel], dict[Any, Kernel]]:
    """Return a decorator that gives a kernel for each of ``np.float32`` and ``np.float64``.

    ``make_signature`` takes the Numba type of the floats. Each kernel is compiled only if called.
    """
    return lambda function: {
        dtype: compile_kernel(make_signature(numba.from_dtype(dtype)))(function)
        for dtype in (np.float32, np.float64)
    }


class _OptionalCache(FunctionCache):
    """Numba's disk cache, except that a full disk or a corrupt file only costs a compilation."""

    def load_overload(self, *arguments: Any) -> Any:
        """Return the cached kernel, or None."""
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling a corrupt file can raise any exception
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        """Save the kernel, if that is possible."""
        with suppress(Exception):  # it first reads the index, which may still be corrupt
            super().save_overload(*arguments)


def _compile(function: Kernel, signature: tuple[Any, ...], allocates: bool) -> Kernel:
    """Compile ``function`` for ``signature``, or load it from the cache."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise ValueError("NUMBA_DISABLE_JIT must be unset: the kernels of jofc run only compiled.")
    # Numba names cache files after __qualname__. Two processes that added different signatures to
    # one index at the same time could each load the other's code.
    key = hashlib.sha256(f"{_SOURCE_HASH} {signature}".encode()).hexdigest()[:12]
    function.__qualname__ = f"{function.__name__}_{key}"
    options: dict[str, Any] = {**JIT_OPTIONS, "_nrt": allocates}
    kernel: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # neither the installation nor the home directory is writable
        kernel._cache = _OptionalCache(function)
    kernel.compile(signature)
    kernel.disable_compile()
    return kernel


@register_inline
def compute_dot(a: np.ndarray, b: np.ndarray) -> float:
    """Return the dot product of the vectors ``a`` and ``b``."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
