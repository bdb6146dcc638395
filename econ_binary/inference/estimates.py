"""Estimates with a joint covariance: coefficients, effects, or any function of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.common import Array, progress
from econ_binary.errors import EconBinaryError, check_choice, check_share, listing, suggestion
from econ_binary.estimation.entry import Entry
from econ_binary.formula.constraints import linear_hypothesis, squeezed
from econ_binary.formula.terms import Atom
from econ_binary.inference.covariance import Covariance
from econ_binary.inference.display import estimate_grid, plot_estimates
from econ_binary.inference.hypothesis import NONLINEAR_CUT, HypothesisTest, wald
from econ_binary.numerics.distributions import critical_value, two_sided
from econ_binary.numerics.scales import scaled_bounds
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading
from econ_binary.report.numbers import spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Hypothesis = str | Callable[[pd.Series], Any]


class Estimates(Displayed):
    """Estimates with delta-method standard errors, as ``margins()`` and its relatives return.

    An estimate g(β̂) has the variance J V J', where J is its Jacobian and V the covariance of
    the result that it came from. One that the data do not identify is NaN.

    Examples
    --------
    >>> effects = res.margins("educ", by="city")
    >>> list(effects.params.index)
    ['educ@city=0', 'educ@city=1']
    >>> effects.wald_test("educ@city=0 = educ@city=1").df
    1
    """

    title: str
    notes: Sequence[str]
    _labels: list[str]
    _keys: list[dict[str, Any]]  # the leading columns of tidy()
    _entries: Callable[[], list[Entry]]  # what each estimate is of; only tables ask
    _values: Array
    _jacobian: Array  # the derivative of the values in the optimiser's point
    _covariance: Covariance
    _scales: Sequence[str | None]  # intervals are symmetric on these scales
    _groups: Sequence[tuple[str, ...]]  # further names by which a test may select each estimate
    _recompute: Callable[[Array], Array]  # the values at another point
    _logarithms: Estimates | None = None  # of ratios, which are tested against 1 on that scale
    _nonlinear = False  # in the point, beyond one parameter at a time
    _source: Any  # the result, for the fit rows of a table

    def __init__(
        self,
        title: str,
        labels: list[str],
        keys: list[dict[str, Any]],
        values: Array,
        jacobian: Array,
        covariance: Covariance,
        recompute: Callable[[Array], Array],
        scales: Sequence[str | None] | None = None,
        groups: Sequence[tuple[str, ...]] | None = None,
        notes: Sequence[str] = (),
        *,
        entries: Callable[[], list[Entry]],
    ) -> None:
        self._set(
            title=title, notes=notes, _labels=labels, _keys=keys, _values=values, _jacobian=jacobian
        )
        self._set(_covariance=covariance, _recompute=recompute, _entries=entries, _source=None)
        self._set(
            _scales=scales or [None] * len(labels),
            _groups=groups or [(str(key["term"]),) for key in keys],
        )

    @property
    def _ratios(self) -> bool:
        return self._logarithms is not None

    def _where(self, keep: Sequence[bool] | Array, title: str | None = None) -> Estimates:
        rows, recompute = np.flatnonzero(keep).tolist(), self._recompute
        entries = self._entries

        def chosen() -> list[Entry]:
            every = entries()
            return [every[i] for i in rows]

        return Estimates(
            title or self.title,
            [self._labels[i] for i in rows],
            [self._keys[i] for i in rows],
            self._values[rows],
            self._jacobian[rows],
            self._covariance,
            lambda point: recompute(point)[rows],
            [self._scales[i] for i in rows],
            [self._groups[i] for i in rows],
            self.notes,
            entries=chosen,
        )._replace(_source=self._source, _nonlinear=self._nonlinear)

    def _exponentiated(self, title: str) -> Estimates:
        recompute = self._recompute
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.exp(self._values)
            jacobian = self._jacobian * values[:, None]
        ratios = Estimates(
            title,
            self._labels,
            self._keys,
            values,
            jacobian,
            self._covariance,
            lambda point: np.exp(recompute(point)),
            groups=self._groups,
            entries=self._entries,
        )
        return ratios._replace(_logarithms=self)

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values, index=self._labels, copy=True)

    @cached_property
    def _errors(self) -> Array:
        variances = np.einsum("ij,ij->i", self._jacobian @ self._covariance.matrix, self._jacobian)
        return np.asarray(np.sqrt(np.where(variances >= 0, variances, np.nan)))

    @property
    def _degenerate(self) -> Array:
        """Mark the estimates whose variance is zero by construction."""
        own = self if self._logarithms is None else self._logarithms
        return self._covariance.degenerate(own._jacobian)

    @cached_property
    def _statistics(self) -> Array:
        if self._logarithms is not None:
            return self._logarithms._statistics
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics: Array = self._values / self._errors
            # A correlation is tested on the scale of its interval, and σ = 0 is no hypothesis.
            for i, scale in enumerate(self._scales):
                if scale == "atanh":
                    rho = self._values[i]
                    statistics[i] = np.arctanh(rho) * (1 - rho**2) / self._errors[i]
                elif scale == "log":
                    statistics[i] = np.nan
        return statistics

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._values)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._series(self._errors)

    @property
    def tvalues(self) -> pd.Series:
        """Estimate over standard error; for a ratio that of its logarithm, and for ρ of atanh ρ."""
        return self._series(self._statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values, from the normal distribution or, for the LPM, Student's t."""
        return self._series(two_sided(self._statistics, self._covariance.df))

    def cov_params(self) -> pd.DataFrame:
        """Return the joint covariance."""
        matrix = self._jacobian @ self._covariance.matrix @ self._jacobian.T
        return pd.DataFrame((matrix + matrix.T) / 2, self._labels, self._labels)

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return intervals, in the columns 0 and 1.

        ``"wald"`` is estimate ± critical value × error, taken on the logit scale for a probability
        and the log scale for a ratio. ``"percentile"`` needs a bootstrap covariance.
        """
        check_choice("method", method, ["wald", "percentile"])
        check_share("alpha", alpha)
        bounds = (
            self._wald_bounds(alpha)
            if method == "wald"
            else np.quantile(self._draws, [alpha / 2, 1 - alpha / 2], axis=0)
        )
        return pd.DataFrame(bounds.T, index=self._labels)

    def _wald_bounds(self, alpha: float) -> Array:
        if self._logarithms is not None:
            with np.errstate(over="ignore"):
                return np.asarray(np.exp(self._logarithms._wald_bounds(alpha)))
        margin = np.outer([-1, 1], critical_value(alpha, self._covariance.df) * self._errors)
        bounds: Array = self._values + margin
        for scale in set(filter(None, self._scales)):
            chosen = np.array([own == scale for own in self._scales])
            bounds[:, chosen] = scaled_bounds(self._values[chosen], margin[:, chosen], scale)
        return bounds

    @cached_property
    def _draws(self) -> Array:
        if self._covariance.draws is None:
            raise EconBinaryError(
                "Percentile intervals need bootstrap replicates: fit with cov_type='bootstrap'."
            )
        return np.array(
            [self._recompute(point) for point in progress(self._covariance.draws, "Percentiles")]
        )

    def tidy(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return a row per estimate, with its error, test and interval."""
        return self._tidy(self.conf_int(alpha, method=method).to_numpy())

    def _tidy(self, bounds: Array) -> pd.DataFrame:
        names = dict.fromkeys(name for key in self._keys for name in key)
        keys = {name: [key.get(name) for key in self._keys] for name in names}
        columns = {
            name: pd.Series(values, dtype=object if None in values else None)
            for name, values in keys.items()
        }
        numbers = {
            "estimate": self._values,
            "std_error": self._errors,
            "statistic": self._statistics,
        }
        numbers |= {
            "p_value": self.pvalues.to_numpy(),
            "conf_low": bounds[:, 0],
            "conf_high": bounds[:, 1],
        }
        return pd.DataFrame(columns | numbers, copy=True)

    def wald_test(self, *hypotheses: Hypothesis, equal: bool = False) -> HypothesisTest:
        """Test restrictions with (Rb − r)'(R V R')⁻¹(Rb − r): χ², or over its df an F for the LPM.

        Parameters
        ----------
        *hypotheses : str or callable
            Equations in the printed labels (``"educ = age, kids = 0"``), names whose estimates
            are all zero, or a function of ``params`` that is zero under the null. With none,
            every estimate is tested.
        equal : bool
            Test instead that each effect is the same across the ``at`` values and ``by`` groups.
        """
        if any(map(callable, hypotheses)):
            if len(hypotheses) > 1 or equal or not callable(function := hypotheses[0]):
                raise EconBinaryError("Give a single function; it may return several restrictions.")
            derived = self.delta_method(function)
            null = (
                "the function of the estimates is zero (its value is "
                f"{listing(map(spelled, derived._values.round(6).tolist()), '')})"
            )
            return wald(null, derived._values, derived._jacobian, self._covariance, nonlinear=True)
        matrix, constants, null = (
            self._equalities(hypotheses) if equal else self._restriction(hypotheses)
        )
        used = matrix.any(axis=0)
        if np.isnan(self._values[used]).any():
            raise EconBinaryError(
                f"{listing(np.array(self._labels)[used & np.isnan(self._values)])} is not "
                "identified, so it cannot be tested."
            )
        matrix = matrix[:, used]
        values = self._values[used]
        jacobian = self._jacobian[used]
        if (
            self._ratios
            and (np.count_nonzero(matrix, axis=1) == 1).all()
            and (constants / matrix.sum(axis=1) > 0).all()
        ):
            constants = np.log(constants / matrix.sum(axis=1))
            matrix = 1.0 * (matrix != 0)
            values, jacobian = np.log(values), jacobian / values[:, None]
        combined, distance = matrix @ jacobian, matrix @ values - constants
        # Estimates that are equal by construction differ by rounding error: no restriction.
        noise = NONLINEAR_CUT * self._nonlinear
        sizes = np.abs(matrix) @ np.abs(jacobian * self._spreads).max(axis=1)
        fixed = np.abs(combined * self._spreads).max(axis=1) <= noise * sizes
        combined[fixed] = 0
        distance[
            fixed & (np.abs(distance) <= noise * (sizes + np.abs(matrix) @ np.abs(values)))
        ] = 0
        test = wald(null, distance, combined, self._covariance, nonlinear=self._nonlinear)
        return test._replace(notes=[*test.notes, *self.notes])

    @property
    def _spreads(self) -> Array:
        """The standard errors of the optimiser's point."""
        return np.asarray(np.sqrt(np.abs(self._covariance.matrix.diagonal())))

    def _named(self, name: str) -> list[int]:
        """Return the estimates that a variable's name, a term or a label selects."""
        key = squeezed(name)
        chosen = [i for i, group in enumerate(self._groups) if key in map(squeezed, group)]
        return chosen or [i for i, label in enumerate(self._labels) if squeezed(label) == key]

    def _restriction(self, hypotheses: Sequence[Any]) -> tuple[Array, Array, str]:
        """Return R, r and the null hypothesis in words."""
        texts = [
            text
            for item in hypotheses
            for text in (item if isinstance(item, list | tuple) else [item])
        ]
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise EconBinaryError(
                "A hypothesis is a variable's name, or equations such as 'a = b, c = 0'."
            )
        zero = [] if texts else list(range(len(self._labels)))
        equations = []
        for text in texts:
            pieces = [text] if self._named(text) else text.split("," if "," in text else None)
            if all(map(self._named, pieces)):
                zero += [i for piece in pieces for i in self._named(piece)]
            else:
                equations.append(text)
        zero = list(dict.fromkeys(zero))
        parsed = [linear_hypothesis(text, self._labels) for text in equations]
        matrix = np.vstack([_unit_rows(zero, len(self._labels)), *(rows for rows, _ in parsed)])
        constants = np.concatenate(
            [np.full(len(zero), float(self._ratios)), *(right for _, right in parsed)]
        )
        verb = "is" if len(zero) == 1 else "are both" if len(zero) == 2 else "are all"
        words = [
            f"{listing((self._labels[i] for i in zero), '')} {verb} "
            f"{'one' if self._ratios else 'zero'}"
        ] * bool(zero)
        return matrix, constants, ", and ".join(words + equations)

    def _equalities(self, hypotheses: Sequence[Any]) -> tuple[Array, Array, str]:
        identity, rows = np.eye(len(self._labels)), []
        first: dict[str, int] = {}
        for i in np.flatnonzero(self._restriction(hypotheses)[0].any(axis=0)):
            rows.append(
                identity[i] - identity[first.setdefault(self._labels[i].split("@")[0], int(i))]
            )
        if not (rows := [row for row in rows if row.any()]):
            raise EconBinaryError(
                "equal=True compares estimates across at= values or by= groups, and there are none."
            )
        return (
            np.array(rows),
            np.zeros(len(rows)),
            f"{listing(first, '')} is the same in every group",
        )

    def delta_method(self, function: Callable[[pd.Series], Any]) -> Estimates:
        """Estimate a function of ``params`` that returns a number, a list, a dict or a Series.

        Examples
        --------
        >>> peak = res.delta_method(lambda b: -b["exper"] / (2 * b["I(exper ** 2)"]))
        >>> round(float(peak.params.iloc[0]), 1)
        32.6
        """
        labels, recompute = self._labels, self._recompute

        def evaluate(values: Array) -> pd.Series:
            try:
                found = function(pd.Series(values, index=labels))
            except KeyError as error:
                raise EconBinaryError(
                    f"There is no estimate {error}. {suggestion(error.args[0], labels)}"
                ) from error
            return pd.Series(
                found if isinstance(found, Mapping | pd.Series) else np.ravel(found), dtype=float
            )

        centre = evaluate(self._values)
        steps = 1e-5 * self._spreads
        jacobian = np.zeros((len(centre), len(steps)))
        for j in np.flatnonzero(steps * np.nan_to_num(self._jacobian).any(axis=0)):
            shift = steps[j] * self._jacobian[:, j]
            jacobian[:, j] = (evaluate(self._values + shift) - evaluate(self._values - shift)) / (
                2 * steps[j]
            )
        if not (np.isfinite(centre).all() and np.isfinite(jacobian).all()):
            raise EconBinaryError("The function is not finite at the estimates.")
        names = [f"f{name + 1}" if isinstance(name, int) else str(name) for name in centre.index]
        keys = [{"term": name} for name in names]
        return Estimates(
            "Function of the estimates",
            names,
            keys,
            centre.to_numpy(),
            jacobian,
            self._covariance,
            lambda point: evaluate(recompute(point)).to_numpy(),
            entries=lambda: [Entry(name, (Atom(name),), role="function") for name in names],
        )._replace(_nonlinear=True)

    def plot(self, *, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
        """Draw each estimate with its interval, or a curve where they run along an ``at`` value."""
        null = None if self._keys[0]["term"] == "prediction" else float(self._ratios)
        return plot_estimates(self.tidy(alpha), self._labels, self.title, null, alpha, ax)

    def _document(self) -> list[Element]:
        grid = estimate_grid(self.tidy(), "Estimate", "t" if self._covariance.df else "z", 0.05)
        return [
            Heading(self.title),
            grid,
            f"Standard errors: delta method, {self._covariance.description}.",
            *self.notes,
        ]


def _unit_rows(positions: list[int], width: int) -> Array:
    if len(positions) * width > 10**8:
        raise EconBinaryError(f"{len(positions):,} restrictions are too many for one test.")
    rows = np.zeros((len(positions), width))
    rows[np.arange(len(positions)), positions] = 1
    return rows
