"""Read a formula with patsy's parser, and refuse the slips that it would let through."""

from __future__ import annotations

import functools
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import patsy
from patsy.parse_formula import parse_formula

from econ_binary.errors import FormulaError, user_frame
from econ_binary.formula.expression import Expression, read_expression
from econ_binary.formula.frames import check_column

Term = tuple[Expression, ...]  # the intercept is ()
Codes = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: Expression | None
    terms: tuple[Term, ...]

    @property
    def expressions(self) -> list[Expression]:
        return list({factor.code: factor for term in self.terms for factor in term}.values())

    @property
    def columns(self) -> list[str]:
        """The data columns on the right-hand side, in the order written."""
        return list(dict.fromkeys(name for factor in self.expressions for name in factor.columns))

    def with_terms(self, terms: list[Term]) -> Formula:
        unique = {frozenset(factor.code for factor in term): term for term in terms}
        return Formula(self.text, self.outcome, tuple(unique.values()))

    def with_intercept(self) -> Formula:
        return self.with_terms([(), *self.terms])


def read_formula(text: Any, names: list[Any], option: str | None = None) -> Formula:
    """Read ``y ~ x``, or the one-sided formula given to ``option``.

    Functions and constants of the calling code are captured here, once.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"{option or 'The formula'} must be a string such as '{'' if option else 'y '}~ x1 + "
            f"x2', not a {type(text).__name__}."
        )
    left, right = _parsed(text)
    frame, _ = user_frame()
    caller = ChainMap(frame.f_locals, frame.f_globals)
    codes = dict.fromkeys(code for term in left + right for code in term)
    if "." in codes:
        raise FormulaError("A formula has no `.` for all other columns. Use ' + '.join(columns).")
    read = {code: read_expression(code, names, caller) for code in codes}
    for expression in read.values():
        for name in expression.columns:
            check_column(name, names, "the formula")
    if option and left:
        raise FormulaError(f"{option} takes only a right-hand side, such as '~ z1 + z2'.")
    if not option and [len(term) for term in left] != [1]:
        raise FormulaError(f"{text!r} must have one outcome to the left of ~, as in 'y ~ x1 + x2'.")
    if left and left[0] in right:
        raise FormulaError(
            f"`{left[0][0]}` is on both sides of the formula. Remove it on the right."
        )
    terms = tuple(tuple(read[code] for code in term) for term in right)
    return Formula(" ".join(text.split()), read[left[0][0]] if left else None, terms)


@functools.lru_cache(256)
def _parsed(text: str) -> tuple[Codes, Codes]:
    try:
        tree = parse_formula(" ".join(text.splitlines()))
        _refuse_bare_powers(tree)
        description = patsy.ModelDesc.from_formula(tree)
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
    left, right = (
        tuple(tuple(factor.code for factor in term.factors) for term in side)
        for side in (description.lhs_termlist, description.rhs_termlist)
    )
    return left, right


def _nodes(tree: Any) -> Iterator[Any]:
    nodes = [tree]
    while nodes:
        yield (node := nodes.pop())
        nodes.extend(node.args)


def bare_quotients(formula: Formula) -> list[tuple[str, str]]:
    """Return each a / b outside I(), which patsy reads as a + a:b."""
    nodes = _nodes(parse_formula(formula.text)) if "/" in formula.text else ()
    return [
        (node.args[0].token.extra, node.args[1].token.extra)
        for node in nodes
        if node.type == "/" and all(side.type == "PYTHON_EXPR" for side in node.args)
    ]


def _refuse_bare_powers(tree: Any) -> None:
    for node in _nodes(tree):
        if node.type not in ("**", "*", ":") or node.args[0].type != "PYTHON_EXPR":
            continue
        left, right = (getattr(side.token, "extra", None) for side in node.args)
        if node.type == "**" or left == right:
            power = right if node.type == "**" else 2
            raise FormulaError(
                f"In a formula `{left}{node.type}{right}` means just `{left}`. "
                f"For a power write I({left}**{power})."
            )
