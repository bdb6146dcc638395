"""Analytic derivatives against numerical ones, and the far tails against mpmath."""

import itertools
import multiprocessing
import sys
import threading
import time
from dataclasses import replace

import mpmath as mp
import numpy as np
import pytest
from conftest import simulate
from numpy.testing import assert_allclose
from registry import MODELS, claims, fitted
from scipy import special
from threadpoolctl import threadpool_info, threadpool_limits

import econ_binary as eb
from econ_binary.models.multilevel.likelihood import Multilevel
from econ_binary.numerics import links, threads
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.distributions import log_bivariate_cdf
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import Kernel
from econ_binary.numerics.matrix import Block, Coded, Dummies, Matrix

DEFINITIONS = {  # log F and log(1 − F)
    "logit": (lambda z: -mp.log1p(mp.exp(-z)), lambda z: -mp.log1p(mp.exp(z))),
    "probit": (lambda z: mp.log(mp.ncdf(z)), lambda z: mp.log(mp.ncdf(-z))),
    "cloglog": (lambda z: mp.log(-mp.expm1(-mp.exp(z))), lambda z: -mp.exp(z)),
    "loglog": (lambda z: -mp.exp(-z), lambda z: mp.log(-mp.expm1(-mp.exp(-z)))),
    "cauchit": (
        lambda z: mp.log(mp.atan2(1, -z) / mp.pi),
        lambda z: mp.log(mp.atan2(1, z) / mp.pi),
    ),
}


def objectives():
    found = {name: lambda name=name: fitted(name) for name in MODELS if claims(name, "likelihood")}
    return found | {"loglog": lambda: eb.Binary("y ~ x + z", simulate(), link="loglog").fit()}


@pytest.mark.slow
@pytest.mark.parametrize("name", objectives())
def test_score_and_hessian_are_derivatives_of_the_likelihood(name):
    fit = objectives()[name]()._equations
    objective, spread = fit.problem.objective, np.sqrt(fit.bread.diagonal())
    if isinstance(objective, Multilevel):  # its shortcut for the information has a test of its own
        objective = replace(objective, is_stable=False)
    point = fit.point + 0.1 * spread * np.random.default_rng(0).normal(size=len(spread))
    _, gradient, information = objective.evaluate(point)
    pairs = [
        (objective.evaluate(point + step), objective.evaluate(point - step))
        for step in np.diag(1e-5 * spread)
    ]
    assert_allclose(
        [(up.value - down.value) / 2e-5 for up, down in pairs],
        gradient * spread,
        rtol=1e-6,
        atol=1e-7,
    )
    numerical = np.array([(down.gradient - up.gradient) / 2e-5 for up, down in pairs]) * spread
    assert_allclose(numerical, information * spread * spread[:, None], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("y", [0, 1])
def test_links_are_exact_in_the_tails(name, y):
    grid, function = (
        np.array([-200, -40, -20, -6, -4.7, -1, 0.01, 0.3, 4, 6, 20, 40, 200.0]),
        DEFINITIONS[name][1 - y],
    )
    found = links.LINKS[name]._terms(np.full(len(grid), y), grid)
    with mp.workdps(150):
        expected = [
            [float(sign * mp.diff(function, mp.mpf(z), order)) for z in grid]
            for order, sign in enumerate((1, 1, -1))
        ]
    assert_allclose(found, expected, rtol=1e-8, atol=1e-130)
    links.Link._check(links.LINKS[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("h", "k", "rho"), list(itertools.product([-12, -3, 0.5], [-8, 0, 2], [-0.95, -0.3, 0.6, 0.99]))
)
def test_bivariate_normal_is_accurate_in_the_tails(h, k, rho):
    low, high = min(h, k), max(h, k)

    def log_density(x):
        return mp.log(mp.npdf(x) * mp.ncdf((high - rho * x) / mp.sqrt(1 - mp.mpf(rho) ** 2)))

    with mp.workdps(20):
        knots = [low - gap for gap in (15, 8, 4, 2, 1, 0.5, 0.2, 0.05, 0.01, 0)]
        top = max(map(log_density, knots))
        expected = top + mp.log(
            mp.quad(lambda x: mp.exp(log_density(x) - top), knots, method="gauss-legendre")
        )
    assert log_bivariate_cdf(np.array([1.0 * h]), np.array([1.0 * k]), np.array([rho]))[
        0
    ] == pytest.approx(float(expected), abs=1e-9)


def test_a_matrix_of_codes_acts_as_its_dummies():
    rng = np.random.default_rng(0)
    terms = (
        Coded(rng.integers(0, 4, 50), np.array([7, 1, 2, 3])),
        Coded(rng.integers(0, 2, 50), np.array([5, 6]), rng.normal(size=50)),
    )
    matrix, dense = Matrix(rng.normal(size=(50, 2)), 7, np.array([0, 4]), terms), np.zeros((50, 8))
    dense[:, [0, 4]] = matrix.dense
    dense[np.arange(50), terms[0].slots[terms[0].codes]] = 1
    dense[np.arange(50), terms[1].slots[terms[1].codes]] = terms[1].values
    dense, vector, coefficients = dense[:, :7], rng.normal(size=50), rng.normal(size=7)
    assert_allclose(matrix.toarray(), dense)
    assert_allclose(matrix.times(coefficients), dense @ coefficients)
    assert_allclose(matrix.sums(vector), vector @ dense)
    assert_allclose(matrix.cross(matrix, vector), (dense.T * vector) @ dense, atol=1e-12)


@pytest.mark.parametrize(
    ("scale", "separated"), [(1, False), (30, False), (500, False), (1e4, True)]
)
def test_long_runs_of_a_logit_sum_to_the_definition(scale, separated):
    """Long runs take shortcuts, which must give way where they would overflow or lose digits."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5003, 3))
    point = scale * np.array([0.5, -1, 0.2])
    index = x @ point
    y = (index > 0 if separated else rng.random(len(x)) < 0.4).astype(np.int8)
    kernel = Kernel(Bernoulli(links.LOGIT), (0,), (Basis.unchanged(x.T @ x / len(x)),))
    value, gradient, information = kernel.sums(Block((Matrix.of(x),), y), point, True)
    sign = 2.0 * y - 1
    weights = special.expit(index) * special.expit(-index)
    assert_allclose(value, special.log_expit(sign * index).sum(), rtol=1e-14)
    assert_allclose(gradient, sign * special.expit(-sign * index) @ x, rtol=1e-11)
    assert_allclose(information, x.T * weights @ x, rtol=1e-11)


@pytest.mark.parametrize("width", [1, 3, 4, 7, 21])
def test_cross_products_of_many_rows_are_those_of_numpy(width):
    rng = np.random.default_rng(width)
    x, weights = np.asfortranarray(rng.normal(size=(5003, width))), rng.uniform(size=5003)
    matrix = Matrix.of(x)
    assert_allclose(matrix.cross(matrix, None), x.T @ x, atol=1e-9)
    assert_allclose(matrix.cross(matrix, weights), (x.T * weights) @ x, atol=1e-9)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_sums_by_level_are_those_of_bincount(is_sorted):
    rng = np.random.default_rng(0)
    codes = 2 * rng.integers(3, 900, 300_000, dtype=np.int32)  # most levels have no rows
    codes = np.sort(codes) if is_sorted else codes
    x, weights = rng.normal(size=(len(codes), 2)), rng.uniform(size=len(codes))
    dummies = Dummies((codes,), (2000,))
    assert_allclose(dummies.sums(None), np.bincount(codes, minlength=2000))
    assert_allclose(dummies.sums(x[:, 0] > 0), np.bincount(codes, x[:, 0] > 0, 2000))
    expected = np.bincount(codes, x[:, 1] * weights, 2000)
    assert_allclose(dummies.sums(x, weights)[:, 1], expected, atol=1e-10)


def _sum_of_squares():
    return threads.total(lambda number: number**2, range(50))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_threads(monkeypatch):
    monkeypatch.setattr(threads, "_thread_count", lambda: 2)
    assert _sum_of_squares() == 49 * 50 * 99 // 6
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_sum_of_squares).get(timeout=60) == 49 * 50 * 99 // 6


@pytest.mark.parametrize("stray", [0, 50, 99])
def test_one_row_out_of_order_is_summed_in_its_own_level(stray):
    codes, x = np.arange(100) // 10, np.arange(1.0, 101)
    codes[stray] = 9 - codes[stray]
    assert_allclose(Dummies((codes,), (10,)).sums(x), np.bincount(codes, x))


def test_a_total_is_added_in_order_whichever_thread_is_late(monkeypatch):
    monkeypatch.setattr(threads, "_thread_count", lambda: 2)
    assert threads.total(lambda x: time.sleep(0.05 * (x == "a")) or x, "abcdef") == "abcdef"


@pytest.mark.parametrize("spread", [threads.each, threads.total])
def test_no_work_goes_on_after_an_error_in_a_thread(spread, monkeypatch):
    monkeypatch.setattr(threads, "_thread_count", lambda: 2)
    begun, running = threading.Event(), set()

    def work(item):
        if item == 0:
            begun.wait(1)
            raise ValueError("the first item")
        running.add(item)
        begun.set()
        time.sleep(0.1)
        running.remove(item)

    with pytest.raises(ValueError, match="the first item"):
        list(spread(work, range(9)))
    assert not running


def _blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_gets_its_threads_back_after_a_failed_fit():
    with threadpool_limits(2):
        before, ours = _blas_threads(), threads._thread_count()
        with pytest.raises(ValueError, match="failed"), threads.instead_of_blas(10**6):
            assert _blas_threads() == {1} or ours == 1
            assert threads._thread_count() == ours
            unfinished = threads.each(abs, range(9))
            next(unfinished)
            raise ValueError("failed")
        unfinished.close()
        assert _blas_threads() == before
    with threadpool_limits(1):
        assert threads._thread_count() == 1


@pytest.mark.parametrize("in_order", [True, False])
def test_sums_of_what_effects_leave_are_those_of_the_written_matrix(in_order):
    random = np.random.default_rng(0)
    groups, first, second = (random.integers(size, size=200) for size in (9, 30, 4))
    groups = np.sort(groups) if in_order else groups
    x, effects, weights = (random.normal(size=shape) for shape in [(200, 3), (34, 3), 200])
    left = x - np.hstack([np.eye(30)[first], np.eye(4)[second]]) @ effects
    found = Dummies((first, second), (30, 4)).removed_sums(x, effects, weights, groups, 10)
    assert_allclose(found, np.eye(10)[groups].T * weights @ left, atol=1e-12)


def test_an_overflow_in_another_thread_is_raised_and_leaves_no_partial_sum(monkeypatch):
    monkeypatch.setattr(threads, "_thread_count", lambda: 2)
    begun = threading.Event()

    def work(item):
        if threading.current_thread() is threading.main_thread():
            return begun.wait(5)
        begun.set()
        return np.exp(np.array(1e4))

    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        threads.total(work, range(2))
