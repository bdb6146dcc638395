"""Functions of the optimiser's point, with their delta-method errors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econ_binary.common import Array, progress
from econ_binary.errors import EconBinaryError, suggestion
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.keys import KEYS, EstimateKey, Measure
from econ_binary.estimation.parameters import scaled_bounds
from econ_binary.estimation.prediction import square_root
from econ_binary.formula.terms import Atom
from econ_binary.notes import Note, NoteKind, noted
from econ_binary.numerics.distributions import critical_values, two_sided
from econ_binary.numerics.linalg import RANK_CUT, independent_columns, variances_of
from econ_binary.sample.sample import Sample
from econ_binary.variance.covariance import Covariance

NO_SPREAD = NoteKind(
    "no spread",
    "There is no standard error for {labels:names}: {labels:it|each} rests on a single cluster or "
    "row, or on rows that all have one outcome.",
)

AGAINST_ZERO = NoteKind(
    "tested against zero",
    "The test is against 0.",
    "For another value write an equation in wald_test().",
    in_table="Functions of the estimates are tested against 0.",
)
RATIOS_AMONG_OTHERS = NoteKind(
    "ratios among other values",
    "{labels:each} is a ratio, so it has no test against 0.",
    "Alone, it is tested against 1.",
)

ON_LOG_SCALE = NoteKind(
    "ratio",
    "The test is against 1. It and the interval are computed on the log scale.",
    in_table=False,
)
DEPENDS_ON_OMISSION = NoteKind(
    "function not identified",
    "Not identified: {labels:names}.",
    "It would change if another collinear column were omitted.",
    in_table=False,
)


class Solved(NamedTuple):
    """The equations of a point, from which `jointly` finds each row's influence."""

    equations: Equations
    rows: Sample | None = None  # if the point ends with totals: the last design holds their terms


@dataclass(frozen=True, kw_only=True)
class Quantities:
    """m estimates g(point), whose covariance is J V J'. `Estimates` is their public face."""

    measure: Measure
    keys: Sequence[EstimateKey]
    values: Array  # m; NaN where the data do not identify one
    jacobian: Array  # J, m × k: the derivative of the values in the point
    covariance: Covariance  # V, k × k
    recompute: Callable[[Array], Array]  # g, for the values at a bootstrap replicate's point
    scales: Sequence[str | None] = ()  # intervals are symmetric on these; empty for none
    notes: Sequence[Note] = ()
    logarithms: Quantities | None = None  # of ratios, which are tested against 1 on that scale
    compared: Quantities | None = None  # the same values, with errors for their differences only
    nonlinear: bool = False  # in the point, beyond one parameter at a time
    df_by_estimate: Array | None = None  # m, where some rest on fewer PSUs than the fit does
    solved: Solved | None = None
    derived: bool = True  # false where a printout need not speak of the delta method

    @cached_property
    def labels(self) -> list[str]:
        return [key.label for key in self.keys]

    @property
    def tested(self) -> bool:
        """Whether a test against zero makes sense. For a probability it does not."""
        return not self.keys or any(key.role != "prediction" for key in self.keys)

    def with_note(self, note: Note) -> Quantities:
        return replace(self, notes=[*self.notes, noted(note)])

    @property
    def ratios(self) -> bool:
        return self.logarithms is not None

    def where(self, keep: Sequence[bool] | Array) -> Quantities:
        rows, recompute = np.flatnonzero(keep).tolist(), self.recompute

        def chosen(items: Sequence[Any]) -> list[Any]:
            return [items[i] for i in rows] if items else []

        return replace(
            self,
            keys=chosen(self.keys),
            values=self.values[rows],
            jacobian=self.jacobian[rows],
            recompute=lambda point: recompute(point)[rows],
            scales=chosen(self.scales),
            df_by_estimate=None if self.df_by_estimate is None else self.df_by_estimate[rows],
            logarithms=self.logarithms and self.logarithms.where(keep),
            compared=self.compared and self.compared.where(keep),
        )

    def rescaled(self, factors: Array) -> Quantities:
        recompute = self.recompute
        return replace(
            self,
            values=self.values * factors,
            jacobian=self.jacobian * factors[:, None],
            recompute=lambda point: recompute(point) * factors,
        )

    def exponentiated(self, measure: Measure) -> Quantities:
        """Return ratios, of which these are the logarithms. Cutpoints and the like have none."""
        if not all(kept := [key.role not in ("cut", "aux") for key in self.keys]):
            return self.where(kept).exponentiated(measure)
        recompute = self.recompute
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.exp(self.values)
            jacobian = self.jacobian * values[:, None]
        return replace(
            self,
            measure=measure,
            values=values,
            jacobian=jacobian,
            recompute=lambda point: np.exp(recompute(point)),
            scales=(),
            notes=list(dict.fromkeys([*self.notes, ON_LOG_SCALE()])),
            logarithms=self,
        )

    @cached_property
    def std_errors(self) -> Array:
        std_errors = square_root(variances_of(self.jacobian, self.covariance.matrix))
        return np.where(self.unmeasured, np.nan, std_errors)

    @property
    def withheld(self) -> Array:
        """Mark the estimates that were given no error, for a reason that the notes state."""
        return np.asarray(np.isnan(self.jacobian).any(axis=1) & ~np.isnan(self.values))

    @cached_property
    def unmeasured(self) -> Array:
        """Mark the estimates whose precision the covariance does not measure."""
        on_boundary = np.zeros(len(self.values), dtype=bool)
        for i, scale in enumerate(self.scales):
            on_boundary[i] = abs(self.values[i]) == {"size": 0, "atanh": 1}.get(scale or "")
            on_boundary[i] |= scale == "atanh" and not self.jacobian[i].any()
        return np.asarray(on_boundary | self.without_spread)

    @cached_property
    def without_spread(self) -> Array:
        """Mark the estimates whose variance the sandwich cannot see.

        They rest on one cluster or, under default standard errors, on rows that all have one
        outcome.
        """
        covariance, marks = self.covariance, np.zeros(len(self.values), dtype=bool)
        if covariance.is_default and not covariance.classical:
            marks = self.degenerate & self.jacobian.any(axis=1)
        if (unidentified := covariance.unidentified) is None:
            return marks
        if not self.nonlinear:
            return np.asarray(marks | unidentified.marks(self.jacobian))
        if unidentified.directions is not None and covariance.bread is not None:
            return np.asarray(marks | unidentified.hides(self.jacobian, covariance.bread))
        variables = [set(key.variables) for key in self.keys]
        return np.asarray(
            unidentified.marks(self.jacobian)
            & [not names or bool(names & unidentified.variables) for names in variables]
        )

    @property
    def marked(self) -> Array:
        """Mark those without spread, now or before they were joined with others or stored."""
        notes = (note for note in self.notes if note.kind is NO_SPREAD)
        named = [label for note in notes for label in dict(note.facts)["labels"]]
        return np.asarray(self.without_spread | np.isin(self.labels, named))

    @property
    def notes_beside_marks(self) -> list[Note]:
        """The notes, less those that say no more than a mark on each such estimate does."""
        return [
            note
            for note in self.notes
            if note.kind is not NO_SPREAD or not {*dict(note.facts)["labels"]} <= {*self.labels}
        ]

    @property
    def df(self) -> Any:
        """The degrees of freedom of t: one number, or one for each. None is the normal."""
        return self.covariance.df if self.df_by_estimate is None else self.df_by_estimate

    def covariance_of(self, used: Array) -> Covariance:
        """Return the covariance, with the degrees of freedom for a test of the marked estimates."""
        if self.df_by_estimate is None or not used.any():
            return self.covariance
        return replace(self.covariance, df=max(int(self.df_by_estimate[used].min()), 1))

    @cached_property
    def statistics(self) -> Array:
        if self.logarithms is not None:
            return self.logarithms.statistics
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics: Array = self.values / self.std_errors
            statistics[[key.role == "prediction" for key in self.keys]] = np.nan
            # A correlation is tested on the scale of its interval, and σ = 0 is no hypothesis.
            for i, scale in enumerate(self.scales):
                if scale == "atanh":
                    rho = self.values[i]
                    statistics[i] = np.arctanh(rho) * (1 - rho**2) / self.std_errors[i]
                elif scale in ("log", "size"):
                    statistics[i] = np.nan
        return statistics

    @property
    def degenerate(self) -> Array:
        """Mark the estimates whose variance is zero by construction."""
        tested = self if self.logarithms is None else self.logarithms
        return self.covariance.degenerate(tested.jacobian)

    def wald_bounds(self, alpha: float) -> Array:
        if self.logarithms is not None:
            with np.errstate(over="ignore"):
                return np.asarray(np.exp(self.logarithms.wald_bounds(alpha)))
        margin = np.outer([-1, 1], critical_values(alpha, self.df) * self.std_errors)
        bounds: Array = self.values + margin
        for scale in set(filter(None, self.scales)):
            chosen = np.array([name == scale for name in self.scales])
            bounds[:, chosen] = scaled_bounds(self.values[chosen], margin[:, chosen], scale)
        return bounds

    @cached_property
    def draws(self) -> Array:
        if self.covariance.draws is None:
            raise EconBinaryError(
                "Percentile intervals need bootstrap replicates: fit with cov_type='bootstrap'."
            )
        return np.array(
            [self.recompute(point) for point in progress(self.covariance.draws, "Percentiles")]
        )

    @property
    def spreads(self) -> Array:
        """The standard errors of the optimiser's point."""
        return np.asarray(np.sqrt(np.abs(self.covariance.matrix.diagonal())))

    @property
    def pvalues(self) -> Array:
        return two_sided(self.statistics, self.df)

    def tidy(self, bounds: Array) -> pd.DataFrame:
        rows = [key.columns for key in self.keys]
        names = dict.fromkeys(name for row in rows for name in row)
        leading = [name for name in KEYS if name in names]
        keys = {name: [row.get(name) for row in rows] for name in [*leading, *names]}
        columns = {
            name: pd.Series(values, dtype=object if None in values else None)
            for name, values in keys.items()
        }
        numbers = {
            "estimate": self.values,
            "std_error": self.std_errors,
            "statistic": self.statistics,
            "p_value": self.pvalues,
            "conf_low": bounds[:, 0],
            "conf_high": bounds[:, 1],
        }
        return pd.DataFrame(columns | numbers, copy=True)

    def on_own_point(self) -> tuple[Quantities, Array]:
        """Return the estimates as linear functions of the fewest of them, and those ones' Jacobian.

        The result needs nothing else of its fit. What had no spread gets no standard error.
        """
        if self.logarithms is not None:
            logarithms, jacobian = replace(self.logarithms, notes=self.notes).on_own_point()
            return logarithms.exponentiated(self.measure), jacobian
        covariance, alone = self.covariance, self.without_spread
        lacking = alone | np.isnan(self.jacobian).any(axis=1)
        scaled = np.where(lacking[:, None], 0, self.jacobian * np.nan_to_num(self.spreads, nan=1))
        kept, _, null = independent_columns(scaled.T, 1e-7 if self.nonlinear else RANK_CUT)
        loadings = np.zeros((len(self.keys), len(kept)))
        loadings[kept] = np.eye(len(kept))
        loadings[np.setdiff1d(np.arange(len(self.keys)), kept)] = -null[kept].T
        jacobian, values = self.jacobian[kept], self.values
        draws = None if covariance.draws is None else self.draws[:, kept] - values[kept]
        if not len(kept):  # a missing error needs a column to stand in
            loadings, jacobian = np.zeros((len(values), 1)), np.zeros((1, jacobian.shape[1]))
            draws = None if draws is None else np.zeros((len(draws), 1))
        loadings[lacking] = np.nan
        notes = list(self.notes)
        if alone.any():
            notes.append(NO_SPREAD(labels=itertools.compress(self.labels, alone)))
        reduced = replace(
            self,
            jacobian=loadings,
            covariance=replace(covariance.of(jacobian), draws=draws),
            recompute=lambda deviations: values + loadings @ deviations,
            notes=notes,
            compared=None,
            solved=None,
        )
        return reduced, jacobian

    def delta_method(
        self, function: Callable[[pd.Series], Any], free: Array | None = None
    ) -> Quantities:
        """Return a function of the estimates, with delta-method standard errors.

        The columns of ``free`` are directions in which the data do not identify the values.
        """
        labels, recompute = self.labels, self.recompute

        def evaluate(values: Array) -> pd.Series:
            try:
                transformed = function(pd.Series(values, index=labels))
            except KeyError as error:
                raise EconBinaryError(
                    f"There is no estimate {error}. {suggestion(error.args[0], labels)}"
                ) from error
            return pd.Series(
                transformed
                if isinstance(transformed, Mapping | pd.Series)
                else np.ravel(transformed),
                dtype=float,
            )

        centre = evaluate(self.values)
        steps = 1e-5 * self.spreads
        if np.isnan(steps).all():
            self.covariance.require_known(self.jacobian)
        jacobian = np.zeros((len(centre), len(steps)))
        for j in np.flatnonzero(steps * np.nan_to_num(self.jacobian).any(axis=0)):
            shift = steps[j] * self.jacobian[:, j]
            jacobian[:, j] = (evaluate(self.values + shift) - evaluate(self.values - shift)) / (
                2 * steps[j]
            )
        if not (np.isfinite(centre).all() and np.isfinite(jacobian).all()):
            raise EconBinaryError("The function is not finite at the estimates.")
        for row in jacobian:
            self.covariance.require_known(row[None])
        loose = np.zeros(len(centre), dtype=bool)
        if free is not None and free.any():
            moving = np.flatnonzero(free.any(axis=1))
            slopes = np.empty((len(centre), len(moving)))
            for column, j in enumerate(moving):
                shift = np.zeros(len(self.values))
                shift[j] = 1e-5 * np.abs(self.jacobian[j]) @ self.spreads
                change = evaluate(self.values + shift) - evaluate(self.values - shift)
                slopes[:, column] = change / shift[j]
            sizes = np.abs(slopes) @ np.abs(free[moving])
            loose = np.asarray(np.any(np.abs(slopes @ free[moving]) > 1e-5 * sizes, axis=1))
        names = [f"f{name + 1}" if isinstance(name, int) else str(name) for name in centre.index]
        functions = Quantities(
            measure=Measure("Function of the estimates", averages=self.measure.averages),
            keys=[
                EstimateKey(
                    name, (Atom(name),), role="function", identified=not moves, aliases=(name,)
                )
                for name, moves in zip(names, loose, strict=True)
            ],
            values=np.where(loose, np.nan, centre.to_numpy()),
            jacobian=np.where(loose[:, None], np.nan, jacobian),
            covariance=self.covariance_of(np.ones(len(labels), dtype=bool)),
            recompute=lambda point: evaluate(recompute(point)).to_numpy(),
            notes=[DEPENDS_ON_OMISSION(labels=np.array(names)[loose])] if loose.any() else (),
            nonlinear=True,
            solved=self.solved,
        )
        is_linear, is_ratio = self._forms(evaluate, centre.to_numpy())
        if is_linear.all():
            measure = replace(functions.measure, on_index=self.measure.on_index)
            return replace(functions, measure=measure)
        return functions._as_ratios(is_ratio)

    def _forms(self, function: Callable[[Array], pd.Series], centre: Array) -> tuple[Array, Array]:
        """Mark a function's values that are linear combinations, and those that are ratios.

        A ratio is positive, is no straight line, and is 1 where the estimates show no effect: where
        they are all 0, or all 1 if they are ratios, or all equal if they are predictions.
        """
        if not self.tested:
            trials = [np.full(len(self.values), 0.2), np.full(len(self.values), 0.7)]
        elif self.ratios:
            trials = [self.values**0, self.values**0.5]
        else:
            trials = [self.values * 0, self.values / 2]
        try:
            with np.errstate(all="ignore"):
                null, other = (function(trial).to_numpy() for trial in trials)
        except (ArithmeticError, ValueError):  # both forms are defined there
            return np.zeros(len(centre), dtype=bool), np.zeros(len(centre), dtype=bool)
        close = partial(np.isclose, rtol=1e-9, atol=0)
        is_ratio = close(null, 1) & (centre > 0) & (other > 0)
        if not self.tested:
            return np.zeros(len(centre), dtype=bool), is_ratio & close(other, 1)
        is_straight = close(other - null, (centre - null) / 2)
        return is_straight & (null == 0), is_ratio & ~is_straight

    def _as_ratios(self, marks: Array) -> Quantities:
        """Test ratios against 1. Beside other values they have an interval, but no test."""
        if not marks.any():
            return self.with_note(AGAINST_ZERO())
        if not marks.all():
            mixed = replace(self, scales=["log" if mark else None for mark in marks])
            ratios = itertools.compress(self.labels, marks)
            return mixed.with_note(AGAINST_ZERO()).with_note(RATIOS_AMONG_OTHERS(labels=ratios))
        recompute = self.recompute
        logarithms = replace(
            self,
            values=np.log(self.values),
            jacobian=self.jacobian / self.values[:, None],
            recompute=lambda point: np.log(recompute(point)),
        )
        return logarithms.exponentiated(self.measure)
