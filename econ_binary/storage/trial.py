"""Try a result that was just read, so that a fault in its file shows at once and not later."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.errors import EconBinaryError, silenced
from econ_binary.formula.factors import Factor
from econ_binary.formula.sample import Coder, Sample
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.storage.expressions import unsaveable

COMPARED_ROWS = 1000


def try_out(result: Result[Any]) -> None:
    """Make the main calls. A refusal is an answer, and any other error passes to the caller."""
    with silenced(), np.errstate(all="ignore"):
        repr(result.summary())
        result.glance()
        coder = result._sample.coder
        rows = _made_up_rows(coder, _means(result))
        calls: list[Callable[[], Any]] = [result.tidy, lambda: result.predict(rows)]
        if isinstance(result, InferenceResult):
            first = coder.spec.regressors(predicting=True)[:1]
            calls += [lambda: [note.for_table() for note in result._fit.notes]]
            calls += [result.wald_test, lambda: repr(result.margins(*first, data=rows))]
        for call in calls:
            with suppress(EconBinaryError):
                call()


def _means(result: Result[Any]) -> dict[str, float]:
    """A mean lies where the model's logarithms and splines are defined."""
    if not isinstance(result, InferenceResult):
        return {}
    with suppress(EconBinaryError):
        variables = result._regressors.variables
        return {name: v.mean for name, v in variables.items() if v.levels is None}
    return {}


def _made_up_rows(coder: Coder, means: dict[str, float]) -> pd.DataFrame:
    """Return one row, or one for each alternative, with values that the model knows."""
    known = {name: column.levels for name, column in coder.schema.items()}
    known |= {name: (mean,) for name, mean in means.items()}
    for factor in (f for design in coder.designs for f in design.factors.values()):
        if factor.levels and not factor.expression.arithmetic:  # numbers inside C()
            known |= dict.fromkeys(factor.expression.wrapped, factor.levels)
    for levels in coder.absorbed:
        known |= {name: tuple(x[:1]) for name, x in zip(levels.columns, levels.values, strict=True)}
    alternative = coder.spec.units.alternative
    names = coder.spec.needs(predicting=True, outcome=False)
    row = {name: (known.get(name) or [1.0])[0] for name in names}
    choices = [{alternative: level} for level in known[alternative]] if alternative else [{}]
    return pd.DataFrame([row | choice for choice in choices])


def check_terms(original: Sample, loaded: Sample) -> None:
    """Refuse to save a term that would come out differently, or not at all, once it is loaded."""
    if not original.has_rows or not original.parts.in_memory:
        return
    columns = original.parts.whole("save()").rows.columns
    step = max(original.rows_used // COMPARED_ROWS, 1)
    columns = {name: values[::step] for name, values in columns.items()}
    for design, twin in zip(original.designs, loaded.designs, strict=True):
        for code, factor in design.factors.items():
            if twin.factors[code].expression.interpreter is not None:
                _check_term(factor, twin.factors[code], columns)


def _check_term(factor: Factor, twin: Factor, columns: dict[str, Any]) -> None:
    expected = factor.values(columns)
    try:
        found = twin.values(columns)
    except EconBinaryError as error:
        cause = f"would be refused once it is loaded ({error.__cause__ or error})"
        raise unsaveable(factor.expression, cause) from error
    if not np.allclose(found, expected, rtol=1e-12, atol=0, equal_nan=True):
        raise unsaveable(factor.expression, "would give other values once it is loaded")
