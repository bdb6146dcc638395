"""Fits over partitions, on worker processes, against the fit in memory."""

import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import simulate
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import econ_binary as eb

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dask")]
TERMS = "region + center(x) * d + poly(z, 2)"


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as active:
        yield active


@pytest.fixture(scope="module")
def data():
    frame = simulate(900)
    frame.loc[870:, "region"] = "alps"  # the base level, and only in the last partition
    frame.loc[::50, "x"] = np.nan
    return frame


def partitioned(frame):
    pieces = [frame[:0], frame[:300], frame[:0], frame[300:800], frame[800:]]
    return dd.from_map(lambda i: pieces[i], range(len(pieces)), meta=frame[:0])


@pytest.mark.parametrize(
    ("model", "outcome", "options", "covariance"),
    [
        (eb.Logit, "y", {"freq_weights": "count"}, {"cluster": ["firm", "year"]}),
        (eb.Probit, "y", {"survey_weights": "weight", "offset": "shift"}, {}),
        (eb.LPM, "y", {}, {"cov_type": "HC3"}),
        (eb.MNLogit, "party", {}, {"cluster": "firm"}),
        (eb.OrderedProbit, "level", {}, {}),
    ],
)
@pytest.mark.filterwarnings("ignore:The two-way")
def test_partitions_give_the_fit_in_memory(data, model, outcome, options, covariance):
    ours, local = (
        model(f"{outcome} ~ {TERMS}", own, **options).fit(**covariance)
        for own in (partitioned(data), data)
    )
    assert repr(ours) == repr(local)
    pd.testing.assert_frame_equal(
        ours.margins(by="count").tidy(), local.margins(by="count").tidy(), rtol=1e-7
    )
    lazy = ours.predict()
    assert isinstance(lazy, dd.Series | dd.DataFrame)
    assert_allclose(lazy.compute(), local.predict(), atol=1e-10)
    assert_allclose(local.predict(partitioned(data)).compute(), local.predict())


def test_spline_knots_are_learned_over_all_partitions(data):
    assert_allclose(
        *(eb.Logit("y ~ bs(z, df=5)", own).fit().params for own in (partitioned(data), data))
    )


def test_the_checks_on_bad_input_hold(data):
    with pytest.raises(eb.SeparationError, match="region"):
        eb.Logit(
            "y ~ x + region", partitioned(data.assign(y=data.y.mask(data.region == "alps", 1)))
        ).fit()
    with pytest.warns(eb.CollinearityWarning):
        assert eb.Logit("y ~ z + I(2 * z)", partitioned(data)).fit().omitted == ["I(2 * z)"]
    with pytest.raises(eb.DataError, match="infinite"):
        eb.Logit("y ~ z", partitioned(data.assign(z=data.z.mask(data.index == 899, np.inf))))


def test_what_would_gather_the_rows_is_refused_by_name(data):
    res = eb.Logit("y ~ z", partitioned(data)).fit()
    for call, name in (
        (res.roc, "roc"),
        (lambda: res.with_covariance("bootstrap"), "bootstrap"),
        (res.crosscheck, "crosscheck"),
    ):
        with pytest.raises(eb.DataError, match=f"{name}.*Dask"):
            call()


def test_a_worker_lost_in_mid_fit(data, tmp_path):
    armed = tmp_path / "armed"

    def fragile(x):
        if (tmp_path / "fitting").exists():
            try:
                armed.unlink()
            except FileNotFoundError:
                return x
            os._exit(1)
        return x

    model = eb.Logit("y ~ fragile(z) + x", partitioned(data))
    armed.touch(), (tmp_path / "fitting").touch()
    assert_allclose(model.fit().params, eb.Logit("y ~ z + x", data).fit().params)
    assert not armed.exists()
