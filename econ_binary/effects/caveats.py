"""What a reader must know of how an effect was defined."""

from __future__ import annotations

from collections.abc import Sequence

from econ_binary.effects.averaging import Query
from econ_binary.formula.relatives import Relations
from econ_binary.formula.sample import Coder
from econ_binary.formula.variables import Variable
from econ_binary.notes import Note, NoteKind, noted

MOVES_WITH = NoteKind(
    "moves with its parents",
    "`{column}` is made from {parents:names}, and moves with {parents:it|them}.",
)
MOVES_ALONE = NoteKind(
    "moves alone", "`{column}` is made from {parents:names}, but here it moves alone."
)
_SIBLINGS = "{dummies:names} are never 1 together, so each is compared with "
AGAINST_ONE = NoteKind("dummies with a base", _SIBLINGS + "`{base}`.")
AGAINST_NONE = NoteKind("dummies without a base", _SIBLINGS + "none of them.")
STEP_AT_MEANS = NoteKind(
    "step at the means",
    "{steps:each} is computed from the means, so it is fully on or off.",
    "To hold it at its share, make it a column of the data.",
    warns=True,
)
GROUPS_OUTSIDE = NoteKind(
    "groups outside the model",
    "{columns:each} is not in the model, so the groups differ here only through their regressors.",
    "To ask whether it matters, add it to the formula.",
)


def relation_notes(relations: Relations, queries: list[Query], atmeans: bool) -> list[Note]:
    """Say which columns moved together."""
    moved = {name for query in queries for name in query.held | query.sloped}
    following = {c.name for q in queries for c in relations.moving_with(q.held | q.sloped, q.held)}
    notes = []
    for column in relations.children:
        if column.name in following or (atmeans and column.name not in moved):
            notes.append(MOVES_WITH(column=column.name, parents=column.parents))
        elif column.name in moved:
            notes.append(MOVES_ALONE(column=column.name, parents=column.parents))
    for names in relations.siblings:
        if any(query.held & set(names) for query in queries):
            base = relations.references.get(names)
            notes.append(
                AGAINST_ONE(dummies=names, base=base) if base else AGAINST_NONE(dummies=names)
            )
    return notes


def scope_notes(
    coder: Coder,
    variables: dict[str, Variable],
    queries: list[Query],
    by: Sequence[str],
    atmeans: bool,
) -> list[Note]:
    """Say what the means do to a step, and what groups outside the model can show."""
    notes = []
    fixed = set.intersection(
        *({s.name for s in query.settings if not s.added} for query in queries)
    )
    averaged = {name for name, v in variables.items() if v.levels is None} - fixed
    factors = (f for design in coder.designs for f in design.reading(averaged))
    if atmeans and (steps := [f.code for f in factors if f.levels is not None]):
        notes.append(noted(STEP_AT_MEANS(steps=steps)))
    inside = {*variables, *coder.spec.absorbed_columns}
    if outside := [name for name in by if name not in inside]:
        notes.append(GROUPS_OUTSIDE(columns=outside))
    return notes
