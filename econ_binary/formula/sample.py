"""The estimation sample: designs learned from the data, and the rows coded through them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, FormulaError, counted, listing, warn
from econ_binary.formula.columns import MOST_COLUMNS, Columns, ColumnType, check_text
from econ_binary.formula.design import Design, build_design
from econ_binary.formula.factors import learn_factor
from econ_binary.formula.frames import check_column, read_frames
from econ_binary.formula.outcome import Outcome, count_values, learn_outcome
from econ_binary.formula.parse import bare_quotients
from econ_binary.formula.reading import Rows, Specification, read_rows, whole_cases
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.partitions import Partitions, add


@dataclass(frozen=True)
class Part:
    """One partition: its data columns, and the same rows as numbers."""

    rows: Rows
    block: Block

    def where(self, keep: Array) -> Part:
        return Part(self.rows.where(keep), self.block.take(np.flatnonzero(keep)))


def varies_in_case(part: Part, spec: Specification, values: Any) -> bool:
    cases, _ = pd.factorize(part.rows.columns[str(spec.case)])
    values = np.asarray(values)
    first = np.unique(cases, return_index=True)[1]
    return bool((values != values[first[cases]]).any())


def require_constant_in_case(part: Part, spec: Specification, values: Any, subject: str) -> None:
    if varies_in_case(part, spec, values):
        raise DataError(
            f"{subject} varies within `{spec.case}`, and must be the same in all rows of a case."
        )


@dataclass(frozen=True)
class Coder:
    """All that coding rows needs from the estimation sample. It holds no data."""

    spec: Specification
    schema: dict[str, ColumnType]
    designs: tuple[Design, ...]
    outcomes: tuple[Outcome, ...]
    weight_scale: float

    def code(self, rows: Rows, outcome: bool = True, predicting: bool = False) -> Part:
        spec, columns, count = self.spec, rows.columns, len(rows)
        matrices = tuple(
            design.blank(count)
            if predicting and not spec.predicts_from(i)
            else design.matrix(design.values(columns), count)
            for i, design in enumerate(self.designs)
        )
        y = self.outcomes[0].codes(columns) if outcome else np.zeros(count, dtype=np.int8)
        for further in self.outcomes[1:] if outcome else ():
            y = y * len(further.labels) + further.codes(columns)
        weights = _numbers(columns, spec.weights)
        block = Block(
            matrices,
            y,
            None if weights is None else weights * self.weight_scale,
            _numbers(columns, spec.offset),
        )
        return Part(rows, block)

    def snapshot(self, part: Part) -> Part:
        """Detach the columns from the user's frame, sharing memory with the design where it can."""
        design = self.designs[0]
        matrix = part.block.designs[0]
        shared = {}
        dense = {int(column): j for j, column in enumerate(matrix.dense_columns)}
        for piece in design.pieces:
            if len(piece.codes) == 1 and piece.contrasts[0] is None:
                expression = design.factors[piece.codes[0]].expression
                if (
                    expression.source is None
                    and part.rows.columns[expression.columns[0]].dtype == float
                ):
                    shared[expression.columns[0]] = matrix.dense[:, dense[piece.start]]
        columns = {
            name: shared[name] if name in shared else values.copy()
            for name, values in part.rows.columns.items()
        }
        return Part(replace(part.rows, columns=columns), part.block)

    def read_new(self, frame: pd.DataFrame, names: list[str], outcome: bool, lenient: bool) -> Part:
        """Code new rows. ``lenient`` leaves out those that cannot be coded, and does not raise."""
        rows = conformed(read_rows(frame, self.spec, names), self.spec, self.schema, lenient)
        if lenient:
            factors = [
                f
                for i, d in enumerate(self.designs)
                if self.spec.predicts_from(i)
                for f in d.factors.values()
            ]
            for factor in factors:
                if (faulty := factor.faulty(factor.values(rows.columns))) is not None:
                    rows = rows.where(whole_cases(rows, self.spec, ~faulty))
        return self.code(rows, outcome, predicting=True)


def _numbers(columns: Columns, name: str | None) -> Array | None:
    return np.array(columns[name], dtype=float) if name is not None and name in columns else None


def conformed(
    rows: Rows, spec: Specification, schema: dict[str, ColumnType], lenient: bool = False
) -> Rows:
    """Give each regressor the type and levels that it has in the whole estimation sample."""
    columns, known = dict(rows.columns), np.ones(len(rows), dtype=bool)
    for name in [*spec.regressors(), *filter(None, [spec.alternative])]:
        if name not in columns:
            continue
        columns[name], unseen = schema[name].conform(columns[name], name)
        if unseen and not lenient:
            raise DataError(
                f"`{name}` has {listing(map(repr, unseen), '')}, which the model has not seen. "
                f"Its levels are {listing(map(repr, schema[name].levels), '')}."
            )
        if unseen:
            known &= columns[name].codes >= 0
    rows = replace(rows, columns=columns)
    return rows.where(whole_cases(rows, spec, known)) if lenient else rows


@dataclass(frozen=True)
class Sample:
    coder: Coder
    parts: Partitions[Part]
    names: list[Any]  # every column of the user's data
    rows_used: int
    nobs: int  # rows, or the sum of frequency weights; the weights always sum to this
    dropped: dict[str, int]  # rows by reason

    @property
    def spec(self) -> Specification:
        return self.coder.spec

    @property
    def designs(self) -> tuple[Design, ...]:
        return self.coder.designs

    @property
    def outcome(self) -> Outcome:
        return self.coder.outcomes[0]

    @cached_property
    def blocks(self) -> Partitions[Block]:
        return self.parts.map(lambda part: part.block)

    @cached_property
    def labels(self) -> list[Any]:
        """The classes. With two outcomes they are the pairs of values."""
        outcomes = self.coder.outcomes
        if len(outcomes) == 1:
            return outcomes[0].labels
        spelled = [[f"{outcome.name}={label}" for label in outcome.labels] for outcome in outcomes]
        return [", ".join(pair) for pair in itertools.product(*spelled)]

    @cached_property
    def class_weights(self) -> Array:
        count = len(self.labels)
        return self.blocks.reduce(
            lambda block: np.bincount(block.y, block.weights, count).astype(float)
        )

    @cached_property
    def _recomputed(self) -> list[str]:
        factors = [factor for design in self.designs for factor in design.factors.values()]
        if all(factor.expression.source is None for factor in factors):
            return []
        flags = self.parts.reduce(
            lambda part: [f.depends_on_other_rows(part.rows.columns) for f in factors]
        )
        return [factor.code for factor, flag in zip(factors, flags, strict=True) if flag]

    def require_rowwise(self, purpose: str) -> None:
        if self._recomputed:
            raise FormulaError(
                f"`{self._recomputed[0]}` depends on other rows, so it would be recomputed and "
                f"spoil {purpose}. Use center() or standardize(), which remember the estimation "
                "sample, or compute the column in the data first."
            )

    def new_parts(
        self, data: Any, outcome: bool = False, lenient: bool = False
    ) -> Partitions[Part]:
        """Code new data; None stands for the estimation sample."""
        if data is None:
            return self.parts
        self.require_rowwise("a prediction on new data")
        frames, names = read_frames(data)
        coder = self.coder
        needed = self.spec.needs(True, outcome, weights=outcome)
        for name in needed:
            check_column(name, names, "the model needs it")
        return frames.map(lambda frame: coder.read_new(frame, needed, outcome, lenient))

    def without(self, drop: Callable[[Block], Array], reason: str) -> Sample:
        parts = self.parts.map(lambda part: part.where(~drop(part.block)))
        used, weight = parts.reduce(lambda part: (len(part.block), part.block.row_weights.sum()))
        if self.spec.weighting == "survey" and used:
            parts = parts.map(
                lambda p: Part(
                    p.rows, replace(p.block, weights=p.block.row_weights * used / weight)
                )
            )
        nobs = round(weight) if self.spec.weighting == "freq" else used
        dropped = add(self.dropped, {reason: self.rows_used - used})
        return replace(self, parts=parts, rows_used=used, nobs=nobs, dropped=dropped)

    def same_rows(self, other: Sample) -> bool:
        """Compare the rows used, their outcomes and their weights."""

        def fingerprint(part: Part) -> list[int]:
            index = part.rows.frame.index[part.rows.positions]
            rows = pd.DataFrame(
                {"y": part.block.y, "weight": part.block.row_weights.round(9)}, index=index
            )
            return [int(pd.util.hash_pandas_object(rows).to_numpy().sum()), len(rows)]

        own, rows = self.parts.reduce(fingerprint)
        theirs, their_rows = other.parts.reduce(fingerprint)
        return rows == their_rows and (own - theirs) % 2**64 == 0


def build_sample(
    spec: Specification,
    frames: Partitions[pd.DataFrame],
    names: list[Any],
    outcomes: tuple[Outcome, ...] = (),
) -> Sample:
    """Learn the designs and code the rows. ``outcomes`` fixes the classes of a training split."""
    needed = spec.needs()
    partitions = frames.map(lambda frame: read_rows(frame, spec, needed))
    expressions = [formula.outcome for formula in spec.formulas if formula.outcome]

    def survey(rows: Rows) -> tuple[Any, Any]:
        weights = _numbers(rows.columns, spec.weights) if len(rows) else None
        values = [count_values(expression, rows.columns) for expression in expressions]
        weight = len(rows) if weights is None else weights.sum()
        return rows.types(), (
            len(rows.frame),
            len(rows),
            weight,
            rows.weightless,
            rows.missing,
            values,
        )

    def merge(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
        both = (
            {name: a[0][name].merged(b[0][name], name) for name in a[0]} if a[0] and b[0] else None
        )
        return both or a[0] or b[0], add(a[1], b[1])

    schema, (given, used, weight, weightless, missing, values) = partitions.reduce(survey, merge)
    if not used:
        raise DataError(_no_rows(given, missing))
    if not outcomes:
        outcomes = tuple(
            learn_outcome(expression, counts, schema[expression.columns[0]], coding)
            for expression, counts, coding in zip(expressions, values, spec.codings, strict=True)
        )
    wrapped = spec.wrapped
    for name in spec.regressors():
        if schema[name].kind == "factor":
            check_text(name, schema[name], name in wrapped or not _stands_alone(spec, name))
    _refuse_ids(spec, schema)
    partitions = partitions.map(lambda rows: conformed(rows, spec, schema))
    counts = spec.weights if spec.weighting == "freq" else None
    learning = partitions.map(lambda rows: (rows.columns, _numbers(rows.columns, counts)))
    distinct = {factor.code: factor for formula in spec.formulas for factor in formula.expressions}
    factors = {
        code: learn_factor(expression, learning, schema) for code, expression in distinct.items()
    }
    for top, bottom in bare_quotients(spec.formulas[0]):
        if all(code in factors and factors[code].levels is None for code in (top, bottom)):
            warn(
                f"In a formula `{top}/{bottom}` means {top} + {top}:{bottom}. "
                f"For the ratio write I({top} / {bottom})."
            )
    designs = tuple(build_design(formula, factors, used) for formula in spec.formulas)
    nobs = round(weight) if counts else used
    coder = Coder(spec, schema, designs, outcomes, nobs / weight)
    parts = partitions.map(coder.code)
    dropped = {"missing": given - used - weightless, "zero weight": weightless}
    sample = Sample(
        coder,
        parts.map(coder.snapshot) if parts.in_memory else parts,
        names,
        used,
        nobs,
        dropped,
    )
    if counts or not parts.in_memory:
        sample.require_rowwise(
            "a fit with frequency weights" if counts else "a fit over partitions"
        )
    return sample


def _stands_alone(spec: Specification, name: str) -> bool:
    return any(
        f.source is None and f.columns == (name,)
        for formula in spec.formulas
        for f in formula.expressions
    )


def _refuse_ids(spec: Specification, schema: dict[str, ColumnType]) -> None:
    for name in spec.regressors():
        if len(schema[name].levels) > MOST_COLUMNS:
            raise DataError(
                f"`{name}` has more than {MOST_COLUMNS:,} levels, and a design may have at most "
                f"{MOST_COLUMNS:,} columns. If it is an ID, take it out of the formula (cluster= "
                "may be what you want); otherwise merge its levels."
            )


def _no_rows(given: int, missing: dict[str, int]) -> str:
    if not given:
        return "The data have no rows."
    if not missing:
        return "No rows are left: every weight is zero."
    worst = sorted(missing, key=lambda name: -missing[name])[:3]
    gaps = listing((f"`{name}` is missing in {missing[name]:,}" for name in worst), "")
    return (
        f"No rows are left once missing values are dropped: of {counted(given, 'row')}, {gaps}. "
        "Fill or leave out those columns."
    )
