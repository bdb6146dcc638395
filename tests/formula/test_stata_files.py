"""Stata's files as pandas reads them: labels, single precision, missing codes and blanks."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import DATA

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("error")


def through_stata(rows, labels=None, **reading):
    file = io.BytesIO()
    rows.to_stata(file, write_index=False, value_labels=labels)
    return pd.read_stata(io.BytesIO(file.getvalue()), **reading)


@pytest.mark.parametrize("labels", [{1: "low", 2: "middle", 3: "refused"}, {3: "refused"}])
@pytest.mark.parametrize("test", ["count != 3", "3 == count", "~count.isin([3])", "count.ne(3)"])
def test_a_label_is_not_compared_with_its_code(frame, labels, test):
    data = through_stata(frame, {"count": labels})
    for formula, subset in (("y ~ x", test), (f"y ~ I({test})", None), (f"I({test}) ~ x", None)):
        with pytest.raises(eb.DataError, match=r"holds labels.*convert_categoricals=False"):
            eb.Logit(formula, data, subset=subset)
    res = eb.Logit("y ~ x", data, subset="count != 'refused'").fit()
    assert res.nobs == (frame["count"] != 3).sum()


def test_a_number_is_not_compared_with_text(frame):
    with pytest.raises(eb.DataError, match="without quotes"):
        eb.Logit("y ~ x", frame, subset="year != '3'")


def test_a_partly_labelled_number_needs_c(frame):
    data = through_stata(frame, {"count": {3: "3 or more"}})
    with pytest.raises(eb.DataError, match=r"mixes numbers with labels.*C\(count\)"):
        eb.Logit("y ~ count", data)
    theirs = smf.logit("y ~ C(count)", frame).fit(disp=0)
    assert_allclose(eb.Logit("y ~ C(count)", data).fit().params, theirs.params)


@pytest.mark.parametrize("top", ["3+", "3 or more", ">2"])
def test_a_few_counts_with_an_open_end_are_a_factor(frame, top):
    data = frame.assign(children=frame["count"].astype(str).replace("3", top))
    theirs = smf.logit("y ~ C(count)", frame).fit(disp=0)
    assert_allclose(eb.Logit("y ~ children", data).fit().params, theirs.params)


def test_missing_codes_are_missing(frame):
    gappy = frame.assign(x=frame.x.mask(frame.year == 3), firm=frame.firm.mask(frame.year == 3))
    data = through_stata(gappy, convert_missing=True)
    found, expected = (eb.Logit("y ~ x", rows).fit(cluster="firm") for rows in (data, gappy))
    assert_allclose([found.params, found.bse], [expected.params, expected.bse])
    with pytest.raises(eb.DataError, match="`firm` is missing"):
        eb.Logit("y ~ z", data).fit(cluster="firm")


@pytest.mark.parametrize(
    "test",
    [
        "box != ''",
        "~box.isin(['', '-'])",
        "box.str.strip() != ''",
        "box.str.len() > 0",
        "box > ''",
        "box.replace('', 'no') != 'no'",
        "box.map({'': 0, 'X': 1}) > 0",
        "~box.str.contains('^$')",
    ],
)
def test_an_expression_that_looks_for_blanks_sees_them(frame, test):
    data = frame.assign(box=np.where(frame.d, "X", ""))
    theirs = smf.logit("y ~ d", frame).fit(disp=0)
    res = eb.Logit(f"y ~ I({test})", data).fit()
    assert_allclose(res.params, theirs.params)
    assert_allclose(res.predict(data), theirs.predict())
    assert res.margins().params.abs().item() == pytest.approx(
        theirs.get_margeff(dummy=True).margeff.item()
    )
    assert eb.Logit("y ~ x", data, subset=f"~({test})").fit().nobs == (frame.d == 0).sum()


@pytest.mark.parametrize("widened", ["float32", "float64"])
@pytest.mark.parametrize(
    ("model", "effects"),
    [(eb.LPM, "| id + year"), (eb.LPM, "+ C(id) + C(year)"), (eb.Logit, "| id + year")],
)
def test_single_precision_does_not_hide_collinearity(model, effects, widened):
    born = pd.Series(np.random.default_rng(0).uniform(1950, 1985, 40), DATA.id.unique())
    age = 2000 + DATA.year - DATA.id.map(born)
    data = DATA.assign(age=age.astype("float32").astype(widened))
    with pytest.warns(eb.CollinearityWarning, match="age"):
        res = model(f"y ~ x + age {effects}", data).fit(cov_type="robust")
    plain = model(f"y ~ x {effects}", data).fit(cov_type="robust")
    for own, expected in ((res, plain), (res.margins("x"), plain.margins("x"))):
        assert own.params["x"] == pytest.approx(expected.params["x"], rel=1e-5)
        assert own.bse["x"] == pytest.approx(expected.bse["x"], rel=1e-5)


def test_a_sum_in_single_precision_is_omitted_and_a_power_of_it_is_kept(frame):
    data = frame.assign(total=frame.x + frame.z, time=2000 + frame.year + frame.z / 4)
    data = data.astype(dict.fromkeys(["x", "z", "total", "time"], "float32"))
    with pytest.warns(eb.CollinearityWarning, match="`total`.* of `x` and `z`"):
        assert eb.Logit("y ~ d + x + z + total", data).fit().omitted == ["total"]
    cubic = eb.Logit("y ~ time + I(time**2) + I(time**3)", data).fit()
    assert cubic.llf == pytest.approx(eb.Logit("y ~ poly(time, 3)", data).fit().llf)


def single_precision_panel():
    born = pd.Series(np.random.default_rng(0).uniform(1950, 1985, 40), DATA.id.unique())
    data = DATA.assign(age=2000 + DATA.year - DATA.id.map(born), total=DATA.x + DATA.instrument)
    return data.astype({"age": "float32", "total": "float32"})


@pytest.mark.slow
@pytest.mark.parametrize("term", ["I(age / 10)", "center(age)", "I(age - 40)"])
@pytest.mark.parametrize("model", [eb.LPM, eb.Logit])
def test_a_term_inherits_the_precision_of_its_column(model, term):
    data, how = single_precision_panel(), {"cov_type": "jackknife", "cluster": "town"}
    with pytest.warns(eb.CollinearityWarning):
        res = model(f"y ~ x + {term} | id + year", data).fit(**how)
    plain = model("y ~ x | id + year", data).fit(**how)
    assert_allclose([res.params, res.bse], [plain.params, plain.bse], rtol=1e-5)


def test_models_of_groups_and_any_order_of_terms_judge_at_single_precision():
    data = single_precision_panel()
    with pytest.warns(eb.CollinearityWarning):
        assert eb.ConditionalLogit("y ~ x + year + age", data, group="id").fit().omitted == ["age"]
    with pytest.warns(eb.CollinearityWarning):
        assert eb.Logit("y ~ total + x + instrument", data).fit().omitted == ["instrument"]
    res = eb.RandomEffectsLogit("y ~ x + year + age", data, group="id", mundlak=True).fit()
    assert "mean(age)" not in res.params and abs(res.params["age"]) < 1


def test_a_stored_square_that_exceeds_its_rounding_is_kept(frame):
    time = (2000 + np.arange(len(frame)) % 48 / 12).astype("float32")
    assert eb.Logit("y ~ t + t2", frame.assign(t=time, t2=time**2)).fit().omitted == []


def test_large_whole_numbers_are_exact(frame):
    res = eb.LPM("y ~ x + serial", frame.assign(serial=10_000_001.0 + frame["count"])).fit()
    theirs = smf.ols("y ~ x + count", frame).fit()
    assert res.params["serial"] == pytest.approx(theirs.params["count"], rel=1e-5)


def test_a_small_difference_inherits_the_rounding_of_large_columns(frame):
    data = frame.assign(cost=400 * frame.z, sales=400 * frame.z + frame.x)
    data = data.astype(dict.fromkeys(["cost", "sales", "x"], "float32"))
    with pytest.warns(eb.CollinearityWarning):
        assert eb.LPM("y ~ cost + sales + x", data).fit().omitted == ["x"]


def test_many_numbers_with_an_open_end_are_still_numbers_as_text(frame):
    with pytest.raises(eb.DataError, match="numbers stored as text"):
        eb.LPM("y ~ age", frame.assign(age=frame.year.astype(str).replace("24", "24+")))


def test_a_base_among_numbers_as_text_is_no_position(frame):
    data = frame.assign(time=(frame["count"] - 2).astype(str))
    with pytest.raises(eb.DataError, match=r"Write Treatment\('-1'\)"):
        eb.Logit("y ~ C(time, Treatment(-1))", data)
