"""Covariances that need no refit: the sandwich, and the jackknife in one step (CR3)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from econ_binary.common import Array, progress
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.estimation.equations import Equations
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.sampling.clusters import Clusters
from econ_binary.sampling.deletions import LeftOutClusters, check_deletions
from econ_binary.sampling.design import SamplingDesign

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

    def reading(self, own_block: Callable[[Block], Block]) -> Influence:
        """Return it for other blocks, which ``own_block`` turns into those of its estimator."""
        scores = self.scores
        return replace(self, scores=lambda block: scores(own_block(block)))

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
    each = [part.scores for part in parts]  # these travel to Dask's workers, and the parts must not

    def leaving_out(clusters: Clusters) -> tuple[Array, list[Array]]:
        return np.hstack([part.leaving_out(clusters)[0] for part in parts]), []

    return Influence(
        lambda block: [pair for scores in each for pair in scores(block)],
        block_diagonal([part.bread for part in parts]),
        leaving_out,
    )


def sandwich(
    equations: Equations, design: SamplingDesign, kind: str, influence: Influence | None = None
) -> Array:
    """Return bread·M·bread′, with the small-sample factor of this kind.

    ``influence`` is that of the equations, or of a stack that starts with them.
    """
    influence = influence or Influence.of(equations, design)
    if kind in ("cluster", "survey"):
        return design.factor(equations.cluster_factor(design)) * influence.sandwich(design)
    rows = design.weights.independent(equations.sample.rows_used, equations.nobs)
    form, units = sandwich_form(equations, kind), design.count_units(rows)
    factor = units / (units - 1) if form in ("robust", "HC1") else 1.0
    if form == "HC1":
        factor *= (rows - 1) / (rows - equations.parameter_count(design))
    inflation = _by_leverage(equations, design, form) if form in ("HC2", "HC3") else None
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
