"""From the effects that are asked for to their estimates and Jacobians."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.effects.averaging import Query, averages
from econ_binary.effects.caveats import note_caveats
from econ_binary.effects.requests import (
    Effect,
    Where,
    settings_grid,
)
from econ_binary.errors import EconBinaryError, listing, warn
from econ_binary.formula.relatives import Regressors
from econ_binary.formula.sample import Sample
from econ_binary.formula.variables import find_groups
from econ_binary.inference.display import KEYS, NUMBERS
from econ_binary.inference.quantities import Quantities
from econ_binary.inference.state import FittedState
from econ_binary.report.numbers import spelled

MOST_ESTIMATES = 200_000
MOST_JACOBIAN_CELLS = 50_000_000


def estimate_effects(
    state: FittedState,
    sample: Sample,
    regressors: Regressors,
    notes: list[str],
    title: str,
    effects: list[Effect],
    where: Where,
    scale: str | None = None,
    only: Any = None,
) -> Quantities:
    """Estimate each effect for every outcome, at= setting and by= group."""
    outcomes = state.predictor.outcomes
    if where.at is not None:
        sample.require_rowwise("marginal effects")
    grid = settings_grid(where.at, regressors.variables, only)
    groups = find_groups(sample, where.by)
    if where.atmeans:
        sample.require_rowwise("effects at the means")
    count = len(effects) * len(grid) * len(groups.cells) * len(outcomes or [None])
    if count > (most := min(MOST_ESTIMATES, MOST_JACOBIAN_CELLS // len(state.coefficients))):
        raise EconBinaryError(
            f"That would be {count:,} estimates, and the limit for this model is {most:,}. "
            "Name fewer variables, at= values or by= groups."
        )
    cells = list(itertools.product(effects, grid))
    numbered: dict[Query, int] = {}
    entries = [
        (
            row,
            numbered.setdefault(query._replace(settings=settings + query.settings), len(numbered)),
            sign,
        )
        for row, (effect, settings) in enumerate(cells)
        for sign, query in effect.terms
    ]
    note_caveats(
        state, regressors, notes, list(numbered), groups.names, where.atmeans, not effects[0].atoms
    )
    rows, queries, signs = zip(*entries, strict=True)
    combination = sparse.csr_array((np.array(signs, dtype=float), (rows, queries)))
    evaluate = averages(state, sample, regressors.variables, list(numbered), groups, where.atmeans)

    def compute(point: Array) -> Array:
        """Return each estimate followed by its Jacobian, by outcome, then cell, then group."""
        by_group = []
        for sums in evaluate(state.parameter_map.transform @ point):
            with np.errstate(invalid="ignore"):
                means = (
                    np.concatenate([sums.values[..., None], sums.jacobians], axis=2)
                    / sums.weights[..., None]
                )
            means[sums.unidentified > 0] = np.nan
            by_group.append(
                (combination @ means.reshape(len(means), -1)).reshape(len(cells), *means.shape[1:])
            )
        return np.transpose(by_group, (2, 1, 0, 3)).reshape(-1, len(state.coefficients) + 1)

    labels, keys, described = [], [], []
    for outcome, (effect, settings), group in itertools.product(
        outcomes or [None], cells, groups.keys
    ):
        at = {setting.name: setting.value for setting in settings}
        suffix = "".join(
            f"@{name}={spelled(value)}" for name, value in [*at.items(), *group.items()]
        )
        labels.append((f"[{outcome}]" if outcomes else "") + effect.label + suffix)
        described.append(effect.entry(outcome, [*at.items(), *group.items()]))
        key = ({"outcome": outcome} if outcomes else {}) | effect.keys
        key |= {f"at_{n}" if n in KEYS + NUMBERS or n in group else n: v for n, v in at.items()}
        keys.append(
            key | {f"by_{n}" if n in KEYS + NUMBERS or n in at else n: v for n, v in group.items()}
        )
    computed = compute(state.point)
    if lost := [
        label for label, value in zip(labels, computed[:, 0], strict=True) if np.isnan(value)
    ]:
        notes.append(
            f"Not identified: {listing(lost)}. The data never vary this apart from a collinear "
            "column, or have no rows in a cell that it needs. Remove the collinear column "
            "(see .omitted), merge the sparse levels, or use by= for the cells that have rows."
        )
        warn(notes[-1])
    return Quantities(
        title=title,
        labels=labels,
        keys=keys,
        values=computed[:, 0],
        jacobian=computed[:, 1:] @ state.parameter_map.transform,
        covariance=state.covariance,
        recompute=lambda point: compute(point)[:, 0],
        entries=described.copy,
        scales=[scale] * len(labels),
        notes=list(dict.fromkeys(notes)),
        nonlinear=True,
    )
