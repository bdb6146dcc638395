"""Instruments, and the heteroskedastic and bivariate probits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import MROZ
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose
from scipy import special, stats

import econ_binary as eb

IV = {"endogenous": "nwifeinc", "instruments": "~ huseduc"}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"cov_type": "nonrobust"}, "unadjusted"),
        ({}, "robust"),
        ({"cluster": "age", "cov_type": "cluster"}, "clustered"),
    ],
)
def test_two_stages_match_linearmodels(mroz, ours, theirs):
    res = eb.LPM(
        "inlf ~ educ + nwifeinc", mroz, endogenous="nwifeinc", instruments="~ huseduc + huswage"
    ).fit(**ours)
    model = IV2SLS.from_formula("inlf ~ 1 + educ + [nwifeinc ~ huseduc + huswage]", mroz)
    expected = model.fit(
        cov_type=theirs, debiased=True, **({"clusters": mroz.age} if theirs == "clustered" else {})
    )
    assert_allclose([res.params, res.bse], [expected.params, expected.std_errors], rtol=1e-8)
    if theirs != "clustered":
        test = expected.sargan if theirs == "unadjusted" else expected.wooldridge_overid
        assert res.overidentification_test().statistic == pytest.approx(test.stat)
        first = smf.ols("nwifeinc ~ educ + huseduc + huswage", mroz).fit(cov_type="HC1")
        assert res.first_stage_test().statistic == pytest.approx(
            first.f_test("huseduc = 0, huswage = 0").fvalue
        )
        second = smf.ols("inlf ~ educ + nwifeinc + v", mroz.assign(v=first.resid)).fit(
            cov_type="nonrobust" if ours else "HC1"
        )
        assert res.exogeneity_test().statistic == pytest.approx(second.tvalues["v"] ** 2)


def test_exactly_identified_methods_agree(mroz):
    model = eb.IVProbit(MROZ, mroz, **IV)
    ml, control = model.fit(cov_type="robust"), model.fit(method="control", cov_type="robust")
    pd.testing.assert_frame_equal(ml.margins().tidy(), control.margins().tidy(), rtol=1e-6)
    residual = smf.ols("nwifeinc ~ huseduc" + MROZ.split("nwifeinc")[1], mroz).fit().resid
    second = smf.probit(MROZ + " + v", mroz.assign(v=residual)).fit(disp=0)
    assert_allclose(control.params[:8], second.params[:8], rtol=1e-7)
    assert_allclose(
        ml.params[:8], second.params[:8] * np.sqrt(1 - ml.params["[aux]rho"] ** 2), rtol=1e-7
    )


def test_several_regressors_take_the_control_function(mroz):
    model = eb.IVProbit(
        "inlf ~ nwifeinc + educ + age",
        mroz,
        endogenous=["nwifeinc", "educ"],
        instruments="~ huswage + motheduc + fatheduc",
    )
    with pytest.raises(eb.EconBinaryError, match="control"):
        model.fit()
    res = model.fit(method="control", cov_type="robust")
    assert res.exogeneity_test().df == 2
    assert_allclose(
        res.margins().bse, res.with_covariance("bootstrap", reps=400).margins().bse, rtol=0.15
    )


@pytest.mark.parametrize("model", [eb.LPM, eb.IVProbit])
def test_weak_or_too_few_instruments_are_reported(frame, model):
    with pytest.warns(eb.EconBinaryWarning, match="weak"):
        model("y ~ x", frame, endogenous="x", instruments="~ weight").fit()
    with pytest.raises(eb.DataError, match="Too few instruments"):
        model("y ~ x + z", frame, endogenous="x", instruments="~ z")


def test_a_binary_endogenous_regressor_points_to_biprobit(frame):
    with pytest.raises(eb.DataError, match="BiProbit"):
        eb.IVProbit("y ~ d", frame, endogenous="d", instruments="~ z")


def test_hetprobit_maximises_its_stated_likelihood(frame):
    res, plain = eb.HetProbit("y ~ x", frame, scale="~ z").fit(), eb.Probit("y ~ x", frame).fit()
    a, b, gamma = res.params
    assert res.llf == pytest.approx(
        special.log_ndtr((2 * frame.y - 1) * (a + b * frame.x) / np.exp(gamma * frame.z)).sum()
    )
    assert res.heteroskedasticity_test().statistic == pytest.approx(2 * (res.llf - plain.llf))
    assert plain.heteroskedasticity_test("~ z").statistic == pytest.approx(
        res.score_test("z").statistic
    )


def test_biprobit_probabilities(frame):
    res = eb.BiProbit("y ~ x", "y2 ~ z", frame).fit()
    joint, marginal, conditional = (
        res.predict(kind=kind) for kind in ("joint", "marginal", "conditional")
    )
    rho, index = res.params["[aux]rho"], res.linear_index()
    assert_allclose(
        joint.iloc[:5, 3],
        stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(index[:5]),
        atol=1e-5,
    )
    assert_allclose(marginal, special.ndtr(index))
    assert_allclose(conditional.iloc[:, 0] * marginal["y2"], joint.iloc[:, 3])
    apart = eb.Probit("y ~ x", frame).fit().llf + eb.Probit("y2 ~ z", frame).fit().llf
    assert res.rho_test().statistic == pytest.approx(2 * (res.llf - apart))


@pytest.mark.parametrize("second", ["y", "1 - y", "y * d"])
def test_rho_at_the_boundary_is_reported(frame, second):
    with pytest.raises(eb.ConvergenceError, match="boundary"):
        eb.BiProbit("y ~ x", "y2 ~ x", frame.assign(y2=frame.eval(second))).fit()


def test_outcomes_cannot_cause_each_other(frame):
    with pytest.raises(eb.FormulaError, match="one direction"):
        eb.BiProbit("y ~ y2 + x", "y2 ~ y + z", frame)
