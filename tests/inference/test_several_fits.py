"""jointly() and pool(), and estimates in files."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference.outside import cluster_products
from registry import claims, fitted, having
from scipy import stats

import econ_binary as eb


def influence(formula, rows, frame):
    fit = smf.logit(formula, rows).fit(disp=0)
    terms = pd.DataFrame(fit.model.score_obs(fit.params) @ fit.cov_params().to_numpy(), rows.index)
    return terms.reindex(frame.index, fill_value=0)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_overlapping_fits_have_the_covariance_of_their_stacked_scores(frame, cluster):
    parts = {"a": ("y ~ x", frame[:300]), "b": ("y2 ~ x + z", frame[100:][::-1])}
    errors = {"cluster": cluster, "cov_type": "cluster"} if cluster else {}
    joint = eb.jointly({name: eb.Logit(*part).fit(**errors) for name, part in parts.items()})
    terms = np.hstack([influence(*part, frame) for part in parts.values()])
    cov = cluster_products(terms, frame[cluster] if cluster else frame.index)
    assert_allclose(joint.cov_params(), cov, rtol=1e-6)
    gap, variance = np.diff(joint.params.iloc[[1, 3]]), cov[1, 1] + cov[3, 3] - 2 * cov[1, 3]
    assert joint.wald_test("x", equal=True).statistic == pytest.approx(gap.item() ** 2 / variance)


@pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
@having("errors", predicts=False)
def test_a_fit_joined_with_itself_keeps_its_standard_errors(name):
    res = fitted(name).with_covariance(
        "cluster", cluster="firm" if not claims(name, "long") else "year"
    )
    each = res if claims(name, "odds") else res.margins("x")
    cov = eb.jointly({"a": each, "b": each}).cov_params()
    assert_allclose(cov, np.tile(each.cov_params(), (2, 2)), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({}, {"cluster": "firm"}),
        ({}, {"cluster": ["firm", "year"], "cov_type": "cluster"}),
        ({}, {"time": "year", "lags": 2}),
        ({"freq_weights": "count"}, {"cov_type": "robust"}),
        ({"survey_weights": "weight"}, {"strata": "region", "cluster": "firm"}),
        ({"survey_weights": "weight", "subset": "z > 2"}, {"strata": "region"}),
        ({"survey_weights": "weight"}, {"replicate_weights": "r*_", "replicate_scale": 0.1}),
    ],
)
def test_each_design_carries_over(frame, options, errors):
    rng = np.random.default_rng(0)
    frame = frame.assign(**{f"r{r}_": frame.weight * rng.choice([0.5, 1.5], 400) for r in range(9)})
    res = eb.Logit("y ~ x + d", frame, **options).fit(**errors)
    both = res.risk_ratios(unconditional=True)
    joint = eb.jointly({name: res.risk_ratios(name, unconditional=True) for name in ("x", "d")})
    assert_allclose(joint.cov_params(), both.cov_params(), rtol=1e-6)
    assert_allclose(joint.pvalues, both.pvalues, rtol=1e-6)


def test_independent_trials_are_joined_as_rows(frame):
    counts = frame.groupby(["d", "region"], as_index=False).y.agg(["sum", "size"])
    grouped, plain = (
        eb.jointly({t: eb.Logit(f"{y} ~ {t}", rows, **own).fit() for t in ("d", "d + region")})
        for y, rows, own in (("sum", counts, {"trials": "size"}), ("y", frame, {}))
    )
    assert_allclose(grouped.cov_params(), plain.cov_params(), rtol=1e-6)


def test_what_cannot_be_joined_is_named(frame):
    res = eb.Logit("y ~ x", frame).fit()
    renumbered = eb.Logit("y ~ x", frame[frame.d == 1].reset_index(drop=True)).fit()
    for other, words in (
        (renumbered, "same index labels on different rows"),
        (res.with_covariance(cluster="firm"), "same clusters"),
        (res.odds_ratios(), "cannot be joined"),
        (eb.Estimates.from_values({"x": 1}, bse=[1]), "needs the rows"),
    ):
        with pytest.raises(eb.EconBinaryError, match=words):
            eb.jointly({"a": res, "b": other})


def imputed(frame, model, count=4):
    rng = np.random.default_rng(0)
    guesses = (frame.x.mask(frame.index < 120, rng.normal(size=400)) for _ in range(count))
    return [model(frame.assign(x=x)).fit() for x in guesses]


@pytest.mark.parametrize(("model", "complete"), [(eb.Logit, np.inf), (eb.LPM, 397)])
def test_rubins_rules_with_barnard_and_rubins_degrees_of_freedom(frame, model, complete):
    fits = imputed(frame, lambda rows: model("y ~ x + d", rows))
    b, within = np.array([f.params for f in fits]), np.mean([f.cov_params() for f in fits], axis=0)
    total = within + 1.25 * np.cov(b.T)
    missing = 1.25 * b.var(axis=0, ddof=1) / total.diagonal()
    df = 3 / missing**2
    if complete < np.inf:
        observed = (complete + 1) / (complete + 3) * complete * (1 - missing)
        df = df * observed / (df + observed)
    pooled = eb.pool(fits)
    assert_allclose(pooled.cov_params(), total)
    assert_allclose(pooled.pvalues, 2 * stats.t.sf(abs(b.mean(0)) / np.sqrt(total.diagonal()), df))
    assert pooled.wald_test("x, d").df_denom == int(df[1:].min())


def test_ratios_are_pooled_as_logarithms_and_effects_as_they_are(frame):
    fits = imputed(frame, lambda rows: eb.Logit("y ~ x + d", rows))
    pooled = eb.pool(fits)
    assert_allclose(pooled.odds_ratios().conf_int(), np.exp(pooled.conf_int()))
    effect = np.mean([fit.margins("x").params.item() for fit in fits])
    assert eb.table(pooled, "ame", stars=False).to_frame().loc["x"].item() == f"{effect:.3f}"
    crude = eb.pool([fit.crude() for fit in fits])
    alone = eb.pool(imputed(frame, lambda rows: eb.Logit("y ~ x", rows)))
    assert_allclose(crude.conf_int().loc["x"], alone.conf_int().loc["x"])
    assert np.isnan(crude.cov_params().loc["x", "d"])


def test_effects_that_sum_to_zero_are_tested_after_pooling(frame):
    fits = imputed(frame, lambda rows: eb.MNLogit("party ~ x", rows))
    assert eb.pool(fits).margins().wald_test().df == 2


def test_what_cannot_be_pooled_is_named(frame):
    res = eb.Logit("y ~ x", frame).fit()
    for other, words in (
        (res, "nothing to pool"),
        (eb.Logit("y ~ z", frame).fit(), "`x` and `z`"),
        (eb.Probit("y ~ x", frame).fit(), "same model"),
        (res.margins(), "average marginal effects"),
    ):
        with pytest.raises(eb.EconBinaryError, match=words):
            eb.pool([res, other])


@pytest.mark.parametrize(
    "make",
    [
        lambda fits: eb.pool(fits),
        lambda fits: eb.pool(fits).risk_ratios(),
        lambda fits: eb.jointly({"a": fits[0].margins(), "b": fits[1].margins()}),
        lambda fits: fits[0].average_prediction(by="region").pairwise(),
        lambda fits: fits[0].average_prediction(at={"x": [0, 1]}),
        lambda fits: fits[0].crude().odds_ratios(step="sd"),
        lambda fits: fits[0].with_covariance("bootstrap", reps=20).margins(),
        lambda fits: eb.Estimates.from_values({"a": 1, "b": 2}, bse=[1, 3], df=5),
        lambda fits: eb.Estimates.from_values({"a": 1}),
    ],
)
def test_estimates_come_back_from_a_file(frame, make, tmp_path):
    estimates = make(imputed(frame, lambda rows: eb.Logit("y ~ x + region", rows), 2))
    estimates.save(tmp_path / "estimates.json")
    loaded = eb.load(tmp_path / "estimates.json")
    assert (repr(loaded), str(eb.table(loaded))) == (repr(estimates), str(eb.table(estimates)))
    assert_allclose(loaded.cov_params(), estimates.cov_params(), atol=1e-15)
    if "bootstrap" in repr(loaded):
        assert_allclose(*(each.conf_int(method="percentile") for each in (loaded, estimates)))


@pytest.mark.slow
def test_the_interval_of_a_difference_between_models_covers():
    rng, samples = np.random.default_rng(0), 600

    def difference(rows):
        x, v = rng.normal(size=(2, rows))
        data = pd.DataFrame({"x": x, "z": 0.5 * x + v, "y": x + v + rng.logistic(size=rows) > 0})
        fits = {f: eb.Logit(f"y ~ {f}", data).fit(cov_type="robust") for f in ("x", "x + z")}
        return eb.jointly(
            {f: fit.margins("x", unconditional=True) for f, fit in fits.items()}
        ).pairwise()

    truth = difference(2_000_000).params.item()
    bounds = np.vstack([difference(800).conf_int() for _ in range(samples)])
    missed = np.sum((truth < bounds[:, 0]) | (truth > bounds[:, 1]))
    print(f"misses {missed / samples:.1%}")
    low, high = stats.binom.interval(0.999, samples, 0.05)
    assert low <= missed <= high


@pytest.mark.parametrize("cov_type", ["CR3", "cluster"])
def test_clusters_are_matched_in_any_type_or_refused(mroz, cov_type):
    def joint(first, second):
        fits = {
            name: eb.Logit(formula, mroz.assign(c=ids)).fit(cluster="c", cov_type=cov_type)
            for name, formula, ids in [("a", "inlf ~ educ", first), ("b", "inlf ~ exper", second)]
        }
        return eb.jointly(fits).cov_params()

    codes = mroz.age % 12
    dates, tenths = pd.Timestamp("2020-01-01") + pd.to_timedelta(codes, "D"), codes / 10
    alike = [
        (dates, dates.astype(str)),
        (dates, dates.dt.date),
        (codes + 0.5, codes.map("{}.5".format)),
    ]
    for pair in alike:
        assert_allclose(joint(*pair), joint(codes, codes))
    for pair in [(codes, codes.map("{}.0".format)), (tenths, tenths.astype("float32"))]:
        with pytest.raises(eb.DataError, match="different types"):
            joint(*pair)
