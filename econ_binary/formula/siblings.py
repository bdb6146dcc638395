"""Find the 0/1 columns that are the dummies of one factor, as pd.get_dummies makes them."""

from __future__ import annotations

import numpy as np

from econ_binary.common import Array
from econ_binary.formula.sample import Part, Sample
from econ_binary.numerics.partitions import spans

NO_CHANCE = 7  # rows that two independent dummies would share; sharing none has a chance of 0.1%


def sibling_dummies(sample: Sample, names: list[str]) -> list[tuple[str, ...]]:
    """Return the sets of which at most one is 1 in any row.

    A dummy stands in two sets if the data cannot tell which of them is its factor.
    """
    if len(names) < 2:
        return []

    def overlaps(part: Part) -> Array:
        columns, total = part.rows.columns, np.zeros((len(names),) * 2)
        for rows in spans(len(part.block), 8192):
            x = np.array([columns[name][rows] for name in names], dtype=np.float32)
            total += x @ x.T
        return total

    both = sample.parts.reduce(overlaps)
    counts, sets = both.diagonal(), list[set[int]]()

    def homes(j: int) -> list[set[int]]:
        """Return the sets that a dummy never meets, the likeliest factor first."""
        apart = [members for members in sets if members and not both[j, list(members - {j})].any()]
        apart = [members for members in apart if members != {j}]
        return sorted(
            apart,
            key=lambda members: (len(members - {j}), counts[list(members - {j})].sum()),
            reverse=True,
        )

    # Frequent dummies go first, since rare ones miss each other by chance. The second round moves
    # those that came before their factor had formed.
    for j in [*np.argsort(-counts, kind="stable").tolist()] * 2:
        for members in sets:
            members.discard(j)
        if found := homes(j):
            found[0].add(j)
        else:
            sets.append({j})

    def is_no_chance(j: int, members: set[int]) -> bool:
        return bool(counts[j] * counts[list(members - {j})].sum() / sample.rows_used > NO_CHANCE)

    rivals = []
    for j in range(len(names)):
        found = [members for members in homes(j) if is_no_chance(j, members)]
        if len(found) > 1 and len(found[0] - {j}) == len(found[1] - {j}):
            rivals += [(members, j) for members in found[:2]]
    for members, j in rivals:
        members.add(j)
    return [tuple(names[j] for j in sorted(members)) for members in sets if len(members) > 1]
