"""How absorbed factors lie in the clusters, and how many parameters they then count for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from econ_binary.common import Array
from econ_binary.formula.sample import Part, Sample
from econ_binary.numerics.absorption import find_structure
from econ_binary.sampling.clusters import Clusters

LEAST_LEVELS_TO_CLUSTER = 10
NO_ROWS, SEVERAL = -1, -2  # in place of a level's cluster


def is_nested(sample: Sample, factor: int, clusters: Clusters) -> bool:
    """Tell whether each level of an absorbed factor lies within one cluster."""
    levels = sample.coder.absorbed[factor]
    if set(clusters.sources) <= set(levels.columns):
        return True
    if len(levels) < clusters.count:
        return False

    def homes(part: Part) -> Array:
        codes, own = part.block.absorbed.codes[factor], clusters.codes(part)
        home = np.full(len(levels), NO_ROWS)
        home[codes] = own
        home[codes[home[codes] != own]] = SEVERAL
        return home

    def merge(a: Array, b: Array) -> Array:
        alike = (a == b) | (b == NO_ROWS)
        return np.select([alike, a == NO_ROWS], [a, b], SEVERAL)

    return SEVERAL not in sample.parts.reading(clusters.sources).reduce(homes, merge)


def crossing_factors(sample: Sample, ways: Sequence[Clusters]) -> list[int]:
    """Return the numbers of the absorbed factors that are not nested in any of the clusters."""
    factors = range(len(sample.coder.absorbed))
    return [f for f in factors if not any(is_nested(sample, f, way) for way in ways)]


def counted_effects(sample: Sample, ways: Sequence[Clusters]) -> int:
    """Return the rank of the dummies, without those of the factors that are nested in clusters.

    Such a factor's effects cost a clustered variance nothing beyond one constant, since its sums
    treat each cluster as one observation. This is how fixest and reghdfe count.
    """
    crossing = crossing_factors(sample, ways)
    if len(crossing) == len(sample.coder.absorbed):
        return sample.absorbed_rank
    if not crossing:
        return 1
    tables = sample.blocks.reduce(lambda block: block.absorbed.only(crossing).tables())
    return find_structure(tables).rank


def finest_factor(sample: Sample) -> int:
    """Return the number of the absorbed factor that has the most levels."""
    return int(np.argmax([len(levels) for levels in sample.coder.absorbed]))


def clustered_factor(sample: Sample) -> str | None:
    """Name the absorbed factor that gives the clusters, where the user names none.

    It is the first with enough levels. The largest is often time, along which errors are related.
    """
    factors = zip(sample.coder.absorbed, sample.absorbed_levels, strict=True)
    return next((levels.name for levels, used in factors if used >= LEAST_LEVELS_TO_CLUSTER), None)
