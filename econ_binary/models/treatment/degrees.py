"""Degrees of freedom where each cohort's variance is estimated from its own few clusters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.models.treatment.cells import CellModel
from econ_binary.sampling.design import SamplingDesign

FEW_IN_A_COHORT = 20  # clusters


@dataclass(frozen=True)
class CohortDegrees:
    """A variance is a sum over the cohorts. Their shares of it are those of independent rows."""

    fit: CellModel
    clusters: dict[int, float]  # Kish's effective number in each cohort, by its start
    most: int

    @staticmethod
    def of(fit: CellModel, design: SamplingDesign) -> CohortDegrees | None:
        """Return None without clusters, or where a survey's design sets the degrees of freedom."""
        if not design.clusters or design.survey:
            return None
        way = design.fewest_clusters
        places = fit.timing.start, way.codes(design.sample.parts.whole("DiD"))
        sizes = sparse.csr_array((fit.weights, places))
        totals, squares = sizes.sum(axis=1), (sizes * sizes).sum(axis=1)
        counts = {int(s): totals[s] ** 2 / squares[s] for s in np.flatnonzero(totals)}
        return CohortDegrees(fit, counts, way.count - 1)

    @property
    def has_small_cohort(self) -> bool:
        return min(self.clusters.values()) < FEW_IN_A_COHORT

    @cached_property
    def _informations(self) -> list[sparse.csr_array]:
        """Each is sparse, since a cohort's rows touch no other cohort's dummies."""
        return [sparse.csr_array(self.fit.information_of(start)) for start in self.clusters]

    def _parts(self, jacobian: Array) -> Iterator[tuple[Array, sparse.csr_array, float]]:
        """Yield for each cohort L and H, whose LHL′ is its part, and its degrees of freedom."""
        equations = self.fit.equations
        loadings = np.nan_to_num(jacobian) @ equations.bread @ equations.parameter_map.transform.T
        for information, count in zip(self._informations, self.clusters.values(), strict=True):
            yield loadings, information, max(count - 1, 0.5)

    def of_each(self, jacobian: Array) -> Array:
        """Return Satterthwaite's degrees of freedom for each estimate."""
        total, spread = np.zeros((2, len(jacobian)))
        for loadings, information, own_df in self._parts(jacobian):
            own = np.sum(loadings @ information * loadings, axis=1)
            total, spread = total + own, spread + own**2 / own_df
        df = np.divide(total**2, spread, out=np.ones(len(total)), where=spread > 0)
        return np.asarray(np.clip(df, 1, self.most))

    def of_all(self, jacobian: Array) -> float:
        """Return those of Hotelling's T² for a joint test (Krishnamoorthy and Yu 2004)."""
        parts = [(x @ information @ x.T, df) for x, information, df in self._parts(jacobian)]
        inverse, count = np.linalg.pinv(sum(part for part, _ in parts)), len(jacobian)
        shares = [(inverse @ part, df) for part, df in parts]
        spread = sum((np.trace(share @ share) + np.trace(share) ** 2) / df for share, df in shares)
        return float(min((count + count**2) / spread, self.most))
