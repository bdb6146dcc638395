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
    quadratic_form,
    written_out,
)
from scipy import linalg
from scipy.special import ndtr

import econ_binary as eb

PROBIT = sm.families.Binomial(sm.families.links.Probit())


def density(index):
    return np.exp(-(index**2) / 2) / np.sqrt(2 * np.pi)


def probit_scores(y, x, b):
    index = x @ b
    return x.T * density(index) * (y - ndtr(index)) / (ndtr(index) * ndtr(-index))


@pytest.mark.parametrize("weighting", WEIGHTS)
def test_the_errors_allow_for_the_first_step(weighting):
    rows = written_out(weighting)
    x, z = (sm.add_constant(rows[own]).to_numpy() for own in (["x", "d"], ["d", "i1", "i2"]))
    y, w, n = rows.y.to_numpy(), rows.w.to_numpy(), len(rows)
    first = sm.WLS(x[:, 1], z, w).fit(cov_type="HC1")
    second = sm.GLM(y, np.column_stack([x, first.resid]), PROBIT, var_weights=w)
    second = second.fit(method="newton", tol=1e-12)
    # The point is (b, λ, π, σ²).
    point = np.concatenate([second.params, first.params, [first.ssr / n]])

    def equations(t):
        v = x[:, 1] - z @ t[4:8]
        return w * np.vstack(
            [probit_scores(y, np.column_stack([x, v]), t[:4]), z.T * v, v**2 - t[8]]
        )

    def reported(t):
        rho = t[3] * np.sqrt(t[8] / (1 + t[3] ** 2 * t[8]))
        return np.concatenate([t[:3], t[4:8], [rho, np.sqrt(t[8])]])

    def effect(t):
        b = t[:3] / np.sqrt(1 + t[3] ** 2 * t[8])
        return np.array([b[1] * w @ density(x @ b) / n])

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
        (
            robust.with_covariance(cluster="firm", cov_type="cluster"),
            cluster_products(scores, rows.firm),
        ),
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


@pytest.mark.parametrize("weighting", ["frequency", "survey"])
def test_two_endogenous_regressors(weighting):
    rows = written_out(weighting)
    x, z = (sm.add_constant(rows[own]).to_numpy() for own in (["x", "x2"], ["i1", "i2", "i3"]))
    y, w, n = rows.y.to_numpy(), rows.w.to_numpy(), len(rows)
    first = [sm.WLS(column, z, w).fit() for column in x.T[1:]]
    v = np.array([fit.resid for fit in first])
    second = sm.GLM(y, np.column_stack([x, *v]), PROBIT, var_weights=w)
    second = second.fit(method="newton", tol=1e-12)
    spread = np.cov(v, aweights=w, ddof=0)[np.triu_indices(2)]
    # The point is (b, λ, π₁, π₂, σ₁², σ₁₂, σ₂²).
    point = np.concatenate([second.params, *(fit.params for fit in first), spread])

    def equations(t):
        one, two = x.T[1:] - t[5:13].reshape(2, 4) @ z.T
        wide = np.column_stack([x, one, two])
        moments = np.array([one**2, one * two, two**2]) - t[13:, None]
        return w * np.vstack([probit_scores(y, wide, t[:5]), z.T * one, z.T * two, moments])

    def reported(t):
        covariance, sigma = t[[[13, 14], [14, 15]]], np.sqrt(t[[13, 15]])
        rho = covariance @ t[3:5] / sigma / np.sqrt(1 + t[3:5] @ covariance @ t[3:5])
        return np.concatenate([t[:3], t[5:13], rho, [sigma[0], t[14] / sigma.prod(), sigma[1]]])

    scores = equations(point)
    bread = np.linalg.inv(jacobian(lambda t: equations(t).sum(axis=1), point))
    meat = scores @ scores.T * n / (n - 1)
    if weighting != "survey":  # the errors are classical
        sigma = np.cov(v, ddof=0)
        # Isserlis' theorem, for the products that the equations hold.
        pairs = [(0, 0), (0, 1), (1, 1)]
        fourth = [
            [sigma[a, c] * sigma[b, d] + sigma[a, d] * sigma[b, c] for c, d in pairs]
            for a, b in pairs
        ]
        information = np.linalg.inv(second.cov_params())
        meat = linalg.block_diag(information, np.kron(sigma, z.T @ z), n * np.array(fourth))
    covariance = bread @ meat @ bread.T
    slopes = jacobian(reported, point)
    res = eb.IVProbit(
        "y ~ x + x2",
        SAMPLE,
        endogenous=["x", "x2"],
        instruments="~ i1 + i2 + i3",
        **WEIGHTS[weighting],
    ).fit(method="control")
    assert_allclose(res.params, reported(point))
    assert_allclose(res.bse**2, (slopes @ covariance @ slopes.T).diagonal())
    assert_test(res.exogeneity_test(), quadratic_form(point[3:5], covariance[3:5, 3:5]), 2)
