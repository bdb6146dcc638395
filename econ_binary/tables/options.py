"""What the user asks of a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from econ_binary.report.labels import Labels

BENEATH = {
    "se": "Standard errors",
    "t": "Test statistics",
    "p": "p-values",
    "ci": "confidence intervals",
}
ENCLOSURES = {"()": "parentheses", "[]": "brackets", "{}": "braces"}


@dataclass(frozen=True)
class Options:
    labels: Labels
    indicate: Mapping[str, list[str]]
    stats: Sequence[str] | None
    tests: Mapping[str, Any]
    rows: Mapping[str, Any]
    below: list[str]
    base: bool
    stars: list[float]
    digits: int
    alpha: float
    groups: Mapping[str, int]

    @property
    def enclosures(self) -> dict[str, str]:
        """The pair of signs around each line below an estimate. An interval has the brackets."""
        free = iter(pair for pair in ENCLOSURES if pair != "[]" or "ci" not in self.below)
        return {line: "[]" if line == "ci" else next(free) for line in self.below}
