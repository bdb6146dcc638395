"""Run an optimiser, and turn each way of not reaching a maximum into an error that says why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.data.columns import MOST_COLUMNS
from econ_binary.errors import (
    ConvergenceError,
    DataError,
    EconBinaryError,
    check_choice,
    check_count,
    check_flag,
    check_positive,
    counted,
    listing,
)
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.parameters import SCALES, ParameterMap
from econ_binary.estimation.problem import Problem
from econ_binary.estimation.separation import Separated, raise_if_separated
from econ_binary.numerics import optimize
from econ_binary.numerics.linalg import dependent_in_gram, invert_definite
from econ_binary.numerics.optimize import Optimum
from econ_binary.sampling.design import SamplingDesign

# The information per row, in its flattest direction, is above 1e-4 in ordinary fits.
SUSPICIOUS_FLATNESS = 1e7
_UNIDENTIFIED = (
    "The model is not identified: different parameters give the same probabilities, as when there "
    "are more of them than distinct cells in the data. Use fewer terms, or add a regressor or an "
    "instrument that only one equation has."
)
P = TypeVar("P", bound=Problem)
_DEFAULTS = {"newton": (200, optimize.TOLERANCE), "gd": (20_000, 1e-8), "bfgs": (1000, 1e-6)}


@dataclass(frozen=True)
class OptimizerOptions:
    """The user's choice of optimiser."""

    method: str = "newton"
    start: Any = None
    maxiter: int | None = None
    tol: float | None = None
    learning_rate: float | None = None
    standardize: bool = True

    def __post_init__(self) -> None:
        check_choice("method", self.method, _DEFAULTS)
        if self.maxiter is not None:
            check_count("maxiter", self.maxiter)
        if self.tol is not None:
            check_positive("tol", self.tol)
        if self.learning_rate is not None:
            check_positive("learning_rate", self.learning_rate)
            if self.method != "gd":
                raise EconBinaryError(
                    "learning_rate= belongs to gradient descent. Add method='gd'."
                )
        check_flag("standardize", self.standardize)
        if not self.standardize and self.method != "gd":
            raise EconBinaryError("standardize=False belongs to gradient descent. Add method='gd'.")

    @property
    def is_default(self) -> bool:
        # A start may be an array, which == cannot compare.
        return self.start is None and self == OptimizerOptions()


def check_parameter_count(equations: int, noun: str, each: int, shared: int = 0) -> None:
    """Refuse a model with an equation per class, before its Hessian is allocated."""
    if (count := equations * each + shared) > MOST_COLUMNS:
        raise DataError(
            f"{equations + 1:,} {noun} with {counted(each, 'column')} make {count:,} parameters, "
            f"and the limit is {MOST_COLUMNS:,}. Merge {noun} or levels, or use fewer terms."
        )


def check_size(problem: Problem) -> None:
    parameters = len(problem.start)
    if not parameters:
        raise DataError("The formula leaves nothing to estimate. Add a regressor or the intercept.")
    # Columns past the number of rows pass for collinear, so they count. Empty ones do not.
    null = problem.parameter_map.null
    empty = 0 if null is None else int(np.sum(np.count_nonzero(null, axis=0) == 1))
    columns = max(design.width for design in problem.sample.designs) - empty
    if problem.nobs <= parameters or problem.sample.nobs < columns:
        raise DataError(
            f"There are {counted(problem.nobs, 'observation')} for "
            f"{counted(max(parameters, columns), 'parameter')}. A fit needs more observations "
            "than parameters: use fewer terms or more rows."
        )


def flatness(problem: Problem, inverse: Array | None) -> float:
    """Measure how flat the likelihood is.

    The result is about 1 over the least information per row, in any direction of the index.
    """
    return (
        np.inf
        if inverse is None
        else float(np.vdot(inverse, problem.objective.metric) * problem.nobs)
    )


def maximise(problem: P, options: OptimizerOptions | None = None) -> Maximum[P]:
    """Return the maximum, or raise `Separated` or a ConvergenceError that says why not."""
    options = options or OptimizerOptions()
    check_size(problem)
    cleared = False

    def check(point: Array) -> None:
        nonlocal cleared
        if not cleared:
            raise_if_separated(problem, point)
        cleared = True

    def watch(iteration: int, point: Array, information: Array) -> None:
        if (
            iteration % 20 == 0
            and flatness(problem, invert_definite(information)) > SUSPICIOUS_FLATNESS
        ):
            check(point)

    optimum = _run(problem, options, watch)
    bread = None if optimum.information is None else invert_definite(optimum.information)
    # A loose tolerance can stop on the way to infinity before the likelihood looks flat.
    if (
        optimum.failure
        or flatness(problem, bread) > SUSPICIOUS_FLATNESS
        or (options.tol or 0) > 1e-4
    ):
        cleared = False  # the last point is the best hint of a direction
        check(optimum.point)
        if problem.separation is None and _has_redundant_parameter(problem, optimum):
            raise ConvergenceError(
                _at_boundary(problem, optimum) or _UNIDENTIFIED, problem.history(optimum.path)
            )
    if optimum.failure or bread is None or flatness(problem, bread) > 1e30:
        message = _at_boundary(problem, optimum) or _failure(options, optimum)
        raise ConvergenceError(message, problem.history(optimum.path))
    return reached(problem, optimum, bread, options.method)


def _has_redundant_parameter(problem: Problem, optimum: Optimum) -> bool:
    """Tell whether some direction of the parameters changes no row's likelihood.

    A nearly singular Hessian suggests that, but does not prove it.
    """
    with np.errstate(all="ignore"):
        products = SamplingDesign(problem.sample).variance(problem.objective.scores(optimum.point))
    return bool(np.isfinite(products).all()) and dependent_in_gram(products, 1e-12)[1].size > 0


def reached(problem: P, optimum: Optimum, bread: Array, method: str = "newton") -> Maximum[P]:
    return Maximum(
        problem=problem,
        point=optimum.point,
        bread=bread,
        method=method,
        value=optimum.value,
        path=optimum.path,
    )


def last_iterate(problem: P) -> tuple[Maximum[P], bool]:
    """Return the maximum and True or, where there is none, Newton's 25th step and False."""
    check_size(problem)
    optimum = optimize.newton(problem.objective, problem.start, maxiter=25)
    bread = None if optimum.information is None else invert_definite(optimum.information)
    if bread is not None and not optimum.failure and flatness(problem, bread) < SUSPICIOUS_FLATNESS:
        return reached(problem, optimum, bread), True
    try:
        return maximise(problem), True
    except (Separated, ConvergenceError):
        return reached(problem, optimum, np.eye(len(optimum.point))), False


def _run(problem: Problem, options: OptimizerOptions, watch: Any) -> Optimum:
    objective = problem.objective
    start = starting_point(problem.parameter_map, problem.start, options.start)
    maxiter, tol = _DEFAULTS[options.method]
    maxiter, tol = options.maxiter or maxiter, options.tol or tol
    if options.method == "newton":
        curvature = None
        if options.start is None:
            start, curvature = optimize.head_start(objective, start)
        return optimize.newton(objective, start, maxiter, tol, curvature, watch)
    if not options.standardize:
        return _textbook_descent(problem, options, maxiter, tol)
    scaling = optimize.standardiser(objective.metric)
    if (
        len({parameter.equation for parameter in problem.parameter_map.estimated}) > 1
        or not problem.parameter_map.estimated[0].constant
    ):
        scaling = _whitening(problem, scaling)
    if options.method == "bfgs":
        return optimize.bfgs(objective, start, scaling, problem.nobs, maxiter, tol)
    return optimize.gradient_descent(
        objective, start, scaling, problem.nobs, maxiter, tol, options.learning_rate
    )


def _textbook_descent(
    problem: Problem, options: OptimizerOptions, maxiter: int, tol: float
) -> Optimum:
    """Descend along the coefficients of the user's own columns, whatever the working basis is.

    With b = T·point, the gradient in b is T⁻ᵀ times that in the point, and a step d in b is a
    step T⁻¹d in the point. So T⁻¹ takes the place of the matrix that standardises.
    """
    parameter_map = problem.parameter_map
    transform = parameter_map.estimated_rows
    inverse = np.linalg.inv(transform)
    if options.start is None:
        # Cutpoints must differ from each other, so they cannot start at zero.
        is_cutpoint = [p.role == "cut" for p in parameter_map.estimated]
        b = np.where(is_cutpoint, transform @ problem.start, 0)
    else:
        b = transform @ starting_point(problem.parameter_map, problem.start, options.start)
    with np.errstate(all="ignore"):  # too large a rate overflows, and is reported as diverging
        optimum = optimize.gradient_descent(
            problem.objective,
            inverse @ b,
            inverse,
            problem.nobs,
            maxiter,
            tol,
            options.learning_rate,
        )
        # Add up the steps, since T·point loses the digits of a very small coefficient.
        slopes = [iteration.gradient @ inverse / problem.nobs for iteration in optimum.path]
        for i, iteration in enumerate(optimum.path):
            if i:
                b = b + iteration.step * slopes[i - 1]
            optimum.path[i] = iteration._replace(unscaled=optimize.Unscaled(b, slopes[i]))
    return optimum


def _whitening(problem: Problem, otherwise: Array) -> Array:
    """Return a rescaling of the parameters, from the curvature at the starting point.

    Centring the columns would not do: with several indexes there is no single constant.
    """
    information = problem.objective.evaluate(problem.start).information
    inverse = None if information is None else invert_definite(information / problem.nobs)
    return otherwise if inverse is None else np.linalg.cholesky(inverse)


def starting_point(parameter_map: ParameterMap, default: Array, start: Any) -> Array:
    """Return the point that the user's start= stands for."""
    if start is None:
        return default
    if isinstance(start, Mapping | pd.Series):
        if strangers := [label for label in dict(start) if label not in parameter_map.labels]:
            raise EconBinaryError(
                f"start= has {listing(strangers)}; the parameters are "
                f"{listing(parameter_map.labels)}."
            )
        start = [
            start.get(label, value)
            for label, value in zip(
                parameter_map.labels, parameter_map.values(default), strict=True
            )
        ]
    values = pd.to_numeric(pd.Series(np.ravel(start)), errors="coerce").to_numpy(float, copy=True)
    with np.errstate(all="ignore"):
        for i, parameter in enumerate(parameter_map.estimated[: len(values)]):
            values[i] = SCALES[parameter.scale][0](values[i]) if parameter.scale else values[i]
    if len(values) != len(parameter_map.labels) or not np.isfinite(values).all():
        raise EconBinaryError(
            f"start= needs {len(parameter_map.labels)} valid numbers, for "
            f"{listing(parameter_map.labels)}."
        )
    if parameter_map.auxiliary is not None:
        from scipy.optimize import root

        # Standard deviations and correlations are not linear in the point.
        wanted = np.asarray(start, float)
        found = root(lambda point: parameter_map.values(point) - wanted, default)
        if not np.allclose(found.fun, 0, atol=1e-6):
            raise EconBinaryError("start= has correlations that are not possible together.")
        return np.asarray(found.x)
    return np.asarray(np.linalg.solve(parameter_map.estimated_rows, values))


def _at_boundary(problem: Problem, optimum: Optimum) -> str | None:
    """Name a correlation that ran to ±1, if that is why the fit failed."""
    with np.errstate(all="ignore"):
        values = problem.parameter_map.values(optimum.point)
    for parameter, value in zip(problem.parameter_map.estimated, values, strict=True):
        if parameter.scale == "atanh" and abs(value) > 0.995:
            return (
                f"The correlation {parameter.term} runs to the boundary, {np.sign(value):+.0f}: "
                "the likelihood keeps rising as the two errors become perfectly correlated, so "
                "it has no maximum and no standard errors. One outcome may almost determine the "
                "other, or the instruments are too weak."
            )
    return None


def _failure(options: OptimizerOptions, optimum: Optimum) -> str:
    reason = (
        optimum.failure
        or "the likelihood is flat in some direction, so a parameter is not identified"
    )
    if not options.standardize:
        remedy = "Look at error.history. It is easier to converge with standardize=True."
    elif options.method != "newton":
        remedy = "Look at error.history; method='newton' needs far fewer steps."
    elif options.maxiter:
        remedy = "Raise maxiter=, or leave it out."
    else:
        remedy = (
            "Look at error.history for a coefficient that drifts, and simplify the model or "
            "change start=."
        )
    return f"The fit (method={options.method!r}) did not converge: {reason}. {remedy}"
