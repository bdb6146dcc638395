"""The contract of the models whose result is a set of effects, and which predict nothing."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from registry import TREATMENTS, adopting_data, fit_treatment

import econ_binary as eb

pytestmark = pytest.mark.parametrize("name", TREATMENTS)
DATA = adopting_data()


def assert_same(first, second, rtol=1e-7):
    assert_allclose([first.params, first.bse], [second.params, second.bse], rtol=rtol)


def further_output(res):
    calls = ["balance", "ratio"] if hasattr(res, "balance") else ["event_study", "pretrend_test"]
    return [repr(res), str(eb.table(res)), *(repr(getattr(res, call)()) for call in calls)]


def test_prints_plots_and_is_immutable(name):
    res = fit_treatment(name)
    assert "Rows used" in repr(res.summary()) and "<table" in res._repr_html_()
    assert res.glance()["nobs"].item() == res.nobs == 1500 and res.plot().collections
    assert f"{100 * res.params.iloc[0]:.3f}" in str(eb.table(res, scale=100))
    with pytest.raises(AttributeError, match="immutable"):
        res.title = None


def test_survives_a_file_and_a_pickle(name, tmp_path):
    res = fit_treatment(name, DATA.assign(secret="not for others"))
    res.save(tmp_path / "fit.json")
    eb.load(tmp_path / "fit.json").save(tmp_path / "again.json")
    pickled = pickle.dumps(res)
    for twin in (eb.load(tmp_path / "again.json"), pickle.loads(pickled)):
        assert type(twin) is type(res) and further_output(twin) == further_output(res)
    assert b"not for others" not in pickled and "secret" not in (tmp_path / "fit.json").read_text()
    assert (tmp_path / "fit.json").stat().st_size < 30_000


@pytest.mark.parametrize("errors", [{"cov_type": "robust"}, {"cluster": "firm"}])
def test_frequency_weights_repeat_the_rows(name, errors):
    repeated = DATA.loc[DATA.index.repeat(DATA["count"])]
    weighted = fit_treatment(name, errors=errors, freq_weights="count")
    assert_same(weighted, fit_treatment(name, repeated, errors=errors))


def test_nothing_depends_on_units_or_the_order_of_rows(name):
    other = DATA.assign(x=1e6 * DATA.x + 1e7, weight=DATA.weight / 1e4).sample(
        frac=1, random_state=0
    )
    assert_same(
        *(fit_treatment(name, rows, survey_weights="weight") for rows in (DATA, other)), 1e-6
    )


def test_missing_rows_and_a_subset_are_left_out(name):
    gappy = DATA.assign(z=DATA.z.mask(DATA.index % 7 == 0))
    res = fit_treatment(name, gappy, subset="year > 2")
    assert_same(res, fit_treatment(name, gappy.dropna(subset="z").query("year > 2")))
    assert "missing" in repr(res)


@pytest.mark.filterwarnings("ignore::econ_binary.CollinearityWarning")
def test_a_collinear_column_changes_nothing(name):
    assert_same(fit_treatment(name, terms="x + z + I(x + z)"), fit_treatment(name), 1e-6)


@pytest.mark.slow
def test_covariances_roughly_agree(name):
    plain = fit_treatment(name, errors={"cluster": "firm", "cov_type": "cluster"})
    one_step, refitted, drawn = (
        fit_treatment(name, errors={"cluster": "firm", "cov_type": kind, **more})
        for kind, more in (("CR3", {}), ("jackknife", {}), ("bootstrap", {"reps": 60}))
    )
    assert_allclose(one_step.bse, refitted.bse, rtol=0.03)
    assert_allclose([one_step.bse, drawn.bse], [plain.bse] * 2, rtol=0.3)


def test_a_jackknife_as_replicate_weights_is_the_jackknife(name):
    groups = DATA.firm // 3
    replicates = {f"rep{g}": DATA.weight * (groups != g) * 10 / 9 for g in range(10)}
    data = DATA.assign(**replicates, group=groups)
    given, own = (
        fit_treatment(name, data, errors=errors, survey_weights="weight")
        for errors in (
            {"replicate_weights": "rep*", "replicate_scale": 0.9},
            {"cluster": "group", "cov_type": "jackknife"},
        )
    )
    assert_same(given, own, 1e-6)


def test_joins_and_pools(name):
    first, second = (
        fit_treatment(name, DATA.assign(z=z)) for z in (DATA.z, DATA.z[::-1].to_numpy())
    )
    joint = eb.jointly({"a": first, "b": second})
    assert_allclose(joint.bse, np.append(first.bse, second.bse))
    assert_allclose(eb.pool([first, second]).params, (first.params + second.params) / 2)


@pytest.mark.slow
def test_a_dask_frame_is_fitted_or_refused(name):
    frame = dd.from_pandas(DATA, npartitions=3)
    with dask.config.set(scheduler="synchronous"):
        if name.startswith("DiD"):
            with pytest.raises(eb.EconBinaryError, match=r"DiD.*Dask"):
                fit_treatment(name, frame)
        else:
            ours, theirs = (
                fit_treatment(name, x, errors={"cluster": "firm"}) for x in (frame, DATA)
            )
            assert further_output(ours) == further_output(theirs)
