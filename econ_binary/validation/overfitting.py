"""Training against test scores as a model grows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from econ_binary.errors import (
    EconBinaryError,
    FormulaError,
    check_choice,
    check_count,
    listing,
    silenced,
)
from econ_binary.hints import naming_options
from econ_binary.models.base import Model
from econ_binary.numerics.distributions import critical_value
from econ_binary.report import numbers, style
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.results import plots
from econ_binary.sample.variables import describe_variables, find_variable
from econ_binary.validation.cross_validation import cross_validate, options_by_model
from econ_binary.validation.result import CrossValidation, check_metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MOST_DEGREES = 100
LEVEL = 0.05  # of the test against the baseline
ROUNDING = 1e-12  # scores closer than this are equal


class Metric(NamedTuple):
    name: str
    sign: int  # 1 if a higher score is better, −1 if a lower one is
    guess: str  # the baseline, which uses no regressor


_SHARES = "giving every row the class shares of the training rows"
METRICS = {
    "accuracy": Metric("accuracy", 1, "always predicting the most common class"),
    "log_loss": Metric("log loss", -1, _SHARES),
    "brier": Metric("Brier score", -1, _SHARES),
    "auc": Metric("AUC", 1, _SHARES),
}


class OverfittingCurve(Displayed):
    """What ``overfitting_curve`` found.

    Attributes
    ----------
    metric : str
        The score by which the degrees are judged.
    baseline : float
        The mean test score of guessing: every row gets the class shares of the training rows.
    beats_baseline : bool
        Whether some degree's gain over ``baseline`` is more than chance: a one-sided paired test
        at 5%, with Nadeau and Bengio's error, and Bonferroni's allowance for the degrees tried.
    best : int
        The lowest degree within one Nadeau–Bengio standard error of the best test score. If any
        degrees beat the baseline, it is one of those.
    scores : pandas.DataFrame
        A row per ``degree`` and ``split``.
    """

    metric: str
    baseline: float
    beats_baseline: bool
    best: int
    scores: pd.DataFrame
    _table: pd.DataFrame
    _models: dict[int, Model]
    _options: dict[int, Mapping[str, Any]]  # of each one's fit()
    _validation: CrossValidation

    def __init__(
        self,
        models: dict[int, Model],
        options: dict[int, Mapping[str, Any]],
        validation: CrossValidation,
        metric: str,
    ) -> None:
        degrees = dict(zip(validation.scores["model"].unique(), models, strict=True))
        scores = validation.scores.assign(model=validation.scores["model"].map(degrees)).rename(
            columns={"model": "degree"}
        )
        grouped = scores.groupby("degree")
        table = grouped[[f"train_{metric}", metric]].mean()
        if table[metric].isna().any():
            raise EconBinaryError(
                f"metric={metric!r} cannot be computed here. The log loss needs a model that gives "
                "probabilities, and the AUC needs test sets with more than one class. Use "
                "metric='accuracy', or change the model or the splits."
            )
        table["std_error"] = grouped[metric].agg(validation._error)
        others = [name for name in METRICS if name != metric and name in validation._metrics]
        table = table.join(grouped[others].mean())
        table["separated"] = grouped["separated"].sum()
        baseline = float(validation._guesses[metric].mean())
        gain = METRICS[metric].sign * (table[metric] - baseline)
        eligible = gain >= gain.max() - np.nan_to_num(table["std_error"][gain.idxmax()])
        beats_baseline = _beats_baseline(validation, metric)
        if beats_baseline:
            eligible &= gain > ROUNDING
        self._set(
            metric=metric,
            baseline=baseline,
            beats_baseline=beats_baseline,
            best=int(table.index[eligible].min()),
            scores=scores,
            _table=table.reset_index(),
            _models=models,
            _options=options,
            _validation=validation,
        )

    def tidy(self) -> pd.DataFrame:
        """Return a row per ``degree``, with its mean scores and its count of separated splits.

        The metric comes first: its training score, its test score and the latter's ``std_error``.
        """
        return self._table.copy()

    def plot(self, *, labels: LabelDict | None = None, ax: Axes | None = None) -> Axes:
        """Draw the training score, the test score ± one standard error, and the baseline."""
        name, sign, _ = METRICS[self.metric]
        direction = "higher" if sign > 0 else "lower"
        title = "Overfitting" if self.beats_baseline else "No degree beats the baseline"
        ax = style.axes(ax, "Degree", f"{name[0].upper()}{name[1:]} ({direction} is better)", title)
        table = self._table
        degrees, test, error = table["degree"], table[self.metric], table["std_error"]
        training = table[f"train_{self.metric}"]
        ax.plot(degrees, training, marker="o", label="Training", **style.line_style(0))
        ax.plot(degrees, test, marker="s", label="Test, ± 1 SE", **style.line_style(1))
        ax.fill_between(
            degrees, test - error, test + error, color=style.colour(1), alpha=0.15, linewidth=0
        )
        ax.axhline(self.baseline, color=style.GREY, linestyle="-.", label="Baseline (guessing)")
        if self.beats_baseline:
            ax.axvline(self.best, color=style.GREY, linestyle=":", label=f"Best: {self.best}")
        ax.locator_params(axis="x", integer=True)
        style.legend(ax)
        style.relabel(Labels(labels), ax)
        return ax

    def plot_fits(
        self,
        variable: str | None = None,
        *,
        degrees: Iterable[int] | None = None,
        labels: LabelDict | None = None,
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
        with silenced():
            results = [
                (f"Degree {degree}", self._models[degree]._trained(**self._options[degree])[0])
                for degree in chosen
            ]
        sample = results[-1][1]._sample
        widest = max(sample.designs[0].factors.values(), key=lambda factor: factor.width)
        name = find_variable(
            variable or widest.expression.columns[0], describe_variables(sample)
        ).name
        return plots.probability_curves(results, name, None, labels, ax, bands=False)

    def _document(self) -> list[Element]:
        name, _, guess = METRICS[self.metric]
        headings = {
            "degree": "Degree",
            "accuracy": "Accuracy",
            "log_loss": "Log loss",
            "brier": "Brier",
            "auc": "AUC",
            "std_error": "Std. err.",
            "separated": "Separated",
        }
        headings |= {f"train_{self.metric}": f"Training {name}", self.metric: f"Test {name}"}
        if self.beats_baseline:
            verdict = (
                f"Best: degree {self.best}. It is the lowest degree that beats the baseline and "
                f"is within one standard error of the best test {name}."
            )
        else:
            verdict = (
                f"No degree beats the baseline: by test {name}, none of these models predicts "
                "clearly better than guessing."
            )
        return [
            Heading(f"Overfitting: {self._validation._plan}"),
            numbers.frame_grid(self._table.rename(columns=headings)),
            f"Baseline: {guess} has a test {name} of {numbers.decimal(self.baseline)}.",
            verdict,
            *self._validation.notes,
        ]


def _beats_baseline(validation: CrossValidation, metric: str) -> bool:
    scores = validation.scores.pivot(index="split", columns="model", values=metric)
    gains = METRICS[metric].sign * scores.sub(validation._guesses[metric].to_numpy(), axis=0)
    # The error is generous already, and from five splits on Student's t would miss a strong signal.
    df = max(len(gains) - 1, 1) if len(gains) < 5 else None
    critical = critical_value(2 * LEVEL / gains.shape[1], df)
    return bool((gains.mean() > critical * gains.agg(validation._error) + ROUNDING).any())


@naming_options
def overfitting_curve(
    model: Callable[[str, Any], Model],
    formula: str,
    data: Any,
    degree: Iterable[int] = range(1, 11),
    *,
    metric: str = "accuracy",
    test_size: float | None = None,
    repeats: int | None = None,
    folds: int | str | None = None,
    groups: str | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    fit_options: Mapping[str, Any] | None = None,
) -> OverfittingCurve:
    """Cross-validate a formula at each value of ``{degree}``, for at most 100 values.

    ``model`` is a class such as ``eb.Logit``; give it options with ``functools.partial``.
    ``metric`` is the score that is drawn and that chooses ``best``: ``"accuracy"``,
    ``"log_loss"``, ``"brier"`` or ``"auc"``. The other options are ``cross_validate``'s.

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
    check_choice("metric", metric, METRICS)
    degrees = list(itertools.islice(degree, MOST_DEGREES + 1))
    if not 1 <= len(degrees) <= MOST_DEGREES:
        raise EconBinaryError(
            f"degree= must hold between 1 and {MOST_DEGREES} values, as range(1, 11) does. Each "
            "degree is fitted once for every split."
        )
    for value in degrees:
        check_count("degree", value, most=100)
    models = {
        int(value): model(formula.replace("{degree}", str(value)), data)
        for value in sorted(degrees)
    }
    check_metric(metric, METRICS, models[min(models)]._sample.outcome)
    by_name = {f"degree {value}": model for value, model in models.items()}
    validation = cross_validate(
        by_name, test_size, repeats, folds, groups, seed, n_jobs=n_jobs, fit_options=fit_options
    )
    options = dict(zip(models, options_by_model(by_name, fit_options), strict=True))
    return OverfittingCurve(models, options, validation, metric)
