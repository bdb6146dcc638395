"""Least squares on the ramp, P = clip(x'β, 0, 1)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError, DataError, listing
from econ_binary.estimation.equations import climb_again
from econ_binary.estimation.least_squares import LeastSquares, Ols, fitted_index
from econ_binary.estimation.maximising import flatness
from econ_binary.estimation.prediction import RowPredictor
from econ_binary.estimation.problem import RowProblem
from econ_binary.estimation.single_index import Ramp, index_problem
from econ_binary.notes import NoteKind
from econ_binary.numerics.basis import find_basis
from econ_binary.numerics.families import outside_unit
from econ_binary.numerics.linalg import invert_definite
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.optimize import newton


@dataclass(frozen=True, kw_only=True)
class RampSquares(LeastSquares):
    """Horrace and Oaxaca's model by least squares: ψ = x·(y − x'β) in the rows inside [0, 1]."""

    def refit(self, weights: Array) -> Array | None:
        return climb_again(self.problem.objective.reweighted(weights), self.point, self.nobs)

    @property
    def classical(self) -> None:
        return None

    def leverages(self) -> Callable[[Block], Array]:
        return partial(self.problem.kernel.leverages, point=self.point, inverse=self.bread)


RAMP = NoteKind(
    "ramp",
    "The ramp takes P = clip(x'β, 0, 1) for the true model. The index is outside [0, 1] in "
    "{share:.1%} of rows.",
    in_table=False,
)


def ramp(start: Ols, remedy: str = " Use method='ols'.") -> RampSquares:
    """From OLS, refit on the rows whose index lies in [0, 1] until that set of rows is stable."""
    problem = index_problem(start.sample, Ramp())
    objective = problem.objective

    def require_identified(iteration: int, point: Array, information: Array) -> None:
        if flatness(problem, invert_definite(information)) > 1e10:
            raise _unidentified(problem, point, remedy) or DataError(
                "The ramp model is not identified on these data."
            )

    trimmed = newton(objective, start.point, tol=1e-11, watch=require_identified, halving=False)
    optimum = newton(objective, trimmed.point)  # halved steps end any cycle in the trimming
    if error := _unidentified(problem, optimum.point, remedy):
        raise error
    bread = None if optimum.information is None else invert_definite(optimum.information)
    if optimum.failure or bread is None:
        history = problem.history(optimum.path, "objective")
        raise ConvergenceError(f"The ramp fit did not settle: {optimum.failure}.{remedy}", history)
    kernel, point = objective.kernel, optimum.point

    def moments(block: Block) -> Array:
        index = fitted_index(kernel, block, point)
        return np.array(
            [block.weigh(values).sum() for values in (index, index**2, outside_unit(index))]
        )

    mean, square, share = objective.blocks.reduce(moments) / start.nobs
    bandwidth = min(np.sqrt(max(square - mean**2, 1e-12)) * start.nobs**-0.2, 0.5)
    problem = replace(problem, predictor=RowPredictor(Ramp(bandwidth), (0,), kernel.bases))
    return RampSquares(
        problem=problem,
        point=point,
        bread=bread,
        method="ramp",
        ssr=-2 * optimum.value,
        notes=[RAMP(share=share)],
    )


def _unidentified(problem: RowProblem, point: Array, remedy: str) -> DataError | None:
    """Only rows strictly inside (0, 1) pin the coefficients down; name what they leave free."""
    kernel = problem.objective.kernel
    names = problem.sample.designs[0].names

    def inside(block: Block) -> Block:
        return block.take(
            np.flatnonzero(np.abs(fitted_index(kernel, block, point) - 0.5) < 0.5 - 1e-8)
        )

    blocks = problem.sample.blocks.map(inside)
    kept = find_basis(blocks).kept if blocks.reduce(len) else np.zeros(0, dtype=int)
    if not (free := [names[j] for j in np.setdiff1d(kernel.bases[0].kept, kept)]):
        return None
    return DataError(
        "The ramp model is not identified: the rows whose index lies inside (0, 1) do not "
        f"determine {listing(free)}. That happens when a group of rows all have the same outcome."
        + remedy
    )
