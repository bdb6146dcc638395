"""Two-stage least squares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, listing
from econ_binary.estimation.contributions import KEPT, Contribution, Regression, of_regression
from econ_binary.estimation.least_squares import LeastSquares
from econ_binary.estimation.maximising import check_size
from econ_binary.estimation.single_index import index_problem
from econ_binary.formula.sample import Sample
from econ_binary.models.instrumental.instruments import Instruments
from econ_binary.numerics.families import Linear
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.linalg import independent_columns, least_squares
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.sampling.deletions import LeftOut


@dataclass(frozen=True, kw_only=True)
class TwoStageSquares(LeastSquares):
    """ψ = x̂·(y − x'β), where x̂ is x projected on the instruments. The bread is (X̂'WX̂)⁻¹."""

    instruments: Instruments
    first_stage: Array  # X̂ = Z @ first_stage

    def scores(self) -> Scores:
        plain, basis, first = super().scores(), self.instruments.bases[1], self.first_stage

        def projected(block: Block) -> list[tuple[Matrix, Array]]:
            [(_, residuals)] = plain(block)
            return [(Matrix.of(basis.apply(block.designs[1]).toarray() @ first), residuals)]

        return projected

    def refit(self, weights: Array) -> Array | None:
        solution = _solve(self.instruments, weights)
        return None if solution is None else solution[0]

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        return two_stage_contributions(self.sample, self.regression, len(self.point), left_out)

    def regression(self, block: Block) -> Regression:
        """Return the rows with the regressors and the instruments side by side."""
        [(x, residuals)] = self.problem.objective.scores(self.point)(block)
        z = self.instruments.bases[1].apply(block.designs[1])
        return Regression(
            np.hstack([x.toarray(), z.toarray()]), block.row_weights, block.weigh(residuals)
        )


def two_stage_contributions(
    sample: Sample, rows_of: Callable[[Block], Regression], count: int, left_out: LeftOut
) -> Iterator[Contribution]:
    """Fit the first stage again without each set too, which makes the one step exact.

    The first ``count`` columns of the rows are the regressors, and the rest the instruments.
    """
    x, z = slice(count), slice(count, None)

    def second_stage(products: Array, sums: Array) -> tuple[Array, Array]:
        first = np.linalg.solve(products[z, z], products[z, x])
        return sums[z] @ first, products[x, z] @ first

    columns, weights, residuals = rows_of(sample.blocks.whole("Instrumental variables"))
    products, sums = (columns.T * weights) @ columns, residuals @ columns
    _, information = second_stage(products, sums)
    for part in of_regression(sample, rows_of, left_out):
        score, left = second_stage(
            products - (1 - KEPT) * part.information, sums - (1 - KEPT) * part.score
        )
        effects = None if part.effects is None else part.effects[:, : 1 + count]
        yield Contribution.dense(-score, information - left, effects)


def _solve(instruments: Instruments, weights: Array) -> tuple[Array, Array, Array] | None:
    """Return the point, the bread and the first stage, or None if they are not identified."""
    x, z = instruments.working(0), instruments.working(1)
    return solve_two_stages(x, z, instruments.outcome, weights)


def solve_two_stages(
    x: Array, z: Array, y: Array, weights: Array
) -> tuple[Array, Array, Array] | None:
    """As `_solve`, on arrays with independent columns."""
    first = least_squares(z, x, weights)
    fitted = z @ first
    kept, whitening, _ = independent_columns(fitted * np.sqrt(weights)[:, None], cut=1e-9)
    if len(kept) < x.shape[1]:
        return None
    return least_squares(fitted, y, weights), whitening @ whitening.T, first


def two_stage_least_squares(instruments: Instruments) -> TwoStageSquares:
    problem, weights = index_problem(instruments.sample, Linear()), instruments.block.row_weights
    check_size(problem)
    if (solution := _solve(instruments, weights)) is None:
        raise DataError(
            f"The instruments are unrelated to {listing(instruments.names)}, so the model is not "
            "identified."
        )
    point, bread, first = solution
    return TwoStageSquares(
        problem=replace(problem, bases=instruments.bases, omissions=instruments.omissions),
        point=point,
        bread=bread,
        method="2sls",
        ssr=weights @ (instruments.outcome - instruments.working(0) @ point) ** 2,
        instruments=instruments,
        first_stage=first,
    )
