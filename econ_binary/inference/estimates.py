"""Estimates with a joint covariance: our own, those given as numbers, and their comparisons."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import (
    EconBinaryError,
    UnknownAttributeError,
    check_choice,
    check_count,
    check_share,
    listing,
    spelled,
    suggestion,
)
from econ_binary.estimation.keys import COEFFICIENTS, KEYS, Comparison, EstimateKey, Measure
from econ_binary.formula.terms import Atom, variable_of
from econ_binary.inference.display import (
    estimate_grid,
    full_label,
    mark_legend,
    plot_estimates,
    with_marks,
)
from econ_binary.inference.hypothesis import NONLINEAR_CUT, HypothesisTest
from econ_binary.inference.quantities import Quantities
from econ_binary.inference.restrictions import Hypothesis, wald_test
from econ_binary.notes import Note, NoteKind, in_words
from econ_binary.report import style
from econ_binary.report.display import Displayed, Summary, name_of
from econ_binary.report.document import Element, Heading
from econ_binary.report.labels import LabelDict, Labels, parse_term
from econ_binary.variance.covariance import Covariance

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# --------------------------------------------------------------------------------------------------
# Many comparisons at once: all pairs, and p-values that allow for their number.


MOST_PAIRS = 20_000


ZERO_BY_CONSTRUCTION = NoteKind(
    "zero by construction", "A difference with no p-value is zero by the model's construction."
)
NOT_ADJUSTED = NoteKind(
    "multiple comparisons",
    "Each p-value is for one comparison; adjusted_pvalues() allows for them all.",
    in_table="The tests are not adjusted for multiple comparisons.",
)


def adjusted(pvalues: Array, method: str) -> Array:
    """Adjust the p-values that are not NaN for their number, as R's ``p.adjust`` does."""
    check_choice("method", method, ["holm", "bonferroni", "bh"])
    count = np.count_nonzero(~np.isnan(pvalues))
    order = np.argsort(pvalues)[:count]  # NaN sorts last
    rising, ranks = pvalues[order], np.arange(1, count + 1)
    if method == "holm":
        scaled = np.maximum.accumulate((count - ranks + 1) * rising)
    elif method == "bh":
        scaled = np.minimum.accumulate((count / ranks * rising)[::-1])[::-1]
    else:
        scaled = count * rising
    pvalues_adjusted = np.full(len(pvalues), np.nan)
    pvalues_adjusted[order] = np.minimum(scaled, 1)
    return pvalues_adjusted


def pairwise(quantities: Quantities) -> Quantities:
    """Return every later estimate minus every earlier one of its family."""
    quantities = quantities.compared or quantities
    pairs, keys = [], []
    rows = [key.columns for key in quantities.keys]
    for family in _families(rows):
        shared, names = _told_apart([rows[row] for row in family])
        if (
            not quantities.tested
        ):  # a difference of two predictions is tested and drawn as an effect
            shared["term"] = "difference"
        for (earlier, first), (later, second) in itertools.combinations(
            zip(family, names, strict=True), 2
        ):
            pairs.append((earlier, later))
            columns = shared | {"comparison": f"({second}) - ({first})"}
            keys.append(
                _difference(Comparison(quantities.keys[later], quantities.keys[earlier], columns))
            )
    earliers, laters = np.transpose(pairs)
    values = quantities.values[laters] - quantities.values[earliers]
    jacobian = quantities.jacobian[laters] - quantities.jacobian[earliers]
    quantities.covariance.require_known(jacobian)

    # Estimates that are equal by construction differ by rounding error, which is not to be tested.
    sizes = np.abs(quantities.jacobian * quantities.spreads).max(axis=1)[laters]
    fixed = np.abs(jacobian * quantities.spreads).max(axis=1) <= NONLINEAR_CUT * sizes
    same = fixed & (np.abs(values) <= NONLINEAR_CUT * (sizes + np.abs(quantities.values[laters])))
    jacobian[same], values[same] = 0, 0
    notes = list((quantities.logarithms or quantities).notes)
    if same.any():
        notes.append(ZERO_BY_CONSTRUCTION())
    if len(pairs) > 1:
        notes.append(NOT_ADJUSTED())

    def recompute(point: Array) -> Array:
        recomputed = quantities.recompute(point)
        return np.where(same, 0, recomputed[laters] - recomputed[earliers])

    of = quantities.measure
    return Quantities(
        measure=replace(
            of,
            opening=f"Pairwise differences in the {of.opening[0].lower()}{of.opening[1:]}",
            plural=f"pairwise differences in the {of.in_table}",
        ),
        keys=keys,
        values=values,
        jacobian=jacobian,
        covariance=quantities.covariance,
        recompute=recompute,
        notes=notes,
        nonlinear=quantities.nonlinear,
        solved=quantities.solved,
        df_by_estimate=None
        if quantities.df_by_estimate is None
        else np.minimum(quantities.df_by_estimate[laters], quantities.df_by_estimate[earliers]),
    )


def _families(keys: list[dict[str, Any]]) -> list[list[int]]:
    """Group the rows by term and outcome, or by term alone if that leaves nothing to compare."""
    for shared in (("term", "outcome", "equation"), ("term",)):
        rows: dict[tuple[Any, ...], list[int]] = {}
        for row, key in enumerate(keys):
            rows.setdefault(tuple(key.get(name) for name in shared), []).append(row)
        count = sum(math.comb(len(family), 2) for family in rows.values())
        if count > MOST_PAIRS:
            raise EconBinaryError(
                f"That would be {count:,} pairs, and the limit is {MOST_PAIRS:,}. Name fewer "
                "variables, at= values or by= groups."
            )
        if count:
            return [family for family in rows.values() if len(family) > 1]
    raise EconBinaryError(
        "pairwise() compares the rows of one term, and each term here has one row. Ask for several "
        "with at= or by=, as in average_prediction(by='region'). To compare two terms, use "
        "wald_test('a = b')."
    )


def _told_apart(keys: list[dict[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    """Return what the rows have in common, and for each the words that tell it from the others."""
    shared = {
        name: value
        for name, value in keys[0].items()
        if all(key.get(name) == value for key in keys)
    }
    return shared, [_words({n: v for n, v in key.items() if n not in shared}) for key in keys]


def _words(key: dict[str, Any]) -> str:
    return ", ".join(
        spelled(value) if name in KEYS else f"{name} = {spelled(value)}"
        for name, value in key.items()
        if value is not None
    )


def _difference(comparison: Comparison) -> EstimateKey:
    """Describe a difference for tables, in one name: "educ: (city = 1) - (city = 0)"."""
    later, _, columns = comparison
    name = columns["comparison"]
    if later.role != "prediction":
        name = f"{columns['term']}: {name}"
    apart = ("term", "comparison", "outcome", "equation", "contrast")
    if shared := _words({n: value for n, value in columns.items() if n not in apart}):
        name = f"{name}, {shared}"
    part = later.part if "outcome" in columns or "equation" in columns else None
    return EstimateKey(
        name,
        (Atom(name),),
        part,
        later.variables,
        "function",
        aliases=(columns["term"],),
        comparison=comparison,
    )


# --------------------------------------------------------------------------------------------------
# Estimates that were made elsewhere, and arrive as bare numbers.


@dataclass(frozen=True)
class Variances(Covariance):
    """Known within blocks alone. The zeros between them are placeholders, and must not be used.

    Without standard errors, the matrix is NaN and the kind is "none".
    """

    blocks: Array | None = None  # the block of each entry of the point; by default its own

    def of(self, jacobian: Array) -> Covariance:
        """Each function must lie within one block."""
        blocks = np.arange(len(self.matrix)) if self.blocks is None else self.blocks
        own = blocks[np.argmax(jacobian != 0, axis=1)]
        return Variances(**vars(super().of(jacobian)) | {"blocks": own})

    def require_known(self, jacobian: Array) -> None:
        if self.kind == "none":
            raise EconBinaryError("This needs standard errors. Give bse= or cov= to from_values().")
        if self.knows(jacobian):
            return
        remedy = "Give cov= to from_values(): standard errors alone are not enough."
        if self.blocks is not None:
            remedy = (
                "They come from separate fits: join those with eb.jointly(). In an event study, "
                "test the leads with pretrend_test(), and the effects with att(by='event')."
            )
        raise EconBinaryError(
            f"This combines several estimates, so it needs their covariances. {remedy}"
        )

    def knows(self, jacobian: Array) -> bool:
        used = np.flatnonzero(jacobian.any(axis=0))
        blocks = used if self.blocks is None else np.unique(self.blocks[used])
        return self.kind != "none" and len(blocks) <= 1


def named_key(name: Any) -> EstimateKey:
    """Describe a coefficient of which only the name is known."""
    term = parse_term("Intercept" if name == "const" else str(name))
    variables = tuple(map(variable_of, term))
    return EstimateKey(str(name), term, variables=variables, aliases=(str(name), *variables))


def given_quantities(params: Any, bse: Any, cov: Any, df: int | None) -> Quantities:
    if isinstance(params, Mapping | pd.Series):
        names = list(map(str, params.keys()))
    elif isinstance(cov, pd.DataFrame):
        names = list(map(str, cov.index))
    else:
        names = [f"b{i + 1}" for i in range(np.size(params))]
    if not names or len(set(names)) < len(names):
        raise EconBinaryError("params needs at least one estimate, and each under its own name.")
    values = _vector("params", params, names)
    if df is not None:
        check_count("df", df)
    return Quantities(
        measure=Measure("Estimates", on_index=True),
        keys=list(map(named_key, names)),
        values=values,
        jacobian=np.eye(len(names)),
        covariance=_covariance(names, bse, cov, df),
        recompute=np.asarray,
        derived=False,
    )


def _covariance(names: list[str], bse: Any, cov: Any, df: int | None) -> Covariance:
    std_errors = None if bse is None else _vector("bse", bse, names)
    if std_errors is not None and (std_errors < 0).any():
        raise EconBinaryError("bse= holds standard errors, which cannot be negative.")
    if cov is None:
        if std_errors is None:
            return Variances("none", np.full((len(names), len(names)), np.nan), df=df)
        return Variances("given", np.diag(std_errors**2), df=df)
    matrix = _matrix(cov, names)
    if std_errors is not None and not np.allclose(
        std_errors**2, matrix.diagonal(), rtol=1e-6, atol=0
    ):
        raise EconBinaryError(
            "bse= is not the root of the diagonal of cov=. Give only one of them."
        )
    return Covariance("given", matrix, df=df)


def _numbers(option: str, given: Any, shape: tuple[int, ...]) -> Array:
    try:
        values = np.array(given, dtype=float, ndmin=len(shape))
    except (TypeError, ValueError) as error:
        raise EconBinaryError(f"{option} takes numbers. {error}") from error
    if values.shape != shape:
        raise EconBinaryError(f"{option} has the shape {values.shape}, and needs {shape}.")
    if not np.isfinite(values).all():
        raise EconBinaryError(
            f"{option} has a value that is missing or infinite. Leave that estimate out."
        )
    return values


def _order(option: str, value: Any, names: list[str]) -> list[int]:
    """Return where each name stands. pandas' default index names nothing, and goes by position."""
    known = list(map(str, value))
    if isinstance(value, pd.RangeIndex) and set(known) != set(names):
        return list(range(len(known)))
    if missing := [name for name in names if name not in known]:
        raise EconBinaryError(f"{option} has nothing for {listing(missing)}.")
    return [known.index(name) for name in names]


def _vector(option: str, given: Any, names: list[str]) -> Array:
    if isinstance(given, Mapping | pd.Series):
        series = pd.Series(given)
        given = series.iloc[_order(option, series.index, names)]
    return _numbers(option, given, (len(names),))


def _matrix(cov: Any, names: list[str]) -> Array:
    if isinstance(cov, pd.DataFrame):
        cov = cov.iloc[_order("cov", cov.index, names), _order("cov", cov.columns, names)]
    matrix = _numbers("cov", cov, (len(names), len(names)))
    if (matrix.diagonal() < 0).any():
        raise EconBinaryError("cov= has a negative variance on its diagonal.")
    spreads = np.sqrt(matrix.diagonal())
    bounds = np.outer(spreads, spreads)
    if (abs(matrix - matrix.T) > 1e-6 * bounds).any() or (abs(matrix) > 1.000001 * bounds).any():
        raise EconBinaryError(
            "cov= is no covariance matrix: it must be symmetric, with correlations from −1 to 1."
        )
    return np.asarray((matrix + matrix.T) / 2)


# --------------------------------------------------------------------------------------------------
# Estimates with a joint covariance: coefficients, effects, or any function of them.


# The statistics of glance() that describe a fit's rows, and so hold for other fits to them.
OF_THE_ROWS = (
    *("model", "outcome", "event", "base", "nobs", "mean", "subset", "survey_weights", "trials"),
    *("clusters", "groups", "strata", "psus", "df_design", "population", "random_effects"),
    *("absorbed", "group_counts"),
)


@dataclass(frozen=True)
class Origin:
    """What labels and tables need to know of the data behind some estimates."""

    classes_of: str = ""  # the data column whose values the outcomes are
    columns: Sequence[Any] = ()  # the names in the user's data
    # As in glance(), if no result has them.
    statistics: Mapping[str, Any] = field(default_factory=dict)
    levels: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # of each factor, in order
    # What exp of a coefficient is called, by its kind in RATIOS. None: only the user knows.
    exponentials: Mapping[str, str] | None = None
    is_linear: bool = False  # a coefficient is a change in the probability
    caveats: Sequence[Note] = ()  # of the fits behind them, if no result has those


ON_THE_FIT = (
    "These are finished estimates, so call a method of the model's result on that result. With "
    "imputations, call it on each fit and pool() the answers."
)

# Each kind of ratio, with the models in which exp(b) is one.
RATIOS = {
    "odds": ("an odds ratio", "logit models"),
    "hazard": ("a hazard ratio", "complementary log-log models"),
    "risk": ("a risk ratio", "models with a log link"),
}


def ratio_measure(kind: str, origin: Origin, model: str) -> Measure:
    """Name exp(b) as this kind of ratio, or refuse if the model is known to give another."""
    if origin.exponentials is None:
        return Measure(f"{kind.capitalize()} ratios")
    if kind not in origin.exponentials:
        ratio, models = RATIOS[kind]
        calls = [f"{other}_ratios()" for other in [*origin.exponentials, "risk"]]
        raise EconBinaryError(
            f"exp(b) is {ratio} only in {models}, not in a {model}. Use margins() or "
            f"{' or '.join(calls)}."
        )
    return Measure(origin.exponentials[kind])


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

    _numbers: Quantities
    _source: Any  # the result that they came from, if any, for the fit rows of a table
    _origin: Origin

    def __init__(
        self, numbers: Quantities, source: Any = None, origin: Origin | None = None
    ) -> None:
        self._set(
            title=str(numbers.measure),
            notes=in_words(numbers.notes),
            _numbers=numbers,
            _source=source,
            _origin=origin or Origin(),
        )

    @staticmethod
    def from_values(
        params: Any, bse: Any = None, cov: Any = None, df: int | None = None
    ) -> Estimates:
        """Wrap anyone's numbers, for tables, plots and tests.

        Parameters
        ----------
        params : dict or Series
            The estimates by name. Names as in a formula share a table's rows with other columns.
        bse : dict, Series or list, optional
            Standard errors. Whatever combines several estimates needs ``cov`` instead.
        cov : DataFrame or array, optional
            The covariance matrix. Like ``bse``, it is matched by name if it has names.
        df : int, optional
            The degrees of freedom of t and F tests. By default, tests are z and χ².

        Examples
        --------
        >>> theirs = eb.Estimates.from_values({"educ": 0.2}, bse={"educ": 0.05})
        >>> eb.table({"Ours": res, "Theirs": theirs}).to_frame().loc["educ"].tolist()
        ['0.221***', '0.200***']
        """
        return Estimates(given_quantities(params, bse, cov, df))

    def _columns_read(self) -> set[Any]:
        of_fit = self._source._columns_read() if self._source else set()
        if solved := self._numbers.solved:
            of_fit |= self._numbers.covariance.options.columns(solved.equations.sample)
        return of_fit | {name for key in self._numbers.keys for name, _ in key.settings}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)
            public = [known for known in dir(type(self)) if not known.startswith("_")]
            hint = f"{ON_THE_FIT} {suggestion(name, public)}"
            raise UnknownAttributeError(f"There is no `{name}` here. {hint}")

    @property
    def nobs(self) -> int:
        """The observations of the fit behind them, counting frequency weights."""
        if (count := self._origin_of_rows.statistics.get("nobs")) is None:
            raise UnknownAttributeError("These estimates do not come from one sample of rows.")
        return int(count)

    def summary(self) -> Summary:
        """Return the summary, which prints as text and shows as HTML."""
        return Summary(self._document())

    def __float__(self) -> float:
        """Return the estimate, if there is just one."""
        return float(self._numbers.values.item())

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values, index=self._numbers.labels, copy=True)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._numbers.values)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._series(self._numbers.std_errors)

    @property
    def tvalues(self) -> pd.Series:
        """Estimate over standard error; for a ratio that of its logarithm, and for ρ of atanh ρ."""
        return self._series(self._numbers.statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values, from the normal or Student's t. A prediction has none."""
        return self._series(self._numbers.pvalues)

    def cov_params(self) -> pd.DataFrame:
        """Return the joint covariance, with NaN for what ``from_values`` was not given."""
        quantities = self._numbers
        matrix = quantities.jacobian @ quantities.covariance.matrix @ quantities.jacobian.T
        matrix[quantities.without_spread] = matrix[:, quantities.without_spread] = np.nan
        if not quantities.covariance.knows(quantities.jacobian):
            matrix = np.where(np.eye(len(matrix), dtype=bool), matrix, np.nan)
        return pd.DataFrame((matrix + matrix.T) / 2, quantities.labels, quantities.labels)

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return intervals, in the columns 0 and 1.

        ``"wald"`` is estimate ± critical value × SE, taken on the logit scale for a probability
        and the log scale for a ratio. ``"percentile"`` needs a bootstrap covariance.
        """
        check_choice("method", method, ["wald", "percentile"])
        check_share("alpha", alpha)
        bounds = (
            self._numbers.wald_bounds(alpha)
            if method == "wald"
            else np.quantile(self._numbers.draws, [alpha / 2, 1 - alpha / 2], axis=0)
        )
        bounds = np.where(self._numbers.without_spread, np.nan, bounds)
        return pd.DataFrame(bounds.T, index=self._numbers.labels)

    def tidy(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return a row per estimate, with its standard error, test and interval."""
        return self._numbers.tidy(self.conf_int(alpha, method=method).to_numpy())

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
        return wald_test(self._numbers, *hypotheses, equal=equal)

    def delta_method(self, function: Callable[[pd.Series], Any]) -> Estimates:
        """Estimate a function of ``params`` that returns a number, a list, a dict or a Series.

        A ratio, such as exp of a sum of coefficients, is tested against 1 on the log scale.

        Examples
        --------
        >>> peak = res.delta_method(lambda b: -b["exper"] / (2 * b["I(exper ** 2)"]))
        >>> round(float(peak.params.iloc[0]), 1)
        32.6
        """
        return Estimates(self._numbers.delta_method(function))

    def exponentiated(self) -> Estimates:
        """Return exp of each estimate, tested against 1, with the interval's ends exponentiated.

        Examples
        --------
        >>> theirs = eb.Estimates.from_values({"qsmk": -0.348}, bse={"qsmk": 0.192})
        >>> theirs.exponentiated().tidy()[["estimate", "p_value"]].round(2).values.tolist()
        [[0.71, 0.07]]
        """
        if self._numbers.ratios or not self._numbers.tested:
            raise EconBinaryError(
                f"exponentiated() takes logarithms, and these are {self._numbers.measure.in_table}."
            )
        measure = self._numbers.measure
        titles = list((self._origin.exponentials or {}).values()) if measure == COEFFICIENTS else []
        title = titles[0] if titles else f"Exponentiated {measure.in_table}"
        return Estimates(self._numbers.exponentiated(Measure(title)), self._source, self._origin)

    def _shown_as(self, show: str) -> Estimates:
        """Return what a table's ``show=`` makes of them. Only coefficients are changed."""
        numbers, origin = self._numbers, self._origin
        is_of_a_link = origin.exponentials is not None and not origin.is_linear
        if show == "ame" and is_of_a_link and numbers.measure == COEFFICIENTS:
            raise EconBinaryError(
                "These are a link's coefficients without their rows, so they give no effects. "
                "Put the fit's margins() in the table, or give show= a list with 'coef' for them."
            )
        if show not in RATIOS or not numbers.measure.on_index:
            return self
        model = name_of(self._source) if self._source else origin.statistics.get("model", "model")
        ratios = numbers.exponentiated(ratio_measure(show, origin, model))
        return Estimates(ratios, self._source, origin)

    def pairwise(self) -> Estimates:
        """Return every later row minus every earlier one of the same term.

        With several outcomes, rows are compared within each outcome; if a term has only one row
        for each, the outcomes are compared. Standard errors allow for the rows' covariance.

        Examples
        --------
        >>> pairs = res.average_prediction(at={"kidslt6": [0, 1, 2]}).pairwise()
        >>> pairs.params.round(2).tolist()
        [-0.27, -0.49, -0.22]
        """
        return Estimates(pairwise(self._numbers), self._source, self._origin)

    def adjusted_pvalues(self, method: str = "holm") -> pd.Series:
        """Return p-values that allow for testing all m rows. A row with no p-value does not count.

        Parameters
        ----------
        method : {"holm", "bonferroni", "bh"}
            Bonferroni's is m·p. Holm's multiplies the i-th smallest by m − i + 1, and keeps the
            order. Both bound the chance of any false rejection. Benjamini and Hochberg's
            multiplies it by m / i, and bounds the expected share of rejections that are false.

        Examples
        --------
        >>> res.margins("educ", "nwifeinc", "kidsge6").adjusted_pvalues().round(2).tolist()
        [0.0, 0.02, 0.42]
        """
        return self._series(adjusted(self._numbers.pvalues, method))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the estimates and their covariance as JSON. ``eb.load`` opens it again."""
        from econ_binary.storage.files import write_estimates

        write_estimates(self, path)

    @property
    def _own_origin(self) -> Origin:
        """The origin, with all that a table would otherwise read from the result."""
        if not self._source:
            return self._origin
        statistics, caveats = dict(self._source._glance), self._source._fit.notes
        return replace(self._origin, statistics=statistics, caveats=caveats)

    @property
    def _origin_of_rows(self) -> Origin:
        """The same, with only the statistics that describe the rows."""
        source, origin = self._source, self._origin
        if source:
            origin = replace(origin, statistics=source._statistics(), caveats=source._fit.notes)
        kept = {name: x for name, x in origin.statistics.items() if name in OF_THE_ROWS}
        return replace(origin, statistics=kept)

    def plot(
        self, *, alpha: float = 0.05, labels: LabelDict | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw each estimate with its interval, or a curve where they run along an ``at`` value."""
        quantities, among = self._numbers, self._origin.classes_of
        words = Labels(labels, self._origin.columns)
        null = float(quantities.ratios) if quantities.tested else None
        names = [full_label(key, words, among) for key in quantities.keys]
        title = words.heading(
            quantities.measure.opening, quantities.measure.subject, quantities.measure.ending
        )
        ax = plot_estimates(self.tidy(alpha), names, title, null, alpha, ax, words, among)
        style.relabel(words, ax)
        return ax

    def _document(self) -> list[Element]:
        quantities = self._numbers
        tidy = with_marks(self.tidy(), quantities.marked)
        statistic = "z" if quantities.df is None else "t"
        grid = estimate_grid(tidy, "Estimate", statistic if quantities.tested else None, 0.05)
        method = "delta method, " if self._numbers.derived else ""
        description = self._numbers.covariance.description
        return [
            Heading(self.title),
            grid,
            f"Standard errors: {method}{description}.",
            *mark_legend(tidy),
            *in_words(quantities.notes_beside_marks),
        ]
