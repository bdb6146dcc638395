"""The linear probability model by feasible generalised least squares."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, counted
from econ_binary.estimation.least_squares import fitted_index, ols, row_sum, solved_point
from econ_binary.estimation.problem import Fit
from econ_binary.estimation.single_index import index_problem
from econ_binary.numerics.families import Linear, outside_unit
from econ_binary.numerics.kernel import RowSum
from econ_binary.numerics.matrix import Block, Matrix

CLIP = 0.01


def gls(first: Fit, outside: str) -> Fit:
    """Weight each row by 1 / (p(1 − p)), with p from the OLS fit."""
    sample = first.sample
    kernel = row_sum(first.problem).kernel
    start = first.point
    repeated = sample.spec.weighting == "freq"

    def precision(block: Block, point: Array) -> Array:
        p = fitted_index(kernel, block, point)
        if outside == "clip":
            p = np.clip(p, CLIP, 1 - CLIP)
        inside = (p > 1e-10) & (p < 1 - 1e-10)
        return np.asarray(inside / np.where(inside, p * (1 - p), 1))

    def counts(block: Block) -> Array:
        p = fitted_index(kernel, block, start)
        marks = np.array([outside_unit(p), (p < CLIP) | (p > 1 - CLIP)])
        return np.asarray((block.weigh(marks) if repeated else marks).sum(axis=1))

    if outside == "drop":
        kept = sample.without(lambda block: precision(block, start) == 0, "fitted outside (0, 1)")
        if not kept.rows_used or not kept.class_weights.all():
            raise DataError(
                "Too few OLS fitted values lie inside (0, 1) for outside='drop'. Use "
                "outside='clip'."
            )
        problem = index_problem(kept, Linear())
        note = (
            f"GLS: {counted(sample.nobs - kept.nobs, 'row')} with an OLS fitted value outside (0, "
            "1) dropped."
        )
    else:
        problem = first.problem
        impossible, clipped = sample.blocks.reduce(counts)
        note = (
            f"GLS: the OLS fitted values of {counted(clipped, 'row')} are clipped to [{CLIP}, "
            f"{1 - CLIP}] for the weights; {impossible:,.0f} were outside [0, 1]."
        )
    second, leverage = row_sum(problem).kernel, problem.leverage
    assert leverage is not None

    def weighted(objective: RowSum, point: Array) -> RowSum:
        return RowSum(
            second,
            objective.blocks.map(
                lambda block: replace(block, weights=block.weigh(precision(block, point)))
            ),
        )

    def scores(block: Block, point: Array) -> list[tuple[Matrix, Array]]:
        return [
            (x, residual * precision(block, start)) for x, residual in second.scores(block, point)
        ]

    def refit(weights: Array) -> Array | None:
        rows = row_sum(problem).reweighted(weights)
        point = solved_point(RowSum(kernel, rows.blocks))
        return None if point is None else solved_point(weighted(rows, point))

    fit = ols(
        replace(
            problem,
            objective=weighted(row_sum(problem), start),
            scores=scores,
            leverage=lambda block, point, bread: (
                leverage(block, point, bread) * precision(block, start)
            ),
        )
    )
    return replace(fit, method="gls", refit=refit, notes=[note])
