"""Newton's method under many sets of row weights at once.

On a small sample a refit is nearly all interpreter overhead, which a batch of them shares. A
replicate that plain steps do not settle goes to `newton`, like any other fit.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.kernel import Objective, RowSum
from econ_binary.numerics.matrix import Block

MOST_PRODUCT_CELLS = 2**22
MOST_STEPS = 8


@dataclass(frozen=True)
class BatchedRefits:
    """A sum over rows, evaluated at a point and under weights of each replicate's own."""

    objective: RowSum
    block: Block

    @staticmethod
    def of(objective: Objective) -> BatchedRefits | None:
        """Return None unless the objective is a sum over rows, and few enough for this to pay."""
        if (rows := objective.row_sum) is None:
            return None
        block = rows.blocks.whole("The bootstrap")
        small = len(block) * len(rows.metric) ** 2 <= MOST_PRODUCT_CELLS
        return BatchedRefits(rows, block) if small else None

    @cached_property
    def _columns(self) -> list[Array]:
        return [x.toarray() for x in self.objective.kernel.matrices(self.block)]

    @cached_property
    def _products(self) -> dict[tuple[int, int], Array]:
        """For each pair of indexes, every product of a column of one with a column of the other."""
        return {
            (a, b): (left[:, :, None] * right[:, None]).reshape(len(left), -1)
            for a, left in enumerate(self._columns)
            for b, right in enumerate(self._columns[a:], a)
        }

    def _derivatives(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """Return a gradient and an information matrix for each row of weights."""
        kernel = self.objective.kernel
        block = self.block
        count = len(points)
        indexes = [
            points[:, span] @ x.T for x, span in zip(self._columns, kernel.spans, strict=True)
        ]
        if block.offset is not None:
            indexes[0] += block.offset
        y = np.tile(block.y.T, count).T
        _, slopes, curvatures = kernel.family.derivatives(y, [i.ravel() for i in indexes], True)
        gradients = [
            (weights * slope.reshape(count, -1)) @ x
            for slope, x in zip(slopes, self._columns, strict=True)
        ]
        information = np.zeros((len(weights), points.shape[1], points.shape[1]))
        for (a, b), curvature in curvatures.items():
            cells = information[:, kernel.spans[a], kernel.spans[b]]
            sums = (weights * curvature.reshape(count, -1)) @ self._products[a, b]
            cells[:] = sums.reshape(cells.shape)
            information[:, kernel.spans[b], kernel.spans[a]] = cells.transpose(0, 2, 1)
        return np.hstack(gradients), information

    def maximise(self, start: Array, weights: Array, tol: float) -> Array:
        """Return each replicate's maximum, or NaN where plain steps do not reach a clear one."""
        metric = self.objective.metric
        whitening = np.linalg.inv(np.linalg.cholesky(metric))
        found = np.full((len(weights), len(start)), np.nan)
        points, pending = start[None], np.arange(len(weights))
        with np.errstate(all="ignore"):
            for _ in range(MOST_STEPS):
                gradients, information = self._derivatives(points, weights[pending])
                try:
                    steps = np.linalg.solve(information, gradients[..., None])[..., 0]
                except np.linalg.LinAlgError:
                    break
                points = points + steps
                sizes = np.sqrt(np.einsum("rk,rk->r", steps @ metric, steps))
                arrived = np.flatnonzero(sizes < tol)
                least = np.linalg.eigvalsh(whitening @ information[arrived] @ whitening.T)[:, 0]
                peaked = arrived[least > 1e-7 * weights[pending[arrived]].sum(axis=1)]
                found[pending[peaked]] = points[peaked]
                moving = (sizes >= tol) & (sizes < 10)
                if not moving.any():
                    break
                points, pending = points[moving], pending[moving]
        return found
