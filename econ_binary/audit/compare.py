"""Compare one of our results with a statsmodels fit of the same model, number by number."""

from __future__ import annotations

from typing import Any

import numpy as np

from econ_binary.audit.counterparts import NoCounterpart, statsmodels_code
from econ_binary.audit.margins import affords_margins, has_margins, margin_rows
from econ_binary.audit.pair import Pair, family_of, quietly, weighs_shares
from econ_binary.audit.report import Compared, Crosscheck, Row, judge
from econ_binary.audit.statistics import statistic_rows
from econ_binary.common import Array
from econ_binary.inference.covariance import estimate_covariance
from econ_binary.models.panel.absorbed_likelihood import Corrected
from econ_binary.report.display import name_of
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult

NUMERICAL = ("OrderedModel", "ConditionalLogit")  # these take their derivatives by differences
CORRECTED = (
    "We correct the slopes for short groups; statsmodels gives the maximum, as "
    "correct_bias=False does here."
)
NO_SURVEYS = (
    "statsmodels has no counterpart to a survey design (strata= or fpc=), so nothing was compared. "
    "To check the estimates, write with_covariance('robust').crosscheck()."
)


def compare(pair: Pair, statistics: bool = True, errors: bool = True) -> list[Row]:
    """Return a row for each quantity that both sides have."""
    estimates = [r for r in pair.estimate_rows() if errors or r.quantity.kind == "coefficient"]
    margins = [r for r in margin_rows(pair) if errors or r.quantity.kind == "marginal effect"]
    return [
        *estimates,
        *(statistic_rows(pair) if statistics else ()),
        *pair.prediction_rows(),
        *margins,
    ]


def check_result(res: Result[Any]) -> Crosscheck:
    title = f"Cross-check of {name_of(res)} against statsmodels"
    if isinstance(res, InferenceResult) and res._fit.covariance.survey:
        return Crosscheck(title, [], notes=[NO_SURVEYS])
    if isinstance(res, InferenceResult) and isinstance(res._equations, Corrected):
        return _of_corrected(res, title)
    return _run(res, title)


def _of_corrected(res: InferenceResult[Any], title: str) -> Crosscheck:
    """statsmodels has no correction, so the maximum that ours starts from is checked."""
    maximum = res._equations.maximum
    assert maximum is not None
    with quietly():
        covariance = estimate_covariance(maximum, res._fit.covariance.options)
        plain = _run(type(res)(res.model, maximum, covariance), title)
    if plain.ok is None:
        return plain
    printed = {"coefficient": res.params, "standard error": res.bse, "p-value": res.pvalues}
    ours = {Compared(kind, name): x for kind, own in printed.items() for name, x in own.items()}

    def restated(row: Row) -> Row:
        if row.quantity not in ours or row.verdict == "differs":
            return row
        reason = f"{CORRECTED} {row.reason}".strip()
        return row._replace(ours=ours[row.quantity], verdict="convention", reason=reason)

    note = "Here res is the fit with correct_bias=False, and so are our predictions and statistics."
    return Crosscheck(
        title, list(map(restated, plain._rows)), plain.code, notes=[*plain._notes, note]
    )


def _jackknife_rows(res: InferenceResult[Any], theirs: Array) -> list[Row]:
    """Our CR3 errors, beside the same from the scores and the Hessian of statsmodels."""
    own = res._fit.covariance
    plain = res.with_covariance("CR3") if own.floor and own.kind == "CR3" else res
    errors = zip(plain.bse.items(), theirs, strict=False)  # theirs go on with any dummies
    return [
        judge(Compared("CR3 from its scores", label), ours, their, 1e-5 * ours)
        for (label, ours), their in errors
        if not np.isnan(ours)
    ]


def _run(res: Result[Any], title: str) -> Crosscheck:
    try:
        code = statsmodels_code(res)
    except NoCounterpart as lack:
        return Crosscheck(
            title, [], notes=[f"statsmodels has no counterpart to {lack}, so nothing was compared."]
        )
    assert isinstance(res, InferenceResult)
    res._sample.parts.whole("crosscheck()")
    scope: dict[str, Any] = {"res": res}
    with quietly():
        try:
            exec(code, scope)
        except (np.linalg.LinAlgError, ValueError) as error:
            return Crosscheck(
                title,
                [
                    Row(
                        Compared("llf"),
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
        rows += _jackknife_rows(res, scope.get("cr3", []))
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
