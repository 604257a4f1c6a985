"""Sharing one scan's large loops among the processors that no other scan needs.

A loop is cut into the same parts however many threads there are, so the threads never change a result.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

_MOST_THREADS = 4
"""The parts are small, so more threads would only wait for each other."""
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)

WORKING_DIRECTORY_LOCK = threading.RLock()
"""nipype changes the process's working directory for each step. Hold this to run one, or to resolve a relative path."""


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let ``map_parts`` use up to ``count`` threads."""
    if count < 2:
        yield
        return
    with ThreadPoolExecutor(min(count, _MOST_THREADS)) as pool:
        token = _pool.set(pool)
        try:
            yield
        finally:
            _pool.reset(token)


def map_parts[Part, Result](function: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
    """Call a function on each part of some work, side by side within ``using_threads``.

    Args:
        function: It should spend its time outside Python, in NumPy or in compiled code. Any ``map_parts`` that it
            calls itself runs in its own thread.
        parts: Each should take a millisecond or more.

    Returns:
        The results, in the order of the parts.
    """
    pool = _pool.get()
    parts = list(parts)
    if pool is None or len(parts) < 2:
        return [function(part) for part in parts]
    return list(pool.map(function, parts))


def slices_of(length: int, size: int) -> list[slice]:
    """Cut a range into parts of at most ``size``.

    >>> slices_of(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
