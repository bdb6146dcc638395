"""A design matrix that keeps wide factors as codes, and a block of rows built on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.numerics.dummies import Dummies
from econ_binary.numerics.partitions import spans
from econ_binary.numerics.threads import total

U = TypeVar("U")
BLOCK_ROWS = 32_768  # long enough to hide Python's overhead, short enough to stay in cache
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
        dense = self.dense[rows] if isinstance(rows, slice) else self.dense.T.take(rows, axis=1).T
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
            for own in self.coded:
                both = own.scaled(term.scaled(weights))
                if own is term:
                    out[term.slots, term.slots] = term.sums(both)
                else:
                    shape = len(own.slots), len(term.slots)
                    cells = np.bincount(own.codes * shape[1] + term.codes, both, np.prod(shape))
                    out[np.ix_(own.slots, term.slots)] = cells.reshape(shape)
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


def _dense_cross(left: Array, right: Array, weights: Array | None) -> Array:
    if weights is None:
        return _product(left.T, right)
    runs = spans(len(left), max(4096, MOST_WEIGHTED_CELLS // max(left.shape[1], 1)))
    if left is right and len(left) >= 4096 and weights.min() >= 0:
        # BLAS computes only half of a product of the form A'A, which saves a third of the time.
        scaled = (left[rows].T * np.sqrt(weights[rows]) for rows in runs)
        return np.asarray(sum(_product(x, x.T) for x in scaled))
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
