"""Tests of further columns: by an auxiliary regression, or by their scores."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, counted
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.least_squares import ols
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.single_index import SingleIndex, auxiliary_problem
from econ_binary.formula.sample import Sample
from econ_binary.inference.covariance import Covariance, estimate_covariance
from econ_binary.inference.hypothesis import HypothesisTest, chi_squared_test, wald
from econ_binary.inference.options import CovarianceOptions
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.linalg import solve_definite
from econ_binary.numerics.matrix import Block, Matrix

NOTHING_TO_TEST = (
    "There is nothing to test: the added columns are combinations of the others, as in a "
    "saturated model."
)


def added_columns_test(
    sample: Sample,
    family: SingleIndex,
    change: Callable[[Block], Block],
    added: int,
    request: CovarianceOptions,
    name: str,
    null: str,
) -> HypothesisTest:
    """Fit an auxiliary regression, and test its last ``added`` columns."""
    problem = auxiliary_problem(sample, family, change)
    parameter_map = problem.parameter_map
    tested = [j for j in parameter_map.shown if j >= len(parameter_map.parameters) - added]
    if not tested:
        return HypothesisTest(name, null, np.nan, 0, notes=[NOTHING_TO_TEST])
    equations: Equations = maximise(problem) if isinstance(family, Bernoulli) else ols(problem)
    return wald(
        null,
        equations.coefficients[tested],
        parameter_map.transform[tested],
        estimate_covariance(equations, request),
        name,
    )


def score_test(
    sample: Sample, columns: Array, residuals: Array, like: Covariance, name: str, null: str
) -> HypothesisTest:
    """Test that residuals are unrelated to some columns, with the variance of a design.

    The columns must be orthogonal to whatever gave the residuals (Wooldridge 1990).
    """
    rows = sample.with_blocks(lambda block: Block((Matrix.of(columns),), residuals, block.weights))
    design, count = like.design_of(rows), columns.shape[1]
    total = rows.blocks.whole(name).weigh(residuals) @ columns
    solution = solve_definite(design.variance(lambda block: [(block.designs[0], block.y)]), total)
    if solution is None or count > (design.degrees_of_freedom or count):
        cause = "There are too few clusters" if design.clusters else "The residuals vary too little"
        raise DataError(f"{cause} to test {counted(count, 'restriction')}.")
    statistic = float(total @ solution)
    if design.survey or len(design.clusters) != 1:
        return chi_squared_test(name, null, statistic, count, like)
    # The clusters' totals are not centred, which bounds the statistic. Centred, it is Hotelling's.
    clusters = design.clusters[0].count
    share = min(statistic / (clusters - 1), 1 - 1e-12)
    ratio = share / (1 - share) * (clusters - count) / count
    return HypothesisTest(name, null, ratio, count, clusters - count)
