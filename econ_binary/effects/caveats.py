"""What a reader must know before trusting an effect."""

from __future__ import annotations

from collections.abc import Sequence

from econ_binary.effects.averaging import Query
from econ_binary.errors import listing, warn
from econ_binary.formula.relatives import Regressors, sibling_caveat
from econ_binary.inference.state import FittedState


def _breaks(
    state: FittedState, siblings: tuple[str, ...], queries: list[Query], levels: bool
) -> bool:
    """Tell whether some query moves one of a factor's dummies, and leaves another as it is."""
    variables = [v for design in state.coder.designs for v in design.variables]
    additive = all(len(own) == 1 for own in variables if set(own) & set(siblings))
    if additive and not state.predictor.bounded:
        # In a linear model the difference is the coefficient, whatever the other dummies are.
        queries = queries if levels else []
    for query in queries:
        touched = {s.name for s in query.settings} & set(siblings)
        if query.slope in siblings or 0 < len(touched) < len(siblings):
            return True
    return False


def note_caveats(
    state: FittedState,
    regressors: Regressors,
    notes: list[str],
    queries: list[Query],
    by: Sequence[str],
    atmeans: bool,
    levels: bool,
) -> None:
    """Add to ``notes`` what could make these queries mislead, and warn of the worst."""
    moved = {s.name for query in queries for s in query.settings}
    moved |= {name for query in queries for name in (query.slope, query.across) if name}
    caveats = []
    if moved:
        caveats += [d.caveat for d in regressors.derived if moved & {d.name, *d.parents}]
    if any(regressors.variables[name].mean <= 1 for name in moved):
        caveats += [
            sibling_caveat(names)
            for names in regressors.siblings
            if _breaks(state, names, queries, levels)
        ]
    for caveat in caveats:
        notes.append(caveat)
        warn(caveat)
    fixed = set.intersection(
        *({s.name for s in query.settings if not s.added} for query in queries)
    )
    averaged = {name for name, v in regressors.variables.items() if v.levels is None} - fixed
    factors = (f for design in state.coder.designs for f in design.reading(averaged))
    if atmeans and (steps := [f.code for f in factors if f.levels is not None]):
        notes.append(
            f"{listing(steps)} is computed from the means, so it is fully on or off. To hold "
            "it at its share, make it a column of the data."
        )
        warn(notes[-1])
    inside = {*regressors.variables, *state.coder.spec.absorbed_columns}
    if outside := [name for name in by if name not in inside]:
        notes.append(
            f"{listing(outside)} is not in the model, so the groups differ here only through "
            "their regressors. To ask whether it matters, add it to "
            "the formula."
        )
