"""Linear hypotheses such as ``educ = age, kids = 0``, in labels as they are printed."""

from __future__ import annotations

import re

import numpy as np
import patsy

from econ_binary.common import Array
from econ_binary.errors import FormulaError, suggestion


def squeezed(label: str) -> str:
    return "".join(label.split())


def linear_hypothesis(text: str, labels: list[str]) -> tuple[Array, Array]:
    """Return R and r of R b = r. Spaces inside a label are optional."""
    position = {squeezed(label): i for i, label in enumerate(labels)} | {
        x: i for i, x in enumerate(labels)
    }
    spellings = (
        r"\s*".join(map(re.escape, squeezed(x))) for x in sorted(labels, key=len, reverse=True)
    )
    used: dict[int, str] = {}

    def placeholder(match: re.Match[str]) -> str:
        index = position.get(match[0], position[squeezed(match[0])])
        return used.setdefault(index, f"\0{index}\0")

    def label_of(match: re.Match[str]) -> str:
        return labels[int(match[1] or match[2])]

    plain = re.sub(rf"(?<![\w.\]@])(?:{'|'.join(spellings)})(?![\w.\[@])", placeholder, text)
    _refuse_bare_sums(text, plain)
    numbers_removed = re.sub(r"\0\d+\0|(?<![\w.])\.?\d[\d.]*([eE][-+]?\d+)?", " ", plain)
    if strangers := re.findall(r"[^-+*/=,()\s]+", numbers_removed):
        raise FormulaError(
            f"The hypothesis {text!r} has `{strangers[0]}`, which is not an estimate's label. "
            f"{suggestion(strangers[0], labels)}"
        )
    try:
        constraint = patsy.DesignInfo(list(used.values())).linear_constraint(
            plain.replace("==", "=")
        )
    except (patsy.PatsyError, AssertionError, ValueError) as error:
        reason = re.sub(
            r"\0(\d+)\0|\\x00(\d+)\\x00", label_of, str(getattr(error, "message", error))
        )
        raise FormulaError(
            f"The hypothesis {text!r} cannot be read: {reason}. Write "
            "linear equations such as 'a = 2*b, c = 0', or pass a function of params for a "
            "nonlinear one."
        ) from error
    matrix = np.zeros((len(constraint.coefs), len(labels)))
    matrix[:, list(used)] = constraint.coefs
    return matrix, constraint.constants[:, 0]


def _refuse_bare_sums(text: str, plain: str) -> None:
    """Refuse ``"a + b"`` without an equals sign.

    A user of R means two hypotheses by it, and patsy would test the sum. ``plain`` is the text
    without labels.
    """
    for piece in plain.split(","):
        if "=" not in piece and re.search(r"\S\s*(?<!\d[eE])\+", piece):
            raise FormulaError(
                f"The hypothesis {text!r} can mean two things. To test that each is zero, write "
                f"{re.sub(r' *[+] *', ', ', text)!r}. To test their sum, write {text + ' = 0'!r}."
            )
