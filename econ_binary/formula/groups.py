"""The groups that ``by=`` makes of the estimation sample."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array, as_list
from econ_binary.errors import DataError, listing
from econ_binary.formula.columns import Column, ColumnType, as_labels, level_codes, read_ids
from econ_binary.formula.sample import Part, Sample
from econ_binary.numerics.segments import Groups

MOST_GROUPS = 1000


@dataclass(frozen=True)
class ByGroups:
    """The combinations of some data columns that occur in the sample."""

    names: tuple[str, ...]
    types: tuple[ColumnType, ...]
    cells: Array  # the combinations that occur, as mixed-radix numbers

    @property
    def keys(self) -> list[dict[str, Any]]:
        positions = (
            np.unravel_index(self.cells, [len(t.levels) for t in self.types]) if self.names else ()
        )
        return [
            {
                name: t.levels[p[i]]
                for name, t, p in zip(self.names, self.types, positions, strict=True)
            }
            for i in range(len(self.cells))
        ]

    def cell_numbers(self, part: Part) -> Array:
        numbers = np.zeros(len(part.block), dtype=int)
        for name, column in zip(self.names, self.types, strict=True):
            numbers = (
                numbers * len(column.levels) + level_codes(_labels(part, name), column.levels)[0]
            )
        return numbers

    def positions(self, part: Part) -> Array:
        """Return each row's group, as a position among the cells."""
        return np.searchsorted(self.cells, self.cell_numbers(part))

    def members(self, part: Part) -> list[tuple[int, Array | None]]:
        """Return each group that has rows here, with their positions (None: all rows)."""
        if not self.names:
            return [(0, None)] if len(part.block) else []
        members = Groups(self.positions(part), len(self.cells)).members()
        return [(group, rows) for group, rows in enumerate(members) if len(rows)]


def _labels(part: Part, name: str) -> Column:
    if name in part.rows.columns and not pd.isna(part.rows.columns[name]).any():
        return part.rows.columns[name]
    values, missing = read_ids(part.rows.series(name), name)
    if missing is not None and missing.any():
        raise DataError(
            f"by=`{name}` is missing in some rows that the model uses. Fill it in first."
        )
    return values


def find_groups(sample: Sample, by: Any) -> ByGroups:
    names = () if by is None else tuple(as_list(by))
    if not names:
        return ByGroups((), (), np.zeros(1, dtype=int))

    def levels(part: Part, name: str) -> ColumnType | None:
        if not len(part.block):
            return None
        return ColumnType.of(as_labels(_labels(part, name)))

    parts = sample.parts_with([("by=", name) for name in names])
    types = []
    for name in names:
        found = parts.reduce(
            lambda part, name=name: levels(part, name),  # type: ignore[misc]
            lambda a, b, name=name: a.merged(b, name) if a and b else a or b,  # type: ignore[misc]
        )
        assert found is not None
        types.append(found)
    grouping = ByGroups(names, tuple(types), np.zeros(0, dtype=int))
    sizes = [len(column.levels) for column in types]
    if max(sizes) <= MOST_GROUPS and math.prod(sizes) < 2**62:
        cells = parts.reduce(lambda part: np.unique(grouping.cell_numbers(part)), np.union1d)
        if len(cells) <= MOST_GROUPS:
            return ByGroups(names, tuple(types), cells)
    raise DataError(
        f"by={listing(names)} makes more than {MOST_GROUPS:,} groups. Bin it first, or use at=."
    )
