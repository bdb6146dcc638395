"""The pictures of the linear probability model's diagnosis, one function per panel."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from econ_binary.common import Array
from econ_binary.diagnostics.calibration import binned_means, quantile_bins
from econ_binary.inference.naming import row_label
from econ_binary.numerics.families import outside_unit
from econ_binary.report import style
from econ_binary.report.labels import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from econ_binary.models.linear.diagnosis import Diagnosis

FITTED = "Fitted value p"


def _draw_errors(report: Diagnosis, labels: Labels, ax: Axes) -> None:
    evidence = report._evidence
    style.axes(ax, FITTED, "Residual", "1. Errors take two values")
    rows = style.some_rows(len(evidence.fitted))
    for value, formula in ((1, "1 − p"), (0, "−p")):
        own = rows[evidence.block.y[rows] == value]
        ax.scatter(
            evidence.fitted[own],
            evidence.residuals[own],
            label=f"y = {value}: u = {formula}",
            **style.point_style(value),
        )
    style.reference(ax, y=0)
    style.legend(ax, ncols=2, markerscale=1.6)


def _binned(report: Diagnosis, values: Array) -> tuple[Array, Array, Array]:
    """Return each bin's mean fitted value, its mean of the values, and its 95% margin."""
    evidence = report._evidence
    weights = evidence.block.row_weights
    bins = quantile_bins(evidence.fitted, weights, int(np.clip(evidence.ols.nobs // 60, 4, 20)))
    centres, means = binned_means(bins, weights, evidence.fitted, values)
    (variances,) = binned_means(bins, weights, (values - means[bins]) ** 2)
    rows = evidence.precision.effective_rows(bins, weights, values, np.arange(len(values)))
    return centres, means, evidence.precision.reach * np.sqrt(variances / np.maximum(rows - 1, 1))


def _draw_variance(report: Diagnosis, labels: Labels, ax: Axes) -> None:
    evidence, grid = report._evidence, np.linspace(0, 1, 101)
    style.axes(ax, FITTED, "Mean squared residual", "2. Heteroskedasticity: Var(u | x) = p(1 − p)")
    ax.plot(grid, grid * (1 - grid), label="p(1 − p)", color=style.colour(1), linewidth=1.8)
    constant = np.average(evidence.residuals**2, weights=evidence.block.weights)
    ax.axhline(constant, color=style.GREY, linestyle="--", linewidth=1.2, label="Constant")
    ax.errorbar(
        *_binned(report, evidence.residuals**2),
        fmt="o",
        color=style.colour(0),
        markersize=4,
        linewidth=1,
        label=f"Data, ±{evidence.precision.reach:.2f} SE",
    )
    style.legend(ax, ncols=3)


def _draw_impossible(report: Diagnosis, labels: Labels, ax: Axes) -> None:
    evidence = report._evidence
    fitted, outside = evidence.fitted, outside_unit(evidence.fitted)
    style.axes(
        ax,
        FITTED,
        "Rows",
        f"3. Impossible: {report.below_zero:,} below 0, {report.above_one:,} above 1",
    )
    low, high = min(fitted.min(), 0), max(fitted.max(), 1)
    step = 1 / max(round(30 / (high - low)), 1)  # 0 and 1 fall on edges
    edges = step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)
    for index, (rows, label) in enumerate(((~outside, "Inside [0, 1]"), (outside, "Outside"))):
        counts, _ = np.histogram(fitted[rows], edges, weights=evidence.block.row_weights[rows])
        ax.stairs(
            counts,
            edges,
            fill=True,
            color=style.colour(index),
            alpha=(0.45, 0.95)[index],
            label=label,
        )
    style.reference(ax, x=0)
    style.reference(ax, x=1)
    style.legend(ax, ncols=2)


def _draw_covariance(report: Diagnosis, labels: Labels, ax: Axes) -> None:
    evidence, name = report._evidence, report._leading
    design, weights = evidence.block.designs[0], evidence.block.row_weights
    coding = evidence.ols.sample.designs[0]
    column = coding.names.index(name)
    x = design.times(np.eye(1, design.width, column)[0])
    style.axes(
        ax,
        labels.term(coding.terms[column], name),
        "Residual (sense 3: error)",
        "4. Cov(u, x) in three senses",
    )

    def trend(error: Array, rows: Array, label: str, colour: str, dashes: str) -> None:
        """Draw the least-squares line of the error on x: its slope is Cov(u, x) / Var(x)."""
        spread = np.cov(x[rows], error[rows], aweights=weights[rows], ddof=0)
        ends = np.array([x[rows].min(), x[rows].max()])
        centre = np.average([x[rows], error[rows]], 1, weights[rows])
        slope = spread[0, 1] / spread[0, 0] if np.ptp(ends) else 0
        line = centre[1] + (ends - centre[0]) * slope
        ax.plot(ends, line, linewidth=2, label=label, color=colour, linestyle=dashes)

    shown, residuals = style.some_rows(len(x)), evidence.residuals
    for value in (1, 0):
        own = evidence.block.y == value
        points = shown[own[shown]]
        ax.scatter(x[points], residuals[points], **style.point_style(value, 9, 0.25))
        trend(residuals, own, f"Sense 1: given y = {value}", style.colour(value), "-")
    every_row = np.ones(len(x), dtype=bool)
    trend(residuals, every_row, "Sense 2: all rows", "#555555", "--")
    if (error := evidence.structural_errors) is not None:
        trend(error, every_row, "Sense 3: structural", style.colour(2), "-.")
    style.legend(ax, ncols=2)


def _draw_mean(report: Diagnosis, labels: Labels, ax: Axes) -> None:
    style.axes(ax, FITTED, "Mean residual", "5. Is E[u | x] = 0?")
    centres, means, margins = _binned(report, report._evidence.residuals)
    ax.fill_between(
        centres,
        means - margins,
        means + margins,
        color=style.colour(0),
        alpha=0.18,
        linewidth=0,
        label=f"±{report._evidence.precision.reach:.2f} SE",
    )
    ax.plot(
        centres,
        means,
        "o-",
        color=style.colour(0),
        markersize=4,
        linewidth=1.2,
        label="Groups of similar p",
    )
    style.reference(ax, y=0)
    style.legend(ax, ncols=2)


def _draw_effects(report: Diagnosis, labels: Labels, ax: Axes) -> None:
    table = report.effects.mul(report._typical_changes, axis=0).dropna(subset="LPM")
    table = table.loc[table["LPM"].abs().nlargest(8).index]
    style.axes(
        ax, "Change in P per SD (dummies: 0 to 1)", "Variable", "6. Average effects by model"
    )
    positions = -np.arange(len(table))
    for index, model in enumerate(table.columns.drop("std_error")):
        ax.scatter(
            table[model],
            positions + 0.2 * (1 - index),
            label=model,
            **style.point_style(index, 26, 1),
        )
    margin = report._evidence.precision.reach * table["std_error"]
    ax.hlines(
        positions + 0.2,
        table["LPM"] - margin,
        table["LPM"] + margin,
        color=style.colour(0),
        linewidth=1,
    )
    ax.set_yticks(
        positions,
        [style.literal(row_label(report._effect_entries[name], labels)) for name in table.index],
    )
    ax.set_ylim(-len(table) + 0.4, 0.6)
    style.reference(ax, x=0)
    style.legend(ax, ncols=3)


PANELS: dict[str, Callable[[Diagnosis, Labels, Axes], None]] = {
    "errors": _draw_errors,
    "variance": _draw_variance,
    "impossible": _draw_impossible,
    "covariance": _draw_covariance,
    "mean": _draw_mean,
    "effects": _draw_effects,
}
