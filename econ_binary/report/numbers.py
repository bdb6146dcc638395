"""Numbers as cells: never so rounded that a small one reads as zero."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import pandas as pd

from econ_binary.report.document import Cell, Grid


def decimal(value: float, digits: int = 4, significant: int = 3) -> str:
    """Show ``digits`` decimals, or more if that would leave too few significant ones."""
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else str(value)
    if value == 0:
        return f"{0:.{digits}f}"
    needed = significant - 1 - math.floor(math.log10(abs(value)))
    if needed > max(digits, 6) or abs(value) >= 1e7:
        return f"{value:.{max(significant - 1, 2)}e}"
    return f"{value:.{max(digits, needed)}f}"


def number(value: Any, digits: int = 4, significant: int = 3) -> Cell:
    text = f"{int(value):,}" if isinstance(value, Integral) else decimal(value, digits, significant)
    return Cell(text, number=True, value=float(value))


def statistic(value: float) -> Cell:
    return (
        number(float(value), 2, 1)
        if abs(value) >= 0.005 or math.isnan(value)
        else Cell("0.00", True, value=value)
    )


def p_value(value: float, digits: int = 3) -> Cell:
    least = 10.0**-digits
    text = (
        "n/a"
        if math.isnan(value)
        else f"<{least:.{digits}f}"
        if value < least
        else f"{value:.{digits}f}"
    )
    return Cell(text, number=True, value=value)


def p_phrase(value: float) -> str:
    text = p_value(value).text
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def percent(share: float) -> str:
    return "n/a" if math.isnan(share) else f"{100 * share:.1f}%"


def spelled(value: Any) -> str:
    """Spell a level or a setting: 30 for 30.0, and no trail of binary noise."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def any_cell(value: Any) -> Cell:
    if isinstance(value, Real) and not isinstance(value, bool):
        return number(value)
    return Cell("" if value is None else value if isinstance(value, str) else str(value))


def frame_grid(
    frame: pd.DataFrame, stubs: int = 1, formats: Mapping[str, Callable[[Any], Cell]] | None = None
) -> Grid:
    """Lay out a frame's columns; the first ``stubs`` are labels."""
    columns = [
        [
            Cell("" if value is None else spelled(value))
            if j < stubs
            else (formats or {}).get(name, any_cell)(value)
            for value in frame.iloc[:, j].tolist()
        ]
        for j, name in enumerate(frame.columns)
    ]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Grid([[Cell(str(name)) for name in frame.columns]], [rows], stubs)


def labelled_grid(frame: pd.DataFrame, corner: str = "") -> Grid:
    """Lay out a frame with its index as the first column."""
    return frame_grid(frame.rename_axis(corner).reset_index(allow_duplicates=True))
