"""The linear probability model by OLS, by feasible GLS, and as a ramp."""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.estimation.maximising import check_size
from econ_binary.estimation.problem import Fit, Problem
from econ_binary.numerics.kernel import Kernel, RowSum, linear_indexes
from econ_binary.numerics.linalg import invert_definite
from econ_binary.numerics.matrix import Block


def row_sum(problem: Problem) -> RowSum:
    assert isinstance(problem.objective, RowSum)
    return problem.objective


def fitted_index(kernel: Kernel, block: Block, point: Array) -> Array:
    return linear_indexes(kernel.matrices(block), point, block.offset)[0]


def _solve(objective: RowSum) -> tuple[Array, float, Array] | None:
    """Return the least-squares point, value and (X'WX)⁻¹, or None if X'WX is singular."""
    _, gradient, information = objective.evaluate(np.zeros(len(objective.metric)))
    assert information is not None
    bread = invert_definite(information)
    if bread is None or np.max(bread.diagonal() * information.diagonal()) > 1e13:
        return None
    point = bread @ gradient
    # One step on the residuals recovers the digits that the normal equations lose.
    value, gradient, _ = objective.evaluate(point, second=False)
    return point + bread @ gradient, value, bread


def solved_point(objective: RowSum) -> Array | None:
    return solution[0] if (solution := _solve(objective)) else None


def ols(problem: Problem) -> Fit:
    check_size(problem)
    objective = row_sum(problem)
    if (solution := _solve(objective)) is None:
        raise DataError("The weights vary so much that the design is singular under them.")
    point, value, bread = solution
    variance = -2 * value / (problem.nobs - len(point))
    return Fit(
        problem,
        point,
        value,
        bread,
        method="ols",
        likelihood=False,
        least_squares=True,
        classical=bread * variance,
    )
