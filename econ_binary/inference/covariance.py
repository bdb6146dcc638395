"""Every covariance, from a fit's bread and row scores."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, check_choice, check_count, listing
from econ_binary.estimation.problem import Fit
from econ_binary.formula.sample import Part
from econ_binary.inference.bootstrap import draw_replicates
from econ_binary.numerics.linalg import invert_definite
from econ_binary.numerics.matrix import Block
from econ_binary.sampling.clusters import Clusters, check_cluster_count, find_clusters

CLASSICAL = ("nonrobust", "expected", "opg")
KINDS = (*CLASSICAL, "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "bootstrap")
FEW_CLUSTERS = 20
ZERO_VARIANCE = 1e-12  # as a share of the bread's; what is left is rounding error


@dataclass(frozen=True)
class CovarianceOptions:
    """The user's choice of covariance, checked before any fitting is done."""

    kind: str | None = None
    cluster: Any = None
    reps: int | None = None
    seed: int | None = None

    @property
    def clusters(self) -> list[Any]:
        if self.cluster is None:
            return []
        return list(self.cluster) if isinstance(self.cluster, list | tuple) else [self.cluster]

    def __post_init__(self) -> None:
        check_choice("cov_type", self.kind, [None, *KINDS])
        if self.cluster is not None and len(self.clusters) not in (1, 2):
            raise EconBinaryError(
                "cluster= takes the name of a data column, or a list of two names."
            )
        if self.clusters and self.kind not in (None, "cluster", "bootstrap"):
            raise EconBinaryError(
                f"cov_type={self.kind!r} conflicts with cluster=. Clustered errors are already "
                "robust: leave cov_type out."
            )
        if self.kind == "cluster" and not self.clusters:
            raise EconBinaryError("cov_type='cluster' needs cluster=, the name of a data column.")
        if self.kind == "bootstrap" and len(self.clusters) > 1:
            raise EconBinaryError("The bootstrap resamples one cluster column, not two.")
        for option, value, least in (("reps", self.reps, 2), ("seed", self.seed, 0)):
            if value is not None:
                check_count(option, value, least, most=1_000_000 if option == "reps" else None)
                if self.kind != "bootstrap":
                    raise EconBinaryError(f"{option}= belongs to cov_type='bootstrap'.")


@dataclass(frozen=True)
class Covariance:
    """The covariance of the optimiser's point, where it is well conditioned."""

    kind: str
    matrix: Array
    description: str
    df: int | None = None  # of Student's t; None for the normal
    clusters: dict[str, int] = field(default_factory=dict)
    draws: Array | None = None
    failed: int = 0
    notes: list[str] = field(default_factory=list)
    bread: Array | None = None  # the size that a variance would ordinarily have

    def degenerate(self, jacobian: Array) -> Array:
        """Mark the rows of a loading whose variance is zero by construction."""
        variances = np.abs(np.einsum("ij,ij->i", jacobian @ self.matrix, jacobian))
        usual = self.matrix if self.bread is None else self.bread
        sizes = np.abs(np.einsum("ij,ij->i", jacobian @ usual, jacobian))
        return np.asarray(variances <= ZERO_VARIANCE * sizes)

    @property
    def classical(self) -> bool:
        return self.kind in CLASSICAL

    def for_auxiliary(self, robust: bool = False) -> CovarianceOptions:
        """Return the like covariance for an auxiliary regression."""
        if self.clusters:
            return CovarianceOptions(cluster=list(self.clusters))
        return CovarianceOptions("nonrobust" if self.classical and not robust else "robust")


def estimate_covariance(fit: Fit, request: CovarianceOptions) -> Covariance:
    """Return the covariance. Its ``notes`` are for the caller to pass on as warnings."""
    surveyed = fit.sample.spec.weighting == "survey"
    needs_sandwich = surveyed or fit.classical is None
    kind = request.kind or (
        "cluster" if request.clusters else "robust" if needs_sandwich else "nonrobust"
    )
    if kind in CLASSICAL and needs_sandwich:
        cause = "survey weights" if surveyed else f"method={fit.method!r}"
        raise EconBinaryError(
            f"cov_type={kind!r} is not valid with {cause}. Use 'robust', or cluster=."
        )
    clusters = [find_clusters(fit.sample, name) for name in request.clusters]
    counts = {str(group.name): group.count for group in clusters}
    rows, parameters = fit.nobs, len(fit.point)
    df = (
        min([count - 1 for count in counts.values()] or [rows - parameters])
        if fit.least_squares
        else None
    )
    by = listing((f"{name} ({count:,} clusters)" for name, count in counts.items()), "")
    notes = [
        f"`{name}` has only {count} clusters. With so few, clustered errors tend to be too small."
        for name, count in counts.items()
        if count < FEW_CLUSTERS
    ]
    draws, failed = None, 0
    if kind == "bootstrap":
        reps = request.reps or 1000
        draws = draw_replicates(fit, clusters[0] if clusters else None, reps, request.seed or 0)
        matrix = np.atleast_2d(np.cov(draws.T))
        failed = reps - len(draws)
        description = f"bootstrap, {len(draws):,} replicates" + (f", resampling {by}" if by else "")
        if failed:
            notes.append(
                f"{failed:,} of {reps:,} bootstrap replicates failed (separation, an empty level "
                "or no convergence) and are left out, which can make the errors too small."
            )
    elif kind == "cluster":
        matrix = fit.bread @ _clustered_meat(fit, clusters) @ fit.bread.T
        matrix *= (rows - 1) / (rows - parameters) if fit.least_squares else 1
        description = f"clustered by {by}"
    elif kind in CLASSICAL:
        matrix, description = _classical(fit, kind)
    else:
        matrix, description = _robust(fit, kind)
    matrix = (matrix + matrix.T) / 2
    notes += [] if kind in CLASSICAL else _defects(fit, matrix, len(clusters))
    return Covariance(kind, matrix, description, df, counts, draws, failed, notes, fit.bread)


def _classical(fit: Fit, kind: str) -> tuple[Array, str]:
    if kind == "nonrobust":
        assert fit.classical is not None
        return fit.classical, "classical" + (" (Hessian)" if fit.likelihood else "")
    if not fit.likelihood or (kind == "expected" and fit.problem.expected is None):
        raise EconBinaryError(
            f"cov_type={kind!r} does not apply to this model. Use 'nonrobust' or 'robust'."
        )
    if fit.problem.expected is not None and kind == "expected":
        information = fit.problem.expected.evaluate(fit.point).information
        description = "expected information"
    else:
        information, description = score_products(fit), "outer product of scores"
    inverse = None if information is None else invert_definite(information)
    if inverse is None:
        raise DataError(f"The {description} is singular on these data. Use cov_type='nonrobust'.")
    return inverse, description


def _robust(fit: Fit, kind: str) -> tuple[Array, str]:
    rows, parameters = fit.nobs, len(fit.point)
    if kind in ("HC2", "HC3") and fit.problem.leverage is None:
        raise EconBinaryError(
            f"cov_type={kind!r} needs leverages, which this model does not have. Use 'robust'."
        )
    form = "HC1" if kind == "robust" and fit.least_squares else kind
    factor = {"robust": rows / (rows - 1), "HC1": rows / (rows - parameters)}.get(form, 1.0)
    meat = score_products(fit, {"HC2": 0.5, "HC3": 1.0}.get(kind, 0.0))
    return (
        factor * fit.bread @ meat @ fit.bread.T,
        "robust" if form == "robust" else f"robust ({form})",
    )


def score_variance(fit: Fit, like: Covariance) -> Array:
    """Return the robust variance of the summed scores, clustered if ``like`` is."""
    clusters = [find_clusters(fit.sample, name) for name in like.clusters]
    return _clustered_meat(fit, clusters) if clusters else score_products(fit)


def expected_bread(fit: Fit) -> Array:
    return fit.bread if fit.problem.expected is None else _classical(fit, "expected")[0]


def score_products(fit: Fit, leverage_power: float = 0.0) -> Array:
    """Sum the scores' outer products. A frequency weight enters once, a survey weight twice."""
    scores = fit.problem.scores
    point = fit.point
    leverage = fit.problem.leverage
    spec = fit.sample.spec
    surveyed = spec.weighting == "survey"
    if spec.case:
        return _cross(
            _group_sums(fit, [find_clusters(fit.sample, spec.case)], 1.0 if surveyed else 0.5)
        )
    inverse = expected_bread(fit) if leverage_power else fit.bread

    def products(block: Block) -> Array:
        weights = block.row_weights ** (1 + surveyed)
        if leverage_power and leverage:
            room = 1 - leverage(block, point, inverse) * (block.row_weights if surveyed else 1)
            if (room < 1e-9).any():
                raise DataError(
                    "HC2 and HC3 are undefined, because a row has leverage 1: it has a parameter "
                    "to itself, such as a level that occurs once. Use cov_type='robust'."
                )
            weights = weights / room ** (2 * leverage_power)
        pairs = scores(block, point)
        upper = {
            (a, b): pairs[a][0].cross(pairs[b][0], weights * pairs[a][1] * pairs[b][1])
            for a, b in itertools.combinations_with_replacement(range(len(pairs)), 2)
        }
        count = range(len(pairs))
        return np.block([[upper[a, b] if a <= b else upper[b, a].T for b in count] for a in count])

    return fit.sample.blocks.reduce(lambda block: block.sum(products))


def _clustered_meat(fit: Fit, clusters: list[Clusters]) -> Array:
    def term(groups: list[Clusters]) -> Array:
        sums = _group_sums(fit, groups, 1.0)
        return np.asarray(_cross(sums) * sums.shape[0] / (sums.shape[0] - 1))

    if len(clusters) == 1:
        return term(clusters)
    return np.asarray(term(clusters[:1]) + term(clusters[1:]) - term(clusters))


def _cross(sums: Any) -> Array:
    product = sums.T @ sums
    return np.asarray(product.toarray() if sparse.issparse(product) else product)


def _group_sums(fit: Fit, clusters: list[Clusters], weight_power: float) -> Any:
    """Return the scores summed within each combination of the cluster columns."""
    scores = fit.problem.scores
    point = fit.point
    in_memory = fit.sample.parts.in_memory

    def within(part: Part) -> tuple[Array, Any]:
        ids = clusters[0].codes(part)
        ids = ids * clusters[1].count + clusters[1].codes(part) if clusters[1:] else ids
        groups, present = (
            (ids, np.arange(clusters[0].count))
            if in_memory and not clusters[1:]
            else pd.factorize(ids)
        )
        weights = part.block.row_weights**weight_power
        sums = [
            x.group_sums(slope * weights, groups, len(present))
            for x, slope in scores(part.block, point)
        ]
        return present, sums[0] if len(sums) == 1 else _stacked(sums, "hstack")

    def merge(a: tuple[Array, Any], b: tuple[Array, Any]) -> tuple[Array, Any]:
        groups, present = pd.factorize(np.concatenate([a[0], b[0]]))
        check_cluster_count(len(present), listing(group.name for group in clusters))
        shape = len(present), len(groups)
        adder = sparse.csc_array(
            (np.ones(len(groups)), groups, np.arange(len(groups) + 1)), shape=shape
        )
        return present, adder @ _stacked([a[1], b[1]], "vstack")

    return fit.sample.parts.reading(group.name for group in clusters).reduce(within, merge)[1]


def _stacked(pieces: list[Any], how: str) -> Any:
    if any(map(sparse.issparse, pieces)):
        return getattr(sparse, how)([sparse.csr_array(piece) for piece in pieces], format="csr")
    return getattr(np, how)(pieces)


def _defects(fit: Fit, matrix: Array, ways: int) -> list[str]:
    """Name the variances that a sandwich gets negative, or zero."""
    jacobian = fit.parameter_map.jacobian(fit.point)
    labels = np.array(fit.parameter_map.labels)
    notes = []
    variances = np.einsum("ij,ij->i", jacobian @ matrix, jacobian)
    ratio = variances / np.abs(np.einsum("ij,ij->i", jacobian @ fit.bread, jacobian))
    if ways == 2:
        scale = np.sqrt(np.abs(fit.bread.diagonal()))
        eigenvalues = np.linalg.eigvalsh(matrix / scale / scale[:, None])
        if eigenvalues[0] < -1e-10 * eigenvalues[-1]:
            notes.append(
                "The two-way clustered covariance is not positive semi-definite, so some joint "
                "tests are refused."
            )
    if (ratio < -ZERO_VARIANCE).any():
        notes.append(
            f"The variance of {listing(labels[ratio < -ZERO_VARIANCE])} is negative, so its "
            "standard error is NaN."
        )
    if (np.abs(ratio) <= ZERO_VARIANCE).any():
        notes.append(
            f"The variance of {listing(labels[np.abs(ratio) <= ZERO_VARIANCE])} is zero by "
            "construction, and no measure of precision: it rests on a single cluster, or on rows "
            "that all have one outcome."
        )
    return notes
