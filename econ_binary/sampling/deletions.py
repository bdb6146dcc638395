"""What a jackknife leaves out in turn: a cluster, or else an independent unit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.sampling.clusters import find_clusters
from econ_binary.sampling.design import SamplingDesign

MOST_DELETIONS = 20_000


class Deletion(NamedTuple):
    name: str  # as a message would say it
    rows: Array  # positions in the sample
    weights: Array  # what each of those rows loses
    times: int  # how many equal observations it stands for, under frequency weights


def deletions_of(design: SamplingDesign) -> list[Deletion]:
    sample = design.sample
    part = sample.parts.whole("The jackknife")
    weights, unit = part.block.row_weights, sample.spec.units.independent
    if design.clusters or unit:
        groups = design.clusters[0] if design.clusters else find_clusters(sample, str(unit))
        codes, labels, noun = groups.codes(part), groups.labels, f"`{groups.name}` ="
    else:
        codes, noun = np.arange(len(weights)), "row"
        labels = part.rows.labels
    if len(labels) > MOST_DELETIONS:
        raise DataError(
            f"The jackknife would refit the model {len(labels):,} times, and the limit is "
            f"{MOST_DELETIONS:,}. With so many independent parts, cov_type='robust' or plain "
            "cluster= gives almost the same errors."
        )
    copies = None if design.clusters else design.weights.copies(weights)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    deletions = []
    for label, rows in zip(labels, members, strict=True):
        times = 1 if copies is None else round(copies[rows[0]])
        deletions.append(Deletion(f"{noun} {label}", rows, weights[rows] / times, times))
    return deletions
