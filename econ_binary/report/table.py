"""A finished table, in every format."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from econ_binary.errors import EconBinaryError
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Grid
from econ_binary.report.latex import to_latex
from econ_binary.report.markdown import flat_header, to_markdown
from econ_binary.report.spreadsheet import to_csv, to_xlsx
from econ_binary.report.word import to_docx

_PAGE_HEAD = '<!doctype html>\n<meta charset="utf-8">\n<title>Table</title>\n'


class Table(Displayed):
    """What ``eb.table`` returns. It prints as text, and shows as HTML in Jupyter."""

    _grid: Grid

    def __init__(self, grid: Grid) -> None:
        self._set(_grid=grid)

    def _document(self) -> list[Element]:
        return [self._grid]

    def to_text(self) -> str:
        """Return the table as it prints."""
        return repr(self)

    def to_html(self) -> str:
        """Return an HTML fragment with its own style."""
        return self._repr_html_()

    def to_latex(self) -> str:
        r"""Return a ``table`` environment. It needs ``\usepackage{booktabs}`` and nothing else."""
        return to_latex(self._grid)

    def to_markdown(self) -> str:
        """Return a pipe table."""
        return to_markdown(self._grid)

    def to_frame(self) -> pd.DataFrame:
        """Return the cells as text, with the row labels as the index."""
        body = self._grid.body
        cells = [[cell.text + cell.stars for cell in row[1:]] for row in body]
        return pd.DataFrame(cells, [str(row[0].text) for row in body], flat_header(self._grid)[1:])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .tex, .docx, .xlsx, .html, .md, .csv or .txt. A failure leaves any file whole."""
        writers: dict[str, Callable[[], bytes]] = {
            ".tex": lambda: self.to_latex().encode(),
            ".docx": lambda: to_docx(self._grid),
            ".xlsx": lambda: to_xlsx(self._grid),
            ".html": lambda: (_PAGE_HEAD + self.to_html() + "\n").encode(),
            ".md": lambda: self.to_markdown().encode(),
            # Excel needs the byte order mark to read ² and ×.
            ".csv": lambda: to_csv(self._grid).encode("utf-8-sig"),
            ".txt": lambda: (self.to_text() + "\n").encode(),
        }
        target = Path(path).expanduser()
        if target.suffix.lower() not in writers:
            raise EconBinaryError(
                f"`{target.name}` must end in one of {', '.join(writers)}, which sets its format."
            )
        content = writers[target.suffix.lower()]()
        target = target.resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(f"The folder {target.parent} does not exist.")
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            (draft := Path(folder, target.name)).write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
