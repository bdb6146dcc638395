"""Difference-in-differences as a model of cohort-period cells (Wooldridge 2023).

The index has a dummy for each cohort, period and treated cell, and each of those times every
covariate. No unit has an effect of its own, so there is no incidental parameter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from econ_binary.common import Array
from econ_binary.data.columns import MOST_COLUMNS, native
from econ_binary.errors import DataError, SeparationError, counted, listing, spelled
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.keys import EstimateKey, Measure
from econ_binary.estimation.least_squares import ols
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.parameters import Parameter
from econ_binary.estimation.problem import RowProblem
from econ_binary.estimation.separation import Separated
from econ_binary.estimation.single_index import problem_on
from econ_binary.formula.terms import Atom
from econ_binary.inference.quantities import Quantities, Solved
from econ_binary.numerics.basis import find_basis
from econ_binary.numerics.families import Bernoulli, Linear
from econ_binary.numerics.groups import Groups
from econ_binary.numerics.kernel import consecutive
from econ_binary.numerics.links import row_terms
from econ_binary.numerics.matrix import Block, Coded, Matrix
from econ_binary.sample.lags import in_calendar_steps
from econ_binary.sample.sample import Sample
from econ_binary.variance.covariance import Covariance

ALWAYS = 0  # the start of those who are treated in the first period


@dataclass(frozen=True)
class Timing:
    """Each row's period and the period in which its treatment starts, as positions among T.

    A row that is not treated within the data starts at T.
    """

    time: str
    cohort: str
    periods: pd.Index
    now: Array
    start: Array

    @staticmethod
    def read(sample: Sample, cohort: str, time: str) -> Timing:
        rows = sample.parts_with([("cohort=", cohort), ("time=", time)]).whole("DiD").rows
        times, cohorts = (_ordered(rows.series(name)) for name in (time, cohort))
        if missing := int(times.isna().sum()):
            raise DataError(
                f"time=`{time}` is missing in {counted(missing, 'row')}. Drop them first."
            )
        now, periods = pd.factorize(times, sort=True)
        if len(periods) < 2:
            raise DataError(
                f"time=`{time}` has one value. DiD needs a period before the treatment."
            )
        codes, firsts = pd.factorize(cohorts)
        try:
            starts = np.append(periods.searchsorted(firsts), len(periods))
        except (TypeError, ValueError) as error:
            raise DataError(f"cohort=`{cohort}` must hold values of time=`{time}`.") from error
        is_counted = is_numeric_dtype(periods) and periods[0] >= 0
        if is_counted and len(coded := firsts[(firsts <= 0) & (firsts < periods[0])]):
            raise DataError(
                f"`{cohort}` is {spelled(coded[0])} in some rows, which is before the first "
                "period. It must hold the first treated period. If that value means never "
                f"treated, replace it with NaN; if always treated, with {spelled(periods[0])}."
            )
        if is_counted and periods[0] == 0 and 0 in firsts and starts[codes].max() < len(periods):
            raise DataError(
                f"`{cohort}` is 0 in some rows, and no unit is never treated. If 0 means never "
                "treated, replace it with NaN. If it means treated from the first period, leave "
                "out those units."
            )
        return Timing(time, cohort, periods, now, starts[codes])

    @property
    def count(self) -> int:
        return len(self.periods)

    @cached_property
    def cells(self) -> Array:
        """Each row's cell, as start × T + now."""
        return np.asarray(self.start * self.count + self.now)

    @cached_property
    def occupied(self) -> Array:
        """(T + 1) × T: whether a cohort has rows in a period."""
        count = self.count
        return np.bincount(self.cells, minlength=(count + 1) * count).reshape(-1, count) > 0

    @cached_property
    def is_treated(self) -> Array:
        """(T + 1) × T."""
        return np.asarray(np.arange(self.count) >= np.arange(self.count + 1)[:, None])

    @property
    def treated(self) -> Array:
        """The treated cells that have rows."""
        return np.flatnonzero(self.occupied & self.is_treated)

    @property
    def leads(self) -> Array:
        """The cells of treated cohorts before their last untreated one."""
        before = (self.occupied & ~self.is_treated)[:-1]
        later: Array = np.cumsum(before[:, ::-1], axis=1)[:, ::-1] - before
        return np.flatnonzero(before & (later > 0))

    def label(self, position: Any) -> Any:
        period = native(self.periods[position])
        return int(period) if isinstance(period, float) and period.is_integer() else period

    def event_time(self, cell: int) -> Any:
        """Count in the units of time if it is a number, and else in periods."""
        start, now = divmod(int(cell), self.count)
        if not is_numeric_dtype(self.periods):
            return now - start
        gap = round(float(np.diff(in_calendar_steps(self.periods.to_numpy())[[start, now]])[0]), 9)
        return int(gap) if gap % 1 == 0 else gap

    def in_words(self, cells: Array) -> str:
        """Name some cells, with each cohort once."""
        starts, nows = np.divmod(np.unique(cells), self.count)
        words = []
        for start in np.unique(starts):
            is_never = start == self.count
            who = "the never treated" if is_never else f"cohort {spelled(self.label(start))}"
            when = listing((spelled(self.label(now)) for now in nows[starts == start]), "", 4)
            words.append(f"{who} in {self.time} = {when}")
        if len(words) > 3:
            words[3:] = ["and other cohorts"]
        return "; ".join(words)

    def require_comparisons(self) -> None:
        if not len(self.treated):
            raise DataError(
                f"No row is treated after an untreated period. `{self.cohort}` must hold each "
                f"unit's first treated value of `{self.time}` in all its rows, and NaN for never."
            )
        untreated = self.occupied & ~self.is_treated
        if len(bare := np.flatnonzero(~untreated.any(axis=0))):
            first = self.label(bare[0])
            remedy = (
                f"Leave out those periods with subset=, so that {self.time} is before "
                f"{spelled(first)}."
            )
            if len(np.unique(self.start)) == 1:
                remedy = f"If some units are never treated, give them NaN in `{self.cohort}`."
            raise DataError(
                f"Every row is treated in {self.time} = "
                f"{listing(map(spelled, map(self.label, bare)), '')}, so there is no untreated "
                f"comparison. {remedy}"
            )
        if len(bare := np.flatnonzero(self.occupied.any(axis=1) & ~untreated.any(axis=1))):
            raise DataError(
                f"In cohort {listing(map(spelled, map(self.label, bare)), '')}, no row comes "
                f"before the treatment, so there is no untreated comparison. `{self.cohort}` must "
                "be filled in all of a unit's rows, also before the treatment. If it is, leave out "
                "that cohort."
            )


def _ordered(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    if infer_dtype(column) in ("date", "datetime"):
        return pd.to_datetime(column)
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return column
    try:
        return pd.to_numeric(column.replace("", None)).astype(float).round(9)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"`{column.name}` must hold numbers, dates or Periods, so that their order is known. "
            "A unit that is never treated has NaN as its cohort."
        ) from error


@dataclass(frozen=True)
class CellModel:
    """A fit with a dummy for each of some cells, against the same rows without those dummies."""

    equations: Equations
    family: Bernoulli | Linear
    timing: Timing
    cells: Array
    dummies: Array  # the column of each cell's dummy
    without: Matrix  # the design, less those cells' terms
    weights: Array  # of the rows in an average. In the fit, those predicted perfectly have none

    @staticmethod
    def fit(sample: Sample, timing: Timing, family: Bernoulli | Linear, leads: bool) -> CellModel:
        block, design = sample.blocks.whole("DiD"), sample.designs[0]
        count, treated = timing.count, timing.treated
        covariates = [j for j, variables in enumerate(design.variables) if variables]
        groups = [
            (timing.start, np.flatnonzero(timing.occupied.any(axis=1)), count + 1),
            (timing.now, np.arange(1, count), count),
            (timing.cells, treated, (count + 1) * count),
        ]
        values = block.designs[0].toarray()[:, covariates]
        _refuse_series(values, [design.names[j] for j in covariates], timing)
        columns = [None, *_standardised(values).T]
        terms = [(*group, x) for group in groups for x in columns]
        if leads:
            terms.append((timing.cells, timing.leads, (count + 1) * count, None))
        spans = consecutive([len(levels) for _, levels, *_ in terms])
        if (width := spans[-1].stop) > MOST_COLUMNS:
            raise DataError(
                f"{len(treated):,} treated cells with {counted(len(covariates), 'covariate')} make "
                f"{width:,} parameters, and the limit is {MOST_COLUMNS:,}. Use longer periods, or "
                "fewer covariates."
            )
        coded = []
        for (codes, levels, size, x), span in zip(terms, spans, strict=True):
            places = np.full(size, len(levels))
            places[levels] = np.arange(len(levels))
            slots = np.append(np.arange(span.start, span.stop), width)
            coded.append(Coded(places[codes], slots, x))

        def matrix(chosen: Sequence[Coded]) -> Matrix:
            return Matrix(np.zeros((len(block), 0)), width, np.zeros(0, dtype=int), tuple(chosen))

        first, base = len(groups[0][1]), 2 * len(columns)
        span, cells = (spans[-1], timing.leads) if leads else (spans[base], treated)
        without = matrix(coded[:-1] if leads else coded[:base])

        def problem(weights: Array | None) -> RowProblem:
            rows = sample.with_blocks(lambda _: Block((matrix(coded),), block.y, weights))
            basis = find_basis(rows.blocks)
            _require_comparable(timing, basis.determines(matrix(coded[:base])))
            parameters = [
                Parameter(str(j), constant=float(j < first), estimated=j in basis.kept)
                for j in range(width)
            ]
            return problem_on(rows, family, basis, parameters)

        equations = _solved(problem, block, family, timing)
        dummies = np.arange(span.start, span.stop)
        return CellModel(equations, family, timing, cells, dummies, without, block.row_weights)

    @cached_property
    def curvatures(self) -> Array:
        """The W of the information X′WX."""
        block = self.equations.sample.blocks.whole("DiD")
        if isinstance(self.family, Linear):
            return block.row_weights
        index = block.designs[0].times(self.equations.coefficients)
        return block.weigh(row_terms(self.family.link, block.y, index)[2])

    def information_of(self, start: int) -> Array:
        """Return X′WX on the rows of one cohort."""
        rows = np.flatnonzero(self.timing.start == start)
        x = self.equations.sample.blocks.whole("DiD").designs[0].take(rows)
        return x.cross(x, self.curvatures[rows])

    @cached_property
    def is_uniform(self) -> Array:
        """For each of the cells, whether it has one outcome alone, and so no rows in the fit."""
        in_fit = self.equations.sample.blocks.whole("DiD").row_weights > 0
        return ~np.isin(self.cells, self.timing.cells[in_fit])

    def effects(self, covariance: Covariance, measure: Measure) -> tuple[Quantities, Array]:
        """Return each cell's mean of F(η) − F(η without its terms), and the cells' weights."""
        timing, family, transform = self.timing, self.family, self.equations.parameter_map.transform
        block = self.equations.sample.blocks.whole("DiD")
        places = pd.Index(self.cells).get_indexer(timing.cells)
        rows = np.flatnonzero(places >= 0)
        places, weights, count = places[rows], self.weights[rows], len(self.cells)
        in_fit, y = block.row_weights[rows] > 0, block.y[rows]
        sides = block.designs[0].take(rows), self.without.take(rows)
        sizes = np.bincount(places, weights, count)
        shares = weights / sizes[places]

        def values(point: Array) -> Array:
            with_terms, without = (
                family.probabilities([x.times(transform @ point)])[0] for x in sides
            )
            return np.bincount(places, shares * (np.where(in_fit, with_terms, y) - without), count)

        def slopes(x: Matrix, shares: Array) -> Any:
            density = family.gradient([x.times(self.equations.coefficients)])[0, 0]
            return x.group_sums(shares * density, places, count)

        starts, nows = np.divmod(self.cells, timing.count)
        keys = [
            effect_key(
                cohort=timing.label(start), time=timing.label(now), event=timing.event_time(cell)
            )
            for start, now, cell in zip(starts, nows, self.cells, strict=True)
        ]
        quantities = Quantities(
            measure=measure,
            keys=keys,
            values=values(self.equations.point),
            jacobian=np.asarray(
                (slopes(sides[0], shares * in_fit) - slopes(sides[1], shares)) @ transform
            ),
            covariance=covariance,
            recompute=values,
            nonlinear=True,
            solved=Solved(self.equations),
        )
        return quantities, sizes


def effect_key(**by: Any) -> EstimateKey:
    return EstimateKey("ATT", (Atom("ATT"),), role="effect", by=tuple(by.items()), aliases=("ATT",))


def _refuse_series(values: Array, names: Sequence[str], timing: Timing) -> None:
    periods = Groups(timing.now, timing.count)
    for name, x in zip(names, values.T, strict=True):
        if np.ptp(x) > 0 and not periods.varies(x).any():
            raise DataError(
                f"`{name}` changes with `{timing.time}` alone. The periods' dummies hold it "
                "already, and as a covariate it would give each cohort a trend. Remove it."
            )


def _standardised(x: Array) -> Array:
    """No effect depends on a covariate's origin or unit, and this keeps the digits."""
    spreads = x.std(axis=0)
    return np.asfortranarray((x - x.mean(axis=0))[:, spreads > 0] / spreads[spreads > 0])


def _require_comparable(timing: Timing, known: Array) -> None:
    if not known.all():
        raise DataError(
            f"There is no untreated comparison for {timing.in_words(timing.cells[~known])}. A "
            "covariate may be the treatment itself, or take values there that no untreated row of "
            "that cohort or period has. Remove it, or merge its levels."
        )


def _solved(
    problem_with: Callable[[Array | None], RowProblem],
    block: Block,
    family: Bernoulli | Linear,
    timing: Timing,
) -> Equations:
    problem = problem_with(block.weights)
    if isinstance(family, Linear):
        return replace(ols(problem), method="cells")
    try:
        return maximise(problem)
    except Separated as separated:
        exact = separated.system.perfectly_predicted(problem.sample.blocks.whole("DiD"))
    outcome, untreated = problem.sample.outcome, exact & (timing.now < timing.start)
    uniform = [exact & ~np.isin(timing.cells, timing.cells[block.y != y]) for y in (0, 1)]
    whole = exact & ~np.isin(timing.cells, timing.cells[~exact]) & ~np.any(uniform, axis=0)
    if not (untreated | whole).any():
        # Such treated rows are fitted by their own outcomes, and inform nothing else.
        return maximise(replace(problem_with(block.row_weights * ~exact), separation=None))
    for y, rows in enumerate(uniform):
        if (rows & untreated).any():
            where = timing.in_words(timing.cells[rows & untreated])
            finding = f"Every row has {outcome.having(y)} for {where}"
            break
    else:
        where = timing.in_words(timing.cells[untreated | whole])
        finding = f"The covariates predict `{outcome.name}` perfectly for rows of {where}"
    raise SeparationError(
        f"{finding}, so the {family.link.name} index has no finite value there. Use "
        "link='linear', longer periods or fewer covariates, or leave out such cohorts.",
        [timing.cohort, timing.time],
        int(exact.sum()),
    )
