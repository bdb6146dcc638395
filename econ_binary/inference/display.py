"""A tidy frame of estimates as a grid and as a picture."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.estimation.keys import KEYS, NUMBERS
from econ_binary.report import numbers, style
from econ_binary.report.document import Cell, Grid
from econ_binary.report.labels import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARK = "(mark)"
NO_SPREAD = "‡"
NO_SPREAD_MEANING = (
    "It rests on a single cluster or row, or on rows that all have one outcome, so there is no "
    "error or test."
)


def estimate_grid(tidy: pd.DataFrame, heading: str, statistic: str | None, alpha: float) -> Grid:
    """Set each equation or outcome apart as a section. Without a ``statistic`` there is no test.

    The frame may have the column `MARK`, with a sign for some estimates.
    """
    tidy, marks = tidy.drop(columns=MARK, errors="ignore"), tidy.get(MARK, [""] * len(tidy))
    group = next((name for name in KEYS[:2] if name in tidy), None)
    keys = [name for name in tidy if name not in NUMBERS and name != group]
    if statistic is None and (group or len(keys) > 1):  # every row is called "prediction"
        keys.remove("term")
    keys = [group, *keys] if group else keys
    stubs = numbers.frame_grid(tidy[keys], len(keys)).body
    cells = _number_cells(tidy, marks, tested=statistic is not None)
    rows = [left + right for left, right in zip(stubs, cells, strict=True)]
    sections = [rows]
    if group and len(keys) > 1 and tidy[group].duplicated().any():
        sections = [
            list(section) for _, section in itertools.groupby(rows, lambda row: row[0].text)
        ]
        for row in (row for section in sections for row in section[1:]):
            row[0] = Cell()
    titles = ["" if name in KEYS[:4] else name for name in keys]
    titles += [
        heading,
        "Std. err.",
        *([] if statistic is None else [statistic, "p"]),
        f"[{100 * alpha / 2:g}%",
        f"{100 * (1 - alpha / 2):g}%]",
    ]
    return Grid([[Cell(title) for title in titles]], sections, len(keys))


def _number_cells(tidy: pd.DataFrame, marks: Iterable[str], tested: bool) -> list[list[Cell]]:
    """Estimates, errors and bounds share their decimals, which show two digits of every error."""
    sizes = tidy["std_error"].where(tidy["std_error"] > 0, tidy["estimate"])
    decimals = max(numbers.column_decimals(sizes), numbers.column_decimals(tidy["estimate"], 1))
    rows, blanks = [], [Cell()] * (5 if tested else 3)
    for row, mark in zip(tidy[NUMBERS].to_numpy(float).tolist(), marks, strict=True):
        estimate, error, statistic, p_value, low, high = row
        cells = [numbers.in_column(v, decimals, error) for v in (estimate, error, low, high)]
        if tested:
            cells[2:2] = [numbers.statistic(statistic), numbers.p_value(p_value)]
        if np.isnan(estimate):
            cells = [Cell("not identified"), *blanks]
        elif mark:
            cells = [replace(cells[0], stars=mark), *blanks]
        rows.append(cells)
    return rows


def with_marks(tidy: pd.DataFrame, without_spread: Array) -> pd.DataFrame:
    return tidy.assign(**{MARK: np.where(without_spread, NO_SPREAD, "")})


def mark_legend(tidy: pd.DataFrame) -> list[str]:
    return [f"{NO_SPREAD} {NO_SPREAD_MEANING}"] if (tidy[MARK] != "").any() else []


def plot_estimates(
    tidy: pd.DataFrame,
    names: list[str],
    title: str,
    null: float | None,
    alpha: float,
    ax: Axes | None,
    labels: Labels,
    among: str,
) -> Axes:
    """Draw rows under their ``names``. ``among`` is the data column of the outcomes."""
    settings = [name for name in tidy if name not in NUMBERS + KEYS]
    along = [
        name for name in settings if tidy[name].dtype.kind in "iuf" and tidy[name].nunique() > 2
    ]
    interval = f"with {100 * (1 - alpha):g}% interval"
    measure = f"Estimate {interval}"
    if along:
        if null is not None and len(terms := tidy["term"].unique()) == 1:
            measure = f"Effect of {labels.text(terms[0])}, {interval}"
        ax = style.axes(ax, along[0], measure, title)
        draw_curves(ax, tidy, along[0], labels, among)
        style.reference(ax, y=null)
        return ax
    ax = style.axes(
        ax,
        measure,
        title=title,
        size=(5.4 + 0.08 * min(max(map(len, names)), 60), min(1.3 + 0.32 * len(tidy), 30)),
    )
    positions = -np.arange(len(tidy))
    ax.hlines(positions, tidy["conf_low"], tidy["conf_high"], color=style.colour(0), linewidth=1.6)
    ax.plot(tidy["estimate"], positions, "o", color=style.colour(0), markersize=5)
    ax.set_yticks(positions, list(map(style.literal, names)))
    ax.set_ylim(-len(tidy) + 0.4, 0.6)
    ax.set_ylabel("Term")
    style.reference(ax, x=null)
    ax.locator_params(axis="x", nbins=5)
    if null == 1:
        style.log_axis(ax)
    return ax


def _key_words(name: str, value: Any, labels: Labels, among: str) -> str:
    if name in ("outcome", "alternative"):
        return labels.outcome(among, value)
    return labels.text(str(value)) if name in KEYS else labels.setting(name, value)


def draw_curves(
    ax: Axes,
    tidy: pd.DataFrame,
    along: str,
    labels: Labels,
    among: str,
    prefix: str = "",
    first_style: int = 0,
) -> int:
    """Draw a line with its band for each combination of the other keys; return how many."""
    others = [
        name for name in tidy if name not in NUMBERS and name != along and tidy[name].nunique() > 1
    ]
    curves = list(tidy.groupby(others, sort=False, dropna=False)) if others else [((), tidy)]
    numeric = tidy[along].dtype.kind in "iuf"
    for index, (key, curve) in enumerate(curves, first_style):
        words = [
            _key_words(n, v, labels, among)
            for n, v in zip(others, key, strict=True)
            if not pd.isna(v)
        ]
        label = style.literal(", ".join(filter(None, [prefix, *words])))
        line = style.line_style(index)
        if len(others) == 2 and not first_style:  # colour for one key, dashes for the other
            hue, dash = (list(tidy[n].unique()).index(v) for n, v in zip(others, key, strict=True))
            line = style.line_style(dash) | {"color": style.colour(hue)}
        if numeric:
            curve = curve.sort_values(along)
            ax.plot(curve[along], curve["estimate"], label=label, **line)
            ax.fill_between(
                curve[along],
                curve["conf_low"],
                curve["conf_high"],
                color=line["color"],
                alpha=0.15,
                linewidth=0,
            )
        else:
            x = np.arange(len(curve)) + 0.08 * (index - (len(curves) - 1) / 2)
            ax.vlines(x, curve["conf_low"], curve["conf_high"], color=line["color"], linewidth=1.6)
            marker = style.point_style(index, 32, 1) | {"color": line["color"]}
            ax.scatter(x, curve["estimate"], label=label, **marker)
            style.category_ticks(ax, [labels.value(along, level) for level in curve[along]])
            ax.set_xlim(-0.5, len(curve) - 0.5)
    style.legend(ax)
    return len(curves)
