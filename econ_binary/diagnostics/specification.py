"""The link test, for any model with one index."""

from __future__ import annotations

import numpy as np

from econ_binary.estimation.equations import Equations
from econ_binary.estimation.single_index import SingleIndex
from econ_binary.inference.auxiliary import added_columns_test
from econ_binary.inference.covariance import Covariance
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.numerics.kernel import linear_indexes
from econ_binary.numerics.matrix import Block, Matrix


def link_test(equations: Equations, family: SingleIndex, covariance: Covariance) -> HypothesisTest:
    coefficients = equations.coefficients

    def on_index(block: Block) -> Block:
        index = linear_indexes([block.designs[0]], coefficients, block.offset)[0]
        return Block((Matrix.of(np.vander(index, 3, increasing=True)),), block.y, block.weights)

    null = "the squared index adds nothing to the index, so the link and the terms are adequate"
    return added_columns_test(
        equations.sample, family, on_index, 1, covariance.for_auxiliary(), "Link test", null
    )
