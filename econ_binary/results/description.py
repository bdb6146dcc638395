"""The method that describes a result's sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from econ_binary.diagnostics.description import Description
from econ_binary.errors import check_count
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.report.names import Names, listed
from econ_binary.report.numbers import MOST_DIGITS
from econ_binary.report.table import Table

if TYPE_CHECKING:
    from econ_binary.results.base import Result


def describe(
    self: Result[Any],
    by: Any = None,
    *,
    keep: Names = None,
    drop: Names = None,
    labels: LabelDict | None = None,
    digits: int = 3,
    caption: str | None = None,
    label: str | None = None,
    notes: str | Sequence[str] | None = None,
) -> Table:
    """Return a table of the model's variables, on the rows used and with the fit's weights.

    A factor is described by the shares of its levels. The standard deviation of n observations is
    √(Σw(x − mean)² / Σw · n/(n − 1)).

    Parameters
    ----------
    by : str or list of str, optional
        Give each group a column, and show how each later group differs from the first. The error
        and the stars are those of a regression of the variable on the groups' dummies, with the
        fit's kind of clustered or survey errors, and otherwise robust (HC1).
    keep, drop, labels, digits, caption, label, notes
        As for `table`. A factor with more than 20 levels is shown only if ``keep`` names it.

    Examples
    --------
    >>> res.describe(by="city").to_frame().loc["educ"].tolist()
    ['11.799', '12.558', '0.759***']
    """
    check_count("digits", digits, 0, most=MOST_DIGITS)
    with Labels(labels, self._sample.names) as words:
        grid, own = Description(self._sample, self._errors, words, digits).build(by, keep, drop)
    return Table(replace(grid, caption=caption, label=label), replace(own, added=listed(notes)))
