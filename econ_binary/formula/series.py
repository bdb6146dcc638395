"""A data column as the pandas Series that an expression sees."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.formula.columns import Column, Respelled, Text
from econ_binary.formula.dual import Dual

LARGEST_INTEGER = 2.0**62


def _without_overflow(operation: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: Integers, *other: Any) -> Any:
        def run(own: pd.Series) -> Any:
            return operation(*other, own) if reflected else operation(own, *other)

        if self.dtype.kind != "i":
            return self._constructor(run(pd.Series(self)))
        other = tuple(pd.Series(x) if isinstance(x, Integers) else x for x in other)
        wide = run(pd.Series(self, dtype=float))
        if isinstance(wide, Dual):
            return wide
        # A fraction comes from a negative power, which integers refuse.
        fits = ((wide.abs() < LARGEST_INTEGER) & (wide % 1 == 0)).all()
        return Integers(run(pd.Series(self)) if fits else wide)

    return method


class Integers(pd.Series):  # type: ignore[misc]
    """Whole numbers that turn into floats where a product would wrap round, as income**4 does."""

    @property
    def _constructor(self) -> Any:
        return Integers

    __mul__ = _without_overflow(operator.mul)
    __rmul__ = _without_overflow(operator.mul, reflected=True)
    __pow__ = _without_overflow(operator.pow)
    __rpow__ = _without_overflow(operator.pow, reflected=True)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc is np.square and method == "__call__":
            return self * self
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)


def as_given(values: Column, index: pd.Index | None = None) -> Any:
    """Return the column with the type that it has in the user's frame."""
    if isinstance(values, Dual):
        return values
    if isinstance(values, Text):
        labels = values.categories
        if labels.dtype == object:
            given = [x.value if isinstance(x, Respelled) else x for x in labels]
            labels = pd.Index(given, dtype=object, tupleize_cols=False)
        return pd.Series(labels.array.take(values.codes, allow_fill=True), index, labels.dtype)
    if values.dtype.kind == "i" or (values.dtype.kind == "u" and values.max(initial=0) < 2**63):
        return Integers(values.astype(np.int64), index, copy=False)
    return pd.Series(values, index, copy=False)


def as_double(values: Column, index: pd.Index | None = None) -> Any:
    """Return numbers in double precision, for arithmetic that would overflow or lose digits."""
    if isinstance(values, Dual):
        return Dual(values.value.astype(float, copy=False), values.slope)
    if values.dtype.kind in "iuf":
        return pd.Series(values.astype(float, copy=False), index, copy=False)
    return as_given(values, index)
