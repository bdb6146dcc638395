"""Our own results and estimates, as columns of a table."""

from __future__ import annotations

import re
from typing import Any

from econ_binary.errors import EconBinaryError, counted
from econ_binary.estimation.entry import Entry
from econ_binary.formula.subset import OUTSIDE
from econ_binary.formula.terms import Atom, design_terms
from econ_binary.inference.estimates import Estimates, numbers_behind, origin_of, source_of
from econ_binary.report.display import name_of
from econ_binary.results.access import cautions_of, coefficients_of, equations_of, sample_of
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.tables.source import RATIOS, Source, figures_of


def of_result(result: Result[Any], show: str, alpha: float) -> Source:
    if not isinstance(result, InferenceResult):
        return _of_classifier(result, show)
    if show == "ame":
        return of_estimates(result.margins(), alpha)
    if show == "odds":  # it refuses where exp(b) means nothing
        return of_estimates(result.odds_ratios(), alpha)
    return of_estimates(coefficients_of(result), alpha)


def of_estimates(estimates: Estimates, alpha: float) -> Source:
    result = source_of(estimates)
    own = numbers_behind(estimates)
    if result:
        statistics = result.glance().iloc[0].to_dict() | {"std_errors": own.covariance.description}
    else:
        statistics = {"std_errors": own.covariance.description, **origin_of(estimates).statistics}
    content = re.split(r" on (?:P\(|E\(|each)", estimates.title)[0]
    return Source(
        name_of(result) if result else statistics.get("model", ""),
        content[0].lower() + content[1:],
        figures_of(own.entries(), estimates.tidy(alpha), own.degenerate),
        statistics,
        result or estimates,
        equations_of(result).parameter_map.entries() if result else own.entries(),
        [RATIOS] if own.ratios else [],
        _caveats(estimates),
    )


def _caveats(estimates: Estimates) -> list[str]:
    """Repeat briefly what the fit and its effects warned of."""
    own, result, caveats = numbers_behind(estimates), source_of(estimates), []
    if result:
        caveats += [
            f"{counted(count, 'row')} dropped: {reason}."
            for reason, count in sample_of(result).dropped.items()
            if count and reason not in ("missing", "zero weight", OUTSIDE)
        ]
        if result.omitted:
            caveats.append(f"{counted(len(result.omitted), 'collinear column')} omitted.")
        caveats += map(_first_sentence, cautions_of(result))
    if failed := own.covariance.failed:
        caveats.append(f"{counted(failed, 'bootstrap replicate')} failed.")
    unexplained = estimates.bse.isna() & estimates.params.notna() & ~own.withheld
    if own.covariance.description and unexplained.any():
        cause = "whose variance is negative"
        if own.covariance.lost:
            cause = "that rests on one cluster"
        elif own.unmeasured.any():
            cause = "on the boundary of its range"
        caveats.append(f"An estimate {cause} has no error.")
    # What is not identified has a mark instead, and ratios have a sentence of the table's own.
    said = ("Not identified", "The test is against 1")
    notes = [note for note in estimates.notes if not note.startswith(said)]
    return caveats + list(map(_first_sentence, notes))


def _first_sentence(message: str) -> str:
    """Keep the finding, and leave out the remedy, which is for the author and not the reader."""
    return re.split(r"(?<=\.) (?=[A-Z`])", message, maxsplit=1)[0].replace("`", "")


def _of_classifier(result: Result[Any], show: str) -> Source:
    if show != "coef":
        raise EconBinaryError(
            f"{name_of(result)} has no standard errors, so a table takes it only with show='coef'."
        )
    tidy, design = result.tidy(), sample_of(result).designs[0]
    terms = dict(zip(design.names, design_terms(design), strict=True))
    variables = dict(zip(design.names, design.variables, strict=True))
    parts: Any = tidy.get("equation", [None] * len(tidy))
    entries = [
        Entry(name, terms.get(name, (Atom(name),)), part, variables.get(name, ()))
        for name, part in zip(map(str, tidy["term"]), parts, strict=True)
    ]
    statistics: Any = result.glance().iloc[0].to_dict()
    return Source(name_of(result), "coefficients", figures_of(entries, tidy), statistics)
