"""The overfitting curve's metrics, baseline and limits."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import econ_binary as eb

FAMILY = "y ~ poly(x, {degree})"


@pytest.fixture
def hump():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 300)
    return pd.DataFrame({"x": x, "y": 1 * (rng.random(300) < special.expit(2 - 6 * x**2))})


def test_the_log_loss_is_that_of_statsmodels_on_the_same_splits(hump):
    hump["half"] = np.arange(len(hump)) % 2
    curve = eb.overfitting_curve(
        eb.Logit, FAMILY, hump, [2], metric="log_loss", folds=2, groups="half"
    )

    def loss(y, p):
        return -np.log(np.where(y, p, 1 - p)).mean()

    expected = []
    for half in (0, 1):
        train, test = hump[hump.half == half], hump[hump.half != half]
        fit = smf.logit("y ~ x + I(x**2)", train).fit(disp=0)
        expected.append(
            [-fit.llf / len(train), loss(test.y, fit.predict(test)), loss(test.y, train.y.mean())]
        )
    row = curve.tidy().iloc[0]
    assert [row.train_log_loss, row.log_loss, curve.baseline] == pytest.approx(np.mean(expected, 0))
    assert row.std_error == pytest.approx(np.sqrt(1 / 2 + 1) * np.std(expected, 0, ddof=1)[1])


@pytest.mark.parametrize("metric", ["accuracy", "log_loss", "brier", "auc"])
def test_every_metric_finds_the_true_degree_and_draws_the_baseline(hump, metric):
    curve = eb.overfitting_curve(eb.Logit, FAMILY, hump, [1, 2, 3], metric=metric, folds=5)
    assert (curve.best, curve.beats_baseline) == (2, True)
    assert "Best: degree 2" in repr(curve)
    lines = {line.get_label(): line.get_ydata() for line in curve.plot().lines}
    assert lines["Baseline (guessing)"][0] == curve.baseline
    assert list(lines["Test, ± 1 SE"]) == list(curve.tidy()[metric])


@pytest.mark.parametrize("metric", ["accuracy", "log_loss"])
def test_it_says_when_nothing_beats_guessing(hump, metric):
    noise = hump.sort_values("x").assign(y=np.resize([0, 0, 1], len(hump)))
    curve = eb.overfitting_curve(eb.Logit, FAMILY, noise, [1, 2], metric=metric, folds=5)
    assert not curve.beats_baseline and type(curve.best) is int
    assert "No degree beats the baseline" in repr(curve) and "Best" not in repr(curve)
    assert curve.plot().get_title("left") == "No degree beats the baseline"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (eb.Logit, {"degree": itertools.count(1)}, "between 1 and 100"),
        (eb.Logit, {"degree": []}, "between 1 and 100"),
        (eb.Logit, {"metric": "f1"}, "Choose from"),
        (eb.Logit, {"metric": "auc", "folds": "loo", "degree": [1]}, "more than one class"),
        (eb.Perceptron, {"metric": "log_loss", "folds": 2, "degree": [1]}, "gives probabilities"),
    ],
)
def test_misuse_is_refused(hump, model, options, message):
    with pytest.raises(eb.EconBinaryError, match=message):
        eb.overfitting_curve(model, FAMILY, hump.head(30), **options)
