"""Find the rows that absorbed effects fit perfectly, and that say nothing about the slopes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.numerics.dummies import Dummies
from econ_binary.numerics.partitions import Partitions

Counted = tuple[Dummies, Array | None]  # with how many times each row occurs; None: once


def singleton_levels(rows: Partitions[Counted]) -> Array:
    """Mark each level that has one observation, or has once other singletons are gone."""
    counts = rows.reduce(lambda counted: counted[0].sums(None, counted[1]))
    marked = np.zeros(len(counts), dtype=bool)
    while (new := (np.rint(counts) == 1) & ~marked).any():
        counts = counts - rows.reduce(functools.partial(_leaving, marked, new))
        marked = marked | new
    return np.asarray(marked)


def _leaving(earlier: Array, new: Array, counted: Counted) -> Array:
    """Count in each level the rows that the new singletons take away. Each occurs once."""
    touched = counted[0].take(counted[0].touches(new))
    return touched.take(~touched.touches(earlier)).sums(None)


@dataclass(frozen=True)
class Pruning:
    """The rows whose outcome, a number in [0, 1], the effects alone predict perfectly.

    The likelihood rises for ever as the effects move along ``direction`` (L numbers). D times it
    is at least 1 in a dropped row with y = 1, at most −1 in one with y = 0, and 0 in a kept row.
    """

    kept: Array
    direction: Array
    constant: int  # rows in levels whose outcome never varies
    separated: int  # rows that the effects of several levels predict together


def prune(dummies: Dummies, y: Array, found: Iterable[Array] = ()) -> Pruning:
    """Drop perfectly predicted rows until none is left that one or two factors predict.

    ``found`` holds directions that are known to predict some rows, scaled as ``Pruning.direction``.
    """
    kept = np.ones(len(y), dtype=bool)
    # A share between 0 and 1 counts as both.
    events, others = dummies.sums(y > 0), dummies.sums(y < 1)
    rounds: list[tuple[Array, Array]] = []  # the levels that move in each round, and how fast
    constant, known = 0, iter(found)
    while True:
        signs = (others == 0).astype(float) - (events == 0)
        if signs.any():
            direction, leaving = signs, kept & dummies.touches(signs != 0)
            constant += int(leaving.sum())
        elif (ranking := _ranking(dummies, y, kept)) is not None:
            direction, leaving = ranking, kept & (dummies.times(ranking) != 0)
        elif (given := next(known, None)) is not None:
            direction, leaving = given, kept & (np.abs(dummies.times(given)) > 0.5)
        else:
            break
        rounds.append((np.flatnonzero(direction), direction[direction != 0]))
        kept &= ~leaving
        gone, outcomes = dummies.take(leaving), y[leaving]
        events -= gone.sums(outcomes > 0)
        others -= gone.sums(outcomes < 1)
    direction = np.zeros(len(events))
    for levels, speeds in reversed(rounds):
        # An earlier round must outweigh whatever the later ones do to its rows.
        reach = [np.abs(own).max() for own in dummies.split(direction)]
        is_constant = np.all(np.abs(speeds) == 1) and not direction[levels].any()
        direction[levels] += speeds * (1 + sum(reach) - (min(reach) if is_constant else 0))
    return Pruning(kept, direction, constant, len(y) - int(kept.sum()) - constant)


def _ranking(dummies: Dummies, y: Array, kept: Array) -> Array | None:
    """Return a direction in which two factors predict some kept rows, if there is one.

    Draw an arrow from a row's first level to its second if y > 0, and back if y < 1. The effects
    are finite exactly where arrows lead both ways between levels, as in the Rasch model.
    """
    if len(dummies.codes) < 2 or not kept.any():
        return None
    from scipy.sparse.csgraph import connected_components

    rows, event, other = dummies.take(kept), y[kept] > 0, y[kept] < 1
    for i, j in itertools.combinations(range(len(rows.codes)), 2):
        first, second = rows.codes[i], rows.codes[j] + np.int32(rows.sizes[i])
        tail, head = np.where(event, first, second), np.where(event, second, first)
        if (both := event & other).any():
            tail, head = np.append(tail, second[both]), np.append(head, first[both])
        nodes = rows.sizes[i] + rows.sizes[j]
        arrows = sparse.csr_array((np.ones(len(tail), dtype=bool), (tail, head)), (nodes, nodes))
        # Pearce's algorithm numbers the components so that every arrow points downwards.
        _, rank = connected_components(arrows, connection="strong")
        if (rank[first] != rank[second]).any():
            direction = np.zeros(sum(rows.sizes))
            own = rows.split(direction)
            own[i][:], own[j][:] = rank[: rows.sizes[i]], -rank[rows.sizes[i] :]
            return direction
    return None
