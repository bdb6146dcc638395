"""What a reader must know of how an effect was defined."""

from __future__ import annotations

from collections.abc import Sequence

from econ_binary.effects.averaging import Query
from econ_binary.errors import listing, warn
from econ_binary.formula.relatives import Relations
from econ_binary.formula.sample import Coder
from econ_binary.formula.variables import Variable


def relation_notes(relations: Relations, queries: list[Query], atmeans: bool) -> list[str]:
    """Say which columns moved together."""
    moved = {name for query in queries for name in query.held | query.sloped}
    following = {c.name for q in queries for c in relations.moving_with(q.held | q.sloped, q.held)}
    notes = []
    for column in relations.children:
        made = f"`{column.name}` is made from {listing(column.parents)}"
        if column.name in following or (atmeans and column.name not in moved):
            notes.append(f"{made}, and moves with {'it' if len(column.parents) == 1 else 'them'}.")
        elif column.name in moved:
            notes.append(f"{made}, but here it moves alone.")
    for names in relations.siblings:
        if any(query.held & set(names) for query in queries):
            base = (
                f"`{relations.references[names]}`"
                if names in relations.references
                else "none of them"
            )
            notes.append(f"{listing(names)} are never 1 together, so each is compared with {base}.")
    return notes


def scope_notes(
    coder: Coder,
    variables: dict[str, Variable],
    queries: list[Query],
    by: Sequence[str],
    atmeans: bool,
) -> list[str]:
    """Say what the means do to a step, and what groups outside the model can show."""
    notes = []
    fixed = set.intersection(
        *({s.name for s in query.settings if not s.added} for query in queries)
    )
    averaged = {name for name, v in variables.items() if v.levels is None} - fixed
    factors = (f for design in coder.designs for f in design.reading(averaged))
    if atmeans and (steps := [f.code for f in factors if f.levels is not None]):
        notes.append(
            f"{listing(steps)} is computed from the means, so it is fully on or off. To hold "
            "it at its share, make it a column of the data."
        )
        warn(notes[-1])
    inside = {*variables, *coder.spec.absorbed_columns}
    if outside := [name for name in by if name not in inside]:
        notes.append(
            f"{listing(outside)} is not in the model, so the groups differ here only through "
            "their regressors. To ask whether it matters, add it to the formula."
        )
    return notes
