"""Under default settings, 95% intervals cover and 5% tests hold, in simulations with a known truth.

Each case takes its seed from its own name, so no seed was chosen. With 1,000 samples, chance moves
a rate by 0.7 points, and a case must come within 3 points.
"""

import zlib

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import econ_binary as eb

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")]
SAMPLES = 1000
NODES, CHANCES = np.polynomial.hermite_e.hermegauss(80)


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def normal_mean(function):
    """Return E[function(z)] for a standard normal z."""
    return function(NODES) @ CHANCES / CHANCES.sum()


def draw(rng, chance):
    return 1 * (rng.random(len(chance)) < chance)


def misses(estimates, truth, label=None):
    bounds = estimates.conf_int()
    low, high = bounds.iloc[0] if label is None else bounds.loc[label]
    return not low < truth < high


def assert_nominal(one_sample, samples=SAMPLES):
    """``one_sample`` tells, for each of its intervals or tests, whether it erred."""
    rates = pd.DataFrame([one_sample() for _ in range(samples)]).mean()
    print(rates.to_dict())
    assert (abs(rates - 0.05) <= 0.03).all(), rates.to_dict()


def clusters(rng, count, rows):
    """Return each row's cluster. The largest is about four times the smallest."""
    sizes = np.geomspace(1, 4, count)
    return np.sort(rng.choice(count, rows, p=sizes / sizes.sum()))


@pytest.mark.parametrize(("rows", "treated"), [(500, 0.1), (300, 0.5), (1000, 0.9)])
def test_the_lpm(rng, rows, treated):
    def one_sample():
        d, x = draw(rng, np.full(rows, treated)), rng.uniform(0, 1, rows)
        data = pd.DataFrame({"d": d, "x": x, "y": draw(rng, 0.05 + 0.25 * d + 0.2 * x)})
        res = eb.LPM("y ~ d + x", data).fit()
        return {
            "slope": misses(res, 0.25, "d"),
            "joint": res.wald_test("d = 0.25, x = 0.2").pvalue < 0.05,
        }

    assert_nominal(one_sample)


@pytest.mark.parametrize("count", [6, 12, 25, 60])
@pytest.mark.parametrize("model", ["Logit", "LPM"])
def test_few_and_unequal_clusters(rng, model, count):
    def one_sample():
        g = clusters(rng, count, 900)
        x, z = (rng.normal(size=count)[g] + rng.normal(size=len(g)) for _ in range(2))
        y = draw(rng, special.expit(0.7 * rng.normal(size=count)[g]))
        data = pd.DataFrame({"g": g, "x": x, "z": z, "y": y})
        res = getattr(eb, model)("y ~ x + z", data).fit(cluster="g")
        return {"slope": res.pvalues["x"] < 0.05, "joint": res.wald_test().pvalue < 0.05}

    assert_nominal(one_sample)


@pytest.mark.parametrize(("states", "years"), [(15, 30), (25, 8), (100, 6)])
def test_a_placebo_difference_in_differences(rng, states, years):
    state, year = np.divmod(np.arange(states * years * 3) // 3, years)

    def one_sample():
        drift = rng.normal(0, 0.25, (states, years)).cumsum(axis=1)
        start = np.where(np.arange(states) % 2, rng.integers(2, years - 1, states), years)
        data = pd.DataFrame({"state": state, "year": year, "law": 1 * (year >= start[state])})
        data["y"] = draw(rng, special.expit(drift[state, year]))
        return {"law": eb.LPM("y ~ law | state + year", data).fit().pvalues["law"] < 0.05}

    assert_nominal(one_sample)


def panel(rng, groups, periods, link=special.expit):
    """x is 0.5·a + e, and the index x + a has the variance 1.5² + 1."""
    ids = np.repeat(np.arange(groups), periods)
    effect = rng.normal(size=groups)[ids]
    x = 0.5 * effect + rng.normal(size=len(ids))
    return pd.DataFrame({"id": ids, "x": x, "y": draw(rng, link(x + effect))})


@pytest.mark.parametrize(("groups", "periods"), [(200, 8), (100, 15)])
def test_a_probit_with_absorbed_effects(rng, groups, periods):
    def one_sample():
        data = panel(rng, groups, periods, special.ndtr)
        return {"slope": misses(eb.Probit("y ~ x | id", data).fit(), 1)}

    assert_nominal(one_sample)


@pytest.mark.parametrize(("groups", "periods"), [(200, 5), (150, 8), (100, 20), (30, 40)])
def test_a_logit_with_absorbed_effects(rng, groups, periods):
    effect = normal_mean(lambda z: stats.logistic.pdf(np.sqrt(3.25) * z))

    def one_sample():
        res = eb.Logit("y ~ x | id", panel(rng, groups, periods)).fit()
        return {"slope": misses(res, 1), "average effect": misses(res.margins(), effect)}

    assert_nominal(one_sample)


@pytest.mark.parametrize(("groups", "periods"), [(15, 20), (60, 6)])
def test_the_level_of_predictions_with_a_dummy_for_each_cluster(rng, groups, periods):
    def one_sample():
        ids, x = np.repeat(np.arange(groups), periods), rng.uniform(0, 1, groups * periods)
        y = draw(rng, rng.uniform(0.05, 0.75, groups)[ids] + 0.2 * x)
        res = eb.LPM("y ~ x + C(id)", pd.DataFrame({"id": ids, "x": x, "y": y})).fit(cluster="id")
        return {"level": misses(res.average_prediction(at={"x": 1}), 0.6)}

    assert_nominal(one_sample)


@pytest.mark.parametrize(("strata", "psus"), [(20, 2), (5, 12)])
def test_a_surveys_average_prediction_and_that_of_a_group(rng, strata, psus):
    psu = np.repeat(np.arange(strata * psus), 15)
    stratum = psu // psus
    truth = normal_mean(lambda z: special.expit(0.3 + np.sqrt(2) * z))

    def one_sample():
        x = rng.normal(size=strata * psus)[psu] + rng.normal(size=len(psu))
        data = pd.DataFrame({"psu": psu, "stratum": stratum, "x": x, "w": 1 + stratum % 3})
        data = data.assign(y=draw(rng, special.expit(0.3 + x)), south=stratum < 0.4 * strata)
        res = eb.Logit("y ~ x", data, survey_weights="w").fit(cluster="psu", strata="stratum")
        south = res.average_prediction(by="south").tidy().iloc[1]
        return {
            "all": misses(res.average_prediction(), truth),
            "south": not south.conf_low < truth < south.conf_high,
        }

    assert_nominal(one_sample)


@pytest.mark.parametrize(("rows", "correlation"), [(25, 0.1), (80, 0.2), (80, 0.02), (80, 0)])
def test_counts_that_may_be_overdispersed(rng, rows, correlation):
    def one_sample():
        x, n = rng.normal(size=rows), rng.integers(10, 80, rows)
        chance = special.expit(0.5 * x)
        if correlation:
            size = 1 / correlation - 1
            chance = rng.beta(chance * size, (1 - chance) * size)
        data = pd.DataFrame({"x": x, "n": n, "k": rng.binomial(n, chance)})
        return {"slope": misses(eb.Logit("k ~ x", data, trials="n").fit(), 0.5, "x")}

    assert_nominal(one_sample)


@pytest.mark.parametrize("rows", [300, 1500])
@pytest.mark.parametrize("spread", ["exponential", "lognormal"])
def test_reset_on_a_true_line_with_skewed_x(rng, spread, rows):
    def one_sample():
        x = getattr(rng, spread)(size=rows)
        data = pd.DataFrame({"x": x, "y": draw(rng, 0.1 + 0.8 * x / x.max())})
        return {"RESET": eb.LPM("y ~ x", data).fit().diagnose().reset.pvalue < 0.05}

    assert_nominal(one_sample)


@pytest.mark.parametrize("count", [20, 80])
def test_the_diagnosis_under_clusters(rng, count):
    def one_sample():
        g = clusters(rng, count, 1200)
        x = rng.normal(size=count)[g] + 0.5 * rng.normal(size=len(g))
        y = draw(rng, special.expit(rng.normal(-1, 1, count)[g]))  # x is unrelated
        report = eb.LPM("y ~ x", pd.DataFrame({"g": g, "x": x, "y": y})).fit(cluster="g").diagnose()
        tests = {
            "Breusch–Pagan": report.breusch_pagan,
            "White": report.white,
            "RESET": report.reset,
        }
        return {name: test.pvalue < 0.05 for name, test in tests.items()}

    # RESET is conservative here, at about 3%, so it takes more samples to tell that from 2%.
    assert_nominal(one_sample, 3 * SAMPLES)


@pytest.mark.parametrize("folds", [3, 5, 10])
def test_noise_seldom_beats_the_baseline(rng, folds):
    """Noise does worse than guessing on average, so the rate is only bounded from above."""

    def one_sample():
        data = pd.DataFrame({"x": rng.normal(size=150), "y": rng.integers(2, size=150)})
        curve = eb.overfitting_curve(
            eb.Logit, "y ~ poly(x, {degree})", data, [1, 2, 3], folds=folds
        )
        return curve.beats_baseline

    assert np.mean([one_sample() for _ in range(300)]) <= 0.08
