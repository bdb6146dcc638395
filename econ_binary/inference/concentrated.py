"""Errors that take in absorbed effects, which were solved for but are not part of the point."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.estimation.equations import Equations
from econ_binary.inference.covariance import estimate_covariance
from econ_binary.inference.quantities import Quantities
from econ_binary.notes import NoteKind

EFFECTS_NEED_ROWS = NoteKind(
    "errors need the rows",
    "The errors are NaN: they must take in those of the absorbed effects, which needs the rows of "
    "the fit, and a loaded result holds none.",
    "Fit the model again for them.",
    "Standard errors are not reported, because they need the rows of the fit.",
    warns=True,
)
LEVEL_HIDDEN = NoteKind(
    "level hidden by clusters",
    "The errors are NaN: they depend on the level of the probabilities, and the fixed effects fit "
    "each cluster's mean exactly, so the clusters do not show its error.",
    "{remedy}",
    "Standard errors are not reported, because the fixed effects fit each cluster's mean.",
    warns=True,
)
FITTED_EXACTLY = NoteKind(
    "means fitted exactly",
    "The variance of {labels:names} is zero by construction: the absorbed effects fit each "
    "cluster's mean exactly.",
    "Use unconditional=True with clustered errors.",
    warns=True,
)
GIVEN_THE_GROUPS = NoteKind(
    "conditional on the groups",
    "These errors take the groups as given, with their estimated effects.",
    "For the population of groups use unconditional=True, on the fit's own rows.",
    "Standard errors are conditional on the sampled groups, and leave out the sampling error of "
    "their fixed effects.",
)
WITHIN_THE_GROUPS = NoteKind(
    "population within the groups",
    "These errors describe the population within the given groups of `{factor}`.",
    "If the groups are a sample too, use with_covariance(cluster={factor!r}).",
)


def with_concentrated(
    quantities: Quantities, equations: Equations | None
) -> tuple[Quantities, Equations | None]:
    """Finish quantities whose Jacobian has a column for each absorbed effect, after the point's.

    Return them with the equations of the point in which their Jacobian then is. A loaded result
    has no equations.
    """
    jacobian, covariance = quantities.jacobian, quantities.covariance
    size = len(covariance.matrix)
    if jacobian.shape[1] == size:
        return quantities, equations
    # A linear model's changes do not depend on the effects.
    involved = np.asarray(np.nan_to_num(jacobian[:, size:]).any(axis=1))
    if not involved.any():
        return replace(quantities, jacobian=jacobian[:, :size].copy()), equations
    if equations is None:
        unknown = np.where(involved[:, None], np.nan, jacobian[:, :size])
        return replace(quantities, jacobian=unknown).with_note(EFFECTS_NEED_ROWS()), None
    wider, jacobian = equations.including(jacobian, covariance.kind)
    values, centre = quantities.values, wider.point
    finished = replace(
        quantities,
        jacobian=jacobian,
        covariance=estimate_covariance(wider, covariance.options),
        recompute=lambda point: values + jacobian @ (point - centre),
    )
    return finished, wider


def _clusters_hold_groups(quantities: Quantities, equations: Equations) -> bool:
    sample = equations.sample
    ways = quantities.covariance.design_of(sample).clusters
    return sample.coder.finest_absorbed not in sample.fixed_effects.crossing(sample, ways)


def _rests_on_effects(equations: Equations) -> bool:
    return len(equations.point) > len(equations.parameter_map.estimated) and bool(
        equations.sample.spec.absorbed
    )


def hides_noise(quantities: Quantities, equations: Equations) -> bool:
    """Tell whether each effect's scores sum to zero within a cluster, which then shows none."""
    return _rests_on_effects(equations) and _clusters_hold_groups(quantities, equations)


def hides_levels(quantities: Quantities, equations: Equations) -> bool:
    """Tell whether the effects fit each cluster's mean, so that its scores say nothing of that."""
    if not _rests_on_effects(equations):
        return False
    sample = equations.sample
    ways = quantities.covariance.design_of(sample).clusters
    return len(sample.fixed_effects.crossing(sample, ways)) < len(sample.coder.absorbed)


def without_errors(quantities: Quantities, remedy: str) -> Quantities:
    """Withhold the errors of quantities that rest on a level which the clusters hide."""
    unknown = np.full(len(quantities.values), np.nan)
    withheld = replace(
        quantities, jacobian=quantities.jacobian * np.nan, recompute=lambda point: unknown
    )
    return withheld.with_note(LEVEL_HIDDEN(remedy=remedy))


def with_groups_fixed(quantities: Quantities, equations: Equations) -> Quantities:
    """Say what errors that are conditional and clustered leave out."""
    if not hides_noise(quantities, equations):
        return quantities
    moving = np.nan_to_num(quantities.jacobian).any(axis=1)
    if len(fixed := np.array(quantities.labels)[quantities.degenerate & moving]):
        return quantities.with_note(FITTED_EXACTLY(labels=fixed))
    return quantities.with_note(GIVEN_THE_GROUPS())


def with_rows_sampled_alone(quantities: Quantities, equations: Equations) -> Quantities:
    """Say so if unconditional errors count the sampling of rows, but not that of groups."""
    if not _rests_on_effects(equations) or _clusters_hold_groups(quantities, equations):
        return quantities
    levels = equations.sample.coder.absorbed[equations.sample.coder.finest_absorbed]
    return quantities.with_note(WITHIN_THE_GROUPS(factor=levels.name))
