"""From the columns' estimates to the grid of a journal's table."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from econ_binary.errors import EconBinaryError
from econ_binary.report import numbers
from econ_binary.report.document import Cell, Grid, Row
from econ_binary.tables.notes import table_note
from econ_binary.tables.options import STATISTICS, Options
from econ_binary.tables.rows import Rows
from econ_binary.tables.source import Figure, Source

DEFAULT_STATISTICS = ("nobs", "clusters", "rsquared", "prsquared", "llf")


@dataclass(frozen=True)
class Layout:
    sources: list[Source]
    titles: list[str] | None  # the user's own, for each source
    options: Options

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.sources, self.options)

    @cached_property
    def _parts(self) -> list[list[str]]:
        return [
            list(dict.fromkeys(figure.part for figure in source.figures)) for source in self.sources
        ]

    def grid(self, caption: str | None, label: str | None) -> Grid:
        sections = [
            self._estimates(),
            self._indicators() + self._own_rows() + self._tests(),
            self._statistics(),
        ]
        return Grid(
            self._header(),
            [section for section in sections if section],
            1,
            True,
            caption,
            [
                table_note(self.sources, self.titles, self.options, self._rows.marks),
                *self.options.notes,
            ],
            label,
        )

    def _header(self) -> list[Row]:
        widths, count = list(map(len, self._parts)), len(self.sources)
        rows = []
        if groups := self.options.groups:
            ends = list(itertools.accumulate(groups.values()))
            if ends[-1] != count:
                raise EconBinaryError(
                    f"groups= covers {ends[-1]} columns, and the table has {count}. Use an empty "
                    "name for the rest."
                )
            rows.append(
                [
                    Cell(name, span=sum(widths[end - size : end]), ruled=bool(name))
                    for (name, size), end in zip(groups.items(), ends, strict=True)
                ]
            )
        if not self.titles and count > 1:
            rows.append([Cell(f"({i})", span=width) for i, width in enumerate(widths, 1)])
        rows.append(
            [
                Cell(title, span=width)
                for title, width in zip(
                    self.titles or [s.name for s in self.sources], widths, strict=True
                )
            ]
        )
        if any(any(parts) for parts in self._parts):
            rows[-1] = [replace(cell, ruled=cell.span > 1) for cell in rows[-1]]
            rows.append(
                [
                    Cell(self.options.labels.get(part, part))
                    for parts in self._parts
                    for part in parts
                ]
            )
        return [[Cell(), *row] for row in rows]

    def _estimates(self) -> list[Row]:
        columns = [
            {figure.key: figure for figure in source.figures if figure.part == part}
            for source, parts in zip(self.sources, self._parts, strict=True)
            for part in parts
        ]
        rows = []
        for key in self._rows.shown:
            pairs = [
                self._cells(column[key]) if key in column else (Cell(), Cell())
                for column in columns
            ]
            rows.append([Cell(self._rows.labels[key]), *(top for top, _ in pairs)])
            if any(bottom.text for _, bottom in pairs):
                rows.append([Cell(), *(bottom for _, bottom in pairs)])
        return rows

    def _number(self, value: float, digits: int | None = None) -> str:
        digits = self.options.digits if digits is None else digits
        return numbers.decimal(value, digits, 0 if round(value, digits) else 2)

    def _cells(self, figure: Figure) -> tuple[Cell, Cell]:
        below, digits = self.options.below, self.options.digits
        # An error too small for the table's decimals gets more, and so does its estimate.
        if below in ("se", "ci") and 1e-5 <= figure.std_error < 0.5 * 10.0**-digits and digits:
            digits = len(self._number(figure.std_error).partition(".")[2])
        stars = "*" * sum(figure.p_value < level for level in self.options.stars)
        top = Cell(
            self._number(figure.estimate, digits), True, figure.mark or stars, figure.estimate
        )
        if below is None or np.isnan(figure.std_error) or (figure.mark and below != "se"):
            return top, Cell()
        if below == "ci":
            low, high = (self._number(end, digits) for end in (figure.conf_low, figure.conf_high))
            return top, Cell(f"[{low}, {high}]".replace("-", "−"))
        value, text = {
            "se": (figure.std_error, self._number(figure.std_error)),
            "t": (figure.statistic, numbers.statistic(figure.statistic).text),
            "p": (figure.p_value, numbers.p_value(figure.p_value, max(digits, 2)).text),
        }[below]
        return top, Cell(f"({text})", True, value=value)

    def _per_source(self, label: str, cells: Sequence[Cell]) -> Row:
        return [
            Cell(label),
            *(
                own
                for cell, parts in zip(cells, self._parts, strict=True)
                for own in [cell, *[Cell()] * (len(parts) - 1)]
            ),
        ]

    def _indicators(self) -> list[Row]:
        def verdict(source: Source, names: list[str]) -> Cell:
            held = [self._rows.holds(source, name) for name in names]
            return Cell("Yes" if all(held) else "Partly" if any(held) else "No")

        return [
            self._per_source(label, [verdict(s, names) for s in self.sources])
            for label, names in self.options.indicate.items()
        ]

    def _own_rows(self) -> list[Row]:
        rows = []
        for label, values in self.options.rows.items():
            if (
                isinstance(values, str)
                or not hasattr(values, "__len__")
                or len(values) != len(self.sources)
            ):
                raise EconBinaryError(
                    f"The row `{label}` needs a list with a value for each of the "
                    f"{len(self.sources)} columns."
                )
            cells = [
                Cell(self._number(value), True, value=value)
                if isinstance(value, float)
                else numbers.any_cell(value)
                for value in values
            ]
            rows.append(self._per_source(label, cells))
        return rows

    def _tests(self) -> list[Row]:
        rows = []
        for label, hypothesis in self.options.tests.items():
            cells, refusals = [], []
            for source in self.sources:
                try:
                    if source.tested is None:
                        raise EconBinaryError(
                            "Joint tests need results of econ_binary that have standard errors."
                        )
                    cells.append(numbers.p_value(source.tested.wald_test(hypothesis).pvalue))
                except EconBinaryError as error:  # a column without those terms stays empty
                    cells.append(Cell())
                    refusals.append(error)
            if len(refusals) == len(cells):
                raise refusals[0]
            rows.append(self._per_source(label, cells))
        return rows

    def _statistics(self) -> list[Row]:
        def cell(source: Source, name: str) -> Cell:
            value = source.statistics.get(name, np.nan)
            # An LPM's normal likelihood is not on the scale of a logit's.
            if np.isnan(value) or (
                self.options.stats is None and name == "llf" and "rsquared" in source.statistics
            ):
                return Cell()
            if name == "accuracy":
                return Cell(numbers.percent(value), True)
            return (
                numbers.number(int(value))
                if name in ("nobs", "clusters")
                else numbers.number(value, 3 if "rsquared" in name else 2, 1)
            )

        names = DEFAULT_STATISTICS if self.options.stats is None else self.options.stats
        rows = [
            self._per_source(STATISTICS[name], [cell(source, name) for source in self.sources])
            for name in names
        ]
        filled = [any(own.text for own in row[1:]) for row in rows]
        if self.options.stats and not all(filled):
            raise EconBinaryError(
                f"stats= has `{names[filled.index(False)]}`, which no column has."
            )
        return list(itertools.compress(rows, filled))
