"""The ordered logit and probit."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Unpack

import numpy as np

from econ_binary.estimation.parameters import (
    Layout,
    Parameter,
    design_parameters,
    independent_design,
)
from econ_binary.estimation.problem import Problem, row_problem
from econ_binary.estimation.single_index import mean_offset
from econ_binary.formula import outcome
from econ_binary.formula.parse import Formula
from econ_binary.formula.reading import Specification
from econ_binary.models.base import LikelihoodModel, Shared
from econ_binary.numerics.families import Expected, Ordered
from econ_binary.numerics.kernel import CONSTANT, Kernel, RowSum
from econ_binary.numerics.links import LOGIT, PROBIT, Link
from econ_binary.numerics.separation import Inequalities
from econ_binary.results.multiclass import OrderedResult


class _Ordered(LikelihoodModel[OrderedResult]):
    _result = OrderedResult
    _refused: ClassVar = {"event": "give the classes from low to high with order="}
    _link: Link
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
        return replace(spec, formulas=(formula.with_intercept(),))

    def _problem(self) -> Problem:
        sample, labels = self._sample, self._sample.labels
        basis, omissions = independent_design(sample)
        basis = basis.without_constant()
        family = Ordered(self._link, len(labels))
        kernel = Kernel(family, (0, *[CONSTANT] * (len(labels) - 1)), (basis,))
        cuts = [
            Parameter(f"{low}|{high}", role="other") for low, high in itertools.pairwise(labels)
        ]
        weights = np.maximum(sample.class_weights, 1e-3)
        shares = weights.cumsum()[:-1] / weights.sum()
        start = np.array([self._link._quantile(share) for share in shares]) + mean_offset(sample)
        problem = row_problem(
            sample,
            kernel,
            family,
            design_parameters(sample, 0, basis) + cuts,
            np.append(np.zeros(basis.rank), start),
            labels,
            omissions=omissions,
            expected=RowSum(replace(kernel, family=Expected(family, family)), sample.blocks),
            separation=(sample.blocks, Inequalities(family.inequalities, kernel.sources)),
        )
        # Centring the working columns shifts the index by a constant, which the cutpoints take.
        transform = problem.layout.transform.copy()
        transform[-len(cuts) :] -= transform[0]
        transform[0] = 0
        return replace(problem, layout=Layout(problem.layout.parameters, transform))


class OrderedLogit(_Ordered):
    """P(y ≤ j) = Λ(cut_j − x'β), with weights and an offset as in every `Model`.

    Parameters
    ----------
    order : list, optional
        The classes from low to high. Numbers and ordered Categoricals need none.

    Examples
    --------
    >>> list(eb.OrderedLogit("kidslt6 ~ age", mroz).fit().params.index)
    ['age', '0|1', '1|2', '2|3']
    """

    _link = LOGIT


class OrderedProbit(_Ordered):
    """P(y ≤ j) = Φ(cut_j − x'β), with the options of `OrderedLogit`.

    Examples
    --------
    >>> eb.OrderedProbit("kidslt6 ~ age", mroz).fit().cutpoints.is_monotonic_increasing
    True
    """

    _link = PROBIT
