"""Write sample.csv, the simulated rows that the tests share with R and gretl.

Run from this folder: python make_sample.py
"""

import numpy as np
import pandas as pd

ROWS = 300

rng = np.random.default_rng(11)
data = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["i1", "i2", "i3"])
data["z"] = rng.uniform(1, 4, ROWS)
data["d"] = rng.integers(0, 2, ROWS)
data["firm"] = rng.integers(0, 30, ROWS)
data["year"] = rng.integers(0, 25, ROWS)
data["copies"] = rng.integers(1, 4, ROWS)

# One shock moves x, x2 and both binary outcomes, so the regressors are endogenous.
shock = rng.normal(size=ROWS)
data["x"] = 0.6 * data.i1 + 0.4 * data.i2 + 0.4 * shock + 0.5 * rng.normal(size=ROWS)
data["x2"] = 0.3 * data.i2 + 0.7 * data.i3 + 0.3 * shock + 0.6 * rng.normal(size=ROWS)
error = (0.6 * shock + 0.8 * rng.normal(size=ROWS)) * np.exp(0.2 * (data.z - 2.5))
data["y2"] = 1 * (0.9 * data.i3 - 0.2 * data.z + 0.4 + 0.6 * shock + rng.normal(size=ROWS) > 0)
data["y"] = 1 * (0.6 * data.x + 0.5 * data.d + 0.3 * data.y2 - 0.4 + error > 0)

prices = rng.uniform(1, 3, (ROWS, 3))
utility = np.outer(0.6 * data.x + 0.3 * data.d, [0, 1, 2]) - prices + rng.gumbel(size=(ROWS, 3))
data[["price0", "price1", "price2"]] = prices
data["level"] = utility.argmax(axis=1)

# The weights depend on the outcome, so a statistic that ignores them is far off.
data["weight"] = rng.uniform(5, 30, ROWS) * (1 + data.y / 2)
data.round(3).to_csv("sample.csv", index=False)
