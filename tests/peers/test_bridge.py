"""from_statsmodels and to_statsmodels, against the statsmodels fits themselves."""

import pickle
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import simulate
from numpy.testing import assert_allclose
from registry import fitted, having
from stargazer.stargazer import Stargazer
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.iolib.summary2 import summary_col
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.sandbox.regression.gmm import IV2SLS

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore")
FORMULA = "y ~ region + x + z + I(z**2)"
LINKS = sm.families.links


@pytest.fixture
def data():
    """It has gaps, and an index that is no range."""
    frame = simulate()
    frame.index = 2 * frame.index + 7
    return frame.assign(gappy=frame.x.mask(frame.index % 9 == 0))


def glm(data, link=LINKS.Logit, formula=FORMULA, **options):
    return smf.glm(formula, data, family=sm.families.Binomial(link()), **options)


def design(data, columns=("x", "z"), prepend=True):
    return sm.add_constant(data[list(columns)], prepend=prepend)


THEIRS = {
    "logit with gaps": lambda d: smf.logit("y ~ gappy + region", d).fit(disp=0),
    "a subset": lambda d: smf.probit(FORMULA, d, subset=d.z > 2).fit(disp=0),
    "HC3 that is HC0": lambda d: smf.logit(FORMULA, d).fit(cov_type="HC3", disp=0),
    "OLS": lambda d: smf.ols(FORMULA, d).fit(cov_type="HC3"),
    "unwrapped": lambda d: smf.ols(FORMULA, d).fit().get_robustcov_results("HC2"),
    "OLS by firm": lambda d: smf.ols(FORMULA, d).fit(
        cov_type="cluster", cov_kwds={"groups": d.firm}
    ),
    "WLS": lambda d: smf.wls(FORMULA, d, weights=d.weight).fit(cov_type="HC1"),
    "Gaussian GLM": lambda d: smf.glm(FORMULA, d).fit(cov_type="HC1"),
    "expected information": lambda d: glm(d, LINKS.Probit).fit(tol=1e-12),
    "eim": lambda d: glm(d, LINKS.CLogLog).fit(method="newton", cov_type="eim"),
    "observed information": lambda d: glm(d, LINKS.Cauchy).fit(method="newton"),
    "offset": lambda d: glm(d, offset=d["shift"]).fit(),
    "frequencies": lambda d: glm(d, freq_weights=d["count"]).fit(cov_type="HC0"),
    "sampling weights": lambda d: glm(d, var_weights=d.weight).fit(cov_type="HC0"),
    "counts": lambda d: glm(d, formula="level + I(2 - level) ~ x").fit(),
    "two words": lambda d: glm(d.assign(y=d.y.map({0: "repaid", 1: "late"}))).fit(),
    "flipped": lambda d: glm(d, formula="I(y > 0) ~ x").fit(),
    "arrays": lambda d: sm.Logit(d.y.to_numpy(), design(d).to_numpy()).fit(disp=0),
    "arrays with gaps": lambda d: sm.Logit(d.y, design(d, ["gappy"]), missing="drop").fit(disp=0),
    "no constant": lambda d: sm.Probit(d.y, d[["x", "z"]]).fit(disp=0),
    "multinomial": lambda d: sm.MNLogit(d.party, design(d)).fit(disp=0),
    "two stages": lambda d: IV2SLS(d.y, design(d), design(d, ["instrument", "z"])).fit(),
}


@pytest.mark.parametrize("name", THEIRS)
def test_our_result_has_their_estimates_errors_and_predictions(data, name):
    fit = THEIRS[name](data)
    res = eb.from_statsmodels(fit)
    assert_allclose(res.params, np.ravel(fit.params, "F"), rtol=1e-5, atol=1e-8)
    assert_allclose(res.bse, np.ravel(fit.bse, "F"), rtol=1e-4)
    assert_allclose(res.predict().dropna(), fit.predict(), atol=1e-6)


def test_a_constant_in_the_last_column_becomes_the_intercept(data):
    fit = sm.MNLogit(data.level, design(data, prepend=False)).fit(disp=0)
    res = eb.from_statsmodels(fit)
    assert_allclose(res.params, fit.params.loc[["const", "x", "z"]].to_numpy().ravel("F"), 1e-6)
    assert res.params.index[0].endswith("Intercept") and eb.crosscheck(fit).ok
    assert res.predict().index.equals(data.index)


def test_ordered_and_conditional_models(data):
    ordered = OrderedModel.from_formula("level ~ x + region", data, distr="logit")
    fit = ordered.fit(method="bfgs", disp=0)
    assert_allclose(eb.from_statsmodels(fit).predict(), fit.predict(), atol=1e-4)
    fit = sm.ConditionalLogit(data.y, data[["x", "z"]], groups=data.firm).fit(method="newton")
    res = eb.from_statsmodels(fit)
    assert_allclose([res.params, res.bse], [fit.params, fit.bse], rtol=1e-4)
    assert_allclose(res.odds_ratios().params, np.exp(fit.params), rtol=1e-4)


def test_the_result_keeps_the_users_frame_and_names(data, tmp_path):
    groups = {"groups": data.dropna().firm}
    fit = smf.logit("y ~ gappy * d", data).fit(cov_type="cluster", cov_kwds=groups, disp=0)
    res, own = eb.from_statsmodels(fit), eb.Logit("y ~ gappy * d", data)
    assert repr(res) == repr(own.fit(cluster="firm", cov_type="cluster"))
    assert_allclose(res.with_covariance(cluster="year").bse, own.fit(cluster="year").bse)
    res.save(tmp_path / "fit.json")
    assert_allclose(eb.load(tmp_path / "fit.json").predict(data.dropna()), fit.predict())


def test_an_outcome_in_words_scores_new_rows(data):
    words = data.assign(y=data.y.map({0: "repaid", 1: "late"}))
    res = eb.from_statsmodels(glm(words).fit())
    assert res.classes == ["repaid", "late"]
    assert res.roc(words.head(200)).auc == pytest.approx(
        eb.Logit(FORMULA, data).fit().roc(data.head(200)).auc
    )


def test_effects_from_the_columns_of_patsy_go_through_squares_and_products(data):
    formula = "y ~ x * z + I(z**2)"
    fit = sm.Logit(*patsy.dmatrices(formula, data, return_type="dataframe")).fit(disp=0)
    found, right = eb.from_statsmodels(fit).margins(), eb.Logit(formula, data).fit().margins()
    assert_allclose([found.params, found.bse], [right.params, right.bse], rtol=1e-6)


def test_a_column_name_is_never_run_as_code(data):
    x = design(data).rename(columns={"z": "I(x / exit())"})
    assert eb.from_statsmodels(sm.Logit(data.y, x).fit(disp=0)).df_model == 2


def warnings_of(fit):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        res = eb.from_statsmodels(fit)
    return res, " ".join(str(each.message) for each in caught)


def test_a_sound_fit_brings_no_warning(data):
    assert warnings_of(smf.logit(FORMULA, data).fit(disp=0))[1] == ""


@pytest.mark.parametrize(
    ("name", "words"), [("flipped", "sign is flipped"), ("no constant", "no constant")]
)
def test_a_fault_of_the_model_is_kept_and_named(data, name, words):
    assert words in warnings_of(THEIRS[name](data))[1]


def test_an_unfinished_fit_is_finished_and_named(data):
    res, said = warnings_of(smf.logit(FORMULA, data).fit(method="bfgs", maxiter=2, disp=0))
    assert res.llf == pytest.approx(smf.logit(FORMULA, data).fit(disp=0).llf)
    assert "stopped early" in said


def test_classical_errors_under_sampling_weights_are_replaced_and_named(data):
    res, said = warnings_of(glm(data, freq_weights=700 * data.weight).fit())
    right = glm(data, var_weights=data.weight).fit(cov_type="HC0")
    assert_allclose(res.bse, right.bse * np.sqrt(400 / 399), rtol=1e-6)
    assert "so these are robust" in said


class OwnLogit(sm.Logit):
    pass


@pytest.mark.parametrize(
    ("fit", "words"),
    [
        (lambda d: smf.logit(FORMULA, d), r"Call fit\(\)"),
        (lambda d: d, "not a DataFrame"),
        (lambda d: OwnLogit(d.y, design(d)).fit(disp=0), "OwnLogit"),
        (lambda d: smf.glm(FORMULA, d, family=sm.families.Poisson()).fit(), "Poisson GLM"),
        (lambda d: smf.gee(FORMULA, "firm", d, family=sm.families.Binomial()).fit(), "cluster="),
        (lambda d: smf.ols("z ~ x", d).fit(), "no binary model"),
        (lambda d: glm(d).fit_constrained("x = 0"), "constrained"),
        (lambda d: smf.logit("y ~ x + I(count^2)", d).fit(disp=0), r"I\(count\*\*2\)"),
        (
            lambda d: glm(d).fit(cov_type="hac-panel", cov_kwds={"time": d.year, "maxlags": 2}),
            "time=, lags=",
        ),
    ],
)
def test_a_refusal_gives_the_reason(data, fit, words):
    theirs = fit(data)
    with pytest.raises(eb.EconBinaryError, match=words):
        eb.from_statsmodels(theirs)


@pytest.mark.parametrize(
    "habit",
    [
        lambda d: eb.Logit(d.y, design(d)),
        lambda d: eb.Probit(d.y.to_numpy(), design(d).to_numpy()),
        lambda d: eb.Logit(endog=d.y, exog=design(d)),
        lambda d: eb.ConditionalLogit(d.y, d[["x"]], groups=d.firm),
        lambda d: eb.Binary("y ~ x", d, family=sm.families.Binomial()),
        lambda d: eb.Logit("y ~ x", d).fit(cov_kwds={"groups": d.firm}),
        lambda d: eb.add_constant,
        lambda d: eb.GLM,
    ],
)
def test_a_habit_that_we_do_not_take_points_to_the_bridge(data, habit):
    with pytest.raises((eb.EconBinaryError, AttributeError), match="from_statsmodels"):
        habit(data)


@pytest.mark.parametrize("model", [eb.Logit, eb.LPM, eb.LDA])
def test_from_formula_and_disp_are_taken(data, model):
    same = model.from_formula("y ~ x", data=data).fit(disp=0)
    assert repr(same) == repr(model("y ~ x", data).fit())
    with pytest.raises(eb.EconBinaryError, match="prints nothing"):
        model("y ~ x", data).fit(disp=1)


@having("errors", predicts=False)
def test_every_result_goes_into_their_tools(name):
    res = fitted(name)
    theirs = res.to_statsmodels()
    assert isinstance(theirs, ResultsWrapper) or type(theirs).__name__ == "IVRegressionResults"
    slopes = res.df_model + 1 if isinstance(theirs.model, OrderedModel) else None
    for ours, their in [(res.params, theirs.params), (res.bse, theirs.bse)]:
        assert_allclose(np.ravel(their, "F")[:slopes], ours[:slopes], rtol=1e-12)
    assert_allclose(np.ravel(theirs.pvalues, "F")[:slopes], res.pvalues[:slopes], rtol=1e-8)
    assert_allclose(np.asarray(theirs.conf_int(0.1))[:slopes], res.conf_int(0.1)[:slopes], 1e-8)
    assert str(theirs.summary())
    if np.ndim(theirs.params) == 1:
        assert f"({res.bse.iloc[0]:.4f})" in str(summary_col([theirs]))
        assert f"({res.bse.iloc[0]:.3f})" in Stargazer([theirs]).render_html()


@pytest.mark.parametrize(
    "res",
    [
        lambda d: eb.Probit(FORMULA, d, offset="shift").fit(cluster="firm"),
        lambda d: eb.CLogLog(FORMULA, d, survey_weights="weight").fit(strata="region"),
        lambda d: eb.Logit("level ~ x", d.assign(n=2), trials="n").fit(),
        lambda d: eb.LPM(FORMULA, d).fit(cov_type="bootstrap", reps=20),
        lambda d: eb.MNLogit("party ~ x", d).fit(cov_type="robust"),
        lambda d: eb.OrderedProbit("level ~ x", d).fit(),
    ],
)
def test_their_own_class_predicts_and_tests_with_our_numbers(data, res):
    ours = res(data)
    theirs = ours.to_statsmodels()
    assert_allclose(theirs.predict(), ours.predict(), atol=1e-10)
    test = theirs.t_test(
        np.eye(len(ours.params))[1:2] if ours.df_model > 1 else np.eye(1, len(ours.params))
    )
    assert_allclose(np.ravel(test.pvalue), ours.pvalues.iloc[int(ours.df_model > 1)], rtol=1e-8)


def test_cutpoints_become_the_log_increments_of_statsmodels(data):
    theirs = OrderedModel(data.level, data[["x"]], distr="logit").fit(method="newton", disp=0)
    exported = eb.OrderedLogit("level ~ x", data).fit().to_statsmodels()
    assert_allclose([exported.params, exported.bse], [theirs.params, theirs.bse], rtol=1e-4)


def test_the_f_test_keeps_the_degrees_of_freedom_of_the_clusters(data):
    res = eb.LPM(FORMULA, data).fit(cluster="firm")
    theirs = res.to_statsmodels()
    assert_allclose([theirs.fvalue, theirs.f_pvalue], [res.fvalue, res.f_pvalue], rtol=1e-10)


def test_classes_keep_their_names_with_any_base(data):
    res = eb.MNLogit("party ~ x", data, base="left").fit()
    theirs = res.to_statsmodels()
    assert list(theirs.model._ynames_map.values()) == ["left", "green", "right"]
    assert_allclose(theirs.predict(), res.predict()[["left", "green", "right"]])


def test_an_exported_result_is_not_taken_for_one_of_statsmodels(data):
    res = eb.Logit(FORMULA, data).fit(cov_type="HC3")
    theirs = pickle.loads(pickle.dumps(res.to_statsmodels()))
    assert "robust (HC3)" in " ".join(str(eb.table(theirs)).split())
    assert "HC0" not in " ".join(eb.crosscheck(theirs).findings)
    assert_allclose(eb.from_statsmodels(theirs).bse, res.bse)
    assert np.isnan(res.with_covariance(cluster="firm").to_statsmodels().llr_pvalue)


def test_a_model_that_statsmodels_lacks_has_no_rows(data, tmp_path):
    res = eb.Logit("y ~ x | firm", data).fit()
    res.save(tmp_path / "fit.json")
    for theirs in (res.to_statsmodels(), eb.load(tmp_path / "fit.json").to_statsmodels()):
        assert (theirs.nobs, theirs.llf) == pytest.approx((res.nobs, res.llf))
        pd.testing.assert_series_equal(theirs.bse, res.bse, check_names=False)
        with pytest.raises(eb.EconBinaryError, match="predict"):
            theirs.predict()


@pytest.mark.slow
def test_maketables_prints_our_numbers(data):
    maketables = pytest.importorskip("maketables")
    results = [eb.Logit("y ~ x", data).fit(cov_type="HC3"), eb.LPM("y ~ x | firm", data).fit()]
    printed = maketables.ETable([res.to_statsmodels() for res in results]).df.to_string()
    assert all(f"({res.bse['x']:.3f})" in printed for res in results)


@pytest.mark.parametrize("model", [eb.Logit, eb.CLogLog, eb.LPM])
def test_an_export_predicts_from_data_columns(data, model):
    narrow = data[["y", "x", "z"]]  # as wide as the design
    res = model("y ~ x + z", narrow).fit()
    theirs = pickle.loads(pickle.dumps(res.to_statsmodels()))
    assert_allclose(theirs.predict(narrow), res.predict())
    assert_allclose(theirs.predict(design(data)[["z", "x"]].assign(Intercept=1)), res.predict())
    assert_allclose(theirs.get_prediction(narrow).summary_frame().iloc[:, 0], res.predict())


def test_an_export_predicts_with_factors_and_offsets(data):
    res = eb.Logit("y ~ region + x", data, offset="z").fit()
    assert_allclose(res.to_statsmodels().predict(data.tail(5)), res.predict().tail(5))


def test_an_export_has_our_statistics_or_none(data):
    few = eb.LPM(FORMULA, data.assign(g=data.index % 3)).fit(cluster="g")
    assert np.isnan(few.to_statsmodels().fvalue)
    origin = eb.Logit("y ~ 0 + x", data).fit()
    assert origin.to_statsmodels().prsquared == origin.prsquared
    assert np.isnan(eb.LPM("y ~ x", data, survey_weights="weight").fit().to_statsmodels().bic)


@pytest.mark.parametrize("terms", ["bs(x, df=4)", "x + x:z", "C(region, Sum)"])
def test_a_design_without_its_data_gives_no_effects(data, terms):
    y, x = patsy.dmatrices(f"y ~ {terms}", data, return_type="dataframe")
    with pytest.raises(eb.DataError, match="not the data that they are made from"):
        eb.table(sm.Logit(y, x).fit(disp=0), show="ame")


def test_an_unused_category_is_named(data):
    last = max(data.region)
    rows = data.astype({"region": "category"})[data.region != last]
    with pytest.raises(eb.DataError, match="remove_unused_categories"):
        eb.from_statsmodels(smf.ols("y ~ x * z + region", rows).fit(cov_type="HC1"))
