"""The fit with absorbed effects on arrays, against statsmodels and a linear program."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg
from scipy.optimize import linprog

from econ_binary.fixed_effects.absorbed import prune
from econ_binary.fixed_effects.maximising import (
    Panel,
    Separation,
    analyse,
    fewest_variables,
    maximise_panel,
)
from econ_binary.numerics.links import CLOGLOG, LOGIT, PROBIT
from econ_binary.numerics.matrix import Dummies


def simulated(seed, link, people, periods, factors, slopes):
    random = np.random.default_rng(seed)
    n = people * periods
    codes = [np.repeat(np.arange(people), periods), *random.integers(0, 4, (factors - 1, n))]
    dummies = Dummies(tuple(codes), (people, 4, 4)[:factors])
    x = random.normal(size=(n, len(slopes)))
    x[:, -1] = x[:, -1] > 1.2
    index = x @ slopes + dummies.times(0.5 * random.normal(size=sum(dummies.sizes)))
    y = (random.random(n) < link.cdf(index)).astype(int)
    return Panel(link, x, y, dummies).take(prune(dummies, y).kept)


def with_dummies(panel):
    dummies = zip(panel.dummies.codes, panel.dummies.sizes, strict=True)
    return np.hstack([panel.x, linalg.orth(np.hstack([np.eye(size)[c] for c, size in dummies]))])


def separable(panel):
    signed = with_dummies(panel) * (2 * panel.y - 1)[:, None]
    zeros = np.zeros(len(signed))
    return linprog(-signed.sum(axis=0), A_ub=-signed, b_ub=zeros, bounds=(-1, 1)).fun < -1e-6


@pytest.mark.parametrize(("link", "factors"), [(LOGIT, 1), (CLOGLOG, 2), (PROBIT, 3)])
def test_slopes_and_information_are_those_of_the_dummies(link, factors):
    panel = simulated(0, link, 40, 10, factors, np.array([0.6, -0.3, 0.4]))
    found = maximise_panel(panel, *analyse(panel))
    links = sm.families.links
    theirs = {"logit": links.Logit, "probit": links.Probit, "cloglog": links.CLogLog}[link.name]
    model = sm.GLM(panel.y, with_dummies(panel), sm.families.Binomial(theirs()))
    expected = model.fit(tol=1e-14)
    np.testing.assert_allclose(found.slopes, expected.params[:3], rtol=1e-6)
    covariance = np.linalg.inv(-model.hessian(expected.params, observed=True))[:3, :3]
    np.testing.assert_allclose(np.linalg.inv(found.information), covariance, rtol=1e-5, atol=1e-9)
    assert found.value == pytest.approx(expected.llf, rel=1e-10)


@pytest.mark.parametrize(("link", "factors"), [(CLOGLOG, 1), (PROBIT, 2), (LOGIT, 3)])
def test_separation_is_found_where_a_linear_program_finds_it(link, factors):
    verdicts = []
    for seed in range(12):
        panel = simulated(seed, link, 15, 4 + factors, factors, np.array([1.0, -0.5, 1.5]))
        try:
            assert maximise_panel(panel, *analyse(panel)).failure is None, seed
            verdicts.append(False)
        except Separation:
            verdicts.append(True)
        assert verdicts[-1] == separable(panel), seed
    assert set(verdicts) == {False, True}


def test_a_far_outlier_is_no_separation():
    panel = simulated(1, LOGIT, 60, 8, 2, np.array([1.0, 0.5]))
    row = np.flatnonzero(panel.y)[0]
    rest = panel.take(np.arange(len(panel.y)) != row)
    panel.x[row, 0] = 1e9
    found, expected = maximise_panel(panel, *analyse(panel)), maximise_panel(rest, *analyse(rest))
    np.testing.assert_allclose(found.slopes, expected.slopes, rtol=1e-7)


def test_only_the_columns_that_separate_are_named():
    panel = simulated(2, LOGIT, 100, 6, 2, np.array([0.5, 0.5, 0.5, 0.5]))
    noise = np.random.default_rng(3).normal(size=len(panel.y))
    level = panel.dummies.times(np.arange(104.0) % 7)
    panel.x[:, 1], panel.x[:, 2] = 5 * noise + panel.y + level, 5 * noise
    with pytest.raises(Separation) as caught:
        maximise_panel(panel, *analyse(panel))
    names = [("a",), ("b",), ("c",), ("d",)]
    assert sorted(fewest_variables(panel, caught.value, names, np.ones(4))[0]) == ["b", "c"]
