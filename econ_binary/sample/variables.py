"""Data columns as effects and plots see them, and the groups that ``by=`` makes of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array, Names, as_list
from econ_binary.data.columns import Column, ColumnType, as_labels, level_codes, read_ids
from econ_binary.errors import DataError, listing, suggestion
from econ_binary.numerics import threads
from econ_binary.numerics.groups import Groups
from econ_binary.numerics.matrix import BLOCK_ROWS
from econ_binary.numerics.partitions import spans
from econ_binary.sample.sample import Part, Sample

# --------------------------------------------------------------------------------------------------
# Data columns as effects and plots see them: factors with a base, dummies, or numbers.


@dataclass(frozen=True)
class Variable:
    name: str
    type: ColumnType
    levels: tuple[Any, ...] | None = None  # with the base first; None for a number
    dummy: bool = False  # a number that is only ever 0 or 1
    mean: float = np.nan
    deviation: float = np.nan  # the size of a typical change
    standard_deviation: float = np.nan  # weighted, with the divisor n − 1
    least_size: float = np.nan  # the smallest absolute value but zero
    low: float = np.nan
    high: float = np.nan

    @property
    def is_constant(self) -> bool:
        return self.low == self.high and len(self.levels or ()) < 2  # long ids are one as floats

    @property
    def is_binary(self) -> bool:
        """Whether it has both 0 and 1 and nothing else: as a number, as a flag, or inside C()."""
        return (self.low, self.high) == (0, 1) and (self.dummy or len(self.levels or ()) == 2)

    def constant(self, value: Any, rows: int) -> Column:
        """Return the column with every row set to one value."""
        if self.levels is None:
            return self.type.stored(np.full(rows, float(value)))
        return self._each_level.take(np.full(rows, self.levels.index(value)))

    @cached_property
    def _each_level(self) -> Column:
        return self.from_codes(np.arange(len(self.levels or ())))

    def from_codes(self, codes: Array) -> Column:
        """Return the column whose rows have the levels at these positions."""
        if self.type.kind != "factor":
            return self.type.stored(pd.Index(self.levels).to_numpy())[codes]
        levels = pd.Index(self.levels, dtype=object, tupleize_cols=False).to_numpy()
        return self.type.conform(levels[codes], self.name)[0]

    def check(self, value: Any) -> None:
        if self.levels is not None and (np.ndim(value) or value not in self.levels):
            raise DataError(
                f"`{self.name}` has no level {value!r}. Its levels are "
                f"{listing(map(repr, self.levels), '')}."
            )
        if self.levels is None and not (
            isinstance(value, Real | np.bool_) and np.isfinite(float(value))
        ):
            raise DataError(f"`{self.name}` can be set to a finite number, not to {value!r}.")

    def step(self, x: Array) -> Array:
        """Return a step for finite differences that is small beside both the spread and x."""
        scale = np.minimum(
            self.deviation or 1.0,
            np.maximum(np.abs(x), max(self.least_size, 1e-4 * self.deviation)),
        )
        return np.asarray(np.maximum(1e-4 * scale, 1e-11 * np.abs(x)))


def describe_variables(sample: Sample) -> dict[str, Variable]:
    """Describe each column that a prediction reads."""
    schema = sample.coder.schema
    variables = {
        name: Variable(name, schema[name], levels_of(sample, name))
        for name in sample.spec.regressors(predicting=True)
        if schema[name].kind != "raw"
    }
    numeric = [name for name in variables if schema[name].kind != "factor"]

    def summarise(part: Part) -> Array:
        columns, weights = part.rows.columns, part.block.weights

        def of_run(rows: slice) -> Array:  # a run stays in the cache for all its passes
            run_weights = None if weights is None else weights[rows]
            return np.reshape(
                [_summary(columns[name][rows], run_weights) for name in numeric], (-1, 7)
            )

        return reduce(combine, threads.each(of_run, spans(len(part.block), 2 * BLOCK_ROWS)))

    def combine(a: Array, b: Array) -> Array:
        merged = np.hstack([a[:, :4] + b[:, :4], np.minimum(a[:, 4:], b[:, 4:])])
        # The squares are about each side's own mean, so the gap between the means adds to them.
        with np.errstate(invalid="ignore"):
            gap = np.nan_to_num(a[:, 1] / a[:, 0] - b[:, 1] / b[:, 0])
            merged[:, 2] += np.nan_to_num(gap**2 * a[:, 0] * b[:, 0] / merged[:, 0])
        return merged

    for name, summary in zip(numeric, sample.parts.reduce(summarise, combine), strict=True):
        weight, total, squares, not_dummy, least, low, minus_high = summary
        mean, spread = total / weight, -minus_high - low
        deviation = np.clip(np.sqrt(squares / weight), spread / 1e4, spread)
        variables[name] = replace(
            variables[name],
            dummy=not not_dummy and variables[name].levels is None,
            mean=mean,
            deviation=float(deviation),
            standard_deviation=float(np.sqrt(squares / (weight - 1))) if weight > 1 else np.nan,
            least_size=min(least, 1e300),
            low=low,
            high=-minus_high,
        )
    return variables


def _summary(values: Column, weights: Array | None) -> tuple[float, ...]:
    """Return four numbers that add over partitions, and three of which the least counts."""
    x = np.asarray(values, dtype=float)
    low, high = x.min(initial=np.inf), x.max(initial=-np.inf)
    if np.isnan(low):
        known = ~np.isnan(x)
        return _summary(x[known], None if weights is None else weights[known])
    not_dummy = low < 0 or high > 1 or bool((x * x != x).any())
    least = max(low, 0.0)
    if low == 0:
        least = x[x != 0].min(initial=np.inf)
    weight = len(x) if weights is None else weights.sum()
    total = x.sum() if weights is None else float(weights @ x)
    centred = x - total / (weight or 1)
    squares = float(centred @ (centred if weights is None else centred * weights))
    return weight, total, squares, not_dummy, least, low, -high


def require_typical_values(sample: Sample, purpose: str) -> None:
    """Refuse a purpose that sets each column to its mean or mode, if some column has none."""
    spec, schema = sample.spec, sample.coder.schema
    for name in spec.regressors(predicting=True):
        if name in spec.with_gaps or schema[name].kind == "raw":
            raise DataError(
                f"{purpose} needs a typical value of `{name}`, which holds dates, ids or missing "
                "values. Compute the terms that use it as columns of the data first."
            )


def levels_of(sample: Sample, name: str) -> tuple[Any, ...] | None:
    """Return the levels with the coding's own base first."""
    for design in sample.designs:
        for piece in design.pieces:
            for code, contrast in zip(piece.codes, piece.contrasts, strict=True):
                factor = design.factors[code]
                direct = factor.expression.wrapped == (name,) == factor.expression.columns
                if direct and contrast is not None and factor.levels is not None:
                    base = int(np.argmin(contrast.any(axis=1)))
                    return (factor.levels[base], *factor.levels[:base], *factor.levels[base + 1 :])
    column = sample.coder.schema[name]
    return None if column.kind == "number" else column.levels


def find_variable(name: Any, variables: dict[str, Variable]) -> Variable:
    if not isinstance(name, str) or name not in variables:
        raise DataError(
            f"`{name}` is not a data column that the model predicts from. "
            f"{suggestion(name, variables)}"
        )
    return variables[name]


# --------------------------------------------------------------------------------------------------
# The groups that ``by=`` makes of the estimation sample.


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


def find_groups(sample: Sample, by: Names) -> ByGroups:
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
        seen = parts.reduce(
            lambda part, name=name: levels(part, name),  # type: ignore[misc]
            lambda a, b, name=name: a.merged(b, name) if a and b else a or b,  # type: ignore[misc]
        )
        assert seen is not None
        types.append(seen)
    grouping = ByGroups(names, tuple(types), np.zeros(0, dtype=int))
    sizes = [len(column.levels) for column in types]
    if max(sizes) <= MOST_GROUPS and math.prod(sizes) < 2**62:
        cells = parts.reduce(lambda part: np.unique(grouping.cell_numbers(part)), np.union1d)
        if len(cells) <= MOST_GROUPS:
            return ByGroups(names, tuple(types), cells)
    raise DataError(
        f"by={listing(names)} makes more than {MOST_GROUPS:,} groups. Bin it first, or use at=."
    )
