"""Distribution functions, with full accuracy in the tails."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.errors import check_share
from econ_binary.numerics.partitions import spans

# --------------------------------------------------------------------------------------------------
# Tail areas and critical values from scipy.special, which imports far faster than scipy.stats.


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


# --------------------------------------------------------------------------------------------------
# The bivariate normal distribution function, with full relative accuracy in the tails.


LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


def log_bivariate_cdf(h: Array, k: Array, rho: Array) -> Array:
    """Return log P(X <= h, Y <= k) for standard normals with correlation rho, |rho| < 1."""
    h, k, rho = np.broadcast_arrays(h, k, rho)
    with np.errstate(all="ignore"):
        probability = _by_owen(h, k, rho)
        out: Array = np.log(probability)
        # Owen's formula is good to 1e-16 absolutely, which is too little for a small probability.
        tail = np.flatnonzero(probability < 1e-4)
        for rows in spans(len(tail), 8192) if len(tail) else ():
            out[tail[rows]] = _by_quadrature(h[tail[rows]], k[tail[rows]], rho[tail[rows]])
    return out


def _by_owen(h: Array, k: Array, rho: Array) -> Array:
    h, k = (np.where(np.abs(x) < 1e-100, 1e-100, x) for x in (h, k))
    root = np.sqrt((1 - rho) * (1 + rho))
    wedges = special.owens_t(h, (k / h - rho) / root) + special.owens_t(k, (h / k - rho) / root)
    return np.asarray((special.ndtr(h) + special.ndtr(k) - (h * k < 0)) / 2 - wedges)


def _by_quadrature(h: Array, k: Array, rho: Array) -> Array:
    """Write Y = rho X + root Z, and integrate over whichever of X and Z gives the gentler slope."""
    h, k, rho = np.minimum(h, k)[:, None], np.maximum(h, k)[:, None], rho[:, None]
    root = np.sqrt((1 - rho) * (1 + rho))
    corner = (k - rho * h) / root
    reach = np.abs(h) + np.abs(k) + 12
    out = np.full(len(h), np.nan)

    if (i := np.abs(rho[:, 0]) <= 0.7).any():
        out[i] = _log_integral(
            lambda x: special.log_ndtr((k[i] - rho[i] * x) / root[i]), -2 * reach[i], h[i]
        )
    if (j := rho[:, 0] > 0.7).any():
        lowest = np.maximum(corner[j], -2 * reach[j])
        beyond = _log_integral(
            lambda z: special.log_ndtr((k[j] - root[j] * z) / rho[j]),
            lowest,
            np.abs(lowest) + reach[j],
        )
        out[j] = np.logaddexp(beyond, (special.log_ndtr(corner[j]) + special.log_ndtr(h[j]))[:, 0])
    if (m := rho[:, 0] < -0.7).any():
        highest = np.minimum(corner[m], 2 * reach[m])
        out[m] = _log_integral(
            lambda z: _log_between((k[m] - root[m] * z) / rho[m], h[m]),
            -np.abs(highest) - reach[m],
            highest,
        )
    return out


def _log_between(low: Array, high: Array) -> Array:
    mirrored = low + high > 0
    top = special.log_ndtr(np.where(mirrored, -low, high))
    bottom = special.log_ndtr(np.where(mirrored, -high, low))
    return np.asarray(top + np.log(-np.expm1(np.minimum(bottom - top, 0))))


@functools.cache
def _legendre() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(128)
    return (nodes + 1) / 2, weights / 2


def _log_integral(log_factor: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Integrate φ(x) × factor(x), which is log-concave, over the stretch that holds its mass."""
    rows = np.arange(len(low))
    for _ in range(12):
        grid = low + (high - low) * np.linspace(0, 1, 33)
        heights = log_factor(grid) - grid**2 / 2
        matters = heights >= heights.max(axis=1, keepdims=True) - 40
        first = matters.argmax(axis=1)
        last = 32 - matters[:, ::-1].argmax(axis=1)
        low = grid[rows, np.maximum(first - 1, 0), None]
        high = grid[rows, np.minimum(last + 1, 32), None]
        if (last - first >= 12).all():
            break
    nodes, weights = _legendre()
    x = low + (high - low) * nodes
    total = special.logsumexp(log_factor(x) - x**2 / 2 + np.log(weights), axis=1)
    return np.asarray(total + np.log(high - low)[:, 0] - LOG_ROOT_TWO_PI)
