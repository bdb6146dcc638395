"""The linear probability model, and its estimator by generalised least squares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, check_choice, check_flag
from econ_binary.estimation.equations import Contribution, of_rows
from econ_binary.estimation.least_squares import (
    LeastSquares,
    Ols,
    fitted_index,
    ols,
    solve_least_squares,
    solved_point,
)
from econ_binary.estimation.maximising import check_size
from econ_binary.estimation.single_index import index_problem
from econ_binary.fixed_effects.absorbed import Absorbed, without_singletons
from econ_binary.fixed_effects.least_squares import (
    Residualiser,
    absorbed_instruments,
    absorbed_ols,
    absorbed_two_stages,
)
from econ_binary.formula.parse import Formula
from econ_binary.hints import with_options_of
from econ_binary.inference.instruments import (
    Instruments,
    first_stage_formula,
    two_stage_least_squares,
)
from econ_binary.models.base import Model, Shared
from econ_binary.models.linear.ramp import ramp
from econ_binary.models.linear.result import LPMResult
from econ_binary.notes import NoteKind, warn_of_omissions
from econ_binary.numerics.families import Linear, outside_unit
from econ_binary.numerics.kernel import Kernel, RowSum, Scores
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.partitions import Partitions
from econ_binary.sample.reading import Specification
from econ_binary.sample.sample import Dropped, Sample
from econ_binary.sampling.deletions import LeftOut
from econ_binary.saving import saved_as
from econ_binary.variance.covariance import estimate_covariance
from econ_binary.variance.options import covariance_options

# --------------------------------------------------------------------------------------------------
# The linear probability model by feasible generalised least squares.


CLIP = 0.01

CLIPPED = NoteKind(
    "GLS clipped",
    f"GLS: the OLS fitted values of {{rows:#row}} are clipped to [{CLIP}, {1 - CLIP}] for the "
    "weights; {impossible:,.0f} were outside [0, 1].",
    in_table=False,
)
DROPPED = NoteKind(
    "GLS dropped",
    "GLS: {rows:#row} with an OLS fitted value outside (0, 1) dropped.",
    in_table=False,
)


@dataclass(frozen=True)
class InverseVariance:
    """A row's weight 1 / (p(1 − p)), with p its OLS fitted value. It is 0 outside (0, 1)."""

    kernel: Kernel
    point: Array
    clipped: bool

    def __call__(self, block: Block) -> Array:
        p = fitted_index(self.kernel, block, self.point)
        if self.clipped:
            p = np.clip(p, CLIP, 1 - CLIP)
        inside = (p > 1e-10) & (p < 1 - 1e-10)
        return np.asarray(inside / np.where(inside, p * (1 - p), 1))

    def applied(self, objective: RowSum) -> RowSum:
        blocks = objective.blocks.map(lambda b: replace(b, weights=b.weigh(self(b))))
        return RowSum(objective.kernel, blocks)


@dataclass(frozen=True, kw_only=True)
class Gls(LeastSquares):
    """Goldberger's weighted least squares: ψ = x·(y − x'β) / (p(1 − p))."""

    precision: InverseVariance

    def scores(self) -> Scores:
        plain, precision = super().scores(), self.precision
        return lambda block: [(x, residual * precision(block)) for x, residual in plain(block)]

    def refit(self, weights: Array) -> Array | None:
        rows = self.problem.objective.reweighted(weights)
        first = solved_point(RowSum(self.precision.kernel, rows.blocks))
        return (
            None
            if first is None
            else solved_point(replace(self.precision, point=first).applied(rows))
        )

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        plain, precision = of_rows(self.problem.objective, self.point), self.precision
        return left_out.sums(lambda b: plain(replace(b, weights=b.weigh(precision(b)))))

    def leverages(self) -> Callable[[Block], Array]:
        kernel, point, bread, precision = (
            self.problem.kernel,
            self.point,
            self.bread,
            self.precision,
        )
        return lambda block: kernel.leverages(block, point, bread) * precision(block)

    @property
    def weighted_blocks(self) -> Partitions[Block]:
        return self.precision.applied(self.problem.objective).blocks


def gls(first: Ols, outside: str) -> Gls:
    """Weight each row by 1 / (p(1 − p)), with p from the OLS fit."""
    sample, problem = first.sample, first.problem
    precision = InverseVariance(problem.kernel, first.point, clipped=outside == "clip")
    weighting = sample.spec.weights

    def counts(block: Block) -> Array:
        p = fitted_index(precision.kernel, block, precision.point)
        marks = np.array([outside_unit(p), (p < CLIP) | (p > 1 - CLIP)])
        return weighting.count(marks, block.row_weights)

    if precision.clipped:
        impossible, clipped = sample.blocks.reduce(counts)
        note = CLIPPED(rows=clipped, impossible=impossible)
    else:
        kept = sample.without(lambda block: precision(block) == 0, Dropped.IMPOSSIBLE_FIT)
        if not kept.rows_used or not kept.class_weights.all():
            raise DataError(
                "Too few OLS fitted values lie inside (0, 1) for outside='drop'. Use "
                "outside='clip'."
            )
        problem = index_problem(kept, Linear())
        note = DROPPED(rows=sample.nobs - kept.nobs)
    check_size(problem)
    point, ssr, bread, _ = solve_least_squares(precision.applied(problem.objective))
    return Gls(
        problem=problem,
        point=point,
        bread=bread,
        method="gls",
        notes=[note],
        ssr=ssr,
        precision=precision,
    )


# --------------------------------------------------------------------------------------------------
# The linear probability model.


@saved_as("linear probability")
class LPM(Model):
    """The linear probability model: P = x'β, by least squares.

    A slope is a change in the probability. The standard errors are robust by default, because the
    variance of a 0/1 outcome changes with x. ``diagnose()`` shows what else can go wrong.

    Parameters
    ----------
    endogenous : str or list of str, optional
        Regressors of the formula to instrument, by two-stage least squares. Every term that holds
        one is instrumented.
    instruments : str, optional
        A one-sided formula such as ``"~ z1 + z2"``.
    fractional : bool
        The outcome is a share in [0, 1], and x'β is its mean. It keeps the classical standard
        errors and the normal likelihood of OLS, if you ask for them.

    Examples
    --------
    >>> round(float(eb.LPM(formula, mroz).fit().params["educ"]), 3)
    0.038
    >>> fit = eb.LPM(formula, mroz, endogenous="nwifeinc", instruments="~ huseduc").fit()
    >>> round(fit.first_stage_test().statistic)
    48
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

    @with_options_of(covariance_options)
    def fit(
        self,
        *,
        method: str = "ols",
        outside: str | None = None,
        **errors: Any,
    ) -> LPMResult:
        """Fit by least squares. With instruments, by two stages.

        Parameters
        ----------
        method : {"ols", "gls", "ramp"}
            ``"gls"`` weights by 1 / (p(1 − p)) from a first OLS fit. ``"ramp"`` is least squares on
            P = clip(x'β, 0, 1).
        outside : {"clip", "drop"}, optional
            For GLS: hold p to [0.01, 0.99] (the default), or drop the rows with p outside (0, 1).
        cov_type : str, optional
            ``"nonrobust"``, ``"robust"`` (HC1), ``"HC0"`` to ``"HC3"``, ``"cluster"``, ``"CR3"``,
            ``"jackknife"`` or ``"bootstrap"``. By default they are robust, or clustered with
            ``cluster`` or absorbed effects.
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
        asked = covariance_options(**errors)
        design = asked.design_of(self._sample)
        robust = asked.kind in (None, "robust", "HC0", "HC1") and design.has_independent_rows
        with self._threads():
            equations = self._solve(method, outside or "clip", robust)
            warn_of_omissions(equations.problem.omissions)
            return LPMResult(self, equations, estimate_covariance(equations, asked, design))

    def _solve(self, method: str, outside: str, robust: bool) -> LeastSquares:
        if self._absorbed and self._instruments and self._residualiser:
            return absorbed_two_stages(self._absorbed, self._instruments, self._residualiser)
        if self._absorbed:
            return absorbed_ols(self._absorbed)
        if self._instruments:
            return two_stage_least_squares(self._instruments)
        first = ols(index_problem(self._sample, Linear()), with_meat=robust and method == "ols")
        if method == "gls":
            return gls(first, outside)
        return ramp(first) if method == "ramp" else first
