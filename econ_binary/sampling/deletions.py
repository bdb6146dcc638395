"""What a jackknife leaves out in turn: a cluster, a survey's PSU, or else an independent unit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.numerics import threads
from econ_binary.numerics.groups import Groups
from econ_binary.numerics.kernel import consecutive
from econ_binary.numerics.matrix import MOST_TEMPORARY_CELLS, Block
from econ_binary.sample.sample import Part, Sample
from econ_binary.sampling.clusters import Clusters, find_clusters
from econ_binary.sampling.design import SamplingDesign
from econ_binary.sampling.survey import SurveyDesign, name_strata

MOST_DELETIONS = 20_000
SMALLEST_FOR_A_THREAD = 2000  # rows in a set

T = TypeVar("T")


class Deletion(NamedTuple):
    name: str  # as a message would say it
    rows: Array  # positions in the sample
    weights: Array  # what each of those rows loses; negative where it gains
    scale: float  # of its squared change in the jackknife's variance


def deletions_of(design: SamplingDesign) -> list[Deletion]:
    if isinstance(design, SurveyDesign):
        return _within_strata(design)
    sample = design.sample
    part = sample.parts.whole("The jackknife")
    weights, unit = part.block.row_weights, sample.spec.units.independent
    if design.clusters or unit:
        groups = design.clusters[0] if design.clusters else find_clusters(sample, str(unit))
        codes, labels, noun = groups.codes(part), groups.labels, f"`{groups.name}` ="
    else:
        codes, labels, noun = np.arange(len(weights)), part.rows.labels, "row"
    check_deletions(len(labels))
    members = Groups(codes, len(labels)).members()
    # Under frequency weights a unit stands for several equal ones, each left out in turn.
    copies = None if design.clusters else design.weights.copies(weights)
    times = [1 if copies is None else round(copies[rows[0]]) for rows in members]
    factor = 1 - 1 / sum(times)
    return [
        Deletion(f"{noun} {label}", rows, weights[rows] / count, factor * count)
        for label, rows, count in zip(labels, members, times, strict=True)
    ]


def _within_strata(design: SurveyDesign) -> list[Deletion]:
    """Leave out a PSU, and let the others of its stratum take its weight: R's "JKn"."""
    design.require_resamplable("jackknife")
    strata, part = design.strata, design.sample.parts.whole("The jackknife")
    check_deletions(strata.psus.count)
    psus, sizes = strata.psus.codes(part), strata.sizes
    members, weights = Groups(strata.of_psu[psus], len(sizes)).members(), part.block.row_weights
    deletions = []
    for psu, stratum in enumerate(strata.of_psu):
        if (size := sizes[stratum]) > 1:
            rows = members[stratum]
            removed = weights[rows] * np.where(psus[rows] == psu, 1, -1 / (size - 1))
            name = f"a PSU of {name_strata(strata.labels[[stratum]], strata.psus.columns)}"
            deletions.append(
                Deletion(name, rows, removed, (1 - strata.rates[stratum]) * (1 - 1 / size))
            )
    return deletions


def check_deletions(count: int) -> None:
    if count > MOST_DELETIONS:
        raise DataError(
            f"The jackknife would leave out {count:,} parts in turn, and the limit is "
            f"{MOST_DELETIONS:,}. With so many, the default errors or cov_type='robust' are "
            "almost the same."
        )


class LeftOut(Protocol):
    """Sets of rows that are left out, one set at a time."""

    def sums(self, function: Callable[[Block], T]) -> Iterator[T]:
        """Yield a function's sum over each set. The function must hold no data."""

    def weights(self) -> Iterator[Array]:
        """Yield a weight for every row of the sample, which is zero outside the set."""


@dataclass(frozen=True)
class LeftOutRows(LeftOut):
    """Sets of rows in memory, each with the weights that its rows lose."""

    block: Block
    sets: Sequence[tuple[Array, Array]]

    def sums(self, function: Callable[[Block], T]) -> Iterator[T]:
        block, rows = self.block, [rows for rows, _ in self.sets]
        sizes, places = list(map(len, rows)), list[Array | slice](rows)
        is_large = len(block) > SMALLEST_FOR_A_THREAD * len(rows)
        width = sum(design.dense.shape[1] for design in block.designs)
        if is_large and len(rows) > 1 and sum(sizes) * width <= MOST_TEMPORARY_CELLS:
            # Scattered rows share cache lines, so gathering all at once saves CR3 about 40%.
            block, places = block.take(np.concatenate(rows)), list(consecutive(sizes))

        def of_set(number: int) -> T:
            return function(replace(block.take(places[number]), weights=self.sets[number][1]))

        return (threads.each if is_large else map)(of_set, range(len(rows)))

    def weights(self) -> Iterator[Array]:
        for rows, weights in self.sets:
            yield np.bincount(rows, weights, len(self.block))


@dataclass(frozen=True)
class LeftOutClusters(LeftOut):
    """The ``chosen`` clusters, by their positions among the labels."""

    sample: Sample
    clusters: Clusters
    chosen: Array

    def _sets(self) -> Callable[[Part], LeftOutRows]:
        clusters, chosen = self.clusters, self.chosen

        def sets(part: Part) -> LeftOutRows:
            places = np.full(clusters.count, len(chosen))
            places[chosen] = np.arange(len(chosen))
            members = Groups(places[clusters.codes(part)], len(chosen) + 1).members()[:-1]
            weights = part.block.row_weights
            return LeftOutRows(part.block, [(rows, weights[rows]) for rows in members])

        return sets

    def sums(self, function: Callable[[Block], T]) -> Iterator[T]:
        parts = self.sample.parts.reading(self.clusters.sources).map(self._sets())
        if parts.in_memory:  # one sum at a time, since each may be as large as the Hessian
            return parts.whole("The jackknife").sums(function)

        def unless_empty(block: Block) -> Any:
            return function(block) if len(block) else None

        return iter(parts.reduce(lambda sets: list(sets.sums(unless_empty))))

    def weights(self) -> Iterator[Array]:
        return self._sets()(self.sample.parts.whole("The jackknife")).weights()
