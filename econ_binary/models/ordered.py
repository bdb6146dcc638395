"""The ordered logit and probit, with Brant's test of parallel lines."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Unpack

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError, SeparationError, listing
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.least_squares import fitted_index
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.parameters import (
    Parameter,
    ParameterMap,
    design_parameters,
    independent_design,
)
from econ_binary.estimation.problem import Problem, RowProblem, row_problem
from econ_binary.estimation.separation import Separated
from econ_binary.estimation.single_index import index_problem, mean_offset
from econ_binary.formula.parse import Formula
from econ_binary.inference.hypothesis import HypothesisTest, TestSet, wald
from econ_binary.models.base import MERGE_CLASSES, LikelihoodModel, R, Shared
from econ_binary.numerics.families import Bernoulli, Expected, Response
from econ_binary.numerics.kernel import CONSTANT, Curvatures, Derivatives, Kernel, RowSum
from econ_binary.numerics.links import LOGIT, PROBIT, Link, Terms, rough_quantile, row_terms
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.separation import Inequalities
from econ_binary.results.base import FactList
from econ_binary.results.likelihood import LikelihoodResult
from econ_binary.sample import outcome
from econ_binary.sample.reading import Specification
from econ_binary.sample.sample import Sample
from econ_binary.saving import saved_as
from econ_binary.variance.covariance import Covariance
from econ_binary.variance.sandwich import Influence, stack

# --------------------------------------------------------------------------------------------------
# Brant's test of the ordered logit's parallel lines.


def _above(cut: int, block: Block) -> Block:
    return replace(block, y=(block.y > cut).view(np.int8))


def brant_test(equations: Equations, covariance: Covariance) -> TestSet:
    """Fit a logit at each cut of the outcome, and test that their slopes are equal."""
    sample, labels = equations.sample, equations.sample.labels
    if len(labels) < 3:
        raise EconBinaryError(
            "With two classes there is one cutpoint, so there are no parallel lines to test."
        )
    fits = []
    for cut, label in enumerate(labels[:-1]):
        try:
            fits.append(
                maximise(
                    index_problem(
                        sample.with_blocks(functools.partial(_above, cut)), Bernoulli(LOGIT)
                    )
                )
            )
        except Separated as separated:
            raise SeparationError(
                f"Brant's test needs a logit for {sample.outcome.name} above {label}, but "
                f"{listing(separated.variables)} predicts that perfectly in {separated.rows:,} "
                "rows. Merge sparse classes or levels.",
                separated.variables,
                separated.rows,
            ) from None
    kernel = fits[0].problem.kernel
    points = [f.point for f in fits]
    parameter_map = fits[0].parameter_map

    def model_variance(block: Block) -> Array:
        x = kernel.matrices(block)[0]
        above = [LOGIT.cdf(fitted_index(kernel, block, point)) for point in points]
        cuts = range(len(points))
        return np.block(
            [
                [x.cross(x, block.weigh(above[max(a, b)] - above[a] * above[b])) for b in cuts]
                for a in cuts
            ]
        )

    design = covariance.design_of(sample)
    logits = stack(
        *(
            Influence.of(fit, design).reading(functools.partial(_above, cut))
            for cut, fit in enumerate(fits)
        )
    )
    if covariance.classical:
        matrix = logits.bread @ sample.blocks.reduce(model_variance) @ logits.bread
    else:
        matrix = logits.variance(design, covariance.kind)
    joint = replace(covariance, matrix=matrix, unidentified=None)
    against_first = np.column_stack([-np.ones(len(fits) - 1), np.eye(len(fits) - 1)])

    def equal_slopes(rows: list[int], subject: str) -> HypothesisTest:
        jacobian = np.kron(against_first, parameter_map.transform[rows])
        return wald(
            f"{subject} the same at every cutpoint (parallel lines)",
            jacobian @ np.concatenate(points),
            jacobian,
            joint,
            "Brant test",
        )

    tests = {"overall": equal_slopes(parameter_map.shown[1:], "the slopes are")}
    for name in sample.spec.regressors():
        if rows := [
            j for j in parameter_map.shown if name in parameter_map.parameters[j].variables
        ]:
            tests[name if name != "overall" else "`overall`"] = equal_slopes(
                rows, f"the coefficients of {name} are"
            )
    return TestSet(
        "Brant test",
        tests,
        ["A small p-value speaks against the ordered logit. MNLogit does not need parallel lines."],
    )


# --------------------------------------------------------------------------------------------------
# The ordered logit and probit.


FAR = 1e100  # infinite for F, yet safe to square


def interval_terms(link: Link, low: Array, high: Array) -> tuple[Array, Array, Array, Terms]:
    """Return log(F(high) − F(low)), its two derivatives, and minus its three second ones."""
    # Mirror the intervals that lie to the right, so that F(top) − F(bottom) never cancels.
    mirrored = low + high > 0
    top = np.where(mirrored, -low, high)
    bottom = np.where(mirrored, -high, low)
    log_top, top_slope, top_bend = row_terms(link, np.ones(1), top)
    log_bottom, bottom_slope, bottom_bend = row_terms(link, np.ones(1), bottom)
    with np.errstate(over="ignore"):
        odds = 1 / np.expm1(log_top - log_bottom)  # F(bottom) / (F(top) − F(bottom))
    value = log_top + np.log(-np.expm1(log_bottom - log_top))
    d_top, d_bottom = (1 + odds) * top_slope, -odds * bottom_slope
    w_top = (1 + odds) * (top_bend + odds * top_slope**2)
    w_bottom = odds * ((1 + odds) * bottom_slope**2 - bottom_bend)
    w_low, w_high = np.where(mirrored, w_top, w_bottom), np.where(mirrored, w_bottom, w_top)
    d_low, d_high = np.where(mirrored, -d_top, d_bottom), np.where(mirrored, -d_bottom, d_top)
    return value, d_low, d_high, (w_low, w_high, d_top * d_bottom)


@saved_as("ordered", "link", classes="count")
@dataclass(frozen=True)
class Ordered(Response):
    """P(y ≤ j) = F(cut_j − x'β) (McCullagh 1980). The link must be symmetric.

    The indexes are x'β and then each cutpoint.
    """

    link: Link
    count: int

    def _edges(self, indexes: list[Array]) -> Array:
        far = np.full(len(indexes[0]), FAR)
        return np.array([-far, *(cut - indexes[0] for cut in indexes[1:]), far])

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        edges, rows = self._edges(indexes), np.arange(len(y))
        value, d_low, d_high, (w_low, w_high, both) = interval_terms(
            self.link, edges[y, rows], edges[y + 1, rows]
        )
        above = [y == j for j in range(len(indexes))]  # cutpoint j + 1 lies above class j
        cuts = range(1, len(indexes))
        slopes = [-d_high - d_low] + [d_high * above[j - 1] + d_low * above[j] for j in cuts]
        curvatures: Curvatures = {}
        if second:
            curvatures[0, 0] = w_high + w_low + 2 * both
            for j in cuts:
                curvatures[0, j] = -(w_high + both) * above[j - 1] - (w_low + both) * above[j]
                curvatures[j, j] = w_high * above[j - 1] + w_low * above[j]
                if j + 1 in cuts:
                    curvatures[j, j + 1] = both * above[j]
        return value, slopes, curvatures

    def probabilities(self, indexes: list[Array]) -> Array:
        edges = self._edges(indexes)
        from_left = np.diff(self.link.cdf(edges), axis=0)
        from_right = -np.diff(self.link.sf(edges), axis=0)
        return np.where(edges[:-1] + edges[1:] > 0, from_right, from_left)

    def gradient(self, indexes: list[Array]) -> Array:
        density = self.link.pdf(self._edges(indexes))
        count = len(indexes)
        out = np.zeros((count, count, len(indexes[0])))
        out[:, 0] = -np.diff(density, axis=0)
        for j in range(1, count):
            out[j - 1, j], out[j, j] = density[j], -density[j]
        return out

    def inequalities(self, y: Array) -> list[Array]:
        count = self.count
        index = np.arange(count)[:, None]
        below_top, above_bottom = 1.0 * (index == y + 1), -1.0 * (index == y)
        below_top[0], above_bottom[0] = -1.0 * (y < count - 1), y > 0
        return [below_top, above_bottom]


class OrderedResult(LikelihoodResult["OrderedModel"]):
    """The result of ``OrderedLogit`` or ``OrderedProbit``: the slopes, then the cutpoints."""

    _column_per_class = True

    @property
    def _ratio_title(self) -> str | None:
        return "Odds ratios of a higher class" if self.model._link is LOGIT else None

    @property
    def cutpoints(self) -> pd.Series:
        """The cutpoints themselves, named ``low|high``."""
        return self.params.iloc[self._rows_with_role("cut")]

    def brant_test(self) -> TestSet:
        """Return Brant's test of parallel lines, overall and per data column.

        Under robust or clustered standard errors, the separate logits get a joint sandwich
        covariance.
        """
        if self.model._link is not LOGIT:
            raise EconBinaryError("Brant's test is for OrderedLogit.")
        return brant_test(self._equations, self._covariance)

    @property
    def _latent_variance(self) -> float | None:
        return self.model._link.variance

    def _outcome_facts(self) -> FactList:
        return [
            ("Outcome", self._sample.outcome.name),
            ("Order", " < ".join(map(str, self.classes))),
        ]


class OrderedOutcome(LikelihoodModel[R]):
    """An ordered model.

    Parameters
    ----------
    order : list, optional
        The classes from low to high. Numbers and ordered Categoricals need none.
    """

    _remedy = MERGE_CLASSES
    _refused: ClassVar = {"event": "give the classes from low to high with order="}
    _order: Sequence[Any] | None

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        order: Sequence[Any] | None = None,
        **shared: Unpack[Shared],
    ) -> None:
        self._set(_order=order)
        super().__init__(formula, data, **shared)

    def _coding(self, event: Any) -> outcome.Coding:
        return outcome.ordered(self._order)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        # The cutpoints hold a constant, so factors are coded, and collinearity judged, beside one.
        formula = formula.with_intercept()
        return super()._specify(replace(spec, formulas=(formula,)), formula, names)


class OrderedModel(OrderedOutcome[OrderedResult]):
    _result = OrderedResult
    _link: Link

    def _problem(self) -> Problem:
        return ordered_problem(self._sample, self._link)


def ordered_problem(sample: Sample, link: Link) -> RowProblem:
    labels = sample.labels
    basis, omissions = independent_design(sample)
    basis = basis.without_constant()
    family = Ordered(link, len(labels))
    kernel = Kernel(family, (0, *[CONSTANT] * (len(labels) - 1)), (basis,))
    slopes = design_parameters(sample, 0, basis)
    cuts = [  # they take the place of the intercept, and are identified if it is
        Parameter(f"{low}|{high}", role="cut", identified=slopes[0].identified)
        for low, high in itertools.pairwise(labels)
    ]
    weights = np.maximum(sample.class_weights, 1e-3)
    shares = weights.cumsum()[:-1] / weights.sum()
    start = rough_quantile(link, shares) + mean_offset(sample)
    problem = row_problem(
        sample,
        kernel,
        family,
        slopes + cuts,
        np.append(np.zeros(basis.rank), start),
        labels,
        form=(Ordered, link.name),
        omissions=omissions,
        expected=RowSum(replace(kernel, family=Expected(family, family)), sample.blocks),
        separation=(sample.blocks, Inequalities(family.inequalities, kernel.sources)),
    )
    # Centring the working columns shifts the index by a constant, which the cutpoints take.
    parameter_map = problem.parameter_map
    assert parameter_map.null is not None
    transform, null = (
        _constant_in_cutpoints(x, len(cuts)) for x in (parameter_map.transform, parameter_map.null)
    )
    return replace(
        problem, parameter_map=ParameterMap(parameter_map.parameters, transform, null=null)
    )


def _constant_in_cutpoints(rows: Array, cuts: int) -> Array:
    """Move the intercept's row, the first, into those of the cutpoints, the last."""
    moved = rows.copy()
    moved[-cuts:] -= rows[0]
    moved[0] = 0
    return moved


@saved_as("ordered logit")
class OrderedLogit(OrderedModel):
    """The ordered logit, for classes with an order: P(y ≤ j) = Λ(cut_j − x'β).

    There is no intercept. ``params`` has the slopes, and then the cutpoints. One set of slopes
    serves every cut, and ``brant_test()`` tests that.

    Examples
    --------
    >>> list(eb.OrderedLogit("kidslt6 ~ age", mroz).fit().params.index)
    ['age', '0|1', '1|2', '2|3']
    """

    _link = LOGIT


@saved_as("ordered probit")
class OrderedProbit(OrderedModel):
    """The ordered probit, for classes with an order: P(y ≤ j) = Φ(cut_j − x'β).

    There is no intercept. ``params`` has the slopes, and then the cutpoints.

    Examples
    --------
    >>> eb.OrderedProbit("kidslt6 ~ age", mroz).fit().cutpoints.is_monotonic_increasing
    True
    """

    _link = PROBIT
