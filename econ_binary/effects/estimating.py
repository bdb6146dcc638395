"""From the effects that are asked for to their estimates, Jacobians and notes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from econ_binary.common import Array
from econ_binary.effects.averaging import Averager, Averages, Query, Setting, averages
from econ_binary.effects.requests import Effect, Where, settings_grid
from econ_binary.effects.unconditional import (
    GIVEN_THE_GROUPS,
    Residuals,
    SampledRows,
    by_replicate_weights,
    dummies_fit_clusters,
    hides_levels,
    hides_noise,
    with_concentrated,
    with_groups_fixed,
    without_errors,
)
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.keys import EstimateKey, Measure
from econ_binary.inference.fit import Fit
from econ_binary.inference.quantities import Quantities
from econ_binary.notes import Note, NoteKind, noted
from econ_binary.sample.outcome import Subject
from econ_binary.sample.relatives import Regressors, Relations
from econ_binary.sample.sample import Coder, Part, Sample
from econ_binary.sample.variables import ByGroups, Variable, find_groups
from econ_binary.sampling.replicated import ReplicatedDesign

# --------------------------------------------------------------------------------------------------
# What a reader must know of how an effect was defined.


MOVES_WITH = NoteKind(
    "moves with its parents",
    "`{column}` is made from {parents:names}, and moves with {parents:it|them}.",
)
MOVES_ALONE = NoteKind(
    "moves alone", "`{column}` is made from {parents:names}, but here it moves alone."
)
_SIBLINGS = "{dummies:names} are never 1 together, so each is compared with "
AGAINST_ONE = NoteKind("dummies with a base", _SIBLINGS + "`{base}`.")
AGAINST_NONE = NoteKind("dummies without a base", _SIBLINGS + "the rows where all are 0.")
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
    """Return the notes on a step taken at the means, and on by= groups that the model lacks."""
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


# --------------------------------------------------------------------------------------------------
# From the effects that are asked for to their estimates and Jacobians.


MOST_ESTIMATES = 200_000
MOST_JACOBIAN_CELLS = 50_000_000

Cell = tuple[Effect, tuple[Setting, ...]]  # an effect at one combination of the at= values


MADE_ANEW = NoteKind(
    "columns made anew",
    "In data=, {columns:names} did not follow from {parents:names} as in the fit, and "
    "{columns:is|are} made anew.",
    "related=False takes {columns:it|them} as given.",
    "{columns:names} {columns:is|are} made anew from {parents:names}.",
)
WITHHELD = NoteKind("effect withheld", "Withheld: {labels:names}.", "{cause}", warns=True)
_UNIDENTIFIED = "Not identified: {labels:names}."
NOT_IDENTIFIED = NoteKind(
    "effect not identified",
    _UNIDENTIFIED,
    "There are two possible causes. The variable may always move together with another column, so "
    "the data cannot tell their effects apart. Remove the collinear column (see .omitted). Or a "
    "combination of levels may have no rows. Then merge the rare levels, or use by= to get the "
    "combinations that have rows.",
    in_table=False,
    warns=True,
)
UNKNOWN_LEVELS = NoteKind(
    "levels without an effect",
    _UNIDENTIFIED,
    "It needs each row's effect of {columns:names}, and the fit has none for a singleton, which "
    "it drops, or for a level that it has not seen. Leave such rows out of data=, and any that "
    "need a column in .omitted.",
    in_table=False,
    warns=True,
)


@dataclass(frozen=True)
class Estimator:
    """Estimates effects from a fit and the rows to average over.

    The estimates are ordered by outcome, then by cell, then by the group of ``by=``.
    """

    fit: Fit
    sample: Sample  # the rows to average over
    regressors: Regressors  # of the estimation sample
    subject: Subject
    notes: list[Note] = field(default_factory=list)
    equations: Equations | None = None  # of the fit, for errors that need more than the state
    # Whether the errors count the sampling of the rows too. None: as a survey design does.
    unconditional: bool | None = None
    related: bool = True  # whether ready-made columns move with those that they were made from
    foreign: bool = False  # whether the rows are those of data=

    @cached_property
    def relations(self) -> Relations:
        return self.regressors.relations(self.related, self.sample)

    def with_relatives_updated(self) -> Self:
        """Recompute the ready-made columns in ``data=``.

        A user who builds a scenario may change age, and leave its ready-made square as it was.
        """
        if not self.foreign or not self.related or self.fit.coder.withheld:
            return self
        relations, coder = self.relations, self.fit.coder
        stale = self.sample.parts.reduce(lambda p: relations.stale(p.rows.columns), operator.or_)
        if not stale:
            return self
        derived = [c for c in relations.children if c.name in stale]
        derived += relations.moving_with(stale)

        def updated(part: Part) -> Part:
            rows = replace(part.rows, columns=relations.recomputed(part.rows.columns, derived))
            return coder.code(rows, outcome=False, predicting=True)

        parents = dict.fromkeys(name for column in derived for name in column.parents)
        note = MADE_ANEW(columns=sorted(stale), parents=parents)
        sample = replace(self.sample, parts=self.sample.parts.map(updated))
        return replace(self, sample=sample, notes=[*self.notes, note])

    def estimate(
        self,
        measure: Measure,
        effects: list[Effect],
        where: Where,
        only: Hashable,
        link: str | None,
    ) -> Quantities:
        """``link`` is the scale on which the averages are combined: None, "log" or "logit"."""
        fit, sample = self.fit, self.sample
        if where.at is not None:
            sample.require_rowwise("marginal effects")
        grid = settings_grid(where.at, self.regressors.variables, only)
        groups = find_groups(sample, where.by)
        if where.atmeans:
            sample.require_rowwise("effects at the means")
        self._check_count(len(effects) * len(grid) * len(groups.cells))
        cells = list(itertools.product(effects, grid))
        of_levels = effects[0].is_prediction
        moves = bool(not of_levels or where.at or where.atmeans)
        relations = self.relations if moves else Relations(self.regressors.variables)
        doubts = _doubts(cells, relations)
        queries, combination = _combination(cells, relations)
        self.notes.extend(relation_notes(relations, queries, where.atmeans))
        self.notes.extend(
            scope_notes(fit.coder, relations.variables, queries, groups.names, where.atmeans)
        )
        averager = Averager(fit.coder, fit.predictor, relations, queries)
        outcomes = len(fit.predictor.outcomes or [None])
        doubted = np.tile(np.repeat(list(map(bool, doubts)), len(groups.cells)), outcomes)
        transform = fit.parameter_map.transform
        absolute = averages(averager, sample, groups, where.atmeans)
        relative = averages(replace(averager, relative=True), sample, groups, False)
        free = [self._effects_cancel(effect, link) for effect, _ in cells]
        if not all(free):
            fit.coder.require_ids("This average")
        cancelling = np.flatnonzero(np.repeat(free, len(groups.cells)))

        def evaluate(coefficients: Array, over: Any = absolute) -> tuple[list[Averages], Array]:
            evaluated = over(coefficients)
            numbers = _combined(evaluated, combination, link)
            # Rows of data= may have levels without an effect, which some estimates do not need.
            if len(saved := cancelling[np.isnan(numbers[cancelling, 0])]):
                numbers[saved] = _combined(relative(coefficients), combination, link)[saved]
            numbers[doubted] = np.nan
            return evaluated, numbers

        totals, computed = evaluate(fit.coefficients)
        keys = _keys(fit.predictor.outcomes, cells, groups)
        self._note_unidentified(keys, np.where(doubted, 0, computed[:, 0]), cancelling)
        self._note_doubts(cells, doubts)
        of_slopes, absorbed = np.hsplit(computed[:, 1:], [len(fit.coefficients)])
        quantities = Quantities(
            measure=measure,
            keys=keys,
            values=computed[:, 0],
            jacobian=np.hstack([of_slopes @ transform, absorbed]),
            covariance=fit.covariance,
            recompute=lambda point: evaluate(transform @ point)[1][:, 0],
            notes=list(dict.fromkeys(self.notes)),
            nonlinear=True,
        )
        if fit.covariance.kind == "replicates" and self.equations and not sample.spec.absorbed:

            def averaged(point: Array, rows: Sample) -> Array:
                over = averages(averager, rows, groups, where.atmeans)
                return evaluate(transform @ point, over)[1][:, 0]

            return self._replicated(quantities, self.equations, averaged, where.atmeans)
        quantities, equations = with_concentrated(quantities, self.equations)
        if equations is None:
            return quantities
        on_level = of_levels or link is not None or any(query.log for query in queries)
        moved = {name for query in queries for name in query.held | query.sloped}
        moved |= {column.name for column in relations.moving_with(moved)}
        on_estimation_rows = not (self.foreign or where.atmeans)
        by_dummies = on_estimation_rows and dummies_fit_clusters(quantities.covariance, moved)
        hidden = on_level and hides_levels(quantities, equations)
        hidden |= by_dummies and bool(quantities.without_spread.any())
        left_to_us = self.unconditional is None and on_estimation_rows
        by_design = left_to_us and fit.covariance.survey is not None
        # Under a link, an effect's size depends on the groups' levels, which clusters hide too.
        by_groups = (
            left_to_us
            and fit.covariance.is_default
            and fit.predictor.bounded
            and (
                hides_noise(quantities, equations)
                or (by_dummies and _moves_unidentified(quantities))
            )
        )
        if not (self.unconditional or by_design or by_groups or hidden):
            return with_groups_fixed(quantities, equations)
        rates = np.array([_linked(_means(sums)[..., 0], link)[1] for sums in totals])
        residuals = Residuals(averager, groups, fit.coefficients, totals, rates, combination)
        sampled = SampledRows(equations, sample, residuals, hidden, by_dummies)
        if self.unconditional or by_design:
            return sampled.applied_to(quantities)
        if self.foreign:
            remedy = "Leave out data=, and use at= or by= on the fit's own rows."
            found_levels = without_errors(quantities, remedy)
        else:
            found_levels = sampled.applied_if_possible(quantities)
        if not of_levels or groups.names or by_groups:
            return found_levels
        # Between predictions for the same rows the level cancels, as it does in contrast().
        return replace(found_levels, compared=quantities.with_note(GIVEN_THE_GROUPS()))

    def _replicated(
        self,
        quantities: Quantities,
        equations: Equations,
        averaged: Callable[[Array, Sample], Array],
        atmeans: bool,
    ) -> Quantities:
        """Average again at each replicate's point and, on the fit's own rows, under its weights."""
        covariance, sample = self.fit.covariance, self.sample
        design = covariance.design_of(equations.sample)
        assert isinstance(design, ReplicatedDesign) and covariance.replicates is not None
        sampled = self.unconditional is not False and not (self.foreign or atmeans)

        def under(weights: Array) -> Sample:
            return sample.with_blocks(lambda block: replace(block, weights=weights))

        values = [
            averaged(point, under(weights) if sampled else sample)
            for point, weights in zip(covariance.replicates, design.each_weighting(), strict=True)
        ]
        return by_replicate_weights(quantities, np.array(values), design.scales, sampled)

    def _effects_cancel(self, effect: Effect, link: str | None) -> bool:
        """Tell whether this is a linear model's slope or difference, free of absorbed effects."""
        absorbed = set(self.sample.spec.absorbed_columns)
        if not absorbed or self.fit.predictor.bounded or link is not None or effect.is_prediction:
            return False
        return not any(
            query.log or absorbed & {setting.name for setting in query.settings}
            for _, query in effect.terms
        )

    def _has_unknown_levels(self) -> bool:
        """Tell whether the fit has no prediction for some rows of data=, as they are."""
        fit, sample = self.fit, self.sample
        if not self.foreign or not sample.spec.absorbed:
            return False
        averager = Averager(
            fit.coder, fit.predictor, Relations(self.regressors.variables), [Query()]
        )
        [averaged] = averages(averager, sample, find_groups(sample, None), False)(fit.coefficients)
        return bool(averaged.unidentified.any())

    def _check_count(self, per_outcome: int) -> None:
        count = per_outcome * len(self.fit.predictor.outcomes or [None])
        width = len(self.fit.coefficients) + sum(map(len, self.fit.coder.absorbed))
        most = min(MOST_ESTIMATES, MOST_JACOBIAN_CELLS // width)
        if count > most:
            raise EconBinaryError(
                f"That would be {count:,} estimates, and the limit for this model is {most:,}. "
                "Name fewer variables, at= values or by= groups."
            )

    def _note_doubts(self, cells: list[Cell], doubts: list[str | None]) -> None:
        for doubt in dict.fromkeys(filter(None, doubts)):
            labels = {
                e.key.label: None
                for (e, _), cell_doubts in zip(cells, doubts, strict=True)
                if cell_doubts == doubt
            }
            self.notes.append(noted(WITHHELD(labels=labels, cause=doubt)))

    def _note_unidentified(self, keys: list[EstimateKey], values: Array, free: Array) -> None:
        """``free`` numbers the estimates that are known not to need the absorbed effects."""
        if not len(unidentified := np.flatnonzero(np.isnan(values))):
            return
        labels = [keys[i].label for i in unidentified]
        note = NOT_IDENTIFIED(labels=labels)
        if not np.isin(unidentified, free).all() and self._has_unknown_levels():
            note = UNKNOWN_LEVELS(labels=labels, columns=self.sample.spec.absorbed_columns)
        self.notes.append(noted(note))


def _doubts(cells: list[Cell], relations: Relations) -> list[str | None]:
    """Say for each cell why its columns cannot move as asked. If none can, refuse."""

    def doubt(settings: tuple[Setting, ...], sloped: Collection[str] = ()) -> str | None:
        cause = relations.doubt({s.name: None if s.added else s.value for s in settings}, sloped)
        return cause and f"{cause} To move each column alone, give related=False."

    doubts = [
        next(
            filter(None, [doubt(at), *(doubt(q.settings, q.sloped) for _, q in effect.terms)]), None
        )
        for effect, at in cells
    ]
    if all(doubts):
        raise DataError(doubts[0])
    return doubts


def _with_siblings(settings: tuple[Setting, ...], relations: Relations) -> tuple[Setting, ...]:
    implied = relations.switched({s.name: s.value for s in settings if not s.added})
    return (*(Setting(name, value, settings[0].only) for name, value in implied.items()), *settings)


def _combination(cells: list[Cell], relations: Relations) -> tuple[list[Query], sparse.csr_array]:
    """Return the distinct queries, and the cells × queries matrix of their signs."""
    numbered: dict[Query, int] = {}
    rows, columns, signs = [], [], []
    for row, (effect, at) in enumerate(cells):
        for sign, query in effect.terms:
            settings = _with_siblings(at, relations) + _with_siblings(query.settings, relations)
            rows.append(row)
            columns.append(numbered.setdefault(query._replace(settings=settings), len(numbered)))
            signs.append(float(sign))
    return list(numbered), sparse.csr_array((signs, (rows, columns)))


def _means(sums: Averages) -> Array:
    """Return queries × K × (1 + coefficients): each mean, followed by its Jacobian."""
    with np.errstate(invalid="ignore"):
        means = np.concatenate([sums.values[..., None], sums.jacobians], axis=2)
        means /= sums.weights[..., None]
    means[sums.unidentified > 0] = np.nan
    return np.asarray(means)


def _linked(means: Array, link: str | None) -> tuple[Array, Array]:
    """Return the means on the link's scale, and its derivative there."""
    if link is None:
        return means, np.ones_like(means)
    impossible = means <= 0 if link == "log" else (means <= 0) | (means >= 1)
    if impossible.any():
        raise DataError(
            "This ratio is undefined, because an average prediction is "
            f"{means[impossible][0]:.4g}, which is not strictly between 0 and 1. Use "
            "kind='difference'."
        )
    if link == "log":
        return np.log(means), 1 / means
    return np.log(means / (1 - means)), 1 / (means * (1 - means))


def _combined(averages: list[Averages], combination: sparse.csr_array, link: str | None) -> Array:
    """Return a row for each estimate: its value, followed by its Jacobian in the coefficients."""
    by_group = []
    for sums in averages:
        means = _means(sums)
        if link is not None:
            means[..., 0], rates = _linked(means[..., 0], link)
            means[..., 1:] *= rates[..., None]
        combined = combination @ means.reshape(len(means), -1)
        by_group.append(combined.reshape(-1, *means.shape[1:]))
    return np.transpose(by_group, (2, 1, 0, 3)).reshape(-1, by_group[0].shape[-1])


def _keys(outcomes: list[Any] | None, cells: list[Cell], groups: ByGroups) -> list[EstimateKey]:
    return [
        replace(effect.key, part=outcome, at=tuple(s[:2] for s in at), by=tuple(group.items()))
        for outcome, (effect, at), group in itertools.product(
            outcomes or [None], cells, groups.keys
        )
    ]


def _moves_unidentified(quantities: Quantities) -> bool:
    unidentified = quantities.covariance.unidentified
    return unidentified is not None and bool(unidentified.marks(quantities.jacobian).any())
