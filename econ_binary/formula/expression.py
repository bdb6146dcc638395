"""One piece of Python in a formula: which columns it reads, and how to run it."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import re
import types
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy.builtins

from econ_binary.errors import EconBinaryError, FormulaError, suggestion
from econ_binary.formula.columns import Columns
from econ_binary.formula.dual import Dual
from econ_binary.formula.transforms import TRANSFORMS, FromPatsy, Transform


class Categories(NamedTuple):
    """What ``C()`` returns."""

    data: Any
    contrast: Any = None
    levels: Any = None


BUILT_IN: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **TRANSFORMS,
    "C": Categories,
    "np": np,
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
}
_compiled = functools.lru_cache(1024)(functools.partial(compile, filename="<formula>", mode="eval"))


@dataclass(frozen=True, eq=False)
class Expression:
    code: str  # as patsy spells it in column names
    columns: tuple[str, ...]
    source: str | None = None  # None where the expression is just its column
    scope: dict[str, Any] = field(default_factory=dict)
    learners: tuple[tuple[Callable[[], Transform], str], ...] = ()  # with their arguments' source
    wrapped: tuple[str, ...] = ()  # columns that stand directly inside C()

    def run(
        self, columns: Columns, learned: tuple[Transform, ...] = (), source: str | None = None
    ) -> Any:
        source = source or self.source
        if source is None:
            return columns[self.columns[0]]

        def as_series(name: str) -> Any:
            values = columns[name]
            if isinstance(values, Dual):
                return values
            # Small integers would wrap round in age**2.
            return pd.Series(
                values.astype(float) if values.dtype.kind in "iu" else values, copy=False
            )

        scope = self.scope | {
            "_column_": as_series,
            "_labels_": columns.__getitem__,
            "_learned_": learned,
            "_arguments_": lambda *args, **kwargs: (args, kwargs),
        }
        try:
            with np.errstate(all="ignore"):
                return eval(_compiled(source), scope)
        except EconBinaryError:
            raise
        except Exception as error:
            texts = [name for name in self.columns if isinstance(columns[name], pd.Categorical)]
            hint = f" Note that `{texts[0]}` holds labels, not numbers." if texts else ""
            if re.search("'r?(and|or)_'|bitwise_|'invert'", str(error)):
                hint = " Put each comparison in parentheses: (a == 1) & (b == 0)."
            raise FormulaError(f"`{self.code}` cannot be computed: {error}.{hint}") from error


def read_expression(code: str, names: list[Any], caller: Mapping[str, Any]) -> Expression:
    """Resolve each name: a bare one is a column if it can be, and a called one is a function."""
    if code in names:
        return Expression(code, (code,))
    try:
        tree = ast.parse(code, mode="eval")
    except SyntaxError as error:
        raise FormulaError(
            f"`{code}` is neither a column nor valid Python. Join terms with +, and write an "
            f"unusual column name as Q('my name'). {suggestion(code, names)}"
        ) from error
    resolver = _Resolver(code, names, caller, tree)
    source = ast.unparse(resolver.visit(tree))
    columns = tuple(dict.fromkeys(resolver.columns))
    if not columns:
        raise FormulaError(f"`{code}` is not a column of the data. {suggestion(code, names)}")
    bare = source == f"_column_({columns[0]!r})"
    return Expression(
        code,
        columns,
        None if bare else source,
        resolver.scope,
        tuple(resolver.learners),
        tuple(resolver.wrapped),
    )


def _added(left: Any, right: Any) -> Any:
    if all(getattr(getattr(side, "dtype", None), "kind", "") == "b" for side in (left, right)):
        raise TypeError(
            "NumPy takes True + True as True, where Stata and R give 2. "
            "Write 1*(a) + 1*(b) to count, or (a) | (b) for either"
        )
    return left + right


def _call(function: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), list(args), [])


class _Resolver(ast.NodeTransformer):
    def __init__(
        self, code: str, names: list[Any], caller: Mapping[str, Any], tree: ast.AST
    ) -> None:
        self.code, self.names, self.caller = code, names, caller
        # Python normalises identifiers, so µ or a full-width letter arrives respelled.
        self.spelled = {unicodedata.normalize("NFKC", n): n for n in names if isinstance(n, str)}
        self.local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self.columns: list[str] = []
        self.wrapped: list[str] = []
        self.scope: dict[str, Any] = {}
        self.learners: list[tuple[Callable[[], Transform], str]] = []

    def _column(self, name: Any) -> ast.expr:
        if name not in self.names:
            raise FormulaError(f"The data have no column `{name}`. {suggestion(name, self.names)}")
        self.columns.append(name)
        return _call("_column_", ast.Constant(name))

    def _captured(self, value: Any) -> ast.expr:
        name = f"_value{len(self.scope)}_"
        self.scope[name] = value
        return ast.Name(name, ast.Load())

    def _function(self, name: str) -> Any:
        own = self.caller.get(name)
        is_function = isinstance(own, types.FunctionType | np.ufunc)
        from_patsy = str(getattr(own, "__module__", "")).startswith("patsy")
        if name in BUILT_IN and (name in ("C", "I") or not is_function or from_patsy):
            return BUILT_IN[name]
        if callable(own) or hasattr(builtins, name):
            return own if callable(own) else getattr(builtins, name)
        hint = {
            "factor": "Write C().",
            "offset": "Pass offset= to the model.",
            "ln": "Write log().",
        }
        raise FormulaError(
            f"`{self.code}` calls `{name}`, which is not a known function. "
            f"{hint.get(name) or suggestion(name, BUILT_IN)}"
        )

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.local:
            return node
        if node.id in self.spelled:
            return self._column(node.id if node.id in self.names else self.spelled[node.id])
        for space in (self.caller, BUILT_IN, vars(builtins)):
            if node.id in space and node.id != self.code:
                return self._constant(node.id, space[node.id])
        return self._column(node.id)

    def _constant(self, name: str, value: Any) -> ast.expr:
        if isinstance(value, pd.DataFrame) or (
            isinstance(value, pd.Series | np.ndarray | list) and np.size(value) > 5000
        ):
            raise FormulaError(
                f"`{self.code}` takes `{name}` from outside the data, where its rows cannot be "
                "matched. Make it a column of the data, and refer to that by name."
            )
        changeable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
        return self._captured(copy.deepcopy(value) if changeable else value)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name):
            module = np if node.value.id == "np" else self.caller.get(node.value.id)
            if isinstance(module, types.ModuleType) and hasattr(module, node.attr):
                return self._captured(getattr(module, node.attr))
        if (dotted := ast.unparse(node)) in self.names:
            return self._column(dotted)
        if (
            re.fullmatch(r"(c|i|ib?\d+)\.\w+", dotted)
            and dotted.partition(".")[0] not in self.names
            and node.attr in self.names
        ):
            raise FormulaError(
                f"`{dotted}` is Stata's spelling. Write C({node.attr}) for a factor, or just "
                f"{node.attr}."
            )
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor) and not isinstance(node.right, ast.Compare):
            power = ast.unparse(node).replace(" ^ ", "**")
            raise FormulaError(
                f"In `{self.code}`, ^ is Python's exclusive or, not a power. Write I({power})."
            )
        self.generic_visit(node)
        if isinstance(node.op, ast.Add):
            return ast.Call(self._captured(_added), [node.left, node.right], [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "Q" and len(node.args) == 1:
            match node.args[0]:
                case ast.Constant(value=column):
                    return self._column(column)
                case ast.Name(id=variable):
                    return self._column(self.caller.get(variable, variable))
        node.func = (
            self._captured(self._function(name))
            if name and name not in self.local
            else self.visit(node.func)
        )
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        key = node.func.id if isinstance(node.func, ast.Name) else ""
        function = self.scope.get(key)
        if function is Categories and node.args:
            match node.args[0]:
                case ast.Call(func=ast.Name(id="_column_"), args=[ast.Constant(value=str(column))]):
                    self.wrapped.append(column)
                    node.args[0] = _call("_labels_", ast.Constant(column))
        stateful = getattr(function, "__patsy_stateful_transform__", None)
        if stateful or any(function is transform for transform in TRANSFORMS.values()):
            factory = functools.partial(FromPatsy, stateful) if stateful else self.scope[key]
            arguments = ast.Call(ast.Name("_arguments_", ast.Load()), node.args, node.keywords)
            node.func = ast.Name(f"_learned_[{len(self.learners)}]", ast.Load())
            self.learners.append((factory, ast.unparse(arguments)))
        return node
