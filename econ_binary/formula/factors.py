"""An expression after it has seen the sample: its transforms are learned and its levels known."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy

from econ_binary.common import Array
from econ_binary.data.columns import (
    Column,
    Columns,
    ColumnType,
    all_finite,
    as_labels,
    clean,
    level_codes,
    with_gaps,
    without_point,
)
from econ_binary.errors import DataError, EconBinaryError, FormulaError, counted, listing, warn
from econ_binary.formula.dual import Dual, Spacing, difference_slope
from econ_binary.formula.expression import Categories, Expression
from econ_binary.formula.transforms import Transform
from econ_binary.numerics.partitions import Partitions

Counted = tuple[Columns, Array | None]  # a partition's columns and its frequency weights
# Of an expression: its type and width, the options of its C(), and whether it reads only integers.
Description = tuple[ColumnType, int, Categories | None, bool]


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def computed(
    expression: Expression, columns: Columns, learned: tuple[Transform, ...] = ()
) -> tuple[Column, Categories | None]:
    """Run an expression and return its values, with the options of its C() if it has one."""
    values = expression.run(columns, learned)
    if expression.source is None:
        return values, None
    options = None
    if isinstance(values, Categories):
        values, options = values.data, values._replace(data=None)
    if np.shape(values)[:1] != (row_count(columns),):
        raise FormulaError(f"`{expression.code}` must give one value for each row of the data.")
    if np.ndim(values) == 2:
        return np.asarray(values, dtype=float), options
    if isinstance(values, pd.Categorical):
        return values, options
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biuf":
        return np.asarray(values), options
    return with_gaps(*clean(pd.Series(values), expression.code, options is not None)), options


@dataclass(frozen=True)
class Factor:
    """An expression with its transforms learned, and its levels or its width known."""

    expression: Expression
    learned: tuple[Transform, ...]
    levels: tuple[Any, ...] | None  # None for a numeric factor
    width: int = 1
    contrast: Any = None

    @property
    def code(self) -> str:
        return self.expression.code

    def values(self, columns: Columns) -> Array:
        """Return an n × width matrix, or codes; a row that cannot be coded has NaN or −1."""
        if not row_count(columns):
            return np.zeros((0, self.width)) if self.levels is None else np.zeros(0, dtype=int)
        values, _ = computed(self.expression, columns, self.learned)
        if self.levels is None:
            return np.asarray(values, dtype=float).reshape(len(values), self.width)
        return level_codes(values, self.levels)[0]

    def faulty(self, values: Array) -> Array | None:
        """Mark the rows that could not be coded, or return None if there is none."""
        if self.levels is not None:
            return values < 0 if len(values) and values.min() < 0 else None
        if self.expression.source is None or all_finite(values):
            return None
        return np.asarray(~np.isfinite(values).all(axis=1))

    def checked(self, columns: Columns) -> Array:
        values = self.values(columns)
        if (faulty := self.faulty(values)) is None:
            return values
        first = np.flatnonzero(faulty)[0]
        where = ", ".join(f"{name} = {columns[name][first]}" for name in self.expression.columns)
        if self.levels is not None:
            raise DataError(
                f"`{self.code}` has a level that the model has not seen, or none, where {where} "
                f"({counted(faulty.sum(), 'row')}). Its levels are {listing(self.levels)}."
            )
        cause = (
            "A spline is undefined beyond the range that it was fitted on: widen that with "
            "lower_bound= and upper_bound="
            if "bs(" in self.code
            else "The log of zero or of a negative number and division by zero are undefined: "
            "change the transform, or drop those rows"
        )
        raise DataError(
            f"`{self.code}` is infinite or undefined in {counted(faulty.sum(), 'row')}, "
            f"such as where {where}. {cause}."
        )

    def slope(self, columns: Columns, name: str, spacing: Spacing) -> Array:
        """Return the derivative of a numeric factor in one data column, a row for each row.

        A jump counts as flat. At a kink it is the mean of the two sides, or at the edge of the
        data the slope of the inner side.
        """
        if self.expression.source is None:
            return np.ones((1, 1))
        x = np.asarray(columns[name], dtype=float)
        carried = Dual(columns[name] if columns[name].dtype.kind == "f" else x, np.ones(len(x)))
        try:
            exact = self.expression.run(columns | {name: carried}, self.learned)
        except EconBinaryError:
            exact = None
        with np.errstate(invalid="ignore"):
            if isinstance(exact, Dual):
                slope = exact.slope.reshape(len(x), self.width)
            else:
                slope = difference_slope(
                    lambda moved: self.values(columns | {name: moved}), x, spacing
                )
        if name in self.expression.gaps:
            slope = np.where(np.isnan(x)[:, None], 0.0, slope)
        if not all_finite(slope):
            raise DataError(
                f"`{self.code}` has no finite slope where {name} = "
                f"{x[~np.isfinite(slope).all(axis=1)][0]:g}. "
                f"Use contrast({{'{name}': (a, b)}}) for the effect of a finite change."
            )
        return slope


def learn_transforms(
    expression: Expression, partitions: Partitions[Counted]
) -> tuple[Transform, ...]:
    learned: tuple[Transform, ...] = ()
    for factory, source in expression.learners:
        learned += (_learn(expression, learned, factory(), source, partitions),)
    return learned


def learn_factor(
    expression: Expression,
    learned: tuple[Transform, ...],
    partitions: Partitions[Counted],
    schema: dict[str, ColumnType],
) -> Factor:
    if expression.source is None:
        column = schema[expression.columns[0]]
        return Factor(expression, (), None if column.kind == "number" else column.levels)

    def describe(partition: Counted) -> Description | None:
        columns = partition[0]
        if not row_count(columns):
            return None
        values, options = computed(expression, columns, learned)
        width = values.shape[1] if values.ndim == 2 else 1
        if options is not None and values.dtype != bool:
            values = as_labels(values.ravel())
        integers = all(columns[name].dtype.kind in "iu" for name in expression.columns)
        return ColumnType.of(values), width, options, integers

    def merge(a: Description | None, b: Description | None) -> Description | None:
        return (a[0].merged(b[0], expression.code), *a[1:]) if a and b else a or b

    survey = partitions.reduce(describe, merge)
    assert survey is not None
    column, width, options, integers = survey
    if column.kind == "number":
        return Factor(expression, learned, None, width)
    levels = column.levels
    if options is None and pd.api.types.infer_dtype(levels) in ("integer", "floating"):
        warn(
            f"`{expression.code}` gives a Categorical, so it gets a dummy for each of its numbers. "
            "Add .astype(float) to use it as one number, or write C() around it."
        )
    if integers:
        levels = tuple(map(without_point, levels))
    if options is not None and options.levels is not None:
        levels = tuple(level for level in pd.Index(options.levels).tolist() if level in set(levels))
    return Factor(expression, learned, levels, contrast=options and options.contrast)


def _learn(
    expression: Expression,
    learned: tuple[Transform, ...],
    transform: Transform,
    source: str,
    partitions: Partitions[Counted],
) -> Transform:
    def step(state: Transform, partition: Counted) -> Transform:
        columns, counts = partition
        if row_count(columns):
            args, kwargs = expression.run(columns, learned, source)
            if args and not all_finite(np.asarray(args[0], dtype=float)):
                raise DataError(
                    f"The inside of `{expression.code}` is infinite or undefined in some rows, as "
                    "the log of zero is. Change the transform, or drop those rows."
                )
            state.learn(counts, *args, **kwargs)
        return state

    def finish(state: Transform) -> Transform:
        state.finish()
        return state

    try:
        return partitions.fold(step, transform, finish)
    except EconBinaryError:
        raise
    except (ValueError, TypeError, patsy.PatsyError) as error:
        raise FormulaError(f"`{expression.code}` cannot be computed: {error}.") from error
