"""Other rows, steps, ratios, pairs and unconditional errors, against outside values."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reference.likelihoods import jacobian, logistic
from reference.outside import (
    SAMPLE,
    WEIGHTS,
    cluster_products,
    stored,
    written_out,
)
from scipy import stats
from statsmodels.stats.multitest import multipletests

import econ_binary as eb

R = stored("r_effects_values.json")


@pytest.mark.parametrize("weighting", WEIGHTS)
def test_against_marginaleffects(weighting):
    res = eb.Logit("y ~ x * d + z + I(z**2)", SAMPLE, **WEIGHTS[weighting]).fit(
        cluster="firm", cov_type="cluster"
    )
    theirs, treated = R[weighting], SAMPLE[SAMPLE.d == 1]
    ours = {
        "treated": res.margins("d", data=treated),
        "scenario": res.average_prediction(data=treated.assign(z=1.2 * treated.z)),
        "step": res.margins("z", step=0.5),
        "sd": res.margins("z", step="sd"),
        "pairwise": res.average_prediction(by="level").pairwise(),
    }
    for name, found in ours.items():
        assert_allclose([found.params, found.bse], theirs[name], rtol=1e-6, err_msg=name)
    for kind in ("ratio", "odds_ratio"):
        (logarithm,), (error,) = theirs[kind]
        found = res.contrast({"d": (0, 1)}, kind=kind)
        bounds = stats.norm(logarithm, error).interval(0.95)
        assert_allclose(found.params, np.exp(logarithm))
        assert_allclose(found.bse, np.exp(logarithm) * error, rtol=1e-6)
        assert_allclose(found.conf_int().iloc[0], np.exp(bounds), rtol=1e-6)
        assert_allclose(found.pvalues, 2 * stats.norm.sf(logarithm / error), rtol=1e-5)


@pytest.mark.parametrize("cluster", [None, "firm"])
@pytest.mark.parametrize("weighting", WEIGHTS)
def test_unconditional_errors_are_a_stacked_sandwich(weighting, cluster):
    rows = written_out(weighting)
    x = sm.add_constant(rows[["x", "d"]]).to_numpy()
    y, w, d = rows.y.to_numpy(), rows.w.to_numpy(), rows.d.to_numpy()

    def terms(b):
        p = logistic(x @ b)
        untreated, treated = (logistic(b[0] + b[1] * x[:, 1] + b[2] * own) for own in (0, 1))
        return np.array([b[1] * p * (1 - p), untreated, treated, p, p])

    members = np.array([w, w, w, w * (1 - d), w * d])

    def moments(point):
        b, means = point[:3], point[3:, None]
        return np.vstack([x.T * w * (y - logistic(x @ b)), members * (terms(b) - means)])

    b = sm.GLM(y, x, sm.families.Binomial(), var_weights=w).fit(tol=1e-13).params
    means = (members * terms(b)).sum(axis=1) / members.sum(axis=1)
    point = np.append(b, means)
    bread = np.linalg.inv(jacobian(lambda at: moments(at).sum(axis=1), point))
    units = rows[cluster] if cluster else np.arange(len(rows))
    covariance = (bread @ cluster_products(moments(point).T, units) @ bread.T)[3:, 3:]

    def assert_combination(found, value, gradient):
        assert_allclose(found.params, value)
        assert_allclose(found.bse**2, gradient @ covariance @ gradient, rtol=1e-6)

    model = eb.Logit("y ~ x + d", SAMPLE, **WEIGHTS[weighting])
    res = (
        model.fit(cluster=cluster, cov_type="cluster") if cluster else model.fit(cov_type="robust")
    )
    slope, untreated, treated, first, second = means
    unit = np.eye(5)
    assert_combination(res.margins("x", unconditional=True), slope, unit[0])
    assert_combination(res.margins("d", unconditional=True), treated - untreated, unit[2] - unit[1])
    ratio = res.contrast({"d": (0, 1)}, kind="ratio", unconditional=True)
    gradient = unit[2] / untreated - unit[1] * treated / untreated**2
    assert_combination(ratio, treated / untreated, gradient)
    gap = res.average_prediction(by="d", unconditional=True).pairwise()
    assert_combination(gap, second - first, unit[4] - unit[3])
    assert "unconditional" in str(eb.table([gap]))


@pytest.mark.parametrize(
    ("method", "theirs"), [("holm", "holm"), ("bonferroni", "bonferroni"), ("bh", "fdr_bh")]
)
def test_adjusted_pvalues_against_statsmodels(method, theirs):
    res = eb.LPM("y ~ x * z + d", SAMPLE).fit()
    pairs = res.margins("x", "d", by="copies").pairwise()
    levels = res.average_prediction(by=["copies", "d"]).pairwise()
    for estimates in (pairs, levels):
        raw, found = estimates.pvalues, estimates.adjusted_pvalues(method)
        assert found.index.equals(raw.index) and found.isna().equals(raw.isna())
        assert_allclose(found.dropna(), multipletests(raw.dropna(), method=theirs)[1])
    # The effect of d is its coefficient in every group, so there is nothing to test.
    assert pairs.pvalues.isna().tolist() == (pairs.tidy().term == "d").tolist()


def test_pairs_stay_within_a_term_and_an_outcome(frame):
    res = eb.MNLogit("party ~ x + z + d", frame).fit()
    table = res.margins("x", "z", by="d").pairwise().tidy()
    assert table.outcome.tolist() == list(np.repeat(["green", "left", "right"], 2))
    assert table.term.tolist() == ["x", "z"] * 3
    assert set(table.comparison) == {"(d = 1) - (d = 0)"}
    across = res.margins("x").pairwise().params.index
    assert list(across) == ["[left]x - [green]x", "[right]x - [green]x", "[right]x - [left]x"]


def test_pairs_have_percentile_intervals(frame):
    res = eb.Logit("y ~ x + d", frame).fit(cov_type="bootstrap", reps=20)
    pair = res.average_prediction(at={"d": [0, 1]}).pairwise()
    expected = res.margins("d").conf_int(method="percentile")
    assert_allclose(pair.conf_int(method="percentile"), expected)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda res, data: res.margins().pairwise(), "each term here has one row"),
        (lambda res, data: res.margins("x", by=["firm", "year"]).pairwise(), "pairs, and the lim"),
        (lambda res, data: res.margins().adjusted_pvalues("sidak"), "holm"),
        (lambda res, data: res.margins(unconditional=True), "robust or clustered"),
        (lambda res, data: res.margins(unconditional=True, data=data), "how data= was sampled"),
        (lambda res, data: res.margins(unconditional=True, atmeans=True), "one of the two"),
        (lambda res, data: res.margins("x", step=0), "other than zero"),
        (lambda res, data: res.margins("x", step=1, kind="eyex"), "one of the two"),
        (lambda res, data: res.margins("d", step=1), "numeric column"),
        (lambda res, data: res.margins(data=data.drop(columns="x")), "no column `x`"),
        (lambda res, data: res.margins(data=data.assign(x=np.nan)), "no row to average"),
    ],
)
def test_what_has_no_meaning_is_refused(frame, call, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        call(eb.Logit("y ~ x + d", frame).fit(), frame)


def test_the_oaxaca_blinder_recipe_gives_the_linear_formulas(frame):
    """The manual's recipe. In a linear model the parts are (x̄₁ − x̄₀)'b₀ and x̄₁'(b₁ − b₀)."""
    res = eb.LPM("y ~ d * (x + z)", frame).fit(cov_type="robust")
    cells = res.average_prediction(at={"d": [0, 1]}, by="d", unconditional=True)
    parts = cells.delta_method(lambda p: [p.iloc[1] - p.iloc[0], p.iloc[3] - p.iloc[1]])

    def group(d):
        """Return b and x̄, and each row's influence on the two."""
        x = sm.add_constant(frame.loc[frame.d == d, ["x", "z"]]).to_numpy()
        fit = sm.OLS(frame.y[frame.d == d].to_numpy(), x).fit()
        on_b = x * fit.resid[:, None] @ fit.normalized_cov_params
        return fit.params, x.mean(axis=0), on_b, (x - x.mean(axis=0)) / len(x)

    (b0, x0, on_b0, on_x0), (b1, x1, on_b1, on_x1) = group(0), group(1)
    explained = np.append(on_b0 @ (x1 - x0) - on_x0 @ b0, on_x1 @ b0)
    unexplained = np.append(-on_b0 @ x1, on_b1 @ x1 + on_x1 @ (b1 - b0))
    factor = len(frame) / (len(frame) - len(res.params))
    assert_allclose(parts.params, [(x1 - x0) @ b0, x1 @ (b1 - b0)])
    assert_allclose(parts.bse**2, factor * np.square([explained, unexplained]).sum(axis=1))
