"""The two sides of a kink that is written as a product with a step, as in ``x:I(x > 0)``."""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError
from econ_binary.formula.columns import Columns
from econ_binary.formula.design import Design, Values
from econ_binary.formula.dual import inner_sides
from econ_binary.formula.variables import Variable


def sides_of_kinks(
    design: Design, variable: Variable, columns: Columns, values: Values, slopes: Values
) -> list[tuple[Values, Array]]:
    """Return values at which to take a slope, each with its share in every row.

    A row on a kink gets the mean of the two sides, as it would under ``np.maximum(x, 0)``.
    """
    factors = {factor.code: factor for factor in design.reading({variable.name})}
    sloped = {code for code in factors if code in slopes and slopes[code].any()}
    steps = factors.keys() - sloped
    if not steps or not any(steps & set(p.codes) and sloped & set(p.codes) for p in design.pieces):
        return [(values, np.ones(1))]
    x = np.asarray(columns[variable.name], dtype=float)
    sides, continuous = [], []
    for sign in (1, -1):
        moved = columns | {variable.name: x + sign * variable.step(x)}
        try:
            found = {code: factors[code].values(moved) for code in steps}
        except EconBinaryError:  # the step takes whole numbers only
            return [(values, np.ones(1))]
        known, switched = np.ones(len(x), dtype=bool), np.zeros(len(x), dtype=bool)
        for code, own in found.items():
            if (faulty := factors[code].faulty(own)) is not None:
                known &= ~faulty
                own = found[code] = np.where(faulty, values[code].T, own.T).T
            switched |= (own != values[code]).reshape(len(x), -1).any(axis=1)
        side, rows = values | found, np.flatnonzero(switched)
        before, after = (
            design.matrix({code: at[code][rows] for code in design.factors}, len(rows)).toarray()
            for at in (values, side)
        )
        known[rows] &= np.isclose(before, after, rtol=1e-9, atol=1e-12).all(axis=1)
        sides.append(side)
        continuous.append(known)
    up, down = inner_sides(x, variable, *continuous)
    return [(sides[0], up), (sides[1], down), (values, 1 - up - down)]
