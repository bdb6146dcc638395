"""Time each estimator of a treatment's effect beside the fits that it is made of.

python tests/benchmarks/treatments.py
"""

from functools import partial

import numpy as np
import pandas as pd
from speed import make
from timing import timed

import econ_binary as eb

ROWS = 1_000_000


def compare(title, whole, parts):
    seconds, alone = timed(whole)[0], timed(parts)[0]
    print(
        f"{title:<28}{seconds:7.2f} s, its fits {alone:5.2f} s {seconds / alone:6.2f}×", flush=True
    )


def adjustment():
    formula, data = make(ROWS, 10)
    data["d"] = 0.3 * data.x0 - 0.2 * data.x1 + np.random.default_rng(1).logistic(size=ROWS) > 0
    treatment = formula.replace("y", "d", 1)
    chance = eb.Logit(treatment, data).fit().predict()
    data["w"] = 1 / chance.where(data.d, 1 - chance)
    arms = [rows for _, rows in data.groupby("d")]
    propensity = [partial(eb.Logit, treatment, data)]
    plain, weighted = (
        [partial(eb.Logit, formula, rows, survey_weights=w) for rows in arms] for w in (None, "w")
    )
    needs = {
        "ra": plain,
        "ipw": propensity,
        "aipw": propensity + plain,
        "ipwra": propensity + weighted,
    }
    for method, fits in needs.items():
        compare(
            f"TreatmentEffect, {method}",
            lambda method=method: (
                eb.TreatmentEffect(formula, treatment, data).fit(method=method).bse
            ),
            lambda fits=fits: [model().fit(cov_type="robust").bse for model in fits],
        )
    short = "y ~ x0 + x1"
    compare(
        "jointly, two effects",
        lambda: (
            eb.jointly({f: eb.Logit(f, data).fit().margins("x0") for f in (formula, short)}).bse
        ),
        lambda: [
            eb.Logit(f, data).fit(cov_type="robust").margins("x0").bse for f in (formula, short)
        ],
    )


def staggered():
    rng, person = np.random.default_rng(0), np.arange(ROWS) // 10
    data = pd.DataFrame({"id": person, "t": np.arange(ROWS) % 10, "x": rng.normal(size=ROWS)})
    data["first"] = pd.Series(person % 4).map({0: 3, 1: 5, 2: 7})
    treated = data.t >= data["first"]
    data["y"] = 0.5 * data.x + 0.4 * treated + rng.logistic(size=ROWS) > 0
    data = data.assign(g=person % 4, cell=treated * (10 * (person % 4) + data.t))
    compare(
        "DiD, 15 cells, a covariate",
        lambda: eb.DiD("y ~ x", data, cohort="first", time="t").fit(cluster="id").att("event").bse,
        lambda: eb.Logit("y ~ (C(g) + C(t) + C(cell)) * x", data).fit(cluster="id").bse,
    )


if __name__ == "__main__":
    adjustment()
    staggered()
