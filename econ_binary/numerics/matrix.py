"""Design matrices that keep wide factors as codes, and the blocks of rows made of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.numerics.partitions import spans
from econ_binary.numerics.threads import each, each_if_large, total

# --------------------------------------------------------------------------------------------------
# The dummies of absorbed factors, kept as codes.


RUN_ROWS = 16_384  # a run's gathered effects stay in cache
SUMMED_ROWS = 131_072


@dataclass(frozen=True)
class Tables:
    """D′WD in pieces. The tables of two sets of rows add up to that of all the rows."""

    totals: tuple[Array, ...]  # for each factor, the weight of each level
    pairs: dict[tuple[int, int], Any]  # for factors i < j, the sparse table of weights

    def __add__(self, other: Tables) -> Tables:
        return Tables(
            tuple(total + more for total, more in zip(self.totals, other.totals, strict=True)),
            {key: table.tocsr() + other.pairs[key].tocsr() for key, table in self.pairs.items()},
        )

    def less(self, part: Tables, share: float) -> Tables:
        """Return the tables after some of their rows have lost a share of their weight."""
        return Tables(
            tuple(
                total - share * removed
                for total, removed in zip(self.totals, part.totals, strict=True)
            ),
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

    def occupied(self) -> Dummies:
        """Return the dummies of only the levels that have rows."""
        found = [np.unique(codes, return_inverse=True) for codes in self.codes]
        return Dummies(tuple(codes for _, codes in found), tuple(len(own) for own, _ in found))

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
            for table, codes in others:
                total += table.take(codes[rows], axis=0)
            operation(values[rows].T, total.T, out=out[rows].T)

    def removed_sums(
        self, values: Array, effects: Array, weights: Array, groups: Array, count: int
    ) -> Array:
        """Return the weighted sums of V − D a within groups. Forming it takes 1.5 times as long."""
        sums = Dummies((groups,), (count,)).sums(values, weights)
        starts = _starts(groups, count)
        for of_factor, codes in zip(self.split(effects), self.codes, strict=True):
            shape = count, len(of_factor)
            if starts is None:
                sums -= sparse.coo_array((weights, (groups, codes)), shape=shape) @ of_factor
            else:
                sums -= sparse.csr_array((weights, codes, starts), shape=shape) @ of_factor
        return sums

    def sums(self, values: Array | None, weights: Array | None = None) -> Array:
        """Return D′WV, for n values or n × k. Without values, return each level's weight."""
        if values is not None:
            return self._sums(values, weights)
        return self._level_sizes.copy() if weights is None else self._sums(weights, None)

    @cached_property
    def _level_sizes(self) -> Array:
        return self._sums(None, None)

    def _sums(self, values: Array | None, weights: Array | None) -> Array:
        out = np.zeros((sum(self.sizes), *(() if values is None else values.shape[1:])), order="F")

        def fill(factor: int) -> None:
            of_factor, codes = self.split(out)[factor], self.codes[factor]
            for rows, levels in _runs(codes):
                within = codes[rows] - levels.start if levels.start else codes[rows]
                run_weights = None if weights is None else weights[rows]
                _add_sums(
                    of_factor[levels], within, None if values is None else values[rows], run_weights
                )

        list(each_if_large(fill, range(len(self.codes)), len(self)))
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
        touched = np.zeros(len(self), dtype=bool)
        for is_marked, codes in zip(self.split(marked), self.codes, strict=True):
            if is_marked.any():
                touched |= is_marked[codes]
        return touched


def is_ascending(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())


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


def _starts(codes: Array, levels: int) -> Array | None:
    """Return where each level starts, and the last ends, if the rows are sorted by level.

    Summing level by level is then twice as fast as adding row by row.
    """
    if len(codes) <= 4 * levels or not is_ascending(codes):
        return None
    return codes.searchsorted(np.arange(levels + 1, dtype=codes.dtype)).astype(np.int32)


def _add_sums(out: Array, codes: Array, values: Array | None, weights: Array | None) -> None:
    starts = _starts(codes, len(out))
    if values is None:
        out += np.bincount(codes, minlength=len(out)) if starts is None else np.diff(starts)
        return
    if values.ndim == 1 and weights is None and starts is None:
        out += np.bincount(codes, values, len(out))
        return
    weights = np.ones(len(codes)) if weights is None else weights
    rows, shape = np.arange(len(codes) + 1, dtype=np.int32), (len(out), len(codes))
    if starts is not None:
        weighted = sparse.csr_array((weights, rows[:-1], starts), shape=shape)
    else:
        weighted = sparse.csc_array((weights, codes, rows), shape=shape)
    for target, column in zip(np.atleast_2d(out.T), np.atleast_2d(values.T), strict=True):
        target += weighted @ column


# --------------------------------------------------------------------------------------------------
# A design matrix that keeps wide factors as codes, and a block of rows built on it.


U = TypeVar("U")
BLOCK_ROWS = 24_000  # long enough to hide Python's overhead, short enough to stay in cache
MOST_WEIGHTED_CELLS = 2**20  # of a temporary weighted copy
MOST_TEMPORARY_CELLS = 2**25


@dataclass(frozen=True, slots=True)
class Coded:
    """Dummy columns: row i holds ``values[i]`` (or 1) in column ``slots[codes[i]]``.

    A level with no column of its own, such as the base, has the matrix's width as its slot.
    """

    codes: Array
    slots: Array
    values: Array | None = None

    def scaled(self, vector: Array) -> Array:
        return vector if self.values is None else vector * self.values

    def sums(self, vector: Array) -> Array:
        return np.bincount(self.codes, vector, len(self.slots))


@dataclass(frozen=True, slots=True)
class Matrix:
    """An n × width design.

    ``dense`` fills the columns ``at`` (None: all), and ``coded`` the others.
    """

    dense: Array
    width: int
    at: Array | None = None
    coded: tuple[Coded, ...] = ()

    @staticmethod
    def of(array: Array) -> Matrix:
        return Matrix(array, array.shape[1])

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def dense_columns(self) -> Array:
        return np.arange(self.width) if self.at is None else self.at

    def take(self, rows: slice | Array) -> Matrix:
        coded = tuple(
            Coded(term.codes[rows], term.slots, None if term.values is None else term.values[rows])
            for term in self.coded
        )
        dense = self.dense[rows] if isinstance(rows, slice) else _gathered(self.dense, rows)
        return Matrix(dense, self.width, self.at, coded)

    def extended(self, columns: Array) -> Matrix:
        """Append dense columns."""
        width = self.width + columns.shape[1]
        at = None if self.at is None else np.append(self.at, np.arange(self.width, width))
        coded = tuple(
            replace(t, slots=np.where(t.slots == self.width, width, t.slots)) for t in self.coded
        )
        return Matrix(np.vstack([self.dense.T, columns.T]).T, width, at, coded)

    def occupied(self) -> tuple[Array, Matrix]:
        """Return the columns that these rows touch, and the matrix of those columns alone."""
        if self.at is None:
            return self.dense_columns, self
        touched = np.zeros(self.width + 1, dtype=bool)
        touched[self.at] = True
        for term in self.coded:
            touched[term.slots[term.codes]] = True
        columns = np.flatnonzero(touched[:-1])
        places = np.full(self.width + 1, len(columns))
        places[columns] = np.arange(len(columns))
        coded = []
        for term in self.coded:
            levels, codes = np.unique(term.codes, return_inverse=True)
            coded.append(Coded(codes, places[term.slots[levels]], term.values))
        return columns, Matrix(self.dense, len(columns), places[self.at], tuple(coded))

    def absolute(self) -> Matrix:
        coded = tuple(
            term if term.values is None else replace(term, values=np.abs(term.values))
            for term in self.coded
        )
        return Matrix(np.abs(self.dense), self.width, self.at, coded)

    def times(self, coefficients: Array) -> Array:
        """Return X b."""
        product: Array = self.dense @ (coefficients if self.at is None else coefficients[self.at])
        for term in self.coded:
            product += term.scaled(np.append(coefficients, 0.0)[term.slots].take(term.codes))
        return product

    def sums(self, vector: Array) -> Array:
        """Return X'v, or a row of it for each row of a stack of vectors."""
        dense = _product(vector, self.dense)
        if self.at is None:
            return dense
        if vector.ndim > 1:
            return np.array([self.sums(row) for row in vector])
        out = np.zeros(self.width + 1)
        out[self.at] = dense
        for term in self.coded:
            out[term.slots] += term.sums(term.scaled(vector))
        return out[:-1]

    def cross(self, other: Matrix, weights: Array | None) -> Array:
        """Return X' diag(weights) Z."""
        dense = _dense_cross(self.dense, other.dense, weights)
        if self.at is None and other.at is None:
            return dense
        weights = np.ones(len(self)) if weights is None else weights
        out = np.zeros((self.width + 1, other.width + 1))
        out[np.ix_(self.dense_columns, other.dense_columns)] = dense
        for term in self.coded:
            mixed = _coded_by_dense(term, other.dense, weights)
            out[np.ix_(term.slots, other.dense_columns)] = mixed
            if other is self:
                out[np.ix_(self.dense_columns, term.slots)] = mixed.T
        for term in other.coded:
            if other is not self:
                mixed = _coded_by_dense(term, self.dense, weights)
                out[np.ix_(self.dense_columns, term.slots)] = mixed.T
            for coded_factor in self.coded:
                both = coded_factor.scaled(term.scaled(weights))
                if coded_factor is term:
                    out[term.slots, term.slots] = term.sums(both)
                else:
                    shape = len(coded_factor.slots), len(term.slots)
                    cells = np.bincount(
                        coded_factor.codes * shape[1] + term.codes, both, np.prod(shape)
                    )
                    out[np.ix_(coded_factor.slots, term.slots)] = cells.reshape(shape)
        return out[:-1, :-1]

    def toarray(self) -> Array:
        if self.at is None:
            return self.dense
        out = np.zeros((len(self), self.width + 1), order="F")
        out[:, self.at] = self.dense
        for term in self.coded:
            out[np.arange(len(self)), term.slots[term.codes]] = term.scaled(np.ones(len(self)))
        return out[:, :-1]

    def group_sums(self, vector: Array, groups: Array, count: int) -> Any:
        """Return X'v within each group, a row each: sparse where there are coded columns."""
        dense = Dummies((groups,), (count,)).sums(self.dense, vector)
        if self.at is None:
            return dense
        shape = count, self.width + 1
        cells = np.tile(np.arange(count), len(self.at)), np.repeat(self.at, count)
        out = sparse.csr_array((dense.ravel("F"), cells), shape=shape)
        for term in self.coded:
            cells = groups, term.slots[term.codes]
            out = out + sparse.csr_array((term.scaled(vector), cells), shape=shape)
        return out[:, :-1]

    def quadratic(self, middle: Array) -> Array:
        """Return x'Mx for each row x."""
        pieces = []
        for rows in spans(len(self), max(256, 2**20 // max(self.width, 1))):
            x = self.take(rows).toarray()
            pieces.append(
                np.einsum("ij,ij->i", (sparse.csr_array(x) if self.coded else x) @ middle, x)
            )
        return np.concatenate(pieces)


def _gathered(dense: Array, rows: Array) -> Array:
    """Return some rows. Many are copied a column at a time, on threads."""
    if len(rows) <= BLOCK_ROWS:
        return np.asarray(dense.T.take(rows, axis=1).T)
    out = np.empty((len(rows), dense.shape[1]), dense.dtype, order="F")

    def fill(j: int) -> None:
        dense[:, j].take(rows, out=out[:, j], mode="wrap")  # "raise" would copy twice

    list(each(fill, range(dense.shape[1])))
    return out


def _product(left: Array, right: Array) -> Array:
    """Return ``left @ right``, a sum over many rows, in a way that lets other threads run.

    NumPy keeps the interpreter's lock through a product with 500 cells or fewer, however long
    it takes. A stack of products over runs of rows has more cells.
    """
    rows, width = right.shape
    cells = left.size // max(rows, 1) * width
    if rows < 4096 or not 0 < cells <= 500:
        return np.asarray(left @ right)
    runs = 500 // cells + 1
    cut = rows - rows % runs
    stack = left[..., :cut].reshape(-1, runs, cut // runs).transpose(1, 0, 2)
    whole = (stack @ right[:cut].reshape(runs, -1, width)).sum(axis=0)
    return np.asarray(whole.reshape(*left.shape[:-1], width) + left[..., cut:] @ right[cut:])


def _square(x: Array) -> Array:
    """Return X'X. BLAS works on four columns at a time, and is a fifth faster without the rest."""
    rows, width = x.shape
    tiled = width - width % 4
    if rows < 4096 or tiled == width:
        return _product(x.T, x)
    out = np.empty((width, width))
    out[:tiled, :tiled] = _product(x[:, :tiled].T, x[:, :tiled])
    for j in range(tiled, width):
        out[j, : j + 1] = out[: j + 1, j] = _product(x[:, j], x[:, : j + 1])
    return out


def _dense_cross(left: Array, right: Array, weights: Array | None) -> Array:
    if weights is None:
        return _square(left) if left is right else _product(left.T, right)
    runs = spans(len(left), max(4096, MOST_WEIGHTED_CELLS // max(left.shape[1], 1)))
    if left is right and len(left) >= 4096 and weights.min() >= 0:
        # BLAS computes only half of a product of the form A'A, which saves a third of the time.
        scaled = (left[rows].T * np.sqrt(weights[rows]) for rows in runs)
        return np.asarray(sum(_square(x.T) for x in scaled))
    return np.asarray(sum(_product(left[rows].T * weights[rows], right[rows]) for rows in runs))


def _coded_by_dense(term: Coded, dense: Array, weights: Array) -> Array:
    rows = len(dense)
    dummies = sparse.csc_array(
        (term.scaled(weights), term.codes, np.arange(rows + 1)), shape=(len(term.slots), rows)
    )
    return np.asarray(dummies @ dense)


@dataclass(frozen=True, slots=True)
class Block:
    """Rows of a sample: a matrix per design, the coded outcome, weights and an offset."""

    designs: tuple[Matrix, ...]
    y: Array
    weights: Array | None = None
    offset: Array | None = None
    dummies: Dummies | None = None  # of the absorbed factors

    def __len__(self) -> int:
        return len(self.y)

    @property
    def absorbed(self) -> Dummies:
        """The dummies, for code that runs only where there are some."""
        assert self.dummies is not None
        return self.dummies

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def row_offsets(self) -> Array | float:
        return 0.0 if self.offset is None else self.offset

    def weigh(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def take(self, rows: slice | Array) -> Block:
        return Block(
            tuple(design.take(rows) for design in self.designs),
            self.y[rows],
            None if self.weights is None else self.weights[rows],
            None if self.offset is None else self.offset[rows],
            None if self.dummies is None else self.dummies.take(rows),
        )

    def sum(self, function: Callable[[Block], U], cells: int = 1) -> U:
        """Sum a function over short runs of rows, so that its temporaries stay small.

        ``cells`` is about how many numbers it makes for each row, where that is many.
        """
        size = min(BLOCK_ROWS, MOST_TEMPORARY_CELLS // cells)
        if len(self) <= size:
            return function(self)
        # Each run returns a width² matrix, which must not outweigh the run itself.
        widths = [design.width for design in self.designs if design.coded]
        size = max([size, *(width**2 // 16 for width in widths)])
        return total(lambda rows: function(self.take(rows)), spans(len(self), size))
