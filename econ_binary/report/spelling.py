"""Read terms that arrive as text: a statsmodels result's names, and the user's options."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from econ_binary.formula.constraints import squeezed
from econ_binary.formula.terms import Atom, Term, Wrapped, whole_atom
from econ_binary.report.names import Key, Name, key_of

UNKNOWN_BASE = "an unknown base"  # patsy's name for a dummy does not tell it


def parse_factor(code: str, columns: Collection[str] = ()) -> Atom:
    if code not in columns and (call := re.fullmatch(r"(mean|sd)\(([^[].*)\)", code)):
        return Wrapped(call[1], call[2], parse_term(call[2])).atom
    quoted = [name for _, name in re.findall(r"""Q\((['"])(.*?)\1\)""", code)]
    known = [name for name in columns if name in code]
    return whole_atom(code, [*known, *quoted, *re.findall(r"[^\W\d]\w*", code)])


def parse_term(text: str, columns: Collection[str] = ()) -> Term:
    """Read a design column's name in patsy's spelling. A name in ``columns`` stays whole."""
    if text in columns:
        return (Atom(text, text),)
    if text == "Intercept":
        return ()
    return tuple(_parse_atom(piece, columns) for piece in _pieces(text))


def _pieces(text: str) -> list[str]:
    """Split an interaction at the colons that stand outside brackets."""
    depth, parts = 0, [""]
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == ":" and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def _parse_atom(piece: str, columns: Collection[str]) -> Atom:
    found = re.fullmatch(r"(Q\(.*?['\"]\)|[\w.]+\(.*?\)|[^[]+)\[(.*)\]", piece, re.DOTALL)
    if piece in columns or not found:
        return parse_factor(piece, columns)
    whole, inside = parse_factor(found[1], columns), found[2]
    if inside.startswith("T."):
        base = "False" if inside == "T.True" else UNKNOWN_BASE
        return replace(whole, level=inside.removeprefix("T."), base=base)
    return replace(whole, level=inside)


class Vocabulary:
    """Finds what the user means by a name in keep=, labels= and their like."""

    def __init__(self, terms: Iterable[tuple[str, Term, frozenset[Key]]]) -> None:
        """Take each term with its printed name and the keys that pick it."""
        self._printed: dict[str, Key] = {}
        self._keys: set[Key] = set()
        for printed, term, names in terms:
            self._printed.setdefault(printed, key_of(term))
            self._keys |= names
        self._variables = {name.variable for key in self._keys for name in key}
        self._loose = {loose_key(key): key for key in sorted(self._keys, key=str)}

    def key(self, text: str) -> Key:
        """Exact names come first. Otherwise spaces and patsy's wrappers are optional."""
        if text in self._variables:
            return (Name(text),)
        if text in self._printed:
            return self._printed[text]
        key = key_of(parse_term(text, self._variables))
        return key if key in self._keys else self._loose.get(loose_key(key), key)


def loose_key(key: Key) -> frozenset[Name]:
    """Return the key without the spaces in its expressions."""
    return frozenset(name._replace(variable=squeezed(name.variable)) for name in key)
