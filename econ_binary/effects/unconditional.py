"""Errors of averages that count the sampling of the rows, as well as that of the coefficients.

An average m̄ = Σ w·m(x, θ) / Σ w differs from the population's by about Σ w·(r + ∇m̄'·bread·ψ),
where r = (m − m̄) / Σ w (Graubard and Korn 1999). So r is stacked beside the scores ψ, as the
score of further parameters that are zero, and the design gives the covariance of them all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.effects.averaging import Averager, Averages, runs_of, scene_of
from econ_binary.errors import EconBinaryError
from econ_binary.estimation.equations import Equations
from econ_binary.formula.groups import ByGroups
from econ_binary.formula.sample import Part, Sample
from econ_binary.inference.concentrated import with_rows_sampled_alone, without_errors
from econ_binary.inference.covariance import SANDWICHES, Covariance, score_variance
from econ_binary.inference.quantities import Quantities
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.matrix import Block, Matrix

MOST_ESTIMATES = 1000
MOST_CELLS = 100_000_000  # rows × estimates, in one partition
ROUNDING = 1e-10  # variation below this share of an average's own terms is rounding error


class TooManyError(EconBinaryError):
    """More estimates than unconditional errors can be computed for."""


def check_unconditional(covariance: Covariance, has_data: bool, atmeans: bool) -> None:
    """Refuse unconditional errors where they cannot be computed."""
    if has_data:
        raise EconBinaryError(
            "unconditional=True needs the rows that the model was fitted on, and nothing is known "
            "of how data= was sampled. For a part of the sample use by=, or else leave out "
            "unconditional=."
        )
    if atmeans:
        raise EconBinaryError(
            "unconditional=True is for averages over rows, and atmeans=True takes the means as "
            "fixed values. Leave out one of the two."
        )
    if covariance.survey and covariance.kind not in SANDWICHES:
        raise EconBinaryError(
            "unconditional=True cannot use bootstrap replicates. Fit with the same design, and "
            "leave cov_type out."
        )
    if covariance.kind not in SANDWICHES:
        raise EconBinaryError(
            f"unconditional=True needs robust or clustered errors, and these are "
            f"{covariance.description}. Use with_covariance('robust'), or "
            "with_covariance(cluster=...)."
        )


@dataclass(frozen=True)
class Residuals:
    """Gives each row's r for every estimate, by outcome, then cell, then group. It holds no row."""

    averager: Averager
    groups: ByGroups
    coefficients: Array
    averages: list[Averages]  # one for each group
    rates: Array  # groups × queries × K: the derivative of the scale on which queries are combined
    combination: sparse.csr_array  # cells × queries

    def __call__(self, part: Part) -> tuple[Array, Array]:
        """Return r as rows × estimates, and the sums of squares of the terms behind each column."""
        shape = self.rates.shape[2], self.combination.shape[0], len(self.averages)
        if len(part.block) * np.prod(shape) > MOST_CELLS:
            raise TooManyError(
                f"unconditional=True holds a number for each of {len(part.block):,} rows and "
                f"{np.prod(shape):,} estimates, and the limit is {MOST_CELLS:,}. Name fewer "
                "variables, at= values or by= groups."
            )
        residuals, sizes = np.zeros((*shape, len(part.block))), np.zeros(shape)
        for group, runs in runs_of(part, self.groups, self.averager.run_length):
            sums = self.averages[group]
            with np.errstate(invalid="ignore", divide="ignore"):
                means = np.nan_to_num(sums.values / sums.weights)[..., None]
                rates = np.nan_to_num(self.rates[group] / sums.weights, posinf=0)[..., None]
            for rows in runs:
                values, counts = self.averager.by_row(scene_of(part, rows), self.coefficients)
                for outcome, own in enumerate((rates * (values - means * counts)).swapaxes(0, 1)):
                    residuals[outcome, :, group][:, rows] = self.combination @ own
                squares = ((rates * values) ** 2).sum(axis=2)
                sizes[:, :, group] += (abs(self.combination) @ squares).T
        return residuals.reshape(sizes.size, -1).T, sizes.ravel()


def with_sampled_rows(
    effects: Quantities, equations: Equations, sample: Sample, residuals: Residuals
) -> Quantities:
    """Return the same estimates, as functions of the point and of the sample's own chance."""
    if len(effects.values) > MOST_ESTIMATES:
        raise TooManyError(
            f"That would be {len(effects.values):,} estimates, and the limit with "
            f"unconditional=True is {MOST_ESTIMATES:,}. Name fewer variables, at= values or by= "
            "groups."
        )
    parts = sample.parts.reading(residuals.groups.names).map(lambda part: (part, *residuals(part)))
    triangle, squares = parts.reduce(
        lambda own: (np.linalg.qr(own[1], "r"), own[2]),
        lambda a, b: (np.linalg.qr(np.vstack([a[0], b[0]]), "r"), a[1] + b[1]),
    )
    rotation, loadings = _independent_directions(np.asarray(triangle), np.sqrt(squares))

    def widened(own: tuple[Part, Array, Array]) -> Part:
        part, values, _ = own
        designs = (*part.block.designs, Matrix.of(values @ rotation))
        return Part(part.rows, replace(part.block, designs=designs))

    covariance = effects.covariance
    effects = with_rows_sampled_alone(effects, equations)
    if loadings.size:
        covariance = _stacked(covariance, equations, replace(sample, parts=parts.map(widened)))
    return replace(
        effects,
        jacobian=np.hstack([effects.jacobian, loadings]),
        covariance=replace(covariance, description=f"unconditional, {covariance.description}"),
    )


def with_sampled_levels(
    effects: Quantities, equations: Equations, sample: Sample | None, residuals: Residuals
) -> Quantities:
    """Give unconditional errors unasked, where absorbed effects leave no others, or else NaN.

    ``sample`` is None if the rows are not those of the fit.
    """
    if sample is None:
        return without_errors(effects, "Leave out data=, and use at= or by= on the fit's own rows.")
    if (covariance := effects.covariance).kind not in SANDWICHES:
        return without_errors(
            effects,
            "Fit with cluster= or the survey design, and leave out "
            f"cov_type={covariance.kind!r}, to get unconditional errors.",
        )
    try:
        found = with_sampled_rows(effects, equations, sample, residuals)
    except TooManyError as error:
        return without_errors(effects, f"They must be unconditional. {error}")
    note = (
        "The errors are unconditional: they count the sampling of the clusters. The absorbed "
        "effects fit each cluster's mean exactly, so other errors would be far too small."
    )
    return replace(found, notes=[*found.notes, note])


def _independent_directions(triangle: Array, sizes: Array) -> tuple[Array, Array]:
    """Return R and L with r = r·R·L', where r·R has orthonormal columns; r'r = triangle'triangle.

    Effects on all the classes sum to zero in every row, and a linear model's are the same in
    every row. Wald tests must see that in the Jacobian, and not as a singular covariance.
    """
    varies = np.linalg.norm(triangle, axis=0) > ROUNDING * sizes
    inverse = np.divide(1, sizes, out=np.zeros_like(sizes), where=varies)
    _, singular, directions = np.linalg.svd(triangle * inverse, full_matrices=False)
    kept = singular > ROUNDING
    basis = directions[kept].T
    rotation = basis * inverse[:, None] / singular[kept]
    return rotation, basis * (sizes * varies)[:, None] * singular[kept]


def _stacked(covariance: Covariance, equations: Equations, rows: Sample) -> Covariance:
    """Return the covariance of the point and of the totals of the last design of ``rows``."""
    scores = _beside(equations.scores())
    meat = score_variance(equations, covariance.design_of(rows), covariance.kind, scores)
    count = len(equations.point)
    # A fit that dropped some of these rows scaled its weights to the rest.
    own = equations.bread * equations.sample.rescaled / rows.rescaled
    bread = block_diagonal([own, np.eye(len(meat) - count)])
    matrix = bread @ meat @ bread.T
    return replace(covariance, matrix=(matrix + matrix.T) / 2, bread=bread)


def _beside(scores: Scores) -> Scores:
    def both(block: Block) -> list[tuple[Matrix, Array]]:
        *designs, residuals = block.designs
        own = scores(replace(block, designs=tuple(designs)))
        return [*own, (residuals, np.ones(len(block)))]

    return both
