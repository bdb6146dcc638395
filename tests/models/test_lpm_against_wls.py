"""Every estimator of the linear probability model under weights, against statsmodels' WLS."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference.outside import (
    SAMPLE,
    WEIGHTS,
    assert_estimates,
    assert_test,
    cluster_products,
    quadratic_form,
    written_out,
)
from scipy import optimize, stats

import econ_binary as eb

FORMULA = "y ~ x + d"
pytestmark = pytest.mark.parametrize("weighting", WEIGHTS)


def wls(rows, weights, cov_type="nonrobust", formula=FORMULA):
    groups = {"groups": rows.firm.to_numpy()} if cov_type == "cluster" else None
    return smf.wls(formula, rows, weights=weights).fit(
        cov_type=cov_type, cov_kwds=groups, use_t=True
    )


def covariances(res, weighting):
    """Yield statsmodels' name for each covariance, with the result under it."""
    if weighting != "survey":
        yield "nonrobust", res.with_covariance("nonrobust")
    yield "HC1", res.with_covariance("robust")
    yield "cluster", res.with_covariance(cluster="firm", cov_type="cluster")


def denominator(theirs):
    return getattr(theirs, "df_resid_inference", theirs.df_resid)


def test_ols(weighting):
    rows, ols = written_out(weighting), eb.LPM(FORMULA, SAMPLE, **WEIGHTS[weighting]).fit()
    for cov_type, res in covariances(ols, weighting):
        theirs = wls(rows, rows.w, cov_type)
        df = denominator(theirs)
        assert_estimates(res, theirs.params, theirs.bse, df)
        assert_estimates(res.margins(), theirs.params[1:], theirs.bse[1:], df)
        assert_test(res.wald_test(), theirs.fvalue, 2, df)
        for name in ("ssr", "rsquared", "rsquared_adj", "fvalue", "f_pvalue", "df_resid"):
            assert_allclose(getattr(res, name), getattr(theirs, name), rtol=1e-8, err_msg=name)
        mean = theirs.get_prediction(SAMPLE.head())
        bounds = stats.t.interval(0.9, df, mean.predicted_mean, mean.se_mean)
        found = res.predict_interval(SAMPLE.head(), 0.1)
        assert_allclose(found.T, [mean.predicted_mean, mean.se_mean, *bounds])

        index = rows.assign(p=theirs.fittedvalues)
        squared = wls(index, rows.w, cov_type, "y ~ p + I(p**2)")
        assert_test(res.link_test(), squared.tvalues.iloc[2] ** 2, 1, df)

    # WLS adds ½ Σ log w, since it takes the weights for precisions.
    assert_allclose(ols.llf, theirs.llf - np.log(rows.w).sum() / 2)
    means = [
        np.average(theirs.fittedvalues, weights=rows.w * (rows.y == value)) for value in (0, 1)
    ]
    assert_allclose(ols.pseudo_r2()[["efron", "tjur"]], [theirs.rsquared, means[1] - means[0]])
    assert_allclose(ols.residuals(), SAMPLE.y - theirs.predict(SAMPLE))


def test_r2_without_a_constant_is_uncentred(weighting):
    rows, formula = written_out(weighting), "y ~ 0 + x + d"
    res = eb.LPM(formula, SAMPLE, **WEIGHTS[weighting]).fit()
    theirs = wls(rows, rows.w, formula=formula)
    assert_allclose([res.rsquared, res.rsquared_adj], [theirs.rsquared, theirs.rsquared_adj])


@pytest.mark.parametrize("outside", ["clip", "drop"])
def test_gls(weighting, outside):
    rows = written_out(weighting).reset_index(drop=True)
    p = wls(rows, rows.w).fittedvalues
    p = p.clip(0.01, 0.99) if outside == "clip" else p[p.between(0, 1)]
    rows = rows.loc[p.index]
    weights = rows.w / (p * (1 - p))
    gls = eb.LPM(FORMULA, SAMPLE, **WEIGHTS[weighting]).fit(method="gls", outside=outside)
    for cov_type, res in covariances(gls, weighting):
        theirs = wls(rows, weights, cov_type)
        assert_estimates(res, theirs.params, theirs.bse, denominator(theirs))
    assert_allclose([gls.rsquared, gls.rsquared_adj], [theirs.rsquared, theirs.rsquared_adj])
    for kind in ("HC2", "HC3"):
        assert_allclose(gls.with_covariance(kind).bse, wls(rows, weights, kind).bse)


def test_the_ramp_and_its_effect(weighting):
    rows = written_out(weighting)
    res = eb.LPM(FORMULA, SAMPLE, **WEIGHTS[weighting]).fit(method="ramp")
    x, y, w = sm.add_constant(rows[["x", "d"]]).to_numpy(), rows.y.to_numpy(), rows.w.to_numpy()
    b = optimize.least_squares(
        lambda b: np.sqrt(w) * (y - np.clip(x @ b, 0, 1)), res.params * 1.001, gtol=1e-14
    ).x
    index, n = x @ b, len(rows)
    inside = (index > 0) & (index < 1)
    covariance = wls(rows[inside], w[inside], "HC0").cov_params().to_numpy() * n / (n - 3)
    assert_estimates(res, b, np.sqrt(covariance.diagonal()), n - 3, rtol=1e-6)

    width = np.sqrt(np.cov(index, aweights=w, ddof=0)) * n**-0.2
    crossing = (1.0 * (np.abs(index) < width) - (np.abs(index - 1) < width)) / (2 * width)
    share = np.average(inside, weights=w)
    gradient = np.array([0, share, 0]) + b[1] * np.average(crossing * x.T, axis=1, weights=w)
    error = np.sqrt(gradient @ covariance @ gradient)
    assert_estimates(res.margins("x"), b[1] * share, error, n - 3, rtol=1e-6)


def test_wooldridges_score_test_of_a_spare_instrument(weighting):
    rows = written_out(weighting).reset_index(drop=True)
    rows["projected"] = wls(rows, rows.w, formula="x ~ d + i1 + i2 + i3").fittedvalues
    b = wls(rows, rows.w, formula="y ~ projected + d").params.to_numpy()
    residual = rows.y - b[0] - b[1] * rows.x - b[2] * rows.d
    spare = [wls(rows, rows.w, formula=f"{z} ~ projected + d").resid for z in ("i1", "i2")]
    moments = np.column_stack([rows.w * residual * column for column in spare])
    model = eb.LPM(
        FORMULA, SAMPLE, endogenous="x", instruments="~ i1 + i2 + i3", **WEIGHTS[weighting]
    )
    for res, variance in (
        (model.fit(cov_type="robust"), moments.T @ moments),
        (model.fit(cluster="firm"), cluster_products(moments, rows.firm)),
    ):
        assert_test(res.overidentification_test(), quadratic_form(moments.sum(axis=0), variance), 2)
    assert_allclose(res.ssr, rows.w @ residual**2)
    assert_allclose(res.rsquared, 1 - res.ssr / wls(rows, rows.w).centered_tss)


def test_two_way_clusters_take_the_smaller_count(weighting):
    rows = written_out(weighting)
    res = eb.LPM(FORMULA, SAMPLE, **WEIGHTS[weighting]).fit(cluster=["firm", "year"])
    theirs = smf.wls(FORMULA, rows, weights=rows.w).fit(
        cov_type="cluster", cov_kwds={"groups": rows[["firm", "year"]].to_numpy()}
    )
    assert rows.year.nunique() < rows.firm.nunique()
    assert_estimates(res, theirs.params, theirs.bse, rows.year.nunique() - 1)


def test_transforms_count_repeated_rows_and_not_survey_weights(weighting):
    rows, formula = written_out(weighting), "y ~ standardize(x, ddof=1) + center(z)"
    res = eb.LPM(formula, SAMPLE, **WEIGHTS[weighting]).fit()
    assert_allclose(res.params, wls(rows, rows.w, formula=formula).params)


def test_an_offset_is_taken_from_the_outcome(weighting):
    rows = written_out(weighting)
    res = eb.LPM(FORMULA, SAMPLE, offset="i3", **WEIGHTS[weighting]).fit(cov_type="robust")
    theirs = wls(rows, rows.w, "HC1", "I(y - i3) ~ x + d")
    assert_estimates(res, theirs.params, theirs.bse, theirs.df_resid)
    assert_allclose(res.rsquared, theirs.rsquared)
