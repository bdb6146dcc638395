"""What the comparisons with outside values share: a sample, three weightings, and checks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import stats

FOLDER = Path(__file__).parent
SAMPLE = pd.read_csv(FOLDER / "sample.csv")
WEIGHTS = {
    "unweighted": {},
    "frequency": {"freq_weights": "copies"},
    "survey": {"survey_weights": "weight"},
}


def stored(name):
    return json.loads((FOLDER / name).read_text())


def written_out(weighting):
    """Return the sample as another program needs it: rows repeated, and a weight `w` of mean 1."""
    if weighting == "survey":
        return SAMPLE.assign(w=SAMPLE.weight / SAMPLE.weight.mean())
    if weighting == "frequency":
        return SAMPLE.loc[SAMPLE.index.repeat(SAMPLE.copies)].assign(w=1.0)
    return SAMPLE.assign(w=1.0)


def assert_test(test, statistic, df, df_denom=None, rtol=1e-7):
    """Check a test's statistic, degrees of freedom and p-value: χ², or F with a denominator."""
    null = stats.chi2(df) if df_denom is None else stats.f(df, df_denom)
    assert (test.df, test.df_denom) == (df, df_denom)
    assert_allclose(test.statistic, statistic, rtol=rtol)
    assert_allclose(test.pvalue, null.sf(test.statistic), rtol=1e-9)


def assert_estimates(found, values, errors, df=None, rtol=1e-7):
    """Check estimates, errors, p-values and 90% intervals: normal, or Student's on `df`."""
    null = stats.norm() if df is None else stats.t(df)
    assert_allclose(found.params, values, rtol=rtol)
    assert_allclose(found.bse, errors, rtol=rtol)
    table = found.tidy(0.1)
    ratio = table.estimate / table.std_error
    reach = null.isf(0.05) * table.std_error
    assert_allclose(table.statistic, ratio)
    assert_allclose(table.p_value, 2 * null.sf(np.abs(ratio)))
    assert_allclose(
        [table.conf_low, table.conf_high], [table.estimate - reach, table.estimate + reach]
    )


def quadratic_form(vector, matrix):
    return np.asarray(vector) @ np.linalg.solve(matrix, vector)


def cluster_products(scores, ids):
    """Return G/(G − 1) times the outer products of the scores summed within the G clusters."""
    sums = pd.DataFrame(np.asarray(scores)).groupby(np.asarray(ids)).sum().to_numpy()
    return sums.T @ sums * len(sums) / (len(sums) - 1)


def named_cluster(column):
    """The keywords of the textbook's clustered errors, which other programs give."""
    return {"cluster": column, "cov_type": "cluster"} if column else {}


def score_statistic(added, given, residuals, weights, ids=None):
    """Return Wooldridge's robust score statistic, for independent rows or for clusters."""
    root = np.sqrt(np.asarray(weights, float))[:, None]
    added, given = np.asarray(added, float), np.asarray(given, float)
    orthogonal = added - given @ np.linalg.lstsq(given * root, added * root, rcond=None)[0]
    scores = orthogonal * root**2 * np.asarray(residuals)[:, None]
    if ids is None:
        return quadratic_form(scores.sum(axis=0), scores.T @ scores)
    # Hotelling's T² of the clusters' totals, as an F statistic.
    totals = pd.DataFrame(scores).groupby(np.asarray(ids)).sum().to_numpy()
    clusters, count = totals.shape
    t_squared = clusters * quadratic_form(totals.mean(axis=0), np.cov(totals.T))
    return t_squared * (clusters - count) / (count * (clusters - 1))
