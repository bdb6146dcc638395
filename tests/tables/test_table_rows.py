"""Rows are matched and labelled from what each estimate is of."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import econ_binary as eb


def cells(columns, show="coef", **options):
    return eb.table(columns, show, below=None, stars=False, stats=[], **options).to_frame()


@pytest.mark.parametrize("show", ["coef", "ame"])
@pytest.mark.parametrize("fit", [lambda f, d: eb.LPM(f, d).fit(), lambda f, d: smf.ols(f, d).fit()])
def test_contrasts_against_different_bases_stay_apart(frame, show, fit):
    rest = frame[frame.region != "east"]
    found = cells([fit("y ~ region", frame), fit("y ~ region", rest)], show)
    share = frame.groupby("region").y.mean()
    assert found.loc["region: west (vs east)"].tolist() == [f"{share.west - share.east:.3f}", ""]
    assert found.loc["region: west (vs north)"].tolist() == ["", f"{share.west - share.north:.3f}"]


def test_a_level_without_a_base_is_no_contrast(frame):
    fits = [eb.LPM(formula, frame).fit() for formula in ("y ~ region + x", "y ~ 0 + region + x")]
    rows = [row for row in cells(fits).index if "west" in row or row == "x"]
    assert rows == ["region: west (vs east)", "region: west (no base)", "x"]


@pytest.mark.parametrize(
    "terms",
    [
        "C(region, Treatment('west')) * x",
        "C(region, Helmert) + I(z**2)",
        "bs(z, df=4) + C(count):C(d)",
        "0 + C(region, Sum) + np.log(z):x + I(x > 0)",
    ],
)
def test_each_row_holds_the_same_coefficient_as_in_statsmodels(frame, terms):
    theirs = smf.ols(f"y ~ {terms}", frame).fit()
    found = cells([eb.LPM(f"y ~ {terms}", frame).fit(), theirs])
    assert len(found) == len(theirs.params)
    assert found.iloc[:, 0].tolist() == found.iloc[:, 1].tolist()


def test_a_dummy_of_unknown_base_gets_its_own_row(frame):
    x = pd.DataFrame({"const": 1.0, "region[T.west]": 1.0 * (frame.region == "west")})
    found = cells([eb.LPM("y ~ region", frame).fit(), sm.OLS(frame.y, x).fit()])
    assert {"region: west (vs east)", "region: west (vs an unknown base)"} < set(found.index)


@pytest.mark.parametrize("fit", [lambda f, d: eb.LPM(f, d).fit(), lambda f, d: smf.ols(f, d).fit()])
def test_intervals_and_dates_read_as_text(frame, fit):
    data = frame.assign(
        band=pd.cut(frame.x, [-99, 0, 99]),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.d, "D"),
    )
    res = fit("y ~ band + C(day)", data)
    found = cells([res, res], ["coef", "ame"])
    assert list(found.index) == ["band: (0, 99]", "day: 2020-01-02", "Intercept"]
    assert found.iloc[:2, 0].tolist() == found.iloc[:2, 1].tolist()


@pytest.mark.parametrize("name", ["Age (years)", "education-num", "a:b", "k[T.1]", "a|b", "np.x"])
def test_any_column_name_is_one_variable(frame, name):
    res = eb.Logit(
        f"y ~ Q({name!r}) + I(Q({name!r})**2) + d", frame.rename(columns={"x": name})
    ).fit()
    both = [res, res], ["coef", "ame"]
    assert list(cells(*both, keep=name).index) == [name, f"{name}²"]
    assert all(cells(*both).loc[name])
    assert list(cells(*both, labels={name: "A"}, drop="d").index) == ["A", "A²", "Intercept"]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("region[T.west]", ["region: west"]),
        ("C(region)[T.west]", ["region: west"]),
        ("d:x", ["x × d"]),
        ("z**2", ["z²"]),
        ("I(z ** 2)", ["z²"]),
        ("np.log( z )", ["log(z)"]),
        ("z", ["z²", "log(z)"]),
    ],
)
def test_an_option_takes_any_spelling_of_a_term(frame, name, rows):
    res = eb.Logit("y ~ region + x * d + I(z**2) + np.log(z)", frame).fit()
    assert list(cells([res], keep=name).index) == rows


@pytest.mark.parametrize("count", [2, 3])
def test_results_outside_a_list_get_the_remedy(frame, count):
    res = eb.Logit("y ~ x", frame).fit()
    with pytest.raises(eb.EconBinaryError, match="in one list"):
        eb.table(*[res] * count)


def test_a_classifier_shares_the_rows_of_a_logit(frame):
    fits = [model("y ~ x + np.log(z)", frame).fit() for model in (eb.Logit, eb.LDA)]
    assert np.all(cells(fits).loc[["x", "log(z)"]] != "")
