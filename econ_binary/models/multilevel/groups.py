"""Each group's own effects, given its outcomes: as a table, in predictions and in a picture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.data.columns import places_among
from econ_binary.errors import spelled
from econ_binary.models.multilevel.fitting import MultilevelProblem, has_room
from econ_binary.models.multilevel.terms import RandomTerm
from econ_binary.numerics.distributions import critical_value
from econ_binary.report import style
from econ_binary.report.labels import Labels, parse_term
from econ_binary.sample.reading import Rows
from econ_binary.saving import saved_as

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POINTS_FOR_MOMENTS = {1: 48, 2: 12, 3: 7}  # posterior moments need more nodes than Laplace's one
MOST_NAMED = 60  # groups, on the axis of a plot


@saved_as(None, "levels", "modes", "means", "deviations")
@dataclass(frozen=True)
class GroupEffects:
    """The posterior of one term's effects, as groups × its columns."""

    levels: pd.Index
    modes: Array
    means: Array
    deviations: Array

    def places(self, term: RandomTerm, rows: Rows) -> Array:
        """Return the position of each row's group, and −1 if it is missing or new."""
        groups = term.groups(rows)
        known = places_among(self.levels, groups.labels.to_flat_index())
        return np.asarray(np.append(known, -1)[groups.codes])


def group_effects(problem: MultilevelProblem, point: Array) -> list[GroupEffects]:
    objective, structure = problem.objective, problem.structure
    least = POINTS_FOR_MOMENTS.get(len(objective.points), 1) if structure.is_nested else 1
    points = tuple(max(least, count) for count in objective.points)
    if has_room(objective, points):
        objective = replace(objective, points=points)
    loadings = objective.rows.random.loadings(point[problem.first_entry :])
    by_row = objective.effects(point, structure.whitening() @ loadings)
    effects = []
    for groups, own in zip(structure.groups, structure.coordinates, strict=True):
        modes, means, variances = by_row[:, own][..., groups.leaders].swapaxes(1, 2)
        deviations = np.sqrt(np.maximum(variances, 0))
        effects.append(GroupEffects(groups.labels.to_flat_index(), modes, means, deviations))
    return effects


def tidy_effects(
    term: RandomTerm, names: list[str], effects: GroupEffects, alpha: float
) -> pd.DataFrame:
    order = safe_order(effects.levels)
    margins = critical_value(alpha) * effects.deviations
    columns = {
        "estimate": effects.modes,
        "mean": effects.means,
        "std_error": effects.deviations,
        "conf_low": effects.means - margins,
        "conf_high": effects.means + margins,
    }
    levels = effects.levels[order]
    if len(term.columns) > 1:
        levels = levels.map(lambda ids: ":".join(map(spelled, ids)))
    keys = {
        "group": term.group,
        "level": np.tile(levels, len(names)),
        "term": np.repeat(names, len(order)),
    }
    return pd.DataFrame(keys | {name: values[order].T.ravel() for name, values in columns.items()})


def safe_order(levels: pd.Index) -> Array:
    try:
        return np.asarray(levels.argsort())
    except TypeError:  # numbers among text
        return np.arange(len(levels))


def caterpillar_height(effects: pd.DataFrame) -> float:
    """Return inches that leave a line of small type for each group that is named."""
    return max(4.8, 1.2 + 0.115 * len(effects)) if len(effects) <= MOST_NAMED else 4.8


def caterpillar(effects: pd.DataFrame, alpha: float, labels: Labels, ax: Axes) -> None:
    """Draw one column's effects, from the lowest to the highest."""
    group, term = effects["group"].iloc[0], effects["term"].iloc[0]
    measure = f"Effect, with {100 * (1 - alpha):g}% interval"
    title = f"{labels.term(parse_term(term), term)} by {labels.grouping(group)}"
    is_named = len(effects) <= MOST_NAMED
    style.axes(ax, measure, labels.grouping(group) + ("" if is_named else ", by rank"), title)
    effects, ranks = effects.sort_values("estimate"), np.arange(len(effects)) + 1
    width = min(1.4, 200 / len(effects))
    ax.hlines(
        ranks,
        effects["conf_low"],
        effects["conf_high"],
        color=style.colour(0),
        linewidth=width,
        alpha=0.6,
    )
    ax.plot(
        effects["estimate"], ranks, "o", color=style.colour(0), markersize=4 if is_named else 1.5
    )
    if is_named:
        names = (style.literal(labels.value(group, level)) for level in effects["level"])
        room = 72 * ax.bbox.height / ax.figure.dpi / len(effects)  # points for each name
        ax.set_yticks(ranks, list(names), fontsize=min(8, 0.95 * room))
        ax.set_ylim(0, len(effects) + 1)
    style.reference(ax, x=0)
