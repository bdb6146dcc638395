"""A pipe table, as GitHub and Pandoc read it."""

from __future__ import annotations

import re

from econ_binary.report.document import Cell, Grid, flat_header


def escape(text: str) -> str:
    text = re.sub(r"([\\`*_{}\[\]|$~^#])", r"\\\1", " ".join(text.splitlines()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _paragraph(text: str) -> str:
    """Keep a note from starting a list, a rule or a block of code."""
    return re.sub(r"^(\d+(?=[.)])|(?=[-+=:]))", r"\1\\", escape(text).strip())


def _cell(cell: Cell) -> str:
    if cell.title:
        return f"*{escape(cell.text).strip()}*"
    return (cell.text if cell.number else escape(cell.text)) + escape(cell.stars)


def to_markdown(grid: Grid) -> str:
    rows = [[escape(name) for name in flat_header(grid.header)]]
    rows += [list(map(_cell, row)) for row in grid.body]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(
        1, [":" + "-" * (w - 2) + ("-" if grid.is_text(j) else ":") for j, w in enumerate(widths)]
    )
    table = "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
    caption = [f"**{escape(grid.caption)}**"] if grid.caption else []
    return "\n\n".join([*caption, table, *map(_paragraph, grid.notes)]) + "\n"
