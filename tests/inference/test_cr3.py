"""The jackknife in one step, against refits and against statsmodels' scores and Hessians."""

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import grouped
from reference.outside import SAMPLE, WEIGHTS, assert_estimates, assert_test, quadratic_form, stored
from registry import data_for, fit, having

import econ_binary as eb

FEW = SAMPLE.assign(state=SAMPLE.firm % 8, era=SAMPLE.year % 5)


def jackknifed(changes):
    changes = np.array(changes)
    return changes.T @ changes * (len(changes) - 1) / len(changes)


def one_steps(name, data, ids):
    """Return b − b₋g from one Newton step on the rows without each cluster."""
    b = getattr(smf, name)("y ~ x + d", data).fit(disp=0, tol=1e-13).params.to_numpy()
    others = [getattr(smf, name)("y ~ x + d", data[ids != own]) for own in ids.unique()]
    return [np.linalg.solve(model.hessian(b), model.score(b)) for model in others]


def test_least_squares_equals_the_jackknife_of_r():
    res = eb.LPM("y ~ x + d", SAMPLE).fit(cluster="firm")
    assert_estimates(res, res.params, stored("r_grouped_values.json")["jackknife"]["LPM"], df=29)


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + d", {}),
        ("y ~ x + d | state", {}),
        ("y ~ x + d | firm + era", {}),
        ("y ~ x + d | era", {}),
        ("y ~ x + d", {"endogenous": "x", "instruments": "~ i1 + i2"}),
    ],
)
def test_least_squares_equals_its_refits(formula, options, weighting):
    def model(rows):
        return eb.LPM(formula, rows, **options, **WEIGHTS[weighting])

    res = model(FEW).fit(cluster="state")
    changes = [res.params - model(FEW[FEW.state != own]).fit().params for own in range(8)]
    assert_allclose(res.cov_params(), jackknifed(changes), rtol=1e-6)


@pytest.mark.parametrize("name", ["logit", "probit"])
def test_a_link_takes_one_newton_step(name):
    res = getattr(eb, name.title())("y ~ x + d", FEW).fit(cluster="state")
    covariance = jackknifed(one_steps(name, FEW, FEW.state))
    assert_allclose(res.cov_params(), covariance, rtol=1e-6)
    assert_estimates(res, res.params, np.sqrt(covariance.diagonal()), df=7, rtol=1e-6)
    # Hotelling's T², from 8 clusters, is an F on 2 and 6.
    t_squared = quadratic_form(res.params.iloc[1:], covariance[1:, 1:])
    assert_test(res.wald_test(), t_squared * 6 / (2 * 7), 2, 6, rtol=1e-6)


def test_two_ways_with_few_clusters_add_their_jackknives():
    res = eb.Logit("y ~ x + d", FEW).fit(cluster=["state", "era"])
    textbook = res.with_covariance("cluster", cluster=["state", "era"])
    extra = sum(
        jackknifed(one_steps("logit", FEW, FEW[way]))
        - res.with_covariance("cluster", cluster=way).cov_params()
        for way in ("state", "era")
    )
    assert_allclose(res.cov_params(), textbook.cov_params() + extra, rtol=1e-6)


def test_an_unconditional_average_is_the_jackknife_of_the_average():
    def average(rows):
        res = smf.ols("y ~ x * d", rows).fit()
        return res.predict(rows.assign(d=1)).mean() - res.predict(rows.assign(d=0)).mean()

    changes = [[average(FEW) - average(FEW[FEW.state != own])] for own in range(8)]
    found = eb.LPM("y ~ x * d", FEW).fit(cluster="state").margins("d", unconditional=True)
    assert found.bse.item() == pytest.approx(np.sqrt(jackknifed(changes).item()), rel=0.01)


@pytest.mark.parametrize("model", [eb.LPM, eb.Logit])
def test_dask_gives_the_same(model):
    fits = [model("y ~ x + d", data).fit(cluster="state") for data in (FEW, dd.from_pandas(FEW, 3))]
    assert_allclose(*(res.cov_params() for res in fits))
    assert_allclose(*(res.margins(unconditional=True).bse for res in fits))


@pytest.mark.slow
@having("errors", but="skewed simulated", predicts=False)
def test_every_model_is_near_its_refits(name):
    res = fit(name, data_for(name)).with_covariance(cluster="firm")
    assert res.cov_type == "CR3"
    ratios = res.bse / res.with_covariance("jackknife").bse
    assert abs(ratios.median() - 1) < 0.05


def test_a_large_cluster_moves_an_average_as_leaving_it_out_would():
    data = grouped([400, 100, 50, 30, 20, 20])
    b = smf.ols("y ~ x", data).fit().params
    changes = []
    for own in range(6):
        rest = data[data.id != own]
        step = b - smf.ols("y ~ x", rest).fit().params
        changes.append([b.x * (data.x.mean() - rest.x.mean()) + step @ [1, data.x.mean()]])
    found = eb.LPM("y ~ x", data).fit(cluster="id").average_prediction(unconditional=True)
    assert found.bse.item() == pytest.approx(np.sqrt(jackknifed(changes).item()))


def test_a_dropped_cluster_keeps_its_place_in_an_unconditional_average():
    def average(rows):
        res = smf.logit("y ~ x + C(id)", rows[rows.id > 0]).fit(disp=0)
        return res.params.x * np.sum(res.predict() * (1 - res.predict())) / len(rows)

    data = grouped([150] * 8)
    data.loc[data.id == 0, "y"] = 0
    first, last = (
        eb.Logit("y ~ x | id", rows).fit(cluster="id", correct_bias=False).margins().bse.item()
        for rows in (data, data.assign(id=(data.id - 1) % 8).sort_values("id"))
    )
    changes = [[average(data) - average(data[data.id != own])] for own in range(8)]
    assert first == pytest.approx(np.sqrt(jackknifed(changes).item()), rel=0.03)
    assert first == pytest.approx(last)
