"""The result of a model of choice among alternatives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics.classification import Judged, check_threshold
from econ_binary.effects.requests import Where
from econ_binary.errors import DataError, listing, suggestion
from econ_binary.formula.sample import Part
from econ_binary.inference.estimates import Estimates, numbers_behind, origin_of
from econ_binary.models.choice.elasticities import Elasticities
from econ_binary.models.choice.iia import base_statistic, iia_test
from econ_binary.models.choice.predictor import ChoicePredictor
from econ_binary.numerics.segments import Segments
from econ_binary.results.base import FactList
from econ_binary.results.likelihood import LikelihoodResult
from econ_binary.results.scoring import Scorer, StateScorer

if TYPE_CHECKING:
    from econ_binary.models.choice.base import ChoiceModel  # noqa: F401


@dataclass(frozen=True)
class CaseScorer(StateScorer):
    """Judges long data by case, with the alternatives as the classes."""

    predictor: ChoicePredictor

    def judge(self, part: Part) -> Judged:
        cases = Segments.of(part.rows.columns[self.predictor.case])
        alternatives = self.predictor.alternatives(part.rows.columns)
        if (cases.sums(part.block.y) != 1).any():
            raise DataError(f"Each `{self.predictor.case}` must have exactly one chosen row.")
        probabilities = np.zeros((cases.count, alternatives.count))
        rows = np.zeros(cases.count, dtype=int)
        probabilities[cases.codes, alternatives.codes] = self.probabilities(part)[:, 1]
        rows[cases.codes] = np.arange(len(part.block))
        probabilities[np.isnan(probabilities).any(axis=1)] = np.nan
        return Judged(
            cases.sums(part.block.y * alternatives.codes).astype(int),
            probabilities,
            part.block.row_weights[rows],
            probabilities,
            rows,
        )


class ChoiceResult(LikelihoodResult["ChoiceModel"]):
    """The result of ``ConditionalLogit``.

    An attribute's effect has a row for each ``alternative`` in which it changes and each
    ``outcome`` whose probability responds.
    """

    iia_test = iia_test

    @property
    def _ratio_title(self) -> str:
        return "Odds ratios"

    def _statistics(self) -> dict[str, Any]:
        return super()._statistics() | base_statistic(self._equations.parameter_map, self.base)

    @property
    def _predictor(self) -> ChoicePredictor:
        return cast(ChoicePredictor, self._state.predictor)

    def _make_scorer(self) -> Scorer:
        return CaseScorer(self._state, self._predictor)

    @property
    def classes(self) -> list[Any]:
        """The alternatives."""
        return list(self._predictor.outcomes)

    @property
    def base(self) -> Any:
        """The alternative against which the others are measured."""
        return self.classes[self._predictor.base]

    @property
    def _is_binary(self) -> bool:
        return False

    @property
    def _subject(self) -> str:
        return f"P({self._predictor.alternative})"

    def predict(self, data: Any = None) -> Any:
        """Return each row's probability of being chosen within its case."""
        probabilities = self._scorer.probabilities
        return self._per_row(data, lambda part: probabilities(part)[:, 1], name="probability")

    def classify(self, data: Any = None, threshold: float = 0.5) -> Any:
        """Mark the most probable row of each case as chosen, in the outcome's own labels."""
        check_threshold(threshold, 3)
        part = self._sample.new_parts(data).whole("classify()")
        shares = pd.Series(self._scorer.probabilities(part)[:, 1])
        ranks = shares.groupby(Segments.of(part.rows.columns[self._predictor.case]).codes).rank(
            method="first", ascending=False
        )
        codes: Array = np.nan_to_num(
            part.rows.spread(np.where(ranks.isna(), -1, ranks == 1)), nan=-1
        ).astype(int)
        return (
            pd.Series(self._sample.labels, name=self._sample.outcome.name)
            .reindex(codes)
            .set_axis(part.rows.frame.index)
        )

    def _designs(self, part: Part) -> Iterator[tuple[Array, list[str]]]:
        x = self._predictor.sets(part.block, part.rows.columns).x
        yield x[:, self._equations.parameter_map.shown], self._equations.parameter_map.labels

    def elasticities(self, *variables: str, atmeans: bool = False) -> Estimates:
        """Return own and cross elasticities, by default of every attribute."""
        numeric = [
            name
            for name, v in self._equations.regressors.variables.items()
            if name in self._predictor.varying and v.levels is None and not v.dummy
        ]
        found = self.margins(*(variables or numeric), atmeans=atmeans, kind="eyex")
        return Elasticities(numbers_behind(found), self, origin_of(found))

    def willingness_to_pay(self, cost: str) -> Estimates:
        """Return −b / b_cost for each other attribute: what a unit is worth, in units of cost."""
        parameters = self._equations.parameter_map.estimated
        generic = [p for p in parameters if p.equation is None]
        if not (own := [p for p in parameters if cost in p.variables]):
            raise DataError(
                f"`{cost}` is not an attribute in the model. "
                f"{suggestion(cost, self._predictor.varying)}"
            )
        if len(own) > 1 or own[0].term not in (cost, f"Q({cost!r})"):
            raise DataError(
                f"`{cost}` enters as {listing(p.label for p in own)}, so a unit of it has no "
                "single utility. Use delta_method()."
            )
        others = [p.label for p in generic if p is not own[0]] or [
            p.label for p in parameters if p is not own[0]
        ]
        if not others:
            raise DataError(f"The model has nothing but `{cost}` to value.")
        ratios = self._state.parameters.delta_method(lambda b: -b[others] / b[own[0].label])
        return self._own(replace(ratios, title=f"Willingness to pay, in units of {cost}"))

    def _curve(self, variable: str, values: Sequence[Any], by: Any) -> pd.DataFrame:
        """Draw each alternative's probability along its own attribute."""
        curves = []
        for only in self._predictor.targets(variable):
            curve = Estimates(
                self._effects().predictions(Where({variable: values}, by), only)
            ).tidy()
            curves.append(curve if only is None else curve[curve["outcome"] == only])
        return pd.concat(curves)

    def _outcome_facts(self) -> FactList:
        predictor = self._predictor
        choice = (
            f"{predictor.alternative} ({len(self.classes)} alternatives, base "
            f"{self.classes[predictor.base]})"
        )
        return [
            ("Choice of", choice),
            ("Chosen", f"{self._sample.outcome.name} = {self._sample.labels[1]}"),
            ("Cases", f"{self.nobs:,}"),
        ]
