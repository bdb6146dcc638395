"""Separation in a conditional logit: a direction that orders the outcomes within every group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.segments import Groups
from econ_binary.numerics.separation import ROUNDING, Inequalities


def _signs(y: Array) -> list[Array]:
    return [(2.0 * y - 1)[None]]


@dataclass(frozen=True, kw_only=True)
class Orderings(Inequalities):
    """(x_s − x_t)'d ≥ 0 for each event s and non-event t of one group.

    A long group has too many pairs to list, but its lowest event and its highest non-event speak
    for them all.
    """

    groups: Groups

    @staticmethod
    def within(groups: Groups) -> Orderings:
        return Orderings(_signs, (0,), groups=groups)

    def _gaps(self, block: Block, rows: Array, direction: Array) -> tuple[Array, Array]:
        """Return each row's worst margin against the other outcome, and the row that gives it.

        Only the given ``rows`` take part. Each of their groups has both outcomes among them.
        """
        x, y, codes = block.designs[0].take(rows), block.y[rows], self.groups.codes[rows]
        signed = (2.0 * y - 1) * x.times(direction)
        order = np.argsort(-signed, kind="stable")
        worst = np.zeros((self.groups.count, 2), dtype=int)
        worst[codes[order], y[order]] = order  # the last, and so the least, stays
        rivals = worst[codes, 1 - y]
        sizes = x.absolute().times(np.abs(direction))
        sizes = sizes + sizes[rivals]
        return (signed + signed[rivals]) / np.where(sizes > 0, sizes, 1), rows[rivals]

    def _tied(self, block: Block) -> Array:
        """Return the rows that every direction found so far ties with the other outcome."""
        rows = np.arange(len(block))
        for direction in self.found:
            rows = rows[self._gaps(block, rows, direction)[0] <= ROUNDING]
        return rows

    def settled(self, block: Block) -> Array:
        return ~np.isin(np.arange(len(block)), self._tied(block))

    def totals(self, block: Block) -> tuple[Array, Array, float]:
        rows = self._tied(block)
        x, y, codes = block.designs[0].take(rows).toarray(), block.y[rows], self.groups.codes[rows]
        counts = np.bincount(2 * codes + y, minlength=2 * self.groups.count).reshape(-1, 2)
        leaders = np.zeros(self.groups.count, dtype=int)
        leaders[codes] = np.arange(len(rows))
        x, pairs = x - x[leaders[codes]], counts[codes, 1 - y]
        return ((2.0 * y - 1) * pairs) @ x, pairs @ np.abs(x), pairs.sum() / 2

    def check(self, block: Block, direction: Array, most: int) -> tuple[int, Array]:
        rows = self._tied(block)
        margins, rivals = self._gaps(block, rows, direction)
        broken = np.flatnonzero(margins < -ROUNDING)
        broken = broken[np.argsort(margins[broken], kind="stable")]
        if len(broken) > most:
            broken = broken[np.linspace(0, len(broken) - 1, most).astype(int)]
        own, other = (block.designs[0].take(at[broken]).toarray() for at in (rows, rivals))
        signs = 2.0 * block.y[rows[broken], None] - 1
        return int((margins > ROUNDING).sum()), signs * (own - other)
