"""Spread blocks of rows over the processor's cores."""

from __future__ import annotations

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar, cast

import numpy as np

from econ_binary.numerics.partitions import add

T = TypeVar("T")
U = TypeVar("U")
MOST_THREADS = 8  # the passes are bound by memory traffic well before this
LEAST_ROWS = 2**16  # with fewer, handing work to a thread costs more than it saves
_taken_from_blas = 0  # its threads, while `instead_of_blas` holds it to one


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keep the threads: new ones would add a third to a pass. A forked process needs its own."""
    return ThreadPoolExecutor(threads, "econ_binary")


def _thread_count() -> int:
    # A Dask worker's threads already fill the cores. The BLAS setting carries the user's limit.
    if threading.current_thread() is not threading.main_thread():
        return 1
    if _taken_from_blas:
        return _taken_from_blas
    allowed = [library.num_threads for library in _blas().lib_controllers]
    return min([MOST_THREADS, os.cpu_count() or 1, *allowed])


def _one_blas_thread() -> AbstractContextManager[Any]:
    return nullcontext() if _taken_from_blas else _blas().limit(limits=1)


@contextmanager
def instead_of_blas(rows: int) -> Iterator[None]:
    """Hold BLAS to one thread between our passes too, if ``rows`` is large enough for those.

    After each product its threads spin for a while, on the cores that our next pass needs.
    """
    global _taken_from_blas
    if rows <= LEAST_ROWS or _taken_from_blas or (threads := _thread_count()) == 1:
        yield
        return
    with _one_blas_thread():
        _taken_from_blas = threads
        try:
            yield
        finally:
            _taken_from_blas = 0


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

    pool = _pool(threads, os.getpid())
    waiting: deque[Future[U]] = deque()
    with _one_blas_thread():
        try:
            for item in items:
                waiting.append(pool.submit(run, item))
                # Only a few results wait at a time: each may be as large as the Hessian.
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            wait([future for future in waiting if not future.cancel()])


def each_if_large(function: Callable[[T], U], items: Sequence[T], rows: int) -> Iterator[U]:
    """Do the same for items of this many rows each. Handing over a short one costs more."""
    return each(function, items) if rows > LEAST_ROWS else map(function, items)


class _OrderedSum:
    """Adds each term once all before it have come, so that few are held at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.total: Any = None
        self._early: dict[int, Any] = {}
        self._next = 0

    def add(self, place: int, term: Any) -> None:
        with self.lock:
            self._early[place] = term
            while self._next in self._early:
                self.total = add(self.total, self._early.pop(self._next))
                self._next += 1


def total(function: Callable[[T], U], items: Sequence[T]) -> U:
    """Sum ``function`` over the items in their order, whichever thread finishes first.

    The caller works too, and nobody waits for a result. That is 5% faster than adding up `each`.
    """
    threads = _thread_count() if len(items) > 1 else 1
    if threads == 1:
        return functools.reduce(add, map(function, items))
    running, waiting, floating_point = _OrderedSum(), deque(enumerate(items)), np.geterr()

    def next_item() -> tuple[int, T] | None:
        with running.lock:
            return waiting.popleft() if waiting else None

    def work() -> None:
        try:
            with np.errstate(**floating_point):
                for place, item in iter(next_item, None):
                    running.add(place, function(item))
        finally:
            with running.lock:
                waiting.clear()  # after an error, the others stop too

    with _one_blas_thread():
        helpers = [_pool(threads, os.getpid()).submit(work) for _ in range(threads - 1)]
        try:
            work()
        finally:
            wait(helpers)
    for helper in helpers:
        helper.result()
    return cast(U, running.total)
