"""Fit a binary link with absorbed effects, and say why where that cannot be done."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import (
    ConvergenceError,
    DataError,
    EconBinaryError,
    SeparationError,
    listing,
)
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.maximising import OptimizerOptions, starting_point
from econ_binary.estimation.separation import (
    DROPPED_FOR_SEPARATION,
    removal_advice,
    separation_error,
)
from econ_binary.formula.sample import Dropped, Sample
from econ_binary.models.panel.absorbed import (
    Absorbed,
    omissions,
    predictor_of,
    slope_parameters,
    slope_rounding,
    with_intercept,
    without_settled,
)
from econ_binary.models.panel.absorbed_likelihood import (
    AbsorbedMaximum,
    AbsorbedProblem,
    Corrected,
    Profile,
    RowScores,
    panel_of,
)
from econ_binary.models.panel.bias import corrected_slopes, effect_bias
from econ_binary.models.panel.newton import Panel
from econ_binary.models.panel.separation import Separation, fewest_variables, maximise_panel
from econ_binary.notes import Note, NoteKind, noted
from econ_binary.numerics.absorption import Projection
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.linalg import invert_definite
from econ_binary.numerics.links import Link, shape_of
from econ_binary.numerics.optimize import TOLERANCE
from econ_binary.numerics.partitions import InMemory
from econ_binary.numerics.within import find_within
from econ_binary.sampling.short_groups import ROWS_PER_EFFECT, absorbed_groups

LOOSEST_TOLERANCE = 1e-5  # a looser one could stop before separation shows

CORRECTED = NoteKind(
    "corrected",
    "The slopes and the average effects are corrected for incidental parameters (Fernández-Val "
    f"and Weidner): {ROWS_PER_EFFECT}. The statistics of fit are those of the maximum.",
    in_table="The estimates are corrected for incidental parameters.",
)


def absorbed_maximum(
    absorbed: Absorbed, link: Link, options: OptimizerOptions, on_separation: str
) -> AbsorbedMaximum:
    if options.method != "newton":
        raise EconBinaryError(
            f"method={options.method!r} does not apply with absorbed effects, which only Newton's "
            "method can eliminate. Leave method= out, or write the factor as C(name)."
        )
    if (options.tol or 0) > LOOSEST_TOLERANCE:
        raise EconBinaryError(
            f"With absorbed effects tol can be at most {LOOSEST_TOLERANCE:g}: a looser one could "
            "stop before separation shows."
        )
    notes: list[Note] = []
    while True:
        panel = panel_of(link, absorbed.sample.blocks.whole("Absorbed effects"))
        try:
            return replace(_maximum(absorbed, panel, options), notes=notes)
        except Separation as separation:
            variables = absorbed.sample.designs[0].variables[1:]
            names, found = fewest_variables(panel, separation, variables, panel.x.std(axis=0))
        if not names:
            margins = np.abs(panel.dummies.times(found.effects)[found.rows])
            direction = found.effects / margins.min()
            absorbed = without_settled(absorbed.sample.with_settled(), (*absorbed.found, direction))
            continue
        finding = _finding(absorbed, names, int(found.rows.sum()))
        if on_separation == "raise" or found.rows.all():
            raise _separation_error(finding, names, found.rows)
        notes.append(noted(DROPPED_FOR_SEPARATION(finding=finding)))
        absorbed = without_settled(_without(absorbed.sample, found.rows))
        options = replace(options, start=None)


def _without(sample: Sample, rows: Array) -> Sample:
    """Return all the complete rows, but for the marked ones of those that were fitted."""
    return sample.without(lambda block: rows, Dropped.SEPARATED).with_settled()


def _finding(absorbed: Absorbed, names: list[str], rows: int) -> str:
    sample = absorbed.sample
    share = f"all {rows:,}" if rows == sample.rows_used else f"{rows:,} of {sample.rows_used:,}"
    return (
        f"{listing(names)} {'predicts' if len(names) == 1 else 'together predict'} "
        f"`{sample.outcome.name}` perfectly in {share} rows, given the effects of {absorbed.names}"
    )


def _separation_error(finding: str, names: list[str], rows: Array) -> SeparationError:
    remedy = 'Leave it out, or use fit(on_separation="drop") to leave out those rows too.'
    if rows.all():
        remedy = removal_advice(names, "use the LPM, which has an estimate")
    return separation_error(finding, names, int(rows.sum()), remedy)


def _maximum(absorbed: Absorbed, panel: Panel, options: OptimizerOptions) -> AbsorbedMaximum:
    structure, sample = absorbed.structure, absorbed.sample
    within = find_within(
        InMemory((panel.x, panel.dummies, panel.weights)),
        Projection(structure, panel.dummies.tables(panel.weights)),
        rounding=slope_rounding(sample),
    )
    basis = with_intercept(within.basis)
    parameter_map, zeros = slope_parameters(absorbed, basis), np.zeros(basis.rank)
    start = starting_point(parameter_map, zeros, options.start), None
    found = maximise_panel(
        panel, structure, within, start, options.maxiter or 200, options.tol or TOLERANCE
    )
    at = RowScores(
        panel.link, within.basis, found.fitted, found.slopes, found.effects, absorbed.direction
    )
    problem = AbsorbedProblem(
        sample=sample,
        parameter_map=parameter_map,
        predictor=predictor_of(absorbed, Bernoulli(panel.link), within, found.effects),
        nobs=sample.nobs,
        bases=(basis,),
        omissions=omissions(absorbed, basis),
        objective=Profile(absorbed, at),
        start=zeros,
        form=shape_of(panel.link),
        expected=Profile(absorbed, at, expected=True),
    )
    bread = None if found.failure else invert_definite(found.information)
    if bread is None:
        remedy = "Raise maxiter=, or leave it out."
        if not options.maxiter:
            remedy = "Look at error.history for a coefficient that drifts, or use the LPM."
        raise ConvergenceError(
            "The fit with absorbed effects did not converge: "
            f"{found.failure or 'the likelihood is flat in some direction'}. {remedy}",
            problem.history(found.path),
        )
    return AbsorbedMaximum(
        problem=problem,
        point=found.slopes,
        bread=bread,
        method="newton",
        value=found.value,
        path=found.path,
    )


def corrected(maximum: Equations) -> Corrected:
    """Correct the slopes, fit the effects again beside them, and let averages correct too."""
    assert isinstance(maximum, AbsorbedMaximum)
    problem, plain = maximum.problem, maximum.problem.objective
    absorbed = plain.absorbed
    point = corrected_slopes(plain.panel, absorbed.structure, maximum.point, plain.effects)
    profile, (value, gradient, information) = plain.moved(point)
    bread = None if information is None else invert_definite(information)
    if bread is None:
        raise DataError("The likelihood is flat at the corrected slopes. Use the LPM.")
    effects = profile.at.effects + plain.at.fitted @ point
    bias = effect_bias(plain.panel, absorbed.structure, point, effects)
    predictor = replace(
        problem.predictor,
        effects=np.where(absorbed.present, profile.at.effects, np.nan),
        spread=bias.spread,
        shift=bias.shift,
    )
    problem = replace(
        problem, predictor=predictor, objective=profile, expected=replace(profile, expected=True)
    )
    groups = absorbed_groups(absorbed.sample)
    note = CORRECTED(groups=groups.name, rows=groups.rows)
    return Corrected(
        problem=problem,
        point=point,
        bread=bread,
        method="corrected",
        notes=[*maximum.notes, note],
        likelihood=replace(maximum, problem=problem, point=point, bread=bread, value=value),
        uncorrected=maximum,
        gradient=gradient,
    )
