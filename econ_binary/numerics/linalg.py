"""Small dense linear algebra, straight on LAPACK where wrappers would outweigh the work."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack, solve_triangular

from econ_binary.common import Array

# Exact collinearity leaves a residual below 1e-15 of a column's length; the hardest valid
# designs (raw polynomials, twins that differ in the eighth digit) leave about 1e-8.
RANK_CUT = 1e-11


def solve_definite(matrix: Array, right: Array) -> Array | None:
    """Solve by Cholesky, or return None where the matrix is not positive definite."""
    if not len(matrix):
        return right
    _, solution, failed = lapack.dposv(matrix, right)
    return None if failed else np.asarray(solution)


def invert_definite(matrix: Array) -> Array | None:
    if not len(matrix):
        return matrix
    factor, failed = lapack.dpotrf(matrix)
    if failed:
        return None
    # dpotri would wake OpenBLAS's threads, which then spin for 0.1 s on cores that a pass needs.
    root, _ = lapack.dtrtri(factor)
    with np.errstate(over="ignore", invalid="ignore"):
        inverse: Array = root @ root.T
    return inverse if np.isfinite(inverse).all() else None


def block_diagonal(blocks: list[Array]) -> Array:
    if len(blocks) == 1:
        return blocks[0]
    out = np.zeros(np.sum([block.shape for block in blocks], axis=0))
    row = column = 0
    for block in blocks:
        out[row : row + block.shape[0], column : column + block.shape[1]] = block
        row, column = row + block.shape[0], column + block.shape[1]
    return out


def triangle(rows: Array) -> Array:
    """Return R of the QR factorisation."""
    return np.asarray(np.linalg.qr(rows, mode="r")) if rows.size else rows[:0]


BEYOND_ROUNDING = 4  # a column that was computed in single precision was rounded several times


def independent_columns(
    rows: Array,
    cut: float = RANK_CUT,
    lengths: Array | None = None,
    rounding_errors: Array | None = None,
) -> tuple[list[int], Array, Array]:
    """Go through the columns in order and keep those that earlier ones do not determine.

    Returns the kept positions, T such that ``rows[:, kept] @ T`` is orthonormal, and a column
    of the null space for each column that was not kept, with 1 in that column's place.
    Where the columns are residuals, ``lengths`` are those of the columns that they are left from.
    ``errors`` are rows of the columns' own rounding errors, and what is left must exceed those.
    """
    width = rows.shape[1]
    lengths = np.linalg.norm(rows, axis=0) if lengths is None else lengths
    lengths = np.where(lengths == 0, 1, lengths)
    unit = triangle(rows / lengths)
    rounding_errors = np.zeros((0, width)) if rounding_errors is None else rounding_errors / lengths
    if 0 < width == len(unit):  # most often every column is kept, and one inversion shows it
        inverse, failed = lapack.dtrtri(unit * np.sign(unit.diagonal())[:, None])
        clear = not failed and np.abs(inverse).max() < 1e6
        if (
            clear
            and (BEYOND_ROUNDING * np.linalg.norm(rounding_errors @ inverse, axis=0) < 1).all()
        ):
            return list(range(width)), inverse / lengths[:, None], np.zeros((width, 0))
    basis = np.zeros((len(unit), width), order="F")
    inverse = np.zeros((width, width), order="F")
    kept: list[int] = []
    null = []
    for j in range(width):
        rank = len(kept)
        residual, along = unit[:, j].copy(), np.zeros(rank)
        for _ in range(2):  # a second pass restores the orthogonality that the first loses
            overlap = residual @ basis[:, :rank]
            residual -= basis[:, :rank] @ overlap
            along += overlap
        weights = inverse[:rank, :rank] @ along
        length = np.linalg.norm(residual)
        # A small difference of large columns inherits their rounding error.
        exact = max(cut, 1e-14 * np.abs(weights).sum())
        blur = BEYOND_ROUNDING * np.linalg.norm(
            rounding_errors[:, j] - rounding_errors[:, kept] @ weights
        )
        if length > max(exact, float(blur)):
            basis[:, rank] = residual / length
            inverse[:rank, rank], inverse[rank, rank] = -weights / length, 1 / length
            kept.append(j)
        else:
            if length > exact:  # the rounding errors have a regression of their own
                spread = np.linalg.norm(inverse[:rank, :rank], axis=1)
                weights = np.where(np.abs(weights) > blur * spread, weights, 0)
            vector = np.zeros(width)
            vector[kept], vector[j] = -without_noise(weights), 1
            null.append(vector / lengths * lengths[j])
    rank = len(kept)
    return kept, inverse[:rank, :rank] / lengths[kept, None], np.reshape(null, (len(null), width)).T


def without_noise(vector: Array, cut: float = 1e-9) -> Array:
    """Zero the entries that are rounding error beside the largest."""
    return np.where(np.abs(vector) > cut * np.abs(vector).max(initial=0), vector, 0.0)


def dependent_in_gram(gram: Array, cut: float = 1e-10) -> tuple[list[int], Array]:
    """As ``independent_columns``, from cross products: cheaper, with half the digits."""
    lengths = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
    unit = gram / np.outer(lengths, lengths)
    factor = np.zeros_like(unit)
    kept: list[int] = []
    for j in range(len(unit)):
        remainder = unit[j, j:] - factor[:j, j] @ factor[:j, j:]
        if remainder[0] > cut:
            factor[j, j:] = remainder / np.sqrt(remainder[0])
            kept.append(j)
    dropped = np.setdiff1d(np.arange(len(unit)), kept)
    weights = solve_triangular(factor[kept][:, kept], factor[kept][:, dropped])
    null = np.zeros((len(unit), len(dropped)))
    for position, j in enumerate(dropped):
        null[kept, position] = -without_noise(weights[:, position])
        null[j, position] = 1
    return kept, null / lengths[:, None] * lengths[dropped]


def least_squares(x: Array, y: Array, weights: Array) -> Array:
    """Weighted least squares; a column that earlier ones determine gets a zero."""
    root = np.sqrt(weights)[:, None]
    weighted = x * root
    kept, whitening, _ = independent_columns(weighted)
    right = y.reshape(len(y), -1) * root
    orthonormal = weighted[:, kept] @ whitening
    along = np.linalg.solve(orthonormal.T @ orthonormal, orthonormal.T @ right)
    out = np.zeros((x.shape[1], right.shape[1]))
    out[kept] = whitening @ along
    return out.reshape(x.shape[1], *y.shape[1:])


def variances_of(jacobian: Array, covariance: Array) -> Array:
    """Return the diagonal of J V J'."""
    return np.asarray(np.einsum("ij,ij->i", jacobian @ covariance, jacobian))
