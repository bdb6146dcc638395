import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import MROZ
from numpy.testing import assert_allclose
from scipy import optimize
from statsmodels.stats import diagnostic

import econ_binary as eb


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_the_tests_match_statsmodels(mroz):
    report, theirs = eb.LPM(MROZ, mroz).fit().diagnose(), smf.ols(MROZ, mroz).fit()
    assert (report.below_zero, report.above_one) == (
        (theirs.fittedvalues < 0).sum(),
        (theirs.fittedvalues > 1).sum(),
    )
    assert report.breusch_pagan.statistic == pytest.approx(
        diagnostic.het_breuschpagan(theirs.resid, theirs.model.exog)[0]
    )
    assert report.white.statistic == pytest.approx(
        diagnostic.het_white(theirs.resid, theirs.model.exog)[0]
    )
    # Wooldridge's recipe: n − SSR from regressing 1 on the residual times each power's residual.
    powers = np.vander(theirs.fittedvalues, 4)[:, :2]
    products = sm.OLS(powers, theirs.model.exog).fit().resid * theirs.resid.to_numpy()[:, None]
    robust_score = len(mroz) - sm.OLS(np.ones(len(mroz)), products).fit().ssr
    assert report.reset.statistic == pytest.approx(robust_score)
    assert len(report.plot().axes) == 6
    assert report.plot("variance").get_title("left").startswith("2.")
    assert report._repr_html_().count("<img") == 6


def test_covariance_given_the_outcome_is_minus_variance_times_slope(frame):
    res = eb.LPM("y ~ x + z", frame).fit()
    table = res.diagnose().covariance
    for value, rows in frame.groupby("y"):
        assert_allclose(
            table[f"given_y{value}"], -rows[["x", "z"]].cov(ddof=0) @ res.params[["x", "z"]]
        )
    assert_allclose(table["within"] + table["between"], table["pooled"], atol=1e-14)
    assert_allclose(table["pooled"], 0, atol=1e-14)


def test_diagnostics_honour_frequency_weights(frame):
    weighted = eb.LPM("y ~ x + d", frame, freq_weights="count").fit().diagnose()
    repeated = eb.LPM("y ~ x + d", frame.loc[frame.index.repeat(frame["count"])]).fit().diagnose()
    pd.testing.assert_frame_equal(weighted.tidy(), repeated.tidy())
    assert repr(weighted) == repr(repeated)


def test_white_copes_with_dummies_and_with_many_regressors(frame):
    assert eb.LPM("y ~ x + d", frame).fit().diagnose().white.df == 4
    assert "fitted values" in eb.LPM("y ~ x + z + C(firm)", frame).fit().diagnose().white.name


@pytest.mark.parametrize("outside", ["clip", "drop"])
def test_gls_is_weighted_least_squares(mroz, outside):
    p = smf.ols(MROZ, mroz).fit().fittedvalues
    p = p.clip(0.01, 0.99) if outside == "clip" else p[p.between(0, 1)]
    theirs, ours = (
        smf.wls(MROZ, mroz.loc[p.index], weights=1 / (p * (1 - p))).fit(),
        eb.LPM(MROZ, mroz).fit(method="gls", outside=outside, cov_type="nonrobust"),
    )
    assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], rtol=1e-8)
    assert "33" in repr(ours)


def test_the_ramp_is_least_squares_on_the_clipped_index(frame):
    res = eb.LPM("y2 ~ x", frame.assign(y2=1 * (frame.x + frame.instrument / 2 > 0))).fit(
        method="ramp"
    )
    y, x = (part.to_numpy() for part in res.design_matrices())
    assert_allclose(
        res.params,
        optimize.least_squares(
            lambda b: y - np.clip(x @ b, 0, 1), res.params * 1.001, xtol=1e-14, ftol=1e-14
        ).x,
        rtol=1e-6,
    )
    inside = res.linear_index().between(0, 1)
    assert res.margins().params["x"] == pytest.approx(res.params["x"] * inside.mean())
    assert res.predict().between(0, 1).all()


def test_no_bias_is_reported_when_no_fitted_value_is_outside(frame):
    assert eb.LPM("y ~ z", frame).fit().diagnose().bias_test.pvalue == 1


def test_an_unidentified_ramp_leaves_the_rest_of_the_report(frame):
    report = (
        eb.LPM("y ~ x + sure", frame.assign(sure=1 * ((frame.y == 1) & (frame.firm < 5))))
        .fit()
        .diagnose()
    )
    assert "ramp model is not identified" in " ".join(repr(report).split())
    assert report.covariance["structural"].isna().all() and np.isfinite(report.white.pvalue)
    assert len(report.plot().axes) == 6


def test_the_monte_carlo_shows_bias_only_where_the_index_leaves_the_unit_interval():
    linear, ramp = (eb.simulate_lpm(truth, reps=400).tidy().iloc[0] for truth in ("linear", "ramp"))
    assert (
        abs(linear.bias) < 3 * linear.bias_mc_error
        and abs(linear.cov_u_x) < 3 * linear.cov_mc_error
    )
    assert linear.coverage_robust == pytest.approx(0.95, abs=0.03)
    edge = 0.5 / 0.8  # for x uniform on [−1, 1], OLS tends to 3 E[x P(x)]
    assert ramp.estimate == pytest.approx(0.8 * edge**3 + 0.75 * (1 - edge**2), abs=0.003)
    assert ramp.cov_u_x == pytest.approx(ramp.bias / 3, rel=0.02)
    with pytest.raises(eb.EconBinaryError, match="ramp"):
        eb.simulate_lpm("linear", beta=(0.5, 2))
