"""The options of ``fit()`` that choose the covariance, as the user gave them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from econ_binary.common import as_list
from econ_binary.errors import EconBinaryError, check_choice, check_count
from econ_binary.formula.lags import refuse_shifts
from econ_binary.formula.sample import Sample
from econ_binary.sampling.design import SamplingDesign
from econ_binary.sampling.survey import LONELY_RULES, SurveyDesign

CLASSICAL = ("nonrobust", "expected", "opg")
REFITTING = ("bootstrap", "jackknife")
BY_CLUSTER = ("cluster", "CR3", "survey", *REFITTING)  # these follow clusters, where there are any
KINDS = (*CLASSICAL, "robust", "HC0", "HC1", "HC2", "HC3", *BY_CLUSTER)


@dataclass(frozen=True)
class CovarianceOptions:
    """They are checked before any fitting is done. ``kind=None`` leaves the choice to the fit."""

    kind: str | None = None
    cluster: Any = None
    reps: int | None = None
    seed: int | None = None
    strata: str | None = None
    fpc: str | None = None
    lonely: str = "raise"

    @property
    def is_survey(self) -> bool:
        return self.strata is not None or self.fpc is not None

    @property
    def clusters(self) -> list[Any]:
        return [] if self.cluster is None else as_list(self.cluster)

    def design_of(self, sample: Sample) -> SamplingDesign:
        refuse_shifts(sample.spec, self.clusters)
        if self.is_survey:
            psu = self.clusters[0] if self.clusters else None
            return SurveyDesign.read(sample, self.strata, psu, self.fpc, self.lonely)
        if self.kind == "survey":
            raise EconBinaryError("cov_type='survey' needs strata= or fpc=.")
        return SamplingDesign.of(sample, self.clusters or self._implied_clusters(sample))

    def _implied_clusters(self, sample: Sample) -> list[str]:
        factor = sample.fixed_effects.implied_cluster(sample, resampled=self.kind in REFITTING)
        if self.kind in (None, *BY_CLUSTER) and factor:
            return [factor]
        if self.kind == "CR3" and (unit := sample.spec.units.independent):
            return [unit]
        if self.kind in ("cluster", "CR3"):
            raise EconBinaryError(
                f"cov_type={self.kind!r} needs cluster=, the name of a data column."
            )
        return []

    def keeping(self, earlier: CovarianceOptions) -> CovarianceOptions:
        """Take over a fit's clusters and survey design, if this kind needs some and names none."""
        # A named formula with named clusters is a whole request: it needs nothing of the fit's.
        whole = self.is_survey or (self.kind in ("cluster", "CR3") and bool(self.clusters))
        if self.kind not in BY_CLUSTER or whole or self.clusters not in ([], earlier.clusters):
            return self
        return replace(earlier, kind=self.kind, reps=self.reps, seed=self.seed)

    def _check_survey(self) -> None:
        check_choice("lonely", self.lonely, LONELY_RULES)
        if not self.is_survey:
            if self.lonely != "raise":
                raise EconBinaryError("lonely= is about strata with one PSU, so it needs strata=.")
            return
        if self.kind not in (None, "survey", "cluster", *REFITTING):
            raise EconBinaryError(
                f"cov_type={self.kind!r} cannot follow a survey design (strata= or fpc=). Leave "
                "cov_type out, or use 'bootstrap' or 'jackknife'."
            )
        if len(self.clusters) > 1:
            raise EconBinaryError(
                "With strata= or fpc=, cluster= takes one column: the PSUs, which are the units "
                "drawn first. Later stages of sampling are not named."
            )

    def __post_init__(self) -> None:
        check_choice("cov_type", self.kind, [None, *KINDS])
        self._check_survey()
        if self.cluster is not None and len(self.clusters) not in (1, 2):
            raise EconBinaryError(
                "cluster= takes the name of a data column, or a list of two names."
            )
        if self.clusters and self.kind not in (None, *BY_CLUSTER):
            raise EconBinaryError(
                f"cov_type={self.kind!r} conflicts with cluster=. Clustered errors are already "
                "robust: leave cov_type out."
            )
        if self.kind in REFITTING and len(self.clusters) > 1:
            raise EconBinaryError(f"The {self.kind} resamples one cluster column, not two.")
        for option, value, least in (("reps", self.reps, 2), ("seed", self.seed, 0)):
            if value is not None:
                check_count(option, value, least, most=1_000_000 if option == "reps" else None)
                if self.kind != "bootstrap":
                    raise EconBinaryError(f"{option}= belongs to cov_type='bootstrap'.")
