"""A binary link with an effect for each of many groups is corrected, or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from panels import DATA, VARYING, panel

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


def test_wooldridges_dynamic_probit_can_be_fitted():
    data = panel(periods=8)
    data["before"] = eb.lag(data, "y", by="id", time="year")
    data["first"] = data.groupby("id").y.transform("first")
    res = eb.RandomEffectsProbit("y ~ before + first + x", data, group="id", mundlak=["x"]).fit()
    assert abs(res.params["before"]) < 2.5 * res.bse["before"]  # the truth has no state dependence
