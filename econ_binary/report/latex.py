"""Text as LaTeX: escaped, unless the user marked it as `Latex`."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from econ_binary.report.document import Latex

_MATHS = {
    "†": r"\dagger",
    "‡": r"\ddagger",
    "≈": r"\approx",
    "∞": r"\infty",
    "√": r"\surd",
    "∈": r"\in",
    "∂": r"\partial",
    "∆": r"\Delta",
    "∑": r"\Sigma",
    "ς": r"\varsigma",
    "′": "'",
    "″": "''",
}
_ESCAPES = {
    **dict.fromkeys(map(chr, range(32)), " "),
    **{character: "\\" + character for character in "_%&$#{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\n": " ",
    "×": r"$\times$",
    "−": "$-$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "≠": r"$\neq$",
    **{raised: rf"\textsuperscript{{{digit}}}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{lowered: rf"\textsubscript{{{digit}}}" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{sign: rf"$^{{{plain}}}$" for sign, plain in zip("⁺⁻⁼⁽⁾ⁿⁱ", "+-=()ni", strict=True)},
    **{
        sign: rf"$_{{{plain}}}$"
        for sign, plain in zip("₊₋₌₍₎ₐₑₒₓₕₖₗₘₙₚₛₜᵢⱼ", "+-=()aeoxhklmnpstij", strict=True)
    },
    **{sign: f"${command}$" for sign, command in _MATHS.items()},
    # LaTeX's default font encoding lacks these, and T1 needs no package.
    **{sign: rf"{{\fontencoding{{T1}}\selectfont {sign}}}" for sign in "ĄąĘęĮįŲųǪǫÞþÐðĐđŊŋ«»‹›„‚"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧο", "ABEZHIKMNOPTYXo", strict=True)),
    **dict.fromkeys("\t\r\u2002\u2003\u2007\u2009\u200a\u202f\u3000", " "),
    **dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff\ufffe\uffff", ""),
    **{
        letter: "$\\"
        + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
        + "$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{
        letter: "$\\"
        + unicodedata.name(letter).split()[-1].title().replace("Lamda", "Lambda")
        + "$"
        for letter in "ΓΔΘΛΞΠΣΦΨΩ"
    },
}
_TRANSLATION = str.maketrans(_ESCAPES)


def escape(text: str) -> str:
    if isinstance(text, Latex):
        return text.source
    escaped = re.sub(r"-(?=-)", "-{}", unicodedata.normalize("NFC", text).translate(_TRANSLATION))
    # After a line's \\, a leading [ or * would be read as its argument.
    return "{}" + escaped if escaped.lstrip().startswith(("[", "*")) else escaped


def joined(parts: Iterable[str], separator: str = "") -> str:
    """Join texts so that any `Latex` among them stays LaTeX."""
    texts = list(parts)
    plain = separator.join(texts)
    if not any(isinstance(text, Latex) for text in texts):
        return plain
    return Latex(escape(separator).join(map(escape, texts)), plain)
