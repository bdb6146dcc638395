"""The likelihoods of groups, against their definitions and numerical derivatives."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

from econ_binary.models.panel.conditional import Chamberlain
from econ_binary.models.panel.quadrature import LOG_CDFS, Quadrature
from econ_binary.numerics.groups import Groups, in_batches
from econ_binary.numerics.matrix import Block, Matrix


def draw(sizes, share=0.4, seed=0):
    """Return shuffled rows in which every group has both outcomes."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    y = (rng.random(len(groups)) < share).astype(float)
    starts = np.cumsum(sizes) - sizes
    y[starts], y[starts + 1] = 0, 1
    order = rng.permutation(len(y))
    return rng.normal(size=(len(y), 2)), y[order], groups[order]


def evaluate(likelihood, x, y, groups, point):
    """Return the value, the gradient and the information, with group g weighted by g + 1."""
    value = gradient = information = 0
    for batch in in_batches(Block((Matrix.of(x),), y), Groups(groups, groups.max() + 1)):
        weights = batch.groups + 1.0
        terms = likelihood(batch, batch.indexes(point[:2]), point)
        slopes = batch.design.sums((terms.slopes * weights[:, None]).ravel())
        if len(point) == 3:
            slopes = np.append(slopes, terms.sigma_slopes @ weights)
        value += terms.values @ weights
        gradient += slopes
        information += terms.information(batch.regressors(), weights)
    return value, gradient, information


def conditional(batch, index, point):
    return Chamberlain(batch.y, index, batch.real)


def integrated(link, points):
    return lambda batch, index, point: Quadrature(LOG_CDFS[link], batch.y, index, point[2], points)


def assert_derivatives(likelihood, data, point):
    _, gradient, information = evaluate(likelihood, *data, point)
    for j, step in enumerate(1e-5 * np.eye(len(point))):
        up, down = (evaluate(likelihood, *data, point + sign * step) for sign in (1, -1))
        assert (up[0] - down[0]) / 2e-5 == pytest.approx(gradient[j], rel=1e-7, abs=1e-6)
        np.testing.assert_allclose((down[1] - up[1]) / 2e-5, information[j], rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("scale", [0, 1, 30, 3000])
def test_conditional_likelihood_equals_the_sum_over_placements(scale):
    x, y, groups = draw([2, 2, 3, 5, 8, 9, 10, 11])
    beta = scale * np.array([0.7, -0.4])
    value = gradient = information = 0
    for g in range(8):
        own, events = x[groups == g], y[groups == g]
        totals = np.array([sum(c) for c in itertools.combinations(own, int(events.sum()))])
        chances = special.softmax(totals @ beta)
        centred = totals - chances @ totals
        value += (g + 1) * (events @ own @ beta - special.logsumexp(totals @ beta))
        gradient += (g + 1) * (events @ own - chances @ totals)
        information += (g + 1) * (centred.T * chances) @ centred
    ours = evaluate(conditional, x, y, groups, beta)
    for got, expected in zip(ours, (value, gradient, information), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize("share", [0.0, 0.02, 0.5, 0.999])
@pytest.mark.parametrize("scale", [1, 40])
def test_long_groups_equal_the_recursion_in_logs(share, scale):
    x, y, groups = draw([60, 2500, 2900], share)
    beta = scale * np.array([0.7, -0.4])
    expected = 0
    for g in range(3):
        index, events = x[groups == g] @ beta, y[groups == g]
        sums = np.append(0.0, np.full(int(events.sum()), -np.inf))
        for value in index:
            sums[1:] = np.logaddexp(sums[1:], sums[:-1] + value)
        expected += (g + 1) * (events @ index - sums[-1])
    assert evaluate(conditional, x, y, groups, beta)[0] == pytest.approx(expected, rel=1e-11)
    if scale == 1:
        assert_derivatives(conditional, (x, y, groups), beta)


@pytest.mark.parametrize(("link", "law"), [("logit", stats.logistic), ("probit", stats.norm)])
def test_quadrature_equals_the_integral(link, law):
    x, y, groups = draw([2, 4, 9, 10, 300])
    y[groups == 1] = 0
    point = np.array([0.7, -0.4, 1.8])
    u = np.linspace(-9, 9, 3001)
    expected = 0
    for g in range(5):
        index, signs = x[groups == g] @ point[:2], 2 * y[groups == g] - 1
        density = law.cdf(signs * (index + point[2] * u[:, None])).prod(axis=1) * stats.norm.pdf(u)
        expected += (g + 1) * np.log(integrate.simpson(density, x=u))
    value = evaluate(integrated(link, 96), x, y, groups, point)[0]
    assert value == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("points", [1, 2, 7])
@pytest.mark.parametrize("sigma", [0.0, 0.6, -3.0])
def test_quadrature_derivatives_follow_the_moving_nodes(link, points, sigma):
    x, y, groups = draw([2, 4, 9, 10, 40])
    y[groups == 1] = 0
    assert_derivatives(integrated(link, points), (x, y, groups), np.array([0.7, -0.4, sigma]))
