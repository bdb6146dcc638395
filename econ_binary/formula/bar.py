"""Read the absorbed factors after a formula's bar, as in ``y ~ x | id + state:year``."""

from __future__ import annotations

import itertools
import re
from typing import Any

from econ_binary.common import as_list
from econ_binary.errors import FormulaError
from econ_binary.formula.frames import check_column
from econ_binary.formula.names import STRING

Factors = tuple[tuple[str, ...], ...]  # the data columns of each absorbed factor


def split_formula(
    text: Any, absorb: Any, names: list[Any], refusal: str | None = None
) -> tuple[Any, Factors]:
    """Return the formula up to its bar, and the factors after it or in ``absorb``.

    ``refusal`` is the error of a model that takes no bar, whatever follows it.
    """
    bar = _find_bar(text, names) if isinstance(text, str) and "|" in text else None
    if bar is not None and refusal:
        raise FormulaError(refusal)
    if bar is not None and absorb is not None:
        raise FormulaError("Give the absorbed factors after the bar or in absorb=, not in both.")
    if bar is not None:
        if text[:bar].rstrip().endswith("~"):
            raise FormulaError("The formula has no regressor before its bar. Write 'y ~ x | id'.")
        return text[:bar], _factors([text[bar + 1 :]], names, "after the bar")
    if absorb is None:
        return text, ()
    given = as_list(absorb)
    if not all(isinstance(item, str) for item in given):
        raise FormulaError("absorb= takes names of data columns, as in ['id', 'state:year'].")
    return text, _factors(given, names, "absorb=")


def _masked(text: str, names: list[Any]) -> str:
    """Blank out strings, and column names that hold operators. Positions stay as they are."""
    text = re.sub(STRING, lambda found: "_" * len(found[0]), text)
    odd = [n for n in names if isinstance(n, str) and re.search(r"\w", n) and n in text]
    for name in sorted((n for n in odd if not n.isidentifier()), key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(name)}(?![\w.])", "_" * len(name), text)
    return text


def _without_calls(text: str) -> str:
    """Blank out what is Python, inside calls and subscripts, and leave the formula's own signs."""
    letters, calls = [], []
    for position, letter in enumerate(text):
        if letter in "([{":
            calls.append(letter != "(" or bool(re.search(r"[\w)\]|]\s*$", text[:position])))
        letters.append("_" if any(calls) else letter)
        if letter in ")]}" and calls:
            calls.pop()
    return "".join(letters)


def _find_bar(text: str, names: list[Any]) -> int | None:
    """Return the position of the first bar on the right-hand side, outside any call."""
    plain = _without_calls(_masked(text, names))
    if (bar := plain.find("|", plain.find("~") + 1)) < 0:
        return None
    if plain.count("(", 0, bar) > plain.count(")", 0, bar):
        group = text[bar + 1 :].partition(")")[0].strip("| ")
        raise FormulaError(
            f"A term such as (1 | {group}) is lme4's random effect. For a random intercept leave "
            f"it out, and use RandomEffectsLogit or RandomEffectsProbit with group={group!r}. For "
            f"fixed effects write 'y ~ x | {group}', and for \"a or b\" I(a | b)."
        )
    return bar


def _factors(given: list[str], names: list[Any], role: str) -> Factors:
    found: dict[frozenset[str], tuple[str, ...]] = {}
    for text in given:
        if re.search(r"[|~]", _masked(text, names)):
            raise FormulaError(
                "A formula takes one bar, with the absorbed factors after it, as in "
                "'y ~ x | id + year'. Give instruments as endogenous='x', instruments='~ z', and "
                "clusters as fit(cluster='id')."
            )
        for term in _split(text, r"\+", names):
            columns = [_column(piece, names, role) for piece in _split(term, "[:^]", names)]
            found.setdefault(frozenset(columns), tuple(dict.fromkeys(columns)))
    return tuple(found.values())


def _split(text: str, sign: str, names: list[Any]) -> list[str]:
    cuts = [-1, *(found.start() for found in re.finditer(sign, _masked(text, names))), len(text)]
    return [text[a + 1 : b].strip() for a, b in itertools.pairwise(cuts)]


def _column(text: str, names: list[Any], role: str) -> str:
    if text not in names and (wrapped := re.fullmatch(r"C\((.*)\)", text)):
        text = wrapped[1].strip()
    if text not in names and (quoted := re.fullmatch(r"Q\(\s*(['\"])(.*)\1\s*\)", text)):
        text = quoted[2]
    elif text not in names and (not text or text.isdigit() or re.search(r"[][()*/]", text)):
        raise FormulaError(
            f"The absorbed factors ({role}) must be data columns or their combinations, as in "
            f"id + state:year, and {text!r} is not. Compute it as a column first. A slope for each "
            "level goes before the bar, as in x:C(state)."
        )
    check_column(text, names, role)
    return text
