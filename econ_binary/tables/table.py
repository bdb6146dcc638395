"""A journal's table of estimates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from econ_binary.errors import (
    EconBinaryError,
    check_choice,
    check_count,
    check_flag,
    check_positive,
    check_share,
)
from econ_binary.formula.terms import listed
from econ_binary.hints import naming_options
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.report.numbers import MOST_DIGITS
from econ_binary.report.table import STARS, Table
from econ_binary.tables.columns import with_named_children
from econ_binary.tables.layout import STATISTICS, TableLayout, specification, statistics
from econ_binary.tables.notes import outcome_headings, table_notes
from econ_binary.tables.reading import (
    naming_absent_interactions,
    read_columns,
    refuse_loose_columns,
    with_cross_differences,
)
from econ_binary.tables.rows import Rows, Selection
from econ_binary.tables.source import BENEATH, ENCLOSURES, Options, Source


@naming_options
def table(
    columns: Any,
    show: str | Sequence[str] = "coef",
    *surplus: object,
    labels: LabelDict | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    order: str | Sequence[str] | None = None,
    indicate: Mapping[str, str | Sequence[str]] | None = None,
    stats: Sequence[str] | None = None,
    tests: Mapping[str, Any] | None = None,
    rows: Mapping[str, Any] | None = None,
    below: str | Sequence[str] | None = "se",
    beside: str | None = None,
    scale: float = 1,
    base: bool = False,
    stars: Sequence[float] | bool | None = STARS,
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
        Our results, ``Estimates``, or results of statsmodels, linearmodels and pyfixest. A dict's
        keys become the headings.
    show : {"coef", "ame", "odds", "risk", "hazard"}, or a list with one for each column
        Coefficients, average marginal effects, or such ratios. For a ratio, ``Estimates`` of
        coefficients are exponentiated. Effects and ratios are shown as they are.
    labels : dict, optional
        New names for data columns, terms, or any text that the table prints. A nested dict names
        a column's values. Keys that are not needed are passed over. Wrap raw LaTeX in `Latex`.
    keep, drop, order : str or list of str, optional
        Terms, data columns with all their terms, or patterns such as ``"region*"``.
    indicate : dict, optional
        ``{"Region dummies": "region"}`` puts a Yes/No row in place of those terms.
    stats : list of str, optional
        From ``nobs``, ``clusters``, ``groups``, ``mean`` (of the outcome), ``rsquared``,
        ``rsquared_adj``, ``rsquared_within``, ``prsquared``, ``llf``, ``llnull``, ``aic``, ``bic``,
        ``first_stage_f``, ``icc`` and ``accuracy``; of a survey also ``strata``, ``psus``,
        ``df_design`` and ``population``. By default, those that suit each model.
    tests : dict, optional
        ``{"Experience (p)": "exper"}`` adds the p-value of each column's ``wald_test``.
    rows : dict, optional
        Your own rows, each a list with a value per column, or a function of the result.
    below : {"se", "t", "p", "ci", None}, or a list of them
    beside : "ci", optional
        Put the interval in the estimate's cell, as in 1.22 (1.13–1.32). It takes the place of
        the standard error, unless you give ``below=["se"]``.
    scale : float
        100 shows effects, and an LPM's coefficients, in percentage points. Ratios and the
        coefficients of other links stay as they are.
    base : bool
        Give each factor's base level a row. Otherwise the note names it.
    stars : list of float, or False
    digits : int
        Decimals. Where an estimate or its standard error would round to zero, its row gets more.
    alpha : float
        The intervals cover 1 − alpha.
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
    refuse_loose_columns("table", show, surplus)
    for option, given in {
        "indicate": indicate,
        "tests": tests,
        "rows": rows,
        "groups": groups,
    }.items():
        if not isinstance(given, Mapping | None):
            raise EconBinaryError(f"{option}= takes a dict, not a {type(given).__name__}.")
    for name in listed(stats):
        check_choice("stats", name, STATISTICS)
    for size in (groups or {}).values():
        check_count("Each size in groups", size)
    check_count("digits", digits, 0, most=MOST_DIGITS)
    check_flag("base", base)
    check_choice("beside", beside, [None, "ci"])
    check_positive("scale", scale)
    sources, titles = read_columns(columns, show, alpha)
    sources = with_cross_differences(sources, listed(keep))
    sources = [with_named_children(source, listed(keep), alpha) for source in sources]
    sources = _scaled(list(map(naming_absent_interactions, sources)), scale)
    with Labels(labels, (name for source in sources for name in source.columns)) as dictionary:
        options = Options(
            dictionary,
            {name: listed(names) for name, names in (indicate or {}).items()},
            None if stats is None else listed(stats),
            tests or {},
            rows or {},
            _lines_below(below, beside),
            beside is not None,
            base,
            _star_levels(stars),
            digits,
            alpha,
            groups or {},
        )
        kept = None if keep is None else listed(keep)
        selection = Selection(
            sources, dictionary, kept, listed(drop), listed(order), options.indicate
        )
        lines = specification(sources, selection, options)

        shown = [source.for_readers() for source in sources]
        printed = TableLayout(shown, titles, options, Rows(shown, selection, dictionary, base))
        if not printed.rows.keys:
            raise EconBinaryError("keep= and drop= leave no row of estimates.")
        grid = printed.grid(
            [lines, statistics(sources, options)], outcome_headings(sources, dictionary)
        )
        return Table(
            replace(grid, caption=caption, label=label),
            table_notes(sources, titles, options, printed.rows, listed(notes)),
        )


def _scaled(sources: list[Source], scale: float) -> list[Source]:
    if scale == 1:
        return sources
    if not any(source.takes_scale for source in sources):
        raise EconBinaryError(
            "scale= is for effects and probabilities, and these columns hold ratios or a link's "
            "coefficients. Use show='ame'. For a ratio per 10 units use odds_ratios(step=10)."
        )
    return [source.scaled(scale) for source in sources]


def _lines_below(below: str | Sequence[str] | None, beside: str | None) -> list[str]:
    lines = listed(below)
    for line in lines:
        check_choice("below", line, BENEATH)
    if beside and "ci" in lines:
        raise EconBinaryError("The interval stands either below or beside. Leave out one.")
    if beside and below == "se":  # the default; ["se"] keeps it
        return []
    most = len(ENCLOSURES) - bool(beside)
    if len(set(lines)) < len(lines) or len(lines) > most:
        raise EconBinaryError(f"below= takes up to {most} different values.")
    return lines


def _star_levels(stars: Any) -> list[float]:
    if stars is None or isinstance(stars, bool):
        return list(STARS) if stars else []
    levels: list[Any] = listed(stars)
    for level in levels:
        check_share("Each of stars", level)
    return sorted(set(levels), reverse=True)
