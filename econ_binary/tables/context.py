"""What a table needs of our own results beyond their estimates: the data and the omitted terms."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from econ_binary.inference.estimates import Estimates
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.tables.columns import of_estimates, of_result, omitted_entries
from econ_binary.tables.source import Figure, Source


def read_result(result: Result[Any], show: str, alpha: float) -> Source:
    source = _with_data(of_result(result, show, alpha), result)
    if not isinstance(result, InferenceResult):
        return source

    def cross_differences(first: str, second: str) -> list[Figure]:
        return of_estimates(result.interaction(first, second), alpha).figures

    if show == "ame":
        return replace(source, cross_differences=cross_differences)
    omitted, spanned = omitted_entries(result)
    return replace(source, omitted=omitted, spanned=spanned)


def read_estimates(estimates: Estimates, show: str, alpha: float) -> Source:
    """They show what they hold, whatever ``show`` asks of the results beside them."""
    source = of_estimates(estimates, alpha)
    if isinstance(source.tested, Result):
        return _with_data(source, source.tested)
    return replace(source, result=estimates, columns=estimates._origin.columns)


def _with_data(source: Source, result: Result[Any]) -> Source:
    sample = result._sample
    levels = {
        factor.expression.columns[0]: factor.levels
        for design in sample.designs
        for factor in design.factors.values()
        if factor.levels is not None and len(factor.expression.columns) == 1
    }
    return replace(
        source,
        result=result,
        alternatives=sample.spec.units.alternative or "",
        columns=sample.names,
        levels=levels,
    )
