"""Least squares with absorbed effects, in one stage or two.

By the theorem of Frisch, Waugh and Lovell, the slopes and residuals are those of a regression of
ỹ on X̃, which are what a weighted projection on the dummies leaves of y and X.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.equations import Contribution, Equations, Regression
from econ_binary.estimation.least_squares import LeastSquares, Ols
from econ_binary.estimation.parameters import working_point
from econ_binary.estimation.problem import Estimand
from econ_binary.fixed_effects.absorbed import (
    Absorbed,
    omissions,
    predictor_of,
    slope_columns,
    slope_parameters,
    slope_rounding,
    tables_of,
    with_intercept,
)
from econ_binary.fixed_effects.prediction import Refits, with_effects
from econ_binary.fixed_effects.projection import (
    Projection,
    Within,
    find_structure,
    find_within,
    without_effects,
)
from econ_binary.inference.instruments import (
    Instruments,
    TwoStageSquares,
    solve_two_stages,
    two_stage_contributions,
    two_stage_least_squares,
)
from econ_binary.numerics.families import Linear
from econ_binary.numerics.kernel import GroupedScores, Scores
from econ_binary.numerics.linalg import independent_columns
from econ_binary.numerics.matrix import Block, Dummies, Matrix
from econ_binary.numerics.partitions import InMemory, Partitions
from econ_binary.sample.sample import Sample
from econ_binary.sampling.deletions import LeftOut


@dataclass(frozen=True)
class Residualiser:
    """Takes the effects out of a block's designs and outcome. It holds no rows."""

    designs: tuple[Within, ...]
    outcome: Array  # L: the effects that fit y less the offset
    outcome_sums: Array  # L: each level's weighted sum of y less the offset

    @staticmethod
    def of(sample: Sample, blocks: Partitions[Block], projection: Projection) -> Residualiser:
        designs = len(sample.designs)

        def columns(design: int, block: Block) -> tuple[Array, Dummies, Array | None]:
            return slope_columns(block, design), block.absorbed, block.weights

        # A column that two designs share must come out the same in both, to rounding error.
        withins = [
            find_within(
                blocks.map(partial(columns, i)), projection, designs > 1, slope_rounding(sample, i)
            )
            for i in range(designs)
        ]
        sums = blocks.reduce(lambda block: block.absorbed.sums(block.weigh(_net(block))))
        return Residualiser(tuple(withins), projection.solve(sums), sums)

    def x(self, block: Block, design: int = 0) -> Array:
        return self.designs[design].working(slope_columns(block, design), block.absorbed)

    def y(self, block: Block) -> Array:
        return block.absorbed.removed(_net(block), self.outcome)

    def effects(self, point: Array) -> Array:
        within = self.designs[0]
        return np.asarray(self.outcome - within.fitted @ (within.basis.transform @ point))

    def block(self, block: Block) -> Block:
        """Return the residuals in the designs' own layout, with zeros in the omitted columns."""
        designs = []
        for number, within in enumerate(self.designs):
            kept, left = within.basis.kept, np.zeros((len(block), block.designs[number].width))
            columns = slope_columns(block, number)[:, kept]
            left[:, kept + 1] = block.absorbed.removed(columns, within.fitted[:, kept])
            designs.append(Matrix.of(left))
        return replace(block, designs=tuple(designs), y=self.y(block), offset=None)


def _net(block: Block) -> Array:
    return block.y if block.offset is None else block.y - block.offset


@dataclass(frozen=True, kw_only=True)
class AbsorbedSquares(LeastSquares):
    """ψ = x̃·(ỹ − x̃′β), and the bread is (X̃′WX̃)⁻¹. The point holds the slopes only."""

    problem: Estimand  # type: ignore[assignment]
    absorbed: Absorbed
    residualiser: Residualiser
    within_squares: float  # ỹ′Wỹ
    memory: Refits = field(default_factory=Refits)

    def scores(self) -> Scores:
        if self.residualiser.designs[0].basis.identity:
            return _WithinScores(self.residualiser, self.point)
        return partial(_scores, self.residualiser, self.point)

    def refit(self, weights: Array) -> Array | None:
        return self.memory.recall(weights, self._refit)

    def _refit(self, weights: Array) -> Array | None:
        block = replace(self.sample.blocks.whole("Resampling"), weights=weights)
        blocks = InMemory(block.take(np.flatnonzero(weights)))
        tables = tables_of(blocks)
        projection = Projection(find_structure(tables, blocks.content.absorbed.tables), tables)
        again = Residualiser.of(self.sample, blocks, projection)
        basis, original = again.designs[0].basis, self.residualiser.designs[0].basis
        if not np.array_equal(basis.kept, original.kept):
            return None
        point = self._solve(again, blocks.content)
        return None if point is None else working_point(original, basis.transform @ point)

    def _solve(self, residualiser: Residualiser, block: Block) -> Array | None:
        return _regress(residualiser, InMemory(block), block.total_weight)[0]

    def including(self, jacobian: Array, kind: str) -> tuple[Equations, Array]:
        within = self.residualiser.designs[0]
        projection = Projection(self.absorbed.structure, tables_of(self.sample.blocks))
        variance = self.ssr / (self.nobs - self.parameter_count())
        return with_effects(
            self, jacobian, within.fitted @ within.basis.transform, projection, variance
        )


def _scores(residualiser: Residualiser, point: Array, block: Block) -> list[tuple[Matrix, Array]]:
    """A row's score is x̃ times its residual."""
    x, residuals = residualiser.x(block), residualiser.y(block)
    residuals -= x @ point
    return [(Matrix.of(x), residuals)]


@dataclass(frozen=True)
class _WithinScores(GroupedScores):
    """The scores where the basis leaves the columns as they are. Sums by cluster need no X̃."""

    residualiser: Residualiser
    point: Array

    @cached_property
    def effects(self) -> Array:
        return self.residualiser.effects(self.point)

    def __call__(self, block: Block) -> list[tuple[Matrix, Array]]:
        return _scores(self.residualiser, self.point, block)

    def group_sums(self, block: Block, weights: Array, groups: Array, count: int) -> Array:
        within, columns = self.residualiser.designs[0], slope_columns(block)
        weighted = block.absorbed.removed(_net(block) - columns @ self.point, self.effects)
        weighted *= weights
        return block.absorbed.removed_sums(columns, within.fitted, weighted, groups, count)


def _regress(
    residualiser: Residualiser, blocks: Partitions[Block], weight: float
) -> tuple[Array, Array, float, float]:
    """Return the point, the bread, and the sums of squares of the residuals and of ỹ."""
    within = residualiser.designs[0]
    basis = within.basis

    def moments(point: Array, effects: Array, run: Block) -> tuple[Array, float]:
        if basis.identity:
            # The residuals are orthogonal to the dummies, so X itself serves in place of X̃.
            x, left = slope_columns(run), run.absorbed.removed(_net(run), effects)
        else:
            x, left = residualiser.x(run), residualiser.y(run)
        left -= x @ point
        return Matrix.of(x).sums(run.weigh(left)), float(run.weigh(left) @ left)

    def summed(point: Array) -> tuple[Array, float]:
        on_run = partial(moments, point, residualiser.effects(point))
        return blocks.reduce(lambda block: block.sum(on_run))

    if basis.identity:  # X̃′Wy needs no pass for ỹ, which saves a twentieth of a fit
        products = blocks.reduce(lambda b: Matrix.of(slope_columns(b)).sums(b.weigh(_net(b))))
        products = products - residualiser.outcome_sums @ within.fitted
    else:
        products, _ = summed(np.zeros(basis.rank))
    squares = basis.gram * weight
    bread = np.linalg.inv(squares)
    point = bread @ products
    # One step on the residuals recovers the digits that the normal equations lose.
    products, ssr = summed(point)
    point = point + bread @ products
    return point, bread, ssr, ssr + float(point @ squares @ point)


def _estimand(absorbed: Absorbed, residualiser: Residualiser, point: Array) -> Estimand:
    bases = tuple(with_intercept(within.basis) for within in residualiser.designs)
    notes = [note for i, basis in enumerate(bases) for note in omissions(absorbed, basis, i)]
    within = residualiser.designs[0]
    return Estimand(
        sample=absorbed.sample,
        parameter_map=slope_parameters(absorbed, bases[0]),
        predictor=predictor_of(absorbed, Linear(), within, residualiser.effects(point)),
        nobs=absorbed.sample.nobs,
        bases=bases,
        omissions=list(dict.fromkeys(notes)),
    )


def residualiser_of(absorbed: Absorbed) -> Residualiser:
    blocks = absorbed.sample.blocks
    projection = Projection(absorbed.structure, tables_of(blocks))
    return Residualiser.of(absorbed.sample, blocks, projection)


def absorbed_ols(absorbed: Absorbed) -> AbsorbedSquares:
    residualiser, sample = residualiser_of(absorbed), absorbed.sample
    point, bread, ssr, squares = _regress(residualiser, sample.blocks, sample.nobs)
    if (outcome := sample.outcome).fractional:
        # The trials of a row vary around their share, and nothing in the model explains that.
        among_trials = sample.blocks.reduce(
            lambda block: float(block.weigh(outcome.mean_square(block.y) - block.y**2).sum())
        )
        ssr, squares = ssr + among_trials, squares + among_trials
    return AbsorbedSquares(
        problem=_estimand(absorbed, residualiser, point),
        point=point,
        bread=bread,
        method="ols",
        ssr=ssr,
        absorbed=absorbed,
        residualiser=residualiser,
        within_squares=squares,
    )


@dataclass(frozen=True, kw_only=True)
class AbsorbedTwoStages(AbsorbedSquares):
    """Two-stage least squares of ỹ on X̃, with the instruments residualised too."""

    inner: TwoStageSquares  # on the residualised rows

    def scores(self) -> Scores:
        plain, residualiser = self.inner.scores(), self.residualiser
        return lambda block: plain(residualiser.block(block))

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        def rows_of(block: Block) -> Regression:
            return self.inner.regression(self.residualiser.block(block))

        return two_stage_contributions(self.sample, rows_of, len(self.point), left_out)

    def _solve(self, residualiser: Residualiser, block: Block) -> Array | None:
        x, z = residualiser.x(block), residualiser.x(block, 1)
        solution = solve_two_stages(x, z, residualiser.y(block), block.row_weights)
        return None if solution is None else solution[0]


def absorbed_instruments(
    absorbed: Absorbed, endogenous: list[str]
) -> tuple[Instruments, Residualiser]:
    """Return the instruments of the residualised rows, on which all their tests can be run."""
    absorbed.sample.parts.whole("Instrumental variables")
    residualiser = residualiser_of(absorbed)
    return Instruments.of(absorbed.sample.with_blocks(residualiser.block), endogenous), residualiser


def absorbed_two_stages(
    absorbed: Absorbed, instruments: Instruments, residualiser: Residualiser
) -> AbsorbedTwoStages:
    inner = two_stage_least_squares(instruments)
    within, first = residualiser.designs
    basis = replace(within.basis, transform=inner.parameter_map.transform[1:])
    residualiser = replace(residualiser, designs=(replace(within, basis=basis), first))
    return AbsorbedTwoStages(
        problem=_estimand(absorbed, residualiser, inner.point),
        point=inner.point,
        bread=inner.bread,
        method=inner.method,
        ssr=inner.ssr,
        absorbed=absorbed,
        residualiser=residualiser,
        within_squares=float(instruments.block.row_weights @ instruments.outcome**2),
        inner=inner,
    )


@dataclass(frozen=True, kw_only=True)
class ResidualisedOls(Ols):
    """OLS on rows with the absorbed effects taken out. A refit must take them out again."""

    def refit(self, weights: Array) -> Array | None:
        block = replace(self.sample.blocks.whole("Resampling"), weights=weights)
        block = block.take(np.flatnonzero(weights))
        x, root = self.problem.kernel.matrices(block)[0].toarray(), np.sqrt(block.row_weights)
        left = without_effects(np.column_stack([x, block.y]), block.absorbed, block.weights)
        lengths = np.linalg.norm(x * root[:, None], axis=0)
        kept, whitening, _ = independent_columns(left[:, :-1] * root[:, None], lengths=lengths)
        if len(kept) < x.shape[1]:
            return None
        return np.asarray(whitening @ (block.weigh(left[:, -1]) @ left[:, :-1] @ whitening))

    refit_without = Equations.refit_without
