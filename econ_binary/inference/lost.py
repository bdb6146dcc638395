"""What rests on a single cluster or row, so that no spread between clusters can measure it.

One treated state is the usual case. Its residuals sum to zero, whatever chance did to that state.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.contributions import FLAT
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.parameters import Parameter
from econ_binary.formula.sample import Part, Sample
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.linalg import dependent_in_gram, solve_definite, variances_of
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.sampling.clusters import Clusters
from econ_binary.sampling.deletions import LeftOutClusters

# An effect depends a little on every coefficient. Past this share of its variance, it is withheld.
MOST_HIDDEN = 0.1
# Beside effects that cross the clusters, a column that one cluster has is spread over the others.
LEAST_LEVERAGE_IF_CROSSED = 0.2


@dataclass(frozen=True)
class Lost:
    """The directions of the point that the data without some one cluster do not determine."""

    probe: Array  # k: a generic mix of them
    sizes: Array  # k: the scale of each entry of the point
    variables: frozenset[str] = frozenset()  # the data columns of the coefficients concerned
    directions: Array | None = None  # k × m, each with unit information. An early file has none

    @staticmethod
    def of(equations: Equations, flats: list[Array]) -> Lost | None:
        if not any(flat.size for flat in flats):
            return None
        directions = np.hstack(flats)
        probe = directions @ np.random.default_rng(0).uniform(1, 2, directions.shape[1])
        sizes = 1 / np.sqrt(np.abs(np.linalg.inv(equations.bread).diagonal()))
        lost = Lost(probe, sizes, directions=directions)
        names = frozenset(name for p in lost.parameters(equations) for name in p.variables)
        return replace(lost, variables=names)

    def parameters(self, equations: Equations) -> list[Parameter]:
        parameter_map = equations.parameter_map
        marks = self.marks(parameter_map.jacobian(equations.point))
        return list(itertools.compress(parameter_map.estimated, marks))

    def marks(self, jacobian: Array) -> Array:
        """Mark the rows of a Jacobian that move along these directions at all."""
        return np.asarray(np.abs(jacobian @ self.probe) > 1e-5 * np.abs(jacobian) @ self.sizes)

    def hides(self, jacobian: Array, bread: Array) -> Array:
        """Mark the rows that have much of their variance, by the model, in these directions."""
        assert self.directions is not None
        hidden = np.sum((jacobian @ self.directions) ** 2, axis=1)
        return np.asarray(hidden > MOST_HIDDEN * variances_of(jacobian, bread))

    def widened(self, count: int) -> Lost:
        """Return the same for a point with further entries."""
        assert self.directions is not None
        probe, sizes = (np.pad(values, (0, count)) for values in (self.probe, self.sizes))
        return Lost(probe, sizes, self.variables, np.pad(self.directions, [(0, count), (0, 0)]))


def flat_directions(
    equations: Equations, ways: Sequence[Clusters], matrix: Array, two_way: bool
) -> list[Array]:
    """Find what rests on one cluster of some way or, with no way, on one row.

    Such a direction has no variance in a one-way sandwich ``matrix``, unless effects cross the
    clusters. So most fits need no pass over the rows.
    """
    sample = equations.sample
    regular = equations.balanced and not two_way and _has_full_rank(matrix, equations.bread)
    if not ways:
        return [] if regular else _of_single_rows(equations)
    flats = []
    for clusters in ways:
        crossed = bool(sample.fixed_effects.crossing(sample, [clusters]))
        if regular and not crossed:
            continue
        suspects = np.arange(clusters.count)
        if clusters.count > len(equations.point):
            least = LEAST_LEVERAGE_IF_CROSSED if crossed else 1 - FLAT
            suspects = suspects[_leverages(equations, clusters) > least]
        if len(suspects):
            steps = equations.one_steps(LeftOutClusters(sample, clusters, suspects))
            flats += [step.flat for step in steps]
    return flats


def _has_full_rank(matrix: Array, bread: Array) -> bool:
    margin = matrix - 1e-9 * np.diag(np.abs(bread.diagonal()))
    return solve_definite(margin, np.zeros(len(matrix))) is not None


def _directions_of(scores: Scores, block: Block) -> Matrix:
    """Return the direction of the point that each row informs."""
    pairs = scores(block)
    if len(pairs) == 1 or block.dummies is not None:
        return pairs[0][0]  # the design says it all, and a residual of zero cannot mislead
    return Matrix.of(np.hstack([x.toarray() * slope[:, None] for x, slope in pairs]))


def _inverse_products(sample: Sample, scores: Scores) -> Array:
    def products(block: Block) -> Array:
        x = _directions_of(scores, block)
        return x.cross(x, block.weights)

    total = sample.blocks.reduce(products)
    kept = np.ix_(*[dependent_in_gram(total)[0]] * 2)
    inverse = np.zeros_like(total)
    inverse[kept] = np.linalg.inv(total[kept])
    return inverse


def _leverages(equations: Equations, clusters: Clusters) -> Array:
    """Return each cluster's sum of leverages. They add up to k, so few clusters have much."""
    sample, scores = equations.sample, equations.scores()
    inverse = _inverse_products(sample, scores)

    def sums(part: Part) -> Array:
        leverages = part.block.weigh(_directions_of(scores, part.block).quadratic(inverse))
        return np.bincount(clusters.codes(part), leverages, clusters.count)

    return sample.parts.reading(clusters.sources).reduce(sums)


def _of_single_rows(equations: Equations) -> list[Array]:
    sample, scores = equations.sample, equations.scores()
    if sample.spec.units.independent:
        return []
    inverse, per_copy = _inverse_products(sample, scores), sample.spec.weights.per_copy

    def alone(block: Block) -> Array:
        x = _directions_of(scores, block)
        leverages = x.quadratic(inverse) * per_copy(block.row_weights)
        return x.take(np.flatnonzero(leverages > 1 - FLAT)).toarray()

    rows = sample.blocks.reduce(alone, lambda a, b: np.vstack([a, b]))
    flat = np.pad(inverse @ rows.T, [(0, len(equations.point) - len(inverse)), (0, 0)])
    return [flat / np.sqrt(np.sum(flat * np.linalg.solve(equations.bread, flat), axis=0))]
