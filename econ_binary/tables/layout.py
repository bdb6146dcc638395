"""From the columns' estimates to the grid of a journal's table."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from econ_binary.errors import EconBinaryError
from econ_binary.report import numbers
from econ_binary.report.document import Cell, Grid, Row
from econ_binary.tables.foot import Line
from econ_binary.tables.options import Options
from econ_binary.tables.rows import Rows
from econ_binary.tables.source import Figure, Source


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
            list(dict.fromkeys(figure.part for figure in source.figures)) for source in self.sources
        ]

    def grid(self, foot: list[list[Line]], outcomes: list[str] | None = None) -> Grid:
        """``outcomes`` has a heading for each source, if they are to stand over the columns."""
        sections = [self._estimates(), *([self._spread(*line) for line in own] for own in foot)]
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
            {figure.key: figure for figure in figures if figure.part == part}
            for figures, parts in zip(self.rows.figures, self._parts, strict=True)
            for part in parts
        ]
        rows = []
        for key in self.rows.keys:
            stacks = [self._cells(column[key]) if key in column else [] for column in columns]
            top, *beneath = itertools.zip_longest(*stacks, fillvalue=Cell())
            rows.append([Cell(self.rows.label(key)), *top])
            rows += [[Cell(), *line] for line in beneath if any(c.text for c in line)]
        return rows

    def _cells(self, figure: Figure) -> list[Cell]:
        """Return the estimate, and a cell for each line below it."""
        options = self.options
        if figure.word:
            return [Cell(options.labels.text(figure.word))]
        shows_error = "se" in options.below or "ci" in options.below
        error = figure.std_error if shows_error else np.nan
        decimals = numbers.pair_decimals(figure.estimate, error, options.digits)
        stars = "*" * sum(figure.p_value < level for level in options.stars)
        estimate = numbers.fixed(figure.estimate, decimals)
        p_value = figure.p_value if options.stars and "p" not in options.below else None
        return [
            Cell(estimate, True, figure.mark or stars, figure.estimate, p_value=p_value),
            *(self._beneath(figure, line, decimals) for line in options.below),
        ]

    def _beneath(self, figure: Figure, line: str, decimals: int | None) -> Cell:
        if np.isnan(figure.std_error) or (figure.mark and line != "se"):
            return Cell()
        if line == "ci":
            low, high = (
                numbers.fixed(end, decimals) for end in (figure.conf_low, figure.conf_high)
            )
            level = f"{100 * (1 - self.options.alpha):g}%"
            ends = (f"{level} lower", figure.conf_low), (f"{level} upper", figure.conf_high)
            return Cell(f"[{low}, {high}]".replace("-", "−"), parts=ends)
        value, text = {
            "se": (figure.std_error, numbers.fixed(figure.std_error, decimals)),
            "t": (figure.statistic, numbers.statistic(figure.statistic).text),
            "p": (
                figure.p_value,
                numbers.p_value(figure.p_value, max(self.options.digits, 2)).text,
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
