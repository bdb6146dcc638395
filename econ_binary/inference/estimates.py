"""Estimates with a joint covariance: coefficients, effects, or any function of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import check_choice, check_share
from econ_binary.inference.comparisons import adjusted, pairwise
from econ_binary.inference.display import estimate_grid, mark_legend, plot_estimates, with_marks
from econ_binary.inference.given import given_quantities
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.inference.naming import full_label
from econ_binary.inference.quantities import Quantities
from econ_binary.inference.restrictions import Hypothesis, wald_test
from econ_binary.notes import in_words
from econ_binary.report import style
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading
from econ_binary.report.labels import LabelDict, Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Origin:
    """What labels and tables need to know of the data behind some estimates."""

    classes_of: str = ""  # the data column whose values the outcomes are
    columns: Sequence[Any] = ()  # the names in the user's data
    # As in glance(), if no result has them.
    statistics: Mapping[str, Any] = field(default_factory=dict)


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
        return of_fit | {name for entry in self._numbers.keys for name, _ in entry.settings}

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values, index=self._numbers.labels, copy=True)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._numbers.values)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._series(self._numbers.errors)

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
        own = self._numbers
        matrix = own.jacobian @ own.covariance.matrix @ own.jacobian.T
        matrix[own.without_spread] = matrix[:, own.without_spread] = np.nan
        if not own.covariance.knows(own.jacobian):
            matrix = np.where(np.eye(len(matrix), dtype=bool), matrix, np.nan)
        return pd.DataFrame((matrix + matrix.T) / 2, own.labels, own.labels)

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return intervals, in the columns 0 and 1.

        ``"wald"`` is estimate ± critical value × error, taken on the logit scale for a probability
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
        """Return a row per estimate, with its error, test and interval."""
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

        Examples
        --------
        >>> peak = res.delta_method(lambda b: -b["exper"] / (2 * b["I(exper ** 2)"]))
        >>> round(float(peak.params.iloc[0]), 1)
        32.6
        """
        return Estimates(self._numbers.delta_method(function))

    def pairwise(self) -> Estimates:
        """Return every later row minus every earlier one of the same term.

        With several outcomes, rows are compared within each outcome; if a term has only one row
        for each, the outcomes are compared. The errors allow for the rows' covariance.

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

    def plot(
        self, *, alpha: float = 0.05, labels: LabelDict | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw each estimate with its interval, or a curve where they run along an ``at`` value."""
        own, among = self._numbers, self._origin.classes_of
        words = Labels(labels, self._origin.columns)
        null = float(own.ratios) if own.tested else None
        names = [full_label(key, words, among) for key in own.keys]
        title = words.heading(own.measure.opening, own.measure.subject, own.measure.ending)
        ax = plot_estimates(self.tidy(alpha), names, title, null, alpha, ax, words, among)
        style.relabel(words, ax)
        return ax

    def _document(self) -> list[Element]:
        own = self._numbers
        tidy = with_marks(self.tidy(), own.without_spread)
        statistic = "t" if own.covariance.df else "z"
        grid = estimate_grid(tidy, "Estimate", statistic if own.tested else None, 0.05)
        method = "delta method, " if self._numbers.derived else ""
        errors = self._numbers.covariance.description
        title = self.title
        if model := self._origin.statistics.get("model"):
            title = f"{model} for {self._origin.statistics['outcome']}"
        return [
            Heading(title),
            grid,
            f"Standard errors: {method}{errors}.",
            *mark_legend(tidy),
            *self.notes,
        ]
