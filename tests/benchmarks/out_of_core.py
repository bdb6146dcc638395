"""Fit a logit to Parquet files that are several times the memory of the Dask workers.

    python tests/benchmarks/out_of_core.py [--rows 50000000] [--folder PATH]

The answer is checked against the truth, and against a plain NumPy pass over the same files.
"""

import argparse
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import expit
from timing import once

import econ_binary as eb

TRUTH = np.linspace(-0.5, 0.5, 11)
NAMES = [f"x{j}" for j in range(1, len(TRUTH))]
FILE_ROWS = 500_000
WORKERS, WORKER_MEMORY = 2, 700 * 2**20


def write(folder, rows):
    rng = np.random.default_rng(0)
    for number in range(rows // FILE_ROWS):
        x = rng.normal(size=(len(NAMES), FILE_ROWS))
        y = rng.random(FILE_ROWS) < expit(TRUTH[0] + TRUTH[1:] @ x)
        frame = pd.DataFrame(dict(zip(NAMES, x, strict=True)))
        frame = frame.assign(y=y.astype(int), firm=rng.integers(10_000, size=FILE_ROWS))
        frame.to_parquet(folder / f"{number:04}.parquet", use_dictionary=False)


def check(folder, res):
    score, information = 0, 0
    for path in folder.iterdir():
        frame = pd.read_parquet(path)
        x = np.column_stack([np.ones(len(frame)), frame[NAMES]])
        p = expit(x @ res.params.to_numpy())
        score += (frame.y.to_numpy() - p) @ x
        information += (x.T * (p * (1 - p))) @ x
    covariance = np.linalg.inv(information)
    np.testing.assert_allclose(res.bse, np.sqrt(covariance.diagonal()), rtol=1e-8)
    assert (np.abs(covariance @ score) < 1e-6 * res.bse).all()
    assert (np.abs(res.params - TRUTH) < 4 * res.bse).all()


def shown(title, work):
    seconds, answer = once(work)
    print(f"  {title:<36}{seconds:7.1f} s", flush=True)
    return answer


def peak_memory():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB


def main(folder, rows):
    write(folder, rows)
    size = 8 * rows * (len(NAMES) + 2)
    print(f"{rows:,} rows, {size / 2**20:,.0f} MiB in memory")
    print(f"{WORKERS} workers, each capped at {WORKER_MEMORY / 2**20:,.0f} MiB")
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_MEMORY,
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster) as client:
        data = dd.read_parquet(folder)
        shown("The floor: one pass that only reads", lambda: data.map_partitions(len).compute())
        formula = "y ~ " + " + ".join(NAMES)
        res = shown("Formula to standard errors", lambda: eb.Logit(formula, data).fit())
        shown("Clustered errors", lambda: res.with_covariance(cluster="firm"))
        shown("Average effects", res.margins)
        peak = max(client.run(peak_memory).values())
    print(
        f"  Peak memory: a worker {peak / 2**20:,.0f} MiB, the client "
        f"{peak_memory() / 2**20:,.0f} MiB"
    )
    check(folder, res)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--folder", help="where to put the temporary files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as temporary:
        main(Path(temporary), arguments.rows)
