import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from registry import fitted

import econ_binary as eb

CHOICE = {"case": "individual", "alternative": "mode"}


def test_two_classes_equal_the_logit(frame):
    logit, several, ordered = (
        model("y ~ x + region", frame).fit(cluster="firm")
        for model in (eb.Logit, eb.MNLogit, eb.OrderedLogit)
    )
    assert_allclose([several.params, several.bse], [logit.params, logit.bse])
    assert_allclose(ordered.params, [*logit.params[1:], -logit.params["Intercept"]])
    for res in (several, ordered):
        assert_allclose(res.predict()[1], logit.predict())
        assert_allclose(res.margins().bse[3:], logit.margins().bse)


@pytest.mark.parametrize("name", ["MNLogit", "OrderedLogit", "OrderedProbit", "ConditionalLogit"])
def test_effects_sum_to_zero_over_outcomes(name):
    table = fitted(name).margins().tidy()
    assert_allclose(
        table.groupby(
            [c for c in ("term", "contrast", "alternative") if c in table], dropna=False
        ).estimate.sum(),
        0,
        atol=1e-14,
    )


def test_the_base_changes_no_prediction_and_no_test(frame):
    first, last = (eb.MNLogit("party ~ x + d", frame, base=base).fit() for base in (None, "right"))
    assert last.params["[green]x"] == pytest.approx(-first.params["[right]x"])
    assert_allclose(first.predict(), last.predict())
    pd.testing.assert_frame_equal(first.iia_test().tidy(), last.iia_test().tidy(), rtol=1e-5)
    assert first.merge_test("left", "right").statistic == pytest.approx(
        last.wald_test("[left]x = 0, [left]d = 0").statistic
    )
    assert first.wald_test("x").df == 2


def test_iia_compares_with_the_fit_on_fewer_classes(frame):
    full, fewer = (
        eb.MNLogit("party ~ x", data).fit() for data in (frame, frame.query("party != 'right'"))
    )
    names = fewer.params.index
    gap = fewer.params - full.params[names]
    assert full.iia_test("right").statistic == pytest.approx(
        gap @ np.linalg.solve(fewer.cov_params() - full.cov_params().loc[names, names], gap)
    )


def test_text_needs_an_order(frame):
    with pytest.raises(eb.DataError, match="order="):
        eb.OrderedLogit("party ~ x", frame)
    data = frame.assign(party=pd.Categorical(frame.party, ["right", "left", "green"], ordered=True))
    res = eb.OrderedLogit("party ~ x", data).fit()
    assert list(res.params.index) == ["x", "right|left", "left|green"]
    assert res.params["x"] == pytest.approx(-eb.OrderedLogit("level ~ x", frame).fit().params["x"])


def test_brant_finds_the_variable_that_is_not_parallel(frame):
    level = np.where(frame.level > 0, 1 + ((frame.z > 2.5) ^ (frame.firm < 4)), 0)
    tests = eb.OrderedLogit("level ~ d + z", frame.assign(level=level)).fit().brant_test()
    assert tests["z"].pvalue < 1e-4 and tests["overall"].df == 2


def test_conditional_logit_on_case_columns_is_the_multinomial(frame):
    long = eb.wide_to_long(
        frame.assign(c_green=1, c_left=2, c_right=3), "party", {"cost": "c_{}"}
    ).sample(frac=1, random_state=0)
    for weights in ({}, {"freq_weights": "count"}, {"survey_weights": "weight"}):
        ours = eb.ConditionalLogit(
            "party ~ 1",
            long,
            case="case",
            alternative="alternative",
            case_vars="~ x + d",
            **weights,
        ).fit(cov_type="robust")
        theirs = eb.MNLogit("party ~ x + d", frame, **weights).fit(cov_type="robust")
        pd.testing.assert_frame_equal(ours.tidy(), theirs.tidy(), rtol=1e-7)
        assert_allclose(ours.margins().bse, theirs.margins().bse, rtol=1e-6)


def test_choice_sets_may_differ(travel):
    data = travel[(travel.choice == 1) | (travel.index % 5 > 0)]
    res = eb.ConditionalLogit("choice ~ gc + ttme", data, **CHOICE).fit()
    assert_allclose(res.predict().groupby(data.individual).sum(), 1)
    assert res.crosscheck().ok


def test_elasticities_and_willingness_to_pay(travel):
    res = eb.ConditionalLogit("choice ~ gc + ttme", travel, **CHOICE).fit()
    air = travel.assign(p=res.predict()).query("mode == 1")
    table, b = (
        res.elasticities("gc").tidy().query("alternative == 1").set_index("outcome").estimate,
        res.params,
    )
    assert table[1] == pytest.approx((b["gc"] * air.gc * (1 - air.p)).mean())
    assert table[2] == pytest.approx((-b["gc"] * air.gc * air.p).mean())
    gradient, pay = np.array([b["ttme"] / b["gc"] ** 2, -1 / b["gc"]]), res.willingness_to_pay("gc")
    assert pay.params["ttme"] == pytest.approx(-b["ttme"] / b["gc"])
    assert pay.bse["ttme"] ** 2 == pytest.approx(
        gradient @ res.cov_params().iloc[:2, :2].to_numpy() @ gradient
    )


@pytest.mark.parametrize(
    ("change", "formula", "words"),
    [
        (
            lambda d: d.assign(choice=d.choice * (d.individual != 7)),
            "choice ~ gc",
            "no chosen row.*7",
        ),
        (
            lambda d: d.assign(choice=d.choice.mask(d.individual == 9, 1)),
            "choice ~ gc",
            "several chosen.*9",
        ),
        (lambda d: pd.concat([d, d.head(1)]), "choice ~ gc", "same `mode`"),
        (lambda d: d, "choice ~ gc + hinc", "`hinc` never varies"),
        (
            lambda d: d[~d.individual.isin(d.query("mode == 3 and choice == 1").individual)],
            "choice ~ gc",
            "never chosen",
        ),
    ],
)
def test_faulty_cases_are_named(travel, change, formula, words):
    with pytest.raises(eb.DataError, match=words):
        eb.ConditionalLogit(formula, change(travel), **CHOICE).fit()
