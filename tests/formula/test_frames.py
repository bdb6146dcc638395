"""Frames and formulas as they really come."""

import io
import pickle
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import patsy
import polars
import pyarrow
import pytest
from numpy.testing import assert_allclose
from wcwidth import wcswidth

import econ_binary as eb

FORMULA = "y ~ x + I(year**2) + region + d"


def through_stata(data):
    buffer = io.BytesIO()
    data.astype({"region": "category", "year": "int8"}).to_stata(buffer, write_index=False)
    return pd.read_stata(io.BytesIO(buffer.getvalue()))


FORMS = {
    "nullable": lambda data: data.convert_dtypes(),
    "arrow dtypes": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda data: data.astype(object),
    "polars": polars.from_pandas,
    "arrow": pyarrow.Table.from_pandas,
    "stata": through_stata,
    "repeated index": lambda data: data.set_axis([7] * len(data)),
    "empty rows": lambda data: data.reindex(range(-3, len(data) + 3)),
    "words": lambda data: data.assign(y=np.where(data.y, np.where(data.d, "Yes", " YES"), "no ")),
    "true and false": lambda data: data.assign(y=np.where(data.y, "TRUE", "false")),
    "boolean": lambda data: data.astype({"y": "boolean"}),
    "shadowing names": lambda data: data.assign(C=1, I=2, Q=3, np=4),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_a_messy_frame_gives_the_clean_result(frame, form):
    messy = FORMS[form](frame)
    before = pickle.dumps(messy.copy()) if isinstance(messy, pd.DataFrame) else None
    found, clean = (eb.Logit(FORMULA, data).fit(cluster="firm") for data in (messy, frame))
    pd.testing.assert_frame_equal(found.margins().tidy(), clean.margins().tidy())
    assert_allclose(found.predict(messy).dropna(), clean.predict())
    if before:
        pd.testing.assert_frame_equal(messy, pickle.loads(before))


@pytest.mark.parametrize(
    "terms",
    [
        "x * region * C(d)",
        "0 + region:x + C(count, Sum)",
        "C(region, Treatment('west')) + bs(z, df=5, degree=2)",
        "cr(z, df=4) - 1",
        "standardize(x):C(count, Helmert) + center(z)",
        "(x + z + region)**2",
        "region / x + I(z > 2)",
        "C(count, levels=[3, 1, 2]) + C(firm, Poly)",
    ],
)
def test_the_design_is_patsys(frame, terms):
    ours, theirs = (
        eb.LPM(f"y ~ {terms}", frame).fit().design_matrices()[1],
        patsy.dmatrix(terms, frame, return_type="dataframe"),
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-12, check_index_type=False)


def test_unusual_names_work_and_line_up(frame):
    data = frame.rename(columns={"x": "教育年限", "z": "house price", "d": "C"})
    res = eb.Logit("y ~ 教育年限 + Q('house price') + C + C(region)", data).fit()
    assert_allclose(res.params, eb.Logit("y ~ x + z + d + region", frame).fit().params)
    assert "house price" in res.margins().params
    rows = [line for line in repr(res).splitlines() if line.startswith(("教育", "Intercept"))]
    assert len({wcswidth(line[: line.index(".")]) for line in rows}) == 1


def test_missing_rows_are_dropped_once_and_counted(frame):
    frame.loc[:4, "x"], frame.loc[3:9, "weight"] = np.nan, np.nan
    res = eb.Logit("y ~ center(x) + bs(z, df=3)", frame, survey_weights="weight").fit()
    assert_allclose(
        res.params,
        eb.Logit(res.model.formula, frame.dropna(), survey_weights="weight").fit().params,
    )
    assert "10 missing" in repr(res)
    assert res.predict().isna().sum() == 10


def test_later_changes_to_the_frame_do_not_reach_the_result(frame):
    res = eb.Logit(FORMULA, frame).fit()
    before = res.margins().params
    frame.loc[:, ["x", "year"]] = 0
    assert res.margins().params.equals(before)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda d: d.assign(x=d.x.round(1).astype(str).str.replace(".", ",")),
            "`x` holds numbers stored as text",
        ),
        (
            lambda d: d.assign(x=d.year.astype(str).mask(d.d == 1, ".")),
            "`x` holds numbers stored as text",
        ),
        (
            lambda d: d.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(d.year, "D")),
            "`x` holds dates",
        ),
        (lambda d: d.assign(x=d.x / d.d), "`x` is infinite"),
        (lambda d: d.assign(y=1), "constant"),
        (lambda d: d.assign(y=d.y / 2), "fractional"),
        (lambda d: d.assign(y=d.level), "more than two"),
        (lambda d: d.assign(y=d.y.astype(str).mask(d.d == 1, ".")), "stands for a missing answer"),
        (lambda d: d.assign(y=d.y + 1), "event="),
        (lambda d: d.assign(x=np.nan), "`x` is missing in 400"),
        (lambda d: d.groupby("y").head(2), "observations"),
        (lambda d: pd.concat([d, d.x], axis=1), "2 columns called `x`"),
        (lambda d: d.to_numpy(), "must be a data frame"),
    ],
)
def test_bad_data_is_refused_by_name(frame, change, words):
    with pytest.raises(eb.DataError, match=words):
        eb.Logit(FORMULA, change(frame)).fit()


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"I\(x\*\*2\)"),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ regoin", "Did you mean `region`"),
        ("y ~ log(d)", "log of zero"),
        ("x + z", "left of ~"),
        ("y ~ x +", "cannot be read"),
        ("y ~ factor(d)", r"C\(\)"),
        ("y ~ frame", "no column"),
    ],
)
def test_a_slip_in_the_formula_gets_the_right_spelling(frame, formula, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        eb.Logit(formula, frame)


def test_a_transform_that_would_be_recomputed_is_caught(frame):
    res = eb.Logit("y ~ I(x - x.mean())", frame).fit()
    for call in (
        lambda: res.predict(frame.head()),
        res.margins,
        lambda: eb.cross_validate(res.model),
    ):
        with pytest.raises(eb.FormulaError, match=r"center\(\)"):
            call()


@pytest.mark.parametrize(("header", "words"), [("y;x", "sep=';'"), ("y ", "stray spaces")])
def test_a_misread_header_is_named(header, words):
    with pytest.raises(eb.FormulaError, match=words):
        eb.Logit("y ~ x", pd.DataFrame({header: [0, 1]}))


@pytest.mark.parametrize(
    ("model", "fit", "words"),
    [
        ({"survey_weights": "x"}, {}, "negative"),
        ({"freq_weights": "weight"}, {}, "survey_weights="),
        ({}, {"cluster": "gappy"}, "missing"),
        ({}, {"cluster": "one"}, "single cluster"),
        ({"survey_weights": "weight"}, {"cov_type": "nonrobust"}, "survey"),
        ({"survey_weights": "weight", "freq_weights": "count"}, {}, "not both"),
    ],
)
def test_bad_weights_and_clusters_are_refused(frame, model, fit, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        eb.Logit("y ~ z", frame.assign(one=1, gappy=frame.firm.where(frame.d == 1)), **model).fit(
            **fit
        )


@pytest.mark.slow
def test_a_result_predicts_in_a_fresh_process(frame, tmp_path):
    def cube(x):
        return x**3

    res, path = eb.Logit("y ~ bs(z, df=4) + cube(x) + region", frame).fit(), tmp_path / "result"
    path.write_bytes(pickle.dumps((res, frame)))
    code = (
        "import sys, pandas as pd; res, new = pd.read_pickle(sys.argv[1]); "
        "res.predict(new).to_pickle(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
    assert_allclose(pd.read_pickle(path), res.predict())


def test_fittedvalues_points_elsewhere(res):
    with pytest.raises(AttributeError, match=r"predict.*linear_index"):
        _ = res.fittedvalues


def test_uuids_are_ids(frame):
    data = frame.assign(firm=[uuid.UUID(int=int(number)) for number in frame.firm])
    found, expected = (eb.LPM("y ~ x | firm", own).fit() for own in (data, frame))
    assert found.params["x"] == pytest.approx(expected.params["x"])
    assert found.predict(data).to_numpy() == pytest.approx(expected.predict().to_numpy())
