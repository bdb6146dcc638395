"""What a set of rows adds to estimating equations, and the one Newton step that takes it out.

With the rows' score s and information H_g, the estimate without them is about b − (H − H_g)⁻¹s.
That is exact for least squares. H − H_g is singular where only these rows determine something.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.formula.sample import Sample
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

    def weighted(self) -> Array:
        """Return (s, WX), side by side."""
        return np.column_stack([self.score, self.columns * self.curvature[:, None]])

    def products(self) -> Array:
        return np.asarray(self.columns.T @ self.weighted())


def of_regression(
    sample: Sample, rows_of: Callable[[Block], Regression], left_out: LeftOut
) -> Iterator[Contribution]:
    """Return what each set adds to the columns' cross products, with any effects fitted again."""
    for products, effects in sample.fixed_effects.leaving_out(sample, rows_of, left_out):
        yield Contribution.dense(products[:, 0], products[:, 1:], effects)
