"""A journal's table of estimates, in every format."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from econ_binary.audit.refit import is_statsmodels
from econ_binary.errors import EconBinaryError, check_choice, check_count, check_share
from econ_binary.inference.estimates import Estimates
from econ_binary.report.table import Table
from econ_binary.results.base import Result
from econ_binary.tables.columns import of_estimates, of_result
from econ_binary.tables.foreign import of_statsmodels
from econ_binary.tables.layout import Layout
from econ_binary.tables.options import BENEATH, STATISTICS, Options
from econ_binary.tables.source import Source


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def _read_source(item: Any, show: str, alpha: float) -> Source:
    if isinstance(item, Estimates):
        return of_estimates(item, alpha)
    if isinstance(item, Result):
        return of_result(item, show, alpha)
    if is_statsmodels(item):
        return of_statsmodels(item, show, alpha)
    hint = " Call fit() on it first." if hasattr(item, "fit") else ""
    raise EconBinaryError(
        "A table's column is a result, Estimates or a statsmodels result, not a "
        f"{type(item).__name__}.{hint}"
    )


def table(
    columns: Any,
    show: str | Sequence[str] = "coef",
    *surplus: object,
    labels: Mapping[str, str] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    order: str | Sequence[str] | None = None,
    indicate: Mapping[str, str | Sequence[str]] | None = None,
    stats: Sequence[str] | None = None,
    tests: Mapping[str, Any] | None = None,
    rows: Mapping[str, Sequence[Any]] | None = None,
    below: str | None = "se",
    stars: Sequence[float] | bool | None = (0.1, 0.05, 0.01),
    digits: int = 3,
    alpha: float = 0.05,
    groups: Mapping[str, int] | None = None,
    caption: str | None = None,
    label: str | None = None,
    notes: str | Sequence[str] | None = None,
) -> Table:
    """Set results side by side, as a journal does.

    Parameters
    ----------
    columns : list or dict
        Our results, ``Estimates`` or statsmodels results. A dict's keys become the headings.
    show : {"coef", "ame", "odds"}, or a list with one for each column
        Coefficients, average marginal effects or odds ratios. ``Estimates`` show what they hold.
    labels : dict, optional
        New names for terms, or for data columns wherever they occur. Wrap raw LaTeX in `Latex`.
    keep, drop, order : str or list of str, optional
        Terms, or data columns with all their terms.
    indicate : dict, optional
        ``{"Region dummies": "region"}`` puts a Yes/No row in place of those terms.
    stats : list of str, optional
        From ``nobs``, ``clusters``, ``rsquared``, ``rsquared_adj``, ``prsquared``, ``llf``,
        ``llnull``, ``aic``, ``bic`` and ``accuracy``. By default, those that suit each model.
    tests : dict, optional
        ``{"Experience (p)": "exper"}`` adds the p-value of each column's ``wald_test``.
    rows : dict, optional
        Your own rows, each a list with a value per column.
    below : {"se", "t", "p", "ci", None}
    stars : list of float, or False
    digits : int
        Decimals. A number that would round to zero gets more.
    alpha : float
        For ``below="ci"``.
    groups : dict, optional
        Headings over the columns, each with how many it spans.
    caption, label : str, optional
        ``label`` is the key for LaTeX's cross-references.
    notes : str or list of str, optional
        Added after the note on standard errors.

    Examples
    --------
    >>> fits = [model("inlf ~ educ + kidslt6", mroz).fit() for model in (eb.LPM, eb.Logit)]
    >>> eb.table(fits, show="ame").to_frame().loc["educ"].tolist()
    ['0.046***', '0.047***']
    """
    if surplus or isinstance(show, Result | Estimates) or is_statsmodels(show):
        raise EconBinaryError(
            "Put the results in one list, as in eb.table([first, second]), and give options by "
            "name."
        )
    items = (
        list(columns.values())
        if isinstance(columns, Mapping)
        else list(columns)
        if isinstance(columns, list | tuple)
        else [columns]
    )
    shows = [show] * len(items) if isinstance(show, str) else _listed(show)
    if not items or len(shows) != len(items):
        raise EconBinaryError(
            "A table needs at least one column, and show= one value or one for each column."
        )
    for option, values, allowed in (
        ("show", shows, ["coef", "ame", "odds"]),
        ("below", [below], [*BENEATH, None]),
        ("stats", _listed(stats), STATISTICS),
    ):
        for value in values:
            check_choice(option, value, allowed)
    for option, mapping in {
        "labels": labels,
        "indicate": indicate,
        "tests": tests,
        "rows": rows,
        "groups": groups,
    }.items():
        if not isinstance(mapping, Mapping | None):
            raise EconBinaryError(f"{option}= takes a dict, not a {type(mapping).__name__}.")
    levels: list[Any] = (
        [0.1, 0.05, 0.01] if stars is True else pd.Series(stars or [], dtype=object).tolist()
    )
    for level in levels:
        check_share("Each of stars", level)
    for size in (groups or {}).values():
        check_count("Each size in groups", size)
    check_count("digits", digits, 0)
    check_share("alpha", alpha)
    if label is not None and not re.fullmatch(r"[\w:.\-/ ]+", label, re.ASCII):
        raise EconBinaryError(
            f"label={label!r} is a key for LaTeX, so it takes only letters, digits and : . - _ /."
        )
    options = Options(
        labels or {},
        None if keep is None else _listed(keep),
        _listed(drop),
        _listed(order),
        {name: _listed(names) for name, names in (indicate or {}).items()},
        None if stats is None else _listed(stats),
        tests or {},
        rows or {},
        below,
        sorted(set(levels), reverse=True),
        digits,
        alpha,
        groups or {},
        _listed(notes),
    )
    titles = (
        [name if isinstance(name, str) else str(name) for name in columns]
        if isinstance(columns, Mapping)
        else None
    )
    sources = [_read_source(item, own, alpha) for item, own in zip(items, shows, strict=True)]
    return Table(Layout(sources, titles, options).grid(caption, label))
