"""The search for the highest maximum, and for enough quadrature nodes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import ConvergenceError, DataError, EconBinaryError, counted, listing
from econ_binary.estimation.equations import Maximum, climb_again
from econ_binary.estimation.maximising import OptimizerOptions, check_size, maximise
from econ_binary.estimation.prediction import RowPredictor
from econ_binary.estimation.problem import Estimand, Problem, RowProblem
from econ_binary.models.multilevel.conditional import Binomial, Conditional, Ranks
from econ_binary.models.multilevel.likelihood import (
    MOST_CELLS,
    Multilevel,
    MultilevelRows,
    RandomPart,
)
from econ_binary.models.multilevel.marginal import Marginal
from econ_binary.models.multilevel.terms import BOUNDARY, Structure
from econ_binary.notes import Note, NoteKind
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.groups import Groups
from econ_binary.numerics.kernel import CONSTANT, consecutive
from econ_binary.numerics.linalg import block_diagonal, variances_of
from econ_binary.numerics.links import Link
from econ_binary.numerics.optimize import Optimum, quasi_newton

# The first nodes for each coordinate, by the number of coordinates. With more, Laplace's is used.
FIRST_POINTS = {1: 12, 2: 5, 3: 5, 4: 3, 5: 3}
MOST_POINTS, MOST_NODES = 768, 20_000  # for one coordinate, and their product
STABLE = 1e-4  # in standard errors: how far more nodes may move an estimate, with one coordinate
NOTICEABLE = 0.05  # likewise, for the note on a count of nodes that the user chose
NEAR_ZERO, FURTHER_STARTS = 0.5, (0.1, 1.0, 3.0)  # standard deviations
SMALL_SAMPLE, MANY_CELLS = 1000, 500_000  # rows, and rows × nodes
RUNAWAY = 100  # a standard deviation that is on its way to infinity
# Laplace's bias is refused past both of these: in standard errors, and as a share of the estimate.
MOST_BIAS, MOST_RELATIVE_BIAS, NOTED_BIAS = 0.5, 0.05, 0.2

FEWEST_ROWS = 4  # of a typical group, for Laplace's approximation

COARSE = NoteKind(
    "coarse quadrature",
    "The integration is too coarse with points={points}: {finer} points change the estimates or "
    "the log-likelihood noticeably.",
    "Leave out points=, and the fit finds enough.",
)
LAPLACE_BIAS = NoteKind(
    "bias of Laplace's approximation",
    "The approximation by Laplace's method moves `{label}` by about {share:.0%}, which is "
    "{errors:.1f} of its standard error.",
)


@dataclass(frozen=True, kw_only=True)
class MultilevelProblem(Problem):
    objective: Multilevel
    structure: Structure
    pooled_point: Array  # the maximum without random effects, with Λ = 0
    pooled_llf: float

    @property
    def first_entry(self) -> int:
        """Where Λ begins in the point."""
        return len(self.start) - len(self.objective.rows.random.entries.T)

    def folded(self, point: Array) -> tuple[Array, Array]:
        """Return the point with no negative entry on the diagonal of Λ, and the signs applied."""
        random, first = self.objective.rows.random, self.first_entry
        is_negative = random.loadings(point[first:]).diagonal() < 0
        signs = np.append(np.ones(first), 1 - 2.0 * is_negative[random.entries[1]])
        folded = point * signs
        folded[first:][np.abs(folded[first:]) < BOUNDARY] = 0
        return folded, signs


@dataclass(frozen=True, kw_only=True)
class MultilevelMaximum(Maximum[MultilevelProblem]):
    def refit(self, weights: Array) -> Array | None:
        objective, first = self.problem.objective.reweighted(weights), self.problem.first_entry
        start, (a, b) = self.point.copy(), objective.rows.random.entries
        start[first:][(a == b) & (start[first:] < 0.1)] = 0.1  # at zero there is no gradient
        rough = quasi_newton(objective, start, np.linalg.inv(self.bread), _tolerance(objective))
        point = None if rough.failure else climb_again(objective, rough.point, self.nobs)
        return None if point is None else self.problem.folded(point)[0]


def multilevel_problem(
    pooled: Maximum[RowProblem],
    fixed: Estimand,
    structure: Structure,
    link: Link,
    name: str | None = None,
) -> MultilevelProblem:
    """Add random terms to the fit without them. ``fixed`` has its sample and its parameters."""
    sample, (basis,) = fixed.sample, pooled.problem.bases
    block, weighting = pooled.sample.blocks.whole("A multilevel model"), sample.spec.weights
    ones, cuts = np.ones(len(block)), len(pooled.point) - basis.rank
    counts = block.row_weights if weighting.within_groups else ones
    outcomes: Conditional = Ranks(link, block.y.astype(int), counts, cuts)
    if not cuts:
        each = counts if weighting.within_groups else None
        outcomes = Binomial(link, block.y.astype(float), each, sample.outcome.fractional)
    top = (
        Groups(0 * block.y.astype(int), 1)
        if structure.top is None
        else structure.groups[structure.top]
    )
    random = structure.random_part()
    rows = MultilevelRows(
        basis.apply(block.designs[0]), block.row_offsets * ones, outcomes, random, top.codes
    )
    count = random.entries.shape[1]
    gram = block_diagonal([basis.gram, np.eye(cuts + count)])
    parts = len(fixed.bases)
    bases = (*fixed.bases, *(Basis.unchanged(np.eye(d.width)) for d in sample.designs[1:]))
    sources = (*range(parts), *[CONSTANT] * cuts, *structure.sources)
    return MultilevelProblem(
        sample=sample,
        parameter_map=structure.parameter_map(fixed.parameter_map, name),
        predictor=RowPredictor(
            Marginal(link, parts, cuts), sources, bases, fixed.predictor.outcomes
        ),
        nobs=sample.nobs,
        bases=bases,
        omissions=fixed.omissions,
        objective=Multilevel.of(rows, counts, (block.row_weights / counts)[top.leaders], gram),
        start=_start(pooled.point, rows, counts, link),
        form=pooled.problem.form,
        structure=structure,
        pooled_point=np.append(pooled.point, np.zeros(count)),
        pooled_llf=pooled.value,
    )


def _start(pooled: Array, rows: MultilevelRows, counts: Array, link: Link) -> Array:
    """Guess each coordinate's variance from the products of two scores in one group."""
    slopes, cuts = np.split(pooled, [rows.design.width])
    terms = rows.outcomes.at(rows.design.times(slopes) + rows.offset, cuts)
    variance, shares = link.variance or 1.0, []
    for z, codes in zip(rows.random.z, rows.random.codes, strict=True):
        scores, information = z * terms.slope, z * z * terms.curvature
        excess = np.sum(np.bincount(codes, scores) ** 2) - information.sum()
        pairs = np.sum(np.bincount(codes, information) ** 2) - information @ (information / counts)
        shares.append(excess / max(pairs, 1e-9) / variance)
    guesses = np.clip(shares, 0.02, 0.8)
    guesses *= min(1, 0.8 / guesses.sum())
    a, b = rows.random.entries
    entries = np.where(a == b, np.sqrt(variance * guesses[a]), 0)
    return np.asarray(np.append(pooled, entries) / np.sqrt(1 - guesses.sum()))


# --------------------------------------------------------------------------------------------------
# Rough climbs need gradients alone. Newton's method then finishes, with the exact information.


def _tolerance(objective: Multilevel) -> float:
    """Differenced information is costly, so the rough climb goes on until one is enough."""
    return 1e-3 if objective.has_own_information else objective.precision


def _climbed(objective: Multilevel, start: Array, information: Array | None = None) -> Optimum:
    if information is None:
        information = objective.rough_information(start)
    return quasi_newton(objective, start, information, _tolerance(objective))


def _highest(problem: MultilevelProblem, objective: Multilevel, first: Optimum) -> Optimum:
    """Climb from further starts, where there may be a second peak.

    A few large groups may call for a small variance, and many small ones for a large one.
    """
    best, structure = first, problem.structure
    spans = consecutive([entries.shape[1] for entries in structure.entries])
    for groups, (a, b), span in zip(structure.groups, structure.entries, spans, strict=True):
        own = slice(problem.first_entry + span.start, problem.first_entry + span.stop)
        sizes = np.bincount(groups.codes, objective.counts)
        is_uneven = sizes.sum() ** 2 / (sizes @ sizes) < groups.count / 3
        is_small = sizes.sum() <= SMALL_SAMPLE and np.ptp(sizes) > 0
        size = np.linalg.norm(best.point[own])
        if not (is_uneven or (is_small and size < NEAR_ZERO) or best.value < problem.pooled_llf):
            continue
        for deviation in FURTHER_STARTS:
            start = best.point.copy()
            start[own] = deviation * (a == b)
            scale = np.hypot(1, np.linalg.norm(start[problem.first_entry :]) / 2)
            start[: problem.first_entry] = problem.pooled_point[: problem.first_entry] * scale
            with suppress(FloatingPointError):
                if (found := _climbed(objective, start)).value > best.value + 1e-6:
                    best = found
    return best


def _shift(finer: Multilevel, found: Optimum) -> float:
    """Return how many standard errors a Newton step with more nodes would move the estimate."""
    value, gradient, _ = finer.sums(found.point)
    change = gradient - found.path[-1].gradient
    assert found.information is not None
    # The log-likelihood is reported too, so a change in it counts, at a tenth.
    moved = math.sqrt(abs(change @ np.linalg.lstsq(found.information, change, rcond=None)[0]))
    return max(moved, abs(value - found.value) / 10)


def has_room(objective: Multilevel, points: tuple[int, ...]) -> bool:
    nodes = math.prod(points)
    return (
        max(points) <= MOST_POINTS
        and nodes <= MOST_NODES
        and nodes * objective.most_leaves <= MOST_CELLS
    )


def _refinements(problem: MultilevelProblem, points: tuple[int, ...]) -> Iterator[Array]:
    """Yield more nodes for each term in turn: twice as many if it is alone, and else 1.5 times."""
    factor = 2 if len(points) == 1 else 1.5
    for coordinates in problem.structure.coordinates:
        finer = np.array(points)
        finer[coordinates] = np.ceil(factor * finer[coordinates])
        yield finer


def _with_enough_nodes(
    problem: MultilevelProblem, objective: Multilevel, found: Optimum
) -> tuple[Multilevel, Optimum]:
    """Add nodes until more of them would not move the estimate."""
    last = np.inf
    while True:
        # The error grows with the rows. Held to one size, it would make the work outgrow them.
        cells = len(problem.objective.order) * math.prod(objective.points)
        stable = STABLE * 10 ** min(len(objective.points) - 1, 2)
        stable = min(stable * np.clip(cells / MANY_CELLS, 1, 10), NOTICEABLE)
        _require_finite(problem, found)
        finer = [tuple(each.tolist()) for each in _refinements(problem, objective.points)]
        if not all(has_room(objective, points) for points in finer):
            break
        shifts = [_shift(replace(objective, points=points), found) for points in finer]
        if (last := max(shifts)) <= stable:
            return objective.as_stable(), found
        moving = [points for points, shift in zip(finer, shifts, strict=True) if shift > stable]
        points = tuple(np.max(moving, axis=0).tolist())
        objective = replace(objective, points=points if has_room(objective, points) else moving[0])
        further = _climbed(objective, found.point, found.information)
        found = replace(further, path=[*found.path, *further.path])
    if last <= NOTICEABLE:
        return objective, found
    raise ConvergenceError(
        f"The estimates still change at {max(objective.points)} quadrature points, which is the "
        f"most for this model. {_TOO_DETERMINED} Or choose the nodes with points=.",
        problem.history(found.path),
    )


_TOO_DETERMINED = (
    "The groups' effects and the regressors may all but determine the outcome, and then the "
    "likelihood has no maximum. Use fewer terms, or a model without random effects and cluster=."
)


def _require_finite(problem: MultilevelProblem, found: Optimum) -> None:
    if not np.abs(found.point[problem.first_entry :]).max() < RUNAWAY:
        raise ConvergenceError(
            f"A standard deviation of the random effects runs past {RUNAWAY}. {_TOO_DETERMINED}",
            problem.history(found.path),
        )


def _from_a_sample(
    problem: MultilevelProblem, objective: Multilevel
) -> tuple[Multilevel, Optimum] | None:
    """Choose the nodes and a start on some of the groups. With 20,000 that saves a third."""
    if max(objective.points) == 1 or (thin := objective.thinned()) is None:
        return None
    try:
        thin, found = _with_enough_nodes(problem, thin, _climbed(thin, problem.start))
    except (ConvergenceError, FloatingPointError):
        return None
    # Near σ = 0 any nodes will do, and there is no gradient to leave it by.
    random = objective.rows.random
    if np.abs(random.loadings(found.point[problem.first_entry :]).diagonal()).min() < 0.2:
        return None
    whole = replace(objective, points=thin.points, is_stable=thin.is_stable)
    return (
        (whole, _climbed(whole, found.point, found.information))
        if has_room(whole, whole.points)
        else None
    )


def _first_points(problem: MultilevelProblem, points: int | None) -> tuple[int, ...]:
    objective, count = problem.objective, len(problem.objective.points)
    if points is None:
        return (FIRST_POINTS.get(count, 1) if problem.structure.is_nested else 1,) * count
    if points > 1 and not problem.structure.is_nested:
        raise EconBinaryError(
            "The groups are crossed, so their effects cannot be integrated one group at a time. "
            "Only Laplace's approximation is possible: leave out points=, or give points=1."
        )
    if not has_room(objective, (points,) * count):
        raise EconBinaryError(
            f"points={points} in {count} dimensions makes {points**count:,} nodes, which is too "
            f"many. The limit is {MOST_NODES:,}, and {MOST_CELLS:,} for all the groups within one."
        )
    return (points,) * count


def multilevel_maximum(
    problem: MultilevelProblem, options: OptimizerOptions, points: int | None
) -> MultilevelMaximum:
    check_size(problem)
    objective = replace(problem.objective, points=_first_points(problem, points))
    settled = _from_a_sample(problem, objective) if options.is_default and points is None else None
    if settled:
        objective, found = settled
    elif options.is_default:
        found = _climbed(objective, problem.start)
    else:
        asked = maximise(replace(problem, objective=objective), options)
        found = Optimum(asked.point, asked.value, np.linalg.inv(asked.bread), asked.path)
    found, notes = _highest(problem, objective, found), []
    _require_finite(problem, found)
    if points is None and max(objective.points) > 1:
        if not (settled and found is settled[1]):
            objective, found = _with_enough_nodes(problem, objective, found)
    elif points is not None and len(objective.points) == 1:
        finer = max(2 * points, FIRST_POINTS[1])
        shift = _shift(replace(objective, points=(finer,)), found)
        objective = objective.as_stable() if shift <= STABLE else objective
        notes = [COARSE(points=points, finer=finer)] if shift > NOTICEABLE else []
    problem = replace(problem, objective=objective)
    last = maximise(
        replace(problem, start=found.point),
        OptimizerOptions(tol=options.tol or objective.precision),
    )
    point, signs = problem.folded(last.point)
    maximum = MultilevelMaximum(
        problem=problem,
        point=point,
        bread=last.bread * np.outer(signs, signs),
        method=options.method,
        value=last.value,
        path=found.path + (last.path[1:] if options.method == "newton" else []),
        notes=notes,
    )
    if points is None and max(objective.points) == 1:
        return replace(maximum, notes=_require_small_bias(maximum))
    return maximum


# --------------------------------------------------------------------------------------------------
# The bias of Laplace's approximation, where nothing better can be computed.


def laplace_bias(maximum: MultilevelMaximum) -> Array:
    """Estimate the bias by quadrature over each term in turn, with the rest at their modes."""
    problem, objective = maximum.problem, maximum.problem.objective
    random, first, point = objective.rows.random, problem.first_entry, maximum.point
    loadings = random.loadings(point[first:])
    modes = [chunk.layout.at_rows(chunk.stand_at(point)[0].u) for chunk in objective.chunks]
    shifts, change = random.z * (loadings @ np.hstack(modes)), np.zeros(len(point))
    for own in problem.structure.coordinates:
        inside = np.isin(random.entries[0], own)
        alone = RandomPart(
            random.z[own], random.codes[own], random.entries[:, inside] - own[0], True
        )
        offset = objective.rows.offset + np.delete(shifts, own, axis=0).sum(axis=0)
        rows = replace(objective.rows, offset=offset, random=alone, top=alone.codes[0])
        weights = np.zeros(rows.top.max() + 1)
        weights[rows.top] = objective.group_weights[objective.rows.top]
        held = np.append(np.ones(first, dtype=bool), inside)
        rough = Multilevel.of(rows, objective.counts, weights, objective.gram[np.ix_(held, held)])
        points = (FIRST_POINTS.get(len(own), 2) if len(own) > 1 else 7,) * len(own)
        if has_room(rough, points):
            fine = replace(rough, points=points)
            change[held] += rough.sums(point[held]).gradient - fine.sums(point[held]).gradient
    return np.asarray(maximum.bread @ change)


def _why_laplace(structure: Structure) -> str:
    for outer, inner in itertools.pairwise(structure.from_coarsest):
        finer = structure.groups[inner]
        if (strays := finer.varies(structure.groups[outer].codes)).any():
            a, b = (structure.terms[i].group for i in (outer, inner))
            finding = f"`{b}` is crossed with `{a}`"
            if strays.mean() < 0.1:
                ids = listing(finer.labels[strays], most=3)
                finding += f" (by the ids {ids} alone; if they should nest, write (1 | {a}/{b}))"
            return finding
    return f"A row has more than {max(FIRST_POINTS)} random effects"


def _require_small_bias(maximum: MultilevelMaximum) -> list[Note]:
    mapping = maximum.parameter_map
    jacobian, values = mapping.jacobian(maximum.point), mapping.values(maximum.point)
    with np.errstate(all="ignore"):
        bias = np.abs(jacobian @ laplace_bias(maximum))
        errors = np.nan_to_num(bias / np.sqrt(variances_of(jacobian, maximum.bread)))
        shares = np.nan_to_num(bias / np.abs(values), posinf=0)
    matters = (errors > MOST_BIAS) & (shares > MOST_RELATIVE_BIAS)
    worst = int(np.argmax(errors * matters if matters.any() else errors))
    note = LAPLACE_BIAS(label=mapping.labels[worst], share=shares[worst], errors=errors[worst])
    finding, problem = str(note) if matters.any() else "", maximum.problem
    # The estimate of the bias fails where it is largest: there σ is too small to show it.
    for term, groups in zip(problem.structure.terms, problem.structure.groups, strict=True):
        if (size := np.median(np.bincount(groups.codes, problem.objective.counts))) < FEWEST_ROWS:
            finding = f"A typical `{term.group}` has {counted(round(size), 'observation')}."
    if finding:
        raise DataError(
            f"{_why_laplace(maximum.problem.structure)}, so only Laplace's approximation is "
            f"possible, and the groups are too small for that. {finding} Leave out the random term "
            "of the smallest groups, or use a model without random effects and cluster=. "
            "fit(points=1) gives the approximation as it is, as lme4 does."
        )
    return [note] if errors[worst] > NOTED_BIAS else []
