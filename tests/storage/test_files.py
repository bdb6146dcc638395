"""Saving and loading: every model, every kind of term, and files that are not what they seem."""

import datetime
import json
import pickle
from datetime import timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from registry import claims, data_for, fit, fitted, having
from scipy import special, stats

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore:The perceptron did not")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def reopened(path):
    def through_a_file(res, **options):
        res.save(path, ids=True)
        return eb.load(path, **options)

    return through_a_file


@having(but="example")
def test_a_loaded_result_is_the_original(name, reopened):
    res, data = fitted(name), data_for(name)
    twin = reopened(reopened(res))
    assert type(twin) is type(res) and repr(twin) == repr(res)
    assert repr(eb.table([twin])) == repr(eb.table([res]))
    assert twin.predict(data).equals(res.predict(data))
    pd.testing.assert_frame_equal(twin.glance(), res.glance())
    for attribute in dir(type(res)):
        if attribute[0] != "_" and not callable(getattr(type(res), attribute)):
            try:
                expected = getattr(res, attribute)
            except eb.EconBinaryError:
                continue
            if attribute != "history":
                assert repr(getattr(twin, attribute)) == repr(expected), attribute
    with pytest.raises(eb.DataError, match="data="):
        twin.predict()
    if claims(name, "errors"):
        assert twin.wald_test("z").statistic == res.wald_test("z").statistic
    if claims(name, "errors") and not claims(name, "absorbed"):
        assert twin.predict_interval(data).equals(res.predict_interval(data))


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore:A saved file does not hold the means", "ignore:The errors are NaN"
)
@having("errors", but="example")
def test_a_loaded_result_gives_effects_over_data(name, reopened):
    res, data = fitted(name), data_for(name)
    twin, some = reopened(res), data[data.firm < 12]  # whole groups, for Mundlak's means
    for effects in [
        lambda own: own.margins(data=some),
        lambda own: own.margins("z", step="sd", data=some),
        lambda own: own.contrast({"z": (2, 3)}, kind="ratio", data=some),
        lambda own: own.average_prediction(by="region", data=data).pairwise(),
    ]:
        found, expected = effects(twin), effects(res)
        assert found.params.equals(expected.params)
        if claims(name, "absorbed") and found.bse.isna().any():
            # The covariance of the absorbed effects takes the rows of the fit.
            assert "a loaded result holds none" in " ".join(found.notes)
        else:
            assert found.tidy().equals(expected.tidy()) and found.notes == expected.notes
    with pytest.raises(eb.DataError, match="data="):
        twin.margins()


@having(but="example", predicts=False)
def test_whatever_needs_rows_says_so(name, reopened):
    twin = reopened(fitted(name))
    for attribute in dir(type(twin)):
        if attribute[0] == "_" or "plot" in attribute:
            continue
        try:
            own = getattr(twin, attribute)
            code = getattr(getattr(own, "__wrapped__", own), "__code__", None)
            defaults = getattr(getattr(own, "__wrapped__", own), "__defaults__", None) or ()
            if code and code.co_argcount == 1 + len(defaults):
                own()
        except eb.EconBinaryError:
            continue
    with pytest.raises(eb.DataError, match="fit the model again"):
        twin.model.fit()


@pytest.mark.slow
@having(but="example", predicts=False)
def test_a_file_holds_no_rows(name, path):
    data = data_for(name)
    copies = [data.assign(case=data.get("case", 0) + 400 * i, secret="id") for i in range(5)]
    sizes = []
    for own in (data, pd.concat(copies, ignore_index=True)):
        fit(name, own).save(path)
        sizes.append(path.read_text().count(","))
    assert sizes[1] < 1.1 * sizes[0]
    assert "secret" not in path.read_text()


CUTS = [0, 2, 3, 4]


@pytest.mark.parametrize(
    "terms",
    [
        "bs(z, df=5) + cr(x, df=3, constraints='center') + poly(weight, 2) + standardize(year)",
        "C(region, Treatment('west')) * C(count, Sum) + C(d, Helmert())",
        "pd.cut(count, CUTS, right=False) + C(region, Sum('east')) + C(d, [[1], [3]])",
        "pd.cut(z, CUTS) + np.log1p(year) + I((x > 0) & (d == 1)) + I(x / 10**3)",
        "I(region.map({'east': 1, 'north': 5, 'west': 2})) + C(day) + C(moment) + mixed",
        "Age (years) + Q('Age (years)'):x + moment.dt.month + gappy.fillna(0)",
    ],
)
def test_each_kind_of_term_survives(frame, reopened, terms):
    data = frame.assign(
        day=[datetime.date(2020, 1, 1 + d) for d in frame.d],
        moment=pd.Timestamp("2020-01-01", tz="Asia/Shanghai")
        + frame["count"] * pd.Timedelta("40D"),
        mixed=np.array([1, "a"], dtype=object)[frame.y2],
        gappy=frame["shift"].where(frame.d == 1),
        **{"Age (years)": frame.year},
    )
    res = eb.Logit(f"y ~ {terms}", data, survey_weights="weight").fit(cluster="firm")
    twin = reopened(res)
    assert twin.predict(data).equals(res.predict(data))
    assert repr(eb.table([twin], base=True)) == repr(eb.table([res], base=True))


def test_a_loaded_sum_contrast_and_a_left_closed_interval_predict_the_cell_means(frame, reopened):
    data = frame.assign(band=pd.cut(frame["count"], [1, 2, 4], right=False))
    res = reopened(eb.LPM("y ~ C(region, Sum) * band", data).fit())
    assert_allclose(
        res.predict(data), data.groupby(["region", "band"], observed=True).y.transform("mean")
    )
    rows = eb.table(res).to_frame().index
    assert {"region: S.east", "region: S.north", "band: [2, 4)"} <= set(rows)


def test_own_functions_come_back_through_functions(frame, path):
    def cube(x):
        return x**3

    link = eb.Link("robit", stats.t(5).cdf, stats.t(5).pdf)
    res = eb.Binary("y ~ cube(x) + special.expit(z)", frame, link=link).fit()
    with pytest.warns(eb.EconBinaryWarning, match="functions={'cube': cube"):
        res.save(path)
    with pytest.raises(eb.EconBinaryError, match="your own `robit` and `special`"):
        eb.load(path, functions={"cube": cube})
    twin = eb.load(path, functions={"cube": cube, "special": special, "robit": link})
    assert_allclose(twin.predict(frame), res.predict())


def test_a_term_over_all_rows_prints_and_does_not_predict(frame, reopened):
    res = eb.Logit("y ~ I(x - x.mean())", frame).fit()
    twin = reopened(res)
    assert repr(twin) == repr(res)
    with pytest.raises(eb.FormulaError, match="other rows"):
        twin.predict(frame)


def test_what_could_not_be_loaded_is_not_saved(frame, path):
    path.write_text("earlier")
    with pytest.raises(eb.FormulaError, match="function of your own"):
        eb.Logit("y ~ x.apply(lambda v: v * v)", frame).fit().save(path)
    assert path.read_text() == "earlier"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: json.dumps(json.loads(text), indent=2).encode()[:900], "cut short"),
        (lambda text: b"", "cut short"),
        (lambda text: b"a,b\n1,2", "not a file that save"),
        (lambda text: b'{"params": [1, 2]}', "not a file that save"),
        (lambda text: pickle.dumps(1), "pickle"),
        (lambda text: text.replace(b'"version":2', b'"version":3'), "newer"),
        (lambda text: text.replace(b'"by row"', b'"logit"'), "damaged"),
        (lambda text: text.replace(b'"point":', b'"pint":'), "lacks the field `point`"),
        (lambda text: text.replace(b'"llr":', b'"lr":'), "lacks a statistic"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(res, path, change, words):
    res.save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(eb.DataError, match=words):
        eb.load(path)


def test_a_failed_save_leaves_the_earlier_file(res, path, monkeypatch):
    def full_disk(self, content):
        self.write_text("half")
        raise OSError("no space")

    path.write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="no space"):
        res.save(path)
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("term", ["text.str.endswith('7')", "pd.to_numeric(text)"])
def test_text_with_a_value_for_each_row_stays_out_of_the_file(frame, term, path):
    data = frame.assign(text=[str(987_000 + 3 * i) for i in range(len(frame))])
    res = eb.Logit(f"y ~ z + {term}", data).fit()
    res.save(path)
    twin = eb.load(path)
    assert data.text[100] not in path.read_text()
    assert twin.predict(data).equals(res.predict(data))
    assert twin.margins("z", data=data).bse.equals(res.margins("z").bse)
    assert twin.predict(data.head(2).assign(text=["987001", "987107"])).notna().all()
    assert res.average_prediction(at={"text": data.text[0]}).params.notna().all()


@pytest.mark.parametrize("term", ["region", "C(region)"])
def test_a_category_without_rows_stays_out_of_the_file(frame, term, path):
    data = frame.assign(region=frame.region.astype("category"))
    eb.Logit(f"y ~ x + {term}", data[data.region != "north"]).fit().save(path)
    assert "north" not in path.read_text()


@pytest.mark.parametrize("formula", ["y ~ x + C(wave)", "y ~ x | wave"])
@pytest.mark.parametrize(
    "zone",
    ["dateutil/Europe/London", "dateutil/UTC", "Asia/Tokyo", timezone(timedelta(hours=-8), "PST")],
)
def test_times_in_a_zone_without_a_name(frame, formula, zone, reopened):
    waves = pd.to_datetime(["2020-01-01", "2020-07-01"]).tz_localize(zone)
    data = frame.assign(wave=waves[frame.d])
    res = eb.LPM(formula, data).fit()
    twin = reopened(res)
    assert twin.predict(data).equals(res.predict(data))
    assert repr(eb.table(twin)) == repr(eb.table(res))


def test_a_loaded_result_blames_its_lack_of_rows_and_not_a_column(frame, reopened):
    twin = reopened(eb.LPM("y ~ x", frame).fit(cluster="firm"))
    for call in (
        lambda: twin.wild_test("x"),
        lambda: twin.with_covariance(cluster="year"),
        lambda: twin.with_covariance(strata="region"),
    ):
        with pytest.raises(eb.DataError, match="loaded result holds none"):
            call()


DAYS = pd.date_range("2020-01-01", periods=3).to_numpy()


@pytest.mark.parametrize(
    ("term", "borrowed"),
    [
        ("day.isin(own)", DAYS[:2].astype("datetime64[ns]")),
        ("day.isin(own)", list(DAYS[:1])),
        ("I(day > own)", np.datetime64("2020-01-02")),
        ("I(day > own)", np.datetime64("2020-01-02", "ns")),
        ("I(day - pd.Timestamp('2020-01-01') > own)", np.timedelta64(10**14, "ns")),
        ("I(single > own)", np.float32(0.2)),
        ("I(single > own)", np.float64(0.2)),
        ("year.isin(own)", np.array([1, 2, 3], dtype="uint8")),
    ],
)
def test_a_borrowed_numpy_value_keeps_its_type(frame, term, borrowed, reopened):
    own = borrowed  # noqa: F841
    data = frame.assign(
        day=DAYS[frame["count"] - 1], single=(frame["count"] / 10).astype("float32")
    )
    res = eb.Logit(f"y ~ x + {term}", data).fit()
    assert reopened(res).predict(data).equals(res.predict(data))


def test_a_term_that_a_loaded_result_would_refuse_is_not_saved(frame, path):
    with pytest.raises(eb.FormulaError, match=r"cannot be saved.*could take too long"):
        eb.Logit("y ~ region.str.contains('(?:[ew].)+st')", frame).fit().save(path)


def test_a_loaded_slice_keeps_its_step(frame, reopened):
    data = frame.assign(code=np.array(["axb", "ayb", "abc"])[frame["count"] - 1])
    res = reopened(eb.LPM("y ~ I(code.str[::2] == 'ab')", data).fit())
    np.testing.assert_allclose(
        res.predict(data), data.y.groupby(data.code == "abc").transform("mean")
    )


@pytest.mark.parametrize(
    "term",
    [
        "region.str.replace('east', 'west')",
        r"region.str.replace(r'[ew].*', 'other', regex=True)",
        "region.str.cat(d.astype(str), sep='_')",
    ],
)
def test_terms_that_edit_text_survive(frame, term, reopened):
    res = eb.Logit(f"y ~ C({term})", frame).fit()
    assert reopened(res).predict(frame).equals(res.predict(frame))
