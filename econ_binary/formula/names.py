"""The names in a formula: data columns of any spelling, and the user's own objects."""

from __future__ import annotations

import ast
import copy
import keyword
import re
import types
from collections import ChainMap
from collections.abc import Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.errors import user_frame, warn

# --------------------------------------------------------------------------------------------------
# Column names that are no Python identifiers, such as ``hours-per-week`` or ``Age (years)``.


STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_OPERATOR_BEFORE = re.compile(r"(^|[-+*/:~(,\[=<>&|%^])\s*$")
_OPERATOR_AFTER = re.compile(r"\s*($|[-+*/:~),\]=<>!&|%^.])")


def quote_names(text: str, names: list[Any], known: Container[str]) -> tuple[str, dict[str, str]]:
    """Put Q() around each column name that the formula would otherwise misread.

    ``known`` holds the functions and constants at hand. Returns the new text, and the name
    behind each Q() that was added.
    """
    odd = [name for name in names if isinstance(name, str) and _is_odd(name) and name in text]
    if not odd:
        return text, {}
    quoted: dict[str, str] = {}
    calls: list[bool] = []  # for each open bracket, whether it holds Python and not terms

    def rewrite(match: re.Match[str]) -> str:
        name, before = match["name"], text[: match.start()]
        if match[0] in ("(", "["):
            calls.append(bool(re.search(r"[\w)\]]\s*$", before)))
        elif match[0] in (")", "]") and calls:
            calls.pop()
        if not name or not _OPERATOR_BEFORE.search(before):
            return match[0]
        in_python = any(calls)
        if _reads_by_itself(name, names, known, in_python):
            if in_python or "-" not in name or "(" in name:
                return name
            warn(
                f"`{name}` is read as the column of that name. If you meant a subtraction, "
                f"write it with spaces, as {name.replace('-', ' - ')}. Q({name!r}) silences this."
            )
        quoted[f"Q({name!r})"] = name
        return f"Q({name!r})"

    longest_first = "|".join(map(re.escape, sorted(odd, key=len, reverse=True)))
    pattern = rf"(?<![\w.])(?P<name>{longest_first})(?={_OPERATOR_AFTER.pattern})|{STRING}|[][()]"
    return re.sub(pattern, rewrite, text), quoted


def as_term(name: str) -> str:
    """Spell a column's name so that a formula reads it as that column."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"


def _is_odd(name: str) -> bool:
    dotted = all(part.isidentifier() for part in name.split("."))
    number = re.fullmatch(r"[-+]?[\d.]+", name)
    return not dotted and not number and name == name.strip() and bool(re.search(r"\w", name))


def _reads_by_itself(name: str, names: list[Any], known: Container[str], in_python: bool) -> bool:
    """Tell whether the text also means something as it stands, as ``a:b`` or ``log(x)`` may."""
    try:
        tree = ast.parse(name if in_python else name.replace(":", "*"), mode="eval")
    except SyntaxError:
        return False
    if not in_python and not _is_terms(tree.body):
        return False
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    used = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return (
        any(node.id in names for node in used)
        and all(
            node.id in known if node in called else node.id in names or node.id in known
            for node in used
        )
        and (in_python or bool(called) or all(node.id in names for node in used))
    )


def _is_terms(node: ast.expr) -> bool:
    if not isinstance(node, ast.BinOp):
        return isinstance(node, ast.Name | ast.Call)
    if isinstance(node.right, ast.Constant):  # as in x - 1
        sets_intercept = isinstance(node.op, ast.Add | ast.Sub) and node.right.value in (0, 1)
        return sets_intercept and _is_terms(node.left)
    joins = isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Div)
    return joins and _is_terms(node.left) and _is_terms(node.right)


# --------------------------------------------------------------------------------------------------
# The user's own functions and constants, as they stand when a model is built.


Caller = ChainMap[str, Any]  # the locals, then the globals, of the code that builds the model

_CONTAINERS = (list, dict, set, np.ndarray, pd.Series, pd.DataFrame)
_STATELESS_PACKAGES = {"builtins", "econ_binary", "math", "numpy", "pandas", "patsy", "scipy"}


_CARRIED: ContextVar[dict[str, Any] | None] = ContextVar("carried", default=None)


def callers_names() -> Caller:
    frame, _ = user_frame()
    visible = frame.f_locals
    if carried := _CARRIED.get():
        visible = {k: v for k, v in carried.items() if k not in frame.f_globals} | dict(visible)
    return ChainMap(visible, frame.f_globals)


@contextmanager
def carrying(names: dict[str, Any]) -> Iterator[None]:
    """Make the user's names visible to a model that is built on a worker."""
    token = _CARRIED.set(names)
    try:
        yield
    finally:
        _CARRIED.reset(token)


def frozen(value: Any, home: dict[str, Any], done: dict[int, Any] | None = None) -> Any:
    """Return a copy that later changes to the user's variables do not reach.

    A function of the module ``home`` is copied with the globals and the closure that it reads.
    """
    done = {} if done is None else done
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, _CONTAINERS):
        try:
            return copy.deepcopy(value)
        except TypeError:  # it holds a module or a lock, say
            return value
    if not isinstance(value, types.FunctionType) or value.__globals__ is not home:
        return value
    namespace: dict[str, Any] = {
        name: home[name] for name in ("__builtins__", "__name__") if name in home
    }
    cells = tuple(types.CellType() for _ in value.__closure__ or ())
    twin = done[id(value)] = types.FunctionType(
        value.__code__, namespace, value.__name__, None, cells
    )
    twin.__defaults__ = tuple(frozen(x, home, done) for x in value.__defaults__ or ())
    twin.__kwdefaults__ = value.__kwdefaults__
    twin.__dict__.update(value.__dict__)
    namespace |= {
        name: frozen(home[name], home, done) for name in _names(value.__code__) if name in home
    }
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        if original != types.CellType():  # a cell is empty until its variable is assigned
            cell.cell_contents = frozen(original.cell_contents, home, done)
    return twin


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def may_change(value: Any) -> bool:
    """Tell whether a captured value may read state that ``frozen`` cannot copy."""
    if isinstance(value, np.vectorize | types.ModuleType):
        return True
    module = getattr(value, "__module__", None) or type(value).__module__
    return str(module).partition(".")[0] not in _STATELESS_PACKAGES
