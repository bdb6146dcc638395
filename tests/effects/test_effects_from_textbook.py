"""Weighted effects and their errors in every likelihood model, against its textbook form."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.likelihoods import MODELS, fitted, solved
from reference.outside import SAMPLE, WEIGHTS, assert_estimates, assert_test, quadratic_form
from scipy import special, stats

STEP = 1e-4

pytestmark = pytest.mark.parametrize("weighting", WEIGHTS)
one_row_per_case = pytest.mark.parametrize("name", [n for n in MODELS if n != "ConditionalLogit"])


def predicted(truth, b, **settings):
    """Return outcomes × rows, with some columns set."""
    columns = {name: value + np.zeros(truth.n) for name, value in settings.items()}
    rows = SimpleNamespace(**(vars(truth.rows) | columns))
    return (truth.model.predicts or truth.model.cells)(b, rows)


def slope(truth, b, name="x", **settings):
    centre = settings.pop(name, getattr(truth.rows, name))
    up, down = (predicted(truth, b, **settings, **{name: centre + h}) for h in (STEP, -STEP))
    return (up - down) / (2 * STEP)


def averaged(truth, per_row):
    values, covariance = truth.delta(lambda b: per_row(b) @ truth.w / truth.w.sum())
    moved = np.abs(values) > 0  # an equation without the variable has no effect to report
    return values[moved], np.sqrt(covariance.diagonal())[moved]


def assert_average(found, truth, per_row):
    assert_estimates(found, *averaged(truth, per_row), rtol=2e-6)


def assert_bounded_in_log_odds(low, high, p, error, level):
    bounds = stats.norm.interval(level, special.logit(p), error / (p * (1 - p)))
    assert_allclose([low, high], special.expit(bounds), rtol=1e-6)


@one_row_per_case
def test_slopes_and_changes(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    assert_average(res.margins("x"), truth, lambda b: slope(truth, b))
    assert_average(
        res.margins("d"), truth, lambda b: predicted(truth, b, d=1) - predicted(truth, b, d=0)
    )
    assert_average(
        res.contrast({"x": (-1, 2)}, at={"d": 1}),
        truth,
        lambda b: predicted(truth, b, x=2, d=1) - predicted(truth, b, x=-1, d=1),
    )
    assert_average(
        res.interaction("x", "d"), truth, lambda b: slope(truth, b, d=1) - slope(truth, b, d=0)
    )


@one_row_per_case
def test_average_predictions(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    table = res.average_prediction().tidy()
    p, error = averaged(truth, lambda b: predicted(truth, b))
    assert_allclose([table.estimate, table.std_error], [p, error], rtol=1e-6)
    assert_bounded_in_log_odds(table.conf_low, table.conf_high, p, error, 0.95)


@one_row_per_case
def test_the_interval_of_one_prediction(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    table = res.predict_interval(SAMPLE.head(1), alpha=0.1)
    found = {
        key: np.ravel(table[key]) for key in ("estimate", "std_error", "conf_low", "conf_high")
    }
    p, covariance = truth.delta(lambda b: predicted(truth, b)[:, 0])
    error = np.sqrt(covariance.diagonal())
    assert_allclose([found["estimate"], found["std_error"]], [p, error], rtol=1e-6)
    if name not in ("Logit", "Probit", "CLogLog"):
        assert_bounded_in_log_odds(found["conf_low"], found["conf_high"], p, error, 0.9)
        return
    row = np.array([1, SAMPLE.x[0], SAMPLE.d[0]])
    indexes = stats.norm.interval(0.9, row @ truth.b, np.sqrt(row @ truth.default @ row))
    bounds = [predicted(truth, [index, 0, 0])[:, 0] for index in indexes]
    assert_allclose([found["conf_low"], found["conf_high"]], bounds, rtol=1e-6)


@pytest.mark.parametrize("name", ["Probit", "MNLogit"])
def test_proportional_effects_and_effects_at_the_means(name, weighting):
    res, truth = fitted(name, weighting), solved(name, weighting)
    x = truth.rows.x
    forms = {
        "dyex": lambda b: slope(truth, b) * x,
        "eydx": lambda b: slope(truth, b) / predicted(truth, b),
        "eyex": lambda b: slope(truth, b) * x / predicted(truth, b),
    }
    for kind, per_row in forms.items():
        assert_average(res.margins("x", kind=kind), truth, per_row)
    assert_average(
        res.margins("d", kind="eydx"),
        truth,
        lambda b: np.log(predicted(truth, b, d=1) / predicted(truth, b, d=0)),
    )
    assert_average(res.margins("d", discrete=False), truth, lambda b: slope(truth, b, "d"))
    means = {key: np.average(truth.frame[key], weights=truth.w) for key in ("x", "d")}
    assert_average(res.margins("x", atmeans=True), truth, lambda b: slope(truth, b, **means))


def test_effects_by_group_and_their_equality(weighting):
    res, truth = fitted("Logit", weighting), solved("Logit", weighting)
    members = np.array([truth.w * (truth.rows.level == level) for level in range(3)])

    def by_group(b):
        return members @ slope(truth, b)[0] / members.sum(axis=1)

    found, (values, covariance) = res.margins("x", by="level"), truth.delta(by_group)
    assert_estimates(found, values, np.sqrt(covariance.diagonal()), rtol=1e-6)
    assert_allclose(found.cov_params(), covariance, rtol=1e-6)
    statistic = quadratic_form(*truth.delta(lambda b: np.diff(by_group(b))))
    assert_test(found.wald_test(equal=True), statistic, 2, rtol=1e-5)


def test_the_effects_of_an_attribute(weighting):
    res, truth = fitted("ConditionalLogit", weighting), solved("ConditionalLogit", weighting)
    prices = ["price0", "price1", "price2"]

    def slopes(b):
        return np.array([slope(truth, b, price) for price in prices])

    def elasticities(b):
        return slopes(b) * truth.frame[prices].T.to_numpy()[:, None] / predicted(truth, b)

    for found, per_row in ((res.margins("price"), slopes), (res.elasticities(), elasticities)):
        values, errors = averaged(truth, lambda b, per_row=per_row: np.vstack(per_row(b)))
        table = found.tidy().sort_values(["alternative", "outcome"])
        assert_allclose([table.estimate, table.std_error], [values, errors], rtol=1e-6)
    assert_average(res.margins("x"), truth, lambda b: slope(truth, b))
    values, covariance = truth.delta(lambda b: -b[1:] / b[0])
    found = res.willingness_to_pay("price")
    assert_estimates(found, values, np.sqrt(covariance.diagonal()), rtol=1e-6)


def test_the_predictions_of_a_choice(weighting):
    res, truth = fitted("ConditionalLogit", weighting), solved("ConditionalLogit", weighting)
    table = res.average_prediction(at={"x": 1}).tidy()
    expected = averaged(truth, lambda b: predicted(truth, b, x=1))
    assert_allclose([table.estimate, table.std_error], expected, rtol=1e-6)
    first = res.predict_interval()[res.rows_used()["case"] == res.rows_used()["case"].min()]
    p, covariance = truth.delta(lambda b: predicted(truth, b)[:, 0])
    error = np.sqrt(covariance.diagonal())
    assert_allclose([first.estimate, first.std_error], [p, error], rtol=1e-6)
    assert_bounded_in_log_odds(first.conf_low, first.conf_high, p, error, 0.95)
