"""Rivers and Vuong's two steps, against statsmodels' fits and a numerical stacked sandwich."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reference.likelihoods import jacobian
from reference.outside import (
    SAMPLE,
    WEIGHTS,
    assert_estimates,
    assert_test,
    cluster_products,
    written_out,
)
from scipy.special import ndtr

import econ_binary as eb


@pytest.mark.parametrize("weighting", WEIGHTS)
def test_the_errors_allow_for_the_first_step(weighting):
    rows = written_out(weighting)
    x, z = (sm.add_constant(rows[own]).to_numpy() for own in (["x", "d"], ["d", "i1", "i2"]))
    y, w, n = rows.y.to_numpy(), rows.w.to_numpy(), len(rows)
    first = sm.WLS(x[:, 1], z, w).fit(cov_type="HC1")
    probit = sm.families.Binomial(sm.families.links.Probit())
    second = sm.GLM(y, np.column_stack([x, first.resid]), probit, var_weights=w)
    second = second.fit(method="newton", tol=1e-12)
    # The point is (b, λ, π, σ²).
    point = np.concatenate([second.params, first.params, [first.ssr / n]])

    def equations(t):
        v = x[:, 1] - z @ t[4:8]
        wide = np.column_stack([x, v])
        index = wide @ t[:4]
        density = np.exp(-(index**2) / 2) / np.sqrt(2 * np.pi)
        generalized = density * (y - ndtr(index)) / (ndtr(index) * ndtr(-index))
        return w * np.vstack([wide.T * generalized, z.T * v, v**2 - t[8]])

    def reported(t):
        rho = t[3] * np.sqrt(t[8] / (1 + t[3] ** 2 * t[8]))
        return np.concatenate([t[:3], t[4:8], [rho, np.sqrt(t[8])]])

    def effect(t):
        b = t[:3] / np.sqrt(1 + t[3] ** 2 * t[8])
        return np.array([b[1] * w @ np.exp(-((x @ b) ** 2) / 2) / np.sqrt(2 * np.pi) / n])

    def errors(function, covariance):
        slopes = jacobian(function, point)
        return np.sqrt((slopes @ covariance @ slopes.T).diagonal())

    scores = equations(point).T
    bread = np.linalg.inv(jacobian(lambda t: equations(t).sum(axis=1), point))
    model = eb.IVProbit(
        "y ~ x + d", SAMPLE, endogenous="x", instruments="~ i1 + i2", **WEIGHTS[weighting]
    )
    robust = model.fit(method="control", cov_type="robust")
    assert_test(robust.first_stage_test()["x"], first.f_test(np.eye(4)[2:]).fvalue, 2, n - 4)
    for res, meat in (
        (robust, scores.T @ scores * n / (n - 1)),
        (robust.with_covariance(cluster="firm"), cluster_products(scores, rows.firm)),
    ):
        covariance = bread @ meat @ bread.T
        assert_allclose([res.params, res.bse], [reported(point), errors(reported, covariance)])
        assert_estimates(res.margins("x"), effect(point), errors(effect, covariance))
        assert_test(res.exogeneity_test(), point[3] ** 2 / covariance[3, 3], 1)

    if weighting != "survey":
        # Under the model the three sets of equations are uncorrelated, and v is normal.
        meat = np.zeros((9, 9))
        meat[:4, :4] = np.linalg.inv(second.cov_params())
        meat[4:8, 4:8] = point[8] * z.T @ z
        meat[8, 8] = 2 * n * point[8] ** 2
        expected = errors(reported, bread @ meat @ bread.T)
        assert_allclose(robust.with_covariance("nonrobust").bse, expected)
