"""What LDA, GDA, QDA, naive Bayes and the perceptron share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar, Unpack

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import (
    DataError,
    EconBinaryError,
    FormulaError,
    counted,
    listing,
)
from econ_binary.estimation.entry import Entry
from econ_binary.estimation.parameters import independent_design, said_once, warn_of_omissions
from econ_binary.formula import outcome
from econ_binary.formula.parse import Formula
from econ_binary.formula.reading import Specification
from econ_binary.formula.terms import design_terms
from econ_binary.inference.display import NUMBERS
from econ_binary.inference.naming import row_label
from econ_binary.models.base import Model, Shared
from econ_binary.models.classifiers.gaussians import Gaussians, within_whitening
from econ_binary.numerics.basis import Basis
from econ_binary.report import numbers
from econ_binary.report.document import Cell, Element, Facts, Grid, Heading, Row
from econ_binary.results.base import FactList, Result
from econ_binary.results.summary import View


def stacked(table: pd.DataFrame) -> pd.Series:
    """Return a table of terms by equations as one Series, labelled ``[equation]term``."""
    if table.shape[1] == 1:
        return table.iloc[:, 0].rename(None)
    return pd.Series(
        table.to_numpy().ravel("F"),
        [f"[{equation}]{term}" for equation in table for term in table.index],
    )


C_co = TypeVar("C_co", bound=Model, covariant=True)


class ClassifierResult(Result[C_co]):
    """A fitted classifier. It has estimates, but no standard errors."""

    _omissions: list[str]
    _basis: Basis | None = None

    @property
    @abstractmethod
    def _table(self) -> pd.DataFrame:
        """The estimates: a row per term, and a column per class or direction."""

    @abstractmethod
    def _details(self) -> tuple[FactList, list[Element]]: ...

    @property
    def omitted(self) -> list[str]:
        """The design columns left out as collinear."""
        return (
            []
            if self._basis is None
            else [self._sample.designs[0].names[j] for j in self._basis.omitted]
        )

    @property
    def _terms(self) -> list[str]:
        assert self._basis is not None
        return [self._sample.designs[0].names[j] for j in self._basis.kept]

    def tidy(self) -> pd.DataFrame:
        """Return a row per estimate. The columns that need a standard error are NaN."""
        table = self._table
        rows = [
            (equation, term, value)
            for equation, column in table.items()
            for term, value in column.items()
        ]
        tidy = pd.DataFrame(rows, columns=["equation", "term", "estimate"]).assign(
            **dict.fromkeys(NUMBERS[1:], np.nan)
        )
        return tidy.drop(columns="equation") if table.shape[1] == 1 else tidy

    def _row_terms(self) -> dict[str, tuple[Entry, str]]:
        """Map each row of the summary that is about a term to that term, and to the row's form."""
        design = self._sample.designs[0]
        rows: dict[str, tuple[Entry, str]] = {}
        for name, term, columns in zip(
            design.names, design_terms(design), design.variables, strict=True
        ):
            entry = Entry(name, term, variables=columns)
            rows |= {form.format(name): (entry, form) for form in ("{}", "{}, mean", "{}, sd")}
        return rows

    def _document(self, view: View | None = None) -> list[Element]:
        facts, details = self._details()
        facts = [*facts, ("Correctly predicted", numbers.percent(self._accuracy))]
        view, terms = view or View(), self._row_terms()
        kept = dict(zip(terms, view.kept([entry for entry, _ in terms.values()]), strict=True))

        def worded(row: Row) -> Row:
            text = row[0].text
            if text in terms and view.labels:
                entry, form = terms[text]
                return [Cell(form.format(row_label(entry, view.labels))), *row[1:]]
            return [Cell(view.labels.text(text)), *row[1:]]

        def viewed(element: Element) -> Element:
            if not isinstance(element, Grid):
                return element
            rows = [worded(row) for row in element.body if kept.get(row[0].text, True)]
            return replace(element, sections=[rows])

        opening: list[Element] = [Heading(self._name), self.model.formula]
        opening.append(Facts([self._sample_facts(), facts]))
        return view.worded([*opening, *map(viewed, details), *said_once(self._omissions)])


class Classifier(Model):
    _refused: ClassVar[dict[str, str]] = {"offset": "it has no index to add one to"}

    def _coding(self, event: Any) -> outcome.Coding:
        return outcome.classes(event)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        if not any(formula.terms):
            raise FormulaError(f"{self._name} needs at least one regressor.")
        return replace(spec, formulas=(formula.with_intercept(),))

    def _independent(self) -> tuple[Basis, list[str]]:
        self._sample.parts.whole(self._name)
        basis, omissions = independent_design(self._sample)
        if basis.rank < 2:
            raise DataError(f"No regressor varies. {' '.join(omissions)}")
        warn_of_omissions(omissions)
        return basis, omissions


class Generative(Classifier):
    _priors: Array | None

    def __init__(
        self, formula: str, data: Any, *, priors: Any = None, **shared: Unpack[Shared]
    ) -> None:
        super().__init__(formula, data, **shared)
        self._set(_priors=None if priors is None else self._read_priors(priors))

    def _read_priors(self, priors: Any) -> Array:
        found = self._sample.outcome
        if isinstance(priors, Mapping | pd.Series):
            given = {
                outcome.position_of(label, found.labels, found.name, "priors"): value
                for label, value in priors.items()
            }
            priors = [given.get(j, np.nan) for j in range(len(found.labels))]
        values: Array = pd.to_numeric(pd.Series(np.ravel(priors)), errors="coerce").to_numpy(float)
        if (
            len(values) != len(found.labels)
            or not (values > 0).all()
            or abs(values.sum() - 1) > 1e-5
        ):
            raise EconBinaryError(
                f"priors= needs a positive probability for each of {listing(found.labels)}, "
                "summing to 1."
            )
        return np.asarray(values / values.sum())

    def _class_priors(self) -> Array:
        sample = self._sample
        if absent := [
            label
            for label, weight in zip(sample.labels, sample.class_weights, strict=True)
            if not weight
        ]:
            raise DataError(f"The class {listing(absent)} has no rows.")
        return (
            np.asarray(sample.class_weights / sample.nobs) if self._priors is None else self._priors
        )

    def _gaussians(self, shared: bool, lost_df: int) -> tuple[Gaussians, list[str]]:
        basis, omissions = self._independent()
        sample = self._sample
        priors = self._class_priors()
        block, labels = sample.blocks.whole(self._name), sample.labels
        x = basis.apply(block.designs[0]).toarray()[:, 1:]
        weights = block.row_weights
        members = 1.0 * (block.y[:, None] == np.arange(len(labels)))
        spheres = []
        for group in [np.arange(len(labels))] if shared else np.arange(len(labels))[:, None]:
            rows = np.isin(block.y, group)
            where = "within the classes" if shared else f"in the class `{labels[group[0]]}`"
            if rows.sum() < x.shape[1] + len(group):
                raise DataError(
                    f"There are too few rows {where} for a covariance: "
                    f"{counted(rows.sum(), 'row')}, and {counted(x.shape[1], 'column')} need "
                    f"{x.shape[1] + len(group)}. Use fewer columns, or merge small classes."
                )
            whitening, singular = within_whitening(x[rows], members[rows][:, group], weights[rows])
            if singular:
                raise DataError(
                    f"The covariance {where} is singular: there "
                    f"{listing(sample.designs[0].names[basis.kept[j + 1]] for j in singular)} is "
                    "constant, or a combination of the other columns. Leave it "
                    f"out{'' if shared else ', or share the covariance'}."
                )
            spheres.append(whitening * np.sqrt(weights[rows].sum() - lost_df))
        means = (members.T * weights) @ x / sample.class_weights[:, None]
        return Gaussians(basis, priors, means, np.array(spheres)), omissions
