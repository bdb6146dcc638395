"""Average probabilities and slopes over the sample, with some columns set to other values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econ_binary.common import Array, progress
from econ_binary.errors import DataError
from econ_binary.formula.columns import Columns, level_codes
from econ_binary.formula.design import Values
from econ_binary.formula.sample import Coder, Part, require_constant_in_case
from econ_binary.formula.variables import Grouping, Variable
from econ_binary.inference.fit import Fit
from econ_binary.numerics import threads
from econ_binary.numerics.matrix import BLOCK_ROWS, Block, spans
from econ_binary.numerics.partitions import add
from econ_binary.numerics.prediction import Prediction, Predictor, Tangents


class Setting(NamedTuple):
    name: str
    value: Any
    only: Any = None  # in long data, the one alternative whose rows are set
    nudge: bool = False  # move by value × a small step, and divide by twice that step


class Query(NamedTuple):
    """The mean probability under some settings, or its mean slope in one variable."""

    settings: tuple[Setting, ...] = ()
    slope: str | None = None
    only: Any = None
    times_x: bool = False
    log: bool = False


class Averages(NamedTuple):
    values: Array  # queries × K
    jacobians: Array  # queries × K × coefficients
    weights: Array
    unidentified: Array  # per query, rows that hang on an omitted column


@dataclass(frozen=True)
class Scene:
    """Rows to average over. With ``average`` they are first collapsed to the typical row."""

    columns: Columns
    block: Block
    average: Array | None = None
    structure: Columns | None = None  # the case and alternative of the collapsed rows


@dataclass(frozen=True)
class Averager:
    """Holds no data, so it can travel to workers."""

    coder: Coder
    predictor: Predictor
    variables: dict[str, Variable]
    queries: Sequence[Query]

    def __call__(self, scene: Scene, coefficients: Array) -> tuple[Array, ...]:
        designs = {
            i: d for i, d in enumerate(self.coder.designs) if self.coder.spec.predicts_from(i)
        }
        observed = {
            code: f.values(scene.columns) for d in designs.values() for code, f in d.factors.items()
        }
        by_settings: dict[tuple[Setting, ...], list[int]] = {}
        for position, query in enumerate(self.queries):
            by_settings.setdefault(query.settings, []).append(position)
        results: list[Any] = [None] * len(self.queries)
        for settings, positions in by_settings.items():
            columns, weights = self._apply(settings, scene)
            changed = {s.name for s in settings}
            values = dict(observed)
            matrices = list(scene.block.designs)
            for i, design in designs.items():
                values |= {
                    factor.code: factor.checked(columns) for factor in design.reading(changed)
                }
                if scene.average is not None:
                    matrices[i] = design.matrix(values, _length(scene), scene.average)
                elif design.reading(changed):
                    matrices[i] = design.refilled(matrices[i], values, changed)
            block = replace(scene.block, designs=tuple(matrices))
            prediction = self.predictor.at(block, coefficients, scene.structure or columns)
            lost = np.sum(~prediction.identified({i: matrices[i] for i in designs}))
            for position in positions:
                results[position] = self._answer(
                    self.queries[position], prediction, scene, columns, values, weights, lost
                )
        return tuple(np.array(column) for column in zip(*results, strict=True))

    def _rows_of(self, alternative: Any, columns: Columns) -> Array:
        return np.asarray(columns[str(self.coder.spec.alternative)] == alternative)

    def _apply(self, settings: tuple[Setting, ...], scene: Scene) -> tuple[Columns, Array]:
        columns, weights = dict(scene.columns), scene.block.row_weights
        for name, value, only, nudge in settings:
            variable = self.variables[name]
            if nudge:
                x = np.asarray(columns[name], dtype=float)
                step = variable.step(x)
                # At the edge of the data a spline may be undefined, so the difference is one-sided.
                up = np.where(x <= variable.high, np.minimum(x + step, variable.high), x + step)
                down = np.where(x >= variable.low, np.maximum(x - step, variable.low), x - step)
                moved = up if value > 0 else down
                weights = weights / _collapsed(up - down, scene)
            else:
                moved = variable.constant(value, _length(scene))
            if only is not None:
                others = ~self._rows_of(only, columns)
                moved[others] = columns[name][others]
            columns[name] = moved
        return columns, weights

    def _answer(
        self,
        query: Query,
        prediction: Prediction,
        scene: Scene,
        columns: Columns,
        values: Values,
        weights: Array,
        lost: int,
    ) -> tuple[Any, ...]:
        if query.slope is None:
            return *prediction.level(weights, query.log), lost
        tangents = self._tangents(query, scene, columns, values)
        value, jacobian, total = prediction.slope(tangents, weights, query.log)
        if any(setting.nudge for setting in query.settings):
            total = prediction.level(scene.block.row_weights, False)[2]
        size = self.variables[query.slope].deviation or 1.0
        lost += np.sum(~prediction.identified(tangents, 1.0 if query.times_x else size))
        return value, jacobian, total, lost

    def _tangents(self, query: Query, scene: Scene, columns: Columns, values: Values) -> Tangents:
        name, tangents = str(query.slope), {}
        for i, design in enumerate(self.coder.designs):
            numeric = [factor for factor in design.reading({name}) if factor.levels is None]
            if not numeric or not self.coder.spec.predicts_from(i):
                continue
            slopes = {
                factor.code: factor.slope(columns, name, self.variables[name].step)
                for factor in numeric
            }
            if query.times_x:
                slopes = {code: slope * columns[name][:, None] for code, slope in slopes.items()}
            if query.only is not None:
                slopes = {
                    code: slope * self._rows_of(query.only, columns)[:, None]
                    for code, slope in slopes.items()
                }
            tangents[i] = design.tangent(values, slopes, _length(scene), scene.average)
        return tangents


def _length(scene: Scene) -> int:
    return len(scene.block) if scene.average is None else int(scene.average.shape[1])


def _collapsed(values: Array, scene: Scene) -> Array:
    return values if scene.average is None else np.asarray(scene.average @ values)


def averages(
    fit: Fit, queries: Sequence[Query], groups: Grouping, atmeans: bool
) -> Callable[[Array], list[Averages]]:
    """Return a function from coefficients to each group's averages."""
    sample = fit.sample
    averager = Averager(sample.coder, fit.problem.predictor, fit.variables, queries)
    if sample.spec.case and groups.names:
        part = sample.parts.whole("A choice model")
        require_constant_in_case(part, sample.spec, groups.cell_numbers(part), "The by= column")
    typical = _typical_rows(fit, groups) if atmeans else None
    outcomes = len(fit.problem.predictor.outcomes or [0])
    size = None if sample.spec.case else max(256, min(2 * BLOCK_ROWS, 2**22 // outcomes**3))

    def evaluate(coefficients: Array) -> list[Averages]:
        if typical is not None:
            return [Averages(*averager(scene, coefficients)) for scene in typical]
        sums = sample.parts.reduce(
            _PartAverager(averager, groups, size, coefficients, sample.parts.in_memory)
        )
        return [Averages(*sums[group]) for group in range(len(groups.cells))]

    return evaluate


@dataclass(frozen=True)
class _PartAverager:
    averager: Averager
    groups: Grouping
    size: int | None  # rows in a run; None keeps the cases of long data whole
    coefficients: Array
    shown: bool  # whether to show progress; Dask shows its own

    def __call__(self, part: Part) -> dict[int, tuple[Array, ...]]:
        def run(rows: Any) -> tuple[Array, ...]:
            columns = {name: values[rows] for name, values in part.rows.columns.items()}
            return self.averager(Scene(columns, part.block.take(rows)), self.coefficients)

        sums = {}
        for group, members in self.groups.members(part):
            count = len(part.block) if members is None else len(members)
            runs = [
                rows if members is None else members[rows]
                for rows in spans(count, self.size or count)
            ]
            pieces: Iterable[Any] = threads.each(run, runs)
            if self.shown and len(runs) > 2:
                pieces = progress(pieces, "Effects", len(runs))
            sums[group] = functools.reduce(add, pieces)
        return sums


def _typical_rows(fit: Fit, groups: Grouping) -> list[Scene]:
    """Return, per group, the combinations of factor levels with every number at its mean."""
    spec = fit.sample.spec
    variables = dict(fit.variables)
    schema = fit.sample.coder.schema
    if spec.alternative:
        variables[spec.alternative] = Variable(
            spec.alternative,
            schema[spec.alternative],
            tuple(fit.problem.predictor.outcomes or ()),
        )
    factors = [variable for variable in variables.values() if variable.levels is not None]
    numbers = [variable.name for variable in variables.values() if variable.levels is None]
    keys = list(range(len(factors) + 1))

    def tally(part: Part) -> pd.DataFrame:
        columns, weights = part.rows.columns, part.block.row_weights
        codes = [
            groups.cell_numbers(part),
            *(level_codes(columns[f.name], f.levels or ())[0] for f in factors),
        ]
        offset = 0.0 if part.block.offset is None else part.block.offset
        totals = [weights, weights * offset, *(weights * columns[name] for name in numbers)]
        return pd.DataFrame(dict(enumerate(codes + totals)), copy=False).groupby(keys).sum()

    table = fit.sample.parts.reduce(tally, lambda a, b: pd.concat([a, b]).groupby(level=keys).sum())
    scenes = []
    for _, cells in table.groupby(level=0):
        codes = np.array(cells.index.tolist()).reshape(len(cells), -1).T[1:]
        sums = cells.to_numpy().T
        columns = {
            factor.name: factor.from_codes(own) for factor, own in zip(factors, codes, strict=True)
        }
        rows = (
            codes[[f.name for f in factors].index(spec.alternative)]
            if spec.alternative
            else np.zeros(len(cells), int)
        )
        member = np.arange(rows.max() + 1)[:, None] == rows
        weight = member @ sums[0]
        if np.ptp(weight) > 1e-9 * weight.max():
            raise DataError(
                "atmeans=True needs every case to have the same alternatives. Use the average "
                "effects."
            )
        offset, *means = sums[1:] @ member.T / weight
        columns |= {name: mean[rows] for name, mean in zip(numbers, means, strict=True)}
        structure = None
        if spec.case and spec.alternative:
            structure = {
                spec.case: np.zeros(len(member)),
                spec.alternative: variables[spec.alternative].from_codes(np.arange(len(member))),
            }
        blanks = tuple(design.blank(len(member)) for design in fit.sample.designs)
        scenes.append(
            Scene(
                columns,
                Block(blanks, np.zeros(len(member)), None, offset),
                member * sums[0] / weight[:, None],
                structure,
            )
        )
    return scenes
