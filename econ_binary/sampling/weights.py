"""What a column of weights means. No other file asks which kind it has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, counted


@dataclass(frozen=True)
class Weights:
    """No weights: each row is one observation. The subclasses give a column its meaning.

    A row's weight is w = copies × per_copy: the observations that it stands for, times the weight
    of each. A total Σ w·s then has the variance Σ w·per_copy·s s'. Weights are scaled so that they
    sum to the number of observations. Arrays of them have one entry per row.
    """

    column: str | None = None
    option: ClassVar[str | None] = None  # the model's argument that names the column
    # What keeps the weighted objective from being a likelihood, as a message would say it.
    obstacle: ClassVar[str | None] = None
    likelihood_name: ClassVar[str] = "Log-likelihood"
    repeats_units: ClassVar[bool] = False  # a row stands for several independent units
    expands: ClassVar[bool] = False  # the column's sum estimates the size of the population

    def check(self, weights: Array) -> None:
        if negative := int(np.sum(weights < 0)):
            raise DataError(
                f"The weights `{self.column}` are negative in {counted(negative, 'row')}. "
                "Correct them, or set them to NaN to drop those rows."
            )

    def observations(self, rows: int, total: float) -> int:
        """Return how many observations some rows are, given the sum of their weights."""
        return rows

    def copies(self, weights: Array | None) -> Array | None:
        """Return how many observations each row stands for, or None if each is one."""
        return None

    def per_copy(self, weights: Array) -> Array | float:
        return 1.0

    def count(self, marked: Array, weights: Array) -> Array:
        """Count the marked observations, along the last axis."""
        copies = self.copies(weights)
        return np.asarray((marked if copies is None else marked * copies).sum(axis=-1))

    def effective_rows(self, bins: Array, weights: Array) -> Array:
        """Return each bin's observations: under survey weights, Kish's (Σw)² / Σw²."""
        totals = np.bincount(bins, weights)
        return np.asarray(totals * (totals / np.bincount(bins, weights * self.per_copy(weights))))

    def facts(self, nobs: int) -> list[tuple[str, str]]:
        """Return the lines for a summary."""
        return []

    def statistics(self) -> dict[str, Any]:
        """Return the entries for ``glance()``."""
        return {"survey_weights": None}


@dataclass(frozen=True)
class FrequencyWeights(Weights):
    """A row with weight w stands for w equal, independent observations."""

    option: ClassVar = "freq_weights"
    repeats_units: ClassVar = True

    def check(self, weights: Array) -> None:
        super().check(weights)
        if (fractional := weights[weights.astype(float) % 1 != 0]).size:
            raise DataError(
                f"freq_weights count repeated rows, but `{self.column}` has fractions such as "
                f"{fractional[0]:g}. For sampling weights use survey_weights=."
            )

    def observations(self, rows: int, total: float) -> int:
        return round(total)

    def copies(self, weights: Array | None) -> Array | None:
        return weights

    def facts(self, nobs: int) -> list[tuple[str, str]]:
        return [("Weights", f"{self.column} (frequency, N = {nobs:,})")]


@dataclass(frozen=True)
class SurveyWeights(Weights):
    """A row is one observation, which was sampled with a chance proportional to 1 / w."""

    option: ClassVar = "survey_weights"
    obstacle: ClassVar = "survey weights"
    likelihood_name: ClassVar = "Log pseudo-likelihood"
    expands: ClassVar = True

    def per_copy(self, weights: Array) -> Array | float:
        return weights

    def facts(self, nobs: int) -> list[tuple[str, str]]:
        return [("Weights", f"{self.column} (survey)")]

    def statistics(self) -> dict[str, Any]:
        return {"survey_weights": self.column}


def choose_weights(freq_weights: str | None, survey_weights: str | None) -> Weights:
    if freq_weights is not None and survey_weights is not None:
        raise EconBinaryError("Give freq_weights= or survey_weights=, not both.")
    if freq_weights is not None:
        return FrequencyWeights(freq_weights)
    return Weights() if survey_weights is None else SurveyWeights(survey_weights)
