"""Results without standard errors: what they share, naive Bayes, and the perceptron."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics.classification import predicted_codes
from econ_binary.errors import counted
from econ_binary.formula.sample import Part
from econ_binary.inference.display import NUMBERS
from econ_binary.models.classifiers.gaussians import posterior
from econ_binary.models.classifiers.naive_bayes import Feature
from econ_binary.models.classifiers.perceptron_rule import Training
from econ_binary.numerics.basis import Basis
from econ_binary.report import numbers, style
from econ_binary.report.document import Element, Facts, Heading
from econ_binary.results.base import FactList, Result, Scorer

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def stacked(table: pd.DataFrame) -> pd.Series:
    """Return a table of terms by equations as one Series, labelled ``[equation]term``."""
    if table.shape[1] == 1:
        return table.iloc[:, 0].rename(None)
    return pd.Series(
        table.to_numpy().ravel("F"),
        [f"[{equation}]{term}" for equation in table for term in table.index],
    )


class Classifier(Result):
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

    def _document(self) -> list[Element]:
        facts, details = self._details()
        facts = [*facts, ("Correctly predicted", numbers.percent(self.classification().accuracy))]
        return [
            Heading(self._name),
            self.model.formula,
            Facts([self._sample_facts(), facts]),
            *details,
            *self._omissions,
        ]


class NaiveBayesResult(Classifier):
    """The result of ``NaiveBayes``."""

    _priors: Array
    _features: list[Feature]

    def __init__(self, model: Any, priors: Array, features: list[Feature]) -> None:
        def probabilities(part: Part) -> Array:
            return posterior(
                sum(
                    (feature.log_density(part.rows.columns) for feature in features), np.log(priors)
                )
            )

        self._set(
            model=model,
            _sample=model._sample,
            _scorer=Scorer(probabilities),
            _priors=priors,
            _features=features,
            _omissions=[],
        )

    @property
    def priors(self) -> pd.Series:
        """The probability of each class before x is seen."""
        return pd.Series(self._priors, self.classes, copy=True)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """For each variable, a row per class: ``mean`` and ``sd``, or each level's probability."""
        return {
            f.name: pd.DataFrame(
                f.table.T, self.classes, list(f.levels or ("mean", "sd")), copy=True
            )
            for f in self._features
        }

    @property
    def _table(self) -> pd.DataFrame:
        names = [
            name
            for f in self._features
            for name in (
                [f"P({f.name} = {level})" for level in f.levels]
                if f.levels
                else [f"{f.name}, mean", f"{f.name}, sd"]
            )
        ]
        return pd.DataFrame(
            np.vstack([self._priors, *(f.table for f in self._features)]),
            ["Prior", *names],
            self.classes,
        )

    def _details(self) -> tuple[FactList, list[Element]]:
        return [("Smoothing", f"{self.model._smoothing:g}")], [
            numbers.labelled_grid(self._table, "Within class")
        ]


class PerceptronResult(Classifier):
    """The result of ``Perceptron``. It is a hard classifier: ``predict`` gives 0 or 1."""

    _training: Training

    def __init__(self, model: Any, basis: Basis, training: Training, omissions: list[str]) -> None:
        def scores(part: Part) -> Array:
            x = part.block.designs[0]
            return np.where(
                basis.determines(x)[:, None], x.toarray()[:, basis.kept] @ training.weights, np.nan
            )

        def decisions(part: Part) -> Array:
            codes = predicted_codes(posterior(own := scores(part)))
            return np.where(codes[:, None] < 0, np.nan, np.eye(own.shape[1])[codes])

        self._set(
            model=model,
            _sample=model._sample,
            _scorer=Scorer(decisions, scores),
            _basis=basis,
            _training=training,
            _omissions=omissions,
        )

    @property
    def converged(self) -> bool:
        """Whether the weights classify every row correctly."""
        return self._training.separated

    @property
    def history(self) -> pd.DataFrame:
        """A row per ``epoch``: its ``mistakes``, and the ``pocket_errors`` of the best weights."""
        rows = [(epoch, *counts) for epoch, counts in enumerate(self._training.history, 1)]
        return pd.DataFrame(rows, columns=["epoch", "mistakes", "pocket_errors"])

    @property
    def _table(self) -> pd.DataFrame:
        table = pd.DataFrame(self._training.weights, self._terms, self.classes, copy=True)
        return table.iloc[:, 1:] if self._is_binary else table

    @property
    def params(self) -> pd.Series:
        """The weights, in the columns' own units. Only their direction means anything."""
        return stacked(self._table)

    def linear_index(self, data: Any = None) -> Any:
        """Return the score w'x; with more than two classes, a column for each."""
        scores, binary = self._scorer.scores, self._is_binary
        assert scores is not None
        return self._per_row(
            data, lambda part: scores(part)[:, 1] if binary else scores(part), self.classes, "index"
        )

    def plot_history(self, *, ax: Axes | None = None) -> Axes:
        """Draw the mistakes of each epoch, and the errors of the best weights so far."""
        ax = style.axes(ax, "Epoch", "Rows", "The perceptron's mistakes")
        history = self.history
        ax.plot(
            history["epoch"],
            history["mistakes"],
            label="Mistakes in the epoch",
            color=style.colour(0),
            linewidth=1,
        )
        ax.plot(
            history["epoch"],
            history["pocket_errors"],
            label="Errors of the best weights",
            **style.line_style(1),
        )
        ax.set_ylim(bottom=0)
        ax.locator_params(integer=True)
        style.legend(ax)
        return ax

    def _plot_itself(self, ax: Axes | None) -> Axes:
        return self.plot_history(ax=ax)

    @property
    def _verdict(self) -> str:
        epochs = counted(len(self._training.history), "epoch")
        errors = counted(self._training.history[-1][1], "error")
        if self.converged:
            return f"The perceptron separated the classes in {epochs}."
        return (
            f"The perceptron did not separate the classes in {epochs}. These are the best weights "
            f"seen (the pocket), with {errors}."
        )

    def _details(self) -> tuple[FactList, list[Element]]:
        table = self._table.set_axis(["Weight"], axis=1) if self._is_binary else self._table
        return [("Epochs", f"{len(self._training.history):,}")], [
            numbers.labelled_grid(table),
            self._verdict,
        ]
