"""Covariances that need no refit, and the directions in which they cannot see the variance."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from econ_binary.common import Array, progress
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.estimation.equations import FLAT, Equations
from econ_binary.estimation.parameters import Parameter
from econ_binary.numerics.kernel import Scores, stacked_scores
from econ_binary.numerics.linalg import (
    block_diagonal,
    dependent_in_gram,
    solve_definite,
    variances_of,
)
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.sample.sample import Part, Sample
from econ_binary.sampling.clusters import Clusters
from econ_binary.sampling.deletions import LeftOutClusters, check_deletions
from econ_binary.sampling.design import SamplingDesign

# --------------------------------------------------------------------------------------------------
# Covariances that need no refit: the sandwich, and the jackknife in one step (CR3).


FEW_CLUSTERS = 50  # with fewer, the sandwich is too small


@dataclass(frozen=True)
class Influence:
    """How the rows move k estimates: the error is about bread·Σ w·ψ, with ψ from ``scores``.

    `stack` puts those of several estimators end to end, and their joint covariance is then
    computed like that of one.
    """

    scores: Scores
    bread: Array  # k × k
    # For G clusters: the G × k changes b − b₋g, and the directions that rest on one of them.
    leaving_out: Callable[[Clusters], tuple[Array, list[Array]]]

    @staticmethod
    def of(equations: Equations, design: SamplingDesign) -> Influence:
        def leaving_out(clusters: Clusters) -> tuple[Array, list[Array]]:
            fitted = next(way for way in design.clusters if way.name == clusters.name)
            check_deletions(fitted.count)
            left_out = LeftOutClusters(equations.sample, fitted, np.arange(fitted.count))
            steps = list(progress(equations.one_steps(left_out), "Clusters", fitted.count))
            # A cluster that the fit dropped changes no parameter.
            changes = np.zeros((clusters.count, len(equations.point)))
            changes[clusters.labels.get_indexer(fitted.labels)] = [step.change for step in steps]
            return changes, [step.flat for step in steps]

        return Influence(equations.scores(), equations.bread, leaving_out)

    @staticmethod
    def of_totals(design: SamplingDesign, count: int) -> Influence:
        """Of weighted totals that are zero. The last matrix of each block holds their terms."""

        def scores(block: Block) -> list[tuple[Matrix, Array]]:
            return [(block.designs[-1], np.ones(len(block)))]

        return Influence(scores, np.eye(count), lambda way: (design.totals(scores, way), []))

    def reading(self, to_estimator_block: Callable[[Block], Block]) -> Influence:
        """Return it for other blocks, which the function turns into those of its estimator."""
        scores = self.scores
        return replace(self, scores=lambda block: scores(to_estimator_block(block)))

    def sandwich(
        self, design: SamplingDesign, inflation: Callable[[Block], Array] | None = None
    ) -> Array:
        """Return bread·M·bread′, with no small-sample factor of the estimator's own."""
        return np.asarray(self.bread @ design.variance(self.scores, inflation) @ self.bread.T)

    def jackknife(self, clusters: Clusters) -> tuple[Array, list[Array]]:
        """Return (G − 1)/G·Σ (b − b₋g)(b − b₋g)′, and the directions that rest on one cluster."""
        changes, flats = self.leaving_out(clusters)
        return np.asarray((1 - 1 / len(changes)) * changes.T @ changes), flats

    def variance(self, design: SamplingDesign, kind: str) -> Array:
        """Return the variance for a test that goes with a fit whose errors are of this kind."""
        return self.jackknife(design.fewest_clusters)[0] if kind == "CR3" else self.sandwich(design)


def stack(*parts: Influence) -> Influence:
    """Return the joint influence of several estimators on the same rows."""

    def leaving_out(clusters: Clusters) -> tuple[Array, list[Array]]:
        return np.hstack([part.leaving_out(clusters)[0] for part in parts]), []

    return Influence(
        stacked_scores(*(part.scores for part in parts)),
        block_diagonal([part.bread for part in parts]),
        leaving_out,
    )


def sandwich(
    equations: Equations, design: SamplingDesign, kind: str, influence: Influence | None = None
) -> Array:
    """Return bread·M·bread′, with the small-sample factor of this kind.

    ``influence`` is that of the equations, or of a stack that starts with them.
    """
    of_same_rows = design.has_independent_rows and design.sample is equations.sample
    meat = equations.meat if influence is None and of_same_rows else None
    influence = influence or Influence.of(equations, design)
    if kind in ("cluster", "survey", "hac"):
        return design.factor(equations.cluster_factor(design)) * influence.sandwich(design)
    rows = design.weights.independent(equations.sample.rows_used, equations.nobs)
    form, units = sandwich_form(equations, kind), design.count_units(rows)
    factor = units / (units - 1) if form in ("robust", "HC1") else 1.0
    if form == "HC1":
        factor *= (rows - 1) / (rows - equations.parameter_count(design))
    inflation = _by_leverage(equations, design, form) if form in ("HC2", "HC3") else None
    if meat is not None and inflation is None:
        return np.asarray(factor * equations.bread @ meat @ equations.bread.T)
    return factor * influence.sandwich(design, inflation)


def sandwich_form(equations: Equations, kind: str) -> str:
    return equations.robust_form if kind == "robust" else kind


def _by_leverage(
    equations: Equations, design: SamplingDesign, form: str
) -> Callable[[Block], Array]:
    """Return each row's 1/(1 − h) for HC2, or its square for HC3 (MacKinnon and White 1985)."""
    if (leverages := equations.leverages()) is None:
        raise EconBinaryError(
            f"cov_type={form!r} needs leverages, which this model does not have. Use 'robust'."
        )
    weights, power = design.weights, 1 if form == "HC2" else 2

    def inflation(block: Block) -> Array:
        room = 1 - leverages(block) * weights.per_copy(block.row_weights)
        if (room < 1e-9).any():
            raise DataError(
                "HC2 and HC3 are undefined, because a row has leverage 1: it has a parameter "
                "to itself, such as a level that occurs once. Use cov_type='robust'."
            )
        return np.asarray(1 / room**power)

    return inflation


def jackknifed_ways(design: SamplingDesign) -> list[int]:
    """Number the ways of clustering that CR3 treats: those with few clusters, or else all."""
    ways = range(len(design.clusters))
    return [way for way in ways if design.clusters[way].count < FEW_CLUSTERS] or list(ways)


def one_step_jackknife(
    equations: Equations, design: SamplingDesign, influence: Influence, ways: list[int]
) -> tuple[Array, list[Array]]:
    """Return CR3 for these ways of clustering, and the directions that rest on one cluster.

    With two ways, the jackknife takes the place of a way's own term in the sandwich.
    """
    terms, flats = [], []
    for way in ways:
        variance, flat = influence.jackknife(design.clusters[way])
        terms.append(variance)
        flats += flat
        if len(design.clusters) == 2:
            terms.append(-sandwich(equations, design.one_way(way), "cluster", influence))
    if len(design.clusters) == 2:
        terms.append(sandwich(equations, design, "cluster", influence))
    return np.sum(terms, axis=0), flats


def not_below(matrix: Array, floor: Array) -> Array:
    """Raise a covariance just in the directions where it is below another, which is definite."""
    root = np.linalg.cholesky((floor + floor.T) / 2)
    ratios, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, matrix).T))
    directions = root @ vectors
    return np.asarray(matrix + directions * np.maximum(1 - ratios, 0) @ directions.T)


# --------------------------------------------------------------------------------------------------
# What rests on a single cluster or row, so that no spread between clusters can measure it.
#
# One treated state is the usual case. Its residuals sum to zero, whatever chance did to that state.


# An effect depends a little on every coefficient. Past this share of its variance, it is withheld.
MOST_HIDDEN = 0.1
# Beside effects that cross the clusters, a column that one cluster has is spread over the others.
LEAST_LEVERAGE_IF_CROSSED = 0.2
ROWS_OF_A_TRIAL = 5000


@dataclass(frozen=True)
class JackknifeUnidentified:
    """The directions of the point that the data without some one cluster do not determine."""

    probe: Array  # k: a generic mix of them
    sizes: Array  # k: the scale of each entry of the point
    variables: frozenset[str] = frozenset()  # the data columns of the coefficients concerned
    directions: Array | None = None  # k × m, each with unit information. An early file has none

    @staticmethod
    def of(equations: Equations, flats: list[Array]) -> JackknifeUnidentified | None:
        if not any(flat.size for flat in flats):
            return None
        directions = np.hstack(flats)
        probe = directions @ np.random.default_rng(0).uniform(1, 2, directions.shape[1])
        sizes = 1 / np.sqrt(np.abs(np.linalg.inv(equations.bread).diagonal()))
        unidentified = JackknifeUnidentified(probe, sizes, directions=directions)
        names = frozenset(name for p in unidentified.parameters(equations) for name in p.variables)
        return replace(unidentified, variables=names)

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

    def widened(self, count: int) -> JackknifeUnidentified:
        """Return the same for a point with further entries."""
        assert self.directions is not None
        probe, sizes = (np.pad(values, (0, count)) for values in (self.probe, self.sizes))
        return JackknifeUnidentified(
            probe, sizes, self.variables, np.pad(self.directions, [(0, count), (0, 0)])
        )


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
        if regular and (not crossed or _is_determined_twice(equations, clusters)):
            continue
        suspects = np.arange(clusters.count)
        if clusters.count > len(equations.point):
            least = LEAST_LEVERAGE_IF_CROSSED if crossed else 1 - FLAT
            suspects = suspects[_leverages(equations, clusters) > least]
        if len(suspects):
            steps = equations.one_steps(LeftOutClusters(sample, clusters, suspects))
            flats += [step.flat for step in steps]
    return flats


def _is_determined_twice(equations: Equations, clusters: Clusters) -> bool:
    """Tell whether two small sets of clusters each determine all slopes. Then no cluster is needed.

    On a million rows, this saves a quarter of a fit with absorbed effects.
    """
    sample = equations.sample
    count = clusters.count * ROWS_OF_A_TRIAL // sample.rows_used
    if not sample.parts.in_memory or not 0 < 8 * count < clusters.count:
        return False
    part = sample.parts.whole("The covariance")
    codes = clusters.codes(part)
    both = np.flatnonzero(codes < 2 * count)
    for rows in (part.block.take(both[codes[both] // count == number]) for number in (0, 1)):
        x = _directions_of(equations.scores(), rows).toarray()
        usual = np.linalg.norm(x, axis=0)
        if not usual.all() or not rows.row_weights.all() or x.shape[1] < len(equations.point):
            return False
        left = sample.fixed_effects.residuals(x, rows) / usual
        if np.linalg.eigvalsh(left.T @ left)[0] < 1e-6:
            return False
    return True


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


# --------------------------------------------------------------------------------------------------
# Levels in which every row has the same outcome. Least squares leaves them no residual.
#
# A sandwich then takes their share as exactly known: three rows without an event give p = 1e-138.


MOST_CELLS = 10  # among many groups some are uniform by chance, and the others make up for them


def uniform_cells_variance(equations: Equations) -> Array | None:
    """Return the variance of the point that such levels hide, or None if there are none.

    A level of n rows gets that of Agresti and Coull's share, which adds two rows of each outcome.
    """
    sample = equations.sample
    plain = equations.constant_variance and equations.method == "ols" and len(sample.designs) == 1
    if not plain or sample.spec.absorbed or sample.outcome.fractional:
        return None

    cells = _levels(equations)
    if sample.blocks.in_memory:
        cells = _possibly_uniform(sample.blocks.whole("The covariance"), cells)
    if not cells.size:
        return None
    totals = sample.blocks.reduce(lambda block: block.sum(_sums_by_outcome)) @ cells
    sizes = totals.sum(axis=0)
    uniform = (np.abs(totals).min(axis=0) < 1e-9 * sizes) & (sizes > 1e-9)
    if not 0 < uniform.sum() <= MOST_CELLS:
        return None
    cells, sizes, per_copy = cells[:, uniform], sizes[uniform], sample.spec.weights.per_copy

    def sums(block: Block) -> tuple[Array, Array, Array]:
        x, weights = block.designs[0], block.row_weights
        inside = np.column_stack([x.times(cell) for cell in cells.T])
        crossed = np.column_stack([x.sums(weights * column) for column in inside.T])
        return (
            crossed,
            weights * per_copy(weights) @ inside,
            (inside * inside != inside).sum(axis=0),
        )

    crossed, squares, strays = sample.blocks.reduce(sums)
    if not (dummies := strays == 0).any():
        return None
    rows = sizes[dummies] ** 2 / squares[dummies]
    share = 2 / (rows + 4)
    shifts = equations.bread @ equations.parameter_map.transform.T @ crossed[:, dummies]
    return np.asarray(shifts * (share * (1 - share) / rows) @ shifts.T)


def _sums_by_outcome(block: Block) -> Array:
    """Return 2 × k: the columns' weighted sums over the non-events, and over the events."""
    return block.designs[0].sums(block.weigh(np.array([block.y == 0, block.y == 1], float)))


def _possibly_uniform(block: Block, cells: Array) -> Array:
    """Leave out the columns in which the first rows show both outcomes. That often saves a pass."""
    first = block.take(slice(ROWS_OF_A_TRIAL))
    return cells[:, np.abs(_sums_by_outcome(first) @ cells).min(axis=0) < 1e-9 * first.total_weight]


def _levels(equations: Equations) -> Array:
    """Return combinations of the design's columns that may mark a level: each, and each base."""
    design = equations.sample.designs[0]
    columns = np.eye(len(design.names))
    if design.names[0] != "Intercept":
        return columns
    bases = [
        columns[0] - columns[piece.start : piece.start + piece.width].sum(axis=0)
        for piece in design.pieces
        if piece.start
    ]
    return np.vstack([columns[1:], *bases]).T
