"""What a file holds of a formula, and which of the data's values it leaves out."""

from __future__ import annotations

import re
import types
import unicodedata
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.data.columns import ColumnType
from econ_binary.errors import DataError, EconBinaryError, FormulaError
from econ_binary.fixed_effects.prediction import AbsorbedPredictor
from econ_binary.formula.expression import Expression, WholeFrame
from econ_binary.formula.interpreter import (
    NUMPY,
    Interpreter,
    UnlistedError,
    among,
    belongs_to,
    is_data,
)
from econ_binary.formula.resolver import BUILT_IN, CHECKED_OPERATORS, read_expression
from econ_binary.inference.fit import Fit
from econ_binary.sample.sample import Coder, Sample
from econ_binary.storage.values import Json, expect, read_label, write_constant

# --------------------------------------------------------------------------------------------------
# Formula expressions in a file: what stands for itself, and what the user must pass back.


LONGEST_CODE = 100_000
MOST_MENTIONED = 2_000_000  # items of constants, since each mention copies them


def listed_name(value: Any) -> str | None:
    """Return the name of a module or a function that every installation has, or None."""
    known = {"np": np, "pd": pd} | {f"np.{name}": getattr(np, name) for name in sorted(NUMPY)}
    return next((name for name, listed in known.items() if listed is value), None)


def listed_value(name: str) -> Any:
    module, _, attribute = name.partition(".")
    if module == "np" and attribute in NUMPY:
        return getattr(np, attribute)
    return {"np": np, "pd": pd}[name]


def interpreted(expression: Expression) -> Expression:
    """Return it as a loaded result runs it, or raise `UnlistedError`."""
    if expression.source is None:
        return expression
    users = [v for v in expression.borrowed.values() if not (listed_name(v) or is_data(v))]
    helpers = [BUILT_IN["C"], BUILT_IN["I"]]
    vouched = [*users, *_members(users, expression.scope.values())]
    interpreter = Interpreter(expression.scope, helpers, CHECKED_OPERATORS, vouched)
    interpreter.plan(expression.source)
    return replace(expression, interpreter=interpreter)


def _members(values: list[Any], used: Iterable[Any]) -> list[Any]:
    """Return what an expression takes from the user's modules, as `floor` in math.floor(x)."""
    public = [
        member
        for module in values
        if isinstance(module, types.ModuleType)
        for name, member in vars(module).items()
        if not name.startswith("_") and belongs_to(module, member)
    ]
    return [value for value in used if among(value, public)]


def rebuilt(code: str, columns: Sequence[str], borrowed: dict[str, Any]) -> Expression:
    """Read an expression from a file, as a model reads one from the user's formula."""
    mentions = Counter(re.findall(r"\w+", unicodedata.normalize("NFKC", code)))
    mentioned = sum(mentions[name] * _items(v) for name, v in borrowed.items() if is_data(v))
    if len(code) > LONGEST_CODE or mentioned > MOST_MENTIONED:
        raise ValueError("a term of the formula is too long")
    try:
        return interpreted(read_expression(code, list(columns), ChainMap(borrowed, {})))
    except UnlistedError as error:
        raise DataError(
            f"The file's formula has `{error}` in `{code[:200]}`, which loading does not evaluate. "
            "save() never writes that, so the file has been changed."
        ) from error


def write_expression(expression: Expression, needs_rows: bool) -> dict[str, Json]:
    """Return the columns that it reads, and the names that it borrows, by what they stand for."""
    written: dict[str, Json] = {"columns": list(expression.columns), "needs_rows": needs_rows}
    written |= {"listed": {}, "constants": {}, "functions": []}
    if needs_rows:
        return written
    try:
        interpreted(expression)
    except UnlistedError as error:
        raise unsaveable(expression, f"has `{error}`, which eb.load would not evaluate") from None
    for name, value in expression.borrowed.items():
        if known := listed_name(value):
            written["listed"][name] = known
        elif is_data(value):
            written["constants"][name] = write_constant(value)
        else:
            written["functions"].append(name)
    return written


def read_saved_expression(code: str, written: Json, functions: Mapping[str, Any]) -> Expression:
    columns = [expect(name, str) for name in written["columns"]]
    if written["needs_rows"]:
        no_rows = WholeFrame({}, pd.Index([]))
        return Expression(code, tuple(columns), "None", plain=False, whole=no_rows)
    constants = {name: read_label(value) for name, value in written["constants"].items()}
    if not all(map(is_data, constants.values())):
        raise ValueError("a constant of the formula is not plain data")
    borrowed = {name: listed_value(known) for name, known in written["listed"].items()}
    borrowed |= constants | {name: functions[name] for name in written["functions"]}
    return rebuilt(code, columns, borrowed)


def unsaveable(expression: Expression, cause: str) -> FormulaError:
    return FormulaError(
        f"This result cannot be saved: `{expression.code}` {cause}. Move that into a function of "
        "your own, or make the column first."
    )


def stands_alone(subset: Expression) -> bool:
    """Tell whether a subset loads by itself, and borrows no list, which might be of ids."""
    if not all(listed_name(x) or isinstance(x, int | float) for x in subset.borrowed.values()):
        return False
    try:
        return rebuilt(subset.code, subset.columns, subset.borrowed).source == subset.source
    except EconBinaryError:
        return False


def _items(value: Any) -> int:
    if isinstance(value, list | tuple | set | frozenset | dict):
        return 1 + sum(map(_items, value.items() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, range) else int(getattr(value, "size", 1))


# --------------------------------------------------------------------------------------------------
# What a file leaves out unless it is asked for: whatever belongs to single persons or groups.


FEW_VALUES = 20  # text with no more is a set of categories, and not of ids


@dataclass(frozen=True)
class Private:
    """The data columns whose values stay out of a file."""

    groups: tuple[str, ...] = ()  # with fixed effects or Mundlak's means
    texts: tuple[str, ...] = ()  # with many values, which only expressions read
    listed: tuple[str, ...] = ()  # read beside a long list of the user's, as in id.isin(chosen)

    @staticmethod
    def of(sample: Sample) -> Private:
        spec, schema = sample.spec, sample.coder.schema
        texts = [
            name
            for name in spec.regressors()
            if name not in spec.bare | spec.wrapped
            and len(schema[name].declared or schema[name].levels) > FEW_VALUES
        ]
        listed = [name for e in spec.expressions if holds_a_list(e) for name in e.columns]
        groups = [*spec.absorbed_columns, *filter(None, [spec.means_by])]
        return Private(tuple(groups), tuple(texts), tuple(listed))

    def coder(self, coder: Coder) -> Coder:
        """Return the coder as a file holds it."""
        # The levels of a case column would be the rows' own ids.
        schema = {name: coder.schema[name] for name in coder.spec.typed_columns}
        schema |= dict.fromkeys(self.texts, ColumnType("raw"))
        withheld = tuple(dict.fromkeys([*coder.withheld, *self.groups, *self.listed]))
        coder = replace(coder, schema=schema, withheld=withheld)
        if not self.groups:
            return coder
        absorbed = tuple(levels.without_values() for levels in coder.absorbed)
        return replace(
            coder, absorbed=absorbed, means=coder.means and replace(coder.means, known=None)
        )

    def fit(self, fit: Fit) -> Fit:
        if not self.groups or not isinstance(fit.predictor, AbsorbedPredictor):
            return fit
        return replace(fit, predictor=fit.predictor.without_levels(len(fit.coder.absorbed)))

    def hides(self, expression: Expression) -> bool:
        return bool(self.listed) and holds_a_list(expression)


def holds_a_list(expression: Expression) -> bool:
    """Tell whether it borrows many labels from the user's code, which may be ids."""

    def labels(value: Any) -> int:
        keys = value.index if isinstance(value, pd.Series) else value
        if not (is_data(value) and pd.api.types.is_list_like(value)) or isinstance(value, range):
            return 0
        return sum(isinstance(key, str | Integral) for key in keys)

    return any(labels(value) > FEW_VALUES for value in expression.borrowed.values())
