"""How much shares or counts vary about their means, beside what independent trials would."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.diagnostics.goodness import residuals_of
from econ_binary.errors import DataError, counted
from econ_binary.estimation.equations import Equations
from econ_binary.formula.sample import Part

# A summary speaks up where classical errors are a tenth too small, and chance is no explanation.
NOTABLE = 1.2
LEAST_Z = 3


class Pearson(NamedTuple):
    """Pearson's χ² = Σ n(y − p)² / (p(1 − p)), for the shares y of n trials each."""

    statistic: float
    variance: float  # under independent trials: Σ 2 + (1 − 6p(1 − p)) / (np(1 − p))
    rows: int
    df: int

    @staticmethod
    def of(equations: Equations, probabilities: Callable[[Part], Array]) -> Pearson:
        sample, rows = equations.sample, equations.independent_rows
        residuals, within = residuals_of("pearson", sample), sample.spec.weights.within

        def sums(part: Part) -> Array:
            p, trials = probabilities(part), within(part.block.row_weights)
            spread = p[:, 0] * p[:, 1]
            with np.errstate(all="ignore"):
                variances = 2 + (1 - 6 * spread) / (trials * spread)
            terms = np.array([residuals(part.block, p) ** 2, variances])
            return np.asarray(terms @ (part.block.row_weights / trials))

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
    def is_excessive(self) -> bool:
        z = (self.statistic - self.rows) / np.sqrt(self.variance)
        return bool(self.df > 0 and self.dispersion > NOTABLE and z > LEAST_Z)

    def notes(self) -> list[str]:
        """Return what a summary with classical errors should say."""
        if not self.is_excessive:
            return []
        return [
            f"The counts vary {self.dispersion:.1f} times as much as those of independent trials "
            "would. Either a term is missing, or the trials of a row move together and classical "
            "errors are too small. Prefer fit(cov_type='robust')."
        ]
