"""A term's identity across columns, and its readable label: exper², region: west, a × b."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

from econ_binary.formula.terms import Atom, Term, level_text

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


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


def _name(atom: Atom) -> Name:
    level = atom.suffix or None if atom.level is None else level_key(atom.level)
    return Name(variable_of(atom), atom.power, level)


def key_of(term: Term) -> Key:
    return tuple(sorted(map(_name, term or (Atom("Intercept"),)), key=str))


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


def readable(term: Term, labels: Mapping[Key, str], compared: Collection[str] = ()) -> str:
    """``labels`` may rename the whole term, or a data column wherever it occurs.

    The variables in ``compared`` show their base too.
    """
    bases = [comparison(atom) for atom in term if variable_of(atom) in compared]
    label = labels.get(key_of(term))
    if label is None:
        label = " × ".join(_word(atom, labels) for atom in term) or "Intercept"
    return f"{label} ({'; '.join(bases)})" if bases else label


def _word(atom: Atom, labels: Mapping[Key, str]) -> str:
    name = _name(atom)
    if (name,) in labels:
        return labels[name,]
    word = labels.get((Name(name.variable),), name.variable)
    if atom.power != 1:
        word += str(atom.power).translate(_RAISED)
    switch = str(atom.level) == "True" and str(atom.base) == "False"
    if name.level is None or (switch and not atom.code.startswith("C(")):
        return word
    return f"{word}: {atom.suffix or level_text(atom.level)}"
