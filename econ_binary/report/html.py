"""HTML for Jupyter. It sets no colour of its own, so it suits light and dark themes."""

from __future__ import annotations

import base64
import html
from collections.abc import Sequence

from econ_binary.report.document import (
    Cell,
    Code,
    Element,
    Facts,
    Grid,
    Heading,
    Picture,
    positioned,
)

# The class is repeated to outrank Jupyter's own rules for tables.
STYLE = (
    "<style>.eb{max-width:60em;overflow-x:auto}"
    ".eb.eb.eb table{border-collapse:collapse;margin:.5em 0;font-variant-numeric:tabular-nums;"
    "table-layout:auto;color:inherit;font-size:inherit}"
    ".eb.eb.eb tr{background:none}"
    ".eb.eb.eb :is(td,th){padding:.15em .6em;text-align:right;vertical-align:baseline;"
    "border:0;max-width:none}"
    ".eb.eb.eb .c{text-align:center}.eb.eb.eb .l{text-align:left}.eb.eb.eb .n{white-space:nowrap}"
    ".eb.eb.eb table.g{border-top:2px solid;border-bottom:2px solid}"
    ".eb.eb.eb .g tbody{border-top:1px solid}.eb.eb.eb .u{background:"
    "linear-gradient(currentColor 0 0) bottom/calc(100% - 1em) 1px no-repeat}"
    ".eb .n::before{content:attr(data-l);visibility:hidden}"
    ".eb .n::after{content:attr(data-r);visibility:hidden}"
    ".eb .f{display:flex;flex-wrap:wrap;gap:0 2em;align-items:start}.eb .k{opacity:.7}"
    ".eb.eb.eb caption{caption-side:top;text-align:left;font-weight:600;color:inherit}"
    ".eb.eb.eb p{margin:.3em 0;text-align:left}.eb .s{font-size:.9em}"
    ".eb.eb.eb p.h{font-weight:600;margin-top:.8em}"
    ".eb.eb.eb pre{margin:.3em 0;white-space:pre-wrap;font-family:monospace;"
    "background:none;color:inherit}</style>"
)


_SIDES = {"left": "l", "centre": "c", "right": ""}


def escape(text: str) -> str:
    # A dollar alone in its element cannot pair up with another and be typeset as mathematics.
    return html.escape(text).replace("$", "<span>$</span>")


def _cell(cell: Cell, tag: str, classes: str, padding: tuple[str, str] = ("", "")) -> str:
    text = cell.text.replace("-", "−") if cell.number else cell.text
    attributes = {
        "class": f"{classes} n".strip() if cell.number else classes.strip(),
        "colspan": str(cell.span) if cell.span > 1 else "",
        "data-l": padding[0].replace("-", "−"),
        "data-r": padding[1].replace("-", "−"),
    }
    written = "".join(
        f' {name}="{html.escape(value)}"' for name, value in attributes.items() if value
    )
    return f"<{tag}{written}>{escape(text + cell.stars)}</{tag}>"


def _grid(grid: Grid) -> str:
    sides = [_SIDES[grid.alignment(j)] for j in range(grid.width)]
    lines = ['<table class="g">']
    if grid.caption:
        lines.append(f"<caption>{escape(grid.caption)}</caption>")
    lines.append("<thead>")
    for row in grid.header:
        cells = []
        for column, cell in positioned(row):
            side = sides[column] if cell.span == 1 else "c"
            cells.append(_cell(cell, "th", f"{side} u" if cell.ruled else side))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    lines.append("</thead>")
    paddings = iter(grid.padding())
    for section in filter(None, grid.sections):
        lines.append("<tbody>")
        for row in section:
            cells = [
                _cell(cell, "td", side, pad)
                for cell, side, pad in zip(row, sides, next(paddings), strict=True)
            ]
            if row[0].title:
                cells = [f'<td class="l" colspan="{grid.width}"><i>{escape(row[0].text)}</i></td>']
            lines.append(f"<tr>{''.join(cells)}</tr>")
        lines.append("</tbody>")
    return "\n".join(
        [*lines, "</table>", *(f'<p class="s">{escape(note)}</p>' for note in grid.notes)]
    )


def _element(element: Element) -> str:
    if isinstance(element, Grid):
        return _grid(element)
    if isinstance(element, Heading):
        return f'<p class="h">{escape(element.text)}</p>'
    if isinstance(element, Code):
        return f"<pre>{escape(element.text)}</pre>"
    if isinstance(element, Picture):
        source = f"data:image/png;base64,{base64.b64encode(element.png).decode()}"
        return f'<img width="440" alt="{html.escape(element.description)}" src="{source}">'
    if isinstance(element, Facts):
        tables = [
            "".join(
                f'<tr><td class="l k">{escape(k)}</td><td class="l">{escape(v)}</td></tr>'
                for k, v in column
            )
            for column in element.columns
        ]
        return (
            '<div class="f">'
            + "".join(f"<table>{rows}</table>" for rows in tables if rows)
            + "</div>"
        )
    return f"<p>{escape(element)}</p>"


def to_html(elements: Sequence[Element]) -> str:
    return "\n".join([f'<div class="eb">{STYLE}', *map(_element, elements), "</div>"])
