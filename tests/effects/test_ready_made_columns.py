"""A square, a product or a dummy made by hand has the effects of the formula's own term."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import grouped

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("error")


def logit(terms, data):
    return eb.Logit(f"y ~ {terms}", data).fit()


def assert_same(found, expected, rtol=1e-6):
    assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=rtol)


def test_experience_and_its_square(mroz):
    res = eb.Logit("inlf ~ educ + exper + expersq", mroz).fit()
    theirs = smf.logit("inlf ~ educ + exper + expersq", mroz).fit(disp=0)
    b, p = theirs.params, theirs.predict()
    slope = np.mean(p * (1 - p) * (b.exper + 2 * b.expersq * mroz.exper))
    assert res.margins().params.index.tolist() == ["educ", "exper"]
    assert res.margins().params["exper"] == pytest.approx(slope)
    apart, textbook = res.margins(related=False), theirs.get_margeff()
    assert_allclose([apart.params, apart.bse], [textbook.margeff, textbook.margeff_se])
    assert res.margins("expersq").params.item() == pytest.approx(textbook.margeff[2])


@pytest.mark.parametrize(
    ("make", "term"),
    [
        (lambda d: (d.year**2 / 100).round(2), "I(year**2)"),
        (lambda d: (d.year**2).astype("float32"), "I(year**2)"),
        (lambda d: (d.year - 12) ** 2, "I(year**2)"),
        (lambda d: d.year**3, "I(year**3)"),
        (lambda d: np.log(d.year), "np.log(year)"),
        (lambda d: np.log1p(d.year), "np.log1p(year)"),
        (lambda d: np.log(d.year + 0.5), "np.log(year + 0.5)"),
        (lambda d: np.log(d.year) ** 2, "I(np.log(year)**2)"),
        (lambda d: np.arcsinh(d.year), "np.arcsinh(year)"),
        (lambda d: np.sqrt(d.year), "np.sqrt(year)"),
        (lambda d: d.year * d.flag, "year:flag"),
        (lambda d: (d.year - 12) * (d.z - 2) / 10, "year:z"),
        (lambda d: d.year * (d.region == "west"), "year:I(1 * (region == 'west'))"),
    ],
)
def test_a_column_moves_with_its_parents(frame, make, term):
    data = frame.assign(flag=frame.d == 1, year=frame.year + 1).assign(made=make)
    made, written = (
        logit(f"x + year + z + flag + region + {last}", data) for last in ("made", term)
    )
    assert made.margins().params.index.equals(written.margins().params.index)
    for effects in (
        lambda res: res.margins(),
        lambda res: res.margins("year", step=2),
        lambda res: res.margins("x", at={"year": [5, 15]}),
        lambda res: res.margins("year", kind="eyex", by="region"),
        lambda res: res.contrast({"year": (5, 15)}, kind="ratio"),
        lambda res: res.interaction("year", "z"),
        lambda res: res.average_prediction(at={"year": 9, "flag": True}),
    ):
        assert_same(effects(made), effects(written), rtol=1e-5)
    curves = [res.plot("year").lines[0].get_xydata() for res in (made, written)]
    assert_allclose(*curves, rtol=1e-6)


def test_at_the_means_a_square_is_the_square_of_the_mean(frame):
    made = logit("x + z + zsq", frame.assign(zsq=frame.z**2))
    assert_same(made.margins(atmeans=True), logit("x + z + I(z**2)", frame).margins(atmeans=True))


@pytest.mark.parametrize(
    ("make", "term"),
    [
        (lambda d: (d.exper**2 / 100).round(1), "I(exper**2)"),
        (lambda d: np.log1p(d.exper).round(1), "np.log1p(exper)"),
    ],
)
def test_a_coarsely_rounded_column_moves_too(mroz, make, term):
    data = mroz.assign(y=mroz.inlf, made=make)
    made, written = (logit(f"educ + exper + {last}", data).margins() for last in ("made", term))
    assert (abs(made.params - written.params) < 0.5 * written.bse).all()


def test_a_centred_cubic(frame):
    data = frame.assign(square=(frame.z - 2) ** 2, cube=(frame.z - 2) ** 3)
    made, written = logit("z + square + cube", data), logit("z + I(z**2) + I(z**3)", data)
    assert_same(made.margins(), written.margins())


def test_a_scenario_in_data_moves_the_square(frame):
    data = frame.assign(zsq=frame.z**2)
    made, written = logit("x + z + zsq", data), logit("x + z + I(z**2)", data)
    scenario = data.assign(z=data.z + 1)
    for effects in ("margins", "average_prediction"):
        assert_same(*(getattr(res, effects)(data=scenario) for res in (made, written)))
    as_given = made.average_prediction(data=scenario, related=False)
    assert as_given.params.item() == pytest.approx(made.predict(scenario).mean())


def test_a_table_shows_a_product_that_keep_names(frame):
    res = eb.LPM("y ~ d + y2 + both", frame.assign(both=frame.d * frame.y2)).fit()
    assert "both" not in eb.table(res, "ame").to_frame().index
    tables = [eb.table(res, show, keep="both", stats=[]).to_frame() for show in ("ame", "coef")]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_a_dummy_switches_its_siblings_off(frame, dtype):
    data = pd.get_dummies(frame, columns=["region"], prefix="", prefix_sep="", dtype=dtype)
    made, written = logit("north + west + x + d", data), logit("region + x + d", frame)
    assert_same(made.margins("north", "west"), written.margins("region"))
    assert_same(
        made.average_prediction(at={"west": dtype(1)}),
        written.average_prediction(at={"region": "west"}),
    )
    with pytest.raises(eb.DataError, match="only one can be 1"):
        made.average_prediction(at={"west": dtype(1), "north": dtype(1)})


def test_a_dummy_and_its_complement_are_one_factor(frame):
    with pytest.warns(eb.CollinearityWarning):
        trapped = logit("d + other + x", frame.assign(other=1 - frame.d))
    assert_same(trapped.margins("d", "x"), logit("d + x", frame).margins("d", "x"))


def test_a_product_that_may_be_a_ratio_is_withheld(frame):
    res = logit("x + z + weight + made", frame.assign(made=frame.z * frame.weight))
    with pytest.warns(eb.EconBinaryWarning, match="cannot tell which of these columns"):
        effects = res.margins()
    assert effects.params.dropna().index.tolist() == ["x"]
    with pytest.raises(eb.DataError, match="cannot tell"):
        res.average_prediction(at={"z": 1})


def test_columns_that_only_resemble_each_other_move_alone(frame):
    noise = np.random.default_rng(0).normal(size=len(frame))
    data = frame.assign(near=frame.z**2 + 0.1 * noise)
    theirs = smf.logit("y ~ z + near + d", data).fit(disp=0).get_margeff(dummy=True)
    assert_allclose(logit("z + near + d", data).margins().params, theirs.margeff)


def test_a_loaded_result_knows_the_relation(frame, tmp_path):
    data = frame.assign(zsq=frame.z**2)
    res = logit("x + z + zsq", data)
    res.save(tmp_path / "fit.json")
    assert_same(eb.load(tmp_path / "fit.json").margins(data=data), res.margins())


def test_a_statsmodels_fit_is_told_of_its_square(frame):
    theirs = smf.logit("y ~ z + zsq", frame.assign(zsq=frame.z**2)).fit(disp=0)
    assert "zsq" in eb.crosscheck(theirs).findings[0]


def test_a_relation_must_hold_in_the_rows_that_the_search_did_not_draw():
    data = grouped([1000] * 20).eval("near = z**2")
    for row in range(4):  # the search draws a quarter of the rows
        changed = data.assign(near=data.near + 30 * (data.index == row))
        theirs = smf.logit("y ~ z + near", changed).fit(disp=0)
        expected = theirs.params.iloc[1:] * np.mean(theirs.predict() * (1 - theirs.predict()))
        assert_allclose(logit("z + near", changed).margins().params, expected, rtol=1e-6)


def test_a_column_moves_with_its_grandparent():
    data = grouped([100] * 10).eval("xsq = x**2").eval("xsq_d = xsq * d")
    assert_same(
        logit("x + d + xsq + xsq_d", data).margins(), logit("x + I(x**2) * d", data).margins()
    )


def test_a_dummy_that_may_belong_to_two_factors_is_withheld():
    data = grouped([100] * 10).eval("retired = id < 2")
    data = data.assign(union=~data.retired & (data.d == 1), manager=~data.retired & (data.z > 0))
    with pytest.warns(eb.EconBinaryWarning, match="cannot tell which of them are dummies"):
        effects = logit("x + retired + union + manager", data).margins()
    assert effects.params.isna().tolist() == [False, True, False, False]


def test_a_product_with_a_rare_dummy_is_found_among_many_columns():
    data, rng = grouped([1000] * 10).eval("rare = z > 2.6"), np.random.default_rng(0)
    controls = {f"c{j}": rng.choice(list("abcdefghijkl"), len(data)) for j in range(10)}
    data = data.assign(**controls, made=data.x * data.rare)
    made, written = (
        logit(" + ".join([terms, *controls]), data) for terms in ("x + rare + made", "x * rare")
    )
    assert_same(made.margins("rare"), written.margins("rare"))
