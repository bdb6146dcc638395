"""One of the user's columns, in the one form that a table is laid out from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from econ_binary.effects.margins import SLOPES
from econ_binary.errors import DataError
from econ_binary.estimation.entry import Entry
from econ_binary.formula.terms import Atom, Term, level_text
from econ_binary.inference.display import NUMBERS
from econ_binary.report.names import Key, comparison, key_of, level_key, names_of, variable_of
from econ_binary.report.numbers import spelled

UNIDENTIFIED, NO_VARIANCE = "†", "‡"
MARKS = {
    UNIDENTIFIED: "Not identified, because of collinear columns or an empty cell, so not tested.",
    NO_VARIANCE: "The variance is zero by construction, so there is no error or test.",
}
RowKey: TypeAlias = tuple[Key, tuple[tuple[str, str], ...], str]  # the term, its bases, the suffix


@dataclass(frozen=True)
class Figure:
    """One estimate with its numbers. Those that would mislead are NaN."""

    entry: Entry
    estimate: float
    std_error: float
    statistic: float
    p_value: float
    conf_low: float
    conf_high: float
    mark: str = ""  # a key of MARKS

    @property
    def part(self) -> str:
        return "" if self.entry.part is None else level_text(self.entry.part)

    @cached_property
    def term(self) -> Term:
        """The term that its row is named by."""
        entry = self.entry
        if entry.role == "prediction":
            return (Atom(entry.name),)
        if entry.role != "effect":
            return entry.term
        if len(entry.term) > 1:  # the suffix of a cross difference names its levels
            return tuple(Atom(atom.code, atom.column) for atom in entry.term)
        (atom,) = entry.term
        if isinstance(atom.level, float):  # effects spell the level 2.0 as 2
            return (Atom(atom.code, atom.column, level=level_key(atom.level), base=atom.base),)
        return entry.term

    @cached_property
    def suffix(self) -> str:
        """What tells it from other estimates of its term: "of car, 2 - 0, age = 30"."""
        entry, words = self.entry, []
        if entry.alternative is not None:
            words.append(f"of {level_text(entry.alternative)}")
        plain = entry.contrast in ("", "1 - 0", *SLOPES)
        if not plain and all(atom.level is None for atom in self.term):
            words.append(entry.contrast)
        for name, value in entry.settings:
            text = spelled(value) if isinstance(value, float) else level_text(value)
            words.append(f"{name} = {text}")
        return ", ".join(words)

    @cached_property
    def key(self) -> RowKey:
        """Estimates with one key share a row of the table."""
        bases = sorted((variable_of(atom), comparison(atom)) for atom in self.term)
        return key_of(self.term), tuple(bases), self.suffix

    @cached_property
    def names(self) -> frozenset[Key]:
        return names_of(self.term, self.entry.variables)


@dataclass(frozen=True)
class Source:
    """One of the user's columns. With several equations it spreads over several of the table's."""

    name: str
    content: str  # what the numbers are, for the note
    figures: list[Figure]
    statistics: dict[str, Any]
    tested: Any = None  # has wald_test
    terms: list[Entry] = field(default_factory=list)  # every term in the model, shown or not
    notes: list[str] = field(default_factory=list)  # on how to read the numbers
    caveats: list[str] = field(default_factory=list)  # on how far to trust them

    @cached_property
    def names(self) -> frozenset[Key]:
        """Whatever an option may call a term of the model."""
        return frozenset().union(
            *(names_of(entry.term, entry.variables) for entry in self.terms),
            *(figure.names for figure in self.figures),
        )


def figures_of(
    entries: list[Entry], tidy: pd.DataFrame, degenerate: Iterable[Any] | None = None
) -> list[Figure]:
    """Join each entry to its row of ``tidy``. ``degenerate`` marks the variances that are zero."""
    figures = []
    flags = np.zeros(len(entries), dtype=bool) if degenerate is None else degenerate
    for entry, row, fixed in zip(entries, tidy[NUMBERS].to_numpy(float), flags, strict=True):
        estimate, error, *inference = row.tolist()
        mark = ""
        if not entry.identified or np.isnan(estimate):
            mark = UNIDENTIFIED
        elif fixed:
            mark = NO_VARIANCE
        statistic, p_value, low, high = np.full(4, np.nan) if mark else inference
        error = np.nan if fixed else error
        figures.append(Figure(entry, estimate, error, statistic, p_value, low, high, mark))
    _refuse_shared_rows(figures)
    return figures


def _refuse_shared_rows(figures: list[Figure]) -> None:
    seen: dict[tuple[str, RowKey], Figure] = {}
    for figure in figures:
        first = seen.setdefault((figure.part, figure.key), figure)
        if first is not figure:
            raise DataError(
                f"`{first.entry.name}` and `{figure.entry.name}` would share one row of the "
                "table, since they read the same. Rename one of them in the data."
            )
