"""The nested logit against R's mlogit, its textbook formula, and a known truth."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import r_data
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import econ_binary as eb

R = json.loads((Path(__file__).parents[2] / "reference/r_choice_values.json").read_text())
TRAVEL = r_data("AER", "TravelMode")
ROLES = {"case": "individual", "alternative": "mode"}
GROUND = {"fly": ["air"], "ground": ["train", "bus", "car"]}
PUBLIC = {"public": ["train", "bus"], "other": ["air", "car"]}

pytestmark = pytest.mark.filterwarnings("ignore:.*above 1")


def nested(nests, data=TRAVEL, terms="gcost + wait", **options):
    return eb.NestedLogit(f"choice ~ {terms}", data, nests=nests, **ROLES, **options)


def relabelled(values):
    def label(name):
        term, _, of = name.replace("(Intercept)", "Intercept").partition(":")
        if term == "iv":
            return f"lambda({of})"
        return f"[{of}]{term}" if of else term

    return pd.Series(values).rename(label)


def probabilities(utilities, lambdas):
    """The textbook's formula for cases × 4, in two nests of two. An absent row is at −∞."""
    powers = np.exp(utilities / np.repeat(lambdas, 2))
    sums = powers.reshape(-1, 2, 2).sum(axis=2)
    shares = np.repeat(sums ** (lambdas - 1), 2, axis=1) * powers
    return shares / (sums**lambdas).sum(axis=1, keepdims=True)


def simulated(cases, lambdas, seed=0, absent=0.0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, cases, 4))
    offered = np.ones((cases, 4), dtype=bool)
    offered[:, [1, 3]] = rng.random((cases, 2)) >= absent
    p = probabilities(np.where(offered, x - 0.5 * z, -np.inf), np.array(lambdas))
    picks = (p.cumsum(axis=1) < rng.random((cases, 1))).sum(axis=1)
    data = pd.DataFrame({"x": x.ravel(), "z": z.ravel()})
    data = data.assign(individual=data.index // 4, mode=data.index % 4)
    data["choice"] = data["mode"] == picks[data.individual]
    return data[offered.ravel()], (x, z, offered, picks)


PAIRS = {"a": [0, 1], "b": [2, 3]}


def test_it_agrees_with_mlogit():
    res, theirs = nested(PUBLIC, case_vars="~ income").fit(), R["nested"]
    params = relabelled(theirs["params"])
    assert res.llf == pytest.approx(theirs["llf"], abs=1e-8)
    assert_allclose(res.params[params.index], params, rtol=1e-5)
    opg = res.with_covariance("opg").bse
    assert_allclose(opg[params.index], relabelled(theirs["opg"])[params.index], rtol=1e-5)
    plain = eb.ConditionalLogit(
        "choice ~ gcost + wait", TRAVEL, case_vars="~ income", **ROLES
    ).fit()
    by_hand = res.lr_test("lambda(public) = 1, lambda(other) = 1")
    for test in (res.iia_test(), res.lr_test(plain), plain.lr_test(res), by_hand):
        assert (test.statistic, test.df) == (pytest.approx(theirs["lr"]), 2)
    assert res.llnull == pytest.approx(plain.llnull)
    dearer = TRAVEL.assign(gcost=TRAVEL.gcost + 20 * (TRAVEL["mode"] == "train"))
    shares = res.predict(dearer).groupby(dearer["mode"]).mean()
    assert shares.to_dict() == pytest.approx(theirs["shares_with_dearer_train"], rel=1e-5)


@pytest.mark.parametrize("option", ["freq_weights", "survey_weights"])
def test_weights_agree_with_mlogit(option):
    res = nested(PUBLIC, case_vars="~ income", **{option: "size"}).fit()
    params = relabelled(R["nested_weighted"]["params"])
    assert_allclose(res.params[params.index], params, rtol=1e-4)


def test_errors_on_unequal_choice_sets_are_those_of_the_textbook_likelihood():
    data, (x, z, offered, picks) = simulated(300, [0.5, 0.8], absent=0.3)
    data = data.assign(town=data.individual % 30).sample(frac=1, random_state=0)
    res = nested(PAIRS, data, "0 + x + z").fit()

    def logs(b):
        p = probabilities(np.where(offered, b[0] * x + b[1] * z, -np.inf), b[2:])
        return np.log(p[np.arange(300), picks])

    b = res.params.to_numpy()
    scores = approx_fprime(b, logs, centered=True)
    bread = np.linalg.inv(-approx_hess3(b, lambda b: logs(b).sum()))
    assert res.llf == pytest.approx(logs(b).sum())
    assert_allclose(scores.sum(axis=0), 0, atol=1e-6)
    assert_allclose(res.cov_params(), bread, rtol=1e-4, atol=1e-8)
    totals = scores.reshape(10, 30, 4).sum(axis=0) @ bread
    clustered = res.with_covariance(cluster="town", cov_type="cluster")
    assert_allclose(clustered.cov_params(), 30 / 29 * totals.T @ totals, rtol=1e-4, atol=1e-8)
    gap = b[2:] - 1
    wald = gap @ np.linalg.solve(clustered.cov_params().iloc[2:, 2:], gap)
    assert clustered.iia_test().statistic == pytest.approx(wald)
    assert res.willingness_to_pay("z").params.to_dict() == pytest.approx({"x": -b[0] / b[1]})


@pytest.mark.parametrize("lambdas", [(0.3, 0.7), (-0.6, 0.7), (-0.3, -0.3), (4, 1)])
@pytest.mark.filterwarnings("ignore:.*below 0")
def test_it_recovers_known_parameters(lambdas):
    res = nested(PAIRS, simulated(3000, lambdas)[0], "0 + x + z").fit()
    assert (res.bse < 0.2 * res.params.abs()).all()
    assert (np.abs(res.params - [1, -0.5, *lambdas]) < 3.3 * res.bse).all()
    assert ("below 0" in repr(res)) == (lambdas[0] < 0)


def test_a_lambda_above_one_is_explained():
    with pytest.warns(eb.EconBinaryWarning, match=r"`lambda\(other\)` is 1.638, above 1"):
        res = nested(PUBLIC, case_vars="~ income").fit()
    assert "`lambda(other)` is" in repr(res) and "`lambda(public)` is" not in repr(res)


def test_a_lambda_without_an_estimate_is_named():
    data, (x, z, _, picks) = simulated(200, [0.5, 0.8])
    best = np.where(picks < 2, (x - 0.5 * z)[:, :2].argmax(axis=1), picks)
    data["choice"] = data["mode"] == best[data.individual]
    with pytest.raises(eb.ConvergenceError, match=r"`lambda\(a\)` runs to 0"):
        nested(PAIRS, data, "0 + x + z").fit()
    apart = data[data["mode"] != np.where(best == 1, 0, 1)[data.individual]]
    with pytest.raises(eb.DataError, match=r"`lambda\(a\)` has no estimate"):
        nested(PAIRS, apart, "0 + x + z").fit()


def test_nests_of_one_are_the_conditional_logit():
    res = nested({mode: mode for mode in TRAVEL["mode"].unique()}).fit()
    plain = eb.ConditionalLogit("choice ~ gcost + wait", TRAVEL, **ROLES).fit()
    pd.testing.assert_frame_equal(res.tidy(), plain.tidy())


@pytest.mark.parametrize(
    ("nests", "message"),
    [
        ({"ground": ["train", "bus", "car"]}, "`air` of `mode` is in no nest"),
        (
            GROUND | {"fly": ["air", "car"]},
            "`car` of `mode` is listed more than once, in `fly` and",
        ),
        (GROUND | {"fly": ["aire"]}, "`fly` has 'aire'.*Did you mean `air`"),
        (GROUND | {"sea": []}, "`sea` is empty"),
        ({"all": ["air", "train", "bus", "car"]}, "holds every alternative"),
        ({"fly": ["air"], "ground": PUBLIC}, "two levels only"),
        ([["air"], ["train", "bus", "car"]], "takes a dict"),
    ],
)
def test_bad_nests_are_refused_by_name(nests, message):
    with pytest.raises(eb.EconBinaryError, match=message):
        nested(nests)


def test_what_belongs_to_the_conditional_logit_is_refused():
    res = nested(GROUND).fit()
    for call, message in [
        (lambda: res.lr_test(nested(PUBLIC).fit()), "Neither model is nested"),
        (lambda: res.iia_test(drop="air"), "takes no drop="),
        (res.odds_ratios, "not an odds ratio"),
        (res.individual_params, "MixedLogit"),
    ]:
        with pytest.raises(eb.EconBinaryError, match=message):
            call()
    with pytest.warns(eb.EconBinaryWarning, match="not χ²"):
        assert np.isnan(res.llr_pvalue)


def test_a_rejection_of_iia_points_to_the_two_models():
    plain = eb.ConditionalLogit("choice ~ gcost + wait", TRAVEL, **ROLES).fit()
    tests = plain.iia_test()
    assert "NestedLogit" in repr(tests) and "MixedLogit" in repr(tests)
    pointing = [("NestedLogit" in repr(own), own.pvalue < 0.05) for own in tests.tests.values()]
    assert set(pointing) == {(True, True), (False, False)}
