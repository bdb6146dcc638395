"""Anyone's numbers as `Estimates`: the tests of their source, and no covariance made up."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import econ_binary as eb

given = eb.Estimates.from_values


def test_tests_and_intervals_are_those_of_the_source(frame):
    fit = smf.ols("z ~ x + region", frame).fit()
    own = given(fit.params, cov=fit.cov_params().iloc[::-1, ::-1], df=int(fit.df_resid))
    assert_allclose(own.pvalues, fit.pvalues)
    assert_allclose(own.conf_int(), fit.conf_int())
    assert own.wald_test("region").pvalue == pytest.approx(fit.f_test(np.eye(4)[1:3]).pvalue)
    total = own.delta_method(lambda b: b["x"] + b["Intercept"])
    assert_allclose(total.bse, fit.t_test("x + Intercept = 0").sd.ravel(), rtol=1e-6)


def test_they_share_the_rows_of_a_table_and_a_figure(frame):
    res = eb.Logit("y ~ x + region", frame).fit()
    copy = given(res.params, res.bse.iloc[::-1])
    cells = eb.table([res, copy], stats=[]).to_frame()
    assert cells.iloc[:, 0].tolist() == cells.iloc[:, 1].tolist()
    assert len(eb.coefplot([res, copy]).get_yticks()) == 3


def test_errors_alone_never_stand_in_for_a_covariance():
    own = given({"a": 1.0, "b": 2.0}, [0.5, 0.2])
    assert own.wald_test("a").statistic == pytest.approx(4)
    assert_allclose(own.delta_method(lambda b: 2 * b).bse, [1, 0.4])
    assert_allclose(own.cov_params(), [[0.25, np.nan], [np.nan, 0.04]])
    for call in (own.wald_test, lambda: own.wald_test("a = b"), lambda: own.delta_method(sum)):
        with pytest.raises(eb.EconBinaryError, match="cov="):
            call()


def test_estimates_without_errors_get_no_stars_and_no_test():
    own = given({"a": 1.0})
    assert eb.table(own).to_frame().to_numpy().tolist() == [["1.000"]]
    assert "negative" not in repr(eb.table(own))
    with pytest.raises(eb.EconBinaryError, match="bse="):
        own.wald_test("a")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bse": [1]}, "shape"),
        ({"bse": {"a": 1, "c": 1}}, "nothing for `b`"),
        ({"bse": [1, -1]}, "negative"),
        ({"bse": [1, np.nan]}, "missing"),
        ({"bse": ["a", "b"]}, "numbers"),
        ({"cov": [[1, 2], [2, 1]]}, "correlations"),
        ({"cov": np.eye(2), "bse": [1, 2]}, "only one"),
        ({"bse": [1, 1], "df": 0}, "df"),
    ],
)
def test_bad_numbers_are_refused(options, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        given({"a": 1, "b": 2}, **options)
