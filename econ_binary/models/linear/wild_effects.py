"""What absorbed effects add to the wild bootstrap's refits.

The projection on all regressors is that on X̃ plus that on the dummies D. The second adds
(D′Wz_g)′(D′WD)⁻(D′Wũ_h) to z_g′Pũ_h. Residuals sum to zero in each level, so where a factor is
nested in the clusters its entries of D′Wũ_h are zero. Only the levels that cross clusters count.
"""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.numerics.absorption import Projection, find_structure
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.partitions import spans

MOST_CELLS = 100_000_000  # clusters × crossing levels
SOLVED_CELLS = 2**23  # levels × right-hand sides, in one call of the solver


class CrossingEffects:
    """The c levels of the ``crossing`` factors, with ``codes`` each row's cluster among G."""

    def __init__(self, block: Block, crossing: list[int], codes: Array, clusters: int) -> None:
        self.block, self.codes, self.clusters = block, codes, clusters
        self.crossing = block.absorbed.only(crossing)
        numbers = block.absorbed.split(np.arange(sum(block.absorbed.sizes)))
        self.levels = np.concatenate([numbers[factor] for factor in crossing])
        if clusters * len(self.levels) > MOST_CELLS:
            raise DataError(
                f"wild_test() holds a number for each of {clusters:,} clusters and "
                f"{len(self.levels):,} absorbed levels that cross them, and the limit is "
                f"{MOST_CELLS:,}. With so many clusters, wald_test() is reliable."
            )

    def sums(self, values: Array) -> Array:
        """Return G × c: the weighted sum of the values in each cluster and level."""
        weighted, dummies = self.block.weigh(values), self.crossing
        tables = [
            np.bincount(self.codes * size + own, weighted, self.clusters * size).reshape(-1, size)
            for own, size in zip(dummies.codes, dummies.sizes, strict=True)
        ]
        return np.hstack(tables)

    def loadings(self, z: Array) -> Array:
        """Return G × c: those levels' entries of (D′WD)⁻D′Wz_g."""
        tables = self.block.absorbed.tables(self.block.weights)
        structure = find_structure(tables, self.block.absorbed.tables)
        projection, sums = Projection(structure, tables), self.sums(z)
        if self.clusters <= len(self.levels):
            return self._solved(projection, sums)
        return np.asarray(sums @ self._solved(projection, np.eye(len(self.levels))))

    def _solved(self, projection: Projection, sums: Array) -> Array:
        pieces = []
        for run in spans(len(sums), max(1, SOLVED_CELLS // projection.levels)):
            right = np.zeros((projection.levels, len(sums[run])))
            right[self.levels] = sums[run].T
            pieces.append(projection.solve(right)[self.levels].T)
        return np.vstack(pieces)
