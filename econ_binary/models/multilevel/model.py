"""Models with lme4's random terms in their formulas."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

from econ_binary.errors import DataError, FormulaError, check_count, listing
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.maximising import OptimizerOptions, maximise
from econ_binary.estimation.problem import Estimand, Problem, RowProblem
from econ_binary.estimation.single_index import index_problem
from econ_binary.formula.parse import Formula, WrittenTerm, read_formula, split_random_terms
from econ_binary.hints import with_options_of
from econ_binary.models.base import LikelihoodModel, Model, R, Trained
from econ_binary.models.binary import CLogLog, Logit, Probit
from econ_binary.models.multilevel.fitting import (
    MOST_POINTS,
    MultilevelProblem,
    multilevel_maximum,
    multilevel_problem,
)
from econ_binary.models.multilevel.result import MultilevelResult, OrderedMultilevelResult
from econ_binary.models.multilevel.terms import RandomTerm, Structure
from econ_binary.models.ordered import (
    OrderedLogit,
    OrderedOutcome,
    OrderedProbit,
    ordered_problem,
)
from econ_binary.models.panel.grouped import nothing_to_compare, require_one_weight
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.links import CLOGLOG, LOGIT, PROBIT, Link
from econ_binary.numerics.partitions import InMemory
from econ_binary.sample.reading import Specification
from econ_binary.sample.sample import Part, Sample
from econ_binary.sample.weights import RepeatedRows, Units
from econ_binary.saving import saved_as


class MultilevelModel(LikelihoodModel[R]):
    """A binary model with normal random effects."""

    _link: ClassVar[Link]
    _terms: list[RandomTerm]
    _structure: Structure
    _points: int | None = None  # of the fit in hand
    _deviation: ClassVar[str | None] = None  # the name of a lone standard deviation
    _biased_by_short_groups = False

    def _attach(self, sample: Sample) -> None:
        part = sample.parts.whole(self._name)
        structure = Structure.of(sample, self._terms)
        for number in range(len(self._terms)):
            self._require_variation(sample, structure, number)
        top = None if structure.top is None else self._terms[structure.top].group
        crossed = (
            ()
            if top
            else tuple(dict.fromkeys(self._terms[i].group for i in structure.from_coarsest))
        )
        weights = sample.spec.weights
        if weights.column is not None and not weights.within_groups:
            if structure.top is None:
                raise DataError(
                    "Survey weights belong to independent groups, and crossed groups are not. Use "
                    "a model without random effects."
                )
            require_one_weight(sample, structure.groups[structure.top], str(top))
        if structure.top is not None and top not in part.rows.columns:  # as for a:b
            columns = part.rows.columns | {str(top): structure.groups[structure.top].codes}
            sample = replace(
                sample, parts=InMemory(Part(replace(part.rows, columns=columns), part.block))
            )
        spec = replace(
            sample.spec, units=replace(sample.spec.units, independent=top, crossed=crossed)
        )
        self._set(
            _sample=replace(sample, coder=replace(sample.coder, spec=spec)), _structure=structure
        )

    def _require_variation(self, sample: Sample, structure: Structure, number: int) -> None:
        block = sample.blocks.whole(self._name)
        term, groups, y = self._terms[number], structure.groups[number], block.y
        if groups.count < 2:
            raise DataError(
                f"`{term.group}` has a single group, so the spread between groups cannot be "
                "estimated. Check the groups, or fit a model without random effects."
            )
        if not groups.varies(y).any() and not (y % 1).any():
            remedy = "Check the groups, or fit a model without their random effects."
            raise nothing_to_compare(sample, groups, term.group, self._name, remedy)
        names = structure.names[number]
        if term.correlated and len(names) > 1:
            columns = zip(names, term.z(block).T, strict=True)
            if fixed := [n for n, z in columns if n != "Intercept" and not groups.varies(z).any()]:
                raise DataError(
                    f"{listing(fixed)} does not vary within any `{term.group}`, so a group has no "
                    "slope in it. Keep it out of the random term."
                )

    def _fixed_part(self) -> tuple[Maximum[RowProblem], Estimand]:
        """Fit the model without random effects. Whatever separates it does so with them too."""
        problem = index_problem(self._sample, Bernoulli(self._link))
        return maximise(problem), problem

    def _problem(self) -> MultilevelProblem:
        return multilevel_problem(*self._fixed_part(), self._structure, self._link, self._deviation)

    @with_options_of(LikelihoodModel.fit)
    def fit(self, *, points: int | None = None, **options: Any) -> R:
        """Maximise the likelihood, with the random effects integrated out.

        Parameters
        ----------
        points : int, optional
            The nodes of the adaptive Gauss–Hermite quadrature, for each random effect. 1 is
            Laplace's approximation, which crossed groups always get. By default nodes are added
            until more would not move the estimates.
        """
        if points is not None:
            check_count("points", points, most=MOST_POINTS)
        return LikelihoodModel.fit(self._replace(_points=points), **options)

    def _estimate(self, options: OptimizerOptions, on_separation: str) -> Maximum[Problem]:
        return multilevel_maximum(self._problem(), options, self._points)

    def _trained(self, **options: Any) -> Trained:
        if not self._structure.is_nested:  # scores out of sample are valid with Laplace's bias
            options.setdefault("points", 1)
        return self.fit(**options), True


class FormulaWithBars(MultilevelModel[R]):
    """What `Logit` and its like give for a formula with random terms."""

    _written: list[WrittenTerm]
    _plain: ClassVar[type[Model]]

    def __init_subclass__(cls, plain: type[Model] | None = None) -> None:
        super().__init_subclass__()
        if plain is not None:
            cls._plain, plain._multilevel = plain, cls

    @property
    def _name(self) -> str:
        return f"{self._plain.__name__} (multilevel)"

    def _fixed_text(self, formula: Any, names: list[Any]) -> Any:
        fixed, written = split_random_terms(formula, names)
        self._set(_written=written, formula=" ".join(formula.split()))
        return fixed

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        formulas, terms = [replace(formula, text=self.formula)], []
        for written in self._written:
            own = read_formula(f"~ {written.effects}", names, "A random term")
            if not own.terms:
                raise FormulaError(f"The term ({written.effects} | {written.group}) has no effect.")
            design = None if own.terms == ((),) else len(formulas)
            formulas += [] if design is None else [replace(own, text=self.formula)]
            terms.append(RandomTerm(written.group, written.columns, design, written.correlated))
        self._set(_terms=terms)
        ids = tuple(dict.fromkeys(name for term in terms for name in term.columns))
        weights = spec.weights
        if weights.repeats_units:
            weights = RepeatedRows(weights.column)
        return replace(spec, formulas=tuple(formulas), units=Units(groups=ids), weights=weights)


class MultilevelBinary(FormulaWithBars[MultilevelResult]):
    _result = MultilevelResult
    _takes_trials = True


@saved_as("multilevel logit", terms="_terms")
class MultilevelLogit(MultilevelBinary, plain=Logit):
    _link = LOGIT


@saved_as("multilevel probit", terms="_terms")
class MultilevelProbit(MultilevelBinary, plain=Probit):
    _link = PROBIT


@saved_as("multilevel cloglog", terms="_terms")
class MultilevelCLogLog(MultilevelBinary, plain=CLogLog):
    _link = CLOGLOG


class MultilevelOrdered(
    OrderedOutcome[OrderedMultilevelResult], FormulaWithBars[OrderedMultilevelResult]
):
    _result = OrderedMultilevelResult

    def _fixed_part(self) -> tuple[Maximum[RowProblem], Estimand]:
        problem = ordered_problem(self._sample, self._link)
        return maximise(problem), problem


@saved_as("multilevel ordered logit", terms="_terms")
class MultilevelOrderedLogit(MultilevelOrdered, plain=OrderedLogit):
    _link = LOGIT


@saved_as("multilevel ordered probit", terms="_terms")
class MultilevelOrderedProbit(MultilevelOrdered, plain=OrderedProbit):
    _link = PROBIT
