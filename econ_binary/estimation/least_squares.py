"""The linear probability model by OLS, by feasible GLS, and as a ramp."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError, DataError, counted, listing
from econ_binary.estimation.maximising import Search, check_size, flatness, maximise
from econ_binary.estimation.problem import Fit, Problem
from econ_binary.estimation.single_index import SingleIndex, auxiliary_problem, index_problem
from econ_binary.formula.sample import Sample
from econ_binary.inference.bootstrap import replicate
from econ_binary.inference.covariance import Request, estimate_covariance
from econ_binary.inference.hypothesis import HypothesisTest, wald
from econ_binary.numerics.basis import find_basis
from econ_binary.numerics.families import Bernoulli, Linear, Ramp, outside_unit
from econ_binary.numerics.kernel import Kernel, RowSum, linear_indexes
from econ_binary.numerics.linalg import invert_definite
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.optimize import newton
from econ_binary.numerics.prediction import RowPredictor

CLIP = 0.01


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


def _solved_point(objective: RowSum) -> Array | None:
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


def gls(first: Fit, outside: str) -> Fit:
    """Weight each row by 1 / (p(1 − p)), with p from the OLS fit."""
    sample = first.sample
    kernel = row_sum(first.problem).kernel
    start = first.point
    repeated = sample.spec.weighting == "freq"

    def precision(block: Block, point: Array) -> Array:
        p = fitted_index(kernel, block, point)
        if outside == "clip":
            p = np.clip(p, CLIP, 1 - CLIP)
        inside = (p > 1e-10) & (p < 1 - 1e-10)
        return np.asarray(inside / np.where(inside, p * (1 - p), 1))

    def counts(block: Block) -> Array:
        p = fitted_index(kernel, block, start)
        marks = np.array([outside_unit(p), (p < CLIP) | (p > 1 - CLIP)])
        return np.asarray((block.weigh(marks) if repeated else marks).sum(axis=1))

    if outside == "drop":
        kept = sample.without(lambda block: precision(block, start) == 0, "fitted outside (0, 1)")
        if not kept.rows_used or not kept.class_weights.all():
            raise DataError(
                "Too few OLS fitted values lie inside (0, 1) for outside='drop'. Use "
                "outside='clip'."
            )
        problem = index_problem(kept, Linear())
        note = (
            f"GLS: {counted(sample.nobs - kept.nobs, 'row')} with an OLS fitted value outside (0, "
            "1) dropped."
        )
    else:
        problem = first.problem
        impossible, clipped = sample.blocks.reduce(counts)
        note = (
            f"GLS: the OLS fitted values of {counted(clipped, 'row')} are clipped to [{CLIP}, "
            f"{1 - CLIP}] for the weights; {impossible:,.0f} were outside [0, 1]."
        )
    second, leverage = row_sum(problem).kernel, problem.leverage
    assert leverage is not None

    def weighted(objective: RowSum, point: Array) -> RowSum:
        return RowSum(
            second,
            objective.blocks.map(
                lambda block: replace(block, weights=block.weigh(precision(block, point)))
            ),
        )

    def scores(block: Block, point: Array) -> list[tuple[Matrix, Array]]:
        return [
            (x, residual * precision(block, start)) for x, residual in second.scores(block, point)
        ]

    def refit(weights: Array) -> Array | None:
        rows = row_sum(problem).reweighted(weights)
        point = _solved_point(RowSum(kernel, rows.blocks))
        return None if point is None else _solved_point(weighted(rows, point))

    fit = ols(
        replace(
            problem,
            objective=weighted(row_sum(problem), start),
            scores=scores,
            leverage=lambda block, point, bread: (
                leverage(block, point, bread) * precision(block, start)
            ),
        )
    )
    return replace(fit, method="gls", refit=refit, notes=[note])


def ramp(start: Fit) -> Fit:
    """From OLS, refit on the rows whose index lies in [0, 1] until that set of rows is stable."""
    problem = index_problem(start.sample, Ramp())
    objective, point = row_sum(problem), start.point
    for _ in range(100):
        _, gradient, information = objective.evaluate(point)
        bread = None if information is None else invert_definite(information)
        if bread is None or flatness(problem, bread) > 1e10:
            raise _unidentified(problem, point) or DataError(
                "The ramp model is not identified on these data."
            )
        step = bread @ gradient
        point = point + step
        if step @ objective.metric @ step < 1e-22:
            break
    optimum = newton(objective, point)  # halves its steps, which ends any cycle in the trimming
    if error := _unidentified(problem, optimum.point):
        raise error
    bread = None if optimum.information is None else invert_definite(optimum.information)
    if optimum.failure or bread is None:
        history = problem.history(optimum.path, "objective")
        raise ConvergenceError(
            f"The ramp fit did not settle: {optimum.failure}. Use method='ols'.", history
        )
    kernel, point = objective.kernel, optimum.point

    def moments(block: Block) -> Array:
        index = fitted_index(kernel, block, point)
        return np.array(
            [block.weigh(values).sum() for values in (index, index**2, outside_unit(index))]
        )

    mean, square, share = objective.blocks.reduce(moments) / start.nobs
    bandwidth = min(np.sqrt(max(square - mean**2, 1e-12)) * start.nobs**-0.2, 0.5)
    problem = replace(problem, predictor=RowPredictor(Ramp(bandwidth), (0,), kernel.bases))
    return Fit(
        problem,
        point,
        optimum.value,
        bread,
        lambda weights: replicate(problem, objective.reweighted(weights), point),
        method="ramp",
        likelihood=False,
        least_squares=True,
        notes=[f"Ramp: P = clip(x'β, 0, 1). The index is outside [0, 1] in {share:.1%} of rows."],
    )


def _unidentified(problem: Problem, point: Array) -> DataError | None:
    """Only rows strictly inside (0, 1) pin the coefficients down; name what they leave free."""
    kernel = row_sum(problem).kernel
    names = problem.sample.designs[0].names

    def inside(block: Block) -> Block:
        return block.take(
            np.flatnonzero(np.abs(fitted_index(kernel, block, point) - 0.5) < 0.5 - 1e-8)
        )

    blocks = problem.sample.blocks.map(inside)
    kept = find_basis(blocks).kept if blocks.reduce(len) else np.zeros(0, dtype=int)
    if not (free := [names[j] for j in np.setdiff1d(kernel.bases[0].kept, kept)]):
        return None
    return DataError(
        "The ramp model is not identified: the rows whose index lies inside (0, 1) do not "
        f"determine {listing(free)}. That happens when a group of rows all have the same outcome. "
        "Use method='ols'."
    )


def added_columns_test(
    sample: Sample,
    family: SingleIndex,
    change: Callable[[Block], Block],
    added: int,
    request: Request,
    name: str,
    null: str,
) -> HypothesisTest:
    """Fit an auxiliary regression, and test its last ``added`` columns."""
    problem = auxiliary_problem(sample, family, change)
    layout = problem.layout
    tested = [j for j in layout.shown if j >= len(layout.parameters) - added]
    if not tested:
        note = (
            "There is nothing to test: the added columns are combinations of the others, as in a "
            "saturated model."
        )
        return HypothesisTest(name, null, np.nan, 0, notes=[note])
    fit = maximise(problem, Search()) if isinstance(family, Bernoulli) else ols(problem)
    return wald(
        null,
        fit.coefficients[tested],
        layout.transform[tested],
        estimate_covariance(fit, request),
        name,
    )
