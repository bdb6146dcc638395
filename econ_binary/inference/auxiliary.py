"""Tests by an auxiliary regression."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from econ_binary.estimation.equations import Equations
from econ_binary.estimation.least_squares import ols
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.single_index import SingleIndex, auxiliary_problem
from econ_binary.formula.sample import Sample
from econ_binary.inference.covariance import CovarianceOptions, estimate_covariance
from econ_binary.inference.hypothesis import HypothesisTest, wald
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.matrix import Block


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
        note = (
            "There is nothing to test: the added columns are combinations of the others, as in a "
            "saturated model."
        )
        return HypothesisTest(name, null, np.nan, 0, notes=[note])
    equations: Equations = maximise(problem) if isinstance(family, Bernoulli) else ols(problem)
    return wald(
        null,
        equations.coefficients[tested],
        parameter_map.transform[tested],
        estimate_covariance(equations, request),
        name,
    )
