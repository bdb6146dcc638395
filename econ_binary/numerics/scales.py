"""Scales on which a bounded quantity covers the whole line."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from econ_binary.common import Array

# For each scale: onto the whole line, back, and the derivative of the first.
SCALES: dict[str, tuple[Callable[[Any], Any], ...]] = {
    "log": (np.log, np.exp, lambda x: 1 / x),
    # A spread that may be zero. The likelihood is even in it, so it is estimated with a free sign.
    "size": (
        lambda x: np.where(x < 0, np.nan, x),
        lambda z: np.where(np.real(z) < 0, -z, z),
        np.ones_like,
    ),
    "atanh": (np.arctanh, np.tanh, lambda x: 1 / (1 - x**2)),
    "logit": (
        lambda x: np.log(x) - np.log1p(-x),
        lambda z: 1 / (1 + np.exp(-z)),
        lambda x: 1 / (x * (1 - x)),
    ),
}


def scaled_bounds(values: Array, margins: Array, scale: str) -> Array:
    """Carry a delta-method interval to a scale without bounds, and its ends back."""
    forward, back, slope = SCALES["log" if scale == "size" else scale]
    with np.errstate(all="ignore"):
        values = np.minimum(values, 1) if scale == "logit" else values
        centre = forward(values)
        return np.where(
            np.isinf(centre) & ~np.isnan(margins), values, back(centre + margins * slope(values))
        )
