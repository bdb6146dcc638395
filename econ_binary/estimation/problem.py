"""What a model hands to the shared machinery."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.estimation.prediction import Predictor, RowPredictor
from econ_binary.notes import Note
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.families import Response
from econ_binary.numerics.kernel import Kernel, Objective, RowSum
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.optimize import Iteration
from econ_binary.numerics.partitions import Partitions
from econ_binary.numerics.penalised import Penalised
from econ_binary.numerics.separation import Inequalities
from econ_binary.sample.sample import Sample


@dataclass(frozen=True, kw_only=True)
class Estimand:
    """What is estimated, on which rows, and how it predicts."""

    sample: Sample
    parameter_map: ParameterMap
    predictor: Predictor
    nobs: int  # the independent observations: rows, or the cases of long data
    bases: tuple[Basis, ...] = ()  # the independent columns of each design
    omissions: list[Note] = field(default_factory=list)  # a note for each column left out


@dataclass(frozen=True, kw_only=True)
class Problem(Estimand):
    """An estimand with an objective to maximise, over a point of k working parameters."""

    objective: Objective
    start: Array
    # Two fits can be compared by a likelihood ratio if this is equal, and not None.
    form: Hashable | None = None
    separation: tuple[Partitions[Block], Inequalities] | None = None  # to search if it fails
    expected: Objective | None = None  # its information is Fisher's
    leverage: Kernel | None = None  # its curvatures weigh the rows in the hat matrix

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


@dataclass(frozen=True, kw_only=True)
class RowProblem(Problem):
    """A problem whose objective is a sum over independent rows."""

    objective: RowSum

    @property
    def kernel(self) -> Kernel:
        return self.objective.kernel

    def penalised(self, objective: Penalised) -> Problem:
        """Return the problem with a penalty added. A penalised fit has no separation."""
        # No form, and so no LR test across fits: a penalty depends on the design.
        changes: dict[str, Any] = {"objective": objective, "separation": None, "form": None}
        return Problem(**vars(self) | changes)


def row_problem(
    sample: Sample,
    kernel: Kernel,
    response: Response,
    parameters: list[Parameter],
    start: Array,
    outcomes: list[Any] | None = None,
    **further: Any,
) -> RowProblem:
    """Set up a model whose objective is a sum over the sample's rows.

    ``parameters`` has one entry for each column of each index's design, omitted ones too.
    """
    transform = block_diagonal([basis.transform for basis in kernel.index_bases])
    null = block_diagonal([basis.null for basis in kernel.index_bases])
    further.setdefault("form", type(kernel.family))
    return RowProblem(
        sample=sample,
        parameter_map=ParameterMap(parameters, transform, null=null),
        predictor=RowPredictor(response, kernel.sources, kernel.bases, outcomes),
        nobs=sample.nobs,
        bases=kernel.bases,
        objective=RowSum(kernel, sample.blocks),
        start=start,
        **further,
    )
