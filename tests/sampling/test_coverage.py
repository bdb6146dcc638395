"""Design intervals cover what a census gives, in stratified cluster samples of a population."""

import functools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import econ_binary as eb

VILLAGES = np.array([40, 40, 50, 60, 70, 80, 100, 120])  # in each stratum
DRAWN, PEOPLE, SAMPLES = 16, 16, 100
FORMULA = "y ~ x + d"


def population():
    """Villages differ in x and in what is not observed, and strata in the slope of d too."""
    rng = np.random.default_rng(0)
    village = np.repeat(np.arange(VILLAGES.sum()), PEOPLE)
    stratum = np.repeat(np.arange(len(VILLAGES)), VILLAGES)[village]

    def shared(spread):
        return rng.normal(0, spread, VILLAGES.sum())[village]

    x = shared(1.2) + rng.normal(0, 0.6, len(village))
    d = rng.integers(0, 2, len(village))
    index = 1.2 * x + (1.4 - 0.2 * stratum) * d + 0.2 * (stratum - 4) + shared(1)
    return pd.DataFrame(
        {
            "stratum": stratum,
            "village": village,
            "villages": VILLAGES[stratum],
            "x": x,
            "d": d,
            "old": shared(1) + rng.normal(0, 0.5, len(village)) > 0,
            "y": 1 * (index + rng.logistic(size=len(village)) > 0),
        }
    )


def census(people):
    whole = smf.logit(FORMULA, people).fit(disp=0)
    old = smf.logit(FORMULA, people[people.old]).fit(disp=0)
    chance = special.expit(whole.fittedvalues)
    slope = np.mean(chance * (1 - chance)) * whole.params["x"]
    treated = whole.predict(people.assign(d=1)).mean()
    return {
        "coefficient of x": whole.params["x"],
        "coefficient of d": whole.params["d"],
        "subset": old.params["x"],
        "unconditional effect": slope,
        "unconditional prediction": treated,
        "no design": whole.params["x"],
        "conditional prediction": treated,
    }


def estimates(sample):
    """Return the estimates and a row of each, in the order of `census`."""
    design = {"cluster": "village", "strata": "stratum", "fpc": "villages"}
    res = eb.Logit(FORMULA, sample, survey_weights="w").fit(**design)
    old = eb.Logit(FORMULA, sample, survey_weights="w", subset="old").fit(**design)
    return [
        (res, 1),
        (res, 2),
        (old, 1),
        (res.margins("x"), 0),
        (res.average_prediction(at={"d": 1}), 0),
        (res.with_covariance("robust"), 1),
        (res.average_prediction(at={"d": 1}, unconditional=False), 0),
    ]


@functools.cache
def coverage(samples=SAMPLES, each=DRAWN):
    """Return the share of the 95% intervals that hold the census's value."""
    people, rng = population(), np.random.default_rng(1)
    truth, firsts = pd.Series(census(people)), np.cumsum(VILLAGES) - VILLAGES
    people["w"], hits = people.villages / each, []
    for _ in range(samples):
        drawn = [rng.choice(count, each, replace=False) for count in VILLAGES] + firsts[:, None]
        found = estimates(people[people.village.isin(drawn.ravel())])
        low, high = np.transpose([own.conf_int().to_numpy()[row] for own, row in found])
        hits.append((low <= truth) & (truth <= high))
    return pd.DataFrame(hits).mean()


LEAST = stats.binom.ppf(0.001, SAMPLES, 0.95) / SAMPLES
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("survey coverage")]


@pytest.mark.parametrize(
    "quantity",
    [
        "coefficient of x",
        "coefficient of d",
        "subset",
        "unconditional effect",
        "unconditional prediction",
    ],
)
def test_design_intervals_cover(quantity):
    assert LEAST <= coverage()[quantity] < 1  # all of 100 has a chance of 0.006


@pytest.mark.parametrize("quantity", ["no design", "conditional prediction"])
def test_the_simulation_detects_what_is_left_out(quantity):
    assert coverage()[quantity] < LEAST


if __name__ == "__main__":
    print(pd.DataFrame({f"{8 * each} PSUs": coverage(1000, each) for each in (DRAWN, 4)}))
