"""Find a lone far value, such as an age of 99, that may be a code for a missing answer."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import spelled

# 9, 99, 997, 99.9, 88, 777, their negatives, and −1 to −9.
_CODE = re.compile(r"-?(9+(\.9+)?|9+[5-8]|88+|77+|666+)|-\d")
MOST_CODES = 4  # at one end, such as 96 to 99
LEAST_REPEATS = 3
# The gap to the other values, as a share of their range, from which a value is suspect:
GAP_BESIDE_DUMMY = 50.0  # a smaller value may be a rare count
GAP_OF_ANY = 3.0
GAP_OF_CODE = 0.5
GAP_OF_REPEATED_CODE = 0.1  # zero counts here too, as in a blood pressure of 0


class FarValue(NamedTuple):
    value: float
    rows: int
    low: float  # of the other values
    high: float


def far_values(column: Array) -> list[FarValue]:
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    suspect = np.zeros(len(values), dtype=bool)
    # Each end is judged without the codes at the other, which would widen the range.
    for _ in range(2):
        for order in (np.arange(len(values)), np.arange(len(values))[::-1]):
            rest = order[~suspect[order]]
            suspect[rest[len(rest) - _count_at_end(values[rest], counts[rest]) :]] = True
    others = values[~suspect]
    return [
        FarValue(float(value), int(count), float(others[0]), float(others[-1]))
        for value, count in zip(values[suspect], counts[suspect], strict=True)
    ]


def _count_at_end(values: Array, counts: Array) -> int:
    """Count the suspect values at the end of some that are sorted one way or the other."""
    for count in range(min(MOST_CODES, len(values) - 2), 0, -1):
        rows = int(counts[-count:].sum())
        if 2 * rows < counts.sum() and _are_suspect(values[-count:], rows, values[:-count]):
            return count
    return 0


def _are_suspect(far: Array, rows: int, others: Array) -> bool:
    """``far`` follows on from ``others``, and so many rows have one of its values."""
    span = abs(others[-1] - others[0])
    gap = abs(far[0] - others[-1]) / span
    is_repeated, is_apart = rows >= LEAST_REPEATS, gap > 2 / (len(others) - 1)
    names = [spelled(float(value)) for value in far]
    if names[-1] == "9":  # 7 and 8 are codes only beside it
        names = [name for name in names if name not in ("7", "8")]
    are_codes = all(map(_CODE.fullmatch, names))
    if len(others) == 2:  # a dummy, or 1 and 2
        return bool(gap >= (GAP_OF_ANY if are_codes else GAP_BESIDE_DUMMY))
    is_spike = is_repeated and is_apart and gap >= GAP_OF_REPEATED_CODE
    if are_codes:
        are_only_negatives = (far < 0).all() and (others >= 0).all() and len(others) >= 5
        return bool(
            gap >= GAP_OF_CODE or is_spike or (are_only_negatives and (is_repeated or is_apart))
        )
    return len(far) == 1 and bool(gap >= GAP_OF_ANY or (far[0] == 0 and is_spike))
