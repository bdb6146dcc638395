"""Own and cross elasticities, which print as a matrix."""

from __future__ import annotations

import numpy as np

from econ_binary.inference.estimates import Estimates
from econ_binary.report import numbers
from econ_binary.report.document import Cell, Element, Grid, Heading, Row
from econ_binary.report.names import level_key


class Elasticities(Estimates):
    """A row for each alternative whose attribute changes, and a column for each that responds."""

    def _document(self) -> list[Element]:
        own = self._numbers
        decimals = numbers.column_decimals(own.errors)
        outcomes = list(dict.fromkeys(key.part for key in own.keys))
        # By term and then by alternative, the line of the estimates and that of their errors.
        lines: dict[str, dict[str, tuple[Row, Row]]] = {}
        for key, value, error in zip(own.keys, own.values, own.errors, strict=True):
            changed = "" if key.alternative is None else level_key(key.alternative)
            top, beneath = lines.setdefault(key.name, {}).setdefault(changed, ([], []))
            if np.isnan(value):
                top.append(Cell("not identified"))
                beneath.append(Cell())
            else:
                top.append(numbers.in_column(value, decimals, error))
                beneath.append(Cell(f"({numbers.in_column(error, decimals).text})", True))
        sections = []
        for term, pairs in lines.items():
            rows: list[Row] = []
            for changed, (top, beneath) in pairs.items():
                rows.append([Cell("" if rows else term), Cell(changed), *top])
                rows.append([Cell(), Cell(), *beneath])
            sections.append(rows)
        header = [
            [Cell(), Cell(), Cell("Probability of", span=len(outcomes), ruled=True)],
            [Cell("Change in"), Cell("of"), *(Cell(level_key(name)) for name in outcomes)],
        ]
        return [
            Heading(self.title),
            Grid(header, sections, stubs=2, centred=True),
            "Each entry is the percentage change in the column's probability when the row's "
            "attribute rises by 1%.",
            f"Standard errors, in parentheses: delta method, {own.covariance.description}.",
            *self.notes,
        ]
