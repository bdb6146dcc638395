"""Hard panels: dependent factors, two peaks, and resampled first stages."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import DATA, grouped
from scipy import optimize, special

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")


@pytest.mark.parametrize(
    "errors", [{"cov_type": "jackknife"}, {}, {"cov_type": "bootstrap", "reps": 30}]
)
def test_a_first_stage_estimates_the_effects_anew_in_each_replicate(errors):
    data = DATA.assign(treated=1 * (DATA.x > 0), side=DATA.shop % 8)
    model = eb.LPM("y ~ treated + d | id", data, endogenous="treated", instruments="~ instrument")
    first = model.fit(cluster="side", **errors).first_stage()
    alone = eb.LPM("treated ~ d + instrument | id", data).fit(cluster="side", **errors)
    assert_allclose(first.bse[alone.bse.index], alone.bse, rtol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_the_rank_of_age_period_and_cohort_does_not_depend_on_the_weights(seed):
    rng = np.random.default_rng(seed)
    data = grouped([20] * 30, seed=seed).assign(
        age=rng.integers(40, size=600), period=rng.integers(8, size=600), w=rng.lognormal(0, 2, 600)
    )
    data["cohort"] = data.period - data.age
    res = eb.LPM("y ~ x | age + period + cohort", data, survey_weights="w").fit(cov_type="robust")
    rows = res.rows_used()
    x = np.column_stack([rows.x, pd.get_dummies(rows[["age", "period", "cohort"]].astype(str))])
    root = np.sqrt(rows.w.to_numpy())
    assert res.df_resid == len(rows) - np.linalg.matrix_rank(x)
    slope = np.linalg.lstsq(x * root[:, None], rows.y * root, rcond=1e-11)[0][0]
    assert res.params["x"] == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_three_way_effects_drop_the_rows_that_they_separate(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(np.ndindex(8, 8, 5), columns=["i", "j", "t"]).query("i != j")
    data["x"] = rng.normal(size=len(data))
    data["y"] = rng.binomial(1, special.expit(0.5 * data.x))
    res = eb.Logit("y ~ x | i:t + j:t + i:j", data).fit(correct_bias=False)
    # A ridge that is next to nothing sends the separated rows' effects far out, and no others.
    pairs = [data[a].astype(str) + data[b].astype(str) for a, b in ("it", "jt", "ij")]
    x = np.column_stack([data.x, *map(pd.get_dummies, pairs)])
    b = np.zeros(x.shape[1])
    for _ in range(60):
        p = special.expit(x @ b)
        information = x.T * (p * (1 - p)) @ x + 1e-9 * np.eye(len(b))
        b += np.linalg.solve(information, x.T @ (data.y - p) - 1e-9 * b)
    assert res.params["x"] == pytest.approx(b[0], rel=1e-4)


def integrated(b, data):
    nodes = np.linspace(-7, 7, 1401)
    index = (b[0] + b[1] * data.x.to_numpy())[:, None] + b[2] * nodes
    logs = pd.DataFrame(special.log_expit((2 * data.y.to_numpy() - 1)[:, None] * index))
    by_group = logs.groupby(data.id.to_numpy()).sum().to_numpy() - nodes**2 / 2
    return np.sum(special.logsumexp(by_group, axis=1) + np.log(0.01 / np.sqrt(2 * np.pi)))


def test_random_effects_find_a_higher_peak_than_that_at_zero():
    """Two large groups agree, which favours σ = 0, and many small ones differ widely."""
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(22), [4] * 20 + [200, 200])
    y = np.concatenate([np.repeat([0, 1] * 8, 4), [0, 1] * 8, [0, 1] * 200])
    data = pd.DataFrame({"id": ids, "y": y, "x": rng.normal(size=len(ids)) / 10})
    pooled = smf.logit("y ~ x", data).fit(disp=0)
    assert integrated([*pooled.params, 0.03], data) < pooled.llf  # zero is a peak
    best = optimize.minimize(lambda b: -integrated(b, data), [0, 0, 3])
    assert -best.fun > pooled.llf + 1
    res = eb.RandomEffectsLogit("y ~ x", data, group="id").fit()
    assert res.llf == pytest.approx(-best.fun, abs=0.01)


@pytest.mark.parametrize("gap", [8, 10, 12])
def test_a_peak_a_little_above_zero_gives_way_to_a_higher_one(gap):
    cells = [(0, 3, 14), (3, 3, 14), (1, 3, 1), (2, 3, 1), (100 - gap, 200, 4), (100 + gap, 200, 4)]
    groups = [[1] * k + [0] * (n - k) for k, n, times in cells for _ in range(times)]
    data = pd.DataFrame([(i, y) for i, own in enumerate(groups) for y in own], columns=["id", "y"])
    nodes = np.linspace(-7, 7, 2801)

    def llf(sigma):  # the intercept is 0, by symmetry
        up, down = special.log_expit(sigma * nodes), special.log_expit(-sigma * nodes)
        prior = np.log(0.005 / np.sqrt(2 * np.pi)) - nodes**2 / 2
        return sum(t * special.logsumexp(k * up + (n - k) * down + prior) for k, n, t in cells)

    peaks = [optimize.minimize_scalar(lambda s: -llf(s), bounds=b) for b in ((0, 0.5), (1, 9))]
    res = eb.RandomEffectsLogit("y ~ 1", data, group="id").fit()
    assert res.llf == pytest.approx(max(-peak.fun for peak in peaks), abs=0.01)
