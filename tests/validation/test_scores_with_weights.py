"""Cross-validation against scikit-learn. Leaving out one group at a time makes the splits known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.outside import SAMPLE, WEIGHTS, written_out
from scipy import stats
from sklearn import linear_model, metrics

import econ_binary as eb

FOLDS = 4
DATA = SAMPLE.assign(fold=SAMPLE.index % FOLDS)
BY_FOLD = {"folds": "loo", "groups": "fold"}
SCORES = ["accuracy", "train_accuracy", "log_loss", "brier", "auc"]


def splits(weighting):
    rows = written_out(weighting)
    for fold in range(FOLDS):
        held = rows.index % FOLDS == fold
        yield rows[~held], rows[held]


def exact_logit():
    return linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize(("model", "outcome"), [(eb.Logit, "y"), (eb.MNLogit, "level")])
def test_scores_and_baseline(weighting, model, outcome):
    found = eb.cross_validate(model(f"{outcome} ~ x + d", DATA, **WEIGHTS[weighting]), **BY_FOLD)
    expected, guesses = [], []
    for train, test in splits(weighting):
        fit = exact_logit().fit(train[["x", "d"]], train[outcome], train.w)
        y, p = test[outcome], fit.predict_proba(test[["x", "d"]])
        squares = np.average((p - np.eye(p.shape[1])[y]) ** 2, axis=0, weights=test.w)
        binary = outcome == "y"
        expected.append(
            [
                *(fit.score(own[["x", "d"]], own[outcome], own.w) for own in (test, train)),
                metrics.log_loss(y, p, sample_weight=test.w),
                squares[1] if binary else squares.sum(),
                metrics.roc_auc_score(
                    y, p[:, 1] if binary else p, sample_weight=test.w, multi_class="ovr"
                ),
            ]
        )
        guesses.append(np.average(y == train.groupby(outcome).w.sum().idxmax(), weights=test.w))
    assert_allclose(found.scores[SCORES], expected, rtol=1e-7)
    assert_allclose(found.baseline, np.mean(guesses))


def test_the_lpm_is_clipped_before_it_is_scored():
    found = eb.cross_validate(eb.LPM("y ~ x + d", DATA, survey_weights="weight"), **BY_FOLD)
    for row, (train, test) in zip(found.scores.itertuples(), splits("survey"), strict=True):
        fit = linear_model.LinearRegression().fit(train[["x", "d"]], train.y, train.w)
        p = fit.predict(test[["x", "d"]]).clip(0, 1)
        loss = -np.log(np.where(test.y, p, 1 - p).clip(1e-15))
        assert_allclose(row.log_loss, np.average(loss, weights=test.w))
        assert_allclose(row.brier, metrics.brier_score_loss(test.y, p, sample_weight=test.w))


def test_a_row_that_cannot_be_predicted_gets_the_weighted_training_shares():
    with pytest.warns(eb.EconBinaryWarning, match="unseen level"):
        found = eb.cross_validate(eb.Logit("y ~ C(fold)", DATA, survey_weights="weight"), **BY_FOLD)
    for loss, (train, test) in zip(found.scores.log_loss, splits("survey"), strict=True):
        p = np.full(len(test), np.average(train.y, weights=train.w))
        assert_allclose(loss, metrics.log_loss(test.y, p, sample_weight=test.w))


def test_nadeau_and_bengios_errors_and_paired_test():
    models = {"short": eb.Logit("y ~ d", DATA), "long": eb.Logit("y ~ x + d", DATA)}
    found = eb.cross_validate(models, **BY_FOLD)
    scores = found.scores.pivot(index="split", columns="model", values="brier")
    inflation = np.sqrt(1 + FOLDS / (FOLDS - 1))  # √(1 + J·n_test/n_train)

    row = found.tidy().set_index(["model", "metric"]).loc["long", "brier"]
    own = scores["long"]
    expected = [own.mean(), own.std(ddof=1), stats.sem(own) * inflation]
    assert_allclose(row[["estimate", "std", "std_error"]], expected)

    gap = scores["long"] - scores["short"]
    error, t = stats.sem(gap) * inflation, stats.t(FOLDS - 1)
    statistic = gap.mean() / error
    bounds = gap.mean() + error * np.array(t.interval(0.95))
    columns = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    expected = [gap.mean(), error, statistic, 2 * t.sf(abs(statistic)), *bounds]
    assert_allclose(found.differences("brier")[columns], [expected])


def test_leaving_one_out_pools_the_auc():
    rows = SAMPLE.head(24)
    found = eb.cross_validate(eb.LPM("y ~ x", rows, survey_weights="weight"), folds="loo")
    p = []
    for i in rows.index:
        train = rows.drop(i)
        p.append(np.polyval(np.polyfit(train.x, train.y, 1, w=np.sqrt(train.weight)), rows.x[i]))
    auc = found.tidy().set_index("metric").estimate["auc"]
    assert_allclose(auc, metrics.roc_auc_score(rows.y, p, sample_weight=rows.weight))


def test_the_best_degree_is_the_lowest_within_one_error_of_the_top():
    curve = eb.overfitting_curve(eb.Logit, "y ~ poly(x, {degree})", DATA, [1, 2, 3, 4], **BY_FOLD)
    accuracy = pd.DataFrame(index=range(FOLDS))
    for degree in (1, 2, 3, 4):
        accuracy[degree] = [
            exact_logit()
            .fit(np.vander(train.x, degree + 1)[:, :-1], train.y)
            .score(np.vander(test.x, degree + 1)[:, :-1], test.y)
            for train, test in splits("unweighted")
        ]
    means, errors = accuracy.mean(), accuracy.sem() * np.sqrt(1 + FOLDS / (FOLDS - 1))
    assert_allclose(curve.tidy()[["accuracy", "std_error"]].T, [means, errors])
    assert (
        means.idxmax() > curve.best == means.index[means >= means.max() - errors[means.idxmax()]][0]
    )
