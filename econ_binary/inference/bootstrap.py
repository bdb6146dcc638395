"""The pairs and cluster bootstrap. A replicate is the same rows under new weights."""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array, progress
from econ_binary.errors import ConvergenceError
from econ_binary.inference.clusters import Clusters, find_clusters
from econ_binary.inference.fit import Fit


def draw_replicates(fit: Fit, clusters: Clusters | None, reps: int, seed: int) -> Array:
    """Return the point of each replicate that could be fitted."""
    part, spec, random = (
        fit.sample.parts.whole("The bootstrap"),
        fit.sample.spec,
        np.random.default_rng(seed),
    )
    weights = part.block.row_weights
    resampled = clusters or (find_clusters(fit.sample, spec.case) if spec.case else None)
    units = np.arange(len(weights)) if resampled is None else resampled.codes(part)
    count = int(units.max()) + 1
    frequencies = np.zeros(count)
    frequencies[units] = weights

    def draw() -> Array:
        if clusters is None and spec.weighting == "freq":
            return np.asarray(
                random.multinomial(fit.nobs, frequencies / frequencies.sum())[units], dtype=float
            )
        return np.asarray(
            np.bincount(random.integers(count, size=count), minlength=count)[units] * weights
        )

    points = [
        point
        for _ in progress(range(reps), "Bootstrap")
        if (point := fit.refit(draw())) is not None
    ]
    if len(points) < max(2, reps / 2):
        raise ConvergenceError(
            f"{reps - len(points):,} of {reps:,} bootstrap replicates failed, too many for the rest to "
            "mean anything. Resampling often leaves a rare level empty or separated: merge such "
            "levels, or use cov_type='robust'."
        )
    return np.array(points)
