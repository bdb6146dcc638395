"""TreatmentEffect: against stacked equations that are differentiated numerically, and the truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reference.outside import cluster_products
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime

import econ_binary as eb

METHODS = ["ra", "ipw", "ipwra", "aipw"]
LINKS = {"logit": (stats.logistic, "Logit"), "probit": (stats.norm, "Probit")}


def by_hand(frame, link, method, on):
    """Return the two means, and each row's influence on them."""
    law, family = LINKS[link][0], sm.families.Binomial(getattr(sm.families.links, LINKS[link][1])())
    x, z = (sm.add_constant(frame[names].to_numpy()) for names in (["x", "z"], ["x", "d"]))
    y, d, s = frame.y.to_numpy(), frame.y2.to_numpy(), frame.weight.to_numpy()
    target = d if on == "treated" else np.ones(len(d))

    def weights(gamma):
        e = law.cdf(z @ gamma)
        return (d / e + (1 - d) / (1 - e)) * (e if on == "treated" else 1)

    def score(design, outcome, b):
        p = law.cdf(design @ b)
        return design * ((outcome - p) * law.pdf(design @ b) / (p * (1 - p)))[:, None]

    def equations(theta):
        gamma, *betas, means = np.split(theta, [3, 6, 9])
        w, columns, last = weights(gamma), [score(z, d, gamma)], []
        for arm, (beta, mean) in enumerate(zip(betas, means, strict=True)):
            inside, m = d == arm, law.cdf(x @ beta)
            columns.append(score(x, y, beta) * (inside * (w if method == "ipwra" else 1))[:, None])
            if method == "ipw" or (on, arm) == ("treated", 1):
                last.append(inside * w * (y - mean))
            else:
                last.append(target * (m - mean) + (method == "aipw") * inside * w * (y - m))
        return np.column_stack([*columns, *last]) * s[:, None]

    theta = np.zeros(11)
    theta[:3] = sm.GLM(d, z, family, var_weights=s).fit().params
    for _ in range(12):
        slope = approx_fprime(theta, lambda t: equations(t).sum(axis=0), centered=True)
        theta -= np.linalg.solve(slope, equations(theta).sum(axis=0))
    return theta[-2:], -np.linalg.solve(slope, equations(theta).T)[-2:].T


@pytest.mark.slow
@pytest.mark.parametrize("on", ["all", "treated"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("link", LINKS)
def test_it_solves_the_stacked_equations(frame, link, method, on):
    means, influence = by_hand(frame, link, method, on)
    model = eb.TreatmentEffect("y ~ x + z", "y2 ~ x + d", frame, link=link, survey_weights="weight")
    res = model.fit(method=method, on=on, cluster="firm", cov_type="cluster")
    contrasts = np.array([[-1, 1], [1, 0], [0, 1]])
    cov = cluster_products(influence, frame.firm)
    assert_allclose(res.params, contrasts @ means, rtol=1e-6)
    assert_allclose(res.cov_params(), contrasts @ cov @ contrasts.T, rtol=1e-5)
    assert res.pvalues.isna().tolist() == [False, True, True]
    for kind, logs, slopes in (
        ("risk", np.log(means), 1 / means),
        ("odds", special.logit(means), 1 / means / (1 - means)),
    ):
        gradient = slopes * [-1, 1]
        expected = np.diff(logs) + np.array([-1, 1]) * 1.959964 * np.sqrt(gradient @ cov @ gradient)
        assert_allclose(res.ratio(kind).conf_int().iloc[0], np.exp(expected), rtol=1e-5)


def test_adjustment_under_a_survey_is_the_effect_in_the_interacted_logit(frame):
    design, weights = {"strata": "region", "cluster": "firm"}, {"survey_weights": "weight"}
    res = eb.TreatmentEffect("y ~ x + z", "d ~ 1", frame, **weights).fit(method="ra", **design)
    effect = eb.Logit("y ~ d * (x + z)", frame, **weights).fit(**design).margins("d")
    assert_allclose(res.conf_int().iloc[:1], effect.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("on", ["all", "treated"])
def test_the_balance_table_and_the_overlap(frame, on):
    res = eb.TreatmentEffect("y ~ d", "y2 ~ x", frame).fit(method="ra", on=on)
    e = sm.Logit(frame.y2, sm.add_constant(frame.x)).fit(disp=0).predict()
    frame["w"] = np.where(frame.y2, 1 / e, 1 / (1 - e)) * (e if on == "treated" else 1)
    arms, found = [rows for _, rows in frame.groupby("y2")], res.balance().tidy().set_index("term")
    for name, ddof in (("x", 1), ("d", 0)):
        spread = np.sqrt(np.mean([arm[name].var(ddof=ddof) for arm in arms]))
        expected = []
        for weighted in (False, True):
            a, b = (np.average(arm[name], weights=arm.w**weighted) for arm in arms)
            expected += [a, b, (b - a) / spread]
        assert_allclose(found.loc[name], expected, rtol=1e-6)
        assert res.balance().to_frame().loc[name].iloc[5] == f"{expected[5]:.3f}"
    effective = [f"{arm.w.sum() ** 2 / (arm.w**2).sum():.0f}" for arm in arms]
    assert res.balance().to_frame().loc["Effective rows"].tolist()[3:5] == effective
    drawn = res.plot_overlap().patches[-1].get_data().values
    assert_allclose(drawn, np.histogram(e[frame.y2 == 1], 40, (0, 1))[0] / frame.y2.sum())


def test_a_row_that_carries_the_weights_is_named(frame):
    frame.loc[123, ["x", "y2"]] = -8, 1
    model = eb.TreatmentEffect("y ~ z", "y2 ~ x", frame)
    for method in ("ipw", "aipw", "ipwra"):
        with pytest.raises(
            eb.DataError, match=r"the index 123 \(propensity.*subset=.*on='treated'"
        ):
            model.fit(method=method)
    assert model.fit(on="treated").nobs == 400


@pytest.mark.parametrize(
    ("formulas", "change", "errors", "words"),
    [
        (("y ~ x + d", "d ~ x"), {}, {}, "Remove it from the first"),
        (("y ~ x", "d ~ y"), {}, {}, "is the outcome"),
        (("y ~ x", "d ~ v"), {"v": "(d == 0) & (z > 3)"}, {}, "no counterpart"),
        (("y ~ v", "d ~ x"), {"v": "(d == 0) & (z > 3)"}, {}, "no treated row is like"),
        (("y ~ v", "d ~ x"), {"v": "(z > 3) & (y + d < 2)"}, {}, "Among the treated, `v` predicts"),
        (("y ~ x", "d ~ x"), {"y": "y * d"}, {}, "Every untreated row has"),
        (("y ~ x", "d ~ x"), {"firm": "firm * (1 - d)"}, {"cluster": "firm"}, "one cluster"),
    ],
)
def test_what_has_no_answer_is_named(frame, formulas, change, errors, words):
    data = frame.assign(**{name: frame.eval(code) for name, code in change.items()})
    with pytest.raises(eb.EconBinaryError, match=words):
        eb.TreatmentEffect(*formulas, data).fit(**errors)


def population(rng, rows):
    x, v = rng.uniform(-1.5, 1.5, (2, rows))
    data = pd.DataFrame({"x": x, "v": v, "d": rng.random(rows) < special.expit(x**2 - 1 + 0.5 * v)})
    without, treated = (
        special.expit(0.9 * x**2 - 1 + 0.5 * v + a * (0.6 + 0.5 * v)) for a in (0, 1)
    )
    return data.assign(
        y=rng.random(rows) < np.where(data.d, treated, without), gain=treated - without
    )


@pytest.mark.slow
@pytest.mark.parametrize("on", ["all", "treated"])
@pytest.mark.parametrize("wrong", ["neither", "outcome", "treatment"])
def test_intervals_cover_if_a_needed_model_is_right(wrong, on):
    rng, samples = np.random.default_rng(list(f"{wrong} {on}".encode())), 400
    everyone = population(rng, 2_000_000)
    truth = everyone.gain[everyone.d | (on == "all")].mean()
    terms = ["x + v" if wrong == model else "I(x**2) + v" for model in ("outcome", "treatment")]
    found = {method: [] for method in METHODS}
    for _ in range(samples):
        model = eb.TreatmentEffect(f"y ~ {terms[0]}", f"d ~ {terms[1]}", population(rng, 1500))
        for method, rows in found.items():
            res = model.fit(method=method, on=on)
            rows.append((res.params.iloc[0] - truth, res.bse.iloc[0]))
    low, high = stats.binom.interval(0.999, samples, 0.05)
    for method, rows in found.items():
        gaps, errors = np.transpose(rows)
        missed, z = np.sum(np.abs(gaps) > 1.96 * errors), gaps.mean() / stats.sem(gaps)
        print(f"{method}: bias {gaps.mean():.4f}, misses {missed / samples:.1%}")
        if (wrong, method) in (("outcome", "ra"), ("treatment", "ipw")):
            assert z > 20
        else:
            assert abs(z) < 3.5 and low <= missed <= high
