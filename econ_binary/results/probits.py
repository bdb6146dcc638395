"""Results of the heteroskedastic, instrumented and bivariate probits."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError, check_choice, listing
from econ_binary.formula.sample import Part
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.models.linear.result import Instrumented
from econ_binary.numerics.probits import Bivariate
from econ_binary.results.base import FactList, Scorer
from econ_binary.results.binary import TwoClasses
from econ_binary.results.inference import per_part
from econ_binary.results.likelihood import LikelihoodResult


class HetProbitResult(TwoClasses, LikelihoodResult):
    """The result of ``HetProbit``. Margins run through both equations."""

    def heteroskedasticity_test(self) -> HypothesisTest:
        """Test γ = 0: by likelihood ratio, or by Wald under robust errors."""
        rows = [
            i
            for i, parameter in enumerate(self._fit.layout.estimated)
            if parameter.equation != self._sample.outcome.name
        ]
        return self._zero_test(rows, "the variance of the latent error is constant")

    def _fit_facts(self) -> FactList:
        return [
            *super()._fit_facts(),
            ("Constant variance", self.heteroskedasticity_test()._phrase()),
        ]


class IVProbitResult(Instrumented, LikelihoodResult):
    """The result of ``IVProbit``. Predictions and margins use the average structural function."""

    _has_pseudo_r2 = False

    @property
    def _name(self) -> str:
        return "IVProbit (control)" if self._fit.method == "control" else "IVProbit"

    def exogeneity_test(self) -> HypothesisTest:
        """Test ρ = 0 by Wald: on atanh ρ, or on the control function's residual coefficients."""
        rows = [
            i
            for i, p in enumerate(self._fit.layout.estimated)
            if p.role == "aux" and p.term.startswith("rho")
        ]
        return self._wald_zero(
            rows,
            f"{listing(self._instruments.names, '')} is exogenous (ρ = 0)",
            "Wald test of exogeneity",
        )

    def _fit_facts(self) -> FactList:
        return [
            *self._instrument_facts(),
            *super()._fit_facts(),
            ("Exogeneity", self.exogeneity_test()._phrase()),
        ]


class BiProbitResult(LikelihoodResult):
    """The result of ``BiProbit``. Its classes are the four pairs of outcomes.

    Effects are on each equation's own probability Φ(x'β). In the recursive form that holds the
    other outcome where it is set, so they are direct, structural effects.
    """

    @property
    def _index_names(self) -> list[Any]:
        return [outcome.name for outcome in self._sample.coder.outcomes]

    @property
    def _subject(self) -> str:
        return "each outcome's probability"

    @cached_property
    def _cautions(self) -> list[str]:
        if self.model._treatment is None:
            return []
        equation, name, _ = self.model._treatment
        formulas = self._sample.spec.formulas
        if set(formulas[equation].columns) - set(formulas[1 - equation].columns):
            return []
        return [
            f"Every regressor of `{name}` is in the other formula too. Without an instrument, its "
            "effect is identified by the normal distribution's shape alone, and is fragile."
        ]

    def _log_joint(self) -> Any:
        joint = per_part(self._fit, lambda prediction: Bivariate().log_joint(prediction.indexes))
        coder = self._sample.coder
        if self.model._treatment is None:
            return joint
        equation, name, values = self.model._treatment
        variable = self._fit.variables[name]
        treated = np.arange(4) // (2 - equation) % 2 == 1

        def recursive(part: Part) -> Array:
            """Each cell takes the outcome's index at the treatment that the cell has."""
            settings = (
                part.rows.columns | {name: variable.constant(value, len(part.block))}
                for value in values
            )
            without, given = (
                joint(coder.code(replace(part.rows, columns=columns), outcome=False))
                for columns in settings
            )
            return np.where(treated, given, without)

        return recursive

    def _make_scorer(self) -> Scorer:
        log_joint = self._log_joint()
        return Scorer(lambda part: np.exp(log_joint(part)))

    def predict(self, data: Any = None, kind: str = "joint") -> Any:
        """Return the four ``"joint"`` probabilities, or for each outcome's event the ``"marginal"``
        one, or that ``"conditional"`` on the other's event.
        """
        check_choice("kind", kind, ["joint", "marginal", "conditional"])
        if kind == "joint":
            return super().predict(data)
        log_joint = self._log_joint()
        one, two = (f"{o.name}={o.labels[1]}" for o in self._sample.coder.outcomes)

        def probabilities(part: Part) -> Array:
            logs = log_joint(part)
            marginal = (
                special.logsumexp(logs[:, [[2, 3], [1, 3]]], axis=2) if len(logs) else logs[:, :2]
            )
            return np.asarray(
                np.exp(
                    np.minimum(
                        marginal if kind == "marginal" else logs[:, [3]] - marginal[:, ::-1], 0
                    )
                )
            )

        return self._per_row(
            data,
            probabilities,
            self._index_names if kind == "marginal" else [f"{one} | {two}", f"{two} | {one}"],
        )

    def _own(self, estimates: Estimates) -> Estimates:
        # A variable that an equation does not hold has no effect on it to estimate.
        estimated = np.asarray(estimates._loading.any(axis=1))
        return super()._own(
            estimates._where(estimated) if estimated.any() and not estimated.all() else estimates
        )

    def treatment_effect(self, *, by: Any = None) -> Estimates:
        """Return the recursive form's average treatment effect: the mean of Φ(x'β + δ) − Φ(x'β)."""
        if self.model._treatment is None:
            raise EconBinaryError(
                "There is no treatment: neither outcome is a regressor in the other's formula."
            )
        _, name, values = self.model._treatment
        if name in np.ravel(by):
            raise EconBinaryError(
                f"by={name!r} would not give the effect on the treated, who differ in their "
                "errors as well as in their regressors. Group by other columns."
            )
        return self.contrast({name: values}, by=by)._replace(
            title=f"Average treatment effect of {name}"
        )

    def rho_test(self) -> HypothesisTest:
        """Test ρ = 0: by likelihood ratio, or under robust errors by Wald on atanh ρ."""
        return self._zero_test(
            [len(self._fit.point) - 1], "the errors of the two equations are uncorrelated (ρ = 0)"
        )

    def exogeneity_test(self) -> HypothesisTest:
        """Return ``rho_test()``: in the recursive form, ρ = 0 makes the treatment exogenous."""
        return self.rho_test()

    def _statistics(self) -> dict[str, Any]:
        return super()._statistics() | {"outcome": ", ".join(self._index_names)}

    def _outcome_facts(self) -> FactList:
        return [
            ("Events", ", ".join(f"{o.name} = {o.labels[1]}" for o in self._sample.coder.outcomes))
        ]

    def _fit_facts(self) -> FactList:
        return [*super()._fit_facts(), ("ρ = 0", self.rho_test()._phrase())]
