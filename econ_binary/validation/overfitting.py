"""Training against test accuracy as a model grows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.errors import (
    EconBinaryError,
    EconBinaryWarning,
    FormulaError,
    check_count,
    listing,
)
from econ_binary.formula.variables import describe_variables, find_variable
from econ_binary.models.base import Model
from econ_binary.report import numbers, style
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading
from econ_binary.results import plots
from econ_binary.validation.cross_validation import CrossValidation, cross_validate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class OverfittingCurve(Displayed):
    """What ``overfitting_curve`` found.

    Attributes
    ----------
    best : int
        The lowest degree within one Nadeau–Bengio standard error of the top test accuracy.
    scores : pandas.DataFrame
        A row per ``degree`` and ``split``.
    """

    best: int
    scores: pd.DataFrame
    _table: pd.DataFrame
    _models: dict[int, Model]
    _validation: CrossValidation

    def __init__(self, models: dict[int, Model], validation: CrossValidation) -> None:
        degrees = dict(zip(validation.scores["model"].unique(), models, strict=True))
        scores = validation.scores.assign(model=validation.scores["model"].map(degrees)).rename(
            columns={"model": "degree"}
        )
        grouped = scores.groupby("degree")
        table = grouped[["train_accuracy", "accuracy", "log_loss", "brier", "auc"]].mean()
        table.insert(2, "std_error", grouped["accuracy"].agg(validation._error))
        table["separated"] = grouped["separated"].sum()
        top = table.loc[table["accuracy"].idxmax()]
        best = table.index[
            table["accuracy"] >= top["accuracy"] - np.nan_to_num(top["std_error"])
        ].min()
        self._set(
            best=int(best),
            scores=scores,
            _table=table.reset_index(),
            _models=models,
            _validation=validation,
        )

    def tidy(self) -> pd.DataFrame:
        """Return a row per degree: mean scores, the error of ``accuracy``, and separated splits."""
        return self._table.copy()

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw training and test accuracy, the latter with one standard error either side."""
        ax = style.axes(ax, "Degree", "Accuracy", "Overfitting")
        table = self._table
        ax.plot(
            table["degree"],
            table["train_accuracy"],
            marker="o",
            label="Training",
            **style.line_style(0),
        )
        ax.plot(
            table["degree"],
            table["accuracy"],
            marker="s",
            label="Test, ± 1 SE",
            **style.line_style(1),
        )
        ax.fill_between(
            table["degree"],
            table["accuracy"] - table["std_error"],
            table["accuracy"] + table["std_error"],
            color=style.colour(1),
            alpha=0.15,
            linewidth=0,
        )
        ax.axvline(self.best, color=style.GREY, linestyle=":", label=f"Best: {self.best}")
        ax.locator_params(axis="x", integer=True)
        style.legend(ax)
        return ax

    def plot_fits(
        self,
        variable: str | None = None,
        *,
        degrees: Iterable[int] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw curves fitted to all rows: by default the lowest, best and highest degrees."""
        chosen = (
            sorted({min(self._models), self.best, max(self._models)})
            if degrees is None
            else list(degrees)
        )
        if not chosen or set(chosen) - set(self._models):
            raise EconBinaryError(f"degrees= must be among {listing(self._models, '')}.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", EconBinaryWarning)
            results = [
                (f"Degree {degree}", self._models[degree]._trained()[0]) for degree in chosen
            ]
        sample = results[-1][1]._sample
        widest = max(sample.designs[0].factors.values(), key=lambda factor: factor.width)
        name = find_variable(
            variable or widest.expression.columns[0], describe_variables(sample)
        ).name
        return plots.probability_curves(results, name, None, ax, bands=False)

    def _document(self) -> list[Element]:
        names = [
            "Degree",
            "Training accuracy",
            "Test accuracy",
            "Std. err.",
            "Log loss",
            "Brier",
            "AUC",
            "Separated",
        ]
        verdict = (
            f"Best: degree {self.best}, the lowest within one standard error of the top test "
            "accuracy."
        )
        return [
            Heading(f"Overfitting: {self._validation._plan}"),
            numbers.frame_grid(self._table.set_axis(names, axis=1)),
            verdict,
            *self._validation.notes,
        ]


def overfitting_curve(
    model: Callable[[str, Any], Model],
    formula: str,
    data: Any,
    degree: Iterable[int] = range(1, 11),
    *,
    test_size: float | None = None,
    repeats: int | None = None,
    folds: int | str | None = None,
    groups: str | None = None,
    seed: int = 0,
    n_jobs: int = 1,
) -> OverfittingCurve:
    """Cross-validate a formula at each value of ``{degree}``. The options are ``cross_validate``'s.

    ``model`` is a class such as ``eb.Logit``; give it options with ``functools.partial``.

    Examples
    --------
    >>> family = "inlf ~ poly(exper, {degree})"
    >>> curve = eb.overfitting_curve(eb.Logit, family, mroz, range(1, 4), folds=5)
    >>> curve.tidy()["degree"].tolist()
    [1, 2, 3]
    """
    if not callable(model) or not isinstance(degree, Iterable):
        raise EconBinaryError(
            "Call it as overfitting_curve(eb.Logit, 'y ~ poly(x, {degree})', data, "
            "degree=range(1, 11))."
        )
    if not isinstance(formula, str) or "{degree}" not in formula:
        raise FormulaError(
            "The formula needs the placeholder {degree}, as in 'y ~ poly(x, {degree})'."
        )
    degrees = list(degree)
    for value in degrees:
        check_count("degree", value)
    models = {
        int(value): model(formula.replace("{degree}", str(value)), data)
        for value in sorted(degrees)
    }
    by_name = {f"degree {value}": own for value, own in models.items()}
    return OverfittingCurve(
        models, cross_validate(by_name, test_size, repeats, folds, groups, seed, n_jobs=n_jobs)
    )
