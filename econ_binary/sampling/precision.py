"""How precise the means within bins are, for the intervals in diagnostic tables and plots."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.distributions import critical_value
from econ_binary.sampling.survey import SurveyDesign
from econ_binary.sampling.weights import Weights


@dataclass(frozen=True)
class Precision:
    """Independent observations. The arrays of ``effective_rows`` have an entry for each."""

    weighting: Weights
    ignores: str | None = None  # the dependence that it does not allow for, as a message says it

    @property
    def reach(self) -> float:
        """The standard errors on each side of a 95% interval."""
        return critical_value(0.05)

    @property
    def notes(self) -> list[str]:
        if self.ignores is None:
            return []
        return [f"The intervals take the rows as independent, and ignore {self.ignores}."]

    def effective_rows(self, bins: Array, weights: Array, values: Array, rows: Array) -> Array:
        """Return the size of a simple random sample whose mean is as precise as each bin's.

        ``rows`` gives each observation's position among the rows of the sample.
        """
        return self.weighting.effective_rows(bins, weights)


@dataclass(frozen=True, kw_only=True)
class SurveyPrecision(Precision):
    """The variance of the values in a bin, over the design's variance of their mean.

    It is at most the size under independence, since a bin within one PSU would seem to be exact.
    """

    design: SurveyDesign

    @property
    def reach(self) -> float:
        return critical_value(0.05, self.design.degrees_of_freedom)

    @property
    def notes(self) -> list[str]:
        return ["The intervals follow the survey design."]

    def effective_rows(self, bins: Array, weights: Array, values: Array, rows: Array) -> Array:
        shares = weights / np.bincount(bins, weights)[bins]
        deviations = values - np.bincount(bins, shares * values)[bins]
        spread = np.bincount(bins, shares * deviations**2)
        variances = self.design.variances_by_bin(bins, shares * deviations, rows)
        independent = super().effective_rows(bins, weights, values, rows)
        # In a bin of equal values the deviations are rounding error, which measures nothing.
        varies = spread > 1e-24 * np.bincount(bins, shares * values**2)
        worse = varies & (variances * independent > spread)
        return np.asarray(np.divide(spread, variances, out=independent, where=worse))
