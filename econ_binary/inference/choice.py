"""Choose the covariance from what the fit can see. A kind that the user names is taken as it is."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError
from econ_binary.estimation.contributions import FLAT
from econ_binary.estimation.equations import Equations
from econ_binary.inference.dispersion import Pearson
from econ_binary.inference.options import CLASSICAL, REFITTING, CovarianceOptions
from econ_binary.inference.sandwich import FEW_CLUSTERS, sandwich
from econ_binary.notes import Note, NoteKind
from econ_binary.numerics.linalg import variances_of
from econ_binary.sampling.design import SamplingDesign
from econ_binary.sampling.short_groups import short_groups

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
    if design.weights.holds_trials and equations.independent_rows < equations.nobs:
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
    """Take the trials as independent, unless the counts vary more than such trials would."""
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
    """Give a floor to a sandwich that collapses, as Firth's does where residuals vanish."""
    maximum = equations.maximum
    if choice.floor is not None or not maximum or not maximum.problem.objective.survives_separation:
        return choice
    jacobian = equations.parameter_map.jacobian(equations.point)
    by_row = sandwich(equations, SamplingDesign(equations.sample), "HC0")
    robust, classical = (variances_of(jacobian, v) for v in (by_row, equations.bread))
    if (robust >= COLLAPSED**2 * classical).all():
        return choice
    return choice._replace(reasons=(NEAR_SEPARATION(),), floor=equations.bread)
