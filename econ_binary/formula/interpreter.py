"""Run a stored formula without ``eval``: each node of its tree is looked up in `operations`."""

from __future__ import annotations

import ast
import datetime
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.formula import operations
from econ_binary.formula.operations import CONTRASTS, among

Rows = Mapping[str, Any]  # what a source's own names stand for: _column_, _learned_ and so on
Step = Callable[[Rows], Any]
_READERS = ("_column_", "_number_", "_labels_")


class UnlistedError(ValueError):
    """The source has something that is not in the table. The message is that part."""


def is_data(value: Any) -> bool:
    """Tell whether a value of the user's can be written to a file, where a function cannot."""
    if isinstance(value, dict):
        return is_data(list(value.items()))
    if isinstance(value, np.ndarray):
        return value.size <= operations.MOST_ITEMS and all(map(is_data, value.ravel()))
    if isinstance(value, list | tuple | set | frozenset | range | pd.Series | pd.Index):
        return len(value) <= operations.MOST_ITEMS and all(map(is_data, value))
    if isinstance(value, str):
        return len(value) <= operations.LONGEST_TEXT
    times = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
    if isinstance(value, np.floating):
        return value.itemsize <= 8  # JSON has no longer number
    return isinstance(value, Real | np.bool_ | times | None)


@dataclass(frozen=True)
class Interpreter:
    """It turns a source into steps, and refuses what it has no step for before anything runs."""

    scope: Mapping[str, Any]  # the functions and constants that the resolver found
    helpers: Sequence[Any]  # the formula's own functions that cost no more than their input
    elementwise: Sequence[Any]  # those of them that broadcast
    vouched: Sequence[Any]  # what the user passed to load()

    def plan(self, source: str) -> Step:
        return self._step(ast.parse(source, mode="eval").body)

    def _step(self, node: ast.expr) -> Step:
        match node:
            case ast.Constant(value) if is_data(value):
                return lambda rows: value
            case ast.Name(name) if name in self.scope:
                return self._value(self.scope[name])
            case ast.Attribute() if self._is_vouched(node):
                return lambda rows: self._of_the_users(node)
            case ast.Attribute(owner, name) if name in operations.ATTRIBUTES:
                return self._applying(lambda value: getattr(value, name), owner)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._applying(_operator(op), left, right)
            case ast.UnaryOp(op, operand):
                return self._applying(_operator(op), operand)
            case ast.Call():
                return self._call(node)
            case ast.Subscript(owner, key):
                return self._applying(operations.subscript, owner, key)
            case ast.Slice(lower, upper, step):
                return self._applying(
                    slice, *(x or ast.Constant(None) for x in (lower, upper, step))
                )
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                kind = {ast.List: list, ast.Tuple: tuple, ast.Set: set}[type(node)]
                return self._applying(lambda *values: kind(values), *items)
            case ast.Dict(keys, values) if None not in keys:
                pairs = [ast.Tuple([k, v]) for k, v in zip(keys, values, strict=True) if k]
                return self._applying(dict, ast.List(list(pairs)))
        raise UnlistedError(node.attr if isinstance(node, ast.Attribute) else type(node).__name__)

    def _applying(self, function: Callable[..., Any], *nodes: ast.expr) -> Step:
        steps = list(map(self._step, nodes))
        return lambda rows: function(*(step(rows) for step in steps))

    def _value(self, value: Any) -> Step:
        passable = [*(f for f, _ in operations.FUNCTIONS), *CONTRASTS.values(), *self.vouched]
        if not (is_data(value) or among(value, passable)):
            raise UnlistedError(getattr(value, "__name__", type(value).__name__))
        if isinstance(value, pd.Series) and not value.index.is_unique:
            value = value.reset_index(drop=True)
        return lambda rows: value

    def _call(self, node: ast.Call) -> Step:
        if any(keyword.arg is None for keyword in node.keywords):
            raise UnlistedError("**")
        run = self._callee(node.func)
        args = list(map(self._step, node.args))
        options = {str(keyword.arg): self._step(keyword.value) for keyword in node.keywords}
        return lambda rows: run(
            rows, [arg(rows) for arg in args], {name: step(rows) for name, step in options.items()}
        )

    def _callee(self, node: ast.expr) -> Callable[[Rows, list[Any], dict[str, Any]], Any]:
        match node:
            case ast.Name(name) if name in _READERS:
                return lambda rows, args, options: rows[name](*args)
            case ast.Subscript(ast.Name("_learned_"), ast.Constant(int(place))):
                return lambda rows, args, options: rows["_learned_"][place](*args, **options)
            case ast.Name(name) if name in self.scope:
                return self._function(self.scope[name])
            case ast.Attribute() if self._is_vouched(node):
                return lambda rows, args, options: self._of_the_users(node)(*args, **options)
            case ast.Attribute(owner, name) if name in operations.METHODS:
                value = self._step(owner)
                return lambda rows, *given: operations.call_method(value(rows), name, *given)
        raise UnlistedError(node.attr if isinstance(node, ast.Attribute) else type(node).__name__)

    def _function(self, function: Any) -> Callable[[Rows, list[Any], dict[str, Any]], Any]:
        if any(function is listed for listed, _ in operations.FUNCTIONS):
            return lambda rows, *given: operations.call(function, *given)
        if among(function, self.elementwise):
            return lambda rows, args, options: operations.operate(function, *args)
        if among(function, [*self.helpers, *CONTRASTS.values(), *self.vouched]):
            return lambda rows, args, options: function(*args, **options)
        raise UnlistedError(getattr(function, "__name__", type(function).__name__))

    def _is_vouched(self, node: ast.expr) -> bool:
        """Tell whether it is one of the user's objects, or a public attribute of one."""
        if isinstance(node, ast.Attribute):
            return not node.attr.startswith("_") and self._is_vouched(node.value)
        known = isinstance(node, ast.Name) and node.id in self.scope
        return known and among(self.scope[getattr(node, "id", "")], self.vouched)

    def _of_the_users(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return self.scope[node.id]
        assert isinstance(node, ast.Attribute)
        owner = self._of_the_users(node.value)
        if not belongs_to(owner, value := getattr(owner, node.attr)):
            raise UnlistedError(node.attr)
        return value


def belongs_to(owner: Any, attribute: Any) -> bool:
    """A module that the user passed must not lead on to those that it imports, such as os."""
    if not isinstance(attribute, types.ModuleType):
        return True
    return attribute.__name__.startswith(f"{getattr(owner, '__name__', '')}.")


def _operator(node: ast.AST) -> Callable[..., Any]:
    if type(node) not in operations.OPERATORS:
        raise UnlistedError(type(node).__name__)
    return functools.partial(operations.operate, operations.OPERATORS[type(node)])
