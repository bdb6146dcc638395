"""A binary fit to many rows in about four passes, which saves up to a fifth of the time.

The general way forms X′X to check the rank, and then takes four or five steps with a subsample's
Hessian. Here the subsample shows the rank, and the Hessian of all rows at the second step takes the
place of X′X. Whatever is not plainly in order is left to the general way, which names the cause.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.maximising import (
    SUSPICIOUS_FLATNESS,
    OptimizerOptions,
    flatness,
    maximise,
    reached,
)
from econ_binary.estimation.parameters import design_parameters, single_levels
from econ_binary.estimation.problem import RowProblem
from econ_binary.estimation.single_index import index_problem, problem_on
from econ_binary.numerics import optimize
from econ_binary.numerics.basis import Basis, mean_products, well_conditioned
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import Curvatures, Kernel, RowSum, subsample
from econ_binary.numerics.linalg import invert_definite, solve_definite
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.partitions import InMemory
from econ_binary.sample.sample import Sample

MOST_STEPS = 8  # after the first two


class _SteeringKernel(Kernel):
    """Its information only steers steps, so single precision will do. That saves 4% of a fit."""

    def assemble(self, block: Block, matrices: list[Matrix], curvatures: Curvatures) -> Array:
        [x], weights = matrices, block.weigh(curvatures[0, 0])
        if x.coded or not weights.min() >= 0:
            return x.cross(x, weights)
        scaled = Matrix.of(x.dense.astype(np.float32))
        scaled.dense[:] *= np.sqrt(weights, dtype=np.float32)[:, None]
        return scaled.cross(scaled, None).astype(float)


def binary_maximum(
    sample: Sample, family: Bernoulli, options: OptimizerOptions | None = None
) -> Maximum[RowProblem]:
    """Maximise on the sample's first design, as `maximise` does."""
    quick = _quick_maximum(sample, family) if options is None or options.is_default else None
    return quick or maximise(index_problem(sample, family), options)


def _quick_maximum(sample: Sample, family: Bernoulli) -> Maximum[RowProblem] | None:
    """Return the maximum, or None if this way does not apply or does not reach a clear one."""
    design = sample.designs[0]
    if not design.has_intercept or (rows := subsample(sample.blocks, design.width)) is None:
        return None
    gram = mean_products(InMemory(rows))
    if not np.isfinite(gram).all() or not well_conditioned(gram):
        return None
    basis = Basis.unchanged(gram)
    problem = problem_on(sample, family, basis, design_parameters(sample, 0, basis))
    if (near := _near_the_top(problem, replace(problem.objective, blocks=InMemory(rows)))) is None:
        return None
    found = optimize.newton(problem.objective, near.point, MOST_STEPS, curvature=near.information)
    found.path = [*near.path, found.path[0]._replace(step=1.0), *found.path[1:]]
    # Rows outside the subsample may make the whole design ill-conditioned.
    if found.failure or found.information is None or not well_conditioned(found.information):
        return None
    bread = invert_definite(found.information)
    if bread is None or flatness(problem, bread) > SUSPICIOUS_FLATNESS:
        return None
    return reached(replace(problem, omissions=single_levels(design)), found, bread)


def _near_the_top(problem: RowProblem, thin: RowSum) -> optimize.Optimum | None:
    """Take two whole steps from the subsample's maximum."""
    if (rough := optimize.roughly(thin, problem.start)) is None:
        return None
    whole, part = (rows.blocks.whole("A subsample") for rows in (problem.objective, thin))
    point, information = rough[0], rough[1] * whole.total_weight / part.total_weight
    kernel = _SteeringKernel(thin.kernel.family, thin.kernel.sources, thin.kernel.bases)
    steering = replace(problem.objective, kernel=kernel)
    path = []
    for with_hessian, length in [(False, np.nan), (True, 1.0)]:
        value, gradient, of_all_rows = steering.evaluate(point, second=with_hessian)
        path.append(optimize.Iteration(value, gradient, length, point))
        information = information if of_all_rows is None else of_all_rows
        step = solve_definite(information, gradient)
        with np.errstate(all="ignore"):  # a far row can give a step of any size
            if step is None or not step @ thin.metric @ step < 1:
                return None
        point = point + step
    return optimize.Optimum(point, value, information, path)
