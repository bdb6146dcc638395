"""Compare one of our results with a statsmodels fit of the same model, number by number."""

from __future__ import annotations

from typing import Any

import numpy as np

from econ_binary.audit.counterparts import NoCounterpart, statsmodels_code
from econ_binary.audit.margins import affords_margins, has_margins, margin_rows
from econ_binary.audit.pair import Pair, family_of, quietly, weighs_shares
from econ_binary.audit.report import Crosscheck, Row
from econ_binary.audit.statistics import statistic_rows
from econ_binary.report.display import name_of
from econ_binary.results.access import sample_of, state_of
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult

NUMERICAL = ("OrderedModel", "ConditionalLogit")  # these take their derivatives by differences
NO_SURVEYS = (
    "statsmodels has no counterpart to a survey design (strata= or fpc=), so nothing was compared. "
    "To check the estimates, write with_covariance('robust').crosscheck()."
)


def compare(pair: Pair, statistics: bool = True, errors: bool = True) -> list[Row]:
    """Return a row for each quantity that both sides have."""
    estimates = [r for r in pair.estimate_rows() if errors or r.quantity.startswith("coefficient")]
    margins = [r for r in margin_rows(pair) if errors or r.quantity.startswith("marginal effect")]
    return [
        *estimates,
        *(statistic_rows(pair) if statistics else ()),
        *pair.prediction_rows(),
        *margins,
    ]


def check_result(res: Result[Any]) -> Crosscheck:
    title = f"Cross-check of {name_of(res)} against statsmodels"
    if isinstance(res, InferenceResult) and state_of(res).covariance.survey:
        return Crosscheck(title, [], notes=[NO_SURVEYS])
    try:
        code = statsmodels_code(res)
    except NoCounterpart as lack:
        return Crosscheck(
            title, [], notes=[f"statsmodels has no counterpart to {lack}, so nothing was compared."]
        )
    assert isinstance(res, InferenceResult)
    sample_of(res).parts.whole("crosscheck()")
    scope: dict[str, Any] = {"res": res}
    with quietly():
        try:
            exec(code, scope)
        except (np.linalg.LinAlgError, ValueError) as error:
            return Crosscheck(
                title,
                [
                    Row(
                        "llf",
                        res.llf,
                        np.nan,
                        "differs",
                        f"statsmodels could not fit the model: {error}",
                    )
                ],
                code,
            )
        fit = scope["fit"]
        tolerance = 1e-3 if family_of(fit) in NUMERICAL else 1e-6
        pair = Pair(
            res,
            fit,
            tolerance,
            np.arange(len(res.params)),
            list(res.params.index),
            scope.get("scale", 1.0),
            own_rows=True,
        )
        rows = compare(pair, statistics=not weighs_shares(res))
    notes = []
    if weighs_shares(res):
        notes.append("Statistics of fit are left out: ours are of the trials, not of the shares.")
    if has_margins(pair) and not affords_margins(pair):
        notes.append("Margins are left out: get_margeff would need too much memory here.")
    if any(row.verdict == "differs" for row in rows) and np.linalg.cond(fit.model.exog) > 1e6:
        notes.append(
            "The design is badly conditioned, which costs statsmodels its accuracy. Centre or "
            "rescale the columns, and check again."
        )
    return Crosscheck(title, rows, code, notes=notes)
