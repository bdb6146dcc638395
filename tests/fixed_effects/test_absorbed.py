"""Absorbed effects from formula to result, against the model with dummies and against formulas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import ABSORBED, DATA, DUMMIES, VARYING, assert_same_slopes, panel
from reference.outside import named_cluster
from scipy.special import expit

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
UNCORRECTED = {"correct_bias": False}
MAXIMUM = UNCORRECTED | {"cov_type": "nonrobust"}
IV = {"endogenous": "x", "instruments": "~ instrument"}


@pytest.mark.parametrize(
    ("model", "options", "errors"),
    [
        (eb.LPM, {}, {"cov_type": "nonrobust"}),
        (eb.LPM, {"freq_weights": "trials"}, {"cov_type": "robust"}),
        (eb.LPM, IV | {"survey_weights": "weight"}, {"cluster": "shop"}),
        (eb.Logit, {"survey_weights": "weight"}, named_cluster("shop") | UNCORRECTED),
        (eb.Probit, {}, MAXIMUM),
    ],
)
def test_slopes_and_averages_are_those_of_dummies(model, options, errors):
    robust = errors.get("cov_type") != "nonrobust"
    res, twin = (model(f, VARYING, **options).fit(**errors) for f in (ABSORBED, DUMMIES))
    assert_same_slopes(res, twin)
    assert res.df_resid == twin.df_resid
    assert_allclose(res.predict(), twin.predict(), atol=1e-8)
    late = VARYING[VARYING.year > 3]
    for effects in (
        lambda fit: fit.margins("x", "d"),
        lambda fit: fit.margins("x", step=1, data=late),
        lambda fit: fit.average_prediction(at={"d": 1}, by="year"),
        lambda fit: fit.contrast({"d": (0, 1)}, kind="ratio", unconditional=robust),
    ):
        assert_same_slopes(effects(res), effects(twin))


def test_factors_nested_in_clusters_leave_the_count_of_parameters():
    res = eb.LPM(ABSORBED, DATA).fit(cluster="town", cov_type="cluster")
    theirs = smf.ols(DUMMIES, DATA).fit(cov_type="cluster", cov_kwds={"groups": DATA.town})
    # All the parameters are 2 slopes and 40 + 6 − 1 effects; only the 6 years cross the towns.
    assert_allclose(res.bse, theirs.bse[["x", "d"]] * np.sqrt((240 - 47) / (240 - 8)))
    effects_alone = smf.ols("y ~ C(id) + C(year)", DATA).fit()
    assert res.rsquared_within == pytest.approx(1 - theirs.ssr / effects_alone.ssr)
    assert res.rsquared_adj == pytest.approx(theirs.rsquared_adj)
    report = res.crosscheck()
    assert report.ok and "nested in the clusters" in " ".join(report.tidy().reason)


def test_likelihood_tests_are_those_of_dummies():
    res, twin = (eb.Logit(f, VARYING).fit(**MAXIMUM) for f in (ABSORBED, DUMMIES))
    assert_allclose(res.test("x").tidy().statistic, twin.test("x").tidy().statistic, rtol=1e-6)
    assert res.llr == pytest.approx(twin.lr_test("x", "d").statistic)
    assert (res.llf, res.aic) == pytest.approx((twin.llf, twin.aic))
    assert res.pseudo_r2("mcfadden_adjusted") == pytest.approx(1 - (res.llf - 3) / res.llnull)
    smaller = eb.Logit("y ~ x | year + id", DATA).fit(cov_type="nonrobust", correct_bias=False)
    assert res.lr_test(smaller).statistic == pytest.approx(twin.lr_test("d").statistic)


@pytest.mark.parametrize(
    ("model", "outcome", "options"),
    [
        (eb.Logit, "successes", {"trials": "trials"}),
        (eb.LPM, "successes", {"trials": "trials"}),
        (eb.FractionalProbit, "I(successes / trials)", {}),
        (eb.LPM, "I(successes / trials)", {"fractional": True}),
    ],
)
def test_shares_and_trials(model, outcome, options):
    data = DATA.assign(successes=DATA.successes.where(DATA.id != "p0", 0))
    how = {"cov_type": "HC0"} | ({} if model is eb.LPM else UNCORRECTED)
    res = model(f"{outcome} ~ x + d | id + year", data, **options).fit(**how)
    rows = res.rows_used()
    assert ("p0" in set(rows.id)) == (model is eb.LPM)
    twin = model(f"{outcome} ~ x + d + C(id) + C(year)", rows, **options).fit(**how)
    assert_same_slopes(res, twin)
    assert_same_slopes(
        res.with_covariance(cluster="shop", cov_type="cluster"),
        twin.with_covariance(cluster="shop", cov_type="cluster"),
    )


def test_dropped_groups_count_as_zero_in_averages():
    res, twin = (
        eb.Logit(ABSORBED, DATA).fit(cov_type="nonrobust", correct_bias=False),
        eb.Logit(DUMMIES, VARYING).fit(correct_bias=False),
    )
    share = len(VARYING) / len(DATA)
    assert res.nobs == len(VARYING) and share < 0.9
    assert f"{len(DATA) - len(VARYING)} with no change of outcome" in repr(res)
    assert_allclose(res.margins().params, share * twin.margins("x", "d").params)
    assert_allclose(res.margins().bse, share * twin.margins("x", "d").bse)
    dropped = DATA.drop(VARYING.index)
    assert res.predict(dropped).tolist() == dropped.y.tolist()


def test_the_unconditional_error_of_the_mean_is_that_of_the_outcome():
    """A logit's fitted values add up to the outcomes in each group, dropped or not."""
    res = eb.Logit(ABSORBED, DATA, survey_weights="weight")
    res = res.fit(**named_cluster("id"), **UNCORRECTED)
    mean = np.average(DATA.y, weights=DATA.weight)
    totals = (DATA.weight * (DATA.y - mean)).groupby(DATA.id).sum() / DATA.weight.sum()
    found = res.average_prediction(unconditional=True)
    assert found.params.item() == pytest.approx(mean)
    assert found.bse.item() == pytest.approx(np.sqrt(40 / 39 * (totals**2).sum()))
    assert res.average_prediction().bse.item() == pytest.approx(found.bse.item())
    assert "a sample too" in str(res.with_covariance("robust").margins(unconditional=True))


@pytest.mark.parametrize("model", [eb.LPM, eb.Logit])
def test_a_survey_design_and_a_subset(model):
    data, design = DATA.assign(zone=DATA.town % 4), {"strata": "zone", "cluster": "town"}
    design |= {} if model is eb.LPM else UNCORRECTED
    res = model(ABSORBED, data, survey_weights="weight", subset="shop > 2").fit(**design)
    data["kept"] = data.index.isin(res.rows_used().index)
    twin = model(DUMMIES, data, survey_weights="weight", subset="kept").fit(**design)
    # The years cross the PSUs, so each of their effects takes a row's worth of residual.
    rows = len(res.rows_used())
    assert_allclose(res.params, twin.params[["x", "d"]], rtol=1e-6)
    assert_allclose(res.bse**2, twin.bse[["x", "d"]] ** 2 * rows / (rows - 6), rtol=1e-5)
    chosen = data[data.shop > 2]
    assert res.average_prediction().params.item() == pytest.approx(
        np.average(chosen.y, weights=chosen.weight)
    )


def test_singletons_are_dropped_repeatedly():
    # Dropping the only row of `a` leaves year 8 with one row, and that leaves `b` with one.
    chain = DATA[:3].assign(id=["a", "b", "b"], year=[8, 8, 0])
    res = eb.LPM(ABSORBED, pd.concat([DATA, chain], ignore_index=True)).fit(cov_type="robust")
    assert "3 singletons" in repr(res)
    assert_same_slopes(res, eb.LPM(DUMMIES, DATA).fit(cov_type="robust"))


def test_effects_add_up_to_the_index_and_new_levels_have_none():
    res = eb.LPM("y ~ x | id + d^year", DATA).fit()
    effects = res.fixed_effects()
    cells = effects["d:year"][list(zip(DATA.d, DATA.year, strict=True))].to_numpy()
    assert_allclose(res.predict(), res.params["x"] * DATA.x + DATA.id.map(effects["id"]) + cells)
    with pytest.warns(eb.EconBinaryWarning, match="has not seen"):
        found = res.predict(DATA[:2].assign(id=["p0", "stranger"]))
    assert found.isna().tolist() == [False, True]


def test_a_regressor_that_the_effects_determine_is_omitted():
    with pytest.warns(eb.CollinearityWarning, match="`town` is omitted: the absorbed effects"):
        res = eb.Logit("y ~ town + x + d", DATA, absorb=["id", "year"]).fit()
    assert_same_slopes(res, eb.Logit(ABSORBED, DATA).fit())


def test_separation_by_a_regressor_is_named_or_dropped():
    data = DATA.assign(sure=1 * ((DATA.y == 1) & (DATA.shop < 3)))
    model = eb.Logit("y ~ x + d + sure | id + year", data)
    with pytest.raises(eb.SeparationError) as caught:
        model.fit()
    assert caught.value.variables == ["sure"]
    rest = eb.Logit(ABSORBED, data[data.sure == 0]).fit()
    assert_same_slopes(model.fit(on_separation="drop"), rest)


def test_a_bar_absorbs_whatever_stands_beside_it():
    res = eb.LPM("y ~ I(x > 1) | d", DATA).fit()
    assert_allclose(res.params, eb.LPM("y ~ I(x > 1) + d", DATA).fit().params.iloc[1])


def test_an_lpm_absorbs_effects_over_partitions_and_a_logit_refuses():
    data = DATA.assign(id=DATA.id.where(DATA.index != 239, "alone"))
    pieces = [data[:0], data[:100], data[100:]]  # one group lies in two of them
    lazy = dd.from_map(lambda i: pieces[i], range(3), meta=data[:0])
    ours, local = (eb.LPM(ABSORBED, own).fit(cluster="town") for own in (lazy, data))
    assert ours.nobs == 239 and ours.rsquared_within == pytest.approx(local.rsquared_within)
    assert_same_slopes(ours, local)
    with pytest.raises(eb.DataError, match="absorbed effects"):
        eb.Logit(ABSORBED, lazy)


def test_a_table_marks_the_effects():
    fits = [eb.LPM(f, DATA).fit() for f in ("y ~ x", ABSORBED)]
    cells = eb.table(fits, stats=["rsquared_within", "groups"]).to_frame()
    assert cells.loc["id fixed effects"].tolist() == ["No", "Yes"]
    assert cells.loc["Groups"].tolist() == ["", "40"]
    assert cells.loc["Within R²"].iloc[1] == f"{fits[1].rsquared_within:.3f}"


def test_a_file_holds_the_effects(tmp_path):
    res = eb.Logit("y ~ x | id + d:year", DATA).fit(correct_bias=True)
    res.save(tmp_path / "model.json", ids=True)
    twin = eb.load(tmp_path / "model.json")
    assert repr(twin) == repr(res) and twin.predict(DATA).equals(res.predict(DATA))
    for name, effects in res.fixed_effects().items():
        assert twin.fixed_effects()[name].to_dict() == effects.to_dict()
    with pytest.warns(eb.EconBinaryWarning, match="errors are NaN"):
        found = twin.margins(data=DATA)
    assert_allclose(found.params, res.margins().params)
    assert found.bse.isna().all()


@pytest.mark.parametrize(("model", "options"), [(eb.LPM, {}), (eb.Logit, {"correct_bias": True})])
def test_a_bootstrap_replicate_is_the_fit_to_groups_drawn_whole(model, options):
    res = model(ABSORBED, VARYING).fit(cov_type="bootstrap", reps=2, seed=0, **options)
    groups = [rows for _, rows in VARYING.groupby("id", sort=False)]
    picks = np.random.default_rng(0).integers(len(groups), size=len(groups))
    drawn = pd.concat([groups[pick].assign(id=copy) for copy, pick in enumerate(picks)])
    expected = model(ABSORBED, drawn).fit(**options).params
    assert_allclose(res.bootstrap_params.iloc[0], expected, rtol=1e-6)


def test_cross_validation_scores_every_row_of_known_groups():
    model = eb.Logit("y ~ x | id", DATA)
    found = eb.cross_validate(model, folds=2, groups="year")
    assert (
        found.baseline == eb.cross_validate(eb.LPM("y ~ x", DATA), folds=2, groups="year").baseline
    )
    assert "do not hold for new groups" in " ".join(found.notes)
    with pytest.raises(eb.DataError, match="holds out whole levels of `id`"):
        eb.cross_validate(model, folds=2, groups="town")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: eb.LPM("y ~ x + (1 | id)", DATA), "random"),
        (lambda: eb.Logit("y ~ x | id | year", DATA), "one bar"),
        (lambda: eb.Logit("y ~ x | id", DATA, absorb="year"), "not in both"),
        (lambda: eb.Logit("y ~ x | id[x]", DATA), "must be data columns"),
        (lambda: eb.MNLogit("successes ~ x | id", DATA), "cannot absorb"),
        (lambda: eb.LPM("y ~ x | weight", DATA), "No rows are left"),
        (lambda: eb.LPM("y ~ town | id", DATA).fit(), "No slope is left"),
        (lambda: eb.LPM(ABSORBED, DATA).fit(method="gls"), "does not hold with absorbed"),
        (lambda: eb.LPM(ABSORBED, DATA).fit().diagnose(), "does not hold with absorbed"),
        (lambda: eb.LPM(ABSORBED, DATA).fit().predict_interval(), "no interval"),
        (lambda: eb.LPM(ABSORBED, DATA).fit().plot_boundary("x", "d"), "boundary of its own"),
        (lambda: eb.LPM(ABSORBED, DATA).fit().margins(atmeans=True), "no typical row"),
        (lambda: eb.LPM(ABSORBED, DATA).fit().margins(at={"year": 1}), "is absorbed"),
        (lambda: eb.Logit(ABSORBED, DATA).fit(maxiter=1), "did not converge"),
        (lambda: eb.Logit(ABSORBED, DATA).fit(method="gd"), "only Newton"),
        (lambda: eb.Logit("y ~ x + C(id)", DATA).fit(), "incidental parameters"),
        (lambda: eb.Logit("y ~ x", DATA).fit(correct_bias=True), "this model has none"),
        (lambda: eb.Logit("y ~ x | id + year + d", DATA).fit(correct_bias=True), "one or two"),
        (lambda: eb.FractionalLogit(ABSORBED, DATA).fit(correct_bias=True), "a share"),
        (lambda: eb.Logit(ABSORBED, DATA).fit(correct_bias=True).lr_test("x"), "correct_bias"),
    ],
)
def test_refusals_give_the_reason(call, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        call()


def test_the_correction_is_the_published_one():
    """Fernández-Val and Weidner (2016), for a logit, with the dummies written out."""
    x, y = VARYING[["x"]].to_numpy(), VARYING.y
    dummies = np.hstack([pd.get_dummies(VARYING[name], dtype=float) for name in ("id", "year")])

    def parts(p):
        w = p * (1 - p)
        root = np.sqrt(w)[:, None]
        projection = dummies @ np.linalg.pinv(dummies * root) * root.T
        return w, w * (1 - 2 * p), projection, dummies @ (0.5 / (w @ dummies))

    plain = smf.logit("y ~ x + C(id) + C(year)", VARYING).fit(disp=0)
    w, z, projection, v = parts(plain.predict())
    within = (x - projection @ x).ravel()
    slope = plain.params["x"] + (v * z) @ within / (w @ within**2)
    offset = slope * x.ravel()
    p = smf.logit("y ~ C(id) + C(year)", VARYING, offset=offset).fit(disp=0).fittedvalues + offset
    p = expit(np.asarray(p))
    w, z, projection, v = parts(p)
    bias = slope * v @ (w * (1 - 6 * w) - z * (projection @ (z / w)))
    res = eb.Logit("y ~ x | id + year", DATA).fit(correct_bias=True, cov_type="nonrobust")
    assert res.nobs == len(y) and res.params["x"] == pytest.approx(slope)
    assert res.bse["x"] == pytest.approx((w @ (x - projection @ x).ravel() ** 2) ** -0.5)
    assert res.margins().params["x"] == pytest.approx((slope * w.sum() - bias) / len(DATA))


@pytest.mark.slow
def test_corrected_slopes_are_centred_and_their_intervals_cover():
    runs, found = 40, []
    large = np.random.default_rng(0).normal(size=400_000) * np.sqrt(1.5**2 + 0.98)  # x + effect
    effect = np.mean(expit(large) * expit(-large))
    for seed in range(runs):
        model = eb.Logit("y ~ x | id", panel(200, 8, seed))
        res = model.fit(correct_bias=True, cluster="id", cov_type="cluster")
        own = res.margins(unconditional=True)
        row = [
            model.fit(cov_type="nonrobust", correct_bias=False).params,
            res.params,
            res.bse,
            own.params,
            own.bse,
        ]
        found.append([series.item() for series in row])
    plain, slopes, errors, effects, effect_errors = np.transpose(found)
    assert plain.mean() > 1.12
    assert abs(slopes.mean() - 1) < 3 * slopes.std() / np.sqrt(runs)
    # At a true 95%, fewer than 34 of 40 cover with a chance of 0.3%.
    assert np.sum(np.abs(slopes - 1) < 1.96 * errors) >= 34
    assert np.sum(np.abs(effects - effect) < 1.96 * effect_errors) >= 34


@pytest.mark.parametrize("cluster", ["id", "shop"])
def test_clustered_errors_do_not_depend_on_the_length_of_a_run(cluster, monkeypatch):
    res = eb.Logit(ABSORBED, DATA).fit(cluster=cluster)
    monkeypatch.setattr("econ_binary.sampling.design.BLOCK_ROWS", 5)
    assert_allclose(res.with_covariance(cluster=cluster).bse, res.bse)


@pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
@pytest.mark.parametrize("treated", [1, 2500])
def test_a_slope_that_rests_on_one_of_very_many_clusters_has_no_error(treated):
    rng = np.random.default_rng(0)
    person, year = np.divmod(np.arange(50_000), 5)
    data = pd.DataFrame({"person": person, "year": year, "x": rng.normal(size=len(year))})
    data = data.assign(d=1 * ((person < treated) & (year > 2)), y=rng.integers(2, size=len(year)))
    res = eb.LPM("y ~ x + d | person + year", data).fit()
    assert res.bse.isna().tolist() == [False, treated == 1]


@pytest.mark.parametrize("apart", [1, 1e-3])
def test_clustered_errors_with_weights_an_offset_and_near_collinearity(apart):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(900, 3)), columns=["x", "noise", "shift"])
    data = data.assign(g=data.index // 6, c=rng.integers(60, size=900), w=rng.integers(1, 5, 900))
    data = data.assign(y=1 * (rng.logistic(size=900) < data.x), z=data.x + apart * data.noise)
    ours = eb.LPM("y ~ x + z | g", data, survey_weights="w", offset="shift").fit(cluster="c")
    theirs = smf.wls("I(y - shift) ~ x + z + C(g)", data, weights=data.w)
    theirs = theirs.fit(cov_type="cluster", cov_kwds={"groups": data.c})
    assert_allclose(ours.bse, theirs.bse[["x", "z"]], rtol=1e-6)
