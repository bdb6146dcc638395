"""Tail areas and critical values from scipy.special, which imports far faster than scipy.stats."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.errors import check_share


def critical_values(alpha: float, df: Any = None) -> Array:
    """Return the two-sided critical values of Student's t, or of the normal where df is None."""
    check_share("alpha", alpha)
    return -np.asarray(special.ndtri(alpha / 2) if df is None else special.stdtrit(df, alpha / 2))


def critical_value(alpha: float, df: float | None = None) -> float:
    return float(critical_values(alpha, df))


def two_sided(statistic: Array, df: float | None = None) -> Array:
    tail = -np.abs(statistic)
    return np.asarray(2 * (special.ndtr(tail) if df is None else special.stdtr(df, tail)))


def upper_tail(statistic: float, df: float, df_denominator: float | None = None) -> float:
    """Return the p-value of a chi-squared statistic, or of F where there is a denominator."""
    if df == 0:
        return float("nan")
    statistic = float(np.maximum(statistic, 0))
    if df_denominator is None:
        return float(special.chdtrc(df, statistic))
    return float(special.fdtrc(df, df_denominator, statistic))
