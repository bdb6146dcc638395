"""Notice the expressions whose value in a row depends on other rows, or on outside state."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.data.columns import (
    Columns,
    gapped_columns,
)
from econ_binary.errors import EconBinaryError, FormulaError
from econ_binary.formula.expression import Expression, WholeFrame
from econ_binary.formula.factors import computed, learn_transforms, row_count
from econ_binary.formula.names import may_change
from econ_binary.formula.transforms import Transform
from econ_binary.numerics.partitions import InMemory, Partitions
from econ_binary.sample.reading import Specification, read_rows

MOST_PROBED_ROWS = 2000


def depends_error(code: str, purpose: str) -> FormulaError:
    return FormulaError(
        f"`{code}` depends on other rows, or on a Series from outside the data, so it would come "
        f"out differently and spoil {purpose}. Use center() or standardize(), which remember the "
        "estimation sample, or compute the column in the data first."
    )


def with_whole_frames(spec: Specification, frames: Partitions[pd.DataFrame]) -> Specification:
    """Let each expression that depends on other rows run on all of them, as it would in pandas."""
    suspects = [e for e in spec.expressions if not e.plain and e.whole is None]
    if not suspects:
        return spec
    in_memory = frames.in_memory

    def probe(frame: pd.DataFrame) -> list[bool]:
        columns = read_rows(frame, spec, spec.needs()).columns
        return [depends_on_other_rows(expression, columns, in_memory) for expression in suspects]

    dependent = [e for e, count in zip(suspects, frames.reduce(probe), strict=True) if count]
    if not in_memory and (refused := dependent + [e for e in suspects if e.learns_options]):
        raise depends_error(refused[0].code, "a fit over partitions")
    if not dependent:
        return spec
    frame = frames.whole("An expression over all rows")
    new = {}
    for expression in dependent:
        read = gapped_columns(frame, expression.columns, expression.blanks)
        new[expression.code] = replace(expression, whole=WholeFrame(read, frame.index))
    return replace(spec, formulas=tuple(formula.with_expressions(new) for formula in spec.formulas))


def depends_on_other_rows(expression: Expression, columns: Columns, if_it_fails: bool) -> bool:
    """Tell whether some rows come out differently when they are computed without the rest.

    An expression may fail here only because an outside Series has the dropped rows too. If it is
    at fault itself, it fails again where it is used, with its own message.
    """
    read = {name: columns[name] for name in expression.columns}
    if not row_count(read):
        return False
    try:
        learned = learn_transforms(expression, InMemory((read, None)))
        whole = _values(expression, read, learned)
    except EconBinaryError:
        return if_it_fails
    for rows in _subsets([whole[:, 0], *read.values()]):
        try:
            apart = _values(expression, {name: x[rows] for name, x in read.items()}, learned)
        except EconBinaryError:
            return True
        if not _same(apart, whole[rows]):
            return True
    return False


def _values(expression: Expression, columns: Columns, learned: tuple[Transform, ...]) -> Array:
    values = np.asarray(computed(expression, columns, learned)[0])
    return values.reshape(len(values), -1)


def _same(first: Array, second: Array) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind in "biuf" and second.dtype.kind in "biuf":
        noise = 1e-12 * np.abs(second[np.isfinite(second)].astype(float)).max(initial=0)
        return bool(np.allclose(first, second, rtol=1e-9, atol=noise, equal_nan=True))
    return bool(((first == second) | (pd.isna(first) & pd.isna(second))).all())


def _subsets(keys: list[Array]) -> Iterator[Array]:
    """Yield sets of rows on which a mean, a rank, a count, an extreme or a lag would change.

    ``keys`` are the expression's value and its columns. Each is split between its distinct
    values, so that one side lacks its largest and the other its smallest.
    """
    count = len(keys[0])
    random = np.random.default_rng(0)
    rows = random.choice(count, min(count, MOST_PROBED_ROWS), replace=False)
    ranks = [_ranks(key) for key in keys]
    for rank in ranks:  # a rare value may be all that a dependence shows in
        firsts = np.unique(rank, return_index=True)[1]
        rows = np.union1d(rows, firsts[np.linspace(0, len(firsts) - 1, 200).astype(int)])
    for rank in ranks:
        low = rank[rows] <= rank.max() // 2
        yield from (side for side in (rows[low], rows[~low]) if len(side))
    yield random.choice(rows, len(rows))  # in another order, and some of them twice
    yield from rows[np.argsort(ranks[0][rows])][np.linspace(0, len(rows) - 1, 4).astype(int), None]


def _ranks(values: Array) -> Array:
    if isinstance(values, pd.Categorical):
        values = values.codes
    return np.asarray(pd.factorize(values, sort=values.dtype.kind in "biuf")[0])


def fingerprint(expression: Expression, columns: Columns, learned: tuple[Transform, ...]) -> Array:
    """Return two sums that change if the expression's values do, but not with rounding error."""
    if not row_count(columns):
        return np.zeros(2)
    values = _values(expression, columns, learned)
    if values.dtype.kind not in "biuf":
        values = pd.util.hash_array(values.ravel().astype(object)) % 1009
    numbers = np.nan_to_num(values.astype(float).ravel(), posinf=0, neginf=0)
    return np.array([numbers @ np.cos(np.arange(len(numbers))), np.abs(numbers).sum()])


def reads_outside_state(expression: Expression) -> bool:
    return not expression.plain and any(map(may_change, expression.scope.values()))
