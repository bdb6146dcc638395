"""The linear probability model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

from econ_binary.errors import EconBinaryError, check_choice, check_flag
from econ_binary.estimation.least_squares import LeastSquares, ols
from econ_binary.estimation.single_index import index_problem
from econ_binary.formula.parse import Formula
from econ_binary.formula.reading import Specification
from econ_binary.formula.sample import Sample
from econ_binary.hints import naming_options
from econ_binary.inference.covariance import estimate_covariance
from econ_binary.inference.options import CovarianceOptions
from econ_binary.models.base import Model, Shared
from econ_binary.models.instrumental.instruments import Instruments, first_stage_formula
from econ_binary.models.instrumental.two_stages import two_stage_least_squares
from econ_binary.models.linear.gls import gls
from econ_binary.models.linear.ramp import ramp
from econ_binary.models.linear.result import LPMResult
from econ_binary.models.panel.absorbed import Absorbed, without_singletons
from econ_binary.models.panel.absorbed_squares import (
    Residualiser,
    absorbed_instruments,
    absorbed_ols,
    absorbed_two_stages,
)
from econ_binary.notes import warn_of_omissions
from econ_binary.numerics.families import Linear
from econ_binary.saving import saved_as


@saved_as("linear probability")
class LPM(Model):
    """The linear probability model, P = x'β, with the options of every `Model`.

    Parameters
    ----------
    endogenous : str or list of str, optional
        Regressors of the formula to instrument, by two-stage least squares.
    instruments : str, optional
        A one-sided formula such as ``"~ z1 + z2"``.
    fractional : bool
        The outcome is a share in [0, 1], and x'β is its mean.

    Examples
    --------
    >>> round(float(eb.LPM(formula, mroz).fit(cov_type="robust").params["educ"]), 3)
    0.038
    """

    _result = LPMResult
    _takes_trials = True
    _given: tuple[Any, Any]
    _endogenous: list[str]
    _instruments: Instruments | None
    _absorbed: Absorbed | None
    _residualiser: Residualiser | None  # of the instruments' rows
    _absorbs = True

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        endogenous: Any = None,
        instruments: str | None = None,
        fractional: bool = False,
        **shared: Unpack[Shared],
    ) -> None:
        check_flag("fractional", fractional)
        if shared.get("trials") is not None and (endogenous or instruments):
            raise EconBinaryError(
                "An LPM with instruments takes no trials=. Fit the share of successes with "
                "fractional=True, and give the trials as survey_weights=."
            )
        self._set(_given=(endogenous, instruments), _endogenous=[], _fractional=bool(fractional))
        super().__init__(formula, data, **shared)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        if all(given is None for given in self._given):
            return spec
        first, columns = first_stage_formula(formula, *self._given, names)
        self._set(_endogenous=columns)
        return replace(spec, formulas=(formula, first), predictive=(0,))

    def _attach(self, sample: Sample) -> None:
        absorbed = without_singletons(sample) if sample.spec.absorbed else None
        instruments, residualiser = None, None
        if absorbed and self._endogenous:
            instruments, residualiser = absorbed_instruments(absorbed, self._endogenous)
        elif self._endogenous:
            instruments = Instruments.of(sample, self._endogenous)
        self._set(
            _sample=absorbed.sample if absorbed else sample,
            _absorbed=absorbed,
            _instruments=instruments,
            _residualiser=residualiser,
        )

    @naming_options
    def fit(
        self,
        *,
        method: str = "ols",
        outside: str | None = None,
        cov_type: str | None = None,
        cluster: Any = None,
        strata: str | None = None,
        fpc: str | None = None,
        lonely: str = "raise",
        reps: int | None = None,
        seed: int | None = None,
    ) -> LPMResult:
        """Fit by least squares. With instruments, by two stages.

        Parameters
        ----------
        method : {"ols", "gls", "ramp"}
            ``"gls"`` weights by 1 / (p(1 − p)) from a first OLS fit. ``"ramp"`` is least squares
            on P = clip(x'β, 0, 1), and has robust errors by default.
        outside : {"clip", "drop"}, optional
            For GLS: hold p to [0.01, 0.99] (the default), or drop the rows with p outside (0, 1).
        cov_type : str, optional
            ``"nonrobust"``, ``"robust"`` (HC1), ``"HC0"`` to ``"HC3"``, ``"cluster"``,
            ``"jackknife"`` or ``"bootstrap"``.
        cluster : str or list of two str, optional
        strata, fpc, lonely : str, optional
            A survey's design, as in `Logit`.
        reps, seed : int, optional
            For the bootstrap: 1,000 and 0 by default.
        """
        check_choice("method", method, ["ols"] if self._instruments else ["ols", "gls", "ramp"])
        check_choice("outside", outside, [None, "clip", "drop"])
        if outside and method != "gls":
            raise EconBinaryError("outside= belongs to GLS. Add method='gls'.")
        if self._absorbed and method != "ols":
            raise EconBinaryError(
                f"method={method!r} does not hold with absorbed effects: it treats each row by its "
                "fitted probability, which rests on its own group's few outcomes. Use OLS with "
                "cluster=, or write a factor with long groups as C(name)."
            )
        errors = CovarianceOptions(cov_type, cluster, reps, seed, strata, fpc, lonely)
        design = errors.design_of(self._sample)
        equations = self._solve(method, outside or "clip")
        warn_of_omissions(equations.problem.omissions)
        return LPMResult(self, equations, estimate_covariance(equations, errors, design))

    def _solve(self, method: str, outside: str) -> LeastSquares:
        if self._absorbed and self._instruments and self._residualiser:
            return absorbed_two_stages(self._absorbed, self._instruments, self._residualiser)
        if self._absorbed:
            return absorbed_ols(self._absorbed)
        if self._instruments:
            return two_stage_least_squares(self._instruments)
        first = ols(index_problem(self._sample, Linear()))
        if method == "gls":
            return gls(first, outside)
        return ramp(first) if method == "ramp" else first
