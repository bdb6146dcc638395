"""The multinomial logit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Unpack

import numpy as np

from econ_binary.estimation.maximising import Search, check_parameter_count, maximise
from econ_binary.estimation.parameters import design_parameters, independent_design, working_point
from econ_binary.estimation.problem import Fit, Problem, row_problem
from econ_binary.estimation.single_index import with_blocks
from econ_binary.formula import outcome
from econ_binary.formula.sample import Sample
from econ_binary.models.base import LikelihoodModel, Shared
from econ_binary.numerics.families import Multinomial
from econ_binary.numerics.kernel import Kernel, RowSum
from econ_binary.numerics.separation import Inequalities
from econ_binary.results.multiclass import MultinomialResult

IIA_REMEDY = "That is without the dropped alternative, so this test of IIA cannot be made."


class MNLogit(LikelihoodModel[MultinomialResult]):
    """The multinomial logit, P(y = j) = exp(x'β_j) / Σ exp(x'β_k), with the weights of `Model`.

    Parameters
    ----------
    base : optional
        The class whose coefficients are zero; by default the first.

    Examples
    --------
    >>> fit = eb.MNLogit("kidslt6 ~ age", mroz.query("kidslt6 < 3"), base=1).fit()
    >>> list(fit.params.index)
    ['[0]Intercept', '[0]age', '[2]Intercept', '[2]age']
    """

    _result = MultinomialResult
    _refused: ClassVar = {
        "event": "choose the reference class with base=",
        "offset": "each class has an index of its own",
    }
    _base: int

    def __init__(
        self, formula: str, data: Any, *, base: Any = None, **shared: Unpack[Shared]
    ) -> None:
        super().__init__(formula, data, **shared)
        found = self._sample.outcome
        self._set(
            _base=0 if base is None else outcome.position_of(base, found.labels, found.name, "base")
        )

    def _coding(self, event: Any) -> outcome.Coding:
        return outcome.classes()

    def _problem(self) -> Problem:
        return _multinomial(self._sample, self._base)

    def _with_and_without(self, fit: Fit, dropped: list[int]) -> tuple[Fit, Fit]:
        """Return the fits with and without some classes, on a base that both have."""
        sample = self._sample
        kept = [j for j in range(len(sample.labels)) if j not in dropped]
        base = self._base if self._base in kept else kept[0]
        rest = sample.without(lambda block: np.isin(block.y, dropped), "class left out")
        rest = with_blocks(rest, lambda block: replace(block, y=np.searchsorted(kept, block.y)))
        fewer = replace(sample.outcome, labels=[sample.labels[j] for j in kept])
        rest = replace(rest, coder=replace(rest.coder, outcomes=(fewer,)))
        with self._naming_separation(IIA_REMEDY):
            full = fit if base == self._base else maximise(_multinomial(sample, base), Search())
            return full, maximise(_multinomial(rest, kept.index(base)), Search())


def _multinomial(sample: Sample, base: int) -> Problem:
    check_parameter_count(len(sample.labels) - 1, "classes", sample.designs[0].width)
    basis, omissions = independent_design(sample)
    family = Multinomial(len(sample.labels), base)
    kernel = Kernel(family, (0,) * len(family.others), (basis,))
    columns = design_parameters(sample, 0, basis)
    constant = working_point(basis, np.array([column.constant for column in columns]))
    logs = np.log(np.maximum(sample.class_weights, 1e-3))  # a training split may lack a class
    return row_problem(
        sample,
        kernel,
        family,
        [replace(column, equation=sample.labels[j]) for j in family.others for column in columns],
        np.kron(logs[family.others] - logs[base], constant),
        sample.labels,
        omissions=omissions,
        expected=RowSum(kernel, sample.blocks),
        separation=(sample.blocks, Inequalities(family.inequalities, kernel.sources)),
    )
