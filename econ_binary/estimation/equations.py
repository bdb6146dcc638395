"""Estimating equations: all that a covariance needs to know of an estimator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.estimation.contributions import Contribution, OneStep, of_rows
from econ_binary.estimation.parameters import ParameterMap
from econ_binary.estimation.problem import Estimand, Problem
from econ_binary.formula.relatives import Regressors
from econ_binary.formula.sample import Sample
from econ_binary.notes import Note
from econ_binary.numerics import optimize, threads
from econ_binary.numerics.kernel import Objective, Scores
from econ_binary.numerics.linalg import invert_definite, solve_definite
from econ_binary.numerics.matrix import BLOCK_ROWS, Block
from econ_binary.numerics.optimize import Iteration
from econ_binary.numerics.partitions import spans
from econ_binary.numerics.replicates import BatchedRefits
from econ_binary.sampling.deletions import LeftOut
from econ_binary.sampling.design import SamplingDesign

# The step that follows a change of this size leaves an error near 1e-10.
REFIT_TOLERANCE = 1e-5
OUTWEIGH = 1e8  # the other rows' weight, beside a cluster that alone determines some coefficient


@dataclass(frozen=True, kw_only=True)
class Equations(ABC):
    """The k equations Σ wᵢ·ψᵢ(θ) = 0, over independent units i, and their solution θ = ``point``.

    ``bread`` is the k × k inverse of minus their derivative. With the variance M of the total,
    which the sampling design supplies, the point has the covariance bread·M·bread' (Huber 1967;
    Zeileis 2006). Each estimator is a subclass. The small-sample factors here are Stata's for
    likelihood models.
    """

    problem: Estimand
    point: Array
    bread: Array
    method: str  # as the user chose it
    notes: list[Note] = field(default_factory=list)
    robust_form: ClassVar[str] = "robust"  # what cov_type="robust" stands for
    constant_variance: ClassVar[bool] = False  # whether the classical covariance assumes one

    @abstractmethod
    def scores(self) -> Scores:
        """Return the function that gives each row's ψ at the point. It must hold no data."""

    @abstractmethod
    def refit(self, weights: Array) -> Array | None:
        """Return the solution under other weights of the rows, or None if there is none."""

    @abstractmethod
    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        """Yield what each set of rows adds to the equations and to their derivative."""

    def one_steps(self, left_out: LeftOut) -> Iterator[OneStep]:
        """Yield the effect of leaving out each set of rows, by one Newton step."""
        return (contribution.step(self.bread) for contribution in self.contributions(left_out))

    @property
    def balanced(self) -> bool:
        """Whether the scores sum to zero. A penalty or a correction moves the point off that."""
        return self.maximum is None or not self.maximum.problem.objective.penalised

    def centred(self) -> Equations:
        """Return the equations with scores that sum to zero, where it matters that they do not."""
        return self

    def refit_without(self, rows: Array, removed: Array) -> Array | None:
        """Return the solution after these rows have lost this much of their weights."""
        weights = self.sample.blocks.whole("The jackknife").row_weights.copy()
        weights[rows] -= removed
        return self.refit(weights)

    def refit_outweighed(self, rows: Array) -> Array | None:
        """Return the solution with these rows' relative weight next to zero.

        They then settle what they alone determine, such as their own dummy, and move nothing else.
        """
        if self.maximum is not None and self.maximum.problem.objective.penalised:
            return None  # a penalty depends on the scale of the weights
        weights = self.sample.blocks.whole("The jackknife").row_weights * OUTWEIGH
        weights[rows] /= OUTWEIGH
        return self.refit(weights)

    def refits(self, weights: Array) -> Iterator[Array | None]:
        """Yield the solution under each row of a replicates × rows array of weights."""
        return map(self.refit, weights)

    @property
    def refits_at_once(self) -> int:
        """How many sets of weights ``refits`` should get at a time."""
        return 1

    @property
    def classical(self) -> Array | None:
        """The covariance if the model is right and the units independent; None if it has none."""
        return None

    @property
    def obstacle(self) -> str | None:
        """What rules out a classical covariance, as a message would say it."""
        return f"method={self.method!r}" if self.classical is None else None

    def model_based(self, kind: str) -> tuple[Array, str]:
        """Return a covariance that takes the model as right, and the name of its form."""
        if kind != "nonrobust" or self.classical is None:
            raise EconBinaryError(
                f"cov_type={kind!r} does not apply to this model. Use 'nonrobust' or 'robust'."
            )
        return self.classical, ""

    def leverages(self) -> Callable[[Block], Array] | None:
        """Return the function that gives each row's leverage at a weight of 1, if there is one."""
        return None

    def parameter_count(self, design: SamplingDesign | None = None) -> int:
        """Return the k of n − k. Absorbed effects count, unless they are nested in clusters."""
        return len(self.point) + (design or SamplingDesign(self.sample)).counted_effects

    def including(self, jacobian: Array, kind: str) -> tuple[Equations, Array]:
        """Add equations for some functions of the parameters that are not part of the point.

        ``jacobian`` is m × (k + L): the derivative of m functions in the point, and then in the L
        absorbed effects. Return wider equations, and the functions' Jacobian in their point, for
        a covariance of this ``kind``. Only equations with absorbed effects are asked.
        """
        raise NotImplementedError

    def cluster_factor(self, design: SamplingDesign) -> float:
        """Return what multiplies a clustered covariance, beyond the design's own G/(G − 1)."""
        return 1.0

    def test_df(self, design: SamplingDesign) -> int | None:
        """Return the degrees of freedom of t tests, or None for z tests."""
        return None

    @property
    def maximum(self) -> Maximum[Any] | None:
        """The equations themselves if they maximise a likelihood."""
        return None

    @property
    def sample(self) -> Sample:
        return self.problem.sample

    @property
    def parameter_map(self) -> ParameterMap:
        return self.problem.parameter_map

    @property
    def nobs(self) -> int:
        return self.problem.nobs

    @property
    def independent_rows(self) -> int:
        """The n of a robust covariance: ``nobs``, but a row of trials counts once."""
        return self.sample.spec.weights.independent(self.sample.rows_used, self.nobs)

    @cached_property
    def coefficients(self) -> Array:
        """One for each design column, with zero for those omitted."""
        return np.asarray(self.parameter_map.transform @ self.point)

    @cached_property
    def regressors(self) -> Regressors:
        return Regressors(self.sample.for_averages())


P_co = TypeVar("P_co", bound=Problem, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Maximum(Equations, Generic[P_co]):
    """The maximum of a likelihood, penalised or not: ψ is the score, and the bread is (−H)⁻¹."""

    problem: P_co
    value: float  # of the objective
    path: list[Iteration] = field(default_factory=list)

    @property
    def maximum(self) -> Maximum[P_co]:
        return self

    @cached_property
    def log_likelihood(self) -> float:
        return float(self.problem.objective.log_likelihood(self.point, self.value))

    def scores(self) -> Scores:
        return self.problem.objective.scores(self.point)

    def refit(self, weights: Array) -> Array | None:
        return climb_again(self.problem.objective.reweighted(weights), self.point, self.nobs)

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        objective = self.problem.objective.unpenalised
        if rows := objective.row_sum:
            yield from left_out.sums(of_rows(rows, self.point))
            return
        for weights in left_out.weights():
            _, score, information = objective.reweighted(weights).evaluate(self.point)
            assert information is not None
            yield Contribution.dense(score, information)

    @property
    def _batch_size(self) -> int:
        return max(1, 2 * BLOCK_ROWS // self.sample.rows_used)

    @property
    def refits_at_once(self) -> int:
        return (
            threads.MOST_THREADS * self._batch_size
            if BatchedRefits.of(self.problem.objective)
            else 1
        )

    def refits(self, weights: Array) -> Iterator[Array | None]:
        if (batched := BatchedRefits.of(self.problem.objective)) is None:
            yield from map(self.refit, weights)
            return
        batches = [weights[own] for own in spans(len(weights), self._batch_size)]
        found = threads.each(
            lambda own: batched.maximise(self.point, own, REFIT_TOLERANCE), batches
        )
        for point, own in zip(np.vstack(list(found)), weights, strict=True):
            yield self.refit(own) if np.isnan(point[0]) else point

    @property
    def classical(self) -> Array:
        return self.bread

    @property
    def obstacle(self) -> str | None:
        return self.sample.outcome.obstacle

    def model_based(self, kind: str) -> tuple[Array, str]:
        information: Array | None
        if kind == "nonrobust":
            return self.bread, "Hessian"
        if kind == "opg":
            information = SamplingDesign(self.sample.by_class()).variance(self.scores())
            description = "outer product of scores"
        elif self.problem.expected is not None:
            information = self.problem.expected.evaluate(self.point).information
            description = "expected information"
        else:
            return super().model_based(kind)
        inverse = None if information is None else invert_definite(information)
        if inverse is None:
            raise DataError(
                f"The {description} is singular on these data. Use cov_type='nonrobust'."
            )
        return inverse, ""

    def leverages(self) -> Callable[[Block], Array] | None:
        if self.problem.leverage is None:
            return None
        inverse, _ = self.model_based("expected")
        return partial(self.problem.leverage.leverages, point=self.point, inverse=inverse)


def climb_again(objective: Objective, start: Array, nobs: int) -> Array | None:
    """Maximise from a warm start, or return None where there is no maximum."""
    optimum = optimize.newton(objective, start, maxiter=30, tol=REFIT_TOLERANCE)
    if optimum.failure or optimum.information is None:
        return None
    relative = solve_definite(optimum.information, objective.metric)
    return None if relative is None or relative.trace() * nobs > 1e12 else optimum.point
