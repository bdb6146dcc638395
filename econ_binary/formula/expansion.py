"""Expand a formula's operators into its terms, by patsy's rules but with a limit on their count."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from patsy.desc import Evaluator, IntermediateExpr
from patsy.infix_parser import ParseNode

from econ_binary.errors import FormulaError
from econ_binary.formula.columns import MOST_COLUMNS

Codes = tuple[tuple[str, ...], ...]  # each term's factors; the intercept is ()


Quotients = tuple[tuple[tuple[str, ...], tuple[str, ...]], ...]  # the codes on either side of /


class Expansion(NamedTuple):
    left: Codes
    right: Codes
    absent: tuple[str, ...]  # terms that are subtracted, but were not there
    quotients: Quotients  # each a / b outside I(), which patsy reads as a + a:b


def expand(tree: Any) -> Expansion:
    expander = _Expander()
    description = expander.eval(tree, require_evalexpr=False)
    left, right = (
        tuple(tuple(factor.code for factor in term.factors) for term in side)
        for side in (description.lhs_termlist, description.rhs_termlist)
    )
    return Expansion(left, right, tuple(expander.absent), tuple(expander.quotients))


def _check_count(terms: int, allowance: int = 1) -> None:
    if terms > allowance * MOST_COLUMNS:
        raise FormulaError(
            f"The formula expands to more than {MOST_COLUMNS:,} terms, which is the limit. Each * "
            "doubles their number: join with + what need not interact, or write (a + b + c)**2 "
            "for all pairs."
        )


def _codes_in(tree: Any) -> tuple[str, ...]:
    if tree.type == "PYTHON_EXPR":
        return (str(tree.token.extra),)
    return tuple(code for part in tree.args for code in _codes_in(part))


class _Expander(Evaluator):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.absent: list[str] = []
        self.quotients: list[tuple[tuple[str, ...], tuple[str, ...]]] = []

    def eval(self, tree: Any, require_evalexpr: bool = True) -> Any:
        if hasattr(tree, "terms"):
            return tree.terms
        if tree.type == "~" or len(tree.args) != 2:
            return super().eval(tree, require_evalexpr)
        if tree.type in ("+", "-"):
            return self._sum(tree)
        self._check_operands(tree)
        left = self.eval(tree.args[0])
        if tree.type == "**":
            power = str(getattr(tree.args[1].token, "extra", ""))
            orders = range(1, min(int(power), len(left.terms)) + 1) if power.isdigit() else ()
            if all(len(term.factors) == 1 for term in left.terms):
                _check_count(sum(math.comb(len(left.terms), order) for order in orders))
            else:  # many products coincide, so find their number one order at a time
                products = left
                for _ in orders[1:]:
                    products = self._product(":", tree, left, products)
            return self._apply("**", tree, left, tree.args[1])
        return self._product(tree.type, tree, left, self.eval(tree.args[1]))

    def _product(self, operator: str, tree: Any, left: Any, right: Any) -> Any:
        _check_count(len(left.terms) * len(right.terms), allowance=20)
        return self._apply(operator, tree, left, self._known(right, tree))

    def _sum(self, tree: Any) -> Any:
        """Walk a chain of + and - in a loop. patsy recurses for each, and runs out of stack."""
        chain = []
        while tree.type in ("+", "-") and len(tree.args) == 2:
            chain.append(tree)
            tree = tree.args[0]
        total, pending = self.eval(tree), []
        for link in reversed(chain):
            right = self.eval(link.args[1])
            if link.type == "+" and not right.intercept and right.terms:
                pending += right.terms
                _check_count(len(pending), allowance=20)
                continue
            total, pending = self._extended(total, pending), []
            if link.type == "-":
                held = set(total.terms)
                missing = [term.name() for term in right.terms if term not in held]
                self.absent += missing if len(missing) == len(right.terms) else []
            operand = self._known(right, link) if right.terms else link.args[1]
            total = self._apply(link.type, link, total, operand)
        return self._extended(total, pending)

    def _extended(self, total: Any, terms: list[Any]) -> Any:
        longer = IntermediateExpr(
            total.intercept, total.intercept_origin, total.intercept_removed, [*total.terms, *terms]
        )
        _check_count(len(longer.terms))
        return longer

    def _known(self, terms: Any, tree: Any) -> Any:
        node = ParseNode("known", None, [], tree.origin)
        node.terms = terms
        return node

    def _apply(self, operator: str, tree: Any, left: Any, right: Any) -> Any:
        node = ParseNode(operator, tree.token, [self._known(left, tree), right], tree.origin)
        result = super().eval(node)
        _check_count(len(result.terms))
        return result

    def _check_operands(self, tree: Any) -> None:
        if tree.type == "/":
            self.quotients.append((_codes_in(tree.args[0]), _codes_in(tree.args[1])))
        if tree.type == "/" or tree.args[0].type != "PYTHON_EXPR":
            return
        left, right = (getattr(side.token, "extra", None) for side in tree.args)
        if tree.type == "**" or left == right:
            power = right if tree.type == "**" else 2
            raise FormulaError(
                f"In a formula `{left}{tree.type}{right}` means just `{left}`. "
                f"For a power write I({left}**{power})."
            )
