"""What a file leaves out unless it is asked for: whatever belongs to single persons or groups."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import pandas as pd

from econ_binary.formula.columns import ColumnType
from econ_binary.formula.expression import Expression
from econ_binary.formula.interpreter import is_data
from econ_binary.formula.sample import Coder, Sample
from econ_binary.inference.fit import Fit
from econ_binary.numerics.absorbed_prediction import AbsorbedPredictor

FEW_VALUES = 20  # text with no more is a set of categories, and not of ids


@dataclass(frozen=True)
class Private:
    """The data columns whose values stay out of a file."""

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
        return Private(tuple(groups), tuple(texts), tuple(listed))

    def coder(self, coder: Coder) -> Coder:
        """Return the coder as a file holds it."""
        # The levels of a case column would be the rows' own ids.
        schema = {name: coder.schema[name] for name in coder.spec.typed_columns}
        schema |= dict.fromkeys(self.texts, ColumnType("raw"))
        withheld = tuple(dict.fromkeys([*coder.withheld, *self.groups, *self.listed]))
        coder = replace(coder, schema=schema, withheld=withheld)
        if not self.groups:
            return coder
        absorbed = tuple(levels.without_values() for levels in coder.absorbed)
        return replace(
            coder, absorbed=absorbed, means=coder.means and replace(coder.means, known=None)
        )

    def fit(self, fit: Fit) -> Fit:
        if not self.groups or not isinstance(fit.predictor, AbsorbedPredictor):
            return fit
        return replace(fit, predictor=fit.predictor.without_levels(len(fit.coder.absorbed)))

    def hides(self, expression: Expression) -> bool:
        return bool(self.listed) and holds_a_list(expression)


def holds_a_list(expression: Expression) -> bool:
    """Tell whether it borrows many labels from the user's code, which may be ids."""

    def labels(value: Any) -> int:
        keys = value.index if isinstance(value, pd.Series) else value
        if not (is_data(value) and pd.api.types.is_list_like(value)) or isinstance(value, range):
            return 0
        return sum(isinstance(key, str | Integral) for key in keys)

    return any(labels(value) > FEW_VALUES for value in expression.borrowed.values())
