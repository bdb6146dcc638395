"""Exact derivatives of formula arithmetic, by carrying a slope beside each value.

A finite difference of year² or log(income + 1) has no step that is right for every row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from econ_binary.common import Array

# For each function, its derivative in each argument.
_PARTIALS: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda a, b: 1.0, lambda a, b: 1.0),
    np.subtract: (lambda a, b: 1.0, lambda a, b: -1.0),
    np.multiply: (lambda a, b: b, lambda a, b: a),
    np.true_divide: (lambda a, b: 1 / b, lambda a, b: -a / b**2),
    np.power: (lambda a, b: b * a ** (b - 1.0), lambda a, b: a**b * np.log(a)),
    np.negative: (lambda a: -1.0,),
    np.square: (lambda a: 2 * a,),
    np.sqrt: (lambda a: 0.5 / np.sqrt(a),),
    np.exp: (np.exp,),
    np.log: (lambda a: 1 / a,),
    np.log1p: (lambda a: 1 / (1 + a),),
    np.log2: (lambda a: 1 / (a * np.log(2)),),
    np.log10: (lambda a: 1 / (a * np.log(10)),),
    np.arcsinh: (lambda a: 1 / np.hypot(a, 1),),
    np.arctan: (lambda a: 1 / (1 + a * a),),
    np.expm1: (np.exp,),
    np.sin: (np.cos,),
    np.cos: (lambda a: -np.sin(a),),
    np.tanh: (lambda a: 1 / np.cosh(a) ** 2,),
    np.absolute: (np.sign,),
}
_COMPARISONS = {np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal}


class Dual(NDArrayOperatorsMixin):
    """A value with its derivative.

    An operation without a known derivative raises, and the caller then uses finite differences.
    """

    __pandas_priority__ = 5000

    def __init__(self, value: Array, slope: Array) -> None:
        self.value, self.slope = value, slope

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError("no exact derivative")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:

        values = [_value_of(x) for x in inputs]
        if ufunc in _COMPARISONS or ufunc is np.absolute:
            other = values[1] if ufunc in _COMPARISONS else 0
            if np.any(values[0] == other):
                raise TypeError("a row sits on a kink or a jump, where the two sides differ")
        if ufunc in _COMPARISONS:
            return ufunc(*values)
        if method != "__call__" or kwargs or ufunc not in _PARTIALS:
            return NotImplemented
        slope = sum(
            partial(*values) * x.slope
            for partial, x in zip(_PARTIALS[ufunc], inputs, strict=True)
            if isinstance(x, Dual)
        )
        return Dual(ufunc(*values), np.asarray(slope))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.column_stack:
            return NotImplemented
        return Dual(function([x.value for x in args[0]]), function([x.slope for x in args[0]]))


def _value_of(x: Any) -> Any:
    if isinstance(x, Dual):
        return x.value
    # A Python number stays one, so that it compares with single precision as in pandas.
    return x if np.isscalar(x) else np.asarray(x)


class Spacing(Protocol):
    """What a finite difference needs to know of a variable."""

    @property
    def low(self) -> float: ...

    @property
    def high(self) -> float: ...

    def step(self, x: Array) -> Array: ...


def inner_sides(x: Array, spacing: Spacing, up: Array, down: Array) -> tuple[Array, Array]:
    """Return the weights of the slopes above and below each row, given where each side is usable.

    They are equal, but at the edge of the data, where no row lies on the outer side.
    """
    shape = (-1,) + (1,) * (up.ndim - 1)
    at_top, at_bottom = (x == spacing.high).reshape(shape), (x == spacing.low).reshape(shape)
    up, down = up & ~(at_top & down), down & ~(at_bottom & up)
    sides = np.maximum(1.0 * up + down, 1)
    return up / sides, down / sides


def difference_slope(function: Callable[[Array], Array], x: Array, spacing: Spacing) -> Array:
    """Differentiate row by row, with ever shorter steps until two of them agree.

    A function such as a daily wave bends on a far smaller scale than its argument's spread.
    """
    step, centre = spacing.step(x), function(x)
    best = last = _both_sides(function, x, centre, step, spacing)
    gap = np.full(best.shape, np.inf)
    for _ in range(5):
        step = np.maximum(step / 8, 1e-13 * np.abs(x))
        slope = _both_sides(function, x, centre, step, spacing)
        change = np.abs(slope - last)
        unsettled = gap > 1e-6 * np.abs(slope).mean(axis=0)
        better = unsettled & (change < gap)
        best, gap, last = np.where(better, last, best), np.where(better, change, gap), slope
        if not (gap > 1e-6 * np.abs(slope).mean(axis=0)).any():
            break
    return best


def _both_sides(
    function: Callable[[Array], Array], x: Array, centre: Array, step: Array, spacing: Spacing
) -> Array:
    """Return the mean of the one-sided slopes, without a side that jumps or is undefined."""
    slopes, usable = [], []
    for sign in (1, -1):
        full = (x + sign * step) - x
        half = (x + full / 2) - x
        far, near = function(x + full) - centre, function(x + half) - centre
        # Over half the step a smooth function changes by about half, a jump by all or nothing.
        usable.append(np.abs(2 * near - far) <= 0.9 * np.abs(far) + 1e-14 * np.abs(centre))
        slopes.append(np.where(usable[-1], 2 * near / half[:, None] - far / full[:, None], 0.0))
    up, down = inner_sides(x, spacing, *usable)
    return np.asarray(up * slopes[0] + down * slopes[1])
