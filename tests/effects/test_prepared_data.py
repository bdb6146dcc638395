"""Effects on data as people prepare it: constants, kinks, dates and offsets."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("error")


def logit(terms, data, **options):
    return eb.Logit(f"y ~ {terms}", data, **options).fit()


def test_a_constant_has_no_effect(frame):
    res = logit("0 + const + x", frame.assign(const=1))
    assert_allclose(res.margins().params, logit("x", frame).margins().params)
    with pytest.raises(eb.DataError, match="same in every row"):
        res.margins("const")


@pytest.mark.parametrize("step", ["I(year >= 12)", "I(1.0 * (year == 12))", "np.floor(year / 6)"])
def test_a_jump_is_flat_in_an_interaction(frame, step):
    res = logit(f"x * (year + {step})", frame)
    data = frame.assign(step=eval(step, {"I": lambda x: x, "np": np, "year": frame.year}))
    expected = logit("x * (year + step)", data).interaction("x", "year").params.item()
    for pair in (("x", "year"), ("year", "x")):
        assert res.interaction(*pair).params.item() == pytest.approx(expected, rel=1e-6)


def test_an_interaction_inside_one_expression(frame):
    inside, outside = logit("I(x * z**2)", frame), logit("x:I(z**2)", frame)
    assert_allclose(*(res.interaction("x", "z").params for res in (inside, outside)), rtol=1e-6)


@pytest.mark.parametrize("knot", [0, 12])
@pytest.mark.parametrize(
    "term",
    [
        "np.maximum(year - {k}, 0)",
        "I((year - {k}) * (year > {k}))",
        "I((year - {k}) * (year >= {k}))",
        "I((np.abs(year - {k}) + year - {k}) / 2)",
        "np.where(year > {k}, year - {k}, 0)",
        "I(year - {k}):I(1 * (year > {k}))",
    ],
)
def test_the_slope_at_a_kink_does_not_depend_on_its_spelling(frame, term, knot):
    res = logit(term.format(k=knot), frame)
    on_kink = 1.0 if knot == frame.year.min() else 0.5
    share, p = np.heaviside(frame.year - knot, on_kink), res.predict()
    expected = (res.params.iloc[1] * share * p * (1 - p)).mean()
    assert res.margins().params.item() == pytest.approx(expected, rel=1e-6)


def test_a_kink_written_as_a_product_with_a_step(frame):
    product, plain = (
        logit(terms, frame).margins().tidy()[["estimate", "std_error"]]
        for terms in ("I(year - 12):I(year > 12)", "year + np.maximum(year - 12, 0)")
    )
    assert_allclose(product, plain, rtol=1e-6)


def daily(t):
    return np.sin(2 * np.pi * np.asarray(t) / 86400)


def test_a_fast_wave_in_a_function_of_the_users(frame):

    data = frame.assign(t=1.4e9 + 1e8 * frame.z)
    own, exact = logit("daily(t)", data), logit("np.sin(2 * np.pi * t / 86400)", data)
    assert_allclose(own.margins().params, exact.margins().params, rtol=1e-4)


def test_an_offset_moves_with_its_column(frame):
    res, plain = logit("x + z", frame, offset="z"), smf.logit("y ~ x + z", frame).fit(disp=0)
    at_three = res.average_prediction(at={"z": 3}).params.item()
    assert at_three == pytest.approx(plain.predict(frame.assign(z=3)).mean())
    theirs = plain.get_margeff()
    assert_allclose([res.margins().params, res.margins().bse], [theirs.margeff, theirs.margeff_se])
    for call in (lambda r: r.margins(atmeans=True), lambda r: r.interaction("x", "z")):
        assert_allclose(call(res).params, call(logit("x + z", frame)).params, rtol=1e-6)


def test_an_unidentified_effect_comes_with_a_remedy(frame):
    with pytest.warns(eb.CollinearityWarning):
        res = logit("x + twin", frame.assign(twin=2 * frame.x))
    with pytest.warns(eb.EconBinaryWarning, match="Remove the collinear column"):
        res.margins()


def test_dates_print_without_a_midnight(frame):
    days = pd.date_range("2020-01-01", periods=3)
    res = eb.Logit("y ~ x * C(day)", frame.assign(day=days[frame["count"] - 1])).fit()
    change, cross = res.contrast({"day": (days[0], days[2])}), res.interaction("x", "day")
    assert change.tidy().contrast.item() == "2020-01-03 - 2020-01-01"
    for estimates in (change, cross, res.margins("x", by="day")):
        ticks = [tick.get_text() for tick in estimates.plot().get_yticklabels()]
        assert "00:00" not in f"{estimates} {eb.table([estimates])} {ticks}"


def test_a_computed_factor_has_no_level_at_the_mean(mroz):
    res = eb.Logit("inlf ~ educ + C(np.minimum(kidslt6, 2))", mroz).fit()
    refusal = pytest.raises(eb.DataError, match="holds `kidslt6` at the mean")
    with pytest.warns(eb.EconBinaryWarning, match="computed from the means"), refusal:
        res.margins("educ", atmeans=True)
    found = res.average_prediction(atmeans=True, at={"kidslt6": 1}).params.iloc[0]
    assert found == pytest.approx(res.predict({"educ": mroz.educ.mean(), "kidslt6": 1}).iloc[0])
