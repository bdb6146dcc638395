"""Recognise a statsmodels fit that is not the plain fit of its model."""

from __future__ import annotations

from typing import Any, NamedTuple

from econ_binary.audit.pair import covariance_kind, family_of
from econ_binary.audit.proportions import is_share


class Alteration(NamedTuple):
    name: str  # completes "The fit is ..."
    consequence: str
    moves_coefficients: bool = True

    @property
    def finding(self) -> str:
        return f"The fit is {self.name}: {self.consequence}."


def has_errors(fit: Any) -> bool:
    """An elastic net's result holds coefficients alone."""
    return hasattr(fit, "cov_params")


def alteration(fit: Any) -> Alteration | None:
    if hasattr(fit, "constraints"):
        return Alteration(
            "constrained", "its coefficients are not those of the model with every term free"
        )
    if not has_errors(fit) or hasattr(fit, "trimmed") or getattr(fit, "regularized", False):
        return Alteration(
            "penalised", "its coefficients are shrunk or selected, so the usual errors do not apply"
        )
    scaled = family_of(fit) == "GLM" and fit.scale != 1 and covariance_kind(fit) == "nonrobust"
    if scaled and is_share(fit) and str(fit.model.scaletype).lower() == "x2":
        return None  # the quasi-binomial model, in which a share has a dispersion of its own
    if scaled or covariance_kind(fit) in ("fixed scale", "fixed_scale"):
        return Alteration(
            "scaled", "its covariance is multiplied by a dispersion that the model lacks", False
        )
    return None
