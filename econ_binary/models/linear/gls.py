"""The linear probability model by feasible generalised least squares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.estimation.contributions import Contribution, of_rows
from econ_binary.estimation.least_squares import (
    LeastSquares,
    Ols,
    fitted_index,
    solve_least_squares,
    solved_point,
)
from econ_binary.estimation.maximising import check_size
from econ_binary.estimation.single_index import index_problem
from econ_binary.formula.sample import Dropped
from econ_binary.notes import NoteKind
from econ_binary.numerics.families import Linear, outside_unit
from econ_binary.numerics.kernel import Kernel, RowSum, Scores
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.partitions import Partitions
from econ_binary.sampling.deletions import LeftOut

CLIP = 0.01

CLIPPED = NoteKind(
    "GLS clipped",
    f"GLS: the OLS fitted values of {{rows:#row}} are clipped to [{CLIP}, {1 - CLIP}] for the "
    "weights; {impossible:,.0f} were outside [0, 1].",
    in_table=False,
)
DROPPED = NoteKind(
    "GLS dropped",
    "GLS: {rows:#row} with an OLS fitted value outside (0, 1) dropped.",
    in_table=False,
)


@dataclass(frozen=True)
class InverseVariance:
    """A row's weight 1 / (p(1 − p)), with p its OLS fitted value. It is 0 outside (0, 1)."""

    kernel: Kernel
    point: Array
    clipped: bool

    def __call__(self, block: Block) -> Array:
        p = fitted_index(self.kernel, block, self.point)
        if self.clipped:
            p = np.clip(p, CLIP, 1 - CLIP)
        inside = (p > 1e-10) & (p < 1 - 1e-10)
        return np.asarray(inside / np.where(inside, p * (1 - p), 1))

    def applied(self, objective: RowSum) -> RowSum:
        blocks = objective.blocks.map(lambda b: replace(b, weights=b.weigh(self(b))))
        return RowSum(objective.kernel, blocks)


@dataclass(frozen=True, kw_only=True)
class Gls(LeastSquares):
    """Goldberger's weighted least squares: ψ = x·(y − x'β) / (p(1 − p))."""

    precision: InverseVariance

    def scores(self) -> Scores:
        plain, precision = super().scores(), self.precision
        return lambda block: [(x, residual * precision(block)) for x, residual in plain(block)]

    def refit(self, weights: Array) -> Array | None:
        rows = self.problem.objective.reweighted(weights)
        first = solved_point(RowSum(self.precision.kernel, rows.blocks))
        return (
            None
            if first is None
            else solved_point(replace(self.precision, point=first).applied(rows))
        )

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        plain, precision = of_rows(self.problem.objective, self.point), self.precision
        return left_out.sums(lambda b: plain(replace(b, weights=b.weigh(precision(b)))))

    def leverages(self) -> Callable[[Block], Array]:
        kernel, point, bread, precision = (
            self.problem.kernel,
            self.point,
            self.bread,
            self.precision,
        )
        return lambda block: kernel.leverages(block, point, bread) * precision(block)

    @property
    def weighted_blocks(self) -> Partitions[Block]:
        return self.precision.applied(self.problem.objective).blocks


def gls(first: Ols, outside: str) -> Gls:
    """Weight each row by 1 / (p(1 − p)), with p from the OLS fit."""
    sample, problem = first.sample, first.problem
    precision = InverseVariance(problem.kernel, first.point, clipped=outside == "clip")
    weighting = sample.spec.weights

    def counts(block: Block) -> Array:
        p = fitted_index(precision.kernel, block, precision.point)
        marks = np.array([outside_unit(p), (p < CLIP) | (p > 1 - CLIP)])
        return weighting.count(marks, block.row_weights)

    if precision.clipped:
        impossible, clipped = sample.blocks.reduce(counts)
        note = CLIPPED(rows=clipped, impossible=impossible)
    else:
        kept = sample.without(lambda block: precision(block) == 0, Dropped.IMPOSSIBLE_FIT)
        if not kept.rows_used or not kept.class_weights.all():
            raise DataError(
                "Too few OLS fitted values lie inside (0, 1) for outside='drop'. Use "
                "outside='clip'."
            )
        problem = index_problem(kept, Linear())
        note = DROPPED(rows=sample.nobs - kept.nobs)
    check_size(problem)
    point, ssr, bread = solve_least_squares(precision.applied(problem.objective))
    return Gls(
        problem=problem,
        point=point,
        bread=bread,
        method="gls",
        notes=[note],
        ssr=ssr,
        precision=precision,
    )
