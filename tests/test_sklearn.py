"""The scikit-learn adapter, against scikit-learn's own estimators and checks."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import base, calibration, linear_model, model_selection, pipeline, preprocessing
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import estimator_checks_generator

import econ_binary as eb
from econ_binary.sklearn import Classifier

COLUMNS = ["x", "z"]


def unpenalised():
    return linear_model.LogisticRegression(C=1e15, solver="newton-cholesky", tol=1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        (eb.Logit, lambda d: d.y + 1),
        (eb.Logit, lambda d: d.region == "west"),
        (eb.MNLogit, "party"),
    ],
)
@pytest.mark.parametrize("weights", [None, "count", "weight"])
def test_it_is_scikit_learns_logistic_regression(frame, model, outcome, weights):
    y, w = frame.assign(y=outcome)["y"] if callable(outcome) else frame[outcome], frame.get(weights)
    ours = Classifier(model, "x + z").fit(frame[COLUMNS], y, w)
    theirs = unpenalised().fit(frame[COLUMNS], y, w)
    ours = pickle.loads(pickle.dumps(ours))
    assert list(ours.classes_) == list(theirs.classes_)
    assert_allclose(*(own.predict_proba(frame[COLUMNS]) for own in (ours, theirs)), atol=1e-7)
    assert np.array_equal(*(own.predict(frame[COLUMNS]) for own in (ours, theirs)))


def test_the_columns_follow_the_sorted_classes_whatever_the_models_order(frame):
    order = ["right", "left", "green"]
    ours = Classifier(eb.OrderedLogit, "x", {"order": order}).fit(frame, frame.party)
    assert_allclose(ours.predict_proba(frame), ours.result_.predict()[sorted(order)])


def square(x):
    return x**2


@pytest.mark.parametrize(("model", "outcome"), [(eb.Probit, "y"), (eb.LDA, "party")])
def test_it_works_inside_other_estimators(frame, model, outcome):
    x, y = frame[COLUMNS], frame[outcome]
    scaled = pipeline.make_pipeline(preprocessing.StandardScaler(), Classifier(model, "x0 + x1"))
    plain = Classifier(model, "x + z")
    scores = [
        model_selection.cross_val_score(own, x, y, scoring="neg_log_loss")
        for own in (scaled, plain)
    ]
    assert_allclose(*scores)
    grid = {"formula": ["square(z)", "x + square(z)"]}
    search = model_selection.GridSearchCV(base.clone(plain), grid, cv=3, error_score="raise")
    assert search.fit(x, y).best_params_ == {"formula": "x + square(z)"}
    calibrated = calibration.CalibratedClassifierCV(plain, cv=3).fit(x, y)
    assert_allclose(calibrated.predict_proba(x).sum(axis=1), 1)


def test_an_outcome_named_like_a_regressor_does_not_replace_it(frame):
    ours = Classifier(eb.Logit, "x").fit(frame[COLUMNS], frame.y.rename("x"))
    assert_allclose(ours.result_.params["x"], unpenalised().fit(frame[["x"]], frame.y).coef_[0, 0])


def test_the_default_formula_is_every_column(frame):
    x = frame[COLUMNS].rename(columns={"z": "z (cm)"})
    ours = Classifier(eb.Logit).fit(x.assign(y=frame.y), frame.y)
    assert_allclose(
        ours.predict_proba(x), unpenalised().fit(x, frame.y).predict_proba(x), atol=1e-7
    )


def test_mistakes_are_named(frame):
    with pytest.raises(eb.FormulaError, match="set_output"):
        Classifier(eb.Logit, "x").fit(frame[COLUMNS].to_numpy(), frame.y)
    with pytest.raises(eb.FormulaError, match="right-hand side"):
        Classifier(eb.Logit, "y ~ x").fit(frame, frame.y)
    with pytest.raises(eb.DataError, match="missing value"):
        Classifier(eb.Logit, "x").fit(frame, frame.y).predict(frame.assign(x=frame.x.shift()))


NOT_FOR_FORMULAS = {
    "check_estimators_nan_inf": "rows with a missing value are dropped in a fit, as in every model",
    "check_dtype_object": "a column of objects is refused with a DataError, and not a TypeError",
}
CHECKS = [
    pytest.param(check, id=check.func.__name__)
    for _, check in estimator_checks_generator(Classifier(eb.LDA, "x0"))
    if check.func.__name__ not in NOT_FOR_FORMULAS
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("check", CHECKS)
def test_scikit_learns_own_checks(check):
    needs_accuracy = check.func.__name__ == "check_classifiers_train"
    check(Classifier(eb.LDA, "." if needs_accuracy else "x0"))


def test_yes_is_the_event_wherever_it_sorts(frame):
    said = frame.y.map({0: "no", 1: "Yes"})
    adapter = Classifier(eb.CLogLog).fit(frame[COLUMNS], said)
    assert list(adapter.classes_) == ["Yes", "no"]
    expected = eb.CLogLog("y ~ x + z", frame).fit().predict()
    assert_allclose(adapter.predict_proba(frame[COLUMNS])[:, 0], expected)


def test_an_unseen_absorbed_level_is_not_called_missing(frame):
    seen = frame[frame.firm < 20]
    adapter = Classifier(eb.LPM, "x | firm").fit(seen, seen.y)
    with pytest.raises(eb.DataError, match="absorbed level"):
        adapter.predict(frame)


def test_two_outcomes_are_refused(frame):
    with pytest.raises(eb.EconBinaryError, match="two outcomes"):
        Classifier(eb.BiProbit).fit(frame[COLUMNS], frame.y)


def test_labels_that_scikit_learn_renumbers_get_a_remedy(frame):
    adapter = Classifier(eb.OrderedLogit, options={"order": ["left", "green", "right"]})
    with pytest.raises(eb.DataError, match="pass y and the order as"):
        model_selection.cross_val_predict(
            adapter, frame[COLUMNS], frame.party, method="predict_proba"
        )


def test_an_array_after_a_frame_is_read_by_position(frame):
    named = frame[["x", "z", "d"]].set_axis(["x1", "x2", "x3"], axis=1)
    adapter = Classifier(eb.Logit, "x1 + x2").fit(named, frame.y)
    theirs = unpenalised().fit(frame[COLUMNS], frame.y).predict_proba(frame[COLUMNS])
    assert_allclose(adapter.predict_proba(named.to_numpy()), theirs)
    assert not hasattr(
        adapter.set_params(formula=".").fit(named.values, frame.y), "feature_names_in_"
    )


@pytest.mark.parametrize(
    ("option", "column"), [("freq_weights", "count"), ("survey_weights", "weight")]
)
def test_weights_multiply_and_are_no_regressors_nor_are_clusters(frame, option, column):
    adapter = Classifier(eb.Logit, options={option: column}, fit_options={"cluster": "firm"})
    adapter.fit(frame[[*COLUMNS, column, "firm"]], frame.y, sample_weight=1 + frame.d)
    theirs = unpenalised().fit(frame[COLUMNS], frame.y, frame[column] * (1 + frame.d))
    assert_allclose(adapter.result_.params, [*theirs.intercept_, *theirs.coef_[0]])


@pytest.mark.slow
def test_workers_know_the_users_functions(frame):
    def bent(x):
        return x**2

    y = frame.x**2 + 0.5 * frame.z > 2

    def search(jobs):
        grid = {"formula": ["x", "x + bent(x)"]}
        options = {"cv": 2, "n_jobs": jobs, "error_score": "raise"}
        assert bent  # it must be among this function's names
        return model_selection.GridSearchCV(Classifier(eb.Logit), grid, **options).fit(frame, y)

    scores = [search(jobs).cv_results_["mean_test_score"] for jobs in (1, 2)]
    assert_allclose(*scores)
    assert scores[0][1] > scores[0][0]


def test_the_tags_say_how_many_classes_a_model_takes():
    tags = [get_tags(Classifier(model)) for model in (eb.Logit, eb.LPM, eb.MNLogit, eb.LDA)]
    assert [own.classifier_tags.multi_class for own in tags] == [False, False, True, True]
