"""Our refit of a statsmodels result, beside it or in its place."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from econ_binary.audit.altered import alteration
from econ_binary.audit.pair import Pair, family_of, quietly
from econ_binary.audit.refit import Rebuilt, rebuild
from econ_binary.errors import DataError
from econ_binary.report.numbers import decimal

SAME_MODEL = 0.02  # of a standard error: above where optimisers stop, below what a reader would see
SAME_PREDICTION = 1e-3


def paired(res: Any, fit: Any, rebuilt: Rebuilt, tolerance: float) -> Pair:
    parameter_map = res._equations.parameter_map
    places = np.array(parameter_map.shown) - (family_of(fit) == "OrderedModel")
    theirs = dict(zip(res._sample.designs[0].names, rebuilt.names, strict=True))
    labels = [replace(key, name=theirs.get(key.name, key.name)).label for key in parameter_map.keys]
    return Pair(res, fit, tolerance, places, labels)


def faithful_refit(fit: Any) -> tuple[Rebuilt, Any]:
    """Return a refit whose effects are those of the given fit, or refuse."""
    subject = f"this statsmodels {family_of(fit)}"
    if altered := alteration(fit):
        raise DataError(
            f"Effects come from a plain refit, and {subject} is {altered.name}: "
            f"{altered.consequence}. Use show='coef', or a plain fit."
        )
    rebuilt = rebuild(fit)
    if rebuilt.options is None:
        raise DataError(
            f"The standard errors of {subject} have no equal here, so neither have its effects. "
            "Fit it with econ_binary."
        )
    with quietly():
        res = rebuilt.fit()
        if res.omitted:  # collinear coefficients may differ, and still be the same model
            rows = list(paired(res, fit, rebuilt, SAME_PREDICTION).prediction_rows())
        else:
            rows = list(paired(res, fit, rebuilt, SAME_MODEL).estimate_rows())
    for row in rows:
        if row.verdict == "differs" and row.quantity.kind != "p-value":
            raise DataError(
                f"Effects come from a refit, which differs from {subject} ({row.quantity} is "
                f"{decimal(row.theirs)} there and {decimal(row.ours)} here). "
                "eb.crosscheck() of it says why. Use show='coef', or fit it with econ_binary."
            )
    return rebuilt, res
