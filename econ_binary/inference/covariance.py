"""Every covariance, from the estimating equations and the sampling design."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from econ_binary.common import Array, as_list
from econ_binary.errors import DataError, EconBinaryError, check_choice, check_count, listing
from econ_binary.estimation.equations import Equations
from econ_binary.formula.sample import Sample
from econ_binary.inference.bootstrap import draw_replicates
from econ_binary.inference.jackknife import Lost, jackknife
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.linalg import variances_of
from econ_binary.numerics.matrix import Block
from econ_binary.sampling.design import SamplingDesign, SurveySizes
from econ_binary.sampling.nesting import resampled_column
from econ_binary.sampling.precision import Precision, SurveyPrecision
from econ_binary.sampling.survey import LONELY_RULES, SurveyDesign
from econ_binary.sampling.weights import Weights

CLASSICAL = ("nonrobust", "expected", "opg")
SANDWICHES = ("robust", "HC0", "HC1", "HC2", "HC3", "cluster", "survey")
REFITTING = ("bootstrap", "jackknife")
KINDS = (*CLASSICAL, *SANDWICHES, *REFITTING)
ZERO_VARIANCE = 1e-12  # as a share of the bread's; what is left is rounding error


@dataclass(frozen=True)
class CovarianceOptions:
    """The user's choice of covariance, checked before any fitting is done."""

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
        if self.cluster is None:
            return []
        return as_list(self.cluster)

    def design_of(self, sample: Sample) -> SamplingDesign:
        if self.is_survey:
            psu = self.clusters[0] if self.clusters else None
            return SurveyDesign.read(sample, self.strata, psu, self.fpc, self.lonely)
        if self.kind in REFITTING and sample.spec.absorbed and not self.clusters:
            return SamplingDesign.of(sample, [resampled_column(sample)])
        return SamplingDesign.of(sample, self.clusters)

    def check_follows(self, earlier: CovarianceOptions) -> None:
        """Refuse to resample a survey's rows, where its design was only left unsaid."""
        if not earlier.is_survey or self.kind not in REFITTING or self.is_survey or self.clusters:
            return
        given = {"cluster": earlier.cluster, "strata": earlier.strata, "fpc": earlier.fpc}
        design = ", ".join(f"{option}={name!r}" for option, name in given.items() if name)
        raise EconBinaryError(
            f"with_covariance() does not inherit the survey design, so this {self.kind} would "
            f"ignore it. Write with_covariance('bootstrap', {design}), or use "
            f"model.fit(cov_type={self.kind!r}) to resample single rows."
        )

    def _check_survey(self) -> None:
        check_choice("lonely", self.lonely, LONELY_RULES)
        if not self.is_survey:
            if self.kind == "survey":
                raise EconBinaryError("cov_type='survey' needs strata= or fpc=.")
            if self.lonely != "raise":
                raise EconBinaryError("lonely= is about strata with one PSU, so it needs strata=.")
            return
        if self.kind not in (None, "survey", "cluster", "bootstrap"):
            raise EconBinaryError(
                f"cov_type={self.kind!r} cannot follow a survey design (strata= or fpc=). Leave "
                "cov_type out, or use 'bootstrap'."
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
        if self.clusters and self.kind not in (None, "cluster", "survey", *REFITTING):
            raise EconBinaryError(
                f"cov_type={self.kind!r} conflicts with cluster=. Clustered errors are already "
                "robust: leave cov_type out."
            )
        if self.kind == "cluster" and not self.clusters:
            raise EconBinaryError("cov_type='cluster' needs cluster=, the name of a data column.")
        if self.kind in REFITTING and len(self.clusters) > 1:
            raise EconBinaryError(f"The {self.kind} resamples one cluster column, not two.")
        for option, value, least in (("reps", self.reps, 2), ("seed", self.seed, 0)):
            if value is not None:
                check_count(option, value, least, most=1_000_000 if option == "reps" else None)
                if self.kind != "bootstrap":
                    raise EconBinaryError(f"{option}= belongs to cov_type='bootstrap'.")


@dataclass(frozen=True)
class Covariance:
    """The covariance of the optimiser's point, where it is well conditioned."""

    kind: str
    matrix: Array
    description: str
    df: int | None = None  # of Student's t; None for the normal
    clusters: dict[str, int] = field(default_factory=dict)
    draws: Array | None = None
    failed: int = 0
    notes: list[str] = field(default_factory=list)
    bread: Array | None = None  # the size that a variance would ordinarily have
    options: CovarianceOptions = field(default_factory=CovarianceOptions)  # as the user gave them
    survey: SurveySizes | None = None  # with a survey design, joint tests are adjusted
    lost: Lost | None = None  # what a jackknife cannot measure

    def knows(self, jacobian: Array) -> bool:
        """Tell whether it holds every covariance that these functions of the point depend on."""
        return True

    def require_known(self, jacobian: Array) -> None:
        """Refuse functions of the point of which it does not know that."""

    def degenerate(self, jacobian: Array) -> Array:
        """Mark the rows of a Jacobian whose variance is zero by construction."""
        variances = np.abs(variances_of(jacobian, self.matrix))
        usual = self.matrix if self.bread is None else self.bread
        sizes = np.abs(variances_of(jacobian, usual))
        return np.asarray(variances <= ZERO_VARIANCE * sizes)

    @property
    def classical(self) -> bool:
        return self.kind in CLASSICAL

    @property
    def dependence(self) -> str | None:
        """What keeps the rows from being a simple random sample, as a message would say it."""
        if self.survey:
            return "the survey design"
        return "clusters" if self.clusters else None

    def for_auxiliary(self, robust: bool = False) -> CovarianceOptions:
        """Return the like covariance for an auxiliary regression."""
        if self.survey:
            return replace(self.options, kind=None, reps=None, seed=None)
        if self.clusters:
            return CovarianceOptions(cluster=list(self.clusters))
        return CovarianceOptions("nonrobust" if self.classical and not robust else "robust")

    def design_of(self, sample: Sample) -> SamplingDesign:
        """Return the design behind this covariance, for other scores on the same rows."""
        return self.for_auxiliary().design_of(sample)

    def precision(self, sample: Sample | None, weights: Weights) -> Precision:
        """Return what sets the intervals of binned means: in the sample, or else in other rows."""
        if self.survey and sample is not None:
            design = self.design_of(sample)
            assert isinstance(design, SurveyDesign)
            return SurveyPrecision(weights, design=design)
        return Precision(weights, self.dependence)


def estimate_covariance(
    equations: Equations, options: CovarianceOptions, design: SamplingDesign | None = None
) -> Covariance:
    """Return the covariance. Its ``notes`` are for the caller to pass on as warnings.

    ``design`` spares reading the clusters again, if the estimator kept the rows that it has.
    """
    if design is None or design.sample is not equations.sample:
        design = options.design_of(equations.sample)
    kind, notes = _kind(equations, design, options), design.cautions
    if kind not in CLASSICAL:
        _require_spare_rows(equations, design)
    draws, failed, lost = None, 0, None
    df = _test_df(equations, design, kind)
    if kind == "jackknife":
        # Its own notes replace the caution about few clusters, for which it is the remedy.
        matrix, deletions, lost, notes = jackknife(equations, design)
        df = deletions - 1
        description = f"jackknife by {design.description}" if design.clusters else "jackknife"
    elif kind == "bootstrap":
        reps = options.reps or 1000
        draws = draw_replicates(equations, design, reps, options.seed or 0)
        matrix, failed = np.atleast_2d(np.cov(draws.T)), reps - len(draws)
        description = f"bootstrap, {len(draws):,} replicates"
        if design.description:
            description += f", resampling {design.description}"
        if failed:
            notes.append(
                f"{failed:,} of {reps:,} bootstrap replicates failed (separation, an empty level "
                "or no convergence) and are left out, which can make the errors too small."
            )
    elif kind in ("cluster", "survey"):
        matrix = _sandwich(equations, design, kind)
        lead = "from the survey design," if design.survey else "clustered by"
        description = f"{lead} {design.description}"
    elif kind in CLASSICAL:
        matrix, description = equations.model_based(kind)
    else:
        matrix, form = _sandwich(equations, design, kind), _form(equations, kind)
        description = "robust" if form == "robust" else f"robust ({form})"
    matrix = (matrix + matrix.T) / 2
    if kind not in CLASSICAL:
        notes += _defects(equations, matrix, len(design.clusters))
    return Covariance(
        kind,
        matrix,
        description,
        df,
        design.counts,
        draws,
        failed,
        notes,
        equations.bread,
        options,
        design.survey,
        lost,
    )


def _kind(equations: Equations, design: SamplingDesign, options: CovarianceOptions) -> str:
    obstacle = design.weights.obstacle or equations.obstacle
    if obstacle and options.kind in CLASSICAL:
        raise EconBinaryError(
            f"cov_type={options.kind!r} is not valid with {obstacle}. Use 'robust', or cluster=."
        )
    if design.survey and options.kind != "bootstrap":
        return "survey"
    if options.kind:
        return options.kind
    if design.clusters:
        return "cluster"
    return "robust" if obstacle else "nonrobust"


def _test_df(equations: Equations, design: SamplingDesign, kind: str) -> int | None:
    df = design.test_df(equations.test_df(design))
    if df is not None and kind in CLASSICAL:  # there each trial counts, and not just each row
        return df + equations.nobs - equations.independent_rows
    return df


def _require_spare_rows(equations: Equations, design: SamplingDesign) -> None:
    """A few rows of many trials can be fitted exactly, and then have no scores to vary."""
    rows, parameters = equations.independent_rows, equations.parameter_count(design)
    if rows < equations.nobs and rows <= parameters:
        raise DataError(
            f"Robust errors and the bootstrap take a data row as the unit, and {rows:,} rows are "
            f"too few for {parameters:,} parameters. Use cov_type='nonrobust'."
        )


def _sandwich(equations: Equations, design: SamplingDesign, kind: str) -> Array:
    meat = score_variance(equations, design, kind, equations.scores())
    return np.asarray(equations.bread @ meat @ equations.bread.T)


def _form(equations: Equations, kind: str) -> str:
    return equations.robust_form if kind == "robust" else kind


def score_variance(
    equations: Equations, design: SamplingDesign, kind: str, scores: Scores
) -> Array:
    """Return the variance of the total of some scores, with a sandwich's small-sample factor."""
    if kind in ("cluster", "survey"):
        return np.asarray(design.factor(equations.cluster_factor(design)) * design.variance(scores))
    rows, parameters = equations.independent_rows, equations.parameter_count(design)
    form, units = _form(equations, kind), design.count_units(rows)
    factor = units / (units - 1) if form in ("robust", "HC1") else 1.0
    if form == "HC1":
        factor *= (rows - 1) / (rows - parameters)
    inflation = _by_leverage(equations, design, form) if form in ("HC2", "HC3") else None
    return np.asarray(factor * design.variance(scores, inflation))


def _by_leverage(
    equations: Equations, design: SamplingDesign, form: str
) -> Callable[[Block], Array]:
    """Return each row's 1/(1 − h) for HC2, or its square for HC3 (MacKinnon and White 1985)."""
    if (leverages := equations.leverages()) is None:
        raise EconBinaryError(
            f"cov_type={form!r} needs leverages, which this model does not have. Use 'robust'."
        )
    weights, power = design.weights, 1 if form == "HC2" else 2

    def inflation(block: Block) -> Array:
        room = 1 - leverages(block) * weights.per_copy(block.row_weights)
        if (room < 1e-9).any():
            raise DataError(
                "HC2 and HC3 are undefined, because a row has leverage 1: it has a parameter "
                "to itself, such as a level that occurs once. Use cov_type='robust'."
            )
        return np.asarray(1 / room**power)

    return inflation


def _defects(equations: Equations, matrix: Array, ways: int) -> list[str]:
    """Name the variances that a sandwich gets negative, or zero."""
    jacobian = equations.parameter_map.jacobian(equations.point)
    labels = np.array(equations.parameter_map.labels)
    notes = []
    variances = variances_of(jacobian, matrix)
    ratio = variances / np.abs(variances_of(jacobian, equations.bread))
    values = equations.parameter_map.values(equations.point)
    for i, parameter in enumerate(equations.parameter_map.estimated):
        if parameter.scale == "size" and values[i] == 0:
            ratio[i] = 1  # on its boundary it has no error at all, and the summary says so
    if ways == 2:
        scale = np.sqrt(np.abs(equations.bread.diagonal()))
        eigenvalues = np.linalg.eigvalsh(matrix / scale / scale[:, None])
        if eigenvalues[0] < -1e-10 * eigenvalues[-1]:
            notes.append(
                "The two-way clustered covariance is not positive semi-definite, so some joint "
                "tests are refused."
            )
    if (ratio < -ZERO_VARIANCE).any():
        notes.append(
            f"The variance of {listing(labels[ratio < -ZERO_VARIANCE])} is negative, so its "
            "standard error is NaN."
        )
    if (np.abs(ratio) <= ZERO_VARIANCE).any():
        notes.append(
            f"The variance of {listing(labels[np.abs(ratio) <= ZERO_VARIANCE])} is zero by "
            "construction, and no measure of precision: it rests on a single cluster, or on rows "
            "that all have one outcome."
        )
    return notes
