"""Cluster ids, read from a data column on the estimation rows."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, counted
from econ_binary.formula.columns import combination_codes
from econ_binary.formula.reading import Rows
from econ_binary.formula.sample import Part, Sample
from econ_binary.sampling.units import require_constant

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


def find_clusters(sample: Sample, name: str) -> Clusters:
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
            f"The cluster column `{name}` is missing in {counted(missing, 'row')} that the model "
            f"uses. Fill it in, or drop those rows first: data.dropna(subset={list(sources)!r})."
        )
    if len(labels) < 2:
        raise DataError(
            f"`{name}` has a single cluster. Clustered errors need at least two, and many to be "
            "reliable."
        )
    clusters = Clusters(name, labels, sources, known=known)
    if (unit := sample.spec.units.independent) and unit != name:
        part = sample.parts.whole("A model of grouped rows")
        subject = f"The cluster column `{name}`"
        require_constant(part.rows.columns, unit, clusters.codes(part), subject)
    return clusters
