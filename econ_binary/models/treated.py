"""The recursive bivariate probit's effect on the treated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from econ_binary.common import Array, as_list
from econ_binary.effects.margins import Effects
from econ_binary.effects.requests import Where
from econ_binary.errors import DataError
from econ_binary.inference.quantities import Quantities
from econ_binary.numerics.families import Response
from econ_binary.numerics.kernel import Family
from econ_binary.numerics.links import PROBIT, row_terms
from econ_binary.numerics.prediction import RowPredictor


@dataclass(frozen=True)
class GivenTreatment(Response):
    """P(y = 1 | treated) = Φ₂(x'β, z'γ, ρ) / Φ(z'γ), where x may be set as if untreated."""

    joint: Family  # the bivariate probit, whose outcome 3 is both events
    equation: int  # the treatment's

    def _logarithm(self, indexes: list[Array]) -> tuple[Array, Array]:
        """Return log P, and its derivative in each index."""
        ones = np.ones(len(indexes[0]))
        both, slopes, _ = self.joint.derivatives(3 * ones, indexes, False)
        treated, slope, _ = row_terms(PROBIT, ones, indexes[self.equation])
        gradient = np.array(slopes)
        gradient[self.equation] -= slope
        return both - treated, gradient

    def probabilities(self, indexes: list[Array]) -> Array:
        return np.asarray(np.exp(self._logarithm(indexes)[0])[None])

    def gradient(self, indexes: list[Array]) -> Array:
        value, gradient = self._logarithm(indexes)
        return np.asarray((np.exp(value) * gradient)[None])


def effect_on_the_treated(
    effects: Effects, response: GivenTreatment, name: str, values: tuple[Any, ...], by: Any
) -> Quantities:
    """Average the change in the response over the rows whose column ``name`` is ``values[1]``."""
    state = effects.state
    assert isinstance(state.predictor, RowPredictor)
    outcome = state.coder.outcomes[1 - response.equation].name
    predictor = replace(state.predictor, response=response, outcomes=[outcome])
    groups = [name]
    if by is not None:
        groups += as_list(by)
    # The treated are one by= group, so that unconditional errors count the chance of being in it.
    found = replace(effects, state=replace(state, predictor=predictor)).contrast(
        {name: values}, Where(by=groups)
    )
    found = found.where([key.by[0] == (name, values[1]) for key in found.keys])
    if not found.labels:
        raise DataError(f"No row has {name} = {values[1]!r}, so none is treated. Use on='all'.")

    return replace(found, keys=[replace(key, by=key.by[1:]) for key in found.keys])
