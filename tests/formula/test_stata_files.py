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
    "test", ["box != ''", "~box.isin(['', '-'])", "box.str.strip() != ''", "box.str.len() > 0"]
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
