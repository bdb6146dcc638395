"""Effects, tests, the bootstrap, goodness of fit and plots."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import metrics

import econ_binary as eb


@pytest.mark.parametrize(
    "term",
    [
        "bs(z, df=5)",
        "cr(z, df=3, constraints='center')",
        "poly(z, 3)",
        "log(z):region",
        "standardize(z) * x",
        "np.sin(z)",
    ],
)
def test_slopes_run_through_any_transform(frame, term):
    res = eb.Probit(f"y ~ {term}", frame).fit()
    low, high = ((frame.z + step).clip(frame.z.min(), frame.z.max()) for step in (-1e-6, 1e-6))
    slopes = (res.predict(frame.assign(z=high)) - res.predict(frame.assign(z=low))) / (high - low)
    assert res.margins("z").params["z"] == pytest.approx(slopes.mean(), rel=1e-6)


def test_at_means_takes_the_square_of_the_mean_and_a_factors_shares(frame):
    res = eb.Logit("y ~ region + z + I(z**2)", frame).fit()
    b, z = res.params.to_numpy(), frame.z.mean()
    p = special.expit(
        b @ [1, (frame.region == "north").mean(), (frame.region == "west").mean(), z, z**2]
    )
    assert res.average_prediction(atmeans=True).params.item() == pytest.approx(p)
    slope = p * (1 - p) * (b[3] + 2 * b[4] * z)
    for kind, factor in {"dydx": 1, "eyex": z / p, "eydx": 1 / p, "dyex": z}.items():
        assert res.margins("z", atmeans=True, kind=kind).params.item() == pytest.approx(
            slope * factor
        )


def test_interaction_is_ai_and_nortons(frame):
    res = eb.Logit("y ~ x * z", frame).fit()
    (_, bx, bz, both), p = res.params, res.predict()
    expected = both * p * (1 - p) + (bx + both * frame.z) * (bz + both * frame.x) * p * (1 - p) * (
        1 - 2 * p
    )
    assert res.interaction("x", "z").params.item() == pytest.approx(expected.mean(), rel=1e-6)


def test_a_column_of_steps_points_to_contrast(frame):
    res = eb.Logit("y ~ x + I(year >= 10) + C(count)", frame).fit()
    with pytest.raises(eb.DataError, match="contrast"):
        res.margins("year")
    jump = res.predict(frame.assign(year=10)) - res.predict(frame.assign(year=9))
    assert res.contrast({"year": (9, 10)}).params.item() == pytest.approx(jump.mean())
    assert res.margins("count").tidy()["contrast"].tolist() == ["2 - 1", "3 - 1"]


def test_effects_can_be_compared_across_groups(frame):
    effects = eb.Logit("y ~ x * d", frame).fit().margins("x", by="d")
    gap, spread = (
        np.diff(effects.params).item(),
        np.array([-1, 1]) @ effects.cov_params().to_numpy() @ [-1, 1],
    )
    assert effects.wald_test("x@d=0 = x@d=1").statistic == pytest.approx(gap**2 / spread)
    assert effects.wald_test(equal=True).statistic == pytest.approx(gap**2 / spread)


def test_odds_ratios(res, mroz):
    ratios = res.odds_ratios()
    assert_allclose(ratios.bse, np.exp(res.params) * res.bse)
    assert_allclose(ratios.conf_int(), np.exp(res.conf_int()))
    assert_allclose(ratios.pvalues, res.pvalues)
    with pytest.raises(eb.EconBinaryError, match="margins"):
        eb.Probit("inlf ~ educ", mroz).fit().odds_ratios()


def test_wald_and_lr_tests_match_statsmodels(frame):
    theirs, smaller = (
        smf.logit(formula, frame).fit(disp=0)
        for formula in ("y ~ x + z + I(z**2) + d", "y ~ x + d")
    )
    res = eb.Logit("y ~ x + z + I(z**2) + d", frame).fit()
    assert res.wald_test("x = 2*d, z = 0.1").statistic == pytest.approx(
        theirs.wald_test("x = 2*d, z = 0.1", scalar=True).statistic
    )
    for hypothesis in ("z", eb.Logit("y ~ x + d", frame).fit()):
        assert res.lr_test(hypothesis).pvalue == pytest.approx(
            stats.chi2.sf(2 * (theirs.llf - smaller.llf), 2)
        )


def test_an_invalid_likelihood_ratio_is_refused(frame):
    res = eb.Logit("y ~ x + z", frame).fit()
    for call, words in (
        (lambda: res.lr_test(eb.Logit("y ~ x", frame.iloc[1:]).fit()), "different rows"),
        (lambda: res.lr_test(eb.Logit("y ~ d", frame).fit()), "nested"),
        (lambda: res.lr_test(eb.Probit("y ~ x", frame).fit()), "cannot be compared"),
        (lambda: res.with_covariance("robust").lr_test("z"), "Wald"),
    ):
        with pytest.raises(eb.EconBinaryError, match=words):
            call()


def test_a_nonlinear_hypothesis(res):
    (a, b), covariance = (
        res.params[["educ", "age"]],
        res.cov_params().loc[["educ", "age"], ["educ", "age"]].to_numpy(),
    )
    gradient = np.array([1 / b, -a / b**2])
    assert res.wald_test(lambda p: p["educ"] / p["age"] + 2).statistic == pytest.approx(
        (a / b + 2) ** 2 / (gradient @ covariance @ gradient)
    )


def test_a_bootstrap_replicate_is_a_refit_on_resampled_clusters(frame):
    res = eb.Logit("y ~ x + z", frame).fit(cov_type="bootstrap", cluster="firm", reps=20, seed=3)
    drawn = frame.firm.unique()[np.random.default_rng(3).integers(30, size=30)]
    resampled = pd.concat(frame[frame.firm == firm] for firm in drawn)
    assert_allclose(
        res.bootstrap_params.iloc[0],
        smf.logit("y ~ x + z", resampled).fit(disp=0).params,
        rtol=1e-7,
    )
    assert_allclose(res.bse, res.bootstrap_params.std())
    assert_allclose(
        res.conf_int(method="percentile").T, res.bootstrap_params.quantile([0.025, 0.975])
    )


def test_failed_replicates_are_counted(frame):
    rare = frame.index.isin(frame.groupby("y").head(2).index)
    with pytest.warns(eb.EconBinaryWarning, match="replicates failed"):
        res = eb.Logit("y ~ x + rare", frame.assign(rare=rare)).fit(cov_type="bootstrap", reps=100)
    assert res.bootstrap_failures == 100 - len(res.bootstrap_params) > 10
    assert res.bootstrap_params.abs().max().max() < 6


def test_classification_and_roc_match_scikit_learn(frame):
    res = eb.Logit("y ~ d + region", frame, survey_weights="weight").fit()
    assert res.roc().auc == pytest.approx(
        metrics.roc_auc_score(frame.y, res.predict().round(12), sample_weight=frame.weight)
    )
    table = res.classification(0.4)
    assert table.sensitivity == pytest.approx(
        metrics.recall_score(frame.y, res.predict() >= 0.4, sample_weight=frame.weight)
    )
    assert table.specificity == pytest.approx(
        metrics.recall_score(frame.y, res.predict() >= 0.4, pos_label=0, sample_weight=frame.weight)
    )


def test_goodness_of_fit_follows_its_definitions(frame):
    res = eb.Logit("y ~ x + z", frame).fit()
    data = frame.assign(p=res.predict(), index_=res.linear_index())
    bins = data.groupby(data.p.rank().sub(1) // 40)
    observed, expected = bins.y.sum(), bins.p.sum()
    assert res.hosmer_lemeshow().statistic == pytest.approx(
        ((observed - expected) ** 2 / (expected * (1 - expected / 40))).sum()
    )
    assert res.link_test().pvalue == pytest.approx(
        smf.logit("y ~ index_ + I(index_**2)", data).fit(disp=0).pvalues.iloc[2]
    )
    assert res.pseudo_r2("efron") == pytest.approx(metrics.r2_score(data.y, data.p))
    assert res.pseudo_r2("tjur") == pytest.approx(data.groupby("y").p.mean().diff().iloc[1])
    assert res.pseudo_r2("mckelvey_zavoina") == pytest.approx(
        1 / (1 + np.pi**2 / 3 / data.index_.var(ddof=0))
    )
    assert_allclose(res.residuals("generalized"), data.y - data.p)


def test_plots_leave_rcparams_alone_and_overlay_models(res, mroz):
    before, lpm = dict(matplotlib.rcParams), eb.LPM("inlf ~ exper", mroz).fit()
    ax = res.plot("exper", compare=[lpm])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["Logit", "LPM"]
    assert ax.lines[1].get_ydata().max() > 1 > ax.lines[0].get_ydata().max()
    for own in (
        res.calibration().plot(),
        res.plot_history(),
        eb.plot_links(),
        res.odds_ratios().plot(),
    ):
        assert own.get_xlabel() and own.get_ylabel()
    assert dict(matplotlib.rcParams) == before
