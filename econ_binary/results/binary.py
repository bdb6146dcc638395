"""Results of the binary models with one index."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from econ_binary.common import Array
from econ_binary.diagnostics import calibration, specification
from econ_binary.errors import EconBinaryError
from econ_binary.estimation.single_index import SingleIndex
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.numerics.prediction import Prediction, RowPrediction
from econ_binary.results.inference import InferenceResult


class TwoClasses(InferenceResult):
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
        transform = self._fit.parameter_map.transform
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
