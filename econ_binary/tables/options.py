"""What the user asks of a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

STATISTICS = {
    "nobs": "Observations",
    "clusters": "Clusters",
    "rsquared": "R²",
    "rsquared_adj": "Adjusted R²",
    "prsquared": "Pseudo R²",
    "llf": "Log-likelihood",
    "llnull": "Null log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "accuracy": "Correctly predicted",
}
BENEATH = {
    "se": "Standard errors",
    "t": "Test statistics",
    "p": "p-values",
    "ci": "confidence intervals",
}


@dataclass(frozen=True)
class Options:
    labels: Mapping[str, str]
    keep: list[str] | None
    drop: list[str]
    order: list[str]
    indicate: Mapping[str, list[str]]
    stats: Sequence[str] | None
    tests: Mapping[str, Any]
    rows: Mapping[str, Sequence[Any]]
    below: str | None
    stars: list[float]
    digits: int
    alpha: float
    groups: Mapping[str, int]
    notes: list[str]
