"""Our own results and estimates, as columns of a table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from econ_binary.errors import EconBinaryError, counted, listing
from econ_binary.estimation.entry import Entry, Reading
from econ_binary.formula.subset import OUTSIDE
from econ_binary.formula.terms import Atom, design_terms
from econ_binary.inference.estimates import Estimates, numbers_behind, origin_of, source_of
from econ_binary.report import wording
from econ_binary.report.display import name_of
from econ_binary.results.access import (
    cautions_of,
    coefficients_of,
    equations_of,
    readings_of,
    row_terms_of,
    sample_of,
)
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.tables.source import RATIOS, Figure, Source, figures_of

_FORMS = {"{}, mean": "mean", "{}, sd": "sd", "P({})": "probability"}


def of_result(result: Result[Any], show: str, alpha: float) -> Source:
    if not isinstance(result, InferenceResult):
        return _of_classifier(result, show)
    if show == "ame":
        return of_estimates(result.margins(), alpha)
    if show == "odds":  # it refuses where exp(b) means nothing
        return of_estimates(result.odds_ratios(), alpha)
    return of_estimates(coefficients_of(result), alpha)


def with_named_children(source: Source, named: Sequence[str], alpha: float) -> Source:
    """A ready-made square or product has a row among the effects only if the user names it."""
    result = source.result
    if source.cross_differences is None or not isinstance(result, InferenceResult):
        return source
    shown = {name for figure in source.figures for name in figure.entry.variables}
    children = [column.name for column in equations_of(result).regressors.relations().children]
    if not (wanted := [name for name in children if name in named and name not in shown]):
        return source
    alone = f"The effect of {listing(wanted, '')} holds the variables that it is made from fixed."
    figures = source.figures + of_estimates(result.margins(*wanted), alpha).figures
    return replace(source, figures=figures, notes=[*source.notes, alone])


def of_estimates(estimates: Estimates, alpha: float) -> Source:
    result = source_of(estimates)
    own = numbers_behind(estimates)
    if result:
        statistics = result.glance().iloc[0].to_dict() | {"std_errors": own.covariance.description}
    else:
        statistics = {"std_errors": own.covariance.description, **origin_of(estimates).statistics}
    figures = figures_of(own.entries(), estimates.tidy(alpha), own.degenerate | own.without_spread)
    known = readings_of(result) if result else {}
    readings = [
        known.get(label) if figure.entry.role in ("coefficient", "aux") else None
        for label, figure in zip(own.labels, figures, strict=True)
    ]
    return Source(
        name_of(result) if result else statistics.get("model", ""),
        wording.content(estimates.title),
        list(map(_as_read, figures, readings)),
        statistics,
        result or estimates,
        equations_of(result).parameter_map.entries() if result else own.entries(),
        [RATIOS] if own.ratios else [],
        _caveats(estimates),
    )


def _as_read(figure: Figure, reading: Reading | None) -> Figure:
    if reading is None:
        return figure
    if not reading.tested:
        figure = replace(figure, statistic=np.nan, p_value=np.nan)
    entry = replace(figure.entry, contrast=reading.qualifier)
    return replace(figure, entry=entry, note=reading.note)


def _caveats(estimates: Estimates) -> list[str]:
    """Repeat briefly what the fit and its effects warned of."""
    own, result, caveats = numbers_behind(estimates), source_of(estimates), []
    if result:
        caveats += [*_dropped(result), *_averaged(estimates, result)]
        if count := len(result.omitted) - len(omitted_entries(result)[1]):
            verb = "is" if count == 1 else "are"
            caveats.append(f"{counted(count, 'collinear term')} {verb} omitted.")
        caveats += map(wording.finding, cautions_of(result))
        if equations_of(result).method == "corrected":
            caveats.append("The estimates are corrected for incidental parameters.")
    if failed := own.covariance.failed:
        caveats.append(f"{counted(failed, 'bootstrap replicate')} failed.")
    unexplained = (
        estimates.bse.isna() & estimates.params.notna() & ~own.withheld & ~own.without_spread
    )
    if own.covariance.description and unexplained.any():
        cause = "whose variance is negative"
        if (own.unmeasured & ~own.without_spread).any():
            cause = "on the boundary of its range"
        caveats.append(f"An estimate {cause} has no error.")
    # What is not identified has a mark instead, and ratios have a sentence of the table's own.
    said = ("Not identified", "The test is against 1")
    notes = [note for note in estimates.notes if not note.startswith(said)]
    return caveats + list(map(wording.finding, notes))


def _dropped(result: Result[Any]) -> list[str]:
    sample = sample_of(result)
    return [
        wording.dropped(count, _unit(result), reason)
        for reason, count in sample.dropped.items()
        if count and reason not in ("missing", "zero weight", OUTSIDE)
    ]


def _unit(result: Result[Any]) -> str:
    """Under frequency weights, or in long data, a row is not one observation."""
    sample = sample_of(result)
    return "observation" if sample.rows_used == result.nobs else "row"


def _averaged(estimates: Estimates, result: Result[Any]) -> list[str]:
    """Say so if averages cover more rows than the fit, whose count the table shows."""
    own, sample = numbers_behind(estimates), sample_of(result)
    is_average = re.search("[Aa]verage|at the means", own.title)
    elsewhere = any(note.startswith("Averaged over") for note in own.notes)
    if not is_average or elsewhere or sample.settled is None:
        return []
    settled = len(sample.settled)
    changes = not own.ratios and "prediction" not in own.title.lower()
    return [
        f"The averages are over all {counted(sample.rows_used + settled, _unit(result))}, and the "
        f"{settled:,} that the fixed effects predict perfectly count "
        + ("with an effect of zero." if changes else "with their observed outcome.")
    ]


def omitted_entries(result: InferenceResult[Any]) -> tuple[list[Entry], list[Entry]]:
    """Return the omitted terms: those collinear with others, and those that fixed effects span."""
    parameter_map = equations_of(result).parameter_map
    null, collinear, spanned = parameter_map.null, list[Entry](), list[Entry]()
    alone = set()
    if null is not None and "absorbed" in result.glance():
        alone = {int(np.argmax(vector != 0)) for vector in null.T if np.count_nonzero(vector) == 1}
    for position, p in enumerate(parameter_map.parameters):
        if p.omitted:
            entry = Entry(p.term, p.atoms, p.equation, p.variables)
            (spanned if position in alone else collinear).append(entry)
    return collinear, spanned


def _of_classifier(result: Result[Any], show: str) -> Source:
    if show != "coef":
        raise EconBinaryError(
            f"{name_of(result)} has no standard errors, so a table takes it only with show='coef'."
        )
    tidy, design = result.tidy(), sample_of(result).designs[0]
    terms = dict(zip(design.names, design_terms(design), strict=True))
    variables = dict(zip(design.names, design.variables, strict=True))
    derived = {  # a class's mean of a term, and its like
        name: replace(entry, contrast=_FORMS[form])
        for name, (entry, form) in row_terms_of(result).items()
        if form in _FORMS
    }
    variables |= {name: entry.variables for name, entry in derived.items()}
    parts: Any = tidy.get("equation", [None] * len(tidy))
    entries = [
        Entry(name, terms.get(name, (Atom(name),)), part, variables.get(name, ()))
        for name, part in zip(map(str, tidy["term"]), parts, strict=True)
    ]
    statistics: Any = result.glance().iloc[0].to_dict()
    figures = [replace(f, alias=derived.get(f.entry.name)) for f in figures_of(entries, tidy)]
    content = "estimates by class" if any(f.alias for f in figures) else "coefficients"
    return Source(name_of(result), content, figures, statistics)
