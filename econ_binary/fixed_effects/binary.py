"""A binary link with absorbed effects: its profile likelihood, its fit and its bias correction."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import (
    ConvergenceError,
    DataError,
    EconBinaryError,
    SeparationError,
    listing,
)
from econ_binary.estimation.equations import (
    REFIT_TOLERANCE,
    Contribution,
    Equations,
    Maximum,
    Regression,
    of_regression,
)
from econ_binary.estimation.maximising import OptimizerOptions, starting_point
from econ_binary.estimation.parameters import working_point
from econ_binary.estimation.problem import Problem
from econ_binary.estimation.separation import (
    DROPPED_FOR_SEPARATION,
    removal_advice,
    separation_error,
)
from econ_binary.fixed_effects.absorbed import (
    Absorbed,
    omissions,
    predictor_of,
    prune,
    slope_columns,
    slope_parameters,
    slope_rounding,
    with_intercept,
    without_perfectly_predicted,
)
from econ_binary.fixed_effects.maximising import (
    LEAST_WEIGHT,
    Panel,
    Separation,
    Solution,
    Step,
    Terms,
    analyse,
    fewest_variables,
    maximise_panel,
    newton_step,
    panel_newton,
)
from econ_binary.fixed_effects.prediction import AbsorbedPredictor, Refits, with_effects
from econ_binary.fixed_effects.projection import Projection, Structure, find_within
from econ_binary.notes import Note, NoteKind, noted
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import Evaluation, Objective, Scores
from econ_binary.numerics.linalg import invert_definite
from econ_binary.numerics.links import Link, scores_of_outcomes, shape_of
from econ_binary.numerics.matrix import Block, Dummies, Matrix
from econ_binary.numerics.optimize import TOLERANCE
from econ_binary.numerics.partitions import InMemory
from econ_binary.sample.sample import Dropped, Sample
from econ_binary.sampling.deletions import LeftOut
from econ_binary.sampling.short_groups import ROWS_PER_EFFECT, absorbed_groups

# --------------------------------------------------------------------------------------------------
# The analytical correction for incidental parameters, for one or two absorbed factors.
#
# It follows Fernández-Val (2009) and Fernández-Val and Weidner (2016). With the link F and its
# density f, let h = f / (F(1 − F)), w = hf and z = hf′. For each row let
#
#     v = ½ Σ_factors 1 / (the sum of w over the row's level),
#
# which is half the variance of its estimated effects. A level that another factor spans adds no
# parameter, and is left out of the sum. X̃ is X less its w-weighted projection on the dummies. The
# corrected slopes are b + (X̃′WX̃)⁻¹ Σ v z X̃.
#
# At the corrected slopes, the effects have the bias c = −(D′WD)⁻¹D′(vz). So the mean of a function
# g of the index has the bias mean(v g″ + (Dc) g′), which is what average effects subtract.


@dataclass(frozen=True)
class EffectBias:
    """Two numbers for each level. D times them gives a row's v and its Dc."""

    spread: Array
    shift: Array


def unshared_levels(dummies: Dummies) -> Array:
    """Mark the levels that have rows, and are not a union of levels of another factor.

    A household is the union of its members. Of two levels with the same rows, one is marked.
    """
    marked: Array = dummies.sums(None) > 0
    views, codes = dummies.split(marked), dummies.codes
    coarsest_first = np.argsort([of_factor.sum() for of_factor in views], kind="stable")
    for outer, inner in itertools.permutations(coarsest_first, 2):
        home = np.zeros(dummies.sizes[inner], dtype=codes[outer].dtype)
        home[codes[inner]] = codes[outer]
        inside = views[inner].copy()
        inside[codes[inner][home[codes[inner]] != codes[outer]]] = False
        crossed = np.zeros(dummies.sizes[outer], dtype=bool)
        crossed[codes[outer][~inside[codes[inner]]]] = True
        views[outer] &= crossed
    return marked


def _weights(
    panel: Panel, slopes: Array, effects: Array, copies: Array | float = 1.0
) -> tuple[Array, Array, Array]:
    """Return each row's w and vz, times its frequency, and each level's share of v."""
    link, index = panel.link, panel.index(slopes, effects)
    if_zero, if_one = scores_of_outcomes(link, index)
    # f/F + f/(1 − F) is h, and the link computes both terms exactly in the tails.
    h = if_one - if_zero
    if panel.weights is not None:
        h *= panel.weights
    w = np.maximum(h * link.pdf(index), LEAST_WEIGHT)
    totals = panel.dummies.sums(w)
    counted = unshared_levels(panel.dummies)
    spread = np.divide(0.5 * copies, totals, out=np.zeros(len(totals)), where=counted)
    return w, panel.dummies.times(spread) * h * link.pdf_slope(index), spread


def copies_of_levels(dummies: Dummies, times: Array) -> Array:
    """Return how many groups each level stands for, where each row is drawn so many ``times``.

    A group that is drawn twice is two short groups, and not one that is twice as long.
    """
    rows = np.maximum(dummies.sums(None), 1)
    means = dummies.sums(times) / rows
    whole = [
        np.allclose(factor_means[codes], times)
        for factor_means, codes in zip(dummies.split(means), dummies.codes, strict=True)
    ]
    return np.where(np.repeat(whole, dummies.sizes), means, 1.0)


def corrected_slopes(
    panel: Panel, structure: Structure, slopes: Array, effects: Array, copies: Array | float = 1.0
) -> Array:
    """``copies`` holds the number of like groups that each level stands for."""
    w, skew, _ = _weights(panel, slopes, effects, copies)
    # The correction has the form of a Newton step, with vz in place of the scores.
    return np.asarray(slopes + newton_step(panel, structure, Terms(0.0, skew, w), None).slopes)


def effect_bias(panel: Panel, structure: Structure, slopes: Array, effects: Array) -> EffectBias:
    w, skew, spread = _weights(panel, slopes, effects)
    projection = Projection(structure, panel.dummies.tables(w))
    return EffectBias(spread, -projection.solve(panel.dummies.sums(skew)))


# --------------------------------------------------------------------------------------------------
# A binary link with absorbed effects: its profile likelihood, and its estimating equations.


def panel_of(link: Link, block: Block) -> Panel:
    x = slope_columns(block)
    return Panel(link, x, block.y, block.absorbed, block.weights, block.offset)


@dataclass(frozen=True)
class RowScores:
    """Gives x̃ and the score in the index, for any of the sample's rows. It holds none."""

    link: Link
    basis: Basis  # of the slope columns
    fitted: Array  # Π in the basis
    slopes: Array
    effects: Array
    direction: Array | None  # as in Pruning: the rows that it moves were dropped
    shift: Array | None = None  # the scores are those at slopes + shift, to the first order

    def residualised(self, block: Block) -> Panel:
        panel = panel_of(self.link, block)
        x = self.basis.apply(Matrix.of(panel.x)).dense
        return replace(panel, x=panel.dummies.removed(x, self.fitted))

    def regression(self, block: Block) -> Regression:
        plain = panel_of(self.link, block)
        terms = plain.terms(self.basis.transform @ self.slopes, self.effects)
        x, score = self.residualised(block).x, terms.score
        if self.shift is not None:
            score -= terms.curvature * (x @ self.shift)
        if self.direction is not None:
            score[np.abs(plain.dummies.times(self.direction)) > 0.5] = 0
        return Regression(x, terms.curvature, score)

    def __call__(self, block: Block) -> list[tuple[Matrix, Array]]:
        x, _, score = self.regression(replace(block, weights=None))
        return [(Matrix.of(x), score)]


@dataclass(frozen=True)
class Profile(Objective):
    """The log-likelihood in the slopes, with the effects at their best for each value of them.

    Its gradient is X̃′s and its information X̃′WX̃, so tests that restrict the slopes, and profile
    intervals, are those of the model with dummies.
    """

    absorbed: Absorbed
    at: RowScores  # the fit
    expected: bool = False  # whether the information is Fisher's

    @property
    def metric(self) -> Array:
        return self.at.basis.gram

    @cached_property
    def panel(self) -> Panel:
        """The rows with X̃ in place of X. Their best effects hardly move with the slopes."""
        return self.at.residualised(self.absorbed.sample.blocks.whole("A likelihood"))

    @cached_property
    def effects(self) -> Array:
        """The fit's effects, beside X̃."""
        return np.asarray(self.at.effects + self.at.fitted @ self.at.slopes)

    def best_effects(self, point: Array) -> Solution:
        return self._effects_alone(self.panel.with_slopes_fixed(point), self.effects)

    def _effects_alone(self, rows: Panel, start: Array | None, tol: float = TOLERANCE) -> Solution:
        no_metric, no_slopes = np.zeros((0, 0)), np.zeros(0)
        return panel_newton(rows, self.absorbed.structure, no_metric, no_slopes, start, 200, tol)

    def value(self, point: Array) -> float:
        if point.any():
            best = self.best_effects(point)
        else:  # the model without slopes, for the pseudo R², needs no X̃
            block = self.absorbed.sample.blocks.whole("A likelihood")
            x = np.zeros((len(block), 0))
            rows = Panel(self.at.link, x, block.y, block.absorbed, block.weights, block.offset)
            best = self._effects_alone(rows, None, 1e-7)
        return -np.inf if best.failure else best.value

    def step(self, point: Array, effects: Array) -> Step:
        terms = self.panel.terms(point, effects, self.expected)
        return newton_step(self.panel, self.absorbed.structure, terms, None)

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        best = self.best_effects(point)
        if best.failure:
            return Evaluation(-np.inf, np.full(len(point), np.nan), None)
        step = self.step(point, best.effects)
        return Evaluation(best.value, step.gradient, step.information)

    def moved(self, point: Array) -> tuple[Profile, Evaluation]:
        """Return the profile likelihood at other slopes, and its terms there."""
        best = self.best_effects(point)
        if best.failure:
            raise ConvergenceError(f"The absorbed effects did not converge: {best.failure}.")
        step, fitted = self.step(point, best.effects), self.at.fitted
        at = replace(
            self.at,
            fitted=fitted + step.fitted,
            slopes=point,
            effects=best.effects - fitted @ point,
        )
        return replace(self, at=at), Evaluation(best.value, step.gradient, step.information)

    def scores(self, point: Array) -> Scores:
        return self.at if np.array_equal(point, self.at.slopes) else self.moved(point)[0].at

    def reweighted(self, weights: Array) -> Objective:
        raise EconBinaryError("Under other weights other groups drop out, so refit the model.")


@dataclass(frozen=True, kw_only=True)
class AbsorbedProblem(Problem):
    objective: Profile
    predictor: AbsorbedPredictor


def _refit(profile: Profile, corrected: bool, weights: Array) -> Array | None:
    """Fit the rows that have weight, less those that the effects then predict perfectly."""
    panel = replace(profile.panel, weights=weights).take(weights > 0)
    panel = panel.take(prune(panel.dummies, panel.y).kept)
    if not len(panel.y):
        return None
    structure, within = analyse(panel)
    basis = within.basis
    if basis.omitted:
        return None
    try:
        start = working_point(basis, profile.at.slopes), None
        solution = maximise_panel(panel, structure, within, start, tol=REFIT_TOLERANCE / 100)
        if solution.failure:
            return None
        slopes = basis.transform @ solution.slopes
        if not corrected:
            return np.asarray(slopes)
        original = profile.panel
        copies = copies_of_levels(
            original.dummies, weights if original.weights is None else weights / original.weights
        )
        return corrected_slopes(panel, structure, slopes, solution.effects, copies)
    except (Separation, ConvergenceError):
        return None


@dataclass(frozen=True, kw_only=True)
class AbsorbedMaximum(Maximum[AbsorbedProblem]):
    """ψ = x̃·s, where s is a row's score in its index, and the bread is (X̃′WX̃)⁻¹."""

    memory: Refits = field(default_factory=Refits)

    def refit(self, weights: Array) -> Array | None:
        return self.memory.recall(weights, partial(_refit, self.problem.objective, False))

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        return of_regression(self.sample, self.problem.objective.at.regression, left_out)

    def model_based(self, kind: str) -> tuple[Array, str]:
        if kind == "opg":
            raise EconBinaryError(
                "cov_type='opg' does not apply with absorbed effects: a group has too few scores "
                "to measure its own effect's precision. Use 'nonrobust', 'robust' or cluster=."
            )
        return super().model_based(kind)

    def including(self, jacobian: Array, kind: str) -> tuple[Equations, Array]:
        return _including(self, self.problem.objective, jacobian, kind)


@dataclass(frozen=True, kw_only=True)
class Corrected(Equations):
    """The bias-corrected slopes. The scores and the bread are the likelihood's, at those slopes."""

    likelihood: AbsorbedMaximum  # as if they were its maximum
    uncorrected: AbsorbedMaximum
    gradient: Array  # of the likelihood, at the corrected slopes
    memory: Refits = field(default_factory=Refits)

    def scores(self) -> Scores:
        return self.likelihood.scores()

    def refit(self, weights: Array) -> Array | None:
        profile = self.likelihood.problem.objective
        return self.memory.recall(weights, partial(_refit, profile, True))

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        return self.likelihood.contributions(left_out)

    @property
    def maximum(self) -> AbsorbedMaximum:
        return self.uncorrected

    @property
    def balanced(self) -> bool:
        return False

    def centred(self) -> Corrected:
        problem = self.likelihood.problem
        at = replace(problem.objective.at, shift=self.bread @ self.gradient)
        problem = replace(problem, objective=replace(problem.objective, at=at))
        return replace(self, likelihood=replace(self.likelihood, problem=problem))

    @property
    def classical(self) -> Array:
        return self.bread

    def model_based(self, kind: str) -> tuple[Array, str]:
        return self.likelihood.model_based(kind)

    def including(self, jacobian: Array, kind: str) -> tuple[Equations, Array]:
        return _including(self, self.likelihood.problem.objective, jacobian, kind)


def _including(
    equations: Equations, profile: Profile, jacobian: Array, kind: str
) -> tuple[Equations, Array]:
    at, absorbed = profile.at, profile.absorbed
    panel = panel_of(at.link, absorbed.sample.blocks.whole("Effects"))
    weights = panel.terms(at.basis.transform @ at.slopes, at.effects, kind == "expected").curvature
    projection, fitted = Projection(absorbed.structure, panel.dummies.tables(weights)), at.fitted
    if kind == "expected":
        fitted = fitted + projection.solve(panel.dummies.sums(profile.panel.x, weights))
    return with_effects(equations, jacobian, fitted, projection, 1.0)


# --------------------------------------------------------------------------------------------------
# Fit a binary link with absorbed effects, and say why where that cannot be done.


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
            names, narrowed = fewest_variables(panel, separation, variables, panel.x.std(axis=0))
        if not names:
            margins = np.abs(panel.dummies.times(narrowed.effects)[narrowed.rows])
            direction = narrowed.effects / margins.min()
            absorbed = without_perfectly_predicted(
                absorbed.sample.with_perfectly_predicted(), (*absorbed.directions, direction)
            )
            continue
        finding = _finding(absorbed, names, int(narrowed.rows.sum()))
        if on_separation == "raise" or narrowed.rows.all():
            raise _separation_error(finding, names, narrowed.rows)
        notes.append(noted(DROPPED_FOR_SEPARATION(finding=finding)))
        absorbed = without_perfectly_predicted(_without(absorbed.sample, narrowed.rows))
        options = replace(options, start=None)


def _without(sample: Sample, rows: Array) -> Sample:
    """Return the complete rows without those that are marked among the fitted ones."""
    return sample.without(lambda block: rows, Dropped.SEPARATED).with_perfectly_predicted()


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
    solution = maximise_panel(
        panel, structure, within, start, options.maxiter or 200, options.tol or TOLERANCE
    )
    at = RowScores(
        panel.link,
        within.basis,
        solution.fitted,
        solution.slopes,
        solution.effects,
        absorbed.direction,
    )
    problem = AbsorbedProblem(
        sample=sample,
        parameter_map=parameter_map,
        predictor=predictor_of(absorbed, Bernoulli(panel.link), within, solution.effects),
        nobs=sample.nobs,
        bases=(basis,),
        omissions=omissions(absorbed, basis),
        objective=Profile(absorbed, at),
        start=zeros,
        form=shape_of(panel.link),
        expected=Profile(absorbed, at, expected=True),
    )
    bread = None if solution.failure else invert_definite(solution.information)
    if bread is None:
        remedy = "Raise maxiter=, or leave it out."
        if not options.maxiter:
            remedy = "Look at error.history for a coefficient that drifts, or use the LPM."
        raise ConvergenceError(
            "The fit with absorbed effects did not converge: "
            f"{solution.failure or 'the likelihood is flat in some direction'}. {remedy}",
            problem.history(solution.path),
        )
    return AbsorbedMaximum(
        problem=problem,
        point=solution.slopes,
        bread=bread,
        method="newton",
        value=solution.value,
        path=solution.path,
    )


def corrected(maximum: Equations) -> Corrected:
    """Return the bias-corrected fit.

    The slopes are corrected, and the effects are fitted again at those slopes. Average effects get
    their own correction.
    """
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
