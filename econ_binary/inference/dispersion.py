"""How much shares or counts vary about their means, beside what independent trials would."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, counted
from econ_binary.estimation.equations import Equations
from econ_binary.formula.sample import Part
from econ_binary.numerics.distributions import upper_tail

# An audit speaks up where classical errors are a tenth too small, and chance is no explanation.
NOTABLE = 1.2
LEAST_Z = 3


class Pearson(NamedTuple):
    """Pearson's χ² = Σ n(y − p)² / (p(1 − p)), for the shares y of n trials each."""

    statistic: float
    variance: float  # under independent trials: Σ 2 + (1 − 6p(1 − p)) / (np(1 − p))
    rows: int
    df: int

    @staticmethod
    def of(equations: Equations) -> Pearson:
        sample, rows = equations.sample, equations.independent_rows
        predictor, coefficients = equations.problem.predictor, equations.coefficients
        within = sample.spec.weights.within

        def sums(part: Part) -> Array:
            q, p = predictor.at(part.block, coefficients, part.rows.columns).classes()
            y, trials = part.block.y, within(part.block.row_weights)
            # Where an LPM's p is no probability, the trials' own mean square stands in.
            spread = np.where(p * q > 0, p * q, y * q**2 + (1 - y) * p**2)
            gaps = y * q - (1 - y) * p
            with np.errstate(all="ignore"):
                squares = np.where(gaps == 0, 0, trials * gaps**2 / spread)
                variances = 2 + (1 - 6 * spread) / (trials * spread)
            return np.asarray(np.array([squares, variances]) @ (part.block.row_weights / trials))

        statistic, variance = sample.parts.reduce(sums).tolist()
        return Pearson(statistic, variance, rows, rows - equations.parameter_count())

    @property
    def dispersion(self) -> float:
        if self.df <= 0:
            raise DataError(
                "The dispersion needs more data rows than parameters, and with "
                f"{counted(self.rows, 'row')} the model fits every one exactly."
            )
        return self.statistic / self.df

    @property
    def rejects(self) -> bool:
        """Whether the χ² test rejects independent trials at 5%."""
        return self.df > 0 and upper_tail(self.statistic, self.df) < 0.05

    @property
    def is_excessive(self) -> bool:
        z = (self.statistic - self.rows) / np.sqrt(self.variance)
        return bool(self.df > 0 and self.dispersion > NOTABLE and z > LEAST_Z)
