"""What rounding the data to single precision, Stata's usual type, has done to a design."""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array
from econ_binary.formula.columns import Column
from econ_binary.formula.sample import Part, Sample

ROWS = 200  # they need to show only the size of the errors
LARGEST_SHARE = 1e-3  # of a column's size. A larger change is a jump, as at x == 0.2


def rounding_errors(sample: Sample, design: int = 0, columns: Array | slice = slice(None)) -> Array:
    """Return E, such that ‖E·v‖ is the typical rounding error in the design times v.

    The data are shaken by their own errors, so E follows them through any term of the formula.
    """
    source = sample.designs[design]

    def of_part(part: Part) -> Array:
        count, random = len(part.block), np.random.default_rng(0)
        rows = random.choice(count, min(ROWS, count), replace=False)
        data = {name: values[rows] for name, values in part.rows.columns.items()}
        rounded = [name for name in source.formula.columns if _is_rounded(data[name])]
        if not rounded:
            return np.zeros((0, source.width))
        shaken = data | {name: _shaken(data[name], random) for name in rounded}
        before = source.values(data)
        after = {f.code: f.values(shaken) for f in source.reading(rounded) if f.levels is None}
        x, moved = (source.matrix(v, len(rows)).toarray() for v in (before, before | after))
        small = np.abs(moved - x) < LARGEST_SHARE * np.abs(x).max(axis=0)
        return np.asarray(np.where(small, moved - x, 0) / np.sqrt(len(rows)))

    return sample.parts.reduce(of_part, lambda a, b: max(a, b, key=len))[:, columns]


def _is_rounded(values: Column) -> bool:
    """Tell whether it fills single precision and no more, even if it was widened later."""
    if values.dtype.kind != "f":
        return False
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    if not np.array_equal(single, values, equal_nan=True):
        return False
    whole = (np.rint(single) == single) & ((np.abs(single) < 2**24) | (values.dtype != np.float32))
    return bool(((single.view(np.int32) & 3 > 0) & ~whole & np.isfinite(single)).any())


def _shaken(values: Array, random: np.random.Generator) -> Array:
    spacing = np.spacing(values.astype(np.float32)).astype(float)
    return np.asarray(values + spacing * random.uniform(-0.5, 0.5, len(values)))
