"""Dask, Arrow and polars frames, and indexes that repeat."""

import pickle
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import econ_binary as eb


def test_dask_predictions_land_on_their_rows(frame, tmp_path):
    for i in range(4):
        frame[100 * i : 100 * i + 100].to_parquet(tmp_path / f"{i}.parquet", index=False)
    data = dd.read_parquet(tmp_path)
    res, theirs = eb.Logit("y ~ x", data).fit(), smf.logit("y ~ x", frame).fit(disp=0)
    found = data.assign(p=res.predict(), q=res.predict(data), u=res.residuals()).compute()
    for column in (found.p, found.q, found.y - found.u):
        assert_allclose(column, theirs.predict(found))


def test_dask_reads_only_the_columns_in_use(frame):
    asked = set()

    def load(i, columns=None):
        asked.update(columns or frame)
        return frame[200 * i : 200 * i + 200][columns or list(frame)]

    res = eb.Logit("y ~ x", dd.from_map(load, range(2), meta=frame[:0])).fit(cluster="firm")
    res.margins(by="d")
    assert asked == {"y", "x", "firm", "d"}


@pytest.mark.parametrize("contrast", ["Treatment('west')", "Sum(omit='east')", "Poly()", "Diff()"])
def test_a_contrast_pickles(frame, contrast):
    res = eb.Logit(f"y ~ C(region, {contrast})", frame).fit()
    assert_allclose(pickle.loads(pickle.dumps(res)).predict(frame), res.predict())


@pytest.mark.parametrize("make", [polars.DataFrame, pyarrow.table, dict])
def test_long_ids_beside_a_null_stay_apart(frame, make):
    ids = [None, *(10**17 + firm for firm in frame.firm.tolist()[1:])]
    data = make({"y": frame.y.tolist(), "x": [None, *frame.x.tolist()[1:]], "id": ids})
    expected = eb.Logit("y ~ x", frame[1:]).fit(cluster="firm")
    assert_allclose(eb.Logit("y ~ x", data).fit(cluster="id").bse, expected.bse)


@pytest.mark.parametrize("mapper", [None, pd.ArrowDtype])
def test_an_arrow_dictionary_is_a_categorical(frame, mapper):
    data = frame.assign(
        party=pd.Categorical(frame.party, ["right", "left", "green"], ordered=True),
        count=pd.Categorical(frame["count"]),
    )
    table = pyarrow.Table.from_pandas(data.drop(columns="region"))
    table = table.append_column("region", pyarrow.array(data.region.tolist()).dictionary_encode())
    given = table.to_pandas(types_mapper=mapper) if mapper else table
    pd.testing.assert_series_equal(
        *(eb.OrderedLogit("party ~ count + region", own).fit().params for own in (given, data))
    )


@pytest.mark.slow
def test_polars_needs_no_pyarrow():
    code = """
import sys
sys.modules["pyarrow"] = None
import polars as pl, econ_binary as eb
grade = pl.Series(["b", "a", "b", "a", "a", "b", None], dtype=pl.Enum(["b", "a"]))
data = pl.DataFrame({"y": [0, 1, 0, 1, 0, 1, None], "g": grade, "unused": [[1]] * 7})
print(eb.LPM("y ~ g", data).fit().params.round(3).to_dict())
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "{'Intercept': 0.333, 'g[T.a]': 0.333}"


def test_later_edits_do_not_reach_a_column_outside_the_formula(frame):
    res, expected = (eb.Logit("y ~ x", data).fit() for data in (frame, frame.copy()))
    frame.loc[frame.firm > 5, "firm"] = 6
    assert_allclose(*(own.with_covariance(cluster="firm").bse for own in (res, expected)))


@pytest.mark.parametrize(
    "index", [[f"r{i}" if i % 2 else i for i in range(400)], np.arange(400) % 3]
)
def test_nested_fits_are_compared_on_any_index(frame, index):
    data = frame.set_axis(index)
    large, small = (smf.logit(f, frame).fit(disp=0).llf for f in ("y ~ x + z", "y ~ x"))
    for own in (data, data.sample(frac=1, random_state=0)):
        test = eb.Logit("y ~ x + z", data).fit().lr_test(eb.Logit("y ~ x", own).fit())
        assert test.statistic == pytest.approx(2 * (large - small))
