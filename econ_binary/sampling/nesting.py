"""How absorbed factors lie in the clusters, and how many parameters they then count for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.estimation.contributions import KEPT, Regression
from econ_binary.formula.sample import FixedEffects, Part, Sample
from econ_binary.numerics.absorption import Projection, find_structure
from econ_binary.numerics.dummies import Tables
from econ_binary.numerics.matrix import Block
from econ_binary.sampling.clusters import Clusters
from econ_binary.sampling.deletions import LeftOut

LEAST_LEVELS_TO_CLUSTER = 10
NO_ROWS, SEVERAL = -1, -2  # in place of a level's cluster


def _is_nested(sample: Sample, factor: int, clusters: Clusters) -> bool:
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


class AbsorbedFactors(FixedEffects):
    """The answers that clustered errors and the jackknife need."""

    def crossing(self, sample: Sample, ways: Sequence[Clusters]) -> list[int]:
        factors = range(len(self.levels))
        return [f for f in factors if not any(_is_nested(sample, f, way) for way in ways)]

    def parameter_count(self, sample: Sample, ways: Sequence[Clusters]) -> int:
        """Return the rank of the dummies, without the factors that are nested in clusters.

        Such a factor's effects cost a clustered variance nothing beyond one constant, since its
        sums treat each cluster as one observation. This is how fixest and reghdfe count.
        """
        crossing = self.crossing(sample, ways)
        if len(crossing) == len(self.levels):
            return self.rank
        if not crossing:
            return 1
        tables = sample.blocks.reduce(lambda block: block.absorbed.only(crossing).tables())
        return find_structure(tables).rank

    def implied_cluster(self, sample: Sample, resampled: bool) -> str | None:
        """Take the first with enough levels. The largest is often time, which errors span."""
        coder = sample.coder
        for factor, used in zip(coder.absorbed, self.levels, strict=True):
            if used >= LEAST_LEVELS_TO_CLUSTER:
                return factor.name
        # Even of few groups, each must be drawn whole.
        return coder.absorbed[coder.finest_absorbed].name if resampled else None

    def leaving_out(
        self, sample: Sample, rows_of: Callable[[Block], Regression], left_out: LeftOut
    ) -> Iterator[tuple[Array, Array | None]]:
        """Fit the effects again without each set.

        The columns X are orthogonal to the dummies D in all rows, but not once some are left out.
        With S = D′WX and r = D′s in the set, and A = D′WD in the others, the set's information
        grows by S′A⁻S and its score by S′A⁻r.
        """

        def sums(block: Block) -> tuple[Array, sparse.csr_array, Tables]:
            rows, dummies = rows_of(block), block.absorbed
            weighted = rows.weighted()
            by_level = sparse.csr_array(dummies.sums(weighted))
            return rows.columns.T @ weighted, by_level, dummies.tables(rows.curvature).summed()

        def counts() -> Tables:
            return sample.blocks.reduce(lambda b: b.absorbed.counts(np.abs(rows_of(b).curvature)))

        whole = sample.blocks.reduce(lambda b: b.absorbed.tables(rows_of(b).curvature).summed())
        totals = np.concatenate(whole.totals)
        structure = functools.cache(lambda: find_structure(whole, counts))
        for products, by_level, tables in left_out.sums(sums):
            weights = np.concatenate(tables.totals)
            # In a level that lies wholly in the set both sums are zero, but for rounding error.
            shared = (weights != 0) & (np.abs(totals - weights) > KEPT * totals)
            if not shared.any():
                yield products, None
                continue
            crossing = by_level.toarray() * shared[:, None]
            effects = Projection(structure(), whole.less(tables, 1 - KEPT)).solve(crossing)
            yield products + crossing[:, 1:].T @ effects, effects
