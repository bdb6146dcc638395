"""The result of the linear probability model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from econ_binary.common import Array, PerRow
from econ_binary.diagnostics import goodness
from econ_binary.diagnostics.goodness import RESIDUALS
from econ_binary.errors import EconBinaryError, check_choice, warn
from econ_binary.estimation.least_squares import LeastSquares, ols
from econ_binary.estimation.single_index import index_problem
from econ_binary.fixed_effects import prediction
from econ_binary.fixed_effects.least_squares import AbsorbedSquares
from econ_binary.inference.hypothesis import HypothesisTest, TestSet
from econ_binary.models.instrumental import result as instrumented
from econ_binary.models.linear.diagnosis import Diagnosis
from econ_binary.models.linear.wild import wild_test
from econ_binary.numerics.families import Linear, outside_unit
from econ_binary.numerics.matrix import Block
from econ_binary.results.base import FactList
from econ_binary.results.inference import InferenceResult
from econ_binary.sample.sample import Part
from econ_binary.saving import stored

if TYPE_CHECKING:
    from econ_binary.models.linear.lpm import LPM  # noqa: F401

_NAMES = {"ols": "LPM", "gls": "LPM (GLS)", "ramp": "LPM (ramp)", "2sls": "LPM (2SLS)"}


class LPMResult(InferenceResult["LPM"]):
    """The result of ``LPM``. Its tests use Student's t and F."""

    _equations: LeastSquares

    fixed_effects = prediction.fixed_effects
    first_stage = instrumented.first_stage
    first_stage_test = instrumented.first_stage_test
    hosmer_lemeshow = instrumented.hosmer_lemeshow
    calibration = instrumented.calibration
    wild_test = wild_test

    _model_notes = instrumented.weak_instruments
    _first_stage_f = instrumented.first_stage_f

    @property
    def _name(self) -> str:
        return _NAMES[self._fit.method]

    @stored("outcome_sums")
    def _sums(self) -> Array:
        """The weight, the outcome net of any offset, and its square, under the fit's weights."""

        mean_square = self._sample.outcome.mean_square

        def sums(block: Block) -> Array:
            y = block.y - block.row_offsets
            squares = y * y + (mean_square(block.y) - block.y * block.y)
            return np.array([block.total_weight, block.weigh(y).sum(), block.weigh(squares).sum()])

        return self._equations.weighted_blocks.reduce(sums)

    @stored("ssr")
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return float(self._equations.ssr)

    @property
    def rsquared(self) -> float:
        """1 − SSR / SST. As in statsmodels, SST is uncentred where there is no constant."""
        weight, total, squares = self._sums
        return float(
            1
            - self.ssr / (squares - total**2 / weight * (self.df_model < self._fit.parameter_count))
        )

    @property
    def rsquared_adj(self) -> float:
        """R² adjusted for the degrees of freedom."""
        constants = min(self._fit.parameter_count - self.df_model, 1)
        return 1 - (1 - self.rsquared) * (self.nobs - constants) / self.df_resid

    @stored("rsquared_within")
    def rsquared_within(self) -> float:
        """1 − SSR / (the SSR of the absorbed effects alone); NaN where none are absorbed."""
        if not isinstance(self._equations, AbsorbedSquares) or not self._equations.within_squares:
            return np.nan
        return 1 - self.ssr / self._equations.within_squares

    @property
    def fvalue(self) -> float:
        """The F statistic of all slopes, from this result's covariance."""
        return self.wald_test().statistic

    @property
    def f_pvalue(self) -> float:
        """Its p-value."""
        return self.wald_test().pvalue

    @stored("llf")
    def llf(self) -> float:
        """OLS's normal log-likelihood, not comparable with a logit's; NaN for other methods."""
        if self._fit.method != "ols" or not self.ssr:
            return np.nan
        return float(-self.nobs / 2 * (np.log(2 * np.pi * self.ssr / self.nobs) + 1))

    @property
    def _inverse_information(self) -> Array:
        return super()._inverse_information * self.ssr / self.nobs

    def diagnose(self) -> Diagnosis:
        """Show, on these data, what is and is not wrong with OLS on a binary outcome.

        Examples
        --------
        >>> report = eb.LPM(formula, mroz).fit().diagnose()
        >>> report.below_zero, report.above_one
        (16, 17)
        """
        if self._sample.outcome.fractional:
            raise EconBinaryError(
                "diagnose() examines OLS on rows of 0 or 1, and not on shares or counts. Compare "
                "margins() with those of FractionalLogit, or of Logit with trials=."
            )
        if self._first_stage_f:
            raise EconBinaryError(
                "diagnose() examines OLS. With instruments use exogeneity_test(), "
                "first_stage_test() and overidentification_test()."
            )
        self._refuse_absorbed("diagnose()")
        equations = self._equations.ordinary or ols(index_problem(self.model._sample, Linear()))
        return Diagnosis(equations, self._covariance)

    def link_test(self) -> HypothesisTest:
        """Refit on the fitted value and its square, and test the square, as Stata does."""
        self._refuse_absorbed("The link test")
        if self._equations.ordinary is None:
            raise EconBinaryError(
                "The link test is defined here for method='ols' without instruments."
            )
        return goodness.link_test(self._equations, Linear(), self._covariance)

    def exogeneity_test(self) -> HypothesisTest:
        """Add the first-stage residuals to OLS and test them, with this kind of covariance."""
        return instrumented.required(self.model._instruments).exogeneity(self._covariance)

    def overidentification_test(self) -> HypothesisTest:
        """Return Sargan's test, or under robust or clustered errors Wooldridge's score test."""
        return instrumented.required(self.model._instruments).overidentification(
            self._equations, self._covariance
        )

    def residuals(self, kind: str = "response") -> PerRow:
        """Return y − p. Other kinds are NaN, with a warning, where p is not a probability."""
        check_choice("kind", kind, RESIDUALS)
        if kind in ("pearson", "deviance"):
            residuals = goodness.residuals_of(kind, self._sample)
            probabilities = self._scorer.probabilities
            if outside := self._sample.parts.reduce(
                lambda part: outside_unit(probabilities(part)[:, 1]).sum()
            ):
                warn(
                    f"{outside:,} fitted values are outside [0, 1], so their {kind} residuals are "
                    "NaN."
                )
            return self._per_row(
                None,
                lambda part: np.where(
                    outside_unit((p := probabilities(part))[:, 1]),
                    np.nan,
                    residuals(part.block, p),
                ),
                name=kind,
                outcome=True,
            )
        return super().residuals("response")

    def influence(self) -> pd.DataFrame:
        """Return OLS's ``leverage``, ``cooks_distance`` and ``standardized_residual``."""
        self._refuse_absorbed("An influence measure")
        if self._equations.ordinary is None:
            raise EconBinaryError(
                "Influence measures are defined here for method='ols' without instruments."
            )
        probabilities = self._scorer.probabilities
        scale = np.sqrt(self.ssr / self.df_resid)

        def standardised(part: Part) -> Array:
            return np.asarray((part.block.y - probabilities(part)[:, 1]) / scale)

        return goodness.influence_of(self._equations, standardised)

    def pseudo_r2(self, kind: str | None = None) -> float | pd.Series:
        """Return the measures that need no likelihood, ``efron`` and ``tjur``, or the one named."""
        measures = goodness.prediction_measures(self._sample, self._scorer.known)
        return goodness.pick_measure(measures, kind)

    def lr_test(self, *hypotheses: Any) -> NoReturn:
        """Refused, like ``score_test``: the errors are not normal, so there is no likelihood."""
        raise EconBinaryError(
            "The LPM is fitted by least squares and has no valid likelihood. Use the Wald test, "
            "wald_test()."
        )

    score_test = lr_test

    def test(self, *hypotheses: Any) -> TestSet:
        """Return the Wald F test, the one of the three that applies."""
        return TestSet(
            "Tests",
            {"Wald": self.wald_test(*hypotheses)},
            ["The LPM has no likelihood, so it has no LR or score test."],
        )

    def _overall_test(self) -> tuple[str, HypothesisTest]:
        return "F test" if self._covariance.classical else "Wald test", self.wald_test()

    def _statistics(self) -> dict[str, Any]:
        statistics = {"rsquared": self.rsquared, "rsquared_adj": self.rsquared_adj}
        if self._sample.spec.absorbed:
            statistics["rsquared_within"] = self.rsquared_within
        statistics |= instrumented.statistics(self)
        return super()._statistics() | statistics

    def _fit_facts(self) -> FactList:
        facts = [
            *instrumented.facts(self),
            ("R²", f"{self.rsquared:.4f}"),
            ("Adjusted R²", f"{self.rsquared_adj:.4f}"),
        ]
        if self._sample.spec.absorbed:
            facts.append(("Within R²", f"{self.rsquared_within:.4f}"))
        return facts
