"""The likelihood of a multilevel model, as an objective.

The effects of a group are Λu, for standard normal u. So the index is x′β + m′u with m = Λ′z, and a
variance of zero or a correlation of one is an ordinary point. The point is β, any cutpoints, and
the entries of Λ. The gradient follows the mode and the nodes as they move, so it is exact for the
approximation, however few nodes that has.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.models.multilevel.conditional import Conditional
from econ_binary.models.multilevel.layouts import Crossed, Layout, Tree
from econ_binary.models.multilevel.mode import Mode, find_mode
from econ_binary.models.multilevel.quadrature import GroupWeights, Integral, Quadrature, laplace
from econ_binary.numerics import threads
from econ_binary.numerics.kernel import Evaluation, Objective, Scores
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.matrix import Matrix

CELLS_IN_A_CHUNK = 2**17  # rows × nodes
FEWEST_ROWS, MOST_ROWS, ROWS_IF_CROSSED = 512, 2**15, 2**12
ROWS_IF_THINNED, GROUPS_IF_THINNED = 20_000, 200
MOST_CELLS = 50_000_000  # for one top group: its finest groups × nodes
FORWARD_STEP, CENTRAL_STEP = 5e-8, 1e-5  # of a parameter, as a change in the index
LARGE = 5000  # rows. Above, errors are right to six digits and not eight, in half the time


@dataclass(frozen=True)
class RandomPart:
    """D coordinates, from the coarsest groups to the finest."""

    z: Array  # D × n
    codes: Array  # D × n: each row's group
    entries: Array  # 2 × the entries of Λ in the point: their rows and their columns
    is_nested: bool

    def loadings(self, values: Array) -> Array:
        matrix = np.zeros((len(self.z),) * 2)
        matrix[tuple(self.entries)] = values
        return matrix

    def take(self, rows: Array | slice) -> RandomPart:
        z, codes = (
            x[:, rows] if isinstance(rows, slice) else x.take(rows, 1) for x in (self.z, self.codes)
        )
        return replace(self, z=z, codes=codes)


@dataclass(frozen=True)
class MultilevelRows:
    design: Matrix  # the working columns
    offset: Array
    outcomes: Conditional
    random: RandomPart
    top: Array  # each row's independent group; all zero if there is none

    def take(self, rows: Array | slice) -> MultilevelRows:
        return MultilevelRows(
            self.design.take(rows),
            self.offset[rows],
            self.outcomes.take(rows),
            self.random.take(rows),
            self.top[rows],
        )


class RowScores(NamedTuple):
    """Terms that sum to the score within each top group."""

    in_index: Array  # n
    further: Array  # the cutpoints and the entries of Λ × n


class Chunk:
    """Some whole top groups. It remembers its last mode, from which the next is found."""

    def __init__(
        self, rows: MultilevelRows, group_weights: Array, layout: Layout | None = None
    ) -> None:
        self.rows, codes = rows, rows.random.codes
        self.layout = layout = layout or (
            Tree.of(codes) if rows.random.is_nested else Crossed.of(codes)
        )
        by_row = group_weights[rows.top]
        totals, counts = (layout.gather(np.broadcast_to(x, codes.shape)) for x in (by_row, 1.0))
        self.weights = GroupWeights(by_row, totals / counts)
        self.last: Mode | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"last": None}

    def stand_at(self, point: Array) -> tuple[Mode, Array, Array]:
        """Return the mode, the loadings m and the cutpoints."""
        rows, width = self.rows, self.rows.design.width
        slopes, cuts, entries = np.split(point, [width, width + rows.outcomes.cuts])
        m = rows.random.loadings(entries).T @ rows.random.z
        index = rows.design.times(slopes) + rows.offset
        mode = find_mode(self.layout, rows.outcomes, index, cuts, m, self.last)
        self.last = mode
        if mode is None:
            raise FloatingPointError
        return mode, m, cuts

    def _quadrature(self, mode: Mode, m: Array, cuts: Array, points: tuple[int, ...]) -> Quadrature:
        assert isinstance(self.layout, Tree)
        return Quadrature(self.layout, self.rows.outcomes, cuts, mode, m, points)

    def evaluate(
        self, point: Array, points: tuple[int, ...], second: bool = False
    ) -> tuple[float, RowScores, Array | None]:
        """With ``second``, also return the quadrature's own information."""
        mode, m, cuts = self.stand_at(point)
        information = None
        if max(points) == 1:
            integral = laplace(self.layout, mode, m, self.weights)
        else:
            quadrature = self._quadrature(mode, m, cuts, points)
            integral = quadrature.integral(self.weights)
            if second:
                x, random = self.rows.design.toarray(), self.rows.random
                columns = np.hstack([x, random.z[random.entries[0]].T])
                coordinates = np.append(np.zeros(x.shape[1], dtype=int), random.entries[1] + 1)
                information = quadrature.information(columns, coordinates, self.weights)
        return integral.value, self._scores(integral, mode, m, cuts), information

    def _scores(self, integral: Integral, mode: Mode, m: Array, cuts: Array) -> RowScores:
        """Add what passes through A = I + M′WM and through the mode, for one more solve."""
        layout, outcomes, random = self.layout, self.rows.outcomes, self.rows.random
        terms, moves = mode.terms, outcomes.sensitivity(mode.index, cuts, mode.terms)
        in_curvature = np.einsum("an,an->n", m, integral.in_precision)
        through_curvature = in_curvature * moves.bend
        pulls = integral.in_mode + layout.gather(m * through_curvature)
        adjoint = layout.at_rows(mode.precision.solve(pulls))
        in_slope = np.einsum("an,an->n", m, adjoint)
        indirect = through_curvature - terms.curvature * in_slope
        in_index = integral.in_index + indirect
        in_loadings = integral.in_loadings + indirect * layout.at_rows(mode.u)
        in_loadings += terms.slope * adjoint + 2 * terms.curvature * integral.in_precision
        further = random.z[random.entries[0]] * in_loadings[random.entries[1]]
        if outcomes.cuts:
            in_upper = in_curvature * moves.curvature_widening + in_slope * moves.slope_widening
            further = np.vstack([outcomes.in_cuts(in_index, integral.in_upper + in_upper), further])
        return RowScores(in_index, further)

    def rough_information(self, point: Array) -> Array:
        """Return the average information of the linearised model (Gilmour and others 1995)."""
        layout, (mode, m, _) = self.layout, self.stand_at(point)
        outcomes, random, terms = self.rows.outcomes, self.rows.random, mode.terms

        def projected(columns: Array) -> Array:
            weighted = columns * terms.curvature
            fitted = [
                np.einsum("an,an->n", m, layout.at_rows(mode.precision.solve(layout.gather(m * x))))
                for x in weighted
            ]
            return np.asarray((weighted * self.weights.rows) @ (columns - fitted).T)

        ones = np.ones(len(mode.index))
        fixed = projected(np.vstack([self.rows.design.toarray().T, outcomes.in_cuts(ones, 0.0)]))
        if terms.widening is not None:
            widths = outcomes.in_cuts(0 * ones, terms.widening)
            fixed[-len(widths) :, -len(widths) :] += (widths * self.weights.rows) @ widths.T
        sums = layout.at_rows(layout.pooled(layout.gather(random.z * terms.slope)))
        a, b = random.entries
        spread = projected(random.z[a] * layout.at_rows(mode.u)[b] + m[b] * sums[a]) / 2
        return block_diagonal([fixed, spread])

    def effects(self, point: Array, points: tuple[int, ...], combinations: Array) -> Array:
        """Return the modes, means and variances of some combinations of u, for each row."""
        mode, m, cuts = self.stand_at(point)
        modes = combinations @ self.layout.at_rows(mode.u)
        if max(points) > 1:
            return np.array([modes, *self._quadrature(mode, m, cuts, points).effects(combinations)])
        inverse = mode.precision.inverse_at_rows
        variances = [row @ inverse(np.broadcast_to(row[:, None], m.shape)) for row in combinations]
        return np.array([modes, modes, variances])


@dataclass(frozen=True)
class Multilevel(Objective):
    """Q = Σ w_g·ℓ_g over the top groups g."""

    rows: MultilevelRows  # sorted by their groups
    order: Array  # the position of each in the sample
    counts: Array  # the observations that a row holds, in the sample's order
    group_weights: Array
    gram: Array
    points: tuple[int, ...]  # for each coordinate; all 1 for Laplace's approximation
    is_stable: bool = False  # more nodes change nothing, so the quadrature's own information holds

    @staticmethod
    def of(rows: MultilevelRows, counts: Array, group_weights: Array, gram: Array) -> Multilevel:
        codes = rows.random.codes
        order = np.lexsort(codes[::-1] if rows.random.is_nested else [codes[-1], rows.top])
        return Multilevel(rows.take(order), order, counts, group_weights, gram, (1,) * len(codes))

    @property
    def metric(self) -> Array:
        return self.gram

    @property
    def is_large(self) -> bool:
        return len(self.order) > LARGE

    @property
    def precision(self) -> float:
        """How far from the maximum the information may be taken, as a change in the index."""
        return 1e-6 if self.is_large else 2e-8

    @cached_property
    def most_leaves(self) -> int:
        """The finest groups in the top group that has most."""
        leaves = np.diff(self.rows.random.codes[-1], prepend=-1) != 0
        return int(np.bincount(self.rows.top, leaves).max())

    @cached_property
    def chunks(self) -> list[Chunk]:
        size = min(max(CELLS_IN_A_CHUNK // math.prod(self.points), FEWEST_ROWS), MOST_ROWS)
        size = size if self.rows.random.is_nested else ROWS_IF_CROSSED
        starts = np.flatnonzero(np.diff(self.rows.top, prepend=-1))
        ends = [*starts[np.diff(starts // size, prepend=-1) > 0], len(self.order)]
        runs = itertools.starmap(slice, itertools.pairwise(ends))
        return [Chunk(self.rows.take(run), self.group_weights) for run in runs]

    def thinned(self) -> Multilevel | None:
        """Return a sample of the top groups, weighted up to the whole, if that saves much work."""
        count = len(self.group_weights)
        stride = min(len(self.order) // ROWS_IF_THINNED, count // GROUPS_IF_THINNED)
        if stride < 3:
            return None
        chosen = np.random.default_rng(0).permutation(count) % stride == 0
        rows = np.flatnonzero(chosen[self.rows.top])
        scale = (
            self.group_weights[self.rows.top].sum() / self.group_weights[self.rows.top[rows]].sum()
        )
        return self._on(rows, self.group_weights * scale)

    def _on(self, rows: Array, group_weights: Array) -> Multilevel:
        """Return the objective of some whole top groups, by their places in the sorted rows."""
        counts = self.counts[self.order[rows]]
        part = Multilevel.of(self.rows.take(rows), counts, group_weights, self.gram)
        return replace(part, points=self.points)

    def _group_weights(self, weights: Array) -> Array:
        group_weights = np.zeros(len(self.group_weights))
        group_weights[self.rows.top] = (weights / self.counts)[self.order]
        return group_weights

    def as_stable(self) -> Multilevel:
        twin = replace(self, is_stable=True)
        vars(twin)["chunks"] = self.chunks
        return twin

    @property
    def has_own_information(self) -> bool:
        cells = self.most_leaves * math.prod(self.points) * len(self.gram)
        return min(self.points) > 2 and not self.rows.outcomes.cuts and cells <= MOST_CELLS

    def sums(self, point: Array, second: bool = False) -> Evaluation:
        def of_chunk(chunk: Chunk) -> tuple[float, Array, Array | None]:
            value, scores, information = chunk.evaluate(point, self.points, second)
            weights = chunk.weights.rows
            slopes = chunk.rows.design.sums(scores.in_index * weights)
            return value, np.append(slopes, scores.further @ weights), information

        chunks = [chunk for chunk in self.chunks if chunk.weights.rows.any()] or self.chunks[:1]
        try:
            with np.errstate(all="ignore"):  # the optimiser sees a wild trial step in the value
                return Evaluation(*threads.total(of_chunk, chunks))
        except FloatingPointError:
            return Evaluation(np.nan, point * np.nan, np.outer(point, point) * np.nan)

    @cached_property
    def _known_information(self) -> list[tuple[Array, Array]]:
        """The last point at which the gradient was differenced, with what that gave."""
        return []

    @property
    def _differences(self) -> bool:
        return not (self.is_stable and self.has_own_information)

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        if not second or not self._differences:
            return self.sums(point, second)
        value, gradient, _ = self.sums(point)
        for known, information in self._known_information:
            if (point - known) @ self.gram @ (point - known) < (5 * self.precision) ** 2:
                return Evaluation(value, gradient, information)
        if any(chunk.last and chunk.last.is_rough for chunk in self.chunks):
            value, gradient, _ = self.sums(point)
        information = self._differenced(lambda at: self.sums(at).gradient, point, gradient)
        self._known_information[:] = [(point, information)]
        return Evaluation(value, gradient, information)

    def _differenced(
        self, gradient_at: Callable[[Array], Array], point: Array, gradient: Array
    ) -> Array:
        """Return the information of a gradient, or of each in a stack. It was last at ``point``."""
        modes = [chunk.last for chunk in self.chunks]

        def after(step: Array) -> Array:
            found = gradient_at(point + step)
            for chunk, mode in zip(self.chunks, modes, strict=True):
                chunk.last = mode
            return found

        sizes = (FORWARD_STEP if self.is_large else CENTRAL_STEP) / np.sqrt(self.gram.diagonal())
        if self.is_large:
            changes = [gradient - after(step) for step in np.diag(sizes)]
        else:
            changes = [(after(-step) - after(step)) / 2 for step in np.diag(sizes)]
        slopes = np.stack(changes, axis=-1) / sizes
        return np.asarray((slopes + slopes.swapaxes(-1, -2)) / 2)

    def shares(self, point: Array, weights: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """One round of differences serves every set, which is ten times faster for 30 clusters."""
        if not self._differences:
            return (self._own_share(point, row_weights) for row_weights in weights)
        sets = sparse.vstack([sparse.csr_array(row_weights[None]) for row_weights in weights])
        design = self._design_in_sample_order()

        def gradients_at(at: Array) -> Array:
            pairs = self._row_scores(design, at)
            return np.hstack([sets @ (x.toarray() * slope[:, None]) for x, slope in pairs])

        self.sums(point)  # so that the next modes are exact
        gradients = gradients_at(point)
        return zip(gradients, self._differenced(gradients_at, point, gradients), strict=True)

    def _own_share(self, point: Array, weights: Array) -> tuple[Array, Array]:
        if not len(rows := np.flatnonzero(weights[self.order])):
            return 0 * point, np.zeros_like(self.gram)
        _, gradient, information = self._on(rows, self._group_weights(weights)).sums(point, True)
        assert information is not None
        return gradient, information

    def rough_information(self, point: Array) -> Array:
        """Return a positive definite start for a quasi-Newton climb."""
        with np.errstate(all="ignore"):
            information = threads.total(lambda chunk: chunk.rough_information(point), self.chunks)
        return np.asarray(information + 1e-3 * self.gram)

    def _in_sample_order(self, pieces: Iterable[Array]) -> Array:
        values = np.concatenate(list(pieces), axis=-1)
        ordered = np.empty_like(values)
        ordered[..., self.order] = values
        return ordered

    def _design_in_sample_order(self) -> Matrix:
        return self.rows.design.take(np.argsort(self.order))

    def _row_scores(self, design: Matrix, point: Array) -> list[tuple[Matrix, Array]]:
        each = [chunk.evaluate(point, self.points)[1] for chunk in self.chunks]
        in_index, further = map(self._in_sample_order, zip(*each, strict=True))
        return [(design, in_index / self.counts), (Matrix.of(further.T), 1 / self.counts)]

    def scores(self, point: Array) -> Scores:
        pairs = self._row_scores(self._design_in_sample_order(), point)
        return lambda block: pairs

    def effects(self, point: Array, combinations: Array) -> Array:
        """Return 3 × combinations of u × n: their posterior modes, means and variances."""
        return self._in_sample_order(
            c.effects(point, self.points, combinations) for c in self.chunks
        )

    def reweighted(self, weights: Array) -> Multilevel:
        group_weights = self._group_weights(weights)
        twin = replace(self, group_weights=group_weights)
        vars(twin)["chunks"] = [Chunk(c.rows, group_weights, c.layout) for c in self.chunks]
        for chunk, own in zip(twin.chunks, self.chunks, strict=True):
            chunk.last = own.last
        return twin
