"""A real Word table, with a journal's horizontal rules and decimal tab stops."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

from econ_binary.report.document import Cell, Grid, Row, positioned
from econ_binary.report.office import require_extra, xml_safe
from econ_binary.report.widths import column_lengths

# In points.
CHARACTER = 5.4  # of 10-point Times, with room for a wider stand-in
CELL_ROOM = 22  # a cell's margins, and its stars
MARGIN = 72
LINE = 13  # the height of a row
SURROUNDINGS = 110  # the height of a caption and a long note
UPRIGHT = 468  # the width of the text on a letter page


def to_docx(grid: Grid) -> bytes:
    document = new_document([grid])
    add_table(document, grid, grid.caption)
    return saved(document)


def new_document(grids: Sequence[Grid]) -> Any:
    """Start a document whose page is turned sideways if one of these tables needs it."""
    docx = require_extra("docx", "Word")
    from docx.enum.section import WD_ORIENT
    from docx.shared import Pt

    document = docx.Document()
    style = document.styles["Normal"]
    style.font.name = "Times New Roman"
    style.font.size = Pt(10)
    style.paragraph_format.space_after = Pt(0)
    style.paragraph_format.line_spacing = 1.05
    page = document.sections[0]
    page.left_margin = page.right_margin = Pt(MARGIN)
    if any(0.85 * sum(_widths(grid)) > UPRIGHT for grid in grids):  # smaller type saves the rest
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    return document


def saved(document: Any) -> bytes:
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def add_paragraph(document: Any, text: str, before: float = 3, indent: float = 0) -> Any:
    """Return the new paragraph, whose text is its one run."""
    from docx.shared import Pt

    paragraph = document.add_paragraph()
    paragraph.add_run(xml_safe(text))
    form = paragraph.paragraph_format
    form.left_indent = form.right_indent = Pt(indent)
    form.space_before, form.space_after = Pt(before), Pt(3)
    return paragraph


def add_table(document: Any, grid: Grid, caption: str | None) -> None:
    from docx.enum.table import WD_TABLE_ALIGNMENT
    from docx.shared import Pt

    room = document.sections[0].page_width.pt - 2 * MARGIN
    widths = _widths(grid)
    scale = min(room / sum(widths), 1.0)
    widths = [scale * width for width in widths]
    indent = max(room - sum(widths), 0) / 2
    if caption:
        paragraph = add_paragraph(document, caption, 14, indent)
        paragraph.runs[0].bold = paragraph.paragraph_format.keep_with_next = True
    rows = grid.header + grid.body
    table = document.add_table(len(rows), grid.width)
    table.alignment, table.autofit = WD_TABLE_ALIGNMENT.CENTER, False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width)
    section_starts = [section[0] for section in grid.sections if section]
    page = document.sections[0]
    fits = LINE * len(rows) + SURROUNDINGS < page.page_height.pt - 2 * MARGIN
    for i, (row, target) in enumerate(zip(rows, table.rows, strict=True)):
        is_heading = i < len(grid.header)
        _keep_whole(target, repeated=is_heading)
        # Word ignores a chain longer than a page, so a long table is told where it may break.
        continued = i == len(rows) - 1 or not rows[i + 1][0].text
        for place in _write_row(grid, row, target.cells, widths, scale):
            form = place.paragraphs[0].paragraph_format
            form.keep_with_next = fits or is_heading or row[0].title or continued
            edges = {}
            if i == 0 or any(row is start for start in section_starts):
                edges["top"] = i == 0
            if i in (len(grid.header) - 1, len(rows) - 1):  # the header takes its rule to each page
                edges["bottom"] = not is_heading
            place._tc.get_or_add_tcPr().extend([_rules("tcBorders", edges), _at_the_bottom()])
    # Without a paragraph between them, Word would join this table to the next.
    notes = add_paragraph(document, "\n".join(map(" ".join, grid.note_lines)), 3, indent)
    notes.runs[0].font.size = Pt(8.5)


def _keep_whole(row: Any, repeated: bool) -> None:
    """Keep a row on one page. A ``repeated`` one heads every page of its table."""
    from docx.oxml import OxmlElement

    properties = row._tr.get_or_add_trPr()
    properties.append(OxmlElement("w:cantSplit"))
    if repeated:
        properties.append(OxmlElement("w:tblHeader"))


def _widths(grid: Grid) -> list[float]:
    widths = [CHARACTER * length + CELL_ROOM for length in column_lengths(grid, wrapped=False)]
    if sum(widths) <= UPRIGHT:
        return widths
    return [CHARACTER * length + CELL_ROOM for length in column_lengths(grid, wrapped=True)]


def _write_row(grid: Grid, row: Row, targets: Any, widths: list[float], scale: float) -> list[Any]:
    """Fill in a row, and return its cells as they are after merging."""
    from docx.shared import Pt

    if row[0].title:
        row = [Cell(row[0].text, span=grid.width, title=True)]
    places = []
    for column, cell in positioned(row):
        place = targets[column]
        if cell.span > 1:
            place = place.merge(targets[column + cell.span - 1])
        width = sum(widths[column : column + cell.span])
        place.width = Pt(width)
        _write(place.paragraphs[0], cell, grid.is_text(column), width, scale)
        places.append(place)
    return places


def _write(paragraph: Any, cell: Cell, flush_left: bool, width: float, scale: float) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
    from docx.shared import Pt

    form = paragraph.paragraph_format
    if cell.ruled:
        # A paragraph's border stops at the cell's margins, so the rules of neighbours stay apart.
        paragraph._p.get_or_add_pPr().append(_rules("pBdr", {"bottom": False}))
        form.left_indent = form.right_indent = Pt(2)
    if cell.aligned and "." in cell.text:
        # In a table cell, a decimal tab stop aligns the number without a tab character.
        form.tab_stops.add_tab_stop(Pt(width / 2 - 5 - 7 * scale), WD_TAB_ALIGNMENT.DECIMAL)
    elif not flush_left:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    text = paragraph.add_run(cell.text.replace("-", "−") if cell.number else xml_safe(cell.text))
    if cell.title:
        text.italic = True
    if cell.stars:
        paragraph.add_run(cell.stars).font.superscript = True
    if scale < 1:
        for run in paragraph.runs:
            run.font.size = Pt(max(int(20 * scale), 2) / 2)


def _rules(tag: str, edges: dict[str, bool]) -> Any:
    """Return the borders of a cell or a paragraph. ``edges`` says of each whether it is heavy."""
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    borders = OxmlElement(f"w:{tag}")
    for edge, heavy in edges.items():
        line = {"val": "single", "sz": "10" if heavy else "4", "color": "000000"}
        borders.append(OxmlElement(f"w:{edge}", {qn(f"w:{k}"): v for k, v in line.items()}))
    return borders


def _at_the_bottom() -> Any:
    """Set a cell level with the last line of a heading or label that was broken."""
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    return OxmlElement("w:vAlign", {qn("w:val"): "bottom"})
