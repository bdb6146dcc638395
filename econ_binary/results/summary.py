"""Which rows a summary shows, and in whose words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from econ_binary.errors import counted
from econ_binary.estimation.keys import EstimateKey
from econ_binary.inference.naming import Picker, row_label
from econ_binary.report.document import Element, Facts, Grid, Heading, Row
from econ_binary.report.labels import Labels
from econ_binary.report.names import Names


@dataclass(frozen=True)
class View:
    """The user's keep=, drop= and labels=. Without labels, rows keep the names of ``params``."""

    keep: Names = None
    drop: Names = None
    labels: Labels = field(default_factory=Labels)
    classes_of: str = ""  # the data column whose values the equations or columns are

    def kept(self, entries: Sequence[EstimateKey]) -> list[bool]:
        if self.keep is None and self.drop is None:
            return [True] * len(entries)
        return Picker(entries, self.labels).kept(self.keep, self.drop)

    def rows(self, tidy: pd.DataFrame, entries: Sequence[EstimateKey]) -> pd.DataFrame:
        """Label and select the rows of a tidy frame, which has one for each entry."""
        if self.labels:
            tidy = tidy.assign(term=[row_label(entry, self.labels) for entry in entries])
            if "equation" in tidy:
                tidy["equation"] = [self._part(entry) for entry in entries]
        return tidy[self.kept(entries)]

    def _part(self, entry: EstimateKey) -> str:
        return "" if entry.part is None else self.labels.outcome(self.classes_of, entry.part)

    def worded(self, elements: Sequence[Element]) -> list[Element]:
        """Label the headings, the facts and the paragraphs."""
        return list(map(self._worded, elements)) if self.labels else list(elements)

    def _worded(self, element: Element) -> Element:
        text = self.labels.text
        if isinstance(element, Heading):
            return Heading(text(element.text))
        if isinstance(element, Facts):
            return Facts([[(text(k), text(v)) for k, v in own] for own in element.columns])
        if isinstance(element, Grid):
            return replace(element, header=list(map(self._heading, element.header)))
        return text(element) if isinstance(element, str) else element

    def _heading(self, row: Row) -> Row:
        return [replace(c, text=self.labels.outcome(self.classes_of, c.text)) for c in row]


def left_out(count: int) -> list[str]:
    """Say that the model has more than the summary shows."""
    return [f"Not shown: {counted(count, 'other estimate')}."] if count else []
