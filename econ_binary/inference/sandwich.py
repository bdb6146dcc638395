"""Covariances that need no refit: the sandwich, and the jackknife in one step (CR3)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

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


class Totals(NamedTuple):
    """q weighted totals over a design's rows, whose covariance with the point is wanted too."""

    design: SamplingDesign  # the last matrix of its sample holds each row's q terms
    width: int  # q

    @staticmethod
    def scores(block: Block) -> list[tuple[Matrix, Array]]:
        return [(block.designs[-1], np.ones(len(block)))]


def sandwich(
    equations: Equations, design: SamplingDesign, kind: str, totals: Totals | None = None
) -> Array:
    """Return bread·M·bread′, with the small-sample factor of this kind."""
    scores, bread = equations.scores(), equations.bread
    if totals is not None:
        scores, design = _beside(scores), totals.design
        # A fit that dropped some of these rows scaled its weights to the rest.
        rescaled = equations.sample.rescaled / design.sample.rescaled
        bread = block_diagonal([bread * rescaled, np.eye(totals.width)])
    return np.asarray(bread @ _score_variance(equations, design, kind, scores) @ bread.T)


def _beside(scores: Scores) -> Scores:
    def both(block: Block) -> list[tuple[Matrix, Array]]:
        return scores(replace(block, designs=block.designs[:-1])) + Totals.scores(block)

    return both


def sandwich_form(equations: Equations, kind: str) -> str:
    return equations.robust_form if kind == "robust" else kind


def _score_variance(
    equations: Equations, design: SamplingDesign, kind: str, scores: Scores
) -> Array:
    if kind in ("cluster", "survey"):
        return np.asarray(design.factor(equations.cluster_factor(design)) * design.variance(scores))
    rows = design.weights.independent(equations.sample.rows_used, equations.nobs)
    form, units = sandwich_form(equations, kind), design.count_units(rows)
    factor = units / (units - 1) if form in ("robust", "HC1") else 1.0
    if form == "HC1":
        factor *= (rows - 1) / (rows - equations.parameter_count(design))
    inflation = _by_leverage(equations, design, form) if form in ("HC2", "HC3") else None
    return np.asarray(factor * design.variance(scores, inflation))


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


def one_step_changes(equations: Equations, clusters: Clusters) -> tuple[Array, list[Array]]:
    """Return G × k changes b − b₋g, and for each cluster the directions that rest on it."""
    check_deletions(clusters.count)
    left_out = LeftOutClusters(equations.sample, clusters, np.arange(clusters.count))
    steps = list(progress(equations.one_steps(left_out), "Clusters", clusters.count))
    return np.array([step.change for step in steps]), [step.flat for step in steps]


def jackknife_variance(changes: Array) -> Array:
    return np.asarray((1 - 1 / len(changes)) * changes.T @ changes)


def one_step_jackknife(
    equations: Equations, design: SamplingDesign, totals: Totals | None = None
) -> tuple[Array, list[Array]]:
    """Return (G − 1)/G·Σ (b − b₋g)(b − b₋g)′, and the directions that rest on one cluster.

    With two ways, that takes the place of a way's own term in the sandwich.
    """
    terms, flats = [], []
    for way in jackknifed_ways(design):
        clusters = design.clusters[way]
        changes, flat = one_step_changes(equations, clusters)
        if totals is not None:
            changes = _beside_totals(changes, clusters, totals.design, totals.design.clusters[way])
        terms.append(jackknife_variance(changes))
        flats += flat
        if len(design.clusters) == 2:
            alone = totals and totals._replace(design=totals.design.one_way(way))
            terms.append(-sandwich(equations, design.one_way(way), "cluster", alone))
    if len(design.clusters) == 2:
        terms.append(sandwich(equations, design, "cluster", totals))
    return np.sum(terms, axis=0), flats


def joint_jackknife(fits: Sequence[Equations], design: SamplingDesign) -> Array:
    """Return CR3 for several fits to the same rows, end to end, by the way with fewest clusters."""
    fewest = design.fewest_clusters
    return jackknife_variance(np.hstack([one_step_changes(fit, fewest)[0] for fit in fits]))


def _beside_totals(
    changes: Array, fitted: Clusters, design: SamplingDesign, clusters: Clusters
) -> Array:
    """The totals may run over clusters that the fit dropped, which change no parameter."""
    placed = np.zeros((clusters.count, changes.shape[1]))
    placed[clusters.labels.get_indexer(fitted.labels)] = changes
    return np.hstack([placed, design.totals(Totals.scores, clusters)])


def not_below(matrix: Array, floor: Array) -> Array:
    """Raise a covariance just in the directions where it is below another, which is definite."""
    root = np.linalg.cholesky((floor + floor.T) / 2)
    ratios, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, matrix).T))
    directions = root @ vectors
    return np.asarray(matrix + directions * np.maximum(1 - ratios, 0) @ directions.T)
