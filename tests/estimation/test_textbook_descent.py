"""``fit(method="gd", standardize=False)`` against the loop that a student would write."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import econ_binary as eb

CURVES = {eb.Logit: stats.logistic, eb.Probit: stats.norm}


def descend(y, x, curve, rate, steps, start=0.0):
    """Return a row per step: the log-likelihood, the mean gradient's length, and b."""
    b, rows, sign = np.zeros(x.shape[1]) + start, [], 2 * y - 1
    for _ in range(steps + 1):
        z = sign * (x @ b)
        gradient = x.T @ (sign * np.exp(curve.logpdf(z) - curve.logcdf(z))) / len(y)
        rows.append([curve.logcdf(z).sum(), np.linalg.norm(gradient), *b])
        b = b + rate * gradient
    return np.array(rows)


def failed_history(model, **options):
    with pytest.raises(eb.ConvergenceError, match="standardize=True") as caught:
        model.fit(method="gd", standardize=False, **options)
    return caught.value.history.drop(columns=["iteration", "step"])


@pytest.mark.parametrize("model", CURVES)
def test_a_converged_history_is_the_loop(frame, model):
    res = model("y ~ x + d", frame).fit(method="gd", standardize=False, learning_rate=1)
    y, x = (part.to_numpy() for part in res.design_matrices())
    history = res.history.drop(columns=["iteration", "step"])
    assert_allclose(history, descend(y, x, CURVES[model], 1, len(history) - 1), atol=1e-10)
    assert_allclose(
        res.params,
        getattr(smf, model.__name__.lower())("y ~ x + d", frame)
        .fit(disp=0)
        .params[res.params.index],
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("formula", "rate"),
    [
        ("inlf ~ educ + age", 1e-3),
        ("inlf ~ educ + age", 0.5),  # it overshoots
        ("inlf ~ educ + I(age + 1e5)", 1e-10),  # the working basis is orthogonalised
        ("inlf ~ C(kidslt6 > 0) + age + I(age**2) + I(age**3) + I(age**4)", 1e-13),
    ],
)
def test_a_failed_history_is_the_loop(mroz, formula, rate):
    model = eb.Logit(formula, mroz)
    y, x = (part.to_numpy() for part in model.fit().design_matrices())
    history = failed_history(model, learning_rate=rate, maxiter=12)
    assert_allclose(history, descend(y, x, stats.logistic, rate, 12), rtol=1e-6)


def test_a_start_and_frequency_weights_are_honoured(frame):
    rows = frame.loc[frame.index.repeat(frame["count"])]
    x, start = np.column_stack([np.ones(len(rows)), rows.z]), [0.3, -0.2]
    model = eb.Logit("y ~ z", frame, freq_weights="count")
    history = failed_history(model, learning_rate=0.1, maxiter=5, start=start)
    assert_allclose(history, descend(rows.y.to_numpy(), x, stats.logistic, 0.1, 5, start))


def test_the_softmax_takes_the_textbook_steps(frame):
    history = failed_history(eb.MNLogit("level ~ z", frame), learning_rate=0.1, maxiter=5)
    x, b = np.column_stack([np.ones(len(frame)), frame.z]), np.zeros((3, 2))
    for _ in range(5):
        errors = np.eye(3)[frame.level] - special.softmax(x @ b.T, axis=1)
        b[1:] += 0.1 * (errors.T @ x)[1:] / len(x)
    assert_allclose(history.iloc[-1, 2:], b[1:].ravel())


def test_cutpoints_start_near_the_class_shares(frame):
    model = eb.OrderedLogit("level ~ x", frame)
    res = model.fit(method="gd", standardize=False, learning_rate=1)
    shares = np.bincount(frame.level).cumsum()[:-1] / len(frame)
    assert_allclose(res.history[res.params.index].iloc[0], [0, *special.logit(shares)], atol=1e-3)
    assert_allclose(res.params, model.fit().params, atol=1e-6)


@pytest.mark.parametrize("model", [eb.Logit, eb.Probit, eb.CLogLog])
def test_a_huge_rate_is_reported_as_diverging(mroz, model):
    with pytest.raises(eb.ConvergenceError, match="diverges"):
        model("inlf ~ educ + faminc", mroz).fit(
            method="gd", standardize=False, learning_rate=100, maxiter=50
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"standardize": False}, "method='gd'"),
        ({"standardize": False, "method": "bfgs"}, "method='gd'"),
        ({"standardize": "no", "method": "gd"}, "True or False"),
    ],
)
def test_misuse_is_refused(frame, options, message):
    with pytest.raises(eb.EconBinaryError, match=message):
        eb.Logit("y ~ x", frame).fit(**options)
