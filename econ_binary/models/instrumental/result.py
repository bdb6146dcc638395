"""What every model with instruments reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from econ_binary.diagnostics.calibration import Calibration
from econ_binary.errors import EconBinaryError, warn
from econ_binary.inference.covariance import Covariance
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.hypothesis import HypothesisTest, TestSet
from econ_binary.models.instrumental.first_stage import first_stage_f, first_stage_of
from econ_binary.models.instrumental.instruments import Instruments
from econ_binary.report import numbers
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
    strengths = ", ".join(
        numbers.fixed(f, 2) for f in first_stage_f(instruments, covariance).values()
    )
    return [("Instrumented", ", ".join(instruments.names)), ("Robust first-stage F", strengths)]


def statistics(instruments: Instruments | None, covariance: Covariance) -> dict[str, float]:
    """Return the entry for ``glance()``: of several first stages, the weakest."""
    if instruments is None:
        return {}
    return {"first_stage_f": float(np.min(list(first_stage_f(instruments, covariance).values())))}


def first_stage(self: LPMResult | IVProbitResult, name: str | None = None) -> Estimates:
    """Return the OLS regression of an instrumented column on the instruments and the controls.

    It has the rows, weights, absorbed effects and kind of errors of this fit, and is a column for
    `table`. ``name`` says which column, if there are several.

    Examples
    --------
    >>> iv = eb.LPM("inlf ~ educ", mroz, endogenous="educ", instruments="~ motheduc").fit()
    >>> eb.table([iv.first_stage(), iv]).to_frame().loc["motheduc"].tolist()
    ['0.295***', '']
    """
    return first_stage_of(required(self.model._instruments), name, self._covariance)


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
