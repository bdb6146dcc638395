"""What a file leaves out unless it is asked for: whatever belongs to single persons or groups."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import pandas as pd

from econ_binary.formula.absorbed import Levels
from econ_binary.formula.columns import ColumnType
from econ_binary.formula.expression import Expression
from econ_binary.formula.interpreter import is_data
from econ_binary.formula.means import GroupMeans
from econ_binary.formula.sample import Coder, Sample
from econ_binary.numerics.absorbed_prediction import AbsorbedPredictor
from econ_binary.storage.absent import Absent

FEW_VALUES = 20  # text with no more is a set of categories, and not of ids


@dataclass(frozen=True)
class Private:
    """The data columns whose values stay out of a file."""

    absorbed: int = 0  # factors
    groups: tuple[str, ...] = ()  # with fixed effects or Mundlak's means
    texts: tuple[str, ...] = ()  # with many values, which only expressions read
    listed: tuple[str, ...] = ()  # read beside a long list of the user's, as in id.isin(chosen)

    @staticmethod
    def of(sample: Sample) -> Private:
        spec, schema = sample.spec, sample.coder.schema
        texts = [
            name
            for name in spec.regressors()
            if name not in spec.bare | spec.wrapped
            and len(schema[name].declared or schema[name].levels) > FEW_VALUES
        ]
        listed = [name for e in spec.expressions if holds_a_list(e) for name in e.columns]
        groups = [*spec.absorbed_columns, *filter(None, [spec.means_by])]
        return Private(len(spec.absorbed), tuple(groups), tuple(texts), tuple(listed))

    def stand_in(self, value: Any) -> Any:
        """Return the object as the file holds it."""
        if isinstance(value, Levels) and self.groups:
            return value.without_values()
        if isinstance(value, AbsorbedPredictor) and self.groups:
            return value.without_levels(self.absorbed)
        if isinstance(value, GroupMeans) and self.groups:
            return replace(value, known=Absent())
        if isinstance(value, Coder):
            # The levels of a case column would be the rows' own ids.
            schema = {name: value.schema[name] for name in value.spec.typed_columns}
            schema |= dict.fromkeys(self.texts, ColumnType("raw"))
            withheld = tuple(dict.fromkeys([*value.withheld, *self.groups, *self.listed]))
            return replace(value, schema=schema, withheld=withheld)
        return value


def holds_a_list(expression: Expression) -> bool:
    """Tell whether it borrows many labels from the user's code, which may be ids."""

    def labels(value: Any) -> int:
        keys = value.index if isinstance(value, pd.Series) else value
        if not (is_data(value) and pd.api.types.is_list_like(value)) or isinstance(value, range):
            return 0
        return sum(isinstance(key, str | Integral) for key in keys)

    return any(labels(value) > FEW_VALUES for value in expression.borrowed.values())
