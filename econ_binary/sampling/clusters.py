"""Cluster ids, and how the groups of ``by=`` lie in the clusters."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from econ_binary.common import Array
from econ_binary.data.columns import combination_codes
from econ_binary.errors import DataError, counted
from econ_binary.sample.reading import Rows
from econ_binary.sample.sample import Part, Sample
from econ_binary.sample.variables import ByGroups
from econ_binary.sample.weights import require_constant

# --------------------------------------------------------------------------------------------------
# Cluster ids, read from a data column on the estimation rows.


MOST_DISTRIBUTED_CLUSTERS = 2_000_000


@dataclass(frozen=True)
class Clusters:
    """The groups of some data columns. ``labels`` holds each once, in order of first appearance."""

    name: str
    labels: pd.Index
    sources: tuple[str, ...]  # the data columns that tell a row's cluster
    # In memory: the rows that the labels were read from, and their codes. Hashing ids is slow.
    known: tuple[Rows, Array] | None = field(default=None, kw_only=True, compare=False)

    @property
    def count(self) -> int:
        return len(self.labels)

    def codes(self, part: Part) -> Array:
        if self.known is not None and part.rows is self.known[0]:
            return self.known[1]
        codes, labels = combination_codes([part.rows.series(name) for name in self.sources])
        return np.asarray(self.labels.get_indexer(labels)[codes])


def cluster_columns(sample: Sample, name: Any) -> tuple[str, ...]:
    """Return the data columns behind a name such as "firm", "state:year" or "state^year"."""
    absorbed = {levels.name: levels.columns for levels in sample.coder.absorbed}
    if not isinstance(name, str) or name in sample.names:
        return (name,)
    return absorbed.get(name) or tuple(piece.strip() for piece in re.split("[:^]", name))


def check_cluster_count(count: int, name: str) -> None:
    if count > MOST_DISTRIBUTED_CLUSTERS:
        raise DataError(
            f"Clustering by {name} makes more than {MOST_DISTRIBUTED_CLUSTERS:,} groups, and their "
            "sums would gather much of a Dask DataFrame in one place. Cluster at a coarser level."
        )


def find_clusters(sample: Sample, name: str, role: str = "cluster") -> Clusters:
    sources = cluster_columns(sample, name)
    parts = sample.parts_with([("cluster=", source) for source in sources])

    known, in_memory = None, parts.in_memory

    def survey(part: Part) -> tuple[pd.Index, int]:
        nonlocal known
        codes, labels = combination_codes([part.rows.series(source) for source in sources])
        if in_memory:
            codes.flags.writeable = False
            known = part.rows, codes
        return labels, int(np.sum(codes < 0))

    def merge(a: tuple[pd.Index, int], b: tuple[pd.Index, int]) -> tuple[pd.Index, int]:
        labels = a[0].append(b[0]).unique() if len(a[0]) and len(b[0]) else max(a[0], b[0], key=len)
        check_cluster_count(len(labels), f"`{name}`")
        return labels, a[1] + b[1]

    labels, missing = parts.reduce(survey, merge)
    if missing:
        raise DataError(
            f"The {role} column `{name}` is missing in {counted(missing, 'row')} that the model "
            f"uses. Fill it in, or drop those rows first: data.dropna(subset={list(sources)!r})."
        )
    if len(labels) < 2:
        raise DataError(
            f"`{name}` has a single cluster. Clustered standard errors need at least two, and "
            "many to be reliable."
        )
    clusters = Clusters(name, labels, sources, known=known)
    if (unit := sample.spec.units.independent) and unit != name:
        part = sample.parts.whole("A model of grouped rows")
        subject = f"The {role} column `{name}`"
        require_constant(part.rows.columns, unit, clusters.codes(part), subject)
    return clusters


# --------------------------------------------------------------------------------------------------
# How the groups of ``by=`` lie in the clusters. A survey calls such a group a domain.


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
