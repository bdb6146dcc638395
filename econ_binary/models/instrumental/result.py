"""What every model with instruments reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from econ_binary.diagnostics.calibration import Calibration
from econ_binary.errors import DataError, EconBinaryError, warn
from econ_binary.inference.covariance import Covariance
from econ_binary.inference.hypothesis import HypothesisTest, TestSet
from econ_binary.models.instrumental.instruments import Instruments
from econ_binary.results.base import FactList
from econ_binary.results.inference import InferenceResult

_STRUCTURAL = (
    "With instruments the predictions are structural: they say what setting the regressor would "
    "do, and need not match the observed shares"
)


if TYPE_CHECKING:
    from econ_binary.models.instrumental.ivprobit import IVProbitResult
    from econ_binary.models.linear.result import LPMResult


def required(instruments: Instruments | None) -> Instruments:
    if instruments is None:
        raise EconBinaryError(
            "This needs instruments: build the model with endogenous= and instruments=."
        )
    return instruments


def cautions(instruments: Instruments | None, covariance: Covariance) -> list[str]:
    return [] if instruments is None else instruments.weakness(covariance)


def facts(instruments: Instruments | None, covariance: Covariance) -> FactList:
    if instruments is None:
        return []
    try:
        tests = instruments.strength(covariance).tests.values()
        strengths = ", ".join(f"{test.statistic:.2f}" for test in tests)
    except DataError:
        strengths = "n/a"
    return [("Instrumented", ", ".join(instruments.names)), ("Robust first-stage F", strengths)]


def first_stage_test(self: LPMResult | IVProbitResult) -> TestSet:
    """Return the robust F of the instruments in each first stage; below 10 they are weak."""
    return required(self.model._instruments).strength(self._covariance)


def hosmer_lemeshow(self: LPMResult | IVProbitResult, groups: int = 10) -> HypothesisTest:
    """Return the Hosmer–Lemeshow test, which is refused where there are instruments."""
    if self.model._instruments:
        raise EconBinaryError(f"{_STRUCTURAL}, so this test would reject a right model.")
    return InferenceResult.hosmer_lemeshow(self, groups)


def calibration(
    self: LPMResult | IVProbitResult, groups: int = 10, data: Any = None
) -> Calibration:
    """Return observed shares against predicted probabilities, by quantile of the prediction."""
    if self.model._instruments:
        warn(f"{_STRUCTURAL}.")
    return InferenceResult.calibration(self, groups, data)
