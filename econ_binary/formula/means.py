"""Mundlak's terms: the mean of some design columns within each row's group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import warn
from econ_binary.formula.columns import Columns
from econ_binary.formula.ids import places_among
from econ_binary.numerics.matrix import Matrix
from econ_binary.numerics.segments import Groups


@dataclass(frozen=True)
class GroupMeans:
    """Fills one more matrix, after those of the formulas. No effect moves it.

    A group that the fit has seen keeps its means, whichever of its rows are passed and however
    they were changed. Any other group gets the means of its rows in the new data.
    """

    group: str
    columns: Array  # m positions in the first design
    known: pd.DataFrame | None  # groups × m, by id. A file holds them only with ids=True

    def matrix(self, design: Matrix, columns: Columns) -> Matrix:
        groups, means = means_by_group(design, columns[self.group])
        values = means.to_numpy()[:, self.columns]
        if self.known is not None:
            places = places_among(self.known.index, means.index)
            values[places >= 0] = self.known.to_numpy()[places[places >= 0]]
        else:  # a file from before ids=, which never held them
            warn(
                f"This file does not hold the means by `{self.group}`, so they are computed "
                "from the rows that you passed. To match the original fit, pass all the rows of "
                "each group, unchanged."
            )
        return Matrix.of(values[groups])


def means_by_group(design: Matrix, ids: Array) -> tuple[Array, pd.DataFrame]:
    """Return each row's group number, and the design's means as groups × columns, by id."""
    groups = Groups.of(ids)
    means = groups.sums(design.toarray()) / groups.sizes[:, None]
    return groups.codes, pd.DataFrame(means, np.asarray(groups.labels))
