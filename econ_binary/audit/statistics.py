"""Compare the statistics of fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from econ_binary.audit.pair import Pair, covariance_kind, family_of, weighted_by
from econ_binary.audit.proportions import (
    BINOMIAL_COEFFICIENTS,
    ROWS_OF_TRIALS,
    binomial_coefficients,
)
from econ_binary.audit.report import Compared, Row, judge
from econ_binary.estimation.maximising import maximise
from econ_binary.estimation.single_index import auxiliary_problem
from econ_binary.numerics.distributions import upper_tail
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.matrix import Matrix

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
    found = [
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
        found.insert(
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
        found.append(
            (
                "The null model of statsmodels adds the offset to thresholds found without it.",
                float(block.row_weights @ np.log(high - low)),
            )
        )
    return found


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
            (BINOMIAL_COEFFICIENTS, res.llnull + constant),
            *((f"{BINOMIAL_COEFFICIENTS} {reason}", null + constant) for reason, null in nulls),
        ],
    }


def _log_weights(res: Any) -> float:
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
        others = {name: own for name, own in others.items() if name not in OF_THE_NULL_MODEL}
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
    """A joint test compares only under one covariance, and needs that to have full rank."""
    res, covariance = pair.res, pair.res._fit.covariance
    same = np.allclose(pair.their_covariance[1], covariance.matrix, rtol=1e-9, atol=0)
    same &= (covariance_kind(pair.fit) == "nonrobust") == covariance.classical
    return bool(
        same
        and not covariance.lost
        and len(covariance.clusters) < 2
        and min(covariance.clusters.values(), default=np.inf) > len(res.params)
    ) and (
        covariance.classical
        or sum(bool(p.constant) for p in res._equations.parameter_map.estimated) == 1
    )
