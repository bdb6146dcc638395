"""Rows that are related over time: the variance of Newey and West, and of Driscoll and Kraay."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.notes import Note, NoteKind
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.matrix import Block
from econ_binary.sample.lags import period_numbers
from econ_binary.sample.sample import Sample
from econ_binary.sampling.clusters import Clusters, find_clusters
from econ_binary.sampling.design import Resampler, SamplingDesign, SerialSizes

FEW_PERIODS = 20
TOO_FEW_PERIODS = NoteKind(
    "few periods",
    "With {count} periods, standard errors that allow for serial correlation are too small.",
    "If the rows belong to many persons or places, use cluster= instead.",
    warns=True,
)


@dataclass(frozen=True, kw_only=True)
class SerialDesign(SamplingDesign):
    """With s the total of w·ψ in each of T periods, the variance of the whole total is

    T/(T − 1)·Σₜ Σᵤ max(0, 1 − |t − u|/(lags + 1))·sₜsᵤ'.
    """

    periods: Clusters
    lags: int
    kernel: Any  # T × T and sparse: those weights, with the factor

    @staticmethod
    def read(sample: Sample, time: str, lags: int | None) -> SerialDesign:
        sample.parts_with([("time=", time)])
        periods = find_clusters(sample, time, "time")
        times, count = period_numbers(pd.Series(periods.labels, name=time)), periods.count
        if lags is None:
            lags = min(int(4 * (count / 100) ** (2 / 9)), count - 2)  # Newey and West (1994)
        if lags > count - 2:
            raise DataError(
                f"lags={lags} is too many for {count:,} periods: the scores sum to zero, so their "
                "variance would vanish. A usual choice is about the cube root of the periods."
            )
        ordered, index = np.arange(count), pd.Index(times)
        kernel = sparse.csr_array((np.ones(count), (ordered, ordered)))
        for lag in range(1, lags + 1):
            earlier = index.get_indexer(times - lag)
            pairs = ordered[earlier >= 0], earlier[earlier >= 0]
            weights = np.full(len(pairs[0]), 1 - lag / (lags + 1))
            band = sparse.csr_array((weights, pairs), shape=kernel.shape)
            kernel = kernel + band + band.T
        if lags and kernel.nnz == count:
            raise DataError(
                f"No two values of `{time}` are within {lags} of each other, so no lag would "
                "count. lags= is in the units of time=: number the periods 1, 2, 3 and so on."
            )
        return SerialDesign(
            sample, periods=periods, lags=lags, kernel=kernel * (count / (count - 1))
        )

    @property
    def serial(self) -> SerialSizes:
        periods = self.periods
        return SerialSizes(periods.name, periods.count, self.lags, self._is_panel)

    @property
    def _is_panel(self) -> bool:
        sample = self.sample
        rows = sample.nobs if sample.spec.weights.repeats_units else sample.rows_used
        return self.periods.count < self.count_units(rows)

    @property
    def degrees_of_freedom(self) -> int | None:
        return self.periods.count - 1 if self._is_panel else None

    @property
    def cautions(self) -> list[Note]:
        count = self.periods.count
        return [TOO_FEW_PERIODS(count=count)] if count < FEW_PERIODS else []

    def variance(self, scores: Scores, inflation: Callable[[Block], Array] | None = None) -> Array:
        totals = self.totals(scores, self.periods)
        return np.asarray(totals.T @ (self.kernel @ totals))

    def variances_by_bin(self, bins: Array, values: Array, rows: Array) -> Array:
        codes = self.periods.codes(self.sample.parts.whole("An interval for a bin"))[rows]
        shape = self.periods.count, bins.max() + 1
        totals = sparse.csr_array((values, (codes, bins)), shape=shape)
        return np.asarray((totals * (self.kernel @ totals)).sum(axis=0))

    def resampler(self) -> Resampler:
        raise EconBinaryError("The bootstrap draws independent rows, and these form a series.")
