"""What a file may make the reader build, so that a small file cannot take long or fill memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from econ_binary.formula.columns import MOST_COLUMNS
from econ_binary.formula.transforms import MOST_SPLINE_COLUMNS
from econ_binary.storage.values import Json, cells_of

FREE_CELLS = (
    2 * MOST_COLUMNS**2
)  # a wide factor's contrasts are mostly zeros, which are not written
COST_OF_AN_OBJECT = 50  # in cells of an array
MOST_SHARING = 2000  # times that a file's parts may be met again through references to them
# Fields that say how much to allocate, or how often to loop.
MOST = {
    **dict.fromkeys(["width", "start", "size", "classes", "alternatives"], MOST_COLUMNS + 1),
    "degree": 100,
    "draws": 2**20,
    "points": 1000,
    "power": 100,
}


def check_unfolding(objects: list[Json]) -> None:
    """Refuse arrays of unwritten zeros, and objects that each hold the one before many times."""
    expanded: list[int] = []
    written = cells = 0

    def size(node: Json) -> int:
        nonlocal written, cells
        written += 1
        if isinstance(node, dict) and list(node) == ["object"]:
            return expanded[node["object"]]
        if isinstance(node, dict) and list(node) == ["array"]:
            cells += cells_of(node["array"])
            if node["array"]["dtype"] != "object":
                written += len(node["array"]["values"])
                return 1
        if isinstance(node, dict) and list(node) == ["range"]:
            cells += COST_OF_AN_OBJECT * len(range(*node["range"]))
        children = node.values() if isinstance(node, dict) else node
        return 1 + sum(map(size, children)) if isinstance(node, dict | list) else 1

    for own in objects:
        expanded.append(min(size(own), 10**18))
    if cells > FREE_CELLS + 10 * written or max(expanded, default=0) > MOST_SHARING * written:
        raise ValueError("it would unfold to far more than a result holds")


def check_counts(kind: str, fields: Mapping[str, Any]) -> None:
    for name in MOST.keys() & fields.keys():
        if isinstance(fields[name], int | float) and not abs(fields[name]) <= MOST[name]:
            raise ValueError(f"a {kind} has an impossible `{name}`")


def check_spline(state: Mapping[str, Any]) -> None:
    for name, value in state.items():
        too_large = isinstance(value, int) and abs(value) > MOST_SPLINE_COLUMNS
        too_long = max(np.shape(value), default=0) > 2 * MOST_SPLINE_COLUMNS + 2
        if not name.startswith("_") or callable(value) or too_large or too_long:
            raise ValueError("a spline has impossible knots")
