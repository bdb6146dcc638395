"""Estimating equations: all that a covariance needs to know of an estimator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.estimation.parameters import ParameterMap
from econ_binary.estimation.problem import Estimand, Problem
from econ_binary.notes import Note
from econ_binary.numerics import optimize, threads
from econ_binary.numerics.kernel import Objective, RowSum, Scores
from econ_binary.numerics.linalg import invert_definite, solve_definite
from econ_binary.numerics.matrix import BLOCK_ROWS, Block
from econ_binary.numerics.optimize import BatchedRefits, Iteration
from econ_binary.numerics.partitions import spans
from econ_binary.sample.relatives import Regressors
from econ_binary.sample.sample import Sample
from econ_binary.sampling.deletions import LeftOut
from econ_binary.sampling.design import SamplingDesign

# --------------------------------------------------------------------------------------------------
# What a set of rows adds to estimating equations, and the one Newton step that takes it out.
#
# With the rows' score s and information H_g, the estimate without them is about b − (H − H_g)⁻¹s.
# That is exact for least squares. H − H_g is singular where only these rows determine something.


FLAT = 1e-6  # of a direction's information: if the other rows have less, they do not determine it
KEPT = 1e-8  # of their weight, so that rows left out still settle the effects that only they have


class OneStep(NamedTuple):
    """What leaving out some rows does to the k parameters."""

    change: Array  # the estimate with them, less that without
    flat: Array  # k × m directions that no other row determines, each with unit information


@dataclass(frozen=True)
class Contribution:
    """Some rows' score and information, in the entries of the point that they touch."""

    entries: Array
    score: Array
    information: Array
    # L × (1 + k), if leaving them out changes absorbed effects too: by this times (1, change).
    effects: Array | None = None

    @staticmethod
    def dense(score: Array, information: Array, effects: Array | None = None) -> Contribution:
        return Contribution(np.arange(len(score)), score, information, effects)

    def __add__(self, other: Contribution) -> Contribution:
        entries = np.union1d(self.entries, other.entries)
        score, information = np.zeros(len(entries)), np.zeros((len(entries),) * 2)
        for term in (self, other):
            places = np.searchsorted(entries, term.entries)
            score[places] += term.score
            information[np.ix_(places, places)] += term.information
        return Contribution(entries, score, information)

    def step(self, bread: Array) -> OneStep:
        """Solve (I − H_g·H⁻¹)u = s in the touched entries alone. The change is H⁻¹u."""
        columns = bread[:, self.entries]
        local = columns[self.entries]
        with suppress(np.linalg.LinAlgError):
            inverse = np.linalg.inv(np.eye(len(local)) - self.information @ local)
            if np.abs(inverse.diagonal()).sum() < 0.1 / FLAT:  # the sum of 1/(1 − leverage)
                return OneStep(columns @ (inverse @ self.score), columns[:, :0])
        # In these units H⁻¹ is the identity, and a singular value is the other rows' share.
        scale = np.sqrt(np.abs(local.diagonal()))
        values, vectors = np.linalg.eigh((local + local.T) / 2 / scale / scale[:, None])
        root = scale[:, None] * vectors * np.sqrt(np.abs(values))
        back = np.linalg.inv(root.T)
        left, shares, right = np.linalg.svd(
            np.eye(len(local)) - root.T @ self.information @ local @ back
        )
        kept, moves = shares > FLAT, columns @ back @ right.T
        along = self.score @ root @ left[:, kept] / shares[kept]
        return OneStep(moves[:, kept] @ along, moves[:, ~kept])


def of_rows(objective: RowSum, point: Array) -> Callable[[Block], Contribution]:
    """Return the function that gives the contribution of any rows. It holds no data."""
    sums, cells = objective.local_sums(point), len(objective.kernel.sources) ** 2
    return lambda block: block.sum(lambda run: Contribution(*sums(run)), cells)


class Regression(NamedTuple):
    """Rows of a model with one index. Their weights are in the last two."""

    columns: Array  # n × m, with any absorbed effects taken out
    curvature: Array
    score: Array  # in the index

    def weighted(self) -> Array:
        """Return (s, WX), side by side."""
        return np.column_stack([self.score, self.columns * self.curvature[:, None]])

    def products(self) -> Array:
        return np.asarray(self.columns.T @ self.weighted())


def of_regression(
    sample: Sample, rows_of: Callable[[Block], Regression], left_out: LeftOut
) -> Iterator[Contribution]:
    """Return what each set adds to the columns' cross products, with any effects fitted again."""
    for products, effects in sample.fixed_effects.leaving_out(sample, rows_of, left_out):
        yield Contribution.dense(products[:, 0], products[:, 1:], effects)


# --------------------------------------------------------------------------------------------------
# The equations, and those of a maximum.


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
    meat: Array | None = None  # M for independent rows, if the fit summed it on its way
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
        """Why there is no classical covariance, in words for a message."""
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
            return left_out.sums(of_rows(rows, self.point))
        shares = objective.shares(self.point, left_out.weights())
        return (Contribution.dense(score, information) for score, information in shares)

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
        batches = [weights[batch] for batch in spans(len(weights), self._batch_size)]
        points = threads.each(
            lambda batch: batched.maximise(self.point, batch, REFIT_TOLERANCE), batches
        )
        for point, row_weights in zip(np.vstack(list(points)), weights, strict=True):
            yield self.refit(row_weights) if np.isnan(point[0]) else point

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
