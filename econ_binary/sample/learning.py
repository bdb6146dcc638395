"""From a specification and the user's frame to a sample: survey the columns, learn, then code."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.data.columns import (
    ADVICE_ON_IDS,
    MOST_COLUMNS,
    ColumnType,
    case_twins,
    check_text,
    clean,
)
from econ_binary.errors import DataError, FormulaError, counted, listing, spelled, warn
from econ_binary.formula.design import build_design, check_base
from econ_binary.formula.expression import ROW, Expression
from econ_binary.formula.factors import (
    Counted,
    Factor,
    computed,
    learn_factor,
    learn_transforms,
    row_count,
)
from econ_binary.numerics.partitions import Partitions, add
from econ_binary.sample.dependence import reads_outside_state, with_whole_frames
from econ_binary.sample.levels import learn_levels
from econ_binary.sample.outcome import (
    Outcome,
    count_values,
    learn_outcome,
    outcome_type,
    require_variation,
)
from econ_binary.sample.reading import Rows, Specification, rows_where
from econ_binary.sample.sample import Coder, Dropped, Sample, conformed, numbers_of
from econ_binary.sample.subset import chosen_frames, read_chosen_rows


@dataclass(frozen=True)
class _Census:
    """What one pass over the rows finds."""

    given: int
    used: int
    weight: float
    weightless: int
    outside: int
    missing: dict[str, int]
    types: dict[str, ColumnType]  # of the columns, and of any outcome that is an expression
    outcome_counts: list[dict[Any, int]]

    @staticmethod
    def of(spec: Specification, rows: Rows) -> _Census:
        outcomes = spec.outcomes
        weights = numbers_of(rows.columns, spec.weights.column) if len(rows) else None
        observed = [rows.columns] * len(outcomes)
        if spec.selection:
            observed[0] = rows_where(rows.columns, spec.selection.codes(rows.columns) == 1)
        pairs = list(zip(outcomes, observed, strict=True))
        if spec.proportion:
            counts = [spec.proportion.extremes(rows.columns)]
        else:
            counts = [count_values(*pair) for pair in pairs]
        types = rows.types() or {}
        types |= {
            e.code: outcome_type(e, columns)
            for e, columns in pairs
            if e.source and row_count(columns)
        }
        weight = len(rows) if weights is None else weights.sum()
        return _Census(
            len(rows.frame),
            len(rows),
            weight,
            rows.weightless,
            rows.outside,
            rows.missing,
            types,
            counts,
        )

    def merged(self, other: _Census) -> _Census:
        types = self.types or other.types
        if self.types and other.types:
            types = {name: kind.merged(other.types[name], name) for name, kind in types.items()}
        return _Census(
            self.given + other.given,
            self.used + other.used,
            self.weight + other.weight,
            self.weightless + other.weightless,
            self.outside + other.outside,
            add(self.missing, other.missing),
            types,
            add(self.outcome_counts, other.outcome_counts),
        )


def build_sample(
    spec: Specification,
    frames: Partitions[pd.DataFrame],
    names: list[Any],
    outcomes: tuple[Outcome, ...] = (),
    probe: bool = True,
) -> Sample:
    """Learn the designs and code the rows.

    ``outcomes`` fixes the classes, and ``probe=False`` takes the expressions as already examined:
    both are for a training split.
    """
    frames = frames.reading(spec.read)
    chosen = chosen_frames(spec, frames)
    if probe:
        spec = with_whole_frames(spec, chosen)
    if spec.is_selected and spec.selection is None:
        frames.whole("A model of a selected sample")
        alone = replace(
            spec, formulas=spec.formulas[1:], codings=spec.codings[1:], is_selected=False
        )
        spec = replace(spec, selection=build_sample(alone, frames, names, probe=False).outcome)
    partitions = frames.map(functools.partial(read_chosen_rows, spec))
    census = partitions.reduce(functools.partial(_Census.of, spec), _Census.merged)
    if not census.used:
        raise DataError(_no_rows(census, spec))
    outcomes = outcomes or _learn_outcomes(spec, census)
    schema = _checked_schema(spec, census.types)
    partitions = partitions.map(lambda rows: conformed(rows, spec, schema))
    factors = _learn_factors(spec, chosen, partitions, schema)
    designs = tuple(build_design(formula, factors, census.used) for formula in spec.formulas)
    nobs = spec.weights.observations(census.used, census.weight)
    columns = partitions.map(lambda rows: rows.columns)
    absorbed = tuple(learn_levels(factor, columns) for factor in spec.absorbed)
    coder = Coder(spec, schema, designs, outcomes, nobs / census.weight, absorbed)
    parts = partitions.map(coder.code)
    if parts.in_memory:
        parts = parts.map(coder.snapshot)
    dropped = {
        Dropped.MISSING: census.given - census.used - census.weightless - census.outside,
        Dropped.ZERO_WEIGHT: census.weightless,
    }
    if spec.subset_expression:
        dropped[Dropped.OUTSIDE_SUBSET] = census.outside
    sample = Sample(coder, parts, names, census.used, nobs, dropped)
    if nobs != census.used:
        sample.require_rowwise(f"a fit with {spec.weights.noun}", reads_outcome=True)
    if any(map(reads_outside_state, spec.expressions)):
        sample = replace(sample, expression_checksums=(parts, parts.reduce(coder.fingerprints)))
    return sample


def _learn_outcomes(spec: Specification, census: _Census) -> tuple[Outcome, ...]:
    outcomes = []
    for expression, counts, coding in zip(
        spec.outcomes, census.outcome_counts, spec.codings, strict=True
    ):
        gaps = {name: n for name, n in census.missing.items() if name not in expression.columns}
        if spec.selection and not counts:
            selected = f"{spec.selection.name} = {spelled(spec.selection.labels[1])}"
            raise DataError(
                f"No complete row has {selected}, so `{expression.code}` is never seen. If the "
                "other value marks the selected rows, name it with event=(None, value)."
            )
        if len(counts) == 1 and gaps:
            worst = max(gaps, key=gaps.__getitem__)
            remedy = "it cannot explain that outcome: remove it from the formula."
            if any(worst in other.columns for other in spec.outcomes):
                remedy = "the sample is selected: use HeckProbit."
                if spec.is_selected:
                    remedy = "give that formula first, and the selection's second."
            if worst in (spec.weights.column, spec.offset):
                remedy = "fill it in, since every row needs it."
            raise DataError(
                f"The outcome `{expression.code}` is constant: every row used has "
                f"{next(iter(counts))!r}. `{worst}` is missing in {counted(gaps[worst], 'row')}, "
                "which are dropped. If it is recorded for one outcome only, as a wage is for "
                f"those who work, {remedy}"
            )
        if spec.proportion:
            require_variation(spec.proportion.name, list(counts))
            return (spec.proportion,)
        column = census.types[expression.name]
        outcomes.append(learn_outcome(expression, counts, column, coding))
    return tuple(outcomes)


def _checked_schema(spec: Specification, types: dict[str, ColumnType]) -> dict[str, ColumnType]:
    schema = dict(types)
    wrapped = spec.wrapped
    as_numbers = spec.bare | {name for e in spec.expressions for name in e.arithmetic}
    for name in spec.typed_columns:
        column = schema[name]
        if column.kind != "factor":
            continue
        too_many = len(column.levels) > MOST_COLUMNS
        if name not in spec.bare | wrapped and (too_many or column.holds_dates):
            schema[name] = ColumnType("raw")
            continue
        if column.declared and name not in spec.computed_from:
            # Only an expression can refer to a category without rows, and a file need not show it.
            schema[name] = replace(column, declared=column.levels)
        if name != spec.units.alternative:
            check_text(name, column, name in wrapped or name not in as_numbers)
        if name not in wrapped and (twins := case_twins(name, column)):
            _report_twins(spec, name, twins)
        if too_many and name == spec.units.alternative:
            raise DataError(
                f"alternative=`{name}` has more than {MOST_COLUMNS:,} values. If it names the "
                "chooser, swap case= and alternative=."
            )
        if too_many:
            raise DataError(
                f"`{name}` has more than {MOST_COLUMNS:,} levels, and a design may have at most "
                f"{MOST_COLUMNS:,} columns. {ADVICE_ON_IDS}"
            )
    return schema


def _report_twins(spec: Specification, name: str, twins: str) -> None:
    """Refuse levels that differ only in case or inner spaces.

    A column that only an expression reads is not refused: the expression may merge them itself.
    """
    if name in spec.bare:
        raise DataError(f"{twins} To keep them apart, write C({name}).")
    codes = [expression.code for expression in spec.expressions if name in expression.columns]
    if not all(re.search(r"lower|upper|casefold|title|case=", code) for code in codes):
        warn(twins)


def _learn_factors(
    spec: Specification,
    frames: Partitions[pd.DataFrame],
    partitions: Partitions[Rows],
    schema: dict[str, ColumnType],
) -> dict[str, Factor]:
    def with_sizes(rows: Rows) -> Counted:
        return rows.columns, spec.weights.sizes(numbers_of(rows.columns, spec.weights.column))

    used = partitions.map(with_sizes)
    factors = {}
    distinct = {e.code: e for formula in spec.formulas for e in formula.expressions}
    for code, expression in distinct.items():
        seen: Partitions[Counted] = used
        if spec.unobserved & set(expression.columns):
            seen = partitions.map(lambda rows: with_sizes(rows.where(rows.known)))
        if spec.learns_before_dropping and expression.learners:
            seen = frames.map(functools.partial(_before_dropping, expression))
        factor = learn_factor(expression, learn_transforms(expression, seen), used, schema)
        labelled = any(schema[name].has_value_labels for name in expression.wrapped)
        check_base(factor, functools.partial(_occurs, factor, frames), labelled)
        factors[code] = factor
    for top, bottom in (pair for formula in spec.formulas for pair in formula.quotients):
        if all(code in factors and factors[code].levels is None for code in top + bottom):
            a, b = (side[0] if len(side) == 1 else "(...)" for side in (top, bottom))
            raise FormulaError(
                f"`{a}/{b}` can mean two things in a formula. For the ratio write I({a} / {b}). "
                f"For patsy's nesting write {a} + {a}:{b}."
            )
    return factors


def _before_dropping(expression: Expression, frame: pd.DataFrame) -> Counted:
    """Return an expression's own columns, on all rows that have them."""
    complete = frame[list(expression.columns)].notna().all(axis=1).to_numpy()
    columns = {name: clean(frame[name], name, True)[0][complete] for name in expression.columns}
    return columns | {ROW: np.flatnonzero(complete)}, None


def _occurs(factor: Factor, frames: Partitions[pd.DataFrame], level: Any) -> bool:
    def has_level(frame: pd.DataFrame) -> bool:
        columns, _ = _before_dropping(factor.expression, frame)
        if not len(columns[ROW]):
            return False
        values, options = computed(factor.expression, columns, factor.learned)
        listed = () if options is None or options.levels is None else options.levels
        return level in [*listed, *getattr(values, "categories", pd.unique(values)).tolist()]

    return bool(frames.reduce(has_level))


def _no_rows(census: _Census, spec: Specification) -> str:
    if not census.given:
        return "The data have no rows."
    if not (missing := census.missing):
        return "No rows are left: every weight is zero."
    read = census.given - census.outside
    worst = sorted(missing, key=lambda name: -missing[name])[:3]
    gaps = listing((f"`{name}` is missing in {missing[name]:,}" for name in worst), "")
    remedy = "Fill or leave out those columns."
    if case := spec.units.together:
        remedy = (
            f"A missing value drops its whole case of `{case}`. If an alternative has no "
            "attributes, as an opt-out has none, give it zeros: its constant takes their place."
        )
    return (
        f"No rows are left once missing values are dropped: of {counted(read, 'row')}, "
        f"{gaps}. {remedy}"
    )
