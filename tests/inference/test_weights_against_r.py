"""Leverages, instruments and Firth's logit, against reference/make_r_weighted_values.R."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference.outside import SAMPLE, WEIGHTS, assert_estimates, assert_test, stored, written_out
from scipy import optimize, stats

import econ_binary as eb

R = stored("r_weighted_values.json")
every_weighting = pytest.mark.parametrize("weighting", WEIGHTS)
with_a_true_likelihood = pytest.mark.parametrize("weighting", ["unweighted", "frequency"])


def two_stages(weighting):
    instruments = {"endogenous": ["x", "x2"], "instruments": "~ i1 + i2 + i3 + z"}
    return eb.LPM("y ~ d + x + x2", SAMPLE, **instruments, **WEIGHTS[weighting])


@every_weighting
@pytest.mark.parametrize("name", ["Logit", "LPM"])
def test_influence_and_errors_from_leverages(name, weighting):
    res = getattr(eb, name)("y ~ x + d", SAMPLE, **WEIGHTS[weighting]).fit()
    expected = R[weighting][name]
    for kind in ("HC2", "HC3"):
        assert_allclose(res.with_covariance(kind).bse, expected[kind], rtol=1e-7)
    for column in ("leverage", "cooks_distance", "standardized_residual"):
        assert_allclose(res.influence()[column][:4], expected[column], rtol=1e-7)


@every_weighting
def test_robust_and_clustered_errors_match_svyglm(weighting):
    model, expected = eb.Logit("y ~ x + d", SAMPLE, **WEIGHTS[weighting]), R[weighting]["svyglm"]
    assert_allclose(model.fit(cov_type="robust").bse, expected["1"], rtol=1e-7)
    assert_allclose(model.fit(cluster="firm", cov_type="cluster").bse, expected["firm"], rtol=1e-7)


@every_weighting
@pytest.mark.parametrize("kind", ["robust", "cluster"])
def test_two_stages_with_two_endogenous_regressors(weighting, kind):
    clustered = kind == "cluster"
    res = two_stages(weighting).fit(cov_type=kind, cluster="firm" if clustered else None)
    params, expected = R[weighting]["two_stage"]["params"], R[weighting]["two_stage"][kind]

    def df_denom(columns):
        return SAMPLE.firm.nunique() - 1 if clustered else len(written_out(weighting)) - columns

    assert_estimates(res, params, expected["errors"], df_denom(4))
    assert_test(res.exogeneity_test(), expected["exogeneity"], 2, df_denom(6))
    for name in ("x", "x2"):
        assert_test(res.first_stage_test()[name], expected[name], 3, df_denom(6))


@with_a_true_likelihood
def test_two_stages_with_classical_errors(weighting):
    res, expected = (
        two_stages(weighting).fit(cov_type="nonrobust"),
        R[weighting]["two_stage"]["classical"],
    )
    assert_allclose(res.bse, expected["errors"], rtol=1e-8)
    assert_test(res.exogeneity_test(), *expected["exogeneity"])
    assert_test(res.overidentification_test(), *expected["sargan"])


@every_weighting
def test_firth(weighting):
    res = eb.FirthLogit("y ~ x + d", SAMPLE, **WEIGHTS[weighting]).fit()
    expected, rows = R[weighting]["firth"], written_out(weighting)
    plain = smf.glm("y ~ x + d", rows, family=sm.families.Binomial(), var_weights=rows.w)
    b, n = np.array(expected["params"]), len(rows)

    def loglik(point):
        return rows.w @ stats.bernoulli.logpmf(rows.y, plain.predict(point))

    def penalized(intercept):
        point = np.array([intercept, 0, 0])
        return loglik(point) + np.linalg.slogdet(-plain.hessian(point))[1] / 2

    # The null keeps the full model's penalty, and llnull then leaves that penalty out.
    null = optimize.minimize_scalar(lambda intercept: -penalized(intercept), (-1, 1))
    assert_allclose([res.llf, res.llnull], [loglik(b), loglik(np.array([null.x, 0, 0]))])
    assert_allclose([res.llf_penalized, res.llr], [expected["penalized"], expected["lr"]])

    bread, scores = np.linalg.inv(-plain.hessian(b)), plain.score_obs(b)
    robust = bread @ scores.T @ scores @ bread * n / (n - 1)
    assert_estimates(res.with_covariance("robust"), b, np.sqrt(robust.diagonal()))
    if weighting != "survey":
        assert_estimates(res, b, np.sqrt(bread.diagonal()))
        assert_allclose(res.llr_pvalue, stats.chi2.sf(expected["lr"], 2))
