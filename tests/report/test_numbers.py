"""Numbers line up: one count of decimals in a summary's column, and in a table's pair."""

import re

import numpy as np
import pandas as pd
import pytest

import econ_binary as eb
from econ_binary.report import numbers


def body_of(shown):
    return [line.split()[-6:] for line in re.split(r"\n─+\n?", repr(shown))[2].splitlines()]


def decimals(text):
    return len(text.strip("()*").partition(".")[2])


@pytest.mark.parametrize("extra", ["", " + faminc", " + I(exper**2)"])
def test_a_column_has_one_count_of_decimals(mroz, extra):
    fit = eb.Logit("inlf ~ educ + exper + kidslt6" + extra, mroz).fit()
    for shown in (fit, fit.margins(), fit.odds_ratios()):
        columns = list(zip(*body_of(shown), strict=True))
        assert all(len(set(map(decimals, column))) == 1 for column in columns)
        np.testing.assert_allclose(np.array(columns[1], float), shown.bse, rtol=0.05)


def test_only_the_row_that_needs_an_exponent_gets_one(mroz):
    fit = eb.Logit("inlf ~ educ + I(faminc**2)", mroz).fit()
    _, educ, square = body_of(fit)
    assert educ[0] == f"{fit.params.iloc[1]:.4f}"
    assert square[:2] == [f"{fit.params.iloc[2]:.2e}", f"{fit.bse.iloc[2]:.2e}"]


def test_other_grids_line_up_too():
    grid = numbers.labelled_grid(pd.DataFrame({"a": [0.00042, 0.8604, 1e-12], "n": [1, 20, 3000]}))
    assert [row[1].text for row in grid.body] == ["0.00042", "0.86040", "1.00e-12"]
    assert [row[2].text for row in grid.body] == ["1", "20", "3,000"]


@pytest.mark.parametrize(
    ("estimate", "error", "expected"),
    [(0.00023, 0.001, 5), (0.5, 0.00016, 5), (0.221, 0.043, 3), (1e-17, 0.02, 3)],
)
def test_an_estimate_and_its_error_share_their_decimals(estimate, error, expected):
    assert numbers.pair_decimals(estimate, error, 3) == expected
