"""The rows that an effect is averaged over: the sample's own, or typical ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.formula.columns import Columns, level_codes
from econ_binary.formula.groups import ByGroups
from econ_binary.formula.sample import Part, Sample
from econ_binary.formula.variables import Variable, require_typical_values
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.prediction import Predictor


@dataclass(frozen=True)
class Scene:
    """Rows to average over. With ``average`` they are first collapsed to the typical row."""

    columns: Columns
    block: Block
    average: Array | None = None
    structure: Columns | None = None  # the case and alternative of the collapsed rows


def typical_rows(
    sample: Sample, known: dict[str, Variable], predictor: Predictor, groups: ByGroups
) -> list[Scene]:
    """Return, per group, the combinations of factor levels with every number at its mean."""
    require_typical_values(sample, "atmeans=True")
    spec = sample.spec
    variables = dict(known)
    schema = sample.coder.schema
    if spec.units.alternative:
        variables[spec.units.alternative] = Variable(
            spec.units.alternative,
            schema[spec.units.alternative],
            tuple(predictor.outcomes or ()),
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
        totals = [
            weights,
            weights * part.block.row_offsets,
            *(weights * columns[name] for name in numbers),
        ]
        for held in part.block.designs[len(sample.designs) :]:  # Mundlak's means
            totals += list(weights * held.dense.T)
        return pd.DataFrame(dict(enumerate(codes + totals)), copy=False).groupby(keys).sum()

    table = sample.parts.reading(groups.names).reduce(
        tally, lambda a, b: pd.concat([a, b]).groupby(level=keys).sum()
    )
    scenes = []
    for _, cells in table.groupby(level=0):
        codes = np.array(cells.index.tolist()).reshape(len(cells), -1).T[1:]
        sums = cells.to_numpy().T
        columns = {
            factor.name: factor.from_codes(own) for factor, own in zip(factors, codes, strict=True)
        }
        rows = (
            codes[[f.name for f in factors].index(spec.units.alternative)]
            if spec.units.alternative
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
        columns |= {name: mean[rows] for name, mean in zip(numbers, means, strict=False)}
        structure = None
        if spec.units.together and spec.units.alternative:
            structure = {
                spec.units.together: np.zeros(len(member)),
                spec.units.alternative: variables[spec.units.alternative].from_codes(
                    np.arange(len(member))
                ),
            }
        blanks = tuple(design.blank(len(member)) for design in sample.designs)
        if held := means[len(numbers) :]:
            blanks += (Matrix.of(np.column_stack(held)),)
        scenes.append(
            Scene(
                columns,
                Block(blanks, np.zeros(len(member)), None, offset),
                member * sums[0] / weight[:, None],
                structure,
            )
        )
    return scenes
