"""The sampling design: what is independent of what, and so how totals and means vary."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from econ_binary.common import Array
from econ_binary.errors import DataError, counted, listing
from econ_binary.notes import Note
from econ_binary.numerics import threads
from econ_binary.numerics.distributions import critical_value
from econ_binary.numerics.groups import Groups
from econ_binary.numerics.kernel import GroupedScores, Scores
from econ_binary.numerics.matrix import BLOCK_ROWS, Block, is_ascending
from econ_binary.numerics.partitions import spans
from econ_binary.sample.sample import Part, Sample
from econ_binary.sample.weights import Weights
from econ_binary.sampling.clusters import Clusters, check_cluster_count, find_clusters

# --------------------------------------------------------------------------------------------------
# The sampling design: what is independent of what, and so how a total varies.


Resampler = Callable[[np.random.Generator, int], Array]  # gives replicates × rows of weights


@dataclass(frozen=True)
class SurveySizes:
    """What a summary says of a survey's design."""

    strata: int
    psus: int
    population: float | None  # the sum of the sampling weights of the rows used
    averaged: float | None = None  # the same with the rows that absorbed effects predict perfectly
    domain_df: int | None = None  # where some PSUs hold no row of the model
    psu_column: str = "rows"
    strata_column: str | None = None
    fpc_column: str | None = None
    lonely: str | None = None  # the rule for strata with one PSU, if there are any
    replicates: int = 0  # sets of replicate weights, which stand for the strata and the PSUs

    @property
    def df(self) -> int:
        return self.domain_df or self.psus - self.strata

    def facts(self) -> list[tuple[str, str]]:
        """Return the lines for a summary."""
        facts = [("Strata", f"{self.strata:,}"), ("PSUs", f"{self.psus:,}")]
        if self.replicates:
            facts = [("Replicate weights", f"{self.replicates:,}")]
        facts.append(("Design degrees of freedom", f"{self.df:,}"))
        if self.averaged is not None:
            facts.append(("Population size, rows used", f"{self.population:,.0f}"))
            facts.append(("Population size, average effects", f"{self.averaged:,.0f}"))
        elif self.population is not None:
            facts.append(("Population size", f"{self.population:,.0f}"))
        return facts

    def statistics(self) -> dict[str, float]:
        """Return the entries for ``glance()``."""
        return {
            "strata": self.strata or np.nan,
            "psus": self.psus or np.nan,
            "df_design": self.df,
            "population": np.nan if self.population is None else self.population,
        }


@dataclass(frozen=True)
class SerialSizes:
    """What a summary says of rows that are related over time."""

    column: str
    periods: int
    lags: int
    is_panel: bool  # some period has several rows

    def described(self, label: Callable[[str], str]) -> str:
        name = "Driscoll–Kraay" if self.is_panel else "Newey–West"
        return f"{name}, with {counted(self.lags, 'lag')} of {label(self.column)}"


@dataclass(frozen=True)
class SamplingDesign:
    """A sample's weights and units, with the clusters that the user names.

    It knows nothing of any model. Given each row's scores ψ, it estimates the variance of their
    weighted total, which is the meat of every sandwich (Zeileis 2006):

    - independent units i: Σ wᵢ·per_copyᵢ·ψᵢψᵢ', with ψ first summed within a unit;
    - G clusters with totals t: G/(G − 1)·Σ t t';
    - two ways: the first, plus the second, minus their intersection (Cameron, Gelbach and Miller).
    """

    sample: Sample
    clusters: tuple[Clusters, ...] = ()

    @staticmethod
    def of(sample: Sample, clusters: Iterable[Any] = ()) -> SamplingDesign:
        """Read the cluster columns, and refuse any that cannot serve."""
        return SamplingDesign(sample, tuple(find_clusters(sample, name) for name in clusters))

    @property
    def weights(self) -> Weights:
        return self.sample.spec.weights

    def one_way(self, way: int) -> SamplingDesign:
        return SamplingDesign(self.sample, (self.clusters[way],))

    @property
    def counts(self) -> dict[str, int]:
        return {clusters.name: clusters.count for clusters in self.clusters}

    @property
    def fewest_clusters(self) -> Clusters:
        """The way of clustering that limits the precision of a variance."""
        return min(self.clusters, key=lambda clusters: clusters.count)

    @property
    def degrees_of_freedom(self) -> int | None:
        """Those of the variance of a total, or None if they are as many as the rows."""
        return min((count - 1 for count in self.counts.values()), default=None)

    def factor(self, estimators: float) -> float:
        """Return the small-sample factor that applies, given the estimator's own."""
        return estimators

    def test_df(self, estimators: int | None) -> int | None:
        """Return the degrees of freedom that tests take, given the estimator's own."""
        return estimators

    @property
    def survey(self) -> SurveySizes | None:
        """None unless the design has strata or a finite population."""
        return None

    @property
    def serial(self) -> SerialSizes | None:
        """None unless the rows are related over time."""
        return None

    @property
    def has_independent_rows(self) -> bool:
        grouped = self.clusters or self.sample.spec.units.independent
        return not (grouped or self.survey or self.serial)

    def population(self, sample: Sample) -> float | None:
        """Sum the sampling weights as the user gave them, once for each unit."""
        column, units = self.weights.column, self._units
        if column is None or not self.weights.expands:
            return None

        def total(part: Part) -> float:
            weights = np.asarray(part.rows.columns[column], dtype=float)
            if units is not None:
                weights = weights[np.unique(units.codes(part), return_index=True)[1]]
            return float(weights.sum())

        return sample.parts.reduce(total)

    @property
    def cautions(self) -> list[Note]:
        return []

    @cached_property
    def counted_effects(self) -> int:
        """How many absorbed effects count as parameters under this design."""
        return self.sample.fixed_effects.parameter_count(self.sample, self.clusters)

    @cached_property
    def _units(self) -> Clusters | None:
        column = self.sample.spec.units.independent
        return None if column is None else find_clusters(self.sample, column)

    def count_units(self, observations: int) -> int:
        """Return how many independent units there are, among a fit's observations."""
        if self._units is None:
            return observations
        if self.weights.within_groups:
            return self._units.count
        part = self.sample.parts.whole("A model of grouped rows")
        weights = np.zeros(self._units.count)
        weights[self._units.codes(part)] = part.block.row_weights
        return self.weights.observations(len(weights), weights.sum())

    def totals(self, scores: Scores, clusters: Clusters) -> Array:
        """Return G × k: the total of w·ψ in each cluster, in the order of its labels."""
        present, sums = self._labelled_totals(scores, [clusters], lambda w: w, clusters.sources)
        totals = np.zeros((clusters.count, sums.shape[1]))
        totals[present] = sums.toarray() if sparse.issparse(sums) else sums
        return totals

    def variances_by_bin(self, bins: Array, values: Array, rows: Array) -> Array:
        """Return the variance of the total of the values in each bin, from their sample rows."""
        part = self.sample.parts.whole("An interval for a bin")
        ways = [way.codes(part)[rows] for way in self.clusters or filter(None, [self._units])]

        def term(codes: Array) -> Array:
            groups, present = pd.factorize(codes)
            totals = sparse.csr_array((values, (groups, bins)))
            return np.asarray((totals * totals).sum(axis=0) * len(present) / (len(present) - 1))

        if len(ways) < 2:
            return term(ways[0] if ways else rows)
        return np.asarray(
            term(ways[0]) + term(ways[1]) - term(ways[0] * self.clusters[1].count + ways[1])
        )

    def variance(self, scores: Scores, inflation: Callable[[Block], Array] | None = None) -> Array:
        """Return the k × k variance of Σ w·ψ. ``inflation`` scales an independent row's share."""
        if not self.clusters:
            return self._of_units(scores, inflation)

        def term(*ways: Clusters) -> Array:
            sums = self._totals(scores, ways, lambda weights: weights)
            return np.asarray(cross_products(sums) * sums.shape[0] / (sums.shape[0] - 1))

        if len(self.clusters) == 1:
            return term(*self.clusters)
        return np.asarray(term(self.clusters[0]) + term(self.clusters[1]) - term(*self.clusters))

    def _of_units(self, scores: Scores, inflation: Callable[[Block], Array] | None) -> Array:
        per_copy = self.weights.per_copy
        if self._units is not None:
            return cross_products(
                self._totals(scores, [self._units], lambda w: np.sqrt(w * per_copy(w)))
            )

        def products(block: Block) -> Array:
            weights = block.row_weights * per_copy(block.row_weights)
            if inflation is not None:
                weights = weights * inflation(block)
            pairs = scores(block)
            count = range(len(pairs))
            upper = {
                (a, b): pairs[a][0].cross(pairs[b][0], weights * pairs[a][1] * pairs[b][1])
                for a, b in itertools.combinations_with_replacement(count, 2)
            }
            return np.block(
                [[upper[a, b] if a <= b else upper[b, a].T for b in count] for a in count]
            )

        return self.sample.blocks.reduce(lambda block: block.sum(products))

    def _totals(
        self, scores: Scores, ways: Sequence[Clusters], weigh: Callable[[Array], Array]
    ) -> Any:
        """Return groups × k: the scores summed within each combination of the cluster columns."""
        return self._labelled_totals(scores, ways, weigh, [clusters.name for clusters in ways])[1]

    def _labelled_totals(
        self,
        scores: Scores,
        ways: Sequence[Clusters],
        weigh: Callable[[Array], Array],
        names: Collection[str],
    ) -> tuple[Array, Any]:
        """Return the groups' codes and their totals. The codes read the columns ``names``."""
        all_present = self.sample.parts.in_memory and len(ways) == 1

        def within(part: Part) -> tuple[Array, Any]:
            ids = ways[0].codes(part)
            for further in ways[1:]:
                ids = ids * further.count + further.codes(part)
            groups, present = (ids, np.arange(ways[0].count)) if all_present else pd.factorize(ids)
            if part.block.dummies is not None and len(groups):
                return present, _totals_by_runs(scores, part.block, groups, len(present), weigh)
            weights = weigh(part.block.row_weights)
            sums = [
                x.group_sums(slope * weights, groups, len(present))
                for x, slope in scores(part.block)
            ]
            return present, sums[0] if len(sums) == 1 else _stacked(sums, "hstack")

        def merge(a: tuple[Array, Any], b: tuple[Array, Any]) -> tuple[Array, Any]:
            groups, present = pd.factorize(np.concatenate([a[0], b[0]]))
            check_cluster_count(len(present), listing(names))
            return present, Groups(groups, len(present)).adder @ _stacked([a[1], b[1]], "vstack")

        return self.sample.parts.reading(names).reduce(within, merge)

    def resampler(self) -> Resampler:
        """Return a function that draws clusters, or else units, with replacement."""
        part = self.sample.parts.whole("The bootstrap")
        weights = part.block.row_weights
        drawn = self.clusters[0] if self.clusters else self._units
        units = np.arange(len(weights)) if drawn is None else drawn.codes(part)
        count = int(units.max()) + 1
        unit_weights = np.zeros(count)
        unit_weights[units] = weights
        copies = None if self.clusters else self.weights.copies(unit_weights)

        def draw(random: np.random.Generator, reps: int) -> Array:
            if copies is not None:
                times = random.multinomial(round(copies.sum()), copies / copies.sum(), reps)
                return times.take(units, axis=1).astype(float)
            picks = random.integers(count, size=(reps, count)) + count * np.arange(reps)[:, None]
            times = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
            return np.asarray(times.take(units, axis=1) * weights)

        return draw


def _totals_by_runs(
    scores: Scores, block: Block, groups: Array, count: int, weigh: Callable[[Array], Array]
) -> Array:
    """Sum scores within groups, a run of rows at a time.

    Under absorbed effects the scores come with a second design, which is then never held whole.
    """
    in_order = is_ascending(groups)
    totals = np.zeros((count, 0))
    # A run costs as much as the range of its groups, so scattered groups need long runs.
    runs = spans(len(block), max(4 * BLOCK_ROWS, 0 if in_order else count))

    def of_run(rows: slice) -> tuple[int, Array]:
        run, low, high = block.take(rows), groups[rows].min(), groups[rows].max() + 1
        weights, run_groups = weigh(run.row_weights), groups[rows] - low
        if isinstance(scores, GroupedScores):
            return low, scores.group_sums(run, weights, run_groups, high - low)
        return low, np.hstack(
            [x.group_sums(slope * weights, run_groups, high - low) for x, slope in scores(run)]
        )

    for low, sums in (threads.each if in_order else map)(of_run, runs):
        if not totals.size:
            totals = np.zeros((count, sums.shape[1]), order="F")
        totals[low : low + len(sums)] += sums
    return totals


def cross_products(sums: Any) -> Array:
    product = sums.T @ sums
    return np.asarray(product.toarray() if sparse.issparse(product) else product)


def _stacked(pieces: list[Any], how: str) -> Any:
    if any(map(sparse.issparse, pieces)):
        return getattr(sparse, how)([sparse.csr_array(piece) for piece in pieces], format="csr")
    return getattr(np, how)(pieces)


# --------------------------------------------------------------------------------------------------
# How precise the means within bins are, for the intervals in diagnostic tables and plots.


@dataclass(frozen=True)
class Precision:
    """Independent observations. The arrays of ``effective_rows`` have an entry for each."""

    weighting: Weights

    @property
    def critical_value(self) -> float:
        """The standard errors on each side of a 95% interval."""
        return critical_value(0.05, self.degrees_of_freedom)

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def degrees_of_freedom(self) -> int | None:
        return None

    @property
    def dependence(self) -> str | None:
        """What keeps the observations from being independent, as a message would say it."""
        return None

    def variance(self, weights: Array, values: Array, rows: Array) -> float:
        """Return the variance of Σ w·value, a total that is zero."""
        return float(weights * self.weighting.by_class().per_copy(weights) @ values**2)

    def effective_rows(self, bins: Array, weights: Array, values: Array, rows: Array) -> Array:
        """Return the size of a simple random sample whose mean is as precise as each bin's.

        ``rows`` gives each observation's position among the rows of the sample.
        """
        return self.weighting.effective_rows(bins, weights)


@dataclass(frozen=True, kw_only=True)
class DesignPrecision(Precision):
    """The variance of the values in a bin, over the design's variance of their mean.

    It is at most the size under independence, since a bin within one cluster would seem exact.
    """

    design: SamplingDesign
    cause: str

    @property
    def degrees_of_freedom(self) -> int | None:
        return self.design.degrees_of_freedom

    @property
    def dependence(self) -> str:
        return self.cause

    def variance(self, weights: Array, values: Array, rows: Array) -> float:
        [variance] = self.design.variances_by_bin(np.zeros_like(rows), weights * values, rows)
        return float(variance)

    @property
    def notes(self) -> list[str]:
        return [f"The intervals allow for {self.dependence}."]

    def effective_rows(self, bins: Array, weights: Array, values: Array, rows: Array) -> Array:
        shares = weights / np.bincount(bins, weights)[bins]
        deviations = values - np.bincount(bins, shares * values)[bins]
        spread = np.bincount(bins, shares * deviations**2)
        variances = self.design.variances_by_bin(bins, shares * deviations, rows)
        independent = super().effective_rows(bins, weights, values, rows)
        # In a bin of equal values the deviations are rounding error, which measures nothing.
        varies = spread > 1e-24 * np.bincount(bins, shares * values**2)
        worse = varies & (variances * independent > spread)
        return np.asarray(np.divide(spread, variances, out=independent, where=worse))


@dataclass(frozen=True, kw_only=True)
class UnknownPrecision(Precision):
    """Dependent rows whose clusters are not known."""

    cause: str

    @property
    def notes(self) -> list[str]:
        return [
            f"There are no intervals, since they must allow for the fit's clusters. {self.cause}"
        ]

    @property
    def dependence(self) -> str:
        return "clusters"

    def variance(self, weights: Array, values: Array, rows: Array) -> float:
        raise DataError(self.notes[0])

    def effective_rows(self, bins: Array, weights: Array, values: Array, rows: Array) -> Array:
        return np.full(bins.max() + 1, np.nan)
