"""The probability of an event in a group that is drawn at random: E F(η + σu), for normal u."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from scipy import special

from econ_binary.common import Array
from econ_binary.numerics.families import Response
from econ_binary.numerics.links import normal_pdf
from econ_binary.saving import saved_as


@functools.cache
def normal_mixture(link: str) -> tuple[Array, Array]:
    """Return variances v and shares w such that F(z) = Σ w·Φ(z / √v).

    A logistic variable is a normal one times 2K, where K has Kolmogorov's distribution. The
    trapezoid rule in log K reproduces Λ to about 1e-12.
    """
    if link == "probit":
        return np.ones(1), np.ones(1)
    k, j = np.exp(np.arange(-1.6, 2.0, 0.1)), np.arange(1, 41)[:, None]
    shares = k**2 * np.sum((-1.0) ** (j - 1) * j**2 * np.exp(-2 * (j * k) ** 2), axis=0)
    return 4 * k**2, shares / shares.sum()


@saved_as("random intercept", "link")
@dataclass(frozen=True)
class Marginal(Response):
    """P = Σ w·Φ(η / √(v + σ²)), which is as accurate for a large σ as for a small one.

    The last index is σ, and the others add up to η. By the heat equation ∂P/∂σ = σ·∂²P/∂η².
    """

    link: str

    def _in_index(self, indexes: list[Array], *orders: int) -> list[Array]:
        """Return P's derivatives of these orders in η."""
        index, sigma = sum(indexes[1:-1], indexes[0]), indexes[-1][:1]
        totals = [np.zeros(len(index)) for _ in orders]
        for variance, share in zip(*normal_mixture(self.link), strict=True):
            spread = np.sqrt(variance + sigma**2)
            z = index / spread
            kernel = normal_pdf(z) if any(orders) else special.ndtr(z)
            for total, order in zip(totals, orders, strict=True):
                shape = hermeval(-z, np.eye(order)[-1]) if order > 1 else 1.0
                total += share / spread**order * shape * kernel
        return totals

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.array(self._in_index(indexes, 0))

    def gradient(self, indexes: list[Array]) -> Array:
        first, second = self._in_index(indexes, 1, 2)
        return _by_index(indexes, first, indexes[-1] * second)

    def curvature(self, indexes: list[Array], along: int) -> Array:
        if along == len(indexes) - 1:  # no regressor moves σ, so this need not be quick
            return super().curvature(indexes, along)
        second, third = self._in_index(indexes, 2, 3)
        return _by_index(indexes, second, indexes[-1] * third)


def _by_index(indexes: list[Array], in_index: Array, in_sigma: Array) -> Array:
    return np.array([[*(in_index for _ in indexes[:-1]), in_sigma]])
