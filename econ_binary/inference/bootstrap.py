"""The pairs and cluster bootstrap. A replicate is the same rows under new weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from econ_binary.common import Array, progress
from econ_binary.errors import ConvergenceError
from econ_binary.estimation.problem import Fit, Problem
from econ_binary.numerics import optimize, threads
from econ_binary.numerics.linalg import solve_definite
from econ_binary.numerics.matrix import BLOCK_ROWS, spans
from econ_binary.numerics.replicates import Stack
from econ_binary.sampling.clusters import Clusters, find_clusters

# The step that follows a change of this size leaves an error near 1e-10.
TOLERANCE = 1e-5


def replicate(problem: Problem, objective: Any, start: Array) -> Array | None:
    """Refit from a warm start, or return None where there is no maximum."""
    optimum = optimize.newton(objective, start, maxiter=30, tol=TOLERANCE)
    if optimum.failure or optimum.information is None:
        return None
    relative = solve_definite(optimum.information, objective.metric)
    return None if relative is None or relative.trace() * problem.nobs > 1e12 else optimum.point


def _resampler(fit: Fit, clusters: Clusters | None) -> Callable[[np.random.Generator, int], Array]:
    """Return a function that draws the row weights of some replicates."""
    part = fit.sample.parts.whole("The bootstrap")
    spec = fit.sample.spec
    weights = part.block.row_weights
    resampled = clusters or (find_clusters(fit.sample, spec.case) if spec.case else None)
    units = np.arange(len(weights)) if resampled is None else resampled.codes(part)
    count = int(units.max()) + 1
    frequencies = np.zeros(count)
    frequencies[units] = weights

    def draw(random: np.random.Generator, reps: int) -> Array:
        if clusters is None and spec.weighting == "freq":
            drawn = random.multinomial(fit.nobs, frequencies / frequencies.sum(), reps)
            return drawn.take(units, axis=1).astype(float)
        picks = random.integers(count, size=(reps, count)) + count * np.arange(reps)[:, None]
        drawn = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        return np.asarray(drawn.take(units, axis=1) * weights)

    return draw


def draw_replicates(fit: Fit, clusters: Clusters | None, reps: int, seed: int) -> Array:
    """Return the point of each replicate that could be fitted."""
    draw = _resampler(fit, clusters)
    random = np.random.default_rng(seed)
    objective: Any = fit.problem.objective
    stack = Stack.of(objective) if fit.refit is None else None
    stacked = max(1, 2 * BLOCK_ROWS // fit.sample.rows_used)

    def alone(weights: Array) -> Array | None:
        if fit.refit:
            return fit.refit(weights)
        return replicate(fit.problem, objective.reweighted(weights), fit.point)

    def together(stack: Stack, weights: Array) -> Iterator[Array | None]:
        batches = [weights[own] for own in spans(len(weights), stacked)]
        found = threads.each(lambda batch: stack.maximise(fit.point, batch, TOLERANCE), batches)
        for point, own in zip(np.vstack(list(found)), weights, strict=True):
            yield alone(own) if np.isnan(point[0]) else point

    def replicates() -> Iterator[Array | None]:
        size = threads.MOST_THREADS * stacked if stack else 1
        for first in range(0, reps, size):
            weights = draw(random, min(size, reps - first))
            yield from together(stack, weights) if stack else map(alone, weights)

    results = progress(replicates(), "Bootstrap", reps)
    points = [point for point in results if point is not None]
    if len(points) < max(2, reps / 2):
        raise ConvergenceError(
            f"{reps - len(points):,} of {reps:,} bootstrap replicates failed, too many for the "
            "rest to mean anything. Resampling often leaves a rare level empty or separated: "
            "merge such levels, or use cov_type='robust'."
        )
    return np.array(points)
