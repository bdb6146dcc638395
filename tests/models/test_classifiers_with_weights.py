"""The classifiers under weights, against NumPy's weighted moments and statsmodels' MANOVA."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.outside import SAMPLE, WEIGHTS, assert_test, written_out
from scipy import linalg, stats
from sklearn import linear_model
from statsmodels.multivariate.manova import MANOVA

import econ_binary as eb

COLUMNS = ["x", "z", "price0", "price1"]
FORMULA = "level ~ " + " + ".join(COLUMNS)
every_weighting = pytest.mark.parametrize("weighting", WEIGHTS)


def moments(weighting):
    """Return each class's total weight, means, and covariance with that total as divisor."""
    classes = [own for _, own in written_out(weighting).groupby("level")]
    return (
        np.array([own.w.sum() for own in classes]),
        np.array([np.average(own[COLUMNS], axis=0, weights=own.w) for own in classes]),
        np.array([np.cov(own[COLUMNS].T, aweights=own.w, ddof=0) for own in classes]),
    )


def posterior(sizes, means, covariances):
    joint = sizes * np.column_stack(
        [
            stats.multivariate_normal(mean, covariance).pdf(SAMPLE[COLUMNS])
            for mean, covariance in zip(means, covariances, strict=True)
        ]
    )
    return joint / joint.sum(axis=1, keepdims=True)


@every_weighting
@pytest.mark.parametrize("form", ["shared", "separate"])
def test_gda(weighting, form):
    res = eb.GDA(FORMULA, SAMPLE, covariance=form, **WEIGHTS[weighting]).fit()
    sizes, means, covariances = moments(weighting)
    if form == "shared":
        covariances = [np.average(covariances, axis=0, weights=sizes)] * 3
    assert_allclose(res.priors, sizes / sizes.sum())
    assert_allclose(res.means, means)
    assert_allclose(list(res.covariances.values()), covariances)
    assert_allclose(res.predict(), posterior(sizes, means, covariances))


@every_weighting
def test_lda(weighting):
    res = eb.LDA(FORMULA, SAMPLE, **WEIGHTS[weighting]).fit()
    sizes, means, covariances = moments(weighting)
    within = np.tensordot(sizes, covariances, 1)
    between = sizes.sum() * np.cov(means.T, aweights=sizes, ddof=0)
    pooled = within / (sizes.sum() - 3)
    assert_allclose([res.within_scatter, res.between_scatter], [within, between])
    assert_allclose(res.eigenvalues, linalg.eigvalsh(between, within)[::-1][:2])
    assert_allclose(np.abs(res.scalings), np.abs(linalg.eigh(between, pooled)[1][:, ::-1][:, :2]))
    assert_allclose(res.wilks_lambda, linalg.det(within) / linalg.det(within + between))
    assert_allclose(res.predict(), posterior(sizes, means, [pooled] * 3))


@pytest.mark.parametrize("weighting", ["unweighted", "frequency"])
def test_wilks_test(weighting):
    rows = written_out(weighting)
    manova = MANOVA.from_formula(" + ".join(COLUMNS) + " ~ C(level)", rows).mv_test()
    wilks = manova["C(level)"]["stat"].loc["Wilks' lambda", "Value"]
    res = eb.LDA(FORMULA, SAMPLE, **WEIGHTS[weighting]).fit()
    assert_test(res.wilks_test(), -(len(rows) - 1 - (4 + 3) / 2) * np.log(wilks), 4 * 2)


@every_weighting
def test_naive_bayes_tables(weighting):
    res = eb.NaiveBayes("level ~ x + d", SAMPLE, smoothing=2, **WEIGHTS[weighting]).fit()
    rows = written_out(weighting)
    for level, own in rows.groupby("level"):
        normal = [np.average(own.x, weights=own.w), np.sqrt(np.cov(own.x, aweights=own.w, ddof=1))]
        counts = own.groupby("d").w.sum() + 2
        assert_allclose(res.tables["x"].loc[level], normal)
        assert_allclose(res.tables["d"].loc[level], counts / counts.sum())
        assert_allclose(res.priors[level], own.w.sum() / len(rows))


def test_the_perceptron_meets_a_row_as_often_as_its_frequency():
    data = SAMPLE[(SAMPLE.x - SAMPLE.x2).abs() > 0.1].eval("side = x > x2")
    res = eb.Perceptron("side ~ x + x2", data, freq_weights="copies").fit(seed=1)
    rows = data.loc[data.index.repeat(data.copies)]
    x, rng = stats.zscore(rows[["x", "x2"]].to_numpy()), np.random.default_rng(1)
    theirs = linear_model.Perceptron(shuffle=False)
    for _ in res.history.index:
        order = rng.permutation(len(rows))
        theirs.partial_fit(x[order], rows.side.iloc[order], classes=[False, True])
    assert_allclose(res.linear_index()[rows.index], theirs.decision_function(x))
