"""What a set of rows adds to estimating equations, and the one Newton step that takes it out.

With the rows' score s and information H_g, the estimate without them is about b − (H − H_g)⁻¹s.
That is exact for least squares. H − H_g is singular where only these rows determine something.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.formula.sample import Sample
from econ_binary.numerics.absorption import Projection, find_structure
from econ_binary.numerics.dummies import Tables
from econ_binary.numerics.kernel import RowSum
from econ_binary.numerics.matrix import Block
from econ_binary.sampling.deletions import LeftOut

FLAT = 1e-6  # of a direction's information: if the other rows have less, they do not determine it
KEPT = 1e-8  # of their weight, so that rows left out still settle the effects that only they have


class OneStep(NamedTuple):
    """What leaving out some rows does to the k parameters."""

    change: Array  # the estimate with them, less that without
    flat: Array  # k × m directions that no other row determines, each with unit information


@dataclass(frozen=True)
class Contribution:
    """Some rows' score and information, in the entries of the point that they touch."""

    entries: Array
    score: Array
    information: Array
    # L × (1 + k), if leaving them out changes absorbed effects too: by this times (1, change).
    effects: Array | None = None

    @staticmethod
    def dense(score: Array, information: Array, effects: Array | None = None) -> Contribution:
        return Contribution(np.arange(len(score)), score, information, effects)

    def __add__(self, other: Contribution) -> Contribution:
        entries = np.union1d(self.entries, other.entries)
        score, information = np.zeros(len(entries)), np.zeros((len(entries),) * 2)
        for term in (self, other):
            places = np.searchsorted(entries, term.entries)
            score[places] += term.score
            information[np.ix_(places, places)] += term.information
        return Contribution(entries, score, information)

    def step(self, bread: Array) -> OneStep:
        """Solve (I − H_g·H⁻¹)u = s in the touched entries alone. The change is H⁻¹u."""
        columns = bread[:, self.entries]
        local = columns[self.entries]
        with suppress(np.linalg.LinAlgError):
            inverse = np.linalg.inv(np.eye(len(local)) - self.information @ local)
            if np.abs(inverse.diagonal()).sum() < 0.1 / FLAT:  # the sum of 1/(1 − leverage)
                return OneStep(columns @ (inverse @ self.score), columns[:, :0])
        # In these units H⁻¹ is the identity, and a singular value is the other rows' share.
        scale = np.sqrt(np.abs(local.diagonal()))
        values, vectors = np.linalg.eigh((local + local.T) / 2 / scale / scale[:, None])
        root = scale[:, None] * vectors * np.sqrt(np.abs(values))
        back = np.linalg.inv(root.T)
        left, shares, right = np.linalg.svd(
            np.eye(len(local)) - root.T @ self.information @ local @ back
        )
        kept, moves = shares > FLAT, columns @ back @ right.T
        along = self.score @ root @ left[:, kept] / shares[kept]
        return OneStep(moves[:, kept] @ along, moves[:, ~kept])


def of_rows(objective: RowSum, point: Array) -> Callable[[Block], Contribution]:
    """Return the function that gives the contribution of any rows. It holds no data."""
    sums, cells = objective.local_sums(point), len(objective.kernel.sources) ** 2
    return lambda block: block.sum(lambda run: Contribution(*sums(run)), cells)


class Regression(NamedTuple):
    """Rows of a model with one index. Their weights are in the last two."""

    columns: Array  # n × m, with any absorbed effects taken out
    curvature: Array
    score: Array  # in the index


def of_regression(
    sample: Sample, rows_of: Callable[[Block], Regression], left_out: LeftOut
) -> Iterator[Contribution]:
    """Return what each set adds to the columns' cross products, with any effects fitted again.

    The columns X are orthogonal to the dummies D in all rows, but not once some are left out.
    With S = D′WX and r = D′s in the set, and A = D′WD in the others, the set's information
    grows by S′A⁻S and its score by S′A⁻r.
    """

    def sums(block: Block) -> tuple[Array, Any, Tables | None]:
        x, curvature, score = rows_of(block)
        both = np.column_stack([score, x * curvature[:, None]])
        if block.dummies is None:
            return x.T @ both, None, None
        by_level = sparse.csr_array(block.dummies.sums(both))
        return x.T @ both, by_level, block.dummies.tables(curvature).summed()

    @functools.cache
    def whole() -> tuple[Tables, Array]:
        tables = sample.blocks.reduce(lambda b: b.absorbed.tables(rows_of(b).curvature).summed())
        return tables, np.concatenate(tables.totals)

    def counts() -> Tables:
        return sample.blocks.reduce(lambda b: b.absorbed.counts(np.abs(rows_of(b).curvature)))

    structure = functools.cache(lambda: find_structure(whole()[0], counts))
    for products, by_level, tables in left_out.sums(sums):
        effects = None
        if tables is not None:
            weights = np.concatenate(tables.totals)
            # In a level that lies wholly in the set both sums are zero, but for rounding error.
            shared = (weights != 0) & (np.abs(whole()[1] - weights) > KEPT * whole()[1])
            if shared.any():
                by_level = by_level.toarray() * shared[:, None]
                effects = Projection(structure(), whole()[0].less(tables, 1 - KEPT)).solve(by_level)
                products = products + by_level[:, 1:].T @ effects
        yield Contribution.dense(products[:, 0], products[:, 1:], effects)
