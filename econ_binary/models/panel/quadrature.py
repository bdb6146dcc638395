"""The likelihood of a normal random intercept, by adaptive Gauss–Hermite quadrature.

With ℓ the log-likelihood of a row, a group has L = ∫ exp(h(u)) du / √(2π), where

    h(u) = Σ_t ℓ(η_t + σu) − u²/2.

The nodes are u_q = m + s z_q, for the mode m of h and s = (−h″(m))^(−1/2) (Liu and Pierce 1994).
One node is Laplace's approximation. L is even in σ and smooth at 0, so σ needs no constraint.

The nodes move with θ = (β, σ), and the derivatives here follow them. So they are exact for the
approximation, however few nodes it has.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.models.panel.batches import falling_roots, row_sums, weighted_cross
from econ_binary.numerics.links import Terms, log_logistic, log_normal


class LogCdf(NamedTuple):
    """log F for a symmetric distribution F."""

    terms: Callable[[Array], Terms]  # log F, its slope, and minus its second derivative
    higher: Callable[[Array, Array, Array], tuple[Array, Array]]  # the third and the fourth


def _higher_logistic(z: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
    return curvature * (1 - 2 * slope), curvature * (6 * curvature - 1)


def _higher_normal(z: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
    third = curvature * (z + 2 * slope) - slope
    return third, 2 * curvature * (1 - curvature) - third * (z + 2 * slope)


LOG_CDFS = {
    "logit": LogCdf(log_logistic, _higher_logistic),
    "probit": LogCdf(log_normal, _higher_normal),
}


@functools.cache
def hermite_rule(points: int) -> tuple[Array, Array]:
    """Return nodes z and log weights w such that Σ exp(w + h(z)) ≈ ∫ exp(h(u)) du / √(2π)."""
    nodes, weights = special.roots_hermitenorm(points)
    nodes, weights = nodes[weights > 0], weights[weights > 0]
    return nodes, np.log(weights / np.sqrt(2 * np.pi)) + nodes**2 / 2


class Peak:
    """The mode m of h in each group, and λ = log s, with their derivatives.

    With S_j the sum over rows of the j-th derivative of ℓ at the mode, m = σ S₁ and
    λ = −½ log K, where K = 1 − σ² S₂. All that follows differentiates these two equations.
    """

    def __init__(self, log_cdf: LogCdf, signs: Array, index: Array, sigma: float) -> None:
        def slope_of_h(u: Array) -> tuple[Array, Array]:
            _, slope, curvature = log_cdf.terms(signs * (index + sigma * u[:, None]))
            return sigma * row_sums(signs * slope) - u, 1 + sigma**2 * row_sums(curvature)

        # h′ falls at least as fast as −u, so its root lies between 0 and h′(0).
        bound, steepness = slope_of_h(np.zeros(len(index)))
        low, high = np.minimum(bound, 0), np.maximum(bound, 0)
        self.mode = falling_roots(slope_of_h, bound / steepness, low, high, tolerance=1e-12)
        z = signs * (index + sigma * self.mode[:, None])
        _, slope, curvature = log_cdf.terms(z)
        third, self.fourth = log_cdf.higher(z, slope, curvature)
        self.second, self.third = -curvature, signs * third
        self.s1, self.s2, self.s3 = map(row_sums, (signs * slope, self.second, self.third))
        self.sigma = sigma
        self.k = 1 - sigma**2 * self.s2

    @cached_property
    def in_index(self) -> tuple[Array, Array]:
        """The derivatives of m and of λ in each row's index, G × T each."""
        sigma, k = self.sigma, self.k[:, None]
        mode = sigma * self.second / k
        return mode, sigma**2 * (self.third + sigma * self.s3[:, None] * mode) / (2 * k)

    @cached_property
    def in_sigma(self) -> tuple[Array, Array]:
        """The derivatives of m and of λ in σ."""
        sigma = self.sigma
        mode = (self.s1 + sigma * self.mode * self.s2) / self.k
        s2_slope = self.s3 * (self.mode + sigma * mode)
        return mode, (2 * sigma * self.s2 + sigma**2 * s2_slope) / (2 * self.k)

    def gradients(self, x: Array) -> Array:
        """Return ∇m and ∇λ in θ, as G × 2 × (p + 1)."""
        in_beta = np.stack(self.in_index, axis=1) @ x
        return np.concatenate([in_beta, np.stack(self.in_sigma, axis=1)[:, :, None]], axis=2)

    def hessian(self, x: Array, gradients: Array, of_mode: Array, of_scale: Array) -> Array:
        """Return the sum over groups of ``of_mode`` × ∇²m + ``of_scale`` × ∇²λ.

        With e the direction of σ, d_t = ∇(η_t + σm), and {a} = ea′ + ae′:

            K ∇²m = σ Σ ℓ‴ dd′ + {∇S₁ + σ S₂ ∇m}
            2K ∇²λ = σ² Σ ℓ⁗ dd′ + σ³ S₃ ∇²m + {S₂ e + 2σ ∇S₂ + σ² S₃ ∇m} + 4K ∇λ∇λ′
        """
        sigma, mode_gradient, scale_gradient = self.sigma, gradients[:, 0], gradients[:, 1]
        d = np.repeat(sigma * mode_gradient[:, None], x.shape[1], axis=1)
        d[:, :, :-1] += x
        d[:, :, -1] += self.mode[:, None]
        scale_part = of_scale / (2 * self.k)
        mode_part = (of_mode + scale_part * sigma**3 * self.s3) / self.k
        by_mode, by_scale = mode_part[:, None], scale_part[:, None]
        out = weighted_cross(d, sigma * by_mode * self.third + sigma**2 * by_scale * self.fourth, d)
        out += weighted_cross(scale_gradient, 2 * of_scale, scale_gradient)
        edge = np.tensordot(by_mode * self.second + 2 * sigma * by_scale * self.third, d)
        edge += (sigma * mode_part * self.s2 + sigma**2 * scale_part * self.s3) @ mode_gradient
        edge[-1] += scale_part @ self.s2
        out[-1] += edge
        out[:, -1] += edge
        return out


class Quadrature:
    """The likelihood of G groups, with ``y`` and ``index`` G × T as in a ``Batch``.

    Write it as F(θ, m, λ) = λ + log Σ_q exp(w_q + h(u_q)). Its derivatives are moments under
    ``posterior``, the G × Q shares of the nodes in that sum.
    """

    def __init__(self, log_cdf: LogCdf, y: Array, index: Array, sigma: float, points: int) -> None:
        signs = 2 * y - 1
        self.sigma = sigma
        self.peak = Peak(log_cdf, signs, index, sigma)
        standard, log_weights = hermite_rule(points)
        self.spread = standard / np.sqrt(self.peak.k)[:, None]
        self.nodes = self.peak.mode[:, None] + self.spread
        z = index[:, :, None] + sigma * self.nodes[:, None, :]
        z *= signs[:, :, None]
        rows, self.row_slopes, self.row_curvatures = log_cdf.terms(z)  # G × T × Q each
        self.row_slopes *= signs[:, :, None]
        terms = row_sums(rows) - self.nodes**2 / 2 + log_weights
        largest = terms.max(axis=1)
        shares = np.exp(terms - largest[:, None])
        total = row_sums(shares)
        self.posterior = shares / total[:, None]
        self.values: Array = largest + np.log(total) - np.log(self.peak.k) / 2
        self.node_slopes = row_sums(self.row_slopes)
        self.h_slopes = sigma * self.node_slopes - self.nodes
        # ∂F/∂m and ∂F/∂λ. Both vanish as the quadrature becomes exact.
        self.in_mode = self._mean(self.h_slopes)
        self.in_scale = 1 + self._mean(self.h_slopes * self.spread)

    def _mean(self, values: Array) -> Array:
        return row_sums(self.posterior * values)

    def intercepts(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of σu, given each group's outcomes."""
        mean = self._mean(self.nodes)
        variance = self._mean((self.nodes - mean[:, None]) ** 2)
        return self.sigma * mean, abs(self.sigma) * np.sqrt(variance)

    @property
    def slopes(self) -> Array:
        """The derivative of the log-likelihood in each row's index."""
        mode, scale = self.peak.in_index
        direct = (self.row_slopes @ self.posterior[:, :, None])[:, :, 0]
        return np.asarray(direct + self.in_mode[:, None] * mode + self.in_scale[:, None] * scale)

    @property
    def sigma_slopes(self) -> Array:
        """The derivative of each group's log-likelihood in σ."""
        mode, scale = self.peak.in_sigma
        direct = self._mean(self.node_slopes * self.nodes)
        return np.asarray(direct + self.in_mode * mode + self.in_scale * scale)

    def information(self, x: Array, weights: Array) -> Array:
        """Return minus the Hessian in (β, σ), for G × T × p regressors and G weights."""
        gradients = self.peak.gradients(x)
        # F's second derivatives in β and in the group's own three arguments, (σ, m, λ).
        in_beta, mixed, own = self._second_derivatives(x, weights)
        chain = np.concatenate([np.zeros_like(gradients[:, :1]), gradients], axis=1)
        chain[:, 0, -1] = 1
        each = np.repeat(weights[:, None], 3, axis=1)
        hessian = weighted_cross(chain, each, own @ chain)
        across = weighted_cross(mixed, each, chain)
        hessian[:-1, :-1] += in_beta
        hessian[:-1] += across
        hessian[:, :-1] += across.T
        hessian += self.peak.hessian(x, gradients, weights * self.in_mode, weights * self.in_scale)
        return -hessian

    def _second_derivatives(self, x: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Return blocks of F's Hessian: p × p summed over groups, G × 3 × p, and G × 3 × 3.

        Each is the covariance of the first derivatives of h(u_q), plus the mean of the second.
        """
        sigma, nodes, spread, posterior = self.sigma, self.nodes, self.spread, self.posterior
        ones, zeros = np.ones_like(nodes), np.zeros_like(nodes)
        # G × 3 × Q derivatives in (σ, m, λ): of the node u, of the intercept σu, and of h.
        node_moves = np.stack([zeros, ones, spread], axis=1)
        intercept_moves = np.stack([nodes, sigma * ones, sigma * spread], axis=1)
        scores = np.stack([self.node_slopes * nodes, self.h_slopes, self.h_slopes * spread], axis=1)
        scores -= scores @ posterior[:, :, None]
        beta_scores = self.row_slopes.transpose(0, 2, 1) @ x
        beta_scores -= posterior[:, None] @ beta_scores
        shares = posterior[:, None]

        curvatures = (self.row_curvatures @ posterior[:, :, None])[:, :, 0]
        in_beta = weighted_cross(beta_scores, posterior * weights[:, None], beta_scores)
        in_beta -= weighted_cross(x, curvatures * weights[:, None], x)

        pulls = intercept_moves * shares
        mixed = (scores * shares) @ beta_scores
        mixed -= pulls @ self.row_curvatures.transpose(0, 2, 1) @ x

        own = (scores * shares) @ scores.transpose(0, 2, 1)
        own -= (pulls * row_sums(self.row_curvatures)[:, None]) @ intercept_moves.transpose(0, 2, 1)
        own -= (node_moves * shares) @ node_moves.transpose(0, 2, 1)
        # σu is itself curved: in σ with m or λ, and like u in λ.
        with_sigma = (node_moves @ (posterior * self.node_slopes)[:, :, None])[:, :, 0]
        own[:, 0] += with_sigma
        own[:, :, 0] += with_sigma
        own[:, 2, 2] += self.in_scale - 1
        return in_beta, mixed, own
