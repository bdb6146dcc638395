"""Many comparisons at once: all pairs, and p-values that allow for their number."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError, check_choice, spelled
from econ_binary.estimation.keys import KEYS, Comparison, EstimateKey
from econ_binary.formula.terms import Atom
from econ_binary.inference.hypothesis import NONLINEAR_CUT
from econ_binary.inference.quantities import Quantities
from econ_binary.notes import NoteKind

MOST_PAIRS = 20_000


ZERO_BY_CONSTRUCTION = NoteKind(
    "zero by construction", "A difference with no p-value is zero by the model's construction."
)
NOT_ADJUSTED = NoteKind(
    "multiple comparisons",
    "Each p-value is for one comparison; adjusted_pvalues() allows for them all.",
    in_table="The tests are not adjusted for multiple comparisons.",
)


def adjusted(pvalues: Array, method: str) -> Array:
    """Adjust the p-values that are not NaN for their number, as R's ``p.adjust`` does."""
    check_choice("method", method, ["holm", "bonferroni", "bh"])
    count = np.count_nonzero(~np.isnan(pvalues))
    order = np.argsort(pvalues)[:count]  # NaN sorts last
    rising, ranks = pvalues[order], np.arange(1, count + 1)
    if method == "holm":
        scaled = np.maximum.accumulate((count - ranks + 1) * rising)
    elif method == "bh":
        scaled = np.minimum.accumulate((count / ranks * rising)[::-1])[::-1]
    else:
        scaled = count * rising
    found = np.full(len(pvalues), np.nan)
    found[order] = np.minimum(scaled, 1)
    return found


def pairwise(own: Quantities) -> Quantities:
    """Return every later estimate minus every earlier one of its family."""
    own = own.compared or own
    pairs, keys = [], []
    rows = [key.columns for key in own.keys]
    for family in _families(rows):
        shared, names = _told_apart([rows[row] for row in family])
        if not own.tested:  # a difference of two predictions is tested and drawn as an effect
            shared["term"] = "difference"
        for (earlier, first), (later, second) in itertools.combinations(
            zip(family, names, strict=True), 2
        ):
            pairs.append((earlier, later))
            columns = shared | {"comparison": f"({second}) - ({first})"}
            keys.append(_difference(Comparison(own.keys[later], own.keys[earlier], columns)))
    earliers, laters = np.transpose(pairs)
    values = own.values[laters] - own.values[earliers]
    jacobian = own.jacobian[laters] - own.jacobian[earliers]
    own.covariance.require_known(jacobian)

    # Estimates that are equal by construction differ by rounding error, which is not to be tested.
    sizes = np.abs(own.jacobian * own.spreads).max(axis=1)[laters]
    fixed = np.abs(jacobian * own.spreads).max(axis=1) <= NONLINEAR_CUT * sizes
    same = fixed & (np.abs(values) <= NONLINEAR_CUT * (sizes + np.abs(own.values[laters])))
    jacobian[same], values[same] = 0, 0
    notes = list((own.logarithms or own).notes)
    if same.any():
        notes.append(ZERO_BY_CONSTRUCTION())
    if len(pairs) > 1:
        notes.append(NOT_ADJUSTED())

    def recompute(point: Array) -> Array:
        found = own.recompute(point)
        return np.where(same, 0, found[laters] - found[earliers])

    of = own.measure
    return Quantities(
        measure=replace(
            of,
            opening=f"Pairwise differences in the {of.opening[0].lower()}{of.opening[1:]}",
            plural=f"pairwise differences in the {of.in_table}",
        ),
        keys=keys,
        values=values,
        jacobian=jacobian,
        covariance=own.covariance,
        recompute=recompute,
        notes=notes,
        nonlinear=own.nonlinear,
        own_df=None if own.own_df is None else np.minimum(own.own_df[laters], own.own_df[earliers]),
    )


def _families(keys: list[dict[str, Any]]) -> list[list[int]]:
    """Group the rows by term and outcome, or by term alone if that leaves nothing to compare."""
    for shared in (("term", "outcome", "equation"), ("term",)):
        rows: dict[tuple[Any, ...], list[int]] = {}
        for row, key in enumerate(keys):
            rows.setdefault(tuple(key.get(name) for name in shared), []).append(row)
        count = sum(math.comb(len(family), 2) for family in rows.values())
        if count > MOST_PAIRS:
            raise EconBinaryError(
                f"That would be {count:,} pairs, and the limit is {MOST_PAIRS:,}. Name fewer "
                "variables, at= values or by= groups."
            )
        if count:
            return [family for family in rows.values() if len(family) > 1]
    raise EconBinaryError(
        "pairwise() compares the rows of one term, and each term here has one row. Ask for several "
        "with at= or by=, as in average_prediction(by='region'). To compare two terms, use "
        "wald_test('a = b')."
    )


def _told_apart(keys: list[dict[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    """Return what the rows have in common, and for each the words that tell it from the others."""
    shared = {
        name: value
        for name, value in keys[0].items()
        if all(key.get(name) == value for key in keys)
    }
    return shared, [_words({n: v for n, v in key.items() if n not in shared}) for key in keys]


def _words(key: dict[str, Any]) -> str:
    return ", ".join(
        spelled(value) if name in KEYS else f"{name} = {spelled(value)}"
        for name, value in key.items()
        if value is not None
    )


def _difference(comparison: Comparison) -> EstimateKey:
    """Describe a difference for tables, in one name: "educ: (city = 1) - (city = 0)"."""
    later, _, columns = comparison
    name = columns["comparison"]
    if later.role != "prediction":
        name = f"{columns['term']}: {name}"
    apart = ("term", "comparison", "outcome", "equation", "contrast")
    if shared := _words({n: value for n, value in columns.items() if n not in apart}):
        name = f"{name}, {shared}"
    part = later.part if "outcome" in columns or "equation" in columns else None
    return EstimateKey(
        name,
        (Atom(name),),
        part,
        later.variables,
        "function",
        aliases=(columns["term"],),
        comparison=comparison,
    )
