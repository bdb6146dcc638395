"""Errors and corrections beside absorbed effects, against statsmodels with the dummies written."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import ABSORBED, DATA, DUMMIES, VARYING
from scipy import stats

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
PROBIT = sm.families.Binomial(sm.families.links.Probit())


def clustered(formula, data, columns, counted):
    """Return statsmodels' errors of the slopes, with `counted` as the k of (n − 1)/(n − k)."""
    groups = np.column_stack([pd.factorize(data[name])[0] for name in columns]).squeeze()
    fit = smf.ols(formula, data).fit(cov_type="cluster", cov_kwds={"groups": groups})
    variances = pd.Series(np.diag(fit.cov_params()), fit.params.index)[["x", "d"]]
    return np.sqrt(variances * (len(data) - len(fit.params)) / (len(data) - counted))


@pytest.mark.parametrize(
    ("factors", "columns", "effects"),
    [
        (["id"], ["town"], 1),  # only the constant
        (["id", "year", "shop"], ["town"], 6 + 25 - 1),  # the years and the shops share one
        (["id", "year"], ["town", "shop"], 6),  # nested in one of two ways is nested
    ],
)
def test_clustered_errors_count_the_rank_of_the_factors_that_cross(factors, columns, effects):
    res = eb.LPM("y ~ x + d", DATA, absorb=factors).fit(cluster=columns, cov_type="cluster")
    formula = "y ~ x + d" + "".join(f" + C({name})" for name in factors)
    assert_allclose(res.bse, clustered(formula, DATA, columns, 2 + effects))


def test_a_group_that_changes_its_cluster_between_partitions_is_not_nested():
    data = DATA.assign(town=(DATA.town + (DATA.year > 2)) % 20)
    pieces = [data[data.year <= 2], data[data.year > 2]]
    lazy = dd.from_map(lambda i: pieces[i], range(2), meta=data[:0])
    res = eb.LPM("y ~ x + d | id", lazy).fit(cluster="town", cov_type="cluster")
    assert_allclose(res.bse, clustered("y ~ x + d + C(id)", data, ["town"], 2 + 40))


def test_the_within_r2_of_two_stages_is_weighted():
    options = {"endogenous": "x", "instruments": "~ instrument", "survey_weights": "weight"}
    res = eb.LPM("y ~ x | id", DATA, **options).fit()
    y, x, z = (
        smf.wls(f"{name} ~ C(id)", DATA, weights=DATA.weight).fit().wresid
        for name in ("y", "x", "instrument")
    )
    residuals = y - x * (z @ y) / (z @ x)
    assert res.rsquared_within == pytest.approx(1 - residuals @ residuals / (y @ y))


def test_average_effects_under_the_expected_information_are_those_of_a_glm():
    glm = smf.glm(DUMMIES, VARYING, family=PROBIT).fit(tol=1e-13)
    x, slope = glm.model.exog, glm.params["x"]
    index = x @ glm.params.to_numpy()
    density = stats.norm.pdf(index)
    gradient = density.mean() * (glm.params.index == "x") - slope * (index * density) @ x / len(x)
    found = eb.Probit(ABSORBED, VARYING).fit(cov_type="expected", correct_bias=False).margins("x")
    assert found.params.item() == pytest.approx(slope * density.mean())
    assert found.bse.item() == pytest.approx(np.sqrt(gradient @ glm.cov_params() @ gradient))


def test_the_correction_of_a_probit_is_the_published_one():
    """Fernández-Val and Weidner (2016), with the dummies written out."""
    glm = smf.glm("y ~ x + C(id) + C(year)", VARYING, family=PROBIT).fit(tol=1e-13)
    index = glm.model.exog @ glm.params.to_numpy()
    density, p = stats.norm.pdf(index), stats.norm.cdf(index)
    w = pd.Series(density**2 / (p * (1 - p)), VARYING.index)
    within = smf.wls("x ~ C(id) + C(year)", VARYING, weights=w).fit().resid
    bias = sum(
        ((index * w * within).groupby(VARYING[name]).sum() / w.groupby(VARYING[name]).sum()).sum()
        for name in ("id", "year")
    ) / (2 * w @ within**2)
    res = eb.Probit("y ~ x | id + year", VARYING).fit(correct_bias=True)
    assert res.params["x"] == pytest.approx(glm.params["x"] - bias)


def test_corrected_replicates_take_frequency_weights_as_repeated_rows():
    options = {"correct_bias": True, "cov_type": "bootstrap", "cluster": "id", "reps": 3, "seed": 0}
    weighted = eb.Logit(ABSORBED, VARYING, freq_weights="trials").fit(**options)
    repeated = eb.Logit(ABSORBED, VARYING.loc[VARYING.index.repeat(VARYING.trials)]).fit(**options)
    assert_allclose(weighted.bootstrap_params, repeated.bootstrap_params, rtol=1e-6)


def test_a_replicate_of_the_average_prediction_adds_the_residuals_that_were_drawn():
    residuals = smf.ols("y ~ x + C(id)", DATA).fit().resid
    totals = residuals.groupby(DATA.shop, sort=False).sum().to_numpy()
    picks = np.random.default_rng(0).integers(25, size=(20, 25))
    draws = DATA.y.mean() + totals[picks].sum(axis=1) / len(DATA)
    res = eb.LPM("y ~ x | id", DATA).fit(cov_type="bootstrap", cluster="shop", reps=20, seed=0)
    found = res.average_prediction()
    assert found.bse.item() == pytest.approx(draws.std(ddof=1))
    assert_allclose(found.conf_int(0.2, method="percentile"), [np.quantile(draws, [0.1, 0.9])])


def test_the_jackknife_of_a_prediction_loses_each_clusters_residuals():
    """Its change is the slope's, less the cluster's residuals, even where a coefficient is lost."""
    data = DATA.assign(treated=DATA.d * (DATA.year == 0))
    whole = smf.ols("y ~ x + treated + C(id)", data).fit()
    changes = []
    for year in range(6):
        terms = "x + treated" if year else "x"
        slope = smf.ols(f"y ~ {terms} + C(id)", data[data.year != year]).fit().params["x"]
        lost = whole.resid[data.year == year].sum() / len(data)
        changes.append((2 - data.x.mean()) * (slope - whole.params["x"]) - lost)
    res = eb.LPM("y ~ x + treated | id", data).fit(cov_type="jackknife", cluster="year")
    assert np.isnan(res.bse["treated"])
    found = res.average_prediction(at={"x": 2})
    assert found.bse.item() == pytest.approx(np.sqrt(5 / 6 * np.sum(np.square(changes))))
