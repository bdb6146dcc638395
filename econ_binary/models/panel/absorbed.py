"""What every model with absorbed effects shares: its rows, its parameters and its predictor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, counted, listing
from econ_binary.estimation.parameters import (
    ParameterMap,
    design_parameters,
    shortened,
    single_levels,
)
from econ_binary.formula.rounding import rounding_errors
from econ_binary.formula.sample import Dropped, Sample
from econ_binary.notes import Note, NoteKind, in_words
from econ_binary.numerics.absorbed_prediction import AbsorbedPredictor
from econ_binary.numerics.absorption import Structure, find_structure
from econ_binary.numerics.basis import Basis, Rounding
from econ_binary.numerics.dummies import Tables
from econ_binary.numerics.families import Response
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.partitions import Partitions
from econ_binary.numerics.pruning import prune, singleton_levels
from econ_binary.numerics.within import Within
from econ_binary.sampling.nesting import AbsorbedFactors

CAUSES = (Dropped.SINGLETON, Dropped.CONSTANT_OUTCOME, Dropped.SEPARATED_BY_EFFECTS)
_SPANNED = "{omitted:each} is omitted: the absorbed effects of {factors:names}"
SPANNED = NoteKind(
    "spanned by effects", _SPANNED + " determine it in the rows used.", in_table=False
)
SPANNED_JOINTLY = NoteKind(
    "spanned by effects and columns",
    _SPANNED + ", together with {others:names}, determine it in the rows used.",
    in_table=False,
)
MOST_CELLS = 400_000_000  # of dummies before the bar, which are written out


@dataclass(frozen=True)
class Absorbed:
    """The rows that say something about the slopes, and the effects that they determine."""

    sample: Sample
    structure: Structure
    present: Array  # marks the levels that have rows
    direction: Array | None = None  # of a binary link, as in Pruning
    found: tuple[Array, ...] = ()  # the directions in it that only a fit could find

    @staticmethod
    def of(sample: Sample, **further: Any) -> Absorbed:
        _check_width(sample)
        tables = tables_of(sample.blocks)
        structure = find_structure(tables, partial(counts_of, sample.blocks))
        levels = tuple(int(np.count_nonzero(totals)) for totals in tables.totals)
        sample = replace(sample, fixed_effects=AbsorbedFactors(structure.rank, levels))
        return Absorbed(sample, structure, np.concatenate(tables.totals) > 0, **further)

    @property
    def names(self) -> str:
        return listing(levels.name for levels in self.sample.coder.absorbed)


def slope_columns(block: Block, design: int = 0) -> Array:
    """Return a design without its intercept, whose place the effects take."""
    return block.designs[design].toarray()[:, 1:]


def slope_rounding(sample: Sample, design: int = 0) -> Rounding:
    return partial(rounding_errors, sample, design, slice(1, None))


def tables_of(blocks: Partitions[Block]) -> Tables:
    return blocks.reduce(lambda block: block.absorbed.tables(block.weights))


def counts_of(blocks: Partitions[Block]) -> Tables:
    return blocks.reduce(lambda block: block.absorbed.counts(block.weights))


def _check_width(sample: Sample) -> None:
    for design in sample.designs:
        widest = max(design.pieces, key=lambda piece: piece.width)
        rows = sample.rows_used if sample.parts.in_memory else 0
        levels = sum(map(len, sample.coder.absorbed))
        if widest.slots is not None and widest.width * max(rows, levels) > MOST_CELLS:
            raise DataError(
                f"`{':'.join(widest.codes)}` makes {widest.width:,} columns, too many to write out "
                "beside absorbed effects on so many rows. Move it after the bar."
            )


def _singletons(sample: Sample) -> Array:
    weights = sample.spec.weights
    return singleton_levels(
        sample.blocks.map(lambda block: (block.absorbed, weights.sizes(block.weights)))
    )


def without_singletons(sample: Sample) -> Absorbed:
    """Prepare least squares. A row that is alone in its level is fitted exactly, and is dropped."""
    marked = _singletons(sample)
    if marked.any():
        sample = sample.without(lambda block: block.absorbed.touches(marked), Dropped.SINGLETON)
        _check_rows_left(sample, "is alone in its level")
        if not sample.class_weights.all():
            raise DataError("Once the singletons are dropped, every row has the same outcome.")
    return Absorbed.of(sample)


def without_settled(sample: Sample, found: Sequence[Array] = ()) -> Absorbed:
    """Prepare a binary link. The rows that the effects predict perfectly are dropped."""
    part = sample.parts.whole("A binary link with absorbed effects, unlike the LPM,")
    dummies = part.block.absorbed
    pruning = prune(dummies, part.block.y, found)
    earlier = {cause: rows for cause, rows in sample.dropped.items() if cause not in CAUSES}
    sample = replace(sample, dropped=earlier)
    if not pruning.kept.all():
        # A singleton with a share between 0 and 1 has a finite effect, and stays.
        alone = int(np.sum(dummies.touches(_singletons(sample)) & ~pruning.kept))
        alone = min(alone, pruning.constant)
        causes = dict(
            zip(CAUSES, (alone, pruning.constant - alone, pruning.separated), strict=True)
        )
        sample = replace(
            sample.without(lambda block: ~pruning.kept, Dropped.CONSTANT_OUTCOME),
            dropped=sample.dropped | causes,
            settled=part.rows.positions[~pruning.kept],
        )
        _check_rows_left(sample, "is in a level whose outcome never varies")
    for own in dummies.split(pruning.direction):
        own[-1] = np.nan  # the level of the values that were never seen
    return Absorbed.of(sample, direction=pruning.direction, found=tuple(found))


def _check_rows_left(sample: Sample, fault: str) -> None:
    if not sample.rows_used:
        names = listing(levels.name for levels in sample.coder.absorbed)
        raise DataError(
            f"No rows are left: with effects for {names}, every row {fault}, or is once such rows "
            "are dropped. Fixed effects use only changes within a group, so absorb larger groups."
        )


def with_intercept(basis: Basis) -> Basis:
    """Restate a basis of the slope columns for the whole design. The intercept gets nothing."""

    def padded(array: Array) -> Array:
        return np.insert(array, 0, 0, axis=0)

    probe = None if basis.probe is None else padded(basis.probe)
    return Basis(
        padded(basis.transform), basis.gram, padded(basis.null), basis.kept + 1, probe=probe
    )


def omissions(absorbed: Absorbed, basis: Basis, design: int = 0) -> list[Note]:
    """Return a note for each column that a basis of the whole design leaves out."""
    source, notes = absorbed.sample.designs[design], []
    for position, vector in zip(basis.omitted, basis.null.T, strict=True):
        others = [source.names[j] for j in np.flatnonzero(vector) if j != position]
        name, factors = source.names[position], [f.name for f in absorbed.sample.coder.absorbed]
        notes.append(
            SPANNED_JOINTLY(omitted=name, factors=factors, others=others)
            if others
            else SPANNED(omitted=name, factors=factors)
        )
    return single_levels(source) + shortened(notes)


def slope_parameters(absorbed: Absorbed, basis: Basis) -> ParameterMap:
    """Name the slopes, and refuse a model that has none, or no more rows than parameters."""
    sample = absorbed.sample
    if not basis.rank:
        reasons = " ".join(in_words(omissions(absorbed, basis)))
        raise DataError(
            f"No slope is left to estimate beside the absorbed effects. {reasons} Add a regressor "
            "that changes within their levels.".replace("  ", " ")
        )
    if sample.nobs <= basis.rank + sample.fixed_effects.rank:
        raise DataError(
            f"There are {counted(sample.nobs, 'observation')} for {counted(basis.rank, 'slope')} "
            f"and {counted(sample.fixed_effects.rank, 'absorbed effect')}. A fit needs more "
            "observations than parameters: use fewer terms or more rows."
        )
    return ParameterMap(design_parameters(sample, 0, basis), basis.transform, null=basis.null)


def predictor_of(
    absorbed: Absorbed, response: Response, within: Within, effects: Array
) -> AbsorbedPredictor:
    probe = within.basis.probe
    return AbsorbedPredictor(
        response,
        with_intercept(within.basis),
        np.where(absorbed.present, effects, np.nan),
        absorbed.structure.probe,
        None if probe is None else within.fitted @ probe,
        absorbed.direction,
    )
