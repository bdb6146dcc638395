"""Labels and ids that are spelled in several ways, and lags by id."""

import decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import econ_binary as eb

TWINS = [" Zürich", "Zürich\xa0", "Zu\u0308rich", "Ｚürich"]


def with_towns(frame, twin):
    """The first rows of Zürich have another spelling."""
    clean = frame.assign(town=np.where(frame.d, "Zürich", "Bern"))
    return clean, clean.assign(town=clean.town.mask((frame.d == 1) & (frame.index < 100), twin))


@pytest.mark.slow
@pytest.mark.parametrize("twin", TWINS)
@pytest.mark.parametrize("term", ["town", "C(town)", "I(town == 'Zürich')"])
@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        lambda d: d.astype({"town": "category"}).assign(
            town=lambda d: d.town.cat.reorder_categories(
                sorted(d.town.cat.categories, key=lambda t: t != "Bern")
            )
        ),
        lambda d: dd.from_pandas(d, 4),
    ],
)
def test_spellings_of_a_level_are_one_level(frame, twin, term, form):
    clean, messy = with_towns(frame, twin)
    right, found = (eb.Logit(f"y ~ x + {term}", data).fit() for data in (clean, form(messy)))
    pd.testing.assert_series_equal(found.params, right.params)
    assert_allclose(right.predict(messy), right.predict(clean))


def test_a_level_with_one_spelling_keeps_it(frame):
    res = eb.Logit("y ~ sex", frame.assign(sex=np.where(frame.d, " Male", " Female"))).fit()
    assert list(res.params.index) == ["Intercept", "sex[T. Male]"]


def test_a_subset_sees_every_spelling(frame):
    clean, messy = with_towns(frame, " Zürich")
    assert eb.Logit("y ~ x", messy, subset="town == 'Zürich'").fit().nobs == clean.d.sum()


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: eb.Logit("y ~ x", d).fit(cluster="id"),
        lambda d: eb.LPM("y ~ x | id", d).fit(),
        lambda d: eb.LPM("y ~ x | id", dd.from_pandas(d, 4)).fit(),
        lambda d: eb.Logit("y ~ x", d).fit(strata="id"),
        lambda d: eb.ConditionalLogit("y ~ x", d, group="id").fit(),
    ],
)
def test_spellings_of_an_id_are_one_id(frame, fit):
    ids = "é" + frame.firm.astype(str)
    messy = ids.mask(frame.index < 100, ids + " ").mask(frame.index > 300, ids.str.normalize("NFD"))
    right, found = (fit(frame.assign(id=own)) for own in (ids, messy))
    assert_allclose([found.params, found.bse], [right.params, right.bse])


def test_levels_that_differ_in_case_are_refused_unless_they_are_declared(frame):
    _, data = with_towns(frame, "ZÜRICH")
    with pytest.raises(eb.DataError, match=r"differ only in case.*C\(town\)"):
        eb.Logit("y ~ town", data)
    assert len(eb.Logit("y ~ C(town)", data).fit().params) == 3
    assert len(eb.Logit("y ~ town", data.astype({"town": "category"})).fit().params) == 3
    assert eb.Logit("y ~ x", data).fit(cluster="town").glance().clusters.item() == 3


def test_a_lag_is_the_value_of_the_period_before_in_any_order_of_rows():
    rng = np.random.default_rng(0)
    full = pd.MultiIndex.from_product([list("abc"), range(1990, 2000)], names=["id", "year"])
    data = pd.DataFrame({"x": rng.normal(size=30)}, full).reset_index().sample(22, random_state=0)
    known = data.set_index(["id", "year"]).x
    for periods in (1, 2, -1):
        right = [known.get((row.id, row.year - periods), np.nan) for row in data.itertuples()]
        found = eb.lag(data, "x", by="id", time="year", periods=periods)
        assert found.index.equals(data.index)
        assert_array_equal(found, right)


def test_a_lag_takes_periods_text_and_missing_ids():
    months = pd.PeriodIndex(["2020-12", "2021-01", "2021-01", "2021-02"], freq="M")
    data = pd.DataFrame({"id": ["a", "a ", None, "a"], "month": months, "job": list("wxyz")})
    found = eb.lag(data, "job", by="id", time="month")
    assert found.fillna("-").tolist() == ["-", "w", "-", "x"]


@pytest.mark.parametrize(
    ("years", "cause"),
    [
        ([2000, 2000], "Several rows have id = 1, year = 2000"),
        ([2000, 2002], "periods=2"),
        ([2000.5, 2001.5], "whole numbers"),
        (pd.to_datetime(["2000-01-01", "2001-01-01"]), "to_period"),
    ],
)
def test_a_lag_that_is_not_defined_is_refused(years, cause):
    with pytest.raises(eb.DataError, match=cause):
        eb.lag(pd.DataFrame({"id": 1, "year": years, "x": [1, 2]}), "x", by="id", time="year")


LONG_IDS = {
    "decimals": lambda ids: [decimal.Decimal(10**17 + i) for i in ids],
    "decimals past 64 bits": lambda ids: [decimal.Decimal(10**21 + i) for i in ids],
    "decimals with a point": lambda ids: [decimal.Decimal(f"1.{i:020}") for i in ids],
    "integers past 64 bits": lambda ids: pd.Series([10**21 + i for i in ids], dtype=object),
    "unsigned": lambda ids: np.array([2**63 + i if i else 1 for i in ids], dtype="uint64"),
    "nullable unsigned": lambda ids: pd.array([2**63 + i for i in ids], dtype="UInt64"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", LONG_IDS)
@pytest.mark.parametrize(
    "fit",
    [
        lambda data: eb.LPM("y ~ x | firm", data).fit(),
        lambda data: eb.Logit("y ~ x", data).fit(cluster="firm"),
        lambda data: eb.Logit("y ~ x", data).fit(strata="firm"),
        lambda data: eb.LPM("y ~ x + C(firm)", data).fit(),
        lambda data: eb.RandomEffectsProbit("y ~ x", data, group="firm", mundlak=True).fit(),
    ],
)
def test_long_ids_stay_apart(frame, kind, fit, tmp_path):
    data = frame.assign(firm=LONG_IDS[kind](frame.firm.tolist()))
    res, plain = fit(data), fit(frame)
    assert_allclose(res.margins().tidy().std_error, plain.margins().tidy().std_error, rtol=1e-6)
    res.save(tmp_path / "fit.json", ids=True)
    assert_allclose(eb.load(tmp_path / "fit.json").predict(data[:9]), plain.predict(frame[:9]))


@pytest.mark.parametrize(("dtype", "first"), [("float64", 2**53), ("float32", 2**24)])
def test_ids_that_a_float_has_rounded_are_refused(frame, dtype, first):
    data = frame.assign(firm=(frame.firm + first).astype(dtype))
    for formula, errors in (("y ~ x | firm", {}), ("y ~ x", {"cluster": "firm"})):
        with pytest.raises(eb.DataError, match="rounded to one"):
            eb.LPM(formula, data).fit(**errors)


@pytest.mark.parametrize(("fitted", "asked"), [(int, str), (str, int), (float, str)])
def test_a_group_is_known_as_a_number_and_as_text(frame, fitted, asked):
    data = frame.astype({"firm": fitted})
    mundlak = eb.RandomEffectsProbit("y ~ x", data, group="firm", mundlak=True)
    for res in (mundlak.fit(), eb.LPM("y ~ x | firm", data).fit()):
        assert_allclose(res.predict(frame[:5].astype({"firm": asked})), res.predict()[:5])


def test_the_levels_of_an_index_serve_as_columns(frame):
    indexed = frame.set_index(["firm", "year"])
    res, plain = (
        eb.LPM("y ~ x | firm + year", data).fit(cluster="firm^year") for data in (indexed, frame)
    )
    assert_allclose(res.bse, plain.bse)
    assert res.predict(indexed).index.equals(indexed.index)
    pd.testing.assert_frame_equal(res.rows_used(), indexed)
    assert (
        eb.Logit("y ~ year", indexed, survey_weights="weight").fit(cluster="firm").crosscheck().ok
    )


def test_an_id_with_a_fraction_is_not_its_whole_part(frame):
    res = eb.LPM("y ~ x | firm", frame.assign(firm=0.5 + frame["count"] / 2)).fit()
    assert res.predict({"x": 0.0, "firm": "1"}).equals(res.predict({"x": 0.0, "firm": 1.0}))


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize(("first", "dtype"), [(2**60, "Int64"), (10**25, object)])
def test_an_expression_compares_long_ids_exactly(frame, first, dtype, gap):
    ids = [
        None if gap and not row else first + firm for row, firm in enumerate(frame.firm.tolist())
    ]
    data, known = frame.assign(firm=pd.Series(ids, dtype=dtype)), frame[int(gap) :]
    res = eb.Logit("y ~ x", data, subset=f"firm != {first + 3}").fit()
    assert res.nobs == (known.firm != 3).sum()
    found = eb.LPM(f"y ~ firm.isin([{first + 3}, {first + 4}])", data).fit()
    assert_allclose(found.params, eb.LPM("y ~ firm.isin([3, 4])", known).fit().params)


def test_a_lag_names_the_options_that_it_lacks(frame):
    with pytest.raises(eb.EconBinaryError, match="lag needs by= and time="):
        eb.lag(frame, "x")
