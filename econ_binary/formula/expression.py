"""One piece of Python in a formula, and the data columns as it sees them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.data.columns import Column, Columns, Respelled, Text, check_comparison
from econ_binary.errors import EconBinaryError, FormulaError
from econ_binary.formula.dual import Dual
from econ_binary.formula.interpreter import Interpreter
from econ_binary.formula.transforms import Transform

# --------------------------------------------------------------------------------------------------
# A data column as the pandas Series that an expression sees.


LARGEST_INTEGER = 2.0**62


def _without_overflow(operation: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: Integers, *other: Any) -> Any:
        def run(series: pd.Series) -> Any:
            return operation(*other, series) if reflected else operation(series, *other)

        if self.dtype.kind != "i":
            return self._constructor(run(pd.Series(self)))
        other = tuple(pd.Series(x) if isinstance(x, Integers) else x for x in other)
        wide = run(pd.Series(self, dtype=float))
        if isinstance(wide, Dual):
            return wide
        # A fraction comes from a negative power, which integers refuse.
        fits = ((wide.abs() < LARGEST_INTEGER) & (wide % 1 == 0)).all()
        return Integers(run(pd.Series(self)) if fits else wide)

    return method


class Integers(pd.Series):  # type: ignore[misc]
    """Whole numbers that turn into floats where a product would wrap round, as income**4 does."""

    @property
    def _constructor(self) -> Any:
        return Integers

    __mul__ = _without_overflow(operator.mul)
    __rmul__ = _without_overflow(operator.mul, reflected=True)
    __pow__ = _without_overflow(operator.pow)
    __rpow__ = _without_overflow(operator.pow, reflected=True)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc is np.square and method == "__call__":
            return self * self
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)


def as_given(values: Column, index: pd.Index | None = None) -> Any:
    """Return the column with the type that it has in the user's frame."""
    if isinstance(values, Dual):
        return values
    if isinstance(values, Text):
        labels = values.categories
        if labels.dtype == object:
            given = [x.value if isinstance(x, Respelled) else x for x in labels]
            labels = pd.Index(given, dtype=object, tupleize_cols=False)
        return pd.Series(labels.array.take(values.codes, allow_fill=True), index, labels.dtype)
    if values.dtype.kind == "i" or (values.dtype.kind == "u" and values.max(initial=0) < 2**63):
        return Integers(values.astype(np.int64), index, copy=False)
    return pd.Series(values, index, copy=False)


def as_double(values: Column, index: pd.Index | None = None) -> Any:
    """Return numbers in double precision, for arithmetic that would overflow or lose digits."""
    if isinstance(values, Dual):
        return Dual(values.value.astype(float, copy=False), values.slope)
    if values.dtype.kind in "iuf":
        return pd.Series(values.astype(float, copy=False), index, copy=False)
    return as_given(values, index)


# --------------------------------------------------------------------------------------------------
# One piece of Python in a formula: which columns it reads, and how to run it.


class Categories(NamedTuple):
    """What ``C()`` returns."""

    data: Any
    contrast: Any = None
    levels: Any = None


class Arguments(NamedTuple):
    """What a transform is called with."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @staticmethod
    def of(*args: Any, **kwargs: Any) -> Arguments:
        return Arguments(args, kwargs)


_compiled = functools.lru_cache(1024)(functools.partial(compile, filename="<formula>", mode="eval"))


ROW = "(row)"  # among the columns: each row's position in the user's frame


class WholeFrame(NamedTuple):
    """An expression's own columns on every row of the user's frame, missing values and all."""

    columns: Columns
    labels: pd.Index


@dataclass(frozen=True, eq=False)
class Expression:
    """A factor of a formula, such as ``age``, ``I(age**2)`` or ``C(region, Sum)``."""

    code: str  # as patsy spells it in column names
    columns: tuple[str, ...]
    source: str | None = None  # Python that computes it; None where it is just its column
    scope: dict[str, Any] = field(default_factory=dict)  # the functions and constants it uses
    learners: tuple[tuple[Callable[[], Transform], str], ...] = ()  # with their arguments' source
    wrapped: tuple[str, ...] = ()  # columns that stand directly inside C()
    arithmetic: tuple[str, ...] = ()  # columns that it takes for numbers
    gaps: tuple[str, ...] = ()  # columns whose missing values it looks at, as fillna() does
    plain: bool = True  # its text alone shows that a row's value depends on no other row
    learns_options: bool = False  # a transform's option, such as its knots, reads the data
    borrowed: dict[str, Any] = field(default_factory=dict)  # the caller's names that it uses
    # Set where it does depend on other rows. It then runs on these, as it would in pandas.
    whole: WholeFrame | None = None
    compared: tuple[tuple[str, Any], ...] = ()  # a column, and a constant that it is to equal
    blanks: tuple[str, ...] = ()  # columns in which it looks for blank text, as box == '' does
    interpreter: Interpreter | None = None  # runs it in place of Python, if it came from a file

    @property
    def name(self) -> str:
        """Its column's own name if it is just that column, and else its code."""
        return self.columns[0] if self.source is None else self.code

    def run(
        self, columns: Columns, learned: tuple[Transform, ...] = (), source: str | None = None
    ) -> Any:
        """Return its value on these rows, or that of ``source``, a part of it."""
        source = source or self.source
        if source is None:
            return columns[self.columns[0]]
        if self.whole is None:
            return self._evaluate(source, columns, learned, None)
        value = self._evaluate(source, self.whole.columns, learned, self.whole.labels)
        return self._on_rows(value, columns[ROW], self.whole.labels)

    def _evaluate(
        self, source: str, columns: Columns, learned: tuple[Transform, ...], index: pd.Index | None
    ) -> Any:
        for name, constant in self.compared if self.interpreter is None else ():
            if not isinstance(columns[name], Dual) and len(columns[name]):
                check_comparison(name, columns[name], constant, self.code)
        scope = self.scope | {
            "_column_": lambda name: as_given(columns[name], index),
            "_number_": lambda name: as_double(columns[name], index),
            "_labels_": columns.__getitem__,
            "_learned_": learned,
            "_arguments_": Arguments.of,
        }
        try:
            with np.errstate(all="ignore"):
                if self.interpreter is not None:
                    return self.interpreter.plan(source)(scope)
                return eval(_compiled(source), scope)
        except EconBinaryError:
            raise
        except Exception as error:
            raise self._failure(error, columns) from error

    def _failure(self, error: Exception, columns: Columns) -> FormulaError:
        if "truth value" in str(error):
            return FormulaError(
                f"`{self.code}` cannot be computed. Write & for and, | for or, ~ for not, and put "
                "each comparison in parentheses, as in (age >= 18) & (age < 65)."
            )
        texts = [name for name in self.columns if isinstance(columns[name], pd.Categorical)]
        hint = f" Note that `{texts[0]}` holds labels, not numbers." if texts else ""
        return FormulaError(f"`{self.code}` cannot be computed: {error}.{hint}")

    def _on_rows(self, value: Any, rows: Array, index: pd.Index) -> Any:
        if isinstance(value, Categories):
            return value._replace(data=self._on_rows(value.data, rows, index))
        if isinstance(value, Arguments):
            return value._replace(args=tuple(self._on_rows(x, rows, index) for x in value.args))
        if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(index):
            given = [x.index for x in self.scope.values() if isinstance(x, pd.Series)]
            covered = all(index.isin(labels).all() for labels in [value.index, *given])
            if not (value.index.is_unique and covered):
                raise FormulaError(
                    f"`{self.code}` gives a Series whose index does not match that of the data, "
                    "so its rows cannot be matched. Make it a column of the data."
                )
            value = value.reindex(index)
        if np.shape(value)[:1] != (len(index),):
            return value
        if isinstance(value, pd.Series | pd.DataFrame):
            return value.iloc[rows]
        return value[rows] if isinstance(value, pd.Categorical) else np.asarray(value)[rows]
