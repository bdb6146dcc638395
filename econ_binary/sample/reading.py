"""From a frame to the rows and columns that a model uses. Missing rows are dropped once, here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import PICKLED_COLUMNS, Array
from econ_binary.data.columns import (
    Column,
    Columns,
    ColumnType,
    as_labels,
    clean,
    read_ids,
    refuse_infinite,
    with_gaps,
)
from econ_binary.errors import DataError, counted
from econ_binary.formula.expression import ROW, Categories, Expression
from econ_binary.formula.factors import row_count
from econ_binary.formula.parse import Formula
from econ_binary.numerics import threads
from econ_binary.sample.outcome import Coding, Outcome, Proportion
from econ_binary.sample.weights import Units, Weights

KNOWN = "(known)"  # among the columns of a selected sample: whether a row has all its regressors


@dataclass(frozen=True)
class Specification:
    """What a model asks of the data."""

    formulas: tuple[Formula, ...]  # one per design
    codings: tuple[Coding, ...]  # one per formula with an outcome; those formulas come first
    weights: Weights = field(default_factory=Weights)
    offset: str | None = None
    units: Units = field(default_factory=Units)
    absorbed: tuple[tuple[str, ...], ...] = ()  # the data columns of each absorbed factor
    predictive: tuple[int, ...] | None = None  # the designs that a prediction reads; None: all
    learns_before_dropping: bool = False  # transforms see the rows that other columns lack
    subset: str | None = None  # as the user wrote it
    subset_expression: Expression | None = None  # the subset as code. It never filters new data
    means_by: str | None = None  # the column whose groups have Mundlak's means
    proportion: Proportion | None = None  # the outcome, if it has no classes to be learned
    # In a selected sample the first formula is observed only where the second has its event.
    is_selected: bool = False
    selection: Outcome | None = None  # the second outcome then, which is learned before the rest

    @property
    def outcomes(self) -> list[Expression]:
        return [formula.outcome for formula in self.formulas if formula.outcome]

    @cached_property
    def expressions(self) -> list[Expression]:
        """Every distinct expression, the outcomes' too."""
        factors = [factor for formula in self.formulas for factor in formula.expressions]
        return list(
            {expression.code: expression for expression in self.outcomes + factors}.values()
        )

    @cached_property
    def bare(self) -> set[str]:
        """The columns that are used as they are, outside any expression."""
        plain = {e.columns[0] for e in self.expressions if e.source is None}
        return plain | set(filter(None, [self.weights.column, self.offset]))

    @cached_property
    def computed_from(self) -> set[str]:
        """The columns that some expression does more with than to wrap them in C()."""
        computing = (e for e in self.expressions if e.source is not None)
        return {name for e in computing for name in e.columns if name not in e.wrapped}

    @cached_property
    def with_gaps(self) -> set[str]:
        """The columns whose missing values drop no row, since every use of them handles those."""
        return self._always_among(lambda expression: expression.gaps)

    @cached_property
    def with_blanks(self) -> set[str]:
        """The columns in which blank text is a value, since every use of them looks for it."""
        return self._always_among(lambda expression: expression.blanks)

    def _always_among(self, handled: Callable[[Expression], Iterable[str]]) -> set[str]:
        """Return the columns that only expressions read, each of which lists them as handled."""
        listed = {name for e in self.expressions for name in handled(e)}
        unlisted = {name for e in self.expressions for name in set(e.columns) - set(handled(e))}
        return listed - unlisted - self.bare - self.wrapped - set(self.absorbed_columns)

    @cached_property
    def unobserved(self) -> set[str]:
        """The columns that may be missing in a row that is not selected."""
        if not self.is_selected:
            return set()
        return set(self.needs()) - set(replace(self, formulas=self.formulas[1:]).needs())

    def regressors(self, predicting: bool = False) -> list[str]:
        formulas = [
            f for i, f in enumerate(self.formulas) if not predicting or self.predicts_from(i)
        ]
        return list(dict.fromkeys(name for formula in formulas for name in formula.columns))

    @property
    def absorbed_columns(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.absorbed for name in factor))

    def predicts_from(self, design: int) -> bool:
        return self.predictive is None or design in self.predictive

    @property
    def typed_columns(self) -> list[str]:
        """The columns whose type and levels a fit learns, and holds new rows to."""
        return [*self.regressors(), *filter(None, [self.units.alternative])]

    @property
    def predictors(self) -> list[str]:
        """The columns that a prediction reads."""
        return self.needs(predicting=True, outcome=False, weights=False)

    @property
    def wrapped(self) -> set[str]:
        """The columns whose values are labels, whatever their type."""
        inside = {
            name for f in self.formulas for factor in f.expressions for name in factor.wrapped
        }
        return inside | set(self.units.columns)

    def needs(
        self, predicting: bool = False, outcome: bool = True, weights: bool = True
    ) -> list[str]:
        names = [name for outcome in self.outcomes for name in outcome.columns] if outcome else []
        names += self.regressors(predicting)
        units = self.units.predictive if predicting else self.units.columns
        extra = [self.weights.column if weights else None, self.offset, *units, self.means_by]
        return list(dict.fromkeys([*names, *filter(None, extra), *self.absorbed_columns]))

    @property
    def read(self) -> list[str]:
        """Every column that a fit reads, its subset's too."""
        chosen_by = self.subset_expression.columns if self.subset_expression else ()
        return [*self.needs(), *chosen_by]


@dataclass(frozen=True)
class Rows:
    """The usable rows of one partition."""

    frame: pd.DataFrame
    kept: Array | None  # positions in the frame; None: all
    columns: Columns
    missing: dict[str, int] = field(default_factory=dict)
    weightless: int = 0
    outside: int = 0  # of the subset

    def __len__(self) -> int:
        return len(self.frame) if self.kept is None else len(self.kept)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the user's other columns, which may be private."""
        kept = self.frame.columns.isin([*self.columns, *PICKLED_COLUMNS.get()])
        frame = self.frame.loc[:, kept]
        frame.attrs = {}
        return vars(self) | {"frame": frame}

    @property
    def positions(self) -> Array:
        return np.arange(len(self.frame)) if self.kept is None else self.kept

    @property
    def labels(self) -> pd.Index:
        """The frame's index on these rows."""
        return self.frame.index[self.positions]

    def where(self, keep: Array) -> Rows:
        if keep.all():
            return self
        return replace(
            self, kept=self.positions.compress(keep), columns=rows_where(self.columns, keep)
        )

    @property
    def known(self) -> Array:
        """Mark the rows that have every regressor. Only a selected sample has others."""
        return np.asarray(self.columns.get(KNOWN, np.ones(len(self), dtype=bool)))

    def require_known(self, purpose: str) -> None:
        """Refuse to score the rows if some lack a prediction: those are all of one class."""
        if lacking := int((~self.known).sum()):
            raise DataError(
                f"{purpose} needs a prediction for every row, but a regressor of the outcome is "
                f"missing in {counted(lacking, 'unselected row')}. Scoring the others alone would "
                "mislead. Compare models by `aic` or `lr_test()`."
            )

    def series(self, name: str) -> pd.Series:
        """Return any column of the frame on these rows."""
        return self.frame[name] if self.kept is None else self.frame[name].iloc[self.kept]

    def types(self) -> dict[str, ColumnType] | None:
        if not len(self):
            return None
        return {name: ColumnType.of(values) for name, values in self.columns.items()}

    def spread(self, values: Array) -> Array:
        """Return a row for each row of the frame, with NaN where it was not used."""
        if self.kept is None:
            return values
        out = np.full((len(self.frame), *values.shape[1:]), np.nan)
        out[self.kept] = values
        return out


def read_rows(frame: pd.DataFrame, spec: Specification, names: list[str]) -> Rows:
    labels, typed = spec.wrapped, set(spec.typed_columns)
    ids = {*spec.absorbed_columns, *spec.units.columns}
    computed = {name for e in spec.expressions for name in e.arithmetic}

    def read(column: tuple[str, pd.Series]) -> tuple[Column, Array | None]:
        name, series = column
        if name in ids - typed - spec.bare:
            return read_ids(series, name)
        if name in ids:  # it is a regressor too, and must pass as both
            read_ids(series, name)
        return clean(
            series,
            name,
            dates=name in labels or name not in spec.bare,
            merge=name not in typed,
            labels=name not in spec.bare and (name in labels | ids or name not in computed),
            blanks=name in spec.with_blanks,
        )

    read_each = threads.each_if_large(read, [(name, frame[name]) for name in names], len(frame))
    cleaned = dict(zip(names, read_each, strict=True))
    columns = {name: values for name, (values, _) in cleaned.items()}
    masks = {name: mask for name, (_, mask) in cleaned.items() if mask is not None and mask.any()}
    for name in spec.with_gaps & set(masks):
        columns[name] = with_gaps(columns[name], masks.pop(name))
    for expression in spec.expressions:
        if expression.whole is not None:
            columns[ROW] = np.arange(len(frame))
            masks |= _undefined(expression, columns)
    if spec.selection is not None and columns.keys() >= set(spec.selection.expression.columns):
        masks = _excuse_unselected(spec, spec.selection, columns, masks)
    missing = {name: int(mask.sum()) for name, mask in masks.items()}
    rows = Rows(frame, None, columns, missing)
    if masks:
        complete = ~functools.reduce(np.logical_or, masks.values())
        rows = rows.where(spec.units.intact(complete, rows.series))
    for name, (_, mask) in cleaned.items():
        if mask is not None:
            refuse_infinite(rows.columns[name], name)
    for role in filter(None, [spec.weights.column, spec.offset]):
        if len(rows) and isinstance(rows.columns.get(role), pd.Categorical):
            raise DataError(
                f"`{role}` must hold numbers, not labels such as {rows.columns[role][0]!r}."
            )
    if spec.weights.column in rows.columns and len(rows):
        weights = rows.columns[spec.weights.column]
        spec.weights.check(weights)
        if spec.proportion:
            spec.proportion.check(rows.columns)
        weighted = spec.units.intact(weights > 0, rows.series)
        rows = replace(rows.where(weighted), weightless=int(np.sum(~weighted)))
    if alternative := spec.units.alternative:
        rows.columns[alternative] = as_labels(rows.columns[alternative])
    return rows


def _excuse_unselected(
    spec: Specification, selection: Outcome, columns: Columns, masks: dict[str, Array]
) -> dict[str, Array]:
    """Return the masks without the values that a row need not have, since it is not selected.

    In ``columns``, a missing regressor takes a complete row's value, so that the row can be coded.
    No likelihood reads it, and `KNOWN` marks the rows that predictions and averages may use.
    """
    none = np.zeros(row_count(columns), dtype=bool)

    def lacking(names: Iterable[str]) -> Array:
        return functools.reduce(np.logical_or, (masks.get(name, none) for name in names), none)

    unselected = ~lacking(selection.expression.columns)
    unselected[unselected] = selection.codes(rows_where(columns, unselected)) == 0
    of_selection = {expression.code for expression in spec.formulas[1].expressions}
    for code in masks.keys() - columns.keys() - of_selection:
        if (masks[code] & unselected).any():
            raise DataError(
                f"`{code}` is computed from all rows, and is missing in some that are not "
                "selected. Dropping those would bias the selection's equation. Make it a column "
                "of the data first: a column may be missing there."
            )
    regressors = spec.unobserved & set(spec.regressors()) & masks.keys()
    incomplete = lacking(regressors)
    donors = np.flatnonzero(~lacking(masks.keys() & set(spec.regressors())))
    columns[KNOWN] = ~incomplete
    if not len(donors):
        unselected &= ~incomplete
    else:
        source = np.where(incomplete, donors[0], np.arange(len(none)))
        # All of them come from one row, where their terms are defined together.
        for name in spec.unobserved & set(spec.formulas[0].columns):
            columns[name] = columns[name][source]
    excused = {name: masks[name] & ~unselected for name in spec.unobserved & masks.keys()}
    return {name: mask for name, mask in (masks | excused).items() if mask.any()}


def rows_where(columns: Columns, keep: Array) -> Columns:
    rows = np.flatnonzero(keep)  # a scattered mask is several times as slow
    return {name: values[rows] for name, values in columns.items()}


def _undefined(expression: Expression, columns: Columns) -> dict[str, Array]:
    """Mark the rows in which an expression over all rows is missing, as a lag is in the first."""
    values: Any = None if expression.learners else expression.run(columns)
    values = values.data if isinstance(values, Categories) else values
    if np.shape(values) != columns[ROW].shape or not pd.isna(values).any():
        return {}
    return {expression.code: np.asarray(pd.isna(values))}
