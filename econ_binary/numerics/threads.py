"""Spread blocks of rows over the processor's cores."""

from __future__ import annotations

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from econ_binary.numerics.partitions import add

T = TypeVar("T")
U = TypeVar("U")
MOST_THREADS = 8  # the passes are bound by memory traffic well before this


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _thread_count() -> int:
    # A Dask worker's threads already fill the cores. The BLAS setting carries the user's limit.
    if threading.current_thread() is not threading.main_thread():
        return 1
    allowed = [library.num_threads for library in _blas().lib_controllers]
    return min([MOST_THREADS, os.cpu_count() or 1, *allowed])


def each(function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """Yield ``function(item)`` in order, computed on several threads where that can pay."""
    threads = _thread_count() if len(items) > 1 else 1
    if threads == 1:
        yield from map(function, items)
        return
    floating_point = np.geterr()

    def run(item: T) -> U:
        with np.errstate(**floating_point):
            return function(item)

    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        # Only a few results wait at a time: each may be as large as the Hessian.
        waiting: deque[Future[U]] = deque()
        for item in items:
            waiting.append(pool.submit(run, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def total(function: Callable[[T], U], items: Sequence[T]) -> U:
    """Sum ``function`` over the items in their order, whichever thread finishes first."""
    return functools.reduce(add, each(function, items))
