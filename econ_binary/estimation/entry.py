"""What one estimate is an estimate of."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from econ_binary.formula.terms import Term


@dataclass(frozen=True)
class Entry:
    """Tables match and label their rows from this, and never from an estimate's label."""

    name: str  # the ``term`` of tidy()
    term: Term
    part: Any = None  # the equation of a coefficient, or the outcome of an effect
    variables: tuple[str, ...] = ()  # the data columns behind it
    role: str = "coefficient"  # or "cut", "aux", "effect", "prediction", "function"
    contrast: str = ""  # of an effect, as in tidy(): "dy/dx", "2 - 0"
    alternative: Any = None  # the one whose attribute changes
    settings: tuple[tuple[str, Any], ...] = ()  # the at= values, then the by= group
    identified: bool = True  # false if it depends on which collinear column was omitted
    pair: tuple[Entry, Entry] | None = None  # of a pairwise difference: the first less the second


@dataclass(frozen=True)
class Reading:
    """How a table presents a parameter that is not read like a coefficient."""

    note: str  # a sentence for the table's note
    qualifier: str = ""  # follows its name, and keeps it out of the row of a plain coefficient
    tested: bool = False  # whether a test against zero means anything
