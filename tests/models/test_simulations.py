"""Seeded simulations with a known truth. Each margin is about three Monte Carlo errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import econ_binary as eb

pytestmark = pytest.mark.slow


def samples(count):
    return map(np.random.default_rng, range(count))


@pytest.mark.parametrize("design", ["classical", "robust", "clustered"])
def test_intervals_for_average_effects_cover(design):
    fixed = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(1200) // 12, "d": fixed.integers(0, 2, 1200)})
    data["x"] = fixed.normal(size=100)[data.firm] + 0.3 * fixed.normal(size=1200)
    index = 0.6 * data.x + 0.5 * data.d - 0.2
    truth = [
        0.6 * stats.norm.pdf(index).mean(),
        (special.ndtr(0.6 * data.x + 0.3) - special.ndtr(0.6 * data.x - 0.2)).mean(),
    ]
    covered, naive = [], []
    for rng in samples(500):
        shared = 0.7 * (design == "clustered")
        own = data.assign(
            y=1
            * (
                shared * rng.normal(size=100)[data.firm]
                + np.sqrt(1 - shared**2) * rng.normal(size=1200)
                < index
            )
        )
        if design == "robust":  # sampling on the outcome, with weights that make up for it
            own = own.assign(weight=np.where(own.y, 1, 3))[
                (own.y == 1) | (rng.random(1200) < 1 / 3)
            ]
        res = eb.Probit(
            "y ~ x + d", own, survey_weights="weight" if design == "robust" else None
        ).fit(cluster="firm" if shared else None)
        for found, fit in [(covered, res)] + ([(naive, res.with_covariance())] if shared else []):
            bounds = fit.margins().conf_int()
            found.append((bounds[0] < truth) & (truth < bounds[1]))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)
    assert not naive or np.mean(naive, axis=0)[0] < 0.8


def bias_rejections(slope, reps):
    rejected = []
    for rng in samples(reps):
        x = rng.uniform(-1, 1, 1000)
        data = pd.DataFrame({"x": x, "y": 1 * (rng.random(1000) < 0.5 + slope * x)})
        rejected.append(eb.LPM("y ~ x", data).fit().diagnose().bias_test.pvalue < 0.05)
    return np.mean(rejected)


def test_bias_test_holds_its_size_at_the_edge_of_the_null():
    assert bias_rejections(0.5, 300) <= 0.05


def test_bias_test_has_power_with_28_per_cent_outside():
    assert bias_rejections(0.5 / 0.72, 100) >= 0.97


def assert_recovers(pairs, truth):
    """``pairs`` holds the cure's effect and the plain probit's, for each sample."""
    cured, plain = (pd.concat(pair[side].tidy() for pair in pairs) for side in (0, 1))
    error = cured.estimate.std() / np.sqrt(len(pairs))
    assert abs(cured.estimate.mean() - truth) < 3 * error < abs(plain.estimate.mean() - truth) / 2
    assert cured.std_error.mean() == pytest.approx(cured.estimate.std(), rel=0.25)


@pytest.mark.parametrize("cure", ["ml", "control", "2sls"])
def test_instruments_recover_the_average_effect(cure):
    pairs = []
    for rng in samples(80):
        z, z2, v, e = rng.normal(size=(4, 1500))
        x = 0.6 * z + 0.3 * z2 + v
        data = pd.DataFrame(
            {"x": x, "z": z, "z2": z2, "y": 1 * (0.3 * x + 0.5 * v + np.sqrt(0.75) * e > 0)}
        )
        options = {"endogenous": "x", "instruments": "~ z + z2"}
        res = (
            eb.LPM("y ~ x", data, **options).fit(cov_type="robust")
            if cure == "2sls"
            else eb.IVProbit("y ~ x", data, **options).fit(method=cure)
        )
        pairs.append((res.margins(), eb.Probit("y ~ x", data).fit().margins()))
    # The structural function averages over x and u apart; 2SLS over their joint distribution.
    assert_recovers(
        pairs,
        0.3 * stats.norm.pdf(0, scale=np.sqrt(1 + 0.09 * 1.45 + (0.3 if cure == "2sls" else 0))),
    )


def test_hetprobit_recovers_the_average_effect():
    x = np.random.default_rng(0).exponential(size=2000)
    index, scale = x - 0.5, np.exp(0.6 * x)
    pairs = []
    for rng in samples(60):
        data = pd.DataFrame({"x": x, "y": 1 * (scale * rng.normal(size=2000) < index)})
        pairs.append(
            (
                eb.HetProbit("y ~ x", data, scale="~ x").fit().margins(),
                eb.Probit("y ~ x", data).fit().margins(),
            )
        )
    assert_recovers(pairs, np.mean(stats.norm.pdf(index / scale) * (1 - 0.6 * index) / scale))


def test_biprobit_recovers_the_treatment_effect():
    pairs = []
    for rng in samples(60):
        z, v, e = rng.normal(size=(3, 2000))
        data = pd.DataFrame({"z": z, "t": 1 * (z + v > 0)})
        data["y"] = 1 * (0.5 * data.t - 0.2 + 0.6 * v + 0.8 * e > 0)
        pairs.append(
            (
                eb.BiProbit("y ~ t", "t ~ z", data).fit().treatment_effect(),
                eb.Probit("y ~ t", data).fit().margins(),
            )
        )
    assert_recovers(pairs, special.ndtr(0.3) - special.ndtr(-0.2))


def test_specification_tests_hold_their_size():
    values = []
    for rng in samples(250):
        data = pd.DataFrame(rng.normal(size=(600, 2)), columns=["x", "z"])
        data["y"], data["level"] = (
            1 * (rng.normal(size=600) < data.x),
            np.digitize(data.x + rng.logistic(size=600), [-1, 0, 1]),
        )
        ordered = eb.OrderedLogit("level ~ x + z", data).fit()
        tests = [
            eb.Probit("y ~ x + z", data).fit().heteroskedasticity_test(),
            ordered.brant_test(),
            ordered.with_covariance("robust").brant_test(),
        ]
        values.append([test.pvalue for test in tests])
    assert all(stats.kstest(column, "uniform").pvalue > 0.003 for column in np.transpose(values))
