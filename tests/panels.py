"""A small panel for the tests of absorbed effects."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import expit

ABSORBED, DUMMIES = "y ~ x + d | id + year", "y ~ x + d + C(id) + C(year)"


def panel(groups=40, periods=6, seed=0):
    """A logit whose x is correlated with the groups' effects. Some groups never change."""
    random, n = np.random.default_rng(seed), groups * periods
    group = np.repeat(np.arange(groups), periods)
    effect, instrument = random.normal(size=groups)[group], random.normal(size=n)
    x = 0.5 * effect + 0.7 * instrument + 0.7 * random.normal(size=n)
    chance, trials = expit(x + effect), random.integers(1, 4, n)
    return pd.DataFrame(
        {
            "id": [f"p{own}" for own in group],
            "year": np.tile(np.arange(periods), groups),
            "town": group // 2,
            "shop": random.integers(25, size=n),
            "x": x,
            "d": random.integers(2, size=n),
            "instrument": instrument,
            "weight": random.uniform(0.5, 3, n),
            "trials": trials,
            "y": 1 * (random.random(n) < chance),
            "successes": random.binomial(trials, chance),
        }
    )


DATA = panel()
VARYING = DATA[DATA.groupby("id").y.transform("nunique") == 2]


def assert_same_slopes(absorbed, dummies, rtol=1e-6):
    for name in ("params", "bse"):
        own = getattr(absorbed, name)
        assert_allclose(own, getattr(dummies, name)[own.index], rtol=rtol, err_msg=name)


def grouped(sizes, slope=1.0, seed=0):
    """A logit in groups of the given sizes, with a control, a dummy and weights."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=len(ids)) + rng.normal(size=len(sizes))[ids]
    chance = expit(slope * x + 0.5 * rng.normal(size=len(sizes))[ids])
    return pd.DataFrame(
        {
            "id": ids,
            "x": x,
            "y": rng.binomial(1, chance),
            "z": rng.normal(size=len(ids)),
            "d": rng.integers(0, 2, len(ids)),
            "w": rng.lognormal(size=len(ids)),
        }
    )
