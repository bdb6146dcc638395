"""Every model takes subset=, and every model with standard errors takes a survey's design."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from registry import MODELS, data_for, fit, having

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
    res = model.fit(cluster="firm", strata="everywhere", lonely="scaled")
    assert res.wald_test("x").df_denom == 29 - (res.wald_test("x").df - 1)

    # One stratum is plain clustering, less the factor (n − 1)/(n − k) of least squares.
    ratios = (res.with_covariance(cluster="firm").bse / res.bse) ** 2
    factor = (res.nobs - 1) / res.df_resid if isinstance(model, eb.LPM) else 1
    if isinstance(model, eb.FirthLogit):  # its scores do not sum to zero, so centring them counts
        assert ((ratios > 1) & (ratios < 1.01)).all()
    else:
        assert_allclose(ratios, factor, rtol=1e-6)

    halves = model.fit(cluster="firm", strata="half", fpc="rate")
    assert halves.glance()["df_design"].item() == 28
    assert_allclose(2 * halves.bse, res.with_covariance(cluster="firm", strata="half").bse)
    assert not np.allclose(2 * halves.bse, res.bse, rtol=1e-3)
