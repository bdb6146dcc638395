"""The classifiers against scikit-learn, and cross-validation."""

import numpy as np
import pandas as pd
import polars
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import discriminant_analysis, linear_model, metrics, naive_bayes

import econ_binary as eb
from econ_binary.validation.splits import Plan

COLUMNS = ["x", "z", "weight"]


@pytest.mark.parametrize("outcome", ["y", "party"])
def test_shared_gda_matches_scikit_learn(frame, outcome):
    res = eb.GDA(f"{outcome} ~ x + z + weight", frame).fit()
    theirs = discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr").fit(
        frame[COLUMNS], frame[outcome]
    )
    assert_allclose(res.covariances[res.classes[0]], theirs.covariance_)
    coefficients = np.column_stack([theirs.intercept_, theirs.coef_])
    assert_allclose(
        res.params, (coefficients if outcome == "y" else coefficients[1:] - coefficients[0]).ravel()
    )


def test_separate_gda_is_bayes_rule_on_normal_densities(frame):
    priors = {"green": 0.2, "left": 0.3, "right": 0.5}
    joint = np.column_stack(
        [
            priors[label]
            * stats.multivariate_normal(own.mean(), own.cov(ddof=0)).pdf(frame[COLUMNS])
            for label, own in frame.groupby("party")[COLUMNS]
        ]
    )
    res = eb.GDA("party ~ x + z + weight", frame, covariance="separate", priors=priors).fit()
    assert_allclose(res.predict(), joint / joint.sum(axis=1, keepdims=True))
    named = eb.QDA("party ~ x + z + weight", frame, priors=priors).fit()
    assert_allclose(named.predict(), joint / joint.sum(axis=1, keepdims=True))


def test_fishers_directions_solve_the_eigenproblem(frame):
    res = eb.LDA("party ~ x + z + weight", frame).fit()
    within, between, directions = (
        own.to_numpy() for own in (res.within_scatter, res.between_scatter, res.scalings)
    )
    assert_allclose(between @ directions, within @ directions * res.eigenvalues.to_numpy())
    assert_allclose(within + between, frame[COLUMNS].cov() * (len(frame) - 1))
    assert res.plot().get_ylabel().startswith("LD2")
    assert eb.LDA("y ~ x + z", frame).fit().plot().get_ylabel() == "Rows"


def test_naive_bayes_takes_a_factor_as_one_variable(frame):
    codes = frame[["region", "d"]].apply(lambda column: pd.factorize(column)[0])
    theirs = naive_bayes.CategoricalNB(alpha=1).fit(codes, frame.party)
    assert_allclose(
        eb.NaiveBayes("party ~ region + d", frame).fit().predict(), theirs.predict_proba(codes)
    )
    assert eb.NaiveBayes("y ~ x", frame).fit().predict({"x": 1e4}).item() in (0, 1)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda d: eb.LDA("y ~ x + copy", d.assign(copy=0.1 * d.y)), "singular.*`copy`"),
        (
            lambda d: eb.GDA(
                "party ~ x + flat",
                d.assign(flat=d.z.mask(d.level == 1, 0.1)),
                covariance="separate",
            ),
            "`left`.*`flat`",
        ),
        (
            lambda d: eb.GDA(
                "party ~ x + z",
                d.assign(party=d.party.mask(d.index < 2, "tiny")),
                covariance="separate",
            ),
            "too few.*`tiny`",
        ),
        (
            lambda d: eb.NaiveBayes("party ~ flat", d.assign(flat=d.z.mask(d.level == 1, 0.1))),
            "`flat` is constant in the class `left`",
        ),
    ],
)
def test_a_singular_covariance_is_named(frame, model, words):
    with pytest.raises(eb.DataError, match=words):
        model(frame).fit()


def test_the_perceptron_follows_the_classical_rule(frame):
    data = frame.assign(y=1 * (frame.x + frame.z > 2.5))[lambda d: (d.x + d.z - 2.5).abs() > 0.1]
    res, x = eb.Perceptron("y ~ x + z", data).fit(seed=5), stats.zscore(data[["x", "z"]].to_numpy())
    theirs, rng = linear_model.Perceptron(shuffle=False), np.random.default_rng(5)
    for _ in res.history.index:
        order = rng.permutation(len(data))
        theirs.partial_fit(x[order], data.y.iloc[order], classes=[0, 1])
    assert_allclose(res.linear_index(), theirs.decision_function(x))
    assert (
        res.converged and res.history["mistakes"].iloc[-1] == 0 and (res.predict() == data.y).all()
    )
    bands = frame.assign(band=np.sign(frame.x.round()))[(frame.x.abs() - 0.5).abs() > 0.1]
    assert eb.Perceptron("band ~ x", bands).fit().classify().equals(bands.band.astype(int))


def test_the_pocket_keeps_the_best_weights(frame):
    with pytest.warns(eb.EconBinaryWarning, match="did not separate the classes in 30 epochs"):
        res = eb.Perceptron("y ~ x + z", frame).fit(max_epochs=30)
    assert (
        (res.predict() != frame.y).sum()
        == res.history["pocket_errors"].min()
        < res.history["mistakes"].min()
    )


def test_scores_are_those_of_a_fit_on_the_training_rows_alone(frame):
    # Both transforms change with what they learn from.
    formula = "y ~ cr(x, df=3, constraints='center') + center(z):d"
    scores = eb.cross_validate(eb.Logit(formula, frame), repeats=3, seed=4).scores
    for row, test in zip(
        scores.itertuples(), Plan(None, 3, None, 4).tests(frame.y.to_numpy()), strict=True
    ):
        res, held = eb.Logit(formula, frame.drop(test)).fit(), frame.iloc[test]
        p = res.predict(held)
        assert len(test) == 80 and abs(held.y.sum() - 0.2 * frame.y.sum()) < 1
        expected = [
            f(held.y, p)
            for f in (metrics.log_loss, metrics.brier_score_loss, metrics.roc_auc_score)
        ]
        assert_allclose([row.log_loss, row.brier, row.auc], expected, rtol=1e-8)
        assert_allclose(
            [row.accuracy, row.train_accuracy],
            [((p >= 0.5) == held.y).mean(), res.classification().accuracy],
        )
        assert row.log_loss != pytest.approx(
            metrics.log_loss(held.y, eb.Logit(formula, frame).fit().predict(held))
        )


def test_models_share_rows_and_splits_whatever_their_event(frame):
    frame.loc[:9, "z"] = np.nan
    found = eb.cross_validate(
        {
            "a": eb.Logit("y ~ x", frame),
            "b": eb.Logit("y ~ x", frame, event=0),
            "c": eb.LDA("y ~ z", frame),
        },
        repeats=12,
    )
    table = found.scores.pivot(index="split", columns="model", values="accuracy")
    assert_allclose(table.a, table.b)
    assert "10 rows" in repr(found) and "Class shares" in repr(found)
    assert found.differences()["std_error"][1] == pytest.approx(
        np.sqrt((1 / 12 + 1 / 4) * (table.c - table.a).var())
    )
    assert found.plot().get_xlabel() == "Test accuracy"


def test_groups_stay_whole(frame):
    with pytest.warns(eb.EconBinaryWarning, match="unseen level"):
        found = eb.cross_validate(eb.LPM("y ~ C(firm)", frame), folds=5, groups="firm")
    assert found.scores["unpredicted"].sum() == len(frame)
    assert found.scores["accuracy"].mean() == pytest.approx(found.baseline)


@pytest.mark.slow
def test_processes_do_not_change_the_scores(frame):
    model = eb.MNLogit("party ~ x", frame)
    pd.testing.assert_frame_equal(
        *(eb.cross_validate(model, folds=4, n_jobs=jobs).scores for jobs in (1, 2))
    )


@pytest.mark.slow
def test_high_degrees_separate_and_are_counted(frame):
    with pytest.warns(eb.EconBinaryWarning, match="separated"):
        curve = eb.overfitting_curve(
            eb.Logit, "y ~ poly(x, {degree})", frame.head(30), degree=[1, 2, 14], repeats=20
        )
    table = curve.tidy().set_index("degree")
    assert curve.best == 1 and len(curve.scores) == 60
    assert table.separated[14] > 10 and table.train_accuracy[14] > table.train_accuracy[1] + 0.1
    assert curve.plot().get_xlabel() == "Degree" and curve.plot_fits().get_xlabel() == "x"


def test_train_test_split(frame):
    train, test = eb.train_test_split(frame, 0.25, stratify="party")
    assert sorted([*train.index, *test.index]) == list(frame.index)
    assert (test.party.value_counts() - frame.party.value_counts() / 4).abs().max() < 1
    assert (
        eb.train_test_split(polars.from_pandas(frame), 0.25, "party")[1]["x"].to_list()
        == test.x.tolist()
    )
