"""From the columns' tidy frames to the grid of a journal's table."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from econ_binary.errors import EconBinaryError, listing, suggestion
from econ_binary.formula.columns import folded
from econ_binary.report import numbers
from econ_binary.report.document import Cell, Grid, Row
from econ_binary.tables.columns import Source
from econ_binary.tables.labels import key_of, readable

STATISTICS = {
    "nobs": "Observations",
    "clusters": "Clusters",
    "rsquared": "R²",
    "rsquared_adj": "Adjusted R²",
    "prsquared": "Pseudo R²",
    "llf": "Log-likelihood",
    "llnull": "Null log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "accuracy": "Correctly predicted",
}
DEFAULT_STATISTICS = ("nobs", "clusters", "rsquared", "prsquared", "llf")
BENEATH = {
    "se": "Standard errors",
    "t": "Test statistics",
    "p": "p-values",
    "ci": "confidence intervals",
}


@dataclass(frozen=True)
class Line:
    """A row of estimates, which all columns that have it share."""

    term: str
    suffix: str
    names: frozenset[str]


@dataclass(frozen=True)
class Options:
    labels: Mapping[str, str]
    keep: list[str] | None
    drop: list[str]
    order: list[str]
    indicate: Mapping[str, list[str]]
    stats: Sequence[str] | None
    tests: Mapping[str, Any]
    rows: Mapping[str, Sequence[Any]]
    below: str | None
    stars: list[float]
    digits: int
    alpha: float
    groups: Mapping[str, int]
    notes: list[str]


@dataclass(frozen=True)
class Layout:
    sources: list[Source]
    titles: list[str] | None  # the user's own, for each source
    options: Options

    @property
    def _parts(self) -> list[list[str]]:
        return [list(dict.fromkeys(source.tidy["part"])) for source in self.sources]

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
            self._notes(),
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

    def _lines(self) -> dict[tuple[str, str], Line]:
        lines: dict[tuple[str, str], Line] = {}
        for source in self.sources:
            for row in source.tidy.to_dict("records"):
                known = lines.get(row["key"], Line(row["term"], row["suffix"], frozenset()))
                lines[row["key"]] = Line(known.term, known.suffix, known.names | set(row["names"]))
        return lines

    def _picks(self, option: str, name: str, lines: Sequence[Line]) -> list[Line]:
        """A name picks a row by its term or its label, or every row of a data column."""
        picked = [line for line in lines if key_of(name) in line.names or name == self._label(line)]
        if not picked and not any(
            key_of(name) in names for source in self.sources for names in source.terms
        ):
            raise EconBinaryError(
                f"{option} has `{name}`, which is in no column. "
                f"{suggestion(name, (line.term for line in lines))}"
            )
        return picked

    def _label(self, line: Line) -> str:
        label = readable(line.term, self.options.labels)
        return (
            label
            if not line.suffix
            else line.suffix
            if line.term == "prediction"
            else f"{label} ({line.suffix})"
        )

    def _chosen(self) -> list[tuple[tuple[str, str], Line]]:
        options, found = self.options, self._lines()
        lines = list(found.values())
        headings = {key_of(part) for parts in self._parts for part in parts} | {
            key_of(str(s.statistics.get("outcome"))) for s in self.sources
        }
        headings |= {key_of(str(source.statistics.get("base"))) for source in self.sources}
        for name in options.labels:
            if key_of(name) not in headings:
                self._picks("labels=", name, lines)
        gone = {line for name in options.drop for line in self._picks("drop=", name, lines)}
        gone |= {
            line
            for names in options.indicate.values()
            for name in names
            for line in self._picks("indicate=", name, lines)
        }
        if options.keep is not None:
            gone |= set(lines) - {
                line for name in options.keep for line in self._picks("keep=", name, lines)
            }
        first = [line for name in options.order for line in self._picks("order=", name, lines)]
        shown = sorted(
            (item for item in found.items() if item[1] not in gone),
            key=lambda item: (
                first.index(item[1]) if item[1] in first else len(first),
                item[1].term.partition(":")[0] in ("rho", "sigma", "corr"),
                item[1].term == "Intercept" or "|" in item[1].term,
            ),
        )
        if not shown:
            raise EconBinaryError("keep= and drop= leave no row of estimates.")
        return shown

    def _estimates(self) -> list[Row]:
        columns = [
            {row["key"]: row for row in source.tidy.to_dict("records") if row["part"] == part}
            for source, parts in zip(self.sources, self._parts, strict=True)
            for part in parts
        ]
        rows = []
        for key, line in self._chosen():
            pairs = [
                self._cells(column[key]) if key in column else (Cell(), Cell())
                for column in columns
            ]
            rows.append([Cell(self._label(line)), *(top for top, _ in pairs)])
            if any(bottom.text for _, bottom in pairs):
                rows.append([Cell(), *(bottom for _, bottom in pairs)])
        return rows

    def _number(self, value: float, digits: int | None = None) -> str:
        digits = self.options.digits if digits is None else digits
        return numbers.decimal(value, digits, 0 if round(value, digits) else 2)

    def _cells(self, row: dict[str, Any]) -> tuple[Cell, Cell]:
        below, digits = self.options.below, self.options.digits
        # An error too small for the table's decimals gets more, and so does its estimate.
        if below in ("se", "ci") and 1e-5 <= row["std_error"] < 0.5 * 10.0**-digits and digits:
            digits = len(self._number(row["std_error"]).partition(".")[2])
        stars = "*" * sum(row["p_value"] < level for level in self.options.stars)
        top = Cell(self._number(row["estimate"], digits), True, stars, row["estimate"])
        if below is None or np.isnan(row["std_error"]):
            return top, Cell()
        if below == "ci":
            low, high = (self._number(row[end], digits) for end in ("conf_low", "conf_high"))
            return top, Cell(f"[{low}, {high}]".replace("-", "−"))
        value = row[{"se": "std_error", "t": "statistic", "p": "p_value"}[below]]
        text = {
            "se": self._number(row["std_error"]),
            "t": numbers.statistic(row["statistic"]).text,
            "p": numbers.p_value(row["p_value"], max(digits, 2)).text,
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

    def _holds(self, source: Source, name: str) -> bool:
        return any(key_of(name) in names for names in source.terms or source.tidy["names"])

    def _indicators(self) -> list[Row]:
        def verdict(source: Source, names: list[str]) -> Cell:
            held = [self._holds(source, name) for name in names]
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

    def _by_column(self, values: list[Any]) -> str:
        """Say a value once if all columns share it, and else say which column has which."""
        names = self.titles or [f"({i + 1})" for i in range(len(values))]
        where: dict[Any, list[str]] = {}
        for name, value in zip(names, values, strict=True):
            if value:
                where.setdefault(value, []).append(name)
        if len(where) == 1 and all(values):
            return str(values[0])
        return "; ".join(f"{value} in {listing(own, '', 99)}" for value, own in where.items())

    def _outcome(self, source: Source) -> str:
        """Name the outcome, and its event where that does not go without saying."""
        name, event = source.statistics.get("outcome", ""), source.statistics.get("event")
        obvious = event is None or folded(event) in (1, "1", "yes", "true")
        return str(self.options.labels.get(name, name)) + f" = {event}" * (not obvious)

    def _notes(self) -> list[str]:
        options, sources, sentences = self.options, self.sources, []
        outcomes = [self._outcome(source) for source in sources]
        if any(outcomes):
            sentences.append(f"Outcome: {self._by_column(outcomes)}.")
        sentences.append(f"Entries are {self._by_column([source.content for source in sources])}.")
        bases = [
            ""
            if base is None or "effect" in s.content
            else str(options.labels.get(str(base), base))
            for s in sources
            for base in [s.statistics.get("base")]
        ]
        weights = [source.statistics.get("survey_weights") for source in sources]
        for title, values in (("Base", bases), ("Survey weights", weights)):
            sentences += [f"{title}: {self._by_column(values)}."] if any(values) else []
        errors = [
            str(source.statistics.get("std_errors", "")).replace(" (Hessian)", "")
            for source in sources
        ]
        if any(errors):
            if options.below == "ci":
                sentences.append(
                    f"{100 * (1 - options.alpha):g}% confidence intervals in brackets."
                )
            elif options.below in ("t", "p"):
                sentences.append(f"{BENEATH[options.below]} in parentheses.")
            sentences.append(
                f"Standard errors{', in parentheses,' * (options.below == 'se')} are "
                f"{self._by_column(errors)}."
            )
        sentences += dict.fromkeys(note for source in sources for note in source.notes)
        sentences += ["Joint tests show the p-value of a Wald test."] * bool(options.tests)
        if options.stars and any(errors):
            sentences.append(
                ", ".join(
                    f"{'*' * count} p < {level:g}" for count, level in enumerate(options.stars, 1)
                )
                + "."
            )
        return [" ".join(sentences), *options.notes]
