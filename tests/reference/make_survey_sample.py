"""Write survey_sample.csv, a simulated survey. Run from this folder."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
SAMPLED = {"a": 2, "b": 3, "c": 6, "d": 4, "e": 2, "f": 5}
IN_POPULATION = {"a": 10, "b": 4, "c": 60, "d": 4, "e": 25, "f": 8}

pieces = []
for stratum, count in SAMPLED.items():
    level = rng.normal(0, 0.5)
    for psu in range(1, count + 1):  # the same labels in every stratum
        rows = rng.integers(12, 25)
        x = rng.normal(rng.normal(0, 0.5), 1, rows)
        d = rng.integers(0, 2, rows)
        latent = level + rng.normal(0, 0.6) + 0.8 * x - 0.5 * d + rng.logistic(size=rows)
        piece = {
            "stratum": stratum,
            "psu": psu,
            "psus": IN_POPULATION[stratum],
            "w": IN_POPULATION[stratum] / count * rng.uniform(20, 60, rows),
            "x": x,
            "d": d,
            "z1": x + rng.normal(size=rows),
            "z2": x + rng.normal(0, 2, rows),
            "y": 1 * (latent > 0),
            "level": np.digitize(latent, [-0.8, 0.8]),
            "inside": 1 * (rng.random(rows) < 0.6) * (psu != 2),
        }
        pieces.append(pd.DataFrame(piece))
frame = pd.concat(pieces)
frame["gappy"] = frame.x.mask((frame.psu == 3) | (rng.random(len(frame)) < 0.1))
frame.round(3).to_csv("survey_sample.csv", index=False)
