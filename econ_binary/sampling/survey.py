"""The design of a stratified sample of clusters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.formula.sample import Part, Sample
from econ_binary.notes import Note, NoteKind
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.segments import Groups
from econ_binary.sampling.design import Resampler, SamplingDesign, SurveySizes, cross_products
from econ_binary.sampling.strata import (
    Strata,
    SurveyColumns,
    find_strata,
    name_strata,
    refuse_lonely,
)

LONELY_RULES = ("raise", "certainty", "centered", "scaled")

UNEQUAL_RATES = NoteKind(
    "unequal sampling rates",
    "By `{fpc}` the strata were sampled at different rates, but the model has no weights, and "
    "fpc= makes none.",
    "To describe the population, give the model survey_weights=.",
    warns=True,
)


@dataclass(frozen=True, kw_only=True)
class SurveyDesign(SamplingDesign):
    """PSUs drawn independently in each stratum h: nₕ of them, at the rate fₕ.

    With t the total of w·ψ in a PSU, the variance of the whole total is (Binder 1983)

        Σₕ (1 − fₕ)·nₕ/(nₕ − 1)·Σᵢ (tₕᵢ − t̄ₕ)(tₕᵢ − t̄ₕ)'.

    A PSU without a row of the model has t = 0. No estimator adds a factor of its own. Tests have
    the degrees of freedom of the PSUs that hold a row: their number less that of their strata.
    """

    strata: Strata
    lonely: str  # what a stratum with one PSU adds: one of LONELY_RULES

    @staticmethod
    def read(
        sample: Sample, stratum: str | None, psu: str | None, fpc: str | None, lonely: str
    ) -> SurveyDesign:
        """Read the design's columns, and refuse a design that gives no variance."""
        psu = sample.spec.units.independent if psu is None else psu
        if sample.spec.weights.repeats_units and psu == sample.spec.units.independent:
            raise EconBinaryError(
                "With freq_weights= a row stands for several observations, so it is not one PSU. "
                "Name the PSUs with cluster=, or use survey_weights= for sampling weights."
            )
        strata = find_strata(sample, SurveyColumns(stratum, psu, fpc))
        if (strata.sizes == 1).all():
            raise DataError(
                "No stratum has two PSUs, so no variance can be estimated. strata= names the "
                "large groups, and cluster= the units that were drawn within them."
            )
        if (strata.rates == 1).all():
            raise DataError(
                f"fpc=`{fpc}` says that every PSU of the population is in the sample, which "
                "leaves no sampling error. Correct the column, or leave fpc= out."
            )
        if lonely == "raise":
            refuse_lonely(strata)
        clusters = () if psu is None else (strata.psus,)
        return SurveyDesign(sample, clusters, strata=strata, lonely=lonely)

    @property
    def degrees_of_freedom(self) -> int:
        return self.strata.degrees_of_freedom(self.strata.occupied)

    def factor(self, estimators: float) -> float:
        """K absorbed effects that cross PSUs take up part of each residual: n/(n − K)."""
        if not self.sample.fixed_effects.crossing(self.sample, self.clusters):
            return 1.0
        rows = self.weights.independent(self.sample.rows_used, self.sample.nobs)
        return rows / (rows - self.counted_effects)

    def test_df(self, estimators: int | None) -> int:
        return self.degrees_of_freedom

    @cached_property
    def survey(self) -> SurveySizes:
        sample, strata = self.sample, self.strata
        averaged = None if sample.settled is None else self._population(sample.with_settled())
        return SurveySizes(
            len(strata.labels),
            strata.psus.count,
            self._population(sample),
            averaged,
            None if strata.occupied.all() else self.degrees_of_freedom,
            strata.psus.name,
            strata.psus.columns.strata,
            strata.psus.columns.fpc,
            self.lonely if strata.lonely.any() else None,
        )

    def _population(self, sample: Sample) -> float | None:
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
        rates = self.strata.rates
        if self.weights.column is not None or np.allclose(rates, rates[0], 0.05, 0):
            return []
        return [UNEQUAL_RATES(fpc=self.strata.psus.columns.fpc)]

    def variance(self, scores: Scores, inflation: Callable[[Block], Array] | None = None) -> Array:
        psus = self.strata.psus
        present, totals = self._labelled_totals(scores, [psus], lambda w: w, psus.sources)
        return self._between_psus(present, totals, _weighted_products)

    def variances_by_bin(self, bins: Array, values: Array, rows: Array) -> Array:
        """Return the variance of the total of the values in each bin, from their sample rows."""
        psus = self.strata.psus
        own = psus.codes(self.sample.parts.whole("An interval for a bin"))[rows]
        totals = sparse.csr_array((values, (own, bins)), shape=(psus.count, bins.max() + 1))
        return self._between_psus(np.arange(psus.count), totals, _weighted_squares)

    def _between_psus(
        self, present: Array, totals: Any, products: Callable[[Any, Array], Array]
    ) -> Array:
        """Apply the class's formula to the totals, PSUs × k, of the PSUs that are ``present``."""
        strata = self.strata
        sizes, lonely = strata.sizes, strata.lonely
        factors = (1 - strata.rates) * sizes / np.maximum(sizes - 1, 1)
        own = strata.of_psu[present]
        sums = Groups(own, len(sizes)).adder.tocsr() @ totals
        # Σ (t − t̄)(t − t̄)' = Σ t t' − (Σ t)(Σ t)'/n, which keeps the totals of wide factors sparse.
        within = np.where(sizes > 1, factors, 0.0)
        variance = products(totals, within[own]) - products(sums, within / sizes)
        if self.lonely == "scaled":
            variance *= len(sizes) / np.sum(~lonely)
        if self.lonely == "centered" and lonely.any():
            mean = np.ones(len(own)) @ totals / strata.psus.count
            deviations = sparse.csr_array(sums)[np.flatnonzero(lonely)].toarray() - mean
            variance += products(deviations, factors[lonely])
        return np.asarray(variance)

    def require_resamplable(self, method: str) -> None:
        strata = self.strata
        if strata.lonely.any() and self.lonely != "certainty":
            where = name_strata(strata.labels[strata.lonely], strata.psus.columns)
            raise EconBinaryError(
                f"The {method} cannot resample the single PSU of {where}, so it cannot follow "
                f"lonely={self.lonely!r}. Use lonely='certainty', or leave cov_type out."
            )

    def resampler(self) -> Resampler:
        """Return Rao and Wu's rescaled bootstrap (Rao, Wu and Yue 1992).

        It draws nₕ − 1 PSUs of each stratum with replacement. One that is drawn r times has its
        weights multiplied by 1 + √(1 − fₕ)·(r·nₕ/(nₕ − 1) − 1).
        """
        strata = self.strata
        self.require_resamplable("bootstrap")
        part = self.sample.parts.whole("The bootstrap")
        psus, weights = strata.psus.codes(part), part.block.row_weights
        sizes, by_stratum = strata.sizes, np.argsort(strata.of_psu, kind="stable")
        drawn_in = np.repeat(np.arange(len(sizes)), sizes - 1)  # the stratum of each draw
        starts = (np.cumsum(sizes) - sizes)[drawn_in]
        reach = np.where(sizes > 1, np.sqrt(1 - strata.rates), 0.0)[strata.of_psu]
        per_draw = (sizes / np.maximum(sizes - 1, 1))[strata.of_psu]

        def draw(random: np.random.Generator, reps: int) -> Array:
            picks = by_stratum[starts + random.integers(sizes[drawn_in], size=(reps, len(starts)))]
            times = np.array([np.bincount(own, minlength=strata.psus.count) for own in picks])
            return np.asarray((1 + reach * (times * per_draw - 1)).take(psus, axis=1) * weights)

        return draw


def _weighted_products(rows: Array, weights: Array) -> Array:
    """Return Σ weight·row·row', of a dense or a sparse array."""
    scaling = sparse.dia_array((np.sqrt(weights)[None], [0]), shape=(len(weights), len(weights)))
    return cross_products(scaling @ rows)


def _weighted_squares(rows: Any, weights: Array) -> Array:
    """Return the diagonal of `_weighted_products`."""
    return np.asarray(weights @ (rows * rows))
