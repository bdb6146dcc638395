"""Our own results and estimates, as columns of a table."""

from __future__ import annotations

import re
from typing import Any

from econ_binary.errors import EconBinaryError, counted
from econ_binary.estimation.entry import Entry
from econ_binary.formula.terms import Atom, design_terms
from econ_binary.inference.estimates import Estimates
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.tables.source import RATIOS, Source, figures_of


def of_result(result: Result, show: str, alpha: float) -> Source:
    if not isinstance(result, InferenceResult):
        return _of_classifier(result, show)
    if show == "ame":
        return of_estimates(result.margins(), alpha)
    if show == "odds":  # it refuses where exp(b) means nothing
        return of_estimates(result.odds_ratios(), alpha)
    return of_estimates(result._own(result._estimates), alpha)


def of_estimates(estimates: Estimates, alpha: float) -> Source:
    result = estimates._source
    statistics = (
        result.glance().iloc[0].to_dict()
        if result
        else {"std_errors": estimates._covariance.description}
    )
    content = estimates.title.partition(" on P(")[0].partition(" on each")[0]
    return Source(
        result._name if result else "",
        content[0].lower() + content[1:],
        figures_of(estimates._entries(), estimates.tidy(alpha), estimates._degenerate),
        statistics,
        result or estimates,
        result._fit.parameter_map.entries() if result else [],
        [RATIOS] if estimates._ratios else [],
        _caveats(estimates),
    )


def _caveats(estimates: Estimates) -> list[str]:
    """Repeat briefly what the fit and its effects warned of."""
    result, caveats = estimates._source, []
    if result:
        caveats += [
            f"{counted(count, 'row')} dropped: {reason}."
            for reason, count in result._sample.dropped.items()
            if count and reason not in ("missing", "zero weight")
        ]
        if result.omitted:
            caveats.append(f"{counted(len(result.omitted), 'collinear column')} omitted.")
        caveats += map(_first_sentence, result._cautions)
    if failed := estimates._covariance.failed:
        caveats.append(f"{counted(failed, 'bootstrap replicate')} failed.")
    if (estimates.bse.isna() & estimates.params.notna()).any():
        caveats.append("An estimate whose variance is negative has no error.")
    # What is not identified has a mark instead.
    notes = [note for note in estimates.notes if not note.startswith("Not identified")]
    return caveats + list(map(_first_sentence, notes))


def _first_sentence(message: str) -> str:
    """Keep the finding, and leave out the remedy, which is for the author and not the reader."""
    return re.split(r"(?<=\.) (?=[A-Z`])", message, maxsplit=1)[0].replace("`", "")


def _of_classifier(result: Result, show: str) -> Source:
    if show != "coef":
        raise EconBinaryError(
            f"{result._name} has no standard errors, so a table takes it only with show='coef'."
        )
    tidy, design = result.tidy(), result._sample.designs[0]
    terms = dict(zip(design.names, design_terms(design), strict=True))
    variables = dict(zip(design.names, design.variables, strict=True))
    parts: Any = tidy.get("equation", [None] * len(tidy))
    entries = [
        Entry(name, terms.get(name, (Atom(name),)), part, variables.get(name, ()))
        for name, part in zip(map(str, tidy["term"]), parts, strict=True)
    ]
    statistics: Any = result.glance().iloc[0].to_dict()
    return Source(result._name, "coefficients", figures_of(entries, tidy), statistics)
