"""Agreement with statsmodels to 1e-8, live, and the optimisers."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import MROZ, simulate
from numpy.testing import assert_allclose
from scipy import stats
from threadpoolctl import threadpool_limits

import econ_binary as eb

FORMULAS = [
    "y ~ x * region + d + np.log(z)",
    "y ~ bs(z, df=4) + C(count) + x:d",
    "y ~ 0 + region + center(x)",
]
SHARED = [
    "params",
    "bse",
    "tvalues",
    "pvalues",
    "llf",
    "aic",
    "bic",
    "nobs",
    "df_model",
    "df_resid",
]


def assert_same(ours, theirs, names):
    assert list(ours.params.index) == list(theirs.params.index)
    for name in names:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, err_msg=name)
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), rtol=1e-8)
    assert_allclose(ours.predict(), theirs.predict(), rtol=1e-8)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(("ours", "theirs"), [(eb.Logit, smf.logit), (eb.Probit, smf.probit)])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_logit_and_probit(frame, formula, ours, theirs, cov_type):
    found = ours(formula, frame).fit(cov_type=cov_type)
    assert_same(
        found,
        theirs(formula, frame).fit(disp=0, tol=1e-13, cov_type=cov_type),
        [*SHARED, "llnull", "prsquared"],
    )


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_lpm(frame, formula, cov_type):
    clustered = cov_type == "cluster"
    theirs = smf.ols(formula, frame).fit(
        cov_type=cov_type, use_t=True, cov_kwds={"groups": frame.firm} if clustered else None
    )
    ours = eb.LPM(formula, frame).fit(cov_type=cov_type, cluster="firm" if clustered else None)
    assert_same(ours, theirs, [*SHARED, "rsquared", "rsquared_adj"])


@pytest.mark.parametrize(
    ("link", "theirs"), [("cloglog", "CLogLog"), ("loglog", "LogLog"), ("cauchit", "Cauchy")]
)
def test_other_links_with_weights_and_an_offset(frame, link, theirs):
    family = sm.families.Binomial(getattr(sm.families.links, theirs)())
    model = smf.glm(
        "y ~ x + region", frame, family=family, freq_weights=frame["count"], offset=frame["shift"]
    )
    ours = eb.Binary("y ~ x + region", frame, link=link, freq_weights="count", offset="shift").fit(
        cov_type="expected"
    )
    assert_same(
        ours,
        model.fit(tol=1e-13, tol_criterion="params", maxiter=500),
        ["params", "bse", "llf", "llnull"],
    )


def test_a_users_link(frame):
    own = eb.Link("normal", stats.norm.cdf, stats.norm.pdf)
    assert_same(
        eb.Binary("y ~ x + z", frame, link=own).fit(),
        smf.probit("y ~ x + z", frame).fit(disp=0),
        ["params", "bse"],
    )
    with pytest.raises(eb.EconBinaryError, match="not the derivative"):
        eb.Binary("y ~ x", frame, link=eb.Link("wrong", stats.norm.cdf, stats.logistic.pdf))


def test_a_link_is_known_by_its_curve_and_not_its_name(frame):
    def fit(formula, name, curve):
        return eb.Binary(formula, frame, link=eb.Link(name, curve.cdf, curve.pdf)).fit()

    logit = eb.Logit("y ~ x", frame).fit()
    misnamed = fit("y ~ x + z", "logit", stats.t(5))
    for smaller in (logit, fit("y ~ x", "logit", stats.t(3))):
        with pytest.raises(eb.EconBinaryError, match="cannot be compared"):
            misnamed.lr_test(smaller)
    assert misnamed.crosscheck().ok is None
    small, large = (smf.logit(f, frame).fit(disp=0).llf for f in ("y ~ x", "y ~ x + z"))
    test = fit("y ~ x + z", "mine", stats.logistic).lr_test(logit)
    assert test.statistic == pytest.approx(2 * (large - small), rel=1e-8)


def test_the_lpms_f_test(frame):
    ours = eb.LPM("y ~ z + d", frame).fit(cov_type="HC1")
    theirs = smf.ols("y ~ z + d", frame).fit(cov_type="HC1", use_t=True)
    assert_allclose([ours.fvalue, ours.f_pvalue], [theirs.fvalue, theirs.f_pvalue], rtol=1e-8)


def test_a_summary_as_text_and_as_html(res, mroz):
    theirs, summary = smf.logit(MROZ, mroz).fit(disp=0), res.summary()
    text, html = summary.as_text(), summary.as_html()
    assert "<table" in html and "<table" not in text
    assert f"{theirs.params['educ']:.4f}" in text and f"{theirs.params['educ']:.4f}" in html


def test_margins_of_plain_columns(frame):
    theirs = smf.logit("y ~ x + z + d", frame).fit(disp=0).get_margeff(dummy=True)
    ours = eb.Logit("y ~ x + z + d", frame).fit().margins()
    assert_allclose(ours.params, theirs.margeff, rtol=1e-8)
    assert_allclose(ours.bse, theirs.margeff_se, rtol=1e-8)


def test_multinomial(frame):
    ours, theirs = (
        eb.MNLogit("level ~ x + region", frame).fit(),
        smf.mnlogit("level ~ x + region", frame).fit(disp=0),
    )
    assert_allclose(ours.params, theirs.params.to_numpy().ravel("F"), rtol=1e-8)
    assert_allclose(ours.cov_params(), theirs.cov_params(), rtol=1e-8)
    ratios = ours.relative_risk_ratios().params
    assert_allclose(ratios[["[1]x", "[2]x"]], np.exp(theirs.params.loc["x"]), rtol=1e-8)


@pytest.mark.slow
@threadpool_limits.wrap(limits=2)
def test_large_data_takes_the_same_answer_twice():
    """Enough rows for the subsample start, threads, and a factor kept as codes."""
    data, formula = simulate(90_000), "y ~ x + z + C(firm) + d:C(year)"
    theirs = smf.logit(formula, data).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": data.index // 9, "use_correction": False}
    )
    ours, again = (
        eb.Logit(formula, data.assign(g=data.index // 9)).fit(cluster="g") for _ in range(2)
    )
    assert ours._sample.blocks.whole("").designs[0].coded
    assert_allclose((ours.params - theirs.params) / theirs.bse, 0, atol=1e-8)
    assert_allclose(ours.bse, theirs.bse * np.sqrt(10_000 / 9999), rtol=1e-8)
    assert ours.params.equals(again.params) and ours.bse.equals(again.bse)
    change = theirs.predict(data.assign(firm=7)) - theirs.predict(data.assign(firm=0))
    assert ours.margins("firm").params["firm[T.7]"] == pytest.approx(change.mean())


def test_gradient_descent_needs_no_tuning(res):
    descended = res.model.fit(method="gd")
    assert_allclose(descended.params, res.params, rtol=1e-6)
    assert len(descended.history) > 3 * len(res.history)
    assert (descended.history["loglik"].diff().dropna() > -1e-9).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "gd", "learning_rate": 1e-3, "maxiter": 50}, "crawls"),
        ({"method": "gd", "learning_rate": 50, "maxiter": 50}, "diverges"),
        ({"maxiter": 2}, "still moving"),
        ({"method": "bfgs", "maxiter": 2}, "still moving"),
    ],
)
def test_a_fit_that_has_not_converged_raises(mroz, options, words):
    with pytest.raises(eb.ConvergenceError, match=words) as caught:
        eb.Logit(MROZ, mroz).fit(**options)
    assert len(caught.value.history) == options["maxiter"] + 1


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.1},
        {"method": "nm"},
        {"cov_type": "HC9"},
        {"cov_type": "HC0", "cluster": "age"},
        {"reps": 10},
        {"cov_type": "cluster"},
        {"start": [1, 2]},
        {"tol": -1},
        {"on_separation": "ignore"},
    ],
)
def test_an_option_is_honoured_or_refused(res, options):
    with pytest.raises(eb.EconBinaryError):
        res.model.fit(**options)
