"""A replicate is a plain fit to the resampled rows, with their weights, in every model."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference.likelihoods import MODELS
from reference.outside import SAMPLE, WEIGHTS, assert_estimates
from scipy import special

import econ_binary as eb

SEED = 5
IV = {"endogenous": "x", "instruments": "~ i1 + i2"}


def lpm(data, **options):
    return eb.LPM("y ~ x + d", data, **options)


ESTIMATORS = {name: (model.build, {}) for name, model in MODELS.items()} | {
    "OLS": (lpm, {}),
    "GLS": (lpm, {"method": "gls"}),
    "ramp": (lpm, {"method": "ramp"}),
    "2SLS": (lambda data, **options: lpm(data, **IV, **options), {}),
    "control function": (MODELS["IVProbit"].build, {"method": "control"}),
}


def first_resample(weighting, cluster):
    """Draw as the seed does. Seeded results are promised not to change."""
    rng, rows = np.random.default_rng(SEED), len(SAMPLE)
    if cluster:
        ids = SAMPLE[cluster].unique()
        drawn = ids[rng.integers(len(ids), size=len(ids))]
        return pd.concat(SAMPLE[SAMPLE[cluster] == own] for own in drawn)
    if weighting == "frequency":
        total = SAMPLE.copies.sum()
        return SAMPLE.assign(copies=rng.multinomial(total, SAMPLE.copies / total))
    return SAMPLE.iloc[rng.integers(rows, size=rows)]


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    ("weighting", "cluster"), [("frequency", None), ("survey", None), ("frequency", "firm")]
)
def test_a_replicate_is_a_refit(name, weighting, cluster):
    build, method = ESTIMATORS[name]
    res = build(SAMPLE, **WEIGHTS[weighting]).fit(
        **method, cov_type="bootstrap", cluster=cluster, reps=3, seed=SEED
    )
    refit = build(first_resample(weighting, cluster), **WEIGHTS[weighting]).fit(**method)
    assert_allclose(res.bootstrap_params.iloc[0], refit.params, atol=1e-7)


def test_a_replicate_keeps_firths_penalty():
    model, resampled = (
        eb.FirthLogit("y ~ x + d", data, freq_weights="copies")
        for data in (SAMPLE, first_resample("frequency", None))
    )
    draws = model.fit(cov_type="bootstrap", reps=30, seed=SEED).bootstrap_params
    assert_allclose(draws.iloc[0], resampled.fit().params)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_a_survey_replicate_matches_statsmodels(cluster):
    res = lpm(SAMPLE, survey_weights="weight").fit(
        cov_type="bootstrap", cluster=cluster, reps=20, seed=SEED
    )
    rows = first_resample("survey", cluster)
    theirs = smf.wls("y ~ x + d", rows, weights=rows.weight).fit()
    assert_allclose(res.bootstrap_params.iloc[0], theirs.params)
    df = SAMPLE.firm.nunique() - 1 if cluster else len(SAMPLE) - 3
    assert_estimates(res, res.params, res.bootstrap_params.std(ddof=1), df)


def test_percentiles_of_an_effect_use_the_original_rows():
    res = eb.Logit("y ~ x", SAMPLE, freq_weights="copies").fit(cov_type="bootstrap", reps=30)
    effects = []
    for intercept, slope in res.bootstrap_params.to_numpy():
        p = special.expit(intercept + slope * SAMPLE.x)
        effects.append(slope * np.average(p * (1 - p), weights=SAMPLE.copies))
    bounds = res.margins().conf_int(0.2, method="percentile").loc["x"]
    assert_allclose(bounds, np.quantile(effects, [0.1, 0.9]))
