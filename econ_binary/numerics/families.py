"""Row likelihoods and probabilities of the binary, linear, multinomial and ordered models."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.kernel import Curvatures, Derivatives, Family
from econ_binary.numerics.links import Link


class Response(ABC):
    """K probabilities as functions of m linear indexes. Effects need nothing else."""

    bounded = True

    @abstractmethod
    def probabilities(self, indexes: list[Array]) -> Array:
        """Return K × n. A binary model has K = 1, the event."""

    @abstractmethod
    def gradient(self, indexes: list[Array]) -> Array:
        """Return K × m × n."""

    def curvature(self, indexes: list[Array], along: int) -> Array:
        """Return the derivative of ``gradient`` in one index, here by central differences."""
        up, down = list(indexes), list(indexes)
        up[along], down[along] = indexes[along] + 1e-5, indexes[along] - 1e-5
        return np.asarray((self.gradient(up) - self.gradient(down)) / 2e-5)

    def classes(self, indexes: list[Array]) -> Array:
        """Return the probability of every class, the non-event included."""
        probabilities = self.probabilities(indexes)
        return (
            np.vstack([1 - probabilities, probabilities])
            if len(probabilities) == 1
            else probabilities
        )


@dataclass(frozen=True)
class Bernoulli(Response):
    link: Link

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        value, slope, curvature = self.link._terms(y, indexes[0])
        return value, [slope], {(0, 0): curvature}

    def probabilities(self, indexes: list[Array]) -> Array:
        return self.link.cdf(indexes[0])[None]

    def classes(self, indexes: list[Array]) -> Array:
        return np.array([self.link.sf(indexes[0]), self.link.cdf(indexes[0])])

    def gradient(self, indexes: list[Array]) -> Array:
        return self.link.pdf(indexes[0])[None, None]

    def curvature(self, indexes: list[Array], along: int) -> Array:
        return self.link.pdf_slope(indexes[0])[None, None]

    def inequalities(self, y: Array) -> list[Array]:
        return [(2.0 * y - 1)[None]]


@dataclass(frozen=True)
class Linear(Response):
    """Least squares: the value is minus half the squared residual."""

    bounded = False

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        residual = y - indexes[0]
        return -0.5 * residual**2, [residual], {(0, 0): np.ones(len(y))}

    def probabilities(self, indexes: list[Array]) -> Array:
        return indexes[0][None]

    def gradient(self, indexes: list[Array]) -> Array:
        return np.ones((1, 1, len(indexes[0])))

    def curvature(self, indexes: list[Array], along: int) -> Array:
        return np.zeros((1, 1, len(indexes[0])))


@dataclass(frozen=True)
class Ramp(Response):
    """Least squares on P = clip(index, 0, 1). A Newton step is OLS on the rows inside."""

    bandwidth: float = 0.05

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        residual = y - self.probabilities(indexes)[0]
        inside = self.gradient(indexes)[0, 0]
        return -0.5 * residual**2, [residual * inside], {(0, 0): inside}

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.asarray(np.clip(indexes[0], 0, 1)[None])

    def gradient(self, indexes: list[Array]) -> Array:
        return (~outside_unit(indexes[0])).astype(float)[None, None]

    def curvature(self, indexes: list[Array], along: int) -> Array:
        # An average slope moves as rows cross the kinks, at a rate set by their density there.
        at_zero, at_one = (np.abs(indexes[0] - kink) < self.bandwidth for kink in (0, 1))
        return np.asarray((1.0 * at_zero - at_one)[None, None] / (2 * self.bandwidth))


def outside_unit(fitted: Array) -> Array:
    """Mark values outside [0, 1]. A cell mean of 0 or 1 is inside, whatever the rounding."""
    return (fitted < -1e-10) | (fitted > 1 + 1e-10)


@dataclass(frozen=True)
class Multinomial(Response):
    """An index for each class but the base."""

    count: int
    base: int

    @property
    def others(self) -> list[int]:
        return [j for j in range(self.count) if j != self.base]

    def _shifted(self, indexes: list[Array]) -> Array:
        utilities = np.zeros((self.count, len(indexes[0])))
        utilities[self.others] = indexes
        utilities -= utilities.max(axis=0)
        return utilities

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        utilities = self._shifted(indexes)
        p = np.exp(utilities)
        total = p.sum(axis=0)
        p /= total
        chosen = y == np.arange(self.count, dtype=y.dtype)[:, None]
        value = np.einsum("kn,kn->n", utilities, chosen) - np.log(total)
        # 1 − p is the sum of the other classes, which keeps its digits where p is near 1.
        rest = (1 - np.eye(self.count))[self.others] @ p
        slopes = [rest[a] * chosen[j] - p[j] * ~chosen[j] for a, j in enumerate(self.others)]
        curvatures: Curvatures = {}
        for a, j in enumerate(self.others if second else []):
            curvatures[a, a] = p[j] * rest[a]
            for b, k in enumerate(self.others[a + 1 :], a + 1):
                curvatures[a, b] = -p[j] * p[k]
        return value, slopes, curvatures

    def probabilities(self, indexes: list[Array]) -> Array:
        odds = np.exp(self._shifted(indexes))
        return np.asarray(odds / odds.sum(axis=0))

    def gradient(self, indexes: list[Array]) -> Array:
        p = self.probabilities(indexes)
        return np.asarray(p[:, None] * (np.eye(self.count)[:, self.others, None] - p[self.others]))

    def curvature(self, indexes: list[Array], along: int) -> Array:
        p, identity = self.probabilities(indexes), np.eye(self.count)
        moved = p * (identity[:, self.others[along], None] - p[self.others[along]])
        own = identity[:, self.others, None] - p[self.others]
        return np.asarray(moved[:, None] * own - p[:, None] * moved[self.others])

    def inequalities(self, y: Array) -> list[Array]:
        chosen = 1.0 * (np.array(self.others)[:, None] == y)
        return [chosen - np.eye(self.count)[self.others, j][:, None] for j in range(self.count)]


@dataclass(frozen=True)
class Ordered(Response):
    """The indexes are x'β and then each cutpoint. The link must be symmetric."""

    link: Link
    count: int

    def _edges(self, indexes: list[Array]) -> Array:
        far = np.full(len(indexes[0]), 1e100)  # infinite for F, yet safe to square
        return np.array([-far, *(cut - indexes[0] for cut in indexes[1:]), far])

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        edges, rows = self._edges(indexes), np.arange(len(y))
        low, high = edges[y, rows], edges[y + 1, rows]
        # Mirror the intervals that lie to the right, so that F(top) − F(bottom) never cancels.
        mirrored = low + high > 0
        top = np.where(mirrored, -low, high)
        bottom = np.where(mirrored, -high, low)
        log_top, top_slope, top_bend = self.link._terms(np.ones(1), top)
        log_bottom, bottom_slope, bottom_bend = self.link._terms(np.ones(1), bottom)
        with np.errstate(over="ignore"):
            odds = 1 / np.expm1(log_top - log_bottom)  # F(bottom) / (F(top) − F(bottom))
        value = log_top + np.log(-np.expm1(log_bottom - log_top))
        d_top, d_bottom = (1 + odds) * top_slope, -odds * bottom_slope
        d_high = np.where(mirrored, -d_bottom, d_top)
        d_low = np.where(mirrored, -d_top, d_bottom)
        above = [y == j for j in range(len(indexes))]  # cutpoint j + 1 lies above class j
        cuts = range(1, len(indexes))
        slopes = [-d_high - d_low] + [d_high * above[j - 1] + d_low * above[j] for j in cuts]
        curvatures: Curvatures = {}
        if second:
            w_top = (1 + odds) * (top_bend + odds * top_slope**2)
            w_bottom = odds * ((1 + odds) * bottom_slope**2 - bottom_bend)
            w_high = np.where(mirrored, w_bottom, w_top)
            w_low = np.where(mirrored, w_top, w_bottom)
            both = d_top * d_bottom
            curvatures[0, 0] = w_high + w_low + 2 * both
            for j in cuts:
                curvatures[0, j] = -(w_high + both) * above[j - 1] - (w_low + both) * above[j]
                curvatures[j, j] = w_high * above[j - 1] + w_low * above[j]
                if j + 1 in cuts:
                    curvatures[j, j + 1] = both * above[j]
        return value, slopes, curvatures

    def probabilities(self, indexes: list[Array]) -> Array:
        edges = self._edges(indexes)
        from_left = np.diff(self.link.cdf(edges), axis=0)
        from_right = -np.diff(self.link.sf(edges), axis=0)
        return np.where(edges[:-1] + edges[1:] > 0, from_right, from_left)

    def gradient(self, indexes: list[Array]) -> Array:
        density = self.link.pdf(self._edges(indexes))
        count = len(indexes)
        out = np.zeros((count, count, len(indexes[0])))
        out[:, 0] = -np.diff(density, axis=0)
        for j in range(1, count):
            out[j - 1, j], out[j, j] = density[j], -density[j]
        return out

    def inequalities(self, y: Array) -> list[Array]:
        count = self.count
        index = np.arange(count)[:, None]
        below_top, above_bottom = 1.0 * (index == y + 1), -1.0 * (index == y)
        below_top[0], above_bottom[0] = -1.0 * (y < count - 1), y > 0
        return [below_top, above_bottom]


@dataclass(frozen=True)
class Expected:
    """A family's Fisher information: the outer product of slopes, averaged over the classes."""

    family: Family
    response: Response

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        value, slopes, _ = self.family.derivatives(y, indexes, False)
        curvatures: Curvatures = {}
        for outcome, probability in enumerate(self.response.classes(indexes)):
            _, possible, _ = self.family.derivatives(np.full(len(y), outcome), indexes, False)
            for a, b in itertools.combinations_with_replacement(range(len(indexes)), 2):
                term = np.where(probability > 0, probability * possible[a] * possible[b], 0.0)
                curvatures[a, b] = curvatures.get((a, b), 0.0) + term
        return value, slopes, curvatures
