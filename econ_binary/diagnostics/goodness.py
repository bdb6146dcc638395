"""Pseudo R², residuals and influence."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics.classification import Judged
from econ_binary.errors import EconBinaryError, listing
from econ_binary.estimation.equations import Equations
from econ_binary.formula.sample import Part
from econ_binary.numerics.kernel import linear_indexes
from econ_binary.numerics.matrix import Block
from econ_binary.report.html import to_html
from econ_binary.report.numbers import labelled_grid


class PseudoR2(pd.Series):  # type: ignore[misc]
    """The pseudo R² measures by name: a Series that also has ``tidy()``."""

    def tidy(self) -> pd.DataFrame:
        """Return a row per measure: ``term`` and ``estimate``."""
        return pd.DataFrame({"term": self.index, "estimate": self.to_numpy()})

    def _repr_html_(self) -> str:
        return to_html([labelled_grid(pd.DataFrame({"Pseudo R²": self.to_numpy()}, self.index))])


def pick_measure(measures: dict[str, float], name: str | None) -> Any:
    if name is None:
        return PseudoR2(measures, name="pseudo R²")
    key = re.sub(r"[\W_]+", "_", str(name).lower())
    key = "mcfadden_adjusted" if key in ("adjusted", "adjusted_mcfadden") else key
    if key not in measures:
        raise EconBinaryError(
            f"This model has no pseudo R² called {name!r}. It has {listing(measures) or 'none'}."
        )
    return measures[key]


def likelihood_measures(llf: float, llnull: float, nobs: int, parameters: int) -> dict[str, float]:
    cox_snell = float(-np.expm1(2 * (llnull - llf) / nobs))
    return {
        "mcfadden": 1 - llf / llnull,
        "mcfadden_adjusted": 1 - (llf - parameters) / llnull,
        "cox_snell": cox_snell,
        "nagelkerke": cox_snell / float(-np.expm1(2 * llnull / nobs)),
    }


def probability_sums(judged: Judged) -> Array:
    y, p = judged.y, judged.probabilities[:, 1]
    return np.asarray(np.array([np.ones(len(y)), y, p, p * y, (y - p) ** 2]) @ judged.weights)


def probability_measures(sums: Array) -> dict[str, float]:
    rows, events, predicted, predicted_in_events, squares = sums.tolist()
    return {
        "efron": 1 - squares / (events * (1 - events / rows)),
        "tjur": predicted_in_events / events - (predicted - predicted_in_events) / (rows - events),
    }


def mckelvey_zavoina(equations: Equations, error_variance: float) -> float:
    """Return the index's share in the variance of the latent outcome."""
    coefficients = equations.coefficients

    def moment(centre: float, power: int) -> float:
        def total(block: Block) -> Any:
            index = linear_indexes([block.designs[0]], coefficients, block.offset)[0]
            return block.weigh((index - centre) ** power).sum()

        return float(equations.sample.blocks.reduce(total) / equations.nobs)

    variance = moment(moment(0, 1), 2)
    return variance / (variance + error_variance)


def residuals_of(kind: str, y: Array, probabilities: Array) -> Array:
    """Return residuals with a column per class, or one column for the deviance."""
    observed = y[:, None] == np.arange(probabilities.shape[1])
    binary = probabilities.shape[1] == 2
    rest = probabilities[:, ::-1] if binary else 1 - probabilities
    response = np.where(observed, rest, -probabilities)
    with np.errstate(all="ignore"):
        if kind == "deviance":
            size = np.sqrt(-2 * np.log(np.minimum(probabilities[observed], 1)))
            return np.asarray(np.copysign(size, response[:, 1]) if binary else size)
        values = (
            response
            if kind == "response"
            else np.where(response == 0, 0, response / np.sqrt(probabilities * rest))
        )
    return values[:, 1] if binary else values


def influence_of(equations: Equations, standardised: Callable[[Part], Array]) -> Any:
    """Return leverage and Cook's distance. ``standardised`` gives residuals over their scale."""
    if (leverages := equations.leverages()) is None:
        raise EconBinaryError("This model has no leverages, so it has no influence measures.")
    weighting, parameters = equations.sample.spec.weights, equations.parameter_count()

    def table(part: Part) -> pd.DataFrame:
        weights = weighting.per_copy(part.block.row_weights)
        hat = weights * leverages(part.block)
        with np.errstate(all="ignore"):
            studentised = standardised(part) * np.sqrt(
                weights / np.where(hat < 1 - 1e-9, 1 - hat, np.nan)
            )
            columns = [hat, studentised**2 * hat / (1 - hat) / parameters, studentised]
        names = ["leverage", "cooks_distance", "standardized_residual"]
        return pd.DataFrame(
            part.rows.spread(np.column_stack(columns)), part.rows.frame.index, names
        )

    return equations.sample.parts.rows(table)
