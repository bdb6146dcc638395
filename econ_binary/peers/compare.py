"""Compare one of our results with statsmodels': its statistics of fit, and then all numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.single_index import auxiliary_problem
from econ_binary.fixed_effects.binary import Corrected
from econ_binary.numerics.distributions import upper_tail
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.matrix import Matrix
from econ_binary.peers.counterparts import NoCounterpart, statsmodels_code
from econ_binary.peers.margins import Margin, affords_margins, has_margins, margins_of
from econ_binary.peers.pair import Pair, quietly, weighs_shares, weighted_by
from econ_binary.peers.reading import (
    NUMERICAL,
    binomial_coefficients,
    covariance_kind,
    family_of,
    is_ill_conditioned,
)
from econ_binary.peers.report import Compared, Crosscheck, Row, judge
from econ_binary.report.display import name_of
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.results.likelihood import LikelihoodResult
from econ_binary.variance.covariance import estimate_covariance

# --------------------------------------------------------------------------------------------------
# Compare the statistics of fit.


BINOMIAL_COEFFICIENTS = "The log-likelihood of a statsmodels GLM adds the binomial coefficients."
ROWS_OF_TRIALS = "A statsmodels GLM counts the rows, and we count the trials."
OF_THE_NULL_MODEL = ("df_model", "fvalue", "llnull", "llr", "llr_pvalue", "prsquared")
NO_LIKELIHOOD = (
    "Under survey weights our AIC takes its penalty from the design, and there is no BIC; "
    "statsmodels counts the parameters."
)
NOT_CHI_SQUARED = (
    "We give no p-value for a likelihood ratio of dependent rows; statsmodels takes them as "
    "independent."
)
ROWS_OF_WEIGHTS = "A statsmodels GLM counts the rows, not their frequency weights."


def _constant_only(pair: Pair) -> list[tuple[str, float]]:
    """Our log-likelihood of the null models that statsmodels may mean."""
    sample = pair.res._sample
    shares = float(sample.class_weights @ np.log(sample.class_weights / sample.nobs))
    differences = [
        (
            "The null model of statsmodels is a constant alone, whatever the formula and the "
            "offset.",
            shares,
        )
    ]
    if sample.spec.offset and family_of(pair.fit) != "OrderedModel":
        problem = auxiliary_problem(
            sample,
            Bernoulli(pair.res.model._link),
            lambda block: replace(block, designs=(Matrix.of(np.ones((len(block), 1))),)),
        )
        differences.insert(
            0,
            (
                "The null model of statsmodels keeps a constant, even if the formula has none.",
                maximise(problem).value,
            ),
        )
    if sample.spec.offset and family_of(pair.fit) == "OrderedModel":
        block = sample.blocks.whole("crosscheck()")
        distribution = pair.fit.model.distr
        cuts = distribution.ppf(np.append(0, sample.class_weights.cumsum()[:-1] / sample.nobs))
        cuts = np.append(cuts, np.inf)
        low, high = (distribution.cdf(cuts[block.y + step] - block.offset) for step in (0, 1))
        differences.append(
            (
                "The null model of statsmodels adds the offset to thresholds found without it.",
                float(block.row_weights @ np.log(high - low)),
            )
        )
    return differences


def _of_counts(pair: Pair, nulls: list[tuple[str, float]]) -> dict[str, list[tuple[str, float]]]:
    """Restate our statistics, which are those of the 0/1 rows, as a GLM of counts has them."""
    res, model, size = pair.res, pair.fit.model, pair.res._equations.parameter_count()
    constant, rows = binomial_coefficients(model), model.freq_weights.sum()
    llf = res.llf + constant
    return {
        "nobs": [(ROWS_OF_TRIALS, res._sample.rows_used + pair.weightless)],
        "df_resid": [(ROWS_OF_TRIALS, rows - size)],
        "llf": [(BINOMIAL_COEFFICIENTS, llf)],
        "aic": [(BINOMIAL_COEFFICIENTS, 2 * size - 2 * llf)],
        "bic": [(f"{BINOMIAL_COEFFICIENTS} Its BIC counts rows.", np.log(rows) * size - 2 * llf)],
        "llnull": [
            (BINOMIAL_COEFFICIENTS, cast(LikelihoodResult[Any], res).llnull + constant),
            *((f"{BINOMIAL_COEFFICIENTS} {reason}", null + constant) for reason, null in nulls),
        ],
    }


def _log_weights(res: InferenceResult[Any]) -> float:
    if not weighted_by(res, "survey_weights"):
        return 0.0
    return float(np.log(res._sample.blocks.whole("crosscheck()").row_weights).sum())


def statistic_rows(pair: Pair) -> Iterator[Row]:
    res, fit, family = pair.res, pair.fit, family_of(pair.fit)
    others: dict[str, list[tuple[str, float]]] = {
        name: [] for name in ("nobs", "df_model", "df_resid", "llf", "aic", "bic")
    }
    theirs: dict[str, float] = {}
    if family == "ConditionalLogit":
        others = {"llf": []}
    elif pair.linear:
        others |= {"rsquared": [], "rsquared_adj": []} | (
            {"fvalue": []} if res.df_model and _their_f_is_ours(pair) else {}
        )
        shift = _log_weights(res)
        reason = "The WLS likelihood of statsmodels adds half the sum of the log weights."
        others["llf"] = [(reason, res.llf + shift / 2)]
    elif not res._sample.outcome.has_classes:  # a share has no likelihood to compare
        rows = res._sample.rows_used + pair.weightless
        others = {"nobs": [(ROWS_OF_WEIGHTS, rows)], "df_resid": []}
        if family == "GLM":
            others["dispersion"] = []
            theirs = {"dispersion": fit.pearson_chi2 / fit.df_resid}
    else:
        df = len(res.params) - len(res.classes) + 1
        nulls = _constant_only(pair)
        others["df_model"] = [
            ("statsmodels takes one parameter for a constant, even if there is none.", df)
        ]
        others["llnull"] = nulls
        if family == "GLM":
            theirs = {"bic": fit.bic_llf, "prsquared": fit.pseudo_rsquared()}
            rows = len(fit.model.endog)
            others["nobs"] = [(ROWS_OF_WEIGHTS, res._sample.rows_used + pair.weightless)]
            others["prsquared"] = [
                (
                    "A statsmodels GLM gives Cox and Snell's pseudo R², not McFadden's.",
                    -np.expm1(2 * (null - res.llf) / rows),
                )
                for _, null in nulls
            ]
            if weighted_by(res, "trials"):
                others |= _of_counts(pair, nulls)
        else:
            others["prsquared"] = [(reason, 1 - res.llf / null) for reason, null in nulls]
            others["llr"] = [(reason, 2 * (res.llf - null)) for reason, null in nulls]
            others["llr_pvalue"] = [
                (reason, upper_tail(2 * (res.llf - null), df)) for reason, null in nulls
            ]
    withheld = set()
    if weighted_by(res, "survey_weights") and "aic" in others:
        count = res._equations.parameter_count()
        deviance = -2 * res.llf - (_log_weights(res) if pair.linear else 0)
        others["aic"] = [(NO_LIKELIHOOD, deviance + 2 * count)]
        others["bic"] = [(NO_LIKELIHOOD, deviance + np.log(res.nobs) * count)]
        withheld |= {"aic", "bic"}
    if res._fit.covariance.dependence and "llr_pvalue" in others:
        others["llr_pvalue"] = [(NOT_CHI_SQUARED, value) for _, value in others["llr_pvalue"]]
        withheld.add("llr_pvalue")
    if res._sample.spec.absorbed:
        # Our null model keeps the effects, and that of statsmodels drops the dummies.
        others = {name: value for name, value in others.items() if name not in OF_THE_NULL_MODEL}
    for name, conventions in others.items():
        if not np.isnan(ours := getattr(res, name)) or (name in withheld and not np.isnan(res.llf)):
            size = abs(res.llf) if name in ("llr", "bic") else max(abs(ours), 1)
            if name == "llr_pvalue":
                size = 100
            yield judge(
                Compared(name),
                ours,
                theirs[name] if name in theirs else getattr(fit, name),
                0.1 * pair.tolerance * size,
                conventions,
            )


def _their_f_is_ours(pair: Pair) -> bool:
    """Tell whether statsmodels' F test should equal ours.

    That needs the same covariance on both sides, and one of full rank.
    """
    res, covariance = pair.res, pair.res._fit.covariance
    same = np.allclose(pair.their_covariance[1], covariance.matrix, rtol=1e-9, atol=0)
    same &= (covariance_kind(pair.fit) == "nonrobust") == covariance.classical
    return bool(
        same
        and not covariance.unidentified
        and len(covariance.clusters) < 2
        and min(covariance.clusters.values(), default=np.inf) > len(res.params)
    ) and (
        covariance.classical
        or sum(bool(p.constant) for p in res._equations.parameter_map.estimated) == 1
    )


# --------------------------------------------------------------------------------------------------
# Compare one of our results with a statsmodels fit of the same model, number by number.


CORRECTED = (
    "We correct the slopes for short groups; statsmodels gives the maximum, as "
    "correct_bias=False does here."
)
NO_SURVEYS = (
    "statsmodels has no counterpart to a survey design, or to time= with its gaps, so nothing was "
    "compared. "
    "To check the estimates, write with_covariance('robust').crosscheck()."
)


def compare(
    pair: Pair, margins: list[Margin], statistics: bool = True, with_errors: bool = True
) -> list[Row]:
    """Return a row for each quantity that both sides have."""
    return [
        *(row for row in pair.estimate_rows() if with_errors or row.quantity.kind == "coefficient"),
        *(
            row
            for row in (statistic_rows(pair) if statistics else ())
            if with_errors or row.quantity.kind != "fvalue"
        ),
        *pair.prediction_rows(),
        *(margin.effect for margin in margins),
        *(margin.std_error for margin in margins if with_errors),
    ]


def check_result(res: Result[Any]) -> Crosscheck:
    title = f"Cross-check of {name_of(res)} against statsmodels"
    if isinstance(res, InferenceResult) and (res._covariance.survey or res._covariance.serial):
        return Crosscheck(title, [], notes=[NO_SURVEYS])
    if isinstance(res, InferenceResult) and isinstance(res._equations, Corrected):
        return _of_corrected(res, title)
    return _run(res, title)


def _of_corrected(res: InferenceResult[Any], title: str) -> Crosscheck:
    """Compare the uncorrected maximum, since statsmodels has no bias correction."""
    maximum = res._equations.maximum
    assert maximum is not None
    with quietly():
        covariance = estimate_covariance(maximum, res._fit.covariance.options)
        plain = _run(type(res)(res.model, maximum, covariance), title)
    if plain.ok is None:
        return plain
    printed = {"coefficient": res.params, "standard error": res.bse, "p-value": res.pvalues}
    ours = {
        Compared(kind, name): x
        for kind, statistics in printed.items()
        for name, x in statistics.items()
    }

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
    covariance = res._fit.covariance
    plain = res.with_covariance("CR3") if covariance.floor and covariance.kind == "CR3" else res
    std_errors = zip(plain.bse.items(), theirs, strict=False)  # theirs go on with any dummies
    return [
        judge(Compared("CR3 from its scores", label), ours, their, 1e-5 * ours)
        for (label, ours), their in std_errors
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
        rows = compare(pair, list(margins_of(pair)), statistics=not weighs_shares(res))
        rows += _jackknife_rows(res, scope.get("cr3", []))
    notes = []
    if weighs_shares(res):
        notes.append("Statistics of fit are left out: ours are of the trials, not of the shares.")
    if has_margins(pair) and not affords_margins(pair):
        notes.append("Margins are left out: get_margeff would need too much memory here.")
    if any(row.verdict == "differs" for row in rows) and is_ill_conditioned(fit):
        notes.append(
            "The design is badly conditioned, which costs statsmodels its accuracy. Centre or "
            "rescale the columns, and check again."
        )
    return Crosscheck(title, rows, code, notes=notes)
