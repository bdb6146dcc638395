"""Data as an ordered set of partitions: one in memory, or many on Dask workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")


def spans(rows: int, size: int) -> list[slice]:
    """Cut rows into runs of at most ``size``. No rows give one empty run."""
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def add(left: Any, right: Any) -> Any:
    """Add numbers or arrays, or tuples, lists or dicts of them. None stands for nothing."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple | list):
        return type(left)(add(a, b) for a, b in zip(left, right, strict=True))
    if isinstance(left, dict):
        return {key: add(left.get(key), right.get(key)) for key in left | right}
    return left + right


class Partitions(Protocol[T_co]):
    """Every reduction runs in a fixed order, so that a fit gives the same bits twice.

    A function handed in may be sent to a worker: it must not hold on to the partitions.
    """

    @property
    def in_memory(self) -> bool: ...

    def reading(self, columns: Iterable[str]) -> Partitions[T_co]:
        """Return partitions whose source frames have these columns too. Dask reads no others."""

    def map(self, function: Callable[[T_co], U]) -> Partitions[U]:
        """Transform each partition."""

    def reduce(self, function: Callable[[T_co], U], combine: Callable[[U, U], U] = add) -> U:
        """Summarise each partition and combine the summaries."""

    def fold(self, step: Callable[[U, T_co], U], state: U, finish: Callable[[U], U]) -> U:
        """Carry a state through the partitions, one after another."""

    def whole(self, purpose: str) -> T_co:
        """Return the only partition, or refuse ``purpose`` because it would gather the rows."""

    def rows(self, function: Callable[[T_co], Any]) -> Any:
        """Return a pandas object with a row per input row: lazily, where the data are."""


@dataclass(frozen=True)
class InMemory(Partitions[T]):
    """The single partition of data that fit in memory."""

    content: T

    @property
    def in_memory(self) -> bool:
        return True

    def reading(self, columns: Iterable[str]) -> Partitions[T]:
        return self

    def map(self, function: Callable[[T], U]) -> Partitions[U]:
        return InMemory(function(self.content))

    def reduce(self, function: Callable[[T], U], combine: Callable[[U, U], U] = add) -> U:
        return function(self.content)

    def fold(self, step: Callable[[U, T], U], state: U, finish: Callable[[U], U]) -> U:
        return finish(step(state, self.content))

    def whole(self, purpose: str) -> T:
        return self.content

    def rows(self, function: Callable[[T], Any]) -> Any:
        return function(self.content)
