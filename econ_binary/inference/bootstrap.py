"""The pairs and cluster bootstrap. A replicate is the same rows under new weights."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from econ_binary.common import Array, progress
from econ_binary.errors import ConvergenceError
from econ_binary.estimation.equations import Equations
from econ_binary.sampling.design import SamplingDesign


def draw_replicates(equations: Equations, design: SamplingDesign, reps: int, seed: int) -> Array:
    """Return replicates × k: the point of each replicate that could be fitted."""
    draw, random = design.resampler(), np.random.default_rng(seed)

    def replicates() -> Iterator[Array | None]:
        size = equations.refits_at_once
        for first in range(0, reps, size):
            yield from equations.refits(draw(random, min(size, reps - first)))

    results = progress(replicates(), "Bootstrap", reps)
    points = [point for point in results if point is not None]
    if len(points) < max(2, reps / 2):
        raise ConvergenceError(
            f"{reps - len(points):,} of {reps:,} bootstrap replicates failed, too many for the "
            "rest to mean anything. Resampling often leaves a rare level empty or separated: "
            "merge such levels, or use cov_type='robust'."
        )
    return np.array(points)
