"""The outcome: classes with an event, a share, or successes in trials."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.data.columns import (
    PLACEHOLDERS,
    Column,
    Columns,
    ColumnType,
    folded,
    native,
    sorted_levels,
    without_point,
)
from econ_binary.errors import DataError, EconBinaryError, FormulaError, counted, listing
from econ_binary.formula.expression import Expression
from econ_binary.formula.factors import computed, row_count
from econ_binary.numerics.families import Mixture
from econ_binary.numerics.kernel import Family

# --------------------------------------------------------------------------------------------------
# The outcome's classes, and which of them is the event.


MOST_CLASSES = 100
_EVENT_PAIRS = [(0, 1), ("no", "yes"), ("false", "true"), ("0", "1")]


@dataclass(frozen=True)
class Observed:
    """The outcome's distinct values, each in its most frequent spelling."""

    name: str
    labels: list[Any]
    ordered: bool

    def position(self, label: Any, option: str) -> int:
        return position_of(label, self.labels, self.name, option)


Coding = Callable[[Observed], list[Any]]  # puts the classes in the model's order


class Subject(NamedTuple):
    """What a model predicts, such as P(y = 1) or E(share)."""

    operator: str  # "P" or "E"; empty where the name says it all
    name: str
    event: Any = None

    def __str__(self) -> str:
        return self.around(self.name if self.event is None else f"{self.name} = {self.event}")

    def around(self, inside: str) -> str:
        return f"{self.operator}({inside})" if self.operator else inside


@dataclass(frozen=True)
class Outcome:
    """An outcome of classes, coded 0, 1, …. It also says what can be done with it.

    `sample/outcome.py` has the other kinds, a share and successes in trials.
    """

    expression: Expression
    labels: list[Any]  # of a binary outcome: the non-event, then the event
    fractional: ClassVar[bool] = False  # a coded y may lie between 0 and 1
    has_classes: ClassVar[bool] = True  # each observation belongs to one class
    # What keeps the objective from being a likelihood, as a message would say it.
    obstacle: ClassVar[str | None] = None

    @property
    def name(self) -> str:
        return self.expression.name

    @property
    def subject(self) -> Subject:
        """What a binary model predicts."""
        return Subject("P", self.name, self.labels[1])

    def having(self, code: int) -> str:
        """Describe the rows whose coded outcome is ``code``."""
        return f"{self.name} = {self.labels[code]}"

    def codes(self, columns: Columns) -> Array:
        if not row_count(columns):
            return np.zeros(0, dtype=np.int8)
        codes, values = _distinct(computed(self.expression, columns)[0])
        position = {folded(label): i for i, label in enumerate(self.labels)}
        lookup = np.array([position.get(folded(value), -1) for value in values] + [-1], np.int8)
        in_order = codes.dtype == np.int8 and np.array_equal(lookup[:-1], range(len(values)))
        positions: Array = codes.copy() if in_order else lookup.take(codes)
        if positions.min() < 0:
            stranger = [*values, np.nan][codes[positions.argmin()]]
            raise DataError(
                f"`{self.name}` has the value {stranger!r}, which the model has not seen. "
                f"Its values are {listing(self.labels)}."
            )
        return positions

    def split(self, y: Array, weights: Array) -> tuple[Array | slice, Array, Array]:
        """Return rows of one class each: the row that each comes from, its class and its weight."""
        return slice(None), y, weights

    def likelihood(self, family: Family) -> Family:
        """Return the family for this outcome's coded y, given the one for its classes."""
        return family

    def squares(self, family: Family) -> Family:
        """Return the same for a family of least squares."""
        return family

    def mean_square(self, y: Array) -> Array:
        """Return the mean of the squared outcome over each row's observations."""
        return y * y

    def require_classes(self, purpose: str) -> None:
        """Refuse a ``purpose`` that sorts observations into classes, if there are none."""

    def require_likelihood(self, purpose: str) -> None:
        """Refuse a ``purpose`` that takes the objective for a true likelihood, if it is none."""


def is_obvious_event(label: Any) -> bool:
    """Tell whether a label is the event without saying, as 1 and "yes" are."""
    return any(folded(label) == event for _, event in _EVENT_PAIRS)


def position_of(label: Any, labels: Sequence[Any], name: str, option: str) -> int:
    keys = [folded(known) for known in labels]
    if np.ndim(label) or folded(label) not in keys:
        raise DataError(
            f"{option}={label!r} is not a value of `{name}`, which has "
            f"{listing(map(repr, labels), '')}."
        )
    return keys.index(folded(label))


def _distinct(values: Column) -> tuple[Array, list[Any]]:
    if isinstance(values, pd.Categorical):
        return values.codes, values.categories.tolist()
    ones = values == 1
    # Zeros and ones are the usual case, and counting them is far quicker than hashing.
    if values.dtype.kind in "biuf" and np.count_nonzero(ones) == np.count_nonzero(values):
        return ones.view(np.int8), [False, True] if values.dtype == bool else [0, 1]
    codes, uniques = pd.factorize(values)
    return codes, uniques.tolist()


def count_values(expression: Expression, columns: Columns) -> dict[Any, int]:
    if not row_count(columns):
        return {}
    if expression.learners:
        raise FormulaError(
            f"The outcome `{expression.code}` must be a set of classes, not a scaled number."
        )
    values = computed(expression, columns)[0]
    if values.ndim != 1:
        raise FormulaError(f"The outcome `{expression.code}` must be a single column.")
    codes, labels = _distinct(values)
    if len(labels) == 2:
        counts = np.array([np.count_nonzero(codes == code) for code in (0, 1)])
    else:
        counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    return {labels[i]: int(counts[i]) for i in np.flatnonzero(counts)[: 10 * MOST_CLASSES]}


def outcome_type(expression: Expression, columns: Columns) -> ColumnType:
    """Return the type of the outcome itself: pd.cut, for one, makes ordered classes of a number."""
    return ColumnType.of(computed(expression, columns)[0])


def learn_outcome(
    expression: Expression, counts: dict[Any, int], column: ColumnType, coding: Coding
) -> Outcome:
    name = expression.name
    declared = column.declared if set(counts) <= set(column.declared or ()) else None
    spellings: dict[Any, Any] = {}
    for value in (
        sorted_levels(counts) if declared is None else [x for x in declared if x in counts]
    ):
        known = spellings.setdefault(folded(value), value)
        if counts[value] > counts[known]:
            spellings[folded(value)] = value
    labels = [native(without_point(x)) for x in spellings.values()]
    require_variation(name, labels)
    if declared is None and len(labels) < len(counts):
        labels.sort(key=folded)
    return Outcome(
        expression, coding(Observed(name, labels, column.ordered and declared is not None))
    )


def require_variation(name: str, values: list[Any]) -> None:
    if len(values) < 2:
        raise DataError(
            f"The outcome `{name}` is constant: every row used has "
            f"{values[0] if values else 'no value'!r}. There is nothing to explain; check the "
            "coding, and which rows were dropped as missing."
        )


def obvious_event(labels: Sequence[Any]) -> int | None:
    """Return the event's position among two labels that need no event=, as "No" and "yes"."""
    keys = tuple(map(folded, labels))
    if keys in _EVENT_PAIRS:
        return 1
    return 0 if keys[::-1] in _EVENT_PAIRS else None


def binary(event: Any = None) -> Coding:
    """Two classes, with the event last."""
    return partial(_binary, event)


def _binary(event: Any, observed: Observed) -> list[Any]:
    name, labels = observed.name, observed.labels
    if len(labels) > 2 or (event is None and any(isinstance(x, float) for x in labels)):
        raise DataError(_not_binary(observed))
    position = obvious_event(labels) if event is None else observed.position(event, "event")
    if position is not None:
        return labels if position else labels[::-1]
    raise DataError(
        f"The outcome `{name}` has the values {labels[0]!r} and {labels[1]!r}, and it is not "
        f"clear which is the event. Say so with event={labels[1]!r} or event={labels[0]!r}."
    )


def _not_binary(observed: Observed) -> str:
    name, labels = observed.name, observed.labels
    values = (
        listing(map(repr, labels), "", most=5)
        if len(labels) < 9
        else f"{labels[0]!r}, {labels[1]!r} and many more"
    )
    if codes := [label for label in labels if folded(label) in PLACEHOLDERS]:
        return (
            f"The outcome `{name}` has more than two values: {values}. If {codes[0]!r} stands for "
            f"a missing answer, set it to NaN: data.replace({codes[0]!r}, None)."
        )
    if any(isinstance(label, float) for label in labels):
        return (
            f"The outcome `{name}` has fractional values ({values}), and must have just two. For "
            "a share use FractionalLogit, FractionalProbit or LPM(fractional=True). For successes "
            "in a known number of trials, make their count the outcome of a Logit with trials=. "
            f"For a threshold write I({name} > c)."
        )
    if len(labels) > 5 and not any(isinstance(label, str) for label in labels):
        return (
            f"The outcome `{name}` has more than two values: {values}. For a threshold write "
            f"I({name} > {min(labels)}); for grades use OrderedLogit; for a count of successes "
            "use Logit with trials=; for a percentage, divide by 100 and use FractionalLogit."
        )
    return (
        f"The outcome `{name}` has more than two values: {values}. Use MNLogit or OrderedLogit, "
        f"write I({name} == {labels[-1]!r}) for one value against the rest, or set codes for "
        "missing answers to NaN. If it counts successes, use Logit with trials=."
    )


def classes(event: Any = None) -> Coding:
    """Any number of classes. Of two, the event comes last."""
    return partial(_classes, event)


def _classes(event: Any, observed: Observed) -> list[Any]:
    labels = observed.labels
    if len(labels) > MOST_CLASSES or (
        len(labels) > 20 and any(isinstance(x, float) for x in labels)
    ):
        raise DataError(
            f"The outcome `{observed.name}` has too many distinct values to be a set of "
            f"classes (the limit is {MOST_CLASSES}, or 20 if fractional). Group them first, "
            "for example with pd.cut."
        )
    if event is not None and len(labels) > 2:
        raise DataError(
            f"event= needs an outcome with two values, and `{observed.name}` has {len(labels)}."
        )
    return labels if event is None else binary(event)(observed)


def ordered(order: Sequence[Any] | None) -> Coding:
    """Classes from low to high."""
    return partial(_ordered, order)


def _ordered(order: Sequence[Any] | None, observed: Observed) -> list[Any]:
    name, labels = observed.name, classes()(observed)
    if order is None:
        if observed.ordered or not any(isinstance(label, str) for label in labels):
            return labels
        if tuple(sorted(map(folded, labels))) in _EVENT_PAIRS[1:]:
            return binary()(observed)
        raise DataError(
            f"The order of `{name}` cannot be told from its labels, {labels!r}. List them from low "
            "to high in order=, or make the column an ordered Categorical."
        )
    keys = [folded(label) for label in order]
    if isinstance(order, str) or len(set(keys)) != len(keys):
        raise DataError(f"order= must list each value of `{name}` once, from low to high.")
    if absent := [label for label in labels if folded(label) not in keys]:
        raise DataError(f"order= leaves out {listing(absent)}, which `{name}` has.")
    return sorted(labels, key=lambda label: keys.index(folded(label)))


# --------------------------------------------------------------------------------------------------
# Outcomes that are coded as a number in [0, 1]: a share, and successes in trials.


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
        seen = {"no success": np.any(y < 1), "as many successes as trials": np.any(y > 0)}
        return {value: 1 for value, occurs in seen.items() if occurs}

    def split(self, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        rows, classes, counts = super().split(y, weights)
        return rows, classes, counts.round()

    def squares(self, family: Family) -> Family:
        return Mixture(family)

    def mean_square(self, y: Array) -> Array:
        return y


def two_events(event: Any) -> tuple[Any, Any]:
    """Read the ``event=`` of a model with two binary outcomes."""
    events = tuple(event) if isinstance(event, list | tuple) else (event, event)
    if len(events) != 2:
        raise EconBinaryError("event= takes one value for both outcomes, or a pair.")
    return events[0], events[1]
