"""The bivariate probit, seemingly unrelated or recursive."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Unpack

import numpy as np

from econ_binary.errors import EconBinaryError, FormulaError
from econ_binary.estimation.least_squares import row_sum
from econ_binary.estimation.maximising import Search, maximise
from econ_binary.estimation.parameters import Parameter
from econ_binary.estimation.problem import Problem, row_problem
from econ_binary.estimation.single_index import index_problem, with_blocks
from econ_binary.formula import outcome
from econ_binary.formula.parse import Formula, read_formula
from econ_binary.formula.reading import Specification
from econ_binary.formula.sample import Sample
from econ_binary.models.base import LikelihoodModel, Shared
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import CONSTANT, Kernel
from econ_binary.numerics.links import PROBIT
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.probits import Bivariate
from econ_binary.results.probits import BiProbitResult


class BiProbit(LikelihoodModel[BiProbitResult]):
    """Two probits whose errors have correlation ρ: P(y1 = 1, y2 = 1) = Φ₂(x1'β1, x2'β2, ρ).

    One outcome may be a regressor in the other's formula: that is the recursive form. Weights are
    as in every `Model`; ``event`` is one value for both outcomes, or a pair.

    Examples
    --------
    >>> fit = eb.BiProbit("inlf ~ educ + age", "city ~ educ", mroz).fit()
    >>> list(fit.predict(kind="marginal").columns)
    ['inlf', 'city']
    """

    _result = BiProbitResult
    _refused: ClassVar = {"offset": "there are two indexes that it could belong to"}
    _remedy = "Leave it out, or merge its sparse levels."
    _second: str
    _events: tuple[Any, Any]
    _treatment: tuple[int, str, tuple[Any, ...]] | None  # its equation, its column and its values

    def __init__(self, formula1: str, formula2: str, data: Any, **shared: Unpack[Shared]) -> None:
        event = shared.get("event")
        events = tuple(event) if isinstance(event, list | tuple) else (event, event)
        if len(events) != 2:
            raise EconBinaryError("event= takes one value for both outcomes, or a pair.")
        self._set(_second=formula2, _events=events)
        super().__init__(formula1, data, **shared)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        return replace(
            spec,
            formulas=(formula, read_formula(self._second, names)),
            codings=tuple(map(outcome.binary, self._events)),
        )

    def _attach(self, sample: Sample) -> None:
        outcomes, formulas = sample.coder.outcomes, sample.spec.formulas
        feeds = [
            i for i in (0, 1) if set(outcomes[i].expression.columns) & set(formulas[1 - i].columns)
        ]
        if outcomes[0].name == outcomes[1].name:
            raise FormulaError(
                f"Both formulas explain `{outcomes[0].name}`. BiProbit needs two different "
                "outcomes."
            )
        if len(feeds) == 2:
            raise FormulaError(
                "Each outcome is a regressor of the other, and such a model has no coherent "
                "probabilities. Keep one direction."
            )
        if feeds and outcomes[feeds[0]].expression.source is not None:
            raise FormulaError(
                f"Make `{outcomes[feeds[0]].name}` a column of the data, and use that column in "
                "both formulas."
            )
        treatment = next(((i, outcomes[i].name, tuple(outcomes[i].labels)) for i in feeds), None)
        self._set(_sample=sample, _treatment=treatment)

    def _equation(self, i: int) -> Sample:
        sample = with_blocks(
            self._sample,
            lambda block: Block((block.designs[i],), block.y // (2 - i) % 2, block.weights),
        )
        return replace(
            sample,
            coder=replace(
                sample.coder, designs=(sample.designs[i],), outcomes=(sample.coder.outcomes[i],)
            ),
        )

    def _problem(self) -> Problem:
        fits = [
            maximise(index_problem(self._equation(i), Bernoulli(PROBIT)), Search()) for i in (0, 1)
        ]
        family = Bivariate()
        kernel = Kernel(
            family, (0, 1, CONSTANT), tuple(row_sum(fit.problem).kernel.bases[0] for fit in fits)
        )
        parameters = [
            replace(p, equation=fit.sample.outcome.name)
            for fit in fits
            for p in fit.layout.parameters
        ]
        return row_problem(
            self._sample,
            kernel,
            family,
            [*parameters, Parameter("rho", "aux", role="aux", scale="atanh")],
            np.concatenate([fits[0].point, fits[1].point, [0.0]]),
            [fit.sample.outcome.name for fit in fits],
            omissions=list(dict.fromkeys(note for fit in fits for note in fit.problem.omissions)),
        )
