"""Groups so short that a parameter for each biases a likelihood's slopes (Neyman and Scott)."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from econ_binary.notes import Note, NoteKind
from econ_binary.sample.relatives import sibling_dummies
from econ_binary.sample.sample import Sample
from econ_binary.sample.variables import describe_variables

SHORT = 20  # rows for each effect; a logit's slopes are too large by about 1 / rows
TOO_SHORT_TO_CORRECT = 5
LEAST_DUMMIES = 20  # a factor with fewer levels is a category, and its sample is simply small
FEW_FURTHER_EFFECTS = 0.1  # as a share of the largest factor's levels


ROWS_PER_EFFECT = "`{groups}` has an effect for every {rows:.1f} rows"
NOT_CORRECTED = NoteKind(
    "short groups",
    ROWS_PER_EFFECT + ", and the slopes are not corrected for incidental parameters.",
)
CORRECTED_TOO_SHORT = NoteKind(
    "groups too short to correct",
    ROWS_PER_EFFECT + f", and the correction is meant for {TOO_SHORT_TO_CORRECT} or more.",
)


class GroupLength(NamedTuple):
    columns: tuple[str, ...]  # whose combinations are the groups
    rows: float  # observations for each effect
    absorbed: bool
    dummies: tuple[str, ...] = ()  # in place of the columns, where the user made the dummies

    @property
    def name(self) -> str:
        return ":".join(self.columns) or f"{self.dummies[0]} … {self.dummies[-1]}"


def absorbed_groups(sample: Sample) -> GroupLength:
    """Return the finest absorbed factor. A few period effects do not make its groups shorter."""
    finest = int(np.argmax(sample.fixed_effects.levels))
    effects = sample.fixed_effects.levels[finest]
    if sample.fixed_effects.rank > (1 + FEW_FURTHER_EFFECTS) * effects:
        effects = sample.fixed_effects.rank
    return GroupLength(sample.coder.absorbed[finest].columns, sample.nobs / effects, True)


def short_dummies(
    sample: Sample, omitted: Collection[str] = (), short: int = SHORT
) -> list[GroupLength]:
    """Return the factors before the bar whose groups have fewer than ``short`` rows.

    ``omitted`` names the design columns that the fit left out.
    """
    design, short_terms = sample.designs[0], []
    for piece in design.pieces:
        if piece.width + 1 >= LEAST_DUMMIES and all(c is not None for c in piece.contrasts):
            columns = set(design.names[piece.start : piece.start + piece.width])
            rows = sample.nobs / (len(columns.difference(omitted)) + 1)
            short_terms.append(GroupLength(tuple(design.variables[piece.start]), rows, False))
    bare = [name for name in sample.spec.formulas[0].columns if name in sample.spec.bare]
    if len(bare) + 1 >= max(LEAST_DUMMIES, sample.nobs / short):
        short_terms += _ready_made(sample, bare, omitted)
    return [groups for groups in short_terms if groups.rows < short]


def _ready_made(sample: Sample, names: list[str], omitted: Collection[str]) -> list[GroupLength]:
    variables = describe_variables(sample)
    binary = [name for name in names if variables[name].is_binary and name not in omitted]
    return [
        GroupLength((), sample.nobs / (len(dummies) + 1), False, dummies)
        for dummies in sibling_dummies(sample, binary)
        if len(dummies) + 1 >= LEAST_DUMMIES
    ]


def short_groups(sample: Sample, omitted: Collection[str] = ()) -> GroupLength | None:
    """Return the factor, absorbed or as dummies, with the shortest groups, if they are short."""
    short = short_dummies(sample, omitted)
    if sample.coder.absorbed and (absorbed := absorbed_groups(sample)).rows < SHORT:
        short.insert(0, absorbed)
    return min(short, key=lambda groups: groups.rows, default=None)


def incidental_notes(sample: Sample, omitted: Collection[str], corrected: bool) -> list[Note]:
    """State the length of short groups, where the user named an estimator that they bias."""
    groups = None if sample.spec.units.together else short_groups(sample, omitted)
    if groups is None or (corrected and groups.rows >= TOO_SHORT_TO_CORRECT):
        return []
    kind = CORRECTED_TOO_SHORT if corrected else NOT_CORRECTED
    return [kind(groups=groups.name, rows=groups.rows)]
