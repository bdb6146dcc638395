"""Chamberlain's likelihood: the chance of a group's outcomes, given how many are events.

With indexes η_t and k events, it is exp(Σ y_t η_t) over the sum of that same expression for
every way to place k events. Adding a constant α to the indexes changes nothing, so with
p_t = Λ(η_t + α) and N the number of events among independent rows,

    log L = Σ log P(y_t) − log P(N = k).

α is chosen to make k the mean of N. Then P(N = k) is large, and nothing overflows. It is read
off the characteristic function of N at the M angles θ = 2πm / M:

    P(N = k) = 1/M Σ_θ exp(−ikθ) Π_t (1 − p_t + p_t exp(iθ)).

The sum is exact when M exceeds k and T − k. In a long group about 15 angles give every digit,
so the cost grows with T, where that of the usual recursion grows with T × k.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.models.panel.batches import falling_roots, row_sums, weighted_cross

NEGLIGIBLE = 42.0  # a probability of exp(−42) is lost in rounding


class Chamberlain:
    """The conditional likelihood of G groups, each with an event and a row without one.

    ``y``, ``index`` and ``real`` are G × T, as in a ``Batch``.
    """

    def __init__(self, y: Array, index: Array, real: Array) -> None:
        self.y = y
        events, sizes = row_sums(y), real.sum(axis=1)
        self.index = index + _centring_intercepts(index, real, events, sizes)[:, None]
        p = special.expit(self.index)
        reach = int(np.maximum(events, sizes - events).max())
        angles, shares = _angles(reach, row_sums(p * (1 - p)))
        # From here on the first axis runs over the angles.
        self.turned = np.exp(1j * angles)[:, None, None] * p
        self.factors = self.turned + (1 - p)
        terms = self.factors.prod(axis=2) * np.exp(-1j * np.outer(angles, events))
        terms *= shares[:, None]
        self.chance_of_count = terms.real.sum(axis=0)
        self.angle_weights = terms / self.chance_of_count

    @property
    def values(self) -> Array:
        """Each group's log-likelihood."""
        independent = special.log_expit((2 * self.y - 1) * self.index)
        return np.asarray(row_sums(independent) - np.log(self.chance_of_count))

    @cached_property
    def _tilted(self) -> Array:
        """What stands for p_t at each angle. Given the angle, the rows are independent."""
        return np.asarray(self.turned / self.factors)

    def _averaged(self, values: Array) -> Array:
        return np.asarray(np.einsum("mg,mgt->gt", self.angle_weights, values).real)

    @cached_property
    def probabilities(self) -> Array:
        """The chance that each row is an event, given the count in its group."""
        return self._averaged(self._tilted)

    @property
    def slopes(self) -> Array:
        """The derivative of the log-likelihood in each row's index."""
        return np.asarray(self.y - self.probabilities)

    def information(self, x: Array, weights: Array) -> Array:
        """Return minus the Hessian, Σ weight × Var(Σ y_t x_t | k), for G × T × p regressors.

        The variance is the mean of the variances given the angle, plus the variance of the means.
        """
        x = x - x[:, :1]  # the variance is the same, and large means do not cancel
        within = self._averaged(self._tilted * (1 - self._tilted))
        deviations = (self._tilted - self.probabilities).transpose(1, 0, 2)
        means = deviations @ x
        between = weighted_cross(means, self.angle_weights.T * weights[:, None], means)
        return np.asarray(weighted_cross(x, within * weights[:, None], x) + between.real)


def _centring_intercepts(index: Array, real: Array, events: Array, sizes: Array) -> Array:
    """Return for each group an α at which the expected count is near the observed one."""
    log_odds = np.log(events / (sizes - events))
    filled = np.where(real, index, index[:, :1])

    def shortfall(intercepts: Array) -> tuple[Array, Array]:
        p = special.expit(index + intercepts[:, None])
        return events - row_sums(p), row_sums(p * (1 - p))

    start = log_odds - row_sums(filled) / filled.shape[1]
    low, high = log_odds - filled.max(axis=1), log_odds - filled.min(axis=1)
    return falling_roots(shortfall, start, low, high, tolerance=0.25)


def _angles(reach: int, variances: Array) -> tuple[Array, Array]:
    """Return the angles in [0, π) that matter, and the weight of each.

    M angles confuse the count k with k ± M. That is impossible beyond ``reach``, and negligible
    beyond the distance that Bernstein's inequality gives.
    """
    variances = np.nan_to_num(variances)
    third = NEGLIGIBLE / 3
    distance = third + math.sqrt(third**2 + 2 * NEGLIGIBLE * variances.max())
    count = min(reach, math.ceil(distance)) + 1
    if count % 2 == 0:
        count += 1  # this avoids θ = π, where a row with p = 1/2 has the factor zero
    angles = 2 * np.pi / count * np.arange(count // 2 + 1)
    # The product over rows is at most exp(−variance × (1 − cos θ)) in size.
    angles = angles[variances.min() * (1 - np.cos(angles)) < NEGLIGIBLE]
    # The angle −θ gives the complex conjugate, so θ counts twice and the real part is taken.
    return angles, np.where(angles == 0, 1, 2) / count
