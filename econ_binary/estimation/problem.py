"""What a model hands to the shared machinery, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.formula.relatives import Derived, derived_columns, sibling_dummies
from econ_binary.formula.sample import Sample
from econ_binary.formula.variables import Variable, describe_variables
from econ_binary.numerics.families import Response
from econ_binary.numerics.kernel import Kernel, Objective, RowSum
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.optimize import Iteration
from econ_binary.numerics.partitions import Partitions
from econ_binary.numerics.prediction import Predictor, RowPredictor
from econ_binary.numerics.separation import Inequalities

Scores = Callable[[Block, Array], list[tuple[Matrix, Array]]]  # as Kernel.scores


@dataclass(frozen=True)
class Problem:
    """A model on its sample, before the fit."""

    sample: Sample
    parameter_map: ParameterMap
    predictor: Predictor
    objective: Objective
    start: Array
    scores: Scores
    nobs: int
    omissions: list[str] = field(default_factory=list)
    separation: tuple[Partitions[Block], Inequalities] | None = None
    expected: Objective | None = None  # its information is Fisher's
    leverage: Callable[[Block, Array, Array], Array] | None = None  # of one unweighted row

    def history(self, path: list[Iteration], value: str = "loglik") -> pd.DataFrame:
        scale = np.sqrt(self.objective.metric.diagonal()) * self.nobs
        lengths, coefficients = [], []
        with np.errstate(all="ignore"):
            for iteration in path:
                if iteration.unscaled is None:
                    lengths.append(np.linalg.norm(iteration.gradient / scale))
                    coefficients.append(self.parameter_map.values(iteration.point))
                else:
                    lengths.append(np.linalg.norm(iteration.unscaled.mean_gradient))
                    coefficients.append(self.parameter_map.natural(iteration.unscaled.coefficients))
        progress = {
            "iteration": np.arange(len(path)),
            value: [iteration.value for iteration in path],
            "gradient_norm": lengths,
            "step": [iteration.step for iteration in path],
        }
        names = [
            f"[coef]{label}" if label in progress else label for label in self.parameter_map.labels
        ]
        return pd.concat(
            [pd.DataFrame(progress), pd.DataFrame(coefficients, columns=names)], axis=1
        )


def row_problem(
    sample: Sample,
    kernel: Kernel,
    response: Response,
    parameters: list[Parameter],
    start: Array,
    outcomes: list[Any] | None = None,
    **further: Any,
) -> Problem:
    """Set up a model whose objective is a sum over the sample's rows."""
    transform = block_diagonal([basis.transform for basis in kernel.index_bases])
    null = block_diagonal([basis.null for basis in kernel.index_bases])
    parameter_map = ParameterMap(parameters, transform, null=null)
    predictor = RowPredictor(response, kernel.sources, kernel.bases, outcomes)
    return Problem(
        sample,
        parameter_map,
        predictor,
        RowSum(kernel, sample.blocks),
        start,
        kernel.scores,
        sample.nobs,
        **further,
    )


@dataclass(frozen=True)
class Fit:
    problem: Problem
    point: Array
    value: float
    bread: Array  # the inverse of the estimating equations' derivative
    # The point under other row weights, or None on failure. By default, the objective's maximum.
    refit: Callable[[Array], Array | None] | None = None
    path: list[Iteration] = field(default_factory=list)
    method: str = "newton"
    notes: list[str] = field(default_factory=list)
    likelihood: bool = True  # whether ``value`` is a maximised log-likelihood
    least_squares: bool = False
    classical: Array | None = None  # the non-robust covariance, where there is one

    @property
    def sample(self) -> Sample:
        return self.problem.sample

    @property
    def parameter_map(self) -> ParameterMap:
        return self.problem.parameter_map

    @property
    def nobs(self) -> int:
        return self.problem.nobs

    @cached_property
    def coefficients(self) -> Array:
        return np.asarray(self.parameter_map.transform @ self.point)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return describe_variables(self.sample)

    @cached_property
    def derived(self) -> list[Derived]:
        return derived_columns(self.sample, self.variables)

    @cached_property
    def siblings(self) -> list[tuple[str, ...]]:
        return sibling_dummies(self.sample, self.variables)
