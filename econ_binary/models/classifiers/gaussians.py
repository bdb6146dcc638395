"""Classes as normal distributions, and the posterior probabilities that follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.formula.sample import Part
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.linalg import independent_columns
from econ_binary.numerics.matrix import Matrix
from econ_binary.results.scoring import Scorer
from econ_binary.saving import saved_as


def posterior(log_joint: Array) -> Array:
    """Normalise each row. It is NaN where every class has probability zero."""
    with np.errstate(invalid="ignore"):
        odds = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def within_whitening(x: Array, members: Array, weights: Array) -> tuple[Array, list[int]]:
    """Return W with W'SW = I for the scatter S within groups, and any columns that are singular."""
    groups = members.shape[1]
    kept, whitening, _ = independent_columns(
        np.hstack([members, x]) * np.sqrt(weights)[:, None], cut=1e-9
    )
    return whitening[groups:, groups:], [j for j in range(x.shape[1]) if j + groups not in kept]


@saved_as("normal classes", "basis", "priors", "means", "spheres")
@dataclass(frozen=True)
class Gaussians(Scorer):
    """In the working columns of a design with an intercept. Σ_k⁻¹ is SS' for S = spheres[k]."""

    basis: Basis
    priors: Array
    means: Array
    spheres: Array  # one for all classes, or one for each

    def working(self, design: Matrix) -> Array:
        x = self.basis.apply(design).toarray()[:, 1:]
        return np.where(self.basis.determines(design)[:, None], x, np.nan)

    def probabilities(self, part: Part) -> Array:
        x = self.working(part.block.designs[0])
        if len(self.spheres) == 1:
            constants, slopes = self._linear()
            return posterior(x @ slopes + constants)
        densities = [
            np.log(np.abs(sphere.diagonal())).sum() - np.sum(((x - mean) @ sphere) ** 2, axis=1) / 2
            for mean, sphere in zip(self.means, self.spheres, strict=True)
        ]
        return posterior(np.column_stack(densities) + np.log(self.priors))

    def _linear(self) -> tuple[Array, Array]:
        """Return each class's log odds against the first: under one covariance they are linear."""
        sphere = self.spheres[0]
        slopes = sphere @ ((self.means - self.means[0]) @ sphere).T
        midpoints = (self.means + self.means[0]) / 2
        prior_odds = np.log(self.priors / self.priors[0])
        return prior_odds - np.einsum("kj,jk->k", midpoints, slopes), slopes

    def logit_coefficients(self) -> Array:
        """Return the coefficients of the design's own columns, for each class but the first."""
        constants, slopes = self._linear()
        coefficients: Array = self.basis.transform[:, 1:] @ slopes
        coefficients[0] += constants
        return np.asarray(coefficients[self.basis.kept, 1:])
