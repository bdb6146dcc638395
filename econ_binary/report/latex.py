"""LaTeX that needs booktabs alone. Phantom digits line the numbers up on their decimal points."""

from __future__ import annotations

import re
import unicodedata

from econ_binary.report.document import Cell, Grid, Latex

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


def _digits(text: str) -> str:
    return text.replace("-", "$-$").replace("<", "$<$").replace("%", r"\%")


def _cell(cell: Cell, padding: tuple[str, str] = ("", "")) -> str:
    stars = (
        rf"\rlap{{\textsuperscript{{{cell.stars.translate(_TRANSLATION)}}}}}" if cell.stars else ""
    )
    if cell.span > 1:
        return rf"\multicolumn{{{cell.span}}}{{c}}{{{escape(cell.text)}}}"
    left, right = (rf"\phantom{{{_digits(pad)}}}" if pad else "" for pad in padding)
    return left + (_digits(cell.text) if cell.number else escape(cell.text)) + stars + right


def to_latex(grid: Grid) -> str:
    columns = "".join("l" if grid.is_text(j) else "c" for j in range(grid.width))
    if any(row[-1].stars for row in grid.body):
        columns += r"@{\hspace{1.3em}}"  # stars take no width, and would run past the rules
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    for row in grid.header:
        lines.append(" & ".join(map(_cell, row)) + r" \\")
        start = 1
        for cell in row:
            if cell.ruled:
                lines.append(rf"\cmidrule(lr){{{start}-{start + cell.span - 1}}}")
            start += cell.span
    paddings = iter(grid.padding(stars=False))
    for section in filter(None, grid.sections):
        lines.append(r"\midrule")
        lines += [" & ".join(map(_cell, row, next(paddings))) + r" \\" for row in section]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if grid.notes:
        # The box is measured so that the notes wrap to the table's own width.
        notes = " ".join(map(escape, grid.notes))
        lines = [r"\sbox0{%", *lines[:-1], r"\end{tabular}}", r"\usebox0\par\smallskip"]
        lines.append(rf"\parbox{{\wd0}}{{\footnotesize\raggedright {notes}}}")
    head = [r"\begin{table}[htbp]", r"\centering"]
    if grid.caption or grid.label:
        head += [rf"\caption{{{escape(grid.caption or '')}}}", r"\smallskip"]
    if grid.label:
        head.append(rf"\label{{{grid.label}}}")
    return "\n".join([*head, *lines, r"\end{table}"]) + "\n"
