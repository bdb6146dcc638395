"""Time every call after the fit against the fit, for each model of the contract suite.

    PYTHONPATH=tests:docs/examples python tests/benchmarks/after_fit.py [--rows N] [--corners]

Each model is timed at a usual size and at ten times it. A call stands out if it takes over five
fits and a fifth of a second, or if ten times the rows cost it over twenty times the time.
``--corners`` times the cases that are known to be hard.
"""

import argparse
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import registry
from conftest import simulate
from speed import make
from timing import once, timed

import econ_binary as eb

FILE = Path(tempfile.gettempdir()) / "after_fit.json"
CALLS = {
    "summary": repr,
    "table": lambda res: eb.table([res]).to_latex(),
    "save": lambda res: res.save(FILE),
    "robust": lambda res: res.with_covariance("robust").bse,
    "clustered": lambda res: res.with_covariance(cluster="firm").bse,
    "wald_test": lambda res: res.wald_test("region"),
    "lr_test": lambda res: res.lr_test("region"),
    "contrast": lambda res: res.contrast({"d": (0, 1)}),
    **{
        name: lambda res, name=name: getattr(res, name)()
        for name in (
            *("tidy", "glance", "predict", "predict_interval", "margins", "average_prediction"),
            *("odds_ratios", "risk_ratios", "classification", "roc", "calibration", "influence"),
            *("hosmer_lemeshow", "link_test", "diagnose", "describe", "random_effects"),
        )
    },
}


def times_of(name, rows):
    registry.simulate = partial(simulate, rows)
    data = registry.data_for(name)
    fit, res = min((once(partial(registry.fit, name, data)) for _ in range(2)), key=lambda x: x[0])
    times = {"fit": fit}
    for title, call in CALLS.items():
        with suppress(eb.EconBinaryError, AttributeError):  # not every model has every call
            times[title] = once(partial(call, res))[0]
    return pd.Series(times)


def every_model(rows, only):
    for name in (name for name in registry.MODELS if only in name):
        small, large = (times_of(name, size) for size in (rows, 10 * rows))
        fits, growth = large / large["fit"], large / small
        odd = large.index[(large > 0.2) & ((fits > 5) | (growth.reindex(large.index) > 20))]
        found = (f"{call} {fits[call]:.0f} fits, ×{growth[call]:.0f}" for call in odd)
        print(
            f"{name:<20}{small['fit']:7.3f} s{large['fit']:7.3f} s  {'; '.join(found)}", flush=True
        )


def many_alternatives(cases=3000, count=60):
    rng = np.random.default_rng(0)
    case, option = np.divmod(np.arange(cases * count), count)
    x, z = rng.normal(size=(2, len(case)))
    utility = x - z / 2 + rng.gumbel(size=len(x)) + rng.normal(size=(cases, 6))[case, option % 6]
    chosen = np.tile(np.arange(count), cases) == utility.reshape(cases, -1).argmax(axis=1)[case]
    data = pd.DataFrame({"y": chosen, "x": x, "z": z, "case": case, "option": option})
    nests = {f"nest {first}": list(range(first, count, 6)) for first in range(6)}
    return eb.NestedLogit("y ~ x + z", data, case="case", alternative="option", nests=nests)


def corners():
    from panel import FORMULA
    from panel import make as workers

    def report(title, fit, call):
        whole, res = once(fit)
        whole = min(whole, once(fit)[0])
        after = once(partial(call, res))[0]
        print(f"{title:<46}{after:7.2f} s {after / whole:6.2f} fits", flush=True)

    for levels in (500, 2000):
        formula, data = make(200_000, 10, levels)
        fit = partial(lambda *given: eb.Logit(*given).fit(), formula, data)
        report(f"margins(), {levels:,} levels, 200,000 rows", fit, lambda res: res.margins())
    formula, data = make(1_000_000, 20)
    data["state"] = data.firm % 40
    for title, model, errors in [
        ("Logit with 40 clusters", eb.Logit, {"cluster": "state"}),
        ("LPM with its robust default", eb.LPM, {}),
    ]:
        plain, whole = (
            timed(lambda own=own, model=model: model(formula, data).fit(**own), 2)[0]
            for own in ({"cov_type": "nonrobust"}, errors)
        )
        print(f"{title + ', a million rows':<46}{whole:7.2f} s {whole / plain:6.2f} fits")
    panel = workers("periods")
    report("summary, absorbed logit, a million rows", lambda: eb.Logit(FORMULA, panel).fit(), repr)
    res = many_alternatives().fit()
    print(f"{'margins(), nested logit, 60 × 3,000':<46}{once(res.margins)[0]:7.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--only", default="")
    parser.add_argument("--corners", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.corners:
        corners()
    else:
        every_model(arguments.rows, arguments.only)
