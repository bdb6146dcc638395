"""Time the conditional logit and the random-effects logit, from frame and formula to errors.

    python tests/benchmarks/grouped.py [--rscript PATH] [--only PART ...]

Every program runs on one thread, and times are processor seconds. Each peer's slope and standard
error are checked against ours. The exit status is 1 if a minimum is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import in_processor_time

import econ_binary as eb

SLOPES = np.linspace(0.5, -0.5, 5)
COLUMNS = [f"x{j}" for j in range(len(SLOPES))]
FORMULA = "y ~ " + " + ".join(COLUMNS)
POINTS = 12
LEAST_RATIOS = {"statsmodels": 20, "clogit": 1, "glmer": 50}
IN_R = """
suppressMessages({{library(survival); library(lme4)}})
d <- read.csv(commandArgs(TRUE)[1]); times <- c()
while (sum(times) < 4) times <- c(times, sum(system.time({{m <- {call}; v <- vcov(m)}})[1:2]))
b <- if (isS4(m)) fixef(m) else coef(m); j <- which(names(b) == "x0")
cat(sprintf("[%f, %.12f, %.12f]", min(times), b[j], sqrt(v[j, j])))
"""


def make(groups, size):
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(groups), size)
    x = random.normal(size=(len(group), len(SLOPES)))
    latent = x @ SLOPES + random.normal(size=groups)[group] + random.logistic(size=len(group))
    return pd.DataFrame(x, columns=COLUMNS).assign(id=group, y=1 * (latent > 0))


def timed_fit(fit):
    def slope_and_error():
        res = fit()
        return res.params["x0"], res.bse["x0"]

    return in_processor_time(slope_and_error)


def in_r(call, data, rscript):
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "data.csv"), Path(folder, "fit.R")
        data.to_csv(path, index=False)
        script.write_text(IN_R.format(call=call))
        single = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        command = [rscript, script, path]
        run = subprocess.run(command, capture_output=True, text=True, check=True, env=single)
    seconds, *answer = json.loads(run.stdout)
    return seconds, answer


def report(title, ours, peers):
    seconds, expected = ours
    print(f"\n{title}\n  {'econ_binary':<14}{seconds:8.3f} s", flush=True)
    met = True
    for name, (theirs, answer) in peers.items():
        print(f"  {name:<14}{theirs:8.3f} s {theirs / seconds:7.1f}×", flush=True)
        np.testing.assert_allclose(answer[0], expected[0], rtol=2e-3, err_msg=name)
        # On so many rows glmer skips the Hessian by default, and approximates its errors.
        slack = 0.05 if name == "glmer" else 2e-3
        np.testing.assert_allclose(answer[1], expected[1], rtol=slack, err_msg=name)
        met &= theirs / seconds >= LEAST_RATIOS[name]
    return met


def conditional_logit(groups, size, rscript):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    data, peers = make(groups, size), {}
    ours = timed_fit(lambda: eb.ConditionalLogit(FORMULA, data, group="id").fit())
    if size < 100:  # its recursion overflows in long groups
        peers["statsmodels"] = timed_fit(
            lambda: ConditionalLogit(data.y, data[COLUMNS], groups=data.id).fit()
        )
    if rscript:
        peers["clogit"] = in_r(f"clogit({FORMULA} + strata(id), d)", data, rscript)
    return report(f"Conditional logit, {groups:,} groups of {size}", ours, peers)


def conditional(rscript):
    verdicts = [conditional_logit(*shape, rscript) for shape in [(10_000, 8), (160, 500)]]
    return all(verdicts)


def random_effects(rscript):
    data, peers = make(10_000, 8), {}
    ours = timed_fit(lambda: eb.RandomEffectsLogit(FORMULA, data, group="id").fit(points=POINTS))
    if rscript:
        call = f"glmer({FORMULA} + (1 | id), d, binomial, nAGQ = {POINTS})"
        peers["glmer"] = in_r(call, data, rscript)
    return report(f"Random-effects logit, 10,000 groups of 8, {POINTS} points", ours, peers)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (conditional, random_effects)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="an Rscript with survival and lme4, to time those too")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        verdicts = [parts[name](arguments.rscript) for name in arguments.only]
    sys.exit(not all(verdicts))
