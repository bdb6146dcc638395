"""What every result with absorbed effects reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.errors import EconBinaryError
from econ_binary.numerics.absorbed_prediction import AbsorbedPredictor

if TYPE_CHECKING:
    from econ_binary.results.inference import InferenceResult


def fixed_effects(self: InferenceResult[Any]) -> dict[str, pd.Series]:
    """Return a Series for each absorbed factor, with the effect of each level in the rows used.

    A row's index is x'β plus one effect from each Series. Only these sums are identified: the
    factor with the most levels holds the constant, and each other factor has a level set to zero
    (one in each connected set of levels).

    Examples
    --------
    >>> effects = eb.LPM("inlf ~ educ | age + city", mroz).fit().fixed_effects()
    >>> len(effects["age"]), float(effects["city"][0])
    (31, 0.0)
    """
    state = self._fit
    if not isinstance(state.predictor, AbsorbedPredictor):
        raise EconBinaryError(
            "This model absorbs no effects. Write them after a bar, as in 'y ~ x | id + year'."
        )
    state.coder.require_ids("fixed_effects()")
    factors, found = state.coder.absorbed, {}
    ends = np.cumsum([len(levels) + 1 for levels in factors])
    for levels, own in zip(factors, np.split(state.predictor.effects, ends[:-1]), strict=True):
        series = pd.Series(own[:-1], levels.labels, name=levels.name, copy=True).dropna()
        found[levels.name] = series.sort_index()
    return found
