"""Excel and CSV, in which no label can turn into a formula."""

from __future__ import annotations

import csv
import io
import math
import re
from typing import Any

from econ_binary.report.document import Cell, Grid, flat_header, positioned
from econ_binary.report.office import require_extra, xml_safe


def to_csv(grid: Grid) -> str:
    """Write one unrounded number to a cell. Excel would read (0.05) as a negative number."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_inert, flat_header(grid.header)))
    label = ""
    for stub, *cells in grid.body:
        label = stub.text or label
        contents = list(map(_contents, cells))
        for name in dict.fromkeys(name for content in contents for name in content) or [""]:
            heading = _inert(f"{label} ({name})" if name else label)
            writer.writerow([heading, *(content.get(name, "") for content in contents)])
    for note in filter(None, [grid.caption, *grid.notes]):
        writer.writerow([_inert(note), *[""] * (grid.width - 1)])
    return buffer.getvalue()


def _inert(text: str) -> str:
    if re.fullmatch(r"\(\d+\)", text):  # a column's number
        return text[1:-1]
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _contents(cell: Cell) -> dict[str, str]:
    """Return what a cell holds, by the name that each thing adds to its row's label."""
    if not cell.parts and cell.value is None:
        return {"": _inert(cell.text)} if cell.text else {}
    values: dict[str, float | None] = dict(cell.parts) or {"": cell.value, "p-value": cell.p_value}
    contents = {
        name: f"{value:.0f}" if value % 1 == 0 else f"{value:.8g}"
        for name, value in values.items()
        if value is not None and not math.isnan(value)
    }
    mark = cell.stars.strip("*")
    return contents | {"mark": mark} if mark else contents


def _number_format(cell: Cell) -> str | None:
    """Return a format that shows the unrounded value as the cell's text, if there is one."""
    parts = re.fullmatch(r"([(\[]?)-?[\d,]+(\.\d+)?(e[-+]\d+)?([)\]]?)", cell.text)
    if not parts or cell.value is None or not math.isfinite(cell.value):
        return None
    opening, decimals, exponent, closing = parts.groups("")
    digits = "0." + "0" * (len(decimals) - 1) if decimals else "#,##0"
    if exponent:
        digits += "E+00"
    before, after = (f'"{text}"' if text else "" for text in (opening, closing + cell.stars))
    return f"{before}{digits}{after};{before}-{digits}{after}"


def to_xlsx(grid: Grid) -> bytes:
    openpyxl = require_extra("openpyxl", "Excel")
    from openpyxl.styles import Alignment, Border, Font, Side

    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title, sheet.sheet_view.showGridLines = "Table", False

    def write(line: int, column: int, cell: Cell) -> Any:
        target = sheet.cell(line, column + 1)
        if cell.number and (number_format := _number_format(cell)):
            target.value, target.number_format = cell.value, number_format
        elif cell.text:
            target.value = xml_safe(cell.text + cell.stars)
            target.data_type, target.quotePrefix = "s", True  # or a leading = would make a formula
        target.alignment = Alignment(horizontal="left" if column < grid.stubs else "center")
        if cell.title:
            target.font = Font(italic=True)
        if cell.span > 1:
            sheet.merge_cells(None, line, column + 1, line, column + cell.span)
        return target

    line = 1
    if grid.caption:
        write(line, 0, Cell(grid.caption)).font = Font(bold=True)
        line += 1
    for section in [grid.header, *filter(None, grid.sections), []]:
        for column in range(grid.width):
            sheet.cell(line, column + 1).border = Border(top=Side("thin"))
        for row in section:
            for column, cell in positioned(row):
                write(line, column, cell)
            line += 1
    for offset, note in enumerate(grid.notes):
        write(line + offset, 0, Cell(note))
    for column in range(grid.width):
        cells = [row[column] for row in grid.body if not row[0].title]
        longest = max(len(cell.text + cell.stars) for cell in cells)
        sheet.column_dimensions[openpyxl.utils.get_column_letter(column + 1)].width = max(
            longest + 3, 13
        )
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()
