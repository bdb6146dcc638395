"""The dummies of absorbed factors, kept as codes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.numerics.partitions import spans

RUN_ROWS = 16_384  # a run's gathered effects stay in cache
SUMMED_ROWS = 131_072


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

    def less(self, part: Tables, share: float) -> Tables:
        """Return the tables after some of their rows have lost a share of their weight."""
        return Tables(
            tuple(own - share * lost for own, lost in zip(self.totals, part.totals, strict=True)),
            {key: table - share * part.pairs[key].tocsr() for key, table in self.pairs.items()},
        )

    def summed(self) -> Tables:
        """Return the tables with one entry for each cell, and not one for each row."""
        return Tables(self.totals, {key: table.tocsr() for key, table in self.pairs.items()})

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
        ends = itertools.accumulate(self.sizes, initial=0)
        return [stacked[start:end] for start, end in itertools.pairwise(ends)]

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
        for rows in spans(len(self), RUN_ROWS):
            total = first[0].take(first[1][rows], axis=0)
            for own, codes in others:
                total += own.take(codes[rows], axis=0)
            operation(values[rows].T, total.T, out=out[rows].T)

    def sums(self, values: Array | None, weights: Array | None = None) -> Array:
        """Return D′WV, for n values or n × k. Without values, return each level's weight."""
        if values is None:
            values, weights = weights, None
        out = np.zeros((sum(self.sizes), *(() if values is None else values.shape[1:])), order="F")
        for own, codes in zip(self.split(out), self.codes, strict=True):
            for rows, levels in _runs(codes):
                within = codes[rows] - levels.start if levels.start else codes[rows]
                run_weights = None if weights is None else weights[rows]
                _add_sums(
                    own[levels], within, None if values is None else values[rows], run_weights
                )
        return out

    def tables(self, weights: Array | None = None) -> Tables:
        totals = tuple(self.split(self.sums(None, weights)))
        if weights is None and len(self.codes) > 1:
            weights = np.broadcast_to(1.0, len(self))  # it takes no memory until a table is used
        pairs = {
            (i, j): sparse.coo_array(
                (weights, (self.codes[i], self.codes[j])), shape=(self.sizes[i], self.sizes[j])
            )
            for i, j in itertools.combinations(range(len(self.codes)), 2)
        }
        return Tables(totals, pairs)

    def counts(self, weights: Array | None) -> Tables:
        """Return the tables of the rows that have weight, with each counted once."""
        return self.tables(None if weights is None else 1.0 * (weights > 0))

    def touches(self, marked: Array) -> Array:
        """Mark the rows that are in any of the marked levels."""
        found = np.zeros(len(self), dtype=bool)
        for own, codes in zip(self.split(marked), self.codes, strict=True):
            if own.any():
                found |= own[codes]
        return found


def _runs(codes: Array) -> Iterator[tuple[slice, slice]]:
    """Yield runs of rows, each with the range of its levels.

    Short runs need no fresh memory. But a run costs as much as its range, so the next is longer.
    """
    start, length = 0, SUMMED_ROWS
    while start < len(codes):
        rows = slice(start, start + length)
        low, high = int(codes[rows].min()), int(codes[rows].max()) + 1
        yield rows, slice(low, high)
        start, length = start + length, max(SUMMED_ROWS, 2 * (high - low))


def _add_sums(out: Array, codes: Array, values: Array | None, weights: Array | None) -> None:
    if values is None or (values.ndim == 1 and weights is None):
        out += np.bincount(codes, values, len(out))
        return
    weights = np.ones(len(codes)) if weights is None else weights
    starts = np.arange(len(codes) + 1, dtype=np.promote_types(codes.dtype, np.int32))
    weighted = sparse.csc_array((weights, codes, starts), shape=(len(out), len(codes)))
    for target, column in zip(np.atleast_2d(out.T), np.atleast_2d(values.T), strict=True):
        target += weighted @ column
