"""Take absorbed effects out of some columns, by weighted least squares on their dummies."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError
from econ_binary.numerics.basis import (
    Basis,
    Rounding,
    probe_of,
    require_finite_squares,
    well_conditioned,
)
from econ_binary.numerics.linalg import independent_columns, triangle
from econ_binary.numerics.matrix import BLOCK_ROWS, RUN_ROWS, Block, Dummies, Matrix, Tables
from econ_binary.numerics.partitions import Partitions, spans

# --------------------------------------------------------------------------------------------------
# Weighted least squares on the dummies of any number of factors: solve D′WD a = D′WV.
#
# Split D into the largest factor A and the others B. With the diagonal a = A′WA and the table
# C = A′WB, the effects of A drop out exactly, and those of B solve a system in
#
#     S = B′WB − C′ diag(1/a) C.
#
# Some levels of B are pinned at zero, which makes S definite. Conjugate gradients solve the system.
# Where S can be factorised cheaply the factor preconditions them, and they end in a step or two.


TOLERANCE = 1e-12  # of the residual, as a share of the sums that are to be explained
ROUNDING = 1e-13  # of S, as a share of the levels' weights
PATIENCE = 40  # steps before it pays to form S
MOST_STEPS = 50_000
MOST_DENSE_LEVELS = 64
MOST_PRODUCTS = 3e8  # in forming S
MOST_FACTORISING = 5e8  # multiplications


@dataclass(frozen=True)
class Structure:
    """Which effects the rows determine. It depends on which weights are positive, and no more.

    ``probe`` is a random mix of the null space of D. D times it is zero for a new row exactly if
    the rows determine that row's sum of effects.
    """

    largest: int  # the factor that is eliminated
    free: tuple[Array, ...]  # for each factor, the levels that have rows and are not pinned
    probe: Array

    @property
    def rank(self) -> int:
        return sum(int(is_free.sum()) for is_free in self.free)


def find_structure(tables: Tables, counts: Callable[[], Tables] | None = None) -> Structure:
    """Pin one level for each linear dependence among the dummies.

    Weighted tables need ``counts``, the unweighted ones: the rank of three factors or more is found
    numerically, and unequal weights would blur it.
    """
    free = [totals > 0 for totals in tables.totals]
    order = sorted(range(len(free)), key=lambda factor: -free[factor].sum())
    probe = [np.zeros(len(is_free)) for is_free in free]
    random = np.random.default_rng(0)
    for position, factor in enumerate(order[1:], 1):
        # Within a connected component, a constant can move between the two factors.
        components = {
            other: _components(tables.pair(other, factor), free[factor])
            for other in order[:position]
        }
        other = max(components, key=lambda other: components[other][1].max())
        theirs, ours = components[other]
        levels = np.flatnonzero(free[factor])
        free[factor][levels[np.unique(ours[levels], return_index=True)[1]]] = False
        shifts = random.normal(size=len(ours))
        probe[factor] += shifts[ours]
        probe[other] -= shifts[theirs]
    structure = Structure(order[0], tuple(free), np.concatenate(probe))
    if len(order) < 3:
        return structure
    return _pinned_further(structure, counts() if counts else tables, random)


def _components(table: Any, filled: Array) -> tuple[Array, Array]:
    """Number the connected components of a table. Return those of its rows and of its columns.

    ``filled`` marks the columns that have cells.
    """
    from scipy.sparse.csgraph import connected_components

    cells, width = table.tocoo(), table.shape[1]
    # In most panels some one person is seen in every period, which settles it ten times sooner.
    if cells.nnz:
        met = np.zeros(width, dtype=bool)
        met[cells.col[cells.row == cells.row[0]]] = True
        if met[filled].all():
            return np.zeros(table.shape[0], dtype=int), np.zeros(width, dtype=int)
    # A row joins each of its columns to one of them, which gives a graph of the columns alone.
    anchor = np.zeros(table.shape[0], dtype=cells.col.dtype)
    runs = spans(cells.nnz, RUN_ROWS)
    for run in runs:
        anchor[cells.row[run]] = cells.col[run]
    if width**2 <= cells.nnz:
        links = np.zeros((width, width), dtype=bool)
        for run in runs:
            links[anchor[cells.row[run]], cells.col[run]] = True
    else:
        tail, head = anchor[cells.row], cells.col
        moves = tail != head
        links = sparse.coo_array((moves[moves], (tail[moves], head[moves])), shape=(width, width))
    _, labels = connected_components(links, directed=False)
    return labels[anchor], labels


def _pinned_further(structure: Structure, tables: Tables, random: Any) -> Structure:
    """Find further levels to fix at zero, where three or more factors are dependent.

    They can be so although no two are, as age, period and cohort are.
    """
    width = 2
    while True:
        projection = Projection(structure, tables)
        null = projection.null_space(width, random)
        nullity = null.shape[1]
        if not nullity:
            return structure
        _, pivots = linalg.qr(null[projection.rest].T, mode="r", pivoting=True)
        free = np.concatenate(structure.free)
        free[projection.rest[pivots[:nullity]]] = False
        mix = null @ random.normal(size=nullity)
        structure = replace(
            structure,
            free=tuple(
                np.split(free, np.cumsum([len(is_free) for is_free in structure.free])[:-1])
            ),
            probe=structure.probe + mix / np.abs(mix).max(),
        )
        if nullity < width:
            return structure
        width = min(4 * width, 128)


class Projection:
    """The normal equations of the dummies, under one set of weights.

    ``hard`` says that an earlier projection on the same rows needed S to be formed.
    """

    def __init__(self, structure: Structure, tables: Tables, hard: bool = False) -> None:
        self.structure = structure
        self.hard = hard
        self.totals = np.concatenate(tables.totals)
        self.levels = len(self.totals)
        largest, free = structure.largest, np.concatenate(structure.free)
        if not (self.totals[free] > 0).all():
            raise _not_definite()
        start = sum(len(is_free) for is_free in structure.free[:largest])
        self.first = slice(start, start + len(structure.free[largest]))  # the levels of A
        self.inverse = np.divide(1, self.totals, out=np.zeros(self.levels), where=free)
        free[self.first] = False
        self.rest = np.flatnonzero(free)  # the free levels of B
        self._schur: Any = None
        self._factorised: Callable[[Array], Array] | None = None
        if len(self.rest):
            self._tabulate(tables)

    def _tabulate(self, tables: Tables) -> None:
        largest, free = self.structure.largest, self.structure.free
        others = [f for f, is_free in enumerate(free) if f != largest and is_free.any()]
        chosen = np.concatenate([free[f] for f in others])
        pieces = [tables.pair(largest, f) for f in others]
        inverse = self.inverse[self.first]
        cells = sum(piece.nnz for piece in pieces)
        if len(chosen) <= MOST_DENSE_LEVELS and len(inverse) * len(chosen) <= 4 * cells + 1e4:
            dense = [piece.toarray() for piece in pieces]
            among: Any = np.block(_blocks(tables, others, np.diag, lambda pair: pair.toarray()))
            self._table: Any = dense[0] if len(dense) == 1 else np.hstack(dense)
            self._columns: Array | slice = chosen  # selecting them would copy the table
            products = 0.0
        else:
            self._table = sparse.hstack([piece.tocsr() for piece in pieces], "csr")[:, chosen]
            self._columns = slice(None)
            blocks = _blocks(tables, others, sparse.diags_array, lambda pair: pair)
            among = sparse.block_array(blocks, format="csr")
            products = float(np.sum(np.diff(self._table.indptr).astype(float) ** 2))
        self._among = among[chosen][:, chosen]  # B′WB
        self._affordable = products <= max(MOST_PRODUCTS, 30 * cells)
        if products <= 2 * cells + 1e6 or (self.hard and self._affordable):
            self._form()
        else:
            self._diagonal = self._among.diagonal() - inverse @ self._table.power(2)

    def _form(self) -> None:
        """Form S, and factorise it if that is cheap."""
        table, inverse = self._table, self.inverse[self.first]
        # The shift keeps rounding error from breaking the factor. The answer is that of S itself.
        shift = ROUNDING * self.totals[self.rest]
        if sparse.issparse(table):
            self._schur = self._among - table.T.tocsr() @ (sparse.diags_array(inverse) @ table)
            self._factorised = _factorise((self._schur + sparse.diags_array(shift)).tocsr())
        else:
            runs = spans(len(table), RUN_ROWS)
            explained: Any = sum((table[run].T * inverse[run]) @ table[run] for run in runs)
            self._schur = self._among - explained[self._columns][:, self._columns]
            self._factorised = _factorise_dense(self._schur + np.diag(shift))
        self._diagonal = self._schur.diagonal()

    def _spread(self, effects: Array) -> Array:
        """Return diag(1/a) C times effects of B."""
        full = np.zeros((self._table.shape[1], effects.shape[1]))
        full[self._columns] = effects
        product: Array = self._table @ full
        product *= self.inverse[self.first, None]
        return product

    def _subtract_spread(self, rows: Array, effects: Array) -> None:
        """Take `_spread` from the effects of A. A dense table needs no second array for it."""
        if sparse.issparse(self._table):
            rows -= self._spread(effects)
            return
        full, inverse = np.zeros((self._table.shape[1], effects.shape[1])), self.inverse[self.first]
        full[self._columns] = effects
        for run in spans(len(rows), RUN_ROWS):
            rows[run] -= inverse[run, None] * (self._table[run] @ full)

    def _times(self, effects: Array) -> Array:
        if self._schur is not None:
            return np.asarray(self._schur @ effects)
        return np.asarray(self._among @ effects - self._table.T @ self._spread(effects))

    def solve(self, sums: Array, start: Array | None = None) -> Array:
        """Return the effects a with D′WD a = sums, for L sums or L × k. ``start`` is a guess."""
        columns = sums.reshape(self.levels, -1)
        effects = np.multiply(columns, self.inverse[:, None], order="C")
        if len(self.rest) and columns.size:
            sizes = np.einsum("ij,ij->j", columns, effects)
            reduced = columns[self.rest] - (self._table.T @ effects[self.first])[self._columns]
            guess = None if start is None else start.reshape(self.levels, -1)[self.rest]
            effects[self.rest] = self._solve_rest(reduced, sizes, guess)
            self._subtract_spread(effects[self.first], effects[self.rest])
        return np.asarray(effects.reshape(sums.shape))

    def _solve_rest(self, right: Array, sizes: Array, guess: Array | None) -> Array:
        """Solve S x = right, until the residuals are negligible beside these squared sizes."""
        solution = np.zeros_like(right) if guess is None else guess
        can_form = self._schur is None and self._affordable
        if self._iterate(solution, right, sizes, PATIENCE if can_form else MOST_STEPS):
            return solution
        if can_form:
            self.hard = True
            self._form()
            if self._iterate(solution, right, sizes, MOST_STEPS):
                return solution
        raise ConvergenceError(
            f"The absorbed effects did not converge in {MOST_STEPS:,} steps. Very few rows link "
            "the levels of one factor to those of another, or the weights differ enormously. "
            "Absorb fewer factors, or merge small levels."
        )

    def _iterate(self, solution: Array, right: Array, sizes: Array, steps: int) -> bool:
        """Improve the solution in place by conjugate gradients. Say whether they converged."""
        weights, inverse = self.totals[self.rest], self.inverse[self.rest]
        scale = 1 / np.maximum(self._diagonal, ROUNDING * weights)[:, None]
        residual = right - self._times(solution) if solution.any() else right.copy()
        direction, previous = np.zeros_like(right), np.ones(len(sizes))
        for _ in range(steps):
            moving = ~(inverse @ residual**2 <= TOLERANCE**2 * sizes)
            if not moving.any():
                return True
            turned = residual * scale if self._factorised is None else self._factorised(residual)
            overlap = np.where(moving, np.einsum("ij,ij->j", residual, turned), 1)
            direction *= np.where(moving, overlap / previous, 0)
            direction += turned
            image = self._times(direction)
            curvature = np.where(moving, np.einsum("ij,ij->j", direction, image), math.inf)
            if not (curvature > 0).all():
                raise _not_definite()
            solution += direction * (overlap / curvature)
            residual -= image * (overlap / curvature)
            previous = overlap
        return False

    def _null_part(self, effects: Array) -> Array:
        if self._factorised is None:
            try:
                sizes = np.ones(effects.shape[1])
                return np.asarray(effects - self._solve_rest(self._times(effects), sizes, None))
            except ConvergenceError:
                if self._factorised is None:  # solving may have formed it
                    raise
        # Inverse iteration: the factor's shift is all that S + shift does to a null vector.
        return self._factorised(ROUNDING * self.totals[self.rest, None] * effects)

    def null_space(self, most: int, random: Any) -> Array:
        """Return up to ``most`` vectors of effects, zero in the pinned levels, with D a = 0."""
        root = np.sqrt(self.totals[self.rest])[:, None]
        vectors = np.linalg.qr(random.normal(size=(len(root), most)))[0]
        # Solving removes all of a vector but its null part. What only looked null the first time,
        # because the solver is inexact, vanishes the second time.
        for least in (1e-7, 0.5):
            if not vectors.size:
                break
            effects = self._null_part(vectors / root)
            vectors, lengths, _ = np.linalg.svd(effects * root, full_matrices=False)
            vectors = vectors[:, lengths > least]
        null = np.zeros((self.levels, vectors.shape[1]))
        if vectors.size:
            null[self.rest] = vectors / root
            null[self.first] = -self._spread(vectors / root)
        return null


def _blocks(
    tables: Tables, factors: list[int], diagonal: Callable[..., Any], pair: Callable[..., Any]
) -> list[list[Any]]:
    return [
        [diagonal(tables.totals[i]) if i == j else pair(tables.pair(i, j)) for j in factors]
        for i in factors
    ]


def _factorise_dense(matrix: Array) -> Callable[[Array], Array]:
    try:
        return functools.partial(linalg.cho_solve, linalg.cho_factor(matrix), check_finite=False)
    except ValueError:  # it is not definite, or not finite
        raise _not_definite() from None


def _factorise(matrix: Any) -> Callable[[Array], Array] | None:
    """Return a solver for a definite matrix, if some order of its rows gives it a narrow band."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    size, counts = matrix.shape[0], np.diff(matrix.indptr)
    if not (matrix.diagonal() > 0).all():
        raise _not_definite()
    # Levels that meet nearly all others, as years do, go last, where they widen no other row.
    crowded = counts > 10 * counts.mean()
    others = np.flatnonzero(~crowded)
    narrow = reverse_cuthill_mckee(matrix[others][:, others], symmetric_mode=True)
    order = np.concatenate([others[narrow], np.flatnonzero(crowded)])
    ordered = matrix[order][:, order]
    first = np.minimum.reduceat(ordered.indices, ordered.indptr[:-1])
    fronts = np.cumsum(np.bincount(first, minlength=size)) - np.arange(size)
    if np.sum(fronts.astype(float) ** 2) > MOST_FACTORISING:
        return None
    options = {"SymmetricMode": True}
    factor = splu(ordered.tocsc(), "NATURAL", diag_pivot_thresh=0, options=options)
    if not (factor.U.diagonal() > 0).all():
        raise _not_definite()
    back = np.argsort(order)
    return lambda right: np.asarray(factor.solve(right[order])[back])


def _not_definite() -> ConvergenceError:
    return ConvergenceError(
        "The absorbed effects did not converge: the rows that link some levels to the others have "
        "almost no weight. Absorb fewer factors, or merge small levels."
    )


# --------------------------------------------------------------------------------------------------
# What is left of a design once absorbed effects are taken out, and a basis for it.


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
        upper / np.sqrt(weight), lengths=lengths, rounding_errors=rounding() if rounding else None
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
