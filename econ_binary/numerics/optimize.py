"""Newton's method, gradient descent and BFGS, all held to one test of convergence.

A fit has converged when one more Newton step would move the index by less than ``tol``, as a
root mean square over rows. The log-likelihood is no guide: it also levels off under separation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import counted
from econ_binary.numerics.kernel import Evaluation, Objective, Surface
from econ_binary.numerics.linalg import solve_definite

TOLERANCE = 1e-9


class Unscaled(NamedTuple):
    """An iteration in the units of the user's own columns."""

    coefficients: Array
    mean_gradient: Array


class Iteration(NamedTuple):
    value: float
    gradient: Array
    step: float
    point: Array
    unscaled: Unscaled | None = None  # to report, where the user asked for the textbook's steps


@dataclass
class Optimum:
    """Where an optimiser stopped. ``failure`` says why, if that is not the maximum."""

    point: Array
    value: float
    information: Array | None
    path: list[Iteration] = field(default_factory=list)
    failure: str | None = None


def _size(objective: Surface, step: Array) -> float:
    return math.sqrt(abs(step @ objective.metric @ step))


def _usable(state: Evaluation) -> bool:
    return math.isfinite(state.value) and math.isfinite(state.gradient.sum())


def _not_worse(new: Evaluation, old: Evaluation) -> bool:
    # Near the top the gain is smaller than the rounding error of the sum.
    return _usable(new) and new.value >= old.value - 1e-13 * abs(old.value)


def _uphill(information: Array, gradient: Array) -> Array:
    """Where the surface is not concave, Newton's step with each curvature made positive."""
    scale = np.sqrt(np.abs(information.diagonal()))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(np.nan_to_num(information / scale / scale[:, None]))
    moves = gradient / scale @ vectors / np.maximum(np.abs(values), 1e-10)
    # At the bottom of a trough, as a variance of zero can be, the gradient shows no way out.
    moves[(values < -0.5) & (np.abs(moves) < 1e-3)] = 1.0
    return np.asarray(vectors @ moves / scale)


def _arrived(objective: Surface, step: Array, gradient: Array, tol: float) -> bool:
    size = _size(objective, step)
    # With a nearly flat likelihood, rounding error keeps the step above any tolerance.
    return size < tol or (size < 1e-5 and abs(float(step @ gradient)) < tol**2)


def newton(
    objective: Surface,
    start: Array,
    maxiter: int = 100,
    tol: float = TOLERANCE,
    curvature: Array | None = None,
    watch: Callable[[int, Array, Array], None] | None = None,
) -> Optimum:
    """Maximise by Newton's method with step halving.

    ``curvature`` stands in for the information matrix for as long as the steps shrink fast,
    which saves passes over large data; the last step always uses the exact one.
    ``watch(iteration, point, information)`` may raise to end a hopeless climb.
    """
    point = start
    state = objective.evaluate(start, second=curvature is None)
    path = [Iteration(state.value, state.gradient, np.nan, point)]
    if not _usable(state):
        return Optimum(point, state.value, None, path, "the starting values have no likelihood")
    previous, rate = math.inf, 1e-3
    for iteration in range(1, maxiter + 1):
        exact = state.information is not None
        information = curvature if state.information is None else state.information
        assert information is not None
        step = solve_definite(information, state.gradient)
        if step is None or not math.isfinite(step.sum()):
            step = _uphill(information, state.gradient)
        elif exact and _arrived(objective, step, state.gradient, tol):
            path[-1] = path[-1]._replace(point=point + step)  # too small a step to count
            return Optimum(point + step, state.value, information, path)
        if watch and exact:
            watch(iteration, point, information)
        size = _size(objective, step)
        if curvature is not None:
            rate = max(rate, size / previous)
            if rate > 0.3 or size * rate < tol:
                curvature = None
        previous = size
        # A nearly singular Hessian can propose a step that no number of halvings would tame.
        length = min(1.0, 1e3 * (1 + _size(objective, point)) / size) if size > 1e3 else 1.0
        for _ in range(50):
            trial = objective.evaluate(point + length * step, second=curvature is None)
            if _not_worse(trial, state):
                break
            length /= 2
        else:
            return Optimum(point, state.value, information, path, "no step raises the likelihood")
        if curvature is not None:
            curvature = _secant_update(curvature, length * step, state.gradient - trial.gradient)
        point, state = point + length * step, trial
        path.append(Iteration(state.value, state.gradient, length, point))
    return Optimum(point, state.value, state.information, path, out_of_iterations(maxiter))


def _secant_update(information: Array, step: Array, change: Array) -> Array:
    """The BFGS correction, which makes an approximate Hessian exact along the last step."""
    predicted = information @ step
    if step @ change <= 0:
        return information
    return np.asarray(
        information
        + np.outer(change, change) / (step @ change)
        - np.outer(predicted, predicted) / (step @ predicted)
    )


def head_start(objective: Objective, start: Array) -> tuple[Array, Array | None]:
    """On large data, return a subsample's maximum and its information scaled to the whole."""
    if (whole := objective.row_sum) is not None and (thin := whole.thinned()) is not None:
        rough = newton(thin, start, maxiter=9, tol=1e-2)
        if rough.failure is None and rough.information is not None:
            return rough.point, whole.enlarged(thin, rough.information)
    return start, None


def out_of_iterations(maxiter: int) -> str:
    return f"it was still moving after {counted(maxiter, 'iteration')}"


def _finished(
    objective: Surface, point: Array, path: list[Iteration], tol: float
) -> Optimum | None:
    """Return the optimum if a first-order method has reached it."""
    value, gradient, information = objective.evaluate(point)
    step = None if information is None else solve_definite(information, gradient)
    if step is None or not _arrived(objective, step, gradient, tol):
        return None
    return Optimum(point, value, information, path)


def standardiser(metric: Array) -> Array:
    """Return S such that the columns X @ S have variance 1, and mean 0 beside a constant."""
    scaling = np.eye(len(metric))
    variances = metric.diagonal().copy()
    # Centring on the first column is the usual centring when that column is the constant.
    scaling[0, 1:] = -metric[0, 1:] / metric[0, 0]
    variances[1:] -= metric[0, 1:] ** 2 / metric[0, 0]
    return np.asarray(scaling / np.sqrt(variances))


def gradient_descent(
    objective: Surface,
    start: Array,
    scaling: Array,
    rows: float,
    maxiter: int,
    tol: float,
    learning_rate: float | None,
) -> Optimum:
    """Descend the mean negative log-likelihood, in the coordinates c with point = scaling @ c.

    Without a learning rate, each step tries Barzilai and Borwein's length, then halves it until
    the loss falls.
    """
    point, state = start, objective.evaluate(start, second=False)
    path = [Iteration(state.value, state.gradient, np.nan, point)]
    rate, threshold = learning_rate or 1.0, tol
    for _ in range(maxiter):
        slope = state.gradient @ scaling / rows
        if np.linalg.norm(slope) <= threshold:
            if optimum := _finished(objective, point, path, tol):
                return optimum
            threshold /= 2
        for _ in range(60):
            step = rate * (scaling @ slope)
            trial = objective.evaluate(point + step, second=False)
            if learning_rate or _not_worse(trial, state):
                break
            rate /= 2
        point = point + step
        path.append(Iteration(trial.value, trial.gradient, rate, point))
        if not _usable(trial):
            break
        bend = slope @ (slope - trial.gradient @ scaling / rows)
        if not learning_rate:
            rate = min(rate * (slope @ slope) / bend if bend > 0 else 2 * rate, 1e6)
        state = trial
    failure = out_of_iterations(maxiter)
    if learning_rate:
        values = np.array([iteration.value for iteration in path[-20:]])
        rising = np.all(np.diff(values) >= -1e-12 * np.abs(values[1:]))
        failure = (
            f"{failure}: with learning_rate={learning_rate:g} it crawls, so raise "
            "learning_rate or maxiter"
            if rising and np.isfinite(values).all()
            else f"with learning_rate={learning_rate:g} it overshoots and diverges, so "
            "lower learning_rate"
        )
    return Optimum(point, state.value, None, path, failure)


def bfgs(
    objective: Surface, start: Array, scaling: Array, rows: float, maxiter: int, tol: float
) -> Optimum:
    """Maximise with SciPy's BFGS, in the coordinates that ``scaling`` standardises."""
    from scipy.optimize import minimize

    state = objective.evaluate(start, second=False)
    path = [Iteration(state.value, state.gradient, np.nan, start)]

    def loss(shift: Array) -> tuple[float, Array]:
        nonlocal state
        state = objective.evaluate(start + scaling @ shift, second=False)
        if not _usable(state):
            return math.inf, np.zeros(len(shift))
        return -state.value / rows, -state.gradient @ scaling / rows

    def record(shift: Array) -> None:
        path.append(Iteration(state.value, state.gradient, np.nan, start + scaling @ shift))

    with np.errstate(all="ignore"):
        options = {"maxiter": maxiter, "gtol": 1e-12}
        found = minimize(
            loss, np.zeros(len(start)), jac=True, method="BFGS", callback=record, options=options
        )
    point = start + scaling @ found.x
    failure = (
        out_of_iterations(maxiter) if found.nit >= maxiter else "BFGS stopped short of the maximum"
    )
    return _finished(objective, point, path, tol) or Optimum(
        point, -found.fun * rows, None, path, failure
    )
