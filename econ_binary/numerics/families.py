"""Row likelihoods and probabilities that several models share."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.kernel import Curvatures, Derivatives, Family, Totalling
from econ_binary.numerics.links import LOGIT, PROBIT, Link
from econ_binary.saving import saved_as


class Response(ABC):
    """K probabilities as functions of m linear indexes. Effects need nothing else.

    ``indexes`` is a list of m arrays of n rows. A model's class is usually a `Family` too.
    """

    bounded = True  # the probabilities lie inside (0, 1)
    smooth = True  # they have second derivatives everywhere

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


@saved_as("binary", "link")
@dataclass(frozen=True)
class Bernoulli(Response, Totalling):
    """A binary outcome with P(y = 1) = F(η), for a link F and one index η.

    ℓ = y·log F(η) + (1 − y)·log(1 − F(η)), as in McCullagh and Nelder (1989), chapter 4.
    """

    link: Link

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        value, slope, curvature = self.link._terms(y, indexes[0])
        return value, [slope], {(0, 0): curvature}

    def totals(
        self, y: Array, indexes: list[Array], second: bool
    ) -> tuple[float, list[Array], Curvatures] | None:
        """A logit's ℓ is −log(1 + odds against y), so one logarithm serves a product of 16 rows.

        That halves the arithmetic of a pass.
        """
        if self.link is not LOGIT or len(y) < 4096:
            return None
        sign = 2.0 * y - 1
        odds = np.exp(-sign * indexes[0])
        total, cut = 1 + odds, len(y) - len(y) % 16
        products = total[:cut].reshape(16, -1).prod(axis=0)
        value = -float(np.log(products).sum() + np.log(total[cut:]).sum())
        if not -np.inf < value < -1e-3 * len(y):
            return None  # a product overflowed, or the fit is so close that 1 + odds loses digits
        miss = np.divide(odds, total, out=odds)
        return value, [sign * miss], {(0, 0): miss / total} if second else {}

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


class BinaryResponse(Response):
    """A binary model that is given by its probability alone: ℓ is the log of P or of 1 − P.

    It is the short way to a new model. Write ``derivatives`` out where the far tails matter.
    """

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        observed = self.classes(indexes)[y, np.arange(len(y))]
        relative = (2.0 * y - 1) / observed
        slopes = list(self.gradient(indexes)[0] * relative)
        curvatures: Curvatures = {}
        for b in range(len(indexes) if second else 0):
            bends = self.curvature(indexes, b)[0]
            curvatures |= {
                (a, b): slopes[a] * slopes[b] - bends[a] * relative for a in range(b + 1)
            }
        return np.log(observed), slopes, curvatures


@saved_as("linear")
@dataclass(frozen=True)
class Linear(Response):
    """Least squares: the value is minus half the squared residual."""

    bounded = False

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        residual = y - indexes[0]
        return -0.5 * residual**2, [residual], {(0, 0): np.ones(len(y))} if second else {}

    def probabilities(self, indexes: list[Array]) -> Array:
        return indexes[0][None]

    def gradient(self, indexes: list[Array]) -> Array:
        return np.ones((1, 1, len(indexes[0])))

    def curvature(self, indexes: list[Array], along: int) -> Array:
        return np.zeros((1, 1, len(indexes[0])))


def outside_unit(fitted: Array) -> Array:
    """Mark values outside [0, 1]. A cell mean of 0 or 1 is inside, whatever the rounding."""
    return (fitted < -1e-10) | (fitted > 1 + 1e-10)


@dataclass(frozen=True)
class Mixture:
    """A binary family for an outcome y in [0, 1]: ℓ = y·ℓ(1) + (1 − y)·ℓ(0).

    Of a share, that is the quasi-likelihood y·log F + (1 − y)·log(1 − F) of Papke and Wooldridge
    (1996). Of successes over trials, it is the mean of ℓ over the trials. Both parts come from the
    family itself, so they are as exact in the tails as it is.
    """

    family: Family

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        def mixed(if_zero: Array, if_one: Array) -> Array:
            # A value that did not occur adds nothing, even where its logarithm is −∞.
            return np.asarray(
                (1 - y) * np.where(y < 1, if_zero, 0) + y * np.where(y > 0, if_one, 0)
            )

        with np.errstate(all="ignore"):
            zero, one = (
                self.family.derivatives(np.full(len(y), code, np.int8), indexes, second)
                for code in (0, 1)
            )
        curvatures = {pair: mixed(zero[2][pair], one[2][pair]) for pair in one[2]}
        return mixed(zero[0], one[0]), list(map(mixed, zero[1], one[1])), curvatures


def share_inequalities(y: Array) -> list[Array]:
    """Return the inequalities of separation for a share. One inside (0, 1) is never separated."""
    return [1.0 * (y > 0)[None], -1.0 * (y < 1)[None]]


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


def probit_of(y: Array, z: Array, first: list[Array], second: Curvatures) -> Derivatives:
    """Apply the chain rule to a probit in z, given z's first and second derivatives."""
    value, slope, bend = PROBIT._terms(y, z)
    curvatures = {
        (a, b): bend * first[a] * first[b] - slope * second.get((a, b), 0.0)
        for a, b in itertools.combinations_with_replacement(range(len(first)), 2)
    }
    return value, [slope * derivative for derivative in first], curvatures
