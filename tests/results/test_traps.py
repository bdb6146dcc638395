"""Calls that look right and would mislead. Each gives the right number, or says why not."""

import numpy as np
import pytest
from conftest import r_data
from numpy.testing import assert_allclose

import econ_binary as eb

IV = {"endogenous": "x", "instruments": "~ instrument"}


@pytest.mark.parametrize("atmeans", [False, True])
@pytest.mark.parametrize(("model", "outcome"), [(eb.MNLogit, "party"), (eb.OrderedLogit, "level")])
def test_effects_that_sum_to_zero_lose_a_degree_of_freedom(frame, model, outcome, atmeans):
    res = model(f"{outcome} ~ x + z + region", frame).fit()
    for name in ("x", "z"):
        effects = res.margins(name, atmeans=atmeans)
        b, covariance = effects.params.iloc[:2], effects.cov_params().iloc[:2, :2]
        test = effects.wald_test()
        assert test.df == 2
        assert test.statistic == pytest.approx(b @ np.linalg.solve(covariance, b), rel=1e-6)


def test_iia_does_not_depend_on_how_the_model_is_written():
    travel, roles = r_data("AER", "TravelMode"), {"case": "individual", "alternative": "mode"}
    plain = eb.ConditionalLogit("choice ~ gcost + wait", travel, case_vars="~ income", **roles)
    with pytest.warns(eb.CollinearityWarning):
        crossed = eb.ConditionalLogit("choice ~ gcost + wait + mode:income", travel, **roles).fit()
    expected = plain.fit().iia_test().tidy()
    assert_allclose(crossed.iia_test().tidy()["statistic"], expected["statistic"], rtol=1e-5)


def test_rho_is_tested_on_the_scale_of_its_interval(frame):
    res = eb.IVProbit("y ~ x + z", frame, **IV).fit()
    assert res.pvalues["[aux]rho"] == pytest.approx(res.exogeneity_test().pvalue)
    assert np.isnan(res.pvalues["[aux]sigma"])


def logit(frame, terms="x + z", **options):
    return eb.Logit(f"y ~ {terms}", frame).fit(**options)


def recursive(frame, terms="instrument"):
    return eb.BiProbit("y ~ y2 + x", f"y2 ~ {terms}", frame).fit()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: logit(d, "I((x > 0) + (z > 2))"), "True . True"),
        (lambda d: logit(d, "i.d"), r"C\(d\)"),
        (lambda d: logit(d, "d##x"), r"a\*b"),
        (lambda d: logit(d, "x / 1000"), r"inside I\(\)"),
        (lambda d: logit(d, "I(d == 1 & x > 0)"), "parentheses"),
        (lambda d: logit(d, robust=True), "cov_type='robust'"),
        (lambda d: eb.MNLogit("party ~ x", d, cluster="firm"), r"belongs to fit"),
        (lambda d: logit(d).classification(d), "data="),
        (lambda d: logit(d).wald_test("x z = 0"), "not ' ?z"),
        (lambda d: logit(d).margins("x", by="year").wald_test(), "so few coefficients"),
        (lambda d: logit(d, cluster="firm").hosmer_lemeshow(), "clusters"),
        (lambda d: eb.table([logit(d)], stats=["rsquared"]), "no column has"),
        (lambda d: eb.IVProbit("y ~ x", d, **IV).fit().hosmer_lemeshow(), "structural"),
        (lambda d: eb.LPM("y ~ x + z", d).fit(method="ramp").interaction("x", "z"), "kinks"),
        (lambda d: eb.HetProbit("y ~ d", d, scale="~ d").fit(), "not identified"),
        (lambda d: recursive(d).treatment_effect(by="y2"), "on the treated"),
        (
            lambda d: eb.LPM("y ~ x", d).fit().margins(by="d").wald_test(equal=True),
            "nothing to test",
        ),
    ],
)
def test_is_refused(frame, call, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        call(frame)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: logit(d, "x + I(z > 2)").margins("x", atmeans=True), "at its share"),
        (lambda d: logit(d, cluster="firm").llr_pvalue, "llr_pvalue is NaN"),
        (lambda d: recursive(d, "x"), "Without an instrument"),
        (lambda d: eb.LPM("y ~ x", d, **IV).fit().calibration(), "structural"),
    ],
)
def test_gets_a_warning(frame, call, words):
    with pytest.warns(eb.EconBinaryWarning, match=words):
        call(frame)


def test_a_grouping_outside_the_model_is_noted(frame):
    test = logit(frame).average_prediction(by="d").wald_test(equal=True)
    assert "`d` is not in the model" in test.notes[0]


def test_a_table_names_the_event_the_base_and_the_weights(frame):
    choice = eb.MNLogit("party ~ x", frame, survey_weights="weight").fit()
    note = " ".join(repr(eb.table([choice], labels={"green": "Greens"})).split())
    assert "Base: Greens. Survey weights: weight." in note
    assert "Outcome: y = 0." in repr(eb.table([eb.Logit("y ~ x", frame, event=0).fit()]))


def test_an_unfitted_model_says_so(frame):
    with pytest.raises(AttributeError, match=r"\.fit\(\)\.summary"):
        eb.Logit("y ~ x", frame).summary()


def test_firths_clustered_errors_do_not_collapse_near_separation(frame):
    model = eb.FirthLogit("y ~ x + I((y == 0) & (firm < 3))", frame)
    classical = model.fit()
    assert (model.fit(cov_type="robust").bse < 0.7 * classical.bse).any()
    assert (model.fit(cluster="firm").bse >= classical.bse * (1 - 1e-9)).all()
