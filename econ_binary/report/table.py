"""Finished tables, alone or in a paper, and the files that they are written to."""

from __future__ import annotations

import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from econ_binary.errors import EconBinaryError, listing
from econ_binary.formula.terms import listed
from econ_binary.report import office
from econ_binary.report.display import Displayed
from econ_binary.report.document import Cell, Element, Grid, Row, flat_header
from econ_binary.report.latex import Tabular, escape, joined
from econ_binary.report.markdown import to_markdown
from econ_binary.report.office import to_csv, to_docx, to_xlsx

# --------------------------------------------------------------------------------------------------
# Writing a file so that a failure leaves the old one whole.


def checked_path(path: str | os.PathLike[str], endings: Collection[str]) -> tuple[Path, str]:
    """Return the path and its ending, which sets the format."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in endings:
        raise EconBinaryError(
            f"`{target.name}` must end in one of {', '.join(endings)}, which sets its format."
        )
    return target, target.suffix.lower()


def replace_file(path: Path, content: bytes) -> None:
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


# --------------------------------------------------------------------------------------------------
# A finished table in every format, and several of them as panels of one.


STARS = (0.1, 0.05, 0.01)
_PAGE_HEAD = '<!doctype html>\n<meta charset="utf-8">\n<title>Table</title>\n'


@dataclass(frozen=True)
class Notes:
    """What stands beneath a table, sentence by sentence so that panels can share it."""

    sentences: Sequence[str] = ()
    legend: str = ""  # of the stars
    added: Sequence[str] = ()  # the user's own
    unbracketed: Sequence[str] | None = None  # the sentences for a CSV, where they differ
    # For a sentence with counts of clusters, the same without them, which more panels can share.
    general: Mapping[str, str] = field(default_factory=dict)

    def for_csv(self) -> Notes:
        """Return the notes of a table that has neither brackets nor stars."""
        sentences = self.sentences if self.unbracketed is None else self.unbracketed
        return Notes(sentences, added=self.added, general=self.general)

    def paragraphs(self) -> list[str]:
        ours = joined(filter(None, [*self.sentences, self.legend]), " ")
        return [ours, *self.added] if ours else list(self.added)

    def lines(self) -> list[list[str]]:
        """The stars' legend starts a line, so that no line ends inside it."""
        if self.legend and self.sentences:
            return [[joined(self.sentences, " ")], [self.legend, *self.added]]
        return [self.paragraphs()]


def star_legend(levels: Sequence[float]) -> str:
    return ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(levels, 1)) + "."


class Table(Displayed):
    """What ``eb.table`` and ``describe()`` return. It prints as text, and as HTML in Jupyter."""

    _grid: Grid
    _notes: Notes

    def __init__(self, grid: Grid, notes: Notes) -> None:
        if grid.label is not None and not re.fullmatch(r"[\w:.\-/ ]+", grid.label, re.ASCII):
            raise EconBinaryError(
                f"label={grid.label!r} is a key for LaTeX, so it takes only letters, digits and "
                ": . - _ /."
            )
        self._set(
            _grid=replace(grid, notes=notes.paragraphs(), note_lines=notes.lines()), _notes=notes
        )

    def _document(self) -> list[Element]:
        return [self._grid]

    def to_text(self) -> str:
        """Return the table as it prints."""
        return repr(self)

    def to_html(self) -> str:
        """Return an HTML fragment with its own style."""
        return self._repr_html_()

    def to_latex(self, *, plain: bool = False, fit_width: bool = False) -> str:
        r"""Return a ``table`` environment. It needs ``\usepackage{booktabs}``.

        Parameters
        ----------
        plain : bool
            Write cells that a person can edit. They are centred, not lined up on the point.
        fit_width : bool
            Scale the table down if it is wider than the text. This needs ``graphicx`` too.
        """
        return Tabular(self._grid, plain, fit_width).source()

    def to_markdown(self) -> str:
        """Return a pipe table."""
        return to_markdown(self._grid)

    def to_frame(self) -> pd.DataFrame:
        """Return the printed cells as text, with the row labels as the index."""
        grid = self._grid
        cells = [[cell.text + cell.stars for cell in row[1:]] for row in grid.body]
        index = [str(row[0].text) for row in grid.body]
        return pd.DataFrame(cells, index, flat_header(grid.header)[1:] or None)

    def save(
        self, path: str | os.PathLike[str], *, plain: bool = False, fit_width: bool = False
    ) -> None:
        """Write .tex, .docx, .xlsx, .html, .md, .csv or .txt. A failure leaves any file whole.

        ``plain`` and ``fit_width`` are those of ``to_latex``.
        """
        for_csv = replace(self._grid, notes=self._notes.for_csv().paragraphs())
        writers: dict[str, Callable[[], bytes]] = {
            ".tex": lambda: self.to_latex(plain=plain, fit_width=fit_width).encode(),
            ".docx": lambda: to_docx(self._grid),
            ".xlsx": lambda: to_xlsx(self._grid),
            ".html": lambda: (_PAGE_HEAD + self.to_html() + "\n").encode(),
            ".md": lambda: self.to_markdown().encode(),
            # Excel needs the byte order mark to read ² and ×.
            ".csv": lambda: to_csv(for_csv).encode("utf-8-sig"),
            ".txt": lambda: (self.to_text() + "\n").encode(),
        }
        target, ending = checked_path(path, writers)
        if (plain or fit_width) and ending != ".tex":
            raise EconBinaryError("plain= and fit_width= are for .tex files only.")
        replace_file(target, writers[ending]())


def stack(
    panels: Mapping[str, Table],
    *,
    caption: str | None = None,
    label: str | None = None,
    notes: str | Sequence[str] | None = None,
) -> Table:
    """Set tables with the same number of columns one above the other, as panels of one table.

    Headings and notes that all panels share are printed once.

    Parameters
    ----------
    panels : dict
        From each panel's title to its table.
    caption, label : str, optional
        By default, the first that a panel has.
    notes : str or list of str, optional
        Added after the panels' own.

    Examples
    --------
    >>> fits = [eb.LPM("inlf ~ educ", part).fit() for _, part in mroz.groupby("city")]
    >>> panels = {"Panel A: Rural": eb.table(fits[0]), "Panel B: Urban": eb.table(fits[1])}
    >>> eb.stack(panels).to_frame().loc["Observations", "LPM"].tolist()
    ['269', '484']
    """
    if not isinstance(panels, Mapping) or not panels:
        raise EconBinaryError('stack() takes a dict, as in {"Panel A": first, "Panel B": second}.')
    for title, panel in panels.items():
        if not isinstance(panel, Table):
            raise EconBinaryError(
                f"`{title}` is a {type(panel).__name__}, not a table. Wrap it in eb.table()."
            )
    titles = [title if isinstance(title, str) else str(title) for title in panels]
    grids = [panel._grid for panel in panels.values()]
    if len({grid.width for grid in grids}) > 1:
        raise EconBinaryError(
            "Panels need the same number of columns, and these have "
            f"{listing((grid.width - 1 for grid in grids), '')}."
        )
    header = [row for row in grids[0].header if all(row in grid.header for grid in grids)]
    stacked = Grid(
        header,
        [_panel(title, grid, header) for title, grid in zip(titles, grids, strict=True)],
        centred=True,
        caption=caption or next((grid.caption for grid in grids if grid.caption), None),
        label=label or next((grid.label for grid in grids if grid.label), None),
    )
    panel_notes = [panel._notes for panel in panels.values()]
    unbracketed = _merged(titles, [note.for_csv() for note in panel_notes], []).sentences
    return Table(
        stacked, replace(_merged(titles, panel_notes, listed(notes)), unbracketed=unbracketed)
    )


def _panel(title: str, grid: Grid, shared_header: list[Row]) -> list[Row]:
    rows = [[Cell(title, title=True), *[Cell()] * (grid.width - 1)]]
    for heading in grid.header:
        if heading not in shared_header:
            rows.append([Cell(cell.text) for cell in heading for _ in range(cell.span)])
    return rows + grid.body


def _merged(titles: list[str], notes: list[Notes], added: list[str]) -> Notes:
    """Say once what holds for every panel, and the rest under the panel's name."""
    names = [re.split(r"[:.] ", title)[0] for title in titles]
    if len(set(names)) < len(names):
        names = titles
    legends = {note.legend for note in notes}
    legend = legends.pop() if len(legends) == 1 else ""
    said = [[*note.sentences] if legend else [*note.sentences, note.legend] for note in notes]
    where: dict[str, dict[str, str]] = {}  # for each sentence, each panel's own wording
    for name, sentences, note in zip(names, said, notes, strict=True):
        for sentence in filter(None, sentences):
            where.setdefault(note.general.get(sentence, sentence), {})[name] = sentence
    shared = []
    partial: dict[str, list[str]] = {}
    for general, wordings in where.items():
        first, *others = wordings.values()
        sentence = first if set(others) <= {first} else general
        if len(wordings) == len(names):
            shared.append(sentence)
        else:
            partial.setdefault(listing(wordings, "", 99), []).append(sentence)
    shared += [joined([f"In {names}:", *sentences], " ") for names, sentences in partial.items()]
    theirs = [text for note in notes for text in note.added]
    return Notes(shared, legend, list(dict.fromkeys([*theirs, *added])))


# --------------------------------------------------------------------------------------------------
# Tables, figures and paragraphs in one LaTeX or Word file.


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
    document = office.new_document([part for part in parts if isinstance(part, Grid)])
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Inches, Pt

    def centred(text: str, before: float) -> Any:
        paragraph = office.add_paragraph(document, text, before)
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
        return paragraph

    if title:
        centred(title, 0).runs[0].font.size = Pt(15)
    tables = figures = 0
    for part in parts:
        if isinstance(part, str):
            office.add_paragraph(document, part, 8)
        elif isinstance(part, Grid) and part.caption:
            tables += 1
            office.add_table(document, part, f"Table {tables}. {part.caption}")
        elif isinstance(part, Grid):
            office.add_table(document, part, None)
        else:
            figures += 1
            picture = centred("", 14)
            picture.runs[0].add_picture(io.BytesIO(part.content("png")), Inches(part.inches))
            picture.paragraph_format.keep_with_next = True
            centred(f"Figure {figures}. {part.caption}", 3).runs[0].bold = True
    return office.saved(document)
