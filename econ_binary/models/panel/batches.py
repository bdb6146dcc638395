"""Groups of rows stacked into rectangles, so that one array operation serves many groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.partitions import spans
from econ_binary.numerics.segments import Groups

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
