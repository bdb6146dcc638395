"""The estimation sample: designs learned from the data, and the rows coded by them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.data.columns import Column, Columns, ColumnType
from econ_binary.data.frames import check_column, read_frames
from econ_binary.errors import DataError, FormulaError, listing
from econ_binary.formula.design import Design
from econ_binary.numerics.matrix import Block
from econ_binary.numerics.partitions import InMemory, Partitions, add
from econ_binary.sample.dependence import depends_error, fingerprint, reads_outside_state
from econ_binary.sample.levels import GroupMeans, Levels, dummies_of
from econ_binary.sample.outcome import Outcome
from econ_binary.sample.reading import Rows, Specification, read_rows, rows_where
from econ_binary.sample.subset import how_to_filter, read_chosen_rows

if TYPE_CHECKING:
    from econ_binary.estimation.equations import Regression
    from econ_binary.sampling.clusters import Clusters
    from econ_binary.sampling.deletions import LeftOut


# --------------------------------------------------------------------------------------------------
# The estimation sample: designs learned from the data, and the rows coded through them.


class Dropped(Enum):
    """Why rows are not in a fit: in a summary's words, and in a table's if it says so at all."""

    MISSING = "missing", ""
    ZERO_WEIGHT = "zero weight", ""
    OUTSIDE_SUBSET = "outside the subset", ""
    SINGLETON = "singletons", "alone in a group"
    CONSTANT_OUTCOME = (
        "with no change of outcome in their group",
        "in groups whose outcome never changes",
    )
    SEPARATED_BY_EFFECTS = (
        "predicted perfectly by the effects",
        "predicted perfectly by the fixed effects",
    )
    SEPARATED = "predicted perfectly", "predicted perfectly"
    IMPOSSIBLE_FIT = "fitted outside (0, 1)", "with a fitted value outside (0, 1)"
    ALWAYS_TREATED = "treated from the first period", "treated from the first period"
    CLASS_LEFT_OUT = "of a class that a test leaves out", ""

    def __init__(self, in_summary: str, in_table: str) -> None:
        self.in_summary, self.in_table = in_summary, in_table


class NoRowsError(DataError):
    """A loaded result was asked for something that takes the rows of the fit."""


@dataclass(frozen=True)
class NoRows(Partitions[Any]):
    """The partitions of a loaded result. Any use of them says what to pass instead."""

    subset: str | None

    @property
    def in_memory(self) -> bool:
        return True

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        message = (
            "This needs the rows of the data, and a loaded result holds none. Pass them as data= "
            "where the call takes that, as in predict(data) and margins(data=data). For anything "
            "else, fit the model again."
        )
        if self.subset:
            message += (
                f" The model was fitted on the subset `{self.subset}`, and data= is not filtered. "
                f"For the original's numbers, {how_to_filter(self.subset)}."
            )
        raise NoRowsError(message)

    reading = map = reduce = fold = whole = rows = refuse


@dataclass(frozen=True)
class Part:
    """One partition: its data columns, and the same rows as numbers."""

    rows: Rows
    block: Block

    def where(self, keep: Array) -> Part:
        return Part(self.rows.where(keep), self.block.take(np.flatnonzero(keep)))


@dataclass(frozen=True)
class Coder:
    """All that coding rows needs from the estimation sample. It holds no data."""

    spec: Specification
    schema: dict[str, ColumnType]
    designs: tuple[Design, ...]
    outcomes: tuple[Outcome, ...]
    weight_scale: float
    absorbed: tuple[Levels, ...] = ()
    means: GroupMeans | None = None
    withheld: tuple[str, ...] = ()  # the columns whose ids a saved file left out

    @property
    def finest_absorbed(self) -> int:
        """The number of the absorbed factor that has the most levels."""
        return int(np.argmax([len(levels) for levels in self.absorbed]))

    @property
    def factor_levels(self) -> dict[str, Sequence[Any]]:
        """The levels of each factor of one column, in their own order."""
        return {
            factor.expression.columns[0]: factor.levels
            for design in self.designs
            for factor in design.factors.values()
            if factor.levels is not None and len(factor.expression.columns) == 1
        }

    def require_ids(self, purpose: str, but: Collection[str] = ()) -> None:
        if names := [name for name in self.withheld if name not in but]:
            raise DataError(
                f"The file leaves out the ids of {listing(names)}, and what belongs to each. "
                f"{purpose} needs them. Save the result with save(path, ids=True)."
            )

    def code(self, rows: Rows, outcome: bool = True, predicting: bool = False) -> Part:
        spec, columns, count = self.spec, rows.columns, len(rows)
        matrices = tuple(
            design.blank(count)
            if predicting and not spec.predicts_from(i)
            else design.matrix(design.values(columns), count)
            for i, design in enumerate(self.designs)
        )
        if self.means is not None:
            matrices += (self.means.matrix(matrices[0], columns),)
        y = self._classes(columns) if outcome else np.zeros(count, dtype=np.int8)
        weights = numbers_of(columns, spec.weights.column)
        block = Block(
            matrices,
            y,
            None if weights is None else weights * self.weight_scale,
            numbers_of(columns, spec.offset),
            dummies_of(self.absorbed, columns),
        )
        return Part(rows, block)

    def _classes(self, columns: Columns) -> Array:
        """Return each row's position in `Sample.labels`, or its share."""
        if self.spec.is_selected:
            y = self.outcomes[1].codes(columns)
            y[y == 1] += self.outcomes[0].codes(rows_where(columns, y == 1))
            return y
        y = self.outcomes[0].codes(columns)
        for further in self.outcomes[1:]:
            y = y * len(further.labels) + further.codes(columns)
        return y

    def codes_of(self, outcome: int, y: Array) -> Array:
        """Return one outcome's codes from those of the classes, and −1 where it is not observed."""
        if len(self.outcomes) == 1:
            return y
        if self.spec.is_selected:
            return np.minimum(y, 1) if outcome else y - 1
        return np.asarray(y // (2 - outcome) % 2)

    def fingerprints(self, part: Part) -> dict[str, Array]:
        learned = {code: f.learned for d in self.designs for code, f in d.factors.items()}
        return {
            e.code: fingerprint(e, part.rows.columns, learned.get(e.code, ()))
            for e in self.spec.expressions
            if reads_outside_state(e) and e.whole is None
        }

    def snapshot(self, part: Part) -> Part:
        """Detach the columns from the user's frame, sharing memory with the design where it can."""
        spec, shared = self.spec, self._shared(part.rows, part.block)
        # The codes stand for the ids, unless an effect can set one of them and must code it anew.
        ids = set(spec.absorbed_columns)
        ids = (
            set() if ids & set(spec.regressors()) else ids - set(replace(spec, absorbed=()).needs())
        )
        columns = {
            name: shared[name] if name in shared else values.copy()
            for name, values in part.rows.columns.items()
            if name not in ids
        }
        return Part(replace(part.rows, columns=columns), part.block)

    def selected(self, part: Part, keep: Array) -> Part:
        """Return the marked rows, with their columns sharing memory as in ``snapshot``."""
        rows, block = part.rows, part.block.take(np.flatnonzero(keep))
        shared = self._shared(rows, block)
        others = {name: values for name, values in rows.columns.items() if name not in shared}
        rows = replace(rows, columns=others).where(keep)
        return Part(replace(rows, columns=rows.columns | shared), block)

    def _shared(self, rows: Rows, block: Block) -> Columns:
        """Return the data columns that the first design holds as they are."""
        design, matrix = self.designs[0], block.designs[0]
        shared = {}
        dense = {int(column): j for j, column in enumerate(matrix.dense_columns)}
        for piece in design.pieces:
            if len(piece.codes) == 1 and piece.contrasts[0] is None:
                expression = design.factors[piece.codes[0]].expression
                if expression.source is None and rows.columns[expression.columns[0]].dtype == float:
                    shared[expression.columns[0]] = matrix.dense[:, dense[piece.start]]
        return shared

    def new_parts(
        self, frames: Partitions[pd.DataFrame], names: list[Any], outcome: bool, weights: bool
    ) -> Partitions[Part]:
        """Code new frames, whose columns are ``names``, with or without outcome and weights."""
        if self.spec.means_by:
            frames.whole("A prediction or an effect with mundlak=True")
        needed = self.spec.needs(predicting=True, outcome=outcome, weights=weights)
        if len(absent := [name for name in needed if name not in names]) > 1:
            raise DataError(
                f"The data have no columns {listing(absent, most=20)}, which the model needs. They "
                f"have {listing(names)}."
            )
        for name in needed:
            check_column(name, names, "the model needs it")
        return frames.reading(needed).map(lambda frame: self.read_new(frame, needed, outcome))

    def read_new(
        self, frame: pd.DataFrame, names: list[str], outcome: bool, lenient: bool = False
    ) -> Part:
        """Code new rows. ``lenient`` leaves out those that cannot be coded, and does not raise."""
        rows = conformed(read_rows(frame, self.spec, names), self.spec, self.schema, lenient)
        if lenient:
            factors = [
                f
                for i, d in enumerate(self.designs)
                if self.spec.predicts_from(i)
                for f in d.factors.values()
            ]
            for factor in factors:
                if (faulty := factor.faulty(factor.values(rows.columns))) is not None:
                    rows = rows.where(self.spec.units.intact(~faulty, rows.series))
        return self.code(rows, outcome, predicting=True)


def numbers_of(columns: Columns, name: str | None) -> Array | None:
    return np.array(columns[name], dtype=float) if name is not None and name in columns else None


def conformed(
    rows: Rows, spec: Specification, schema: dict[str, ColumnType], lenient: bool = False
) -> Rows:
    """Give each regressor the type and levels that it has in the whole estimation sample."""
    columns, known = dict(rows.columns), np.ones(len(rows), dtype=bool)
    for name in spec.typed_columns:
        if name not in columns:
            continue
        columns[name], unseen = schema[name].conform(rows.columns[name], name)
        unseen = [label for label in unseen if not pd.isna(label)]
        # Its expressions decide what they mean, and a choice model does so for an alternative.
        offered = name == spec.units.alternative and name not in spec.regressors() and not lenient
        if unseen and (offered or name not in spec.bare | spec.wrapped):
            columns[name], unseen = (
                schema[name].including(unseen).conform(rows.columns[name], name)[0],
                [],
            )
        if unseen and not lenient:
            raise DataError(
                f"`{name}` has {listing(map(repr, unseen), '')}, which the model has not seen. "
                f"Its levels are {listing(map(repr, schema[name].levels), '')}."
            )
        if unseen:
            known &= columns[name].codes >= 0
    rows = replace(rows, columns=columns)
    return rows.where(spec.units.intact(known, rows.series)) if lenient else rows


@dataclass(frozen=True)
class FixedEffects:
    """What code that knows nothing of absorbed factors may ask of them.

    These are the answers where there are none. `fixed_effects.nesting` gives the others.
    """

    rank: int = 0  # of the factors' dummies
    levels: tuple[int, ...] = ()  # how many levels of each factor have rows

    def crossing(self, sample: Sample, ways: Sequence[Clusters]) -> list[int]:
        """Number the factors that are not nested in any of these clusters."""
        return []

    def parameter_count(self, sample: Sample, ways: Sequence[Clusters]) -> int:
        """Return how many of the effects count in n − k, under these clusters."""
        return self.rank

    def residuals(self, columns: Array, rows: Block) -> Array:
        """Return what the effects leave of some columns, on these rows alone and unweighted."""
        return columns

    def implied_cluster(self, sample: Sample, resampled: bool) -> str | None:
        """Name the factor that gives the clusters, where the user names none."""
        return None

    def leaving_out(
        self, sample: Sample, rows_of: Callable[[Block], Regression], left_out: LeftOut
    ) -> Iterator[tuple[Array, Array | None]]:
        """Yield each set's X′(s, WX), and how leaving it out moves the effects."""
        return ((products, None) for products in left_out.sums(lambda b: rows_of(b).products()))


@dataclass(frozen=True)
class Sample:
    """The rows that a model uses, coded as numbers, with the `Coder` that codes new rows alike."""

    coder: Coder
    parts: Partitions[Part]
    names: list[Any]  # every column of the user's data
    rows_used: int
    nobs: int  # rows, or the sum of frequency weights; the weights always sum to this
    dropped: dict[Dropped, int]
    # The first partitions, with the fingerprints there of expressions that read outside state.
    expression_checksums: tuple[Partitions[Part], dict[str, Array]] | None = None
    rescaled: float = 1.0  # what the coder's weights were multiplied by when rows were dropped
    fixed_effects: FixedEffects = field(default_factory=FixedEffects)
    # The positions in the frame of rows that the absorbed effects predict perfectly. They are
    # among the dropped ones, but averages run over them too.
    perfectly_predicted: Array | None = None

    @property
    def spec(self) -> Specification:
        return self.coder.spec

    @property
    def has_rows(self) -> bool:
        return not isinstance(self.parts, NoRows)

    def require_rows(self) -> None:
        if isinstance(self.parts, NoRows):
            self.parts.refuse()

    @property
    def designs(self) -> tuple[Design, ...]:
        return self.coder.designs

    @property
    def outcome(self) -> Outcome:
        return self.coder.outcomes[0]

    @cached_property
    def blocks(self) -> Partitions[Block]:
        return self.parts.map(lambda part: part.block)

    @cached_property
    def labels(self) -> list[Any]:
        """The classes. With two outcomes they are the pairs of values."""
        outcomes = self.coder.outcomes
        if len(outcomes) == 1:
            return outcomes[0].labels
        spelled = [[f"{outcome.name}={label}" for label in outcome.labels] for outcome in outcomes]
        if self.spec.is_selected:
            unselected, selected = spelled[1]
            return [unselected, *(f"{label}, {selected}" for label in spelled[0])]
        return [", ".join(pair) for pair in itertools.product(*spelled)]

    @cached_property
    def class_weights(self) -> Array:
        count, outcome = len(self.labels), self.outcome

        def totals(block: Block) -> Array:
            if block.weights is None and not outcome.fractional:
                return np.array([np.count_nonzero(block.y == c) for c in range(count)], float)
            _, classes, weights = outcome.split(block.y, block.row_weights)
            return np.bincount(classes, weights, count).astype(float)

        return self.blocks.reduce(totals)

    def parts_with(self, columns: Sequence[tuple[str, Any]]) -> Partitions[Part]:
        """Return the parts with further columns of the data, each given after its option."""
        self.require_rows()
        for option, name in columns:
            check_column(name, self.names, option)
            if self.parts.in_memory and name not in self.parts.whole(option).rows.frame:
                raise DataError(
                    f"`{name}` ({option}) was left out of the pickle that this came from, which "
                    "holds only the columns that the fit read. Build the model again on the data."
                )
        return self.parts.reading([name for _, name in columns])

    def by_class(self) -> Sample:
        """Return the sample with each row of trials as two: its failures and its successes."""
        outcome = self.outcome
        if not outcome.fractional:
            return self

        def split(part: Part) -> Part:
            rows, y, weights = outcome.split(part.block.y, part.block.row_weights)
            columns = {name: values[rows] for name, values in part.rows.columns.items()}
            return Part(
                replace(part.rows, kept=part.rows.positions[rows], columns=columns),
                replace(part.block.take(rows), y=y, weights=weights),
            )

        spec = replace(self.spec, weights=self.spec.weights.by_class())
        return replace(self, coder=replace(self.coder, spec=spec), parts=self.parts.map(split))

    def require_rowwise(self, purpose: str, reads_outcome: bool = False) -> None:
        """Refuse a ``purpose`` that computes the formula anew, if it would come out differently."""
        for expression in self.spec.expressions:
            if expression.whole is not None:
                is_regressor = any(expression.code in design.factors for design in self.designs)
                if is_regressor or reads_outcome:
                    raise depends_error(expression.code, purpose)
        if self.expression_checksums is None:
            return
        parts, before = self.expression_checksums
        for code, now in parts.reduce(self.coder.fingerprints).items():
            if np.abs(now - before[code]).max() > 1e-10 * before[code][1]:
                raise FormulaError(
                    f"`{code}` no longer gives the values that it gave in the fit, which would "
                    f"spoil {purpose}. Something that it reads from outside the data has changed. "
                    "Restore that, or build the model again."
                )

    def new_parts(self, data: Any, outcome: bool = False) -> Partitions[Part]:
        """Code new data; None stands for the estimation sample."""
        if data is None:
            return self.parts
        self.coder.require_ids("A prediction")
        self.require_rowwise("a prediction on new data", outcome)
        frames, names = read_frames(data, like=self.spec.predictors)
        return self.coder.new_parts(frames, names, outcome, weights=outcome)

    def without(self, drop: Callable[[Block], Array], reason: Dropped) -> Sample:
        """Return the sample less the rows that ``drop`` marks."""
        return self.keeping(lambda part: ~drop(part.block), reason)

    def keeping(self, keep: Callable[[Part], Array], reason: Dropped | None = None) -> Sample:
        """Return the marked rows. With a ``reason``, the others count as dropped."""
        coder = self.coder
        rest = self._on(
            self.parts.map(lambda part: coder.selected(part, keep(part))), self.rescaled
        )
        dropped = {reason: self.rows_used - rest.rows_used} if reason else {}
        return replace(rest, dropped=add(self.dropped, dropped))

    def _on(self, parts: Partitions[Part], scale: float) -> Sample:
        """Return the sample on other rows, with the weights scaled to their observations."""
        used, weight = parts.reduce(lambda part: (len(part.block), part.block.total_weight))
        nobs = self.spec.weights.observations(used, weight)
        if used and nobs != weight:

            def rescaled(part: Part) -> Part:
                return Part(
                    part.rows, replace(part.block, weights=part.block.row_weights * nobs / weight)
                )

            parts, scale = parts.map(rescaled), scale * nobs / weight
        return replace(self, parts=parts, rows_used=used, nobs=nobs, rescaled=scale)

    def with_blocks(self, change: Callable[[Block], Block]) -> Sample:
        """Return the same rows, weights and clusters with other numbers in them."""

        def changed(part: Part) -> Part:
            return Part(part.rows, replace(change(part.block), dummies=part.block.dummies))

        return replace(self, parts=self.parts.map(changed))

    def equation(self, i: int) -> Sample:
        """Return one of two equations alone, on the rows where its outcome is observed."""
        coder = self.coder
        alone = self.where(lambda part: coder.codes_of(i, part.block.y) >= 0).with_blocks(
            lambda block: Block((block.designs[i],), coder.codes_of(i, block.y), block.weights)
        )
        designs, outcomes = (coder.designs[i],), (coder.outcomes[i],)
        return replace(alone, coder=replace(coder, designs=designs, outcomes=outcomes))

    def where(self, keep: Callable[[Part], Array]) -> Sample:
        """Return the marked rows of a selected sample. In any other, that is all of them."""
        if not self.spec.is_selected:
            return self
        return self._on(self.parts.map(lambda part: part.where(keep(part))), self.rescaled)

    def for_averages(self) -> Sample:
        """Return the rows that have a prediction, whether or not the fit used them."""
        return self.with_perfectly_predicted().where(lambda part: part.rows.known)

    def with_perfectly_predicted(self) -> Sample:
        """Return the sample together with the rows that the absorbed effects predict perfectly."""
        return self if self.perfectly_predicted is None else self._with_perfectly_predicted

    @cached_property
    def _with_perfectly_predicted(self) -> Sample:
        # Coding the rows again spares a fit the memory of a second design.
        coder, spec, used = self.coder, self.spec, self.parts.whole("Absorbed effects").rows
        wanted = np.zeros(len(used.frame), dtype=bool)
        wanted[used.positions] = wanted[self.perfectly_predicted] = True
        rows = read_chosen_rows(spec, used.frame)
        part = coder.code(conformed(rows.where(wanted[rows.positions]), spec, coder.schema))
        return replace(self._on(InMemory(part), 1.0), perfectly_predicted=None)

    def matched_rows(self, other: Sample) -> tuple[Array, Array]:
        """Return an order of each sample's rows in which they stand side by side."""
        parts = [s.parts.whole("lr_test() against another result") for s in (self, other)]
        indexes = [part.rows.labels for part in parts]
        if indexes[0].equals(indexes[1]) and np.array_equal(parts[0].block.y, parts[1].block.y):
            return np.arange(self.rows_used), np.arange(other.rows_used)
        # An index may repeat or mix numbers with text, so the rows' own values break the ties.
        shared = [name for name in self.spec.needs() if name in other.names]
        keys = [
            pd.util.hash_pandas_object(part.rows.frame[shared].iloc[part.rows.positions])
            for part in parts
        ]
        return np.argsort(keys[0].to_numpy()), np.argsort(keys[1].to_numpy())

    def same_rows(self, other: Sample) -> bool:
        """Compare the rows used, their outcomes and their weights."""

        def digest(part: Part) -> list[int]:
            index = part.rows.labels
            rows = pd.DataFrame(
                {"y": part.block.y, "weight": part.block.row_weights.round(9)}, index=index
            )
            return [int(pd.util.hash_pandas_object(rows).to_numpy().sum()), len(rows)]

        digested, rows = self.parts.reduce(digest)
        theirs, their_rows = other.parts.reduce(digest)
        return rows == their_rows and (digested - theirs) % 2**64 == 0


# --------------------------------------------------------------------------------------------------
# What rounding the data to single precision, Stata's usual type, has done to a design.


ROWS = 200  # they need to show only the size of the errors
LARGEST_SHARE = 1e-3  # of a column's size. A larger change is a jump, as at x == 0.2


def rounding_errors(sample: Sample, design: int = 0, columns: Array | slice = slice(None)) -> Array:
    """Return E, such that ‖E·v‖ is the typical rounding error in the design times v.

    The data are shaken by their own errors, so E follows them through any term of the formula.
    """
    source = sample.designs[design]

    def of_part(part: Part) -> Array:
        count, random = len(part.block), np.random.default_rng(0)
        rows = random.choice(count, min(ROWS, count), replace=False)
        data = {name: values[rows] for name, values in part.rows.columns.items()}
        rounded = [name for name in source.formula.columns if _is_rounded(data[name])]
        if not rounded:
            return np.zeros((0, source.width))
        shaken = data | {name: _shaken(data[name], random) for name in rounded}
        before = source.values(data)
        after = {f.code: f.values(shaken) for f in source.reading(rounded) if f.levels is None}
        x, moved = (source.matrix(v, len(rows)).toarray() for v in (before, before | after))
        small = np.abs(moved - x) < LARGEST_SHARE * np.abs(x).max(axis=0)
        return np.asarray(np.where(small, moved - x, 0) / np.sqrt(len(rows)))

    return sample.parts.reduce(of_part, lambda a, b: max(a, b, key=len))[:, columns]


def _is_rounded(values: Column) -> bool:
    """Tell whether a column was stored in single precision, even if it was widened later."""
    if values.dtype.kind != "f":
        return False
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    if not np.array_equal(single, values, equal_nan=True):
        return False
    whole = (np.rint(single) == single) & ((np.abs(single) < 2**24) | (values.dtype != np.float32))
    return bool(((single.view(np.int32) & 3 > 0) & ~whole & np.isfinite(single)).any())


def _shaken(values: Array, random: np.random.Generator) -> Array:
    spacing = np.spacing(values.astype(np.float32)).astype(float)
    return np.asarray(values + spacing * random.uniform(-0.5, 0.5, len(values)))
