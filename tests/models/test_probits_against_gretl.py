"""The IV, heteroskedastic and bivariate probits, against reference/make_gretl_values.inp."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.outside import SAMPLE, assert_estimates, assert_test, stored
from scipy import stats

import econ_binary as eb

GRETL = stored("gretl_values.json")
COVARIANCES = {
    "classical": {},
    "HC0": {"cov_type": "HC0"},
    "cluster": {"cluster": "firm", "cov_type": "cluster"},
}


@cache
def fitted(name):
    models = {
        "het": lambda: eb.HetProbit("y ~ x + d", SAMPLE, scale="~ z"),
        "iv": lambda: eb.IVProbit("y ~ x + d", SAMPLE, endogenous="x", instruments="~ i1 + i2"),
        "bi": lambda: eb.BiProbit("y ~ x + d", "y2 ~ i3 + z", SAMPLE),
        "recursive": lambda: eb.BiProbit("y ~ x + y2", "y2 ~ i3 + z", SAMPLE),
    }
    return models[name]().fit()


@pytest.mark.parametrize("name", ["het", "iv", "bi", "recursive"])
def test_estimates_and_fit(name):
    res = fitted(name)
    assert_allclose((res.params - GRETL[f"{name} params"]) / res.bse, 0, atol=1e-5)
    assert_allclose(res.bse, GRETL[f"{name} errors classical"], rtol=1e-5)
    assert_allclose([res.llf, res.aic, res.bic], GRETL[f"{name} fit"], rtol=1e-9)


@pytest.mark.parametrize("kind", ["HC0", "cluster"])
@pytest.mark.parametrize("name", ["het", "iv", "bi"])
def test_sandwich_errors(name, kind):
    res = fitted(name).with_covariance(**COVARIANCES[kind])
    assert_allclose(res.bse, GRETL[f"{name} errors {kind}"], rtol=1e-5)


def test_heteroskedastic_effects_run_through_both_equations():
    found = fitted("het").margins()
    assert_estimates(found, GRETL["het effects"], GRETL["het effect errors"], rtol=1e-5)


def test_constant_variance():
    assert_test(fitted("het").heteroskedasticity_test(), GRETL["het lr"][0], 1)
    wald = (GRETL["het params"][3] / GRETL["het errors HC0"][3]) ** 2
    assert_test(fitted("het").with_covariance("HC0").heteroskedasticity_test(), wald, 1, rtol=1e-5)


@pytest.mark.parametrize(("name", "position"), [("iv", 7), ("bi", 6)])
def test_rho_is_tested_and_bounded_as_its_atanh(name, position):
    res = fitted(name).with_covariance("HC0")
    rho = GRETL[f"{name} params"][position]
    centre, error = np.arctanh(rho), GRETL[f"{name} errors HC0"][position] / (1 - rho**2)
    assert_test(res.exogeneity_test(), (centre / error) ** 2, 1, rtol=2e-5)
    assert_allclose(res.tvalues["[aux]rho"], centre / error, rtol=1e-5)
    bounds = np.tanh(stats.norm.interval(0.95, centre, error))
    assert_allclose(res.conf_int().loc["[aux]rho"], bounds, atol=1e-5)


def test_sigma_is_bounded_as_its_logarithm():
    sigma, error = GRETL["iv params"][8], GRETL["iv errors classical"][8]
    bounds = np.exp(stats.norm.interval(0.95, np.log(sigma), error / sigma))
    assert_allclose(fitted("iv").conf_int().loc["[aux]sigma"], bounds, rtol=1e-5)


def test_bivariate_residuals_and_test_of_rho():
    res = fitted("bi")
    assert_test(res.rho_test(), GRETL["bi lr"][0], 1)
    assert_allclose(np.ravel(res.residuals("generalized")[:5]), GRETL["bi residuals"], rtol=1e-5)


@pytest.mark.parametrize("name", ["bi", "recursive"])
def test_joint_marginal_and_conditional_probabilities(name):
    res, rows = fitted(name), SAMPLE.head()
    joint = np.reshape(GRETL[f"{name} joint"], (5, 4))
    marginal = joint[:, [2, 1]] + joint[:, [3]]
    assert_allclose(res.predict(rows), joint, rtol=1e-5)
    assert_allclose(res.predict(rows, kind="marginal"), marginal, rtol=1e-5)
    assert_allclose(
        res.predict(rows, kind="conditional"), joint[:, [3]] / marginal[:, ::-1], rtol=1e-5
    )


def test_the_treatment_may_be_the_first_outcome():
    res = eb.BiProbit("y2 ~ i3 + z", "y ~ x + y2", SAMPLE).fit()
    joint = np.reshape(GRETL["recursive joint"], (5, 4))
    assert_allclose(res.predict()[:5], joint[:, [0, 2, 1, 3]], rtol=1e-5)
    assert_estimates(res.treatment_effect(), *GRETL["recursive effect"], rtol=1e-5)


def test_treatment_effect():
    assert_estimates(fitted("recursive").treatment_effect(), *GRETL["recursive effect"], rtol=1e-5)
