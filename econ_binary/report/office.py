"""Grids as Word tables, Excel sheets and CSV."""

from __future__ import annotations

import csv
import importlib
import io
import math
import re
from collections.abc import Sequence
from typing import Any

from econ_binary.errors import EconBinaryError
from econ_binary.report.document import Cell, Grid, Row, flat_header, positioned
from econ_binary.report.latex import column_lengths

# --------------------------------------------------------------------------------------------------
# What the Word and the Excel writers share.


class MissingExtraError(EconBinaryError, ImportError):
    """An optional dependency is not installed."""


def require_extra(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"Writing {purpose} files needs the `office` extra. Install it with "
            "`pip install python-docx openpyxl`, or `pip install '.[office]'` in the source folder."
        ) from error


def xml_safe(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)


# --------------------------------------------------------------------------------------------------
# A real Word table, with a journal's horizontal rules and decimal tab stops.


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
    notes.paragraph_format.keep_together = True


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


# --------------------------------------------------------------------------------------------------
# Excel and CSV, in which no label can turn into a formula.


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
