"""Pictures of the class that a model predicts over two columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.diagnostics.classification import predicted_codes
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.formula.columns import level_codes
from econ_binary.formula.reading import Rows
from econ_binary.formula.relatives import Regressors
from econ_binary.formula.variables import find_variable, require_typical_values
from econ_binary.report import style
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.results.plots import named, whole_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from econ_binary.results.base import Result


def boundary(
    result: Result[Any], x1: str, x2: str, title: str, labels: LabelDict | None, ax: Axes | None
) -> Axes:
    from matplotlib.colors import ListedColormap

    result._sample.outcome.require_classes("plot_boundary()")
    sample, size = result._sample.by_class(), 200
    if sample.spec.units.together:
        raise EconBinaryError(
            "A conditional logit's choice depends on all rows of a case, so it has no boundary "
            "in two columns. Use plot()."
        )
    if sample.spec.means_by:
        raise EconBinaryError(
            "With mundlak=True a prediction depends on its group's means too, so it has no "
            "boundary in two columns. Use plot()."
        )
    if sample.spec.absorbed:
        raise EconBinaryError(
            "With absorbed effects each group has a boundary of its own. Use plot(), which "
            "averages over the groups."
        )
    sample = sample.for_averages()
    sample.require_rowwise("a plot")
    require_typical_values(sample, "plot_boundary()")
    part = sample.parts.whole("plot_boundary()")
    relations = Regressors(sample).relations()
    variables = relations.variables
    pair = [find_variable(name, variables) for name in (x1, x2)]
    if x1 == x2 or any(variable.levels is not None or variable.dummy for variable in pair):
        raise DataError(
            "plot_boundary() takes two different continuous columns. For a factor or a dummy use "
            "plot(x, by=)."
        )
    relations.require_movable({x1: None, x2: None})
    columns = {}
    for name, variable in variables.items():
        typical = round(variable.mean) if variable.dummy else variable.mean
        if variable.levels is not None:
            typical = variable.levels[
                np.bincount(
                    level_codes(part.rows.columns[name], variable.levels)[0], part.block.weights
                ).argmax()
            ]
        columns[name] = variable.constant(typical, size**2)
    if sample.spec.offset and part.block.offset is not None:
        columns.setdefault(
            sample.spec.offset,
            np.full(size**2, np.average(part.block.offset, weights=part.block.weights)),
        )
    across, up = np.meshgrid(*(np.linspace(variable.low, variable.high, size) for variable in pair))
    columns |= {x1: across.ravel(), x2: up.ravel()}
    columns = relations.recomputed(columns, relations.moving_with(variables, held={x1, x2}))
    rows = Rows(pd.DataFrame(index=range(size**2)), None, columns)
    grid = sample.coder.code(rows, outcome=False, predicting=True)
    judged, count = result._scorer.judge(grid), len(result.classes)
    ax = style.axes(ax, x1, x2, title, (5.4, 4.8))
    codes = predicted_codes(judged.probabilities).reshape(size, size)
    colours = ListedColormap([style.colour(j) for j in range(count)])
    extent = (pair[0].low, pair[0].high, pair[1].low, pair[1].high)
    ax.imshow(
        np.ma.masked_less(codes, 0),
        colours,
        extent=extent,
        origin="lower",
        aspect="auto",
        alpha=0.13,
        vmin=-0.5,
        vmax=count - 0.5,
    )
    shown = style.some_rows(len(part.block))
    for j in range(count):
        lead = judged.ranking[:, j] - np.delete(judged.ranking, j, axis=1).max(axis=1)
        if j and (lead > 0).any() and (lead < 0).any():
            ax.contour(across, up, lead.reshape(size, size), [0], colors="#444444", linewidths=1.1)
    points = [np.asarray(part.rows.columns[name])[shown] for name in (x1, x2)]
    words = Labels(labels, sample.names)
    classes = [words.outcome(sample.outcome.name, label) for label in result.classes]
    style.scatter_classes(ax, points[0], points[1], part.block.y[shown], classes)
    ax.grid(False)
    style.legend(ax, title=style.literal(sample.outcome.name), title_fontsize="small")
    style.relabel(words, ax)
    return ax


def plot_boundaries(
    results: Any, x1: str, x2: str, *, labels: LabelDict | None = None, ax: Any = None
) -> Figure:
    """Draw the decision boundaries of several results, a list or a dict, side by side.

    Examples
    --------
    >>> fits = [model("inlf ~ educ + age", mroz).fit() for model in (eb.Logit, eb.LDA)]
    >>> len(eb.plot_boundaries(fits, "educ", "age").axes)
    2
    """
    pairs = named(results)
    if not pairs or not all(hasattr(result, "_scorer") for _, result in pairs):
        raise EconBinaryError(
            "plot_boundaries() takes fitted results: call fit() on each model first."
        )
    grid = style.panels(ax, len(pairs), 2 if len(pairs) == 4 else 3, (4.2, 4.0))
    for (name, result), own in zip(pairs, grid, strict=True):
        boundary(result, x1, x2, name, labels, own)
    return whole_figure(grid, ours=ax is None)
