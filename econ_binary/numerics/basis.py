"""The working basis: a design's independent columns, orthogonalised where that is needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.numerics.linalg import (
    dependent_in_gram,
    independent_columns,
    invert_definite,
    triangle,
)
from econ_binary.numerics.matrix import Block, Coded, Matrix
from econ_binary.numerics.partitions import Partitions, spans

# Cross products lose about this factor in accuracy, which still leaves eleven digits.
LARGEST_VARIANCE_INFLATION = 1e5


@dataclass(frozen=True)
class Basis:
    """The working columns are X @ transform, so the coefficients are transform @ point."""

    transform: Array
    gram: Array  # mean cross products of the working columns
    null: Array  # a column for each omitted column: X @ null = 0
    kept: Array
    identity: bool = False
    keeps_codes: bool = True
    probe: Array | None = None  # a generic mix of the null space, for rows of typical size 1

    @staticmethod
    def unchanged(gram: Array) -> Basis:
        width = len(gram)
        return Basis(np.eye(width), gram, np.zeros((width, 0)), np.arange(width), identity=True)

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def omitted(self) -> list[int]:
        return [int(np.flatnonzero(vector)[-1]) for vector in self.null.T]

    def apply(self, matrix: Matrix) -> Matrix:
        if self.identity:
            return matrix
        if matrix.at is None or not self.keeps_codes:
            return Matrix.of((self.transform.T @ matrix.toarray().T).T)
        position = np.full(matrix.width + 1, self.rank)
        position[self.kept] = np.arange(self.rank)
        at = position[matrix.at][position[matrix.at] < self.rank]
        dense = (self.transform[np.ix_(matrix.at, at)].T @ matrix.dense.T).T
        coded = tuple(Coded(term.codes, position[term.slots], term.values) for term in matrix.coded)
        return Matrix(dense, self.rank, at, coded)

    def determines(self, matrix: Matrix, size: float = 1.0) -> Array:
        """Mark the rows whose index is the same whichever collinear column was omitted."""
        if self.probe is None:
            return np.ones(len(matrix), dtype=bool)
        slack = 1e-7 / size + 1e-6 * matrix.absolute().times(np.abs(self.probe))
        return np.asarray(np.abs(matrix.times(self.probe)) <= slack)

    def uncentred(self) -> Basis:
        """Leave out the constant, and keep it out of the other working columns too."""
        change = np.eye(self.rank)[:, 1:]
        change[0] = -self.transform[0, 1:] / self.transform[0, 0]
        transform = self.transform[:, 1:].copy()
        transform[0] = 0
        return replace(
            self.without_constant(), transform=transform, gram=change.T @ self.gram @ change
        )

    def without_constant(self) -> Basis:
        """Leave out the first working column, for a design whose constant lives elsewhere."""
        return replace(
            self,
            transform=self.transform[:, 1:],
            gram=self.gram[1:, 1:],
            kept=self.kept[1:],
            identity=False,
        )


# Gives rows of the first columns' rounding errors. It is called only for an ill-conditioned design.
Rounding = Callable[[], Array] | None


def find_basis(blocks: Partitions[Block], design: int = 0, rounding: Rounding = None) -> Basis:
    """Omit each column that earlier ones determine, and make the rest safe to cross-multiply."""
    basis = Basis.unchanged(mean_products(blocks, design))
    require_finite_squares(basis.gram)
    if well_conditioned(basis.gram):
        return basis
    lengths = np.sqrt(basis.gram.diagonal())
    rounding_errors = rounding() if rounding else np.zeros((0, 0))
    rounding_errors = np.pad(
        rounding_errors, [(0, 0), (0, len(lengths) - rounding_errors.shape[1])]
    )
    basis = _orthogonalised(blocks, design, rounding_errors, keep_codes=True)
    if not well_conditioned(basis.gram):
        coded = _without_dependent_codes(blocks, design, basis)
        basis = coded or _orthogonalised(blocks, design, rounding_errors, keep_codes=False)
    return replace(basis, probe=probe_of(basis.null, lengths))


def require_finite_squares(gram: Array) -> None:
    if not np.isfinite(gram).all():
        raise DataError("A regressor is beyond 1e150 in size, too large to square. Rescale it.")


def probe_of(null: Array, lengths: Array) -> Array | None:
    """Return `Basis.probe`, given the typical size of each column."""
    if not null.size:
        return None
    sizes = lengths @ np.abs(null)
    mix = np.random.default_rng(0).uniform(1, 2, len(sizes)) / np.where(sizes > 0, sizes, 1)
    return np.asarray(null @ mix)


def mean_products(blocks: Partitions[Block], design: int = 0, basis: Basis | None = None) -> Array:
    def products(block: Block) -> tuple[Array, float]:
        x = block.designs[design] if basis is None else basis.apply(block.designs[design])
        with np.errstate(over="ignore", invalid="ignore"):
            gram = x.cross(x, block.weights)
        return gram, block.total_weight

    gram, weight = blocks.reduce(lambda block: block.sum(products))
    return gram / weight


def well_conditioned(gram: Array, squares: Array | None = None) -> bool:
    """Where the columns are residuals, ``squares`` are those of what they are left from."""
    if (inverse := invert_definite(gram)) is None:
        return False
    inflation = inverse.diagonal() * (gram.diagonal() if squares is None else squares)
    return bool(inflation.max(initial=0) < LARGEST_VARIANCE_INFLATION)


def _orthogonalised(
    blocks: Partitions[Block], design: int, rounding_errors: Array, keep_codes: bool
) -> Basis:
    """Orthogonalise the dense columns by QR, a run of rows at a time."""
    width = rounding_errors.shape[1]

    def factor(block: Block) -> tuple[Array, Array, float]:
        matrix, root = block.designs[design], np.sqrt(block.row_weights)
        columns = matrix.dense_columns if keep_codes else np.arange(width)
        upper = np.zeros((0, len(columns)))
        for rows in spans(len(block), max(4096, 4 * len(columns))):
            run = matrix.take(rows)
            dense = run.dense if keep_codes else run.toarray()
            upper = triangle(np.vstack([upper, dense * root[rows, None]]))
        return upper, columns, float(root @ root)

    upper, columns, weight = blocks.reduce(
        factor, lambda a, b: (triangle(np.vstack([a[0], b[0]])), a[1], a[2] + b[2])
    )
    independent, whitening, dense_null = independent_columns(
        upper / np.sqrt(weight), rounding_errors=rounding_errors[:, columns]
    )
    transform = np.eye(width)
    null = np.zeros((width, dense_null.shape[1]))
    transform[np.ix_(columns[independent], columns[independent])] = whitening
    null[columns] = dense_null
    kept = np.setdiff1d(np.arange(width), np.delete(columns, independent))
    basis = Basis(transform[:, kept], np.eye(len(kept)), null, kept, keeps_codes=keep_codes)
    return (
        basis
        if len(columns) == width
        else replace(basis, gram=mean_products(blocks, design, basis))
    )


def _without_dependent_codes(blocks: Partitions[Block], design: int, basis: Basis) -> Basis | None:
    """Find dependence on coded columns from cross products, and confirm it on the rows."""
    independent, null = dependent_in_gram(basis.gram)
    dropped = np.delete(np.arange(basis.rank), independent)

    def squared_residuals(block: Block) -> Array:
        x = basis.apply(block.designs[design])
        return np.array([np.sum(block.weigh(x.times(v) ** 2)) for v in null.T] + [len(block)])

    *squares, rows = blocks.reduce(lambda block: block.sum(squared_residuals))
    inexact = np.array(squares) / rows > 1e-20 * basis.gram.diagonal()[dropped]
    # An orthogonalised column is built from earlier ones, so one that goes must be unused.
    still_used = basis.transform[basis.kept[dropped]][:, independent].any()
    gram = basis.gram[np.ix_(independent, independent)]
    if inexact.any() or invert_definite(gram) is None:
        return None
    raw_null = basis.transform @ null
    raw_null /= raw_null[basis.kept[dropped], np.arange(len(dropped))]
    if still_used:
        return _refactored(blocks, design, basis, independent, raw_null)
    all_null = np.hstack([basis.null, raw_null])
    return Basis(basis.transform[:, independent], gram, all_null, basis.kept[independent])


def _refactored(
    blocks: Partitions[Block], design: int, basis: Basis, independent: list[int], null: Array
) -> Basis:
    """Orthogonalise again with the omitted columns set aside."""
    kept, width = basis.kept[independent], len(basis.transform)
    selection = Basis(np.eye(width)[:, kept], np.eye(len(kept)), null, kept)
    selected = blocks.map(
        lambda block: replace(block, designs=(selection.apply(block.designs[design]),))
    )
    inner = _orthogonalised(selected, 0, np.zeros((0, len(kept))), keep_codes=True)
    return Basis(
        selection.transform @ inner.transform, inner.gram, np.hstack([basis.null, null]), kept
    )
