"""Results of the binary models with one index."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.diagnostics import calibration, goodness, specification
from econ_binary.errors import EconBinaryError, listing
from econ_binary.estimation.single_index import SingleIndex
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.models.firth import Firth
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.links import LOGIT, PROBIT
from econ_binary.numerics.prediction import Prediction, RowPrediction
from econ_binary.results.base import FactList
from econ_binary.results.inference import Fitted
from econ_binary.results.likelihood import LikelihoodResult


class TwoClasses(Fitted):
    """Checks of fit for any model of one binary outcome."""

    def hosmer_lemeshow(self, groups: int = 10) -> HypothesisTest:
        """Return Σ (O − E)² / (E(1 − E/n)) over Stata's quantile bins: χ² with groups − 2 df."""
        if self._sample.spec.weighting == "survey" or self._covariance.clusters:
            raise EconBinaryError(
                "With survey weights or clusters the Hosmer–Lemeshow statistic is not χ². "
                "Use calibration() or link_test()."
            )
        return calibration.hosmer_lemeshow(self._judged(None, "hosmer_lemeshow()"), groups)


class OneIndex(TwoClasses):
    """What follows from P = F(x'β)."""

    @property
    def _family(self) -> SingleIndex:
        family: SingleIndex = self._fit.problem.predictor.response  # type: ignore[attr-defined]
        return family

    def link_test(self) -> HypothesisTest:
        """Refit on the index and its square, and test the square, as Stata's ``linktest``."""
        return specification.link_test(self._fit, self._family, self._covariance)

    def _interval(self, reach: float) -> Callable[[Prediction], Array]:
        matrix = self._covariance.matrix
        transform = self._fit.layout.transform
        family = self._family

        def interval(prediction: Prediction) -> Array:
            assert isinstance(prediction, RowPrediction)
            variances = prediction.variances(matrix, transform, np.ones_like(prediction.gradient))[
                0
            ]
            errors = np.sqrt(np.where(variances >= 0, variances, np.nan))
            bounds = [
                family.probabilities([prediction.indexes[0] + side * reach * errors])
                for side in (-1, 1)
            ]
            return np.vstack([prediction.probabilities, prediction.gradient[0] * errors, *bounds])

        return interval


class BinaryResult(OneIndex, LikelihoodResult):
    """The result of ``Logit``, ``Probit``, ``CLogLog`` or ``Binary``."""

    @property
    def _link(self) -> Any:
        assert isinstance(self._family, Bernoulli)
        return self._family.link

    @property
    def _ratio_title(self) -> str | None:  # type: ignore[override]
        return "Odds ratios" if self._link is LOGIT else None

    def influence(self) -> Any:
        """Return ``leverage`` h, ``cooks_distance`` r²h / (k(1 − h)²), ``standardized_residual``.

        r is the Pearson residual, and h uses the expected-information weights, as in R.
        """
        probabilities = self._scorer.probabilities
        return goodness.influence_of(
            self._fit,
            lambda part: goodness.residuals_of("pearson", part.block.y, probabilities(part)),
        )

    def heteroskedasticity_test(self, scale: str | None = None) -> HypothesisTest:
        """Return a probit's score test against ``HetProbit(scale=)``, by default on all of x."""
        if self._link is not PROBIT:
            raise EconBinaryError("This score test is for Probit, whose alternative is HetProbit.")
        self._require_likelihood("The score test", "HetProbit(...).fit().heteroskedasticity_test()")
        return specification.variance_score_test(self._fit, scale)

    def _measures(self) -> dict[str, float]:
        variance = self._link.variance
        return super()._measures() | (
            {"mckelvey_zavoina": goodness.mckelvey_zavoina(self._fit, variance)} if variance else {}
        )


class FirthResult(BinaryResult):
    """The result of ``FirthLogit``. LR tests and profile intervals use the penalised likelihood."""

    def _unpenalised(self, point: Array) -> float:
        objective = self._fit.problem.objective
        assert isinstance(objective, Firth)
        return float(objective.likelihood.evaluate(point, second=False).value)

    @cached_property
    def llf(self) -> float:
        """The log-likelihood at the estimate, without the penalty."""
        return self._unpenalised(self._fit.point)

    @property
    def llnull(self) -> float:
        """The log-likelihood, without the penalty, at the penalised fit with no slopes."""
        return self._unpenalised(self._null[0])

    @property
    def llf_penalized(self) -> float:
        """The maximum of ℓ(β) + ½ log det I(β)."""
        layout = self._fit.layout
        return float(self._fit.value - np.linalg.slogdet(layout.transform[layout.shown])[1])

    def _overall_test(self) -> tuple[str, HypothesisTest]:
        name, test = super()._overall_test()
        return name.replace("LR", "Penalised LR"), test

    def _fit_facts(self) -> FactList:
        return [*super()._fit_facts(), ("With the penalty", f"{self.llf_penalized:,.3f}")]

    @cached_property
    def _cautions(self) -> list[str]:
        loading = self._estimates._loading
        classical = np.sqrt(np.einsum("ij,ij->i", loading @ self._fit.bread, loading))
        if self._covariance.classical or not len(
            small := self.bse.index[self.bse < 0.7 * classical]
        ):
            return []
        return [
            f"The error of {listing(small)} is far below the classical one. Near separation, "
            "robust and bootstrap errors are much too small."
        ]

    def _notes(self) -> list[str]:
        advice = (
            "Near separation, prefer conf_int(method='profile') and lr_test() to these Wald "
            "figures."
        )
        return super()._notes() + [advice] * self._covariance.classical
