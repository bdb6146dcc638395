"""Every number of the LPM's diagnosis and Monte Carlo, rebuilt from statsmodels' fits."""

from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference.likelihoods import fitted
from reference.outside import (
    SAMPLE,
    WEIGHTS,
    assert_test,
    cluster_products,
    named_cluster,
    quadratic_form,
    score_statistic,
    written_out,
)
from scipy import stats

import econ_binary as eb

every_weighting = pytest.mark.parametrize("weighting", WEIGHTS)


@cache
def report(weighting, cluster=None):
    model = eb.LPM("y ~ x + d", SAMPLE, **WEIGHTS[weighting])
    return model.fit(**named_cluster(cluster)).diagnose()


def wls(formula, rows, **options):
    return smf.wls(formula, rows, weights=rows.w).fit(**options)


@cache
def with_ols(weighting):
    rows = written_out(weighting).reset_index(drop=True)
    ols = wls("y ~ x + d", rows)
    return rows.assign(p=ols.fittedvalues, u=ols.resid), ols


@cache
def ramp_fit(weighting):
    """Refit on the rows inside [0, 1] until they stay the same."""
    rows, fit = with_ols(weighting)
    for _ in range(8):
        inside = fit.predict(rows).between(0, 1)
        fit = wls("y ~ x + d", rows[inside])
    assert fit.predict(rows).between(0, 1).equals(inside)
    return fit, inside


@pytest.mark.parametrize("weighting", ["unweighted", "frequency"])
def test_a_simple_sample_has_the_usual_tests_of_variance(weighting):
    (rows, _), found = with_ols(weighting), report(weighting)
    assert_test(found.breusch_pagan, len(rows) * wls("I(u**2) ~ x + d", rows).rsquared, 2)
    assert_test(found.white, len(rows) * wls("I(u**2) ~ x * d + I(x**2)", rows).rsquared, 4)


@pytest.mark.parametrize(
    ("weighting", "cluster"), [("survey", None), ("survey", "firm"), ("unweighted", "firm")]
)
def test_weights_and_clusters_get_score_tests_of_variance(weighting, cluster):
    (rows, _), found = with_ols(weighting), report(weighting, cluster)
    squares = rows.u**2 - np.average(rows.u**2, weights=rows.w)
    x = np.column_stack([rows.x, rows.d, rows.x * rows.d, rows.x**2])
    for test, count in ((found.breusch_pagan, 2), (found.white, 4)):
        ids = rows.firm if cluster else None
        statistic = score_statistic(x[:, :count], np.ones((len(x), 1)), squares, rows.w, ids)
        assert_test(test, statistic, count, 30 - count if cluster else None)


@every_weighting
def test_reset_and_range(weighting):
    (rows, ols), found = with_ols(weighting), report(weighting)
    powers = np.column_stack([rows.p**2, rows.p**3])
    assert_test(found.reset, score_statistic(powers, ols.model.exog, rows.u, rows.w), 2)
    assert (found.below_zero, found.above_one) == ((rows.p < 0).sum(), (rows.p > 1).sum())
    assert_allclose([found.lowest, found.highest], [rows.p.min(), rows.p.max()])


def test_whites_short_form():
    formula, rows = "y ~ x + z + C(firm)", written_out("unweighted")
    ols = wls(formula, rows)
    short = wls("I(u**2) ~ p + I(p**2)", rows.assign(p=ols.fittedvalues, u=ols.resid))
    assert_test(eb.LPM(formula, SAMPLE).fit().diagnose().white, len(rows) * short.rsquared, 2)


@every_weighting
def test_slopes_covariances_and_effects(weighting):
    (rows, ols), (ramp, _), found = with_ols(weighting), ramp_fit(weighting), report(weighting)
    slopes = [ols.params, ols.bse, ols.HC1_se, ramp.params, ols.params - ramp.params]
    columns = ["ols", "classical_se", "robust_se", "ramp", "bias"]
    assert_allclose(found.slopes[columns], np.column_stack(slopes)[1:])

    def covariance(error, weights):
        return np.cov(error, rows[["x", "d"]].T, aweights=weights, ddof=0)[0, 1:]

    given = [covariance(rows.u, rows.w * (rows.y == value)) for value in (0, 1)]
    within = np.average(given, axis=0, weights=rows.groupby("y").w.sum())
    structural = covariance(rows.y - ramp.predict(rows), rows.w)
    columns = ["given_y0", "given_y1", "within", "between", "structural"]
    assert_allclose(found.covariance[columns].T, [*given, within, -within, structural])

    rivals = [fitted(name, weighting).margins().params for name in ("Logit", "Probit")]
    effects = found.effects[["LPM", "std_error", "Logit", "Probit"]]
    assert_allclose(effects.T, [ols.params[1:], ols.HC1_se[1:], *rivals])


@every_weighting
@pytest.mark.parametrize("cluster", [None, "firm"])
def test_bias_test(weighting, cluster):
    (rows, ols), (ramp, inside) = with_ols(weighting), ramp_fit(weighting)

    def influence(fit, used):
        pull = used * rows.w * (rows.y - fit.predict(rows))
        return (ols.model.exog * pull.to_numpy()[:, None]) @ fit.normalized_cov_params.to_numpy()

    psi = (influence(ols, 1) - influence(ramp, inside))[:, 1:]
    variance = cluster_products(psi, rows.firm) if cluster else psi.T @ psi
    statistic = quadratic_form((ols.params - ramp.params)[1:], variance)
    assert_test(report(weighting, cluster).bias_test, statistic, 2)


def test_the_monte_carlo_is_ols_on_its_seeds_samples():
    n, reps, beta = 8, 150, np.array([0.0, 1.0])  # so few rows that t and n − k decide coverage
    rng, fits, densities = np.random.default_rng(3), [], []
    for _ in range(reps):
        x = sm.add_constant(rng.uniform(-1, 1, n))
        fits.append(sm.OLS(1.0 * (rng.random(n) < stats.norm.cdf(x @ beta)), x).fit())
        densities.append(stats.norm.pdf(x @ beta))
    target = beta[1] * np.mean(densities)
    slopes = np.array([fit.params[1] for fit in fits])
    covariances = [
        np.cov(fit.model.endog - target * fit.model.exog[:, 1], fit.model.exog[:, 1], ddof=0)[0, 1]
        for fit in fits
    ]
    needed = np.abs(slopes - target) / stats.t.isf(0.025, n - 2)
    expected = {
        "target": target,
        "average_effect": target,
        "estimate": slopes.mean(),
        "bias": slopes.mean() - target,
        "bias_mc_error": stats.sem(slopes),
        "cov_u_x": np.mean(covariances),
        "cov_mc_error": stats.sem(covariances),
        "coverage_classical": np.mean(needed <= [fit.bse[1] for fit in fits]),
        "coverage_robust": np.mean(needed <= [fit.HC1_se[1] for fit in fits]),
    }
    found = eb.simulate_lpm("probit", beta=beta, n=n, reps=reps, seed=3)
    assert_allclose(found.estimates["x1"], slopes, atol=1e-12)
    assert_allclose(found.tidy()[list(expected)], [list(expected.values())])


def test_reset_is_clustered_if_the_result_is():
    rows, ols = with_ols("survey")
    powers = np.column_stack([rows.p**2, rows.p**3])
    statistic = score_statistic(powers, ols.model.exog, rows.u, rows.w, rows.firm)
    assert_test(report("survey", "firm").reset, statistic, 2, 30 - 2)


def test_clustered_errors_are_called_so_and_stand_beside_the_others():
    rows, ols = with_ols("unweighted")
    found = report("unweighted", "firm")
    clustered = wls("y ~ x + d", rows, cov_type="cluster", cov_kwds={"groups": rows.firm})
    columns = ["classical_se", "robust_se", "clustered_se"]
    assert_allclose(found.slopes[columns].T, [ols.bse[1:], ols.HC1_se[1:], clustered.bse[1:]])
    assert "'robust'" not in str(found)
