"""What every model with instruments reports."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from econ_binary.diagnostics.calibration import Calibration
from econ_binary.errors import DataError, EconBinaryError, warn
from econ_binary.inference.hypothesis import HypothesisTest, TestSet
from econ_binary.models.instrumental.instruments import Instruments
from econ_binary.results.base import FactList
from econ_binary.results.binary import TwoClasses

_STRUCTURAL = (
    "With instruments the predictions are structural: they say what setting the regressor would "
    "do, and need not match the observed shares"
)


class Instrumented(TwoClasses):
    """What every model with instruments reports."""

    @property
    def _instruments(self) -> Instruments:
        instruments: Instruments | None = self.model._instruments
        if instruments is None:
            raise EconBinaryError(
                "This needs instruments: build the model with endogenous= and instruments=."
            )
        return instruments

    @cached_property
    def _cautions(self) -> list[str]:
        return self._instruments.weakness(self._covariance) if self.model._instruments else []

    def first_stage_test(self) -> TestSet:
        """Return the robust F of the instruments in each first stage; below 10 they are weak."""
        return self._instruments.strength(self._covariance)

    def hosmer_lemeshow(self, groups: int = 10) -> HypothesisTest:
        if self.model._instruments:
            raise EconBinaryError(f"{_STRUCTURAL}, so this test would reject a right model.")
        return super().hosmer_lemeshow(groups)

    def calibration(self, groups: int = 10, data: Any = None) -> Calibration:
        if self.model._instruments:
            warn(f"{_STRUCTURAL}.")
        return super().calibration(groups, data)

    def _instrument_facts(self) -> FactList:
        if not self.model._instruments:
            return []
        try:
            strengths = ", ".join(
                f"{test.statistic:.2f}" for test in self.first_stage_test().tests.values()
            )
        except DataError:
            strengths = "n/a"
        return [
            ("Instrumented", ", ".join(self._instruments.names)),
            ("Robust first-stage F", strengths),
        ]
