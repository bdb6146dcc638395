"""Run a stored formula without ``eval``, from a table of bounded operations."""

from __future__ import annotations

import ast
import builtins
import datetime
import functools
import math
import operator
import re
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from patsy import contrasts

from econ_binary.formula.dual import Dual

# --------------------------------------------------------------------------------------------------
# The operations that a stored formula may use, each with a bound on what it can make.
#
# Nothing in a file adds to these tables.


MOST_ITEMS = 100_000  # in a constant
MOST_CELLS = 100_000  # that broadcasting may make out of smaller arrays
MOST_CHARACTERS = 100_000_000
MOST_BACKTRACKING = 1_000_000  # steps of a regular expression in one text
MOST_SEARCHED = 10_000  # objects that are each compared with as many others
LONGEST_TEXT = 1000
MOST_BINS = 10_000  # of cut(), and digits of round()
LARGEST_INTEGER = 2**63

_UFUNCS = """abs absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil cos cosh
divide exp exp2 expm1 floor fmax fmin heaviside hypot isfinite isnan log log10 log1p log2 logaddexp
logical_and logical_not logical_or maximum minimum mod multiply power reciprocal rint sign sin sinh
sqrt square tan tanh trunc"""
# With the most arguments by position: a further one would be an array to overwrite.
_NUMPY_FUNCTIONS = {name: getattr(np, name).nin for name in _UFUNCS.split()} | {
    "clip": 3,
    "digitize": 3,
    "select": 3,
    "where": 3,
    "isin": 2,
    "round": 2,
    "column_stack": 1,
    "float64": 1,
    "int64": 1,
    "nan_to_num": 1,
}
NUMPY = frozenset([*_NUMPY_FUNCTIONS, "e", "inf", "nan", "pi"])
_PANDAS = {"Timestamp": 7, "cut": 4, "isna": 1, "notna": 1, "to_datetime": 1, "to_numeric": 2}
_PYTHON = {"abs": 1, "bool": 1, "float": 1, "int": 1, "round": 2, "str": 1}
FUNCTIONS: list[tuple[Callable[..., Any], int]] = [
    (getattr(module, name), count)
    for module, table in ((np, _NUMPY_FUNCTIONS), (pd, _PANDAS), (builtins, _PYTHON))
    for name, count in table.items()
]

ATTRIBUTES = frozenset(
    ["cat", "codes", "day", "dayofweek", "days", "dt", "hour", "month", "quarter", "str", "year"]
)
METHODS = {
    **dict.fromkeys(["abs", "isna", "isnull", "len", "lower", "notna", "notnull", "upper"], 0),
    **dict.fromkeys(["eq", "ge", "gt", "le", "lt", "ne", "astype", "fillna", "isin", "round"], 1),
    **dict.fromkeys(["clip", "contains", "endswith", "map", "mask", "startswith", "where"], 2),
    "between": 3,
    "cat": 2,
    "replace": 3,
    "strip": 1,
}
_KEYWORDS = """a_max a_min bins case cond day dayfirst decimals default dtype duplicates errors
format include_lowest inclusive invert labels left lower max min month na na_action nan ndigits
neginf ordered other pat posinf precision regex repl right to_replace tz unit upper utc value year
yearfirst exact n na_rep origin others sep to_strip"""
KEYWORDS = frozenset(_KEYWORDS.split())
_TYPE_NAMES = re.compile(r"(?i)(u?int|float)(8|16|32|64)?|bool(ean)?|str(ing)?|category|object")
_TYPES = (bool, float, int, str, np.float64, np.int64)

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: operator.not_,
}
# On text, lists or Python's own integers, these can make far more than they are given.
_GROWING = [operator.mul, operator.mod, operator.pow, operator.matmul]
_GROWING += [np.multiply, np.mod, np.power, np.square, np.round, round]


class UnboundedError(ValueError):
    """An allowed operation was given what would make it cost far more than its input."""


# By their names in a saved file.
CONTRASTS: dict[str, type] = {
    "matrix": contrasts.ContrastMatrix,
    "treatment": contrasts.Treatment,
    "sum": contrasts.Sum,
    "polynomial": contrasts.Poly,
    "helmert": contrasts.Helmert,
    "difference": contrasts.Diff,
}


def among(value: Any, values: Iterable[Any]) -> bool:
    """Look for the object itself, since `in` would compare arrays element by element."""
    return any(value is other for other in values)


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator, or a function that works element by element."""
    if among(function, _GROWING):
        operands = tuple(map(_as_numbers, operands))
    if function is operator.pow and all(isinstance(x, int) for x in operands):
        power = float(operands[0]) ** operands[1]  # past 10³⁰⁸ this raises at once
        return operands[0] ** operands[1] if abs(power) < LARGEST_INTEGER else power
    if function is not operator.matmul:
        _check_broadcast(operands)
    elif len(_shape(operands[1])) != 1:
        raise UnboundedError("@ takes a vector on its right")
    return _without_repeated_labels(function(*operands))


def call(function: Callable[..., Any], args: list[Any], options: dict[str, Any]) -> Any:
    """Call a function of `FUNCTIONS`."""
    most = next(count for listed, count in FUNCTIONS if listed is function)
    _check_arguments(function.__name__, most, args, options)
    if isinstance(function, np.ufunc):
        if options:
            raise UnboundedError(f"{function.__name__}() takes no keyword here")
        return operate(function, *args)
    if among(function, _GROWING):
        args = list(map(_as_numbers, args))
    if function is np.select:
        _check_broadcast([*args[0], *args[1], *args[2:], *options.values()])
    elif function is np.where or function is np.clip:
        _check_broadcast([*args, *options.values()])
    return _without_repeated_labels(function(*args, **options))


def call_method(owner: Any, name: str, args: list[Any], options: dict[str, Any]) -> Any:
    """Call a method of `METHODS`."""
    given = [*args, *options.values()]
    _check_arguments(name, METHODS[name], args, options, owner)
    if name == "astype" and not all(map(_is_plain_type, given)):
        raise UnboundedError("astype() takes only a plain type here")
    if name == "clip":
        _check_broadcast([owner, *given])
    if options.get("regex", name == "contains") is not False:
        if not all(isinstance(x, str | bool | float | None) for x in given):
            raise UnboundedError("a regular expression must be one piece of text")
        for pattern in _texts(given):
            _check_pattern(pattern, max(_lengths(owner), default=0))
    if name == "replace" and (options.get("regex") or not isinstance(owner, pd.Series)):
        return _replace_within(owner, args, options)
    # A function that is not in the table came from the user, through functions=.
    if name == "map" and args and any(args[0] is listed for listed, _ in FUNCTIONS):
        function = args[0]
        args = [lambda value: call(function, [value], {}), *args[1:]]
    return _without_repeated_labels(getattr(owner, name)(*args, **options))


def subscript(owner: Any, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    if len(_shape(owner)) > 1 and any(map(_shape, parts)):
        raise UnboundedError("only a vector can be indexed by an array")
    return _without_repeated_labels(owner[key])


def _check_arguments(
    name: str, most: int, args: list[Any], options: dict[str, Any], owner: Any = None
) -> None:
    given = [*args, *options.values()]
    if len(args) > most or options.keys() - KEYWORDS or ("dtype" in options and name != "astype"):
        raise UnboundedError(f"{name}() does not take these arguments here")
    if name not in ("map", "astype") and any(map(callable, given)):
        raise UnboundedError(f"{name}() takes no function here")
    if any("dateutil" in text for text in _texts([options.get("tz")])):
        raise UnboundedError("such a time zone is the path of a file")
    counts = given if owner is not None else given[1:]
    if name in ("round", "cut") and any(
        isinstance(x, Integral) and abs(int(x)) > MOST_BINS for x in counts
    ):
        raise UnboundedError(f"{name}() takes at most {MOST_BINS:,} here")
    if name == "replace" or (name == "isin" and not isinstance(owner, pd.Series)):
        sizes = [len(x) for x in (owner, *given) if isinstance(x, Sized) and not isinstance(x, str)]
        if len(sizes) > 1 and sorted(sizes)[-2] > MOST_SEARCHED:
            raise UnboundedError(f"{name}() looks for at most {MOST_SEARCHED:,} values here")


def _is_plain_type(value: Any) -> bool:
    return among(value, _TYPES) or bool(isinstance(value, str) and _TYPE_NAMES.fullmatch(value))


def _check_pattern(pattern: str, longest: int) -> None:
    """Refuse a regular expression that could take very long on a text of this length."""
    bare = re.sub(r"\\[^1-9]|\[[^\]]*\]|(?<=\()\?[:i]", "x", pattern)
    repeats, groups = len(re.findall(r"[*+{]", bare)), len(re.findall(r"[(?]", bare))
    steps = math.comb(longest, repeats + 1) / (100 if repeats == 1 else 1)  # one repeat is common
    if re.search(r"\)[*+{]|\\[1-9]|\(\?", bare) or steps > MOST_BACKTRACKING or groups > 8:
        raise UnboundedError(f"the pattern {pattern!r} could take too long")


def _lengths(texts: Any) -> list[int]:
    values = getattr(texts, "_orig", texts)  # the column behind .str
    return [len(text) for text in _texts(np.ravel(np.asarray(values, dtype=object)))]


def _replace_within(owner: Any, args: list[Any], options: dict[str, Any]) -> Any:
    """Replacing parts of text multiplies its length, and doing so again multiplies that."""
    before, factor = _lengths(owner), max(map(len, _texts([*args, *options.values()])), default=0)
    if factor > 20 and factor * sum(before) > MOST_CHARACTERS:
        raise UnboundedError("replace() would make too much text")
    replaced = owner.replace(*args, **options)
    if max(_lengths(replaced), default=0) > max([LONGEST_TEXT, *before]):
        raise UnboundedError("replace() would make too much text")
    return _without_repeated_labels(replaced)


def _texts(values: Any) -> Iterator[str]:
    return (value for value in values if isinstance(value, str))


def _as_numbers(value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = np.asarray(value)
    if isinstance(value, Integral):
        return value if abs(int(value)) < LARGEST_INTEGER else float(value)
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if isinstance(value, str | bytes) or kind in ("S", "U", "T"):
        raise UnboundedError("text cannot be multiplied or formatted here")
    return value.astype(float) if kind == "O" else value


def _shape(value: Any) -> tuple[int, ...]:
    return np.shape(value.value if isinstance(value, Dual) else value)


def _check_broadcast(operands: Sequence[Any]) -> None:
    shapes = list(map(_shape, operands))
    try:
        cells = math.prod(np.broadcast_shapes(*shapes))
    except ValueError:
        return  # the operation itself says what does not fit
    if cells > max([MOST_CELLS, *map(math.prod, shapes)]):
        raise UnboundedError("it would cross every row with every other")


def _without_repeated_labels(value: Any) -> Any:
    """Give a Series a plain index if its labels repeat.

    Otherwise pandas would align each repeat with every other, and the result could be huge.
    """
    repeated = isinstance(value, pd.Series) and not value.index.is_unique
    return value.reset_index(drop=True) if repeated else value


# --------------------------------------------------------------------------------------------------
# Run a stored formula without ``eval``: each node of its tree is looked up in the tables above.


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
        return value.size <= MOST_ITEMS and all(map(is_data, value.ravel()))
    if isinstance(value, list | tuple | set | frozenset | range | pd.Series | pd.Index):
        return len(value) <= MOST_ITEMS and all(map(is_data, value))
    if isinstance(value, str):
        return len(value) <= LONGEST_TEXT
    times = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
    if isinstance(value, np.floating):
        return value.itemsize <= 8  # JSON has no longer number
    return isinstance(value, Real | np.bool_ | times | None)


@dataclass(frozen=True)
class Interpreter:
    """Turns a formula's source into steps. Anything unknown is refused before a step runs."""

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
            case ast.Attribute(owner, name) if name in ATTRIBUTES:
                return self._applying(lambda value: getattr(value, name), owner)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._applying(_operator(op), left, right)
            case ast.UnaryOp(op, operand):
                return self._applying(_operator(op), operand)
            case ast.Call():
                return self._call(node)
            case ast.Subscript(owner, key):
                return self._applying(subscript, owner, key)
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
        passable = [*(f for f, _ in FUNCTIONS), *CONTRASTS.values(), *self.vouched]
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
            case ast.Attribute(owner, name) if name in METHODS:
                value = self._step(owner)
                return lambda rows, *given: call_method(value(rows), name, *given)
        raise UnlistedError(node.attr if isinstance(node, ast.Attribute) else type(node).__name__)

    def _function(self, function: Any) -> Callable[[Rows, list[Any], dict[str, Any]], Any]:
        if any(function is listed for listed, _ in FUNCTIONS):
            return lambda rows, *given: call(function, *given)
        if among(function, self.elementwise):
            return lambda rows, args, options: operate(function, *args)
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
    """Tell whether an attribute is its module's own, and not an import of it such as os."""
    if not isinstance(attribute, types.ModuleType):
        return True
    return attribute.__name__.startswith(f"{getattr(owner, '__name__', '')}.")


def _operator(node: ast.AST) -> Callable[..., Any]:
    if type(node) not in OPERATORS:
        raise UnlistedError(type(node).__name__)
    return functools.partial(operate, OPERATORS[type(node)])
