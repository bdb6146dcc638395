"""A term's identity, by which rows of different models match and options pick them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

from econ_binary.errors import level_text
from econ_binary.formula.terms import Atom, Term

Names: TypeAlias = str | Iterable[str] | None  # what keep= and drop= take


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
    """Return the keys by which an option may pick a row: itself, its term, and its columns."""
    key = key_of(term)
    factors = without_levels(key)
    columns = [*(name.variable for name in key), *map(str, variables)]
    return frozenset(
        [key, factors, *((name,) for name in factors), *((Name(name),) for name in columns)]
    )


def comparison(atom: Atom) -> str:
    """Say what a categorical atom is measured against. Rows that differ in this stay apart."""
    if atom.among:
        return "among " + ", ".join(map(level_key, atom.among))
    if atom.level is None:
        return ""
    return "no base" if atom.base is None else f"vs {level_key(atom.base)}"


def is_switch(atom: Atom) -> bool:
    """Tell whether it is a True/False column or condition, whose name says all."""
    return (str(atom.level), str(atom.base)) == ("True", "False") and not atom.code.startswith("C(")


def listed(names: Names) -> list[str]:
    """Read an option that takes one name or several."""
    if names is None:
        return []
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [names]
    return list(names)
