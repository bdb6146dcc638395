"""Two-stage least squares."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, listing
from econ_binary.estimation.maximising import check_size
from econ_binary.estimation.problem import Fit
from econ_binary.estimation.single_index import index_problem
from econ_binary.models.instrumental.instruments import Instruments
from econ_binary.numerics.families import Linear
from econ_binary.numerics.linalg import independent_columns, least_squares
from econ_binary.numerics.matrix import Block, Matrix


def two_stage_least_squares(instruments: Instruments) -> Fit:
    problem = index_problem(instruments.sample, Linear())
    x = instruments.working(0)
    y = instruments.outcome
    check_size(problem)
    z, weights = instruments.working(1), instruments.block.row_weights

    def solve(weights: Array) -> tuple[Array, Array, Array] | None:
        first = least_squares(z, x, weights)
        fitted = z @ first
        kept, whitening, _ = independent_columns(fitted * np.sqrt(weights)[:, None], cut=1e-9)
        return (
            (least_squares(fitted, y, weights), whitening @ whitening.T, first)
            if len(kept) == x.shape[1]
            else None
        )

    if (solution := solve(weights)) is None:
        raise DataError(
            f"The instruments are unrelated to {listing(instruments.names)}, so the model is not "
            "identified."
        )
    point, bread, first = solution
    own, basis = problem.scores, instruments.bases[1]

    def scores(block: Block, point: Array) -> list[tuple[Matrix, Array]]:
        return [
            (Matrix.of(basis.apply(block.designs[1]).toarray() @ first), own(block, point)[0][1])
        ]

    squares = weights @ (y - x @ point) ** 2
    return Fit(
        replace(problem, scores=scores, leverage=None, omissions=instruments.omissions),
        point,
        -squares / 2,
        bread,
        lambda weights: found[0] if (found := solve(weights)) else None,
        method="2sls",
        likelihood=False,
        least_squares=True,
        classical=bread * squares / (problem.nobs - len(point)),
    )
