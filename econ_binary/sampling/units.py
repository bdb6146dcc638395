"""Which rows belong together: a row alone, the rows of a case, or those of a person."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.formula.columns import label_codes
from econ_binary.numerics.segments import Groups


@dataclass(frozen=True)
class Units:
    """The data columns that tie rows together. With none, every row is independent."""

    independent: str | None = None  # scores are summed in its groups, and they are resampled
    together: str | None = None  # its groups are kept, dropped and predicted only as a whole
    alternative: str | None = None  # tells apart the rows of such a group

    @staticmethod
    def cases(case: str, alternative: str) -> Units:
        """Long data: a row for each alternative in each case."""
        return Units(case, case, alternative)

    @property
    def columns(self) -> list[str]:
        names = [self.together, self.alternative, self.independent]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def predictive(self) -> list[str]:
        """The columns that a prediction reads. It need not know whose a case is."""
        return list(filter(None, [self.together, self.alternative]))

    def intact(self, keep: Array, read: Callable[[str], pd.Series]) -> Array:
        """Leave out all of a case if any of its rows goes: a changed choice set is another model.

        ``keep`` marks rows, and ``read`` gives a column on the same rows.
        """
        if self.together is None:
            return keep
        cases, _ = label_codes(read(self.together))
        return np.asarray(keep & ~np.isin(cases, cases[~keep]))


def require_constant(
    columns: Mapping[str, Any], unit: str | None, values: Any, subject: str
) -> None:
    """Refuse values that differ within the groups of the column ``unit``, if there is one."""
    if unit is not None and Groups.of(columns[unit]).varies(values).any():
        raise DataError(f"{subject} varies within `{unit}`, and must be the same in all its rows.")
