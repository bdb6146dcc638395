"""The link, variance, Brant and IIA tests, rebuilt from statsmodels' fits."""

import numpy as np
import pytest
import statsmodels.api as sm
from reference.likelihoods import fitted, solved
from reference.outside import (
    SAMPLE,
    WEIGHTS,
    assert_test,
    cluster_products,
    named_cluster,
    quadratic_form,
    written_out,
)
from scipy import linalg, stats

import econ_binary as eb

every_weighting = pytest.mark.parametrize("weighting", WEIGHTS)
with_a_true_likelihood = pytest.mark.parametrize("weighting", ["unweighted", "frequency"])


def design(rows):
    return sm.add_constant(rows[["x", "d"]]).to_numpy()


def logit(y, x, weights):
    """Return statsmodels' fit, and its rows' weighted scores."""
    fit = sm.GLM(np.asarray(y, float), x, sm.families.Binomial(), var_weights=weights).fit(
        tol=1e-13
    )
    return fit, fit.model.score_obs(fit.params)


@every_weighting
def test_link_test(weighting):
    truth, res = solved("Logit", weighting), fitted("Logit", weighting)
    index = design(truth.frame) @ truth.b
    fit, scores = logit(truth.y, np.vander(index, 3), truth.w)
    bread = fit.cov_params()
    meats = [
        ({"cov_type": "robust"}, scores.T @ scores * truth.n / (truth.n - 1)),
        (named_cluster("firm"), cluster_products(scores, truth.rows.firm)),
    ]
    if weighting != "survey":
        meats.append(({}, np.linalg.inv(bread)))
    for options, meat in meats:
        statistic = fit.params[0] ** 2 / (bread @ meat @ bread)[0, 0]
        assert_test(res.with_covariance(**options).link_test(), statistic, 1, rtol=1e-6)


@with_a_true_likelihood
@pytest.mark.parametrize(("scale", "columns"), [(None, ["x", "d"]), ("~ z + i1", ["z", "i1"])])
def test_constant_variance_by_davidson_and_mackinnons_regression(weighting, scale, columns):
    truth = solved("Probit", weighting)
    x = design(truth.frame)
    index = x @ truth.b
    p = stats.norm.cdf(index)
    spread = np.sqrt(p * (1 - p))
    slopes = np.column_stack([x, truth.frame[columns].to_numpy() * index[:, None]])
    regressors = slopes * (stats.norm.pdf(index) / spread)[:, None]
    explained = sm.OLS((truth.y - p) / spread, regressors).fit().ess
    assert_test(fitted("Probit", weighting).heteroskedasticity_test(scale), explained, 2)


@every_weighting
def test_brant(weighting):
    rows = written_out(weighting)
    model = eb.OrderedLogit("grade ~ x + d", SAMPLE.eval("grade = level + y"), **WEIGHTS[weighting])
    x, grade = design(rows), rows.level + rows.y
    fits, scores = zip(*(logit(grade > cut, x, rows.w.to_numpy()) for cut in range(3)), strict=True)
    scores = np.hstack(scores)
    bread = linalg.block_diag(*(fit.cov_params() for fit in fits))
    b = np.concatenate([fit.params for fit in fits])
    meats = [
        ({"cov_type": "robust"}, scores.T @ scores),
        (named_cluster("firm"), cluster_products(scores, rows.firm)),
    ]
    if weighting != "survey":
        p = [fit.mu for fit in fits]
        blocks = [[(x.T * (p[max(j, m)] - p[j] * p[m])) @ x for m in range(3)] for j in range(3)]
        meats.append(({}, np.block(blocks)))
    for options, meat in meats:
        tests = model.fit(**options).brant_test()
        for name, columns in {"overall": [1, 2], "x": [1], "d": [2]}.items():
            steps = np.kron(np.diff(np.eye(3), axis=0), np.eye(3)[columns])
            statistic = quadratic_form(steps @ b, steps @ bread @ meat @ bread @ steps.T)
            assert_test(tests[name], statistic, 2 * len(columns), rtol=1e-6)


@with_a_true_likelihood
@pytest.mark.parametrize(("drop", "shared"), [(1, slice(3, 6)), (2, slice(0, 3))])
def test_hausman_mcfadden(weighting, drop, shared):
    truth = solved("MNLogit", weighting)
    rows = truth.frame[truth.y != drop]
    fewer = sm.Logit((rows.level > 0).to_numpy(), design(rows)).fit(disp=0)
    statistic = quadratic_form(
        fewer.params - truth.b[shared], fewer.cov_params() - truth.bread[shared, shared]
    )
    assert_test(fitted("MNLogit", weighting).iia_test(drop), statistic, 3, rtol=1e-5)
