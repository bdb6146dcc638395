"""The two potential means, as equations stacked on those of the models that they rest on.

With the propensity e, a row's weight w is 1/e if treated and 1/(1 − e) if not, times e for the
effect on the treated. Its target t is 1, or d for that effect. With m the outcome's model in arm a,
the mean μ of that arm solves the sum of

- t·(m − μ), for regression adjustment, whose m may be fitted with the weights w;
- 1[d = a]·w·(y − μ), for weighting;
- t·(m − μ) + 1[d = a]·w·(y − m), for augmented weighting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError, DataError, SeparationError, counted, listing
from econ_binary.estimation.equations import Contribution, Equations, Maximum, OneStep
from econ_binary.estimation.large import binary_maximum
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.estimation.prediction import RowPredictor
from econ_binary.estimation.problem import Estimand, RowProblem
from econ_binary.estimation.separation import Separated
from econ_binary.notes import Note
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import Scores, consecutive, mixed_scores
from econ_binary.numerics.links import Link
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.partitions import InMemory
from econ_binary.sample.sample import Part, Sample
from econ_binary.sampling.deletions import LeftOut

ARMS = ("untreated", "treated")
PROPENSITY = 2  # among the models, after the two arms


def treatment_of(block: Block) -> Array:
    return np.asarray(block.y & 1)


class Fitted(NamedTuple):
    basis: Basis
    point: Array
    information: Array  # under the weights of the whole sample

    @staticmethod
    def of(fit: Maximum[RowProblem], rescaled: float = 1.0) -> Fitted:
        return Fitted(fit.problem.bases[0], fit.point, np.linalg.inv(fit.bread) / rescaled)


class Terms(NamedTuple):
    """Equations of the form Σ X_a′·slope_a, each with a matrix. The last two are the means'."""

    matrices: list[Matrix]
    slopes: list[Array]
    rates: dict[tuple[int, int], Array]  # minus the derivative of slope a in index b


@dataclass(frozen=True)
class Moments:
    """The stacked equations at their solution. It holds no rows."""

    link: Link
    method: str
    on_treated: bool
    models: dict[int, Fitted]  # those that are needed
    means: Array

    def _index(self, block: Block, model: int) -> tuple[Matrix, Array]:
        basis, point, _ = self.models[model]
        x = basis.apply(block.designs[int(model == PROPENSITY)])
        return x, x.times(point)

    def propensities(self, block: Block) -> Array:
        return self.link.cdf(self._index(block, PROPENSITY)[1])

    def weights(self, block: Block) -> Array:
        d = treatment_of(block)
        return self._weights(d, *self.link._terms(d, self._index(block, PROPENSITY)[1])[:2])[0]

    def _weights(self, d: Array, log_chance: Array, score: Array) -> tuple[Array, Array]:
        """Return w and its derivative, from the log of a row's own chance and the slope of that."""
        w = np.exp(-log_chance)
        if self.on_treated:
            return np.where(d, 1, w - 1), (d - 1) * score * w
        return w, -score * w

    def terms(self, block: Block, of_outcome_models: bool = True) -> Terms:
        """Without ``of_outcome_models``, their own equations are left at zero."""
        y, d, ones = block.y >> 1, treatment_of(block), np.ones(len(block))
        target = d if self.on_treated else ones
        place = {model: i for i, model in enumerate(self.models)}
        indexed = {model: self._index(block, model) for model in self.models}
        slopes, rates = dict[int, Array](), dict[tuple[int, int], Array]()
        w, w_rate, z = ones, 0 * ones, place.get(PROPENSITY)
        if z is not None:
            log_chance, slopes[z], rates[z, z] = self.link._terms(d, indexed[PROPENSITY][1])
            w, w_rate = self._weights(d, log_chance, slopes[z])
        for arm, mean in enumerate(self.means):
            inside, own = d == arm, len(place) + arm
            if (x := place.get(arm)) is None:
                slopes[own], rates[own, own] = inside * w * (y - mean), inside * w
                if z is not None:
                    rates[own, z] = inside * w_rate * (mean - y)
                continue
            index = indexed[arm][1]
            score = curvature = np.zeros(1)
            if of_outcome_models:
                _, score, curvature = self.link._terms(y, index)
            m, density = self.link.cdf(index), self.link.pdf(index)
            fitted_with = inside * (w if self.method == "ipwra" else ones)
            slopes[x], rates[x, x] = fitted_with * score, fitted_with * curvature
            slopes[own], rates[own, own], rates[own, x] = (
                target * (m - mean),
                target,
                -density * target,
            )
            if z is not None and self.method == "ipwra":
                rates[x, z] = inside * -w_rate * score
            if z is not None and self.method == "aipw":
                slopes[own] += inside * w * (y - m)
                rates[own, x] += inside * w * density
                rates[own, z] = inside * w_rate * (m - y)
        matrices = [x for x, _ in indexed.values()] + [Matrix.of(ones[:, None])] * 2
        return Terms(matrices, [slopes[i] for i in range(len(matrices))], rates)

    def sums(self, block: Block, information: bool = True) -> tuple[Array, Array]:
        """Return the sum of the equations, and minus its derivative.

        Without ``information``, the parts that the models' own fits have found are left at zero.
        """
        matrices, slopes, rates = self.terms(block, information or self.method == "ipwra")
        spans = consecutive([x.width for x in matrices])
        totals, derivative = np.zeros(spans[-1].stop), np.zeros((spans[-1].stop,) * 2)
        for (a, b), rate in rates.items():
            if is_mean := a >= len(self.models):
                derivative[spans[a], spans[b]] = matrices[b].sums(block.weigh(1.0 * rate))
            elif information or a != b:
                derivative[spans[a], spans[b]] = matrices[a].cross(matrices[b], block.weigh(rate))
            if a == b and (information or is_mean):
                totals[spans[a]] = matrices[a].sums(block.weigh(slopes[a]))
        return totals, derivative

    def influence(self, block: Block, loadings: Array) -> list[tuple[Matrix, Array]]:
        """Return each row's equations, mixed by 2 × k ``loadings`` into two scores."""
        matrices, slopes, _ = self.terms(block)
        mixed = mixed_scores(list(zip(matrices, slopes, strict=True)), loadings)
        return [(Matrix.of(mixed.T), np.ones(len(block)))]


def solve(
    sample: Sample,
    link: Link,
    method: str,
    on_treated: bool,
    check_weights: Callable[[Sample, Moments], None] | None = None,
) -> tuple[Moments, list[Note]]:
    """Fit the models that the method needs, and return any notes of the fits."""
    moments, notes = Moments(link, method, on_treated, {}, np.zeros(2)), list[Note]()
    for arm, by_outcome in enumerate(sample.class_weights.reshape(2, 2).T):
        if not by_outcome.all():
            raise DataError(
                f"Every {ARMS[arm]} row has {sample.outcome.having(int(by_outcome[1] > 0))}, so "
                "the data show no spread there, and the effect has no standard error."
            )
    if method != "ra":
        moments, notes = with_propensity(moments, sample)
        if check_weights:
            check_weights(sample, moments)
    # The treated rows' own mean needs no model.
    for arm in () if method == "ipw" else (0,) if on_treated else (0, 1):
        fit = _outcome_model(sample, moments, arm)
        fitted = Fitted.of(fit, fit.sample.rescaled)
        moments = replace(moments, models=moments.models | {arm: fitted})
        notes += fit.problem.omissions if arm == 0 else []
    return moments, notes


def with_means(moments: Moments, sample: Sample) -> tuple[Moments, Array]:
    """Solve the means' equations, which are linear. Return minus the whole derivative too."""
    sums = partial(moments.sums, information=False)
    totals, derivative = sample.blocks.reduce(lambda block: block.sum(sums))
    steps = totals[-2:] / derivative.diagonal()[-2:]
    spans = consecutive([len(model.point) for model in moments.models.values()])
    for span, model in zip(spans, moments.models.values(), strict=True):
        derivative[span, span] = model.information
    return replace(moments, means=moments.means + steps), derivative


def with_propensity(moments: Moments, sample: Sample) -> tuple[Moments, list[Note]]:
    try:
        fit = binary_maximum(sample.equation(1), Bernoulli(moments.link))
    except Separated as separated:
        harmless = " If they are untreated, that changes no effect on the treated."
        raise SeparationError(
            f"{separated.finding}. Such rows have no counterpart in the other group, so their "
            "effect is not identified. Leave them out with subset=, or merge sparse levels."
            + harmless
            * moments.on_treated,
            separated.variables,
            separated.rows,
        ) from None
    models = moments.models | {PROPENSITY: Fitted.of(fit)}
    return replace(moments, models=models), fit.problem.omissions


def _outcome_model(sample: Sample, moments: Moments, arm: int) -> Maximum[RowProblem]:
    def in_arm(part: Part) -> Part:
        keep, block = treatment_of(part.block) == arm, part.block
        weights = (
            block.weigh(moments.weights(block)) if moments.method == "ipwra" else block.weights
        )
        return coder.selected(
            Part(part.rows, Block(block.designs[:1], block.y >> 1, weights)), keep
        )

    coder = replace(sample.coder, designs=sample.designs[:1], outcomes=sample.coder.outcomes[:1])
    rows = replace(sample, coder=coder)._on(sample.parts.map(in_arm), 1.0)
    among = f"Among the {ARMS[arm]}"
    try:
        fit = binary_maximum(rows, Bernoulli(moments.link))
    except Separated as separated:
        separated.finding = f"{among}, {separated.finding}"
        raise separated.error(
            "Leave it out of the outcome's formula, merge any sparse levels, or use method='ipw'."
        ) from None
    basis = fit.problem.bases[0]
    if basis.probe is not None and (
        unknown := sample.blocks.reduce(lambda b: int(np.sum(~basis.determines(b.designs[0]))))
    ):
        omitted = [p.term for p in fit.parameter_map.parameters if p.omitted]
        raise DataError(
            f"{among}, {listing(omitted)} is constant or follows from other columns. So no "
            f"{ARMS[arm]} row is like {counted(unknown, 'row')} of the other group. Leave those "
            "out with subset=, or merge sparse levels."
        )
    return fit


@dataclass(frozen=True, kw_only=True)
class PotentialMeans(Equations):
    """The point is the two means. Their scores have the other equations' influence in them."""

    moments: Moments
    inverse: Array  # of minus the derivative of all the equations

    @staticmethod
    def of(sample: Sample, moments: Moments) -> PotentialMeans:
        moments, derivative = with_means(moments, sample)
        if moments.method == "ipw":  # its derivative depends on the means
            moments, derivative = with_means(moments, sample)
        parameters = [Parameter(f"mean({arm})") for arm in (0, 1)]
        problem = Estimand(
            sample=sample,
            parameter_map=ParameterMap(parameters, np.eye(2)),
            predictor=RowPredictor(Bernoulli(moments.link), (), ()),
            nobs=sample.nobs,
        )
        return PotentialMeans(
            problem=problem,
            point=moments.means,
            bread=np.eye(2) / sample.nobs,
            method=moments.method,
            moments=moments,
            inverse=np.linalg.inv(derivative),
        )

    def scores(self) -> Scores:
        return partial(self.moments.influence, loadings=self.inverse[-2:] * self.nobs)

    def refit(self, weights: Array) -> Array | None:
        part, moments = self.sample.parts.whole("Resampling"), self.moments
        drawn = Part(part.rows, replace(part.block, weights=weights)).where(weights != 0)
        rows = self.sample._on(InMemory(drawn), 1.0)
        try:
            refitted, _ = solve(rows, moments.link, moments.method, moments.on_treated)
            return with_means(refitted, rows)[0].means
        except (DataError, SeparationError, ConvergenceError):
            return None

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        sums = self.moments.sums
        return left_out.sums(lambda block: Contribution.dense(*block.sum(sums)))

    def one_steps(self, left_out: LeftOut) -> Iterator[OneStep]:
        """A coefficient that rests on one cluster, such as its dummy, does not move the means."""
        for contribution in self.contributions(left_out):
            yield OneStep(contribution.step(self.inverse).change[-2:], np.zeros((2, 0)))
