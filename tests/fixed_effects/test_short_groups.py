"""A binary link with an effect for each of many groups is corrected, or refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import DATA, VARYING, grouped, panel
from scipy import special

import econ_binary as eb


@pytest.mark.parametrize("model", [eb.Logit, eb.Probit, eb.CLogLog])
@pytest.mark.parametrize("periods", [6, 25])
def test_the_default_is_corrected_and_keeps_the_maximums_likelihood(model, periods):
    model = model("y ~ x + d | id + year", panel(periods=periods))
    res, corrected, maximum = (model.fit(correct_bias=own) for own in (None, True, False))
    assert res.params.equals(corrected.params) and res.params["x"] < maximum.params["x"]
    assert (res.llf, res.aic, res.pseudo_r2("mcfadden")) == pytest.approx(
        (maximum.llf, maximum.aic, maximum.pseudo_r2("mcfadden"))
    )
    assert "orrected" in repr(res) and "orrected" in repr(eb.table(res))


def test_long_groups_keep_the_plain_likelihood(frame):
    res, dummies = (eb.Logit(f"y ~ x {term}", frame).fit() for term in ("| region", "+ region"))
    assert res.params["x"] == pytest.approx(dummies.params["x"])
    assert res.lr_test("x").statistic == pytest.approx(dummies.lr_test("x").statistic)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (eb.Logit("y ~ x | id", panel(periods=4)), "needs 5 rows for each"),
        (eb.Probit("y ~ x + C(id)", VARYING), "Dummies in the formula cannot"),
        (eb.Logit("y ~ x | id", DATA, survey_weights="weight"), "survey weights"),
        (eb.Logit("y ~ x | id + year + shop", panel(200, 8)), "3 absorbed factors"),
    ],
)
def test_what_has_no_correction_is_refused_with_the_remedies(model, cause):
    with pytest.raises(eb.DataError, match=f"{cause}.*LPM.*correct_bias=False"):
        model.fit()
    assert model.fit(correct_bias=False).pvalues["x"] < 0.01


def test_ready_made_dummies_of_short_groups_are_refused():
    dummies = pd.get_dummies(VARYING.id, drop_first=True)
    model = eb.Logit("y ~ x + " + " + ".join(dummies), VARYING.join(dummies))
    with pytest.raises(eb.DataError, match=r"every 6\.0 rows.*pd\.from_dummies"):
        model.fit()


def test_longer_groups_are_refused_if_their_bias_is_ruinous_and_has_no_correction():
    model = eb.Logit("y ~ x | id", panel(1000, 20), survey_weights="weight")
    with pytest.raises(eb.DataError, match="survey weights"):
        model.fit()
    assert eb.Logit("y ~ x | id", panel(100, 20), survey_weights="weight").fit().bse["x"] > 0


def test_a_correction_that_goes_too_far_is_refused():
    data, rng = panel(500, 6), np.random.default_rng(0)
    model = eb.Probit("y ~ x | id", data.assign(y=2 * data.x + rng.normal(size=len(data)) > 0))
    with pytest.raises(eb.DataError, match="would go much too far"):
        model.fit()
    assert model.fit(correct_bias=True).conf_int().loc["x"].max() < 1.7


def test_a_table_with_its_own_headings_says_what_is_corrected():
    model = eb.Logit("y ~ x | id", DATA)
    text = " ".join(str(eb.table({"A": model.fit(), "B": model.fit(correct_bias=False)})).split())
    assert "In column 1, the estimates are corrected" in text


def test_shares_the_lpm_and_a_few_dummies_are_not_affected():
    short = panel(periods=3)
    for model in (
        eb.LPM("y ~ x | id", short),
        eb.FractionalLogit("I(successes / trials) ~ x | id", short),
        eb.Logit("y ~ x + C(id)", VARYING.head(19 * 6)),
    ):
        assert model.fit().bse["x"] > 0


def test_the_means_of_chosen_columns_equal_those_made_by_hand():
    res = eb.RandomEffectsProbit("y ~ x + d", DATA, group="id", mundlak=["x"]).fit()
    data = DATA.assign(mean=DATA.groupby("id").x.transform("mean"))
    twin = eb.RandomEffectsProbit("y ~ x + d + mean", data, group="id").fit()
    assert_allclose([res.params, res.bse], [twin.params, twin.bse], rtol=1e-6)
    with pytest.raises(eb.EconBinaryError, match="shop"):
        eb.RandomEffectsProbit("y ~ x + d", DATA, group="id", mundlak=["shop"]).fit()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "model",
    [
        lambda data: eb.Logit("y ~ before + x | id", data),
        lambda data: eb.ConditionalLogit("y ~ before + x", data, group="id"),
        lambda data: eb.RandomEffectsProbit("y ~ before + x", data, group="id", mundlak=True),
    ],
)
def test_a_lagged_outcome_is_refused(model, order):
    data = panel(periods=8)
    data["before"] = eb.lag(data, "y", by="id", time="year")
    with pytest.raises(eb.DataError, match="Wooldridge's dynamic probit"):
        model(data[::order]).fit()
    other = data.assign(before=eb.lag(data, "d", by="id", time="year"))
    assert np.isfinite(model(other[::order]).fit().bse["before"])


def test_a_lagged_outcome_is_found_in_shuffled_rows_and_is_harmless_in_a_few_long_groups():
    data = panel(200, 8)
    data = data.assign(before=eb.lag(data, "y", by="id", time="year"), zone=data.town // 10)
    with pytest.raises(eb.DataError, match="dynamic probit"):
        eb.Logit("y ~ before + x | id", data.sample(frac=1, random_state=0)).fit()
    res, dummies = (eb.Logit(f"y ~ before {z}", data).fit() for z in ("| zone", "+ C(zone)"))
    assert res.params["before"] == pytest.approx(dummies.params["before"], rel=0.01)


def test_wooldridges_dynamic_probit_can_be_fitted():
    data = panel(periods=8)
    data["before"] = eb.lag(data, "y", by="id", time="year")
    data["first"] = data.groupby("id").y.transform("first")
    res = eb.RandomEffectsProbit("y ~ before + first + x", data, group="id", mundlak=["x"]).fit()
    assert abs(res.params["before"]) < 2.5 * res.bse["before"]  # the truth has no state dependence


def test_a_negative_slope_is_corrected_as_a_positive_one_is():
    data = grouped([8] * 100)
    res, mirrored = (eb.Logit("y ~ x | id", rows) for rows in (data, data.assign(x=-data.x)))
    assert mirrored.fit().params["x"] == pytest.approx(-res.fit(correct_bias=True).params["x"])


def test_two_large_factors_share_the_rows():
    data = grouped([8] * 60, slope=0.2)
    data["shop"] = np.random.default_rng(1).permutation(data.id)
    # Each factor alone has 8 rows for an effect, and together they have 480 / 119.
    with pytest.raises(eb.DataError, match=r"every 4\.\d rows.*needs 5 rows"):
        eb.Logit("y ~ x | id + shop", data).fit()


def test_clusters_of_many_groups_add_up_centred_scores():
    data = grouped([6] * 600).eval("state = id % 10")
    data = data[data.groupby("id").y.transform("nunique") == 2]
    res = eb.Logit("y ~ x | id", data).fit(cluster="state", cov_type="cluster")
    effects = 0 * data.x
    for _ in range(200):
        p = special.expit(res.params["x"] * data.x + effects)
        effects += 4 * (data.y - p).groupby(data.id).transform("mean")
    w = p * (1 - p)
    x = data.x - (w * data.x).groupby(data.id).transform("sum") / w.groupby(data.id).transform(
        "sum"
    )
    scores, information = (own.groupby(data.state).sum() for own in (x * (data.y - p), w * x**2))
    scores -= information * scores.sum() / information.sum()
    expected = np.sqrt(10 / 9 * (scores**2).sum()) / information.sum()
    assert res.bse["x"] == pytest.approx(expected, rel=1e-4)
