"""Data columns as effects and plots see them: factors with a base, dummies, or numbers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, listing, suggestion
from econ_binary.formula.columns import Column, ColumnType, clean, level_codes
from econ_binary.formula.frames import check_column
from econ_binary.formula.sample import Part, Sample
from econ_binary.numerics.products import product_columns

MOST_GROUPS = 1000


@dataclass(frozen=True)
class Variable:
    name: str
    type: ColumnType
    levels: tuple[Any, ...] | None = None  # with the base first; None for a number
    dummy: bool = False  # a number that is only ever 0 or 1
    mean: float = np.nan
    deviation: float = np.nan
    least_size: float = np.nan  # the smallest absolute value but zero
    low: float = np.nan
    high: float = np.nan

    def constant(self, value: Any, rows: int) -> Column:
        """Return the column with every row set to one value."""
        if self.levels is None:
            return np.full(rows, float(value))
        return self._each_level.take(np.full(rows, self.levels.index(value)))

    @cached_property
    def _each_level(self) -> Column:
        return self.from_codes(np.arange(len(self.levels or ())))

    def from_codes(self, codes: Array) -> Column:
        """Return the column whose rows have the levels at these positions."""
        if self.type.kind != "factor":
            return np.array(self.levels)[codes]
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
    schema, variables = sample.coder.schema, {}
    for name in sample.spec.regressors(predicting=True):
        variables[name] = Variable(name, schema[name], _levels(sample, name))
    numeric = [name for name, variable in variables.items() if variable.levels is None]

    def extremes(part: Part) -> Array:
        return np.reshape(
            [
                _extremes(np.asarray(part.rows.columns[name], float), part.block.weights)
                for name in numeric
            ],
            (-1, 6),
        )

    def combine(a: Array, b: Array) -> Array:
        return np.hstack([a[:, :3] + b[:, :3], np.minimum(a[:, 3:], b[:, 3:])])

    summary = sample.parts.reduce(extremes, combine)
    for name, (total, squares, not_dummy, least, low, minus_high) in zip(
        numeric, summary, strict=True
    ):
        mean, spread = total / sample.nobs, -minus_high - low
        # The one-pass variance cancels when the mean is huge; a step needs only its size.
        deviation = float(
            np.clip(np.sqrt(max(squares / sample.nobs - mean**2, 0)), spread / 1e4, spread)
        )
        variables[name] = Variable(
            name,
            schema[name],
            None,
            not not_dummy,
            mean,
            deviation,
            min(least, 1e300),
            low,
            -minus_high,
        )
    return variables


def _extremes(x: Array, weights: Array | None) -> tuple[float, ...]:
    low, high = x.min(initial=np.inf), x.max(initial=-np.inf)
    weighted = x if weights is None else x * weights
    not_dummy = low < 0 or high > 1 or bool((x * x != x).any())
    least = low if low > 0 else np.abs(x[x != 0]).min(initial=np.inf) if low == 0 else 0.0
    return weighted.sum(), float(weighted @ x), not_dummy, least, low, -high


def _levels(sample: Sample, name: str) -> tuple[Any, ...] | None:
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


def ready_made_products(sample: Sample) -> dict[str, tuple[str, str]]:
    """Find regressors such as agesq, which are the product of two others in every row."""
    names = [
        name
        for name in sample.spec.regressors(predicting=True)
        if sample.coder.schema[name].kind == "number"
    ]

    def search(part: Part) -> list[set[tuple[int, tuple[int, int]]]]:
        # Stata's files hold them in single precision.
        found = product_columns([part.rows.columns[name] for name in names], rtol=1e-5)
        return [set(found.items())] if len(part.block) else []

    found = set.intersection(*sample.parts.reduce(search, lambda a, b: a + b))
    return {names[j]: (names[a], names[b]) for j, (a, b) in sorted(found)}


def find_variable(name: Any, variables: dict[str, Variable]) -> Variable:
    if not isinstance(name, str) or name not in variables:
        raise DataError(
            f"`{name}` is not a data column that the model predicts from. "
            f"{suggestion(name, variables)}"
        )
    return variables[name]


@dataclass(frozen=True)
class Grouping:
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

    def members(self, part: Part) -> list[tuple[int, Array | None]]:
        """Return each group that has rows here, with their positions (None: all rows)."""
        if not self.names:
            return [(0, None)] if len(part.block) else []
        groups = np.searchsorted(self.cells, self.cell_numbers(part))
        order = np.argsort(groups, kind="stable")
        present, starts = np.unique(groups[order], return_index=True)
        return list(zip(present.tolist(), np.split(order, starts[1:]), strict=False))


def _labels(part: Part, name: str) -> Column:
    if name in part.rows.columns:
        return part.rows.columns[name]
    values, missing = clean(part.rows.series(name), name, as_labels=True)
    if missing is not None and missing.any():
        raise DataError(
            f"by=`{name}` is missing in some rows that the model uses. Fill it in first."
        )
    return values


def find_groups(sample: Sample, by: Any) -> Grouping:
    names = () if by is None else tuple(by) if isinstance(by, list | tuple) else (by,)
    if not names:
        return Grouping((), (), np.zeros(1, dtype=int))

    def levels(part: Part, name: str) -> ColumnType | None:
        if not len(part.block):
            return None
        return ColumnType.of(
            pd.Categorical(_labels(part, name)), part.rows.frame[name].dtype == "category"
        )

    types = []
    for name in names:
        check_column(name, sample.names, "by=")
        found = sample.parts.reduce(
            lambda part, name=name: levels(part, name),  # type: ignore[misc]
            lambda a, b, name=name: a.merged(b, name) if a and b else a or b,  # type: ignore[misc]
        )
        assert found is not None
        types.append(found)
    grouping = Grouping(names, tuple(types), np.zeros(0, dtype=int))
    if max(len(column.levels) for column in types) <= MOST_GROUPS:
        cells = sample.parts.reduce(lambda part: np.unique(grouping.cell_numbers(part)), np.union1d)
        if len(cells) <= MOST_GROUPS:
            return Grouping(names, tuple(types), cells)
    raise DataError(
        f"by={listing(names)} makes more than {MOST_GROUPS:,} groups. Bin it first, or use at=."
    )
