"""What the models of choice among alternatives share: long data, a row per alternative."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from econ_binary.errors import DataError, EconBinaryError, counted, listing
from econ_binary.estimation.equations import Equations, Maximum
from econ_binary.estimation.maximising import check_parameter_count, maximise
from econ_binary.formula.frames import check_column
from econ_binary.formula.outcome import position_of
from econ_binary.formula.parse import Formula, read_formula
from econ_binary.formula.reading import Specification
from econ_binary.formula.sample import Dropped, Part, Sample
from econ_binary.models.base import LikelihoodModel, Shared
from econ_binary.models.choice.iia import IIA_REMEDY
from econ_binary.models.choice.logit import LogitProblem, LogitRule, logit_problem
from econ_binary.models.choice.predictor import ChoicePredictor
from econ_binary.models.choice.result import ChoiceResult
from econ_binary.numerics.segments import Groups
from econ_binary.sampling.units import Units, require_constant


class ChoiceModel(LikelihoodModel[ChoiceResult]):
    """Reads and checks long data, and sets up the conditional logit on them.

    A subclass supplies ``_problem``. It widens ``_logit()`` with an `Objective` and a `Rule`, and
    has every prediction, effect and test from those.
    """

    _result = ChoiceResult
    _bar_refusal = (
        "A choice model's formula takes no bar. Where R's mlogit has 'y ~ price | income', write "
        "'y ~ price' and case_vars='~ income'. For '| 0', end the formula with - 1. For a third "
        "part, multiply the attribute by the alternative, as in time:C(mode)."
    )
    _given: tuple[str, str, str | None, Any]
    _constants: bool
    _predictor: ChoicePredictor  # of the conditional logit

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        case: str,
        alternative: str,
        case_vars: str | None = None,
        base: Any = None,
        **shared: Unpack[Shared],
    ) -> None:
        self._set(_given=(case, alternative, case_vars, base))
        super().__init__(formula, data, **shared)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        case, alternative, case_vars, _ = self._given
        check_column(case, names, "case=")
        check_column(alternative, names, "alternative=")
        own = (
            Formula(formula.text, None, ())
            if case_vars is None
            else read_formula(case_vars, names, "case_vars=")
        )
        self._set(_constants=() in formula.terms)
        return replace(
            spec,
            formulas=(formula.with_intercept(), own.with_intercept()),
            units=Units.cases(case, alternative),
        )

    def _attach(self, sample: Sample) -> None:
        case, alternative, _, base = self._given
        part, spec = sample.parts.whole(self._name), sample.spec
        labels = list(sample.coder.schema[alternative].levels)
        position = 0 if base is None else position_of(base, labels, alternative, "base")
        cases = Groups.of(part.rows.columns[case])
        varying = frozenset(
            name for name in spec.regressors() if cases.varies(part.rows.columns[name]).any()
        )
        predictor = ChoicePredictor(
            case, alternative, labels, position, self._constants, varying, LogitRule()
        )
        _check_cases(part, predictor)
        for name in [*spec.formulas[1].columns, *filter(None, [spec.weights.column])]:
            require_constant(part.rows.columns, case, part.rows.columns[name], f"`{name}`")
        attributes = part.block.designs[0].toarray()
        for piece in sample.designs[0].pieces[1:]:
            if piece.width and not any(
                cases.varies(attributes[:, piece.start + j]).any() for j in range(piece.width)
            ):
                term = ":".join(piece.codes)
                raise DataError(
                    f"`{term}` never varies within `{case}`, so it cancels from every choice. "
                    f"Give it a slope per alternative with case_vars='~ {term}', or interact it "
                    "with an attribute."
                )
        self._set(_sample=sample, _predictor=predictor)

    def _logit(self) -> LogitProblem:
        part = self._sample.parts.whole(self._name)
        predictor = self._predictor
        times = predictor.alternatives(part.rows.columns).sums(1.0 * part.block.y)
        if predictor.constants and (
            never := [predictor.outcomes[j] for j in np.flatnonzero(times == 0)]
        ):
            raise DataError(
                f"{listing(never)} of `{predictor.alternative}` is never chosen, so its constant "
                "has no finite estimate. Drop its rows, or leave out the constants with `- 1` in "
                "the formula."
            )
        attributes, own = self._sample.designs
        check_parameter_count(
            len(predictor.outcomes) - 1,
            "alternatives",
            own.width - (not predictor.constants),
            attributes.width - 1,
        )
        return logit_problem(self._sample, predictor)

    def _individual_params(self, maximum: Maximum[Any]) -> pd.DataFrame:
        raise EconBinaryError(
            f"In a {self._name} every chooser has the same coefficients, those in `params`. A "
            "MixedLogit lets them differ."
        )

    def _with_and_without(
        self, equations: Equations, dropped: list[int]
    ) -> tuple[Equations, Equations]:
        """Return the fits with and without some alternatives, on a base that both have."""
        sample, predictor = self._sample, self._predictor
        part = sample.parts.whole(self._name)
        cases = Groups.of(part.rows.columns[predictor.case])
        gone = np.isin(predictor.alternatives(part.rows.columns).codes, dropped)
        gone |= cases.sums(1.0 * gone * part.block.y)[cases.codes] > 0
        with self._naming_separation(IIA_REMEDY):
            if predictor.base in dropped:
                predictor = replace(
                    predictor, base=min(set(range(len(predictor.outcomes))) - set(dropped))
                )
                equations = maximise(logit_problem(sample, predictor))
            return equations, maximise(
                logit_problem(sample.without(lambda _: gone, Dropped.CLASS_LEFT_OUT), predictor)
            )


def _check_cases(part: Part, predictor: ChoicePredictor) -> None:
    cases = Groups.of(part.rows.columns[predictor.case])
    codes, ids = cases.codes, cases.labels
    alternatives = predictor.alternatives(part.rows.columns)
    chosen = np.bincount(codes, part.block.y)
    cells = pd.Series(codes * alternatives.count + alternatives.codes)
    per_alternative = np.bincount(alternatives.codes, part.block.y)
    if (chosen != 1).any() and (per_alternative == 1).all():
        raise DataError(
            f"Each `{predictor.alternative}` has one chosen row, and each `{predictor.case}` does "
            "not, so the two seem to be swapped. case= names the chooser, and alternative= what "
            "is chosen."
        )
    for faulty, fault in (
        (np.flatnonzero(chosen == 0), "is no chosen row"),
        (np.flatnonzero(chosen > 1), "are several chosen rows"),
        (
            np.unique(codes[cells.duplicated()]),
            f"is the same `{predictor.alternative}` in several rows",
        ),
    ):
        if len(faulty):
            raise DataError(
                f"There {fault} in {counted(len(faulty), 'case')}: `{predictor.case}` = "
                f"{listing(np.asarray(ids)[faulty], '')}. Each case needs a row per alternative, "
                "exactly one of them chosen."
            )
