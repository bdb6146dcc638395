"""Plain text for a terminal."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Sequence

from wcwidth import wcswidth

from econ_binary.report.document import Cell, Code, Element, Facts, Grid, Heading, Row, positioned

LINE = 88
GAP = 2
_SHARE_LEFT = {"left": 0.0, "centre": 0.5, "right": 1.0}  # of the spare room in a cell


def _width(text: str) -> int:
    return len(text) if text.isascii() else max(wcswidth(text), 0)  # a Chinese character takes two


def _placed(text: str, width: int, share_left: float) -> str:
    spare = max(width - _width(text), 0)
    return " " * int(spare * share_left) + text + " " * (spare - int(spare * share_left))


def _one_line(text: str) -> str:
    return " ".join(text.splitlines()).expandtabs(1)


def _wrapped(text: str, width: int) -> str:
    """Break lines at spaces, but not inside a relation such as * p < 0.05 or E[u | x]."""
    bound = re.sub(r"(?<=\*) (?=p )| [<=|] ", lambda found: found[0].replace(" ", "\0"), text)
    filled = textwrap.fill(bound, width, break_long_words=False, break_on_hyphens=False)
    return filled.replace("\0", " ")


def grid_text(grid: Grid) -> str:
    numbers = [[row[j] for row in grid.body if row[j].aligned] for j in range(grid.width)]
    lefts = [max((len(cell.halves()[0]) for cell in column), default=0) for column in numbers]
    rights = [max((len(c.halves()[1] + c.stars) for c in column), default=0) for column in numbers]

    def content(cell: Cell, column: int) -> str:
        if not cell.aligned:
            return _one_line(cell.text) + cell.stars
        left, right = cell.halves()
        return left.rjust(lefts[column]) + (right + cell.stars).ljust(rights[column])

    widths = [0] * grid.width

    def room(column: int, cell: Cell) -> int:
        return sum(widths[column : column + cell.span]) + GAP * (cell.span - 1)

    cells = [
        item for row in grid.header + grid.body for item in positioned(row) if not item[1].title
    ]
    for column, cell in sorted(cells, key=lambda item: item[1].span):
        widths[column + cell.span - 1] += max(_width(content(cell, column)) - room(column, cell), 0)
    shares = [_SHARE_LEFT[grid.alignment(j)] for j in range(grid.width)]

    def line(row: Row) -> str:
        texts = [
            _placed(content(c, j), room(j, c), shares[j] if c.span == 1 else 0.5)
            for j, c in positioned(row)
        ]
        return (" " * GAP).join(texts).rstrip()

    total = sum(widths) + GAP * (grid.width - 1)
    lines = [_one_line(grid.caption)] if grid.caption else []
    lines.append("─" * total)
    for row in grid.header:
        lines.append(line(row))
        if any(cell.ruled for cell in row):
            rules = [("─" if cell.ruled else " ") * room(j, cell) for j, cell in positioned(row)]
            lines.append((" " * GAP).join(rules).rstrip())
    for section in filter(None, grid.sections):
        lines += ["─" * total, *map(line, section)]
    notes = [_wrapped(note, max(total, 60)) for note in grid.notes]
    return "\n".join([*lines, "─" * total, *notes])


def _facts(facts: Facts) -> str:
    blocks = []
    for column in filter(None, facts.columns):
        label_width = max(_width(label) for label, _ in column) + GAP
        blocks.append(
            [_placed(label, label_width, 0) + _one_line(value) for label, value in column]
        )
    widths = [max(map(_width, block)) + 2 * GAP for block in blocks]
    if sum(widths) > LINE + 12:
        return "\n\n".join("\n".join(block) for block in blocks)
    rows = itertools.zip_longest(*blocks, fillvalue="")
    return "\n".join(
        "".join(map(_placed, row, widths, itertools.repeat(0))).rstrip() for row in rows
    )


def to_text(elements: Sequence[Element]) -> str:
    pieces: list[str] = []
    for previous, element in itertools.pairwise([None, *elements]):
        if isinstance(element, Heading):
            pieces.append(("\n" if previous else "") + element.text)
        elif isinstance(element, Grid):
            pieces.append(grid_text(element))
        elif isinstance(element, Facts):
            pieces.append(("\n" if isinstance(previous, str | Code) else "") + _facts(element))
        elif isinstance(element, Code):
            pieces.append(textwrap.indent(element.text, "    "))
        elif isinstance(element, str):
            pieces.append(_wrapped(element, LINE))
    return "\n".join(pieces)
