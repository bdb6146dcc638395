"""Rows numbered by the group that they belong to: a cluster, a case, a person or a level."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from econ_binary.common import Array

NEGLIGIBLE_VARIATION = 1e-13  # as a share of a column's size; less is rounding error


@dataclass(frozen=True)
class Groups:
    """n rows in ``count`` groups. Whatever sums, splits or compares by group starts from this."""

    codes: Array  # n, each from 0 to count − 1
    count: int
    labels: Any = None  # of the groups, if they came from a column

    @staticmethod
    def of(ids: Any) -> Groups:
        """Number the groups in order of appearance."""
        codes, labels = pd.factorize(ids)
        return Groups(codes, len(labels), labels)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes, minlength=self.count)

    @cached_property
    def leaders(self) -> Array:
        """The position of one row of each group."""
        leaders = np.zeros(self.count, dtype=int)
        leaders[self.codes] = np.arange(len(self.codes))
        return leaders

    @cached_property
    def order(self) -> Array:
        """The rows, group by group. NumPy sorts short integers in linear time."""
        return np.argsort(self.codes.astype(np.min_scalar_type(self.count)), kind="stable")

    def members(self) -> list[Array]:
        """Return the rows of each group."""
        return np.split(self.order, np.cumsum(self.sizes)[:-1])

    def table(self) -> Array:
        """Return groups × the longest: the rows of each, in their order, and then −1."""
        table = np.full((self.count, self.sizes.max(initial=0)), -1)
        table[np.arange(table.shape[1]) < self.sizes[:, None]] = self.order
        return table

    @cached_property
    def adder(self) -> sparse.csc_array:
        """The sparse matrix, groups × rows, that sums each group."""
        rows = len(self.codes)
        return sparse.csc_array(
            (np.ones(rows), self.codes, np.arange(rows + 1)), shape=(self.count, rows)
        )

    def sums(self, values: Array) -> Array:
        return np.asarray(self.adder @ values)

    def varies(self, values: Any) -> Array:
        """Mark the groups in which two rows have different values."""
        values = np.asarray(values)
        differs = values != values[self.leaders][self.codes]
        return np.asarray(np.bincount(self.codes[differs], minlength=self.count) > 0)

    def demeaned(self, x: Array) -> Array:
        """Subtract each group's means. A column that never varies within one becomes exactly 0."""
        codes, out = self.codes, np.zeros(x.shape, order="F")
        for j, column in enumerate(x.T):
            gaps = column - column[self.leaders][codes]
            if np.abs(gaps).max() > NEGLIGIBLE_VARIATION * np.abs(column).max():
                out[:, j] = gaps - (np.bincount(codes, gaps) / self.sizes)[codes]
        return out

    def centred(self, values: Array, shares: Array) -> Array:
        """Subtract each group's mean under shares that sum to 1 within it."""
        return np.asarray(values - self.sums((values.T * shares).T)[self.codes])

    def log_shares(self, utilities: Array) -> Array:
        """Return the log of exp(v) / Σ exp(v) within each group."""
        top = np.full(self.count, -np.inf)
        np.maximum.at(top, self.codes, utilities)
        shifted = utilities - top[self.codes]
        return np.asarray(shifted - np.log(self.sums(np.exp(shifted)))[self.codes])
