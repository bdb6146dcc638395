"""Multilevel models on samples whose parameters are known."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import econ_binary as eb
from econ_binary.estimation.maximising import OptimizerOptions
from econ_binary.models.multilevel.fitting import laplace_bias, multilevel_maximum

pytestmark = pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")

SAMPLES = 100


def grouped(rng, groups, each):
    g = np.repeat(np.arange(groups), each)
    return pd.DataFrame({"g": g, "x": rng.normal(size=len(g))})


def with_outcome(rng, data, index):
    return data.assign(y=1 * (index > rng.logistic(size=len(data))))


def correlated_slope(rng):
    data = grouped(rng, 80, 15)
    a, b = rng.multivariate_normal([-0.3, 0.8], [[1.44, 0.48], [0.48, 1]], 80)[data.g].T
    res = eb.Logit("y ~ x + (1 + x | g)", with_outcome(rng, data, a + b * data.x)).fit()
    # Given the slope's own draw v, the intercept is normal with the mean −0.3 + 0.48·v.
    nodes, weights = special.roots_hermitenorm(30)
    u, v = nodes[:, None], nodes
    x = data.x.to_numpy()[:, None, None]
    index = -0.3 + 0.48 * v + np.sqrt(1.44 - 0.48**2) * u + (0.8 + v) * x
    p = special.expit(index)
    effect = np.mean((p * (1 - p) * (0.8 + v)) @ weights @ weights) / (2 * np.pi)
    return [(res, [-0.3, 0.8, 1.2, 1, 0.4]), (res.margins("x"), [effect])]


def small_nested_groups(rng):
    data = grouped(rng, 300, 3).assign(top=lambda own: own.g // 3)
    index = data.x + rng.normal(0, 1, 100)[data.top] + rng.normal(0, 1.5, 300)[data.g]
    res = eb.Logit("y ~ x + (1 | top/g)", with_outcome(rng, data, index)).fit()
    shares = np.array([1, 3.25]) / (3.25 + np.pi**2 / 3)
    return [(res, [0, 1, 1, 1.5]), (res.icc(), shares)]


def crossed_groups(rng):
    data = grouped(rng, 60, 40).assign(item=np.tile(np.arange(40), 60))
    index = 0.3 + data.x + rng.normal(0, 1, 60)[data.g] + rng.normal(0, 0.7, 40)[data.item]
    res = eb.Logit("y ~ x + (1 | g) + (1 | item)", with_outcome(rng, data, index)).fit()
    return [(res, [0.3, 1, 1, 0.7])]


def ordered_classes(rng):
    data = grouped(rng, 120, 4)
    latent = 0.7 * data.x + rng.normal(size=120)[data.g] + rng.normal(size=len(data))
    res = eb.OrderedProbit("y ~ x + (1 | g)", data.assign(y=np.digitize(latent, [-0.5, 1]))).fit()
    edges = np.subtract.outer([-np.inf, -0.5, 1, np.inf], 0.7 * data.x.to_numpy())
    effects = -0.7 * np.diff(stats.norm.pdf(edges, scale=np.sqrt(2)).mean(axis=1))
    return [(res, [0.7, -0.5, 1, 1]), (res.margins("x"), effects)]


def performance(design, samples=SAMPLES):
    """Return each estimate's bias and standard error, in units of its spread, and its coverage."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(samples):
        for number, (found, truth) in enumerate(design(rng)):
            low, high = found.conf_int().to_numpy().T
            covers = (low < truth) & (truth < high)
            own = pd.DataFrame({"miss": found.params - truth, "se": found.bse, "covers": covers})
            rows.append(own.rename(f"{number}: {{}}".format))
    each = pd.concat(rows).groupby(level=0, sort=False)
    table = each.mean()
    return table.assign(miss=table.miss / each.miss.std(), se=table.se / each.miss.std())


@pytest.mark.slow
@pytest.mark.parametrize(
    "design", [correlated_slope, small_nested_groups, crossed_groups, ordered_classes]
)
def test_the_truth_is_recovered_and_intervals_cover(design):
    table = performance(design)
    assert (table.miss.abs() < 0.5).all(), table
    assert table.se.between(0.8, 1.25).all(), table
    assert (table.covers >= stats.binom.ppf(0.001, SAMPLES, 0.95) / SAMPLES).all(), table


def pooling_pvalue(rng):
    data = grouped(rng, 60, 8)
    return eb.Logit("y ~ x + (1 | g)", with_outcome(rng, data, data.x)).fit().pooling_test().pvalue


def slope_pvalue(rng):
    data = grouped(rng, 40, 15)
    data = with_outcome(rng, data, 0.5 * data.x + rng.normal(size=40)[data.g])
    smaller, larger = (eb.Logit(f"y ~ x + ({z} | g)", data).fit() for z in ("1", "1 + x"))
    return larger.lr_test(smaller).pvalue


@functools.cache
def under_the_null(pvalue, samples):
    rng = np.random.default_rng(0)
    return np.array([pvalue(rng) for _ in range(samples)])


@pytest.mark.slow
def test_the_pooling_test_errs_on_the_safe_side_far_from_its_usual_levels():
    """With 60 groups a variance is estimated at zero in over half the samples, as in lme4."""
    assert np.mean(under_the_null(pooling_pvalue, 300) < 0.25) <= 0.25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pvalue", "samples", "level"),
    [
        (pooling_pvalue, 300, 0.05),
        (slope_pvalue, 150, 0.05),
        (slope_pvalue, 150, 0.25),
    ],
)
def test_the_likelihood_ratio_holds_its_level_on_the_boundary(pvalue, samples, level):
    low, high = stats.binom.interval(0.998, samples, level)
    assert low <= np.sum(under_the_null(pvalue, samples) < level) <= high


def uneven_groups(rng):
    """A few large groups that are alike, and many small ones that are not."""
    large, small = rng.integers(3, 9), rng.integers(15, 60)
    sizes = np.repeat([2000, 4], [large, small])
    effects = np.append(np.zeros(large), rng.normal(0, 2, small))
    events = rng.binomial(sizes, special.expit(effects))
    return pd.DataFrame({"g": range(len(sizes)), "n": sizes, "y": events})


def profile(data, deviation):
    """The highest log-likelihood at this standard deviation, by the trapezoid rule."""
    cells = data.groupby(["n", "y"]).size().reset_index(name="count")
    index, step = np.linspace(-8, 8, 1601, retstep=True)
    index, step = index * min(deviation + 0.1, 3), step * min(deviation + 0.1, 3)
    kernel = np.outer(cells.y, index) + np.outer(cells.n, special.log_expit(-index))

    def loss(mean):
        prior = stats.norm.logpdf(index, mean, deviation) + np.log(step)
        return -cells["count"] @ special.logsumexp(kernel + prior, axis=1)

    return -optimize.minimize_scalar(loss, bounds=(-1, 1), options={"xatol": 1e-3}).fun


@pytest.mark.slow
def test_the_highest_peak_is_found_with_very_uneven_groups():
    rng, with_two_peaks = np.random.default_rng(0), 0
    for _ in range(20):
        data = uneven_groups(rng)
        heights = np.array([profile(data, each) for each in np.geomspace(0.01, 4, 16)])
        rises = np.diff(heights, prepend=-np.inf) > 0
        with_two_peaks += np.sum(rises[:-1] & ~rises[1:]) > 1
        assert eb.Logit("y ~ 1 + (1 | g)", data, trials="n").fit().llf > heights.max() - 1e-3
    assert with_two_peaks >= 10


def small_groups(groups=60, each=4):
    rng = np.random.default_rng(0)
    data = grouped(rng, groups, each).assign(top=lambda own: own.g // 3)
    index = data.x + rng.normal(0, 1.5, groups)[data.g] + rng.normal(size=groups)[data.top]
    return with_outcome(rng, data, index)


def test_a_groups_mean_and_error_are_those_of_its_posterior_even_after_laplace():
    data = small_groups()
    res = eb.Logit("y ~ x + (1 | g)", data).fit(points=1)
    intercept, slope, deviation = res.params
    grid = np.linspace(-15, 15, 601)
    index = np.add.outer(intercept + slope * data.x.to_numpy(), grid)
    each = stats.bernoulli.pmf(data[["y"]], special.expit(index))
    density = each.reshape(60, 4, -1).prod(axis=1) * stats.norm.pdf(grid, scale=deviation)
    mean, square = (density @ grid**power / density.sum(axis=1) for power in (1, 2))
    effects = res.random_effects()
    assert_allclose(effects["mean"], mean, atol=1e-6)
    assert_allclose(effects.std_error, np.sqrt(square - mean**2), atol=1e-6)
    assert_allclose(effects.conf_low + effects.conf_high, 2 * mean, atol=1e-6)


def test_the_error_of_a_random_slopes_effect_is_that_of_a_small_step():
    res = correlated_slope(np.random.default_rng(0))[0][0]
    x = grouped(np.random.default_rng(0), 80, 15).x.to_numpy()[:, None]
    nodes, weights = special.roots_hermitenorm(60)

    def effect(params):
        a, b, first, second, correlation = params

        def average(x):
            variance = first**2 + 2 * correlation * first * second * x + (second * x) ** 2
            return np.mean(special.expit(a + b * x + np.sqrt(variance) * nodes) @ weights)

        return (average(x + 1e-3) - average(x - 1e-3)) / 2e-3 / weights.sum()

    gradient = optimize.approx_fprime(res.params, effect, 1e-6)
    expected = [effect(res.params), np.sqrt(gradient @ res.cov_params() @ gradient)]
    found = res.margins("x")
    assert_allclose([*found.params, *found.bse], expected, rtol=1e-4)


def test_robust_errors_take_the_largest_groups_whole():
    model = eb.Logit("y ~ x + (1 | top/g)", small_groups())
    clustered = model.fit(cov_type="cluster", cluster="top")
    assert_allclose(model.fit(cov_type="robust").bse, clustered.bse)


def test_the_estimate_of_laplaces_bias_is_near_the_true_one():
    """With one term, quadrature shows what the approximation costs."""
    model = eb.Logit("y ~ x + (1 | g)", small_groups(300, 6))
    maximum = multilevel_maximum(model._problem(), OptimizerOptions(), points=1)
    true = model.fit(points=1).params.iloc[-1] - model.fit().params.iloc[-1]
    assert laplace_bias(maximum)[-1] == pytest.approx(true, rel=0.25)
