"""Least squares as estimating equations: for the LPM, and for auxiliary regressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.estimation.equations import (
    Contribution,
    Equations,
    Regression,
    of_regression,
    of_rows,
)
from econ_binary.estimation.maximising import check_size
from econ_binary.estimation.problem import RowProblem
from econ_binary.numerics.kernel import Kernel, RowSum, Scores, linear_indexes
from econ_binary.numerics.linalg import invert_definite, solve_definite
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.partitions import Partitions
from econ_binary.sample.weights import Weights
from econ_binary.sampling.deletions import LeftOut
from econ_binary.sampling.design import SamplingDesign


def fitted_index(kernel: Kernel, block: Block, point: Array) -> Array:
    return linear_indexes(kernel.matrices(block), point, block.offset)[0]


class Solution(NamedTuple):
    point: Array
    ssr: float
    bread: Array  # (X'WX)⁻¹
    meat: Array | None


def _solve(
    objective: RowSum, squares: Array | None = None, meat_under: Weights | None = None
) -> Solution | None:
    """Return the solution, or None if X'WX is singular. ``squares`` is X'WX, if that is known.

    With ``meat_under``, the last pass sums the meat of independent rows too. That takes 40% off
    the cost of robust standard errors.
    """
    origin = np.zeros(len(objective.metric))
    _, gradient, information = objective.evaluate(origin, second=squares is None)
    information = information if squares is None else squares
    assert information is not None
    bread = invert_definite(information)
    if bread is None or np.max(bread.diagonal() * information.diagonal()) > 1e13:
        return None
    point = bread @ gradient
    # One step on the residuals recovers the digits that the normal equations lose.
    of_run = partial(_residual_sums, objective.kernel, point, meat_under)
    ssr, gradient, meat = objective.blocks.reduce(lambda block: block.sum(of_run))
    return Solution(point + bread @ gradient, ssr, bread, meat)


def _residual_sums(
    kernel: Kernel, point: Array, meat_under: Weights | None, block: Block
) -> tuple[float, Array, Array | None]:
    [x] = kernel.matrices(block)
    indexes = linear_indexes([x], point, block.offset)
    values, [residuals], _ = kernel.family.derivatives(block.y, indexes, False)
    weighted, meat = block.weigh(residuals), None
    if meat_under is not None:
        per_copy = 1.0 if block.weights is None else meat_under.per_copy(block.weights)
        meat = x.cross(x, weighted * residuals * per_copy)
    return -2 * float(block.weigh(values).sum()), x.sums(weighted), meat


def solved_point(objective: RowSum) -> Array | None:
    return solution.point if (solution := _solve(objective)) else None


def _regression(scores: Scores, block: Block) -> Regression:
    [(x, residuals)] = scores(block)
    return Regression(x.toarray(), block.row_weights, block.weigh(residuals))


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Equations):
    """Equations of the form Σ w·x·(y − fitted) = 0, with the small-sample factors of a regression.

    Robust standard errors are HC1, clustered ones take (n − 1)/(n − k) too, and tests are t and F.
    """

    problem: RowProblem
    ssr: float  # the weighted sum of squared residuals
    robust_form: ClassVar[str] = "HC1"
    constant_variance: ClassVar[bool] = True

    def scores(self) -> Scores:
        return self.problem.objective.scores(self.point)

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        if self.sample.spec.absorbed:
            return of_regression(self.sample, partial(_regression, self.scores()), left_out)
        return left_out.sums(of_rows(self.problem.objective, self.point))

    @property
    def classical(self) -> Array | None:
        return self.bread * self.ssr / (self.nobs - self.parameter_count())

    def cluster_factor(self, design: SamplingDesign) -> float:
        rows = self.independent_rows
        return (rows - 1) / (rows - self.parameter_count(design))

    def test_df(self, design: SamplingDesign) -> int:
        return design.degrees_of_freedom or self.independent_rows - self.parameter_count(design)

    @property
    def weighted_blocks(self) -> Partitions[Block]:
        """The rows, under the weights that ``ssr`` has."""
        return self.sample.blocks

    @property
    def ordinary(self) -> Ols | None:
        """The equations themselves if they are plain OLS, to which most diagnostics apply."""
        return None


@dataclass(frozen=True, kw_only=True)
class Ols(LeastSquares):
    """Ordinary least squares: ψ = x·(y − x'β), and the bread is (X'WX)⁻¹."""

    def refit(self, weights: Array) -> Array | None:
        return solved_point(self.problem.objective.reweighted(weights))

    @cached_property
    def _information(self) -> Array | None:
        return self.problem.objective.evaluate(self.point).information

    def refit_without(self, rows: Array, removed: Array) -> Array | None:
        """b − (X'X − Xg'Xg)⁻¹ Xg'ûg, which reads only the rows g that are left out."""
        removed_rows = replace(
            self.sample.blocks.whole("The jackknife").take(rows), weights=removed
        )
        _, gradient, information = self.problem.kernel.sums(removed_rows, self.point, True)
        assert information is not None
        change = solve_definite(self._information - information, gradient)
        return None if change is None else self.point - change

    def leverages(self) -> Callable[[Block], Array]:
        return partial(self.problem.kernel.leverages, point=self.point, inverse=self.bread)

    @property
    def ordinary(self) -> Ols:
        return self


def solve_least_squares(
    objective: RowSum, squares: Array | None = None, meat_under: Weights | None = None
) -> Solution:
    if (solution := _solve(objective, squares, meat_under)) is None:
        raise DataError("The weights vary so much that the design is singular under them.")
    return solution


def ols(problem: RowProblem, with_meat: bool = False) -> Ols:
    """``with_meat`` says that robust standard errors of independent rows will follow."""
    check_size(problem)
    objective, squares = problem.objective, None
    if problem.kernel.bases[0].identity:  # the check of rank has formed these cross products
        squares = objective.metric * objective.blocks.reduce(lambda block: block.total_weight)
    weights = problem.sample.spec.weights if with_meat else None
    point, ssr, bread, meat = solve_least_squares(objective, squares, weights)
    return Ols(problem=problem, point=point, bread=bread, method="ols", ssr=ssr, meat=meat)
