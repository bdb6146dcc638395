"""The jackknife, against R and against fits to the data without each cluster."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.outside import SAMPLE, WEIGHTS, assert_estimates, stored, written_out
from registry import data_for, fit, fitted, having

import econ_binary as eb

R = stored("r_grouped_values.json")["jackknife"]
FEW = SAMPLE.assign(state=SAMPLE.firm % 6)


def by_hand(refit, data, column):
    """Return the standard errors of the coefficients that every refit has."""
    whole, values = refit(data).params, data[column].unique()
    squares = sum((refit(data[data[column] != v]).params - whole) ** 2 for v in values)
    return np.sqrt(squares * (len(values) - 1) / len(values))


@pytest.mark.parametrize("model", ["LPM", "Logit"])
def test_equals_sandwich_in_r_with_t_tests(model):
    res = getattr(eb, model)("y ~ x + d", SAMPLE).fit(cov_type="jackknife", cluster="firm")
    assert_estimates(res, res.params, R[model], df=29)
    assert "jackknife by firm (30 clusters)" in repr(res)


# A scobit needs all 400 rows, and a simulated fit to fewer rows deals its draws differently.
@pytest.mark.slow
@having("errors", but="skewed simulated", predicts=False)
def test_every_model_equals_its_refits(name):
    data = data_for(name)
    data = data.assign(state=data.firm % 4)
    res = fit(name, data).with_covariance("jackknife", cluster="state")
    expected = by_hand(lambda rows: fit(name, rows), data, "state")[res.params.index]
    # Bounded parameters are jackknifed on their working scale, and mapped by the delta method.
    linear = [p.role != "aux" for p in fitted(name)._equations.parameter_map.estimated]
    assert_allclose(res.bse[linear], expected[linear], rtol=1e-5)


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("method", ["ols", "gls"])
def test_weights(weighting, method):
    def refit(rows, **options):
        return eb.LPM("y ~ x + d", rows, **WEIGHTS[weighting]).fit(method=method, **options)

    res = refit(FEW, cov_type="jackknife", cluster="state")
    assert_allclose(res.bse, by_hand(refit, FEW, "state"), rtol=1e-9)


def test_without_clusters_it_leaves_out_each_observation():
    res = eb.LPM("y ~ x + d", SAMPLE, freq_weights="copies").fit(cov_type="jackknife")
    rows = len(repeated := written_out("frequency"))
    hc3 = eb.LPM("y ~ x + d", repeated).fit(cov_type="HC3").bse
    assert_estimates(res, res.params, hc3 * np.sqrt((rows - 1) / rows), df=rows - 1)


@pytest.mark.parametrize(
    ("model", "outcome", "options"),
    [
        (eb.LPM, "y", {}),
        (eb.LPM, "y", {"endogenous": "x", "instruments": "~ i1"}),
        (eb.Logit, "y", {}),
        (eb.OrderedProbit, "level", {}),
    ],
)
def test_dummies_of_the_clusters_do_not_derail_the_slopes(model, outcome, options):
    def refit(rows):
        return model(f"{outcome} ~ x + d + C(state)", rows, **options).fit()

    with pytest.warns(eb.EconBinaryWarning, match=r"no standard error for .*C\(state\)"):
        res = refit(FEW).with_covariance("jackknife", cluster="state")
    assert_allclose(res.bse[["x", "d"]], by_hand(refit, FEW, "state")[["x", "d"]], rtol=1e-6)
    assert res.bse.drop(["x", "d"]).isna().all()
    assert res.margins("x").bse.notna().all()
    assert res.wald_test("x", "d").df_denom == 5
    assert "no overall test" in repr(res)


@pytest.mark.parametrize(
    ("model", "options"),
    [(eb.LPM, {}), (eb.Logit, {}), (eb.Probit, {"correct_bias": True})],
)
def test_absorbed_effects_are_estimated_anew(model, options):
    data = FEW.assign(period=np.arange(len(FEW)) % 4)

    def refit(rows, **errors):
        return model("y ~ x + d | firm + period", rows).fit(**options, **errors)

    res = refit(data, cov_type="jackknife", cluster="state")
    assert_allclose(res.bse, by_hand(refit, data, "state"), rtol=1e-6)
    assert (res.margins("x").bse > 0).all()


def test_absorbed_groups_stay_whole_without_clusters():
    model = eb.LPM("y ~ x + d | firm", FEW)
    by_firm = model.fit(cov_type="jackknife", cluster="firm")
    assert_allclose(model.fit(cov_type="jackknife").bse, by_firm.bse)


@pytest.mark.parametrize("model", [eb.LPM, eb.Logit])
def test_one_treated_cluster_beside_absorbed_periods(model):
    data = FEW.assign(period=np.arange(len(FEW)) % 4)
    data = data.assign(treated=1 * ((data.state == 2) & (data.period > 1)))

    def refit(rows):
        how = {} if model is eb.LPM else {"correct_bias": False}
        return model("y ~ x + treated | state + period", rows).fit(**how)

    with pytest.warns(eb.EconBinaryWarning, match="no standard error for `treated`"):
        res = refit(data).with_covariance("jackknife", cluster="state")
    assert res.bse["x"] == pytest.approx(by_hand(refit, data, "state")["x"], rel=1e-6)
    assert res.bse.isna().tolist() == res.margins().bse.isna().tolist() == [False, True]
    assert res.margins("x").bse.item() < 1


def test_a_single_treated_cluster_is_named():
    data = FEW.assign(treated=1 * (FEW.state == 2))
    with pytest.warns(eb.EconBinaryWarning, match="no standard error for `treated`"):
        res = eb.LPM("y ~ x + treated", data).fit(cov_type="jackknife", cluster="state")
    assert res.bse.isna().tolist() == [False, False, True]
    assert res.margins().bse.isna().tolist() == [False, True]
    with pytest.raises(eb.DataError, match="no standard error"):
        res.wald_test("treated")


def test_a_cluster_that_alone_prevents_separation_is_named():
    data = FEW.assign(sure=1 * ((FEW.z > 3.5) & ((FEW.y == 1) | (FEW.state == 3))))
    with pytest.raises(eb.DataError, match="no estimate without `state` = 3"):
        eb.Logit("y ~ x + sure", data).fit(cov_type="jackknife", cluster="state")


def test_refusals():
    import dask.dataframe as dd

    with pytest.raises(eb.EconBinaryError, match="one cluster column"):
        eb.LPM("y ~ x", FEW).fit(cov_type="jackknife", cluster=["state", "year"])
    with pytest.raises(eb.DataError, match="limit is 20,000"):
        eb.LPM("y ~ x", FEW.sample(20_001, replace=True, random_state=0)).fit(cov_type="jackknife")
    with pytest.raises(eb.EconBinaryError, match="The jackknife"):
        eb.LPM("y ~ x", dd.from_pandas(FEW, 2)).fit(cov_type="jackknife", cluster="state")


def test_the_unconditional_error_of_a_mean_prediction_is_the_jackknife_of_the_mean(frame):
    """Least squares predicts the mean outcome on average, with or without any one cluster.

    The delta method is linear in each cluster's change, so the two agree to about 1 / clusters.
    """
    data = frame.assign(block=np.arange(400) // 20)
    res = eb.LPM("y ~ x + z", data).fit(cov_type="jackknife", cluster="block")
    without = np.array([data.y[data.block != block].mean() for block in range(20)])
    expected = np.sqrt(19 / 20 * np.sum((without - data.y.mean()) ** 2))
    assert_allclose(res.average_prediction(unconditional=True).bse, expected, rtol=0.02)
