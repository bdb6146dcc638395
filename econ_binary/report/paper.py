"""Tables, figures and paragraphs in one LaTeX or Word file."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from econ_binary.errors import EconBinaryError
from econ_binary.report import word
from econ_binary.report.document import Grid
from econ_binary.report.files import checked_path, replace_file
from econ_binary.report.latex import escape
from econ_binary.report.table import Table
from econ_binary.report.tabular import Tabular

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=1in]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}"""


@dataclass(frozen=True)
class _Drawing:
    figure: Any  # matplotlib's
    caption: str

    def content(self, form: str) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=form, dpi=300)
        return buffer.getvalue()

    @property
    def inches(self) -> float:
        """The width at which it fits a page."""
        width, height = self.figure.get_size_inches()
        return float(width * min(1, 6.4 / width, 8 / height))


_Part: TypeAlias = str | Grid | _Drawing


def save_paper(
    path: str | os.PathLike[str], parts: Sequence[Any], *, title: str | None = None
) -> None:
    """Write tables, figures and paragraphs to one .docx file, or to a .tex file ready to compile.

    Figures, and the tables that have a caption, are numbered in order. For LaTeX, each figure is
    saved beside the file: ``paper.tex`` gets ``paper-figure-1.pdf``, and so on.

    Parameters
    ----------
    parts : list
        Each is a `Table`, a paragraph of text, a plot, or a pair of a plot and its caption.
    title : str, optional
    """
    target, ending = checked_path(path, [".tex", ".docx"])
    if not isinstance(parts, list | tuple) or not parts:
        raise EconBinaryError("save_paper() takes a list of tables, plots and paragraphs.")
    read = list(map(_read, parts))
    if ending == ".docx":
        replace_file(target, _to_docx(read, title))
    else:
        replace_file(target, _to_latex(read, title, target).encode())


def _read(part: Any) -> _Part:
    if isinstance(part, str):
        return part
    if isinstance(part, Table):
        return part._grid
    plot, caption = part if isinstance(part, tuple) and len(part) == 2 else (part, "")
    figure = getattr(plot, "figure", None)
    if not hasattr(figure, "savefig") or not isinstance(caption, str):
        raise EconBinaryError(
            "A part of a paper is a table, a paragraph, a plot or (plot, caption), not a "
            f"{type(part).__name__}."
        )
    return _Drawing(figure, caption)


def _to_latex(parts: list[_Part], title: str | None, target: Path) -> str:
    """Return the document, and save its figures."""
    blocks, figures = [_PREAMBLE], 0
    if title:
        blocks.append(rf"\begin{{center}}\Large {escape(title)}\end{{center}}")
    stem = re.sub(r"[^\w-]", "-", target.stem)  # other characters trip \includegraphics
    for part in parts:
        if isinstance(part, str):
            blocks.append(escape(part))
        elif isinstance(part, Grid):
            blocks.append(Tabular(part, fit_width=True).source("!htbp"))
        else:
            figures += 1
            name = f"{stem}-figure-{figures}.pdf"
            replace_file(target.with_name(name), part.content("pdf"))
            lines = [
                r"\begin{figure}[!htbp]",
                r"\centering",
                rf"\includegraphics[width={part.inches:.2f}in]{{{name}}}",
                rf"\caption{{{escape(part.caption)}}}",
                r"\end{figure}",
            ]
            blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _to_docx(parts: list[_Part], title: str | None) -> bytes:
    document = word.new_document([part for part in parts if isinstance(part, Grid)])
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Inches, Pt

    def centred(text: str, before: float) -> Any:
        paragraph = word.add_paragraph(document, text, before)
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
        return paragraph

    if title:
        centred(title, 0).runs[0].font.size = Pt(15)
    tables = figures = 0
    for part in parts:
        if isinstance(part, str):
            word.add_paragraph(document, part, 8)
        elif isinstance(part, Grid) and part.caption:
            tables += 1
            word.add_table(document, part, f"Table {tables}. {part.caption}")
        elif isinstance(part, Grid):
            word.add_table(document, part, None)
        else:
            figures += 1
            picture = centred("", 14)
            picture.runs[0].add_picture(io.BytesIO(part.content("png")), Inches(part.inches))
            picture.paragraph_format.keep_with_next = True
            centred(f"Figure {figures}. {part.caption}", 3).runs[0].bold = True
    return word.saved(document)
