"""Measures of fit under weights, against statsmodels, scikit-learn and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference.likelihoods import fitted, solved
from reference.outside import SAMPLE, WEIGHTS, assert_test, written_out
from scipy import stats
from sklearn import metrics
from statsmodels.stats.diagnostic_gen import test_chisquare_binning as chisquare_binning
from statsmodels.stats.proportion import proportion_confint

import econ_binary as eb

every_weighting = pytest.mark.parametrize("weighting", WEIGHTS)
with_a_true_likelihood = pytest.mark.parametrize("weighting", ["unweighted", "frequency"])


def predictions(name, weighting):
    """Return the textbook model, and its probabilities as rows × classes."""
    truth = solved(name, weighting)
    return truth, truth.model.cells(truth.b, truth.rows).T


def quantile_groups(p, weights, groups):
    """Group rows by quantile. A group ends at the first value that completes its share."""
    shares = pd.Series(weights).groupby(p).sum().cumsum() / weights.sum()
    cuts = [shares.index[shares >= j / groups - 1e-9][0] for j in range(1, groups)]
    return np.digitize(p, cuts, right=True)


@with_a_true_likelihood
@pytest.mark.parametrize("name", ["Logit", "HetProbit"])
@pytest.mark.parametrize("groups", [6, 10])
def test_hosmer_lemeshow(name, weighting, groups):
    truth, p = predictions(name, weighting)
    bins = quantile_groups(p[:, 1], truth.w, groups)
    observed, expected = (pd.DataFrame(x).groupby(bins).sum() for x in (np.eye(2)[truth.y], p))
    statistic = ((observed - expected) ** 2 / expected).to_numpy().sum()
    assert_test(fitted(name, weighting).hosmer_lemeshow(groups), statistic, groups - 2)


def test_hosmer_lemeshow_matches_statsmodels():
    truth, p = predictions("Probit", "unweighted")
    theirs = chisquare_binning(np.eye(2)[truth.y], p, sort_var=p[:, 1], bins=10)
    assert_test(fitted("Probit", "unweighted").hosmer_lemeshow(), theirs.statistic, theirs.df)


def test_hosmer_lemeshow_counts_the_groups_that_ties_leave():
    assert eb.Logit("y ~ d + y2", SAMPLE).fit().hosmer_lemeshow().df == 4 - 2


@every_weighting
def test_calibration(weighting):
    truth, p = predictions("Logit", weighting)
    table = fitted("Logit", weighting).calibration(5).tidy()
    bins = truth.frame.assign(p=p[:, 1]).groupby(quantile_groups(p[:, 1], truth.w, 5))
    expected = []
    for _, own in bins:
        predicted, observed = np.average(own[["p", "y"]], axis=0, weights=own.w)
        size = own.w.sum() ** 2 / (own.w**2).sum()
        bounds = proportion_confint(observed * size, size, method="wilson")
        expected.append([own.w.sum(), predicted, observed, *bounds])
    assert_allclose(table[["rows", "predicted", "observed", "conf_low", "conf_high"]], expected)


@every_weighting
@pytest.mark.parametrize(
    ("name", "variance"),
    [
        ("Logit", np.pi**2 / 3),
        ("Probit", 1),
        ("CLogLog", np.pi**2 / 6),
        ("OrderedLogit", np.pi**2 / 3),
        ("OrderedProbit", 1),
    ],
)
def test_mckelvey_zavoina(name, variance, weighting):
    truth = solved(name, weighting)
    index = truth.frame[["x", "d"]] @ truth.b[truth.model.slopes]
    explained = np.cov(index, aweights=truth.w, ddof=0)
    found = fitted(name, weighting).pseudo_r2("mckelvey_zavoina")
    assert_allclose(found, explained / (explained + variance))


def test_mckelvey_zavoina_of_the_loglog_link():
    family = sm.families.Binomial(sm.families.links.LogLog())
    index = smf.glm("y ~ x + d", SAMPLE, family=family).fit(tol=1e-13).predict(which="linear")
    found = eb.Binary("y ~ x + d", SAMPLE, link="loglog").fit().pseudo_r2("mckelvey_zavoina")
    assert_allclose(found, index.var() / (index.var() + stats.gumbel_r.var()), rtol=1e-6)


@every_weighting
@pytest.mark.parametrize("name", ["Probit", "HetProbit"])
def test_measures_of_two_classes(name, weighting):
    (truth, cells), res = predictions(name, weighting), fitted(name, weighting)
    y, w, p = truth.y, truth.w, cells[:, 1]
    tjur = np.average(p, weights=w * y) - np.average(p, weights=w * (1 - y))
    efron = metrics.r2_score(y, p, sample_weight=w)
    assert_allclose(res.pseudo_r2()[["efron", "tjur"]], [efron, tjur])
    table, guess = res.classification(0.4), p >= 0.4
    assert_allclose(table.table, metrics.confusion_matrix(y, guess, sample_weight=w))
    assert_allclose(table.precision, metrics.precision_score(y, guess, sample_weight=w))
    curve = metrics.roc_curve(y, p, sample_weight=w, drop_intermediate=False)
    found = res.roc().tidy()[["false_positive_rate", "true_positive_rate", "threshold"]]
    assert_allclose(found.T, curve, rtol=1e-6)


@every_weighting
@pytest.mark.parametrize("name", ["MNLogit", "ConditionalLogit", "BiProbit"])
def test_measures_of_more_classes(name, weighting):
    (truth, p), res = predictions(name, weighting), fitted(name, weighting)
    y, w, guess, table = truth.y, truth.w, p.argmax(axis=1), res.classification()
    precision, recall, _, sizes = metrics.precision_recall_fscore_support(y, guess, sample_weight=w)
    against_rest = metrics.multilabel_confusion_matrix(y, guess, sample_weight=w)[:, 0]
    assert_allclose([table.precision, table.sensitivity], [precision, recall])
    assert_allclose(table.specificity, against_rest[:, 0] / against_rest.sum(axis=1))
    assert_allclose(table.accuracy, metrics.accuracy_score(y, guess, sample_weight=w))
    assert_allclose(table.baseline, sizes.max() / sizes.sum())
    areas = metrics.roc_auc_score(y, p, sample_weight=w, multi_class="ovr", average=None)
    assert_allclose([*res.roc().aucs, res.roc().auc], [*areas, areas.mean()])


def test_residuals_of_a_probit_carry_no_weight():
    res, rows = fitted("Probit", "frequency"), written_out("frequency")
    theirs = smf.probit("y ~ x + d", rows).fit(disp=0)
    for kind, name in {
        "pearson": "pearson",
        "deviance": "dev",
        "generalized": "generalized",
    }.items():
        assert_allclose(res.residuals(kind)[rows.index], getattr(theirs, f"resid_{name}"))


def test_residuals_of_more_classes():
    (truth, p), res = predictions("MNLogit", "survey"), fitted("MNLogit", "survey")
    gap = np.eye(3)[truth.y] - p
    assert_allclose(res.residuals(), gap)
    assert_allclose(res.residuals("pearson"), gap / np.sqrt(p * (1 - p)))
    assert_allclose(res.residuals("generalized"), gap[:, 1:])
    assert_allclose(res.residuals("deviance") ** 2, -2 * truth.row_terms(truth.b) / truth.w)
    ordered = solved("OrderedProbit", "unweighted")
    found = fitted("OrderedProbit", "unweighted").residuals("generalized")
    assert_allclose(found * SAMPLE.x, ordered.scores[:, 0])


@every_weighting
def test_new_data_is_judged_under_its_own_weights(weighting):
    (truth, p), res = predictions("Logit", weighting), fitted("Logit", weighting)
    new, kept = SAMPLE.query("firm < 10"), truth.rows.firm < 10
    y, p, w = truth.y[kept], p[kept, 1], truth.w[kept]
    assert_allclose(res.roc(new).auc, metrics.roc_auc_score(y, p, sample_weight=w))
    accuracy = metrics.accuracy_score(y, p >= 0.5, sample_weight=w)
    assert_allclose(res.classification(data=new).accuracy, accuracy)
