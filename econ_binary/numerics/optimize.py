"""Optimisers: for one likelihood, and for many sets of row weights at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import counted
from econ_binary.numerics.kernel import Evaluation, Objective, RowSum, Surface
from econ_binary.numerics.linalg import solve_definite
from econ_binary.numerics.matrix import Block

# --------------------------------------------------------------------------------------------------
# Newton's method, gradient descent and BFGS, all held to one test of convergence.
#
# A fit has converged when one more Newton step would move the index by less than ``tol``, as a
# root mean square over rows. The log-likelihood is no guide: it also levels off under separation.


TOLERANCE = 1e-9

Monitor = Callable[[int, Array, Array], None]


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


def _usable(evaluation: Evaluation) -> bool:
    return math.isfinite(evaluation.value) and math.isfinite(evaluation.gradient.sum())


def _value_if_usable(evaluation: Evaluation) -> float:
    return evaluation.value if _usable(evaluation) else math.nan


def _not_worse(new: float, old: float) -> bool:
    # Near the top the gain is smaller than the rounding error of the sum.
    return new >= old - 1e-13 * abs(old)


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


class Stalled(Exception):
    """A climb cannot go on. The message says why."""


class Climber(Protocol):
    """The state of a Newton iteration. It computes steps, and `climb` decides which to take."""

    value: float

    def propose(self, iteration: int) -> float | None:
        """Find Newton's step, and return the length to try first; None if this is the top."""

    def try_step(self, length: float) -> float:
        """Return the value at this length of the step, or NaN if there is none."""

    def accept(self, length: float) -> None:
        """Move to the point that was tried last."""


def climb(climber: Climber, maxiter: int, halving: bool = True) -> str | None:
    """Take Newton steps, halving each until the value does not fall.

    Return None at the maximum, or else the reason for stopping.
    """
    if not math.isfinite(climber.value):
        return "the starting values have no likelihood"
    for iteration in range(maxiter + 1):
        try:
            length = climber.propose(iteration)
        except Stalled as reason:
            return str(reason)
        if length is None:
            return None
        if iteration == maxiter:
            break
        for _ in range(50):
            if _not_worse(climber.try_step(length), climber.value) or not halving:
                break
            length /= 2
        else:
            return "no step raises the likelihood"
        climber.accept(length)
    return out_of_iterations(maxiter)


class _DenseClimber:
    """Steps from the whole information matrix. The arguments are those of `newton`."""

    def __init__(
        self,
        objective: Surface,
        start: Array,
        tol: float,
        curvature: Array | None,
        watch: Monitor | None,
    ) -> None:
        self.objective, self.tol, self.curvature, self.watch = objective, tol, curvature, watch
        self.point, self.path = start, list[Iteration]()
        self.last_size, self.rate = math.inf, 1e-3  # at which the steps shrink
        self._stand_at(objective.evaluate(start, second=curvature is None), np.nan)

    def _stand_at(self, evaluation: Evaluation, length: float) -> None:
        self.state, self.value = evaluation, _value_if_usable(evaluation)
        self.path.append(Iteration(evaluation.value, evaluation.gradient, length, self.point))

    def propose(self, iteration: int) -> float | None:
        objective, (_, gradient, exact) = self.objective, self.state
        information = self.curvature if exact is None else exact
        assert information is not None
        step = solve_definite(information, gradient)
        if step is None or not math.isfinite(step.sum()):
            step = _uphill(information, gradient)
        elif exact is not None and _arrived(objective, step, gradient, self.tol):
            self.point = self.point + step
            self.path[-1] = self.path[-1]._replace(point=self.point)  # too small a step to count
            return None
        if self.watch and exact is not None:
            self.watch(iteration + 1, self.point, exact)
        size = _size(objective, step)
        if self.curvature is not None:
            self.rate = max(self.rate, size / self.last_size)
            if self.rate > 0.3 or size * self.rate < self.tol:
                self.curvature = None
        self.step, self.last_size = step, size
        # A nearly singular Hessian can propose a step that no number of halvings would tame.
        return min(1.0, 1e3 * (1 + _size(objective, self.point)) / size) if size > 1e3 else 1.0

    def try_step(self, length: float) -> float:
        self.trial = self.objective.evaluate(
            self.point + length * self.step, self.curvature is None
        )
        return _value_if_usable(self.trial)

    def accept(self, length: float) -> None:
        if self.curvature is not None:
            change = self.state.gradient - self.trial.gradient
            self.curvature = _secant_update(self.curvature, length * self.step, change)
        self.point = self.point + length * self.step
        self._stand_at(self.trial, length)


def newton(
    objective: Surface,
    start: Array,
    maxiter: int = 100,
    tol: float = TOLERANCE,
    curvature: Array | None = None,
    watch: Monitor | None = None,
    halving: bool = True,
) -> Optimum:
    """Maximise by Newton's method.

    ``curvature`` stands in for the information matrix for as long as the steps shrink fast,
    which saves passes over large data; the last step always uses the exact one.
    ``watch(iteration, point, information)`` may raise to end a hopeless climb.
    """
    climber = _DenseClimber(objective, start, tol, curvature, watch)
    failure = climb(climber, maxiter, halving)
    information = climber.state.information if math.isfinite(climber.value) else None
    return Optimum(climber.point, climber.state.value, information, climber.path, failure)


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


class _SecantClimber:
    """Steps from an information matrix that BFGS keeps up to date. See `quasi_newton`."""

    def __init__(self, objective: Surface, start: Array, information: Array, tol: float) -> None:
        self.objective, self.point, self.information, self.tol = objective, start, information, tol
        self.state = objective.evaluate(start, second=False)
        self.value = _value_if_usable(self.state)
        self.path = [Iteration(self.value, self.state.gradient, np.nan, start)]

    def propose(self, iteration: int) -> float | None:
        step = solve_definite(self.information, self.state.gradient)
        self.step = _uphill(self.information, self.state.gradient) if step is None else step
        if (size := _size(self.objective, self.step)) < self.tol:
            return None
        return min(1.0, (1 + _size(self.objective, self.point) / 2) / size)

    def try_step(self, length: float) -> float:
        self.trial = self.objective.evaluate(self.point + length * self.step, second=False)
        return _value_if_usable(self.trial)

    def accept(self, length: float) -> None:
        step, change = length * self.step, self.state.gradient - self.trial.gradient
        # Powell's damping: where the surface is not concave, the next step is still longer.
        predicted = self.information @ step
        if (found := step @ change) < 0.2 * (expected := step @ predicted):
            change = predicted + 0.8 * expected / (expected - found) * (change - predicted)
        self.information = _secant_update(self.information, step, change)
        self.point, self.state, self.value = self.point + step, self.trial, self.trial.value
        self.path.append(Iteration(self.value, self.state.gradient, length, self.point))


def quasi_newton(
    objective: Surface, start: Array, information: Array, tol: float, maxiter: int = 200
) -> Optimum:
    """Maximise from gradients and a rough information matrix. That of the result is rough too."""
    climber = _SecantClimber(objective, start, information, tol)
    failure = climb(climber, maxiter)
    return Optimum(climber.point, climber.value, climber.information, climber.path, failure)


def roughly(thin: RowSum, start: Array) -> tuple[Array, Array] | None:
    """Return a subsample's maximum and its information, if a few steps reach one."""
    found = newton(thin, start, maxiter=9, tol=0.05)  # about the subsample's own error
    return None if found.failure or found.information is None else (found.point, found.information)


def head_start(objective: Objective, start: Array) -> tuple[Array, Array | None]:
    """On large data, return a subsample's maximum and its information scaled to the whole."""
    whole = objective.row_sum
    if whole is None or (thin := whole.thinned()) is None:
        return start, None
    if (rough := roughly(thin, start)) is None:
        return start, None
    return rough[0], whole.enlarged(thin, rough[1])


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
    point, evaluation = start, objective.evaluate(start, second=False)
    path = [Iteration(evaluation.value, evaluation.gradient, np.nan, point)]
    rate, threshold = learning_rate or 1.0, tol
    for _ in range(maxiter):
        slope = evaluation.gradient @ scaling / rows
        if np.linalg.norm(slope) <= threshold:
            if optimum := _finished(objective, point, path, tol):
                return optimum
            threshold /= 2
        for _ in range(60):
            step = rate * (scaling @ slope)
            trial = objective.evaluate(point + step, second=False)
            if learning_rate or _not_worse(_value_if_usable(trial), evaluation.value):
                break
            rate /= 2
        point = point + step
        path.append(Iteration(trial.value, trial.gradient, rate, point))
        if not _usable(trial):
            break
        bend = slope @ (slope - trial.gradient @ scaling / rows)
        if not learning_rate:
            rate = min(rate * (slope @ slope) / bend if bend > 0 else 2 * rate, 1e6)
        evaluation = trial
    failure = out_of_iterations(maxiter)
    if learning_rate:
        failure = _fixed_rate_failure(
            [iteration.value for iteration in path], learning_rate, failure
        )
    return Optimum(point, evaluation.value, None, path, failure)


def _fixed_rate_failure(values: list[float], rate: float, ending: str) -> str:
    """Say what a fixed learning rate did. Steps that overshoot at first may still settle."""
    recent = np.array(values[-20:])
    if np.isfinite(recent).all() and np.all(np.diff(recent) >= -1e-12 * np.abs(recent[1:])):
        return f"{ending}: with learning_rate={rate:g} it crawls, so raise learning_rate or maxiter"
    if np.isfinite(recent).all() and min(values[-2:]) > values[0]:
        return (
            f"{ending}: with learning_rate={rate:g} it overshoots and swings, and may yet settle, "
            "so raise maxiter or lower learning_rate"
        )
    return f"with learning_rate={rate:g} it overshoots and diverges, so lower learning_rate"


def bfgs(
    objective: Surface, start: Array, scaling: Array, rows: float, maxiter: int, tol: float
) -> Optimum:
    """Maximise with SciPy's BFGS, in the coordinates that ``scaling`` standardises."""
    from scipy.optimize import minimize

    evaluation = objective.evaluate(start, second=False)
    path = [Iteration(evaluation.value, evaluation.gradient, np.nan, start)]

    def loss(shift: Array) -> tuple[float, Array]:
        nonlocal evaluation
        evaluation = objective.evaluate(start + scaling @ shift, second=False)
        if not _usable(evaluation):
            return math.inf, np.zeros(len(shift))
        return -evaluation.value / rows, -evaluation.gradient @ scaling / rows

    def record(shift: Array) -> None:
        path.append(
            Iteration(evaluation.value, evaluation.gradient, np.nan, start + scaling @ shift)
        )

    with np.errstate(all="ignore"):
        options = {"maxiter": maxiter, "gtol": 1e-12}
        solution = minimize(
            loss, np.zeros(len(start)), jac=True, method="BFGS", callback=record, options=options
        )
    point = start + scaling @ solution.x
    failure = (
        out_of_iterations(maxiter)
        if solution.nit >= maxiter
        else "BFGS stopped short of the maximum"
    )
    return _finished(objective, point, path, tol) or Optimum(
        point, -solution.fun * rows, None, path, failure
    )


# --------------------------------------------------------------------------------------------------
# Newton's method under many sets of row weights at once.
#
# On a small sample a refit is nearly all interpreter overhead, which a batch of them shares:
# 1,000 bootstrap replicates of a logit on 753 rows are four times faster this way. A replicate that
# plain steps do not settle goes to `newton`, like any other fit.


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

    def derivatives(self, points: Array, weights: Array) -> tuple[Array, Array]:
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
        climber = _BatchClimber(self, start, weights, tol)
        with np.errstate(all="ignore"):
            climb(climber, MOST_STEPS - 1, halving=False)
        return climber.maxima


class _BatchClimber:
    """Takes whole steps for the replicates that still move, and so needs no value."""

    value = 0.0

    def __init__(self, refits: BatchedRefits, start: Array, weights: Array, tol: float) -> None:
        self.refits, self.weights, self.tol = refits, weights, tol
        self.metric = refits.objective.metric
        self.whitening = np.linalg.inv(np.linalg.cholesky(self.metric))
        self.maxima = np.full((len(weights), len(start)), np.nan)
        self.points, self.pending = start[None], np.arange(len(weights))

    def propose(self, iteration: int) -> float | None:
        weights = self.weights[self.pending]
        gradients, information = self.refits.derivatives(self.points, weights)
        try:
            steps = np.linalg.solve(information, gradients[..., None])[..., 0]
        except np.linalg.LinAlgError as error:
            raise Stalled("an information matrix is singular") from error
        self.trial = self.points + steps
        sizes = np.sqrt(np.einsum("rk,rk->r", steps @ self.metric, steps))
        arrived = np.flatnonzero(sizes < self.tol)
        least = np.linalg.eigvalsh(self.whitening @ information[arrived] @ self.whitening.T)[:, 0]
        peaked = arrived[least > 1e-7 * weights[arrived].sum(axis=1)]
        self.maxima[self.pending[peaked]] = self.trial[peaked]
        self.moving = (sizes >= self.tol) & (sizes < 10)
        return 1.0 if self.moving.any() else None

    def try_step(self, length: float) -> float:
        return self.value

    def accept(self, length: float) -> None:
        self.points, self.pending = self.trial[self.moving], self.pending[self.moving]
