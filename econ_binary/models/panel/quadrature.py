"""A normal random intercept, integrated out of the probabilities and of the likelihood."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from scipy import special

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError, counted, listing
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.maximising import OptimizerOptions, maximise
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.estimation.prediction import RowPredictor
from econ_binary.estimation.problem import Problem, RowProblem, row_problem
from econ_binary.estimation.separation import Separated
from econ_binary.estimation.single_index import index_problem
from econ_binary.models.panel.grouped import GroupSum
from econ_binary.notes import NoteKind
from econ_binary.numerics.basis import Basis, find_basis
from econ_binary.numerics.families import Bernoulli, Response
from econ_binary.numerics.groups import Batch, Groups, falling_roots, row_sums, weighted_cross
from econ_binary.numerics.kernel import CONSTANT
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.links import Link, Terms, log_logistic, log_normal, normal_pdf
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.separation import Inequalities
from econ_binary.sample.sample import Sample, rounding_errors
from econ_binary.saving import saved_as

# --------------------------------------------------------------------------------------------------
# The probability of an event in a group that is drawn at random: E F(η + σu), for normal u.


@functools.cache
def normal_mixture(link: str) -> tuple[Array, Array]:
    """Return variances v and shares w such that F(z) = Σ w·Φ(z / √v).

    A logistic variable is a normal one times 2K, where K has Kolmogorov's distribution. The
    trapezoid rule in log K reproduces Λ to about 1e-12.
    """
    if link == "probit":
        return np.ones(1), np.ones(1)
    k, j = np.exp(np.arange(-1.6, 2.0, 0.1)), np.arange(1, 41)[:, None]
    shares = k**2 * np.sum((-1.0) ** (j - 1) * j**2 * np.exp(-2 * (j * k) ** 2), axis=0)
    return 4 * k**2, shares / shares.sum()


@saved_as("random intercept", "link")
@dataclass(frozen=True)
class Marginal(Response):
    """P = Σ w·Φ(η / √(v + σ²)), which is as accurate for a large σ as for a small one.

    The last index is σ, and the others add up to η. By the heat equation ∂P/∂σ = σ·∂²P/∂η².
    """

    link: str

    def _in_index(self, indexes: list[Array], *orders: int) -> list[Array]:
        """Return P's derivatives of these orders in η."""
        index, sigma = sum(indexes[1:-1], indexes[0]), indexes[-1][:1]
        totals = [np.zeros(len(index)) for _ in orders]
        for variance, share in zip(*normal_mixture(self.link), strict=True):
            spread = np.sqrt(variance + sigma**2)
            z = index / spread
            kernel = normal_pdf(z) if any(orders) else special.ndtr(z)
            for total, order in zip(totals, orders, strict=True):
                shape = hermeval(-z, np.eye(order)[-1]) if order > 1 else 1.0
                total += share / spread**order * shape * kernel
        return totals

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.array(self._in_index(indexes, 0))

    def gradient(self, indexes: list[Array]) -> Array:
        first, second = self._in_index(indexes, 1, 2)
        return _by_index(indexes, first, indexes[-1] * second)

    def curvature(self, indexes: list[Array], along: int) -> Array:
        if along == len(indexes) - 1:  # no regressor moves σ, so this need not be quick
            return super().curvature(indexes, along)
        second, third = self._in_index(indexes, 2, 3)
        return _by_index(indexes, second, indexes[-1] * third)


def _by_index(indexes: list[Array], in_index: Array, in_sigma: Array) -> Array:
    return np.array([[*(in_index for _ in indexes[:-1]), in_sigma]])


# --------------------------------------------------------------------------------------------------
# The likelihood of a normal random intercept, by adaptive Gauss–Hermite quadrature.
#
# With ℓ the log-likelihood of a row, a group has L = ∫ exp(h(u)) du / √(2π), where
#
#     h(u) = Σ_t ℓ(η_t + σu) − u²/2.
#
# The nodes are u_q = m + s z_q, for the mode m of h and s = (−h″(m))^(−1/2) (Liu and Pierce 1994).
# One node is Laplace's approximation. L is even in σ and smooth at 0, so σ needs no constraint.
#
# The nodes move with θ = (β, σ), and the derivatives here follow them. So they are exact for the
# approximation, however few nodes it has.


class LogCdf(NamedTuple):
    """log F for a symmetric distribution F."""

    terms: Callable[[Array], Terms]  # log F, its slope, and minus its second derivative
    higher: Callable[[Array, Array, Array], tuple[Array, Array]]  # the third and the fourth


def _higher_logistic(z: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
    return curvature * (1 - 2 * slope), curvature * (6 * curvature - 1)


def _higher_normal(z: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
    third = curvature * (z + 2 * slope) - slope
    return third, 2 * curvature * (1 - curvature) - third * (z + 2 * slope)


LOG_CDFS = {
    "logit": LogCdf(log_logistic, _higher_logistic),
    "probit": LogCdf(log_normal, _higher_normal),
}


@functools.cache
def hermite_rule(points: int) -> tuple[Array, Array]:
    """Return nodes z and log weights w such that Σ exp(w + h(z)) ≈ ∫ exp(h(u)) du / √(2π)."""
    nodes, weights = special.roots_hermitenorm(points)
    nodes, weights = nodes[weights > 0], weights[weights > 0]
    return nodes, np.log(weights / np.sqrt(2 * np.pi)) + nodes**2 / 2


class Peak:
    """The mode m of h in each group, and λ = log s, with their derivatives.

    With S_j the sum over rows of the j-th derivative of ℓ at the mode, m = σ S₁ and
    λ = −½ log K, where K = 1 − σ² S₂. All that follows differentiates these two equations.
    """

    def __init__(self, log_cdf: LogCdf, signs: Array, index: Array, sigma: float) -> None:
        def slope_of_h(u: Array) -> tuple[Array, Array]:
            _, slope, curvature = log_cdf.terms(signs * (index + sigma * u[:, None]))
            return sigma * row_sums(signs * slope) - u, 1 + sigma**2 * row_sums(curvature)

        # h′ falls at least as fast as −u, so its root lies between 0 and h′(0).
        bound, steepness = slope_of_h(np.zeros(len(index)))
        low, high = np.minimum(bound, 0), np.maximum(bound, 0)
        self.mode = falling_roots(slope_of_h, bound / steepness, low, high, tolerance=1e-12)
        z = signs * (index + sigma * self.mode[:, None])
        _, slope, curvature = log_cdf.terms(z)
        third, self.fourth = log_cdf.higher(z, slope, curvature)
        self.second, self.third = -curvature, signs * third
        self.s1, self.s2, self.s3 = map(row_sums, (signs * slope, self.second, self.third))
        self.sigma = sigma
        self.k = 1 - sigma**2 * self.s2

    @cached_property
    def in_index(self) -> tuple[Array, Array]:
        """The derivatives of m and of λ in each row's index, G × T each."""
        sigma, k = self.sigma, self.k[:, None]
        mode = sigma * self.second / k
        return mode, sigma**2 * (self.third + sigma * self.s3[:, None] * mode) / (2 * k)

    @cached_property
    def in_sigma(self) -> tuple[Array, Array]:
        """The derivatives of m and of λ in σ."""
        sigma = self.sigma
        mode = (self.s1 + sigma * self.mode * self.s2) / self.k
        s2_slope = self.s3 * (self.mode + sigma * mode)
        return mode, (2 * sigma * self.s2 + sigma**2 * s2_slope) / (2 * self.k)

    def gradients(self, x: Array) -> Array:
        """Return ∇m and ∇λ in θ, as G × 2 × (p + 1)."""
        in_beta = np.stack(self.in_index, axis=1) @ x
        return np.concatenate([in_beta, np.stack(self.in_sigma, axis=1)[:, :, None]], axis=2)

    def hessian(self, x: Array, gradients: Array, of_mode: Array, of_scale: Array) -> Array:
        """Return the sum over groups of ``of_mode`` × ∇²m + ``of_scale`` × ∇²λ.

        With e the direction of σ, d_t = ∇(η_t + σm), and {a} = ea′ + ae′:

            K ∇²m = σ Σ ℓ‴ dd′ + {∇S₁ + σ S₂ ∇m}
            2K ∇²λ = σ² Σ ℓ⁗ dd′ + σ³ S₃ ∇²m + {S₂ e + 2σ ∇S₂ + σ² S₃ ∇m} + 4K ∇λ∇λ′
        """
        sigma, mode_gradient, scale_gradient = self.sigma, gradients[:, 0], gradients[:, 1]
        d = np.repeat(sigma * mode_gradient[:, None], x.shape[1], axis=1)
        d[:, :, :-1] += x
        d[:, :, -1] += self.mode[:, None]
        scale_part = of_scale / (2 * self.k)
        mode_part = (of_mode + scale_part * sigma**3 * self.s3) / self.k
        by_mode, by_scale = mode_part[:, None], scale_part[:, None]
        out = weighted_cross(d, sigma * by_mode * self.third + sigma**2 * by_scale * self.fourth, d)
        out += weighted_cross(scale_gradient, 2 * of_scale, scale_gradient)
        edge = np.tensordot(by_mode * self.second + 2 * sigma * by_scale * self.third, d)
        edge += (sigma * mode_part * self.s2 + sigma**2 * scale_part * self.s3) @ mode_gradient
        edge[-1] += scale_part @ self.s2
        out[-1] += edge
        out[:, -1] += edge
        return out


class Quadrature:
    """The likelihood of G groups, with ``y`` and ``index`` G × T as in a ``Batch``.

    Write it as F(θ, m, λ) = λ + log Σ_q exp(w_q + h(u_q)). Its derivatives are moments under
    ``posterior``, the G × Q shares of the nodes in that sum.
    """

    def __init__(self, log_cdf: LogCdf, y: Array, index: Array, sigma: float, points: int) -> None:
        signs = 2 * y - 1
        self.sigma = sigma
        self.peak = Peak(log_cdf, signs, index, sigma)
        standard, log_weights = hermite_rule(points)
        self.spread = standard / np.sqrt(self.peak.k)[:, None]
        self.nodes = self.peak.mode[:, None] + self.spread
        z = index[:, :, None] + sigma * self.nodes[:, None, :]
        z *= signs[:, :, None]
        rows, self.row_slopes, self.row_curvatures = log_cdf.terms(z)  # G × T × Q each
        self.row_slopes *= signs[:, :, None]
        terms = row_sums(rows) - self.nodes**2 / 2 + log_weights
        largest = terms.max(axis=1)
        shares = np.exp(terms - largest[:, None])
        total = row_sums(shares)
        self.posterior = shares / total[:, None]
        self.values: Array = largest + np.log(total) - np.log(self.peak.k) / 2
        self.node_slopes = row_sums(self.row_slopes)
        self.h_slopes = sigma * self.node_slopes - self.nodes
        # ∂F/∂m and ∂F/∂λ. Both vanish as the quadrature becomes exact.
        self.in_mode = self._mean(self.h_slopes)
        self.in_scale = 1 + self._mean(self.h_slopes * self.spread)

    def _mean(self, values: Array) -> Array:
        return row_sums(self.posterior * values)

    def intercepts(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of σu, given each group's outcomes."""
        mean = self._mean(self.nodes)
        variance = self._mean((self.nodes - mean[:, None]) ** 2)
        return self.sigma * mean, abs(self.sigma) * np.sqrt(variance)

    @property
    def slopes(self) -> Array:
        """The derivative of the log-likelihood in each row's index."""
        mode, scale = self.peak.in_index
        direct = (self.row_slopes @ self.posterior[:, :, None])[:, :, 0]
        return np.asarray(direct + self.in_mode[:, None] * mode + self.in_scale[:, None] * scale)

    @property
    def sigma_slopes(self) -> Array:
        """The derivative of each group's log-likelihood in σ."""
        mode, scale = self.peak.in_sigma
        direct = self._mean(self.node_slopes * self.nodes)
        return np.asarray(direct + self.in_mode * mode + self.in_scale * scale)

    def information(self, x: Array, weights: Array) -> Array:
        """Return minus the Hessian in (β, σ), for G × T × p regressors and G weights."""
        gradients = self.peak.gradients(x)
        # F's second derivatives in β and in the group's own three arguments, (σ, m, λ).
        in_beta, mixed, in_sigma = self._second_derivatives(x, weights)
        chain = np.concatenate([np.zeros_like(gradients[:, :1]), gradients], axis=1)
        chain[:, 0, -1] = 1
        each = np.repeat(weights[:, None], 3, axis=1)
        hessian = weighted_cross(chain, each, in_sigma @ chain)
        across = weighted_cross(mixed, each, chain)
        hessian[:-1, :-1] += in_beta
        hessian[:-1] += across
        hessian[:, :-1] += across.T
        hessian += self.peak.hessian(x, gradients, weights * self.in_mode, weights * self.in_scale)
        return -hessian

    def _second_derivatives(self, x: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Return blocks of F's Hessian: p × p summed over groups, G × 3 × p, and G × 3 × 3.

        Each is the covariance of the first derivatives of h(u_q), plus the mean of the second.
        """
        sigma, nodes, spread, posterior = self.sigma, self.nodes, self.spread, self.posterior
        ones, zeros = np.ones_like(nodes), np.zeros_like(nodes)
        # G × 3 × Q derivatives in (σ, m, λ): of the node u, of the intercept σu, and of h.
        node_moves = np.stack([zeros, ones, spread], axis=1)
        intercept_moves = np.stack([nodes, sigma * ones, sigma * spread], axis=1)
        scores = np.stack([self.node_slopes * nodes, self.h_slopes, self.h_slopes * spread], axis=1)
        scores -= scores @ posterior[:, :, None]
        beta_scores = self.row_slopes.transpose(0, 2, 1) @ x
        beta_scores -= posterior[:, None] @ beta_scores
        shares = posterior[:, None]

        curvatures = (self.row_curvatures @ posterior[:, :, None])[:, :, 0]
        in_beta = weighted_cross(beta_scores, posterior * weights[:, None], beta_scores)
        in_beta -= weighted_cross(x, curvatures * weights[:, None], x)

        pulls = intercept_moves * shares
        mixed = (scores * shares) @ beta_scores
        mixed -= pulls @ self.row_curvatures.transpose(0, 2, 1) @ x

        outer = (scores * shares) @ scores.transpose(0, 2, 1)
        outer -= (pulls * row_sums(self.row_curvatures)[:, None]) @ intercept_moves.transpose(
            0, 2, 1
        )
        outer -= (node_moves * shares) @ node_moves.transpose(0, 2, 1)
        # σu is itself curved: in σ with m or λ, and like u in λ.
        with_sigma = (node_moves @ (posterior * self.node_slopes)[:, :, None])[:, :, 0]
        outer[:, 0] += with_sigma
        outer[:, :, 0] += with_sigma
        outer[:, 2, 2] += self.in_scale - 1
        return in_beta, mixed, outer


# --------------------------------------------------------------------------------------------------
# The random-intercept likelihood as a problem, and the search for enough quadrature nodes.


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
    """The maximum with σ ≥ 0. The likelihood is the same at σ and at −σ."""

    def refit(self, weights: Array) -> Array | None:
        point = super().refit(weights)
        return None if point is None else _folded(point)


def _folded(point: Array) -> Array:
    sigma = abs(point[-1])
    return np.append(point[:-1], sigma if sigma > ZERO_SIGMA else 0.0)


def side_by_side(block: Block) -> Block:
    """Append Mundlak's means, if there are any, to the formula's columns."""
    regressors, *means = block.designs
    return replace(block, designs=(regressors.extended(means[0].dense) if means else regressors,))


def _with_means(plain: RowProblem, family: Bernoulli) -> RowProblem:
    """Widen the pooled problem by Mundlak's means, which are independent of its columns."""
    means = plain.sample.coder.means
    assert means is not None
    sample, slopes = plain.sample.with_blocks(side_by_side), plain.parameter_map.parameters
    basis = find_basis(sample.blocks, rounding=partial(rounding_errors, plain.sample))
    kernel = replace(plain.kernel, bases=(basis,))
    added = [slopes[j].wrapped("mean", variables=slopes[j].variables) for j in means.columns]
    return row_problem(
        sample,
        kernel,
        family,
        slopes + added,
        np.zeros(kernel.bases[0].rank),
        separation=(sample.blocks, Inequalities(family.inequalities, (0,))),
    )


def _pooled(plain: RowProblem, family: Bernoulli) -> Maximum[RowProblem]:
    """Fit the model with σ = 0. Whatever separates it does so at every σ."""
    if plain.sample.coder.means is None:
        return maximise(plain)
    try:
        return maximise(_with_means(plain, family))
    except Separated as separated:
        maximise(plain)  # if the formula's own columns separate, this says it more plainly
        separated.finding = (
            f"With the group means, {listing(separated.variables)} predicts "
            f"`{plain.sample.outcome.name}` perfectly in {counted(separated.rows, 'row')}"
        )
        raise


def random_problem(sample: Sample, link: Link, group: str, points: int) -> RandomProblem:
    family = Bernoulli(link)
    plain = index_problem(sample, family)
    pooled = _pooled(plain, family)
    (basis,), plain_parameters = pooled.problem.bases, plain.parameter_map.parameters
    block = pooled.sample.blocks.whole("A random-effects model")
    block = replace(block, designs=(basis.apply(block.designs[0]),))
    panel = Groups.of(sample.parts.whole("A random-effects model").rows.columns[group])
    # A test of the data column x is about its own coefficient, and leaves its mean free.
    means = [
        Parameter(p.term, atoms=p.atoms)
        for p in pooled.parameter_map.parameters[len(plain_parameters) :]
    ]
    slopes = ParameterMap([*plain_parameters, *means], basis.transform, null=basis.null)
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
    maximum = maximise(problem, options)
    if maximum.value < problem.pooled_llf - 1e-6:  # a lesser peak, since σ = 0 does better
        maximum = maximise(replace(problem, start=problem.pooled_point))
    signs = np.append(np.ones(len(maximum.point) - 1), -1 if maximum.point[-1] < 0 else 1)
    return RandomMaximum(
        problem=problem,
        point=_folded(maximum.point),
        bread=maximum.bread * np.outer(signs, signs),
        method=options.method,
        value=maximum.value,
        path=maximum.path,
    )


def _highest(problem: RandomProblem, options: OptimizerOptions) -> RandomMaximum:
    """Return the highest maximum from several starts.

    With very unequal groups there can be one at or near σ = 0, and a higher one elsewhere.
    """
    best = _climbed(problem, options)
    if best.point[-1] > NEAR_ZERO:
        return best
    for sigma in FURTHER_STARTS:
        start = np.append(problem.pooled_point[:-1] * np.hypot(1, sigma / 2), sigma)
        with suppress(ConvergenceError):
            maximum = _climbed(replace(problem, start=start), replace(options, start=None))
            if maximum.value > best.value + 1e-6:
                best = maximum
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
