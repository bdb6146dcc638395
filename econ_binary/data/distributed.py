"""Partitions that stay on Dask workers. Only summaries travel to the client."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import dask
from dask.callbacks import Callback
from tqdm import tqdm

from econ_binary.common import bar_options, progress
from econ_binary.errors import DataError
from econ_binary.numerics.partitions import add

Function = Callable[..., Any]
FAN_IN = 8


@dataclass(frozen=True)
class _Step:
    """Functions applied one after another, opaque to Dask's search for nested tasks."""

    functions: tuple[Function, ...]

    def __call__(self, value: Any) -> Any:
        for function in self.functions:
            value = function(value)
        return value


@dataclass(frozen=True)
class Distributed:
    """Each pass rebuilds a partition from its source, so memory does not grow with the data."""

    frame: Any
    columns: tuple[str, ...] = ()  # those that are read
    functions: tuple[Function, ...] = ()
    in_memory = False

    @functools.cached_property
    def sources(self) -> list[Any]:
        return list(self.frame[list(self.columns)].to_delayed())

    def reading(self, columns: Iterable[str]) -> Distributed:
        wider = tuple(dict.fromkeys([*self.columns, *columns]))
        return self if wider == self.columns else replace(self, columns=wider)

    def _tasks(self, function: Function) -> list[Any]:
        step = _Step((*self.functions, function))
        task = dask.delayed(functools.partial(_Step.__call__, step), pure=False)
        return [task(source) for source in self.sources]

    def map(self, function: Function) -> Distributed:
        return replace(self, functions=(*self.functions, function))

    def reduce(self, function: Function, combine: Function = add) -> Any:
        tasks = self._tasks(function)
        merge = dask.delayed(lambda *pieces: functools.reduce(combine, pieces), pure=False)
        while len(tasks) > 1:
            tasks = [merge(*tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        return _compute(tasks[0])

    def fold(self, step: Function, state: Any, finish: Function) -> Any:
        prepare = _Step(self.functions)
        carried = dask.delayed(state, traverse=False)
        advance = dask.delayed(lambda so_far, source: step(so_far, prepare(source)), pure=False)
        for source in self.sources:
            carried = advance(carried, source)
        return _compute(dask.delayed(finish, pure=False)(carried))

    def whole(self, purpose: str) -> Any:
        raise DataError(
            f"{purpose} needs all rows in one place, and these are a Dask DataFrame. "
            "Use data.compute(), or data.sample(frac=...).compute() if they do not fit."
        )

    def rows(self, function: Function) -> Any:
        """Apply a function lazily, keeping the frame's index so that assign() shuffles nothing."""
        step = functools.partial(_Step.__call__, _Step((*self.functions, function)))
        needed = self.frame[list(self.columns)]
        return needed.map_partitions(step, meta=step(needed._meta), enforce_metadata=False)


class _Progress(Callback):
    """Counts the tasks of a local scheduler. tqdm's own callback would hide Dask's errors."""

    def __init__(self, bar: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.bar = bar

    def _start_state(self, graph: Any, state: Any) -> None:
        self.bar.total = sum(len(state[kind]) for kind in ("ready", "waiting", "running"))

    def _posttask(self, *details: Any) -> None:
        self.bar.update()


def _compute(task: Any) -> Any:
    client = _client()
    if client is None:
        bar = tqdm(desc="Dask pass", **bar_options())
        with bar, _Progress(bar):
            return task.compute()
    future = client.compute(task)
    for _ in progress(_seconds_until(future), "Dask pass, seconds"):
        pass
    return future.result()


def _seconds_until(future: Any) -> Any:
    from distributed import wait

    while not future.done():
        try:
            wait(future, timeout=1)
        except TimeoutError:
            yield None


def _client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None
