"""What a result needs to predict, print and test, without its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.keys import COEFFICIENTS
from econ_binary.estimation.parameters import ParameterMap
from econ_binary.estimation.prediction import Prediction, Predictor
from econ_binary.inference.quantities import Quantities
from econ_binary.notes import Note
from econ_binary.sample.sample import Coder, Part
from econ_binary.variance.covariance import Covariance


@dataclass(frozen=True)
class Fit:
    """The coding of the formula, the estimates and their covariance. It holds no row.

    So its size does not grow with the data, it can travel to Dask's workers, and a file holds it.
    """

    coder: Coder
    parameter_map: ParameterMap
    predictor: Predictor
    point: Array  # k working parameters
    covariance: Covariance  # of the point
    method: str
    is_maximum: bool  # of a likelihood, or corrected from one
    nobs: int
    parameter_count: int  # with any absorbed effects
    notes: tuple[Note, ...]  # those on the errors are with the covariance

    @staticmethod
    def of(equations: Equations, covariance: Covariance) -> Fit:
        problem = equations.problem
        return Fit(
            problem.sample.coder,
            problem.parameter_map,
            problem.predictor,
            equations.point,
            covariance,
            equations.method,
            equations.maximum is not None,
            equations.nobs,
            equations.parameter_count(),
            (*problem.omissions, *equations.notes),
        )

    @cached_property
    def coefficients(self) -> Array:
        """One for each design column, with zero for those omitted."""
        return np.asarray(self.parameter_map.transform @ self.point)

    @cached_property
    def parameters(self) -> Quantities:
        """The estimated parameters, on the scales on which they are reported."""
        parameter_map, estimated = self.parameter_map, self.parameter_map.estimated
        return Quantities(
            measure=COEFFICIENTS,
            keys=parameter_map.keys,
            values=parameter_map.values(self.point),
            jacobian=parameter_map.jacobian(self.point),
            covariance=self.covariance,
            recompute=parameter_map.values,
            scales=[p.scale for p in estimated],
        )

    def per_row(
        self, quantity: Callable[[Prediction], Array], part: Part, design: int | None = None
    ) -> Array:
        """Return a quantity with a row for each coded row, and NaN where it is not identified.

        ``design`` numbers the one design that the quantity depends on, if it needs no other.
        """
        spec = self.coder.spec
        prediction = self.predictor.at(part.block, self.coefficients, part.rows.columns)
        used = {
            i: x
            for i, x in enumerate(part.block.designs)
            if spec.predicts_from(i) and design in (None, i)
        }
        identified, values = prediction.identified(used), quantity(prediction)
        if spec.is_selected and 0 in used:
            identified = identified & part.rows.known
        return (values if identified.all() else np.where(identified, values, np.nan)).T
