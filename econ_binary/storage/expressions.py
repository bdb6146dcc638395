"""Formula expressions in a file: what stands for itself, and what the user must pass back."""

from __future__ import annotations

import re
import types
import unicodedata
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.errors import DataError, EconBinaryError, FormulaError
from econ_binary.formula.expression import Expression, WholeFrame
from econ_binary.formula.interpreter import Interpreter, UnlistedError, belongs_to, is_data
from econ_binary.formula.operations import NUMPY, among
from econ_binary.formula.resolver import BUILT_IN, CHECKED_OPERATORS, read_expression
from econ_binary.storage.values import Json, expect, read_label, write_constant

LONGEST_CODE = 100_000
MOST_MENTIONED = 2_000_000  # items of constants, since each mention copies them


def listed_name(value: Any) -> str | None:
    """Return the name of a module or a function that every installation has, or None."""
    known = {"np": np, "pd": pd} | {f"np.{name}": getattr(np, name) for name in sorted(NUMPY)}
    return next((name for name, own in known.items() if own is value), None)


def listed_value(name: str) -> Any:
    module, _, attribute = name.partition(".")
    if module == "np" and attribute in NUMPY:
        return getattr(np, attribute)
    return {"np": np, "pd": pd}[name]


def interpreted(expression: Expression) -> Expression:
    """Return it as a loaded result runs it, or raise `UnlistedError`."""
    if expression.source is None:
        return expression
    own = [v for v in expression.borrowed.values() if not (listed_name(v) or is_data(v))]
    helpers = [BUILT_IN["C"], BUILT_IN["I"]]
    vouched = [*own, *_members(own, expression.scope.values())]
    interpreter = Interpreter(expression.scope, helpers, CHECKED_OPERATORS, vouched)
    interpreter.plan(expression.source)
    return replace(expression, interpreter=interpreter)


def _members(own: list[Any], used: Iterable[Any]) -> list[Any]:
    """Return what an expression takes from the user's modules, as `floor` in math.floor(x)."""
    public = [
        member
        for module in own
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
