"""Formula expressions in a file: what may be evaluated, and what the user must pass back."""

from __future__ import annotations

import ast
import builtins
import datetime
import unicodedata
from collections import ChainMap
from collections.abc import Container, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.errors import DataError
from econ_binary.formula.expression import Expression
from econ_binary.formula.resolver import BUILT_IN, read_expression

NUMPY = frozenset(
    [
        "abs",
        "absolute",
        "arccos",
        "arccosh",
        "arcsin",
        "arcsinh",
        "arctan",
        "arctan2",
        "arctanh",
        "cbrt",
        "ceil",
        "clip",
        "column_stack",
        "cos",
        "cosh",
        "digitize",
        "divide",
        "e",
        "exp",
        "exp2",
        "expm1",
        "float64",
        "floor",
        "fmax",
        "fmin",
        "heaviside",
        "hypot",
        "inf",
        "int64",
        "isfinite",
        "isin",
        "isnan",
        "log",
        "log10",
        "log1p",
        "log2",
        "logaddexp",
        "logical_and",
        "logical_not",
        "logical_or",
        "maximum",
        "minimum",
        "mod",
        "multiply",
        "nan",
        "nan_to_num",
        "pi",
        "power",
        "reciprocal",
        "rint",
        "round",
        "select",
        "sign",
        "sin",
        "sinh",
        "sqrt",
        "square",
        "tan",
        "tanh",
        "trunc",
        "where",
    ]
)
PANDAS = frozenset(["Timestamp", "cut", "isna", "notna", "to_datetime", "to_numeric"])
METHODS = frozenset(
    [
        "abs",
        "astype",
        "between",
        "cat",
        "clip",
        "codes",
        "contains",
        "day",
        "dayofweek",
        "days",
        "dt",
        "endswith",
        "eq",
        "fillna",
        "ge",
        "gt",
        "hour",
        "isin",
        "isna",
        "isnull",
        "le",
        "len",
        "lower",
        "lt",
        "map",
        "mask",
        "month",
        "ne",
        "notna",
        "notnull",
        "quarter",
        "replace",
        "round",
        "startswith",
        "str",
        "strip",
        "upper",
        "where",
        "year",
    ]
)
PYTHON = frozenset(["abs", "bool", "float", "int", "round", "str"])
_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Attribute, ast.Call, ast.keyword, ast.BinOp),
    *(ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)
MOST_CONSTANT_ITEMS = 100_000


def listed_name(value: Any) -> str | None:
    """Return the name of a module or a function that every installation has, or None."""
    known = {"np": np, "pd": pd} | {f"np.{name}": getattr(np, name) for name in sorted(NUMPY)}
    return next((name for name, own in known.items() if own is value), None)


def listed_value(name: str) -> Any:
    module, _, attribute = name.partition(".")
    if module == "np" and attribute in NUMPY:
        return getattr(np, attribute)
    return {"np": np, "pd": pd}[name]


def is_data(value: Any) -> bool:
    """Tell whether a value of the user's can be written to the file, where a function cannot."""
    if isinstance(value, dict):
        return all(map(is_data, value.items()))
    if isinstance(value, list | tuple | set | frozenset | range | pd.Series | pd.Index):
        return len(value) <= MOST_CONSTANT_ITEMS and all(map(is_data, value))
    if isinstance(value, np.ndarray):
        return is_data(value.tolist())
    scalar = Real | np.bool_ | str | datetime.date | datetime.timedelta | None
    return isinstance(value, scalar)


def unlisted_part(code: str, columns: Sequence[str], borrowed: Mapping[str, Any]) -> str | None:
    """Return the first part of an expression that a file may not evaluate, or None."""
    if code in columns:
        return None
    names = {unicodedata.normalize("NFKC", name) for name in columns}

    def fault(node: ast.AST) -> ast.AST | None:
        if not isinstance(node, _SYNTAX) or _is_unbounded(node, names):
            return node
        if isinstance(node, ast.Name):
            known = node.id in names or node.id in borrowed or node.id in PYTHON
            return None if known or node.id in BUILT_IN.keys() - {"np", "pd"} else node
        if isinstance(node, ast.Attribute):
            if ast.unparse(node) in columns:
                return None
            if isinstance(node.value, ast.Name) and _is_outside(node.value.id, names, borrowed):
                owner = borrowed.get(node.value.id, BUILT_IN.get(node.value.id))
                return None if _may_read(owner, node.attr) else node
            if node.attr not in METHODS:
                return node
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            # A called name is never a column, so a column's name must not let a builtin through.
            if not (node.func.id in borrowed or node.func.id in PYTHON or node.func.id in BUILT_IN):
                return node.func
            if hasattr(builtins, node.func.id) and node.func.id not in PYTHON:
                return None if callable(borrowed.get(node.func.id)) else node.func
        return next(filter(None, map(fault, ast.iter_child_nodes(node))), None)

    found = fault(ast.parse(code, mode="eval"))
    return None if found is None else ast.unparse(found) or type(found).__name__


def _is_outside(name: str, columns: Container[str], borrowed: Mapping[str, Any]) -> bool:
    return name == "np" or name in borrowed or (name == "pd" and name not in columns)


def _may_read(owner: Any, attribute: str) -> bool:
    if owner is np or owner is pd:
        return attribute in (NUMPY if owner is np else PANDAS)
    # Anything else came through functions=, so the user vouches for its public attributes.
    return not is_data(owner) and not attribute.startswith("_")


def _is_unbounded(node: ast.AST, columns: Container[str]) -> bool:
    """Mark 9**9**9 and [0] * 10**9, whose cost has nothing to do with the size of the data."""
    if not isinstance(node, ast.BinOp):
        return False
    sides = [list(ast.walk(side)) for side in (node.left, node.right)]
    if isinstance(node.op, ast.Mult | ast.Mod):
        literal = ast.List | ast.Tuple
        return any(
            isinstance(x[0], literal) or isinstance(getattr(x[0], "value", 0), str) for x in sides
        )
    if not isinstance(node.op, ast.Pow | ast.LShift):
        return False
    if any(
        isinstance(x, ast.Name) and (x.id in columns or x.id == "Q") for x in sides[0] + sides[1]
    ):
        return False
    nested = any(isinstance(x, ast.Pow | ast.LShift) for x in sides[0] + sides[1])
    numbers = [x.value for x in sides[1] if isinstance(x, ast.Constant)]
    return nested or not numbers or not all(isinstance(x, Real) and abs(x) < 400 for x in numbers)


def rebuilt(code: str, columns: Sequence[str], borrowed: dict[str, Any]) -> Expression:
    """Read an expression from a file, as a model reads one from the user's formula."""
    if part := unlisted_part(code, columns, borrowed):
        raise DataError(
            f"The file's formula has `{part}`, which loading does not evaluate. save() never "
            "writes that, so the file has been changed."
        )
    return read_expression(code, list(columns), ChainMap(borrowed, {}))
