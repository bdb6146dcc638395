"""Sums and shares within sets of rows, such as the cases of long data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from econ_binary.common import Array


@dataclass(frozen=True)
class Segments:
    """Rows numbered by the case, or the alternative, that they belong to."""

    codes: Array
    count: int

    @staticmethod
    def of(values: Any) -> Segments:
        codes, labels = pd.factorize(values)
        return Segments(codes, len(labels))

    @cached_property
    def adder(self) -> Any:
        """The sparse matrix, segments × rows, that sums each segment."""
        rows = len(self.codes)
        return sparse.csc_array(
            (np.ones(rows), self.codes, np.arange(rows + 1)), shape=(self.count, rows)
        )

    def table(self) -> Array:
        """Return segments × the longest: the rows of each, in their order, and then −1."""
        sizes = np.bincount(self.codes, minlength=self.count)
        table = np.full((self.count, sizes.max(initial=0)), -1)
        table[np.arange(table.shape[1]) < sizes[:, None]] = np.argsort(self.codes, kind="stable")
        return table

    def sums(self, values: Array) -> Array:
        return np.asarray(self.adder @ values)

    def log_shares(self, utilities: Array) -> Array:
        top = np.full(self.count, -np.inf)
        np.maximum.at(top, self.codes, utilities)
        shifted = utilities - top[self.codes]
        return np.asarray(shifted - np.log(self.sums(np.exp(shifted)))[self.codes])

    def centred(self, values: Array, shares: Array) -> Array:
        return np.asarray(values - self.sums((values.T * shares).T)[self.codes])
