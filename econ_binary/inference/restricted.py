"""Refit under linear restrictions, on the same rows: LR and score tests, and profile intervals."""

from __future__ import annotations

import numpy as np
from scipy import linalg, special

from econ_binary.common import Array, progress
from econ_binary.errors import ConvergenceError, EconBinaryError, check_share
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.problem import Problem
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.inference.restrictions import on_the_boundary
from econ_binary.numerics.kernel import Subspace
from econ_binary.numerics.linalg import independent_columns, solve_definite, variances_of
from econ_binary.numerics.optimize import newton
from econ_binary.numerics.scales import SCALES


def maximise_under(
    maximum: Maximum[Problem], matrix: Array, constants: Array
) -> tuple[Array, float, int]:
    """Return the point and value that maximise the objective where R b = r, and R's rank.

    b holds the estimated coefficients, the bounded ones on their unbounded scales.
    """
    objective, parameter_map = maximum.problem.objective, maximum.parameter_map
    scale = 1 / np.sqrt(objective.metric.diagonal())
    rows = matrix @ parameter_map.estimated_rows * scale
    kept, whitening, redundant = independent_columns(rows.T)
    if np.any(np.abs(constants @ redundant) > 1e-9 * np.abs(constants) @ np.abs(redundant)):
        raise EconBinaryError("The restrictions contradict each other.")
    if not kept:
        return maximum.point, maximum.value, 0
    normals, targets = whitening.T @ rows[kept], constants[kept] @ whitening
    directions = linalg.qr(normals.T)[0][:, len(kept) :] * scale[:, None]

    def projected(point: Array, spread: Array) -> Array:
        pull = spread @ normals.T
        return np.asarray(
            point
            + scale * (pull @ np.linalg.solve(normals @ pull, targets - normals @ (point / scale)))
        )

    starts = [
        projected(maximum.problem.start, np.eye(len(scale))),
        projected(maximum.point, maximum.bread / scale / scale[:, None]),
    ]
    values = [objective.evaluate(start, second=False).value for start in starts]
    subspace = Subspace(
        objective, starts[int(np.argmax(np.nan_to_num(values, nan=-np.inf)))], directions
    )
    optimum = newton(subspace, np.zeros(directions.shape[1]), maxiter=200)
    if optimum.failure:
        raise ConvergenceError(
            f"The restricted fit did not converge: {optimum.failure}. Use wald_test."
        )
    return subspace.embed(optimum.point), optimum.value, len(kept)


def on_working_scale(
    maximum: Maximum[Problem], matrix: Array, constants: Array
) -> tuple[Array, Array]:
    """Restate restrictions on rho or sigma for the scales on which they are estimated."""
    matrix, constants = matrix.copy(), constants.copy()
    for j, parameter in enumerate(maximum.parameter_map.estimated):
        for i in np.flatnonzero(matrix[:, j]) if parameter.scale else ():
            with np.errstate(all="ignore"):
                constants[i] = SCALES[str(parameter.scale)][0](constants[i] / matrix[i, j])
                matrix[i, j] = 1
            if parameter.scale == "size" and constants[i] == 0:
                raise on_the_boundary(parameter.label)
            if np.count_nonzero(matrix[i]) > 1 or not np.isfinite(constants[i]):
                raise EconBinaryError(
                    f"This test can only set `{parameter.label}` to a value inside its range. Use "
                    "wald_test."
                )
    return matrix, constants


def likelihood_ratio(
    maximum: Maximum[Problem],
    matrix: Array,
    constants: Array,
    null: str,
    name: str = "Likelihood-ratio test",
) -> HypothesisTest:
    _, value, rank = maximise_under(maximum, *on_working_scale(maximum, matrix, constants))
    return HypothesisTest(name, null, max(2 * (maximum.value - value), 0.0), rank)


def score(maximum: Maximum[Problem], matrix: Array, constants: Array, null: str) -> HypothesisTest:
    point, _, rank = maximise_under(maximum, *on_working_scale(maximum, matrix, constants))
    _, gradient, information = maximum.problem.objective.evaluate(point)
    if maximum.problem.expected is not None:
        information = maximum.problem.expected.evaluate(point).information
    step = None if information is None else solve_definite(information, gradient)
    if step is None:
        raise EconBinaryError(
            "The likelihood is not concave under this null, so the score test is undefined. Use "
            "lr_test."
        )
    return HypothesisTest("Score test", null, float(gradient @ step), rank)


def profile_intervals(maximum: Maximum[Problem], alpha: float) -> Array:
    """Return the values at which the profile deviance reaches the χ²(1) critical value."""
    from scipy.optimize import brentq

    check_share("alpha", alpha)
    parameter_map, critical = maximum.parameter_map, -special.ndtri(alpha / 2)
    rows = parameter_map.estimated_rows
    centres = rows @ maximum.point
    errors = np.sqrt(variances_of(rows, maximum.bread))

    def excess(distance: float, j: int) -> float:
        held = np.eye(1, len(rows), j), np.array([centres[j] + distance * errors[j]])
        return float(
            np.sqrt(max(2 * (maximum.value - maximise_under(maximum, *held)[1]), 0)) - critical
        )

    def bound(j: int, side: int) -> float:
        near, far = 0.0, side * 1.1 * critical
        if side < 0 and parameter_map.estimated[j].scale == "size":
            far = -centres[j] / errors[j]  # the profile is even, so the search ends at zero
            if excess(far, j) < 0:
                return 0.0
        while excess(far, j) < 0:
            near, far = far, 1.6 * far
            if abs(far) > 1e4:
                return side * np.inf
        return float(centres[j] + errors[j] * brentq(excess, near, far, args=(j,), xtol=1e-9))

    bounds = np.array([[bound(j, -1), bound(j, 1)] for j in progress(range(len(rows)), "Profile")])
    for j, parameter in enumerate(parameter_map.estimated):
        bounds[j] = SCALES[parameter.scale][1](bounds[j]) if parameter.scale else bounds[j]
    return bounds
