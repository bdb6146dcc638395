"""Absorbed effects where factors, clusters or singletons leave less information than it seems."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import ABSORBED, DATA, VARYING, assert_same_slopes

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
LONELY = DATA.assign(id=DATA.id.where(DATA.index != 239, "alone"))


@pytest.mark.parametrize(
    ("needed", "written"),
    [("id", "town + id"), ("id", "id + twin"), ("id + year", "id + town + year + twin")],
)
def test_a_spanned_factor_adds_nothing_to_the_correction(needed, written):
    data = DATA.assign(twin=DATA.id + "!")
    plain, more = (
        eb.Logit(f"y ~ x | {f}", data).fit(correct_bias=True, cov_type="nonrobust")
        for f in (needed, written)
    )
    assert_same_slopes(more, plain)
    assert_same_slopes(more.margins(), plain.margins())


def test_short_dummies_cannot_be_corrected():
    with pytest.raises(eb.EconBinaryError, match="Dummies in the formula cannot be corrected"):
        eb.Logit("y ~ x + C(id) | year", VARYING).fit(correct_bias=True)
    omitted, plain = (
        eb.Logit(f"y ~ x {f} | id", VARYING).fit(correct_bias=True) for f in ("+ C(id)", "")
    )
    assert omitted.params["x"] == pytest.approx(plain.params["x"])


@pytest.mark.parametrize("cluster", ["id", "year"])
def test_a_level_has_the_clustered_error_of_a_mean(cluster):
    found = eb.LPM(ABSORBED, DATA).fit(cluster=cluster, cov_type="cluster").average_prediction()
    mean = smf.ols("y ~ 1", DATA).fit(
        cov_type="cluster", cov_kwds={"groups": pd.factorize(DATA[cluster])[0]}
    )
    count = {"id": 2 + 6, "year": 2 + 40}[cluster]  # the slopes, and the factor that crosses
    assert found.bse.item() == pytest.approx(mean.bse.item() * np.sqrt(239 / (240 - count)))
    assert "errors are unconditional" in repr(found)


def test_whatever_rests_on_a_level_is_unconditional():
    res = eb.Logit(ABSORBED, VARYING).fit(cluster="id", cov_type="cluster", correct_bias=False)
    for effects in (
        lambda **how: res.average_prediction(at={"x": 0}, **how),
        lambda **how: res.average_prediction(by="d", **how).pairwise(),
        lambda **how: res.contrast({"d": (0, 1)}, kind="ratio", **how),
        lambda **how: res.margins("x", kind="eydx", **how),
    ):
        assert_same_slopes(effects(), effects(unconditional=True))
    assert "unconditional," not in repr(res.margins("x"))


def test_a_level_without_unconditional_errors_has_none():
    res = eb.LPM(ABSORBED, DATA).fit(cluster="town")
    with pytest.warns(eb.EconBinaryWarning, match="errors are NaN.*Leave out data="):
        found = res.average_prediction(at={"d": [0, 1]}, data=DATA.head(100))
    assert found.params.notna().all() and found.conf_int().isna().all(axis=None)
    assert found.pairwise().bse.item() == pytest.approx(res.bse["d"])
    assert "negative" not in str(eb.table([found]))


@pytest.mark.parametrize("kind", ["CR3", "jackknife"])
def test_the_jackknife_of_the_mean_prediction_is_that_of_the_outcome(kind):
    found = eb.LPM(ABSORBED, DATA).fit(cluster="town", cov_type=kind).average_prediction()
    without = np.array([DATA.y[DATA.town != town].mean() for town in range(20)])
    variance = 19 / 20 * np.sum((without - DATA.y.mean()) ** 2)
    assert found.bse.item() == pytest.approx(variance**0.5)


def test_an_lpm_has_slopes_and_differences_in_any_level():
    res = eb.LPM("y ~ x * d + town | id + year", LONELY).fit(cluster="id")
    assert "without the 1 singleton that" in repr(res.average_prediction())
    b, cov = res.params, res.cov_params().loc[["d", "x:d"], ["d", "x:d"]]
    for rows in (LONELY, LONELY.assign(id="stranger")):
        found, along = res.margins("x", "d", "town", data=rows), np.array([1, rows.x.mean()])
        expected = [b["x"] + b["x:d"] * rows.d.mean(), b[["d", "x:d"]] @ along, np.nan]
        assert_allclose(found.params, expected)
        assert found.bse["d"] == pytest.approx(np.sqrt(along @ cov @ along))
        assert "collinear" in found.notes[-1]
        with pytest.warns(eb.EconBinaryWarning, match="singleton, .* has not seen"):
            assert res.average_prediction(data=rows).params.isna().all()


def test_shares_in_short_groups_are_clustered():
    model = eb.FractionalLogit("I(successes / trials) ~ x | id", DATA)
    assert model.fit().bse.equals(model.fit(cluster="id").bse)


def test_the_advice_for_pairs_of_columns_can_be_followed():
    absorbed = eb.Logit("y ~ x | id:d", DATA)
    with pytest.raises(eb.DataError, match=r"groupby\(\['id', 'd'\]\)\.ngroup\(\)"):
        absorbed.fit()
    res = absorbed.fit(correct_bias=False)
    data = DATA.assign(cell=DATA.groupby(["id", "d"]).ngroup())
    model = eb.ConditionalLogit("y ~ x", data, group="cell")
    assert isinstance(model, eb.ConditionalLogit) and model.fit().nobs == res.nobs


def test_a_summary_gives_both_population_sizes(tmp_path):
    data = DATA.assign(zone=DATA.town % 4)
    res = eb.Logit(ABSORBED, data, survey_weights="weight").fit(
        strata="zone", cluster="town", correct_bias=False
    )
    words = " ".join(repr(res).split())
    assert f"Population size, rows used {VARYING.weight.sum():,.0f}" in words
    assert f"Population size, average effects {DATA.weight.sum():,.0f}" in words
    res.save(tmp_path / "model.json")
    assert repr(eb.load(tmp_path / "model.json")) == repr(res)
