"""The wild cluster bootstrap, against a refit for every pattern of signs."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference.outside import SAMPLE, WEIGHTS, written_out
from scipy import stats

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore:`state` has only")
SAMPLE = SAMPLE.assign(state=SAMPLE.firm % 7)


def by_refits(formula, data, row, value):
    """Return the p-value of row @ b = value, with the row given by name."""
    model = smf.ols(formula, data)
    root = np.sqrt(data.w.to_numpy())
    x, y = model.exog * root[:, None], model.endog * root
    r = np.array([row.get(name, 0.0) for name in model.exog_names])
    inverse = np.linalg.pinv(x.T @ x)
    states = data.state.to_numpy()

    def t(outcome):
        b = inverse @ x.T @ outcome
        scores = np.bincount(states, x @ inverse @ r * (outcome - x @ b))
        return abs(r @ b - value) / np.linalg.norm(scores)

    b = inverse @ x.T @ y
    fitted = x @ (b - inverse @ r * (r @ b - value) / (r @ inverse @ r))
    patterns = np.array(list(itertools.product([1, -1], repeat=states.max() + 1)))
    return np.mean([t(fitted + v[states] * (y - fitted)) >= t(y) * (1 - 1e-9) for v in patterns])


def rows_of(weighting):
    data = written_out(weighting)
    return data.assign(state=data.firm % 7)


@pytest.mark.parametrize("weighting", WEIGHTS)
def test_equals_refitting_and_the_interval_inverts_it(weighting):
    formula, data = "y ~ x + d + z", rows_of(weighting)
    res = eb.LPM(formula, SAMPLE, **WEIGHTS[weighting]).fit(cluster="state", cov_type="cluster")
    test = res.wild_test("z")
    assert (test.reps, test.statistic) == (128, pytest.approx(res.tvalues["z"]))
    assert test.pvalue == by_refits(formula, data, {"z": 1}, 0)
    test = res.wild_test("x - 2*d = 0.05")
    assert test.pvalue == by_refits(formula, data, {"x": 1, "d": -2}, 0.05)
    low, high = test.conf_int(0.1).loc["x - 2*d"]
    kept = [
        by_refits(formula, data, {"x": 1, "d": -2}, value) > 0.1
        for value in (low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6)
    ]
    assert kept == [False, True, True, False]


@pytest.mark.parametrize("weighting", ["unweighted", "survey"])
@pytest.mark.parametrize("factors", [["firm"], ["firm", "period"], ["period"], ["period", "cell"]])
def test_absorbed_effects_are_refitted_like_their_dummies(factors, weighting):
    data = rows_of(weighting)
    data = data.assign(period=np.arange(len(data)) % 4, cell=np.arange(len(data)) % 23)
    model = eb.LPM("y ~ x + z", data, absorb=factors, **WEIGHTS[weighting])
    res = model.fit(cluster="state", cov_type="cluster")
    assert res.nobs == len(data)
    test, formula = res.wild_test("z"), "y ~ x + z" + "".join(f" + C({f})" for f in factors)
    assert test.statistic == pytest.approx(res.tvalues["z"])
    assert test.pvalue == by_refits(formula, data, {"z": 1}, 0)
    low = test.conf_int(0.1).loc["z", 0]
    below, above = (by_refits(formula, data, {"z": 1}, low + step) for step in (-1e-7, 1e-7))
    assert below <= 0.1 < above


def test_random_signs_are_seeded_and_near_the_exact_value():
    res = eb.LPM("y ~ x + z", SAMPLE.assign(state=SAMPLE.firm % 15)).fit(cluster="state")
    exact, drawn = res.wild_test("z", reps=2**15), res.wild_test("z")
    assert drawn.pvalue == pytest.approx(exact.pvalue, abs=0.015)
    assert drawn.pvalue == res.wild_test("z").pvalue != res.wild_test("z", seed=1).pvalue
    assert res.wild_test("x", reps=99).pvalue == 0.01
    assert "9,999 random" in repr(drawn)
    assert "<" in drawn._repr_html_()
    assert drawn.tidy()["conf_high"].item() == drawn.conf_int().loc["z", 1]


def test_five_clusters_cannot_reject():
    res = eb.LPM("y ~ x", SAMPLE.assign(state=SAMPLE.firm % 5)).fit(cluster="state")
    with pytest.warns(eb.EconBinaryWarning, match="cannot fall below 0.0625"):
        test = res.wild_test("x")
    assert test.conf_int().loc["x"].tolist() == [-np.inf, np.inf]


def test_refusals():
    model = eb.LPM("y ~ x + d", SAMPLE)
    for options, hypothesis, message in (
        ({}, "x", "clustered by one column"),
        ({"cluster": ["firm", "year"]}, "x", "clustered by one column"),
        ({"cluster": "firm"}, "x, d", "one restriction"),
        ({"cluster": "firm", "method": "gls"}, "x", "for least squares"),
        ({"cluster": "firm", "strata": "state"}, "x", "strata="),
    ):
        with pytest.raises(eb.EconBinaryError, match=message):
            model.fit(**options).wild_test(hypothesis)


@pytest.mark.slow
def test_holds_its_level_with_eight_clusters_where_the_t_test_does_not():
    rng = np.random.default_rng(0)
    state = np.repeat(np.arange(8), [10, 15, 20, 25, 30, 40, 60, 100])
    rejections = []
    for _ in range(300):
        x = rng.normal(size=8)[state] + 0.5 * rng.normal(size=300)
        y = 1 * (rng.random(300) < rng.uniform(0.2, 0.8, 8)[state])
        res = eb.LPM("y ~ x", pd.DataFrame({"y": y, "x": x, "state": state})).fit(cluster="state")
        rejections.append([res.wild_test("x").pvalue, res.pvalues["x"]])
    wild, plain = np.sum(np.array(rejections) <= 0.05, axis=0)
    low, high = stats.binom(300, 0.05).interval(0.99)
    assert low <= wild <= high < plain
