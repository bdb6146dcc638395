"""One kernel for the score and Hessian of any likelihood that sums over rows."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.linalg import block_diagonal
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.partitions import InMemory, Partitions

Curvatures = dict[tuple[int, int], Array]
Derivatives = tuple[Array, list[Array], Curvatures]
# A block's scores in factored form. Row i's score is X[i]·slope[i], for each pair side by side.
Scores = Callable[[Block], list[tuple[Matrix, Array]]]

CONSTANT = -1  # in place of a design's number: the index is a single parameter
CONSTANT_BASIS = Basis.unchanged(np.ones((1, 1)))


class Family(Protocol):
    """A row's log-likelihood ℓ(y, η₁, …, η_m) as a function of m linear indexes.

    Each index is an array of n rows: a design times its coefficients, or a single parameter. The
    `Kernel` applies the chain rule, so that a family never sees a design.
    """

    def derivatives(self, y: Array, indexes: list[Array], second: bool) -> Derivatives:
        """Return the values, the slope in each index, and minus the second derivatives.

        The last are keyed by (a, b) with a <= b. Pairs that are zero may be left out, and all of
        them where ``second`` is false.
        """


class Totalling(ABC):
    """A family that can sum ℓ over many unweighted rows faster than it can list them."""

    @abstractmethod
    def totals(
        self, y: Array, indexes: list[Array], second: bool
    ) -> tuple[float, list[Array], Curvatures] | None:
        """Return what ``derivatives`` does, with the values summed; or None to decline."""


class GroupedScores(ABC):
    """`Scores` that can be summed within groups faster than they can be listed."""

    @abstractmethod
    def __call__(self, block: Block) -> list[tuple[Matrix, Array]]: ...

    @abstractmethod
    def group_sums(self, block: Block, weights: Array, groups: Array, count: int) -> Array:
        """Return count × k: the weighted sum of the scores in each group."""


class Evaluation(NamedTuple):
    """An objective at one point: its value, its k gradient and its k × k information."""

    value: float
    gradient: Array
    information: Array | None  # minus the Hessian


class Surface(Protocol):
    """What an optimiser needs: a function of k parameters, the point, to maximise."""

    @property
    def metric(self) -> Array:
        """M, k × k, such that s'Ms is the mean squared change in the indexes from a step s."""

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        """Return the value and its gradient; with ``second``, the information too."""


class Objective(ABC):
    """A model's objective on its data: Q(point) = Σ wᵢ·ℓᵢ(point), over independent units i.

    Beyond a `Surface`, it gives what a sandwich and a bootstrap need.
    """

    penalised: ClassVar[bool] = False
    survives_separation: ClassVar[bool] = False  # where residuals vanish, and a sandwich with them

    @property
    @abstractmethod
    def metric(self) -> Array: ...

    @abstractmethod
    def evaluate(self, point: Array, second: bool = True) -> Evaluation: ...

    @abstractmethod
    def scores(self, point: Array) -> Scores:
        """Return the function that gives the unweighted scores of the sample's rows."""

    @abstractmethod
    def reweighted(self, weights: Array) -> Objective:
        """Return the objective under other weights, one for each of the sample's rows."""

    def shares(self, point: Array, weights: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Yield the gradient and the information under each set of weights."""
        for row_weights in weights:
            _, gradient, information = self.reweighted(row_weights).evaluate(point)
            assert information is not None
            yield gradient, information

    def value(self, point: Array) -> float:
        return self.evaluate(point, second=False).value

    def log_likelihood(self, point: Array, value: float) -> float:
        """Return the log-likelihood at a point where the objective has this value."""
        return value

    @property
    def unpenalised(self) -> Objective:
        return self

    @property
    def row_sum(self) -> RowSum | None:
        """The objective itself if it is a plain sum over rows, for which there are shortcuts."""
        return None


def index_matrices(designs: tuple[Matrix, ...], sources: tuple[int, ...]) -> list[Matrix]:
    """Return the matrix that each index reads."""
    if CONSTANT in sources:
        designs = (*designs, Matrix.of(np.ones((len(designs[0]), 1))))
    return [designs[source] for source in sources]


def consecutive(widths: list[int]) -> list[slice]:
    ends = list(itertools.accumulate(widths))
    return [slice(end - width, end) for width, end in zip(widths, ends, strict=True)]


def linear_indexes(matrices: list[Matrix], vector: Array, offset: Array | None) -> list[Array]:
    """Return each index. The offset belongs to the first."""
    indexes, start = [], 0
    for matrix in matrices:
        indexes.append(matrix.times(vector[start : start + matrix.width]))
        start += matrix.width
    if offset is not None:
        indexes[0] = indexes[0] + offset
    return indexes


@dataclass(frozen=True)
class Kernel:
    """A family on its designs, with η_a = X_a·b_a. It holds no data, so it travels cheaply.

    The point is the b_a end to end. The gradient in b_a is X_a'(w·∂ℓ/∂η_a), and the block (a, b) of
    the information is X_a' diag(−w·∂²ℓ/∂η_a∂η_b) X_b.
    """

    family: Family
    sources: tuple[int, ...]  # the design behind each index, or CONSTANT
    bases: tuple[Basis, ...]  # one per design

    @cached_property
    def index_bases(self) -> list[Basis]:
        return [(*self.bases, CONSTANT_BASIS)[source] for source in self.sources]

    @cached_property
    def spans(self) -> list[slice]:
        return consecutive([basis.rank for basis in self.index_bases])

    @cached_property
    def metric(self) -> Array:
        return block_diagonal([basis.gram for basis in self.index_bases])

    def matrices(self, block: Block) -> list[Matrix]:
        working = tuple(map(Basis.apply, self.bases, block.designs))
        return index_matrices(working, self.sources)

    def scores(self, block: Block, point: Array) -> list[tuple[Matrix, Array]]:
        """Return the unweighted row scores in factored form: (X, slope) for each index."""
        matrices = self.matrices(block)
        indexes = linear_indexes(matrices, point, block.offset)
        _, slopes, _ = self.family.derivatives(block.y, indexes, False)
        return list(zip(matrices, slopes, strict=True))

    def leverages(self, block: Block, point: Array, inverse: Array) -> Array:
        """Return each row's Σ curvature_ab·x_a'·inverse_ab·x_b: the hat matrix's diagonal."""
        matrices = self.matrices(block)
        indexes = linear_indexes(matrices, point, block.offset)
        with np.errstate(all="ignore"):
            _, _, curvatures = self.family.derivatives(block.y, indexes, True)
        total = np.zeros(len(block))
        for (a, b), curvature in curvatures.items():
            middle = inverse[self.spans[a], self.spans[b]]
            if a == b:
                total += curvature * matrices[a].quadratic(middle)
            else:
                left, right = matrices[a].toarray() @ middle, matrices[b].toarray()
                total += 2 * curvature * np.einsum("ij,ij->i", left, right)
        return total

    def sums(self, block: Block, point: Array, second: bool) -> tuple[float, Array, Array | None]:
        return self._sums(block, self.matrices(block), point, second)

    def _sums(
        self, block: Block, matrices: list[Matrix], point: Array, second: bool
    ) -> tuple[float, Array, Array | None]:
        indexes = linear_indexes(matrices, point, block.offset)
        # A trial step may leave the parameter space: the optimiser sees that in the value.
        with np.errstate(all="ignore"):
            value, slopes, curvatures = self._totals(block, indexes, second)
            gradient = [x.sums(block.weigh(s)) for x, s in zip(matrices, slopes, strict=True)]
            information = self.assemble(block, matrices, curvatures) if second else None
        return value, np.concatenate(gradient), information

    def local_sums(self, block: Block, point: Array) -> tuple[Array, Array, Array]:
        """Return the entries of the point that some rows touch, and their sums in those alone.

        One cluster touches few of a wide factor's dummies.
        """
        columns, matrices = zip(*(x.occupied() for x in self.matrices(block)), strict=True)
        entries = np.concatenate(
            [span.start + column for span, column in zip(self.spans, columns, strict=True)]
        )
        _, gradient, information = self._sums(block, list(matrices), point[entries], True)
        assert information is not None
        return entries, gradient, information

    def _totals(
        self, block: Block, indexes: list[Array], second: bool
    ) -> tuple[float, list[Array], Curvatures]:
        if block.weights is None and isinstance(self.family, Totalling):
            quick = self.family.totals(block.y, indexes, second)
            if quick is not None:
                return quick
        values, slopes, curvatures = self.family.derivatives(block.y, indexes, second)
        value = values.sum() if block.weights is None else values @ block.weights
        return float(value), slopes, curvatures

    def assemble(self, block: Block, matrices: list[Matrix], curvatures: Curvatures) -> Array:
        """Sum X_a' diag(weight × curvature) X_b into one symmetric matrix."""
        if len(matrices) == 1:
            return matrices[0].cross(matrices[0], block.weigh(curvatures[0, 0]))
        spans = consecutive([matrix.width for matrix in matrices])
        out = np.zeros((spans[-1].stop,) * 2)
        for (a, b), curvature in curvatures.items():
            piece = matrices[a].cross(matrices[b], block.weigh(curvature))
            out[spans[a], spans[b]], out[spans[b], spans[a]] = piece, piece.T
        return out


def subsample(blocks: Partitions[Block], parameters: int) -> Block | None:
    """Return a fixed part of the rows, if they are so many that a start from it pays."""
    if not blocks.in_memory:
        return None
    block = blocks.whole("A subsample")
    rows = max(16_000, 200 * parameters, len(block) // 24)
    if len(block) < 4 * rows:
        return None
    # Short runs are cheap to gather; jitter keeps them from falling in step with a panel.
    run, stride = 8, len(block) // (rows // 8)
    starts = np.arange(rows // run) * stride
    starts += np.random.default_rng(0).integers(0, stride - run + 1, len(starts))
    return block.take((starts[:, None] + np.arange(run)).ravel())


@dataclass(frozen=True)
class RowSum(Objective):
    """A kernel with its data: the objective of every model whose rows are independent."""

    kernel: Kernel
    blocks: Partitions[Block]

    @property
    def metric(self) -> Array:
        return self.kernel.metric

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        kernel = self.kernel
        cells = len(kernel.sources) ** 2 if second else 1  # a curvature for each pair of indexes
        return Evaluation(
            *self.blocks.reduce(
                lambda block: block.sum(lambda run: kernel.sums(run, point, second), cells)
            )
        )

    def scores(self, point: Array) -> Scores:
        return partial(self.kernel.scores, point=point)

    def local_sums(self, point: Array) -> Callable[[Block], tuple[Array, Array, Array]]:
        """Return `Kernel.local_sums` for any of the sample's rows."""
        return partial(self.kernel.local_sums, point=point)

    @property
    def row_sum(self) -> RowSum:
        return self

    def reweighted(self, weights: Array) -> RowSum:
        """Return a bootstrap replicate's objective: the rows that were drawn, by their counts."""
        block = replace(self.blocks.whole("The bootstrap"), weights=weights)
        return replace(self, blocks=InMemory(block.take(np.flatnonzero(weights))))

    def thinned(self) -> RowSum | None:
        """Return the objective on a fixed subsample, if starting from that pays."""
        rows = subsample(self.blocks, len(self.metric))
        return None if rows is None else replace(self, blocks=InMemory(rows))

    def enlarged(self, thin: RowSum, information: Array) -> Array | None:
        """Approximate the full sample's information from a subsample's.

        With LL' the cross products X'X of the whole, and ll' those of the subsample, it is
        L·l⁻¹·information·l⁻ᵀ·L'.
        """
        whole, kernel = self.blocks.whole("A subsample"), self.kernel
        grams = thin.blocks.whole("A subsample").sum(
            lambda run: [x.cross(x, run.weights) for x in kernel.matrices(run)]
        )
        try:
            ours, theirs = map(
                np.linalg.cholesky, (self.metric * whole.total_weight, block_diagonal(grams))
            )
        except np.linalg.LinAlgError:
            return None
        stretch = np.linalg.solve(theirs.T, ours.T)
        return np.asarray(stretch.T @ information @ stretch)


@dataclass(frozen=True)
class Subspace:
    """An objective confined to the points origin + directions @ u."""

    inner: Surface
    origin: Array
    directions: Array

    @cached_property
    def metric(self) -> Array:
        return np.asarray(self.directions.T @ self.inner.metric @ self.directions)

    def embed(self, point: Array) -> Array:
        return np.asarray(self.origin + self.directions @ point)

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        value, gradient, information = self.inner.evaluate(self.embed(point), second)
        if information is not None:
            information = self.directions.T @ information @ self.directions
        return Evaluation(value, gradient @ self.directions, information)


def stacked_scores(*each: Scores) -> Scores:
    """Return the scores of several sets of equations on the same rows, end to end."""
    return lambda block: [pair for scores in each for pair in scores(block)]


def mixed_scores(pairs: Sequence[tuple[Matrix, Array]], loadings: Array) -> Array:
    """Return m × n: each row's factored score, times m × k loadings."""
    pieces = list(zip(pairs, consecutive([x.width for x, _ in pairs]), strict=True))
    mixed = np.zeros((len(loadings), len(pairs[0][1])))
    for total, row in zip(mixed, loadings, strict=True):
        for (x, slope), span in pieces:
            if row[span].any():
                total += x.times(row[span]) * slope
    return mixed
