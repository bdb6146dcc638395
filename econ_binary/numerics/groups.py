"""Rows in groups: clusters, cases or persons, numbered and stacked for array operations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.partitions import spans

# --------------------------------------------------------------------------------------------------
# Rows numbered by the group that they belong to: a cluster, a case, a person or a level.


NEGLIGIBLE_VARIATION = 1e-13  # as a share of a column's size; less is rounding error


@dataclass(frozen=True)
class Groups:
    """n rows in ``count`` groups. Whatever sums, splits or compares by group starts from this."""

    codes: Array  # n, each from 0 to count − 1
    count: int
    labels: Any = None  # of the groups, if they came from a column

    @staticmethod
    def of(ids: Any) -> Groups:
        """Number the groups in order of appearance."""
        codes, labels = pd.factorize(ids)
        return Groups(codes, len(labels), labels)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes, minlength=self.count)

    @cached_property
    def leaders(self) -> Array:
        """The position of one row of each group."""
        leaders = np.zeros(self.count, dtype=int)
        leaders[self.codes] = np.arange(len(self.codes))
        return leaders

    @cached_property
    def order(self) -> Array:
        """The rows, group by group. NumPy sorts short integers in linear time."""
        return np.argsort(self.codes.astype(np.min_scalar_type(self.count)), kind="stable")

    def members(self) -> list[Array]:
        """Return the rows of each group."""
        return np.split(self.order, np.cumsum(self.sizes)[:-1])

    def table(self) -> Array:
        """Return groups × the longest: the rows of each, in their order, and then −1."""
        table = np.full((self.count, self.sizes.max(initial=0)), -1)
        table[np.arange(table.shape[1]) < self.sizes[:, None]] = self.order
        return table

    @cached_property
    def adder(self) -> sparse.csc_array:
        """The sparse matrix, groups × rows, that sums each group."""
        rows = len(self.codes)
        return sparse.csc_array(
            (np.ones(rows), self.codes, np.arange(rows + 1)), shape=(self.count, rows)
        )

    def sums(self, values: Array) -> Array:
        return np.asarray(self.adder @ values)

    def varies(self, values: Any) -> Array:
        """Mark the groups in which two rows have different values."""
        values = np.asarray(values)
        differs = values != values[self.leaders][self.codes]
        return np.asarray(np.bincount(self.codes[differs], minlength=self.count) > 0)

    def demeaned(self, x: Array) -> Array:
        """Subtract each group's means. A column that never varies within one becomes exactly 0."""
        codes, out = self.codes, np.zeros(x.shape, order="F")
        for j, column in enumerate(x.T):
            gaps = column - column[self.leaders][codes]
            if np.abs(gaps).max() > NEGLIGIBLE_VARIATION * np.abs(column).max():
                out[:, j] = gaps - (np.bincount(codes, gaps) / self.sizes)[codes]
        return out

    def centred(self, values: Array, shares: Array) -> Array:
        """Subtract each group's mean under shares that sum to 1 within it."""
        return np.asarray(values - self.sums((values.T * shares).T)[self.codes])

    def log_shares(self, utilities: Array) -> Array:
        """Return the log of exp(v) / Σ exp(v) within each group."""
        top = np.full(self.count, -np.inf)
        np.maximum.at(top, self.codes, utilities)
        shifted = utilities - top[self.codes]
        return np.asarray(shifted - np.log(self.sums(np.exp(shifted)))[self.codes])


# --------------------------------------------------------------------------------------------------
# Groups of rows stacked into rectangles, so that one array operation serves many groups.


BATCH_ROWS = 8192  # enough to hide Python's overhead; each row takes a number for every node
NEVER = -1e9  # an index at which the event has probability zero


class Batch(NamedTuple):
    """G groups of about T rows each.

    A shorter group is padded with rows that have no event and the offset ``NEVER``. They add
    nothing to a likelihood or to its derivatives.
    """

    groups: Array  # G group numbers
    rows: Array  # G × T positions in the block
    real: Array  # G × T, false in the padding
    design: Matrix  # GT × p
    y: Array  # G × T
    offset: Array  # G × T

    def indexes(self, coefficients: Array) -> Array:
        """Return x'β plus the offset, G × T."""
        return np.asarray(self.design.times(coefficients).reshape(self.y.shape) + self.offset)

    def regressors(self) -> Array:
        """Return the design as G × T × p."""
        return self.design.toarray().reshape(*self.y.shape, self.design.width)


def in_batches(block: Block, groups: Groups) -> list[Batch]:
    """Stack the rows of the block's first design by group."""
    sizes, order = groups.sizes, groups.order
    starts = np.cumsum(sizes) - sizes
    present = np.flatnonzero(sizes)
    # Sizes within a quarter of each other share a rectangle.
    classes = np.floor(np.log(sizes[present]) / np.log(1.25))
    batches = []
    for size_class in np.unique(classes):
        members = present[classes == size_class]
        longest = int(sizes[members].max())
        for run in spans(len(members), max(1, BATCH_ROWS // longest)):
            chosen = members[run]
            real = np.arange(longest) < sizes[chosen, None]
            rows = order[starts[chosen, None] + np.where(real, np.arange(longest), 0)]
            offset = 0.0 if block.offset is None else block.offset[rows]
            batches.append(
                Batch(
                    chosen,
                    rows,
                    real,
                    block.designs[0].take(rows.ravel()),
                    np.where(real, block.y[rows], 0.0),
                    np.where(real, offset, NEVER),
                )
            )
    return batches


def row_sums(values: Array) -> Array:
    """Sum G × T values, or G × T × Q, over T. On short groups this beats ``sum`` severalfold."""
    ones = np.ones(values.shape[1])
    return np.asarray(values @ ones if values.ndim == 2 else ones @ values)


def weighted_cross(left: Array, weights: Array, right: Array) -> Array:
    """Return Σ weight × left × right', summed over every axis but the last of both arrays."""
    cells = weights.size
    weighted = left.reshape(cells, left.shape[-1]).T * weights.ravel()
    return np.asarray(weighted @ right.reshape(cells, right.shape[-1]))


def falling_roots(
    function: Callable[[Array], tuple[Array, Array]],
    start: Array,
    low: Array,
    high: Array,
    tolerance: float,
) -> Array:
    """Find a root of each of G falling functions, between ``low`` and ``high``.

    ``function`` returns the values and minus the slopes. Newton's step gives way to bisection
    where it leaves the bracket or fails to shrink. A root is found when the value, or the
    bracket, is within ``tolerance`` of zero. A function that is not finite is left where it is.
    """
    point, last_step = start, 2 * (high - low)
    for _ in range(2000):
        value, steepness = function(point)
        low, high = np.where(value > 0, point, low), np.where(value < 0, point, high)
        width = (high - low) / (1 + 1e-14 / tolerance * np.abs(point))
        moving = (np.abs(value) > tolerance) & (width > tolerance)
        if not moving.any():
            return point
        step = value / np.maximum(steepness, 1e-100)
        safe = (point + step >= low) & (point + step <= high) & (np.abs(step) <= last_step / 2)
        step = np.where(safe, step, (low + high) / 2 - point)
        point, last_step = np.where(moving, point + step, point), np.abs(step)
    raise ConvergenceError("The intercept of a group could not be found. Rescale the regressors.")
