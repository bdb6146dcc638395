"""A real Word table, with a journal's horizontal rules and decimal tab stops."""

from __future__ import annotations

import io
from typing import Any

from econ_binary.report.document import Cell, Grid
from econ_binary.report.spreadsheet import require_extra, xml_safe

POINTS_PER_CHARACTER = 5.8  # of 10-point Times, with room for a wider stand-in
TEXT_WIDTH = 468  # points, on a letter page with one-inch margins


def to_docx(grid: Grid) -> bytes:
    docx = require_extra("docx", "Word")
    from docx.enum.table import WD_TABLE_ALIGNMENT
    from docx.shared import Pt

    document = docx.Document()
    style = document.styles["Normal"]
    style.font.name = "Times New Roman"
    style.font.size = Pt(10)
    style.paragraph_format.space_after = Pt(0)
    rows = grid.header + grid.body
    widths = _widths(grid)
    page = document.sections[0]
    page.left_margin = page.right_margin = Pt(72)
    if sum(widths) > TEXT_WIDTH:
        page.orientation, page.page_width, page.page_height = 1, page.page_height, page.page_width
    indent = Pt(max((page.page_width.pt - 144 - sum(widths)) / 2, 0))

    def paragraph(text: str) -> Any:
        added = document.add_paragraph()
        added.paragraph_format.left_indent = added.paragraph_format.right_indent = indent
        added.paragraph_format.space_before = added.paragraph_format.space_after = Pt(3)
        return added.add_run(xml_safe(text))

    if grid.caption:
        paragraph(grid.caption).bold = True
    table = document.add_table(len(rows), grid.width)
    table.alignment, table.autofit = WD_TABLE_ALIGNMENT.CENTER, False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width)
    section_starts = [section[0] for section in grid.sections if section]
    for row, target in zip(rows, table.rows, strict=True):
        cells, column = target.cells, 0
        for cell in row:
            place = (
                cells[column]
                if cell.span == 1
                else cells[column].merge(cells[column + cell.span - 1])
            )
            width = sum(widths[column : column + cell.span])
            place.width = Pt(width)
            _write(place.paragraphs[0], cell, grid.is_text(column), width)
            if row is rows[0] or any(row is start for start in section_starts):
                _rule(place, "top", heavy=row is rows[0])
            if row is rows[-1] or cell.ruled:
                _rule(place, "bottom", heavy=row is rows[-1])
            column += cell.span
    if grid.notes:
        paragraph(" ".join(grid.notes)).font.size = Pt(8.5)
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def _widths(grid: Grid) -> list[float]:
    def room(cell: Cell) -> int:
        left, right = cell.halves()
        return (
            2 * max(len(left), len(right + cell.stars) - 2) + 2 if cell.number else len(cell.text)
        )

    lengths = [max(room(row[j]) for row in grid.body) for j in range(grid.width)]
    return [POINTS_PER_CHARACTER * min(max(length, 10), 40) + 14 for length in lengths]


def _write(paragraph: Any, cell: Cell, flush_left: bool, width: float) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
    from docx.shared import Pt

    if cell.number and "." in cell.text:
        # In a table cell, a decimal tab stop aligns the number without a tab character.
        paragraph.paragraph_format.tab_stops.add_tab_stop(
            Pt(width / 2 - 10), WD_TAB_ALIGNMENT.DECIMAL
        )
    elif not flush_left:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    paragraph.add_run(cell.text.replace("-", "−") if cell.number else xml_safe(cell.text))
    if cell.stars:
        paragraph.add_run(cell.stars).font.superscript = True


def _rule(place: Any, edge: str, heavy: bool) -> None:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    properties = place._tc.get_or_add_tcPr()
    borders = properties.find(qn("w:tcBorders"))
    if borders is None:
        properties.append(borders := OxmlElement("w:tcBorders"))
    attributes = {
        qn("w:val"): "single",
        qn("w:sz"): "10" if heavy else "4",
        qn("w:color"): "000000",
    }
    borders.append(OxmlElement(f"w:{edge}", attributes))
