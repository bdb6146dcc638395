"""Brant's test of the ordered logit's parallel lines."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError, SeparationError, listing
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.least_squares import fitted_index
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.separation import Separated
from econ_binary.estimation.single_index import index_problem
from econ_binary.inference.covariance import Covariance
from econ_binary.inference.hypothesis import HypothesisTest, TestSet, wald
from econ_binary.inference.sandwich import Influence, stack
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.links import LOGIT
from econ_binary.numerics.matrix import Block


def _above(cut: int, block: Block) -> Block:
    return replace(block, y=(block.y > cut).view(np.int8))


def brant_test(equations: Equations, covariance: Covariance) -> TestSet:
    """Fit a logit at each cut of the outcome, and test that their slopes are equal."""
    sample, labels = equations.sample, equations.sample.labels
    if len(labels) < 3:
        raise EconBinaryError(
            "With two classes there is one cutpoint, so there are no parallel lines to test."
        )
    fits = []
    for cut, label in enumerate(labels[:-1]):
        try:
            fits.append(
                maximise(
                    index_problem(
                        sample.with_blocks(functools.partial(_above, cut)), Bernoulli(LOGIT)
                    )
                )
            )
        except Separated as found:
            raise SeparationError(
                f"Brant's test needs a logit for {sample.outcome.name} above {label}, but "
                f"{listing(found.variables)} predicts that perfectly in {found.rows:,} rows. "
                "Merge sparse classes or levels.",
                found.variables,
                found.rows,
            ) from None
    kernel = fits[0].problem.kernel
    points = [f.point for f in fits]
    parameter_map = fits[0].parameter_map

    def model_variance(block: Block) -> Array:
        x = kernel.matrices(block)[0]
        above = [LOGIT.cdf(fitted_index(kernel, block, point)) for point in points]
        cuts = range(len(points))
        return np.block(
            [
                [x.cross(x, block.weigh(above[max(a, b)] - above[a] * above[b])) for b in cuts]
                for a in cuts
            ]
        )

    design = covariance.design_of(sample)
    logits = stack(
        *(
            Influence.of(fit, design).reading(functools.partial(_above, cut))
            for cut, fit in enumerate(fits)
        )
    )
    if covariance.classical:
        matrix = logits.bread @ sample.blocks.reduce(model_variance) @ logits.bread
    else:
        matrix = logits.variance(design, covariance.kind)
    joint = replace(covariance, matrix=matrix, lost=None)
    against_first = np.column_stack([-np.ones(len(fits) - 1), np.eye(len(fits) - 1)])

    def equal_slopes(rows: list[int], subject: str) -> HypothesisTest:
        jacobian = np.kron(against_first, parameter_map.transform[rows])
        return wald(
            f"{subject} the same at every cutpoint (parallel lines)",
            jacobian @ np.concatenate(points),
            jacobian,
            joint,
            "Brant test",
        )

    tests = {"overall": equal_slopes(parameter_map.shown[1:], "the slopes are")}
    for name in sample.spec.regressors():
        if rows := [
            j for j in parameter_map.shown if name in parameter_map.parameters[j].variables
        ]:
            tests[name if name != "overall" else "`overall`"] = equal_slopes(
                rows, f"the coefficients of {name} are"
            )
    return TestSet(
        "Brant test",
        tests,
        ["A small p-value speaks against the ordered logit. MNLogit does not need parallel lines."],
    )
