"""A finished table in every format, and several of them as panels of one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from econ_binary.errors import EconBinaryError, listing
from econ_binary.report.display import Displayed
from econ_binary.report.document import Cell, Element, Grid, Row, flat_header
from econ_binary.report.files import checked_path, replace_file
from econ_binary.report.latex import joined
from econ_binary.report.markdown import to_markdown
from econ_binary.report.names import listed
from econ_binary.report.spreadsheet import to_csv, to_xlsx
from econ_binary.report.tabular import Tabular
from econ_binary.report.word import to_docx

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
    own = [panel._notes for panel in panels.values()]
    unbracketed = _merged(titles, [note.for_csv() for note in own], []).sentences
    return Table(stacked, replace(_merged(titles, own, listed(notes)), unbracketed=unbracketed))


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
    shared += [joined([f"In {own}:", *sentences], " ") for own, sentences in partial.items()]
    theirs = [text for note in notes for text in note.added]
    return Notes(shared, legend, list(dict.fromkeys([*theirs, *added])))
