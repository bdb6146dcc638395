"""Column names that are no Python identifiers, such as ``hours-per-week`` or ``Age (years)``."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Container
from typing import Any

from econ_binary.errors import warn

STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_OPERATOR_BEFORE = re.compile(r"(^|[-+*/:~(,\[=<>&|%^])\s*$")
_OPERATOR_AFTER = re.compile(r"\s*($|[-+*/:~),\]=<>!&|%^.])")


def quote_names(text: str, names: list[Any], known: Container[str]) -> tuple[str, dict[str, str]]:
    """Put Q() around each column name that the formula would otherwise misread.

    ``known`` holds the functions and constants at hand. Returns the new text, and the name
    behind each Q() that was added.
    """
    odd = [name for name in names if isinstance(name, str) and _is_odd(name) and name in text]
    if not odd:
        return text, {}
    quoted: dict[str, str] = {}
    calls: list[bool] = []  # for each open bracket, whether it holds Python and not terms

    def rewrite(match: re.Match[str]) -> str:
        name, before = match["name"], text[: match.start()]
        if match[0] in ("(", "["):
            calls.append(bool(re.search(r"[\w)\]]\s*$", before)))
        elif match[0] in (")", "]") and calls:
            calls.pop()
        if not name or not _OPERATOR_BEFORE.search(before):
            return match[0]
        in_python = any(calls)
        if _reads_by_itself(name, names, known, in_python):
            if in_python or "-" not in name or "(" in name:
                return name
            warn(
                f"`{name}` is read as the column of that name. If you meant a subtraction, "
                f"write it with spaces, as {name.replace('-', ' - ')}. Q({name!r}) silences this."
            )
        quoted[f"Q({name!r})"] = name
        return f"Q({name!r})"

    longest_first = "|".join(map(re.escape, sorted(odd, key=len, reverse=True)))
    pattern = rf"(?<![\w.])(?P<name>{longest_first})(?={_OPERATOR_AFTER.pattern})|{STRING}|[][()]"
    return re.sub(pattern, rewrite, text), quoted


def as_term(name: str) -> str:
    """Spell a column's name so that a formula reads it as that column."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"


def _is_odd(name: str) -> bool:
    dotted = all(part.isidentifier() for part in name.split("."))
    number = re.fullmatch(r"[-+]?[\d.]+", name)
    return not dotted and not number and name == name.strip() and bool(re.search(r"\w", name))


def _reads_by_itself(name: str, names: list[Any], known: Container[str], in_python: bool) -> bool:
    """Tell whether the text also means something as it stands, as ``a:b`` or ``log(x)`` may."""
    try:
        tree = ast.parse(name if in_python else name.replace(":", "*"), mode="eval")
    except SyntaxError:
        return False
    if not in_python and not _is_terms(tree.body):
        return False
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    used = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return (
        any(node.id in names for node in used)
        and all(
            node.id in known if node in called else node.id in names or node.id in known
            for node in used
        )
        and (in_python or bool(called) or all(node.id in names for node in used))
    )


def _is_terms(node: ast.expr) -> bool:
    if not isinstance(node, ast.BinOp):
        return isinstance(node, ast.Name | ast.Call)
    if isinstance(node.right, ast.Constant):  # as in x - 1
        sets_intercept = isinstance(node.op, ast.Add | ast.Sub) and node.right.value in (0, 1)
        return sets_intercept and _is_terms(node.left)
    joins = isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Div)
    return joins and _is_terms(node.left) and _is_terms(node.right)
