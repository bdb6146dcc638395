"""An expression means what it means in pandas, and what it depends on is noticed."""

import pickle
import types

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from conftest import simulate
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import econ_binary as eb


def columns(rows=300, seed=0):
    frame, rng = simulate(rows, seed), np.random.default_rng(seed)
    return frame.assign(
        dose=(frame["count"] / 10).astype("float32"),
        income=rng.integers(10**5, 10**6, rows),
        grade=pd.Categorical(frame.party, ["none", "right", "left", "green"], ordered=True),
        date=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
        mixed=pd.Series([1, "a", 2] * rows, dtype=object)[:rows],
    )


def design(terms, data):
    return eb.LPM(f"y ~ {terms}", data).fit().design_matrices()[1]


TERMS = [
    "I(region.map({'east': 8, 'north': 12, 'west': 16}))",
    "I(region.isin(['east']))",
    "I(region > 'f')",
    "region.str.len()",
    "C(region.str[0] + d.astype(str))",
    "I(dose > 0.2)",
    "I(dose * 10 == 3)",
    "I(x * (dose <= 0.2))",
    "np.where(dose > 0.1, z, 0)",
    "dose.isin([np.float32(0.1)])",
    "I(d & y2)",
    "I(d | (x > 0))",
    "count.astype(str)",
    "C(year // 10)",
    "I(year % 2)",
    "I(year.between(3, 9))",
    "pd.cut(z, [0, 2, 3, 4], labels=['low', 'mid', 'high'], ordered=False)",
    "I(grade >= 'left')",
    "grade.cat.codes",
    "date.dt.month",
    "I(date > '2021-01-01')",
    "I(mixed == 1)",
    "I(x - x.mean())",
    "z.groupby(firm).transform('mean')",
    "z.rank()",
    "Q('hours-per-week').clip(upper=2)",
]
DTYPES = {
    "region": ["object", "string", "string[pyarrow]"],
    "d": ["int8", "int64", "Int64", "uint8"],
    "year": ["int8", "Int32", "int64[pyarrow]"],
    "count": ["int16", "Int64", "object"],
}


@pytest.mark.slow
@settings(max_examples=120)
@given(
    st.integers(0, 1000),
    st.sampled_from(TERMS),
    st.fixed_dictionaries({name: st.sampled_from(kinds) for name, kinds in DTYPES.items()}),
    st.sampled_from(["weight", "Age (years)", "weight-1", "体重（公斤）", "w/kg", "2nd wave"]),
)
def test_a_generated_formula_gives_patsys_design(seed, term, dtypes, name):
    clean = columns(120, seed).assign(**{"hours-per-week": lambda d: d.z})
    clean = clean.rename(columns={"weight": name}).set_axis(range(240, 0, -2))
    expected = patsy.dmatrix(f"{term} + Q({name!r})", clean, return_type="dataframe")
    clean.loc[clean.index[::7], "y"] = np.nan
    found = design(f"{term} + {name}", clean.astype(dtypes))
    assert_allclose(found, expected.loc[clean.y.notna()], rtol=1e-6)
    assert list(found) == [*expected.columns[:-1], name]


@pytest.mark.parametrize("term", [t for t in TERMS if "mean" not in t and "rank" not in t])
def test_new_rows_are_coded_as_the_fit_coded_them(term):
    data = columns().assign(**{"hours-per-week": lambda d: d.z})
    res = eb.Logit(f"y ~ x + {term}", data).fit()
    new = data.iloc[[5, 3]].astype({"d": float, "count": float})
    assert_allclose(pickle.loads(pickle.dumps(res)).predict(new), res.predict()[[5, 3]])
    assert np.isfinite(res.margins("x").params).all()


def fourth(values):
    return np.square(values) * values**2


def test_integers_do_not_wrap_round_anywhere():

    data = columns()
    expected = data.income.astype(float) ** 4
    assert_allclose(design("fourth(income)", data).iloc[:, 1], expected)
    assert_allclose(design("I(income**4 > 1e23)", data).iloc[:, 1], expected > 1e23)


def test_single_precision_is_widened_for_arithmetic():
    data = simulate().assign(born=lambda d: (d.year + 1990).astype("float32"))
    assert design("I(born**3)", data).iloc[:, 1].equals(data.born.astype(float) ** 3)


def test_an_effect_keeps_a_column_whole():
    res = eb.Logit("y ~ I(d & y2) + count.astype(str)", data := columns()).fit()
    change = res.predict(data.assign(d=1)) - res.predict(data.assign(d=0))
    assert res.margins("d").params.item() == pytest.approx(change.mean())
    at_two = res.average_prediction(at={"count": 2}).params.item()
    assert at_two == pytest.approx(res.predict(data.assign(count=2)).mean())


def test_missing_values_that_an_expression_handles_drop_no_row(frame):
    data = frame.assign(x=frame.x.mask(frame.d == 1), region=frame.region.mask(frame.y2 == 1))
    formula = "y ~ x.fillna(0) + x.isna() + region.fillna('unknown')"
    res, theirs = eb.Logit(formula, data).fit(), smf.logit(formula, data).fit(disp=0)
    assert_allclose(res.params, theirs.params, rtol=1e-7)
    slope = (theirs.predict(data.assign(x=data.x + 1e-6)) - theirs.predict(data)).mean() / 1e-6
    assert res.margins("x").params.item() == pytest.approx(slope, rel=1e-5)
    with pytest.raises(eb.DataError, match="typical value"):
        res.margins(atmeans=True)


def test_a_lag_is_taken_before_rows_are_dropped(frame):
    frame.loc[::5, "z"] = np.nan
    formula = "y ~ z + x.groupby(firm).shift()"
    assert_allclose(eb.LPM(formula, frame).fit().params, smf.ols(formula, frame).fit().params)


def test_classes_made_by_cut_keep_their_order(frame):
    outcome = "pd.cut(level, [-1, 0, 1, 2], labels=['low', 'mid', 'high'])"
    res = eb.OrderedLogit(f"{outcome} ~ x", frame).fit()
    assert res.classes == ["low", "mid", "high"]
    assert_allclose(res.params, eb.OrderedLogit("level ~ x", frame).fit().params)


def test_an_outside_series_is_matched_by_its_index(frame):
    data = frame.sort_values("x").assign(y=lambda d: d.y.mask(d.firm == 3))

    def fit(outside):
        return eb.Logit("y ~ I(x * outside)", data).fit()

    expected = eb.Logit("y ~ x:z", data).fit().params
    for outside in (frame.z, data.z, data.z.to_numpy()):
        assert_allclose(fit(outside).params, expected)
    with pytest.raises(eb.FormulaError, match="outside the data"):
        fit(frame.z).predict(data)
    with pytest.raises(eb.FormulaError, match="index does not match"):
        fit(frame.z.set_axis(frame.index + 100))


def test_a_base_is_a_level_or_else_a_position(frame):
    assert "C(region, Treatment(1))[T.east]" in design("C(region, Treatment(1))", frame)
    with pytest.raises(eb.DataError, match=r"write Treatment\(3\)"):
        design("C(count, Treatment(-1))", frame)
    with pytest.raises(eb.DataError, match=r"write Treatment\('north'\)"):
        design("C(region, Treatment(1))", frame.astype({"region": "category"}))
    with pytest.raises(eb.DataError, match="no row that is used"):
        design("z + C(count, Treatment(2))", frame.assign(z=frame.z.mask(frame["count"] == 2)))
    with pytest.raises(eb.DataError, match="Did you mean `west`"):
        design("C(region, Treatment('West'))", frame)


def top_coded(values):
    return values.clip(upper=values.quantile(0.995))


@pytest.mark.parametrize(
    "term",
    [
        "I(x * (count == count.max()))",
        "I((firm == 7) * (x - x.mean()))",
        "top_coded(x)",
        "I(region.map(region.value_counts()))",
        "firm.duplicated()",
        "x.cumsum()",
        "pd.cut(x, 3)",
        "center(x / len(x))",
    ],
)
def test_dependence_on_other_rows_is_noticed(frame, term):
    with pytest.raises(eb.FormulaError, match="other rows"):
        eb.LPM(f"y ~ {term}", frame).fit().predict(frame.head(50))
    with pytest.raises(eb.FormulaError, match="other rows"):
        eb.LPM(f"y ~ {term}", dd.from_pandas(frame, npartitions=2))


def test_an_outcome_that_depends_on_other_rows_is_noticed(frame):
    formula = "I(z > z.median()) ~ x"
    res = eb.Logit(formula, frame).fit()
    assert_allclose(res.predict(frame.head()), res.predict().head())
    assert np.isfinite(res.margins().params["x"])
    for call in (
        lambda: eb.Logit(formula, frame, freq_weights="count"),
        lambda: eb.Logit(formula, dd.from_pandas(frame, npartitions=2)),
        lambda: res.classification(data=frame.head(50)),
        lambda: eb.cross_validate(res.model),
    ):
        with pytest.raises(eb.FormulaError, match="other rows"):
            call()


CUTS = {"z": 2.0}
SETTINGS = types.SimpleNamespace(cut=2.0)


def above(values):
    return values > CUTS["z"]


def test_a_function_keeps_the_globals_that_it_had_in_the_fit(frame, monkeypatch):
    res = eb.Logit("y ~ x + above(z)", frame).fit()
    monkeypatch.setitem(CUTS, "z", 3.0)
    assert_allclose(res.predict(frame), res.predict())


def test_state_that_cannot_be_copied_is_checked(frame, monkeypatch):
    res = eb.Logit("y ~ x + I(z > SETTINGS.cut)", frame).fit()
    assert_allclose(res.predict(frame), res.predict())
    monkeypatch.setattr(SETTINGS, "cut", 2.05)
    with pytest.raises(eb.FormulaError, match="no longer gives"):
        res.predict(frame.head())


def test_a_name_that_also_reads_as_a_subtraction_is_the_column(frame):
    data = frame.assign(**{"z-1": frame.weight, "x:z": 0})
    with pytest.warns(eb.EconBinaryWarning, match="read as the column"):
        assert list(design("x + z-1", data)) == ["Intercept", "x", "z-1"]
    assert list(design("x + z - 1", data)) == ["x", "z"]
    assert_allclose(design("I(z-1) + x:z", data).iloc[:, 1:].T, [data.z - 1, data.x * data.z])


def test_an_odd_name_works_as_the_outcome_and_inside_a_call(frame):
    data = frame.rename(columns={"y": ">50K", "z": "Age (years)"})
    res = eb.Logit(">50K ~ log(Age (years))", data).fit()
    assert_allclose(res.params, eb.Logit("y ~ log(z)", frame).fit().params)
    assert list(res.margins().params.index) == ["Age (years)"]


@pytest.mark.parametrize(
    ("terms", "spelling"),
    [
        ("x - z", r"I\(a - b\)"),
        ("x / z", r"I\(x / z\).*x \+ x:z"),
        ("np.log(z) / year", r"I\(np.log\(z\) / year\)"),
        ("(x + d) / z", "For the ratio"),
    ],
)
def test_arithmetic_that_patsy_reads_as_terms_is_refused(frame, terms, spelling):
    with pytest.raises(eb.FormulaError, match=spelling):
        eb.Logit(f"y ~ {terms}", frame)


def test_nesting_in_a_factor_and_removing_a_term_still_work(frame):
    assert "region[west]:x" in design("region / x", frame)
    assert "x:z" not in design("x * z - x:z", frame)


def test_text_that_only_an_expression_reads_may_be_new(frame):
    res = eb.Logit("y ~ x + I(region == 'west')", frame).fit()
    rows = frame.head(3)
    assert_allclose(
        res.predict(rows.assign(region="south")), res.predict(rows.assign(region="east"))
    )


@pytest.mark.parametrize(
    "terms",
    ["0 + x + (z + 1)", "x * z - x:z - 1 + d", "(x + z + d)**2 - z:d", "x + (z - 1)", "-1 + x - 0"],
)
def test_operators_expand_as_in_patsy(frame, terms):
    assert list(design(terms, frame)) == patsy.dmatrix(terms, frame).design_info.column_names


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: eb.Logit("y = x", d), "Write 'y ~ x'"),
        (lambda d: eb.Logit("y ~ x, z", d), r"Write x \+ z"),
        (lambda d: eb.Logit("y ~ I(d & year > 2)", d), "parentheses"),
        (lambda d: eb.Logit("y ~ x", d).fit().predict([12, 10]), "dict such as {'x'"),
        (lambda d: eb.Logit("y ~ wage", d.assign(wage=d.z.where(d.y == 1))), "`wage` is missing"),
        (
            lambda d: eb.Logit("y ~ x", d.set_axis(map("Unnamed: {}".format, range(14)), axis=1)),
            "skiprows=",
        ),
    ],
)
def test_a_slip_gets_its_remedy(frame, call, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        call(frame)


def test_a_name_from_elsewhere_gets_its_remedy(res):
    for call, words in (
        (lambda: eb.logit, "`Logit`"),
        (lambda: eb.ologit, "`OrderedLogit`"),
        (lambda: res.f_test, "wald_test"),
        (lambda: res.predict_proba, "predict"),
    ):
        with pytest.raises(AttributeError, match=words):
            call()


def test_swapped_roles_are_named(travel):
    with pytest.raises(eb.DataError, match="swapped"):
        eb.ConditionalLogit("choice ~ gc", travel, case="mode", alternative="individual")
