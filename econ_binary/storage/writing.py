"""From a result to plain JSON values."""

from __future__ import annotations

import math
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from econ_binary.errors import EconBinaryError, FormulaError, silenced
from econ_binary.estimation.equations import Equations
from econ_binary.formula.contrasts import contrast_name
from econ_binary.formula.expression import Expression
from econ_binary.formula.interpreter import UnlistedError, is_data
from econ_binary.formula.reading import Specification
from econ_binary.formula.relatives import Regressors
from econ_binary.formula.sample import Sample
from econ_binary.formula.transforms import SPLINES, FromPatsy
from econ_binary.numerics.links import LINKS, Link
from econ_binary.storage.absent import Absent, StoredEquations
from econ_binary.storage.expressions import interpreted, listed_name, rebuilt
from econ_binary.storage.format import CLASSES, attributes, with_rows
from econ_binary.storage.privacy import Private, holds_a_list
from econ_binary.storage.values import ARRAY_TYPES, KINDS, Json

_TAGS = {kind: tag for tag, kind in CLASSES.items()}


class Writer:
    """Writes each object once, into ``objects``, and refers to it by its position there.

    A value that JSON lacks is a dict with one key, which is its tag.
    """

    def __init__(self, private: Private) -> None:
        self.objects: list[Json] = []
        self.functions: dict[str, Any] = {}  # those that the user must pass to load()
        self._private = private
        self._positions: dict[int, tuple[int, Any]] = {}  # holding the object keeps its id unique

    def encode(self, value: Any) -> Json:
        if isinstance(value, np.datetime64 | np.timedelta64):
            return self._constant(value)
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, list):
            return list(map(self.encode, value))
        if isinstance(value, Absent):
            return {"absent": None}
        if type(value) not in _TAGS:
            for tag, (kind, write, _) in KINDS.items():
                if isinstance(value, kind):
                    return {tag: write(value, self.encode)}
        if id(value) not in self._positions:
            self.objects.append(self._object(value))  # its parts come before it
            self._positions[id(value)] = len(self.objects) - 1, value
        return {"object": self._positions[id(value)][0]}

    def _constant(self, value: Any) -> Json:
        """A NumPy scalar keeps its type, which decides how it compares with a column."""
        if isinstance(value, np.generic) and value.dtype.name in ARRAY_TYPES:
            return {"scalar": KINDS["scalar"][1](value, self.encode)}
        return self.encode(value)

    def _object(self, value: Any) -> Json:
        if isinstance(value, Expression):
            return self._expression(value)
        if isinstance(value, Link):
            if value not in LINKS.values():
                self.functions[value.name] = value
            return {"class": "Link", "name": value.name, "built_in": value in LINKS.values()}
        if isinstance(value, FromPatsy) and value.kind in SPLINES.values():
            return {
                "class": "Spline",
                "kind": value.kind.__name__,
                "state": self.encode(value.state),
            }
        if name := contrast_name(value):
            state = None if isinstance(value, type) else vars(value)
            return {"class": "Contrast", "kind": name, "state": self.encode(state)}
        if isinstance(value, Equations):
            value = StoredEquations.of(value)
        value = self._private.stand_in(value)
        if type(value) not in _TAGS:
            raise EconBinaryError(
                f"save() cannot write a {type(value).__name__}, which this result holds. It takes "
                "the package's own models, contrasts and transforms."
            )
        fields = {name: self.encode(own) for name, own in _kept(value, self._private.texts).items()}
        return {"class": _TAGS[type(value)], "fields": fields}

    def _expression(self, expression: Expression) -> Json:
        written = {
            "class": "Expression",
            "code": expression.code,
            "columns": list(expression.columns),
        }
        # One runs on the fit's own rows only, and the other cannot without its list.
        if expression.whole is not None or (self._private.listed and holds_a_list(expression)):
            return written | {"needs_rows": True}
        try:
            interpreted(expression)
        except UnlistedError as error:
            raise unsaveable(
                expression, f"has `{error}`, which eb.load would not evaluate"
            ) from None
        listed, constants, functions = {}, {}, []
        for name, value in expression.borrowed.items():
            if known := listed_name(value):
                listed[name] = known
            elif is_data(value):
                constants[name] = self._constant(value)
            else:
                functions.append(name)
        self.functions |= {name: expression.borrowed[name] for name in functions}
        return written | {"listed": listed, "constants": constants, "functions": functions}


def unsaveable(expression: Expression, cause: str) -> FormulaError:
    return FormulaError(
        f"This result cannot be saved: `{expression.code}` {cause}. Move that into a function of "
        "your own, or make the column first."
    )


def _can_be_written(subset: Any) -> bool:
    """Tell whether a subset loads by itself, and borrows no list, which might be of ids."""
    if not isinstance(subset, Expression):
        return False
    if not all(
        listed_name(own) or isinstance(own, int | float) for own in subset.borrowed.values()
    ):
        return False
    try:
        return rebuilt(subset.code, subset.columns, subset.borrowed).source == subset.source
    except EconBinaryError:
        return False


def _kept(value: Any, texts: Collection[str]) -> dict[str, Any]:
    """Return the attributes that go into the file."""
    kind: type = type(value)
    kept: dict[str, Any] = {}
    for name in attributes(kind):
        if name in with_rows(kind):
            if vars(value).get(name) is not None:
                kept[name] = Absent()
            elif name in vars(value):
                kept[name] = None
        elif isinstance(getattr(kind, name, None), cached_property):
            # Where the original refuses, the loaded result does too, since it lacks the rows.
            with silenced(), suppress(EconBinaryError):
                kept[name] = getattr(value, name)
        elif isinstance(value, tuple) or name in vars(value):
            kept[name] = getattr(value, name)
    if isinstance(value, Specification) and _can_be_written(value.chooser):
        kept["chooser"] = value.chooser  # so that a loaded result notices rows outside the subset
    if isinstance(value, Sample):
        kept |= {"names": value.spec.needs(), "witness": None}
    if isinstance(value, Regressors):
        kept["variables"] = {
            name: own for name, own in value.variables.items() if name not in texts
        }
    return kept
