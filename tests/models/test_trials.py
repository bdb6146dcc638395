"""Successes in trials, against the 0/1 rows written out, statsmodels and R."""

import functools
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import r_data, simulate
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import econ_binary as eb

TERMS = "center(x) + poly(z, 2) + d + region"
MODELS = {
    "Logit": eb.Logit,
    "Probit": eb.Probit,
    "CLogLog": eb.CLogLog,
    "cauchit": functools.partial(eb.Binary, link="cauchit"),
    "Firth": eb.FirthLogit,
    "HetProbit": functools.partial(eb.HetProbit, scale="~ x"),
    "LPM": eb.LPM,
}
every_model = pytest.mark.parametrize("name", MODELS)


def counts(rows=90):
    data, rng = simulate(rows), np.random.default_rng(3)
    n = rng.integers(1, 12, rows)
    chance = special.expit(0.9 * data.x + 0.5 * data.d - 0.3 + 0.5 * rng.normal(size=rows))
    return data.assign(n=n, k=rng.binomial(n, chance), row=np.arange(rows))


def written_out(data):
    rows = data.loc[data.index.repeat(data.n)]
    return rows.assign(k=1 * (rows.groupby("row").cumcount() < rows.k)).reset_index(drop=True)


@functools.cache
def both(name):
    formula, data = f"k ~ {TERMS}", counts()
    models = MODELS[name](formula, data, trials="n"), MODELS[name](formula, written_out(data))
    return tuple(model.fit(cov_type="nonrobust") for model in models)


def assert_same(call, pair):
    assert_frame_equal(call(pair[0]).tidy(), call(pair[1]).tidy(), rtol=1e-7, atol=1e-10)


@every_model
def test_estimates_and_statistics_are_those_of_the_rows_written_out(name):
    pair = grouped, long = both(name)
    assert_same(lambda res: res, pair)
    assert_same(lambda res: res.pseudo_r2(), pair)
    assert_same(lambda res: res.test("region"), pair)
    statistics = grouped.glance().drop(columns=["event", "trials"])
    assert_frame_equal(statistics, long.glance().drop(columns="event"), rtol=1e-8)
    for kind in () if name == "LPM" else ("expected", "opg"):
        assert_allclose(*(res.with_covariance(kind).cov_params() for res in pair), rtol=1e-6)


@every_model
def test_effects_and_classes_are_those_of_the_rows_written_out(name):
    pair = grouped, long = both(name)
    assert_same(lambda res: res.margins(), pair)
    assert_same(lambda res: res.margins("x", atmeans=True), pair)
    assert_same(lambda res: res.average_prediction(by="region"), pair)
    assert_same(lambda res: res.classification(0.4), pair)
    assert_same(lambda res: res.roc(), pair)
    assert_same(lambda res: res.calibration(7), pair)
    new = counts(30)
    assert_frame_equal(
        grouped.classification(data=new).table, long.classification(data=written_out(new)).table
    )


def test_specification_tests_are_those_of_the_rows_written_out():
    pair = both("Probit")
    for test in ("hosmer_lemeshow", "link_test", "heteroskedasticity_test"):
        assert_allclose(*(getattr(res, test)().statistic for res in pair), rtol=1e-7)
    assert_allclose(*(res.conf_int(method="profile") for res in pair), rtol=1e-6)
    assert_allclose(*(res.link_test().statistic for res in both("LPM")), rtol=1e-7)


@pytest.mark.parametrize("method", ["gls", "ramp"])
def test_the_other_linear_fits_are_those_of_the_rows_written_out(method):
    kind = "nonrobust" if method == "gls" else None
    grouped, long = (res.model.fit(method=method, cov_type=kind) for res in both("LPM"))
    assert_allclose(grouped.params, long.params, rtol=1e-8)
    assert grouped.rsquared == pytest.approx(long.rsquared)
    if method == "gls":
        assert_allclose(grouped.bse, long.bse)


@pytest.mark.parametrize("name", ["Logit", "Probit", "HetProbit"])
def test_robust_errors_are_clustered_by_the_data_row(name):
    grouped, long = both(name)
    assert_allclose(grouped.with_covariance("robust").bse, long.with_covariance(cluster="row").bse)
    assert_allclose(*(res.with_covariance(cluster="firm").bse for res in (grouped, long)))


def test_robust_linear_errors_are_those_of_weighted_least_squares_on_the_shares():
    res, data = both("LPM")[0], counts()
    model = sm.WLS(*res.design_matrices(), data.n)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": data.firm}}
    for ours, theirs in [
        ({"cov_type": "robust"}, {"cov_type": "HC1"}),
        ({"cluster": "firm", "cov_type": "cluster"}, clustered),
    ]:
        assert_allclose(
            res.with_covariance(**ours).pvalues, model.fit(use_t=True, **theirs).pvalues
        )


def test_the_bootstrap_draws_data_rows():
    grouped, long = both("Logit")
    assert_allclose(
        grouped.with_covariance("bootstrap", reps=8).bootstrap_params,
        long.with_covariance("bootstrap", reps=8, cluster="row").bootstrap_params,
        atol=1e-7,
    )


def test_cross_validation_holds_out_data_rows():
    data = counts(24)
    grouped = eb.cross_validate(eb.Logit("k ~ x", data, trials="n"), folds="loo")
    long = eb.cross_validate(eb.Logit("k ~ x", written_out(data)), folds="loo", groups="row")
    assert len(grouped.scores) == 24
    assert_frame_equal(grouped.scores, long.scores, rtol=1e-7)
    assert grouped.baseline == pytest.approx(long.baseline)


def test_menarche_against_r():
    """glm(cbind(Menarche, Total - Menarche) ~ Age, binomial), with sandwich's vcovHC."""
    res = eb.Logit("Menarche ~ Age", r_data("MASS", "menarche"), trials="Total").fit()
    assert_allclose(res.params, [-21.2263949052, 1.63196834823], rtol=1e-9)
    assert_allclose(res.bse, [0.770685884385, 0.0589531746185], rtol=1e-6)
    assert (res.nobs, res.llf) == (3918, pytest.approx(-819.652367451))
    assert_allclose(res.with_covariance("HC1").bse, [0.72628859, 0.0556345314], rtol=1e-6)
    assert_allclose(res.with_covariance("HC3").bse, [0.755795694, 0.0579176675], rtol=1e-6)
    squares = [(res.residuals(kind) ** 2).sum() for kind in ("response", "pearson", "deviance")]
    assert_allclose(squares, [0.0228249258, 21.8698537, 26.7034516], rtol=1e-6)
    assert_allclose(res.influence().iloc[10], [0.103906927, 0.095866445, 1.28588645], rtol=1e-6)


def test_a_summary_names_counts_that_vary_too_much():
    girls = eb.Logit("Menarche ~ Age", r_data("MASS", "menarche"), trials="Total").fit()
    assert girls.dispersion == pytest.approx(21.8698537 / 23)
    assert "counts vary" not in repr(girls)
    data = counts().assign(n=lambda d: 10 * d.n, k=lambda d: 10 * d.k)
    res = eb.Logit("k ~ x", data, trials="n").fit()
    p = res.predict()
    expected = ((data.k - data.n * p) ** 2 / (data.n * p * (1 - p))).sum() / 88
    assert f"counts vary {expected:.1f} times" in repr(res)
    assert "counts vary" not in repr(res.with_covariance("robust"))


@pytest.mark.parametrize("model", [eb.Probit, eb.LPM])
def test_absorbed_effects_are_those_of_the_rows_written_out(model):
    data = counts().assign(group=lambda d: d.row // 6, wave=lambda d: d.row % 5)
    data.loc[data.group == 2, "k"] = 0
    data.loc[0, "group"] = 99  # alone in its group, but with several trials
    formula = "k ~ x + d | group + wave"
    pair = model(formula, data, trials="n").fit(), model(formula, written_out(data)).fit()
    assert_same(lambda res: res, pair)
    assert_same(lambda res: res.margins(), pair)
    statistics = [res.glance().select_dtypes("float") for res in pair]
    assert_allclose(*statistics, rtol=1e-8)


def test_separation_beside_absorbed_effects_is_named():
    data = counts().assign(sure=lambda d: 1 * (d.k == d.n), group=lambda d: d.row // 9)
    with pytest.raises(eb.SeparationError) as caught:
        eb.Logit("k ~ x + sure | group", data, trials="n").fit()
    assert (caught.value.variables, caught.value.rows) == (["sure"], data.sure.sum())


@pytest.mark.parametrize("name", ["Logit", "LPM"])
def test_a_fit_of_counts_is_saved(name, tmp_path):
    res = both(name)[0]
    res.save(tmp_path / "counts.json")
    twin = eb.load(tmp_path / "counts.json")
    assert repr(twin) == repr(res)
    assert_frame_equal(twin.margins(data=counts()).tidy(), res.margins().tidy())


def test_a_rows_generalised_residual_is_the_sum_of_its_trials():
    grouped, long = both("Probit")
    sums = long.residuals("generalized").groupby(written_out(counts()).row).sum()
    assert_allclose(grouped.residuals("generalized"), sums, atol=1e-8)


def test_a_saturated_table_has_classical_errors_only():
    table = pd.DataFrame({"treated": [0, 1], "k": [10, 30], "n": [50, 70]})
    res = eb.Logit("k ~ treated", table, trials="n").fit()
    assert res.params["treated"] == pytest.approx(np.log(30 / 40 / (10 / 40)))
    assert res.bse["treated"] == pytest.approx(np.sqrt(1 / 10 + 1 / 40 + 1 / 30 + 1 / 40))
    for kind in ("robust", "HC1", "bootstrap"):
        with pytest.raises(eb.DataError, match="2 rows are too few"):
            res.with_covariance(kind)


def test_counts_are_not_written_out():
    data = counts().assign(n=lambda d: d.n * 10**9, k=lambda d: d.k * 10**9)
    tracemalloc.start()
    res = eb.Logit(f"k ~ {TERMS}", data, trials="n").fit()
    found = res.roc().auc, res.classification().accuracy, res.pseudo_r2("tjur")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    small = both("Logit")[0]
    assert peak < 10**7
    assert_allclose(res.predict(), small.predict(), rtol=1e-8)
    assert_allclose(
        found, (small.roc().auc, small.classification().accuracy, small.pseudo_r2("tjur"))
    )


def test_separation_is_named_and_dropped_as_in_the_rows_written_out():
    data = counts().assign(sure=lambda d: 1 * ((d.k == d.n) & (d.row < 50)))
    model = eb.Logit("k ~ x + sure", data, trials="n")
    with pytest.raises(eb.SeparationError, match="with sure = 1 have k = n"):
        model.fit()
    with pytest.warns(eb.EconBinaryWarning):
        pair = [
            m.fit(on_separation="drop") for m in (model, eb.Logit(model.formula, written_out(data)))
        ]
    assert_same(lambda res: res, pair)
    assert pair[0].nobs == pair[1].nobs


def test_dask_gives_the_same_fit():
    res = eb.Logit(f"k ~ {TERMS}", dd.from_pandas(counts(), npartitions=2), trials="n")
    res = res.fit()
    assert_same(lambda fit: fit, (res, both("Logit")[0].model.fit()))
    assert res.classification().accuracy == both("Logit")[0].classification().accuracy


def test_rows_without_trials_are_dropped_and_rounding_is_forgiven():
    data = counts()
    data.loc[:2, ["k", "n"]] = 0
    data["share"] = (data.k / data.n).fillna(0)
    res = eb.Logit("I(share * n) ~ x", data, trials="n").fit()
    assert_allclose(res.params, eb.Logit("k ~ x", data.iloc[3:], trials="n").fit().params)
    assert res.predict(data[["x"]]).notna().all()


def test_the_summary_the_table_and_the_plots_say_what_was_counted():
    res = both("Logit")[0]
    assert f"n (N = {res.nobs})" in repr(res)
    assert "Observations count the trials: n" in " ".join(repr(eb.table([res])).split())
    assert res.plot("x").get_ylabel() == "E(k / n)"
    assert res.plot_boundary("x", "z").get_legend() is not None


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"k": lambda d: d.n + (d.row == 4)}, {}, "more successes than trials in 1 row"),
        ({"n": lambda d: d.n * (d.k != 3)}, {}, "more successes than trials"),
        ({"k": lambda d: d.k / d.n}, {}, "has fractions"),
        ({"k": lambda d: d.k - 1}, {}, "negative"),
        ({"k": lambda d: d.region}, {}, "must hold numbers"),
        ({"k": 0}, {}, "constant.*no success"),
        ({"k": lambda d: d.n}, {}, "constant.*as many successes as trials"),
        ({"n": lambda d: d.n + 0.5}, {}, "whole numbers"),
        ({"n": lambda d: -d.n}, {}, "not negative"),
        ({}, {"freq_weights": "count"}, "Repeat the rows"),
        ({}, {"survey_weights": "weight"}, "FractionalLogit"),
        ({}, {"event": 1}, "event="),
        ({}, {"trials": "total"}, "total"),
        ({}, {"trials": None}, "trials="),
    ],
)
def test_impossible_counts_and_options_are_refused(change, options, message):
    with pytest.raises(eb.EconBinaryError, match=message):
        eb.Logit("k ~ x", counts().assign(**change), **{"trials": "n"} | options)


@pytest.mark.parametrize("outcome", ["cbind(k, n - k)", "k + I(n - k)"])
def test_successes_and_failures_point_to_trials(outcome):
    with pytest.raises(eb.FormulaError, match="give trials="):
        eb.Logit(f"{outcome} ~ x", counts())


@pytest.mark.parametrize(
    "model",
    [
        eb.MNLogit,
        eb.OrderedLogit,
        eb.LDA,
        eb.FractionalLogit,
        functools.partial(eb.LPM, fractional=True),
        functools.partial(eb.LPM, endogenous="x", instruments="~ instrument"),
        functools.partial(eb.IVProbit, endogenous="x", instruments="~ instrument"),
    ],
)
def test_other_models_refuse_trials(model):
    with pytest.raises(eb.EconBinaryError, match="takes no trials="):
        model("k ~ x", counts(), trials="n")


def test_a_few_rare_events_are_not_called_excess_variation():
    """Pearson's χ² varies far more than 2 for each row where few events are expected."""
    data = pd.DataFrame({"n": 5, "k": [2] * 2 + [1] * 4 + [0] * 194})
    p = data.k.sum() / data.n.sum()
    squares = (np.arange(6) - 5 * p) ** 2 / (5 * p * (1 - p))
    statistic, variance = squares[data.k].sum(), stats.binom.pmf(range(6), 5, p) @ squares**2 - 1
    assert 3 * np.sqrt(2 * 200) < statistic - 200 < 3 * np.sqrt(variance * 200)
    res = eb.Logit("k ~ 1", data, trials="n").fit(cov_type="nonrobust")
    assert res.dispersion == pytest.approx(statistic / 199) and res.dispersion > 1.2
    assert "counts vary" not in repr(res)
