"""Find the columns that are squares or products of others."""

from __future__ import annotations

import itertools

import numpy as np

from econ_binary.common import Array

MOST_SEARCHED = 80


def product_columns(columns: list[Array], rtol: float) -> dict[int, tuple[int, int]]:
    """Map each column that is the product of two others to those two. Many columns give none."""
    if not 1 < len(columns) <= MOST_SEARCHED:
        return {}
    # Under random weights on some rows, a product and its copy have one sum.
    stride = max(1, len(columns[0]) // 2000)
    x = np.column_stack([column[::stride] for column in columns]).astype(float)
    probe = np.random.default_rng(0).uniform(1, 2, len(x))
    varying = [j for j in range(len(columns)) if len(x) and np.ptp(x[:, j])]
    found: dict[int, tuple[int, int]] = {}
    with np.errstate(all="ignore"):
        sums, sizes, crossed = probe @ x, probe @ np.abs(x), (x.T * probe) @ x
        for a, b in itertools.combinations_with_replacement(varying, 2):
            for j in np.flatnonzero(
                np.abs(sums - crossed[a, b]) <= (rtol + 1e-12) * sizes
            ).tolist():
                copy = np.array_equal(x[:, j], x[:, a]) or np.array_equal(x[:, j], x[:, b])
                new = j in varying and j not in found and not copy
                if new and np.allclose(columns[j], 1.0 * columns[a] * columns[b], rtol, atol=0):
                    found[j] = (a, b)
    return found
