"""The result of the linear probability model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from econ_binary.common import Array
from econ_binary.diagnostics import goodness
from econ_binary.errors import EconBinaryError, check_choice, warn
from econ_binary.estimation.least_squares import ols, row_sum
from econ_binary.estimation.single_index import index_problem
from econ_binary.formula.sample import Part
from econ_binary.formula.variables import find_variable
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.hypothesis import HypothesisTest, TestSet
from econ_binary.models.instrumental.result import Instrumented
from econ_binary.models.linear.diagnosis import Diagnosis
from econ_binary.numerics.families import Linear, outside_unit
from econ_binary.numerics.matrix import Block
from econ_binary.results.base import FactList
from econ_binary.results.binary import OneIndex


class LPMResult(OneIndex, Instrumented):
    """The result of ``LPM``. Its tests use Student's t and F."""

    @property
    def _name(self) -> str:
        return (
            "LPM"
            if self._fit.method == "ols"
            else f"LPM ({'ramp' if self._fit.method == 'ramp' else self._fit.method.upper()})"
        )

    @cached_property
    def _sums(self) -> Array:
        """The weight, the outcome net of any offset, and its square, under the fit's weights."""

        def sums(block: Block) -> Array:
            y = block.y - (0.0 if block.offset is None else block.offset)
            return np.array(
                [block.row_weights.sum(), block.weigh(y).sum(), block.weigh(y * y).sum()]
            )

        return row_sum(self._fit.problem).blocks.reduce(sums)

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return float(-2 * self._fit.value)

    @property
    def rsquared(self) -> float:
        """1 − SSR / SST. As in statsmodels, SST is uncentred where there is no constant."""
        weight, total, squares = self._sums
        return float(
            1 - self.ssr / (squares - total**2 / weight * (self.df_model < len(self._fit.point)))
        )

    @property
    def rsquared_adj(self) -> float:
        """R² adjusted for the degrees of freedom."""
        return 1 - (1 - self.rsquared) * (self.df_resid + self.df_model) / self.df_resid

    @property
    def fvalue(self) -> float:
        """The F statistic of all slopes, from this result's covariance."""
        return self.wald_test().statistic

    @property
    def f_pvalue(self) -> float:
        """Its p-value."""
        return self.wald_test().pvalue

    @property
    def llf(self) -> float:
        """OLS's normal log-likelihood, not comparable with a logit's; NaN for other methods."""
        if self._fit.method != "ols" or not self.ssr:
            return np.nan
        return float(-self.nobs / 2 * (np.log(2 * np.pi * self.ssr / self.nobs) + 1))

    def diagnose(self) -> Diagnosis:
        """Show, on these data, what is and is not wrong with OLS on a binary outcome.

        Examples
        --------
        >>> report = eb.LPM(formula, mroz).fit().diagnose()
        >>> report.below_zero, report.above_one
        (16, 17)
        """
        if self._fit.method == "2sls":
            raise EconBinaryError(
                "diagnose() examines OLS. With instruments use exogeneity_test(), "
                "first_stage_test() and overidentification_test()."
            )
        fit = (
            self._fit
            if self._fit.method == "ols"
            else ols(index_problem(self.model._sample, Linear()))
        )
        return Diagnosis(fit, self._covariance)

    def interaction(
        self,
        first: str,
        second: str,
        *,
        at: Mapping[str, Any] | None = None,
        by: Any = None,
        atmeans: bool = False,
    ) -> Estimates:
        """Return the interaction effect. The ramp has none for two continuous columns."""
        pair = [find_variable(name, self._fit.variables) for name in (first, second)]
        if self._fit.method == "ramp" and all(v.levels is None and not v.dummy for v in pair):
            raise EconBinaryError(
                f"The ramp has kinks, so it has no cross derivative. "
                f"Use margins('{first}', at={{'{second}': [a, b]}})."
            )
        return super().interaction(first, second, at=at, by=by, atmeans=atmeans)

    def link_test(self) -> HypothesisTest:
        """Refit on the fitted value and its square, and test the square, as Stata does."""
        if self._fit.method != "ols":
            raise EconBinaryError(
                "The link test is defined here for method='ols' without instruments."
            )
        return super().link_test()

    def exogeneity_test(self) -> HypothesisTest:
        """Add the first-stage residuals to OLS and test them, with this kind of covariance."""
        return self._instruments.exogeneity(self._covariance)

    def overidentification_test(self) -> HypothesisTest:
        """Return Sargan's test, or under robust or clustered errors Wooldridge's score test."""
        return self._instruments.overidentification(self._fit, self._covariance)

    def residuals(self, kind: str = "response") -> Any:
        """Return y − p. Other kinds are NaN, with a warning, where p is not a probability."""
        check_choice(
            "kind", kind, ["response", "pearson", "deviance", "generalized", "generalised"]
        )
        if kind in ("pearson", "deviance"):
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
                    goodness.residuals_of(kind, part.block.y, p),
                ),
                name=kind,
                outcome=True,
            )
        return super().residuals("response")

    def influence(self) -> Any:
        """Return OLS's ``leverage``, ``cooks_distance`` and ``standardized_residual``."""
        if self._fit.method != "ols":
            raise EconBinaryError(
                "Influence measures are defined here for method='ols' without instruments."
            )
        probabilities = self._scorer.probabilities
        scale = np.sqrt(self.ssr / self.df_resid)

        def standardised(part: Part) -> Array:
            return np.asarray((part.block.y - probabilities(part)[:, 1]) / scale)

        return goodness.influence_of(self._fit, standardised)

    def pseudo_r2(self, kind: str | None = None) -> Any:
        """Return the measures that need no likelihood, ``efron`` and ``tjur``, or the one named."""
        scorer = self._scorer
        sums = self._sample.parts.reduce(lambda part: goodness.probability_sums(scorer.known(part)))
        return goodness.pick_measure(goodness.probability_measures(sums), kind)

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
        return super()._statistics() | {
            "rsquared": self.rsquared,
            "rsquared_adj": self.rsquared_adj,
        }

    def _fit_facts(self) -> FactList:
        return [
            *self._instrument_facts(),
            ("R²", f"{self.rsquared:.4f}"),
            ("Adjusted R²", f"{self.rsquared_adj:.4f}"),
        ]

    def _notes(self) -> list[str]:
        advice = {
            "gls": (
                "Classical errors take the weights as right, which they are not for rows near 0 "
                "or 1, and can be much too small. Prefer cov_type='robust'."
            ),
            "ramp": (
                "These errors take the ramp for the true model. Those of cov_type='bootstrap' do "
                "not."
            ),
        }.get(
            self._fit.method,
            "Classical errors assume a constant variance, but a binary outcome's is p(1 − p): "
            "the errors are heteroskedastic. Prefer fit(cov_type='robust').",
        )
        sandwiched_ramp = self._fit.method == "ramp" and self.cov_type != "bootstrap"
        return super()._notes() + [advice] * (self._covariance.classical or sandwiched_ramp)
