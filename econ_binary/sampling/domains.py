"""How the groups of ``by=`` lie in the clusters. A survey calls such a group a domain."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.formula.groups import ByGroups
from econ_binary.formula.sample import Part, Sample
from econ_binary.sampling.clusters import Clusters


@dataclass(frozen=True)
class Domains:
    """The weight that each of G clusters has in each domain. It holds no rows."""

    groups: ByGroups
    clusters: Clusters
    weights: Any  # domains × G, sparse

    @staticmethod
    def of(sample: Sample, groups: ByGroups, clusters: Clusters) -> Domains:
        def table(part: Part) -> Any:
            cells = groups.positions(part), clusters.codes(part)
            shape = len(groups.cells), clusters.count
            return sparse.csr_array((part.block.row_weights, cells), shape=shape)

        parts = sample.parts.reading([*groups.names, *clusters.sources])
        return Domains(groups, clusters, parts.reduce(table))

    @property
    def in_one_cluster(self) -> Array:
        """Mark the domains whose sampling error the clusters cannot show."""
        return np.asarray(np.diff(self.weights.indptr) < 2)

    def occupied(self, domain: int) -> Array:
        """Mark the clusters that hold rows of a domain."""
        return np.asarray(self.weights[[domain]].toarray()[0] > 0)

    def jackknife_factors(self, part: Part) -> Array:
        """Return 1/(1 − s) for each row, where s is its cluster's share of its domain's weight.

        Leaving out a cluster moves a domain's mean by that factor times the cluster's influence.
        """
        if not len(part.block):
            return np.zeros(0)
        domains = self.groups.positions(part)
        shares = (
            self.weights[domains, self.clusters.codes(part)] / self.weights.sum(axis=1)[domains]
        )
        return np.asarray(1 / np.where(self.in_one_cluster[domains], 1, 1 - shares))
