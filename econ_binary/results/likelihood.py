"""A result fitted by maximum likelihood."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics import goodness
from econ_binary.errors import DataError, EconBinaryError, check_choice, counted, listing, warn
from econ_binary.inference import restricted
from econ_binary.inference.hypothesis import HypothesisTest, TestSet, wald
from econ_binary.numerics.distributions import upper_tail
from econ_binary.numerics.linalg import independent_columns
from econ_binary.results import plots
from econ_binary.results.base import FactList
from econ_binary.results.inference import InferenceResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHODS = {"newton": "Newton", "gd": "gradient descent", "bfgs": "BFGS"}


class LikelihoodResult(InferenceResult):
    """A maximum-likelihood fit, with the tests and measures that rest on its likelihood."""

    _has_pseudo_r2 = True  # false where the likelihood also has a density in it

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return float(self._fit.value)

    @cached_property
    def _null(self) -> tuple[Array, float]:
        if not self._fit.likelihood:
            return self._fit.point, np.nan
        return restricted.maximise_under(self._fit, *self._restriction(())[:2])[:2]

    @property
    def llnull(self) -> float:
        """The log-likelihood with every slope at zero. Constants and the offset stay."""
        return float(self._null[1])

    @property
    def llr(self) -> float:
        """The likelihood-ratio statistic of all slopes."""
        return float(np.maximum(2 * (self._fit.value - self._null[1]), 0))

    @property
    def llr_pvalue(self) -> float:
        """Its p-value, which takes the model as right and the rows as independent."""
        if self._sample.spec.weighting == "survey":
            warn(
                "Under survey weights the likelihood ratio is not χ², so llr_pvalue is NaN. Use "
                "wald_test()."
            )
            return np.nan
        if self._covariance.clusters:
            warn("llr_pvalue takes the rows as independent, and ignores clusters. Use wald_test().")
        return upper_tail(self.llr, self.df_model)

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R²: 1 − llf / llnull."""
        return 1 - self.llf / self.llnull if self._has_pseudo_r2 else np.nan

    @property
    def history(self) -> pd.DataFrame:
        """A row per iteration from 0: ``loglik``, ``gradient_norm``, ``step`` and coefficients."""
        return self._fit.problem.history(self._fit.path)

    def plot_history(self, *, ax: Axes | None = None) -> Axes:
        """Draw how the gradient shrinks. Pass one ``ax`` to several results to compare them."""
        return plots.optimiser_path(
            self.history, _METHODS.get(self._fit.method, self._fit.method), ax
        )

    def pseudo_r2(self, kind: str | None = None) -> Any:
        """Return every pseudo R² that applies, as a Series, or the one named.

        They are ``mcfadden``, ``mcfadden_adjusted``, ``cox_snell``, ``nagelkerke``, ``efron``,
        ``tjur`` and ``mckelvey_zavoina``.

        Examples
        --------
        >>> round(res.pseudo_r2("mcfadden"), 4)
        0.2197
        """
        return goodness.pick_measure(self._measures(), kind)

    def _measures(self) -> dict[str, float]:
        measures = (
            goodness.likelihood_measures(self.llf, self.llnull, self.nobs, len(self._fit.point))
            if self._has_pseudo_r2
            else {}
        )
        if self._is_binary:
            scorer = self._scorer
            measures |= goodness.probability_measures(
                self._sample.parts.reduce(
                    lambda part: goodness.probability_sums(scorer.known(part))
                )
            )
        return measures

    def _obstacle(self) -> str | None:
        """Say why the likelihood cannot be trusted for a test, if it cannot."""
        if not self._fit.likelihood:
            return f"method={self._fit.method!r} does not maximise a likelihood"
        if not self._covariance.classical:
            return (
                "it takes the likelihood as right, and this result's errors are "
                f"{self._covariance.description}"
            )
        return None

    def _require_likelihood(self, what: str, instead: str = "wald_test()") -> None:
        if obstacle := self._obstacle():
            raise EconBinaryError(
                f"{what} is not valid here: {obstacle}. Use the Wald form, {instead}."
            )

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return intervals in the columns 0 and 1: ``"wald"``, ``"profile"`` or ``"percentile"``.

        Examples
        --------
        >>> res.conf_int(method="profile").loc["educ"].round(3).tolist()
        [0.137, 0.308]
        """
        check_choice("method", method, ["wald", "profile", "percentile"])
        if method != "profile":
            return super().conf_int(alpha, method=method)
        self._require_likelihood("A profile interval", "conf_int()")
        return pd.DataFrame(
            restricted.profile_intervals(self._fit, alpha), index=self._fit.parameter_map.labels
        )

    def lr_test(self, *hypotheses: Any) -> HypothesisTest:
        """Return 2(ℓ − ℓ₀), for data columns by name, linear equations, or another, nested result.

        Examples
        --------
        >>> res.lr_test("exper").df
        2
        """
        self._require_likelihood("The likelihood-ratio test")
        if len(hypotheses) == 1 and isinstance(hypotheses[0], InferenceResult):
            return self._against(hypotheses[0])
        return restricted.likelihood_ratio(self._fit, *self._restriction(hypotheses))

    def _against(self, other: InferenceResult) -> HypothesisTest:
        if not isinstance(other, LikelihoodResult) or not self.model._nests(other.model):
            raise EconBinaryError(
                f"A {self._name} and a {other._name} cannot be compared by a likelihood ratio, "
                "since what they maximise differs in form. Use aic or bic, or name the variables "
                "to test."
            )
        other._require_likelihood("The likelihood-ratio test")
        if not self._sample.same_rows(other._sample):
            raise DataError(
                "The two results use different rows, outcomes or weights "
                f"({self._sample.rows_used:,} and {other._sample.rows_used:,} rows), so their "
                "likelihoods cannot be compared. Name the variables instead, as in lr_test('x'): "
                "that refits on the same sample."
            )
        small, large = sorted((self, other), key=lambda result: len(result._fit.point))
        df = len(large._fit.point) - len(small._fit.point)
        if not df or large.llf < small.llf - 1e-8 or not small._lies_in(large):
            raise EconBinaryError(
                "Neither model is nested in the other, so the likelihood ratio is not χ². "
                "Compare aic or bic."
            )
        extra = [
            label
            for label in large._fit.parameter_map.labels
            if label not in small._fit.parameter_map.labels
        ]
        null = (
            f"the smaller model is right: {listing(extra, '')} can be left out"
            if len(extra) == df
            else "the smaller model is right"
        )
        return HypothesisTest(
            "Likelihood-ratio test", null, max(2 * (large.llf - small.llf), 0.0), df
        )

    def _lies_in(self, larger: LikelihoodResult) -> bool:
        """Tell whether the larger model's designs span ours, offsets included."""
        own, theirs = (
            result._sample.parts.whole("lr_test() against another result")
            for result in (self, larger)
        )
        orders = self._sample.matched_rows(larger._sample)
        small, large = (
            part.block.take(order) for part, order in zip((own, theirs), orders, strict=True)
        )
        gap = (
            np.zeros(len(small))
            + (0 if small.offset is None else small.offset)
            - (0 if large.offset is None else large.offset)
        )
        for i, (inner, outer) in enumerate(zip(small.designs, large.designs, strict=False)):
            kept, _, _ = independent_columns(
                np.column_stack([outer.toarray(), inner.toarray(), gap * (i == 0)]), cut=1e-9
            )
            if max(kept) >= outer.width:
                return False
        return True

    def score_test(self, *hypotheses: Any) -> HypothesisTest:
        """Return s'I⁻¹s at the restricted fit, for data columns by name or linear equations."""
        self._require_likelihood("The score test")
        return restricted.score(self._fit, *self._restriction(hypotheses))

    def test(self, *hypotheses: Any) -> TestSet:
        """Return the Wald, likelihood-ratio and score tests side by side."""
        tests = {"Wald": self.wald_test(*hypotheses)}
        if obstacle := self._obstacle():
            return TestSet(
                "Tests",
                tests,
                [f"The likelihood-ratio test is left out, like the score test: {obstacle}."],
            )
        return TestSet(
            "Tests",
            tests | {"LR": self.lr_test(*hypotheses), "Score": self.score_test(*hypotheses)},
        )

    def _zero_test(self, rows: list[int], null: str) -> HypothesisTest:
        """Test that some parameters are zero on their working scale: by LR if valid, else Wald."""
        matrix = np.eye(len(self._fit.parameter_map.estimated))[rows]
        if not self._obstacle():
            return restricted.likelihood_ratio(self._fit, matrix, np.zeros(len(rows)), null)
        return self._wald_zero(rows, null, "Wald test")

    def _wald_zero(self, rows: list[int], null: str, name: str) -> HypothesisTest:
        jacobian = self._fit.parameter_map.transform[self._fit.parameter_map.shown][rows]
        return wald(null, jacobian @ self._fit.point, jacobian, self._covariance, name)

    def _overall_test(self) -> tuple[str, HypothesisTest]:
        if self._obstacle() or not self._has_pseudo_r2:
            return super()._overall_test()
        return "LR test", HypothesisTest(
            "Likelihood-ratio test", "all slopes are zero", self.llr, self.df_model
        )

    def _statistics(self) -> dict[str, Any]:
        return super()._statistics() | (
            {"llnull": self.llnull, "prsquared": self.prsquared} if self._has_pseudo_r2 else {}
        )

    def _fit_facts(self) -> FactList:
        if not self._fit.likelihood:
            return []
        name = (
            "Log pseudo-likelihood" if self._sample.spec.weighting == "survey" else "Log-likelihood"
        )
        facts = [
            (
                "Converged",
                f"{counted(len(self._fit.path) - 1, 'iteration')} ({_METHODS[self._fit.method]})",
            ),
            (name, f"{self.llf:,.3f}"),
        ]
        return facts + (
            [("Pseudo R² (McFadden)", f"{max(self.prsquared, 0):.4f}")]
            if self._has_pseudo_r2
            else []
        )
