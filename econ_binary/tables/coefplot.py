"""A table's estimates as a figure: models side by side, or an event study."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.errors import EconBinaryError, suggestion
from econ_binary.formula.terms import Atom, level_key, listed, variable_of
from econ_binary.hints import naming_options
from econ_binary.inference.display import qualifiers, row_label
from econ_binary.report import style
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.tables.notes import outcome_headings
from econ_binary.tables.reading import read_columns, refuse_loose_columns, with_cross_differences
from econ_binary.tables.rows import Rows, Selection, has_named_base
from econ_binary.tables.source import BASE, OMITTED, UNIDENTIFIED, ShownEstimate, Source

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Series = tuple[str, Source, list[ShownEstimate]]  # one entry of the legend


LONGEST_UPRIGHT_LABEL = 42  # characters that fit beside the axis


@naming_options
def coefplot(
    columns: Any,
    show: str | Sequence[str] = "coef",
    *surplus: object,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    order: str | Sequence[str] | None = None,
    labels: LabelDict | None = None,
    along: str | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw estimates with their intervals, a row for each term and a colour for each model.

    Parameters
    ----------
    columns, show, keep, drop, order, labels
        As for `table`. Intercepts, cutpoints and parameters such as ρ are drawn only if ``keep``
        names them. Ratios get a logarithmic axis.
    along : str, optional
        A factor whose levels go on the horizontal axis, with its base at zero. If the factor has
        interactions, those are drawn: ``C(year) * treated`` gives an event study. It may also be
        the ``at=`` or ``by=`` column of effects.
    alpha : float
        The intervals cover 1 − alpha.

    Examples
    --------
    >>> fits = [model("inlf ~ educ + kidslt6", mroz).fit() for model in (eb.LPM, eb.Logit)]
    >>> ax = eb.coefplot(fits, show="ame", labels={"educ": "Schooling"})
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['Schooling', 'kidslt6']
    """
    refuse_loose_columns("coefplot", show, surplus)
    sources, titles = read_columns(columns, show, alpha)
    if len({source.ratios for source in sources}) > 1:
        raise EconBinaryError(
            "Ratios and other estimates cannot share an axis. Draw them in two plots, with ax=."
        )
    sources = with_cross_differences(sources, listed(keep), along)
    with Labels(labels, (name for source in sources for name in source.columns)) as dictionary:
        kept = None if keep is None else listed(keep)
        selection = Selection(sources, dictionary, kept, listed(drop), listed(order), {})
        sources = [_drawable(source.for_readers(), keep is None) for source in sources]
        rows = Rows(sources, selection, dictionary)
        if not rows.keys:
            raise EconBinaryError("There is no estimate left to draw. See keep= and drop=.")
        series = _series(sources, titles, rows, dictionary)
        measure = dictionary.text(_measure(sources, alpha))
        if along is None:
            ax = _side_by_side(series, rows, measure, ax)
        else:
            ax = _along(series, along, dictionary, measure, ax)
    estimates = [shown for _, _, estimates in series for shown in estimates]
    axis = "x" if along is None else "y"
    if any(shown.estimate_key.role != "prediction" for shown in estimates):
        style.reference(ax, **{axis: float(sources[0].ratios)})
    if sources[0].ratios:
        style.log_axis(ax, axis)
    style.legend(ax)
    return ax


def _drawable(source: Source, slopes_only: bool) -> Source:
    """Leave out what has no number, and on request what is no slope."""
    estimates = [shown for shown in source.estimates if shown.word != OMITTED]
    slopes = [f for f in estimates if f.term and f.estimate_key.role not in ("cut", "aux")]
    return replace(source, estimates=slopes if slopes_only and slopes else estimates)


def _series(
    sources: list[Source], titles: list[str] | None, rows: Rows, labels: Labels
) -> list[Series]:
    names = titles or _default_names(sources, labels)
    series = []
    for name, source, estimates in zip(names, sources, rows.estimates, strict=True):
        for part in dict.fromkeys(shown.part for shown in estimates):
            words = [name] if len(sources) > 1 else []
            words.append(labels.outcome(source.classes_of, part))
            of_part = [shown for shown in estimates if shown.part == part]
            series.append((", ".join(filter(None, words)), source, of_part))
    return series


def _default_names(sources: list[Source], labels: Labels) -> list[str]:
    """Name the models by what tells them apart: their kind, their outcome, or their number."""
    names = [labels.text(source.name) for source in sources]
    if outcomes := outcome_headings(sources, labels):
        pairs = zip(outcomes, names, strict=True)
        names = outcomes if len(set(names)) == 1 else [", ".join(filter(None, p)) for p in pairs]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"({i}) {name}".strip() for i, name in enumerate(names, 1)]


def _measure(sources: list[Source], alpha: float) -> str:
    contents = {source.content for source in sources}
    content = contents.pop() if len(contents) == 1 else "estimates"
    measure = content[0].upper() + content[1:]
    if all(np.isnan(shown.conf_low) for source in sources for shown in source.estimates):
        return measure
    return f"{measure} with {100 * (1 - alpha):g}% intervals"


def _offsets(count: int, spread: float) -> list[float]:
    """Shift each of several series a little, so that their intervals do not overlap."""
    step = min(spread / count, spread / 3)
    return [step * (index - (count - 1) / 2) for index in range(count)]


def _draw(
    ax: Axes,
    index: int,
    name: str,
    places: list[float],
    shown_rows: list[ShownEstimate],
    upright: bool,
) -> None:
    # What is not identified is an arbitrary number, and a figure has no room for the warning.
    estimates = [np.nan if f.mark == UNIDENTIFIED else f.estimate for f in shown_rows]
    colour = style.colour(index)
    intervals = ax.vlines if upright else ax.hlines
    lows, highs = [f.conf_low for f in shown_rows], [f.conf_high for f in shown_rows]
    intervals(places, lows, highs, color=colour, linewidth=1.6)
    ax.plot(
        *((places, estimates) if upright else (estimates, places)),
        linestyle="none",
        marker=style.MARKERS[index % len(style.MARKERS)],
        markersize=5,
        color=colour,
        label=style.literal(name),
    )


def _side_by_side(series: list[Series], rows: Rows, measure: str, ax: Axes | None) -> Axes:
    unidentified = {
        f.key for _, _, estimates in series for f in estimates if f.mark == UNIDENTIFIED
    }
    unidentified -= {
        f.key for _, _, estimates in series for f in estimates if f.mark != UNIDENTIFIED
    }
    names = [
        rows.label(key) + (" (not identified)" if key in unidentified else "") for key in rows.keys
    ]
    height = 1.3 + len(names) * (0.2 + 0.12 * len(series))
    size = 4.8 + 0.07 * min(max(map(len, names)), 60), min(height, 30)
    ax = style.axes(ax, measure, size=size)
    heights = {key: -float(i) for i, key in enumerate(rows.keys)}
    shifts = _offsets(len(series), 0.7)
    for index, (name, _, estimates) in enumerate(series):
        _draw(
            ax, index, name, [heights[f.key] - shifts[index] for f in estimates], estimates, False
        )
    ax.set_yticks(list(heights.values()), list(map(style.literal, names)))
    ax.set_ylim(0.4 - len(names), 0.6)
    ax.locator_params(axis="x", nbins=6)
    return ax


def _atom_along(shown: ShownEstimate, along: str) -> Atom | None:
    dummies = (atom for atom in shown.estimate_key.term if atom.level is not None)
    return next((atom for atom in dummies if variable_of(atom) == along), None)


def _paths(
    estimates: list[ShownEstimate], along: str, labels: Labels, null: float
) -> dict[str, dict[str, ShownEstimate]]:
    """Group the estimates into lines. Each line maps a level's key to its estimate."""
    running = [
        f for f in estimates if _atom_along(f, along) or along in dict(f.estimate_key.settings)
    ]
    deepest = max((len(shown.estimate_key.term) for shown in running), default=0)
    paths: dict[str, dict[str, ShownEstimate]] = {}
    for shown in running:
        key, atom = shown.estimate_key, _atom_along(shown, along)
        if len(key.term) < deepest:  # the years' own effects, beside year × treated
            continue
        if shown.mark == UNIDENTIFIED and key.role == "coefficient":
            raise EconBinaryError(
                f"`{key.name}` is not identified: it depends on which collinear column was "
                f"omitted. {_event_study_advice(along, atom)}"
            )
        level = atom.level if atom else dict(key.settings)[along]
        rest = replace(
            key,
            name="",
            term=tuple(other for other in key.term if other is not atom),
            change=None if atom else key.change,
            at=tuple(setting for setting in key.at if setting[0] != along),
            by=tuple(setting for setting in key.by if setting[0] != along),
        )
        name = row_label(rest, labels) if rest.term else qualifiers(rest, labels)
        if shown.folded:
            name = f"{name} ({key.part})"
        path = paths.setdefault(name, {})
        if atom and has_named_base(atom):
            path[level_key(atom.base)] = ShownEstimate(key, null, word=BASE)
        path[level_key(level)] = shown
    return paths


def _event_study_advice(along: str, period: Atom | None) -> str:
    if period is not None and period.base is not None:
        return (
            f"If `{along}` is the time since treatment, give the never treated its base level, and "
            "leave out the interaction."
        )
    return f"For an event study write C({along}) * treated, with a star, so that one is the base."


def _along(series: list[Series], along: str, labels: Labels, measure: str, ax: Axes | None) -> Axes:
    drawn = []
    for name, source, estimates in series:
        paths = _paths(estimates, along, labels, float(source.ratios))
        if not paths:
            dummies = (atom for f in estimates for atom in f.term if atom.level is not None)
            factors = dict.fromkeys(map(variable_of, dummies))
            raise EconBinaryError(
                f"along=`{along}` is not a factor among the estimates of {name or 'the model'}. A "
                f"number becomes one with C({along}) in the formula. {suggestion(along, factors)}"
            )
        for detail, path in paths.items():
            words = [name, detail] if len(paths) > 1 else [name]
            drawn.append((", ".join(filter(None, words)), path))
    known = [level_key(level) for _, source, _ in series for level in source.levels.get(along, ())]
    places = _places([level for _, path in drawn for level in path], known)
    ax = style.axes(ax, labels.text(along), textwrap.fill(measure, LONGEST_UPRIGHT_LABEL))
    gap = min(np.diff(sorted(set(places.values()))), default=1.0)
    shifts = _offsets(len(drawn), 0.45 * gap)
    for index, (name, path) in enumerate(drawn):
        levels = sorted(path, key=places.__getitem__)
        positions = [places[level] + shifts[index] for level in levels]
        _draw(ax, index, name, positions, [path[level] for level in levels], True)
    ax.set_xlim(min(places.values()) - gap / 2, max(places.values()) + gap / 2)
    ticks = sorted(places, key=places.__getitem__)[:: 1 + len(places) // 22]
    style.category_ticks(ax, [labels.value(along, t) for t in ticks], [places[t] for t in ticks])
    return ax


def _places(levels: list[str], known: list[str]) -> dict[str, float]:
    """Numbers stand at their values, and other levels in the factor's own order."""
    distinct = list(dict.fromkeys(levels))
    values = pd.to_numeric(pd.Series(distinct), errors="coerce")
    if np.isfinite(values).all():
        return dict(zip(distinct, values.astype(float), strict=True))
    ordered = [level for level in dict.fromkeys(known) if level in distinct]
    ordered += sorted(set(distinct) - set(ordered))
    if ordered == sorted(ordered):  # nobody chose that order, which puts wave 10 before wave 2
        signed = any(re.search(r"\+|[=( ]-\d", level) for level in ordered)
        ordered.sort(key=lambda level: _by_number(level, signed))
    return {level: float(place) for place, level in enumerate(ordered)}


def _by_number(level: str, signed: bool) -> list[Any]:
    """Order levels by the numbers in their names.

    A hyphen is a minus sign at the start, or where the levels show signs, as t+1 or t=-2.
    """
    parts = re.split(r"([-+]?\d+)" if signed else r"(^-\d+|\d+)", level)
    if signed and len(parts) == 1:
        return [level, 0]
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
