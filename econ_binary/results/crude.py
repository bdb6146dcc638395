"""Crude estimates: each variable of a model fitted alone, for the first column of a Table 2."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from econ_binary.common import as_list
from econ_binary.effects.steps import steps_by_variable
from econ_binary.errors import EconBinaryError, silenced
from econ_binary.formula.parse import Product
from econ_binary.inference.estimates import OF_THE_ROWS, Estimates
from econ_binary.inference.joining import side_by_side
from econ_binary.notes import Note, NoteKind
from econ_binary.results.several import OfSeveralFits
from econ_binary.sample.variables import find_variable

if TYPE_CHECKING:
    from econ_binary.results.inference import InferenceResult

FITTED_ALONE = NoteKind("crude", "Each variable is fitted alone, on the same rows.")

WITH_OFFSET = NoteKind("crude with an offset", "Each crude fit keeps the offset `{column}`.")
NO_CRUDE = NoteKind(
    "no crude estimate", "There is no crude estimate of an interaction: {terms:names}."
)


class Crude(OfSeveralFits):
    """The coefficients of one fit for each variable, as ``crude()`` returns them.

    A table takes it like a fit. The covariance between two variables is not known.
    """

    _shared_notes: list[Note]

    @staticmethod
    def of(result: InferenceResult[Any]) -> Crude:
        _require_one_equation(result)
        groups, interactions = _terms_by_variable(result)
        if not groups:
            raise EconBinaryError("crude() needs a variable that is not only in an interaction.")
        covariance = result._covariance
        # What an omitted variable adds to the spread of counts is no reason for other errors.
        options = replace(covariance.options, kind=covariance.kind)
        keywords = (options if covariance.classical else covariance.options).keywords
        with silenced():
            fits = [result.model._on_terms(result._sample, g).fit(**keywords) for g in groups]
        statistics = {name: value for name, value in result._glance.items() if name in OF_THE_ROWS}
        notes = [FITTED_ALONE(), *[NO_CRUDE(terms=interactions)] * bool(interactions)]
        if offset := result._sample.spec.offset:
            notes.append(WITH_OFFSET(column=offset))
        crude = object.__new__(Crude)
        crude._set(
            _fits=fits,
            _origin=replace(result._origin, statistics=statistics),
            _shared_notes=notes,
        )
        joined = crude._joined([fit._estimates for fit in fits])
        Estimates.__init__(crude, replace(joined._numbers, derived=False), None, crude._origin)
        return crude

    def _joined(self, each: Sequence[Estimates]) -> Estimates:
        parts = [estimates._numbers for estimates in each]
        parts = [part.where([bool(key.variables) for key in part.keys]) for part in parts]
        joined = side_by_side(parts)
        return Estimates(
            replace(joined, notes=[*self._shared_notes, *joined.notes]), None, self._origin
        )

    def _of_each(self, method: str, variables: Sequence[Any], **options: Any) -> Estimates:
        """Call a method on the fits that have these variables, each with its own steps."""
        known = {name: v for fit in self._fits for name, v in fit._regressors.variables.items()}
        named = [find_variable(n, known).name for item in variables for n in as_list(item)]
        steps = steps_by_variable(
            options.pop("step", None), [known[name] for name in named or known]
        )
        each = []
        for fit in self._fits:
            own = [name for name in fit._regressors.variables if name in (named or known)]
            if own:
                own_steps = {name: steps[name] for name in own if name in steps}
                each.append(
                    getattr(fit, method)(*own * bool(named), step=own_steps or None, **options)
                )
        return self._joined(each)


def _require_one_equation(result: InferenceResult[Any]) -> None:
    sample, obstacle = result._sample, None
    sample.require_rows()
    if len(sample.designs) > 1:
        obstacle = "random slopes" if sample.spec.units.groups else "several formulas"
    elif sample.spec.absorbed or sample.spec.means_by:
        obstacle = "the groups' effects or means, which adjust it already"
    elif sample.spec.units.alternative:
        obstacle = "alternatives"
    elif result._fit.method not in ("newton", "gd", "bfgs", "ols"):
        obstacle = f"method={result._fit.method!r}"
    if obstacle:
        raise EconBinaryError(
            f"crude() does not take a model with {obstacle}. Fit each variable on rows_used()."
        )


def _terms_by_variable(result: InferenceResult[Any]) -> tuple[list[list[Product]], list[str]]:
    """Group the formula's terms, and name those that are interactions.

    A ready-made square goes with its parent, and the ready-made dummies of a factor together.
    """
    relations = result._regressors.relations()
    roots = {name: frozenset(names) for names in relations.siblings for name in names}
    products = set()

    def root(columns: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(roots.get(name, {name}) for name in columns))

    for child in relations.children:
        roots[child.name] = root(child.parents)
        if len({root([parent]) for parent in child.parents}) > 1:
            products.add(child.name)
    products |= {c.name for c in relations.derived if c.reversible and len(c.parents) > 1}
    terms = result._sample.designs[0].formula.terms
    alone = {name for term in terms for f in term if len(f.columns) == 1 for name in f.columns}
    estimated = {name for p in result._fit.parameter_map.estimated for name in p.variables}
    groups: dict[frozenset[str], list[Product]] = {}
    interactions = []
    for term in terms:
        columns = {name for factor in term for name in factor.columns}
        is_product = len({root([name]) for name in columns}) > 1 and (
            len(term) > 1 or columns & alone
        )
        if is_product or columns & products:
            interactions.append(":".join(factor.code for factor in term))
        elif root(columns) & estimated:
            groups.setdefault(root(columns), []).append(term)
    # The fit puts factors first, and a table should have one order whichever column leads.
    order = [name for own in result._sample.designs[0].variables for name in own]

    def place(variables: frozenset[str]) -> int:
        return min(order.index(name) for name in variables if name in order)

    return [groups[variables] for variables in sorted(groups, key=place)], interactions
