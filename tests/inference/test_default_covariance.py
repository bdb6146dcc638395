"""Which covariance a fit chooses, what it says of that, and what it withholds."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import simulate
from numpy.testing import assert_allclose
from panels import DATA, grouped
from scipy import linalg, special, stats

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("error")
FRAME = simulate().assign(many=np.arange(400) % 50, fewer=np.arange(400) % 49)
IV = {"endogenous": "x", "instruments": "~ instrument"}


def words(shown):
    return " ".join(str(shown).split())


@pytest.mark.parametrize(
    ("model", "options", "named", "said"),
    [
        (eb.Logit("y ~ x", FRAME), {}, {"cov_type": "nonrobust"}, "classical"),
        (eb.LPM("y ~ x", FRAME), {}, {"cov_type": "HC1"}, "variance changes with x"),
        (eb.LPM("y ~ x", FRAME, **IV), {}, {"cov_type": "HC1"}, "robust"),
        (eb.LPM("y ~ x", FRAME), {"method": "gls"}, {"cov_type": "robust"}, "robust"),
        (eb.LPM("I(z / 4) ~ x", FRAME, fractional=True), {}, {"cov_type": "HC1"}, "robust"),
        (
            eb.Logit("y ~ x", FRAME),
            {"cluster": "fewer"},
            {"cov_type": "CR3"},
            "49 clusters are few",
        ),
        (eb.Logit("y ~ x", FRAME), {"cluster": "many"}, {"cov_type": "cluster"}, "50 clusters"),
        (eb.LPM("y ~ x | many + firm", FRAME), {}, {"cluster": "many"}, "may be related"),
        (eb.LPM("y ~ x | region + firm + many", FRAME), {}, {"cluster": "firm"}, "`firm`"),
        (eb.LPM("y ~ x | region", FRAME), {}, {"cov_type": "robust"}, "robust"),
        (eb.Logit("y ~ x | region", FRAME), {}, {"cov_type": "nonrobust"}, "classical"),
    ],
)
def test_the_choice_and_its_reason(model, options, named, said):
    res, twin = model.fit(**options), model.fit(**options | named)
    assert_allclose(res.conf_int(), twin.conf_int())
    assert said in words(res)
    assert "because" not in words(twin) or "cov_type" not in named


@pytest.mark.parametrize(
    ("options", "said"),
    [({}, "robust"), ({"cluster": "firm"}, "CR3"), ({"cluster": "many"}, "clust")],
)
def test_a_tables_note_says_what_was_chosen(options, said):
    assert said in words(eb.table(eb.LPM("y ~ x", FRAME).fit(**options)))


def test_the_lpms_tests_are_robust_too():
    res, theirs = eb.LPM("y ~ x + region", FRAME).fit(), smf.ols("y ~ x + region", FRAME)
    theirs = theirs.fit(cov_type="HC1", use_t=True)
    assert_allclose(res.pvalues, theirs.pvalues)
    assert res.wald_test().pvalue == pytest.approx(theirs.f_pvalue)


@pytest.mark.parametrize("kind", ["bootstrap", "jackknife"])
def test_resampling_keeps_the_fits_clusters(kind):
    options = {"reps": 20, "seed": 1} if kind == "bootstrap" else {}
    for model, how in (
        (eb.Logit("y ~ x", FRAME), {"cluster": "firm"}),
        (eb.LPM("y ~ x | firm", FRAME), {}),
    ):
        found = model.fit(**how).with_covariance(kind, **options)
        assert found.bse.equals(model.fit(cov_type=kind, cluster="firm", **options).bse)


@pytest.mark.parametrize("states", [8, 40, 100])
@pytest.mark.parametrize(
    ("model", "terms"),
    [(eb.LPM, ""), (eb.Logit, ""), (eb.LPM, "| state + period"), (eb.LPM, "+ C(period) | state")],
)
def test_one_treated_state_gets_no_test(states, model, terms):
    rows = np.arange(states * 40)
    data = simulate(len(rows)).assign(state=rows % states, period=rows // states % 4)
    data["law"] = 1 * ((data.state == 3) & (data.period > 1))
    model = model(f"y ~ x + law {terms}", data)
    with pytest.warns(eb.EconBinaryWarning, match="`law`. It rests on a single cluster"):
        res = model.fit(cluster="state")
    textbook = model.fit(cluster="state", cov_type="cluster")
    assert res.params.equals(textbook.params) and textbook.bse.notna().all()
    for column in (res.bse, res.pvalues):
        assert column.index[column.isna()].tolist() == ["law"]
    assert np.isnan(res.margins("law").bse.item()) and res.margins("x").bse.item() > 0
    row = eb.table(res).to_frame().loc["law"].item()
    assert row.endswith("‡") and "*" not in row
    with pytest.raises(eb.DataError, match="no standard error"):
        res.wald_test("law")


def test_a_dummy_for_one_row_gets_no_robust_error():
    data = FRAME.assign(alone=1 * (FRAME.index == 7))
    with pytest.warns(eb.EconBinaryWarning, match="no standard error for `alone`"):
        res = eb.LPM("y ~ x + alone", data).fit()
    assert res.bse.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("term", ["C(kidslt6)", "C(kidslt6, Treatment(3))"])
@pytest.mark.parametrize("cluster", [None, "age"])
def test_a_level_with_one_outcome_is_not_taken_as_exactly_known(mroz, term, cluster):
    res = eb.LPM(f"inlf ~ {term}", mroz).fit(cluster=cluster)
    with warnings.catch_warnings(action="ignore"):  # as the base, it has a variance of zero
        plain = res.with_covariance("CR3" if cluster else "HC1")
    levels = res.design_matrices()[1].groupby(mroz.kidslt6).first().to_numpy()
    added = np.diag(levels @ (res.cov_params() - plain.cov_params()).to_numpy() @ levels.T)
    # None of the three mothers of three works, and Agresti and Coull's share is 2 of 7.
    assert_allclose(added, [0, 0, 0, 2 / 7 * 5 / 7 / 3], atol=1e-12)
    assert "all have one outcome" in words(res)


@pytest.mark.parametrize(("rows", "uniform"), [([7000, 7001], True), ([0, 7001], False)])
def test_such_a_level_is_judged_by_all_its_rows_however_late_they_come(rows, uniform):
    data = simulate(8000).assign(rare=0)
    data.loc[rows, ["rare", "y"]] = [[1, 0], [1, 0 if uniform else 1]]
    res = eb.LPM("y ~ rare", data).fit()
    plain = smf.ols("y ~ rare", data).fit(cov_type="HC1").bse["rare"] ** 2
    assert_allclose(res.bse["rare"] ** 2 - plain, uniform * (2 / 6 * 4 / 6 / 2), atol=1e-12)


@pytest.mark.parametrize(("kind", "rows"), [("freq_weights", 8), ("survey_weights", 8**2 / 30)])
def test_such_a_level_is_as_large_as_its_weights_make_it(mroz, kind, rows):
    # Weights of 1, 2 and 5 are 8 copies, or Kish's (sum of w)² / (sum of w²) persons.
    data = mroz.assign(w=1)
    data.loc[data.kidslt6 == 3, "w"] = [1, 2, 5]
    res = eb.LPM("inlf ~ C(kidslt6)", data, **{kind: "w"}).fit()
    level = res.design_matrices()[1][data.kidslt6 == 3].iloc[0].to_numpy()
    share = 2 / (rows + 4)
    assert_allclose(level @ res.cov_params().to_numpy() @ level, share * (1 - share) / rows)


@pytest.mark.parametrize("cluster", [None, "age"])
def test_the_crosscheck_names_what_was_added_for_such_a_level(mroz, cluster):
    assert eb.LPM("inlf ~ educ + C(kidslt6)", mroz).fit(cluster=cluster).crosscheck().ok


def test_the_bootstrap_does_not_test_one_treated_state():
    data = FRAME.assign(law=1 * (FRAME.firm == 3))
    with pytest.warns(eb.EconBinaryWarning) as said:
        res = eb.LPM("y ~ x + law", data).fit(cluster="firm", cov_type="bootstrap", reps=50)
    assert "rests on a single cluster" in " ".join(str(own.message) for own in said)
    assert res.bse.isna().tolist() == [False, False, True]
    assert res.conf_int(method="percentile").loc["law"].isna().all()


@pytest.mark.parametrize("cov_type", [None, "cluster"])
def test_a_level_with_dummies_for_the_clusters_has_the_error_of_a_mean(cov_type):
    data = FRAME.assign(id=FRAME.many)
    with pytest.warns(eb.EconBinaryWarning) if cov_type is None else np.errstate():
        res = eb.LPM("y ~ x + C(id)", data).fit(cluster="id", cov_type=cov_type)
    absorbed = eb.LPM("y ~ x | id", data).fit()
    totals = (data.y - data.y.mean()).groupby(data.id).sum() / len(data)
    expected = np.sqrt(50 / 49 * (totals**2).sum())
    assert absorbed.average_prediction().bse.item() == pytest.approx(expected, rel=0.01)
    unconditional = None if cov_type is None else True
    found = res.average_prediction(unconditional=unconditional).bse.item()
    assert found == pytest.approx(expected, rel=0.08)  # least squares counts the dummies in n − k


def test_effects_under_a_link_count_the_sampling_of_the_absorbed_groups():
    model = eb.Logit("y ~ x + d | id", DATA)
    res, named = model.fit(), model.fit(cluster="id", cov_type="cluster")
    assert res.margins().bse.equals(res.margins(unconditional=True).bse)
    assert named.margins().bse.equals(named.margins(unconditional=False).bse)
    assert "take the groups as given" in words(res.margins(unconditional=False))


def counts(spread, rows=80):
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=rows), rng.integers(20, 60, rows)
    chance = special.expit(0.5 * x + spread * rng.normal(size=rows))
    return pd.DataFrame({"x": x, "n": n, "k": rng.binomial(n, chance)})


def binomial(data):
    outcome = np.column_stack([data.k, data.n - data.k])
    return sm.GLM(outcome, sm.add_constant(data.x), sm.families.Binomial()).fit(tol=1e-13)


def test_counts_like_independent_trials_keep_classical_errors():
    theirs = binomial(data := counts(0))
    assert stats.chi2.sf(theirs.pearson_chi2, theirs.df_resid) > 0.05
    assert_allclose(eb.Logit("k ~ x", data, trials="n").fit().conf_int(), theirs.conf_int())


def test_overdispersed_counts_get_hc3_with_t():
    theirs = binomial(data := counts(0.8))
    res = eb.Logit("k ~ x", data, trials="n").fit()
    steps = theirs.model.score_obs(theirs.params) @ theirs.cov_params().to_numpy()
    steps /= 1 - theirs.get_hat_matrix_diag()[:, None]
    assert_allclose(res.cov_params(), steps.T @ steps, rtol=1e-6)
    assert_allclose(res.pvalues, 2 * stats.t.sf(np.abs(res.params / res.bse), 80 - 2))
    assert f"{theirs.pearson_chi2 / 78:.1f} times as much" in words(res)
    assert_allclose(res.with_covariance("nonrobust").bse, theirs.bse)


def test_overdispersed_counts_never_get_errors_below_the_classical_ones():
    data = counts(0.8)
    data["calm"] = 1 * (data.index < 4)
    data.loc[:3, ["x", "n", "k"]] = [0, 40, 20]  # equal rows leave no residuals
    res = eb.Logit("k ~ 0 + C(calm) + x", data, trials="n").fit()
    classical = res.with_covariance("nonrobust").bse
    with pytest.warns(eb.EconBinaryWarning, match="zero by construction"):
        assert (res.with_covariance("HC3").bse < classical).any()
    assert (res.bse >= classical * (1 - 1e-9)).all()


def binomial_on(data, *names):
    outcome, x = np.column_stack([data.k, data.n - data.k]), sm.add_constant(data[list(names)])
    return sm.GLM(outcome, x, sm.families.Binomial()).fit(tol=1e-13)


def raised(matrix, floor):
    ratios, vectors = linalg.eigh(matrix, floor)
    assert ratios.min() < 1 < ratios.max()
    return floor @ (vectors * np.maximum(ratios, 1)) @ vectors.T @ floor


@pytest.mark.parametrize(("fewest", "kind"), [(19, "CR3"), (20, "cluster")])
def test_two_ways_get_cr3_under_20_clusters(fewest, kind):
    data = grouped([20] * 60).assign(year=np.arange(1200) % fewest)
    assert eb.LPM("y ~ x", data).fit(cluster=["id", "year"]).cov_type == kind


def test_the_floor_leaves_other_directions_as_they_are():
    data = counts(0.8).assign(calm=1 * (np.arange(80) < 4))
    data.loc[:3, ["x", "n", "k"]] = [0, 40, 20]
    theirs = binomial_on(data, "calm", "x")
    classical = theirs.cov_params().to_numpy()
    steps = theirs.model.score_obs(theirs.params) @ classical
    steps /= 1 - theirs.get_hat_matrix_diag()[:, None]
    res = eb.Logit("k ~ calm + x", data, trials="n").fit()
    assert_allclose(res.cov_params(), raised(steps.T @ steps, classical), rtol=1e-6)


def test_a_row_of_counts_with_its_own_parameter_gets_the_dispersion():
    data = counts(0.8).assign(alone=1 * (np.arange(80) == 7))
    theirs = binomial_on(data, "alone", "x")
    classical = theirs.cov_params().to_numpy()
    steps = theirs.model.score_obs(theirs.params) @ classical
    expected = raised(steps.T @ steps * 80 / 77, classical * theirs.pearson_chi2 / 77)
    res = eb.Logit("k ~ alone + x", data, trials="n").fit()
    assert_allclose(res.cov_params(), expected, rtol=1e-6)


def test_pearsons_test_decides_at_five_percent():
    found = []
    for spread in np.linspace(0.05, 0.3, 11):
        theirs = binomial_on(data := counts(spread), "x")
        found.append(pvalue := stats.chi2.sf(theirs.pearson_chi2, theirs.df_resid))
        kind = eb.Logit("k ~ x", data, trials="n").fit().cov_type
        assert kind == ("HC3" if pvalue < 0.05 else "nonrobust")
    assert any(0.01 < pvalue < 0.05 for pvalue in found) and max(found) > 0.05


def test_one_separated_dummy_gives_firths_sandwich_a_floor():
    data = grouped([8] * 60).assign(rare=1 * (np.arange(480) % 40 == 0))
    data.loc[data.rare == 1, "y"] = 1
    res = eb.FirthLogit("y ~ x + rare", data).fit(cluster="id")
    x = sm.add_constant(data[["x", "rare"]]).to_numpy()
    p = special.expit(x @ res.params.to_numpy())
    classical = np.sqrt(np.linalg.inv(x.T * (p * (1 - p)) @ x)[2, 2])
    assert res.with_covariance("cluster", cluster="id").bse["rare"] < 0.7 * classical
    assert res.bse["rare"] == pytest.approx(classical, rel=0.02)


def test_two_sorted_waves_on_top_of_each_other_share_their_clusters():
    data = simulate(12_000).assign(id=np.arange(12_000) % 6000 // 20)
    theirs = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": data.id})
    assert_allclose(eb.LPM("y ~ x", data).fit(cluster="id").bse, theirs.bse)
