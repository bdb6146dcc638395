"""Problems with one index: the binary models, least squares, and auxiliary regressions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.parameters import (
    Parameter,
    design_parameters,
    independent_design,
    working_point,
)
from econ_binary.estimation.problem import Problem, row_problem
from econ_binary.formula.sample import Part, Sample
from econ_binary.numerics.basis import Basis, find_basis
from econ_binary.numerics.families import Bernoulli, Expected, Linear, Ramp
from econ_binary.numerics.kernel import Kernel, RowSum, linear_indexes
from econ_binary.numerics.links import LOGIT
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.separation import Inequalities

SingleIndex = Bernoulli | Linear | Ramp


def mean_offset(sample: Sample) -> float:
    if sample.spec.offset is None:
        return 0.0
    return float(
        sample.blocks.reduce(
            lambda block: 0.0 if block.offset is None else block.weigh(block.offset).sum()
        )
        / sample.nobs
    )


def index_problem(sample: Sample, family: SingleIndex) -> Problem:
    """Set up a family on the sample's first design."""
    basis, omissions = independent_design(sample)
    return replace(
        _problem(sample, family, basis, design_parameters(sample, 0, basis)), omissions=omissions
    )


def with_blocks(sample: Sample, change: Callable[[Block], Block]) -> Sample:
    """Return the same rows, weights and clusters with other numbers in them."""
    return replace(sample, parts=sample.parts.map(lambda part: Part(part.rows, change(part.block))))


def auxiliary_problem(
    sample: Sample, family: SingleIndex, change: Callable[[Block], Block]
) -> Problem:
    """Set up a family on a design of the caller's making. Its columns are named by position."""
    sample = with_blocks(sample, change)
    basis = find_basis(sample.blocks)
    parameters = [Parameter(str(j), estimated=j in basis.kept) for j in range(len(basis.transform))]
    return replace(_problem(sample, family, basis, parameters), separation=None)


def _problem(
    sample: Sample, family: SingleIndex, basis: Basis, parameters: list[Parameter]
) -> Problem:
    kernel = Kernel(family, (0,), (basis,))

    def leverage(block: Block, point: Array, bread: Array) -> Array:
        matrices = kernel.matrices(block)
        indexes = linear_indexes(matrices, point, block.offset)
        informative = Expected(family, family) if isinstance(family, Bernoulli) else family
        with np.errstate(all="ignore"):
            return np.asarray(
                informative.derivatives(block.y, indexes, True)[2][0, 0]
                * matrices[0].quadratic(bread)
            )

    if not isinstance(family, Bernoulli):
        return row_problem(
            sample, kernel, family, parameters, np.zeros(basis.rank), leverage=leverage
        )
    index = family.link._quantile(sample.class_weights[1] / sample.nobs) - mean_offset(sample)
    start = working_point(basis, index * np.array([parameter.constant for parameter in parameters]))
    # The logit's Hessian does not depend on y, so it is its own expectation.
    expected = kernel if family.link is LOGIT else replace(kernel, family=Expected(family, family))
    return row_problem(
        sample,
        kernel,
        family,
        parameters,
        start,
        leverage=leverage,
        expected=RowSum(expected, sample.blocks),
        separation=(sample.blocks, Inequalities(family.inequalities, (0,))),
    )
