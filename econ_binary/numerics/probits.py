"""Row likelihoods and probabilities of the heteroskedastic, instrumented and bivariate probits."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.numerics.bivariate_normal import LOG_ROOT_TWO_PI, log_bivariate_cdf
from econ_binary.numerics.families import Response
from econ_binary.numerics.kernel import Curvatures, Derivatives
from econ_binary.numerics.links import PROBIT, normal_pdf


def _probit_of(y: Array, z: Array, first: list[Array], second: Curvatures) -> Derivatives:
    """Apply the chain rule to a probit in z, given z's first and second derivatives."""
    value, slope, bend = PROBIT._terms(y, z)
    curvatures = {
        (a, b): bend * first[a] * first[b] - slope * second.get((a, b), 0.0)
        for a, b in itertools.combinations_with_replacement(range(len(first)), 2)
    }
    return value, [slope * derivative for derivative in first], curvatures


@dataclass(frozen=True)
class Heteroskedastic(Response):
    """The indexes are x'β and the log of the error's standard deviation."""

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        precision = np.exp(-indexes[1])
        z = indexes[0] * precision
        return _probit_of(y, z, [precision, -z], {(0, 1): -precision, (1, 1): z})

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.asarray(special.ndtr(indexes[0] * np.exp(-indexes[1]))[None])

    def gradient(self, indexes: list[Array]) -> Array:
        precision = np.exp(-indexes[1])
        z = indexes[0] * precision
        return np.asarray(normal_pdf(z) * np.array([[precision, -z]]))


@dataclass(frozen=True)
class Instrumented(Response):
    """The indexes are x'β, the first stage in multiples of ``unit``, atanh ρ and log σ.

    ``y`` holds the outcome and the endogenous regressor. The probability is the structural Φ(x'β).
    """

    unit: float

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        index, fitted, angle, log_sigma = indexes
        cosh = np.cosh(angle)
        sinh = np.sinh(angle)
        precision = self.unit * np.exp(-log_sigma)
        error = (y[:, 1] / self.unit - fitted) * precision
        z = index * cosh + error * sinh
        value, slopes, curvatures = _probit_of(
            y[:, 0],
            z,
            [cosh, -sinh * precision, index * sinh + error * cosh, -error * sinh],
            {
                (0, 2): sinh,
                (1, 2): -cosh * precision,
                (1, 3): sinh * precision,
                (2, 2): z,
                (2, 3): -error * cosh,
                (3, 3): error * sinh,
            },
        )
        slopes[1] += error * precision
        slopes[3] += error**2 - 1
        curvatures[1, 1] += precision**2
        curvatures[1, 3] += 2 * error * precision
        curvatures[3, 3] += 2 * error**2
        return value - error**2 / 2 - log_sigma - LOG_ROOT_TWO_PI, slopes, curvatures

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.asarray(special.ndtr(indexes[0])[None])

    def gradient(self, indexes: list[Array]) -> Array:
        out = np.zeros((1, len(indexes), len(indexes[0])))
        out[0, 0] = normal_pdf(indexes[0])
        return out


@dataclass(frozen=True)
class ControlFunction(Response):
    """The structural probability Φ(x'b / √(1 + λ'Σλ)) of a probit with first-stage residuals.

    The indexes are x'b, each first stage, each λ, and the upper triangle of Σ.
    """

    count: int

    def _spread(self, indexes: list[Array]) -> tuple[Array, Array]:
        """Return 1 + λ'Σλ and its derivative in every index."""
        first = 1 + self.count
        loadings = indexes[first : first + self.count]
        derivative = np.zeros((len(indexes), len(indexes[0])))
        variance = np.ones(len(indexes[0]))
        for position, (j, k) in enumerate(
            zip(*np.triu_indices(self.count), strict=True), first + self.count
        ):
            twice = 1 + (j != k)
            derivative[position] = twice * loadings[j] * loadings[k]
            derivative[first + j] += twice * indexes[position] * loadings[k]
            derivative[first + k] += twice * indexes[position] * loadings[j]
            variance += derivative[position] * indexes[position]
        return variance, derivative

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.asarray(special.ndtr(indexes[0] / np.sqrt(self._spread(indexes)[0]))[None])

    def gradient(self, indexes: list[Array]) -> Array:
        variance, derivative = self._spread(indexes)
        z = indexes[0] / np.sqrt(variance)
        derivative *= -z / (2 * variance)
        derivative[0] = 1 / np.sqrt(variance)
        return np.asarray((normal_pdf(z) * derivative)[None])


@dataclass(frozen=True)
class Bivariate(Response):
    """The indexes are each equation's and atanh ρ; y is 2·y1 + y2. Probabilities are marginal."""

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        one, two = 2.0 * (y // 2) - 1, 2.0 * (y % 2) - 1
        h = one * indexes[0]
        k = two * indexes[1]
        rho = one * two * np.tanh(indexes[2])
        root = 1 / np.cosh(indexes[2])
        value = np.where(np.abs(indexes[2]) < 12, log_bivariate_cdf(h, k, rho), -np.inf)
        given_h, given_k = (k - rho * h) / root, (h - rho * k) / root
        g_h = np.exp(special.log_ndtr(given_h) - h**2 / 2 - LOG_ROOT_TWO_PI - value)
        g_k = np.exp(special.log_ndtr(given_k) - k**2 / 2 - LOG_ROOT_TWO_PI - value)
        density = np.exp(-(h**2 + given_h**2) / 2 - 2 * LOG_ROOT_TWO_PI - value) / root
        g_angle = density * root**2
        curvatures = {
            (0, 0): g_h * (h + g_h) + rho * density,
            (1, 1): g_k * (k + g_k) + rho * density,
            (0, 1): one * two * (g_h * g_k - density),
            (0, 2): two * g_angle * (given_k / root + g_h),
            (1, 2): one * g_angle * (given_h / root + g_k),
            (2, 2): g_angle * (g_angle + rho - h * k + rho * (h**2 + given_h**2)),
        }
        return value, [one * g_h, two * g_k, one * two * g_angle], curvatures

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.asarray(special.ndtr(indexes[:2]))

    def gradient(self, indexes: list[Array]) -> Array:
        return np.asarray(np.eye(2, 3)[..., None] * normal_pdf(np.array(indexes[:2]))[:, None])

    def classes(self, indexes: list[Array]) -> Array:
        return np.asarray(np.exp(self.log_joint(indexes)))

    def log_joint(self, indexes: list[Array]) -> Array:
        rho = np.tanh(indexes[2])
        signs = itertools.product((-1, 1), repeat=2)
        return np.array(
            [log_bivariate_cdf(a * indexes[0], b * indexes[1], a * b * rho) for a, b in signs]
        )
