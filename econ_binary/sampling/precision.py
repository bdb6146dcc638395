"""How precise the means within bins are, for the intervals in diagnostic tables and plots."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.distributions import critical_value
from econ_binary.sampling.design import SamplingDesign
from econ_binary.sampling.weights import Weights


@dataclass(frozen=True)
class Precision:
    """Independent observations. The arrays of ``effective_rows`` have an entry for each."""

    weighting: Weights

    @property
    def reach(self) -> float:
        """The standard errors on each side of a 95% interval."""
        return critical_value(0.05)

    @property
    def notes(self) -> list[str]:
        return []

    def effective_rows(self, bins: Array, weights: Array, values: Array, rows: Array) -> Array:
        """Return the size of a simple random sample whose mean is as precise as each bin's.

        ``rows`` gives each observation's position among the rows of the sample.
        """
        return self.weighting.effective_rows(bins, weights)


@dataclass(frozen=True, kw_only=True)
class DesignPrecision(Precision):
    """The variance of the values in a bin, over the design's variance of their mean.

    It is at most the size under independence, since a bin within one cluster would seem exact.
    """

    design: SamplingDesign
    dependence: str  # as a message would say it

    @property
    def reach(self) -> float:
        return critical_value(0.05, self.design.degrees_of_freedom)

    @property
    def notes(self) -> list[str]:
        return [f"The intervals allow for {self.dependence}."]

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


@dataclass(frozen=True, kw_only=True)
class UnknownPrecision(Precision):
    """Dependent rows whose clusters are not known."""

    cause: str

    @property
    def notes(self) -> list[str]:
        return [
            f"There are no intervals, since they must allow for the fit's clusters. {self.cause}"
        ]

    def effective_rows(self, bins: Array, weights: Array, values: Array, rows: Array) -> Array:
        return np.full(bins.max() + 1, np.nan)
