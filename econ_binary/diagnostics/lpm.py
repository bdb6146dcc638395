"""What is wrong with the linear probability model, argued from the user's own data."""

from __future__ import annotations

import functools
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.diagnostics.lpm_panels import PANELS
from econ_binary.diagnostics.lpm_tests import Evidence
from econ_binary.errors import DataError, EconBinaryError, EconBinaryWarning, check_choice, listing
from econ_binary.inference.covariance import Covariance, Request, estimate_covariance
from econ_binary.inference.effects import Effects, Where
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.estimation import Search, maximise
from econ_binary.inference.fit import Fit
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.inference.perfect import Separated
from econ_binary.inference.single_index import index_problem
from econ_binary.numerics.families import Bernoulli, outside_unit
from econ_binary.numerics.links import LOGIT, PROBIT
from econ_binary.report import style
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading, Picture
from econ_binary.report.html import to_html
from econ_binary.report.numbers import decimal, labelled_grid, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = 0.05
MOST_ROWS_SHOWN = 15


class Diagnosis(Displayed):
    """The report of ``LPM(...).fit().diagnose()``.

    Attributes
    ----------
    breusch_pagan, white : HypothesisTest
        n·R² of the squared residuals on the regressors, and on their squares and products too.
    reset : HypothesisTest
        Robust F of the fitted value's square and cube.
    below_zero, above_one : int
        Fitted values outside [0, 1]; ``lowest`` and ``highest`` say how far.
    covariance : pandas.DataFrame
        Cov(residual, x) for each regressor: ``given_y0``, ``given_y1``, ``within``, ``between``,
        ``pooled``, and ``structural``, which takes the ramp model's error in its place.
    slopes : pandas.DataFrame
        ``ols``, ``classical_se``, ``robust_se``, ``ramp``, and ``bias``, which is OLS minus ramp.
    bias_test : HypothesisTest
        Wald test that ``bias`` is zero.
    effects : pandas.DataFrame
        Average effects from the LPM, with its robust error, and from logit and probit.
    """

    breusch_pagan: HypothesisTest
    white: HypothesisTest
    reset: HypothesisTest
    bias_test: HypothesisTest
    below_zero: int
    above_one: int
    lowest: float
    highest: float
    covariance: pd.DataFrame
    slopes: pd.DataFrame
    effects: pd.DataFrame
    _evidence: Evidence
    _leading: str  # the regressor with the largest |t|, which serves as the example
    _typical_changes: pd.Series
    _effect_notes: list[str]

    def __init__(self, fit: Fit, like: Covariance) -> None:
        fit.sample.parts.whole("diagnose()")
        evidence = Evidence(fit, estimate_covariance(fit, like.for_auxiliary(robust=True)))
        if not evidence.regressors:
            raise DataError("The model has no regressor, so there is nothing to diagnose.")
        fitted = evidence.fitted
        outside = outside_unit(evidence.fitted)
        slopes = _slopes(evidence)
        self._set(
            _evidence=evidence,
            slopes=slopes,
            _leading=(slopes["ols"] / slopes["classical_se"]).abs().fillna(0).idxmax(),
        )
        self._set(
            breusch_pagan=evidence.breusch_pagan(), white=evidence.white(), reset=evidence.reset()
        )
        self._set(
            below_zero=evidence.count(outside & (fitted < 0)),
            above_one=evidence.count(outside & (fitted > 1)),
        )
        self._set(lowest=float(fitted.min()), highest=float(fitted.max()))
        self._set(covariance=evidence.covariances(), bias_test=evidence.bias_test())
        effects, changes, notes = _average_effects(evidence)
        self._set(effects=effects, _typical_changes=changes, _effect_notes=notes)

    def tidy(self) -> pd.DataFrame:
        """Return a row per test."""
        return pd.concat(
            [test.tidy() for test in (self.breusch_pagan, self.white, self.bias_test, self.reset)],
            ignore_index=True,
        )

    def plot(self, panel: str | None = None, *, ax: Any = None) -> Any:
        """Draw all six panels and return the Figure, or draw one and return its Axes.

        The panels are ``"errors"``, ``"variance"``, ``"impossible"``, ``"covariance"``, ``"mean"``
        and ``"effects"``.
        """
        check_choice("panel", panel, [None, *PANELS])
        if panel is not None:
            own: Axes = style.axes(ax)
            PANELS[panel](self, own)
            return own
        grid = style.panels(ax, len(PANELS), size=(4.2, 3.5))
        for draw, own in zip(PANELS.values(), grid, strict=True):
            draw(self, own)
        return grid[0].figure

    def _repr_html_(self) -> str:
        elements: list[Element] = [self._title()]
        for panel, step in zip(PANELS, self._steps(), strict=True):
            elements += [
                *step,
                Picture(style.png(functools.partial(PANELS[panel], self)), f"The {panel} panel"),
            ]
        return to_html(elements)

    def _document(self) -> list[Element]:
        return [self._title(), *(element for step in self._steps() for element in step)]

    def _title(self) -> Heading:
        return Heading(
            "Diagnosis of the linear probability model for "
            f"{self._evidence.fit.sample.outcome.name}, by OLS"
        )

    def _steps(self) -> list[list[Element]]:
        others, events = (self._evidence.count(self._evidence.block.y == value) for value in (0, 1))
        two_values: list[Element] = [
            Heading("1. The errors take two values"),
            f"With p = x'β, the error is 1 − p where y = 1 ({events:,} rows) and −p where y = 0 "
            f"({others:,} rows). Verdict: the residuals lie on two lines and cannot be normal, so "
            "t and F tests hold only in large samples.",
        ]
        return [
            two_values,
            self._variance(),
            self._impossible(),
            self._covariance(),
            self._mean(),
            self._advice(),
        ]

    def _variance(self) -> list[Element]:
        tests = (self.breusch_pagan, self.white)
        ratio = self.slopes["robust_se"] / self.slopes["classical_se"]
        seen = [
            "neither test detects it here, but it follows from y being binary",
            "one test detects it here",
            "both tests detect it here",
        ]
        caveat = ["These two tests take the rows as independent."] * bool(
            self._evidence.robust.clusters
        )
        finding = (
            f"Var(u | x) = p(1 − p), which moves with x. Breusch–Pagan: {tests[0]._phrase()}. "
            f"White: {tests[1]._phrase()}."
        )
        return [
            Heading("2. The errors are heteroskedastic"),
            " ".join([finding, *self.white.notes, *caveat]),
            *_shown(
                self.slopes,
                {"ols": "OLS", "classical_se": "Classical SE", "robust_se": "Robust SE"},
            ),
            f"Verdict: {seen[sum(test.pvalue < LEVEL for test in tests)]}. The robust errors are "
            f"{ratio.min():.2f} to {ratio.max():.2f} times the classical ones; report those.",
        ]

    def _impossible(self) -> list[Element]:
        rows, outside = self._evidence.fit.nobs, self.below_zero + self.above_one
        verdict = (
            f"{percent(outside / rows)} of the fitted values are not probabilities. This "
            "describes the fit; it is no test of bias."
            if outside
            else "all are probabilities in this sample, though other values of x may not give one."
        )
        return [
            Heading("3. Fitted values can be impossible"),
            f"Of {rows:,} fitted values, {self.below_zero:,} are below 0 and {self.above_one:,} "
            f"are above 1. They run from {self.lowest:.3f} to {self.highest:.3f}. Verdict: "
            f"{verdict}",
        ]

    def _covariance(self) -> list[Element]:
        table, example = self.covariance, self.covariance.loc[self._leading]
        table = table.mask(table.abs().lt(1e-9 * table["within"].abs(), axis=0), 0.0)
        names = {
            "given_y0": "Given y=0",
            "given_y1": "Given y=1",
            "within": "Within",
            "between": "Between",
            "pooled": "Pooled",
        }
        pooled = (
            "Pooled, the within and between parts cancel. OLS makes that zero by construction, "
            "so it proves nothing."
            if self._evidence.has_constant
            else (
                "With an intercept, OLS would make the pooled covariance zero by construction, "
                "which would prove nothing."
            )
        )
        return [
            Heading("4a. Cov(u, x) ≠ 0: where it is true, and where it is not"),
            "Given the outcome, the residual is y − x'β̂ with y fixed, so Cov(û, x | y) = −Var(x "
            f"| y)·β̂. For {self._leading} that is {decimal(example['given_y0'])} where y = 0 and "
            f"{decimal(example['given_y1'])} where y = 1. {pooled} Where P(y = 1 | x) really is "
            "linear, the true error is uncorrelated with x too.",
            *_shown(table, names),
            *self._bias(table),
        ]

    def _bias(self, table: pd.DataFrame) -> list[Element]:
        opening = (
            "Once x'β leaves [0, 1] the probability must bend, the structural error y − x'β is "
            "correlated with x, and OLS is inconsistent for β (Horrace and Oaxaca 2006)."
        )
        if isinstance(self._evidence.ramp, str):
            return [
                opening,
                f"{self._evidence.ramp} Verdict: the structural covariance and the bias cannot be "
                "estimated here.",
            ]
        if not self.below_zero + self.above_one:
            return [
                opening,
                "Verdict: no fitted value is outside, so the ramp model equals OLS and shows no "
                "such bias (p = 1).",
            ]
        verdict = (
            "if the ramp is the true model, OLS is biased for β"
            if self.bias_test.pvalue < LEVEL
            else "the data do not show that OLS is biased for β"
        )
        names = {
            "structural": "Cov(y − x'β, x)",
            "ols": "OLS",
            "ramp": "Ramp",
            "bias": "Implied bias",
        }
        return [
            f"{opening} Both that covariance and the bias below take the ramp, P = clip(x'β, 0, "
            "1), for the true model.",
            *_shown(self.slopes.join(table["structural"]), names),
            f"OLS against the ramp: {self.bias_test._phrase()}. Verdict: {verdict}.",
        ]

    def _mean(self) -> list[Element]:
        verdict = (
            "the mean error moves with x, so the probability is not linear in these terms"
            if self.reset.pvalue < LEVEL
            else "the data do not reject a linear probability"
        )
        finding = (
            self.reset.notes[0]
            if not self.reset.df
            else f"Robust RESET: {self.reset._phrase()}. Verdict: {verdict}."
        )
        return [
            Heading("4b. Is E[u | x] = 0?"),
            "An error can be uncorrelated with x and still have a mean that depends on it. "
            f"{finding}",
        ]

    def _advice(self) -> list[Element]:
        table = self.effects.dropna(subset="LPM")
        rivals = table.columns.drop(["LPM", "std_error"])
        slack = np.maximum(table["std_error"], 0.1 * table["LPM"].abs())
        apart = table.index[
            table[rivals].sub(table["LPM"], axis=0).abs().gt(slack, axis=0).any(axis=1)
        ]
        if not len(rivals) or not len(table):
            verdict = "there is nothing to compare with. If you keep the LPM, use robust errors."
        elif len(apart):
            verdict = (
                f"the effects of {listing(apart, '')} differ by more than a standard error and a "
                "tenth. Prefer logit or probit, or add terms."
            )
        else:
            verdict = (
                "the average effects are close (within a standard error, or a tenth), as they "
                "often are even when β is biased. For average effects the LPM with robust errors "
                "serves; for probabilities use logit or probit."
            )
        names = {name: name for name in self.effects} | {"std_error": "Robust SE"}
        return [
            Heading("5. What to do"),
            "Average effects on the probability, by model:",
            *_shown(self.effects, names),
            *self._effect_notes,
            f"Verdict: {verdict}",
        ]


def _shown(table: pd.DataFrame, names: dict[str, str]) -> list[Element]:
    if table.empty:
        return []
    more = [f"The first {MOST_ROWS_SHOWN} of {len(table)} rows are shown."] * (
        len(table) > MOST_ROWS_SHOWN
    )
    return [labelled_grid(table[list(names)].rename(columns=names).head(MOST_ROWS_SHOWN)), *more]


def _slopes(evidence: Evidence) -> pd.DataFrame:
    fit, rows = evidence.fit, evidence.fit.layout.transform[evidence.regressors]
    assert fit.classical is not None
    with np.errstate(invalid="ignore"):
        classical, robust = (
            np.sqrt(np.einsum("ij,ij->i", rows @ v, rows))
            for v in (fit.classical, evidence.robust.matrix)
        )
    ramp = np.nan if isinstance(evidence.ramp, str) else rows @ evidence.ramp.point
    columns = {
        "ols": rows @ fit.point,
        "classical_se": classical,
        "robust_se": robust,
        "ramp": ramp,
        "bias": rows @ fit.point - ramp,
    }
    return pd.DataFrame(columns, index=[fit.layout.parameters[j].term for j in evidence.regressors])


def _average_effects(evidence: Evidence) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """Return the effects by model, the typical change in each variable, and notes on any gaps."""

    def margins(fit: Fit, covariance: Covariance) -> Estimates:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", EconBinaryWarning)  # the report prints the notes itself
            return Effects(fit, covariance, "P").margins([], Where(), True, "dydx")

    try:
        own = margins(evidence.fit, evidence.robust)
    except EconBinaryError as error:
        return (
            pd.DataFrame(columns=["LPM", "std_error"], dtype=float),
            pd.Series(dtype=float),
            [str(error)],
        )
    table = pd.DataFrame({"LPM": own.params, "std_error": own.bse})
    notes = list(own.notes)
    for link in (LOGIT, PROBIT):
        try:
            fit = maximise(index_problem(evidence.fit.sample, Bernoulli(link)), Search())
            table[link.name.title()] = margins(fit, estimate_covariance(fit, Request())).params
        except Separated as found:
            notes.append(f"There is no {link.name} to compare with: {found.finding}.")
        except EconBinaryError as error:
            notes.append(f"There is no {link.name} to compare with. {error}")
    changes = [
        evidence.fit.variables[key["term"]].deviation if key["contrast"] == "dy/dx" else 1.0
        for key in own._keys
    ]
    return table, pd.Series(changes, index=table.index), notes
