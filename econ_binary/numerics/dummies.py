"""The dummies of absorbed factors, kept as codes, and the rows that they fit perfectly."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from econ_binary.common import Array

RUN_ROWS = 16_384  # a run's gathered effects stay in cache


@dataclass(frozen=True)
class Tables:
    """D′WD in pieces. The tables of two sets of rows add up to that of all the rows."""

    totals: tuple[Array, ...]  # for each factor, the weight of each level
    pairs: dict[tuple[int, int], Any]  # for factors i < j, the sparse table of weights

    def __add__(self, other: Tables) -> Tables:
        return Tables(
            tuple(own + more for own, more in zip(self.totals, other.totals, strict=True)),
            {key: table.tocsr() + other.pairs[key].tocsr() for key, table in self.pairs.items()},
        )

    def pair(self, rows: int, columns: int) -> Any:
        return self.pairs[rows, columns] if rows < columns else self.pairs[columns, rows].T


@dataclass(frozen=True)
class Dummies:
    """The n × L matrix D with a column for each level of each factor, never written out.

    Row i is in level ``codes[f][i]`` of factor f, which has ``sizes[f]`` levels. A level may have
    no rows. An array with L rows holds the levels of one factor after another.
    """

    codes: tuple[Array, ...]
    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.codes[0])

    def take(self, rows: slice | Array) -> Dummies:
        return Dummies(tuple(codes[rows] for codes in self.codes), self.sizes)

    def only(self, factors: list[int]) -> Dummies:
        return Dummies(tuple(self.codes[f] for f in factors), tuple(self.sizes[f] for f in factors))

    def split(self, stacked: Array) -> list[Array]:
        """Return a view of each factor's rows."""
        return np.split(stacked, np.cumsum(self.sizes)[:-1])

    def times(self, effects: Array) -> Array:
        """Return D a, for L effects or L × k."""
        out = np.zeros((len(self), *effects.shape[1:]), order="F")
        self._accumulate(np.add, out, effects, out)
        return out

    def removed(self, values: Array, effects: Array) -> Array:
        """Return V − D a."""
        out = np.empty(values.shape, order="F")
        self._accumulate(np.subtract, values, effects, out)
        return out

    def _accumulate(self, operation: np.ufunc, values: Array, effects: Array, out: Array) -> None:
        first, *others = zip(self.split(np.ascontiguousarray(effects)), self.codes, strict=True)
        for start in range(0, len(self), RUN_ROWS):
            rows = slice(start, start + RUN_ROWS)
            total = first[0].take(first[1][rows], axis=0)
            for own, codes in others:
                total += own.take(codes[rows], axis=0)
            operation(values[rows].T, total.T, out=out[rows].T)

    def sums(self, values: Array | None, weights: Array | None = None) -> Array:
        """Return D′WV, for n values or n × k. Without values, return each level's weight."""
        if values is None or (values.ndim == 1 and weights is None):
            summed = weights if values is None else values
            pieces = map(np.bincount, self.codes, itertools.repeat(summed), self.sizes)
            return np.concatenate(list(pieces), dtype=float)
        columns = values.reshape(len(self), -1).T if values.size else values.T
        out = np.zeros((sum(self.sizes), *values.shape[1:]), order="F")
        weights = np.ones(len(self)) if weights is None else weights
        for own, codes, size in zip(self.split(out), self.codes, self.sizes, strict=True):
            starts = np.arange(len(self) + 1, dtype=np.promote_types(codes.dtype, np.int32))
            weighted = sparse.csc_array((weights, codes, starts), shape=(size, len(self)))
            for target, column in zip(np.atleast_2d(own.T), columns, strict=False):
                target[:] = weighted @ column
        return out

    def tables(self, weights: Array | None = None) -> Tables:
        totals = tuple(self.split(self.sums(None, weights)))
        if weights is None and len(self.codes) > 1:
            weights = np.ones(len(self))
        pairs = {
            (i, j): sparse.coo_array(
                (weights, (self.codes[i], self.codes[j])), shape=(self.sizes[i], self.sizes[j])
            )
            for i, j in itertools.combinations(range(len(self.codes)), 2)
        }
        return Tables(totals, pairs)

    def touches(self, marked: Array) -> Array:
        """Mark the rows that are in any of the marked levels."""
        found = np.zeros(len(self), dtype=bool)
        for own, codes in zip(self.split(marked), self.codes, strict=True):
            if own.any():
                found |= own[codes]
        return found
