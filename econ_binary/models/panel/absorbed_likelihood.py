"""A binary link with absorbed effects: its profile likelihood, and its estimating equations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError, EconBinaryError
from econ_binary.estimation.contributions import Contribution, Regression, of_regression
from econ_binary.estimation.equations import REFIT_TOLERANCE, Equations, Maximum
from econ_binary.estimation.parameters import working_point
from econ_binary.estimation.problem import Problem
from econ_binary.models.panel.absorbed import Absorbed, slope_columns
from econ_binary.models.panel.bias import copies_of_levels, corrected_slopes
from econ_binary.models.panel.newton import Panel, Solution, Step, newton_step, panel_newton
from econ_binary.models.panel.separation import Separation, analyse, maximise_panel
from econ_binary.models.panel.stacked import Refits, with_effects
from econ_binary.numerics.absorbed_prediction import AbsorbedPredictor
from econ_binary.numerics.absorption import Projection
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.kernel import Evaluation, Objective, Scores
from econ_binary.numerics.links import Link
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.pruning import prune
from econ_binary.sampling.deletions import LeftOut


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
        fixed, none = self.panel.with_slopes_fixed(point), np.zeros(0)
        return panel_newton(
            fixed, self.absorbed.structure, np.zeros((0, 0)), none, self.effects, 200
        )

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
        """Return the profile with its fit at other slopes, and what it comes to there."""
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
        found = maximise_panel(panel, structure, within, start, tol=REFIT_TOLERANCE / 100)
        if found.failure:
            return None
        slopes = basis.transform @ found.slopes
        if not corrected:
            return np.asarray(slopes)
        own = profile.panel
        copies = copies_of_levels(
            own.dummies, weights if own.weights is None else weights / own.weights
        )
        return corrected_slopes(panel, structure, slopes, found.effects, copies)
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
