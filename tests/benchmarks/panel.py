"""Time absorbed effects beside fixest and pyfixest, from frame and formula to clustered errors.

    python tests/benchmarks/panel.py [--rscript PATH] [--only PART ...] [--designs NAME ...]

Every program gets --threads, by default two, so the machine should be idle. Each peer's slope and
standard error are checked against ours. The exit status is 1 if a minimum is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import timed

import econ_binary as eb

PERIODS = 10
SLOPES = np.linspace(-0.5, 0.5, 10)
FORMULA = "y ~ " + " + ".join(f"x{j}" for j in range(len(SLOPES))) + " | worker + firm"
DESIGNS = {
    "periods": "50,000 × 20 periods",
    "twenty": "100,000 × 20 levels",
    "any": "100,000 × 5,000, moves to any firm",
    "neighbours": "100,000 × 5,000, moves to a neighbour",
}
PATIENCE = 180  # seconds for fixest, whose logit on neighbours' moves may run for much longer
LEAST_RATIOS = {"fixest": 3.0, "pyfixest": 4.0}
FIXEST = """
a <- commandArgs(TRUE); library(fixest); setFixest_notes(FALSE)
setFixest_nthreads(as.integer(Sys.getenv("OMP_NUM_THREADS")))
names <- strsplit(a[2], ",")[[1]]
values <- readBin(a[1], "double", file.size(a[1]) / 8)
d <- as.data.frame(matrix(values, ncol = length(names), dimnames = list(NULL, names)))
d$worker <- as.integer(d$worker); d$firm <- as.integer(d$firm); f <- as.formula(a[3])
run <- function() if (a[4] == "LPM") feols(f, d, cluster = ~worker) else
  feglm(f, d, "logit", cluster = ~worker, ssc = ssc(K.adj = FALSE))
times <- c()
while (sum(times) < 4) times <- c(times, system.time(m <- run())[["elapsed"]])
cat(sprintf("[%f, %.12f, %.12f]", min(times), coef(m)[["x0"]], se(m)[["x0"]]))
"""


def make(design, workers=100_000):
    """Ten periods for each worker. Where there are 5,000 firms, 5% of workers move each period."""
    random = np.random.default_rng(0)
    firms = 5_000 if design in ("any", "neighbours") else 20
    firm = random.integers(firms, size=(PERIODS, workers))
    for period in range(1, PERIODS if firms > 20 else 0):
        last = firm[period - 1]
        if design == "neighbours":
            firm[period] = np.clip(last + random.choice([-1, 1], workers), 0, firms - 1)
        firm[period] = np.where(random.random(workers) < 0.05, firm[period], last)
    worker, firm = np.repeat(np.arange(workers), PERIODS), firm.T.ravel()
    if design == "periods":  # a balanced panel, whose second factor is time
        worker, firm = np.divmod(np.arange(len(firm)), 20)
    effects = random.normal(size=workers)[worker] + random.normal(0, 0.5, firms)[firm]
    data, index = {"worker": worker, "firm": firm}, effects + random.logistic(size=len(firm))
    for j, slope in enumerate(SLOPES):
        data[f"x{j}"] = random.normal(size=len(firm)) + 0.3 * effects
        index += slope * data[f"x{j}"]
    return pd.DataFrame(data | {"y": (index > 0).astype(float)}, copy=False)


def ours(model, data):
    as_the_peers = {} if model == "LPM" else {"correct_bias": False}
    res = getattr(eb, model)(FORMULA, data).fit(cluster="worker", **as_the_peers)
    return res.params["x0"], res.bse["x0"]


def fixest(model, data, rscript):
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "data"), Path(folder, "fit.R")
        data.to_numpy(float).T.tofile(path)
        script.write_text(FIXEST)
        command = [rscript, script, path, ",".join(data), FORMULA, model]
        run = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE)
    seconds, *answer = json.loads(run.stdout)
    return seconds, answer


def pyfixest(model, data):
    """Take the faster of its two solvers."""
    import pyfixest as pf

    def fit(demeaner):
        options = {"vcov": {"CRV1": "worker"}, "demeaner": demeaner}
        if model == "LPM":
            res = pf.feols(FORMULA, data, **options)
        else:
            res = pf.feglm(FORMULA, data, "logit", **options)
        return res.coef()["x0"], res.se()["x0"]

    runs = [timed(lambda: fit(pf.LsmrDemeaner()))]
    if data["firm"].nunique() == 20:  # on the other designs alternating projections crawl
        runs.append(timed(lambda: fit(pf.MapDemeaner())))
    return min(runs)


def speed(arguments):
    met = True
    peers = {"pyfixest": pyfixest}
    if arguments.rscript:
        peers = {"fixest": partial(fixest, rscript=arguments.rscript)} | peers
    for design in arguments.designs:
        data, title = make(design), DESIGNS[design]
        for model in ("LPM", "Logit"):
            seconds, expected = timed(lambda model=model, data=data: ours(model, data))
            print(f"\n{model}, {title}\n  {'econ_binary':<14}{seconds:8.2f} s", flush=True)
            for name, peer in peers.items():
                try:
                    theirs, (slope, error) = peer(model, data)
                except subprocess.TimeoutExpired:
                    print(f"  {name:<14}stopped unfinished after {PATIENCE} s", flush=True)
                    continue
                print(f"  {name:<14}{theirs:8.2f} s {theirs / seconds:7.1f}×", flush=True)
                # The peers stop sooner, and pyfixest keeps and counts other rows in a logit.
                np.testing.assert_allclose(slope, expected[0], rtol=1e-4, err_msg=name)
                np.testing.assert_allclose(error, expected[1], rtol=1e-2, err_msg=name)
                met &= theirs / seconds >= LEAST_RATIOS[name]
    return met


def scaling(arguments):
    print("\nTen million rows with a million levels, beside a tenth of that")
    met = True
    small, large = make("twenty"), make("twenty", 1_000_000)
    for model in ("LPM", "Logit"):
        short, _ = timed(lambda model=model: ours(model, small))
        ours(model, large)  # the first run must fetch its memory from the system
        long, _ = timed(lambda model=model: ours(model, large))
        tracemalloc.start()
        ours(model, large)
        share = tracemalloc.get_traced_memory()[1] / (8 * len(large) * len(SLOPES))
        tracemalloc.stop()
        print(
            f"  {model:<6}{short:6.2f} s and {long:6.2f} s: {long / short:4.1f}×, "
            f"with a peak of {share:.2f} times the dense slopes",
            flush=True,
        )
        met &= long / short <= 12 and share <= 3
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="an Rscript with fixest, to time that too")
    parser.add_argument("--only", nargs="+", choices=["speed", "scaling"])
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    for peers in ("RAYON", "NUMBA", "OMP", "OPENBLAS"):
        os.environ[f"{peers}_NUM_THREADS"] = str(arguments.threads)
    warnings.simplefilter("ignore")
    parts = [
        part for part in (speed, scaling) if part.__name__ in (arguments.only or [part.__name__])
    ]
    with threadpool_limits(arguments.threads):
        verdicts = [part(arguments) for part in parts]
    sys.exit(not all(verdicts))
