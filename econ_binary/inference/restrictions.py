"""From a hypothesis in the user's words to R b = r, and to its Wald test."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array, as_list, changed
from econ_binary.errors import DataError, EconBinaryError, listing, spelled
from econ_binary.estimation.parameters import ParameterMap
from econ_binary.formula.constraints import linear_hypothesis, squeezed
from econ_binary.inference.hypothesis import NONLINEAR_CUT, HypothesisTest, wald
from econ_binary.inference.quantities import Quantities
from econ_binary.notes import in_words

Hypothesis = str | Callable[[pd.Series], Any]


def wald_test(
    own: Quantities, *hypotheses: Hypothesis, equal: bool = False, free: Array | None = None
) -> HypothesisTest:
    """``free`` is as in `Quantities.delta_method`."""
    if not (hypotheses or equal or own.tested):
        raise EconBinaryError(
            "A probability of zero is no hypothesis. Compare predictions with equal=True or "
            "pairwise(), or write an equation such as 'prediction = 0.5'."
        )
    if any(map(callable, hypotheses)):
        if len(hypotheses) > 1 or equal or not callable(function := hypotheses[0]):
            raise EconBinaryError("Give a single function; it may return several restrictions.")
        derived = own.delta_method(function, free)
        _require_errors(derived, np.ones(len(derived.values), dtype=bool))
        null = (
            "the function of the estimates is zero (its value is "
            f"{listing(map(spelled, derived.values.round(6).tolist()), '')})"
        )
        return wald(null, derived.values, derived.jacobian, derived.covariance, nonlinear=True)
    matrix, constants, null = (
        _equalities(own, hypotheses) if equal else restriction(own, hypotheses)
    )
    used = np.asarray(matrix.any(axis=0))
    _require_errors(own, used)
    for j in (j for j, scale in enumerate(own.scales) if scale == "size"):
        if ((matrix[:, j] != 0) & (np.count_nonzero(matrix, axis=1) == 1) & (constants == 0)).any():
            raise on_the_boundary(own.labels[j])
    matrix = matrix[:, used]
    values = own.values[used]
    jacobian = own.jacobian[used]
    if (
        own.ratios
        and (np.count_nonzero(matrix, axis=1) == 1).all()
        and (constants / matrix.sum(axis=1) > 0).all()
    ):
        constants = np.log(constants / matrix.sum(axis=1))
        matrix = 1.0 * (matrix != 0)
        values, jacobian = np.log(values), jacobian / values[:, None]
    combined, distance = matrix @ jacobian, matrix @ values - constants
    # Estimates that are equal by construction differ by rounding error: no restriction.
    noise = NONLINEAR_CUT * own.nonlinear
    sizes = np.abs(matrix) @ np.abs(jacobian * own.spreads).max(axis=1)
    fixed = np.abs(combined * own.spreads).max(axis=1) <= noise * sizes
    combined[fixed] = 0
    distance[fixed & (np.abs(distance) <= noise * (sizes + np.abs(matrix) @ np.abs(values)))] = 0
    test = wald(null, distance, combined, own.covariance_of(used), nonlinear=own.nonlinear)
    return changed(test, notes=[*test.notes, *in_words(own.notes)])


def _require_errors(quantities: Quantities, used: Array) -> None:
    def subject(marks: Array, verbs: tuple[str, str]) -> str:
        labels = np.array(quantities.labels)[used & marks]
        return f"{listing(labels)} {verbs[len(labels) > 1]}" if len(labels) else ""

    notes = in_words(quantities.notes)
    if unknown := subject(np.isnan(quantities.values), ("is", "are")):
        raise EconBinaryError(" ".join([f"{unknown} not identified, so there is no test.", *notes]))
    for marks, cause in (
        (quantities.withheld, " ".join(notes)),
        (quantities.unmeasured, "The notes of summary() say why."),
    ):
        if lacking := subject(marks, ("has", "have")):
            raise DataError(f"{lacking} no standard error, so there is no test. {cause}")


def on_the_boundary(label: str) -> EconBinaryError:
    return EconBinaryError(
        f"`{label}` = 0 is on the boundary, where this test is not χ². Use pooling_test()."
    )


def _named(own: Quantities, name: str) -> list[int]:
    """Return the estimates that a variable's name, a term or a label selects."""
    key = squeezed(name)
    chosen = [i for i, estimate in enumerate(own.keys) if key in map(squeezed, estimate.aliases)]
    return chosen or [i for i, label in enumerate(own.labels) if squeezed(label) == key]


def restriction(own: Quantities, hypotheses: Sequence[Any]) -> tuple[Array, Array, str]:
    """Return R, r and the null hypothesis in words."""
    texts = [text for item in hypotheses for text in as_list(item)]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise EconBinaryError(
            "A hypothesis is a variable's name, or equations such as 'a = b, c = 0'."
        )
    zero = [] if texts else list(range(len(own.labels)))
    equations = []
    for text in texts:
        pieces = [text] if _named(own, text) else text.split("," if "," in text else None)
        if all(map(partial(_named, own), pieces)):
            zero += [i for piece in pieces for i in _named(own, piece)]
        else:
            equations.append(text)
    zero = list(dict.fromkeys(zero))
    parsed = [linear_hypothesis(text, own.labels) for text in equations]
    matrix = np.vstack([_unit_rows(zero, len(own.labels)), *(rows for rows, _ in parsed)])
    constants = np.concatenate(
        [np.full(len(zero), float(own.ratios)), *(right for _, right in parsed)]
    )
    words = []
    if zero:
        verb = {1: "is", 2: "are both"}.get(len(zero), "are all")
        names = listing((own.labels[i] for i in zero), "")
        words.append(f"{names} {verb} {'one' if own.ratios else 'zero'}")
    return matrix, constants, ", and ".join(words + equations)


def _equalities(own: Quantities, hypotheses: Sequence[Any]) -> tuple[Array, Array, str]:
    identity, rows = np.eye(len(own.labels)), []
    first: dict[str, int] = {}
    for i in np.flatnonzero(restriction(own, hypotheses)[0].any(axis=0)).tolist():
        rows.append(identity[i] - identity[first.setdefault(own.keys[i].stem, i)])
    if not (rows := [row for row in rows if row.any()]):
        raise EconBinaryError(
            "equal=True compares estimates across at= values or by= groups, and there are none."
        )
    return (
        np.array(rows),
        np.zeros(len(rows)),
        f"{listing(first, '')} is the same in every group",
    )


def _unit_rows(positions: list[int], width: int) -> Array:
    if len(positions) * width > 10**8:
        raise EconBinaryError(f"{len(positions):,} restrictions are too many for one test.")
    rows = np.zeros((len(positions), width))
    rows[np.arange(len(positions)), positions] = 1
    return rows


def tangled_with(
    own: Quantities, parameter_map: ParameterMap, hypotheses: Sequence[Any]
) -> list[str]:
    """Return the omitted columns whose omission decides what the hypotheses mean.

    With c = a + b omitted, "a" would be tested as if c had no effect. A test of both a and b
    covers c too, and so does a factor's test cover the column of its empty cell. Those hold.
    """
    if parameter_map.null is None or not hypotheses or any(map(callable, hypotheses)):
        return []
    texts = [text for item in hypotheses for text in np.atleast_1d(item).tolist()]
    words = {*texts, *(word for text in texts for word in text.replace(",", " ").split())}
    matrix, omitted = restriction(own, hypotheses)[0], []
    each_tested = matrix[np.count_nonzero(matrix, axis=1) == 1].any(axis=0)
    for vector in parameter_map.null.T:
        involved = (parameter_map.parameters[j] for j in np.flatnonzero(vector))
        column = [parameter for parameter in involved if not parameter.estimated][-1]
        shown = vector[parameter_map.shown]
        moved = np.abs(matrix @ shown) > 1e-8 * (np.abs(matrix) @ np.abs(shown))
        covered = each_tested[shown != 0].all() or not words.isdisjoint(column.names)
        if moved.any() and not covered:
            omitted.append(column.label)
    return omitted
