"""What is wrong with the linear probability model, argued from the user's own data."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.effects.margins import Effects
from econ_binary.effects.requests import Where
from econ_binary.errors import DataError, EconBinaryError, check_choice, silenced
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.keys import EstimateKey
from econ_binary.estimation.least_squares import Ols
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.separation import Separated
from econ_binary.estimation.single_index import index_problem
from econ_binary.inference.covariance import Covariance, estimate_covariance
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.fit import Fit
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.inference.options import CovarianceOptions
from econ_binary.inference.sandwich import sandwich
from econ_binary.models.linear.diagnosis_panels import PANELS
from econ_binary.models.linear.diagnosis_steps import STEPS
from econ_binary.models.linear.evidence import Evidence
from econ_binary.numerics.families import Bernoulli, outside_unit
from econ_binary.numerics.linalg import variances_of
from econ_binary.numerics.links import LOGIT, PROBIT
from econ_binary.numerics.prediction import square_root
from econ_binary.report import style
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading, Picture
from econ_binary.report.html import to_html
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.results.plots import whole_figure
from econ_binary.sampling.design import SamplingDesign

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Diagnosis(Displayed):
    """The report of ``LPM(...).fit().diagnose()``.

    Attributes
    ----------
    breusch_pagan, white : HypothesisTest
        n·R² of the squared residuals on the regressors, and on their squares and products too.
        Under clusters, weights or a survey design they are score tests with the design's variance.
    reset : HypothesisTest
        Score test of the fitted value's square and cube, with the design's variance.
    below_zero, above_one : int
        Fitted values outside [0, 1]; ``lowest`` and ``highest`` say how far.
    covariance : pandas.DataFrame
        The three senses of Cov(u, x), with a row for each regressor. Sense 1 is the residual's
        covariance among rows with one outcome: ``given_y0`` and ``given_y1``. Sense 2 is its
        covariance over all rows: ``pooled``, the sum of ``within`` and ``between``. Sense 3 is
        ``structural``: the covariance of y − x'β, with β from the ramp model P = clip(x'β, 0, 1).
    slopes : pandas.DataFrame
        ``ols``, ``classical_se``, ``robust_se``, ``ramp``, and ``bias``, which is OLS minus ramp.
        Under clusters or a survey design there is ``clustered_se`` too.
    bias_test : HypothesisTest
        Wald test that ``bias`` is zero.
    effects : pandas.DataFrame
        Average effects from the LPM, with its robust or clustered error, and from logit and probit.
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
    _effect_entries: dict[str, EstimateKey]  # by the rows of ``effects``

    def __init__(self, fit: Ols, like: Covariance) -> None:
        fit.sample.parts.whole("diagnose()")
        evidence = Evidence(fit, estimate_covariance(fit, like.for_auxiliary(robust=True)))
        if not evidence.regressors:
            raise DataError("The model has no regressor, so there is nothing to diagnose.")
        fitted = evidence.fitted
        outside = outside_unit(fitted)
        slopes = _slopes(evidence)
        effects, changes, notes, entries = _average_effects(evidence)
        self._set(
            _evidence=evidence,
            slopes=slopes,
            _leading=(slopes["ols"] / slopes["classical_se"]).abs().fillna(0).idxmax(),
            breusch_pagan=evidence.breusch_pagan(),
            white=evidence.white(),
            reset=evidence.reset(),
            below_zero=evidence.count(outside & (fitted < 0)),
            above_one=evidence.count(outside & (fitted > 1)),
            lowest=float(fitted.min()),
            highest=float(fitted.max()),
            covariance=evidence.covariances(),
            bias_test=evidence.bias_test(),
            _effect_entries=entries,
            effects=effects,
            _typical_changes=changes,
            _effect_notes=notes,
        )

    def tidy(self) -> pd.DataFrame:
        """Return a row per test."""
        return pd.concat(
            [test.tidy() for test in (self.breusch_pagan, self.white, self.bias_test, self.reset)],
            ignore_index=True,
        )

    def plot(
        self, panel: str | None = None, *, labels: LabelDict | None = None, ax: Any = None
    ) -> Any:
        """Draw all six panels and return the Figure, or draw one and return its Axes.

        The panels are ``"errors"``, ``"variance"``, ``"impossible"``, ``"covariance"``, ``"mean"``
        and ``"effects"``.
        """
        check_choice("panel", panel, [None, *PANELS])
        words = Labels(labels, self._evidence.ols.sample.names)
        if panel is not None:
            own: Axes = style.axes(ax)
            PANELS[panel](self, words, own)
            style.relabel(words, own)
            return own
        grid = style.panels(ax, len(PANELS), size=(4.2, 3.9))
        for draw, own in zip(PANELS.values(), grid, strict=True):
            draw(self, words, own)
        style.relabel(words, *grid)
        return whole_figure(grid, ours=ax is None)

    def _repr_html_(self) -> str:
        elements: list[Element] = [self._title()]
        for panel, step in zip(PANELS, STEPS, strict=True):
            elements += [
                *step(self),
                Picture(
                    style.png(functools.partial(PANELS[panel], self, Labels())),
                    f"The {panel} panel",
                ),
            ]
        return to_html(elements)

    def _document(self) -> list[Element]:
        return [self._title(), *(element for step in STEPS for element in step(self))]

    def _title(self) -> Heading:
        return Heading(
            "Diagnosis of the linear probability model for "
            f"{self._evidence.ols.sample.outcome.name}, by OLS"
        )


def _slopes(evidence: Evidence) -> pd.DataFrame:
    fit, rows = evidence.ols, evidence.ols.parameter_map.transform[evidence.regressors]
    assert fit.classical is not None
    covariances = {"classical_se": fit.classical, "robust_se": evidence.robust.matrix}
    if evidence.robust.dependence:
        covariances["robust_se"] = sandwich(fit, SamplingDesign(fit.sample), "robust")
        covariances["clustered_se"] = evidence.robust.matrix
    errors = {name: square_root(variances_of(rows, v)) for name, v in covariances.items()}
    if lost := evidence.robust.lost:
        errors[list(errors)[-1]][lost.marks(rows)] = np.nan
    ramp = np.nan if isinstance(evidence.ramp, str) else rows @ evidence.ramp.point
    columns = {
        "ols": rows @ fit.point,
        **errors,
        "ramp": ramp,
        "bias": rows @ fit.point - ramp,
    }
    return pd.DataFrame(
        columns, index=[fit.parameter_map.parameters[j].term for j in evidence.regressors]
    )


def _average_effects(
    evidence: Evidence,
) -> tuple[pd.DataFrame, pd.Series, list[str], dict[str, EstimateKey]]:
    """Return the effects by model, each variable's typical change, notes, and each row's entry."""

    def margins(fit: Equations, covariance: Covariance) -> Estimates:
        with silenced():  # the report prints the notes itself
            effects = Effects(
                Fit.of(fit, covariance), fit.sample, fit.regressors, fit.sample.outcome.subject
            )
            return Estimates(effects.margins([], Where(), True, "dydx"))

    try:
        own = margins(evidence.ols, evidence.robust)
    except EconBinaryError as error:
        return (
            pd.DataFrame(columns=["LPM", "std_error"], dtype=float),
            pd.Series(dtype=float),
            [str(error)],
            {},
        )
    table = pd.DataFrame({"LPM": own.params, "std_error": own.bse})
    notes = list(own.notes)
    for link in (LOGIT, PROBIT):
        try:
            fit = maximise(index_problem(evidence.ols.sample, Bernoulli(link)))
            table[link.name.title()] = margins(
                fit, estimate_covariance(fit, CovarianceOptions())
            ).params
        except Separated as found:
            notes.append(f"There is no {link.name} to compare with: {found.finding}.")
        except EconBinaryError as error:
            notes.append(f"There is no {link.name} to compare with. {error}")
    changes = [
        evidence.ols.regressors.variables[key.name].deviation
        if key.change and key.change.ends is None
        else 1.0
        for key in own._numbers.keys
    ]
    entries = dict(zip(table.index, own._numbers.keys, strict=True))
    return table, pd.Series(changes, index=table.index), notes, entries
