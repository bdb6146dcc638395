"""The IV probit's test that its spare instruments have no place in the outcome's equation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.errors import ConvergenceError, DataError
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.inference.covariance import Covariance, estimate_covariance
from econ_binary.inference.hypothesis import HypothesisTest, wald
from econ_binary.models.instrumental.control_function import TwoSteps, stacked_steps
from econ_binary.models.instrumental.instruments import Instruments
from econ_binary.numerics.basis import find_basis
from econ_binary.numerics.matrix import Block, Matrix


def spare_instruments_test(instruments: Instruments, covariance: Covariance) -> HypothesisTest:
    """Add the spare instruments to the two-step probit, and test them by Wald.

    The first step's error passes into their coefficients, so the steps' equations are stacked.
    """
    fitted = np.hstack([instruments.exogenous, instruments.projected(instruments.endogenous)])
    spare = instruments.spare(fitted) * np.sqrt(len(fitted))

    def widened(block: Block) -> Block:
        regressors, first_stage = block.designs
        both = Matrix.of(np.hstack([regressors.toarray(), spare]))
        return replace(block, designs=(both, first_stage))

    sample = instruments.sample.with_blocks(widened)
    basis = find_basis(sample.blocks)
    steps = TwoSteps.of(replace(instruments, sample=sample, bases=(basis, instruments.bases[1])))
    count = len(steps.units)
    width = basis.rank + count * instruments.bases[1].rank + len(steps.sources) - 1 - count
    by_position = ParameterMap([Parameter(str(j)) for j in range(width)], np.eye(width))
    try:
        equations = stacked_steps(steps, by_position)
    except ConvergenceError as error:
        raise DataError(
            "With the spare instruments among the regressors the outcome is predicted perfectly, "
            "so the test has no finite statistic. Merge any sparse level of an instrument."
        ) from error
    tested = basis.transform[-spare.shape[1] :] @ np.eye(basis.rank, width)
    return wald(
        "every instrument is uncorrelated with the error",
        tested @ equations.point,
        tested,
        estimate_covariance(equations, covariance.for_auxiliary()),
        "Test of over-identification (two-step Wald)",
    )
