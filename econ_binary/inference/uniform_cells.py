"""Levels in which every row has the same outcome. Least squares leaves them no residual.

A sandwich then takes their share as exactly known: three rows without an event give p = 1e-138.
"""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.equations import Equations
from econ_binary.numerics.matrix import Block

MOST_CELLS = 10  # among many groups some are uniform by chance, and the others make up for them


def uniform_cells_variance(equations: Equations) -> Array | None:
    """Return the variance of the point that such levels hide, or None if there are none.

    A level of n rows gets that of Agresti and Coull's share, which adds two rows of each outcome.
    """
    sample = equations.sample
    plain = equations.constant_variance and equations.method == "ols" and len(sample.designs) == 1
    if not plain or sample.spec.absorbed or sample.outcome.fractional:
        return None

    def by_outcome(block: Block) -> Array:
        x = block.designs[0]
        return np.array([x.sums(block.weigh(1.0 * (block.y == value))) for value in (0, 1)])

    cells = _levels(equations)
    totals = sample.blocks.reduce(by_outcome) @ cells
    sizes = totals.sum(axis=0)
    uniform = (np.abs(totals).min(axis=0) < 1e-9 * sizes) & (sizes > 1e-9)
    if not 0 < uniform.sum() <= MOST_CELLS:
        return None
    cells, sizes, per_copy = cells[:, uniform], sizes[uniform], sample.spec.weights.per_copy

    def sums(block: Block) -> tuple[Array, Array, Array]:
        x, weights = block.designs[0], block.row_weights
        inside = np.column_stack([x.times(cell) for cell in cells.T])
        crossed = np.column_stack([x.sums(weights * column) for column in inside.T])
        return (
            crossed,
            weights * per_copy(weights) @ inside,
            (inside * inside != inside).sum(axis=0),
        )

    crossed, squares, strays = sample.blocks.reduce(sums)
    if not (dummies := strays == 0).any():
        return None
    rows = sizes[dummies] ** 2 / squares[dummies]
    share = 2 / (rows + 4)
    shifts = equations.bread @ equations.parameter_map.transform.T @ crossed[:, dummies]
    return np.asarray(shifts * (share * (1 - share) / rows) @ shifts.T)


def _levels(equations: Equations) -> Array:
    """Return combinations of the design's columns that may mark a level: each, and each base."""
    design = equations.sample.designs[0]
    columns = np.eye(len(design.names))
    if design.names[0] != "Intercept":
        return columns
    bases = [
        columns[0] - columns[piece.start : piece.start + piece.width].sum(axis=0)
        for piece in design.pieces
        if piece.start
    ]
    return np.vstack([columns[1:], *bases]).T
