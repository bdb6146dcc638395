import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore")
FORMULA = "y ~ region + x + z + I(z**2)"
BINOMIAL = sm.families.Binomial()


@pytest.mark.parametrize("model", [eb.Logit, eb.Probit, eb.CLogLog, eb.LPM])
@pytest.mark.parametrize(
    "options", [{}, {"freq_weights": "count"}, {"survey_weights": "weight"}, {"offset": "shift"}]
)
@pytest.mark.parametrize("covariance", [{}, {"cov_type": "HC3"}, {"cluster": ["firm", "year"]}])
def test_every_difference_is_a_proven_convention(frame, model, options, covariance):
    report = model(FORMULA, frame, **options).fit(**covariance).crosscheck()
    assert report.ok, report


@pytest.mark.parametrize(
    ("fit", "quantity", "words"),
    [
        (lambda d: eb.Logit(FORMULA, d).fit(cov_type="robust"), "standard error: x", "HC0"),
        (
            lambda d: eb.Logit(FORMULA, d).fit(cluster="firm", cov_type="cluster"),
            "standard error: x",
            "(n − 1)/(n − k)",
        ),
        (lambda d: eb.CLogLog(FORMULA, d).fit(), "standard error: x", "expected information"),
        (lambda d: eb.CLogLog(FORMULA, d).fit(), "prsquared", "Cox"),
        (lambda d: eb.Logit("y ~ 0 + x", d).fit(), "llnull", "constant"),
        (lambda d: eb.Logit(FORMULA, d).fit(), "marginal effect: z", "design column"),
        (
            lambda d: eb.Logit(FORMULA, d, survey_weights="weight").fit(),
            "marginal effect: x",
            "weights",
        ),
        (lambda d: eb.LPM(FORMULA, d).fit(cov_type="robust"), "p-value: z", "z where we use t"),
        (lambda d: eb.OrderedLogit("level ~ x", d).fit(), "coefficient: 1|2", "increment"),
    ],
)
def test_each_convention_is_named(frame, fit, quantity, words):
    row = fit(frame).crosscheck().tidy().set_index("quantity").loc[quantity]
    assert row.verdict == "convention" and words in row.reason


def with_square(data):
    return data.assign(zsq=data.z**2, alone=1 * (data.firm == 3))


DEFAULTS = {
    "CR3": lambda d: eb.Logit(FORMULA, d).fit(cluster="firm"),
    "single cluster": lambda d: eb.LPM("y ~ x + alone", with_square(d)).fit(cluster="firm"),
    "ready-made": lambda d: eb.Logit("y ~ x + z + zsq", with_square(d)).fit(),
    "correct": lambda d: eb.Logit("y ~ x + d | firm", d).fit(),
    "penalty from the design": lambda d: eb.Logit(FORMULA, d, survey_weights="weight").fit(),
}


@pytest.mark.parametrize("words", DEFAULTS)
def test_each_default_is_a_named_and_proven_convention(frame, words):
    report = DEFAULTS[words](frame).crosscheck()
    assert report.ok, report
    assert report.tidy().query("verdict == 'convention'").reason.str.contains(words).any()


@pytest.mark.parametrize("model", [eb.Logit, eb.LPM])
def test_a_corrupted_jackknife_fails(frame, model):
    res = model(FORMULA, frame).fit(cluster="firm")
    covariance = replace(res._covariance, matrix=res._covariance.matrix * 1.001)
    assert not type(res)(res.model, res._equations, covariance).crosscheck().ok


@pytest.mark.parametrize("cov_type", ["nonrobust", "robust"])
def test_a_corrupted_result_fails(frame, cov_type):
    res = eb.Logit(FORMULA, frame).fit(cov_type=cov_type)
    maximum, covariance = res._equations, res._covariance
    for parts in (
        (replace(maximum, point=maximum.point * 1.0001), covariance),
        (replace(maximum, value=maximum.value + 0.01), covariance),
        (maximum, replace(covariance, matrix=covariance.matrix * 1.001)),
    ):
        assert not type(res)(res.model, *parts).crosscheck().ok


def test_the_printed_code_runs(res):
    report, scope = res.crosscheck(), {"res": res}
    exec(report.code, scope)
    assert scope["fit"].llf == pytest.approx(res.llf) and "sm.Logit(y, X)" in repr(report)


def arrays(data):
    columns = [pd.get_dummies(data.region, drop_first=True, dtype=float), data.z, data.z**2]
    return sm.Logit(data.y.to_numpy(), sm.add_constant(np.column_stack(columns))).fit(disp=0)


@pytest.mark.parametrize(
    ("fit", "ok", "words"),
    [
        (
            lambda d: smf.glm("y ~ x", d.astype({"y": bool}), family=BINOMIAL).fit(),
            False,
            "sign is flipped",
        ),
        (
            lambda d: smf.glm(
                "y ~ x", d.assign(y=d.y.map({0: "no", 1: "yes"})), family=BINOMIAL
            ).fit(),
            False,
            "P(y = no)",
        ),
        (
            lambda d: smf.probit(FORMULA, d).fit(method="bfgs", maxiter=3, disp=0),
            False,
            "stopped early",
        ),
        (
            lambda d: smf.glm("y ~ x + s", d.assign(s=d.y * (d.firm < 3)), family=BINOMIAL).fit(),
            False,
            "its own remedies: `s`",
        ),
        (
            lambda d: smf.glm("y ~ x + I(2 * x)", d, family=BINOMIAL).fit(),
            False,
            "determine `I(2 * x)`",
        ),
        (lambda d: smf.logit("y ~ x", d).fit(cov_type="HC3", disp=0), True, "really HC0"),
        (lambda d: smf.logit("y ~ x * d", d).fit(disp=0), True, "get_margeff"),
        (arrays, True, "get_margeff"),
        (lambda d: smf.mnlogit("level ~ region * x", d).fit(disp=0), True, "get_margeff"),
        (
            lambda d: OrderedModel(d.level, d[["x"]]).fit(method="bfgs", disp=0),
            True,
            "log of each increment",
        ),
        (lambda d: smf.ols("y ~ x", d).fit(), True, "constant variance"),
    ],
)
def test_the_audit_finds(frame, fit, ok, words):
    report = eb.crosscheck(fit(frame))
    assert report.ok is ok and words in " ".join(report.findings)
    assert report.findings[0].split()[0] in repr(report)


def test_the_audit_sees_squares_and_factors_in_arrays(frame):
    ours = eb.Logit("y ~ region + z + I(z**2)", frame).fit().margins().params
    found = eb.crosscheck(arrays(frame)).tidy().set_index("quantity")["ours"]
    assert found[[f"marginal effect: x{j}" for j in (1, 2, 3)]].tolist() == pytest.approx(
        ours.tolist()
    )


def test_a_sound_fit_has_no_findings(frame):
    frame.loc[:5, "x"] = np.nan
    report = eb.crosscheck(smf.logit("y ~ x + z", frame).fit(disp=0))
    assert report.ok and not report.findings and set(report.tidy()["verdict"]) == {"agrees"}
    with pytest.raises(eb.EconBinaryError, match="Poisson"):
        eb.crosscheck(smf.poisson("level ~ z", frame).fit(disp=0))


@pytest.mark.parametrize("errors", [{}, {"cluster": "firm"}])
def test_what_statsmodels_warns_of_stands_in_the_report_alone(frame, errors):
    with warnings.catch_warnings(action="error"):
        assert eb.Logit("y ~ x", frame, survey_weights="weight").fit(**errors).crosscheck().ok


def test_errors_that_are_raised_for_a_uniform_level_are_named_in_words(frame):
    data = frame.assign(y=frame.y.mask(frame.index < 3, 0), rare=frame.index < 3)
    rows = eb.LPM("y ~ x + rare", data).fit().crosscheck().tidy().set_index("quantity")
    assert rows.loc["standard error: rare[T.True]", "reason"] == (
        "Our errors are robust (HC1), raised where a level has one outcome; statsmodels gives HC1 "
        "ones here."
    )
