"""Seeded property tests: invariances that theory gives, and generated frames against an oracle."""

import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from conftest import simulate
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import econ_binary as eb

FORMULA = "y ~ x + z + region"
seeds, models = (
    st.integers(0, 10_000),
    st.sampled_from([eb.Logit, eb.Probit, eb.CLogLog, eb.LPM, eb.FirthLogit]),
)


@given(seeds, models, st.integers(-12, 12), st.sampled_from([0, 1e3, -1e6]))
def test_rescaling_a_column_rescales_its_coefficient(seed, model, power, shift):
    data = simulate(200, seed)
    before, after = (
        model(FORMULA, own).fit(cov_type="robust")
        for own in (data, data.assign(x=(data.x + shift) * 10.0**power))
    )
    assert after.params["x"] * 10.0**power == pytest.approx(before.params["x"])
    assert after.tvalues["x"] == pytest.approx(before.tvalues["x"])
    assert after.margins("x").tvalues["x"] == pytest.approx(before.margins("x").tvalues["x"])


@given(seeds, models)
def test_the_order_of_rows_does_not_matter(seed, model):
    data = simulate(200, seed)
    before, after = (
        model(FORMULA, own).fit(cluster="firm")
        for own in (data, data.sample(frac=1, random_state=seed))
    )
    pd.testing.assert_frame_equal(after.tidy(), before.tidy(), rtol=1e-7)


@given(
    seeds,
    st.sampled_from(
        [("logit", "logit"), ("probit", "probit"), ("cauchit", "cauchit"), ("cloglog", "loglog")]
    ),
)
def test_swapping_the_event_mirrors_the_link(seed, pair):
    data = simulate(200, seed)
    before, after = (
        eb.Binary(FORMULA, data, link=link, event=event).fit()
        for link, event in zip(pair, (1, 0), strict=True)
    )
    assert_allclose(after.params, -before.params, atol=1e-8)
    assert_allclose(after.bse, before.bse, rtol=1e-7)


TERMS = [
    "a",
    "b",
    "g",
    "flag",
    "a:b",
    "a:g",
    "g:flag",
    "I(a**2)",
    "np.log(b)",
    "C(b)",
    "I(a > 0)",
    "I(a + b)",
    "np.abs(a)",
]
DTYPES = {
    "a": ["float64", "Float64", "object", "float64[pyarrow]"],
    "b": ["int8", "Int64", "object"],
    "g": ["object", "category", "string[pyarrow]"],
    "flag": ["bool", "boolean", "object"],
}


def is_separated(x, y):
    signed = x * (2 * y - 1)[:, None] / np.maximum(np.abs(x).max(axis=0), 1)
    return (
        linprog(-signed.sum(axis=0), A_ub=-signed, b_ub=np.zeros(len(y)), bounds=(-1, 1)).fun
        < -1e-7
    )


@pytest.mark.slow
@settings(max_examples=300)
@given(
    seeds,
    st.integers(1, 70),
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True),
    st.booleans(),
    st.fixed_dictionaries({name: st.sampled_from(kinds) for name, kinds in DTYPES.items()}),
    st.sampled_from([0, 0, 0.1]),
)
def test_a_generated_input_gives_the_oracles_fit_or_our_error(
    seed, rows, terms, intercept, dtypes, missing
):
    rng = np.random.default_rng(seed)
    clean = pd.DataFrame(
        {
            "a": rng.normal(size=rows).round(1),
            "b": rng.integers(seed % 2, 5, rows),
            "g": rng.choice(list("uvw"), rows),
            "flag": rng.random(rows) < 0.4,
        }
    )
    clean["y"] = 1.0 * (rng.logistic(size=rows) < clean.a * (seed % 3))
    clean.loc[rng.random(rows) < missing, "y"] = np.nan
    formula, messy = (
        f"y ~ {int(intercept)} + {' + '.join(terms)}",
        clean.astype(dtypes).set_axis(rng.integers(0, 9, rows)),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", eb.EconBinaryWarning)
        try:
            res = eb.Logit(formula, messy).fit()
            repr(res), res.margins()
        except eb.SeparationError:
            res = None
        except (eb.DataError, eb.FormulaError):
            return
    y, x = patsy.dmatrices(formula, clean.dropna().astype({"g": object}), return_type="dataframe")
    assert is_separated(x.to_numpy(), y.y.to_numpy()) == (res is None)
    if res is not None:
        assert len(res.params) == np.linalg.matrix_rank(x)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            oracle = sm.Logit(y, x[res.params.index]).fit(disp=0, maxiter=200, tol=1e-12)
        assert_allclose((res.params - oracle.params) / oracle.bse, 0, atol=1e-6)
        assert_allclose(res.bse, oracle.bse, rtol=1e-6)
