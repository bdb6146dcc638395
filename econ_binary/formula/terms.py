"""What each design column stands for, and the identity by which terms are matched."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from patsy.contrasts import Treatment, code_contrast_matrix

from econ_binary.common import Array, Names
from econ_binary.errors import level_text
from econ_binary.formula.factors import Factor

# --------------------------------------------------------------------------------------------------
# What each design column stands for, as data: its variables, powers, levels and bases.


@dataclass(frozen=True)
class Atom:
    """One factor's part in a design column: its variable, with a power or a level."""

    code: str  # the factor, as the formula spells it
    column: str | None = None  # if the factor is that data column, C() of it, or a power of it
    power: int = 1
    level: Any = None  # of a dummy, as the data hold it
    base: Any = None  # what the dummy is measured against; None if every level has a dummy
    suffix: str = ""  # which of the factor's columns otherwise: "0" of a spline, "H.b" of Helmert
    among: tuple[Any, ...] = ()  # the levels that a contrast other than a dummy is built from
    wraps: Wrapped | None = None


Term: TypeAlias = tuple[Atom, ...]  # their product; the intercept is the empty one


class Wrapped(NamedTuple):
    """What mean(x) or sd(x) is of: Mundlak's group mean, or a random coefficient's spread."""

    function: str
    name: str  # of the design column
    term: Term

    @property
    def atom(self) -> Atom:
        return Atom(f"{self.function}({self.name})", wraps=self)


def products(factors: Sequence[Sequence[Atom]]) -> list[Term]:
    """Take one atom from each factor in every way, the first factor varying fastest."""
    return [combination[::-1] for combination in itertools.product(*reversed(factors))]


def numeric_atoms(whole: Atom, width: int) -> list[Atom]:
    return [whole] if width == 1 else [replace(whole, suffix=str(j)) for j in range(width)]


def contrast_atoms(
    whole: Atom, levels: Sequence[Any], contrast: Array, suffixes: Callable[[], Sequence[str]]
) -> list[Atom]:
    """Describe each column of a levels × columns contrast. Only some need patsy's suffixes."""
    columns, rows = np.nonzero(contrast.T)
    left_out = np.flatnonzero(~contrast.any(axis=1))
    one_each = columns.tolist() == list(range(contrast.shape[1]))
    if one_each and len(left_out) <= 1 and (contrast[rows, columns] == 1).all():
        base = levels[left_out[0]] if len(left_out) else None
        return [replace(whole, level=levels[row], base=base) for row in rows.tolist()]
    atoms = []
    for suffix in suffixes():
        text = suffix.removeprefix("[").removesuffix("]")
        kind, _, named = text.partition(".")
        spelled = (f"{kind}.{level_text(level)}" for level in levels if repr(level) == named)
        atoms.append(replace(whole, suffix=next(spelled, text), among=tuple(levels)))
    return atoms


def whole_atom(code: str, columns: Sequence[str]) -> Atom:
    """Describe a factor that may read these data columns, apart from its level."""
    if code in columns:
        return Atom(code, code)
    for column in columns:
        literal = re.escape(str(column))
        name = rf"""(?:{literal}|Q\((?:'{literal}'|"{literal}"|{re.escape(repr(column))})\))"""
        if re.fullmatch(rf"{name}|I\({name}\)|C\({name}(,.*)?\)", code, re.DOTALL):
            return Atom(code, column)
        if power := re.fullmatch(rf"(?:I\()?{name}\s*\*\*\s*([0-9]+)\)?", code):
            return Atom(code, column, int(power[1]))
    return Atom(code)


def factor_atoms(factor: Factor, contrast: Array | None) -> list[Atom]:
    expression = factor.expression
    whole = (
        Atom(factor.code, expression.columns[0])
        if expression.source is None
        else whole_atom(factor.code, expression.columns)
    )
    if contrast is None or factor.levels is None:
        return numeric_atoms(whole, factor.width)
    full_rank = contrast.shape[1] == len(factor.levels)
    coding = partial(code_contrast_matrix, full_rank, factor.levels, factor.contrast, Treatment)
    return contrast_atoms(whole, factor.levels, contrast, lambda: coding().column_suffixes)


# --------------------------------------------------------------------------------------------------
# A term's identity, by which rows of different models match and options pick them.


class Name(NamedTuple):
    """An atom as an option may name it, which is without its base."""

    variable: str
    power: int = 1
    level: str | None = None


Key: TypeAlias = tuple[Name, ...]


def variable_of(atom: Atom) -> str:
    """Return the data column, or else the factor's code without patsy's wrappers."""
    if atom.column is not None:
        return str(atom.column)
    code = re.sub(r"^C\(([^,()]+)(,.*)?\)$", r"\1", atom.code)
    code = re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"\2", code)
    return re.sub(r"\bnp\.", "", re.sub(r"^I\((.*)\)$", r"\1", code))


def level_key(level: Any) -> str:
    """A missing value turns a column of integers into floats, so 2.0 is the level 2."""
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", level_text(level))


def name_of(atom: Atom) -> Name:
    if atom.level is None:
        return Name(variable_of(atom), atom.power, atom.suffix or None)
    return Name(variable_of(atom), atom.power, level_key(atom.level))


def key_of(term: Term) -> Key:
    return tuple(sorted(map(name_of, term or (Atom("Intercept"),)), key=str))


def without_levels(key: Key) -> Key:
    return tuple(sorted((name._replace(level=None) for name in key), key=str))


def names_of(term: Term, variables: Collection[str] = ()) -> frozenset[Key]:
    """Return the names by which an option may pick a row: its own, its term's and its columns'."""
    key = key_of(term)
    factors = without_levels(key)
    columns = [*(name.variable for name in key), *map(str, variables)]
    return frozenset(
        [key, factors, *((name,) for name in factors), *((Name(name),) for name in columns)]
    )


def comparison(atom: Atom) -> str:
    """Return what a level is compared with. Estimates that differ in this get separate rows."""
    if atom.among:
        return "among " + ", ".join(map(level_key, atom.among))
    if atom.level is None:
        return ""
    return "no base" if atom.base is None else f"vs {level_key(atom.base)}"


def is_switch(atom: Atom) -> bool:
    """Tell whether it is a True/False column or condition, which is shown without a level."""
    return (str(atom.level), str(atom.base)) == ("True", "False") and not atom.code.startswith("C(")


def listed(names: Names) -> list[str]:
    """Read an option that takes one name or several."""
    if names is None:
        return []
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [names]
    return list(names)
