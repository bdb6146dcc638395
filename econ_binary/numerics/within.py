"""What is left of a design once absorbed effects are taken out, and a basis for it."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.absorption import Projection, find_structure
from econ_binary.numerics.basis import (
    Basis,
    Rounding,
    probe_of,
    require_finite_squares,
    well_conditioned,
)
from econ_binary.numerics.dummies import Dummies
from econ_binary.numerics.linalg import independent_columns, triangle
from econ_binary.numerics.matrix import BLOCK_ROWS, Block, Matrix
from econ_binary.numerics.partitions import Partitions, spans

Columns = tuple[Array, Dummies, Array | None]  # X (n × k), D and the weights


@dataclass(frozen=True)
class Within:
    """X̃ = X − D ``fitted`` is orthogonal to the dummies, and ``basis`` is a basis of X̃.

    Where the basis is the identity, cross products of X itself are accurate enough to use.
    """

    fitted: Array  # L × k
    basis: Basis

    def working(self, x: Array, dummies: Dummies) -> Array:
        """Return X̃ in the basis."""
        if self.basis.identity:
            return dummies.removed(x, self.fitted)
        out = np.empty((len(x), self.basis.rank), order="F")
        for rows in spans(len(x), BLOCK_ROWS):
            out[rows] = dummies.take(rows).removed(x[rows], self.fitted) @ self.basis.transform
        return out


def cross_products(x: Array, weights: Array | None) -> Array:
    """Return X′WX."""

    def products(run: Block) -> Array:
        return run.designs[0].cross(run.designs[0], run.weights)

    return Block((Matrix.of(x),), np.empty(len(x), dtype=bool), weights).sum(products)


def find_within(
    rows: Partitions[Columns],
    projection: Projection,
    exact: bool = False,
    rounding: Rounding = None,
) -> Within:
    """Omit each column that the effects and earlier columns determine.

    ``exact`` asks for residuals that are right to rounding error, however easy the design is.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        sums, gram = rows.reduce(_moments)
    require_finite_squares(gram)
    fitted = projection.solve(sums)
    weight = projection.totals[projection.first].sum()
    within = gram - sums.T @ fitted
    if not exact and well_conditioned(within, gram.diagonal()):
        return Within(fitted, Basis.unchanged(within / weight))
    # A second projection removes the solver's error, which would hide an absorbed column.
    fitted += projection.solve(rows.reduce(functools.partial(_sums_left, fitted)))
    upper = rows.reduce(
        functools.partial(_triangle_left, fitted), lambda a, b: triangle(np.vstack([a, b]))
    )
    lengths = np.sqrt(gram.diagonal() / weight)
    kept, whitening, null = independent_columns(
        upper / np.sqrt(weight), lengths=lengths, errors=rounding() if rounding else None
    )
    transform = np.zeros((len(gram), len(kept)))
    transform[kept] = whitening
    probe = probe_of(null, lengths)
    basis = Basis(transform, np.eye(len(kept)), null, np.array(kept, dtype=int), probe=probe)
    return Within(fitted, basis)


def without_effects(columns: Array, dummies: Dummies, weights: Array | None = None) -> Array:
    """Return what a projection on the dummies leaves of some columns."""
    tables = dummies.tables(weights)
    projection = Projection(find_structure(tables, lambda: dummies.counts(weights)), tables)
    for _ in range(2):  # the second time removes the solver's error
        columns = dummies.removed(columns, projection.solve(dummies.sums(columns, weights)))
    return columns


def _moments(columns: Columns) -> tuple[Array, Array]:
    x, dummies, weights = columns
    return dummies.sums(x, weights), cross_products(x, weights)


def _sums_left(fitted: Array, columns: Columns) -> Array:
    x, dummies, weights = columns
    sums = np.zeros_like(fitted)
    for j, column in enumerate(x.T):
        sums[:, j] = dummies.sums(dummies.removed(column, fitted[:, j]), weights)
    return sums


def _triangle_left(fitted: Array, columns: Columns) -> Array:
    x, dummies, weights = columns
    upper = np.zeros((0, x.shape[1]))
    for rows in spans(len(x), max(4096, 4 * x.shape[1])):
        left = dummies.take(rows).removed(x[rows], fitted)
        if weights is not None:
            left *= np.sqrt(weights[rows, None])
        upper = triangle(np.vstack([upper, left]))
    return upper
