"""The rows that ``subset=`` chooses. A model reads them as if the others were not there."""

from __future__ import annotations

import ast
import re
from collections import ChainMap
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.data.columns import (
    gapped_columns,
)
from econ_binary.data.frames import check_column, read_frames
from econ_binary.errors import DataError, EconBinaryError, FormulaError
from econ_binary.formula.expression import ROW, Expression, WholeFrame
from econ_binary.formula.names import callers_names, quote_names
from econ_binary.formula.resolver import BUILT_IN, columns_read, read_expression
from econ_binary.notes import Note, NoteKind, noted
from econ_binary.numerics.partitions import Partitions
from econ_binary.sample.dependence import depends_error, depends_on_other_rows
from econ_binary.sample.reading import Rows, Specification, read_rows

_UNFILTERED = "The model was fitted on the subset `{subset}`, but data= is not filtered"
_IN_TABLE = "The model was fitted on the subset {subset}, and the averages may cover other rows."
UNFILTERED = NoteKind("data not filtered", _UNFILTERED + ".", in_table=_IN_TABLE)
UNCHECKED = NoteKind(
    "data not checked",
    _UNFILTERED + ", and this loaded result cannot check it.",
    "Pass only the subset's rows.",
    _IN_TABLE,
    warns=True,
)
ROWS_OUTSIDE = NoteKind(
    "rows outside the subset",
    _UNFILTERED + ": it has {rows:#row} outside the subset, and all are used.",
    "For the subset alone, {remedy}.",
    "The averages include {rows:#row} outside the subset {subset}.",
    warns=True,
)


def read_subset(text: object, frames: Partitions[pd.DataFrame], names: list[Any]) -> Expression:
    """Read the expression, and refuse it unless it chooses some rows."""
    if not isinstance(text, str) or not text.strip():
        raise FormulaError(
            "subset= takes an expression in a string, such as 'age >= 18', or the name of a "
            "True/False column."
        )
    caller = callers_names()
    text = " ".join(text.strip().splitlines())
    # Inside I(), as in a formula, the text is Python and not a list of terms.
    source, _ = quote_names(f"I({text})", names, ChainMap(caller, BUILT_IN))
    try:
        subset = read_expression(text if text in names else source[2:-1], names, caller)
    except FormulaError as error:
        if isinstance(error.__cause__, SyntaxError):
            raise FormulaError(
                f"subset={text!r} is not valid Python. Write == for equality, & for and, | for "
                "or, and each comparison in parentheses: '(age >= 18) & (female == 1)'."
            ) from error
        raise
    subset = replace(subset, code=text)
    for name in subset.columns:
        check_column(name, names, "subset=")
    if subset.learners:
        raise FormulaError(
            f"subset={text!r} uses a transform that is learned from the data. Compute that "
            "column first."
        )
    _check_choice(subset, frames.reading(subset.columns))
    return subset


def _check_choice(subset: Expression, frames: Partitions[pd.DataFrame]) -> None:
    def depends(frame: pd.DataFrame) -> bool:
        return depends_on_other_rows(
            subset, gapped_columns(frame, subset.columns, subset.blanks), if_it_fails=False
        )

    if not frames.in_memory and not subset.plain and frames.reduce(depends):
        raise depends_error(subset.code, "subset= over partitions")
    if not frames.reduce(lambda frame: int(_chosen(subset, frame).sum())):
        raise DataError(f"No row has {subset.code}, so subset= leaves nothing to fit.")


def _chosen(subset: Expression, frame: pd.DataFrame) -> Array:
    """Mark the rows where the expression is true. A row that it cannot judge is outside."""
    if not len(frame):
        return np.zeros(0, dtype=bool)
    columns = gapped_columns(frame, subset.columns, subset.blanks)
    on_all = replace(subset, whole=WholeFrame(columns, frame.index))
    columns = columns | {ROW: np.arange(len(frame))}
    if subset.source is None:
        flags = _flags(subset, on_all.run(columns), len(frame))
        return np.asarray(flags.to_numpy(bool, na_value=False))

    def scored(node: ast.expr) -> Any:
        """Follow three-valued logic, in which "unknown or true" is true."""
        match node:
            case ast.BinOp(left, ast.BitAnd(), right):
                return scored(left) & scored(right)
            case ast.BinOp(left, ast.BitOr(), right):
                return scored(left) | scored(right)
            case ast.UnaryOp(ast.Invert(), operand):
                return ~scored(operand)
        flags = _flags(subset, on_all.run(columns, source=ast.unparse(node)), len(frame))
        for name in columns_read(node) - set(subset.gaps):
            flags[np.asarray(pd.isna(columns[name]))] = pd.NA
        return flags

    verdicts = scored(ast.parse(subset.source, mode="eval").body)
    return np.asarray(verdicts.to_numpy(bool, na_value=False))


def _flags(subset: Expression, values: Any, rows: int) -> Any:
    """Return True, False or NA for each row."""
    if np.shape(values) == (rows,):
        given = pd.Series(np.asarray(values))
        if given.dropna().isin([0, 1, False, True]).all():
            return pd.arrays.BooleanArray(
                (given == 1).to_numpy(copy=True), given.isna().to_numpy(copy=True)
            )
    raise DataError(
        f"subset={subset.code!r} must be True or False in each row. Write a comparison, such as "
        "'age >= 18'."
    )


def _filtered(subset: Expression, frame: pd.DataFrame) -> pd.DataFrame:
    return frame[_chosen(subset, frame)]


def chosen_frames(
    spec: Specification, frames: Partitions[pd.DataFrame]
) -> Partitions[pd.DataFrame]:
    """Return the frames without the rows outside the subset."""
    return (
        frames
        if spec.subset_expression is None
        else frames.map(partial(_filtered, spec.subset_expression))
    )


def read_chosen_rows(spec: Specification, frame: pd.DataFrame) -> Rows:
    """Read the rows in the subset. They keep their places in the whole frame, for a design."""
    if spec.subset_expression is None:
        return read_rows(frame, spec, spec.needs())
    places = np.flatnonzero(_chosen(spec.subset_expression, frame))
    rows = read_rows(frame[spec.needs()].iloc[places], spec, spec.needs())
    return replace(rows, frame=frame, kept=places[rows.positions], outside=len(frame) - len(places))


def warn_of_rows_outside(spec: Specification, data: Any) -> list[Note]:
    """Warn if ``data`` has rows that the fit's subset leaves out, and return notes that say so."""
    if (subset := spec.subset) is None or data is None:
        return []
    if spec.subset_expression is None:  # a file does not hold every subset as code
        return [noted(UNCHECKED(subset=subset))]
    if (outside := _count_outside(spec.subset_expression, data, spec.predictors)) is None:
        return [UNFILTERED(subset=subset)]
    note = ROWS_OUTSIDE(subset=subset, rows=outside, remedy=how_to_filter(subset))
    return [noted(note)] if outside else []


def _count_outside(subset: Expression, data: Any, like: list[str]) -> int | None:
    """Return None if these rows cannot tell, as with ``x > x.mean()`` or a column they lack."""
    frames, names = read_frames(data, like=like)
    if any(names.count(name) != 1 for name in subset.columns):
        return None

    def count(frame: pd.DataFrame) -> tuple[int, int]:
        columns = gapped_columns(frame, subset.columns, subset.blanks)
        unsure = not subset.plain and depends_on_other_rows(subset, columns, if_it_fails=True)
        return int(np.sum(~_chosen(subset, frame))), int(unsure)

    try:
        outside, unsure = frames.reading(subset.columns).reduce(count)
    except EconBinaryError:
        return None
    return None if unsure else outside


def how_to_filter(subset: str) -> str:
    """Offer pandas' ``query`` only for plain comparisons, which it reads as subset= does."""
    without_values = re.sub(r"""'[^']*'|"[^"]*"|-?\b\d[\d.]*""", "0", subset)
    if re.fullmatch(r"[\s()&|]*(?:\w+\s*[<>=!]=?\s*0[\s()&|]*)+", without_values):
        return f"pass data=data.query({subset!r})"
    return f"pass only the rows where {subset}"
