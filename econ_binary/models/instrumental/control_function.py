"""The IV probit in two steps, and its test of spare instruments."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError, DataError, listing
from econ_binary.estimation.equations import Contribution, Equations, Maximum, climb_again
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.parameters import Parameter, ParameterMap, design_parameters
from econ_binary.estimation.prediction import RowPredictor
from econ_binary.estimation.problem import Estimand, RowProblem
from econ_binary.estimation.single_index import auxiliary_problem
from econ_binary.inference.hypothesis import HypothesisTest, wald
from econ_binary.inference.instruments import Instruments
from econ_binary.notes import NoteKind
from econ_binary.numerics.basis import find_basis
from econ_binary.numerics.families import Bernoulli, Response
from econ_binary.numerics.kernel import (
    CONSTANT,
    Kernel,
    RowSum,
    Scores,
    consecutive,
    linear_indexes,
)
from econ_binary.numerics.linalg import block_diagonal, least_squares
from econ_binary.numerics.links import PROBIT, normal_pdf, row_terms
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.partitions import InMemory
from econ_binary.sampling.deletions import LeftOut
from econ_binary.saving import saved_as
from econ_binary.variance.covariance import Covariance, estimate_covariance

# --------------------------------------------------------------------------------------------------
# Rivers and Vuong's two-step probit, stacked so that the errors allow for the first step.


CONTROL_FUNCTION_SCALE = NoteKind(
    "control function",
    "Control function: the outcome's coefficients are on the scale of the error given the "
    "first-stage residuals, so they exceed those of method='ml'. Margins are comparable.",
    in_table=False,
)


@saved_as("control function", endogenous="count")
@dataclass(frozen=True)
class ControlFunction(Response):
    """The structural probability Φ(x'b / √(1 + λ'Σλ)) of a probit with first-stage residuals.

    The indexes are x'b, each first stage, each λ, and the upper triangle of Σ.
    """

    count: int

    def _spread(self, indexes: list[Array]) -> tuple[Array, Array]:
        """Return 1 + λ'Σλ and its derivative in every index."""
        first = 1 + self.count
        loadings = indexes[first : first + self.count]
        derivative = np.zeros((len(indexes), len(indexes[0])))
        variance = np.ones(len(indexes[0]))
        for position, (j, k) in enumerate(
            zip(*np.triu_indices(self.count), strict=True), first + self.count
        ):
            twice = 1 + (j != k)
            derivative[position] = twice * loadings[j] * loadings[k]
            derivative[first + j] += twice * indexes[position] * loadings[k]
            derivative[first + k] += twice * indexes[position] * loadings[j]
            variance += derivative[position] * indexes[position]
        return variance, derivative

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.asarray(special.ndtr(indexes[0] / np.sqrt(self._spread(indexes)[0]))[None])

    def gradient(self, indexes: list[Array]) -> Array:
        variance, derivative = self._spread(indexes)
        z = indexes[0] / np.sqrt(variance)
        derivative *= -z / (2 * variance)
        derivative[0] = 1 / np.sqrt(variance)
        return np.asarray((normal_pdf(z) * derivative)[None])


@dataclass(frozen=True)
class TwoSteps:
    """The point is (b, each first stage, λ, Σ), with each residual measured in its own ``unit``."""

    instruments: Instruments
    units: Array

    @staticmethod
    def of(instruments: Instruments) -> TwoSteps:
        values, weights = instruments.endogenous, instruments.block.row_weights
        units = np.sqrt(
            np.average((values - instruments.projected(values)) ** 2, axis=0, weights=weights)
        )
        if (units < 1e-8 * values.std(axis=0)).any():
            raise DataError(
                f"The instruments determine {listing(instruments.names)} exactly, which leaves no "
                "error to be endogenous."
            )
        return TwoSteps(instruments, units)

    @property
    def sources(self) -> tuple[int, ...]:
        count = len(self.units)
        return (0, *[1] * count, *[CONSTANT] * (count + count * (count + 1) // 2))

    def first_stage(self, weights: Array) -> tuple[Array, Block, Array]:
        """Return the coefficients, the second stage's rows, and the residuals' covariance."""
        z = self.instruments.working(1)
        values = self.instruments.endogenous / self.units
        coefficients = least_squares(z, values, weights)
        residuals = values - z @ coefficients
        block = replace(
            self.instruments.block,
            designs=(Matrix.of(np.hstack([self.instruments.working(0), residuals])),),
        )
        return coefficients, block, (residuals.T * weights) @ residuals / weights.sum()

    def stacked(self, second: Array, first: Array, spread: Array) -> Array:
        count = len(self.units)
        return np.concatenate(
            [second[:-count], first.T.ravel(), second[-count:], spread[np.triu_indices(count)]]
        )

    def estimate(self) -> tuple[Array, Maximum[RowProblem]]:
        """Return the stacked point, and the second stage's own fit."""
        first, block, spread = self.first_stage(self.instruments.block.row_weights)
        problem = auxiliary_problem(self.instruments.sample, Bernoulli(PROBIT), lambda _: block)
        if len(problem.start) < len(problem.parameter_map.parameters):
            raise DataError(
                f"The instruments are unrelated to {listing(self.instruments.names)}, so the "
                "model is not identified."
            )
        try:
            second = maximise(problem)
        except ConvergenceError as error:
            raise ConvergenceError(
                "The correlation rho runs to the boundary: the first-stage residual and the "
                "regressors together predict the outcome perfectly, so there is no finite "
                "estimate.",
                error.history,
            ) from error
        return self.stacked(second.coefficients, first, spread), second

    def parameter_map(self) -> ParameterMap:
        sample = self.instruments.sample
        names = self.instruments.names
        main, first = self.instruments.bases
        several = len(names) > 1
        parameters = design_parameters(sample, 0, main, sample.outcome.name)
        for name in names:
            stage_parameters = design_parameters(
                sample, 1, first, f"first_stage:{name}" if several else "first_stage", "other"
            )
            parameters += [
                replace(parameter, variables=(), constant=0.0) for parameter in stage_parameters
            ]
        parameters += [
            Parameter(f"rho:{name}" if several else "rho", "aux", role="aux", scale="atanh")
            for name in names
        ]
        for a, b in itertools.combinations_with_replacement(names, 2):
            term = f"sigma:{a}" if several else "sigma"
            if a != b:
                term = f"corr:{a}:{b}"
            parameters.append(
                Parameter(term, "aux", role="aux", scale="log" if a == b else "atanh")
            )
        single = np.eye(self.sources.count(CONSTANT))
        transforms = [main.transform, *(first.transform * unit for unit in self.units), single]
        nulls = [main.null, *[first.null] * len(names), single[:, :0]]
        return ParameterMap(parameters, block_diagonal(transforms), null=block_diagonal(nulls))


@dataclass(frozen=True)
class _Moments:
    """The stacked estimating equations."""

    kernel: Kernel
    columns: list[int]
    units: Array

    def parts(
        self, block: Block, point: Array
    ) -> tuple[list[Matrix], list[Array], Array, Array, Array]:
        count, matrices = len(self.columns), self.kernel.matrices(block)
        indexes = linear_indexes(matrices, point, block.offset)
        residuals = (block.designs[0].toarray()[:, self.columns] / self.units).T - np.array(
            indexes[1 : 1 + count]
        )
        control = (residuals * indexes[1 + count : 1 + 2 * count]).sum(axis=0)
        _, slope, bend = row_terms(PROBIT, block.y, indexes[0] + control)
        return matrices, indexes, residuals, slope, bend

    def scores(self, block: Block, point: Array) -> list[tuple[Matrix, Array]]:
        matrices, indexes, v, slope, _ = self.parts(block, point)
        pairs = itertools.combinations_with_replacement(v, 2)
        moments = [
            a * b - spread for (a, b), spread in zip(pairs, indexes[1 + 2 * len(v) :], strict=True)
        ]
        return list(zip(matrices, [slope, *v, *(slope * v), *moments], strict=True))

    def derivative_and_variance(self, block: Block, point: Array) -> tuple[Array, Array]:
        """Return minus the equations' derivative, and their variance under the model."""
        matrices, _, v, slope, bend = self.parts(block, point)
        count = len(v)
        weights = block.row_weights
        spans = consecutive([matrix.width for matrix in matrices])
        x = np.hstack([matrices[0].toarray(), v.T])
        z = matrices[1].toarray()
        loadings = np.arange(spans[count].stop, spans[count].stop + count)
        second = np.append(np.arange(spans[0].stop), loadings)
        first = slice(spans[0].stop, spans[count].stop)
        moments = slice(loadings[-1] + 1, None)
        j, k = np.triu_indices(count)
        spread = (v * weights) @ v.T / weights.sum()
        gram = (z.T * weights) @ z
        derivative = np.zeros((len(point),) * 2)
        derivative[np.ix_(second, second)] = (x.T * (weights * bend)) @ x
        variance = derivative.copy()
        derivative[second, first] = -np.kron(point[loadings], (x.T * (weights * bend)) @ z)
        derivative[loadings, first] += np.kron(np.eye(count), (weights * slope) @ z)
        derivative[first, first] = np.kron(np.eye(count), gram)
        variance[first, first] = np.kron(spread, gram)
        derivative[moments, moments] = weights.sum() * np.eye(len(j))
        variance[moments, moments] = weights.sum() * (
            spread[j][:, j] * spread[k][:, k] + spread[j][:, k] * spread[k][:, j]
        )
        return derivative, variance


@saved_as("correlations", "units")
@dataclass(frozen=True)
class Correlations:
    """The map from the estimated auxiliary parameters to those that are reported."""

    units: Array

    def __call__(self, aux: Array) -> Array:
        """Turn (λ, Σ) into each residual's ρ with the structural error, then σ and the rest."""
        count = len(self.units)
        j, k = np.triu_indices(count)
        loadings, spread = aux[:count], np.zeros((count, count), aux.dtype)
        spread[j, k] = spread[k, j] = aux[count:]
        sigma = np.sqrt(spread.diagonal())
        rho = spread @ loadings / sigma / np.sqrt(1 + loadings @ spread @ loadings)
        correlations = spread[j, k] / sigma[j] / sigma[k]
        return np.append(rho, np.where(j == k, sigma[j] * self.units[j], correlations))


@dataclass(frozen=True, kw_only=True)
class StackedSteps(Equations):
    """The equations of both steps together, so that the errors allow for the first (Newey 1984)."""

    steps: TwoSteps
    moments: _Moments
    second: Maximum[RowProblem]
    variance: Array  # of the equations, under the model

    def scores(self) -> Scores:
        return partial(self.moments.scores, point=self.point)

    def refit(self, weights: Array) -> Array | None:
        first, block, spread = self.steps.first_stage(weights)
        objective = RowSum(self.second.problem.kernel, InMemory(block)).reweighted(weights)
        if (climbed := climb_again(objective, self.second.point, self.nobs)) is None:
            return None
        return self.steps.stacked(self.second.parameter_map.transform @ climbed, first, spread)

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        def of_block(block: Block) -> Contribution:
            score = [x.sums(block.weigh(slope)) for x, slope in self.scores()(block)]
            derivative, _ = self.moments.derivative_and_variance(block, self.point)
            return Contribution.dense(np.concatenate(score), derivative)

        return left_out.sums(of_block)

    @property
    def classical(self) -> Array:
        return np.asarray(self.bread @ self.variance @ self.bread.T)


def control_function(steps: TwoSteps) -> StackedSteps:
    return stacked_steps(steps, replace(steps.parameter_map(), auxiliary=Correlations(steps.units)))


def stacked_steps(steps: TwoSteps, parameter_map: ParameterMap) -> StackedSteps:
    instruments, units = steps.instruments, steps.units
    point, second = steps.estimate()
    kernel = Kernel(Bernoulli(PROBIT), steps.sources, instruments.bases)
    moments = _Moments(kernel, instruments.positions, units)
    derivative, variance = moments.derivative_and_variance(instruments.block, point)
    scale = 1 / np.sqrt(derivative.diagonal())
    estimand = Estimand(
        sample=instruments.sample,
        parameter_map=parameter_map,
        predictor=RowPredictor(ControlFunction(len(units)), steps.sources, instruments.bases),
        nobs=instruments.sample.nobs,
        bases=instruments.bases,
        omissions=instruments.omissions,
    )
    return StackedSteps(
        problem=estimand,
        point=point,
        bread=np.linalg.inv(derivative * scale * scale[:, None]) * scale * scale[:, None],
        method="control",
        notes=[CONTROL_FUNCTION_SCALE()],
        steps=steps,
        moments=moments,
        second=second,
        variance=variance,
    )


# --------------------------------------------------------------------------------------------------
# The IV probit's test that its spare instruments have no place in the outcome's equation.


def spare_instruments_test(instruments: Instruments, covariance: Covariance) -> HypothesisTest:
    """Add the spare instruments to the two-step probit, and test them by Wald.

    The first step's error passes into their coefficients, so the steps' equations are stacked.
    """
    fitted = np.hstack([instruments.exogenous, instruments.projected(instruments.endogenous)])
    spare = instruments.spare(fitted) * np.sqrt(len(fitted))

    def widened(block: Block) -> Block:
        regressors, first_stage = block.designs
        both = Matrix.of(np.hstack([regressors.toarray(), spare]))
        return replace(block, designs=(both, first_stage))

    sample = instruments.sample.with_blocks(widened)
    basis = find_basis(sample.blocks)
    steps = TwoSteps.of(replace(instruments, sample=sample, bases=(basis, instruments.bases[1])))
    count = len(steps.units)
    width = basis.rank + count * instruments.bases[1].rank + len(steps.sources) - 1 - count
    by_position = ParameterMap([Parameter(str(j)) for j in range(width)], np.eye(width))
    try:
        equations = stacked_steps(steps, by_position)
    except ConvergenceError as error:
        raise DataError(
            "With the spare instruments among the regressors the outcome is predicted perfectly, "
            "so the test has no finite statistic. Merge any sparse level of an instrument."
        ) from error
    tested = basis.transform[-spare.shape[1] :] @ np.eye(basis.rank, width)
    return wald(
        "every instrument is uncorrelated with the error",
        tested @ equations.point,
        tested,
        estimate_covariance(equations, covariance.for_auxiliary()),
        "Test of over-identification (two-step Wald)",
    )
