"""What a sample learns of groups that get no columns: absorbed levels, and Mundlak's means."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.data.columns import Column, Columns, merged_spellings, places_among
from econ_binary.errors import warn
from econ_binary.numerics.groups import Groups
from econ_binary.numerics.matrix import Dummies, Matrix
from econ_binary.numerics.partitions import Partitions

# --------------------------------------------------------------------------------------------------
# The levels of absorbed factors. They become codes, and never columns of a design.


@dataclass(frozen=True)
class Levels:
    """The values of one data column, or the combinations of several, that occur in a sample."""

    columns: tuple[str, ...]
    values: tuple[pd.Index, ...]  # of each column
    # For each column after the first, the pairs that occur: the code so far × values + its own.
    pairs: tuple[pd.Index, ...] = ()
    unnamed: int = 0  # how many levels there are, where a saved file left out their values

    def without_values(self) -> Levels:
        nothing = pd.Index([], dtype=object)
        pairs = (pd.Index([], dtype=int),) * len(self.pairs)
        return Levels(self.columns, (nothing,) * len(self.values), pairs, self.count)

    @property
    def count(self) -> int:
        return self.unnamed or len(self)

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    def __len__(self) -> int:
        return len(self.pairs[-1] if self.pairs else self.values[0])

    @property
    def labels(self) -> pd.Index:
        if not self.pairs:
            return self.values[0].rename(self.name)
        codes, by_column = np.arange(len(self)), []
        for values, pairs in zip(self.values[:0:-1], self.pairs[::-1], strict=True):
            codes, positions = np.divmod(pairs.to_numpy()[codes], len(values) + 1)
            by_column.append(values[positions])
        return pd.MultiIndex.from_arrays(
            [self.values[0][codes], *by_column[::-1]], names=self.columns
        )

    def codes(self, columns: Columns) -> Array:
        """Return each row's level. One that was not seen gets the code after the last."""
        codes = _positions(self.values[0], columns[self.columns[0]])
        for name, values, pairs in zip(self.columns[1:], self.values[1:], self.pairs, strict=True):
            codes = _positions(pairs, _paired(codes, values, columns[name]))
        return codes


def dummies_of(factors: tuple[Levels, ...], columns: Columns) -> Dummies | None:
    """Code the rows. Each factor has a last level, without rows, for the values not seen."""
    if not factors:
        return None
    codes = tuple(levels.codes(columns) for levels in factors)
    return Dummies(codes, tuple(len(levels) + 1 for levels in factors))


def learn_levels(names: tuple[str, ...], rows: Partitions[Columns]) -> Levels:
    def own(name: str, columns: Columns) -> pd.Index:
        return _distinct(columns[name])

    def paired(known: Levels, name: str, values: pd.Index, columns: Columns) -> pd.Index:
        return _distinct(_paired(known.codes(columns), values, columns[name]))

    values = [rows.reduce(functools.partial(own, name), _union) for name in names]
    levels = Levels(names[:1], (values[0],))
    for name, more in zip(names[1:], values[1:], strict=True):
        pairs = rows.reduce(functools.partial(paired, levels, name, more), _union)
        levels = Levels((*levels.columns, name), (*levels.values, more), (*levels.pairs, pairs))
    return levels


def _paired(codes: Array, values: pd.Index, column: Column) -> Array:
    return np.asarray(codes.astype(np.int64) * (len(values) + 1) + _positions(values, column))


def _union(first: pd.Index, second: pd.Index) -> pd.Index:
    if not len(first) or not len(second):
        return first if len(first) else second
    both = first.append(second).unique()
    if both.dtype.kind in "biuf":
        return both.sort_values()
    return merged_spellings(np.zeros(0, dtype=int), both)[1]


def _compact_range(values: Any, rows: int) -> tuple[int, int] | None:
    """Return the ends of integers that lie so close that a table beats a hash."""
    if values.dtype.kind != "i" or not len(values):
        return None
    low, high = int(values.min()), int(values.max())
    return (low, high) if high - low < 4 * rows else None


def _distinct(column: Column) -> pd.Index:
    if isinstance(column, pd.Categorical):
        present = np.zeros(len(column.categories), dtype=bool)
        present[column.codes] = True
        return column.categories if present.all() else column.categories[present]
    if (ends := _compact_range(column, len(column))) is None:
        return pd.Index(np.sort(pd.unique(column)))
    present = np.zeros(ends[1] - ends[0] + 1, dtype=bool)
    present[_from(ends[0], column)] = True
    return pd.Index(np.flatnonzero(present) + ends[0])


def _from(low: int, column: Array) -> Array:
    return np.subtract(column, low, dtype=np.int64) if low else column


def _positions(values: pd.Index, column: Column) -> Array:
    """Return where each row's value is among the values, or their number if it is absent."""
    if isinstance(column, pd.Categorical):
        if column.categories.equals(values):
            return np.asarray(column.codes, dtype=np.int32)
        return np.asarray(_positions(values, column.categories)[column.codes])
    ends = _compact_range(column, len(column)) if isinstance(column, np.ndarray) else None
    if ends is None:
        places = places_among(values, column)
        return np.where(places < 0, len(values), places).astype(np.int32)
    table = _positions(values, pd.RangeIndex(ends[0], ends[1] + 1))
    return np.asarray(table.take(_from(ends[0], column)))


# --------------------------------------------------------------------------------------------------
# Mundlak's terms: the mean of some design columns within each row's group.


@dataclass(frozen=True)
class GroupMeans:
    """Fills one more matrix, after those of the formulas. No effect moves it.

    A group that the fit has seen keeps its means, whichever of its rows are passed and however
    they were changed. Any other group gets the means of its rows in the new data.
    """

    group: str
    columns: Array  # m positions in the first design
    known: pd.DataFrame | None  # groups × m, by id. A file holds them only with ids=True

    def matrix(self, design: Matrix, columns: Columns) -> Matrix:
        groups, means = means_by_group(design, columns[self.group])
        values = means.to_numpy()[:, self.columns]
        if self.known is not None:
            places = places_among(self.known.index, means.index)
            values[places >= 0] = self.known.to_numpy()[places[places >= 0]]
        else:  # a file from before ids=, which never held them
            warn(
                f"This file does not hold the means by `{self.group}`, so they are computed "
                "from the rows that you passed. To match the original fit, pass all the rows of "
                "each group, unchanged."
            )
        return Matrix.of(values[groups])


def means_by_group(design: Matrix, ids: Array) -> tuple[Array, pd.DataFrame]:
    """Return each row's group number, and the design's means as groups × columns, by id."""
    groups = Groups.of(ids)
    means = groups.sums(design.toarray()) / groups.sizes[:, None]
    return groups.codes, pd.DataFrame(means, np.asarray(groups.labels))
