"""Replicate weights and serial correlation, against statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference.outside import assert_estimates
from registry import MODELS, claims, data_for, fit_options, having

import econ_binary as eb

REPLICATES = {"replicate_weights": "weight*", "replicate_scale": 4 / 12}


@pytest.fixture
def survey(frame):
    """Fay's replicates, named after the full weight as in the American Community Survey."""
    halves = np.random.default_rng(0).choice([0.5, 1.5], (12, 30))
    return frame.assign(
        **{f"weight{r}": frame.weight * half[frame.firm] for r, half in enumerate(halves)}
    )


def spread(statistic, survey):
    full, *others = (np.asarray(statistic(survey[c])) for c in survey.filter(like="weight"))
    return full, np.sqrt(4 / 12 * np.sum((np.array(others) - full) ** 2, axis=0))


def test_coefficients_and_effects_are_computed_anew_under_each_replicate(survey, tmp_path):
    def glm(w):
        return smf.glm("y ~ x + d", survey, family=sm.families.Binomial(), var_weights=w).fit()

    def effect(w, over=None):
        fit = glm(w)
        gain = fit.predict(survey.assign(d=1)) - fit.predict(survey.assign(d=0))
        over = w if over is None else over
        return (gain * over).groupby(survey.region).sum() / over.groupby(survey.region).sum()

    res = eb.Logit("y ~ x + d", survey, survey_weights="weight").fit(**REPLICATES)
    assert_estimates(res, *spread(lambda w: glm(w).params, survey), df=11, rtol=1e-6)
    assert_estimates(res.margins("d", by="region"), *spread(effect, survey), df=11, rtol=1e-6)
    fixed = res.margins("d", by="region", unconditional=False)
    assert_allclose(fixed.bse, spread(lambda w: effect(w, survey.weight), survey)[1], rtol=1e-6)
    res.save(tmp_path / "fit.json")
    for twin in (eb.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(res))):
        assert repr(twin) == repr(res) and "from 12 replicate weights" in repr(twin)
    assert_allclose(twin.margins().bse, res.margins().bse)


def test_other_statistics_follow_the_replicates(survey):
    res = eb.Logit("y ~ x + d", survey, survey_weights="weight").fit(**REPLICATES)

    def gap(w):
        return ((w * survey.x).groupby(survey.d).sum() / w.groupby(survey.d).sum()).diff()[1]

    table = res.describe("d", keep="x")
    # A table linearises the difference, which agrees with refitting to the first order.
    assert float(table.to_frame().iloc[1, 2].strip("()")) == pytest.approx(
        spread(gap, survey)[1], rel=0.05
    )
    assert "replicate weights" in " ".join(str(table).split())
    assert res.link_test().df_denom == 11 and res.roc().conf_int().notna().all()
    with pytest.raises(eb.EconBinaryError, match="do not name them"):
        res.optimism()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
@having("errors", predicts=False)
def test_every_model_takes_replicate_weights(name):
    data = data_for(name)
    unit = data.get("case", data.index)
    data = data.assign(group=unit % 5, weight=1.0 + unit % 3)
    data = data.assign(
        **{f"rep{g}": data.weight * np.where(data.group == g, 0.6, 1.1) for g in range(5)}
    )

    def fit(weights, **errors):
        return MODELS[name][0](data, survey_weights=weights).fit(**fit_options(name), **errors)

    res = fit("weight", replicate_weights="rep*", replicate_scale=2)
    changes = np.array([fit(f"rep{g}").params - res.params for g in range(5)])
    slopes = ~res.params.index.str.contains("aux|sigma|sd|cor|lambda|alpha")
    assert_allclose(
        res.bse[slopes],
        np.sqrt(2 * (changes**2).sum(axis=0))[slopes],
        rtol=0.02 if claims(name, "simulated") else 2e-3,
    )
    assert claims(name, "odds") or res.margins("x").bse.notna().all()


@pytest.mark.parametrize(
    ("change", "errors", "words"),
    [
        (lambda d: d, {"replicate_scale": None}, "4/80 for the ACS"),
        (lambda d: d, {"cluster": "firm"}, "does not go with cluster="),
        (lambda d: d, {"replicate_weights": "rep*"}, "two or more"),
        (lambda d: d.assign(weight_kg=70), {}, "`weight_kg` too"),
        (lambda d: d.assign(weight3=d.weight3.mask(d.index == 5)), {}, "`weight3` is missing"),
        (
            lambda d: d.assign(**d.filter(regex=r"weight\d").div(d.weight, axis=0)),
            {},
            "multipliers",
        ),
        (lambda d: d.assign(weight3=d.weight * d.d), {}, "no estimate under .* `weight3`"),
    ],
)
def test_faulty_replicates_are_named(survey, change, errors, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        eb.Logit("y ~ x + d", change(survey), survey_weights="weight").fit(**REPLICATES | errors)


def test_a_series_has_the_errors_of_newey_and_west(frame):
    frame["t"] = pd.period_range("1990-01", periods=400, freq="M")
    hac, rows = {"cov_type": "HAC", "disp": 0}, frame.sample(frac=1, random_state=0)
    theirs = smf.probit("y ~ x", frame).fit(cov_kwds={"maxlags": 5}, **hac)
    res = eb.Probit("y ~ x", rows).fit(time="t")
    assert_estimates(res, theirs.params, theirs.bse * np.sqrt(400 / 399), rtol=1e-6)
    assert "Newey–West, with 5 lags of t" in repr(res)
    theirs = smf.ols("y ~ x", frame).fit(cov_kwds={"maxlags": 2, "use_correction": True}, **hac)
    res = eb.LPM("y ~ x", rows).fit(cov_type="hac", time="t", lags=2)
    assert_estimates(res, theirs.params, theirs.bse, df=398)


def test_periods_with_several_rows_and_gaps(frame, tmp_path):
    frame["year"] += 2 * (frame.year > 10)
    res = eb.Logit("y ~ x", frame).fit(time="year", lags=3)
    theirs = smf.logit("y ~ x", frame).fit(disp=0)
    terms = theirs.model.score_obs(theirs.params) @ theirs.cov_params().to_numpy()
    kernel = np.maximum(1 - np.abs(np.subtract.outer(*[frame.year.to_numpy()] * 2)) / 4, 0)
    assert_allclose(res.cov_params(), terms.T @ kernel @ terms * 25 / 24, rtol=1e-6)
    res.save(tmp_path / "fit.json")
    assert "Driscoll–Kraay, with 3 lags" in " ".join(
        str(eb.table(eb.load(tmp_path / "fit.json"))).split()
    )
    assert "serial correlation" in str(res.calibration()) and "Driscoll" in str(res.describe("d"))


@pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
@having("errors", but="grouped", predicts=False)
def test_no_lags_are_clusters_by_period(name):
    model = MODELS[name][0](data_for(name))
    serial, clustered = (
        model.fit(**fit_options(name), **errors)
        for errors in ({"time": "year", "lags": 0}, {"cluster": "year", "cov_type": "cluster"})
    )
    assert_allclose(serial.bse, clustered.bse)
    assert_allclose(*(res.margins("x", unconditional=True).bse for res in (serial, clustered)))


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ({"cov_type": "hac"}, "need time="),
        ({"time": "year", "lags": 24}, "too many for 25 periods"),
        ({"time": "z"}, "whole numbers or Periods"),
        ({"time": "decade", "lags": 2}, "units of time="),
    ],
)
def test_a_faulty_series_is_named(frame, errors, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        eb.Logit("y ~ x", frame.assign(decade=10 * frame.year)).fit(**errors)
