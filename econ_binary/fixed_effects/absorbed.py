"""What every model with absorbed effects shares: which rows it uses, and what it counts."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.errors import DataError, counted, listing
from econ_binary.estimation.equations import KEPT, Regression
from econ_binary.estimation.parameters import (
    ParameterMap,
    design_parameters,
    shortened,
    single_levels,
)
from econ_binary.fixed_effects.prediction import AbsorbedPredictor
from econ_binary.fixed_effects.projection import (
    Projection,
    Structure,
    Within,
    find_structure,
    without_effects,
)
from econ_binary.notes import Note, NoteKind, in_words
from econ_binary.numerics.basis import Basis, Rounding
from econ_binary.numerics.families import Response
from econ_binary.numerics.matrix import Block, Dummies, Tables
from econ_binary.numerics.partitions import Partitions
from econ_binary.sample.sample import Dropped, FixedEffects, Part, Sample, rounding_errors
from econ_binary.sampling.clusters import Clusters
from econ_binary.sampling.deletions import LeftOut

# --------------------------------------------------------------------------------------------------
# Find the rows that absorbed effects fit perfectly, and that say nothing about the slopes.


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
    """Count, for each level, the rows that it loses when these singletons are dropped."""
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


def prune(dummies: Dummies, y: Array, directions: Iterable[Array] = ()) -> Pruning:
    """Drop perfectly predicted rows until none is left that one or two factors predict.

    ``found`` holds directions that are known to predict some rows, scaled as ``Pruning.direction``.
    """
    kept = np.ones(len(y), dtype=bool)
    # A share between 0 and 1 counts as both.
    events, others = dummies.sums(y > 0), dummies.sums(y < 1)
    rounds: list[tuple[Array, Array]] = []  # the levels that move in each round, and how fast
    constant, known = 0, iter(directions)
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
        reach = [np.abs(of_factor).max() for of_factor in dummies.split(direction)]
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
            by_factor = rows.split(direction)
            by_factor[i][:], by_factor[j][:] = rank[: rows.sizes[i]], -rank[rows.sizes[i] :]
            return direction
    return None


# --------------------------------------------------------------------------------------------------
# How absorbed factors lie in the clusters, and how many parameters they then count for.


LEAST_LEVELS_TO_CLUSTER = 10
NO_ROWS, SEVERAL = -1, -2  # in place of a level's cluster


def _is_nested(sample: Sample, factor: int, clusters: Clusters) -> bool:
    """Tell whether each level of an absorbed factor lies within one cluster."""
    levels = sample.coder.absorbed[factor]
    if set(clusters.sources) <= set(levels.columns):
        return True
    if len(levels) < clusters.count:
        return False

    def homes(part: Part) -> Array:
        codes, cluster_codes = part.block.absorbed.codes[factor], clusters.codes(part)
        home = np.full(len(levels), NO_ROWS)
        home[codes] = cluster_codes
        home[codes[home[codes] != cluster_codes]] = SEVERAL
        return home

    def merge(a: Array, b: Array) -> Array:
        alike = (a == b) | (b == NO_ROWS)
        return np.select([alike, a == NO_ROWS], [a, b], SEVERAL)

    return SEVERAL not in sample.parts.reading(clusters.sources).reduce(homes, merge)


class AbsorbedFactors(FixedEffects):
    """What clustered standard errors and the jackknife need to know of the absorbed factors."""

    def crossing(self, sample: Sample, ways: Sequence[Clusters]) -> list[int]:
        factors = range(len(self.levels))
        return [f for f in factors if not any(_is_nested(sample, f, way) for way in ways)]

    def parameter_count(self, sample: Sample, ways: Sequence[Clusters]) -> int:
        """Return the rank of the dummies, without the factors that are nested in clusters.

        Such a factor's effects cost a clustered variance nothing beyond one constant, since its
        sums treat each cluster as one observation. This is how fixest and reghdfe count.
        """
        crossing = self.crossing(sample, ways)
        if len(crossing) == len(self.levels):
            return self.rank
        if len(crossing) < 2:
            return self.levels[crossing[0]] if crossing else 1
        tables = sample.blocks.reduce(lambda block: block.absorbed.only(crossing).tables())
        return find_structure(tables).rank

    def residuals(self, columns: Array, rows: Block) -> Array:
        return without_effects(columns, rows.absorbed.occupied())

    def implied_cluster(self, sample: Sample, resampled: bool) -> str | None:
        """Name the first absorbed factor that has enough levels to cluster by.

        The largest factor would be a poor choice: it is often time, and residuals are correlated
        across periods.
        """
        coder = sample.coder
        for factor, used in zip(coder.absorbed, self.levels, strict=True):
            if used >= LEAST_LEVELS_TO_CLUSTER:
                return factor.name
        # Even of few groups, each must be drawn whole.
        return coder.absorbed[coder.finest_absorbed].name if resampled else None

    def leaving_out(
        self, sample: Sample, rows_of: Callable[[Block], Regression], left_out: LeftOut
    ) -> Iterator[tuple[Array, Array | None]]:
        """Fit the effects again without each set.

        The columns X are orthogonal to the dummies D in all rows, but not once some are left out.
        With S = D′WX and r = D′s in the set, and A = D′WD in the others, the set's information
        grows by S′A⁻S and its score by S′A⁻r.
        """

        def sums(block: Block) -> tuple[Array, sparse.csr_array, Tables]:
            rows, dummies = rows_of(block), block.absorbed
            weighted = rows.weighted()
            by_level = sparse.csr_array(dummies.sums(weighted))
            return rows.columns.T @ weighted, by_level, dummies.tables(rows.curvature).summed()

        def counts() -> Tables:
            return sample.blocks.reduce(lambda b: b.absorbed.counts(np.abs(rows_of(b).curvature)))

        whole = sample.blocks.reduce(lambda b: b.absorbed.tables(rows_of(b).curvature).summed())
        totals = np.concatenate(whole.totals)
        structure = functools.cache(lambda: find_structure(whole, counts))
        for products, by_level, tables in left_out.sums(sums):
            weights = np.concatenate(tables.totals)
            # In a level that lies wholly in the set both sums are zero, but for rounding error.
            shared = (weights != 0) & (np.abs(totals - weights) > KEPT * totals)
            if not shared.any():
                yield products, None
                continue
            crossing = by_level.toarray() * shared[:, None]
            effects = Projection(structure(), whole.less(tables, 1 - KEPT)).solve(crossing)
            yield products + crossing[:, 1:].T @ effects, effects


# --------------------------------------------------------------------------------------------------
# What every model with absorbed effects shares: its rows, its parameters and its predictor.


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
    """The rows that inform the slopes, and the absorbed effects that those rows identify."""

    sample: Sample
    structure: Structure
    present: Array  # marks the levels that have rows
    direction: Array | None = None  # of a binary link, as in Pruning
    directions: tuple[Array, ...] = ()  # the directions in it that only a fit could find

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


def without_perfectly_predicted(sample: Sample, directions: Sequence[Array] = ()) -> Absorbed:
    """Prepare a binary link. The rows that the effects predict perfectly are dropped."""
    part = sample.parts.whole("A binary link with absorbed effects, unlike the LPM,")
    dummies = part.block.absorbed
    pruning = prune(dummies, part.block.y, directions)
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
            perfectly_predicted=part.rows.positions[~pruning.kept],
        )
        _check_rows_left(sample, "is in a level whose outcome never varies")
    for of_factor in dummies.split(pruning.direction):
        of_factor[-1] = np.nan  # the level of the values that were never seen
    return Absorbed.of(sample, direction=pruning.direction, directions=tuple(directions))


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
