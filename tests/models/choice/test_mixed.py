"""The mixed logit against R's mlogit, its likelihood by quadrature, and a known truth."""

import functools
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tqdm
from conftest import r_data
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import econ_binary as eb

R = json.loads((Path(__file__).parents[2] / "reference/r_choice_values.json").read_text())
ROLES = {"case": "case", "alternative": "option"}
TERMS = "y ~ 0 + size + time + I(-price)"
RANDOM = {"time": "normal", "price": "lognormal"}
TRUTH = np.array([0.5, -1.0, 0.0, 1.0, 1.0])

pytestmark = pytest.mark.filterwarnings("ignore:Simulation noise")


def simulated(persons, cases, truth=TRUTH, seed=0):
    """Three options, of which the last is sometimes absent."""
    rng = np.random.default_rng(seed)
    rows = np.arange(persons * cases * 3)
    data = pd.DataFrame(rng.normal(size=(len(rows), 3)), columns=["size", "time", "price"])
    data = data.assign(option=rows % 3, case=rows // 3, person=rows // (3 * cases))
    data = data[(data.option < 2) | (rng.random(len(rows)) < 0.7)]
    z = rng.normal(size=(2, persons))[:, data.person]
    utility = truth[0] * data["size"] + (truth[1] + truth[3] * z[0]) * data.time
    utility += rng.gumbel(size=len(data)) - np.exp(truth[2] + truth[4] * z[1]) * data.price
    return data.assign(y=utility == utility.groupby(data.case).transform("max"))


def mixed(data, random=RANDOM, panel="person", **options):
    return eb.MixedLogit(TERMS, data, random=random, panel=panel, **ROLES, **options)


PANEL = simulated(60, 5).assign(town=lambda t: t.person % 20, weight=lambda t: 1 + t.person % 3)


@functools.cache
def panel_fit():
    """The error of a lognormal's s rests on the few draws in its tail, so it takes many."""
    return mixed(PANEL).fit(draws=16_384)


def by_quadrature(b, data=PANEL):
    """Return each row's log probability at each node, and the nodes' weights and coefficients."""
    nodes = np.linspace(-4.8, 4.8, 25)  # an even grid follows a sharp peak better than Gauss's
    weights = np.exp(-(nodes**2) / 2) * (nodes[1] - nodes[0])
    u, v = np.repeat(nodes, 25), np.tile(nodes, 25)
    beta = np.array([b[0] + 0 * u, b[1] + b[3] * u, np.exp(b[2] + b[4] * v)])
    utilities = (data[["size", "time", "price"]].to_numpy() * [1, 1, -1]) @ beta
    codes = pd.factorize(data.case)[0]
    firsts = np.unique(codes, return_index=True)[1]
    logs = utilities - np.logaddexp.reduceat(utilities, firsts)[codes]
    return logs, np.outer(weights, weights).ravel() / (2 * np.pi), beta


def likelihoods_at_nodes(b):
    logs, weights, _ = by_quadrature(b)
    return np.exp(logs[PANEL.y].reshape(60, 5, -1).sum(axis=1)) * weights


def log_likelihoods(b):
    return np.log(likelihoods_at_nodes(b).sum(axis=1))


def test_it_agrees_with_mlogit_on_unscaled_prices():
    """Prices are in the thousands. The two programs use different draws."""
    attributes, theirs = ["price", "time", "change", "comfort"], R["mixed_normal"]
    data = pd.wide_to_long(r_data("Ecdat", "Train"), attributes, "rownames", "alt").reset_index()
    data["y"] = data.choice == "choice" + data.alt.astype(str)
    roles = {"case": "rownames", "alternative": "alt", "panel": "id"}
    random = {"time": "normal", "change": "normal"}
    model = eb.MixedLogit("y ~ 0 + price + time + change + comfort", data, random=random, **roles)
    res = model.fit(draws=512)
    assert_allclose((res.params - list(theirs["params"].values())) / res.bse, 0, atol=0.25)
    assert res.llf == pytest.approx(theirs["llf"], abs=1)


@pytest.mark.slow
def test_the_likelihood_and_its_errors_are_those_of_quadrature():
    res = panel_fit()
    b = res.params.to_numpy()
    assert list(res.params.index[2:]) == ["I(-price)", "sd(time)", "sd(I(-price))"]
    scores = approx_fprime(b, log_likelihoods, centered=True)
    bread = np.linalg.inv(-approx_hess3(b, lambda b: log_likelihoods(b).sum()))
    assert res.llf == pytest.approx(log_likelihoods(b).sum(), abs=0.05)
    assert_allclose(bread @ scores.sum(axis=0) / res.bse, 0, atol=0.03)
    assert_allclose(res.bse, np.sqrt(bread.diagonal()), rtol=0.02)
    totals = scores.reshape(3, 20, 5).sum(axis=0) @ bread
    expected = np.sqrt(20 / 19 * np.sum(totals**2, axis=0))
    assert_allclose(
        res.with_covariance(cluster="town", cov_type="cluster").bse, expected, rtol=0.02
    )
    assert_allclose(
        res.with_covariance("robust").bse,
        res.with_covariance(cluster="person", cov_type="cluster").bse,
    )


@pytest.mark.parametrize("panel", ["person", None])
def test_the_hessian_is_that_of_the_simulated_likelihood(panel):
    res = mixed(PANEL, panel=panel, freq_weights="weight").fit(draws=32)
    objective, point = res._equations.problem.objective, res._equations.point + 0.1
    _, gradient, information = objective.evaluate(point)
    for found, part in [(gradient, 0), (-information, 1)]:
        slopes = approx_fprime(
            point, lambda b, i: objective.evaluate(b)[i], 1e-5, (part,), {}, True
        )
        assert_allclose(found, slopes, rtol=1e-6, atol=1e-6)


def test_weights_count_whole_persons():
    res = mixed(PANEL, freq_weights="weight").fit(draws=512)
    weights = PANEL.groupby("person").weight.first().to_numpy()
    scores = weights @ approx_fprime(res.params.to_numpy(), log_likelihoods, centered=True)
    assert_allclose(res.cov_params() @ scores / res.bse, 0, atol=0.15)
    assert res.nobs == 600 and "120 persons" in repr(res)


def test_predictions_and_individual_coefficients_are_those_of_quadrature():
    res = panel_fit()
    b = res.params.to_numpy()
    new = PANEL[PANEL.option > 0].drop(columns=["person", "y"])
    logs, weights, beta = by_quadrature(b, new)
    assert_allclose(res.predict(new), np.exp(logs) @ weights, atol=1e-3)
    posterior = likelihoods_at_nodes(b)
    found = res.individual_params()
    assert found.index.name == "person" and list(found) == ["time", "I(-price)"]
    expected = posterior @ beta[1:].T / posterior.sum(axis=1)[:, None]
    assert_allclose(found, expected, atol=0.02)
    inverse_price = stats.lognorm(b[4], scale=np.exp(-b[2])).mean()
    assert_allclose(res.willingness_to_pay("price").params, b[:2] * inverse_price, rtol=1e-8)


def test_elasticities_and_their_errors_follow_from_quadrature():
    res, rows = panel_fit(), PANEL.head(60)[lambda t: t.case < 20]

    def elasticities(b):
        def logs(factor):
            dearer = rows.assign(price=rows.price * np.where(rows.option == 0, factor, 1))
            own, weights, _ = by_quadrature(b, dearer)
            return pd.Series(special.logsumexp(own, axis=1, b=weights), rows.index)

        return ((logs(1.001) - logs(0.999)) / 0.002).groupby(rows.option).mean().to_numpy()

    b = res.params.to_numpy()
    found = res.margins("price", kind="eyex", data=rows).tidy().query("alternative == 0")
    jacobian = approx_fprime(b, elasticities, 1e-4, centered=True)
    errors = np.sqrt(np.diag(jacobian @ res.cov_params().to_numpy() @ jacobian.T))
    assert_allclose(found.estimate, elasticities(b), atol=2e-3)
    assert_allclose(found.std_error, errors, rtol=0.02)


def test_extreme_attributes_neither_overflow_nor_vanish():
    res = mixed(PANEL, {"time": "normal"}).fit(draws=32)
    new = PANEL[PANEL.case == 0].head(2).assign(size=[0, 5000.0])
    assert_allclose(res.predict(new), [0, 1], atol=1e-12)
    slope = res.margins("size", kind="eydx", data=new).params.iloc[0]
    assert slope == pytest.approx(res.params["size"])
    objective, point = res._equations.problem.objective, res._equations.point
    far, farther = (objective.evaluate(size * point).value for size in (1e4, 1e5))
    assert farther / far == pytest.approx(10, rel=1e-3)


@pytest.mark.parametrize(("persons", "cases"), [(400, 6), (3000, 1)])
def test_it_recovers_known_parameters(persons, cases):
    res = mixed(simulated(persons, cases), panel="person" if cases > 1 else None).fit(draws=128)
    assert (res.bse < 0.25).all()
    assert (np.abs(res.params - TRUTH) < 3.3 * res.bse).all()
    assert res.iia_test().pvalue < 0.01


def test_the_order_of_the_rows_and_their_units_do_not_matter():
    data = PANEL.assign(person="p" + PANEL.person.astype(str))
    res = mixed(data).fit(draws=128)
    other = data.sample(frac=1, random_state=0).assign(price=lambda t: 1e6 * t.price)
    twin = mixed(other, dict(reversed(RANDOM.items()))).fit(draws=128)
    assert_allclose(twin.params + np.log([1, 1, 1e6, 1, 1]), res.params, atol=1e-8)
    assert_allclose(twin.bse, res.bse, rtol=1e-7)
    pd.testing.assert_series_equal(twin.individual_params().time, res.individual_params().time)
    assert mixed(data).fit(draws=128, seed=1).llf != res.llf


def test_a_standard_deviation_is_positive_and_may_be_zero():
    res = mixed(PANEL).fit(draws=64)
    negative = mixed(PANEL).fit(draws=64, start={"sd(time)": -1})
    assert_allclose(negative.params, res.params, atol=1e-7)
    # Everyone makes the same choices from the same sets, so tastes vary less than by chance.
    one = simulated(1, 12)
    same = pd.concat([one.assign(person=i, case=one.case + 12 * i) for i in range(20)])
    plain = eb.ConditionalLogit(TERMS, same, **ROLES).fit()
    for seed in range(4):
        res = mixed(same, {"time": "normal"}).fit(draws=128, seed=seed)
        assert 0 <= res.params["sd(time)"] < 0.01 and "`sd(time)` is at zero" in repr(res)
        assert_allclose(res.params[:3], plain.params, rtol=1e-3)
        assert res.lr_test(plain).statistic == pytest.approx(res.iia_test().statistic, abs=1e-9)
    replicates = res.with_covariance("bootstrap", reps=3).bootstrap_params
    assert (replicates["sd(time)"] >= 0).all()


def test_noise_is_measured_and_reported():
    model = mixed(PANEL)
    fits = [model.fit(draws=128, seed=seed) for seed in range(6)]
    estimates = np.array([res.params / panel_fit().bse for res in fits])
    actual = np.sqrt(2) * estimates.std(axis=0, ddof=1).max()  # of a difference of two fits
    reported = np.mean([res._rule.noise for res in fits])
    assert 0.5 < reported / actual < 2
    assert f"{fits[0]._rule.noise:.2f} standard errors" in repr(fits[0])


def test_draws_are_added_until_the_noise_is_small(monkeypatch):
    monkeypatch.setattr("econ_binary.models.choice.mixed.DRAWS", 8)
    res = mixed(PANEL).fit()
    assert mixed(PANEL).fit(draws=8)._rule.noise > 0.3 > res._rule.noise
    assert (abs(res.params - panel_fit().params) < 0.6 * panel_fit().bse).all()
    monkeypatch.setattr("econ_binary.models.choice.mixed.MOST_DEFAULT_DRAWS", 8)
    with pytest.raises(eb.ConvergenceError, match="With 8 draws"):
        mixed(PANEL).fit()


def test_the_jackknife_leaves_out_whole_persons():
    data = PANEL.assign(third=PANEL.person % 3)

    def without(third):  # a weight next to zero keeps everyone's draws
        rows = data.assign(weight=np.where(data.third == third, 1e-10, 1))
        return mixed(rows, {"time": "normal"}, survey_weights="weight").fit(draws=32).params

    res = mixed(data, {"time": "normal"}).fit(draws=32, cov_type="jackknife", cluster="third")
    changes = np.array([without(third) - res.params for third in range(3)])
    assert_allclose(res.bse, np.sqrt(2 / 3 * np.sum(changes**2, axis=0)), rtol=1e-5)


def test_a_panel_is_saved_and_split_by_person(tmp_path):
    res, new = panel_fit(), PANEL.drop(columns="person").head(50)
    res.save(tmp_path / "fit.json")
    twin = eb.load(tmp_path / "fit.json")
    assert repr(twin) == repr(res) and twin.predict(new).equals(res.predict(new))
    assert repr(twin.willingness_to_pay("price")) == repr(res.willingness_to_pay("price"))
    assert repr(twin.iia_test()) == repr(res.iia_test())
    with pytest.raises(eb.DataError, match="fit the model again"):
        twin.individual_params()
    options = {"folds": 2, "fit_options": {"draws": 32}}
    found, by_person = (eb.cross_validate(res.model, groups=g, **options) for g in (None, "person"))
    pd.testing.assert_frame_equal(found.scores, by_person.scores)


def test_memory_is_bounded_by_blocks():
    data = simulated(6000, 1)
    res = mixed(data, panel=None).fit(draws=16)
    wide = mixed(data, panel=None)._replace(_simulation=(512, 0))._problem()
    tracemalloc.start()
    wide.objective.evaluate(res._equations.point)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) * 512 * 8 / 2  # half of one array of rows × draws, even on 8 threads


def test_a_long_fit_shows_its_progress(monkeypatch, capsys):
    bar = tqdm.tqdm
    monkeypatch.setattr(tqdm, "tqdm", lambda **own: bar(**own | {"delay": 0, "mininterval": 0}))
    mixed(PANEL).fit(draws=32)
    assert "Mixed logit, pass 3: 100%" in capsys.readouterr().err


def test_tests_and_ratios_know_the_distributions():
    res = panel_fit()
    assert res.wald_test("time").df == 2 and res.wald_test().df == 2
    for test in (res.wald_test, res.lr_test):
        with pytest.raises(eb.EconBinaryError, match="never zero"):
            test("price")
    normal = mixed(PANEL, {"price": "normal"}).fit(draws=32)
    assert "has no mean" in repr(normal.willingness_to_pay("price"))
    with pytest.raises(eb.EconBinaryError, match="Neither model is nested"):
        res.lr_test(normal)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"random": {"tme": "normal"}}, "Did you mean `time`"),
        ({}, {"random": {"time": "uniform"}}, "Choose from 'normal', 'lognormal'"),
        ({}, {"random": ["time"]}, "takes a dict"),
        ({}, {"random": {"time": "lognormal"}}, r"as in I\(-time\)"),
        ({}, {"random": {"price": "normal", "I(-price)": "normal"}}, "more than once"),
        ({}, {"panel": "persn"}, "Did you mean `person`"),
        ({"time": PANEL["size"]}, {}, "`time` is omitted as collinear"),
        ({"case": PANEL.case % 5}, {}, "needs an id of its own"),
        ({"weight": 1 + PANEL.case}, {"survey_weights": "weight"}, "varies within `person`"),
        ({"town": PANEL.case % 7}, {}, "`town` varies within `person`"),
    ],
)
def test_bad_input_is_refused_by_name(changes, options, message):
    with pytest.raises(eb.EconBinaryError, match=message):
        mixed(PANEL.assign(**changes), **options).fit(draws=16, cluster="town")


def test_a_lognormal_coefficient_is_reported_by_its_own_mean():
    res = mixed(PANEL).fit(draws=32)
    price = stats.lognorm(res.params["sd(I(-price))"], scale=np.exp(res.params["I(-price)"]))
    words = " ".join(repr(res).split())
    assert f"Its median is {price.median():.4g}, and its mean {price.mean():.4g}." in words
    found = res.willingness_to_pay("size").params["I(-price)"]
    assert found == pytest.approx(-price.mean() / res.params["size"])
