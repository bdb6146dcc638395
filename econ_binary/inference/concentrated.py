"""Errors that take in absorbed effects, which were solved for but are not part of the point."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.errors import listing, warn
from econ_binary.estimation.equations import Equations
from econ_binary.inference.covariance import estimate_covariance
from econ_binary.inference.quantities import Quantities
from econ_binary.sampling.nesting import crossing_factors, finest_factor, is_nested


def with_concentrated(quantities: Quantities, equations: Equations) -> tuple[Quantities, Equations]:
    """Finish quantities whose Jacobian has a column for each absorbed effect, after the point's.

    Return them with the equations of the point in which their Jacobian then is.
    """
    jacobian, covariance = quantities.jacobian, quantities.covariance
    size = len(equations.point)
    if jacobian.shape[1] == size:
        return quantities, equations
    # A linear model's changes do not depend on the effects.
    involved = np.asarray(np.nan_to_num(jacobian[:, size:]).any(axis=1))
    if not involved.any():
        return replace(quantities, jacobian=jacobian[:, :size].copy()), equations
    if (stacked := equations.including(jacobian, covariance.kind)) is None:
        unknown = np.where(involved[:, None], np.nan, jacobian[:, :size])
        note = (
            "The errors are NaN: they must take in those of the absorbed effects, which needs the "
            "rows of the fit, and a loaded result holds none. Fit the model again for them."
        )
        return _warned(replace(quantities, jacobian=unknown), note), equations
    wider, jacobian = stacked
    values, centre = quantities.values, wider.point
    finished = replace(
        quantities,
        jacobian=jacobian,
        covariance=estimate_covariance(wider, covariance.options),
        recompute=lambda point: values + jacobian @ (point - centre),
    )
    return finished, wider


def _warned(quantities: Quantities, note: str) -> Quantities:
    warn(note)
    return replace(quantities, notes=[*quantities.notes, note])


def _clusters_hold_groups(quantities: Quantities, equations: Equations) -> bool:
    sample = equations.sample
    ways = quantities.covariance.design_of(sample).clusters
    return any(is_nested(sample, finest_factor(sample), way) for way in ways)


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
    return len(crossing_factors(sample, ways)) < len(sample.coder.absorbed)


def without_errors(quantities: Quantities, remedy: str) -> Quantities:
    """Withhold the errors of quantities that rest on a level which the clusters hide."""
    unknown = np.full(len(quantities.values), np.nan)
    withheld = replace(
        quantities, jacobian=quantities.jacobian * np.nan, recompute=lambda point: unknown
    )
    return _warned(
        withheld,
        "The errors are NaN: they depend on the level of the prediction, and the fixed effects "
        f"fit each cluster's mean exactly, so the clusters do not show its error. {remedy}",
    )


def with_groups_fixed(quantities: Quantities, equations: Equations) -> Quantities:
    """Say what errors that are conditional and clustered leave out."""
    if not hides_noise(quantities, equations):
        return quantities
    moving = np.nan_to_num(quantities.jacobian).any(axis=1)
    if len(fixed := np.array(quantities.labels)[quantities.degenerate & moving]):
        return _warned(
            quantities,
            f"The variance of {listing(fixed)} is zero by construction: the absorbed effects fit "
            "each cluster's mean exactly. Use unconditional=True with clustered errors.",
        )
    return given_the_groups(quantities)


def given_the_groups(quantities: Quantities) -> Quantities:
    note = (
        "These errors take the groups as given, with their estimated effects. For the population "
        "of groups use unconditional=True, on the fit's own rows."
    )
    return replace(quantities, notes=[*quantities.notes, note])


def with_rows_sampled_alone(quantities: Quantities, equations: Equations) -> Quantities:
    """Say so if unconditional errors count the sampling of rows, but not that of groups."""
    if not _rests_on_effects(equations) or _clusters_hold_groups(quantities, equations):
        return quantities
    levels = equations.sample.coder.absorbed[finest_factor(equations.sample)]
    note = (
        f"These errors describe the population within the given groups of `{levels.name}`. If the "
        f"groups are a sample too, use with_covariance(cluster={levels.name!r})."
    )
    return replace(quantities, notes=[*quantities.notes, note])
