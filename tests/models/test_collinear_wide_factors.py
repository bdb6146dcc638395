"""Collinearity in a design so large that its factors are kept as codes, not as columns."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import econ_binary as eb

CELLS, TOWNS, COPIES = 600, 60, 30


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(2)
    town = np.arange(CELLS) % TOWNS
    data = pd.DataFrame({"town": town, "county": town // 2, "x": rng.normal(size=CELLS)})
    data["size"] = rng.normal(size=TOWNS)[town]
    data["y"] = 1 * (data.x / 2 + rng.logistic(size=CELLS) > 0)
    return data


@pytest.mark.parametrize(
    ("formula", "omitted"),
    [
        ("y ~ C(county) + C(town) + x", [f"C(town)[T.{j}]" for j in range(3, TOWNS, 2)]),
        ("y ~ C(town) + x + size", ["size"]),
        ("y ~ C(town) + size + x", ["size"]),
    ],
)
def test_later_columns_are_omitted_and_the_rest_is_the_smaller_fit(cells, formula, omitted):
    data = cells.loc[cells.index.repeat(COPIES)]
    with pytest.warns(eb.CollinearityWarning):
        res = eb.LPM(formula, data).fit(cov_type="nonrobust")
    assert res.omitted == omitted

    # Repeating every row changes no coefficient, and scales the cross products.
    x = patsy.dmatrix(formula.split("~")[1], cells, return_type="dataframe").drop(columns=omitted)
    theirs, df = sm.OLS(cells.y, x).fit(), len(data) - x.shape[1]
    assert res.df_resid == df
    assert_allclose(res.params, theirs.params, atol=1e-10)
    assert_allclose(res.bse, theirs.bse * np.sqrt(theirs.df_resid / df))
    assert_allclose(res.predict(cells), theirs.fittedvalues, atol=1e-10)

    # A town never seen with this county and size has no identified prediction.
    with pytest.warns(eb.EconBinaryWarning, match="not identified"):
        assert res.predict(cells.head(1).assign(county=5, size=9.0)).isna().all()


def test_a_column_that_a_factor_almost_determines_is_kept(cells):
    near = cells.assign(near=cells["size"] + 1e-7 * cells.x)
    res = eb.LPM("y ~ C(town) + near", near.loc[near.index.repeat(COPIES)]).fit()
    theirs = sm.OLS(cells.y, patsy.dmatrix("C(town) + x", cells)).fit()
    assert not res.omitted
    assert_allclose(1e-7 * res.params["near"], theirs.params.iloc[-1], rtol=1e-6)
