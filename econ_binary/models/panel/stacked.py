"""Errors for functions of both the slopes and the absorbed effects, such as average effects.

Let such a function have the gradients g_b and g_a. With Π and the rows' scores s as in the fit,
its error is (g_b − Π′g_a)′(b̂ − b) + g_a′(D′WD)⁻¹D′s. The second part is a sum over rows, like the
first. So it can join the slopes as one more equation, and every covariance then applies to both.
The result is the delta method of the model with dummies.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.contributions import Contribution, OneStep
from econ_binary.estimation.equations import Equations
from econ_binary.numerics.absorption import Projection
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.sampling.deletions import LeftOut
from econ_binary.sampling.design import SamplingDesign


@dataclass
class Refits:
    """Remembers the slopes under each set of weights, since every effect asks for them again."""

    points: dict[bytes, Array | None] = field(default_factory=dict)

    def recall(self, weights: Array, refit: Callable[[Array], Array | None]) -> Array | None:
        key = hashlib.sha256(np.ascontiguousarray(weights).data).digest()
        if key not in self.points:
            self.points[key] = refit(weights)
        return self.points[key]


@dataclass(frozen=True, kw_only=True)
class Stacked(Equations):
    """The slopes' equations, and q more with the scores (D ``loadings``)·s and a bread of 1."""

    slopes: Equations
    gradients: Array  # L × q: of q functions, in the effects
    loadings: Array  # L × q: (D′WD)⁻ times the gradients
    dispersion: float  # the classical variance of a score, per unit of curvature

    @property
    def robust_form(self) -> str:  # type: ignore[override]
        return self.slopes.robust_form

    @property
    def constant_variance(self) -> bool:  # type: ignore[override]
        return self.slopes.constant_variance

    @property
    def balanced(self) -> bool:
        return self.slopes.balanced

    def centred(self) -> Stacked:
        return replace(self, slopes=self.slopes.centred())

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        return self.slopes.contributions(left_out)

    def one_steps(self, left_out: LeftOut) -> Iterator[OneStep]:
        for contribution in self.contributions(left_out):
            change, flat = contribution.step(self.slopes.bread)
            moves = np.zeros((self.gradients.shape[1], 1 + len(change)))
            if contribution.effects is not None:
                moves = self.gradients.T @ contribution.effects
            yield OneStep(
                np.append(change, moves @ np.append(1, change)),
                np.vstack([flat, moves[:, 1:] @ flat]),
            )

    def scores(self) -> Scores:
        own, loadings = self.slopes.scores(), self.loadings

        def stacked(block: Block) -> list[tuple[Matrix, Array]]:
            [(x, score)] = own(block)
            return [(x, score), (Matrix.of(block.absorbed.times(loadings)), score)]

        return stacked

    @cached_property
    def _rows(self) -> tuple[Block, Array]:
        block = self.sample.blocks.whole("Resampling")
        return block, self.slopes.scores()(block)[0][1]

    def refit(self, weights: Array) -> Array | None:
        # A group that is not drawn has no effect in the replicate, so this part is linearised.
        if (point := self.slopes.refit(weights)) is None:
            return None
        block, score = self._rows
        return np.append(point, block.absorbed.sums(score * weights) @ self.loadings)

    def refit_outweighed(self, rows: Array) -> Array | None:
        if (point := self.slopes.refit_outweighed(rows)) is None:
            return None
        block, score = self._rows
        lost = block.absorbed.take(rows).sums(block.weigh(score)[rows])
        return np.append(point, -lost @ self.loadings)

    def _beside(self, matrix: Array) -> Array:
        return block_diagonal([matrix, self.dispersion * np.eye(self.loadings.shape[1])])

    @property
    def classical(self) -> Array | None:
        return None if self.slopes.classical is None else self._beside(self.slopes.classical)

    @property
    def obstacle(self) -> str | None:
        return self.slopes.obstacle

    def model_based(self, kind: str) -> tuple[Array, str]:
        matrix, description = self.slopes.model_based(kind)
        return self._beside(matrix), description

    def parameter_count(self, design: SamplingDesign | None = None) -> int:
        return self.slopes.parameter_count(design)

    def cluster_factor(self, design: SamplingDesign) -> float:
        return self.slopes.cluster_factor(design)

    def test_df(self, design: SamplingDesign) -> int | None:
        return self.slopes.test_df(design)


def with_effects(
    slopes: Equations, jacobian: Array, fitted: Array, projection: Projection, dispersion: float
) -> tuple[Equations, Array]:
    """Do the work of `Equations.including`. ``fitted`` is Π, in the basis of the point."""
    transform = slopes.parameter_map.transform
    levels = np.nan_to_num(jacobian[:, len(slopes.point) :])
    total = jacobian[:, : len(slopes.point)] - levels @ fitted
    solved = projection.solve(levels.T)
    products = levels @ solved
    # Uncorrelated combinations of unit size, of which there may be fewer than functions.
    sizes = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    values, vectors = np.linalg.eigh(products / sizes / sizes[:, None])
    vectors, roots = vectors[:, values > 1e-13], np.sqrt(values[values > 1e-13])
    combinations = vectors / roots / sizes[:, None]
    wider = np.hstack([transform, np.zeros((len(transform), len(roots)))])
    stacked = Stacked(
        problem=replace(
            slopes.problem, parameter_map=replace(slopes.parameter_map, transform=wider)
        ),
        point=np.append(slopes.point, np.zeros(len(roots))),
        bread=block_diagonal([slopes.bread, np.eye(len(roots))]),
        method=slopes.method,
        slopes=slopes,
        gradients=levels.T @ combinations,
        loadings=solved @ combinations,
        dispersion=dispersion,
    )
    return stacked, np.hstack([total, sizes[:, None] * vectors * roots])
