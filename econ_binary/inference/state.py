"""The fitted state: what a result needs to predict, print and test, without its data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.parameters import ParameterMap
from econ_binary.formula.sample import Coder, Part
from econ_binary.inference.covariance import Covariance
from econ_binary.inference.quantities import Quantities
from econ_binary.numerics.prediction import Prediction, Predictor


@dataclass(frozen=True)
class FittedState:
    """The coding of the formula, the estimates and their covariance. It holds no row.

    So its size does not grow with the data, and it can travel to Dask's workers.
    """

    coder: Coder
    parameter_map: ParameterMap
    predictor: Predictor
    point: Array  # k working parameters
    covariance: Covariance  # of the point

    @staticmethod
    def of(equations: Equations, covariance: Covariance) -> FittedState:
        problem = equations.problem
        return FittedState(
            problem.sample.coder,
            problem.parameter_map,
            problem.predictor,
            equations.point,
            covariance,
        )

    @cached_property
    def coefficients(self) -> Array:
        """One for each design column, with zero for those omitted."""
        return np.asarray(self.parameter_map.transform @ self.point)

    @cached_property
    def parameters(self) -> Quantities:
        """The estimated parameters, on the scales on which they are reported."""
        parameter_map, estimated = self.parameter_map, self.parameter_map.estimated
        keys: list[dict[str, Any]] = [{"term": p.term} for p in estimated]
        if any(p.equation is not None for p in estimated):
            keys = [{"equation": p.equation, "term": p.term} for p in estimated]
        return Quantities(
            title="Coefficients",
            labels=parameter_map.labels,
            keys=keys,
            values=parameter_map.values(self.point),
            jacobian=parameter_map.jacobian(self.point),
            covariance=self.covariance,
            recompute=parameter_map.values,
            entries=parameter_map.entries,
            scales=[p.scale for p in estimated],
            groups=[p.names for p in estimated],
        )

    def per_row(self, quantity: Callable[[Prediction], Array], part: Part) -> Array:
        """Return a quantity with a row for each coded row, and NaN where it is not identified."""
        prediction = self.predictor.at(part.block, self.coefficients, part.rows.columns)
        used = {i: x for i, x in enumerate(part.block.designs) if self.coder.spec.predicts_from(i)}
        identified, values = prediction.identified(used), quantity(prediction)
        return (values if identified.all() else np.where(identified, values, np.nan)).T
