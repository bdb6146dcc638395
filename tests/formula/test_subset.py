"""subset= chooses the rows that pandas would, and changes nothing else."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import econ_binary as eb

LEAST = 2


@pytest.mark.parametrize(
    ("subset", "mask"),
    [
        ("z >= LEAST", lambda d: d.z >= 2),
        ("(z > 2) & (region != 'west')", lambda d: (d.z > 2) & (d.region != "west")),
        ("region.isin(['east', 'west'])", lambda d: d.region != "north"),
        ("z > z.median()", lambda d: d.z > d.z.median()),
        ("gappy > 2", lambda d: d.gappy > 2),
        ("gappy.isna() | (gappy > 2)", lambda d: ~(d.gappy <= 2)),
        ("flag", lambda d: d.flag.fillna(False)),
        ("~(z < 2)", lambda d: d.z >= 2),
        ("hours-worked > 2", lambda d: d.z > 2),
        ("day >= '2020-03-01'", lambda d: d.day >= "2020-03-01"),
    ],
)
def test_chooses_as_pandas_does(frame, subset, mask):
    data = frame.assign(
        gappy=frame.z.mask(frame.firm < 5),
        flag=(frame.z > 2).astype("boolean").mask(frame.firm < 5),
        day=pd.date_range("2020-01-01", periods=len(frame)),
        **{"hours-worked": frame.z},
    )
    # Levels, transforms and expressions over all rows see the chosen rows only.
    formula = "y ~ center(x) + I(z - z.mean()) + region"
    res = eb.Logit(formula, data, subset=subset).fit()
    expected = eb.Logit(formula, data[mask(data)]).fit()
    pd.testing.assert_frame_equal(res.tidy(), expected.tidy())
    assert res.rows_used().index.equals(expected.rows_used().index)


def test_the_summary_counts_the_rows_outside_apart_from_the_missing(frame):
    data = frame.assign(x=frame.x.mask(frame.firm < 3))
    res = eb.Logit("y ~ x", data, subset="d == 1").fit()
    text = " ".join(str(res.summary()).split())
    missing, outside = (data.x.isna() & (data.d == 1)).sum(), (data.d == 0).sum()
    assert f"{missing} missing, {outside} outside the subset" in text
    assert "Subset d == 1" in text
    assert res.predict()[data.d == 0].isna().all()
    assert np.isfinite(res.predict({"x": 0.0})).all()


def test_faults_outside_the_subset_do_not_matter(frame):
    data = frame.assign(y=frame.y.where(frame.d == 1, 9), x=frame.x.where(frame.d == 1, np.inf))
    res = eb.Logit("y ~ x", data, subset="d == 1").fit()
    assert_allclose(res.params, eb.Logit("y ~ x", frame[frame.d == 1]).fit().params)


def test_refits_keep_the_same_rows(frame):
    chosen = eb.Probit("y ~ x", frame, subset="z > z.median()")
    filtered = eb.Probit("y ~ x", frame[frame.z > frame.z.median()])
    for measure in (
        lambda model: eb.cross_validate(model, folds=2).tidy(),
        lambda model: model.fit().heteroskedasticity_test("~ d").tidy(),
        lambda model: model.fit().crosscheck().tidy(),
    ):
        pd.testing.assert_frame_equal(measure(chosen), measure(filtered))


def test_under_dask(frame):
    data = dd.from_pandas(frame.sort_values("z", ignore_index=True), npartitions=3)
    res = eb.LPM("y ~ x", data, subset="(z > 2.5) & region.isin(['east', 'west'])").fit()
    expected = eb.LPM("y ~ x", frame[(frame.z > 2.5) & (frame.region != "north")]).fit()
    assert_allclose(res.bse, expected.bse)
    with pytest.raises(eb.FormulaError, match="subset= over partitions"):
        eb.LPM("y ~ x", data, subset="z > z.mean()")


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_row_that_cannot_be_judged_is_outside(frame, dtype):
    unknown, west, treated = frame.index < 70, frame.region == "west", frame.d == 1
    data = frame.assign(region=frame.region.mask(unknown).astype(dtype), z=frame.z.mask(unknown))
    chosen = {
        "region != 'west'": ~unknown & ~west,
        "~region.isin(['west'])": ~unknown & ~west,
        "~(z > 2)": ~unknown & (frame.z <= 2),
        "(region != 'west') | (d == 1)": (~unknown & ~west) | treated,
        "~((region == 'west') & (d == 1))": (~unknown & ~west) | ~treated,
        "region.isna() | (region != 'west')": unknown | ~west,
    }
    for subset, rows in chosen.items():
        used = eb.Logit("y ~ x", data, subset=subset).fit().rows_used()
        assert used.index.equals(frame.index[rows]), subset


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ([True], "in a string"),
        ("d = 1", "Write == for equality"),
        ("d == 1 and z > 2", "Write & for and"),
        ("d == 1 & firm > 2", "parentheses"),
        ("zz > 1", "no column `zz`"),
        ("z", "True or False"),
        ("region", "True or False"),
        ("z.mean() > 1", "True or False"),
        ("z > 9", "No row has z > 9"),
        ("center(z) > 0", "learned from the data"),
    ],
)
def test_a_bad_subset_is_refused(frame, subset, message):
    with pytest.raises(eb.EconBinaryError, match=message):
        eb.Logit("y ~ x", frame, subset=subset)


def test_models_with_no_row_in_common_cannot_share_splits(frame):
    models = [eb.Logit("y ~ x", frame, subset=f"d == {value}") for value in (0, 1)]
    with pytest.raises(eb.DataError, match="subsets have no complete row in common"):
        eb.cross_validate(models)


def test_rows_outside_the_subset_are_warned_of_also_after_loading(frame, tmp_path):
    res = eb.Logit("y ~ x", frame, subset="z >= 2.5").fit()
    res.save(path := tmp_path / "old.json")
    loaded = eb.load(path)
    with pytest.raises(eb.DataError, match=r"data.query\('z >= 2.5'\)"):
        loaded.margins()
    outside = f"{(frame.z < 2.5).sum()} rows outside the subset"
    for call in (res.margins, loaded.margins, loaded.classification, loaded.roc):
        with pytest.warns(eb.EconBinaryWarning, match=outside):
            call(data=frame)
    filtered = loaded.margins(data=frame.query("z >= 2.5"))
    assert filtered.params["x"] == pytest.approx(res.margins().params["x"])
    assert "not filtered" not in str(filtered)
    assert "not filtered" in str(loaded.margins(data=frame[["x"]]))


def test_a_subset_that_cannot_be_checked_says_so(frame, tmp_path):
    res = eb.Logit("y ~ x", frame, subset="z > z.mean()").fit()
    assert "outside the subset" not in str(res.margins(data=res.rows_used()))
    firms = [*range(15), 987654321]  # noqa: F841
    eb.Logit("y ~ x", frame, subset="firm.isin(firms)").fit().save(path := tmp_path / "few.json")
    assert "987654321" not in path.read_text()
    with pytest.warns(eb.EconBinaryWarning, match="cannot check it"):
        eb.load(path).margins(data=frame)
