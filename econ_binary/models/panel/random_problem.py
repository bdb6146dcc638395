"""The random-intercept likelihood as a problem, and the search for enough quadrature nodes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError, counted, listing
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.maximising import OptimizerOptions, maximise
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.estimation.problem import Problem, RowProblem, row_problem
from econ_binary.estimation.separation import Separated
from econ_binary.estimation.single_index import index_problem
from econ_binary.formula.rounding import rounding_errors
from econ_binary.formula.sample import Sample
from econ_binary.models.panel.batches import Batch
from econ_binary.models.panel.grouped import GroupSum
from econ_binary.models.panel.marginal import Marginal
from econ_binary.models.panel.quadrature import LOG_CDFS, Quadrature
from econ_binary.notes import NoteKind
from econ_binary.numerics.basis import Basis, find_basis
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import CONSTANT
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.links import Link
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.prediction import RowPredictor
from econ_binary.numerics.segments import Groups
from econ_binary.numerics.separation import Inequalities

NEAR_ZERO, FURTHER_STARTS = 0.5, (1.0, 3.0)  # values of σ
FIRST_POINTS, MOST_POINTS = 12, 768
STABLE = 1e-4  # of a standard error: how far twice the nodes may move a stable estimate
NOTICEABLE = 0.05  # likewise, for the warning about a count of nodes that the user chose
ZERO_SIGMA = 1e-6  # Newton's steps approach σ = 0 without reaching it

COARSE = NoteKind(
    "coarse quadrature",
    "The quadrature is too coarse with points={points}: {finer} points change the estimates or the "
    "log-likelihood noticeably.",
    "Leave out points=, and the fit finds enough.",
)


@dataclass(frozen=True)
class Integrated(GroupSum[Quadrature]):
    """The point is β, and then σ."""

    link: str
    points: int

    def terms(self, batch: Batch, point: Array) -> Quadrature:
        index = batch.indexes(point[:-1])
        return Quadrature(LOG_CDFS[self.link], batch.y, index, point[-1], self.points)

    def further_scores(self, terms: Quadrature) -> Array:
        return terms.sigma_slopes[:, None]


@dataclass(frozen=True, kw_only=True)
class RandomProblem(Problem):
    objective: Integrated
    pooled_point: Array  # the maximum at σ = 0, with that σ
    pooled_llf: float

    def with_points(self, points: int, start: Array) -> RandomProblem:
        return replace(self, objective=replace(self.objective, points=points), start=start)


@dataclass(frozen=True, kw_only=True)
class RandomMaximum(Maximum[RandomProblem]):
    """The likelihood is even in σ, so of each pair of maxima it takes the one with σ ≥ 0."""

    def refit(self, weights: Array) -> Array | None:
        point = super().refit(weights)
        return None if point is None else _folded(point)


def _folded(point: Array) -> Array:
    sigma = abs(point[-1])
    return np.append(point[:-1], sigma if sigma > ZERO_SIGMA else 0.0)


def side_by_side(block: Block) -> Block:
    """Append Mundlak's means, if there are any, to the formula's columns."""
    own, *means = block.designs
    return replace(block, designs=(own.extended(means[0].dense) if means else own,))


def _with_means(plain: RowProblem, family: Bernoulli) -> RowProblem:
    """Widen the pooled problem by Mundlak's means, which are independent of its columns."""
    means = plain.sample.coder.means
    assert means is not None
    sample, own = plain.sample.with_blocks(side_by_side), plain.parameter_map.parameters
    basis = find_basis(sample.blocks, rounding=partial(rounding_errors, plain.sample))
    kernel = replace(plain.kernel, bases=(basis,))
    added = [own[j].wrapped("mean", variables=own[j].variables) for j in means.columns]
    return row_problem(
        sample,
        kernel,
        family,
        own + added,
        np.zeros(kernel.bases[0].rank),
        separation=(sample.blocks, Inequalities(family.inequalities, (0,))),
    )


def _pooled(plain: RowProblem, family: Bernoulli) -> Maximum[RowProblem]:
    """Fit the model with σ = 0. Whatever separates it does so at every σ."""
    if plain.sample.coder.means is None:
        return maximise(plain)
    try:
        return maximise(_with_means(plain, family))
    except Separated as found:
        maximise(plain)  # if the formula's own columns separate, this says it more plainly
        found.finding = (
            f"With the group means, {listing(found.variables)} predicts "
            f"`{plain.sample.outcome.name}` perfectly in {counted(found.rows, 'row')}"
        )
        raise


def random_problem(sample: Sample, link: Link, group: str, points: int) -> RandomProblem:
    family = Bernoulli(link)
    plain = index_problem(sample, family)
    pooled = _pooled(plain, family)
    (basis,), own = pooled.problem.bases, plain.parameter_map.parameters
    block = pooled.sample.blocks.whole("A random-effects model")
    block = replace(block, designs=(basis.apply(block.designs[0]),))
    panel = Groups.of(sample.parts.whole("A random-effects model").rows.columns[group])
    # A test of the data column x is about its own coefficient, and leaves its mean free.
    means = [Parameter(p.term, atoms=p.atoms) for p in pooled.parameter_map.parameters[len(own) :]]
    slopes = ParameterMap([*own, *means], basis.transform, null=basis.null)
    bases = (*plain.bases, Basis.unchanged(np.eye(len(means)))) if means else plain.bases
    gram = block_diagonal([basis.gram, np.eye(1)])
    return RandomProblem(
        sample=sample,
        parameter_map=slopes.widened([Parameter("sigma_u", role="aux", scale="size")]),
        predictor=RowPredictor(Marginal(link.name), (*range(len(bases)), CONSTANT), bases),
        nobs=sample.nobs,
        bases=bases,
        omissions=plain.omissions,
        objective=Integrated(*GroupSum.laid_out(panel, block), gram, link.name, points),
        start=_start(pooled.point, block, panel, link),
        form=(Integrated, link.name, group),
        pooled_point=np.append(pooled.point, 0),
        pooled_llf=pooled.value,
    )


def _start(pooled: Array, block: Block, panel: Groups, link: Link) -> Array:
    """Guess ρ from the residuals of one group's rows: E[r_s·r_t] ≈ ρ·variance·f_s·f_t."""
    index = block.designs[0].times(pooled) + block.row_offsets

    def over_pairs(values: Array) -> float:
        sums, squares = (np.bincount(panel.codes, v) for v in (values, values**2))
        return float(block.row_weights[panel.leaders] @ (sums**2 - squares))

    variance = link.variance or 1.0
    ratio = over_pairs(block.y - link.cdf(index)) / (variance * over_pairs(link.pdf(index)))
    rho = min(max(ratio, 0.02), 0.8)
    return np.asarray(np.append(pooled, np.sqrt(variance * rho)) / np.sqrt(1 - rho))


def _climbed(problem: RandomProblem, options: OptimizerOptions) -> RandomMaximum:
    found = maximise(problem, options)
    if found.value < problem.pooled_llf - 1e-6:  # a lesser peak, since σ = 0 does better
        found = maximise(replace(problem, start=problem.pooled_point))
    signs = np.append(np.ones(len(found.point) - 1), -1 if found.point[-1] < 0 else 1)
    return RandomMaximum(
        problem=problem,
        point=_folded(found.point),
        bread=found.bread * np.outer(signs, signs),
        method=options.method,
        value=found.value,
        path=found.path,
    )


def _highest(problem: RandomProblem, options: OptimizerOptions) -> RandomMaximum:
    """With very unequal groups, a peak at or near σ = 0 can stand beside a higher one."""
    best = _climbed(problem, options)
    if best.point[-1] > NEAR_ZERO:
        return best
    for sigma in FURTHER_STARTS:
        start = np.append(problem.pooled_point[:-1] * np.hypot(1, sigma / 2), sigma)
        with suppress(ConvergenceError):
            found = _climbed(replace(problem, start=start), replace(options, start=None))
            if found.value > best.value + 1e-6:
                best = found
    return best


def _shift(maximum: RandomMaximum, points: int) -> float:
    """Return how many standard errors a Newton step with so many nodes would move the estimate."""
    finer = replace(maximum.problem.objective, points=points)
    value, gradient, _ = finer.evaluate(maximum.point, second=False)
    # The log-likelihood is reported too, so a change in it counts, at a tenth.
    return max(float(np.sqrt(gradient @ maximum.bread @ gradient)), abs(value - maximum.value) / 10)


def with_fixed_nodes(problem: RandomProblem, options: OptimizerOptions) -> RandomMaximum:
    """Maximise with the user's count of nodes, and note if it is too few."""
    maximum, points = _highest(problem, options), problem.objective.points
    finer = max(2 * points, FIRST_POINTS)
    if _shift(maximum, finer) <= NOTICEABLE:
        return maximum
    return replace(maximum, notes=[COARSE(points=points, finer=finer)])


def with_enough_nodes(problem: RandomProblem, options: OptimizerOptions) -> RandomMaximum:
    """Double the nodes until doubling them again would not move the estimate."""
    maximum = _highest(problem, options)
    while _shift(maximum, points := 2 * maximum.problem.objective.points) > STABLE:
        if points > MOST_POINTS:
            raise ConvergenceError(
                f"The estimates still change at {MOST_POINTS} quadrature points, where sigma_u is "
                f"{maximum.point[-1]:.3g}. The groups' intercepts and the regressors then all but "
                "determine the outcome, and the likelihood may have no maximum. Use fewer terms, "
                "or a Logit or Probit with cluster=.",
                problem.history(maximum.path),
            )
        finer = _climbed(problem.with_points(points, maximum.point), replace(options, start=None))
        maximum = replace(finer, path=maximum.path + finer.path[1:])
    return replace(maximum, problem=replace(maximum.problem, start=problem.start))
