"""Exact derivatives of formula arithmetic, by carrying a slope beside each value.

A finite difference of year² or log(income + 1) has no step that is right for every row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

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
    np.absolute: (np.sign,),
}
_COMPARISONS = {np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal}


class Dual(NDArrayOperatorsMixin):
    """Whatever it cannot differentiate raises, and the caller then takes differences."""

    __pandas_priority__ = 5000

    def __init__(self, value: Array, slope: Array) -> None:
        self.value, self.slope = value, slope

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError("no exact derivative")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        values = [x.value if isinstance(x, Dual) else np.asarray(x) for x in inputs]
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


def difference_slope(function: Callable[[Array], Array], x: Array, step: Array) -> Array:
    """Differentiate row by row from both sides, ignoring a side that jumps or is undefined."""
    centre = function(x)
    total, sides = np.zeros(centre.shape), np.zeros(centre.shape)
    for sign in (1, -1):
        full = (x + sign * step) - x
        far = function(x + full) - centre
        near = function(x + full / 2) - centre
        # Over half the step a smooth function changes by about half, a jump by all or nothing.
        noise = 1e-14 * np.abs(centre)
        smooth = np.abs(2 * near - far) <= 0.9 * np.abs(far) + noise
        total = total + np.where(smooth, (4 * near - far) / full[:, None], 0.0)
        sides = sides + smooth
    return np.asarray(total / np.maximum(sides, 1))
