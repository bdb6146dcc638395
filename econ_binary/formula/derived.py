"""Find the columns that the user made from others, such as agesq from age."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.formula.columns import Columns
from econ_binary.formula.names import as_term
from econ_binary.formula.sample import Part, Sample
from econ_binary.formula.variables import Variable
from econ_binary.numerics.linalg import least_squares

MOST_SEARCHED = 300  # columns; the search takes their number cubed
MOST_PARENT_LEVELS = 12
RARE_ROWS = 12
# A copy may be rounded, so it counts if its shape leaves less than this share of what a line does.
LEFT_OVER = 1e-4
LEFT_BY_ROUNDING = 0.1  # or less than this, if no row misses by more than its last digit


def _shifted_log(shift: float, x: Array) -> Array:
    return np.asarray(np.log(x + shift))


SQUARE, ROOT, RECIPROCAL, PRODUCT = "I({}**2)", "sqrt({})", "I(1 / {})", "{}:{}"
_CURVES: dict[str, Callable[..., Array]] = {
    SQUARE: np.square,
    "I({}**3)": lambda x: x**2 * x,  # NumPy is slow at any power but the square
    "I({}**4)": lambda x: (x**2) ** 2,
    "log({})": np.log,
    "np.log1p({})": lambda x: np.log(1 + x),
    **{f"log({{}} + {c})": partial(_shifted_log, c) for c in (0.5, 0.1, 0.01, 0.001)},
    "I(log({})**2)": lambda x: np.log(x) ** 2,
    "np.arcsinh({})": np.arcsinh,
    RECIPROCAL: np.reciprocal,
}
_SHAPES = _CURVES | {ROOT: np.sqrt, PRODUCT: np.multiply}


@dataclass(frozen=True)
class Derived:
    """A column that equals ``term`` but for its scale, rounding, and multiples of its parents."""

    name: str
    parents: tuple[str, ...]
    term: str
    form: str = ""  # a key of _SHAPES. An early file has none, nor what follows
    levels: tuple[Any, ...] = ()  # for each parent that is a factor, the level that counts as 1
    centres: tuple[float, ...] = ()  # taken from each parent first
    coefficients: tuple[float, ...] = ()  # of the shape, of 1, and of each parent
    reversible: bool = False  # a parent may as well have been made from it

    def inputs(self, columns: Columns) -> list[Array]:
        return [
            _numbers(columns, *parent) for parent in zip(self.parents, self.levels, strict=True)
        ]

    def of(self, inputs: list[Array]) -> Array:
        with np.errstate(all="ignore"):
            terms = _terms(self.form, inputs, self.centres)
            return np.asarray(sum(c * x for c, x in zip(self.coefficients, terms, strict=False)))


def _numbers(columns: Columns, name: str, level: Any) -> Array:
    return np.asarray(columns[name] if level is None else columns[name] == level, dtype=float)


def _terms(form: str, inputs: list[Array], centres: Sequence[float]) -> list[Array]:
    centred = [x - centre for x, centre in zip(inputs, centres, strict=True)]
    return [_SHAPES[form](*centred), np.ones(len(centred[0])), *centred]


class _Fitted(NamedTuple):
    derived: Derived
    miss: float  # what it leaves unexplained, as a share of what a line does
    tolerance: float  # for its mean squared residual

    @property
    def rank(self) -> tuple[bool, int, float]:
        """The simplest reading comes first. x³ is a cube before it is x times x²."""
        return (
            self.derived.form == PRODUCT,
            max(len(self.derived.coefficients), 2),
            round(self.miss, 12),
        )


def derived_columns(sample: Sample, variables: dict[str, Variable]) -> list[Derived]:
    """Find the regressors that are a power, a logarithm or a product of others in every row.

    Each stands after those that it is made from.
    """
    usable = [v for v in variables.values() if v.name not in sample.spec.with_gaps]
    numbers = [(v.name, None) for v in usable if v.low < v.high][:MOST_SEARCHED]
    levels = [
        (v.name, level)
        for v in usable
        if v.type.kind == "factor" and len(v.type.levels) <= MOST_PARENT_LEVELS
        for level in v.type.levels
    ][: MOST_SEARCHED - len(numbers)]
    keys = [*numbers, *levels]
    if len(numbers) < 2 or sample.rows_used < 12:
        return []
    x = _some_rows(sample, keys, int(np.clip(3e8 / len(keys) ** 3, 200, 5000)))
    fits = []
    with np.errstate(all="ignore"):
        for j, parents, form in _candidates(x, len(numbers)):
            child, sources = variables[keys[j][0]], [keys[i] for i in parents]
            distinct = len({name for name, _ in sources}) == len(sources)
            if distinct and (child.levels is None or child.is_binary):
                fits += _fit(child.name, x[j], sources, list(x[list(parents)]), form)
    values = {name: column for (name, _), column in zip(numbers, x, strict=False)}
    fits = [_as_root(fit, values) for fit in fits]
    return _chosen(_true_of_all_rows(sample, fits))


def _some_rows(sample: Sample, keys: list[tuple[str, Any]], size: int) -> Array:
    """Return columns × rows, for about so many rows drawn from all partitions."""
    share = min(size / sample.rows_used, 1)

    def drawn(part: Part) -> Array:
        count = len(part.block)
        rows = np.random.default_rng(0).choice(count, math.ceil(share * count), replace=False)
        columns = {name: part.rows.columns[name][rows] for name, _ in keys}
        found = np.array([_numbers(columns, *key) for key in keys])
        # A product with a rare dummy shows only in that dummy's rows.
        rare = [key for key, x in zip(keys, found, strict=True) if np.count_nonzero(x) < RARE_ROWS]
        if not rare or share == 1:
            return found
        most = math.ceil(RARE_ROWS * count / sample.rows_used)
        more = [np.flatnonzero(_numbers(part.rows.columns, *key))[:most] for key in rare]
        rows = np.union1d(rows, np.concatenate(more))
        columns = {name: part.rows.columns[name][rows] for name, _ in keys}
        return np.array([_numbers(columns, *key) for key in keys])

    return sample.parts.reduce(drawn, lambda a, b: np.hstack([a, b]))


def _fit(
    name: str, target: Array, sources: list[tuple[str, Any]], inputs: list[Array], form: str
) -> list[_Fitted]:
    """Return the fit with the fewest terms that explains the target, if there is one."""

    def regression(terms: list[Array]) -> tuple[Array, Array]:
        x = np.column_stack(terms)
        coefficients = least_squares(x, target, np.ones(len(x)))
        sizes = np.abs(coefficients) * np.abs(x).max(axis=0)
        exact = np.array(
            [float(f"{c:.13g}") for c in np.where(sizes > 1e-12 * sizes.max(), coefficients, 0)]
        )
        return exact, (target - x @ exact) ** 2

    binary = [bool((x * x == x).all()) for x in inputs]
    plain = [0.0] * len(inputs)
    centred = [
        0.0 if flag or form not in (SQUARE, PRODUCT) else x.mean()
        for flag, x in zip(binary, inputs, strict=True)
    ]
    line = float(regression(_terms(form, inputs, centred)[1:])[1].mean())
    digit = 0.0 if form == PRODUCT else float(np.diff(np.unique(target)).min(initial=np.inf))
    # On a few distinct values, enough terms fit anything. All of three dummies is the exception.
    cells = np.unique(inputs, axis=1).shape[1]
    most = np.inf if all(binary) and (target * target == target).all() else cells - 2
    for count, centres in ((1, plain), (2, plain), (2 + len(inputs), centred)):
        coefficients, squares = regression(_terms(form, inputs, centres)[:count])
        left = float(squares.mean())
        rounded = left < LEFT_BY_ROUNDING * line and squares.max() < (0.75 * digit) ** 2
        if count <= most and (left < 2 * LEFT_OVER * line or rounded):
            parents, levels = zip(*sources, strict=True)
            derived = Derived(
                name,
                parents,
                form.format(*map(as_term, parents)),
                form,
                levels,
                tuple(map(float, centres)),
                tuple(coefficients.tolist()),
            )
            of_numbers = form == PRODUCT and not any(binary) and not _is_centred(derived, inputs)
            derived = replace(derived, reversible=form == RECIPROCAL or of_numbers)
            return [_Fitted(derived, left / line, max(10 * LEFT_OVER * line, 2 * left))]
    return []


def _is_centred(product: Derived, inputs: list[Array]) -> bool:
    """Tell whether it is (a − a₀)(b − b₀) about typical values, which no ratio looks like."""
    if len(product.coefficients) < 4:
        return False
    scale, _, of_first, of_second = product.coefficients
    origins = np.array(product.centres) - np.array([of_second, of_first]) / scale
    return all(
        x.min() < origin < x.max() and abs(origin) > 1e-3 * x.std()
        for origin, x in zip(origins, inputs, strict=True)
    )


def _as_root(fit: _Fitted, values: dict[str, Array]) -> _Fitted:
    """Read a square the other way round, if its parent's name or fractions show it to be a root."""
    square = fit.derived
    if square.form != SQUARE or len(square.coefficients) > 1 or square.coefficients[0] <= 0:
        return fit
    (name,), root, power = square.parents, values[square.parents[0]], values[square.name]
    exact = np.allclose(root**2, power, rtol=1e-6) and (power % 1 == 0).all() and (root % 1).any()
    if root.min() < 0 or not (exact or re.search("sqrt|root", name.lower())):
        return fit
    fits = _fit(name, root, [(square.name, None)], [power], ROOT)
    return fits[0] if fits else fit


def _true_of_all_rows(sample: Sample, fits: list[_Fitted]) -> list[_Fitted]:
    def squares(part: Part) -> Array:
        columns = part.rows.columns
        gaps = (_numbers(columns, d.name, None) - d.of(d.inputs(columns)) for d, _, _ in fits)
        return np.array([gap @ gap for gap in gaps])

    if not fits:
        return []
    means = sample.parts.reduce(squares) / sample.rows_used
    return [fit for fit, mean in zip(fits, means, strict=True) if mean < fit.tolerance]


def _chosen(fits: list[_Fitted]) -> list[Derived]:
    """Give each column its simplest reading, unless that would make it its own ancestor."""
    found: dict[str, _Fitted] = {}

    def ancestors(name: str) -> set[str]:
        parents = found[name].derived.parents if name in found else ()
        return {name}.union(*map(ancestors, parents))

    for fit in sorted(fits, key=lambda fit: fit.rank):
        name, parents = fit.derived.name, fit.derived.parents
        if not (reversed_ := [parent for parent in parents if name in ancestors(parent)]):
            found.setdefault(name, fit)
            continue
        rival = found[reversed_[0]]
        same_columns = {name, *parents} == {rival.derived.name, *rival.derived.parents}
        if same_columns and rival.rank == fit.rank:
            found[reversed_[0]] = rival._replace(derived=replace(rival.derived, reversible=True))

    def settled(column: Derived) -> Derived:
        """A product of x and a column that is made from x is a further curve in x."""
        first, last = column.parents[0], column.parents[-1]
        one_root = first != last and (first in ancestors(last) or last in ancestors(first))
        return replace(column, reversible=False) if one_root else column

    order = sorted(found, key=lambda name: len(ancestors(name)))
    return [settled(found[name].derived) for name in order]


def _squares(x: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", x, x))


def _beyond(x: Array, along: Array) -> Array:
    """Return what is left of each row of x after its regression on some orthonormal rows."""
    fitted = (x @ along.T) @ along
    return np.asarray(np.subtract(x, fitted, out=fitted))


def _inverse(squares: Array) -> Array:
    return np.asarray(1 / np.where(squares > 0, squares, np.inf))


def _candidates(x: Array, targets: int) -> Iterator[tuple[int, tuple[int, ...], str]]:
    """Yield (column, its parents, the term's form) for what seems to fit these values.

    Each row of ``x`` holds a data column.
    """
    centred = x - x.mean(axis=1, keepdims=True)
    centred *= np.sqrt(_inverse(_squares(centred)))[:, None]
    constant = np.full(x.shape[1], x.shape[1] ** -0.5)
    dummies = (x * x == x).all(axis=1)
    has_ties = np.array([2 * len(np.unique(column)) < len(column) for column in x[:targets]])
    allowed = np.where(has_ties, LEFT_BY_ROUNDING, LEFT_OVER)
    for a in range(targets):
        line = np.array([constant, centred[a]])
        rest = _beyond(centred, line)
        spreads = _squares(rest)
        own, left = rest[:targets], spreads[:targets]
        if not dummies[a]:
            # A square about the mean has the same curve, and keeps its digits.
            curves = [
                np.square(centred[a]) if form == SQUARE else curve(x[a])
                for form, curve in _CURVES.items()
            ]
            shapes = _beyond(np.array(curves), line)
            misses = 1 - (shapes @ own.T) ** 2 * _inverse(_squares(shapes))[:, None] / left
            for form, j in np.argwhere((misses < allowed) & (left > 1e-13) & ~dummies[:targets]):
                yield j, (a,), list(_CURVES)[form]
        partners, scales = rest[a + 1 :], _inverse(spreads[a + 1 :])
        crossed = _beyond(centred[a] * centred[a + 1 :], line)
        crossed -= partners * (np.einsum("ij,ij->i", partners, crossed) * scales)[:, None]
        beyond_lines = left - (partners @ own.T) ** 2 * scales[:, None]
        explained = (crossed @ own.T) ** 2 * _inverse(_squares(crossed))[:, None]
        exact = explained > (1 - LEFT_OVER) * beyond_lines
        for b, j in np.argwhere(exact & (beyond_lines > 1e-13)):
            yield j, (a, a + 1 + b), PRODUCT
