"""Chamberlain's conditional logit: a fixed effect for each group, conditioned away."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, counted, listing
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.maximising import OptimizerOptions
from econ_binary.estimation.parameters import ParameterMap, design_parameters, omission_notes
from econ_binary.estimation.problem import Problem
from econ_binary.estimation.separation import Separated
from econ_binary.formula.parse import Formula
from econ_binary.formula.reading import Specification
from econ_binary.formula.rounding import rounding_errors
from econ_binary.formula.sample import Dropped, Sample
from econ_binary.models.base import Trained
from econ_binary.models.panel import grouped
from econ_binary.models.panel.batches import Batch
from econ_binary.models.panel.chamberlain import Chamberlain
from econ_binary.models.panel.dynamics import refuse_lagged_outcome
from econ_binary.models.panel.grouped import GroupedModel, GroupSizes, GroupSum
from econ_binary.models.panel.orderings import Orderings
from econ_binary.notes import NoteKind
from econ_binary.numerics.basis import Basis, find_basis
from econ_binary.numerics.families import Response
from econ_binary.numerics.matrix import Matrix
from econ_binary.numerics.partitions import InMemory
from econ_binary.numerics.prediction import RowPredictor
from econ_binary.numerics.segments import Groups
from econ_binary.results.base import FactList
from econ_binary.results.likelihood import LikelihoodResult
from econ_binary.saving import saved_as, stored

CONSTANT_IN_GROUPS = NoteKind(
    "constant within groups",
    "{columns:names} {columns:is|are} omitted: {columns:it is|they are} constant within each "
    "`{group}`, like the group's own intercept.",
    "An interaction with a column that varies can be estimated.",
    in_table=False,
)


@dataclass(frozen=True)
class GivenCounts(GroupSum[Chamberlain]):
    def terms(self, batch: Batch, point: Array) -> Chamberlain:
        return Chamberlain(batch.y, batch.indexes(point), batch.real)


@saved_as("unknown intercepts", "group")
@dataclass(frozen=True)
class UnknownIntercepts(Response):
    """There is an index x'β, but no probability without the group's own intercept."""

    group: str

    def refuse(self) -> NoReturn:
        raise EconBinaryError(
            f"A conditional logit does not estimate the intercept of each `{self.group}`, so "
            "probabilities and effects on them are not identified. Use odds_ratios(), or fit "
            f"Logit('y ~ x | {self.group}', data), which estimates the intercepts."
        )

    def probabilities(self, indexes: list[Array]) -> Array:
        self.refuse()

    def gradient(self, indexes: list[Array]) -> Array:
        self.refuse()


class ChamberlainResult(LikelihoodResult["ChamberlainLogit"]):
    """The result of ``ConditionalLogit(group=)``. It has odds ratios, and no probabilities.

    ``nobs`` counts the rows of the groups that have both outcomes.
    """

    hosmer_lemeshow = grouped.hosmer_lemeshow

    @property
    def _ratio_title(self) -> str:
        return "Odds ratios"

    @stored("groups")
    def _groups(self) -> GroupSizes:
        used = GroupSizes.of(self._sample)
        return replace(used, dropped=GroupSizes.of(self.model._sample).count - used.count)

    @stored("accuracy")
    def _accuracy(self) -> float:
        return np.nan

    def _effects(self, data: Any = None) -> NoReturn:
        UnknownIntercepts(self._groups.column).refuse()

    def _measures(self) -> dict[str, float]:
        return self._likelihood_measures()

    def _statistics(self) -> dict[str, Any]:
        own = {"groups": self._groups.count, "absorbed": (self._groups.column,)}
        return super()._statistics() | own

    def _sample_facts(self) -> FactList:
        return super()._sample_facts() + self._groups.facts()


@saved_as("fixed-effects logit")
class ChamberlainLogit(GroupedModel[ChamberlainResult]):
    """What ``ConditionalLogit(formula, data, group=)`` builds."""

    _result = ChamberlainResult

    @property
    def _name(self) -> str:
        return "ConditionalLogit"

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        # The groups' intercepts hold the constant, so factors are coded as they are beside one.
        return replace(super()._specify(spec, formula, names), formulas=(formula.with_intercept(),))

    def _attach(self, sample: Sample) -> None:
        super()._attach(sample)
        refuse_lagged_outcome(sample, [self._group], "The conditional logit")

    def _informative(self) -> Sample:
        """Return the sample without the groups whose count of events settles every outcome."""
        part = self._sample.parts.whole(self._name)
        panel = Groups.of(part.rows.columns[self._group])
        constant = ~panel.varies(part.block.y)
        if not constant.any():
            return self._sample
        return self._sample.without(lambda _: constant[panel.codes], Dropped.CONSTANT_OUTCOME)

    def _problem(self) -> Problem:
        sample = self._informative()
        part, design = sample.parts.whole(self._name), sample.designs[0]
        panel = Groups.of(part.rows.columns[self._group])
        centred = panel.demeaned(part.block.designs[0].toarray())
        varies = np.asarray(centred.any(axis=0))
        if not varies.any():
            raise DataError(
                f"No regressor varies within `{self._group}` where the outcome does, so all of "
                "them cancel from the conditional likelihood. Use RandomEffectsLogit."
            )
        block = replace(part.block, designs=(Matrix.of(centred[:, varies]),))
        inner = find_basis(InMemory(block), rounding=partial(rounding_errors, sample, 0, varies))
        block = replace(block, designs=(inner.apply(block.designs[0]),))
        basis = _among_all_columns(inner, varies)
        parameters = design_parameters(sample, 0, basis)
        parameters[0] = replace(parameters[0], omitted=False)  # the intercept was never asked for
        omissions = omission_notes(inner, np.array(design.names)[varies].tolist())
        if constant := [design.names[j] for j in np.flatnonzero(~varies)[1:]]:
            omissions.insert(0, CONSTANT_IN_GROUPS(columns=constant, group=self._group))
        objective = GivenCounts(*GroupSum.laid_out(panel, block), inner.gram)
        return Problem(
            sample=sample,
            parameter_map=ParameterMap(parameters, basis.transform, null=basis.null),
            predictor=RowPredictor(UnknownIntercepts(self._group), (0,), (basis,)),
            nobs=sample.nobs,
            bases=(basis,),
            omissions=omissions,
            objective=objective,
            start=np.zeros(basis.rank),
            form=(GivenCounts, self._group),
            separation=(sample.blocks, Orderings.within(panel)),
            expected=objective,
        )

    def _estimate(self, options: OptimizerOptions, on_separation: str) -> Maximum[Problem]:
        try:
            return super()._estimate(options, on_separation)
        except Separated as found:
            verb = "together order" if len(found.variables) > 1 else "orders"
            found.finding = (
                f"{listing(found.variables)} {verb} `{self._sample.outcome.name}` perfectly within "
                f"`{self._group}`, which settles {counted(found.rows, 'row')}"
            )
            raise

    def _trained_on_each(
        self, frames: Iterable[pd.DataFrame], options: Mapping[str, Any]
    ) -> Iterator[Trained | EconBinaryError]:
        raise EconBinaryError(
            "Cross-validation scores probabilities, and ConditionalLogit(group=) has none, since "
            "it does not estimate the groups' intercepts. Use RandomEffectsLogit(mundlak=True)."
        )


def _among_all_columns(inner: Basis, varies: Array) -> Basis:
    """Restate a basis of the marked columns for the whole design, which omits the others."""
    identity = np.eye(len(varies))
    placed = identity[:, varies]
    null = np.hstack([identity[:, ~varies], placed @ inner.null])
    kept = np.flatnonzero(varies)[inner.kept]
    return Basis(placed @ inner.transform, inner.gram, null, kept, keeps_codes=False)
