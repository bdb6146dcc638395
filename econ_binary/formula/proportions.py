"""Outcomes that are coded as a number in [0, 1]: a share, and successes in trials."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, FormulaError, counted
from econ_binary.formula.columns import Columns
from econ_binary.formula.factors import computed, row_count
from econ_binary.formula.outcome import Outcome, Subject
from econ_binary.numerics.families import Mixture
from econ_binary.numerics.kernel import Family

ROUNDING = 1e-9  # a count made as share × trials may miss a whole number by this much of itself


@dataclass(frozen=True)
class Proportion(Outcome):
    """A row that is a part y of the event and a part 1 − y of the non-event."""

    labels: list[Any] = field(default_factory=lambda: [0, 1])
    fractional: ClassVar[bool] = True

    def numbers(self, columns: Columns) -> Array:
        """Return the outcome's own values."""
        if not row_count(columns):
            return np.zeros(0)
        if self.expression.learners:
            raise FormulaError(
                f"The outcome `{self.name}` must be a share or a count, not a scaled number."
            )
        values = computed(self.expression, columns)[0]
        if values.ndim != 1:
            raise FormulaError(f"The outcome `{self.name}` must be a single column.")
        if isinstance(values, pd.Categorical):
            raise DataError(
                f"The outcome `{self.name}` must hold numbers, not labels such as {values[0]!r}. "
                "Convert them with pd.to_numeric."
            )
        if undefined := int(np.sum(~np.isfinite(values))):
            raise DataError(
                f"The outcome `{self.name}` is not a number in {counted(undefined, 'row')}, as "
                "after a division by zero. Drop those rows first."
            )
        return np.asarray(values, dtype=float)

    def check(self, columns: Columns) -> None:
        """Refuse impossible rows, before those without weight are dropped."""

    def extremes(self, columns: Columns) -> dict[Any, int]:
        """Return some of the observations' values: just one if the outcome is constant."""
        y = self.codes(columns)
        return dict.fromkeys([float(y.min()), float(y.max())], 1) if len(y) else {}

    def split(self, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        rows, classes = np.nonzero(np.column_stack([y < 1, y > 0]))
        return rows, classes, weights[rows] * np.where(classes, y[rows], 1 - y[rows])

    def likelihood(self, family: Family) -> Family:
        return Mixture(family)


@dataclass(frozen=True)
class Share(Proportion):
    """A number in [0, 1]. Only its mean is modelled, so it has no classes and no likelihood."""

    has_classes: ClassVar[bool] = False
    obstacle: ClassVar[str | None] = "a share, whose variance the model does not know"

    @property
    def subject(self) -> Subject:
        return Subject("E", self.name)

    def codes(self, columns: Columns) -> Array:
        y = self.numbers(columns)
        if outside := int(np.sum((y < 0) | (y > 1))):
            raise DataError(
                f"The outcome `{self.name}` must be a share between 0 and 1, and is outside that "
                f"in {counted(outside, 'row')}: it runs from {y.min():.17g} to {y.max():.17g}. "
                + self._remedy(y)
            )
        return y

    def _remedy(self, y: Array) -> str:
        if y.min() > -ROUNDING and y.max() < 1 + ROUNDING:
            return "That is only rounding error: round the column first."
        if y.min() < 0 or np.mean(y > 1) < 0.1:
            return "Correct those rows, or set them to NaN to drop them."
        remedies = []
        if y.max() <= 100:
            code = self.expression.code
            code = code[1:] if code.startswith("I(") else code
            remedies.append(f"If it is a percentage, write I({code} / 100).")
        if y.max() > 100 or not (y % 1).any():
            remedies.append("If it is a count, use Logit or Probit with trials=.")
        return " ".join(remedies)

    def require_classes(self, purpose: str) -> None:
        raise EconBinaryError(
            f"{purpose} needs an outcome with classes, and `{self.name}` is a share. Judge the fit "
            "by rsquared, residuals(), link_test() or cross_validate(). If the share is successes "
            "over trials, fit their count with trials=."
        )

    def require_likelihood(self, purpose: str) -> None:
        raise EconBinaryError(
            f"{purpose} needs a true likelihood. `{self.name}` is a share, and its "
            "quasi-likelihood describes only the mean. Use wald_test() and conf_int() for tests "
            "and intervals, and rsquared or cross_validate() to compare models."
        )


@dataclass(frozen=True, kw_only=True)
class Successes(Proportion):
    """A count of events, coded as their share of the column ``trials``, the row's weight.

    Each trial is an observation of class 0 or 1.
    """

    trials: str

    @property
    def subject(self) -> Subject:
        return Subject("E", f"{self.name} / {self.trials}")

    def having(self, code: int) -> str:
        return f"{self.name} = {self.trials if code else 0}"

    def check(self, columns: Columns) -> None:
        if all(name in columns for name in self.expression.columns):
            self._counts(columns)

    def _counts(self, columns: Columns) -> Array:
        values = self.numbers(columns)
        counts = values.round()
        if negative := int(np.sum(counts < 0)):
            raise DataError(
                f"`{self.name}` counts successes, but is negative in {counted(negative, 'row')}. "
                "Correct those rows, or set them to NaN to drop them."
            )
        if (parts := values[np.abs(values - counts) > ROUNDING * np.maximum(counts, 1)]).size:
            raise DataError(
                f"With trials= the outcome counts successes, but `{self.name}` has fractions such "
                f"as {parts[0]:g}. If it is their share, multiply it by `{self.trials}` and round "
                "it; or leave out trials= and use FractionalLogit."
            )
        trials = np.asarray(columns[self.trials])
        if (excess := np.flatnonzero(counts > trials)).size:
            raise DataError(
                f"There are more successes than trials in {counted(len(excess), 'row')}: the "
                f"first has {self.name} = {counts[excess[0]]:.0f} and {self.trials} = "
                f"{trials[excess[0]]:.0f}. trials= names the successes plus the failures."
            )
        return counts

    def codes(self, columns: Columns) -> Array:
        return np.asarray(self._counts(columns) / np.asarray(columns[self.trials], dtype=float))

    def extremes(self, columns: Columns) -> dict[Any, int]:
        y = self.codes(columns)
        found = {"no success": np.any(y < 1), "as many successes as trials": np.any(y > 0)}
        return {value: 1 for value, occurs in found.items() if occurs}

    def split(self, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        rows, classes, counts = super().split(y, weights)
        return rows, classes, counts.round()

    def squares(self, family: Family) -> Family:
        return Mixture(family)

    def mean_square(self, y: Array) -> Array:
        return y
