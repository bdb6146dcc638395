"""Covariances, tests and fit of every likelihood model, against its textbook likelihood."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.likelihoods import MODELS, fitted, solved
from reference.outside import WEIGHTS, assert_test, cluster_products, quadratic_form
from scipy import stats

import econ_binary as eb

every_model = pytest.mark.parametrize("name", MODELS)
every_weighting = pytest.mark.parametrize("weighting", WEIGHTS)
with_a_true_likelihood = pytest.mark.parametrize("weighting", ["unweighted", "frequency"])
OBSERVED_INFORMATION = {"IVProbit", "BiProbit"}


def assert_covariance(res, truth, covariance):
    _, expected = truth.delta(truth.model.reported, covariance)
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(res.cov_params() / scale, expected / scale, atol=1e-6)


@every_model
@every_weighting
def test_estimates_and_counts(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    n, k, llf = truth.n, len(truth.b), truth.loglik(truth.b)
    assert_allclose(res.params, truth.model.reported(truth.b), atol=1e-7)
    assert_covariance(res, truth, truth.default)
    expected = {
        "nobs": n,
        "df_model": len(truth.model.slopes),
        "df_resid": n - k,
        "llf": llf,
        "aic": 2 * k - 2 * llf,
        "bic": k * np.log(n) - 2 * llf,
    }
    if weighting == "survey":  # Lumley and Scott (2015)
        effects = np.trace(np.linalg.solve(truth.bread, truth.default))
        expected |= {"aic": pytest.approx(2 * effects - 2 * llf, abs=1e-4), "bic": np.nan}
        assert res.aic == res.glance().aic.item() == expected.pop("aic")
    row = res.glance().iloc[0]
    for key, value in expected.items():
        assert_allclose([getattr(res, key), row[key]], value, rtol=1e-10, err_msg=key)


@every_model
@every_weighting
def test_sandwiches(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    n, k, rows = truth.n, len(truth.b), truth.rows
    products = truth.scores.T @ truth.scores
    for kind, factor in {"HC0": 1, "HC1": n / (n - k), "robust": n / (n - 1)}.items():
        assert_covariance(res.with_covariance(kind), truth, factor * truth.sandwich(products))
    firm, year, both = (
        cluster_products(truth.scores, ids)
        for ids in (rows.firm, rows.year, 100 * rows.firm + rows.year)
    )
    assert_covariance(
        res.with_covariance(cluster="firm", cov_type="cluster"), truth, truth.sandwich(firm)
    )
    with warnings.catch_warnings(action="ignore", category=eb.EconBinaryWarning):
        two_way = res.with_covariance(
            cluster=["firm", "year"], cov_type="cluster"
        )  # it may be indefinite
    assert_covariance(two_way, truth, truth.sandwich(firm + year - both))


@every_model
@with_a_true_likelihood
def test_other_estimates_of_the_information(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    products = truth.scores.T @ truth.scores
    assert_covariance(res.with_covariance("opg"), truth, np.linalg.inv(products))
    if name not in OBSERVED_INFORMATION:
        expected = np.linalg.inv(truth.expected_information(truth.b))
        assert_covariance(res.with_covariance("expected"), truth, expected)


@every_model
@every_weighting
def test_wald_tests(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    for test, tested in ((res.wald_test(), "slopes"), (res.wald_test("x"), "of_x")):
        rows = getattr(truth.model, tested)
        statistic = quadratic_form(truth.b[rows], truth.default[np.ix_(rows, rows)])
        assert_test(test, statistic, len(rows), rtol=1e-6)


@every_model
@with_a_true_likelihood
def test_likelihood_ratio_and_score_tests(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    b, df = truth.maximum(truth.model.of_x), len(truth.model.of_x)
    information = truth.information if name in OBSERVED_INFORMATION else truth.expected_information
    tests = res.test("x")
    assert_test(tests["LR"], 2 * (truth.loglik(truth.b) - truth.loglik(b)), df)
    assert_test(tests["Score"], quadratic_form(truth.gradient(b), information(b)), df, rtol=1e-6)


@every_model
@every_weighting
def test_the_null_model_and_pseudo_r2(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    llf, llnull = truth.loglik(truth.b), truth.loglik(truth.maximum(truth.model.slopes))
    assert_allclose([res.llnull, res.llr], [llnull, 2 * (llf - llnull)], rtol=1e-9)
    if weighting != "survey":
        pvalue = stats.chi2.sf(2 * (llf - llnull), len(truth.model.slopes))
        assert_allclose(res.llr_pvalue, pvalue, rtol=1e-7)
    if name == "IVProbit":  # its likelihood holds a density
        assert np.isnan(res.prsquared)
        return
    cox_snell = 1 - np.exp(llnull - llf) ** (2 / truth.n)
    expected = {
        "mcfadden": 1 - llf / llnull,
        "mcfadden_adjusted": 1 - (llf - len(truth.b)) / llnull,
        "cox_snell": cox_snell,
        "nagelkerke": cox_snell / (1 - np.exp(llnull / truth.n) ** 2),
    }
    assert_allclose(res.pseudo_r2()[list(expected)], list(expected.values()), rtol=1e-8)
    assert_allclose(res.prsquared, expected["mcfadden"], rtol=1e-8)


@pytest.mark.parametrize("name", ["CLogLog", "OrderedProbit"])
def test_a_profile_interval_ends_at_the_critical_deviance(name):
    res, truth = fitted(name, "frequency"), solved(name, "frequency")
    for bound in res.conf_int(0.1, method="profile").loc["x"]:
        fall = truth.loglik(truth.b) - truth.loglik(truth.maximum(truth.model.of_x, bound))
        assert_allclose(2 * fall, stats.chi2.isf(0.1, 1), rtol=1e-6)


@every_weighting
def test_merging_two_classes(weighting):
    truth = solved("MNLogit", weighting)
    statistic = quadratic_form(*truth.delta(lambda b: b[1:3] - b[4:6]))
    assert_test(fitted("MNLogit", weighting).merge_test(1, 2), statistic, 2, rtol=1e-6)


@pytest.mark.parametrize(("name", "slope"), [("OrderedLogit", "x"), ("ConditionalLogit", "price")])
def test_odds_ratios(name, slope):
    truth = solved(name, "survey")
    b, error = truth.b[0], np.sqrt(truth.default[0, 0])
    row = fitted(name, "survey").odds_ratios().tidy().set_index("term").loc[slope]
    pvalue, bounds = 2 * stats.norm.sf(abs(b) / error), np.exp(stats.norm.interval(0.95, b, error))
    columns = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
    expected = [np.exp(b), np.exp(b) * error, pvalue, *bounds]
    assert_allclose(row[columns].astype(float), expected, rtol=1e-6)


def test_rho_at_a_value_other_than_zero():
    res, truth = fitted("BiProbit", "unweighted"), solved("BiProbit", "unweighted")
    fall = truth.loglik(truth.b) - truth.loglik(truth.maximum([truth.model.rho], np.arctanh(0.3)))
    assert_test(res.lr_test("[aux]rho = 0.3"), 2 * fall, 1)


@every_weighting
def test_the_history_holds_each_steps_likelihood(weighting):
    history, truth = fitted("Probit", weighting).history, solved("Probit", weighting)
    points = history[["Intercept", "x", "d"]].to_numpy()
    assert_allclose(history["loglik"], [truth.loglik(b) for b in points])


def test_a_term_is_tested_by_its_name_whatever_its_levels_are_called(frame):
    bands = pd.qcut(frame.z, 3).astype(str)  # such as "(1.0, 2.0]"
    res = eb.Logit("y ~ x * C(band)", frame.assign(band=bands)).fit()
    plain = eb.Logit("y ~ x * C(band)", frame.assign(band=pd.qcut(frame.z, 3, labels=False))).fit()
    for term in ("C(band)", "x:C(band)"):
        assert res.wald_test(term).df == 2
        assert res.wald_test(term).statistic == pytest.approx(plain.wald_test(term).statistic)
