"""The jackknife: refit without each cluster in turn, or without each independent unit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array, progress
from econ_binary.errors import DataError, counted, listing
from econ_binary.estimation.equations import Equations
from econ_binary.numerics.linalg import dependent_in_gram
from econ_binary.numerics.matrix import Matrix
from econ_binary.numerics.within import without_effects
from econ_binary.sampling.deletions import Deletion, deletions_of
from econ_binary.sampling.design import SamplingDesign

NO_SHARE = 1e-9  # of a direction's sum of squares; what is left is rounding error


@dataclass(frozen=True)
class Lost:
    """What some refit cannot estimate, because a single cluster determines it."""

    probe: Array  # k: a generic direction of the point in which some refit is flat
    sizes: Array  # k: the scale of each entry of the point
    variables: frozenset[str] = frozenset()  # the data columns of the coefficients concerned

    def marks(self, jacobian: Array) -> Array:
        """Mark the rows of a Jacobian that move along the probe."""
        return np.asarray(np.abs(jacobian @ self.probe) > 1e-7 * np.abs(jacobian) @ self.sizes)


class Jackknife(NamedTuple):
    matrix: Array  # k × k
    clusters: int
    lost: Lost | None
    notes: list[str]


def jackknife(equations: Equations, design: SamplingDesign) -> Jackknife:
    """Return (G − 1)/G · Σ (b₋g − b)(b₋g − b)', as R's ``vcovJK(center="estimate")``."""
    deletions = deletions_of(design)
    coverage = _Coverage(equations)
    changes, probe, culprits = [], np.zeros(len(equations.point)), []
    for deletion in progress(deletions, "Jackknife"):
        flat = coverage.direction_lost_by(deletion)
        point = equations.refit_without(deletion.rows, deletion.weights) if flat is None else None
        if point is None and flat is None:
            flat = coverage.direction_absorbed_without(deletion)
        if flat is not None:
            point = equations.refit_outweighed(deletion.rows)
            probe += flat
            culprits.append(deletion.name)
        if point is None:
            raise DataError(
                f"The jackknife has no estimate without {deletion.name}: the other rows are "
                "separated, or do not identify every coefficient. Simplify the model or merge its "
                "rare levels, or leave out cov_type='jackknife'."
            )
        changes.append(np.sqrt(deletion.times) * (point - equations.point))
    count = sum(deletion.times for deletion in deletions)
    matrix = (count - 1) / count * np.transpose(changes) @ np.array(changes)
    if not culprits:
        return Jackknife(matrix, count, None, [])
    parameter_map = equations.parameter_map
    marks = Lost(probe, coverage.sizes).marks(parameter_map.jacobian(equations.point))
    concerned = [p for p, mark in zip(parameter_map.estimated, marks, strict=True) if mark]
    others = f" or {counted(len(culprits) - 1, 'other')}" if len(culprits) > 1 else ""
    note = (
        f"Leaving out {culprits[0]}{others} loses {listing(p.label for p in concerned)}. The "
        "jackknife cannot measure a coefficient that rests on one cluster or row, so such "
        "standard errors are NaN. The others are not affected."
    )
    variables = frozenset(name for p in concerned for name in p.variables)
    return Jackknife(matrix, count, Lost(probe, coverage.sizes, variables), [note])


class _Coverage:
    """Finds the directions of the point that move the scores of some rows, and of no others."""

    def __init__(self, equations: Equations) -> None:
        self.block = block = equations.sample.blocks.whole("The jackknife")
        self.pairs = equations.scores()(block)
        if len(self.pairs) == 1 or block.dummies is not None:
            # With one index the design says it all, and a residual of zero cannot mislead.
            self.pairs = [(self.pairs[0][0], np.ones(len(block)))]
        total = _products(self.pairs, block.row_weights)
        kept, _ = dependent_in_gram(total)
        self.whitening = np.zeros((len(total), len(kept)))
        self.whitening[kept] = np.linalg.inv(np.linalg.cholesky(total[np.ix_(kept, kept)])).T
        self.inverse = self.whitening @ self.whitening.T
        self.random = np.random.default_rng(0)
        # Equations that are stacked on the slopes' are sums over rows, and no refit loses them.
        self.padding = 0, len(equations.point) - len(total)
        sizes = 1 / np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), np.inf))
        self.sizes = np.pad(sizes, self.padding)

    def direction_lost_by(self, deletion: Deletion) -> Array | None:
        """Return a random mix of the directions in which these rows have all the leverage."""
        rows = deletion.rows
        own = _products([(x.take(rows), slope[rows]) for x, slope in self.pairs], deletion.weights)
        if np.vdot(own, self.inverse) < 0.999:  # the sum of the leverages
            return None
        shares, vectors = np.linalg.eigh(self.whitening.T @ own @ self.whitening)
        return self._mixed(vectors[:, shares > 1 - NO_SHARE])

    def direction_absorbed_without(self, deletion: Deletion) -> Array | None:
        """Return a mix of the directions that absorbed effects explain in all the other rows."""
        if self.block.dummies is None:
            return None
        others = np.delete(np.arange(len(self.block)), deletion.rows)
        x = self.pairs[0][0].take(others).toarray() @ self.whitening
        left = without_effects(x, self.block.dummies.take(others))
        shares, vectors = np.linalg.eigh(left.T * self.block.row_weights[others] @ left)
        return self._mixed(vectors[:, shares < NO_SHARE])

    def _mixed(self, vectors: Array) -> Array | None:
        if not vectors.size:
            return None
        mix = self.whitening @ vectors @ self.random.uniform(1, 2, vectors.shape[1])
        return np.asarray(np.pad(mix, self.padding))


def _products(pairs: list[tuple[Matrix, Array]], weights: Array) -> Array:
    return np.block([[x.cross(z, weights * a * b) for z, b in pairs] for x, a in pairs])
