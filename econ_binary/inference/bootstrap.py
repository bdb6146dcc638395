"""The pairs and cluster bootstrap. A replicate is the same rows under new weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from econ_binary.common import Array, progress
from econ_binary.errors import ConvergenceError, EconBinaryError
from econ_binary.estimation.equations import Equations
from econ_binary.sampling.design import SamplingDesign

MOST_CELLS = 100_000_000  # replicates × parameters


def replicate_weights(
    equations: Equations, design: SamplingDesign, reps: int, seed: int
) -> Iterator[Array]:
    """Yield replicates × rows of weights, as many at a time as the equations refit."""
    draw, random, size = design.resampler(), np.random.default_rng(seed), equations.refits_at_once
    for first in range(0, reps, size):
        yield draw(random, min(size, reps - first))


def draw_replicates(equations: Equations, design: SamplingDesign, reps: int, seed: int) -> Array:
    """Return replicates × k points, with NaN for a replicate that could not be fitted."""
    if reps * len(equations.point) > MOST_CELLS:
        raise EconBinaryError(
            f"{reps:,} replicates of {len(equations.point):,} parameters are past the limit of "
            f"{MOST_CELLS:,} numbers. Lower reps=."
        )
    batches = map(equations.refits, replicate_weights(equations, design, reps, seed))
    points = list(progress(itertools.chain.from_iterable(batches), "Bootstrap", reps))
    failed = sum(point is None for point in points)
    if reps - failed < max(2, reps / 2):
        raise ConvergenceError(
            f"{failed:,} of {reps:,} bootstrap replicates failed, too many for the "
            "rest to mean anything. Resampling often leaves a rare level empty or separated: "
            "merge such levels, or use cov_type='robust'."
        )
    return np.array([equations.point * np.nan if point is None else point for point in points])
