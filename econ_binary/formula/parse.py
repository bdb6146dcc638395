"""Read a formula with patsy's parser, and refuse the slips that it would let through."""

from __future__ import annotations

import builtins
import functools
import re
from collections import ChainMap
from dataclasses import dataclass, replace
from typing import Any

from patsy.parse_formula import parse_formula

from econ_binary.errors import FormulaError, listing
from econ_binary.formula.expansion import Expansion, Quotients, expand
from econ_binary.formula.expression import Expression
from econ_binary.formula.frames import check_column
from econ_binary.formula.names import quote_names
from econ_binary.formula.resolver import BUILT_IN, read_expression
from econ_binary.formula.scope import callers_names

Product = tuple[Expression, ...]  # the intercept is ()


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: Expression | None
    terms: tuple[Product, ...]
    quotients: Quotients = ()  # each a / b outside I()

    @property
    def expressions(self) -> list[Expression]:
        return list({factor.code: factor for term in self.terms for factor in term}.values())

    @property
    def columns(self) -> list[str]:
        """The data columns on the right-hand side, in the order written."""
        return list(dict.fromkeys(name for factor in self.expressions for name in factor.columns))

    def with_terms(self, terms: list[Product]) -> Formula:
        unique = {frozenset(factor.code for factor in term): term for term in terms}
        return replace(self, terms=tuple(unique.values()))

    def with_expressions(self, new: dict[str, Expression]) -> Formula:
        """Replace the expressions that have these codes."""
        terms = tuple(tuple(new.get(factor.code, factor) for factor in term) for term in self.terms)
        outcome = self.outcome and new.get(self.outcome.code, self.outcome)
        return replace(self, terms=terms, outcome=outcome)

    def with_intercept(self) -> Formula:
        return self.with_terms([(), *self.terms])

    def absorbing(self, factors: tuple[tuple[str, ...], ...]) -> Formula:
        """Add absorbed factors to the text. They hold a constant, so factors keep a base level."""
        if not factors:
            return self
        after_bar = " + ".join(":".join(columns) for columns in factors)
        return replace(self.with_intercept(), text=f"{self.text} | {after_bar}")


def read_formula(text: Any, names: list[Any], option: str | None = None) -> Formula:
    """Read ``y ~ x``, or the one-sided formula given to ``option``.

    Functions and constants of the calling code are captured here, once.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"{option or 'The formula'} must be a string such as '{'' if option else 'y '}~ x1 + "
            f"x2', not a {type(text).__name__}."
        )
    caller = callers_names()
    if not option and "~" not in text and (slip := re.fullmatch(r"([^=()]+)=([^=].*)", text)):
        raise FormulaError(
            f"A formula has ~ where an equation has =. Write '{slip[1].strip()} ~ "
            f"{slip[2].strip()}'."
        )
    source, quoted = quote_names(text, names, ChainMap(caller, BUILT_IN, vars(builtins)))
    left, right, absent, quotients = _parsed(source)
    codes = dict.fromkeys(code for term in left + right for code in term)
    if "." in codes:
        raise FormulaError("A formula has no `.` for all other columns. Use ' + '.join(columns).")
    read = {code: read_expression(quoted.get(code, code), names, caller) for code in codes}
    for expression in read.values():
        for name in expression.columns:
            check_column(name, names, "the formula")
    if option and left:
        raise FormulaError(f"{option} takes only a right-hand side, such as '~ z1 + z2'.")
    if not option and [len(term) for term in left] != [1]:
        counts = " For successes and failures, give trials=." if len(left) == 2 else ""
        raise FormulaError(
            f"{text!r} must have one outcome to the left of ~, as in 'y ~ x1 + x2'.{counts}"
        )
    if left and left[0] in right:
        raise FormulaError(
            f"`{left[0][0]}` is on both sides of the formula. Remove it on the right."
        )
    if absent:
        raise FormulaError(
            f"The formula subtracts {listing(absent)}, which it does not hold: a minus only "
            "removes a term. For a difference write I(a - b), and for a name with a hyphen "
            "Q('a-b'). Otherwise leave it out."
        )
    terms = tuple(tuple(read[code] for code in term) for term in right)
    quotients = tuple(
        (tuple(quoted.get(c, c) for c in top), tuple(quoted.get(c, c) for c in bottom))
        for top, bottom in quotients
    )
    return Formula(" ".join(text.split()), read[left[0][0]] if left else None, terms, quotients)


@functools.lru_cache(256)
def _parsed(text: str) -> Expansion:
    try:
        return expand(parse_formula(" ".join(text.splitlines())))
    except FormulaError:
        raise
    except Exception as error:  # the tokeniser's own errors come through patsy unwrapped
        hint = " For a power write I(x**2), and for all pairs (a + b)**2." if "^" in text else ""
        if "#" in text:
            hint = " Stata's a#b is a:b here, and a##b is a*b."
        if "numbers besides" in str(error):
            hint = " Put arithmetic inside I(), as in I(x / 1000)."
        if re.search(r"[＋～（）：＊]", text):
            hint = " It has full-width punctuation: type ~ + : * ( ) in ASCII."
        reason = getattr(error, "message", error)
        raise FormulaError(f"The formula {text!r} cannot be read: {reason}.{hint}") from error
