"""Compiling inner loops, and keeping BLAS to one thread where more would slow it."""

from collections.abc import Callable
from typing import Any

import numba
import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be found)
from threadpoolctl import ThreadpoolController

with_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")
"""For searches that alternate small products in NumPy and SciPy. Each library has its own pool of threads, which
spins while the other works, so that motion correction takes four times as long with two threads as with one."""


def compiled(function: Callable[..., Any]) -> Any:
    """numba's machine code for a function, kept on disk if there is anywhere to keep it."""
    options: dict[str, Any] = {"nogil": True, "fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
