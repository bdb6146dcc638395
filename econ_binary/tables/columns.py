"""Our own results and estimates, as columns of a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from econ_binary.effects.requests import OVER_DATA
from econ_binary.errors import EconBinaryError, listing
from econ_binary.estimation.keys import EstimateKey, Reading
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.quantities import Quantities
from econ_binary.models.classifiers.base import ClassifierResult
from econ_binary.notes import Note, NoteKind
from econ_binary.report.display import name_of
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.tables.source import ShownEstimate, Source, shown_estimates
from econ_binary.variance.covariance import FAILED_REPLICATES

ROWS_DROPPED = NoteKind(
    "rows dropped", "{count:,} {unit}{count:|s} {reason} {count:is|are} dropped."
)
TERMS_OMITTED = NoteKind("terms omitted", "{count:#collinear term} {count:is|are} omitted.")
NO_ERROR = NoteKind("no error", "An estimate {cause} has no error.")
WITH_PERFECT_ROWS = NoteKind(
    "averaged with rows predicted perfectly",
    "The averages are over all {rows:,} {unit}s, and the {perfect:,} that the fixed effects "
    "predict perfectly count with {value}.",
)


def of_result(result: Result[Any], show: str, alpha: float) -> Source:
    if isinstance(result, ClassifierResult):
        return _of_classifier(result, show)
    assert isinstance(result, InferenceResult)
    if show == "coef":
        return of_estimates(result._estimates, alpha)
    # A ratio is refused where exp(b) means nothing.
    source = of_estimates(
        getattr(result, "margins" if show == "ame" else f"{show}_ratios")(), alpha
    )
    if (components := result._variance_components) is None:
        return source
    spreads = of_estimates(components, alpha)
    caveats = [*source.caveats, *(note for note in spreads.caveats if note.kind is NO_ERROR)]
    return replace(source, estimates=source.estimates + spreads.estimates, caveats=caveats)


def with_named_children(source: Source, named: Sequence[str], alpha: float) -> Source:
    """A ready-made square or product has a row among the effects only if the user names it."""
    result = source.result
    if source.cross_differences is None or not isinstance(result, InferenceResult):
        return source
    shown = {name for shown in source.estimates for name in shown.estimate_key.variables}
    children = [column.name for column in result._regressors.relations().children]
    if not (wanted := [name for name in children if name in named and name not in shown]):
        return source
    alone = f"The effect of {listing(wanted, '')} holds the variables that it is made from fixed."
    estimates = source.estimates + of_estimates(result.margins(*wanted), alpha).estimates
    return replace(source, estimates=estimates, notes=[*source.notes, alone])


def of_estimates(estimates: Estimates, alpha: float) -> Source:
    result = estimates._source
    quantities = estimates._numbers
    statistics = dict(result._glance if result else estimates._origin.statistics)
    on_boundary = quantities.unmeasured & ~quantities.without_spread
    marked = (quantities.degenerate & ~on_boundary) | quantities.marked
    shown_rows = shown_estimates(quantities.keys, estimates.tidy(alpha), marked)
    known = result._readings() if result else {}
    readings = [
        known.get(label) if shown.estimate_key.role in ("coefficient", "aux") else None
        for label, shown in zip(quantities.labels, shown_rows, strict=True)
    ]
    return Source(
        name_of(result) if result else statistics.get("model", ""),
        quantities.measure.in_table,
        list(map(_as_read, shown_rows, readings)),
        statistics,
        result or estimates,
        list(result._fit.parameter_map.keys if result else quantities.keys),
        caveats=_caveats(estimates),
        std_errors=None
        if quantities.covariance.kind == "none"
        else quantities.covariance.description,
        ratios=quantities.ratios,
        levels=estimates._origin.levels,
        averaged=all(key.role == "effect" for key in quantities.keys),
        unit=_unit_of(estimates),
    )


def _unit_of(estimates: Estimates) -> Literal["index", "probability", "difference", "other"]:
    quantities, origin = estimates._numbers, estimates._origin
    if not quantities.tested:
        return "probability"
    if quantities.measure.averages:
        is_function = all(k.role == "function" and not k.comparison for k in quantities.keys)
        return "other" if quantities.measure.proportional or is_function else "difference"
    if not quantities.measure.on_index or origin.exponentials is None:
        return "other"
    return "difference" if origin.is_linear else "index"


def _as_read(shown: ShownEstimate, reading: Reading | None) -> ShownEstimate:
    if reading is None:
        return shown
    if not reading.tested:
        shown = replace(shown, statistic=np.nan, p_value=np.nan)
    key = replace(shown.estimate_key, qualifier=reading.qualifier)
    return replace(shown, estimate_key=key, note=reading.note)


def _caveats(estimates: Estimates) -> list[Note]:
    """Return the notes of the fit and of its estimates, and those that only a table needs."""
    quantities, result = estimates._numbers, estimates._source
    caveats = list(estimates._origin.caveats)
    if result:
        caveats += [*_dropped(result), *_averaged(quantities, result)]
        if count := len(result.omitted) - len(omitted_keys(result)[1]):
            caveats.append(TERMS_OMITTED(count=count))
        caveats += result._fit.notes
    covariance = quantities.covariance
    if covariance.failed and covariance.draws is not None:
        reps = covariance.failed + len(covariance.draws)
        caveats.append(FAILED_REPLICATES(failed=covariance.failed, reps=reps))
    explained = quantities.withheld | quantities.without_spread | np.isnan(quantities.values)
    if covariance.kind != "none" and np.isnan(quantities.std_errors[~explained]).any():
        on_boundary = (quantities.unmeasured & ~quantities.without_spread).any()
        cause = "on the boundary of its range" if on_boundary else "whose variance is negative"
        caveats.append(NO_ERROR(cause=cause))
    return [*caveats, *quantities.notes_beside_marks]


def _dropped(result: Result[Any]) -> list[Note]:
    return [
        ROWS_DROPPED(count=count, unit=_unit(result), reason=reason.in_table)
        for reason, count in result._sample.dropped.items()
        if count and reason.in_table
    ]


def _unit(result: Result[Any]) -> str:
    """Name what is counted. Under frequency weights or in long data, that is not rows."""
    sample = result._sample
    return "observation" if sample.rows_used == result.nobs else "row"


def _averaged(quantities: Quantities, result: Result[Any]) -> list[Note]:
    """Say so if averages cover more rows than the fit, whose count the table shows."""
    sample, averages = result._sample, quantities.measure.averages
    elsewhere = any(note.kind is OVER_DATA for note in quantities.notes)
    if not averages or elsewhere or sample.perfectly_predicted is None:
        return []
    value = "an effect of zero" if averages == "effects" else "their observed outcome"
    perfect = len(sample.perfectly_predicted)
    rows = sample.rows_used + perfect
    return [WITH_PERFECT_ROWS(rows=rows, unit=_unit(result), perfect=perfect, value=value)]


def omitted_keys(result: InferenceResult[Any]) -> tuple[list[EstimateKey], list[EstimateKey]]:
    """Return the omitted terms: those collinear with others, and those that fixed effects span."""
    parameter_map = result._fit.parameter_map
    null, collinear, spanned = parameter_map.null, list[EstimateKey](), list[EstimateKey]()
    alone = set()
    if null is not None and "absorbed" in result.glance():
        alone = {int(np.argmax(vector != 0)) for vector in null.T if np.count_nonzero(vector) == 1}
    for position, p in enumerate(parameter_map.parameters):
        if p.omitted:
            key = replace(p.key, identified=True)
            (spanned if position in alone else collinear).append(key)
    return collinear, spanned


def _of_classifier(result: ClassifierResult[Any], show: str) -> Source:
    if show != "coef":
        raise EconBinaryError(
            f"{name_of(result)} has no standard errors, so a table takes it only with show='coef'."
        )
    keys = result._tidy_keys
    content = "estimates by class" if any(key.qualifier for key in keys) else "coefficients"
    return Source(
        name_of(result), content, shown_estimates(keys, result.tidy()), dict(result._glance)
    )
