"""Columns that the user made from one another, such as agesq from age, or a factor's dummies.

An effect moves one column and holds the others fixed, which such columns cannot be.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import listing
from econ_binary.formula.names import as_term
from econ_binary.formula.sample import Part, Sample
from econ_binary.formula.variables import Variable, describe_variables
from econ_binary.numerics.linalg import least_squares
from econ_binary.numerics.partitions import spans

MOST_SEARCHED = 300  # columns; the search takes their number cubed
MOST_PARENT_LEVELS = 12
# A copy may be rounded, so it counts if its shape leaves less than this share of what a line does.
LEFT_OVER = 1e-4

_SHAPES: dict[str, Callable[[Array], Array]] = {
    "I({}**2)": lambda x: (x - x.mean()) ** 2,
    "I({}**3)": lambda x: x**2 * x,  # NumPy is slow at any power but the square
    "I({}**4)": lambda x: (x**2) ** 2,
    "log({})": np.log,
    "np.log1p({})": np.log1p,
    "sqrt({})": np.sqrt,
    "I(1 / {})": np.reciprocal,
}


@dataclass(frozen=True)
class Derived:
    """A column that equals ``term`` but for its scale, rounding, and multiples of its parents."""

    name: str
    parents: tuple[str, ...]
    term: str

    @property
    def caveat(self) -> str:
        return (
            f"`{self.name}` is made from {listing(self.parents)}, but as a column of its own it "
            f"stays fixed while `{self.parents[0]}` moves, so these figures mislead. Write "
            f"{self.term} in the formula instead."
        )


def derived_columns(sample: Sample, variables: dict[str, Variable]) -> list[Derived]:
    """Find the regressors that are a power, a logarithm or a product of others in every row."""
    usable = [v for v in variables.values() if v.name not in sample.spec.with_gaps]
    numbers = [v.name for v in usable if v.low < v.high][:MOST_SEARCHED]
    levels = [
        (v.name, level)
        for v in usable
        if v.type.kind == "factor" and len(v.type.levels) <= MOST_PARENT_LEVELS
        for level in v.type.levels
    ][: MOST_SEARCHED - len(numbers)]
    if len(numbers) < 2:
        return []
    names = numbers + [name for name, _ in levels]

    def search(part: Part) -> list[list[Derived]]:
        count, columns = len(part.block), part.rows.columns
        if count < 12:
            return []
        size = min(count, int(np.clip(3e8 / len(names) ** 3, 200, 5000)))
        rows = np.random.default_rng(0).choice(count, size, replace=False)
        x = np.array(
            [columns[name][rows] for name in numbers]
            + [columns[name][rows] == level for name, level in levels],
            dtype=float,
        )

        def whole(j: int) -> Array:
            if j < len(numbers):
                return np.asarray(columns[names[j]], dtype=float)
            return np.asarray(columns[names[j]] == levels[j - len(numbers)][1], dtype=float)

        found: dict[str, Derived] = {}
        with np.errstate(all="ignore"):
            for j, parents, form in _candidates(x, len(numbers)):
                sources = tuple(dict.fromkeys(names[i] for i in parents))
                circular = any(names[j] in found[s].parents for s in sources if s in found)
                if names[j] in found or circular or len(sources) < len(parents):
                    continue
                own = [whole(i) for i in parents]
                if _explains(whole(j), own, _SHAPES[form](own[0]) if form in _SHAPES else None):
                    term = form.format(*map(as_term, sources))
                    found[names[j]] = Derived(names[j], sources, term)
        return [list(found.values())]

    by_partition = sample.parts.reduce(search, lambda a, b: a + b)
    return [one for one in next(iter(by_partition), []) if all(one in own for own in by_partition)]


def _squares(x: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", x, x))


def _beyond(x: Array, along: Array) -> Array:
    """Return what is left of each row of x after its regression on some orthonormal rows."""
    fitted = (x @ along.T) @ along
    return np.asarray(np.subtract(x, fitted, out=fitted))


def _inverse(squares: Array) -> Array:
    return np.asarray(1 / np.where(squares > 0, squares, np.inf))


def _candidates(x: Array, targets: int) -> Iterator[tuple[int, tuple[int, ...], str]]:
    """Yield (column, its parents, the term's form) for what fits these values, the best first.

    Each row of ``x`` holds a data column.
    """
    centred = x - x.mean(axis=1, keepdims=True)
    centred *= np.sqrt(_inverse(_squares(centred)))[:, None]
    constant = np.full(x.shape[1], x.shape[1] ** -0.5)
    dummies = (x * x == x).all(axis=1)
    curves, products = [], []
    for a in range(targets):
        line = np.array([constant, centred[a]])
        rest = _beyond(centred, line)
        spreads = _squares(rest)
        own, left = rest[:targets], spreads[:targets]
        if not dummies[a]:
            shapes = _beyond(np.array([shape(x[a]) for shape in _SHAPES.values()]), line)
            misses = 1 - (shapes @ own.T) ** 2 * _inverse(_squares(shapes))[:, None] / left
            for form, j in np.argwhere((misses < LEFT_OVER) & (left > 1e-13) & ~dummies[:targets]):
                curves.append((round(misses[form, j], 9), form, j, a))
        partners, scales = rest[a + 1 :], _inverse(spreads[a + 1 :])
        crossed = _beyond(centred[a] * centred[a + 1 :], line)
        crossed -= partners * (np.einsum("ij,ij->i", partners, crossed) * scales)[:, None]
        beyond_lines = left - (partners @ own.T) ** 2 * scales[:, None]
        explained = (crossed @ own.T) ** 2 * _inverse(_squares(crossed))[:, None]
        exact = explained > (1 - LEFT_OVER) * beyond_lines
        for b, j in np.argwhere(exact & (beyond_lines > 1e-13)):
            # Among dummies, the product is the one that is rarest.
            products.append((np.count_nonzero(x[j]), -j, a, a + 1 + b))
    for _, form, j, a in sorted(curves):
        yield j, (a,), list(_SHAPES)[form]
    for _, minus_j, a, b in sorted(products):
        yield -minus_j, (a, b), "{}:{}"


def _explains(target: Array, parents: list[Array], shape: Array | None) -> bool:
    centred = [parent - parent.mean() for parent in parents]
    extra = centred[0] * centred[1] if shape is None else shape
    if not np.isfinite(extra).all():
        return False
    x = np.column_stack([np.ones(len(target)), *centred, extra])

    def unexplained(x: Array) -> float:
        return float(np.sum((target - x @ least_squares(x, target, np.ones(len(x)))) ** 2))

    return unexplained(x) < 2 * LEFT_OVER * unexplained(x[:, :-1])


def sibling_dummies(sample: Sample, variables: dict[str, Variable]) -> list[tuple[str, ...]]:
    """Find sets of 0/1 columns of which at most one is on, as pd.get_dummies makes them."""
    names = [v.name for v in variables.values() if (v.dummy or v.type.kind == "flag")]
    names = [n for n in names if not variables[n].is_constant and n not in sample.spec.with_gaps]
    if len(names) < 2:
        return []

    def overlaps(part: Part) -> Array:
        columns, total = part.rows.columns, np.zeros((len(names),) * 2)
        for rows in spans(len(part.block), 8192):
            x = np.array([columns[name][rows] for name in names], dtype=np.float32)
            total += x @ x.T
        return total

    both = sample.parts.reduce(overlaps)
    by_chance = np.outer(both.diagonal(), both.diagonal()) / sample.rows_used
    sets: list[list[int]] = []
    for j, name in enumerate(names):
        for members in sets:
            # Rare dummies may miss each other by chance, unless their names say otherwise.
            named_alike = name[:2] == names[members[0]][:2]
            if not both[j, members].any() and (named_alike or by_chance[j, members].sum() > 4):
                members.append(j)
                break
        else:
            sets.append([j])
    return [tuple(names[j] for j in members) for members in sets if len(members) > 1]


def sibling_caveat(names: tuple[str, ...]) -> str:
    return (
        f"{listing(names)} are never 1 together, so they seem to be the dummies of one factor. "
        "Switching one on leaves the others as they are, which makes impossible rows, so these "
        "figures mislead. Put the factor itself in the formula, as in C(region), in place of its "
        "dummies; pd.from_dummies rebuilds it."
    )


@dataclass(frozen=True)
class Regressors:
    """What effects need to know of the data columns. Each takes a pass, so it waits until used."""

    sample: Sample

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return describe_variables(self.sample)

    @cached_property
    def derived(self) -> list[Derived]:
        return derived_columns(self.sample, self.variables)

    @cached_property
    def siblings(self) -> list[tuple[str, ...]]:
        return sibling_dummies(self.sample, self.variables)
