"""Read the absorbed factors after a formula's bar, as in ``y ~ x | id + state:year``."""

from __future__ import annotations

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import as_list
from econ_binary.errors import EconBinaryError, FormulaError, warn
from econ_binary.formula.columns import clean
from econ_binary.formula.frames import check_column
from econ_binary.formula.names import STRING
from econ_binary.formula.resolver import read_expression
from econ_binary.formula.scope import callers_names
from econ_binary.numerics.partitions import Partitions

Factors = tuple[tuple[str, ...], ...]  # the data columns of each absorbed factor


def split_formula(
    text: Any,
    absorb: Any,
    frames: Partitions[pd.DataFrame],
    names: list[Any],
    refusal: str | None = None,
) -> tuple[Any, Factors]:
    """Return the formula up to its bar, and the factors after it or in ``absorb``.

    ``refusal`` is the error of a model that takes no bar, whatever follows it.
    """
    bar = _find_bar(text, frames, names) if isinstance(text, str) and "|" in text else None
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


def _find_bar(text: str, frames: Partitions[pd.DataFrame], names: list[Any]) -> int | None:
    """Return the position of the first bar on the right-hand side that does not mean "or"."""
    plain = _without_calls(_masked(text, names))
    for term in re.compile(r"[^-+*/:~()]+").finditer(plain, plain.find("~") + 1):
        if "|" not in term[0]:
            continue
        bars = [i for i in range(*term.span()) if plain[i] == "|"]
        edges = [term.start() - 1, *bars, term.end()]
        operands = [text[a + 1 : b].strip() for a, b in itertools.pairwise(edges)]
        kinds = [_kind(operand, frames, names) for operand in operands]
        if "flag" in kinds and "other" not in kinds:
            either = " | ".join(operands)
            warn(
                f'`{either}` is read as "or", since both sides are true or false. Write '
                f"I({either}) to say so, or absorb={operands[-1]!r} for fixed effects."
            )
        elif plain.count("(", 0, bars[0]) > plain.count(")", 0, bars[0]):
            raise FormulaError(
                f"A term such as (1 | {operands[-1]}) is lme4's random effect. For a random "
                f"intercept leave it out, and use RandomEffectsLogit or RandomEffectsProbit with "
                f"group={operands[-1]!r}. For fixed effects write 'y ~ x | {operands[-1]}'."
            )
        else:
            return bars[0]
    return None


def _kind(code: str, frames: Partitions[pd.DataFrame], names: list[Any]) -> str:
    """Tell whether an operand is True/False ("flag"), 0/1 ("dummy") or anything else."""
    if re.search("[<>=]", _without_calls(_masked(code, names))):
        return "other"  # Python would read x > 1 | d as x > (1 | d), which nobody means
    scope = callers_names()

    def kinds(frame: pd.DataFrame) -> set[str]:
        used = frame[list(expression.columns)].head(100_000).dropna()
        if not len(used):
            return set()
        values = expression.run({name: clean(used[name], name, True)[0] for name in used})
        values = values.to_numpy() if isinstance(values, pd.Series) else values
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
            return {"other"}
        if values.dtype == bool:
            return {"flag"}
        return {"dummy" if ((values == 0) | (values == 1)).all() else "other"}

    try:
        expression = read_expression(code, names, scope)
        if expression.learners or not set(expression.columns) <= set(names):
            return "other"
        found = frames.reading(expression.columns).reduce(kinds, lambda a, b: a | b)
    except EconBinaryError:  # reading the formula proper will say what is wrong
        return "other"
    return found.pop() if len(found) == 1 else "other"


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
