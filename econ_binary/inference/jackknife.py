"""The jackknife: refit without each cluster in turn, or without each independent unit."""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array, progress
from econ_binary.errors import DataError
from econ_binary.estimation.equations import Equations
from econ_binary.sampling.deletions import Deletion, LeftOutRows


def jackknife(equations: Equations, deletions: list[Deletion]) -> tuple[Array, list[Array]]:
    """Return the changes b − b₋g, and the directions that rest on one cluster.

    Each change is scaled so that their cross products are the variance, which is
    (G − 1)/G·Σ (b − b₋g)(b − b₋g)′, as in R's ``vcovJK(center="estimate")``.
    """
    sets = [(d.rows[d.weights > 0], d.weights[d.weights > 0]) for d in deletions]
    block = equations.sample.blocks.whole("The jackknife")
    # A PSU may hold no row of the model.
    steps = equations.one_steps(LeftOutRows(block, [pair for pair in sets if len(pair[0])]))
    changes, flats = [], []
    for deletion, (rows, _) in zip(progress(deletions, "Jackknife"), sets, strict=True):
        if len(rows) and (flat := next(steps).flat).size:
            flats.append(flat)
            point = equations.refit_outweighed(rows)
        else:
            point = equations.refit_without(deletion.rows, deletion.weights)
        if point is None:
            raise DataError(
                f"The jackknife has no estimate without {deletion.name}: the other rows are "
                "separated, or do not identify every coefficient. Simplify the model or merge its "
                "rare levels, or leave out cov_type='jackknife'."
            )
        changes.append(np.sqrt(deletion.scale) * (equations.point - point))
    return np.array(changes), flats
