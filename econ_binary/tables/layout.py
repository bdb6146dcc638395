"""From the columns' estimates to the grid of a journal's table, with the rows at its foot."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from econ_binary.errors import EconBinaryError
from econ_binary.formula.terms import listed
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.report import numbers
from econ_binary.report.document import Cell, Grid, Row
from econ_binary.report.latex import joined
from econ_binary.results.inference import InferenceResult
from econ_binary.tables.rows import Rows, Selection
from econ_binary.tables.source import Options, ShownEstimate, Source

# --------------------------------------------------------------------------------------------------
# The rows under the estimates: Yes or No, the user's own, joint tests and fit statistics.


Line: TypeAlias = tuple[str, list[Cell]]  # a label, and a cell for each source


class Statistic(NamedTuple):
    label: str
    cell: Callable[[float], Cell]
    usual: bool = False  # shown unless stats= says otherwise
    surveyed: str | None = None  # its label under survey weights, where that differs

    def label_for(self, source: Source) -> str:
        if self.surveyed and source.statistics.get("survey_weights"):
            return self.surveyed
        return self.label


def _share(value: float) -> Cell:
    return numbers.number(float(value), 3, 1)


def _large(value: float) -> Cell:
    return replace(numbers.number(float(value), 2, 1), centred=True)


# Each key is a column of glance(), but for "icc", which has a value for each grouping.
STATISTICS = {
    "nobs": Statistic("Observations", numbers.count, usual=True),
    "clusters": Statistic("Clusters", numbers.count, usual=True),
    "strata": Statistic("Strata", numbers.count, usual=True),
    "psus": Statistic("PSUs", numbers.count),
    "df_design": Statistic("Design degrees of freedom", numbers.count),
    "population": Statistic("Population size", numbers.count),
    "groups": Statistic("Groups", numbers.count),
    "mean": Statistic("Outcome mean", _share),
    "rsquared": Statistic("R²", _share, usual=True),
    "rsquared_adj": Statistic("Adjusted R²", _share),
    "rsquared_within": Statistic("Within R²", _share),
    "prsquared": Statistic("Pseudo R²", _share, usual=True),
    "llf": Statistic("Log-likelihood", _large, usual=True, surveyed="Log pseudo-likelihood"),
    "llnull": Statistic("Null log-likelihood", _large, surveyed="Null log pseudo-likelihood"),
    "aic": Statistic("AIC", _large),
    "bic": Statistic("BIC", _large),
    "icc": Statistic("ICC", _share),
    "first_stage_f": Statistic("First-stage F", _large),
    "accuracy": Statistic(
        "Correctly predicted", lambda v: Cell(numbers.percent(v), True, value=v, centred=True)
    ),
}


def specification(sources: list[Source], selection: Selection, options: Options) -> list[Line]:
    """Return the rows that describe each column's model."""
    return [
        *_indicators(sources, selection, options),
        *_absorbed(sources, options),
        *_random(sources, options),
        *_users_rows(sources, options),
        *_tests(sources, options),
    ]


def _verdict(held: list[bool], options: Options) -> Cell:
    if all(held):
        return Cell(options.labels.text("Yes"))
    return Cell(options.labels.text("Partly" if any(held) else "No"))


def _has_effects(source: Source, held: list[bool], options: Options) -> Cell:
    """Leave the cell empty where the answer is not known, since "No" could be false."""
    return Cell() if source.has_unnamed_effects and not all(held) else _verdict(held, options)


def _indicators(sources: list[Source], selection: Selection, options: Options) -> list[Line]:
    return [
        (label, [_has_effects(s, [selection.holds(s, n) for n in names], options) for s in sources])
        for label, names in options.indicate.items()
    ]


def _absorbed(sources: list[Source], options: Options) -> list[Line]:
    """Give each absorbed factor a Yes/No row, unless indicate= names it."""
    indicated = {name for names in options.indicate.values() for name in names}
    labels, lines = options.labels, []
    for factor in dict.fromkeys(name for source in sources for name in source.absorbed):
        if factor not in indicated:
            name = joined(map(labels.text, factor.split(":")), " × ")
            cells = [_has_effects(s, [s.has_effects(factor)], options) for s in sources]
            lines.append((labels.text(joined([name, " fixed effects"])), cells))
    return lines


def _random(sources: list[Source], options: Options) -> list[Line]:
    """Say which columns have each grouping's random effects, and of how many groups."""
    labels, lines = options.labels, []
    groups = [listed(source.statistics.get("random_effects")) for source in sources]
    counts = [
        dict(zip(own, source.statistics.get("group_counts", ()), strict=False))
        for own, source in zip(groups, sources, strict=True)
    ]
    for group in dict.fromkeys(itertools.chain(*groups)):
        name = labels.grouping(group)
        verdicts = [_verdict([group in own], options) for own in groups]
        if not all(group in own for own in counts):
            lines.append((labels.text(joined([name, " random effects"])), verdicts))
        if any(group in own for own in counts):
            cells = [numbers.count(own[group]) if group in own else Cell() for own in counts]
            lines.append((labels.text(joined(["Groups: ", name])), cells))
    return lines


def _users_rows(sources: list[Source], options: Options) -> list[Line]:
    lines = []
    for label, given in options.rows.items():
        values = [given(source.result) for source in sources] if callable(given) else given
        if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != len(sources):
            raise EconBinaryError(
                f"The row `{label}` needs a function of the result, or a list with a value for "
                f"each of the {len(sources)} columns."
            )
        lines.append((label, list(map(partial(_users_cell, label, options.digits), values))))
    return lines


def _users_cell(label: str, digits: int, value: Any) -> Cell:
    if isinstance(value, HypothesisTest):
        return numbers.p_value(value.pvalue)
    if isinstance(value, Estimates):
        value = value.params
    if isinstance(value, pd.Series | pd.DataFrame | np.ndarray):
        if value.size != 1:
            raise EconBinaryError(
                f"The row `{label}` needs one value for each column, and got {value.size}."
            )
        value = np.asarray(value).item()
    if isinstance(value, bool) or not isinstance(value, Real):
        return numbers.any_cell(value)
    number = float(value)
    if isinstance(value, Integral):
        return numbers.count(number)
    return Cell(numbers.fixed(number, numbers.pair_decimals(number, 0, digits)), True, value=number)


def _test_cell(tested: Any, hypothesis: Any) -> Cell:
    if isinstance(tested, InferenceResult) and tested._aliased_columns([hypothesis]):
        return Cell("not identified")
    return numbers.p_value(tested.wald_test(hypothesis).pvalue)


def _tests(sources: list[Source], options: Options) -> list[Line]:
    lines = []
    for label, hypothesis in options.tests.items():
        cells, refusals = [], []
        for source in sources:
            try:
                if source.tested is None:
                    raise EconBinaryError(
                        "Joint tests need results of econ_binary that have standard errors."
                    )
                cells.append(_test_cell(source.tested, hypothesis))
            except EconBinaryError as error:  # a column without those terms stays empty
                cells.append(Cell())
                refusals.append(error)
            except (AttributeError, TypeError) as error:
                if not callable(hypothesis):
                    raise
                raise EconBinaryError(
                    f"The function for `{label}` failed: {error}. A function in tests= gets the "
                    "coefficients, for a Wald test. For a function of the result use rows=, as in "
                    f"rows={{{label!r}: lambda res: res.wild_test('x').pvalue}}."
                ) from error
        if len(refusals) == len(cells):
            raise refusals[0]
        lines.append((label, cells))
    return lines


def _values(source: Source, name: str, options: Options) -> dict[str, float]:
    """Return a source's values of a statistic, by the label of their row."""
    label = STATISTICS[name].label_for(source)
    if name == "icc" and hasattr(source.tested, "icc"):
        shares = source.tested.icc().params.items()
        return {joined([label, ": ", options.labels.grouping(group)]): x for group, x in shares}
    value = source.statistics.get(name)
    # An LPM's normal likelihood is not on the scale of a logit's.
    misleads = options.stats is None and name == "llf" and "rsquared" in source.statistics
    return {} if value is None or np.isnan(value) or misleads else {label: value}


def statistics(sources: list[Source], options: Options) -> list[Line]:
    """Return the rows of fit statistics."""
    usual = [name for name, statistic in STATISTICS.items() if statistic.usual]
    lines = []
    for name in usual if options.stats is None else options.stats:
        by_label: dict[str, list[Cell]] = {}
        for column, source in enumerate(sources):
            for label, value in _values(source, name, options).items():
                content = STATISTICS[name].cell(value)
                by_label.setdefault(label, [Cell()] * len(sources))[column] = content
        lines += [(options.labels.text(label), cells) for label, cells in by_label.items()]
        is_above = name == "groups" and any("group_counts" in s.statistics for s in sources)
        if not by_label and options.stats is not None and not is_above:
            raise EconBinaryError(f"stats= has `{name}`, which no column has.")
    return lines


# --------------------------------------------------------------------------------------------------
# From the columns' estimates to the grid of a journal's table.


@dataclass(frozen=True)
class TableLayout:
    sources: list[Source]
    titles: list[str] | None  # the user's own, for each source
    options: Options
    rows: Rows

    @cached_property
    def _parts(self) -> list[list[str]]:
        """The headings of the columns that each source spreads over."""
        return [
            list(dict.fromkeys(shown.part for shown in source.estimates)) for source in self.sources
        ]

    def grid(self, foot: list[list[Line]], outcomes: list[str] | None = None) -> Grid:
        """``outcomes`` has a heading for each source, if they are to stand over the columns."""
        sections = [
            self._estimates(),
            *([self._spread(*line) for line in rows_below] for rows_below in foot),
        ]
        return Grid(self._header(outcomes), list(filter(None, sections)), centred=True)

    def _header(self, outcomes: list[str] | None) -> list[Row]:
        labels, count = self.options.labels, len(self.sources)
        rows = []
        if groups := self.options.groups:
            if sum(groups.values()) != count:
                raise EconBinaryError(
                    f"groups= covers {sum(groups.values())} columns, and the table has {count}. "
                    "Use an empty name for the rest."
                )
            rows.append(self._spanning(list(groups.items())))
        names = self.titles or [labels.text(source.name) for source in self.sources]
        if outcomes:
            runs = [(name, len(list(run))) for name, run in itertools.groupby(outcomes)]
            if outcomes != names and runs != list(groups.items()):
                rows.append(self._spanning(runs))
        widths = list(map(len, self._parts))
        if not self.titles and count > 1:
            rows.append([Cell(f"({i})", span=width) for i, width in enumerate(widths, 1)])
        if any(names) or not rows:
            rows.append([Cell(name, span=w) for name, w in zip(names, widths, strict=True)])
        if any(any(parts) for parts in self._parts):
            rows[-1] = [replace(cell, ruled=cell.span > 1) for cell in rows[-1]]
            rows.append(
                [
                    Cell(labels.outcome(source.classes_of, part))
                    for source, parts in zip(self.sources, self._parts, strict=True)
                    for part in parts
                ]
            )
        return [[Cell(), *row] for row in rows]

    def _spanning(self, headings: list[tuple[str, int]]) -> Row:
        """Set each heading over so many sources."""
        widths = map(len, self._parts)
        return [
            Cell(name, span=sum(itertools.islice(widths, size)), ruled=bool(name))
            for name, size in headings
        ]

    def _estimates(self) -> list[Row]:
        columns = [
            {shown.key: shown for shown in estimates if shown.part == part}
            for estimates, parts in zip(self.rows.estimates, self._parts, strict=True)
            for part in parts
        ]
        rows = []
        for key in self.rows.keys:
            needs = [self._decimals(column[key]) for column in columns if key in column]
            most = max((need for need in needs if need is not None), default=0)
            stacks = [self._cells(column[key], most) if key in column else [] for column in columns]
            top, *beneath = itertools.zip_longest(*stacks, fillvalue=Cell())
            rows.append([Cell(self.rows.label(key)), *top])
            rows += [[Cell(), *line] for line in beneath if any(c.text for c in line)]
        return rows

    def _decimals(self, shown: ShownEstimate) -> int | None:
        options = self.options
        shows_error = options.beside or "se" in options.below or "ci" in options.below
        error = shown.std_error if shows_error else np.nan
        return numbers.pair_decimals(shown.estimate, error, options.digits)

    def _cells(self, shown: ShownEstimate, in_row: int) -> list[Cell]:
        """Return the estimate, and a cell for each line below it. A row shares its decimals."""
        options = self.options
        if shown.word:
            return [Cell(options.labels.text(shown.word))]
        decimals = None if self._decimals(shown) is None else in_row
        stars = "*" * sum(shown.p_value < level for level in options.stars)
        estimate = numbers.fixed(shown.estimate, decimals)
        p_value = shown.p_value if options.stars and "p" not in options.below else None
        top = Cell(estimate, True, shown.mark or stars, shown.estimate, p_value=p_value)
        if options.beside and (interval := self._beneath(shown, "ci", decimals)).parts:
            low, high = (numbers.fixed(end, decimals) for _, end in interval.parts)
            dash = " to " if "-" in low + high else "–"  # a dash would read as a minus
            tested = [] if p_value is None else [("p-value", p_value)]
            top = replace(
                top,
                text=f"{estimate}{stars} ({low}{dash}{high})",
                stars="",
                centred=True,
                parts=(("", shown.estimate), *interval.parts, *tested),
            )
        return [top, *(self._beneath(shown, line, decimals) for line in options.below)]

    def _beneath(self, shown: ShownEstimate, line: str, decimals: int | None) -> Cell:
        if np.isnan(shown.std_error) or (shown.mark and line != "se"):
            return Cell()
        if line == "ci":
            low, high = (numbers.fixed(end, decimals) for end in (shown.conf_low, shown.conf_high))
            level = f"{100 * (1 - self.options.alpha):g}%"
            ends = (f"{level} lower", shown.conf_low), (f"{level} upper", shown.conf_high)
            return Cell(f"[{low}, {high}]".replace("-", "−"), parts=ends)
        value, text = {
            "se": (shown.std_error, numbers.fixed(shown.std_error, decimals)),
            "t": (shown.statistic, numbers.statistic(shown.statistic).text),
            "p": (
                shown.p_value,
                numbers.p_value(shown.p_value, max(self.options.digits, 2)).text,
            ),
        }[line]
        if np.isnan(value):
            return Cell()
        pair = self.options.enclosures[line]
        name = {"se": "std. error", "t": "test statistic", "p": "p-value"}[line]
        return Cell(pair[0] + text + pair[1], True, value=value, parts=((name, value),))

    def _spread(self, label: str, cells: list[Cell]) -> Row:
        """Put each source's cell in the first of its columns."""
        row = [Cell(label)]
        for cell, parts in zip(cells, self._parts, strict=True):
            row += [cell, *[Cell()] * (len(parts) - 1)]
        return row
