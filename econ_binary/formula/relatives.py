"""Columns that cannot move alone: a ready-made square or product, and a factor's dummies."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, check_flag, listing
from econ_binary.formula.columns import Columns, all_finite
from econ_binary.formula.derived import Derived, derived_columns
from econ_binary.formula.factors import row_count
from econ_binary.formula.sample import Sample
from econ_binary.formula.siblings import sibling_dummies
from econ_binary.formula.variables import Variable, describe_variables

STALE = 0.05  # of a column's standard deviation, which is more than rounding leaves


@dataclass(frozen=True)
class Relations:
    """What else moves when a data column does. It holds no rows."""

    variables: dict[str, Variable]
    derived: Sequence[Derived] = ()  # each after its parents
    siblings: Sequence[tuple[str, ...]] = ()

    @cached_property
    def children(self) -> list[Derived]:
        return [column for column in self.derived if not column.reversible]

    @cached_property
    def references(self) -> dict[tuple[str, ...], str]:
        """For each set of dummies that covers every row, the one that stands for the base level."""
        return {
            names: names[-1]
            for names in self.siblings
            if abs(sum(self.variables[name].mean for name in names) - 1) < 1e-9
        }

    def moving_with(self, names: Iterable[str], held: Collection[str] = ()) -> list[Derived]:
        """Return the columns that are made from these, but for those that are held."""
        moved, found = set(names), []
        for column in self.children:
            if column.name not in held and moved & set(column.parents):
                moved.add(column.name)
                found.append(column)
        return found

    def recomputed(self, columns: Columns, derived: Iterable[Derived]) -> Columns:
        """Return the columns with the derived ones made anew."""
        columns = dict(columns)
        for column in derived:
            values, kind = column.of(column.inputs(columns)), self.variables[column.name].type
            if not all_finite(values):
                raise DataError(
                    f"`{column.name}` is {column.term}, which is undefined at some of these values "
                    f"of {listing(column.parents)}."
                )
            columns[column.name] = values > 0.5 if kind.kind == "flag" else kind.stored(values)
        return columns

    def stale(self, columns: Columns) -> set[str]:
        """Name the derived columns that do not follow from their parents in these rows."""

        def misses(column: Derived) -> bool:
            gaps = column.of(column.inputs(columns)) - columns[column.name]
            return bool((np.abs(gaps) > STALE * self.variables[column.name].deviation).any())

        known = [c for c in self.children if columns.keys() >= {c.name, *c.parents}]
        return {column.name for column in known if misses(column)}

    def rates(self, name: str, columns: Columns, held: Collection[str]) -> dict[str, Array]:
        """Return how fast each column moves with this one, the column itself first."""
        rates = {name: np.ones(1)}
        for column in self.moving_with([name], held):
            # The shapes are analytic, so a complex step differentiates them exactly.
            inputs = zip(column.inputs(columns), column.parents, strict=True)
            moved = [x + 1e-100j * rates.get(parent, 0) for x, parent in inputs]
            rates[column.name] = column.of(moved).imag * 1e100
        return rates

    def switched(self, given: Mapping[str, Any]) -> dict[str, int]:
        """Return the values that the other dummies of a factor take, when some are set to 0 or 1.

        A dummy at 0 stands for the base level, with which its effect is compared.
        """
        implied: dict[str, int] = {}
        for names in self.siblings:
            values = [given[name] for name in names if name in given]
            if values and set(values) <= {0, 1}:
                others = [name for name in names if name not in given]
                implied |= dict.fromkeys(others, 0)
                if names in self.references and others and not any(values):
                    implied[others[-1]] = 1
        return implied

    def doubt(self, given: Mapping[str, Any], sloped: Collection[str] = ()) -> str | None:
        """Say why these columns cannot be set, and those have no slope, if that is so."""
        moved = {*given, *sloped}
        moved |= {column.name for column in self.moving_with(moved)}
        for column in self.derived:
            involved = {column.name, *column.parents}
            if column.reversible and moved & involved and not involved <= set(given):
                return (
                    f"`{column.name}` follows from {column.term} in every row, and the data cannot "
                    "tell which of these columns was made from the others. Write the one that you "
                    f"made as a term of the formula, such as {column.term} or a ratio in I()."
                )
        for name in given:
            sets = [names for names in self.siblings if name in names]
            others = dict.fromkeys(other for names in sets for other in names if other != name)
            if len(sets) > 1:
                return (
                    f"`{name}` is never 1 together with {listing(others)}, and the data cannot "
                    "tell which of them are dummies of its factor. Put the factor itself in the "
                    "formula, as in C(region). pd.from_dummies rebuilds it."
                )
            if given[name] == 1 and (also := [other for other in others if given.get(other) == 1]):
                return f"{listing([name, *also])} are dummies of one factor, so only one can be 1."
        return None

    def set_to(self, columns: Columns, given: Mapping[str, Any]) -> Columns:
        """Return the columns with some set to one value, and their relatives to match."""
        self.require_movable(given)
        given, rows = self.switched(given) | dict(given), row_count(columns)
        constants = {
            name: self.variables[name].constant(value, rows) for name, value in given.items()
        }
        return self.recomputed(columns | constants, self.moving_with(given, held=given))

    def require_movable(self, given: Mapping[str, Any]) -> None:
        if doubt := self.doubt(given):
            raise DataError(doubt)


@dataclass(frozen=True)
class Regressors:
    """What effects need to know of the data columns. Each takes a pass, so it waits until used."""

    sample: Sample

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return describe_variables(self.sample)

    @cached_property
    def derived(self) -> list[Derived]:
        return derived_columns(self.sample, self.variables)

    @cached_property
    def siblings(self) -> list[tuple[str, ...]]:
        others = self.sample.spec.with_gaps | {column.name for column in self.derived}
        names = [name for name, v in self.variables.items() if v.is_binary and name not in others]
        return sibling_dummies(self.sample, names)

    def relations(self, related: bool = True, rows: Sample | None = None) -> Relations:
        """An early file names its derived columns without their formulas, which ``rows`` show."""
        check_flag("related", related)
        if not related:
            return Relations(self.variables)
        derived = self.derived
        if rows is not None and not all(column.form for column in derived):
            found = {
                frozenset([d.name, *d.parents]): d for d in derived_columns(rows, self.variables)
            }
            derived = [
                found.get(frozenset([d.name, *d.parents]), replace(d, reversible=True))
                for d in derived
            ]
        return Relations(self.variables, derived, self.siblings)
