"""Every model takes subset=, and every model with standard errors takes a survey's design."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from registry import MODELS, claims, data_for, fit, fit_options, having
from scipy import stats

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore:The perceptron did not")


def test_every_fit_with_clusters_takes_the_design_too():
    classes = [found for name in eb.__all__ if inspect.isclass(found := getattr(eb, name))]
    signatures = {
        cls.__name__: inspect.signature(cls.fit).parameters
        for cls in classes
        if hasattr(cls, "fit")
    }
    clustered = {name: own for name, own in signatures.items() if "cluster" in own}
    assert {"Logit", "LPM", "IVProbit"} <= set(clustered)
    assert [name for name, own in clustered.items() if {"strata", "fpc", "lonely"} - set(own)] == []


@pytest.mark.slow
@having()
def test_a_subset_is_the_same_as_filtering(name):
    data = data_for(name)
    chosen = fit(name, data, subset="firm != 3")
    filtered = fit(name, data[data.firm != 3])
    assert chosen.nobs == filtered.nobs
    assert_allclose(chosen.tidy()["estimate"], filtered.tidy()["estimate"], rtol=1e-9)
    assert_allclose(chosen.predict(data), filtered.predict(data), rtol=1e-9)


@having("errors", predicts=False)
def test_errors_follow_the_design(name):
    data = data_for(name)
    data = data.assign(half=data.firm % 2, everywhere=0, rate=0.75)
    model = MODELS[name][0](data)
    res = model.fit(cluster="firm", strata="everywhere", lonely="scaled", **fit_options(name))
    assert res.wald_test("x").df_denom == 29 - (res.wald_test("x").df - 1)

    # One stratum is plain clustering, less the factor (n − 1)/(n − k) of least squares.
    ratios = (res.with_covariance(cluster="firm", cov_type="cluster").bse / res.bse) ** 2
    factor = (res.nobs - 1) / res.df_resid if isinstance(model, eb.LPM) else 1
    if claims(name, "absorbed"):  # its effects cross the PSUs
        effects = sum(map(len, res.fixed_effects().values())) - len(res.fixed_effects()) + 1
        factor *= (res.nobs - effects) / res.nobs
    if isinstance(model, eb.FirthLogit):  # its scores do not sum to zero, so centring them counts
        assert ((ratios > 1) & (ratios < 1.01)).all()
    else:
        assert_allclose(ratios, factor, rtol=1e-6)

    halves = model.fit(cluster="firm", strata="half", fpc="rate", **fit_options(name))
    assert halves.glance()["df_design"].item() == 28
    assert_allclose(2 * halves.bse, res.with_covariance(cluster="firm", strata="half").bse)
    assert not np.allclose(2 * halves.bse, res.bse, rtol=1e-3)


def surveyed(name):
    data = data_for(name)
    return data.assign(stratum=data.firm % 5, half=data.firm % 2, nearly_all=1 - 1e-6)


@pytest.mark.slow
@having("errors")
def test_everything_takes_the_designs_degrees_of_freedom(name, tmp_path):
    data = surveyed(name)
    res = MODELS[name][0](data, subset="firm != 3").fit(
        cluster="firm", strata="stratum", **fit_options(name)
    )
    df = 29 - 5  # the firm outside the subset stays in the design, but tells nothing
    for own in (res, res.margins("x"), res.margins("x", unconditional=True)):
        row = own.tidy().iloc[0]
        assert_allclose(row.conf_high - row.estimate, stats.t.isf(0.025, df) * row.std_error)
    joint = res.wald_test("z")
    assert joint.df_denom == df - joint.df + 1
    if claims(name, "example"):  # only the package's own models can be saved
        return

    res.save(tmp_path / "fit.json", ids=True)
    loaded = eb.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(res.summary())
    assert str(eb.table([loaded])) == str(eb.table([res]))
    assert_allclose(loaded.wald_test("z").pvalue, joint.pvalue)
    assert_allclose(loaded.predict(data), res.predict(data))


@pytest.mark.slow
@having("errors")
def test_the_bootstrap_follows_the_design(name):
    # Of two PSUs it draws one. Near a census the weights then move so little that each replicate
    # lies one standard error from the estimate.
    model = MODELS[name][0](surveyed(name))
    design = {"cluster": "half", "fpc": "nearly_all"}
    res = model.fit(**design, **fit_options(name))
    draws = res.with_covariance("bootstrap", reps=2, **design).bootstrap_params
    usual = (
        1e-3 * model.fit(**fit_options(name)).bse
    )  # an error from two PSUs may be far smaller by chance
    assert_allclose(abs(draws.iloc[0] - res.params) / usual, res.bse / usual, atol=0.05)


@pytest.mark.slow
@having()
def test_cross_validation_keeps_to_the_subset(name):
    data = data_for(name)
    build, options = MODELS[name][0], {"max_epochs": 5} if claims(name, "hard") else None
    options = options or fit_options(name)
    chosen, filtered = (
        eb.cross_validate(model, repeats=1, fit_options=options).scores
        for model in (build(data, subset="firm != 3"), build(data[data.firm != 3]))
    )
    assert_frame_equal(chosen, filtered)
