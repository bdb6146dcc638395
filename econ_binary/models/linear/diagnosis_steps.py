"""The words of the linear probability model's diagnosis, one function per step."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from econ_binary.errors import counted, listing
from econ_binary.inference.hypothesis import HypothesisTest, phrase
from econ_binary.report.document import Element, Heading
from econ_binary.report.numbers import decimal, labelled_grid, percent

if TYPE_CHECKING:
    from econ_binary.models.linear.diagnosis import Diagnosis

LEVEL = 0.05
MOST_ROWS_SHOWN = 15


def _explain_errors(report: Diagnosis) -> list[Element]:
    evidence = report._evidence
    others, events = (counted(evidence.count(evidence.block.y == y), "row") for y in (0, 1))
    return [
        Heading("1. The errors take two values"),
        "The model is y = p + u, where p = x'β is the probability that y = 1 and u is the error. "
        f"So u = 1 − p where y = 1 ({events}), and u = −p where y = 0 ({others}).",
        "Verdict: the errors cannot be normal, so t and F tests are valid only in large samples.",
    ]


def _explain_variance(report: Diagnosis) -> list[Element]:
    finding = [
        "The variance of the error is Var(u | x) = p(1 − p), so it changes with x. Two tests look "
        "for this, and a small p-value is evidence against a constant variance.",
        _outcome("Breusch–Pagan", report.breusch_pagan),
        _outcome("White", report.white),
    ]
    covariance = report._evidence.robust
    if covariance.dependence:
        finding.append(f"They are score tests, which allow for {covariance.dependence}.")
    seen = [
        "neither test detects heteroskedasticity at the 5% level, but it is there whenever "
        "p(1 − p) differs between rows",
        "one of the two tests detects heteroskedasticity at the 5% level",
        "both tests detect heteroskedasticity at the 5% level",
    ][sum(test.pvalue < LEVEL for test in (report.breusch_pagan, report.white))]
    names = {"ols": "OLS", "classical_se": "Classical SE", "robust_se": "Robust SE"}
    advice = "Report robust standard errors."
    if covariance.dependence:
        names["clustered_se"] = _errors_heading(report)
        advice = (
            f"Both kinds take the rows as independent. Report the last column, which allows for "
            f"{covariance.dependence} and for heteroskedasticity too."
        )
    return [
        Heading("2. The errors are heteroskedastic"),
        " ".join(finding),
        *_shown(report.slopes, names),
        " ".join([f"Verdict: {seen}.", *_error_ratio(report.slopes), advice]),
    ]


def _outcome(name: str, test: HypothesisTest) -> str:
    result = "no test" if np.isnan(test.statistic) else phrase(test)
    return " ".join([f"{name}: {result}.", *test.notes])


def _errors_kind(report: Diagnosis) -> str:
    """Name the standard errors that the reader should report."""
    covariance = report._evidence.robust
    return "survey" if covariance.survey else "clustered" if covariance.clusters else "robust"


def _errors_heading(report: Diagnosis) -> str:
    return f"{_errors_kind(report).capitalize()} SE"


def _error_ratio(slopes: pd.DataFrame) -> list[str]:
    """Return a sentence on the size of the robust errors, or none if the fit is exact."""
    ratios = slopes["robust_se"] / slopes["classical_se"]
    ratios = ratios[np.isfinite(ratios)]
    if ratios.empty:
        return []
    low, high = f"{ratios.min():.2f}", f"{ratios.max():.2f}"
    if len(slopes) == 1:
        return [f"The robust standard error (SE) is {low} times the classical one."]
    size = low if low == high else f"between {low} and {high}"
    return [f"The robust standard errors (SE) are {size} times the classical ones."]


def _explain_impossible(report: Diagnosis) -> list[Element]:
    rows, outside = report._evidence.ols.nobs, report.below_zero + report.above_one
    if outside:
        verdict = (
            f"in {counted(outside, 'row')} ({percent(outside / rows)}), the fitted value cannot "
            "be a probability. This alone does not show that OLS is biased. Step 4 tests that."
        )
    else:
        verdict = (
            "every fitted value lies in [0, 1] in this sample. Other values of x may still give "
            "an impossible prediction."
        )
    return [
        Heading("3. Fitted values can be impossible"),
        "A probability lies between 0 and 1, but a straight line has no limits. The "
        f"{rows:,} fitted values run from {report.lowest:.3f} to {report.highest:.3f}, with "
        f"{report.below_zero:,} below 0 and {report.above_one:,} above 1.",
        f"Verdict: {verdict}",
    ]


def _explain_covariance(report: Diagnosis) -> list[Element]:
    # What is zero but for rounding error is shown as zero.
    table = report.covariance
    table = table.mask(table.abs().lt(1e-9 * table["within"].abs(), axis=0), 0.0)
    example = table.loc[report._leading]
    if report._evidence.has_constant:
        pooled = "OLS always makes this sum zero, so the zero says nothing about the true error."
    else:
        pooled = (
            "This model has no intercept, so the sum need not be zero. With an intercept OLS "
            "always makes it zero, so it says nothing about the true error."
        )
    names = {
        "given_y0": "Given y=0",
        "given_y1": "Given y=1",
        "within": "Within",
        "between": "Between",
        "pooled": "Pooled",
    }
    return [
        Heading("4. Is Cov(u, x) ≠ 0? The question has three senses"),
        "Sense 1: the residual, given the outcome. Among rows with the same y, the residual falls "
        f"as the fitted value rises. So it moves with x: its covariance with {report._leading} "
        f"is {decimal(example['given_y0'])} where y = 0, and {decimal(example['given_y1'])} where "
        "y = 1. This happens even when the model is right, so it is not endogeneity.",
        "Sense 2: the residual, over all rows. This covariance (Pooled) is the average of the two "
        "in sense 1 (Within), plus the covariance of the two groups' means (Between). "
        f"{pooled}",
        *_shown(table, names),
        "Sense 3: the structural error, y − x'β with the true β. Suppose that the probability "
        "follows x'β between 0 and 1, and is flat outside. This is the ramp model. If the true "
        "x'β leaves [0, 1] for some rows, the error is correlated with x, and OLS is biased for β "
        "even in large samples (Horrace and Oaxaca 2006). Impossible predictions are endogeneity "
        "in this case only. There is no such bias if the true x'β stays in [0, 1], or if you want "
        "only the straight line that is closest to the probability.",
        *_bias(report, table["structural"]),
    ]


def _bias(report: Diagnosis, structural: pd.Series) -> list[Element]:
    if isinstance(report._evidence.ramp, str):
        return [report._evidence.ramp, "Verdict: sense 3 cannot be estimated from these data."]
    if not report.below_zero + report.above_one:
        return [
            "Verdict: every fitted value lies in [0, 1], so the ramp model and OLS give the same "
            "estimates. There is no sign of endogeneity in sense 3, and the p-value of the test "
            "for it is 1."
        ]
    if np.isnan(report.bias_test.pvalue):
        verdict = "the difference cannot be tested in these data."
    elif report.bias_test.pvalue < LEVEL:
        verdict = (
            "the slopes differ at the 5% level. If the ramp is the true model, there is "
            "endogeneity in sense 3, and OLS is biased for β."
        )
    else:
        verdict = (
            "the slopes do not differ at the 5% level, so these data do not show endogeneity in "
            "sense 3."
        )
    names = {"structural": "Cov(y − x'β, x)", "ols": "OLS", "ramp": "Ramp", "bias": "OLS − ramp"}
    return [
        "The table takes the ramp model's estimate as the true β.",
        *_shown(report.slopes.join(structural), names),
        _outcome("Test that OLS and the ramp have the same slopes", report.bias_test),
        f"Verdict: {verdict}",
    ]


def _explain_mean(report: Diagnosis) -> list[Element]:
    heading = Heading("5. Is E[u | x] = 0?")
    opening = (
        "If the probability is a straight line, the error has mean zero at every x. That can fail "
        "even when Cov(u, x) = 0. The RESET test adds the square and the cube of the fitted value "
        "to the model, and asks whether they matter."
    )
    if not report.reset.df:
        return [heading, opening, f"The test cannot be made here. {report.reset.notes[0]}"]
    if report.reset.pvalue < LEVEL:
        verdict = (
            "the test rejects a straight line at the 5% level. The mean of the error changes "
            "with x."
        )
    else:
        verdict = "the test does not reject a straight line at the 5% level."
    return [heading, f"{opening} Robust RESET: {phrase(report.reset)}.", f"Verdict: {verdict}"]


def _advise(report: Diagnosis) -> list[Element]:
    table = report.effects.dropna(subset="LPM")
    rivals = table.columns.drop(["LPM", "std_error"])
    gaps = table[rivals].sub(table["LPM"], axis=0).abs()
    allowed = np.maximum(table["std_error"], 0.1 * table["LPM"].abs())
    apart = table.index[gaps.gt(allowed, axis=0).any(axis=1)]
    opening = (
        "An average effect is the change in the probability when a variable rises by one unit, "
        "averaged over the rows."
    )
    if rivals.empty or table.empty:
        verdict = (
            "the linear probability model (LPM) cannot be compared with logit or probit here. If "
            f"you keep it, use {_errors_kind(report)} standard errors."
        )
    else:
        opening += (
            " The table compares the linear probability model (LPM) with "
            f"{listing(rivals.str.lower(), '')}. A gap counts as large if it is more than the "
            "LPM's standard error, and also more than 10% of the LPM's effect."
        )
        if apart.empty:
            verdict = (
                "no gap is large. This is common, even when OLS is biased for β. For average "
                f"effects, the LPM with {_errors_kind(report)} standard errors is enough. To "
                "predict probabilities, use logit or probit."
            )
        else:
            verdict = (
                f"the gap is large for {listing(apart, '')}. Prefer logit or probit, or let the "
                "LPM bend by adding terms such as squares."
            )
    names = {name: name for name in report.effects} | {"std_error": _errors_heading(report)}
    return [
        Heading("6. What to do"),
        opening,
        *_shown(report.effects, names),
        *report._effect_notes,
        f"Verdict: {verdict}",
    ]


def _shown(table: pd.DataFrame, names: dict[str, str]) -> list[Element]:
    if table.empty:
        return []
    elements: list[Element] = [
        labelled_grid(table[list(names)].rename(columns=names).head(MOST_ROWS_SHOWN))
    ]
    if len(table) > MOST_ROWS_SHOWN:
        elements.append(f"The first {MOST_ROWS_SHOWN} of {len(table)} rows are shown.")
    return elements


# In the order of the panels, each of which illustrates one step.
STEPS: list[Callable[[Diagnosis], list[Element]]] = [
    _explain_errors,
    _explain_variance,
    _explain_impossible,
    _explain_covariance,
    _explain_mean,
    _advise,
]
