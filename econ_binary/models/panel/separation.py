"""Find separation beside absorbed effects, and the columns that cause it.

Under separation Newton's step settles on a direction that moves some rows towards their outcomes
and leaves the others still. A far outlier looks the same for a while. So the step is believed only
if the still rows, alone, fail to determine as many coefficients as all the rows do.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.common import Array
from econ_binary.models.panel.newton import Panel, Solution, Step, panel_newton
from econ_binary.numerics.absorption import Projection, Structure, find_structure
from econ_binary.numerics.optimize import TOLERANCE
from econ_binary.numerics.partitions import InMemory
from econ_binary.numerics.within import Within, find_within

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

    found = panel_newton(working, structure, basis.gram, slopes, effects, maxiter, tol, watch)
    if shift is None or found.failure:
        return found
    return replace(found, effects=found.effects - shift @ found.slopes, fitted=found.fitted + shift)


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
    except Separation as found:
        return found
    return None


def fewest_variables(
    panel: Panel, found: Separation, variables: list[tuple[str, ...]], lengths: Array
) -> tuple[list[str], Separation]:
    """Return a minimal set of data columns that separates: none, if the effects alone do.

    ``variables`` names the data columns behind each column of X, and ``lengths`` gives its size.
    """
    shares: dict[str, float] = {}
    for names, share in zip(variables, np.abs(found.slopes) * lengths, strict=True):
        for name in names:
            shares[name] = max(shares.get(name, 0.0), share)
    needed = sorted(shares, key=lambda name: -shares[name])

    def attempt(names: list[str]) -> Separation | None:
        return separation_by(panel, np.array([set(own) <= set(names) for own in variables], bool))

    # Pruning has dealt with what one or two factors predict.
    if len(panel.dummies.codes) > 2 and (alone := attempt([])):
        return [], alone
    if len(needed) > 1 and (alone := attempt(needed[:1])):
        return needed[:1], alone
    for name in needed[::-1]:
        rest = [other for other in needed if other != name]
        if rest and (smaller := attempt(rest)):
            needed, found = rest, smaller
    return [name for name in shares if name in needed], found
