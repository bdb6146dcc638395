"""The covariance of an estimate, from its estimating equations and the sampling design."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, listing
from econ_binary.estimation.equations import Equations
from econ_binary.formula.sample import Sample
from econ_binary.inference.bootstrap import draw_replicates, replicate_weights
from econ_binary.inference.choice import Choice, choose, near_separation
from econ_binary.inference.jackknife import jackknife
from econ_binary.inference.lost import Lost, flat_directions
from econ_binary.inference.options import CLASSICAL, REFITTING, CovarianceOptions
from econ_binary.inference.sandwich import (
    Totals,
    jackknifed_ways,
    not_below,
    one_step_jackknife,
    sandwich,
    sandwich_form,
)
from econ_binary.inference.uniform_cells import uniform_cells_variance
from econ_binary.numerics.linalg import block_diagonal, variances_of
from econ_binary.sampling.deletions import deletions_of
from econ_binary.sampling.design import SamplingDesign, SurveySizes
from econ_binary.sampling.precision import DesignPrecision, Precision, UnknownPrecision

ZERO_VARIANCE = 1e-12  # as a share of the bread's; what is left is rounding error
REPS = 1000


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
    lost: Lost | None = None  # what rests on one cluster
    is_default: bool = False  # the fit chose it, so it withholds whatever it cannot measure
    reason: str = ""  # of that choice: it completes "The standard errors are ..."
    by_trial: bool = False  # the unit is a trial, and not a row of counts
    floored: bool = False  # it was raised to a floor, and is no plain sandwich
    replicates: Array | None = None  # a bootstrap's points, or a jackknife's scaled changes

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
    def adjusts_joint_tests(self) -> bool:
        """Whether it rests on so few clusters that each further restriction costs one."""
        return self.survey is not None or self.kind == "CR3"

    @property
    def dependence(self) -> str | None:
        """What keeps the observations from being independent, as a message would say it."""
        if self.survey:
            return "the survey design"
        if self.clusters:
            return "clusters"
        overdispersed = self.floored and self.kind in ("HC1", "HC3")
        return "counts that vary more than independent trials would" if overdispersed else None

    def for_auxiliary(self, robust: bool = False) -> CovarianceOptions:
        """Return the like covariance for an auxiliary regression."""
        named = self.options.kind if self.options.kind in ("cluster", "CR3", "survey") else None
        if self.survey:
            return replace(self.options, kind=named, reps=None, seed=None)
        if self.clusters:
            return CovarianceOptions(named, cluster=list(self.clusters))
        if self.classical and not robust:
            return CovarianceOptions("nonrobust")
        return CovarianceOptions(None if self.by_trial or self.floored else "robust")

    def design_of(self, sample: Sample) -> SamplingDesign:
        """Return the design behind this covariance, for other scores on the same rows."""
        if self.survey:
            return self.options.design_of(sample)
        return SamplingDesign.of(sample, self.clusters)

    def precision(self, sample: Sample, own_rows: bool = True) -> Precision:
        """Return what sets the intervals of binned means, in the fit's rows or in others."""
        weights, units = sample.spec.weights, sample.spec.units
        dependence = self.dependence
        if dependence is None and units.independent != units.together:
            dependence = f"the groups of `{units.independent}`"
        if dependence is None:
            return Precision(weights)
        try:
            design = self.design_of(sample) if own_rows else self._clusters_of(sample)
            design.count_units(sample.nobs)  # reads the groups, which other rows may lack
        except DataError as error:
            return UnknownPrecision(weights, cause=str(error))
        return DesignPrecision(weights, design=design, dependence=dependence)

    def _clusters_of(self, sample: Sample) -> SamplingDesign:
        """Other rows may hold any part of a survey, so only its PSUs carry over to them."""
        if not self.survey:
            return self.design_of(sample)
        psus = self.options.clusters and [
            ":".join(filter(None, [self.options.strata, *self.options.clusters]))
        ]
        return SamplingDesign.of(sample, psus)


def estimate_covariance(
    equations: Equations, options: CovarianceOptions, design: SamplingDesign | None = None
) -> Covariance:
    """Return the covariance. Its ``notes`` are for the caller to pass on as warnings.

    ``design`` spares reading the clusters again, if the estimator kept the rows that it has.
    """
    if design is None or design.sample is not equations.sample:
        design = options.design_of(equations.sample)
    choice = choose(equations, design, options)
    kind, design = choice.kind, choice.design
    covariance = Covariance(
        kind,
        equations.bread,
        _description(equations, design, kind),
        _test_df(equations, choice),
        design.counts,
        notes=design.cautions,
        bread=equations.bread,
        options=options,
        survey=design.survey,
        is_default=options.kind is None,
        reason=choice.reason,
        by_trial=design.sample is not equations.sample,
    )
    if kind in CLASSICAL:
        matrix, description = equations.model_based(kind)
        return replace(covariance, matrix=(matrix + matrix.T) / 2, description=description)
    _require_spare_rows(equations, design)
    if kind == "bootstrap":
        covariance = _by_bootstrap(covariance, equations, design)
    elif kind == "jackknife":
        covariance = _by_jackknife(covariance, equations, design)
    else:
        covariance = _without_refits(covariance, equations, choice)
    covariance = replace(covariance, matrix=(covariance.matrix + covariance.matrix.T) / 2)
    return replace(covariance, notes=[*covariance.notes, *_defects(equations, covariance)])


def _description(equations: Equations, design: SamplingDesign, kind: str) -> str:
    if kind == "survey":
        return f"from the survey design, {design.description}"
    if kind in ("cluster", "CR3"):
        return f"clustered by {design.description}" + (", with CR3" if kind == "CR3" else "")
    if kind == "jackknife":
        return f"jackknife by {design.description}" if design.description else "jackknife"
    form = sandwich_form(equations, kind)
    return "robust" if form == "robust" else f"robust ({form})"


def _test_df(equations: Equations, choice: Choice) -> int | None:
    design = choice.design
    if choice.kind == "CR3":
        return design.degrees_of_freedom
    if choice.floor is not None:
        return equations.independent_rows - equations.parameter_count()
    df = design.test_df(equations.test_df(design))
    if df is not None and (choice.kind in CLASSICAL or design.sample is not equations.sample):
        return df + equations.nobs - equations.independent_rows  # each trial counts
    return df


def _require_spare_rows(equations: Equations, design: SamplingDesign) -> None:
    """A few rows of many trials can be fitted exactly, and then have no scores to vary."""
    rows = design.weights.independent(equations.sample.rows_used, equations.nobs)
    if rows < equations.nobs and rows <= (parameters := equations.parameter_count(design)):
        raise DataError(
            f"Robust errors and the bootstrap take a data row as the unit, and {rows:,} rows are "
            f"too few for {parameters:,} parameters. Use cov_type='nonrobust'."
        )


def _by_bootstrap(
    covariance: Covariance, equations: Equations, design: SamplingDesign
) -> Covariance:
    reps = covariance.options.reps or REPS
    points = draw_replicates(equations, design, reps, covariance.options.seed or 0)
    draws = points[~np.isnan(points[:, 0])]
    description, notes = f"bootstrap, {len(draws):,} replicates", covariance.notes
    if design.description:
        description += f", resampling {design.description}"
    if failed := reps - len(draws):
        notes = [
            *notes,
            f"{failed:,} of {reps:,} bootstrap replicates failed (separation, an empty level "
            "or no convergence) and are left out.",
        ]
    flats = []
    if design.clusters:  # a replicate either lacks such a cluster, or repeats its very rows
        by_cluster = sandwich(equations, design, "cluster")
        flats = flat_directions(equations, design.clusters, by_cluster, two_way=False)
    return replace(
        covariance,
        lost=Lost.of(equations, flats),
        matrix=np.atleast_2d(np.cov(draws.T)),
        description=description,
        draws=draws,
        failed=failed,
        notes=notes,
        replicates=points,
    )


def _by_jackknife(
    covariance: Covariance, equations: Equations, design: SamplingDesign
) -> Covariance:
    changes, flats = jackknife(equations, deletions_of(design))
    rows = equations.independent_rows
    return replace(
        covariance,
        matrix=changes.T @ changes,
        df=design.degrees_of_freedom or design.count_units(rows) - 1,
        lost=Lost.of(equations, flats),
        replicates=changes,
    )


def _without_refits(covariance: Covariance, equations: Equations, choice: Choice) -> Covariance:
    equations, design = _for_design(equations, choice.design), choice.design
    flats: list[Array] = []
    unexamined = design.clusters
    if choice.kind == "CR3":
        matrix, flats = one_step_jackknife(equations, design)
        unexamined = tuple(
            c for way, c in enumerate(unexamined) if way not in jackknifed_ways(design)
        )
    else:
        matrix = sandwich(equations, design, choice.kind)
    if covariance.is_default:
        choice = near_separation(equations, choice)
        by_row = not design.clusters and not design.weights.holds_trials and not covariance.by_trial
        if unexamined or by_row:
            flats += flat_directions(equations, unexamined, matrix, len(design.clusters) == 2)
    if choice.floor is not None:
        description = f"{covariance.description}, with a floor"
        covariance = replace(
            covariance, floored=True, reason=choice.reason, description=description
        )
        matrix = not_below(matrix, choice.floor)
    elif covariance.is_default and not (design.clusters and any(flat.size for flat in flats)):
        covariance, matrix = _with_uniform_cells(covariance, equations, matrix)
    return replace(covariance, matrix=matrix, lost=Lost.of(equations, flats))


def _with_uniform_cells(
    covariance: Covariance, equations: Equations, matrix: Array
) -> tuple[Covariance, Array]:
    if (hidden := uniform_cells_variance(equations)) is None:
        return covariance, matrix
    raised = "raised for a level whose rows all have one outcome"
    reason = f"{covariance.reason}, and {raised}" if covariance.reason else raised
    description = f"{covariance.description}, raised for a uniform level"
    covariance = replace(covariance, floored=True, reason=reason, description=description)
    return covariance, matrix + hidden


def _for_design(equations: Equations, design: SamplingDesign) -> Equations:
    """A bias correction leaves a small mean in each group's scores, which a cluster adds up."""
    groups = max(equations.sample.absorbed_levels, default=0)
    coarse = any(clusters.count < groups for clusters in design.clusters)
    return equations.centred() if coarse else equations


def with_totals(
    covariance: Covariance, equations: Equations, rows: Sample, count: int
) -> Covariance:
    """Return the covariance of the point and of ``count`` further totals, which are zero.

    The last design of ``rows`` holds their terms.
    """
    size, kind = len(equations.point), covariance.kind
    design, sampled = (
        covariance.design_of(sample.by_class() if covariance.by_trial else sample)
        for sample in (equations.sample, rows)
    )
    totals, draws = Totals(sampled, count), None
    if kind in REFITTING:
        assert covariance.replicates is not None
        both = np.hstack([covariance.replicates, _replicated(covariance, equations, sampled)])
        draws = both[~np.isnan(both[:, 0])] if kind == "bootstrap" else None
        matrix = both.T @ both if draws is None else np.cov(draws.T)
    elif kind == "CR3":
        matrix, _ = one_step_jackknife(_for_design(equations, design), design, totals)
    else:
        matrix = sandwich(_for_design(equations, design), design, kind, totals)
    if covariance.floored:
        matrix[:size, :size] = covariance.matrix
    return replace(
        covariance,
        matrix=(matrix + matrix.T) / 2,
        bread=block_diagonal([equations.bread, np.eye(count)]),
        draws=draws,
        lost=covariance.lost and covariance.lost.widened(count),
        replicates=None,
    )


def _replicated(covariance: Covariance, equations: Equations, design: SamplingDesign) -> Array:
    """Return the last design's totals in each replicate, in the form of `replicates`."""
    terms, options = design.sample.blocks.whole("Resampling").designs[-1].dense, covariance.options
    if covariance.kind == "jackknife":
        return np.array(
            [np.sqrt(d.scale) * d.weights @ terms[d.rows] for d in deletions_of(design)]
        )
    batches = replicate_weights(equations, design, options.reps or REPS, options.seed or 0)
    return np.vstack([weights @ terms for weights in batches])


def _defects(equations: Equations, covariance: Covariance) -> list[str]:
    """Name the estimates that rest on one cluster, and the variances that are negative or zero."""
    parameter_map, matrix = equations.parameter_map, covariance.matrix
    jacobian, labels = parameter_map.jacobian(equations.point), np.array(parameter_map.labels)
    ratio = variances_of(jacobian, matrix) / np.abs(variances_of(jacobian, equations.bread))
    values = parameter_map.values(equations.point)
    for i, parameter in enumerate(parameter_map.estimated):
        if parameter.scale == "size" and values[i] == 0:
            ratio[i] = 1  # on its boundary it has no error at all, and the summary says so
    notes = []
    if covariance.lost and (marks := covariance.lost.marks(jacobian)).any():
        ratio[marks] = 1
        unit = "cluster" if covariance.clusters else "row"
        notes.append(
            f"There is no standard error for {listing(labels[marks])}. It rests on a single "
            f"{unit}, so the spread between {unit}s cannot measure it."
        )
    if len(covariance.clusters) == 2:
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
