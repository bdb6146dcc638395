"""Which standard errors a fit has: what the user asked for, and what is chosen otherwise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from econ_binary.common import Array, Names, as_list
from econ_binary.errors import (
    DataError,
    EconBinaryError,
    check_choice,
    check_count,
    counted,
    listing,
)
from econ_binary.estimation.equations import FLAT, Equations
from econ_binary.formula.terms import listed
from econ_binary.notes import Note, NoteKind
from econ_binary.numerics.distributions import upper_tail
from econ_binary.numerics.linalg import variances_of
from econ_binary.sample.lags import refuse_shifts
from econ_binary.sample.sample import Part, Sample
from econ_binary.sampling.clusters import cluster_columns
from econ_binary.sampling.design import SamplingDesign, SerialSizes, SurveySizes
from econ_binary.sampling.replicated import ReplicatedDesign, replicate_columns
from econ_binary.sampling.serial import SerialDesign
from econ_binary.sampling.short_groups import short_groups
from econ_binary.sampling.survey import LONELY_RULES, SurveyDesign
from econ_binary.variance.sandwich import FEW_CLUSTERS, sandwich

# --------------------------------------------------------------------------------------------------
# Which standard errors some estimates have, and the words for that.


_NAMES = {
    "nonrobust": "classical",
    "opg": "outer product of scores",
    "expected": "expected information",
    "given": "as given",
    "none": "none given",
    **dict.fromkeys(["HC0", "HC1", "HC2", "HC3"], "robust"),
}
_FLOORS = {
    "": "",
    "classical": ", with a floor",
    "uniform level": ", raised where a level has one outcome",
}
_LONELY = {
    "certainty": "taken as certain",
    "centered": "centred at the overall mean",
    "scaled": "given the average variance",
}


@dataclass(frozen=True)
class StandardErrors:
    """``str`` describes them for a summary, and `for_table` for a table's note."""

    kind: str  # a cov_type. Another package's word for a kind that we lack prints as it is
    form: str = ""  # "Hessian" of classical standard errors, or such as "HC1" of robust ones
    clusters: dict[str, int | None] = field(default_factory=dict)  # with their counts, if known
    survey: SurveySizes | None = None
    replicates: int = 0
    floor: str = ""  # a key of _FLOORS
    unconditional: bool = False
    serial: SerialSizes | None = None

    def __str__(self) -> str:
        design = self._clusters(str, counts=True)
        if survey := self.survey:
            design = f"{survey.psu_column} ({survey.psus:,} PSUs)"
            if survey.strata_column is not None:
                design += f" in {survey.strata_column} ({_strata(survey.strata)})"
            design += f", fpc {survey.fpc_column}" if survey.fpc_column else ""
            design += f", lonely PSUs: {survey.lonely}" if survey.lonely else ""
        text = f"from the survey design, {design}"
        if self.kind != "survey":
            text = self._method(design, self.form)
        text = self._given_design(str) or text
        return "unconditional, " * self.unconditional + text + _FLOORS[self.floor]

    def for_table(self, label: Callable[[str], str], counts: bool = True) -> str:
        """Describe a survey by its size, and not by its columns. ``label`` names the clusters."""
        design, details = self._clusters(label, counts), ""
        if survey := self.survey:
            strata = "" if survey.strata_column is None else f" in {_strata(survey.strata)}"
            details = f" ({survey.psus:,} PSUs{strata})" if counts else ""
            details += ", with a finite population correction" if survey.fpc_column else ""
            details += f", with single-PSU strata {_LONELY[survey.lonely]}" if survey.lonely else ""
            design = f"PSU{details}"
        if self.kind == "survey":
            text = (
                "unconditional and " * self.unconditional + f"based on the survey design{details}"
            )
        else:
            form = "" if self.kind == "nonrobust" else self.form
            text = "unconditional, " * self.unconditional + self._method(design, form)
        if given := self._given_design(label):
            text = "unconditional, " * self.unconditional + given
        return text + _FLOORS[self.floor]

    def _given_design(self, label: Callable[[str], str]) -> str:
        if self.survey and self.survey.replicates:
            return f"from {self.survey.replicates:,} replicate weights"
        return self.serial.described(label) if self.serial else ""

    def _clusters(self, label: Callable[[str], str], counts: bool) -> str:
        ways = (
            label(str(name)) + (f" ({count:,} clusters)" if counts and count else "")
            for name, count in self.clusters.items()
        )
        return listing(ways, "")

    def _method(self, design: str, form: str) -> str:
        by = f" by {design}" if design else ""
        if self.kind in ("cluster", "CR3"):
            return f"clustered{by}" + (", with CR3" if self.kind == "CR3" else "")
        if self.kind == "jackknife":
            return f"jackknife{by}"
        if self.kind == "bootstrap":
            drawn = f", resampling {design}" if design else ""
            return "bootstrap" + f", {self.replicates:,} replicates" * bool(self.replicates) + drawn
        return _NAMES.get(self.kind, self.kind) + (f" ({form})" if form else "")


def _strata(count: int) -> str:
    return f"{count:,} {'stratum' if count == 1 else 'strata'}"


# --------------------------------------------------------------------------------------------------
# The options of ``fit()`` that choose the covariance, as the user gave them.


CLASSICAL = ("nonrobust", "expected", "opg")
RESAMPLING = ("bootstrap", "jackknife")
REFITTING = (*RESAMPLING, "replicates")
BY_CLUSTER = ("cluster", "CR3", "survey", *RESAMPLING)  # these follow clusters, where there are any
KINDS = (*CLASSICAL, "robust", "HC0", "HC1", "HC2", "HC3", *BY_CLUSTER, "hac", "replicates")


@dataclass(frozen=True)
class CovarianceOptions:
    """The options that choose a covariance. ``kind=None`` leaves the choice to the fit."""

    kind: str | None = None
    cluster: Any = None  # a name or a list of names. A file is read by this annotation
    reps: int | None = None
    seed: int | None = None
    strata: str | None = None
    fpc: str | None = None
    lonely: str = "raise"
    replicate_weights: Any = None  # a pattern or a list of names
    replicate_scale: Any = None
    time: str | None = None
    lags: int | None = None

    @property
    def is_survey(self) -> bool:
        return self.strata is not None or self.fpc is not None

    @property
    def clusters(self) -> list[Any]:
        return [] if self.cluster is None else as_list(self.cluster)

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments of ``fit()`` that ask for it."""
        given = {name: x for name, x in vars(self).items() if x is not None}
        if self.lonely == "raise":
            del given["lonely"]
        return {"cov_type" if name == "kind" else name: x for name, x in given.items()}

    def design_of(self, sample: Sample) -> SamplingDesign:
        refuse_shifts(sample.spec, self.clusters)
        if (crossed := sample.spec.units.crossed) and self.keywords not in (
            {},
            {"cov_type": "nonrobust"},
        ):
            raise EconBinaryError(
                f"The groups of {listing(crossed)} are crossed, so no part of the data is "
                "independent of the rest, and only classical standard errors exist. For robust "
                "ones, leave out the random terms and cluster in two ways."
            )
        if self.replicate_weights is not None:
            return ReplicatedDesign.read(sample, self.replicate_weights, self.replicate_scale)
        if self.time is not None:
            return SerialDesign.read(sample, self.time, self.lags)
        if self.is_survey:
            psu = self.clusters[0] if self.clusters else None
            return SurveyDesign.read(sample, self.strata, psu, self.fpc, self.lonely)
        if self.kind == "survey":
            raise EconBinaryError("cov_type='survey' needs strata= or fpc=.")
        return SamplingDesign.of(sample, self.clusters or self._implied_clusters(sample))

    def columns(self, sample: Sample) -> set[Any]:
        """Name the data columns of the design."""
        names = {self.strata, self.fpc, self.time} - {None}
        if self.replicate_weights is not None and sample.has_rows:
            others = [name for name in sample.names if name != sample.spec.weights.column]
            names |= set(replicate_columns(self.replicate_weights, others))
        return names.union(*(cluster_columns(sample, name) for name in self.clusters))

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
        if earlier.time is not None or earlier.replicate_weights is not None:
            if self.clusters:
                return self
            raise EconBinaryError(
                f"cov_type={self.kind!r} cannot follow this fit's time= or replicate weights. Name "
                "the units to draw with cluster=, or fit again."
            )
        return replace(earlier, kind=self.kind, reps=self.reps, seed=self.seed)

    def _check_survey(self) -> None:
        check_choice("lonely", self.lonely, LONELY_RULES)
        if not self.is_survey:
            if self.lonely != "raise":
                raise EconBinaryError("lonely= is about strata with one PSU, so it needs strata=.")
            return
        if self.kind not in (None, "survey", "cluster", *RESAMPLING):
            raise EconBinaryError(
                f"cov_type={self.kind!r} cannot follow a survey design (strata= or fpc=). Leave "
                "cov_type out, or use 'bootstrap' or 'jackknife'."
            )
        if len(self.clusters) > 1:
            raise EconBinaryError(
                "With strata= or fpc=, cluster= takes one column: the PSUs, which are the units "
                "drawn first. Later stages of sampling are not named."
            )

    def _check_alone(self, kind: str, main: str, other: str) -> None:
        """Check a design that two options give, and that goes with no other."""
        if getattr(self, main) is None:
            if self.kind == kind or getattr(self, other) is not None:
                raise EconBinaryError(f"cov_type={kind!r} and {other}= need {main}=.")
            return
        others = self.keywords.keys() - {main, other, "cov_type"}
        if others or self.kind not in (None, kind):
            raise EconBinaryError(
                f"{main}= describes the whole design, so it does not go with "
                f"{min(others, default='cov_type')}=. Leave out one of the two."
            )

    def __post_init__(self) -> None:
        check_choice("cov_type", self.kind, [None, *KINDS])
        self._check_alone("hac", "time", "lags")
        self._check_alone("replicates", "replicate_weights", "replicate_scale")
        if self.replicate_weights is not None and self.replicate_scale is None:
            raise EconBinaryError(
                "replicate_weights= needs replicate_scale=, which the survey's guide states. It is "
                "4/80 for the ACS, 4/160 for the CPS, 1/20 for PISA, 1/R for R bootstrap or BRR "
                "replicates, and (R − 1)/R for a simple jackknife."
            )
        if self.lags is not None:
            check_count("lags", self.lags, 0)
        self._check_survey()
        if self.cluster is not None and len(self.clusters) not in (1, 2):
            raise EconBinaryError(
                "cluster= takes the name of a data column, or a list of two names."
            )
        if self.clusters and self.kind not in (None, *BY_CLUSTER):
            raise EconBinaryError(
                f"cov_type={self.kind!r} conflicts with cluster=. Clustered standard errors are "
                "already robust: leave cov_type out."
            )
        if self.kind in REFITTING and len(self.clusters) > 1:
            raise EconBinaryError(f"The {self.kind} resamples one cluster column, not two.")
        for option, value, least in (("reps", self.reps, 2), ("seed", self.seed, 0)):
            if value is not None:
                check_count(option, value, least, most=1_000_000 if option == "reps" else None)
                if self.kind != "bootstrap":
                    raise EconBinaryError(f"{option}= belongs to cov_type='bootstrap'.")


def covariance_options(
    *,
    cov_type: str | None = None,
    cluster: Names = None,
    strata: str | None = None,
    fpc: str | None = None,
    lonely: str = "raise",
    reps: int | None = None,
    seed: int | None = None,
    replicate_weights: Names = None,
    replicate_scale: float | Sequence[float] | None = None,
    time: str | None = None,
    lags: int | None = None,
) -> CovarianceOptions:
    """Read the keywords that every ``fit()`` has."""
    if replicate_weights is not None:
        cov_type = cov_type or "replicates"
        if not isinstance(replicate_weights, str):
            replicate_weights = listed(replicate_weights)
    elif time is not None:
        cov_type = cov_type or "hac"
    return CovarianceOptions(
        cov_type,
        cluster,
        reps,
        seed,
        strata,
        fpc,
        lonely,
        replicate_weights,
        np.asarray(replicate_scale).tolist(),
        time,
        lags,
    )


# --------------------------------------------------------------------------------------------------
# How much shares or counts vary about their means, beside what independent trials would.


class Pearson(NamedTuple):
    """Pearson's χ² = Σ n(y − p)² / (p(1 − p)), for the shares y of n trials each."""

    statistic: float
    rows: int
    df: int

    @staticmethod
    def of(equations: Equations) -> Pearson:
        sample, rows = equations.sample, equations.independent_rows
        predictor, coefficients = equations.problem.predictor, equations.coefficients
        within = sample.spec.weights.within

        def total(part: Part) -> float:
            q, p = predictor.at(part.block, coefficients, part.rows.columns).classes()
            y, trials = part.block.y, within(part.block.row_weights)
            # Where an LPM's p is no probability, the trials' own mean square stands in.
            spread = np.where(p * q > 0, p * q, y * q**2 + (1 - y) * p**2)
            gaps = y * q - (1 - y) * p
            with np.errstate(all="ignore"):
                squares = np.where(gaps == 0, 0, trials * gaps**2 / spread)
            return float(squares @ (part.block.row_weights / trials))

        return Pearson(sample.parts.reduce(total), rows, rows - equations.parameter_count())

    @property
    def dispersion(self) -> float:
        if self.df <= 0:
            raise DataError(
                "The dispersion needs more data rows than parameters, and with "
                f"{counted(self.rows, 'row')} the model fits every one exactly."
            )
        return self.statistic / self.df

    @property
    def rejects(self) -> bool:
        """Whether the χ² test rejects independent trials at 5%."""
        return self.df > 0 and upper_tail(self.statistic, self.df) < 0.05


# --------------------------------------------------------------------------------------------------
# Choose the covariance from what the fit can see. A kind that the user names is taken as it is.


FEW_IN_ONE_OF_TWO_WAYS = 20
COLLAPSED = 0.7  # a robust error below this share of the classical one, near separation


# Each of these completes "The standard errors are ...".
IMPLIED_CLUSTERS = NoteKind(
    "clusters implied", "clustered by `{column}`, because the rows of a group may be related"
)
FEW = NoteKind("few clusters", "the jackknife's (CR3), because {count} clusters are few")
HETEROSKEDASTIC = NoteKind("heteroskedastic", "robust, because {unit} variance changes with x")
NO_CLASSICAL = NoteKind(
    "no classical errors", "robust, because classical ones do not hold with {obstacle}"
)
_VARYING = (
    "because the counts vary {dispersion:.1f} times as much as those of independent trials would"
)
OVERDISPERSED = NoteKind("overdispersed", "robust by row (HC3), " + _VARYING)
OVERDISPERSED_SATURATED = NoteKind("overdispersed, with leverage 1", "robust by row, " + _VARYING)
NEAR_SEPARATION = NoteKind(
    "near separation",
    "held at or above the classical ones, because near separation a sandwich collapses",
)
UNIFORM_LEVEL = NoteKind("uniform level", "raised for a level whose rows all have one outcome")


class Choice(NamedTuple):
    kind: str
    design: SamplingDesign
    reasons: tuple[Note, ...] = ()
    floor: Array | None = None  # a covariance that it must not fall below


def choose(equations: Equations, design: SamplingDesign, options: CovarianceOptions) -> Choice:
    named, obstacle = options.kind, design.weights.obstacle or equations.obstacle
    if obstacle and named in CLASSICAL:
        raise EconBinaryError(
            f"cov_type={named!r} is not valid with {obstacle}. Use 'robust', or cluster=."
        )
    if design.survey and named not in REFITTING:
        return Choice("survey", design)
    if named:
        return Choice(named, design)
    if design.clusters:
        return _clustered(design, implied=not options.clusters)
    has_counts = design.weights.holds_trials and equations.independent_rows < equations.nobs
    if has_counts and not equations.sample.spec.units.groups:  # random effects model the excess
        return _of_counts(equations, design)
    if obstacle:
        return _robust(equations, design, obstacle)
    if equations.constant_variance:
        return Choice("robust", design, (HETEROSKEDASTIC(unit="the outcome's"),))
    return Choice("nonrobust", design)


def _clustered(design: SamplingDesign, implied: bool) -> Choice:
    fewest = design.fewest_clusters
    reasons = (IMPLIED_CLUSTERS(column=fewest.name),) if implied else ()
    if fewest.count >= (FEW_CLUSTERS if len(design.clusters) == 1 else FEW_IN_ONE_OF_TWO_WAYS):
        return Choice("cluster", design, reasons)
    return Choice("CR3", design, (*reasons, FEW(count=fewest.count)))


def _robust(equations: Equations, design: SamplingDesign, obstacle: str) -> Choice:
    sample = equations.sample
    unit = sample.spec.units.independent
    if unit and design.count_units(equations.independent_rows) < FEW_CLUSTERS:
        return _clustered(SamplingDesign.of(sample, [unit]), implied=True)
    # A dummy for each short group takes up part of every residual, and HC1 restores that.
    kind = "HC1" if short_groups(sample) and not equations.constant_variance else "robust"
    return Choice(kind, design, (NO_CLASSICAL(obstacle=obstacle),))


def _of_counts(equations: Equations, design: SamplingDesign) -> Choice:
    """Choose for counts: classical, unless they vary more than independent trials would."""
    independent = Choice("nonrobust", design)
    if equations.constant_variance:
        by_trial = SamplingDesign(equations.sample.by_class())
        independent = Choice("robust", by_trial, (HETEROSKEDASTIC(unit="a trial's"),))
    pearson = Pearson.of(equations)
    if not pearson.rejects:
        return independent
    floor = equations.classical
    if independent.kind == "robust":
        floor = sandwich(equations, independent.design, "robust")
    assert floor is not None
    dispersion = pearson.dispersion
    if _has_room(equations):
        return Choice("HC3", design, (OVERDISPERSED(dispersion=dispersion),), floor)
    # A row with a parameter to itself has no residual, so only the dispersion can speak for it.
    return Choice(
        "HC1", design, (OVERDISPERSED_SATURATED(dispersion=dispersion),), dispersion * floor
    )


def _has_room(equations: Equations) -> bool:
    """Tell whether the rows have leverages, and all of them below 1."""
    if (leverages := equations.leverages()) is None:
        return False
    return not equations.sample.blocks.reduce(
        lambda block: int(np.sum(block.weigh(leverages(block)) > 1 - FLAT))
    )


def near_separation(equations: Equations, choice: Choice) -> Choice:
    """Keep a sandwich from collapsing near separation, where Firth's residuals vanish."""
    maximum = equations.maximum
    if choice.floor is not None or not maximum or not maximum.problem.objective.survives_separation:
        return choice
    jacobian = equations.parameter_map.jacobian(equations.point)
    by_row = sandwich(equations, SamplingDesign(equations.sample), "HC0")
    robust, classical = (variances_of(jacobian, v) for v in (by_row, equations.bread))
    if (robust >= COLLAPSED**2 * classical).all():
        return choice
    return choice._replace(reasons=(NEAR_SEPARATION(),), floor=equations.bread)
