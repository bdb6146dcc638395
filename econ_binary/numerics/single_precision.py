"""Notice columns that were rounded to single precision, which is Stata's usual type."""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array


def precision_counts(x: Array) -> Array:
    """Count each column's values that need double precision, and those that fill single."""
    counts = np.zeros((2, x.shape[1]))
    for j, column in enumerate(x.T):
        with np.errstate(over="ignore"):
            single = column.astype(np.float32)
        whole = (single % 1 == 0) & (np.abs(single) < 2**24)
        counts[:, j] = np.sum(single != column), np.sum((single.view(np.int32) & 3 > 0) & ~whole)
    return counts


def rounding_error(counts: Array) -> Array:
    """Return each column's relative error: 0 if it is exact, and NaN in double precision."""
    return np.select([counts[0] > 0, counts[1] > 0], [np.nan, np.finfo(np.float32).eps], 0.0)
