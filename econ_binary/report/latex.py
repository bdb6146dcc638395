"""Text and grids as LaTeX."""

from __future__ import annotations

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from econ_binary.report.document import Cell, Grid, Latex, Row, positioned

# --------------------------------------------------------------------------------------------------
# Text as LaTeX: escaped, unless the user marked it as `Latex`.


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


# --------------------------------------------------------------------------------------------------
# How wide a table's columns are on paper, and where its long headings break.


NARROWEST_HEADING = 11  # characters: the width of a usual number with its stars
LONGEST_LABEL = 28  # characters, in a table that is short of room


def column_lengths(grid: Grid, wrapped: bool) -> list[int]:
    """Return each column's width in characters; ``wrapped`` breaks headings and long labels."""
    body = [row for row in grid.body if not row[0].title]
    lengths = []
    for column in zip(*body, strict=True):
        halves = [cell.halves() for cell in column if cell.aligned]
        numbers = sum(max(map(len, side)) for side in zip(*halves, strict=True))
        lengths.append(max(numbers, *(len(cell.text) for cell in column)))
    if wrapped:
        lengths[0] = min(lengths[0], LONGEST_LABEL)
    headings = [item for row in grid.header for item in positioned(row)]
    for start, cell in sorted(headings, key=lambda item: item[1].span):
        spanned = range(start, start + cell.span)
        room = room_for_heading(lengths, start, cell.span)
        lines = broken(cell.text, room) if wrapped else [cell.text]
        lacking = max(map(len, lines)) - sum(lengths[j] for j in spanned) - 2 * (cell.span - 1)
        for j in spanned:
            lengths[j] += max(-(-lacking // cell.span), 0)
    return lengths


def room_for_heading(lengths: list[int], start: int, span: int) -> int:
    return max(sum(lengths[start : start + span]) + 2 * (span - 1), NARROWEST_HEADING)


def broken(text: str, room: int) -> list[str]:
    return textwrap.wrap(text, room, break_long_words=False) or [""]


# --------------------------------------------------------------------------------------------------
# A grid as a LaTeX table that needs booktabs alone.


# In points, for 10-point type.
CHARACTER = 4.8
NARROW_PAGE = 345  # the text of a plain article
WIDE_PAGE = 470  # with one-inch margins
PAGE_LINES = 41  # that a plain article has room for, beside a caption and the rules
WAITING_FLOATS = 12  # LaTeX holds only so many before it must be told to print them

_IN_NUMBERS = str.maketrans({"-": "$-$", "<": "$<$", "%": r"\%", "{": r"\{", "}": r"\}"})


@dataclass(frozen=True)
class Tabular:
    """Phantom digits line the numbers up on their decimal points, unless the cells are ``plain``.

    A table too wide for the page has its headings and labels broken into lines, and then its type
    made smaller. ``fit_width`` scales down whatever is still too wide.
    """

    grid: Grid
    plain: bool = False
    fit_width: bool = False

    def source(self, placement: str = "htbp") -> str:
        """A float cannot break, and LaTeX drops what passes the page. So there may be several."""
        pages, floats = self._pages(), []
        for number, rows in enumerate(pages):
            lines = [rf"\begin{{table}}[{placement}]", r"\centering", *self._caption(number > 0)]
            lines += [*self._size(), *self._with_notes(rows, rows is pages[-1]), r"\end{table}"]
            if (number + 1) % WAITING_FLOATS == 0:
                lines.append(r"\clearpage")
            floats.append("\n".join(lines) + "\n")
        return "\n".join(floats)

    def _caption(self, continued: bool) -> list[str]:
        grid = self.grid
        if not (grid.caption or grid.label):
            return []
        text = escape(grid.caption or "")
        if continued:
            return [
                r"\addtocounter{table}{-1}",
                rf"\caption[]{{{text} (continued)}}",
                r"\smallskip",
            ]
        label = [rf"\label{{{grid.label}}}"] if grid.label else []
        return [rf"\caption{{{text}}}", r"\smallskip", *label]

    def _pages(self) -> list[range]:
        """Return the body's rows on each page. An estimate keeps the rows below it."""
        body = self.grid.body
        room = PAGE_LINES - len(self.grid.header)
        if self._wrapped:  # its type is small, with lines of 11 points for 12
            room = PAGE_LINES * 12 // 11 - 3 * len(self.grid.header)
        per_line = max(_points(self._lengths) / CHARACTER, 20)
        notes = sum(len(" ".join(line)) // per_line + 1 for line in self.grid.note_lines)
        heights = [self._height(row) for row in body]
        heights[-1] += min(int(0.8 * notes) + len(self.grid.sections), room - 4)
        breaks = [i for i in range(1, len(body)) if body[i][0].text and not body[i - 1][0].title]
        starts, previous = [0], 0
        for end in [*breaks, len(body)]:
            if sum(heights[starts[-1] : end]) > room and previous > starts[-1]:
                starts.append(previous)
            previous = end
        return list(map(range, starts, [*starts[1:], len(body)]))

    def _height(self, row: Row) -> int:
        if not self._wrapped:
            return 1
        return max(len(broken(row[0].text, LONGEST_LABEL)), 1)

    @cached_property
    def _wrapped(self) -> bool:
        return _points(column_lengths(self.grid, wrapped=False)) > NARROW_PAGE

    @cached_property
    def _lengths(self) -> list[int]:
        return column_lengths(self.grid, self._wrapped)

    @cached_property
    def _paddings(self) -> list[list[tuple[str, str]]]:
        return list(self.grid.padding(stars=False))

    def _size(self) -> list[str]:
        width = _points(self._lengths)
        if width <= NARROW_PAGE:
            return []
        return [
            r"\small" if width <= WIDE_PAGE else r"\footnotesize",
            r"\setlength{\tabcolsep}{4pt}",
        ]

    def _with_notes(self, rows: range, last: bool) -> list[str]:
        table = "\n".join(self._tabular(rows))
        if self.fit_width:
            shrunk = r"\ifdim\width>\linewidth\linewidth\else\width\fi"
            table = f"\\resizebox{{{shrunk}}}{{!}}{{%\n{table}}}"
        if not (self.grid.notes and last):
            return [table]
        lines = (" ".join(map(escape, line)) for line in self.grid.note_lines)
        notes = r"\footnotesize\raggedright " + "\\par\n".join(lines)
        if self.plain:
            return [table, r"\par\smallskip", rf"\parbox{{\linewidth}}{{{notes}}}"]
        # The box is measured so that the notes wrap to the table's own width.
        return [r"\sbox0{%", table + "}", r"\usebox0\par\smallskip", rf"\parbox{{\wd0}}{{{notes}}}"]

    def _tabular(self, rows: range) -> list[str]:
        grid = self.grid
        columns = "".join(map(self._column, range(grid.width)))
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        for row in grid.header:
            cells = positioned(row)
            lines.append(" & ".join(self._heading(cell, start) for start, cell in cells) + r" \\")
            lines += [
                rf"\cmidrule(lr){{{start + 1}-{start + cell.span}}}"
                for start, cell in cells
                if cell.ruled
            ]
        body, paddings = grid.body, self._paddings
        ruled = {rows.start, *itertools.accumulate(map(len, grid.sections))}
        for i in rows:
            lines += [r"\midrule"] * (i in ruled) + [self._row(body[i], paddings[i])]
        return [*lines, r"\bottomrule", r"\end{tabular}"]

    def _column(self, j: int) -> str:
        """Stars take no width, so they need room before the next column or the end of the rules."""
        kind = "l" if self.grid.is_text(j) else "c"
        if self.plain or not any(row[j].stars for row in self.grid.body):
            return kind
        return kind + (r"@{\hspace{1.3em}}" if j == self.grid.width - 1 else r"@{\hspace{1.45em}}")

    def _heading(self, cell: Cell, start: int) -> str:
        text = self._stacked(cell.text, room_for_heading(self._lengths, start, cell.span), "c")
        return rf"\multicolumn{{{cell.span}}}{{c}}{{{text}}}" if cell.span > 1 else text

    def _stacked(self, text: str, room: int, side: str) -> str:
        """Break a text into lines. The last stands level with the rest of the row."""
        if not self._wrapped or isinstance(text, Latex) or len(lines := broken(text, room)) == 1:
            return escape(text)
        rows = r"\\ ".join(map(escape, lines))
        return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{rows}\end{{tabular}}"

    def _row(self, row: Row, paddings: list[tuple[str, str]]) -> str:
        if row[0].title:
            return rf"\multicolumn{{{len(row)}}}{{l}}{{\textit{{{escape(row[0].text)}}}}} \\[2pt]"
        label = self._stacked(row[0].text, LONGEST_LABEL, "l")
        return " & ".join([label, *map(self._cell, row[1:], paddings[1:])]) + r" \\"

    def _cell(self, cell: Cell, padding: tuple[str, str]) -> str:
        text = cell.text.translate(_IN_NUMBERS) if cell.number else escape(cell.text)
        marks = cell.stars.replace("†", r"\dagger").replace("‡", r"\ddagger")
        stars = f"$^{{{marks}}}$" if marks else ""
        if self.plain:
            return text + stars
        left, right = (
            rf"\phantom{{{pad.translate(_IN_NUMBERS)}}}" if pad else "" for pad in padding
        )
        return left + text + (rf"\rlap{{{stars}}}" if stars else "") + right


def _points(lengths: list[int]) -> float:
    return CHARACTER * sum(lengths) + 12 * len(lengths)
