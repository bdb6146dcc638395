"""Maximise a binary likelihood with absorbed effects, or find the separation that prevents it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError
from econ_binary.fixed_effects.projection import (
    Projection,
    Structure,
    Within,
    cross_products,
    find_structure,
    find_within,
)
from econ_binary.numerics import threads
from econ_binary.numerics.families import Bernoulli, Mixture
from econ_binary.numerics.kernel import Curvatures
from econ_binary.numerics.linalg import solve_definite
from econ_binary.numerics.links import Link, rough_quantile, scores_of_outcomes
from econ_binary.numerics.matrix import RUN_ROWS, Dummies
from econ_binary.numerics.optimize import TOLERANCE, Iteration, Stalled, climb
from econ_binary.numerics.partitions import InMemory, spans

# --------------------------------------------------------------------------------------------------
# Maximise a binary likelihood in the slopes b and the absorbed effects a, by Newton's method.
#
# The index is Xb + Da + offset. Let s be the rows' scores and W minus their second derivatives.
# With Π = (D′WD)⁻¹D′WX and X̃ = X − DΠ, a step moves the slopes by δ = (X̃′WX̃)⁻¹X̃′s, and the
# effects by (D′WD)⁻¹D′s − Πδ. So no matrix has both a row and a column for each level.


LEAST_WEIGHT = 1e-150  # far in a tail a row's weight underflows, and its level would have none
LONGEST_MOVE = 3.0  # of a level's own effect in one step, on the scale of the index


@dataclass(frozen=True)
class Panel:
    """The rows of a binary model with absorbed effects. ``x`` is n × k, with no constant."""

    link: Link
    x: Array
    y: Array
    dummies: Dummies
    weights: Array | None = None
    offset: Array | None = None

    def _derivatives(self, rows: slice, index: Array) -> tuple[float, list[Array], Curvatures]:
        """Return the rows' weighted log-likelihood, and each one's unweighted derivatives."""
        binary, y = Bernoulli(self.link), self.y[rows]
        shares = y.dtype.kind == "f"  # classes are coded as integers
        if not shares and self.weights is None and (totals := binary.totals(y, [index], True)):
            return totals
        values, scores, bends = (Mixture(binary) if shares else binary).derivatives(
            y, [index], True
        )
        total = values.sum() if self.weights is None else values @ self.weights[rows]
        return float(total), scores, bends

    def take(self, rows: Array) -> Panel:
        return Panel(
            self.link,
            self.x.T.compress(rows, axis=1).T,
            self.y[rows],
            self.dummies.take(rows),
            None if self.weights is None else self.weights[rows],
            None if self.offset is None else self.offset[rows],
        )

    def index(self, slopes: Array, effects: Array, offset: bool = True) -> Array:
        index = self.dummies.times(effects)
        if slopes.any():
            index += self.x @ slopes
        if offset and self.offset is not None:
            index += self.offset
        return index

    def with_slopes_fixed(self, slopes: Array) -> Panel:
        offset = self.x @ slopes + (0 if self.offset is None else self.offset)
        return replace(self, x=self.x[:, :0], offset=offset)

    def terms(self, slopes: Array, effects: Array, expected: bool = False) -> Terms:
        score, curvature = np.empty(len(self.y)), np.empty(len(self.y))

        def fill(rows: slice) -> float:
            index = self.dummies.take(rows).times(effects) + self.x[rows] @ slopes
            if self.offset is not None:
                index += self.offset[rows]
            value, (score[rows],), bends = self._derivatives(rows, index)
            bend = bends[0, 0]
            if expected:
                bend = expected_weights(self.link, index)
            curvature[rows] = np.where(np.abs(bend) < LEAST_WEIGHT, LEAST_WEIGHT, bend)
            if self.weights is not None:
                score[rows] *= self.weights[rows]
                curvature[rows] *= self.weights[rows]
            return value

        with np.errstate(all="ignore"):
            value = threads.total(fill, spans(len(self.y), RUN_ROWS))
        return Terms(value, score, curvature)


def expected_weights(link: Link, index: Array) -> Array:
    """Return f² / (F(1 − F)), as the product of two scores that are exact in the tails."""
    if_zero, if_one = scores_of_outcomes(link, index)
    return np.asarray(-if_zero * if_one)


class Terms(NamedTuple):
    """The log-likelihood, and each row's weighted score and curvature in the index."""

    value: float
    score: Array
    curvature: Array


class Step(NamedTuple):
    slopes: Array
    effects: Array
    gain: float  # twice the rise in the log-likelihood that the step promises
    gradient: Array  # X̃′s
    information: Array  # X̃′WX̃
    fitted: Array  # Π
    hard: bool  # as in Projection


PanelMonitor = Callable[[int, Array, Array, Step], None]


@dataclass(frozen=True)
class Solution:
    """Where the climb stopped. ``failure`` says why, if that is not the maximum."""

    slopes: Array
    effects: Array
    value: float
    information: Array
    fitted: Array
    path: list[Iteration]
    failure: str | None = None


def newton_step(panel: Panel, structure: Structure, terms: Terms, last: Step | None) -> Step:
    """Raise ConvergenceError where the log-likelihood is not concave."""
    x, dummies = panel.x, panel.dummies
    projection = Projection(structure, dummies.tables(terms.curvature), bool(last and last.hard))
    sums, scores = dummies.sums(x, terms.curvature), dummies.sums(terms.score)
    fitted = projection.solve(sums, last.fitted if last else None)
    information = cross_products(x, terms.curvature) - sums.T @ fitted
    information = (information + information.T) / 2
    del sums
    gradient = terms.score @ x - scores @ fitted
    slopes = solve_definite(information, gradient)
    if slopes is None:
        raise ConvergenceError("The log-likelihood is not concave in the slopes.")
    effects = projection.solve(scores)
    gain = float(scores @ effects + gradient @ slopes)
    # A level that sits in the wrong tail has almost no curvature, and would leap far too far.
    first_step = scores[projection.first] * projection.inverse[projection.first]
    effects[projection.first] -= first_step - np.clip(first_step, -LONGEST_MOVE, LONGEST_MOVE)
    effects -= fitted @ slopes
    return Step(slopes, effects, gain, gradient, information, fitted, projection.hard)


def starting_effects(panel: Panel, structure: Structure, slopes: Array) -> Array:
    """Give each level of the largest factor about the probability that its own rows show."""
    dummies = panel.dummies.only([structure.largest])
    weights, rows = dummies.sums(None, panel.weights), dummies.sums(None)
    weights[rows == 0] = 1
    share = (rows * dummies.sums(panel.y, panel.weights) / weights + 0.1) / (rows + 0.2)
    quantiles = rough_quantile(panel.link, share)
    effects = np.zeros(sum(panel.dummies.sizes))
    if panel.offset is not None or slopes.any():
        quantiles -= dummies.sums(panel.index(slopes, effects), panel.weights) / weights
    panel.dummies.split(effects)[structure.largest][:] = np.where(rows > 0, quantiles, 0)
    return effects


class _PanelClimber:
    """Steps in the slopes and the effects together. The arguments are those of `panel_newton`."""

    def __init__(
        self,
        panel: Panel,
        structure: Structure,
        metric: Array,
        start: tuple[Array, Array],
        tol: float,
        watch: PanelMonitor | None,
    ) -> None:
        self.panel, self.structure, self.metric, self.tol, self.watch = (
            panel,
            structure,
            metric,
            tol,
            watch,
        )
        self.slopes, self.effects = start
        self.terms = panel.terms(*start)
        self.value, self.length = self.terms.value, math.nan
        self.path: list[Iteration] = []
        self.step: Step | None = None

    def propose(self, iteration: int) -> float | None:
        panel, tol, concave = self.panel, self.tol, True
        try:
            step = newton_step(panel, self.structure, self.terms, self.step)
        except ConvergenceError:
            if self.terms.curvature.min() > 0:
                raise Stalled("it reached a place where the likelihood is flat") from None
            concave, expected = False, panel.terms(self.slopes, self.effects, expected=True)
            step = newton_step(panel, self.structure, expected, self.step)
        self.step = step
        self.path.append(Iteration(self.value, step.gradient, self.length, self.slopes))
        size = math.sqrt(abs(step.slopes @ self.metric @ step.slopes))
        weight = len(panel.y) if panel.weights is None else panel.weights.sum()
        # With a nearly flat likelihood, rounding error keeps the step above any tolerance.
        if step.gain < tol**2 * weight and (size < 10 * tol or (size < 1e-5 and iteration > 20)):
            if not concave:
                raise Stalled("it stopped at a saddle point, as this link allows in short groups")
            self.slopes, self.effects = self._moved(1.0)
            self.path[-1] = self.path[-1]._replace(point=self.slopes)  # too small a step to count
            return None
        if self.watch:
            self.watch(iteration, self.slopes, self.effects, step)
        return 1.0

    def _moved(self, length: float) -> tuple[Array, Array]:
        assert self.step is not None
        return self.slopes + length * self.step.slopes, self.effects + length * self.step.effects

    def try_step(self, length: float) -> float:
        del self.terms  # two sets at once would raise the peak of memory
        self.terms = self.panel.terms(*self._moved(length))
        return self.terms.value

    def accept(self, length: float) -> None:
        self.slopes, self.effects = self._moved(length)
        self.value, self.length = self.terms.value, length


def panel_newton(
    panel: Panel,
    structure: Structure,
    metric: Array,
    slopes: Array,
    guess: Array | None = None,
    maxiter: int = 100,
    tol: float = TOLERANCE,
    watch: PanelMonitor | None = None,
) -> Solution:
    """Climb until a step would move the index by less than ``tol``, as a root mean square.

    ``metric`` holds the mean cross products of the residualised columns.
    ``watch(iteration, slopes, effects, step)`` may raise to end a hopeless climb.
    """
    start = slopes, starting_effects(panel, structure, slopes) if guess is None else guess
    top = _PanelClimber(panel, structure, metric, start, tol, watch)
    if (failure := climb(top, maxiter)) or top.step is None:
        return Solution(
            top.slopes, top.effects, top.value, metric, np.zeros((0, 0)), top.path, failure
        )
    return Solution(
        top.slopes, top.effects, top.value, top.step.information, top.step.fitted, top.path
    )


# --------------------------------------------------------------------------------------------------
# Find separation beside absorbed effects, and the columns that cause it.
#
# Under separation Newton's step settles on a direction that moves some rows towards their outcomes
# and leaves the others still. A far outlier looks the same for a while. So the step is believed
# only if the still rows, alone, fail to determine as many coefficients as all the rows do.


FIRST_LOOK = 8  # most fits have converged by this iteration
MOST_AGAINST = 1e-7  # how far a row may move against its outcome, as a share of the longest move


class Separation(Exception):
    """The likelihood rises for ever along these slopes and effects, which predict ``rows``."""

    def __init__(self, slopes: Array, effects: Array, rows: Array) -> None:
        self.slopes = slopes
        self.effects = effects
        self.rows = rows


def analyse(panel: Panel) -> tuple[Structure, Within]:
    """Find which effects and which slopes the rows determine."""
    tables = panel.dummies.tables(panel.weights)
    structure = find_structure(tables, lambda: panel.dummies.counts(panel.weights))
    columns = InMemory((panel.x, panel.dummies, panel.weights))
    return structure, find_within(columns, Projection(structure, tables))


def maximise_panel(
    panel: Panel,
    structure: Structure,
    within: Within,
    start: tuple[Array, Array | None] | None = None,
    maxiter: int = 100,
    tol: float = TOLERANCE,
) -> Solution:
    """Maximise the likelihood, or raise ``Separation``.

    The slopes, in ``start`` and in the answer, are in the basis. The effects and Π belong with
    the panel's own columns times the basis's transform.
    """
    basis = within.basis
    slopes, effects = start or (np.zeros(basis.rank), None)
    if basis.identity:
        working, shift = panel, None
    else:
        working = replace(panel, x=within.working(panel.x, panel.dummies))
        shift = within.fitted @ basis.transform
        effects = None if effects is None else effects + shift @ slopes
    rank = structure.rank + basis.rank
    del within

    def kept_columns() -> Panel:
        return replace(panel, x=panel.x[:, basis.kept])

    def watch(iteration: int, slopes: Array, effects: Array, step: Step) -> None:
        if iteration < FIRST_LOOK:
            return
        for along, moves in ((slopes, effects), (step.slopes, step.effects)):
            moves = moves.copy()
            rows = _predicted_rows(working, structure.largest, along, moves)
            if rows is not None and (rows.all() or _rank(kept_columns().take(~rows)) < rank):
                moves = moves if shift is None else moves - shift @ along
                raise Separation(basis.transform @ along, moves, rows)

    solution = panel_newton(working, structure, basis.gram, slopes, effects, maxiter, tol, watch)
    if shift is None or solution.failure:
        return solution
    return replace(
        solution, effects=solution.effects - shift @ solution.slopes, fitted=solution.fitted + shift
    )


def _rank(panel: Panel) -> int:
    structure, within = analyse(panel)
    return structure.rank + within.basis.rank


def _predicted_rows(panel: Panel, largest: int, slopes: Array, effects: Array) -> Array | None:
    """Mark the rows that a direction moves towards their outcomes, if it moves none away.

    The largest factor's ``effects`` are chosen anew, in place: midway between a level's lowest
    event and its highest non-event. Newton's step neglects levels that are already far out.
    """
    moves, event, other = panel.index(slopes, effects, offset=False), panel.y > 0, panel.y < 1
    codes, size = panel.dummies.codes[largest], panel.dummies.sizes[largest]
    lowest, highest = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(lowest, codes[event], moves[event])
    np.maximum.at(highest, codes[other], moves[other])
    absent = np.isinf(lowest) | np.isinf(highest)
    lowest[absent] = highest[absent] = 0
    middle = (lowest + highest) / 2
    panel.dummies.split(effects)[largest][:] -= middle
    moves -= middle[codes]
    moves[~event] *= -1
    moves[event & other] = -np.abs(moves[event & other])  # a share holds its index from both sides
    against, longest = max(-moves.min(), 0), moves.max()
    if not against < MOST_AGAINST * longest:
        return None
    return np.asarray(moves > max(100 * against, 1e-9 * longest))


def separation_by(panel: Panel, columns: Array) -> Separation | None:
    """Return the separation that the marked columns cause, with the effects, if they cause any."""
    reduced = replace(panel, x=panel.x[:, columns], offset=None)
    try:
        maximise_panel(reduced, *analyse(reduced))
    except Separation as separated:
        return separated
    return None


def fewest_variables(
    panel: Panel, separation: Separation, variables: list[tuple[str, ...]], lengths: Array
) -> tuple[list[str], Separation]:
    """Return a minimal set of data columns that separates: none, if the effects alone do.

    ``variables`` names the data columns behind each column of X, and ``lengths`` gives its size.
    """
    shares: dict[str, float] = {}
    for names, share in zip(variables, np.abs(separation.slopes) * lengths, strict=True):
        for name in names:
            shares[name] = max(shares.get(name, 0.0), share)
    needed = sorted(shares, key=lambda name: -shares[name])

    def attempt(names: list[str]) -> Separation | None:
        return separation_by(
            panel, np.array([set(reads) <= set(names) for reads in variables], bool)
        )

    # Pruning has dealt with what one or two factors predict.
    if len(panel.dummies.codes) > 2 and (alone := attempt([])):
        return [], alone
    if len(needed) > 1 and (alone := attempt(needed[:1])):
        return needed[:1], alone
    for name in needed[::-1]:
        rest = [other for other in needed if other != name]
        if rest and (smaller := attempt(rest)):
            needed, separation = rest, smaller
    return [name for name in shares if name in needed], separation
