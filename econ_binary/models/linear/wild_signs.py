"""The wild cluster bootstrap of one linear hypothesis, on sums by cluster.

A replicate multiplies each cluster's restricted residuals ũ by a sign v, and refits. Let z be
the rows' weights in the tested estimate, so that it is z′y, and let P project on the regressors.
With z_g and ũ_g zero outside cluster g,

    q_g = z_g′ũ_g,    M_gh = 1[g = h] q_g − z_g′Pũ_h,    t* ∝ q′v / ‖Mv‖.

So no replicate touches the rows. Under a null that lies δ below the estimate, ũ = û + δ z / z′z.
Then q′v is linear in δ and ‖Mv‖² is quadratic, and five numbers for each replicate give the test
of every null (Roodman, MacKinnon, Nielsen and Webb 2019).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array

TIE = 1e-9  # signs that are all equal reproduce |t|, but for rounding
MOST_SIGNS = 2**20  # of the signs held at one time


class ClusterSums(NamedTuple):
    """What the bootstrap needs of one vector e of residuals."""

    scores: Array  # G values z_g′e_g
    projected: Array  # G × r, such that z_g′Pe_h = loadings[g] @ projected[h]

    def widened(self, further: Array) -> ClusterSums:
        return ClusterSums(self.scores, np.hstack([self.projected, further]))

    def refitted_scores(self, signs: Array, loadings: Array) -> Array:
        """Return Mv for each row v of ``signs``."""
        return np.asarray(signs * self.scores - signs @ self.projected @ loadings.T)


class WildReplicates:
    """The replicates' t statistics, as functions of the gap δ between estimate and null.

    ``residuals`` holds the sums of û, and ``direction`` those of z / z′z.
    """

    def __init__(
        self, residuals: ClusterSums, direction: ClusterSums, loadings: Array, reps: int, seed: int
    ) -> None:
        clusters = len(loadings)
        self.exhaustive = 2**clusters <= reps
        self.scale = float(np.linalg.norm(residuals.scores))  # the error, without its factor
        if loadings.shape[1] > clusters:  # G × G matrices are then the smaller ones
            residuals, direction = (
                own._replace(projected=own.projected @ loadings.T) for own in (residuals, direction)
            )
            loadings = np.eye(clusters)
        pieces = []
        for signs in _every_pattern(clusters) if self.exhaustive else _draws(clusters, reps, seed):
            base = residuals.refitted_scores(signs, loadings) / self.scale
            change = direction.refitted_scores(signs, loadings)
            products = [(base, base), (base, change), (change, change)]
            pieces.append(
                [signs @ residuals.scores / self.scale, signs @ direction.scores]
                + [np.einsum("bg,bg->b", left, right) for left, right in products]
            )
        self.coefficients = np.hstack(pieces)
        self.count = 2**clusters if self.exhaustive else reps

    def pvalue(self, gap: float) -> float:
        """Return the share of replicates with |t*| ≥ |t|. The sample counts as one of them."""
        t = gap / self.scale
        level, slope, constant, linear, quadratic = self.coefficients
        variances = constant + 2 * linear * t + quadratic * t**2
        extreme = int(np.count_nonzero((level + slope * t) ** 2 >= (1 - TIE) * t**2 * variances))
        if self.exhaustive:
            return extreme / self.count
        return (extreme + 1) / (self.count + 1)

    def farthest_gap(self, alpha: float, side: int) -> float:
        """Return the largest gap with the sign of ``side`` whose p-value is above ``alpha``.

        The p-value need not fall steadily, so a grid finds the last crossing before bisection
        refines it. The gap is infinite where 1,000 standard errors are not rejected.
        """
        grid = side * self.scale * np.append(0, np.geomspace(0.05, 1000, 200))
        last = max(j for j, gap in enumerate(grid) if self.pvalue(gap) > alpha)
        if last == len(grid) - 1:
            return side * np.inf
        kept, rejected = grid[last], grid[last + 1]
        for _ in range(40):
            middle = (kept + rejected) / 2
            if self.pvalue(middle) > alpha:
                kept = middle
            else:
                rejected = middle
        return float(kept)


def _every_pattern(clusters: int) -> Iterator[Array]:
    size = MOST_SIGNS // clusters
    for start in range(0, 2**clusters, size):
        numbers = np.arange(start, min(start + size, 2**clusters))
        yield 1.0 - 2 * (numbers[:, None] >> np.arange(clusters) & 1)


def _draws(clusters: int, reps: int, seed: int) -> Iterator[Array]:
    generator = np.random.default_rng(seed)
    size = max(1, MOST_SIGNS // clusters)
    for start in range(0, reps, size):
        yield 1.0 - 2 * generator.integers(2, size=(min(size, reps - start), clusters))
