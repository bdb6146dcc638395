"""Every model through every feature that it claims. A new model takes one line in registry.py."""

import pickle
import warnings

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from numpy.testing import assert_allclose
from registry import TERMS, claims, data_for, fit, fit_options, fitted, having, mean_prediction

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore:The perceptron did not")


@having(predicts=False)
def test_prints_and_is_immutable(name):
    res = fitted(name)
    assert "Rows used" in repr(res.summary())
    assert "<table" in res._repr_html_()
    assert "not yet fitted" in repr(res.model)
    assert {"term", "estimate", "std_error"} <= set(res.tidy())
    assert res.glance()["nobs"].item() == 400
    with pytest.raises(AttributeError, match="immutable"):
        res.model = None


@having("errors", predicts=False)
def test_bootstrap_replicates_are_the_same_together_and_alone(name, monkeypatch):
    def draws():
        return fitted(name).with_covariance("bootstrap", reps=6).bootstrap_params

    together = draws()
    monkeypatch.setattr("econ_binary.numerics.optimize.MOST_PRODUCT_CELLS", 0)
    assert_allclose(together, draws(), rtol=1e-6, atol=1e-7)


@having()
def test_predicts_a_row_for_each_row(name):
    res, data = fitted(name), data_for(name)
    new = data.sample(frac=1, random_state=0).set_axis([f"row {i // 2}" for i in range(len(data))])
    found = res.predict(new)
    assert found.index.equals(new.index)
    assert_allclose(found, res.predict().sample(frac=1, random_state=0), atol=1e-12)
    if found.ndim == 2:
        assert_allclose(found.sum(axis=1), 1)
    assert claims(name, "share") or set(res.classify(new)) <= {*res.classes, 0, 1}
    new.iloc[0, new.columns.get_loc("z")] = np.nan
    assert np.isnan(np.asarray(res.predict(new))[0]).all()
    with pytest.raises(eb.DataError, match="south"):
        res.predict(data.assign(region="south"))


@having()
def test_survives_pickle(name):
    res = fitted(name)
    twin = pickle.loads(pickle.dumps(res))
    assert repr(twin) == repr(res)
    assert_allclose(twin.predict(data_for(name)), res.predict(), atol=1e-12)


@having(but="share")
def test_judges_its_predictions(name):
    res = fitted(name)
    table = res.classification().table
    assert table.to_numpy().sum() == 400
    assert res.classification(data=data_for(name)).accuracy == pytest.approx(np.trace(table) / 400)
    assert 0.55 < res.roc().auc < 0.9
    assert res.calibration().tidy()["rows"].sum() % 400 == 0


@having()
@pytest.mark.slow
def test_plots(name):
    res = fitted(name)
    axes = [
        res.plot("x"),
        res.plot("z", by="region"),
        res.plot("region"),
    ]
    if not claims(name, "share"):
        axes += [res.roc().plot(), res.classification().plot()]
    if not any(claims(name, feature) for feature in ("long", "means", "absorbed", "share")):
        axes.append(res.plot_boundary("x", "z"))
    axes += [res.plot(), res.margins().plot()] if claims(name, "errors") else []
    assert all(isinstance(ax, Axes) and ax.get_xlabel() and ax.get_ylabel() for ax in axes)


@pytest.mark.slow
@having(but="long grouped")
def test_frequency_weights_repeat_the_rows(name):
    data = data_for(name)
    weighted, repeated = (
        fit(name, freq_weights="count"),
        fit(name, data.loc[data.index.repeat(data["count"])]),
    )
    pd.testing.assert_frame_equal(weighted.tidy(), repeated.tidy(), rtol=1e-7)
    pd.testing.assert_frame_equal(weighted.glance(), repeated.glance(), rtol=1e-7)
    assert claims(name, "share") or weighted.roc().auc == pytest.approx(repeated.roc().auc)
    for options in [{"cov_type": "robust"}, {"cluster": "firm"}] if claims(name, "errors") else ():
        a, b = (res.with_covariance(**options).margins().tidy() for res in (weighted, repeated))
        pd.testing.assert_frame_equal(a, b, rtol=1e-6)


@pytest.mark.slow
@having(but="hard", predicts=False)
def test_survey_weights_are_free_of_scale(name):
    data = data_for(name)
    a, b = (
        fit(name, data.assign(weight=data.weight * scale), survey_weights="weight")
        for scale in (1, 1e6)
    )
    pd.testing.assert_frame_equal(a.tidy(), b.tidy(), rtol=1e-7)
    assert not np.allclose(a.tidy()["estimate"], fitted(name).tidy()["estimate"], rtol=1e-3)
    assert "survey" in repr(a)


@having(but="hard")
def test_predictions_do_not_depend_on_units(name):
    data = data_for(name)
    assert_allclose(
        fit(name, data.assign(x=data.x * 1e-9, z=data.z * 1e9)).predict(),
        fitted(name).predict(),
        atol=1e-8,
    )


@having(but="independent")
def test_a_collinear_column_is_omitted(name):
    data = data_for(name)
    with pytest.warns(eb.CollinearityWarning, match="twin"):
        res = fit(name, data.assign(twin=3 * data.z + data.d), TERMS + " + twin")
    assert res.omitted == ["twin"]
    assert_allclose(res.predict(), fitted(name).predict(), atol=1e-8)


@having("errors", predicts=False)
def test_a_hypothesis_that_rests_on_an_omitted_column_is_refused(name):
    data = data_for(name)
    res = fit(name, data.assign(twin=3 * data.z + data.d), TERMS + " + twin")
    with pytest.raises(eb.DataError, match=r"not identified.*twin"):
        res.wald_test("d")
    label = next(label for label in res.params.index if label.split("]")[-1] == "d")
    assert "Not identified" in res.delta_method(lambda b: 2 * b[label]).notes[0]
    with warnings.catch_warnings(action="error"):
        res.wald_test("z", "d")


@having("separation", predicts=False)
def test_separation_is_named(name):
    data = data_for(name)
    has_classes = name.startswith("MN") or "ordered" in name.lower()
    best = (data.level == 2) if has_classes else (data.y == 1)
    with pytest.raises(eb.SeparationError) as caught:
        fit(name, data.assign(sure=1 * (best & (data.firm < 3))), TERMS + " + sure")
    assert caught.value.variables == ["sure"]


@having("offset")
def test_an_offset_fixes_a_coefficient(name):
    data = data_for(name)
    res, plain = fit(name, data.assign(shift=0.25 * data.d), offset="shift"), fitted(name)
    label = next(label for label in res.params.index if label.split("]")[-1] == "d")
    assert res.params[label] == pytest.approx(plain.params[label] - 0.25)
    assert_allclose(res.predict(data.assign(shift=0.25 * data.d)), plain.predict(), atol=1e-8)


@having("errors")
def test_margins_are_differences_of_predictions(name):
    res, data = fitted(name), data_for(name)
    rows = data.option == 1 if claims(name, "long") else True

    def change(column, low, high):
        up, down = (
            mean_prediction(
                name,
                res,
                data.assign(**{column: data[column].mask(pd.Series(rows, data.index), v)}),
            )
            for v in (high, low)
        )
        return up - down

    table = res.margins("z", "d").tidy()
    table = table[table["alternative"] == 1] if claims(name, "long") else table
    assert_allclose(
        table.query("term == 'z'").estimate,
        change("z", data.z - 1e-5, data.z + 1e-5) / 2e-5,
        atol=1e-8,
    )
    discrete = table.query("term == 'd'").estimate
    assert_allclose(discrete, change("d", 0, 1)[: len(discrete)], atol=1e-12)
    assert_allclose(res.average_prediction().params, mean_prediction(name, res, data))


@pytest.mark.slow
@having("errors", but="absorbed")  # models/panel compares their errors with those of dummies
def test_delta_method_errors_match_a_numerical_jacobian(name):
    res = fitted(name)
    point, spread = res._equations.point, np.sqrt(res._covariance.matrix.diagonal())
    effects = [
        res.margins(),
        res.margins("z", atmeans=True),
        res.average_prediction(at={"z": [2, 3]}, by="region"),
    ]
    effects += (
        [] if claims(name, "long") else [res.interaction("z", "d"), res.interaction("x", "z")]
    )
    effects += [] if name in ("LPM", "2SLS") else [res.margins("z", kind="eyex")]
    for found in effects:
        steps = np.diag(1e-4 * spread)
        jacobian = np.array(
            [
                found._numbers.recompute(point + step) - found._numbers.recompute(point - step)
                for step in steps
            ]
        ).T / (2e-4 * spread)
        assert_allclose(
            found.cov_params(), jacobian @ res._covariance.matrix @ jacobian.T, rtol=1e-4, atol=1e-9
        )


@having("errors")
@pytest.mark.slow
def test_covariances_roughly_agree_under_a_true_model(name):
    res = fitted(name)
    for options in (
        {"cov_type": "robust"},
        {"cluster": "firm"},
        {"cov_type": "bootstrap", "reps": 60},
    ):
        other = res.with_covariance(**options)
        assert_allclose(other.params, res.params)
        assert np.median(other.bse / res.bse) == pytest.approx(1, abs=0.25)
    bounds = other.margins("x").conf_int(method="percentile")
    assert (bounds[0] < bounds[1]).all()


@having("errors", but="absorbed")
def test_prediction_intervals_hold_the_prediction(name):
    bounds = fitted(name).predict_interval()
    assert np.all(
        (bounds["conf_low"] < bounds["estimate"]) & (bounds["estimate"] < bounds["conf_high"])
    )
    assert name in ("LPM", "2SLS") or np.all((bounds["conf_low"] >= 0) & (bounds["conf_high"] <= 1))
    assert len(fitted(name).residuals()) == len(fitted(name).linear_index()) == len(bounds)


@having("likelihood", predicts=False)
def test_the_three_tests_are_close(name):
    tests = fitted(name).test("region").tidy()
    has_random_slope = name == "multilevel Logit"
    assert list(tests["test"]) == ["Wald", "LR", "Score"][: 3 - has_random_slope]
    assert_allclose(tests["statistic"], tests["statistic"].mean(), rtol=0.15)


@pytest.mark.slow
@having("likelihood", but="absorbed", predicts=False)
def test_every_optimiser_reaches_the_maximum(name):
    res = fitted(name)
    for options in [{"start": res.params * 0.9}] + [{"method": "gd"}, {"method": "bfgs"}] * (
        name != "IVProbit"
    ):
        other = res.model.fit(**options, **fit_options(name))
        assert_allclose((other.params - res.params) / res.bse, 0, atol=1e-4)
    assert list(res.history.columns[:4]) == ["iteration", "loglik", "gradient_norm", "step"]


@having()
def test_tables(name):
    for show in ["coef", "ame"] if claims(name, "errors") else ["coef"]:
        cells = eb.table([fitted(name)], show).to_frame()
        assert cells.loc["Observations"].iloc[0] == "400"


@having(predicts=False)
def test_crosscheck(name):
    report = fitted(name).crosscheck()
    assert report.ok is (True if claims(name, "counterpart") else None), report
    assert ("no counterpart" in repr(report)) != claims(name, "counterpart")


@pytest.mark.slow
@having(but="hard share")
def test_cross_validation_beats_the_baseline(name):
    found = eb.cross_validate(fitted(name).model, folds=4, fit_options=fit_options(name))
    assert len(found.scores) == 4
    assert found.scores["accuracy"].mean() > found.baseline


def test_an_unpickled_result_knows_its_link(frame):
    logit, probit = (model("y ~ x + d", frame).fit() for model in (eb.Logit, eb.Probit))
    own_logit, own_probit = pickle.loads(pickle.dumps((logit, probit)))
    assert_allclose(own_logit.odds_ratios().params, np.exp(logit.params))
    assert own_probit.heteroskedasticity_test().pvalue == probit.heteroskedasticity_test().pvalue
    assert own_logit.crosscheck().ok


@having("errors", predicts=False)
def test_the_fitted_state_holds_no_rows(name):
    data = data_for(name)
    copies = [data.assign(case=data.get("case", 0) + 400 * i) for i in range(5)]
    small, large = (
        len(cloudpickle.dumps(fit(name, own)._fit))
        for own in (data, pd.concat(copies, ignore_index=True))
    )
    assert large < small + 200


def test_a_constant_column_leaves_the_cutpoints_unidentified_but_not_their_gap(frame):
    with pytest.warns(eb.CollinearityWarning):
        res = eb.OrderedLogit("level ~ x + five", frame.assign(five=5.0)).fit()
    assert res.delta_method(lambda b: b["0|1"]).notes
    assert not res.delta_method(lambda b: b["1|2"] - b["0|1"]).notes
