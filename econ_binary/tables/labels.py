"""Readable labels for design columns: exper², region: west, a × b."""

from __future__ import annotations

import re
from collections.abc import Mapping

from econ_binary.formula.constraints import squeezed

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def pieces(term: str) -> list[str]:
    """Split an interaction at the colons that stand outside brackets."""
    depth, parts = 0, [""]
    for character in term:
        depth += (character in "([") - (character in ")]")
        if character == ":" and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def _split_level(piece: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(Q\(.*?['\"]\)|\w+\(.*\)|[^[]+)\[(.*)\]", piece, re.DOTALL)
    return (found[1], found[2]) if found else (piece, None)


def _unwrapped(code: str) -> str:
    code = re.sub(
        r"""\bQ\((['"])(.*?)\1\)""",
        r"\2",
        re.sub(r"""^C\((Q\(.*?['"]\)|[^,()]+)(,.*)?\)$""", r"\1", code),
    )
    return re.sub(r"^I\((.*)\)$", r"\1", code).replace("np.", "")


def key_of(term: str) -> str:
    """Spell a term so that its coefficient and its effect share a row: C(k)[T.1] and k[T.1]."""
    keys = []
    for code, level in map(_split_level, pieces(term)):
        name = squeezed(_unwrapped(code))
        keys.append(
            name if level is None else f"{name}[{re.sub(r'^(T[.])|(?<=[0-9])[.]0$', '', level)}]"
        )
    return ":".join(sorted(keys))


def readable(term: str, labels: Mapping[str, str]) -> str:
    """``labels`` may rename the whole term, or a data column wherever it occurs."""
    known = {key_of(name): label for name, label in labels.items()}
    if key_of(term) in known:
        return known[key_of(term)]
    words = []
    for piece in pieces(term):
        code, level = _split_level(piece)
        power = re.fullmatch(r"(.+?)\s*\*\*\s*(\d+)", name := _unwrapped(code))
        base = (
            power[1]
            if power and (power[1].isidentifier() or key_of(power[1]) in known or "Q(" in code)
            else name
        )
        word = known.get(key_of(base), base) + (
            power[2].translate(_RAISED) if power and base != name else ""
        )
        if level is not None and not (level == "T.True" and not code.startswith("C(")):
            word += ": " + level.removeprefix("T.")
        words.append(known.get(key_of(piece), word))
    return " × ".join(words)
